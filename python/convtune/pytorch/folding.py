"""Which nodes around each convolution fit into its Form. A value may disappear if nothing else reads it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from convtune.pytorch.activations import activation_after, activation_before
from convtune.pytorch.form import BATCH_NORM, DTYPES, Form
from convtune.pytorch.nodes import CASTS, aten, origin, passes_through, readers, same, value

_MOST_STEPS = 8  # as in runtime/packing/pack_batch_args.h
_ARITHMETIC = {aten.add: "add", aten.sub: "subtract", aten.mul: "multiply", aten.div: "divide"}
# The sixth argument of the last two says whether they train.
_NORMS = (aten._native_batch_norm_legit_no_training, aten.native_batch_norm, aten.cudnn_batch_norm)


class Fold(NamedTuple):
    form: Form
    input: Node
    constants: tuple[Node, ...]
    members: tuple[Node, ...]  # the convolution, and what follows it. The last makes the result
    residual: Node | None = None

    def extended(self, members: Sequence[Node], steps: Sequence[Any] = (), **form: Any) -> "Fold":
        """A step is an op, its vector or None, and a number."""
        new, constants = [*self.form.steps], [*self.constants]
        for op, operand, number in steps:
            vector = operand and value(node := origin(operand, value(self.members[0]).dtype))
            is_per_channel = bool(operand) and not same([vector.numel()], [1])
            new.append((op, operand and DTYPES[vector.dtype], is_per_channel, number))
            constants += [node] if operand else []
        changed = self.form._replace(steps=tuple(new), **form)
        return Fold(changed, self.input, tuple(constants), (*self.members, *members), self.residual)

    def takes_as_vector(self, node: Any) -> bool:
        """True if it has one value for each channel, or for all."""
        result, given = value(self.members[0]), value(node)
        if not isinstance(given, Tensor) or given.dtype not in DTYPES or given.device != result.device:
            return False
        shape = [1] * (result.dim() - given.dim()) + list(given.shape)
        fits = any(same(shape, [1, k, *[1] * (result.dim() - 2)]) for k in (1, result.shape[1]))
        return fits and node not in self.members


def _is_like(node: Any, conv: Node) -> bool:
    given, y = value(node), value(conv)
    return isinstance(given, Tensor) and (given.dtype, given.device) == (y.dtype, y.device)


def bare_fold(conv: Any) -> Fold | None:
    """Returns None unless types and geometry are ours, and known without running the graph."""
    y, operands = value(conv), [each for each in conv.args[:3] if each]
    x, weight, *bias = operands
    if y.dtype not in DTYPES or not all(_is_like(each, conv) for each in operands):
        return None
    if set(conv.all_input_nodes) - set(operands) or not all(isinstance(n, int) for n in value(weight).shape):
        return None
    # Packing rounds, so autocast's copy is needless.
    weight = weight.args[0] if weight.target in CASTS and passes_through(weight, y.dtype) else weight
    constants = weight, *(origin(each, y.dtype) for each in bias)
    # As PyTorch does, this goes by the strides even where both formats are one.
    item, channel, *_, pixel = y.stride()
    is_last = y.dim() > 3 and same([channel, pixel], [1, y.shape[1]]) and not same([item], [1])
    form = Form.of(y.dtype, is_last, [value(each) for each in constants], conv.args[3:9])
    return Fold(form, x, constants, (conv,)) if is_last or same([pixel], [1]) else None


def all_folds(bare: Sequence[Fold]) -> list[list[Fold]]:
    """Returns each layer's possible folds, the fullest first. No node is in those of two layers."""
    taken, epilogues = set[Node](), list[list[Fold]]()
    for fold in reversed(bare):  # so that of two convolutions that feed one sum, the later takes it
        epilogues.insert(0, list(filter(_can_end, _with_epilogues(fold, taken)))[::-1])
        taken.update(epilogues[0][0].members)
    return [[each for fold in folds for each in _with_prologues(fold, taken)] for folds in epilogues]


def _can_end(fold: Fold) -> bool:
    """The result must be what a kernel writes, and nothing may need a member's size before it is there."""
    y, result = value(fold.members[0]), value(fold.members[-1])
    sizes = [user for node in fold.members[:-1] for user in node.users if user.target is aten.sym_size.int]
    return (
        len(fold.form.steps) <= _MOST_STEPS
        and result.dtype == y.dtype
        and all(same([a], [b]) or same([n], [1]) for a, b, n in zip(result.stride(), y.stride(), y.shape))
        and all(fold.members[-1] < reader for size in sizes for reader in size.users)
    )


def _with_epilogues(fold: Fold, taken: set[Node]) -> Iterator[Fold]:
    yield fold
    while len(users := readers(fold.members[-1])) == 1 and users[0] not in taken:
        if not (longer := _with_next(fold, users[0])):
            break
        yield (fold := longer)
    if found := activation_after(fold.members[-1], value(fold.members[0]).dtype, taken, fold.takes_as_vector):
        slopes = [("slope", found.operand, 0.0)] if found.operand else []
        yield fold.extended(found.members, slopes, act=found.name)


def _with_next(fold: Fold, node: Any) -> Fold | None:
    y, last, op = value(fold.members[0]), fold.members[-1], getattr(node.target, "overloadpacket", None)
    if passes_through(node, y.dtype):
        return fold.extended([node])
    if fold.residual or node.kwargs:
        return None
    if op in _NORMS and node.args[0] is last and node.args[5] is not True and type(node.args[-1]) is float:
        _, gain, shift, mean, variance, *_, eps = node.args
        steps = [step for step in zip(BATCH_NORM, (mean, variance, gain, shift), (0, eps, 0, 0)) if step[1]]
        results = [user for user in node.users if user.users]
        is_plain = [user.args[1] for user in results] == [0] and value(mean).dtype in DTYPES
        return fold.extended([node, *results], steps) if is_plain else None
    is_binary = op in _ARITHMETIC and len(node.args) == 2
    if not is_binary or (node.args[0] is not last and op in (aten.sub, aten.div)):
        return None
    other, name = node.args[node.args[0] is last], _ARITHMETIC[op]
    if isinstance(other, int | float):
        return fold.extended([node], [(name, None, float(other))]) if math.isfinite(other) else None
    is_like = other is not last and _is_like(other, fold.members[0])
    if op is aten.add and is_like and same(value(other).shape, y.shape):
        return fold.extended([node], residual=True)._replace(residual=other)
    if not fold.takes_as_vector(other):
        return None
    root = _inverse_root(origin(other, torch.float32)) if op is aten.mul else None
    return fold.extended([node], [("divide_by_root", *root) if root else (name, other, 0.0)])


def _inverse_root(node: Any) -> tuple[Node, float] | None:
    """Returns v and eps of 1 / sqrt(v + eps) * 1, as Inductor spells a batch norm."""
    for op in (aten.mul.Tensor, aten.reciprocal.default, aten.sqrt.default):
        if node.target is not op or node.args[1:] not in ((), (1,)):
            return None
        node = node.args[0]
    is_sum = node.target is aten.add.Tensor and not node.kwargs and isinstance(node.args[1], float)
    return node.args if is_sum and value(node.args[0]).dtype in DTYPES else None


def _with_prologues(fold: Fold, taken: set[Node]) -> list[Fold]:
    """Returns the fullest first."""
    source: Any = fold.input
    folds, reader = [fold], fold.members[0]
    if source in (*fold.constants, fold.residual):
        return folds
    if source.target is aten.constant_pad_nd.default and len(source.users) == 1 and not fold.form.geometry[3]:
        unpadded, pad, *fill = source.args
        is_spatial = len(pad) <= 2 * (value(source).dim() - 2)
        if fill in ([], [0]) and is_spatial and all(isinstance(each, int) and each >= 0 for each in pad):
            reader, source = source, unpadded
            folds.insert(0, fold.extended([], pad=tuple(pad) if any(pad) else ())._replace(input=source))
    if (found := activation_before(reader, source, taken)) and found.operand:
        folds.insert(0, folds[0].extended([], in_act=found.name)._replace(input=found.operand))
    return folds
