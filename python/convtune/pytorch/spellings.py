"""Norms, padding and upsampling in an ATen graph, whole or as AOTAutograd and Inductor spell them out."""

import math
import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols, statically_known_true

from convtune._matcher.graph import GROUP_NORM, PAD, UPSAMPLE, Operation
from convtune.pytorch.form import DTYPES, pad_pairs
from convtune.pytorch.nodes import CASTS, argument, aten, copied, hints, readers, same, value

_TRAINING_NORMS = (aten.native_batch_norm.default, aten.cudnn_batch_norm.default)
_SCALAR_ARITHMETIC = {aten.mul.Tensor: operator.mul, aten.true_divide.Tensor: operator.truediv}
_RANGES = (torch.ops.prims.iota.default, aten.arange.default)
# By name, since the op that a node was spelt out from is not the same object.
_PAD_MODES = {"aten.constant_pad_nd.default": "zeros"} | {
    f"aten.{name}_pad{axes}d.default": mode
    for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
    for axes in (1, 2, 3)
}


def _arguments(node: Any, target: Any) -> Any:
    """Returns those of a call of this op without keywords, and else Nones."""
    is_call = isinstance(node, Node) and node.target is target and not node.kwargs
    return node.args if is_call else (None, None)


def _unshaped(node: Any, dtype: torch.dtype) -> Any:
    return _unshaped(source, dtype) if isinstance(node, Node) and (source := copied(node, dtype)) else node


def _unrepeated(vector: Any, x: Any) -> Any:
    """An instance norm takes a batch as one item, with its vectors repeated. Returns None for any other."""
    source, _ = _arguments(_unshaped(vector, torch.float32), aten.repeat.default)
    return source if source and same(value(source).shape, x.shape[1:2]) else None


def group_norm(node: Node, dtype: torch.dtype) -> Operation | None:
    x, inner = value(node), _unshaped(node, dtype)
    norm, index = _arguments(inner, operator.getitem)
    if not norm or index != 0:
        return _spelt_out_norm(inner, x, dtype)
    if any(user.users for user in norm.users if user is not inner):
        return None
    source, vectors = norm.args[0], [argument(norm, 1), argument(norm, 2)]
    if norm.target is aten.native_group_norm.default and same(value(inner).shape, x.shape):
        return _norm(source, vectors, *norm.args[6:])
    has_no_statistics = norm.target in _TRAINING_NORMS and norm.args[3:6] == (None, None, True)
    if not (has_no_statistics or norm.target is aten._native_batch_norm_legit.no_stats):
        return None
    own = [each and _unrepeated(each, x) for each in vectors]
    fits = [*map(bool, own)] == [*map(bool, vectors)] and _has_items_as_channels(value(source), x)
    return _norm(source, own, x.shape[1], norm.args[-1]) if fits else None


def _has_items_as_channels(reshaped: Any, x: Any) -> bool:
    return same(reshaped.shape, [1, x.shape[0] * x.shape[1], *x.shape[2:]])


def _spelt_out_norm(node: Any, x: Any, dtype: torch.dtype) -> Operation | None:
    """(source - mean) * rsqrt(variance + epsilon), and in an instance norm then * gain + shift."""
    vectors: list[Any] = []
    for op in (aten.add.Tensor, aten.mul.Tensor):
        earlier, operand = _arguments(node, op)
        is_column = isinstance(operand, Node) and value(operand).dim() == x.dim() - 1
        vector = (
            _unrepeated(operand, x)
            if is_column and same(value(operand).shape[1:], [1] * (x.dim() - 2))
            else None
        )
        node, vectors = earlier if vector else node, [vector, *vectors]
    centred, factor = _arguments(node, aten.mul.Tensor)
    source, mean = _arguments(centred, aten.sub.Tensor)
    variance, epsilon = _arguments(_arguments(factor, aten.rsqrt.default)[0], aten.add.Tensor)
    moments, index = _arguments(mean, operator.getitem)
    if not moments or moments.target is not aten.var_mean.correction or not isinstance(source, Node):
        return None
    if index != 1 or _arguments(variance, operator.getitem) != (moments, 0) or len(moments.args) != 2:
        return None
    (measured, axes), reshaped = moments.args, value(source)
    is_of_source = _unshaped(measured, dtype) is _unshaped(source, dtype) and same(
        value(measured).shape, reshaped.shape
    )
    if moments.kwargs != {"correction": 0, "keepdim": True} or not is_of_source:
        return None
    if axes == [0, *range(2, x.dim())] and _has_items_as_channels(reshaped, x):
        return _norm(source, vectors, x.shape[1], epsilon)
    is_by_group = (
        axes == [*range(2, reshaped.dim())] and same(reshaped.shape[:1], x.shape[:1]) and not any(vectors)
    )
    return (
        _norm(source, vectors, reshaped.shape[1], epsilon)
        if is_by_group and statically_known_true(x.shape[1] % reshaped.shape[1] == 0)
        else None
    )


def _norm(source: Node, vectors: list[Any], groups: Any, epsilon: Any) -> Operation | None:
    is_known = isinstance(epsilon, float) and not isinstance(groups, Node) and not has_free_symbols(groups)
    is_typed = all(value(each).dtype in DTYPES for each in vectors if each)
    return Operation(GROUP_NORM, (source, *vectors, int(groups), epsilon)) if is_known and is_typed else None


def padding(node: Any) -> Operation | None:
    if not (mode := _PAD_MODES.get(str(node.target))):
        return _spelt_out_padding(node)
    is_known = (
        node.args[2:] in ((), (0,)) and not node.kwargs and all(isinstance(n, int) for n in node.args[1])
    )
    return (
        Operation(PAD, (node.args[0], pad_pairs(node.args[1], value(node).dim()), mode)) if is_known else None
    )


def _spelt_out_padding(node: Any) -> Operation | None:
    """Inductor indexes each axis in turn, the slowest first. An index starts as a range from -before."""
    original, chain, pad = str(node.meta.get("original_aten")), list[Node](), [(0, 0)] * value(node).dim()
    if (mode := _PAD_MODES.get(original, "zeros")) == "zeros":
        return None
    for axis in range(-1, -1 - int(original.removesuffix("d.default")[-1]), -1):
        source, indices = _arguments(node, aten._unsafe_index.Tensor)
        is_own = source and str(node.meta.get("original_aten")) == original and len(indices) == len(pad)
        if not is_own or (chain and readers(node) != chain[:1]) or not (index := indices[axis]):
            return None
        while index.target not in _RANGES:
            index = next(each for each in index.all_input_nodes if isinstance(value(each), torch.Tensor))
        start, both = index.kwargs.get("start"), value(node).shape[axis] - value(source).shape[axis]
        if not isinstance(start, int) or has_free_symbols(both):
            return None
        pad[axis], chain, node = (-start, int(both) + start), [node, *chain], source
    return Operation(PAD, (node, pad, mode), inner=tuple(chain[:-1]))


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
