"""What a convolution takes in of the nodes that make its input."""

import math
from collections.abc import Iterator

from .graph import BATCH_NORM, CHANNEL_NORM, COPY, GROUP_NORM, PAD, UPSAMPLE, Graph, Node, Operation
from .match import MOST_FACTOR, MOST_ITEM_STEPS, MOST_STEPS, Match, Step, batch_norm_steps
from .recognition import activation_before

_ARITHMETIC = ("add", "subtract", "multiply", "divide")


def beginnings(graph: Graph, match: Match, taken: set[Node]) -> list[Match]:
    """Returns the fullest first."""
    matches, front = [match], _Front(graph, taken, match.input)
    if match.input not in (match.weights, *(each.vector for each in match.steps)):
        resamplings = () if match.weights is None else (front.with_padding, front.with_upsampling)
        for widen in (*resamplings, front.with_activation, front.with_steps):
            if wider := widen(matches[0]):
                matches.insert(0, wider)
    # Under autocast an activation may read f32, which only the steps before it can make up for.
    return [each for each in matches if graph.has_type(each.input, match.input)]


def _may_cancel(match: Match) -> bool:
    """(x - m) * s becomes x * s - m * s. An s from the data may magnify that rounding without limit."""
    ops = [step.op for step in (*match.steps_before, *match.modulation)]
    last_product = max(
        (i for i in range(len(match.steps_before), len(ops)) if ops[i] == "multiply"), default=0
    )
    return not {"add", "subtract"}.isdisjoint(ops[:last_product])


class _Front:
    def __init__(self, graph: Graph, taken: set[Node], like: Node) -> None:
        self.graph, self.taken, self.like = graph, taken, like

    def is_private(self, match: Match) -> bool:
        """True if only the layer needs its input."""
        readers = set(self.graph.readers(match.input))
        return match.input not in self.taken and readers <= {match.members[0], *match.members_before}

    def behind_copies(self, match: Match, shaped: Node) -> Iterator[Match]:
        """Yields the match at each of the copies that have this shape, as long as they are private."""
        while self.is_private(match):
            if self.graph.has_shape(match.input, shaped, self.like):
                yield match
            if (source := self.graph.copied(match.input, self.like)) is None:
                return
            match = match.preceded_by(source, [match.input])

    def from_original(self, match: Match, shaped: Node) -> Match | None:
        """Returns it with the earliest copy of its input that a layer can read."""
        found = None
        while match.input is not None:
            node = match.input
            if self.graph.has_shape(node, shaped, self.like) and self.graph.has_type(node, self.like):
                found = match
            if node in self.taken:  # the result of another layer
                break
            match = match.preceded_by(self.graph.copied(node, self.like), [node])
        return found

    def with_padding(self, match: Match) -> Match | None:
        for each in self.behind_copies(match, match.input) if not match.transposed else ():
            if (padding := self.graph.making(each.input, self.like)) and padding.kind == PAD:
                unpadded, (items, channels, *pad), mode = padding.operands
                is_spatial = items == channels == (0, 0) and min(map(min, pad)) >= 0
                takes_mode = mode == "zeros" or (
                    not match.shuffle and self.graph.takes_pad_modes(match.members[0])
                )
                wider = each.preceded_by(unpadded, [*padding.inner, each.input])._replace(
                    pad=tuple(pad), pad_mode=mode
                )
                if not self.graph.has_type(unpadded, self.like):  # Inductor pads in f32
                    wider = self.from_original(wider, unpadded) or wider
                return wider if is_spatial and takes_mode else None
        return None

    def with_upsampling(self, match: Match) -> Match | None:
        if match.transposed or match.shuffle or not match.is_unstrided or match.pad_mode != "zeros":
            return None
        for each in self.behind_copies(match, match.input):
            if (operation := self.graph.making(each.input, self.like)) and operation.kind == UPSAMPLE:
                source, factors = operation.operands
                wider = each.preceded_by(source, [each.input])._replace(upsample=tuple(factors))
                return self.from_original(wider, source) if 1 < max(factors) <= MOST_FACTOR else None
        return None

    def with_activation(self, match: Match) -> Match | None:
        for each in self.behind_copies(match, match.input):
            readers = {match.members[0], *each.members_before}
            if found := activation_before(self.graph, readers, each.input, self.taken):
                wider = each.preceded_by(found.source, found.members)._replace(in_act=found)
                return self.from_original(wider, found.source) or wider
        return None

    def with_steps(self, match: Match) -> Match | None:
        shaped, fullest = match.input, None
        while (wider := self.with_earlier_step(match, shaped)) and len(wider.steps_before) <= MOST_STEPS:
            if wider.norm or wider.channel_norm:
                return self.from_original(wider, shaped) or fullest
            match = wider
            fullest = (not _may_cancel(wider) and self.from_original(wider, shaped)) or fullest
        return fullest

    def with_earlier_step(self, match: Match, shaped: Node) -> Match | None:
        for each in self.behind_copies(match, shaped):
            operation = self.graph.making(each.input, shaped)
            if operation and operation.kind != COPY:
                return self.with_operation(each, operation, shaped)
        return None

    def with_operation(self, match: Match, operation: Operation, shaped: Node) -> Match | None:
        graph, (kind, operands, inner, _) = self.graph, operation
        members = [match.input] if inner is None else [inner, match.input]
        if kind == GROUP_NORM or (kind == CHANNEL_NORM and match.weights is None):
            source, gain, shift, extent, epsilon = operands
            steps = [each for each in (Step("multiply", gain), Step("add", shift)) if each.vector is not None]
            wider = match.preceded_by(source, members, steps)
            if not 1e-30 < epsilon < 1e30:
                return None
            norm = extent, epsilon
            return wider._replace(norm=norm) if kind == GROUP_NORM else wider._replace(channel_norm=norm)
        if kind == BATCH_NORM:
            return match.preceded_by(operands[0], members, batch_norm_steps(operation))
        if kind not in _ARITHMETIC:
            return None
        for source, other in (operands, operands[::-1]) if kind in ("add", "multiply") else (operands,):
            if not isinstance(source, graph.node_type) or not graph.has_shape(source, shaped, self.like):
                continue
            if isinstance(other, int | float) and math.isfinite(other):
                return match.preceded_by(source, members, [Step(kind, None, float(other))])
            if not isinstance(other, graph.node_type):
                continue
            other = graph.unexpanded(other)
            if graph.is_vector(other, shaped) and graph.is_constant(other):
                return match.preceded_by(source, members, [Step(kind, other)])
            may_modulate = (
                kind != "divide" and not match.steps_before and len(match.modulation) < MOST_ITEM_STEPS
            )
            if may_modulate and graph.is_item_vector(other, shaped):
                return match.preceded_by(source, members)._replace(
                    modulation=(Step(kind, other), *match.modulation)
                )
        return None
