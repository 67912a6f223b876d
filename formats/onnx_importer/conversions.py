"""Which QuantizeLinear and DequantizeLinear nodes fold into the quantised layers of a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
from convolution import layer_name, naming_layer, operands
from inference import attributes, operator
from matcher.match import Match
from quantization import DEQUANTIZE, QUANTIZE, Quantization, has_integer_result
from quantized_tensor import FLOATS, QuantizedTensor, Unsupported
from values import Value, Values


@dataclass
class Matched:
    node: onnx.NodeProto
    quantization: Quantization | None
    match: Match

    @property
    def readers(self) -> set[Value]:
        """The nodes by which it reads its operands."""
        return {self.match.members[0], *self.match.members_before}


def has_no_front(match: Match) -> bool:
    """A quantised layer takes only padding before the op."""
    return not (match.upsample or match.in_act or match.steps_before or match.modulation or match.norm)


def saturates(quantize: onnx.NodeProto) -> bool:
    """Only floats can be told not to."""
    return bool(attributes(quantize).get("saturate", 1))


class Conversions:
    def __init__(self, values: Values, layers: Sequence[Matched]) -> None:
        self.values, self.scope = values, values.scope
        self.keys: dict[Value, dict[str, object]] = defaultdict(dict)  # by the layer's first member
        self.folded: set[Value] = set()
        self.warnings: list[str] = []
        self.results = {layer.match.members[-1] for layer in layers}
        # Outputs go first: between two layers, the tensor should be stored in 8 bits.
        for layer in layers:
            if layer.quantization and layer.quantization.x and not has_integer_result(layer.node):
                self.fold_output(layer)
        for layer in layers:
            if layer.quantization and layer.quantization.x:
                self.fold_input(layer, layer.quantization.x)
        self.fold_dequantizers([layer for layer in layers if layer.quantization])

    def fold_output(self, layer: Matched) -> None:
        match = layer.match
        readers = self.values.readers(match.members[-1])
        needs_floats = any(each is not None for each in (match.residual, match.gate, match.late_residual))
        if needs_floats or len(readers) != 1:
            return
        node = self.values.maker(readers[0])
        if operator(node) not in QUANTIZE or node.input[0] != match.members[-1].name:
            return
        y = QuantizedTensor.of(node, self.scope, "output")
        try:
            with naming_layer(layer.node):
                keys = {"out_dtype": y.dtype} | y.keys()
            if y.dtype == "e4m3" and not saturates(node):
                raise Unsupported("an output that does not saturate")
        except Unsupported as cause:
            self.warnings.append(
                f"layer '{layer_name(layer.node)}' keeps a float output, since there is no convolution "
                f"with {cause}"
            )
            return
        self.keys[match.members[0]] |= keys
        self.folded.add(readers[0])

    def fold_input(self, layer: Matched, x: QuantizedTensor) -> None:
        """Only a tensor that is stored as floats anyway: a runtime runs other operators in 8 bits."""
        quantized, read = self.values.value(x.name), layer.match.input
        node = self.values.maker(quantized)
        if operator(node) not in QUANTIZE or quantized in self.folded:
            return
        is_private = set(self.values.readers(read)) <= layer.readers and (
            read == quantized or self.values.readers(quantized) == [read]
        )
        source = self.scope[node.input[0]]
        is_stored = source.maker is None or self.values.value(node.input[0]) in self.results
        is_undone = QuantizedTensor.of(node, self.scope, "input").is_scaled_like(x)
        # ConvInteger has no scale with which to quantise.
        can_fold = x.scale and source.element in FLOATS and (x.dtype != "e4m3" or saturates(node))
        if is_private and is_stored and is_undone and can_fold:
            self.keys[layer.match.members[0]]["in_dtype"] = FLOATS[source.element]
            self.folded.add(quantized)

    def fold_dequantizers(self, layers: Sequence[Matched]) -> None:
        """A layer reads the 8-bit tensor even if others need its real values. Then the node remains."""
        served: dict[Value, set[Value]] = defaultdict(set)
        for layer in layers:
            for each in (layer.match.input, *map(self.values.value, filter(None, operands(layer.node)[1:]))):
                served[each] |= layer.readers
        for value, readers in served.items():
            if (
                operator(self.values.maker(value)) in DEQUANTIZE
                and set(self.values.readers(value)) <= readers
            ):
                self.folded.add(value)
