"""The two public functions."""

import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import torch
from torch import nn

from convtune._core import InputError
from convtune.pytorch import region
from convtune.pytorch.contest import Contest, Outcome
from convtune.pytorch.kernels import Kernels
from convtune.pytorch.observer import Example, copy_of
from convtune.pytorch.report import Row, report
from convtune.pytorch.survey import Site, Survey, survey
from convtune.pytorch.tuning import Layer, Winners, tune_missing, workload

Model = TypeVar("Model", bound=nn.Module)

__all__ = ["Layer", "layers", "optimize"]


def layers(model: nn.Module, example_input: Any) -> list[Layer]:
    """Returns the distinct layers that `optimize` would tune. Needs no GPU.

    `example_input` is a tensor, a tuple of arguments, a dict of keywords, or a list of such examples.
    """
    _check_model(model)
    return workload(_survey(model, example_input, Kernels(Path(), "", "cold", None)).sites)


def optimize(
    model: Model,
    example_input: Any,
    *,
    db: str | os.PathLike[str] | None = None,
    device: Literal["cuda", "host"] = "cuda",
    cache: Literal["cold", "hot"] = "cold",
    variant: str | None = None,
    max_candidates: int | None = None,
    budget: float | None = None,
    verbose: bool = True,
) -> Model:
    """Returns a copy of the model whose convolutions run tuned kernels, after tuning those that `db` lacks.

    `example_input` is a tensor, a tuple of arguments, a dict of keywords, or a list of such examples.
    Call the result under torch.no_grad() or torch.inference_mode(): PyTorch runs what needs gradients.
    `device="host"` runs the kernels on the CPU, for tests. The other keywords are those of `tune`.
    """
    _check_model(model)
    if device not in ("cuda", "host"):
        raise InputError(
            f"device={device!r} is neither 'cuda' nor 'host'. The model's tensors say which GPU."
        )
    path = Path(db if db is not None else os.environ.get("CONVTUNE_DB") or "convtune.db").absolute()
    kernels = Kernels(path, "cpu" if device == "host" else "cuda", cache, variant)
    result = copy_of(model)
    found = _survey(result, example_input, kernels)
    _check_devices(found.sites, kernels.device_type)

    winners = Winners(kernels)
    sites = [winners.best_known(site) for site in found.sites]
    options = {"max_candidates": max_candidates, "budget": budget, "verbose": verbose}
    tuned_now = tune_missing(sites, winners, kernels, type(model).__name__, **options)

    winners, contest = Winners(kernels), Contest()
    verdicts = [_judge(site, winners, contest) for site in sites]
    _swap_in(
        result, [site for site, rows in zip(sites, verdicts, strict=True) if any(r.kernel for r in rows)]
    )
    if verbose:
        rows = [*itertools.chain(*verdicts), *(Row(name, why=why) for name, why in found.obstacles)]
        print(report(rows, tuned_now, str(path)), file=sys.stderr)
    return cast(Model, result)


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"the model is a {type(model).__name__}. Pass a torch.nn.Module.")
    if isinstance(model, torch.jit.ScriptModule) or hasattr(model, "_orig_mod"):
        raise InputError("the model is scripted or compiled. Pass the plain module, and compile the result.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("the model has lazy parameters, which have no shape yet. Call it once first.")


def _examples(given: Any) -> list[Example]:
    examples = given if isinstance(given, list) else [given]
    if not examples:
        raise InputError("the list of examples is empty. Give at least one input of the model.")
    return [
        ((), dict(each)) if isinstance(each, Mapping) else (each if type(each) is tuple else (each,), {})
        for each in examples
    ]


def _survey(model: nn.Module, example_input: Any, kernels: Kernels) -> Survey:
    gpus = {each.device for each in itertools.chain(model.parameters(), model.buffers()) if each.is_cuda}
    with torch.random.fork_rng(devices=list(gpus)):  # the model may draw random numbers
        return survey(model, _examples(example_input), kernels)


def _check_devices(sites: Sequence[Site], device_type: str) -> None:
    for site in sites:
        for use in site.uses():
            if use.device.type == device_type:
                continue
            remedy = (
                "Move the model and the example to a GPU, or pass device='host' to test on the CPU"
                if device_type == "cuda"
                else "device='host' takes a model and an example on the CPU"
            )
            raise InputError(f"the layer '{site.layer.name}' runs on {use.device}. {remedy}.")


def _judge(site: Site, winners: Winners, contest: Contest) -> list[Row]:
    """Returns a row for each size of the layer, and has the layer leave to PyTorch those that it loses."""
    recipe, rows, lost = site.layer.recipe, [], []
    folded = " ".join(op for op in recipe.ops if not op.startswith("conv"))
    for use in {use.specs(recipe)[0]: use for use in site.uses()}.values():
        handle = winners.handle(site, use)
        outcome = contest.judge(site.layer, use) if handle else Outcome("the tuner found no kernel for it")
        why = outcome.objection
        if outcome.ours_us and outcome.pytorch_us and outcome.pytorch_us < outcome.ours_us:
            why = "PyTorch is faster"
        if why and handle:
            lost.append(handle.spec)
        kernel = handle.choice.variant if handle and not why else None
        size = "x".join(map(str, use.input.shape))
        rows.append(
            Row(site.layer.name, size, folded, kernel, outcome.ours_us, outcome.pytorch_us, why or "")
        )
    if lost:
        site.layer.prefer_pytorch(lost)
    return rows


def _swap_in(model: nn.Module, sites: Sequence[Site]) -> None:
    homes: dict[str, dict[int, list[Site]]] = {}
    for site in sites:
        homes.setdefault(site.home, {}).setdefault(id(site.trace), []).append(site)
    for home, by_trace in homes.items():
        versions = []
        for group in by_trace.values():
            trace, scope = group[0].trace, group[0].layer.scope
            function = region.rewritten(trace.graph, scope, [(site.fold, site.layer) for site in group])
            versions.append(
                region.Version(trace.method, scope, trace.bind, function, trace.caller, trace.skips_numbers)
            )
        tuned = [site.layer for group in by_trace.values() for site in group]
        module = model.get_submodule(home)
        region.install(module, region.Region(home, type(module).forward, versions, tuned))
