"""Group and instance norms in an ATen graph, whole or as AOTAutograd and Inductor spell them out."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols, statically_known_true

from convtune._matcher.graph import GROUP_NORM, Operation
from convtune.pytorch.aten.basics import DTYPES, aten
from convtune.pytorch.aten.nodes import argument, arguments, copied, same, value

_TRAINING_NORMS = (aten.native_batch_norm.default, aten.cudnn_batch_norm.default)


def _unshaped(node: Any, dtype: torch.dtype) -> Any:
    return _unshaped(source, dtype) if isinstance(node, Node) and (source := copied(node, dtype)) else node


def _unrepeated(vector: Any, x: Any) -> Any:
    """An instance norm takes a batch as one item, with its vectors repeated. Returns None for any other."""
    source, _ = arguments(_unshaped(vector, torch.float32), aten.repeat.default)
    return source if source and same(value(source).shape, x.shape[1:2]) else None


def group_norm(node: Node, dtype: torch.dtype) -> Operation | None:
    x, inner = value(node), _unshaped(node, dtype)
    norm, index = arguments(inner, operator.getitem)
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
        earlier, operand = arguments(node, op)
        is_column = isinstance(operand, Node) and value(operand).dim() == x.dim() - 1
        vector = (
            _unrepeated(operand, x)
            if is_column and same(value(operand).shape[1:], [1] * (x.dim() - 2))
            else None
        )
        node, vectors = earlier if vector else node, [vector, *vectors]
    centred, factor = arguments(node, aten.mul.Tensor)
    source, mean = arguments(centred, aten.sub.Tensor)
    variance, epsilon = arguments(arguments(factor, aten.rsqrt.default)[0], aten.add.Tensor)
    moments, index = arguments(mean, operator.getitem)
    if not moments or moments.target is not aten.var_mean.correction or not isinstance(source, Node):
        return None
    if index != 1 or arguments(variance, operator.getitem) != (moments, 0) or len(moments.args) != 2:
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
