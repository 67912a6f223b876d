"""Where the tensors lie that only our layers see.

They have their channels last. A concatenation is one buffer into which its parts are written, and a split is
a range of channels, so neither costs a copy. Channels count in cells of 16 bytes, which keeps all aligned.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, fx
from torch.fx import Node

from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.nodes import SPLITS, argument, channel_range, hints, value
from convtune.pytorch.folding import Fold
from convtune.pytorch.running.form import BY_ITEM

_CELL_BYTES, _FEWEST_CELLS = 16, 2  # a thinner tensor gains nothing from having its channels last

Cell = tuple[Node, int]  # where it is made, and its first channel there


@dataclass(eq=False)
class Buffer:
    cells: list[Cell]
    channels: int
    copies: list[tuple[Node, int, int, int]] = field(default_factory=list)  # source, from, to, channels


class Place(NamedTuple):
    buffer: Buffer
    first_channel: int


def channels_of(node: Node) -> int:
    return hints(value(node).shape[1:2])[0]


def _per_cell(node: Node) -> int:
    return _CELL_BYTES // value(node).element_size()  # type: ignore[no-any-return]


def _range_of(node: Node) -> tuple[Node, int] | None:
    whole = channel_range(node)
    return whole if whole and _has_cells(whole[0]) and whole[1] % _per_cell(node) == 0 else None


def _parts_of(node: Any) -> list[Node]:
    """Returns those of a concatenation of channels."""
    if node.target is not aten.cat.default or argument(node, 1, 0) % value(node).dim() != 1:
        return []
    is_alike = all(_has_cells(each) and value(each).dtype == value(node).dtype for each in node.args[0])
    return list(node.args[0]) if is_alike else []


def _has_cells(node: Node) -> bool:
    tensor = value(node)
    is_image = isinstance(tensor, Tensor) and tensor.dim() > 2 and isinstance(tensor.shape[1], int)
    return is_image and tensor.shape[1] > 0 and tensor.shape[1] % _per_cell(node) == 0


class Placement:
    def __init__(self, graph: fx.Graph, folds: Sequence[Fold], moves: str = "none") -> None:
        """`moves` says around which layers tensors may leave PyTorch's format: see Strategy."""
        self.moves = moves
        self.folds = {fold.members[-1]: fold for fold in folds}  # by result
        self.readers = self._readers_once_folded(graph)
        live = [node for node in graph.nodes if self.readers[node]]
        self.inner = {node for node in live if self._may_be_inner(node)}
        self.places: dict[Node, Place] = {}
        while True:
            while exposed := {node for node in self.inner if self._is_exposed(node)}:
                self.inner -= exposed
            if not (refused := self._place([node for node in live if node in self.inner])):
                break
            self.inner -= refused

    def placed(self, fold: Fold) -> Fold:
        """Returns it with the pitches of its tensors."""
        result, usual = fold.members[-1], fold.form.all_pitches()
        pitches = [
            self.places[node].buffer.channels if node in self.places else None
            for node in (fold.input, result, *fold.residuals)
        ]
        is_last = bool(pitches[1] or usual[1])
        for index, residual in enumerate(fold.residuals, 2):
            is_by_item = hints(value(residual).shape) != hints(value(result).shape)
            pitches[index] = (BY_ITEM if is_by_item else pitches[index] or channels_of(result)) * is_last
        form = fold.form.with_pitches([usual[i] if each is None else each for i, each in enumerate(pitches)])
        return fold._replace(
            form=form._replace(first_channel=self.places[result][1] if result in self.places else 0)
        )

    def binds(self, fold: Fold) -> bool:
        """True if it meets a tensor that is not where PyTorch would have it, and so cannot be undone."""
        return any(map(self.is_moved, (fold.input, fold.members[-1], *fold.residuals)))

    def is_moved(self, node: Node) -> bool:
        if node not in self.places or node not in self.folds:
            return node in self.places
        # In 1D, a reader takes channels last only if it is bound to.
        is_whole = self.places[node].buffer.channels == channels_of(node) and value(node).dim() > 3
        return not (
            is_whole and self.folds[node].form.writes_last() and set(self.readers[node]) <= {*self.folds}
        )

    def _readers_once_folded(self, graph: fx.Graph) -> dict[Node, list[Node]]:
        members = {each for fold in self.folds.values() for each in fold.members}
        readers, measured = defaultdict[Node, list[Node]](list), set[Node]()
        for node in reversed(graph.nodes):
            if not (readers[node] or node in measured or node.is_impure()):
                continue
            if node.target is aten.sym_size.int:
                measured |= set(node.all_input_nodes) - members
            elif fold := self.folds.get(node):
                for each in (fold.input, *fold.residuals, *fold.modulation, *fold.constants):
                    readers[each].append(node)
            else:
                for each in node.all_input_nodes:
                    readers[each] += (
                        readers[node] if node.target in SPLITS and node not in measured else [node]
                    )
        return readers

    def _may_be_inner(self, node: Node) -> bool:
        if not _has_cells(node):
            return False
        if fold := self.folds.get(node):
            is_wide = (
                channels_of(node) >= _FEWEST_CELLS * _per_cell(node) and max(hints(value(node).shape[2:])) > 1
            )
            return fold.form.writes_last() or (self._takes_last(fold) and is_wide)
        return bool(_range_of(node) or _parts_of(node))

    def _is_exposed(self, node: Node) -> bool:
        if (whole := _range_of(node)) and whole[0] not in self.inner:
            return True
        # A residual has the layout of the output, and would need a copy.
        if (
            (own := self.folds.get(node))
            and not own.form.writes_last()
            and not all(map(self._is_last, own.residuals))
        ):
            return True
        for reader in self.readers[node]:
            if not (fold := self.folds.get(reader)):
                is_fit = reader in self.inner
            elif node in fold.residuals:
                is_fit = reader in self.inner or fold.form.writes_last()
            else:
                is_fit = self._takes_last(fold)
            if not is_fit or (fold and node in (*fold.modulation, *fold.constants)):
                return True
        return False

    def _takes_last(self, fold: Fold) -> bool:
        is_dense = fold.form.geometry[5] == 1
        return fold.form.channels_last or self.moves == "all" or (self.moves == "dense" and is_dense)

    def _is_last(self, node: Node) -> bool:
        return node in self.inner or hints(value(node).stride())[1] == 1

    def _place(self, nodes: list[Node]) -> set[Node]:
        """Returns the concatenations that are better left to PyTorch."""
        cells: dict[Node, list[Cell]] = {}
        for node in nodes:
            if whole := _range_of(node):
                first = whole[1] // _per_cell(node)
                cells[node] = cells[whole[0]][first : first + channels_of(node) // _per_cell(node)]
            else:
                parts = [node] if node in self.folds else _parts_of(node)
                cells[node] = [cell for each in parts for cell in cells.get(each) or _own_cells(each)]
        self.places, refused, buffers = {}, set(), defaultdict[Cell, list[Buffer]](list)
        joins = [node for node in nodes if node not in self.folds and _parts_of(node)]
        for node in sorted(joins, key=channels_of, reverse=True):
            runs = ((each, _find(cells[node], each.cells)) for each in buffers[cells[node][0]])
            buffer, start = next((each for each in runs if each[1] >= 0), (None, 0))
            if not buffer:
                buffer = self._new_buffer(cells[node], _per_cell(node))
                for cell in buffer.cells:
                    buffers[cell].append(buffer)
            self.places[node] = Place(buffer, start * _per_cell(node))
            first, end = start * _per_cell(node), start * _per_cell(node) + channels_of(node)
            copied = sum(max(min(to + count, end) - max(to, first), 0) for *_, to, count in buffer.copies)
            # A shorter one pays nothing more for its copies, but some layer must have made the buffer.
            if copied == end - first or (2 * copied > end - first == buffer.channels):
                refused.add(node)
        for node in nodes:
            if whole := _range_of(node):
                buffer, first = self.places[whole[0]]
                self.places[node] = Place(buffer, first + whole[1])
            elif node not in self.places:
                self.places[node] = Place(Buffer(cells[node], channels_of(node)), 0)
        return refused

    def _new_buffer(self, cells: list[Cell], per_cell: int) -> Buffer:
        buffer = Buffer(cells, len(cells) * per_cell)
        offsets = [(source, index * per_cell - channel) for index, (source, channel) in enumerate(cells)]
        to = 0
        for (source, offset), run in itertools.groupby(offsets):
            count = len(list(run)) * per_cell
            if source in self.inner and source not in self.places and count == channels_of(source):
                self.places[source] = Place(buffer, to)
            else:
                buffer.copies.append((source, to - offset, to, count))
            to += count
        return buffer


def _own_cells(node: Node) -> list[Cell]:
    return [(node, channel) for channel in range(0, channels_of(node), _per_cell(node))]


def _find(run: list[Cell], cells: list[Cell]) -> int:
    return next((i for i in range(len(cells)) if cells[i] == run[0] and cells[i : i + len(run)] == run), -1)
