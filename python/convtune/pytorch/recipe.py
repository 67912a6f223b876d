"""A fold as functions and facts, which need no graph and hold no tensor."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from convtune import _core
from convtune.pytorch import nodes
from convtune.pytorch.codegen import Function, Scope, function_of
from convtune.pytorch.folding import Fold
from convtune.pytorch.geometry import Geometry

Source = tuple[str, str, str]  # a module's key in the Scope, "_parameters" or "_buffers", and a name


@dataclass(frozen=True)
class Spelling:
    """The choices that an exporter has in writing one epilogue."""

    scale: bool  # False: any scale is multiplied into the weights
    bias: bool  # False: there is none, or it is all zeros
    slope: float | None = None  # the one slope of a PReLU, in place of a vector


@dataclass
class Constants:
    """All but the weights are f32 vectors with a value for each output channel."""

    weight: torch.Tensor
    scale: torch.Tensor
    bias: torch.Tensor
    slopes: torch.Tensor


@dataclass(frozen=True)
class Recipe:
    geometry: Geometry
    in_act: str | None
    act: str | None
    has_residual: bool
    residual_leads: bool
    steps: tuple[str, ...]
    ops: tuple[str, ...]  # the names of the nodes that it replaces
    spelling: Spelling
    reference: Function  # PyTorch's own ops, of a Scope, the input and the residual
    raw_constants: Function  # of a Scope: the weights, the steps and the slopes
    weight_source: Source
    sources: tuple[Source, ...]
    promoting_sources: tuple[Source, ...]  # those whose type would become the result's

    def __deepcopy__(self, memo: object) -> "Recipe":
        return self

    def spec(self, input_size: Sequence[int], dtype: str, channels_last: bool) -> str:
        act = self.act if self.spelling.slope is None else f"prelu:{self.spelling.slope!r}"
        return _core.canonical_spec(
            f"{self.geometry.spec(input_size)} dtype={dtype} layout={'nhwc' if channels_last else 'nchw'} "
            f"in_act={self.in_act or 'none'} scale={self.spelling.scale:d} bias={self.spelling.bias:d} "
            f"residual={self.has_residual:d} act={act or 'none'}"
        )

    def constants(self, scope: Scope, device: torch.device) -> Constants:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            weight, steps, slopes = self.raw_constants(scope)
            scale = torch.ones(self.geometry.k, dtype=torch.float32, device=device)
            bias = torch.zeros_like(scale)
            for name, *operands in steps:
                scale, bias = _after_step(name, [_vector(each) for each in operands], scale, bias)
            if not self.spelling.scale and _scales(self.steps):
                weight = _scaled(weight, scale, self.geometry)
            slopes = scale if slopes is None else _vector(slopes).expand_as(scale)
            return Constants(weight.detach().contiguous(), scale, bias, slopes)

    def contradiction(self, constants: Constants) -> str | None:
        """Returns what the spelling assumes of the weights and is not so."""
        if not self.spelling.bias and _shifts(self.steps) and constants.bias.any():
            return "it was tuned without a bias, and its bias is no longer zero"
        if self.spelling.slope is not None and (constants.slopes != self.spelling.slope).any():
            return f"it was tuned for a slope of {self.spelling.slope:g}, which has changed"
        return None

    def respellings(self, constants: Constants) -> list["Recipe"]:
        """Returns itself, then each other way to write the same layer with these constants."""
        own = self.spelling
        scales = [own.scale, not own.scale] if _scales(self.steps) else [False]
        slopes = [None, constants.slopes[0].item()] if self.act == "prelu" else [None]
        choices = itertools.product(scales, {own.bias: 0, False: 0}, slopes)
        recipes = [replace(self, spelling=Spelling(*choice)) for choice in choices]
        return [recipe for recipe in recipes if not recipe.contradiction(constants)]


def _scales(steps: Sequence[str]) -> bool:
    return bool({"batch_norm", "mul", "div"} & set(steps))


def _shifts(steps: Sequence[str]) -> bool:
    return bool({"batch_norm", "bias", "add", "sub"} & set(steps))


def _vector(value: Any) -> Any:
    return value.detach().float().reshape(-1) if isinstance(value, torch.Tensor) else value


def _after_step(
    name: str, operands: list[Any], scale: torch.Tensor, bias: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    if name == "batch_norm":
        mean, variance, gain, shift, eps = operands
        factor = torch.rsqrt(variance + eps) * (1 if gain is None else gain)
        return scale * factor, (bias - mean) * factor + (0 if shift is None else shift)
    (operand,) = operands
    if name in ("mul", "div"):
        return (scale * operand, bias * operand) if name == "mul" else (scale / operand, bias / operand)
    return scale, bias - operand if name == "sub" else bias + operand


def _scaled(weight: torch.Tensor, scale: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """The result is f32, so that packing rounds it only once."""
    by_group = weight.float().reshape(geometry.groups, -1, weight.shape[1], weight[0, 0].numel())
    shape = (geometry.groups, 1, -1, 1) if geometry.transposed else (geometry.groups, -1, 1, 1)
    return (by_group * scale.reshape(shape)).reshape(weight.shape)


def _reference(fold: Fold) -> Function:
    graph = fx.Graph()
    copies = {fold.input: graph.placeholder("x")}
    residual = graph.placeholder("residual")
    for node in (*fold.constants(), *fold.members):
        copies[node] = graph.node_copy(node, copies.__getitem__)
        if node is fold.conv and fold.residual:  # not before, since the input may be the same node
            copies[fold.residual] = residual
    graph.output(copies[fold.members[-1]])
    return function_of(graph)


def _raw_constants(fold: Fold) -> Function:
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in fold.constants():
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(fx.node.map_arg((fold.weight, fold.steps, fold.slopes), copies.__getitem__))
    return function_of(graph)


def _sources(*values: object) -> list[fx.Node]:
    """Returns the parameters and buffers that the values are computed from."""
    found = []
    for value in values:
        if isinstance(value, fx.Node):
            found += [value] if "source" in value.meta else _sources(*value.all_input_nodes)
    return found


def recipe_of(fold: Fold) -> Recipe:
    steps = tuple(step[0] for step in fold.steps)
    arithmetic = [step[1] for step in fold.steps if step[0] not in ("bias", "batch_norm")]
    weight_source = max(_sources(fold.weight), key=lambda node: nodes.seen(node)[0].like.numel())
    return Recipe(
        geometry=fold.geometry,
        in_act=fold.in_act,
        act=fold.act,
        has_residual=fold.residual is not None,
        residual_leads=fold.residual_leads,
        steps=steps,
        ops=tuple(map(nodes.name_of, fold.members)),
        # Exporters multiply a batch norm into the weights, and leave a product as it is.
        spelling=Spelling(scale=bool({"mul", "div"} & set(steps)), bias=_shifts(steps)),
        reference=_reference(fold),
        raw_constants=_raw_constants(fold),
        weight_source=weight_source.meta["source"],
        sources=tuple(dict.fromkeys(node.meta["source"] for node in _sources(*fold.constants()))),
        promoting_sources=tuple(node.meta["source"] for node in _sources(*arithmetic)),
    )
