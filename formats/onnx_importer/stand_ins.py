"""Standard operators whose shapes ONNX Runtime's own operators share. The package does not know those."""

from __future__ import annotations

from typing import NamedTuple

import onnx
from onnx import helper

DOMAIN = "com.microsoft"


class StandIn(NamedTuple):
    operator: str
    operands: slice  # of the inputs; the others are scales and zero points
    typed_like: int  # the input that has the output's type
    untyped: int = onnx.TensorProto.UNDEFINED  # the output's type where that input is absent
    channels_last: bool = False  # whatever the node's attribute says


FIRST, TWO_FACTORS = slice(1), slice(0, 4, 3)
STAND_INS = {
    "DequantizeLinear": StandIn("Identity", FIRST, 1),
    "NhwcMaxPool": StandIn("MaxPool", FIRST, 0, channels_last=True),
    "QGemm": StandIn("Gemm", TWO_FACTORS, 8, onnx.TensorProto.FLOAT),
    "QLinearAdd": StandIn("Add", TWO_FACTORS, 0),
    "QLinearAveragePool": StandIn("AveragePool", FIRST, 0),
    "QLinearConcat": StandIn("Concat", slice(2, None, 3), 1),
    "QLinearConv": StandIn("Conv", TWO_FACTORS, 7),
    "QLinearGlobalAveragePool": StandIn("GlobalAveragePool", FIRST, 0),
    "QLinearLeakyRelu": StandIn("Identity", FIRST, 0),
    "QLinearMul": StandIn("Mul", TWO_FACTORS, 0),
    "QLinearSigmoid": StandIn("Identity", FIRST, 0),
    "QLinearSoftmax": StandIn("Identity", FIRST, 0),
    "QuantizeLinear": StandIn("Identity", FIRST, 2, onnx.TensorProto.UINT8),
}


def stand_in_for(node: onnx.NodeProto) -> StandIn | None:
    return STAND_INS.get(node.op_type) if node.domain == DOMAIN else None


def is_channels_last(node: onnx.NodeProto) -> bool:
    """It holds for the first input and the output. Weights keep their order."""
    stand_in = stand_in_for(node)
    is_asked = any(each.name == "channels_last" and each.i for each in node.attribute)
    return stand_in is not None and (stand_in.channels_last or is_asked)


def standard_node(node: onnx.NodeProto, stand_in: StandIn, opset: int) -> onnx.NodeProto:
    standard = helper.make_node(stand_in.operator, node.input[stand_in.operands], node.output[:1])
    known = onnx.defs.get_schema(stand_in.operator, opset).attributes
    standard.attribute.extend(each for each in node.attribute if each.name in known)
    return standard


def retyped(original: onnx.TypeProto, element: int, move_axis: tuple[int, int] | None) -> onnx.TypeProto:
    """`move_axis` gives an axis and the place to which it goes."""
    result = onnx.TypeProto()
    result.CopyFrom(original)
    result.tensor_type.elem_type = element
    if move_axis and (dims := list(original.tensor_type.shape.dim)):
        source, target = (each % len(dims) for each in move_axis)
        dims.insert(target, dims.pop(source))
        result.tensor_type.shape.ClearField("dim")
        result.tensor_type.shape.dim.extend(dims)
    return result
