"""An ONNX graph as the matcher sees it."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from convolution import operands
from elementwise import function_of, intended
from inference import Scope, attributes, operator
from matcher.graph import BATCH_NORM, COPY, GROUP_NORM, PAD, UPSAMPLE, Array, Call, Graph, Operation
from matcher.match import Match, Step
from sizes import all_graphs, subgraphs

ARITHMETIC = {"Add": "add", "Sum": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}
RESHAPES = ("Identity", "Reshape", "Squeeze", "Unsqueeze")
# The ways in which Resize finds a pixel that, at a whole factor, repeat each one.
REPEATING = {(b"asymmetric", b"floor")} | {
    (mode, rounding)
    for mode in (b"half_pixel", b"pytorch_half_pixel")
    for rounding in (b"round_prefer_floor", b"round_prefer_ceil")
}
ROUNDOFF = {"float16": 2.0**-11, "bfloat16": 2.0**-8}


@dataclass(frozen=True, order=True)
class Value:
    position: int  # of the node that makes it; -1 if it comes from outside
    name: str


class Values(Graph):
    node_type = Value
    adds_by_item = False  # its strides would depend on the layout, which the user chooses later

    def __init__(self, graph: onnx.GraphProto, scope: Scope) -> None:
        self.nodes, self.scope = list(graph.node), scope
        self.positions = {name: position for position, node in enumerate(self.nodes) for name in node.output}
        self.read_by: dict[str, set[Value]] = defaultdict(set)
        for position, node in enumerate(self.nodes):
            inner = [each for subgraph in subgraphs(node) for each in all_graphs(subgraph)]
            captured = [name for each in inner for reader in each.node for name in reader.input]
            if operator(node) not in ("Shape", "Size"):
                for name in (*node.input, *captured):
                    self.read_by[name].add(Value(position, "".join(node.output[:1])))
        for value in graph.output:
            self.read_by[value.name].add(Value(len(self.nodes), ""))

    def value(self, name: str) -> Value:
        return Value(self.positions.get(name, -1), name)

    def bare_match(self, conv: onnx.NodeProto) -> Match:
        x, weights, *bias = map(self.value, filter(None, operands(conv)))
        steps = tuple(Step("add", each) for each in bias)
        spacings = [attributes(conv).get(name, []) for name in ("strides", "dilations")]
        is_unstrided = all(isinstance(each, list) and set(each) <= {1} for each in spacings)
        return Match(
            x, weights, conv.op_type == "ConvTranspose", is_unstrided, (self.value(conv.output[0]),), steps
        )

    def maker(self, value: Value) -> onnx.NodeProto:
        """An empty node stands for what cannot fold, since it is outside or has several results."""
        is_inside = 0 <= value.position < len(self.nodes) and len(self.nodes[value.position].output) == 1
        return self.nodes[value.position] if is_inside else onnx.NodeProto()

    def operand(self, name: str) -> Value | float | None:
        if not name:
            return None
        constant = self.scope[name].value
        return intended(constant) if constant is not None and constant.size == 1 else self.value(name)

    def readers(self, node: Value) -> list[Value]:
        return sorted(self.read_by[node.name])

    def operation(self, node: Value, like: Value) -> Operation | None:
        maker = self.maker(node)
        kind, given = operator(maker), attributes(maker)
        if kind in RESHAPES and self.is_like(source := self.value(maker.input[0]), node):
            return Operation(COPY, (source,))
        if kind == "BatchNormalization" and not given.get("training_mode"):
            x, gain, shift, mean, variance = map(self.value, maker.input)
            return Operation(BATCH_NORM, (x, mean, variance, gain, shift, given.get("epsilon", 1e-5)))
        if kind in ARITHMETIC and len(maker.input) == 2 and all(maker.input) and self.is_like(node, like):
            return Operation(ARITHMETIC[kind], tuple(map(self.operand, maker.input)))
        return self.zero_padding(maker, given) if kind == "Pad" else None

    def making(self, node: Value, like: Value) -> Operation | None:
        maker = self.maker(node)
        if operator(maker) == "Resize":
            return self.upsampling(maker)
        # PyTorch exports a group norm as the instance norm of a reshaped tensor.
        inner = self.copied(node, like) or node
        return self.group_norm(self.maker(inner), node) or self.operation(node, like)

    def copied(self, node: Value, like: Value) -> Value | None:
        source = self.value("".join(self.maker(node).input[:1]))
        return source if operator(self.maker(node)) in RESHAPES and source < node else None

    def group_norm(self, norm: onnx.NodeProto, result: Value) -> Operation | None:
        if operator(norm) not in ("InstanceNormalization", "GroupNormalization") or len(norm.input) != 3:
            return None
        (x, gain, shift), given = map(self.value, norm.input), attributes(norm)
        own, full = self.scope[x.name].shape or [], self.scope[result.name].shape or []
        if min(len(own), len(full)) < 3 or own[0] != full[0] or len(self.read_by[norm.output[0]]) > 1:
            return None
        groups = given.get("num_groups", own[1])
        is_whole = isinstance(groups, int) and groups > 0 and full[1] % groups == 0
        if not is_whole or not all(self.scope[each.name].constant for each in (gain, shift)):
            return None
        epsilon, picked = given.get("epsilon", 1e-5), self.value(norm.output[0])
        return Operation(GROUP_NORM, (x, gain, shift, groups, epsilon), None if picked == result else picked)

    def upsampling(self, resize: onnx.NodeProto) -> Operation | None:
        given = attributes(resize)
        small, large = (self.scope[name].shape or [] for name in (resize.input[0], resize.output[0]))
        way = (
            given.get("coordinate_transformation_mode", b"half_pixel"),
            given.get("nearest_mode", b"round_prefer_floor"),
        )
        if (
            given.get("mode", b"nearest") != b"nearest"
            or way not in REPEATING
            or len(small) != len(large)
            or 0 in small
        ):
            return None
        factors = [after // before for before, after in zip(small, large, strict=True)]
        scales = self.scope[resize.input[2]].value if any(resize.input[2:3]) else np.array([])
        is_whole = (
            scales is not None
            and not np.any(scales % 1)
            and np.array_equal(np.multiply(small, factors), large)
        )
        is_spatial = factors[:2] == [1, 1] and len(factors) > 2 and min(factors) > 0
        return (
            Operation(UPSAMPLE, (self.value(resize.input[0]), factors[2:]))
            if is_whole and is_spatial
            else None
        )

    def zero_padding(self, pad: onnx.NodeProto, given: dict[str, Any]) -> Operation | None:
        """Pads and fill were attributes before opset 11."""
        x, amounts, fill, axes = [*pad.input, "", "", ""][:4]
        pads = self.scope[amounts].value if amounts else given.get("pads")
        is_zero = given.get("mode", b"constant") == b"constant" and not (
            self.operand(fill) or given.get("value")
        )
        rank = len(self.scope[x].shape or ())
        if pads is None or len(pads) != 2 * rank or rank < 3 or axes or not is_zero:
            return None
        return Operation(
            PAD, (self.value(x), [(int(pads[i]), int(pads[i + rank])) for i in range(rank)], "zeros")
        )

    def elementwise(self, node: Value, like: Value) -> Call | None:
        maker, operation = self.maker(node), self.operation(node, like)
        is_copy = operation is not None and operation.kind == COPY
        if not (function := function_of("Identity" if is_copy else operator(maker))):
            return None
        given = {} if is_copy else attributes(maker)
        if not all(isinstance(each, float | bytes) for each in given.values()):
            return None
        keywords = [
            (k, intended(np.array(v, np.float32)) if isinstance(v, float) else v) for k, v in given.items()
        ]
        return Call(
            function, tuple(map(self.operand, maker.input[: 1 if is_copy else None])), tuple(keywords)
        )

    def is_like(self, node: Value, like: Value) -> bool:
        shape = self.scope[like.name].shape
        return shape is not None and self.scope[node.name].shape == shape

    def is_vector(self, node: Value, like: Value) -> bool:
        """It must be a constant, since a program that runs the layer prepares its vectors once."""
        shape, full = self.scope[node.name].shape, self.scope[like.name].shape
        if not self.scope[node.name].constant or shape is None or full is None or len(shape) > len(full):
            return False
        aligned = [1] * (len(full) - len(shape)) + shape
        return aligned[1] in (1, full[1]) and math.prod(aligned) == aligned[1]

    def is_item_vector(self, node: Value, like: Value) -> bool:
        full = self.scope[like.name].shape
        return full is not None and self.scope[node.name].shape == [*full[:2], *[1] * (len(full) - 2)]

    def origin(self, vector: Value, like: Value) -> Value:
        source = self.copied(vector, like)
        return self.origin(source, like) if source else vector

    def stored(self, vector: Value) -> tuple[Array, float] | None:
        values = self.scope[vector.name].value
        return None if values is None else (values.astype(float).ravel(), ROUNDOFF.get(values.dtype.name, 0))
