"""The public functions."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

import torch
from torch import nn

from convtune._commands import model_options
from convtune._core import Error, InputError
from convtune._sources import StrPath, WorkloadLayer
from convtune.pytorch import entries
from convtune.pytorch.optimizing import strategy
from convtune.pytorch.optimizing.examples import Runner
from convtune.pytorch.optimizing.report import run_and_report
from convtune.pytorch.optimizing.survey import survey, survey_batches
from convtune.pytorch.running import fp8
from convtune.pytorch.running.layer import Layer
from convtune.pytorch.running.owner import Owner, Use
from convtune.pytorch.tuning import (
    chain_workload,
    chains_among,
    lacking,
    tune_and_time,
    tune_and_time_fp8,
    tune_briefly,
    tune_chains,
    wants_chains,
    workload,
)

Model = TypeVar("Model", bound=nn.Module)
_MOST_FP8_ERROR = 0.5


def _check_precision(precision: str | None, training: bool) -> None:
    if precision not in (None, "fp8"):
        raise InputError(
            f"precision={precision!r} is unknown. Use 'fp8', or leave it out for the model's own."
        )
    if training and precision:
        raise InputError("fp8 layers have no gradients. Leave `precision` out for training.")


def layers(
    model: nn.Module,
    example_input: Any,
    *,
    methods: Any = None,
    training: bool = False,
    precision: Literal["fp8"] | None = None,
    chains: bool = True,
) -> list[WorkloadLayer]:
    """Returns the layers and chains that `optimize` would tune. Needs no GPU, and changes nothing."""
    _check_precision(precision, training)
    with _plain(model):
        runner, owner = Runner(model, example_input, methods, training), Owner("", {})
        owner.finds_chains = chains
        uses = survey(runner, owner)
        in_fp8 = {part: count for use, count in uses.items() if precision for part in fp8.parts(use)}
        own = workload({**uses, **in_fp8}) + chain_workload(chains_among(owner, uses))
        known = {_without_batch(layer.spec) for layer in own}
        return own + [
            each for each in workload(survey_batches(runner, owner)) if _without_batch(each.spec) not in known
        ]


def optimize(
    model: Model,
    example_input: Any,
    *,
    methods: Mapping[str, Any] | None = None,
    training: bool = False,
    precision: Literal["fp8"] | None = None,
    chains: bool = True,
    freeze: bool = False,
    overlap: bool = True,
    db: StrPath | None = None,
    device: Literal["cuda", "host"] = "cuda",
    cache: Literal["cold", "hot"] = "cold",
    kernel: StrPath | Iterable[StrPath] | None = None,
    variant: str | None = None,
    max_candidates: int | None = None,
    budget: float | None = None,
    thorough: bool = False,
    verbose: bool = True,
) -> Model:
    """Makes the model's convolutions run tuned kernels, after tuning those that `db` lacks, and returns it.

    `example_input` is a tensor, a tuple of arguments, a dict of keywords, or a list of such examples.
    `methods` has such examples for other methods or submodules, by name. `training` tunes a training step's
    layers and gradients, in place of inference's. `precision="fp8"` multiplies in fp8 where that is faster.
    `chains=False` keeps all layers apart.
    With `freeze`, weights are packed once, until `refresh`. `overlap` is the Dispatcher's. `device="host"`
    runs on the CPU, for tests. The other keywords are those of `tune`.
    """
    options = model_options(locals())
    if training and torch.is_inference_mode_enabled():
        raise InputError("training needs gradients. Call optimize outside torch.inference_mode().")
    if training and freeze:
        raise InputError("training changes the weights, so they cannot be packed once. Leave `freeze` out.")
    _check_precision(precision, training)
    with _plain(model) as keep:
        torch.cuda.empty_cache()  # the driver needs room to load the kernels of a first run, even PyTorch's
        runner, owner = Runner(model, example_input, methods, training), Owner(type(model).__name__, {})
        owner.rivals = set() if strategy.can_be_timed(device) else None
        owner.finds_chains = wants_chains(chains, options)
        expected, found = runner.run(), survey(runner, owner)
        rivals, batches = strategy.survey_all(runner, owner)
        owner.rivals = None
        owner.options, owner.sites, owner.stats = options, {}, {}
        owner.live = {name for name, each in _tensors(model) if id(each) in runner.written}
        owner.freeze(each for name, each in _tensors(model) if freeze and name not in owner.live)
        uses = _served(owner, found)
        for name, _, _, place in () if uses else found:
            remedy = "Move the model and the example to a GPU, or pass device='host' to test on the CPU"
            raise InputError(f"the layer {name!r} runs on {place}, not on {device}. {remedy}.")
        if training and not any(use.form.trains for use in uses):
            remedy = "Let a parameter or the example require them, outside any selective checkpoint"
            raise InputError(f"training=True, but no convolution that we can run needs gradients. {remedy}.")
        tuned_now = tune_and_time(owner, uses)
        rivals = {each: _served(owner, own) for each, own in rivals.items()}
        strategy.choose(runner, owner, rivals, may_tune=tuned_now > 0)
        uses = rivals.get(owner.strategy, uses)
        owner.cores = {use.form.core() for use in uses}
        if tuned_now:
            tune_briefly(
                owner, lacking(owner, _served(owner, batches[owner.strategy]), any_size=True), "batches"
            )
        tuned_now += tune_chains(owner, chains_among(owner, uses))
        table, error = _load_and_report(runner, owner, uses, expected, tuned_now)
        if runner.is_too_far(error, expected, _plain(model)):
            raise Error(f"the outputs differ from PyTorch's by {error:.2g}. The model stays plain.")
        if precision:  # only now, since its error would hide that of a wrong capture
            owner.fp8_us, owner.sites, owner.stats = {}, {}, {}
            tuned_now += tune_and_time_fp8(owner, uses, _served(owner, batches[owner.strategy]))
            table, error = _load_and_report(runner, owner, uses, expected, tuned_now)
            if error and error > _MOST_FP8_ERROR:
                raise Error(
                    f"in fp8 the outputs differ from PyTorch's by {error:.2g}. The model stays plain."
                )
        keep()
    if verbose:
        print(table, file=sys.stderr)
    return model


def refresh(model: nn.Module) -> None:
    """Packs the weights of a model that was optimized with `freeze` again. Captured CUDA graphs see them."""
    for owner in (each for each in entries.owners(model) if each.frozen):
        owner.freeze(each for name, each in _tensors(model) if name not in owner.live)


def _load_and_report(
    runner: Runner, owner: Owner, uses: Iterable[Use], expected: Any, tuned_now: int
) -> tuple[str, float | None]:
    for name, form, (n, *middle, row), place in uses:  # so that no other size waits for a kernel to load
        for size in () if form.trains else ((n + 1, *middle, row), (n, *middle, row + 1)):
            Layer.of(owner, name, form).load(size, place)
    return run_and_report(runner, owner, expected, tuned_now)


def _without_batch(spec: str) -> str:
    return re.sub(r" n=\d+", "", spec)


def _served(owner: Owner, uses: Mapping[Use, int]) -> dict[Use, int]:
    return {use: count for use, count in uses.items() if owner.name_of(use.device)}


def _tensors(model: nn.Module) -> list[tuple[str, torch.Tensor]]:
    return [*model.named_parameters(), *model.named_buffers()]


@contextlib.contextmanager
def _plain(model: nn.Module) -> Iterator[Callable[[], None]]:
    """Takes our entries out, and at the end puts them back, unless the function that it yields was called."""
    if not isinstance(model, nn.Module):
        raise InputError(f"the model is a {type(model).__name__}. Pass a torch.nn.Module.")
    if isinstance(model, torch.jit.ScriptModule) or hasattr(model, "_orig_mod") or model._compiled_call_impl:
        raise InputError("the model is scripted or compiled. Pass the plain module, and compile the result.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("the model has lazy parameters, which have no shape yet. Call it once first.")
    before = {module: entries.installed(module) for module in model.modules()}
    for module in before:
        entries.uninstall(module)
    try:
        yield before.clear
    finally:
        for module, attributes in before.items():
            entries.uninstall(module)
            vars(module).update(attributes)
