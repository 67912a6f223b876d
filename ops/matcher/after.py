"""What a convolution takes in of the nodes that follow it."""

import math
from collections.abc import Iterator

from .graph import BATCH_NORM, COPY, PAD, SHUFFLE, Graph, Node, Operation
from .match import MOST_FACTOR, Match, Step, batch_norm_steps
from .recognition import activation_after


def endings(graph: Graph, match: Match, taken: set[Node]) -> Iterator[Match]:
    """Yields ever fuller ones."""
    yield match
    while len(readers := graph.readers(match.members[-1])) == 1 and readers[0] not in taken:
        if not (longer := _with_next(graph, match, readers[0], taken)):
            break
        # A gate or a second residual would keep out the activation, which saves as much and is the commoner.
        is_late = not match.act and longer.is_past_activation()
        if is_late and activation_after(graph, readers[0], match.like(), taken):
            break
        yield (match := longer)
    if match.is_past_activation():
        return
    found = activation_after(graph, match.members[-1], match.like(), taken)
    if found and (found.vector is None or _may_take(graph, match, found.vector)):
        yield from endings(graph, match.followed_by(found.members)._replace(act=found), taken)


def _may_take(graph: Graph, match: Match, vector: Node) -> bool:
    """A layer's vectors count the channels before its shuffle."""
    return not match.shuffle or graph.is_one_value(vector)


def _with_shuffle(graph: Graph, match: Match, node: Node, operation: Operation) -> Match | None:
    factors, is_plain = operation.operands[1], match.is_unstrided and not (match.transposed or match.shuffle)
    has_tensor = any(each is not None for each in (match.residual, match.gate, match.late_residual))
    if has_tensor or not is_plain or not 1 < max(factors) <= MOST_FACTOR:
        return None
    members = [node] if operation.result is None else [node, *operation.inner, operation.result]
    is_taken = graph.takes_shuffle(match.members[0], math.prod(factors))
    return match.followed_by(members)._replace(shuffle=factors, shuffled=members[-1]) if is_taken else None


def _with_next(graph: Graph, match: Match, node: Node, taken: set[Node]) -> Match | None:
    conv, last = match.like(), match.members[-1]
    if not (operation := graph.operation(node, conv)):
        return None
    kind, operands, result, _ = operation
    if kind in ("add", "multiply") and operands[0] != last:
        operands = operands[::-1]
    if kind == PAD or operands[0] != last or last in operands[1:]:
        return None
    if kind == COPY or (kind in ("multiply", "divide") and operands[1] == 1):
        return match.followed_by([node])
    if kind == SHUFFLE:
        return _with_shuffle(graph, match, node, operation)
    if match.late_residual is not None:
        return None
    other, is_open = operands[1], match.residual is None and not match.is_past_activation()
    if kind == BATCH_NORM:
        members = [node] if result is None else [node, result]
        return (
            match.followed_by(members, batch_norm_steps(operation)) if is_open and not match.shuffle else None
        )
    if not isinstance(other, graph.node_type):
        return (
            None if match.is_past_activation() else _with_number(match, node, Step(kind, None, float(other)))
        )
    if kind == "add" and graph.is_like(other, conv):
        longer = match.followed_by([node])
        return (
            _with_residual(graph, longer, other, taken) if is_open else longer._replace(late_residual=other)
        )
    if is_open and graph.is_vector(other, conv) and _may_take(graph, match, other):
        return match.followed_by([node], [Step(kind, other)])
    if kind == "multiply" and match.gate is None and graph.is_like(graph.unexpanded(other), conv):
        return match.followed_by([node])._replace(gate=other)
    is_by_item = is_open and kind == "add" and graph.adds_by_item and graph.is_item_vector(other, conv)
    return match.followed_by([node])._replace(residual=other) if is_by_item else None


def _with_number(match: Match, node: Node, step: Step) -> Match | None:
    """After the residual, it applies to that too."""
    longer = match.followed_by([node], [step]) if math.isfinite(step.number) else None
    if not longer or match.residual is None or step.op in ("add", "subtract"):
        return longer
    if not _is_factor(step.number):
        return None
    factor = match.residual_factor * (step.number if step.op == "multiply" else 1 / step.number)
    return longer._replace(residual_factor=factor) if _is_factor(factor) else None


def _with_residual(graph: Graph, match: Match, residual: Node, taken: set[Node]) -> Match:
    conv, last = match.like(), match.members[-1]
    scaling = graph.operation(residual, conv) or Operation("", ())
    if scaling.kind == "multiply" and residual not in taken and graph.readers(residual) == [last]:
        source, factor = sorted(scaling.operands, key=lambda each: not isinstance(each, graph.node_type))
        is_tensor = isinstance(source, graph.node_type) and graph.is_like(source, conv)
        if is_tensor and isinstance(factor, int | float) and _is_factor(factor):
            members = *match.members[:-1], residual, last
            return match._replace(members=members, residual=source, residual_factor=float(factor))
    return match._replace(residual=residual)


def _is_factor(number: float) -> bool:
    return 1e-30 < abs(number) < 1e30  # a spec's number is an f32
