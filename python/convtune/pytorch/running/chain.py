"""Layers that run as one handle at the sizes where fusing some was measured to gain, and else one by one."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from convtune import _core
from convtune._matcher.chains import Stage, head_keys, stages_text
from convtune.pytorch.aten.state import is_capturing
from convtune.pytorch.running.form import Form, canonical_specs
from convtune.pytorch.running.layer import Layer
from convtune.pytorch.running.owner import IN_CAPTURE, Owner, Use, lasting, with_room

NO_GAIN = "no fusion is faster"


def stages_of(use: Use, adds_input: bool) -> list[Stage]:
    """Returns one for each of its specs."""
    specs = [spec.split() for spec in use.specs()]
    return [Stage(op, dict(word.split("=") for word in words), adds_input) for op, *words in specs]


class ChainUse(NamedTuple):
    """A chain at one size."""

    stages: tuple[Use, ...]
    adds_input: tuple[bool, ...]  # of each stage, as its residual
    gives_means: bool  # of its output's channels, as its moments

    def name(self) -> str:
        return f"{self.stages[0].name}..{self.stages[-1].name}"

    def specs(self) -> list[str]:
        specs = []
        for way in zip(*map(stages_of, self.stages, self.adds_input)):
            moments = f" moments={way[-1].keys['k']}" if self.gives_means else ""
            specs += canonical_specs("chain", head_keys(way), stages_text(way) + moments)
        return specs

    def handle(self, owner: Owner) -> _core.Handle | str:
        return owner.resolve(self.specs(), self.stages[0].device, None)

    def fused(self, owner: Owner) -> _core.Handle | str:
        """With no fusion and no means, its layers do better alone: they read their weights in place."""
        if any(not isinstance(own := owner.handle(stage), str) and own._has_pin for stage in self.stages):
            return "one of its layers is pinned"
        handle = self.handle(owner)
        is_apart = not isinstance(handle, str) and handle.choice.variant == "chain.apart"
        return NO_GAIN if is_apart and not self.gives_means else handle


class Chain(_core._Layer):
    flags = Layer.flags

    def __init__(
        self,
        owner: Owner,
        stages: Sequence[tuple[str, Form]],
        adds_input: tuple[bool, ...],
        gives_means: bool,
    ) -> None:
        super().__init__([form for _, form in stages], [owner.stats_of(name).kernels for name, _ in stages])
        self.owner, self.frozen_packs = owner, owner.frozen_packs
        self.adds_input, self.gives_means = adds_input, gives_means
        self.layers = [Layer.of(owner, name, form) for name, form in stages]
        ends = [0, *itertools.accumulate(form.constant_count() for _, form in stages)]
        self._steps = [*zip(self.layers, map(slice, ends, ends[1:]), adds_input)]

    def use(self, size: Sequence[int], device: torch.device) -> ChainUse:
        uses = []
        for layer in self.layers:
            uses.append(Use(layer.name, layer.form, tuple(size), device))
            size = layer.form.output_size(size)
        return ChainUse(tuple(uses), self.adds_input, self.gives_means)

    def load(self, size: Sequence[int], device: torch.device) -> tuple[_core._Launch | str, bool]:
        """As Layer's, but with a cause the layers run apart."""
        if is_capturing():
            return IN_CAPTURE, False
        if isinstance(handle := self.use(size, device).fused(self.owner), str):
            return handle, True
        forms = [layer.form for layer in self.layers]
        return with_room(_core.chain_launch, handle, forms, functools.partial(lasting, device=device)), True

    def tell(self, watch: Any, x: Tensor, launch: _core._Launch | str) -> None:
        self.owner.chains[use := self.use(x.shape, x.device)] = launch if isinstance(launch, str) else ""
        for stage in () if isinstance(launch, str) else use.stages:
            watch(stage, launch)

    def apart(self, x: Tensor, sides: Any, constants: Any, round: Any, index: int) -> Tensor:
        last = self.layers[-1]
        for layer, own, adds in self._steps:
            others = sides if layer is last else ()
            x = layer(x, [x, *others] if adds else others, constants[own], None, round, index)
            index += 1
        return x
