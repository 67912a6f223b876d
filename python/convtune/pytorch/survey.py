"""Finds a model's convolutions, what folds into each, and the inputs that each gets from the examples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from convtune.pytorch import nodes
from convtune.pytorch.codegen import Scope
from convtune.pytorch.folding import Fold, Folder
from convtune.pytorch.kernels import Kernels, dtype_names
from convtune.pytorch.layer import TunedLayer
from convtune.pytorch.observer import Example, Observer
from convtune.pytorch.recipe import Recipe, recipe_of
from convtune.pytorch.tracer import Trace


@dataclass(frozen=True)
class Use:
    """One call of a layer. The tensors have no data."""

    input: torch.Tensor
    residual: torch.Tensor | None
    dtype: torch.dtype
    device: torch.device
    channels_last: bool

    def specs(self, recipe: Recipe) -> list[str]:
        """Returns the spec to tune, then any other that would serve."""
        names = dtype_names(self.dtype, self.device)
        return [recipe.spec(self.input.shape, name, self.channels_last) for name in names]


@dataclass
class Site:
    """One convolution in one trace, written in one way."""

    home: str  # the module whose forward method was traced
    trace: Trace
    fold: Fold
    layer: TunedLayer

    def uses(self) -> list[Use]:
        inputs, outputs = nodes.seen(self.fold.input), nodes.seen(self.fold.conv)
        added = nodes.seen(self.fold.residual)
        residuals = [added[index].like if added else None for index in range(len(inputs))]
        return [
            Use(x.like, residual, y.like.dtype, x.device, self.layer.is_channels_last(x.like, residual))
            for x, residual, y in zip(inputs, residuals, outputs, strict=True)
        ]

    def spec_counts(self) -> Counter[str]:
        return Counter(use.specs(self.layer.recipe)[0] for use in self.uses())

    def alternatives(self) -> list["Site"]:
        """Returns itself, then the other ways in which an export of the model may have this layer."""
        own, sites = self.layer, []
        for fold in (self.fold, *self.fold.plainer):
            plain = recipe_of(fold)
            for recipe in plain.respellings(plain.constants(own.scope, own.weight.device)):
                sites.append(
                    Site(self.home, self.trace, fold, TunedLayer(own.name, recipe, own.scope, own.kernels))
                )
        return sites


@dataclass
class Survey:
    sites: list[Site] = field(default_factory=list)
    obstacles: list[tuple[str, str]] = field(default_factory=list)  # the other convolutions, and why


def survey(
    model: nn.Module, examples: Sequence[Example], kernels: Kernels, called: frozenset[str] = frozenset()
) -> Survey:
    """The sites refer to the modules of `model`, which is not run or changed. `called` is as for Observer."""
    # The first pass sees as much at once as it can. The second traces only the modules that the folds need,
    # so that a flag or a hook elsewhere costs nothing, and submodules are fast when called by themselves.
    whole = Observer(model, examples, None, called)
    folders = [Folder(trace.graph) for traces in whole.traces.values() for trace in traces]
    parts = Observer(model, examples, {fold.home() for folder in folders for fold in folder.folds}, called)
    if missed := parts.effects.need_their_hooks - called:
        return survey(model, examples, kernels, called | missed)

    found = Survey(obstacles=list(dict.fromkeys(each for folder in folders for each in folder.obstacles)))
    for home, traces in parts.traces.items():
        for trace in traces:
            scope = Scope([model.get_submodule(name) for name in trace.modules.values()])
            for fold in Folder(trace.graph).folds:
                layer = TunedLayer(fold.module or "model", recipe_of(fold), scope, kernels)
                sources = layer.recipe.sources
                if any(parts.effects.used_data_of(trace.modules[key], *rest) for key, *rest in sources):
                    found.obstacles.append((fold.module, "the model may change its weights through .data"))
                else:
                    found.sites.append(Site(home, trace, fold, layer))

    order = {name or "model": index for index, (name, _) in enumerate(model.named_modules())}
    found.sites.sort(key=lambda site: order[site.layer.name])
    known = {site.fold.module for site in found.sites} | {name for name, _ in found.obstacles}
    refusals = whole.refusals | parts.refusals
    for name, module in model.named_modules():
        if isinstance(module, nn.modules.conv._ConvNd) and name not in known:
            reason = f"its forward method {refusals[name]}" if name in refusals else "no example calls it"
            found.obstacles.append((name, reason))
    return found
