"""Which nodes around each convolution fold into it. A value may disappear only if nothing else reads it."""

from collections.abc import Callable, Sequence

from .after import endings
from .before import beginnings
from .graph import Graph, Node
from .match import MOST_STEPS, Match


def all_matches(
    graph: Graph, bare: Sequence[Match], can_end: Callable[[Match], bool] = lambda _: True
) -> list[list[Match]]:
    """Returns each convolution's possible matches, the fullest first. No node is in those of two."""
    taken, all_ends = set[Node](), list[list[Match]]()
    for match in reversed(bare):  # so that of two convolutions that feed one sum, the later takes it
        found = [match] if match.weights is None else endings(graph, match, taken)
        ends = [each for each in found if len(each.steps) <= MOST_STEPS]
        all_ends.insert(0, list(filter(can_end, ends))[::-1])
        taken.update(all_ends[0][0].members)
    return [[each for end in ends for each in beginnings(graph, end, taken)] for ends in all_ends]
