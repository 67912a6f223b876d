"""Tunes the layers of a model that the database lacks."""

import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from convtune import _commands
from convtune._sources import WorkloadLayer, distinct, workload_file
from convtune.pytorch import contest
from convtune.pytorch.owner import Owner, Use, flags

_SPARE_CANDIDATES = 12  # spares serve only the calls that are unlike the examples


def workload(uses: Mapping[Use, int]) -> list[WorkloadLayer]:
    return distinct((use.name, spec, count) for use, count in uses.items() for spec in use.specs()[:1])


def _spares(use: Use) -> list[Use]:
    """Returns two plainer forms, and a size that reads all of a one-sided pad, and so serves any other."""
    _, form, size, _ = use
    padded, grown = list(size[:2]), list(size[:2])
    axes = zip(size[2:], form.pads(), form.weight_shape[2:], *form.geometry[:3])
    for n, (before, after), taps, stride, pad, gap in axes:
        padded.append(n + before + after)
        grown.append(n + ((taps - 1) * gap + 1 - 2 * pad - padded[-1]) % stride * (after > before))
    others = (form.bare(), padded), (form.without_in_act(), size), (form, grown)
    return [use._replace(form=other, size=tuple(extents)) for other, extents in others]


def tune_and_time(owner: Owner, uses: Mapping[Use, int], for_examples: bool = True) -> int:
    """Returns how many layers were missing. Unless `for_examples`, any size will do, and needs no spares."""

    def is_missing(use: Use) -> bool:
        handle = owner.handle(use)
        return isinstance(handle, str) or (for_examples and handle.choice.match != "winner")

    spares = [spare for use in uses for spare in _spares(use) if spare not in uses] * for_examples
    missing = workload({use: 1 for use in uses if is_missing(use)})
    if missing or owner.options["kernel"]:  # the tuner itself passes over what it has searched
        _tune(owner, uses, owner.name)
        limit = min(owner.options["max_candidates"] or _SPARE_CANDIDATES, _SPARE_CANDIDATES)
        lacking = dict.fromkeys(filter(is_missing, spares), 1)
        _tune(owner, lacking, "spares", max_candidates=limit, budget=None)
    for use in (*uses, *spares):
        spec = owner.tuned_spec(use)
        if spec and spec not in owner.times_us and (times := contest.times_us(owner, use)):
            owner.times_us[spec] = times
    return len(missing)


def _tune(owner: Owner, uses: Mapping[Use, int], name: str, **keywords: Any) -> None:
    keywords = {name: each for name, each in owner.options.items() if name != "overlap"} | keywords
    for device in {use.device for use in uses if use.specs()}:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
            torch.cuda.empty_cache()  # the tuner is another process, and cannot use what PyTorch keeps idle
        keywords |= {"device": owner.name_of(device), "deterministic": flags(device)[1]}
        with tempfile.TemporaryDirectory() as folder:
            layers = workload({use: count for use, count in uses.items() if use.device == device})
            try:
                _commands.tune(workload_file(layers, Path(folder), name), **keywords)
            except _commands.NoWinner as failure:  # PyTorch keeps those layers
                warnings.warn(f"convtune: not all layers were tuned: {failure}", RuntimeWarning, stacklevel=2)
    owner.dispatchers.clear()  # each answers a question once
