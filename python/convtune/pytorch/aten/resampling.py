"""Padding, upsampling and pixel shuffles in an ATen graph, whole or as Inductor spells them out."""

import math
import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from convtune._matcher.graph import PAD, SHUFFLE, UPSAMPLE, Operation
from convtune.pytorch.aten.basics import aten, pad_pairs
from convtune.pytorch.aten.nodes import CASTS, argument, arguments, hints, known, readers, same, value

_SCALAR_ARITHMETIC = {aten.mul.Tensor: operator.mul, aten.true_divide.Tensor: operator.truediv}
_RANGES = (torch.ops.prims.iota.default, aten.arange.default)
# By name, since the op that a node was spelt out from is not the same object.
_PAD_MODES = {"aten.constant_pad_nd.default": "zeros"} | {
    f"aten.{name}_pad{axes}d.default": mode
    for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
    for axes in (1, 2, 3)
}


def padding(node: Any) -> Operation | None:
    if not (mode := _PAD_MODES.get(str(node.target))):
        return _spelt_out_padding(node)
    amounts: Any = [*map(known, node.args[1])]
    is_known = node.args[2:] in ((), (0,)) and not node.kwargs and None not in amounts
    return Operation(PAD, (node.args[0], pad_pairs(amounts, value(node).dim()), mode)) if is_known else None


def _spelt_out_padding(node: Any) -> Operation | None:
    """Inductor indexes each axis in turn, the slowest first. An index starts as a range from -before."""
    original, chain, pad = str(node.meta.get("original_aten")), list[Node](), [(0, 0)] * value(node).dim()
    if (mode := _PAD_MODES.get(original, "zeros")) == "zeros":
        return None
    for axis in range(-1, -1 - int(original.removesuffix("d.default")[-1]), -1):
        source, indices = arguments(node, aten._unsafe_index.Tensor)
        is_own = source and str(node.meta.get("original_aten")) == original and len(indices) == len(pad)
        if not is_own or (chain and readers(node) != chain[:1]) or not (index := indices[axis]):
            return None
        while index.target not in _RANGES:
            index = next(each for each in index.all_input_nodes if isinstance(value(each), torch.Tensor))
        start, both = index.kwargs.get("start"), known(value(node).shape[axis] - value(source).shape[axis])
        if not isinstance(start, int) or both is None:
            return None
        pad[axis], chain, node = (-start, both + start), [node, *chain], source
    return Operation(PAD, (node, pad, mode), inner=tuple(chain[:-1]))


def shuffle(node: Any) -> Operation | None:
    """The node is its first. Inductor has a view, a permutation, a copy, a view and another copy."""
    if node.target is aten.pixel_shuffle.default and isinstance(factor := node.args[1], int):
        return Operation(SHUFFLE, (node.args[0], (factor, factor)))
    chain = [node] if _is_of_shuffle(node) else []
    while chain and len(following := readers(chain[-1])) == 1 and _is_of_shuffle(following[0]):
        if value(chain[-1]).dim() == 4 and following[0].target is not aten.clone.default:
            break  # a second shuffle
        chain += following
    if len(chain) < 4 or value(node).dim() != 6 or not isinstance(factor := value(node).shape[2], int):
        return None
    return Operation(SHUFFLE, (node.args[0], (factor, factor)), chain[-1], tuple(chain[1:-1]))


def _is_of_shuffle(node: Node) -> bool:
    return str(node.meta.get("original_aten")) == "aten.pixel_shuffle.default"


def upsampling(node: Any) -> Operation | None:
    is_whole = str(node.target) == "convtune.interpolate.default"
    if not is_whole and node.target is not aten._unsafe_index.Tensor:
        return None
    small, large = value(node.args[0]).shape, value(node).shape
    if len(small) != len(large) or min(hints(small)) < 1:
        return None
    factors = [after // before for before, after in zip(hints(small), hints(large))]
    # A guard on the sizes would keep the graph from serving others.
    is_multiple = all(statically_known_true(b == a * f) for a, b, f in zip(small, large, factors))
    if is_whole:
        scales, mode = argument(node, 2), argument(node, 3, node.kwargs.get("mode", "nearest"))
        is_whole_factor = list(scales) == factors[2:] if scales else is_multiple
        repeats = mode in ("nearest", "nearest-exact") and is_whole_factor
    else:
        indices = list(node.args[1])
        is_spatial = len(indices) == len(large) and indices[:2] == [None, None]
        repeats = (
            is_multiple
            and is_spatial
            and all(_repeats(indices[a], a, factors[a], large) for a in range(2, len(large)))
        )
    return Operation(UPSAMPLE, (node.args[0], factors[2:])) if repeats else None


def _repeats(index: Any, axis: int, factor: int, shape: Any) -> bool:
    """True if it is floor((i + 0 or 0.5) / factor) for each place i along the axis."""
    if index is None or not same(value(index).shape, [shape[axis], *[1] * (len(shape) - 1 - axis)]):
        return False
    while index.target is aten.unsqueeze.default:
        index = index.args[0]
    if index.target not in CASTS:
        return False
    node, slope, offset = index.args[0], 1.0, 0.0
    while node.target not in _RANGES:
        if node.target in (aten.add.Tensor, aten.mul.Tensor) and not node.kwargs:
            number = _number(node.args[1])
            slope, offset = (
                (slope * number, offset)
                if node.target is aten.mul.Tensor
                else (slope, offset + slope * number)
            )
        elif node.target not in CASTS or value(node).dtype != torch.float32:
            return False
        node = node.args[0]
    counts = (node.kwargs.get("start", 0), node.kwargs.get("step", 1)) == (0, 1)
    return counts and abs(slope * factor - 1) < 1e-9 and round(offset * factor, 9) in (0, 0.5)


def _number(node: Any) -> float:
    """With symbolic sizes, tensors compute the factor's reciprocal from them. Returns NaN if unknown."""
    if isinstance(given := value(node), torch.SymInt | torch.SymFloat):
        return given.node.hint or math.nan
    if not isinstance(node, Node):
        return given  # type: ignore[no-any-return]
    if node.target in (*CASTS, aten.scalar_tensor.default):
        return _number(node.args[0])
    arithmetic = _SCALAR_ARITHMETIC.get(node.target)
    return arithmetic(*map(_number, node.args)) if arithmetic else math.nan
