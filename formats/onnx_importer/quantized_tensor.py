"""A quantised tensor with its scale and zero point: whether they are sound, and their keys in a spec."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx
from inference import Scope, attributes
from sizes import InputError

FLOATS = {
    int(onnx.TensorProto.FLOAT): "f32",
    onnx.TensorProto.FLOAT16: "f16",
    onnx.TensorProto.BFLOAT16: "bf16",
}
INTEGERS = {int(onnx.TensorProto.INT8): "i8", onnx.TensorProto.UINT8: "u8"}
EIGHT_BITS = INTEGERS | {onnx.TensorProto.FLOAT8E4M3FN: "e4m3"}
PREFIXES = {"input": "x", "weights": "w", "output": "y"}


class Unsupported(Exception):
    """The model is sound, but no spec can say it. The message follows "convolution with"."""


class Unknown(Unsupported):
    """Inference has lost a type or a shape, which a flag may bring back."""


def type_name(element: int) -> str:
    return str(onnx.TensorProto.DataType.Name(element)).lower()


@dataclass(frozen=True)
class QuantizedTensor:
    """Its real values are (tensor - zero) * scale. An empty name stands for what is absent."""

    scope: Scope
    role: str  # in the layer
    name: str
    scale: str
    zero: str
    axis: int | None = None  # along which those two may vary
    is_blocked: bool = False

    @classmethod
    def of(cls, node: onnx.NodeProto, scope: Scope, role: str) -> QuantizedTensor:
        """Returns what a QuantizeLinear makes, or what a DequantizeLinear reads."""
        name = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
        given, zero = attributes(node), "".join(node.input[2:3])
        return cls(
            scope, role, name, node.input[1], zero, given.get("axis", 1), bool(given.get("block_size"))
        )

    @property
    def element(self) -> int:
        for name in filter(None, (self.name, self.zero)):
            if element := self.scope[name].element:
                return element
        raise Unknown(f"{self.role} of unknown type")

    @property
    def dtype(self) -> str:
        if self.element not in EIGHT_BITS:
            raise Unsupported(f"{type_name(self.element)} {self.role}")
        return EIGHT_BITS[self.element]

    @property
    def has_zero(self) -> bool:
        """False if the file shows that it is zero everywhere."""
        values = self.scope[self.zero].value if self.zero else np.zeros(1)
        return values is None or bool(values.astype(float).any())

    def check_scale(self) -> None:
        scale, subject = self.scope[self.scale], f"the scale '{self.scale}' of its {self.role}"
        if scale.element and "float" not in type_name(scale.element):
            raise InputError(f"{subject} is {type_name(scale.element)}, not a float")
        for value in scale.value.astype(float).flat if scale.value is not None else ():
            if not 0 < value < math.inf:
                raise InputError(f"{subject} holds {value:g}, but must be positive and finite")

    def check_zero(self) -> None:
        zero, subject = self.scope[self.zero], f"the zero point '{self.zero}' of its {self.role}"
        if zero.element not in (self.element, onnx.TensorProto.UNDEFINED):
            raise InputError(
                f"{subject} is {type_name(zero.element)}, but '{self.name}' is {type_name(self.element)}"
            )
        if self.element not in INTEGERS and zero.value is not None and self.has_zero:
            raise InputError(f"{subject} is not 0, but {type_name(self.element)} has no zero point")

    def varies(self, what: str, name: str) -> bool:
        """True if the scale or zero point has a value for each place along the axis, false if just one."""
        own, whole = self.scope[name].shape, self.scope[self.name].dims
        if own is None:
            raise Unknown(f"a {what} of unknown shape")
        if math.prod(own) == 1:
            return False
        fault = f"the {what} '{name}' of its {self.role} has the shape {own}"
        if self.axis is None:
            raise InputError(f"{fault}, but must be one value")
        if whole is None:
            raise Unknown(f"{self.role} of unknown shape")
        if not -len(whole) <= self.axis < len(whole):
            raise InputError(f"{fault}, but '{self.name}' has no axis {self.axis}")
        if isinstance(extent := whole[self.axis], int) and own != [extent]:
            raise InputError(f"{fault}, but must be one value, or {extent} for axis {self.axis}")
        return True

    def keys(self, takes_channels: bool = False) -> dict[str, object]:
        """Returns those of its scale and zero point. `takes_channels`: the axis is the output channels'."""
        prefix, dtype = PREFIXES[self.role], self.dtype
        if self.is_blocked:
            raise Unsupported(f"blocked scales of its {self.role}")
        keys: dict[str, object] = {}
        for key, what, name, check in (
            ("scale", "scale", self.scale, self.check_scale),
            ("zero", "zero point", self.zero, self.check_zero),
        ):
            if not name:
                continue
            check()
            varies = self.varies(what, name)
            if key == "zero" and (dtype == "e4m3" or not self.has_zero):
                continue
            if varies and not takes_channels:
                raise Unsupported(f"{what}s along axis {self.axis} of its {self.role}")
            keys[f"{prefix}_{key}"] = "channel" if varies else 1
        return keys

    def is_scaled_like(self, other: QuantizedTensor) -> bool:
        def are_equal(a: str, b: str) -> bool:
            if a == b or not a or not b:
                return a == b
            first, second = self.scope[a].value, self.scope[b].value
            return first is not None and second is not None and np.array_equal(first.ravel(), second.ravel())

        has_zeros = self.has_zero or other.has_zero
        return are_equal(self.scale, other.scale) and (not has_zeros or are_equal(self.zero, other.zero))
