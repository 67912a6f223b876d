"""Makes a Form and its operands of what the matcher finds around each convolution."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from convtune._matcher.activations import ACTIVATIONS
from convtune._matcher.match import Match, Step
from convtune._matcher.matching import all_matches
from convtune.pytorch.aten.basics import DTYPES, aten
from convtune.pytorch.aten.graph import AtenGraph, is_beside
from convtune.pytorch.aten.nodes import CASTS, hints, is_one_value, origin, passes_through, same, value
from convtune.pytorch.gates import unrounded
from convtune.pytorch.running.form import BEFORE, Form
from convtune.pytorch.running.owner import Use


class Fold(NamedTuple):
    form: Form
    input: Node
    constants: tuple[Node, ...]
    members: tuple[Node, ...]  # the convolution, and what follows it. The last makes the result
    residuals: tuple[Node, ...] = ()
    modulation: tuple[Node, ...] = ()
    joined: Node | None = None  # the concatenation of earlier frames and the result

    def use(self) -> Use:
        """At the size that was traced."""
        x = value(self.input)
        return Use(self.members[0].meta["layer_name"], self.form, hints(x.shape), x.device)


def bare_fold(conv: Any) -> Fold | None:
    """Returns None unless types and geometry are ours, and known without running the graph."""
    y, operands = value(conv), [each for each in conv.args[:3] if each]
    x, weight, *bias = operands
    if y.dtype not in DTYPES or not all(is_beside(each, conv) for each in operands):
        return None
    if set(conv.all_input_nodes) - set(operands) or not all(isinstance(n, int) for n in value(weight).shape):
        return None
    # Packing rounds, so autocast's copy is needless.
    weight = weight.args[0] if weight.target in CASTS and passes_through(weight, y.dtype) else weight
    constants = weight, *(origin(each, y.dtype) for each in bias)
    if (is_last := is_channels_last(y)) is None:
        return None
    form = Form.of(y.dtype, is_last, [value(each) for each in constants], conv.args[3:9])
    return Fold(form._replace(widened_from=conv.meta.get("widened_from")), x, constants, (conv,))


def is_channels_last(y: Tensor) -> bool | None:
    """As PyTorch does, this goes by the strides even where both formats are one. None if it has neither."""
    item, channel, *_, pixel = y.stride()
    is_last = y.dim() > 3 and same([channel, pixel], [1, y.shape[1]]) and not same([item], [1])
    return is_last if is_last or same([pixel], [1]) else None


def has_channels_last(y: Tensor) -> bool:
    """In 1D too, where PyTorch has no such format."""
    return (
        bool(is_channels_last(y))
        if y.dim() > 3
        else same(y.stride(), [y.shape[1] * y.shape[2], 1, y.shape[1]])
    )


def bare_match(fold: Fold) -> Match:
    stride, _, dilation, transposed, *_ = fold.form.geometry
    weight, *bias = fold.constants or (None,)
    steps = tuple(Step("add", each) for each in bias)
    return Match(fold.input, weight, transposed, {*stride, *dilation} == {1}, fold.members, steps)


def all_folds(bare: Sequence[Fold]) -> list[list[Fold]]:
    """Returns each layer's possible folds, the fullest first."""
    matches = all_matches(AtenGraph(), [*map(bare_match, bare)], _can_end)
    # A layer without weights is worth its launch only with the norm.
    matches = [options[:1] if options[0].weights is None else options for options in matches]
    # A vector that a layer makes must be taken after that layer's last copies, or the layer runs twice.
    results = {origin(last := each.members[-1], value(last).dtype): last for each, *_ in matches}
    return [[_fold(fold, match, results) for match in options] for fold, options in zip(bare, matches)]


def _can_end(match: Match) -> bool:
    """The result must be what a kernel writes, and nothing may need a member's size before it is there."""
    y, result = value(match.like()), value(last := match.members[-1])
    sizes = [user for node in match.members[:-1] for user in node.users if user.target is aten.sym_size.int]
    # The result's sizes are not those before a shuffle.
    late = [reader for size in sizes for reader in size.users if reader not in match.members]
    return (
        result.dtype == y.dtype
        and (not match.shuffle or (not late and is_channels_last(y) is not None))
        and all(same([a], [b]) or same([n], [1]) for a, b, n in zip(result.stride(), y.stride(), y.shape))
        and all(last < reader for reader in late)
    )


def _fold(bare: Fold, match: Match, results: dict[Node, Node]) -> Fold:
    act, in_act, steps, constants = match.act, match.in_act, [*bare.form.steps], [*bare.constants]
    sides = ("", match.steps[len(steps) :], act), (BEFORE, match.steps_before, in_act)
    for prefix, linear, found in sides:
        parameters = [Step(ACTIVATIONS[found.name].vector, found.vector)] if found and found.vector else []
        for op, operand, number in (*map(_with_root, linear), *parameters):
            node: Any = operand and origin(operand, value(match.members[0]).dtype)
            vector = value(node := results.get(node, node))
            is_per_channel = bool(operand) and not is_one_value(node)
            steps.append((prefix + op, operand and DTYPES[vector.dtype], is_per_channel, number))
            constants += [node] if operand else []
    pad = tuple(n for axis in match.pad[::-1] for n in axis)
    modulation = tuple(unrounded(each.vector) for each in match.modulation)
    form = bare.form._replace(
        steps=tuple(steps),
        residual=match.residual_factor * bool(match.residual) or 0.0,
        gate=bool(match.gate),
        late_residual=bool(match.late_residual),
        act=act.name if act else None,
        in_act=in_act.name if in_act else None,
        pad=pad if any(pad) else (),
        pad_mode=match.pad_mode if any(pad) else "zeros",
        upsample=match.upsample,
        norm=match.norm,
        channel_norm=match.channel_norm,
        shuffle=match.shuffle,
        modulation=tuple(
            (each.op, DTYPES[value(node).dtype]) for each, node in zip(match.modulation, modulation)
        ),
    )
    if match.shuffle or match.weights is None:  # only then may the formats of input and output differ
        reads_last = form.channels_last if match.shuffle else has_channels_last(value(match.input))
        (c, *others), writes_last = form.channels(), has_channels_last(value(match.like()))
        form = form.with_pitches([c * reads_last, *(k * writes_last for k in others)])
    residuals = tuple(filter(None, (match.residual, match.gate, match.late_residual)))
    return Fold(form, match.input, tuple(constants), match.members, residuals, modulation)


def _with_root(step: Step) -> Step:
    """Inductor spells a batch norm's division as a product with 1 / sqrt(v + eps) * 1."""
    if step.op != "multiply" or not step.vector:
        return step
    node = origin(step.vector, torch.float32)
    for op in (aten.mul.Tensor, aten.reciprocal.default, aten.sqrt.default):
        if node.target is not op or node.args[1:] not in ((), (1,)):
            return step
        node = node.args[0]
    is_sum = node.target is aten.add.Tensor and not node.kwargs and isinstance(node.args[1], float)
    return Step("divide_by_root", *node.args) if is_sum and value(node.args[0]).dtype in DTYPES else step
