"""A convolution's node: its operands, and its geometry as the keys of a spec."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
from inference import attributes
from sizes import InputError
from stand_ins import is_channels_last

OPS = {
    "Conv": "conv",
    "ConvInteger": "conv",
    "ConvTranspose": "deconv",
    "QLinearConv": "conv",
    "com.microsoft.QLinearConv": "conv",
}
PER_AXIS = ("dilations", "kernel_shape", "output_padding", "output_shape", "pads", "strides")
ATTRIBUTE_TYPES = {"auto_pad": "STRING", "group": "INT"} | dict.fromkeys(PER_AXIS, "INTS")


def layer_name(node: onnx.NodeProto) -> str:
    return node.name or node.output[0]


@contextmanager
def naming_layer(node: onnx.NodeProto, remedy: str = "Check the model") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"layer '{layer_name(node)}': {error}. {remedy}.") from error


def operands(node: onnx.NodeProto) -> tuple[str, str, str]:
    """Returns the names of the input, the weights and the bias, which may be empty."""
    if node.op_type == "QLinearConv":
        return node.input[0], node.input[3], "".join(node.input[8:9])
    return node.input[0], node.input[1], "" if node.op_type == "ConvInteger" else "".join(node.input[2:3])


def per_axis(values: Iterable[object]) -> str:
    return "x".join(map(str, values))


def check_attribute_types(node: onnx.NodeProto) -> None:
    for attribute in node.attribute:
        actual = onnx.AttributeProto.AttributeType.Name(attribute.type)
        if actual != (expected := ATTRIBUTE_TYPES.get(attribute.name, actual)):
            raise InputError(f"its {attribute.name} has the type {actual}, not {expected}")


class Geometry:
    def __init__(self, node: onnx.NodeProto, extents: list[int], filters: list[int]) -> None:
        self.given = attributes(node)
        self.transposed = node.op_type == "ConvTranspose"
        self.extents = extents
        self.strides = self.numbers("strides", 1)
        self.dilations = self.numbers("dilations", 1)
        self.out_pads = self.numbers("output_padding", 0)
        self.spans = [
            (size - 1) * dilation + 1 for size, dilation in zip(filters, self.dilations, strict=True)
        ]
        self.auto_pad = self.given.get("auto_pad") or b"NOTSET"
        if self.auto_pad not in (b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"):
            raise InputError(f"its auto_pad is {self.auto_pad!r}, which ONNX does not define")
        if min(self.strides) < 1:
            raise InputError(f"its strides are {per_axis(self.strides)}, not all positive")
        if self.given.get("kernel_shape", filters) != filters:
            raise InputError(
                f"its kernel_shape is {self.given['kernel_shape']}, but its weights say {filters}"
            )

    def numbers(self, name: str, default: int, per_extent: int = 1) -> list[int]:
        count = per_extent * len(self.extents)
        values = self.given.get(name) or [default] * count
        if not isinstance(values, list) or len(values) != count:
            raise InputError(f"its {name} are {values}, not {count} numbers")
        return values

    def total_pad(self, axis: int) -> int | None:
        """The padding of both sides together, where the node leaves it to be worked out."""
        extent, stride, span = self.extents[axis], self.strides[axis], self.spans[axis]
        same = self.auto_pad.startswith(b"SAME")
        if not self.transposed:
            return max((-(-extent // stride) - 1) * stride + span - extent, 0) if same else None
        unpadded = (extent - 1) * stride + span + self.out_pads[axis]
        if wanted := self.given.get("output_shape"):  # some exporters put the batch and channels in front
            return unpadded - int(wanted[axis - len(self.extents)])
        return unpadded - extent * stride if same else None

    def pad(self, axis: int) -> tuple[int, int]:
        total = self.total_pad(axis)
        if total is not None:
            # An output beyond the filter's reach grows at its end.
            before = max(total // 2 if self.auto_pad == b"SAME_UPPER" else total - total // 2, 0)
            return before, total - before
        pads = self.numbers("pads", 0, per_extent=2)
        return (0, 0) if self.auto_pad == b"VALID" else (pads[axis], pads[axis + len(self.extents)])


def convolution_keys(
    node: onnx.NodeProto, x: list[int], w: list[int], padded: Sequence[tuple[int, int]]
) -> dict[str, object]:
    """`x` and `w` are the shapes of the input and the weights. `padded` is what a folded Pad added to `x`."""
    if len(x) != len(w) or len(x) < 3:
        raise InputError(
            f"its input is {per_axis(x)} and its weights are {per_axis(w)}, which differ in rank"
        )
    check_attribute_types(node)
    if is_channels_last(node):
        x = [x[0], x[-1], *x[1:-1]]
    geometry = Geometry(node, x[2:], w[2:])
    groups = geometry.given.get("group", 1)
    c, k = (w[0], w[1] * groups) if geometry.transposed else (w[1] * groups, w[0])
    if c != x[1]:
        raise InputError(f"its weights take {c} channels, but its input is {per_axis(x)}")
    added = np.array(padded or [(0, 0)] * (len(x) - 2))
    pads = added + [geometry.pad(axis) for axis in range(len(x) - 2)]
    return {
        "n": x[0],
        "c": c,
        "in": per_axis(x[2:] - added.sum(1)),
        "k": k,
        "filter": per_axis(w[2:]),
        "stride": per_axis(geometry.strides),
        "pad": per_axis(f"{before}:{after}" for before, after in pads),
        "dilation": per_axis(geometry.dilations),
        "groups": groups,
        "out_pad": per_axis(geometry.out_pads),
        "layout": "nhwc" if is_channels_last(node) else "nchw",
    }
