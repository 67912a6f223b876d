"""What folds into a layer: act(steps(convolution(front(x))) + factor * residual) * gate + late_residual.

The front is pad(upsample(in_act(modulation(steps_before(norm(x)))))). A pixel shuffle may come anywhere after
the last vector and before the first tensor. A Match without weights is a front alone, from a norm on.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .graph import Node, Operation
from .recognition import Found

NORM_STEPS = ("subtract", "divide_by_root", "multiply", "add")
MOST_STEPS = 8  # on either side, as in runtime/packing/pack_batch_args.h
MOST_ITEM_STEPS = 2  # likewise
MOST_FACTOR = 8  # of upsampling or a shuffle. Beyond it a deconv has too many phases to gain


class Step(NamedTuple):
    """y + v, y - v, y * v, y / v or y / sqrt(v + number), where v is the vector, or else the number."""

    op: str
    vector: Node = None
    number: float = 0.0


class Match(NamedTuple):
    input: Node
    weights: Node
    transposed: bool
    is_unstrided: bool  # its stride and dilation are 1
    members: tuple[Node, ...]  # the convolution, and what follows it. The last makes the result
    steps: tuple[Step, ...] = ()  # the convolution's own bias is the first
    residual: Node = None
    residual_factor: float = 1.0
    act: Found | None = None
    gate: Node = None
    late_residual: Node = None
    members_before: tuple[Node, ...] = ()
    pad: tuple[tuple[int, int], ...] = ()  # before and after each spatial axis
    pad_mode: str = "zeros"
    upsample: tuple[int, ...] = ()
    in_act: Found | None = None
    modulation: tuple[Step, ...] = ()  # by tensors with a value for each item and channel
    steps_before: tuple[Step, ...] = ()
    norm: tuple[int, float] | None = None  # groups and epsilon
    channel_norm: tuple[str, float] | None = None  # in_norm and epsilon, in place of `norm`
    shuffle: tuple[int, ...] = ()
    shuffled: Node = None  # the result of that

    def like(self) -> Node:
        """Returns a node of its result's shape and type."""
        return self.shuffled if self.shuffle else self.members[0]

    def is_past_activation(self) -> bool:
        return any(each is not None for each in (self.act, self.gate, self.late_residual))

    def followed_by(self, members: Iterable[Node], steps: Iterable[Step] = ()) -> "Match":
        return self._replace(members=(*self.members, *members), steps=(*self.steps, *steps))

    def preceded_by(self, source: Node, members: Iterable[Node], steps: Iterable[Step] = ()) -> "Match":
        before = *members, *self.members_before
        return self._replace(input=source, members_before=before, steps_before=(*steps, *self.steps_before))


def batch_norm_steps(operation: Operation) -> list[Step]:
    steps = map(Step, NORM_STEPS, operation.operands[1:5], (0.0, operation.operands[5], 0.0, 0.0))
    return [each for each in steps if each.vector is not None]


def keys_of_steps(
    after: Iterable[str], before: Iterable[str], modulation: Sequence[str], has_norm: bool
) -> dict[str, object]:
    """Returns the spec's keys for steps with these ops."""
    front = [*before, *modulation, *NORM_STEPS * has_norm]
    keys: dict[str, object] = {}
    sides = (
        ("scale", "bias", after, 1),
        ("in_scale", "in_shift", front, "item" if modulation or has_norm else 1),
    )
    for scale, shift, ops, given in sides:
        adds = {op in ("add", "subtract") for op in ops}
        keys |= {scale: given if False in adds else 0, shift: given if True in adds else 0}
    return keys


def keys_of_norm(norm: tuple[int, float], has_steps: bool) -> dict[str, object]:
    """Returns those of its norm_stats, which takes the steps before the op as its scale and bias."""
    return {"groups": norm[0], "epsilon": norm[1], "scale": int(has_steps), "bias": int(has_steps)}
