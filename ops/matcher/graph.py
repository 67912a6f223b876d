"""What the matcher asks of a graph. A node stands for its one result. Nodes sort as they run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Node = Any
Array = NDArray[np.float64]

COPY, PAD, UPSAMPLE, SHUFFLE = "copy", "pad", "upsample", "shuffle"
BATCH_NORM, GROUP_NORM, CHANNEL_NORM = "batch_norm", "group_norm", "channel_norm"


class Operation(NamedTuple):
    """What a node does to its first operand. Operands are nodes and numbers.

    COPY keeps values and shape. PAD has (before, after) for every axis, and then a spec's pad_mode.
    BATCH_NORM has mean, variance, gain and shift, of which the last two may be None, and then epsilon.
    GROUP_NORM has gain and shift likewise, groups and epsilon. Its first operand may have been reshaped.
    CHANNEL_NORM has a spec's in_norm in place of the groups.
    UPSAMPLE and SHUFFLE have a factor for each spatial axis.
    The others are "add", "subtract", "multiply" and "divide".
    """

    kind: str
    operands: tuple[Any, ...]
    # Where one node picks it from among those of another: the one that was not asked about.
    result: Node = None
    inner: tuple[Node, ...] = ()  # the other nodes that it takes


class Call(NamedTuple):
    """An elementwise node, as a function of arrays. All three are hashable, and arguments may be nodes."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()


class Graph(ABC):
    """`like` is the layer's input or result, which sets the type and the channels."""

    node_type: type
    adds_by_item = True  # whether a residual may be an item vector

    @abstractmethod
    def readers(self, node: Node) -> list[Node]:
        """Returns what reads its values, once each. Whatever reads the graph's outputs is a node too."""

    @abstractmethod
    def operation(self, node: Node, like: Node) -> Operation | None: ...

    @abstractmethod
    def making(self, node: Node, like: Node) -> Operation | None:
        """Returns the operation that ends in this node, though it may take several."""

    @abstractmethod
    def copied(self, node: Node, like: Node) -> Node:
        """Returns the node whose values it has in the same order, whatever their shape, or else None."""

    @abstractmethod
    def elementwise(self, node: Node, like: Node) -> Call | None: ...

    @abstractmethod
    def is_like(self, node: Node, like: Node) -> bool:
        """True if they have one shape and one type."""

    def has_shape(self, node: Node, shaped: Node, like: Node) -> bool:
        """True if it has the shape of `shaped`, and a type that a layer of the type of `like` computes in."""
        return self.is_like(node, shaped)

    def has_type(self, node: Node, like: Node) -> bool:
        return True

    @abstractmethod
    def is_item_vector(self, node: Node, like: Node) -> bool:
        """True if a layer can take it as one value for each item and channel."""

    def unexpanded(self, node: Node) -> Node:
        """Returns what it repeats, if it only spells out a broadcast, and else the node."""
        return node

    def takes_pad_modes(self, conv: Node) -> bool:
        """True if padding other than zeros should fold into it."""
        return False

    def takes_shuffle(self, conv: Node, phases: int) -> bool:
        """True if a pixel shuffle of so many channels into one should fold into it."""
        return False

    def is_one_value(self, vector: Node) -> bool:
        return False

    def is_constant(self, vector: Node) -> bool:
        """True unless it must wait for the model's input."""
        return True

    @abstractmethod
    def is_vector(self, node: Node, like: Node) -> bool:
        """True if a layer can take it as one value for each channel, or for all."""

    @abstractmethod
    def origin(self, vector: Node, like: Node) -> Node:
        """Returns the node that has the same values in the same order, before any reshaping."""

    def stored(self, vector: Node) -> tuple[Array, float] | None:
        """Returns its values and their relative rounding error, if they can never change."""
        return None

    def inputs(self, call: Call) -> list[Node]:
        return [each for each in call.arguments if isinstance(each, self.node_type)]
