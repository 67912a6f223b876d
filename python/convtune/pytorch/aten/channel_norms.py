"""Norms over each pixel's channels in an ATen graph. Models write them by hand, or with the channels last."""

import operator
from typing import Any

import torch
from torch.fx import Node

from convtune._matcher.graph import CHANNEL_NORM, Operation
from convtune.pytorch.aten.basics import DTYPES, aten
from convtune.pytorch.aten.nodes import argument, arguments, copied, same, value

_MOST_CHANNELS, _LEAST_EPSILON = 4096, 1e-15  # that the kernel takes
_SUMS = aten.add.Tensor, aten.add.Scalar
_WHOLE = {aten.native_layer_norm.default: "layer", aten._fused_rms_norm.default: "rms"}

Norm = tuple[Any, str, Any]  # the source, the spec's in_norm, and epsilon


def channel_norm(node: Node, dtype: torch.dtype) -> Operation | None:
    x = value(node)
    if not isinstance(x.shape[1], int) or x.shape[1] > _MOST_CHANNELS:
        return None
    inner = _unpermuted(node, [0, x.dim() - 1, *range(1, x.dim() - 1)])
    speller, vectors = _Speller(dtype, x.dim(), x.dim() - 1 if inner else 1), [None, None]
    if not (found := speller.with_vectors(inner, x.shape[1], vectors) if inner else speller.norm(node)):
        return None
    source, kind, epsilon = found
    if inner and not (source := _unpermuted(speller.plain(source), [0, *range(2, x.dim()), 1])):
        return None
    is_typed = all(value(each).dtype in DTYPES for each in vectors if each)
    is_known = (
        is_typed
        and isinstance(epsilon, float)
        and epsilon >= _LEAST_EPSILON
        and same(value(source).shape, x.shape)
    )
    return Operation(CHANNEL_NORM, (source, *vectors, kind, epsilon)) if is_known else None


def _unpermuted(node: Any, order: list[int]) -> Any:
    """Returns the node of which it has the axes in this order, if it is such a permutation."""
    source, *given = arguments(node, aten.permute.default, aten.transpose.int)
    if not source:
        return None
    if node.target is aten.permute.default:
        return source if [axis % len(order) for axis in given[0]] == order else None
    return source if order == [0, 2, 1] and {axis % 3 for axis in given} == {1, 2} else None


class _Speller:
    def __init__(self, dtype: torch.dtype, rank: int, axis: int) -> None:
        self.dtype, self.rank, self.axis = dtype, rank, axis

    def plain(self, node: Any) -> Any:
        """Skips copies, casts and spelt-out broadcasts."""
        while isinstance(node, Node):
            source = copied(node, self.dtype)
            if node.target is not aten.expand.default and not (
                source and same(value(source).shape, value(node).shape)
            ):
                break
            node = node.args[0]
        return node

    def of(self, node: Any, *targets: Any) -> Any:
        return arguments(self.plain(node), *targets)

    def with_vectors(self, node: Any, channels: int, vectors: list[Any]) -> Norm | None:
        """Of the last axis. It fills in the gain and the shift."""
        for place, op in (1, aten.add.Tensor), (0, aten.mul.Tensor):
            pair = self.of(node, op)
            for earlier, vector in pair, pair[::-1]:
                if isinstance(vector, Node) and same(getattr(value(vector), "shape", ()), [channels]):
                    node, vectors[place] = earlier, vector
        whole, index = self.of(node, operator.getitem)
        if not whole or whole.target not in _WHOLE:
            return self.norm(node)
        if index != 0 or any(vectors) or len(whole.args[1]) != 1:
            return None
        is_layer = _WHOLE[whole.target] == "layer"
        vectors[:] = argument(whole, 2), argument(whole, 3) if is_layer else None
        epsilon = argument(whole, 4 if is_layer else 3)
        return (
            whole.args[0],
            _WHOLE[whole.target],
            torch.finfo(torch.float32).eps if epsilon is None else epsilon,
        )

    def norm(self, node: Any) -> Norm | None:
        x, divisor = self.of(node, aten.div.Tensor)
        length, epsilon = self.of(divisor, aten.clamp_min.default)
        if length:
            return (self.plain(x), "l2", epsilon) if self.length_of(length) is self.plain(x) else None
        ways = [(x, self.under_root(divisor))]
        for first, second in (pair := self.of(node, aten.mul.Tensor)), pair[::-1]:
            ways.append((first, self.of(second, aten.rsqrt.default)[0]))
        for x, radicand in ways:
            variance, epsilon = self.of(radicand, *_SUMS)
            if variance and isinstance(x, Node) and self.spread_of(variance) == (found := self.centred(x)):
                return found[0], "layer" if found[1] else "rms", epsilon
        return None

    def under_root(self, node: Any) -> Any:
        base, exponent = self.of(node, aten.pow.Tensor_Scalar)
        return base if exponent == 0.5 else self.of(node, aten.sqrt.default)[0]

    def squared(self, node: Any) -> Any:
        base, exponent = self.of(node, aten.pow.Tensor_Scalar)
        first, second = map(self.plain, self.of(node, aten.mul.Tensor))
        return self.plain(base) if exponent == 2 else first if first is second else None

    def reduced(self, given: Any) -> Any:
        """Returns the first of these arguments, if the others reduce its channels and keep their axis."""
        is_own = (
            len(given) == 3 and given[2] is True and [a % self.rank for a in given[1] or ()] == [self.axis]
        )
        return self.plain(given[0]) if is_own else None

    def length_of(self, node: Any) -> Any:
        given = self.of(node, aten.linalg_vector_norm.default)
        if given[1:2] == (2,):
            return self.reduced((given[0], *given[2:]))
        return self.squared(self.reduced(self.of(self.under_root(node), aten.sum.dim_IntList)))

    def moment_of(self, node: Any, index: int) -> Any:
        """Returns the tensor whose variance (0) or mean (1) it is, by var_mean."""
        both, picked = self.of(node, operator.getitem)
        is_own = both and picked == index and both.target is aten.var_mean.correction
        return (
            self.reduced((*both.args, True))
            if is_own and both.kwargs == {"correction": 0, "keepdim": True}
            else None
        )

    def centred(self, node: Any) -> tuple[Any, bool]:
        """Returns its source, and whether it is that less its mean."""
        x, mean = self.of(node, aten.sub.Tensor)
        averaged = self.reduced(self.of(mean, aten.mean.dim)) or self.moment_of(mean, 1)
        return (averaged, True) if averaged and averaged is self.plain(x) else (self.plain(node), False)

    def spread_of(self, node: Any) -> tuple[Any, bool]:
        """Returns the same of what it is the mean square of."""
        if source := self.moment_of(node, 0):
            return source, True
        return self.centred(self.squared(self.reduced(self.of(node, aten.mean.dim))))
