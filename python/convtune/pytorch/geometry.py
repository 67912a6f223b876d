"""A convolution apart from its input's size, and the memory format that PyTorch gives its output."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}

_PARAMETERS = ("input", "weight", "bias", "stride", "padding")


def parameters_of(function_name: str) -> tuple[str, ...]:
    if "transpose" in function_name:
        return (*_PARAMETERS, "output_padding", "groups", "dilation")
    return (*_PARAMETERS, "dilation", "groups")


def _text(values: Iterable[object]) -> str:
    return "x".join(map(str, values))


@dataclass(frozen=True)
class Geometry:
    transposed: bool
    c: int
    k: int
    groups: int
    filter: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    out_pad: tuple[int, ...]

    @staticmethod
    def of(function_name: str, given: Mapping[str, Any], weight_shape: Sequence[int]) -> "Geometry":
        """`given` holds the arguments of a call such as torch.conv2d, by name."""
        a, b, *filters = weight_shape

        def per_axis(name: str, default: int) -> tuple[int, ...]:
            value = given.get(name, default)
            values = (value,) if isinstance(value, int) else tuple(value)
            return values * len(filters) if len(values) == 1 else values

        dilation, groups = per_axis("dilation", 1), given.get("groups", 1)
        if isinstance(given.get("padding"), str):
            same = given["padding"] == "same"
            totals = [(size - 1) * step * same for size, step in zip(filters, dilation, strict=True)]
            before, after = tuple(t // 2 for t in totals), tuple(t - t // 2 for t in totals)
        else:
            before = after = per_axis("padding", 0)
        transposed = "transpose" in function_name
        c, k = (a, b * groups) if transposed else (b * groups, a)
        stride, out_pad = per_axis("stride", 1), per_axis("output_padding", 0)
        return Geometry(transposed, c, k, groups, tuple(filters), stride, dilation, before, after, out_pad)

    def padded(self, pads: Sequence[int]) -> "Geometry":
        """`pads` is as for torch.nn.functional.pad: the last axis first."""
        pads = [*pads, *[0] * (2 * len(self.filter) - len(pads))]
        return replace(
            self,
            before=tuple(own + more for own, more in zip(self.before, pads[-2::-2], strict=True)),
            after=tuple(own + more for own, more in zip(self.after, pads[::-2], strict=True)),
        )

    def output_size(self, input_size: Sequence[int]) -> list[int]:
        size = [input_size[0], self.k]
        for axis, taps in enumerate(self.filter):
            extent, stride = input_size[axis + 2], self.stride[axis]
            growth = (taps - 1) * self.dilation[axis] + 1 - self.before[axis] - self.after[axis]
            if self.transposed:
                size.append((extent - 1) * stride + growth + self.out_pad[axis])
            else:
                size.append((extent - growth) // stride + 1)
        return size

    def spec(self, input_size: Sequence[int]) -> str:
        pads = (f"{before}:{after}" for before, after in zip(self.before, self.after, strict=True))
        return (
            f"{'deconv' if self.transposed else 'conv'} n={input_size[0]} c={self.c} k={self.k} "
            f"in={_text(input_size[2:])} filter={_text(self.filter)} stride={_text(self.stride)} "
            f"pad={_text(pads)} dilation={_text(self.dilation)} groups={self.groups} "
            f"out_pad={_text(self.out_pad)}"
        )


def is_channels_last(tensor: torch.Tensor) -> bool:
    """As PyTorch does, this goes by the strides even where sizes of 1 make the formats the same in memory."""
    strides = tensor.stride()
    if len(strides) not in (4, 5):
        return False
    return 0 < strides[1] <= strides[-1] <= strides[-2] <= strides[2] and strides[1] < strides[2]


def empty(like: torch.Tensor, size: Sequence[int], channels_last: bool) -> torch.Tensor:
    format = memory_format(len(size), channels_last)
    return torch.empty(size, dtype=like.dtype, device=like.device, memory_format=format)


def memory_format(rank: int, channels_last: bool) -> torch.memory_format:
    if not channels_last:
        return torch.contiguous_format
    return torch.channels_last if rank == 4 else torch.channels_last_3d
