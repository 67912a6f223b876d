"""Tunes the layers of a model that the database lacks."""

import contextlib
import tempfile
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from convtune import _commands
from convtune._sources import WorkloadLayer, distinct, workload_file
from convtune._tuner import turn_to_tune
from convtune.pytorch import contest
from convtune.pytorch.aten.state import flags
from convtune.pytorch.running import fp8
from convtune.pytorch.running.chain import ChainUse
from convtune.pytorch.running.owner import Owner, Use

_FEW_CANDIDATES = 12  # for the layers that the examples will probably not run
_CLOSE = 1.1


def workload(uses: Mapping[Use, int], convolutions: bool = True, norms: bool = True) -> list[WorkloadLayer]:
    """Moments need both: `variant` restricts the convolutions, and may leave none that gives them."""

    def named_specs(use: Use) -> list[tuple[str, str]]:
        moments = use.moments_specs() * (convolutions and norms)
        statistics = use.form.norm_specs(use.size) * norms
        own = use.specs()[:1] * (convolutions if use.form.weight_dtype else norms)
        parts = [(".norm", statistics), ("", own), (".moments", moments)]
        parts.append((".moments.norm", use.form.next_norm_specs(use.size) * bool(moments)))
        return [(f"{use.name}{suffix}".lstrip("."), spec) for suffix, specs in parts for spec in specs]

    return distinct((*each, count) for use, count in uses.items() for each in named_specs(use))


def _spares(use: Use) -> list[Use]:
    """Returns two plainer forms, and a size that reads all of a one-sided pad, and so serves any other."""
    _, form, size, _ = plain = use._replace(form=use.form._replace(next_norm=None))
    padded, grown = form.padded(size), list(size[:2])
    axes = zip(size[2:], padded[2:], form.pads(), form.weight_shape[2:], *form.geometry[:3])
    for n, extent, (before, after), taps, stride, pad, gap in axes:
        grown.append(n + ((taps - 1) * gap + 1 - 2 * pad - extent) % stride * (after > before))
    return [
        use._replace(form=form.bare()._replace(dtype=form.widened_from or form.dtype), size=padded),
        plain.without_front(),
        plain._replace(size=tuple(grown)),
    ]


def lacking(owner: Owner, uses: Iterable[Use], any_size: bool = False) -> dict[Use, int]:
    def is_missing(use: Use) -> bool:
        handles = filter(None, (owner.handle(use), owner.norm_handle(use)))
        return any(isinstance(h, str) or not (any_size or h.choice.match == "winner") for h in handles)

    return dict.fromkeys(filter(is_missing, uses), 1)


def tune_and_time(
    owner: Owner, uses: Mapping[Use, int], for_examples: bool = True, again: bool = False
) -> int:
    """Returns how many layers were missing. Unless `for_examples`, any size will do, and needs no spares."""
    folded = [use for use in uses if use.form.weight_dtype and not use.form.trains] * for_examples
    spares = [spare for use in folded for spare in _spares(use) if spare not in uses]
    missing = workload(lacking(owner, uses, any_size=not for_examples))
    # The tuner itself passes over what it has searched.
    if missing or again or owner.options["kernel"] or owner.options["thorough"]:
        _tune(owner, uses, owner.name)
        tune_briefly(owner, lacking(owner, spares), "spares")
        time_layers(owner, uses)
        # A rest that is close after its short search gets a full one, and another contest.
        close = [use for use in uses if _is_close(owner.times_us.get(owner.tuned_spec(use), []))]
        _tune(owner, {use.without_front(): 1 for use in close}, "unfused")
        for use in close:
            owner.times_us.pop(owner.tuned_spec(use), None)
    time_layers(owner, (*uses, *spares))
    return len(missing) + tune_and_time_fp8(owner, uses)


def tune_and_time_fp8(owner: Owner, uses: Collection[Use], unlikely: Iterable[Use] = ()) -> int:
    """Does nothing unless the owner wants it. Returns how many layers were missing."""
    if owner.fp8_us is None:
        return 0
    missing = lacking(owner, (part for use in uses for part in fp8.parts(use)))
    _tune(owner, missing, "fp8")
    for use in uses:
        if (use.form, use.size) not in owner.fp8_us and fp8.kernels(owner, use):
            owner.fp8_us[use.form, use.size] = contest.times_us(owner, use, True) or contest.FP8_UNTIMED
    others = [*unlikely, *(_spares(use)[0] for use in uses if fp8.winner(owner, use))]
    tune_briefly(owner, lacking(owner, (part for use in others for part in fp8.parts(use)), True), "spares")
    return len(workload(missing))


def wants_chains(asked: bool, options: Mapping[str, Any]) -> bool:
    """A chain's parts can neither be held to a variant, nor run a user's kernel."""
    return asked and not (options["variant"] or options["kernel"])


def chains_among(owner: Owner, uses: Mapping[Use, int]) -> dict[ChainUse, int]:
    return {chain: uses[chain.stages[0]] for chain in owner.chains if uses.keys() >= {*chain.stages}}


def chain_workload(chains: Mapping[ChainUse, int]) -> list[WorkloadLayer]:
    return distinct((each.name(), spec, count) for each, count in chains.items() for spec in each.specs()[:1])


def tune_chains(owner: Owner, chains: Mapping[ChainUse, int]) -> int:
    """Takes only those whose layers are tuned at their size. Returns how many were missing."""
    ready = {chain: count for chain, count in chains.items() if not lacking(owner, chain.stages)}
    missing = {chain: count for chain, count in ready.items() if isinstance(chain.handle(owner), str)}
    for device in {chain.stages[0].device for chain in (ready if owner.options["thorough"] else missing)}:
        own = {chain: count for chain, count in ready.items() if chain.stages[0].device == device}
        run_tuner(chain_workload(own), "chains", _keywords(owner) | lend_to_tuner(owner, device))
        owner.dispatchers.clear()
    return len(chain_workload(missing))


def tune_briefly(owner: Owner, uses: Mapping[Use, int], name: str) -> None:
    limit = min(owner.options["max_candidates"] or _FEW_CANDIDATES, _FEW_CANDIDATES)
    _tune(owner, uses, name, max_candidates=limit, budget=None, thorough=False)


def _is_close(times_us: list[float]) -> bool:
    return any(parts < _CLOSE * times_us[0] for parts in times_us[3:])


def time_layers(owner: Owner, uses: Iterable[Use]) -> None:
    for use in uses:
        spec = owner.tuned_spec(use)
        if spec and spec not in owner.times_us and (times := contest.times_us(owner, use)):
            owner.times_us[spec] = times


def lend_to_tuner(owner: Owner, device: torch.device) -> dict[str, Any]:
    """Makes room on the device, and returns the keywords that have the tuner work there."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()  # the tuner is another process, and cannot use what PyTorch keeps idle
    return {"device": owner.name_of(device), "deterministic": flags(device)[1]}


def _keywords(owner: Owner) -> dict[str, Any]:
    return {name: each for name, each in owner.options.items() if name != "overlap"}


def _tune(owner: Owner, uses: Mapping[Use, int], name: str, **keywords: Any) -> None:
    keywords = _keywords(owner) | keywords
    for device in {use.device for use in uses if use.specs()}:
        keywords |= lend_to_tuner(owner, device)
        own = {use: count for use, count in uses.items() if use.device == device}
        with turn_to_tune(keywords["db"]) if owner.takes_turns else contextlib.nullcontext():
            run_tuner(workload(own, norms=not keywords["variant"]), name, keywords)
            if keywords["variant"]:
                run_tuner(workload(own, convolutions=False), "norms", keywords | {"variant": None})
    owner.dispatchers.clear()  # each answers a question once


def run_tuner(layers: list[WorkloadLayer], name: str, keywords: dict[str, Any]) -> None:
    if not layers:
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            _commands.tune(workload_file(layers, Path(folder), name), **keywords)
        except _commands.NoWinner as failure:  # PyTorch keeps those layers
            warnings.warn(f"convtune: not all layers were tuned: {failure}", RuntimeWarning, stacklevel=2)
