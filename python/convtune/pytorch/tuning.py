"""Matches a model's layers with those of the database, and tunes the rest."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from convtune import _commands, _core
from convtune._sources import write_workload
from convtune.pytorch.kernels import Kernels, device_name, wants_determinism
from convtune.pytorch.survey import Site, Use


class Layer(NamedTuple):
    """A distinct layer of a model, named after the first module that has it."""

    name: str
    spec: str
    count: int  # type: ignore[assignment]  # how often the examples run it


def workload(sites: Iterable[Site]) -> list[Layer]:
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for site in sites:
        for spec, count in site.spec_counts().items():
            names.setdefault(spec, site.layer.name)
            counts[spec] += count
    return [Layer(names[spec], spec, count) for spec, count in counts.items()]


class Winners:
    """The database's own winners as they stood when it was first asked, with no stand-ins."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._dispatchers: dict[torch.device, _core.Dispatcher] = {}

    def handle(self, site: Site, use: Use) -> _core.Handle | None:
        if not self._kernels.db.exists():
            return None
        if use.device not in self._dispatchers:
            self._dispatchers[use.device] = self._kernels.open(use.device, strict=True)
        for spec in use.specs(site.layer.recipe):
            try:
                return self._dispatchers[use.device].resolve(spec)
            except _core.InputError:
                continue
        return None

    def missing(self, site: Site) -> list[Use]:
        return [use for use in site.uses() if self.handle(site, use) is None]

    def best_known(self, site: Site) -> Site:
        """Returns the way of writing the layer that leaves the least to tune."""
        if not self._kernels.db.exists() or not self.missing(site):
            return site
        return min(site.alternatives(), key=lambda each: len(self.missing(each)))


def tune_missing(sites: Sequence[Site], winners: Winners, kernels: Kernels, name: str, **options: Any) -> int:
    """Returns how many layers it tuned. They are stored as a workload whose name starts with this one."""
    missing: dict[torch.device, set[str]] = {}
    for site in sites:
        for use in winners.missing(site):
            missing.setdefault(use.device, set()).add(use.specs(site.layer.recipe)[0])
    for device, specs in missing.items():
        layers = [layer for layer in workload(sites) if layer.spec in specs]
        # A workload replaces any other of its name, and many models are a Sequential.
        digest = hashlib.sha256(repr(layers).encode()).hexdigest()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{name}-{digest[:8]}.csv")
            write_workload(layers, path)
            try:
                _commands.tune(
                    path,
                    db=kernels.db,
                    device=device_name(device),
                    cache=kernels.cache,
                    variant=kernels.variant,
                    deterministic=wants_determinism(),
                    **options,
                )
            except _commands.NoWinner as failure:  # PyTorch keeps those layers
                kernels.warn_once("no winner", f"some layers could not be tuned: {failure}")
    return sum(map(len, missing.values()))
