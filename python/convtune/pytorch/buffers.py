"""Has a graph's layers write into the buffers of a Placement, and read ranges of them.

A node that writes into a buffer stands for that buffer afterwards, and every read is of the latest.
"""

from typing import Any, cast

from torch import fx
from torch.fx import Node

from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.nodes import add_call, value
from convtune.pytorch.folding import Fold
from convtune.pytorch.placement import Buffer, Placement, channels_of
from convtune.pytorch.running import ops
from convtune.pytorch.running.unfused import new_result, new_tensor


def after_frames(graph: fx.Graph, layer: Node, fold: Fold) -> Node:
    """Makes the concatenation by putting the earlier frames before the output, and returns that."""
    joined, y, frames = cast(Any, fold.joined), value(layer), fold.form.earlier_frames
    whole = graph.call_function(ops.PUT, (layer, joined.args[0][0], 2, 0))
    own = graph.call_function(aten.slice.Tensor, (whole, 2, frames))
    with y.fake_mode:
        layer.meta["val"] = whole.meta["val"] = new_result(fold.form, y, y.shape)
        own.meta["val"] = value(whole)[:, :, frames:]
    joined.replace_all_uses_with(whole)
    return own


class Buffers:
    def __init__(self, graph: fx.Graph, placement: Placement) -> None:
        self.graph, self.placement = graph, placement
        self.latest: dict[Buffer, Node] = {}

    def read(self, node: Node) -> Node:
        if not self.placement.is_moved(node):
            return node
        buffer, first = self.placement.places[node]
        end = first + channels_of(node)
        for copy in [each for each in buffer.copies if each[2] < end and first < each[2] + each[3]]:
            buffer.copies.remove(copy)
            source, start, to, count = copy
            part = self._range(self.read(source), start, start + count)
            self._note(buffer, self.graph.call_function(ops.PUT, (self.latest[buffer], part, 1, to)))
        return self._range(self.latest[buffer], first, end)

    def write(self, layer: Node, result: Node) -> None:
        """`layer` computes `result`, and has its meta."""
        if not self.placement.is_moved(result):
            return
        buffer = self.placement.places[result].buffer
        if buffer in self.latest:
            layer.target, layer.kwargs = ops.LAYER_INTO, {"buffer": self.latest[buffer]}
        else:
            self.latest[buffer] = layer
        self._note(buffer, layer)

    def own_range(self, layer: Node, result: Node) -> Node:
        first = self.placement.places[result].first_channel if self.placement.is_moved(result) else 0
        return self._range(layer, first, first + channels_of(result))

    def _note(self, buffer: Buffer, writer: Node) -> None:
        before: Any = value(self.latest[buffer])
        with before.fake_mode:
            writer.meta["val"] = new_tensor(before, before.shape, buffer.channels)
        writer.meta.pop("tensor_meta", None)
        self.latest[buffer] = writer

    def _range(self, node: Node, first: int, end: int) -> Node:
        if end - first == channels_of(node):
            return node
        return cast(Node, add_call(self.graph, aten.slice.Tensor, node, 1, first, end))
