"""What is quantised in a convolution, as the keys of a spec.

QLinearConv and ConvInteger say it themselves. Of a Conv or ConvTranspose, it is the DequantizeLinear nodes
that make its operands.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import onnx
from convolution import operands
from inference import Scope, attributes, operator
from quantized_tensor import FLOATS, INTEGERS, QuantizedTensor, Unknown, Unsupported, type_name
from sizes import InputError
from values import RESHAPES, Values

QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
MOST_MOVES = 8


@dataclass(frozen=True)
class Quantization:
    keys: dict[str, object]
    x: QuantizedTensor | None  # absent where only the weights are quantised


def has_integer_result(node: onnx.NodeProto) -> bool:
    return node.op_type in ("QLinearConv", "ConvInteger")


def dequantized(name: str, role: str, values: Values) -> tuple[QuantizedTensor, list[onnx.NodeProto]] | None:
    """Returns what it is dequantised from, and the nodes since then, which only move values or add zeros."""
    moves: list[onnx.NodeProto] = []
    while (node := values.scope[name].maker) is not None and len(moves) <= MOST_MOVES:
        kind = operator(node)
        if kind in DEQUANTIZE:
            return QuantizedTensor.of(node, values.scope, role), moves
        pads_input = role == "input" and kind == "Pad" and values.zero_padding(node, attributes(node))
        if kind not in (*RESHAPES, "Transpose") and not pads_input:
            break
        moves.insert(0, node)
        name = node.input[0]
    return None


def axis_after(w: QuantizedTensor, moves: list[onnx.NodeProto]) -> int | None:
    """Returns where the axis of its scales ends up, unless a reshape splits it or merges it with another."""
    axis = w.axis
    for node in moves:
        before, after = (w.scope[name].shape for name in (node.input[0], node.output[0]))
        if axis is None or not before or not after or not -len(before) <= axis < len(before):
            return None
        axis %= len(before)
        if node.op_type == "Transpose":
            axis = list(attributes(node).get("perm") or reversed(range(len(before)))).index(axis)
        else:
            places = [(math.prod(after[:each]), extent) for each, extent in enumerate(after)]
            place = math.prod(before[:axis]), before[axis]
            axis = places.index(place) if place in places else None
    return axis


def is_output_channels(axis: int | None, node: onnx.NodeProto, scope: Scope) -> bool:
    """True if all of an output channel's weights lie at one place along this axis."""
    dims = scope[node.input[1]].dims
    if axis is None or not dims:
        return False
    if node.op_type == "Conv":
        return axis in (0, -len(dims))
    is_depthwise = dims[0] == attributes(node).get("group", 1)
    return axis in (1, 1 - len(dims)) or (is_depthwise and axis in (0, -len(dims)))


def of_dequantized(node: onnx.NodeProto, values: Values) -> Quantization | None:
    x_name, w_name, bias = operands(node)
    if not (weights := dequantized(w_name, "weights", values)):
        return None
    w, moves = weights
    keys: dict[str, object] = {"weight_dtype": w.dtype}
    keys |= w.keys(is_output_channels(axis_after(w, moves), node, values.scope))
    if bias and (found := dequantized(bias, "bias", values)):
        found[0].check_scale()
    if not (found := dequantized(x_name, "input", values)):
        return Quantization(keys, None)
    x = found[0]
    keys |= {"dtype": x.dtype} | x.keys()
    if (x.element in INTEGERS) != (w.element in INTEGERS):
        raise Unsupported(f"{type_name(x.element)} input and {type_name(w.element)} weights")
    if not (real := values.scope[w_name].element):
        raise Unknown("output of unknown type")
    # Where it is some other type, the layer is left out for that.
    return Quantization(keys | {"out_dtype": FLOATS.get(real)}, x)


def of_integer_operator(node: onnx.NodeProto, scope: Scope) -> Quantization:
    names, y = [*node.input, *[""] * 9], None
    if node.op_type == "ConvInteger":
        x = QuantizedTensor(scope, "input", names[0], "", names[2])
        w = QuantizedTensor(scope, "weights", names[1], "", names[3], axis=0)
    elif not all(names[:8]):
        raise InputError("it lacks a scale or a zero point, of which QLinearConv needs three each")
    else:
        x = QuantizedTensor(scope, "input", names[0], names[1], names[2])
        w = QuantizedTensor(scope, "weights", names[3], names[4], names[5], axis=0)
        y = QuantizedTensor(scope, "output", node.output[0], names[6], names[7])
    for each in filter(None, (x, w, y)):
        if each.element not in INTEGERS:
            raise InputError(
                f"the type of its {each.role} is {type_name(each.element)}, "
                f"but {node.op_type} takes int8 or uint8"
            )
    bias = operands(node)[2]
    if bias and (element := scope[bias].element) not in (onnx.TensorProto.INT32, onnx.TensorProto.UNDEFINED):
        raise InputError(f"its bias '{bias}' is {type_name(element)}, not int32")
    keys = {"dtype": x.dtype, "weight_dtype": w.dtype, "out_dtype": y.dtype if y else "i32"}
    return Quantization(keys | x.keys() | w.keys(takes_channels=True) | (y.keys() if y else {}), x)


def quantization_of(node: onnx.NodeProto, values: Values) -> Quantization | None:
    """Raises InputError for what ONNX forbids, and Unsupported for what we lack."""
    return (
        of_integer_operator(node, values.scope) if has_integer_result(node) else of_dequantized(node, values)
    )
