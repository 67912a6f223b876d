"""Which nodes fit into y = act(steps(convolution(pad(in_act(x)))) + residual).

A value may disappear only if nothing else reads it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from .graph import BATCH_NORM, COPY, PAD, Graph, Node
from .recognition import Found, activation_after, activation_before

NORM_STEPS = ("subtract", "divide_by_root", "multiply", "add")
_MOST_STEPS = 8  # as in runtime/packing/pack_batch_args.h


class Step(NamedTuple):
    """y + v, y - v, y * v, y / v or y / sqrt(v + number), where v is the vector, or else the number."""

    op: str
    vector: Node = None
    number: float = 0.0


class Match(NamedTuple):
    input: Node
    weights: Node
    transposed: bool
    members: tuple[Node, ...]  # the convolution, and what follows it. The last makes the result
    steps: tuple[Step, ...] = ()  # the convolution's own bias is the first
    residual: Node = None
    act: Found | None = None
    in_act: Found | None = None
    pad: tuple[tuple[int, int], ...] = ()  # before and after each spatial axis
    members_before: tuple[Node, ...] = ()

    def followed_by(self, members: Iterable[Node], steps: Iterable[Step] = ()) -> "Match":
        return self._replace(members=(*self.members, *members), steps=(*self.steps, *steps))


def scale_and_bias(ops: Iterable[str]) -> dict[str, int]:
    """Returns the spec's keys for steps with these ops."""
    adds = {op in ("add", "subtract") for op in ops}
    return {"scale": int(False in adds), "bias": int(True in adds)}


def all_matches(
    graph: Graph, bare: Sequence[Match], can_end: Callable[[Match], bool] = lambda _: True
) -> list[list[Match]]:
    """Returns each convolution's possible matches, the fullest first. No node is in those of two."""
    taken, endings = set[Node](), list[list[Match]]()
    for match in reversed(bare):  # so that of two convolutions that feed one sum, the later takes it
        ends = [each for each in _endings(graph, match, taken) if len(each.steps) <= _MOST_STEPS]
        endings.insert(0, list(filter(can_end, ends))[::-1])
        taken.update(endings[0][0].members)
    return [[each for end in ends for each in _beginnings(graph, end, taken)] for ends in endings]


def _endings(graph: Graph, match: Match, taken: set[Node]) -> Iterator[Match]:
    yield match
    while len(readers := graph.readers(match.members[-1])) == 1 and readers[0] not in taken:
        if not (longer := _with_next(graph, match, readers[0])):
            break
        yield (match := longer)
    if found := activation_after(graph, match.members[-1], match.members[0], taken):
        yield match.followed_by(found.members)._replace(act=found)


def _with_next(graph: Graph, match: Match, node: Node) -> Match | None:
    conv, last = match.members[0], match.members[-1]
    if not (operation := graph.operation(node, conv)):
        return None
    kind, operands, result = operation
    if kind in ("add", "multiply") and operands[0] != last:
        operands = operands[::-1]
    if kind == PAD or operands[0] != last or last in operands[1:]:
        return None
    if kind == COPY:
        return match.followed_by([node])
    if match.residual is not None:
        return None
    if kind == BATCH_NORM:
        steps = map(Step, NORM_STEPS, operands[1:5], (0.0, operands[5], 0.0, 0.0))
        members = [node] if result is None else [node, result]
        return match.followed_by(members, (each for each in steps if each.vector is not None))
    if not isinstance(other := operands[1], graph.node_type):
        return match.followed_by([node], [Step(kind, None, float(other))]) if math.isfinite(other) else None
    if kind == "add" and graph.is_like(other, conv):
        return match.followed_by([node])._replace(residual=other)
    return match.followed_by([node], [Step(kind, other)]) if graph.is_vector(other, conv) else None


def _beginnings(graph: Graph, match: Match, taken: set[Node]) -> list[Match]:
    """Returns the fullest first."""
    matches, reader, source = [match], match.members[0], match.input
    if source in (match.weights, *(each.vector for each in match.steps)):
        return matches
    padding = graph.operation(source, source)
    if padding and padding.kind == PAD and graph.readers(source) == [reader] and not match.transposed:
        unpadded, (items, channels, *pad) = padding.operands
        if items == channels == (0, 0) and min(map(min, pad)) >= 0:
            matches.insert(0, match._replace(input=unpadded, pad=tuple(pad), members_before=(source,)))
            reader, source = source, unpadded
    if found := activation_before(graph, reader, source, taken):
        members = *found.members, *matches[0].members_before
        matches.insert(0, matches[0]._replace(input=found.source, in_act=found, members_before=members))
    return matches
