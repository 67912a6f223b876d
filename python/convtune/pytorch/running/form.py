"""What a layer computes, apart from its input's size and its weights' values."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from convtune import _core
from convtune._matcher.match import NORM_STEPS, keys_of_norm, keys_of_steps
from convtune.pytorch.aten.basics import DTYPES, pad_pairs

TORCH_DTYPES = {name: dtype for dtype, name in DTYPES.items()}
_LAYOUTS = "nchw", "nhwc"  # by whether the channels are last

Ints = tuple[int, ...]
# A VectorOp of runtime/packing/, the type of its vector if any, whether that is per channel, and a number.
# Those after the op come first. On each side an activation's vector is last, named as its tensor.
Step = tuple[str, str | None, bool, float]
BEFORE = "in_"  # starts the op of a step on the input
BY_ITEM = -1  # as the pitch of a residual that has one pixel for all


class Form(NamedTuple):
    """A Match of the matcher, without its nodes. Its constants are the weights, then the steps' vectors.

    Its sides are the residuals, among which the gate counts, then the tensors of the modulation. A norm that
    is a layer of its own has no weights, and the shapes of a pointwise convolution.
    """

    weight_shape: Ints
    geometry: tuple[Any, ...]  # the arguments of torch.convolution from the stride on, for every axis
    dtype: str
    channels_last: bool
    weight_dtype: str | None
    weights_channels_last: bool
    steps: tuple[Step, ...]
    has_bias: bool  # the first step is the convolution's own
    residual: float = 0.0  # its factor, if there is one
    gate: bool = False
    late_residual: bool = False
    act: str | None = None
    in_act: str | None = None
    pad: Ints = ()  # as for torch.nn.functional.pad
    pad_mode: str = "zeros"
    upsample: Ints = ()
    norm: tuple[int, float] | None = None
    channel_norm: tuple[str, float] | None = None
    shuffle: Ints = ()
    modulation: tuple[tuple[str, str], ...] = ()  # the op and the type of each step by item
    # Of the input, the output and the residuals, unless all are dense in PyTorch's format: the channels of
    # the tensor in channels last of which each is a range, or 0 for nchw. A layer returns the whole.
    pitches: Ints = ()
    first_channel: int = 0
    earlier_frames: int = 0  # that the whole has before the output, along the first spatial axis
    # A layer may give the moments of its output, if a norm or a pooling follows. This is the norm's groups,
    # its epsilon and whether it has steps. The next has the number of this one in their group as `maker`.
    next_norm: tuple[int, float, bool] | None = None
    maker: int | None = None
    trains: bool = False  # so its weights change between calls, whatever `freeze` promised
    widened_from: str | None = None  # the model's own type, for a layer of a gate: see gates.py

    @staticmethod
    def of(dtype: torch.dtype, channels_last: bool, constants: Sequence[Tensor], geometry: Any) -> "Form":
        """Returns that of a bare convolution."""
        shape, weight_dtype = tuple(constants[0].shape), DTYPES[constants[0].dtype]
        geometry = tuple(n if isinstance(n, int) else per_axis(n, len(shape) - 2) for n in geometry)
        is_krsc = not constants[0].is_contiguous() and constants[0].stride(1) == 1 and len(shape) > 3
        steps = tuple(("add", DTYPES[bias.dtype], True, 0.0) for bias in constants[1:])
        return Form(shape, geometry, DTYPES[dtype], channels_last, weight_dtype, is_krsc, steps, bool(steps))

    @staticmethod
    def of_copy(x: Tensor, channels_last: bool) -> "Form":
        ones, zeros = (1,) * (x.dim() - 2), (0,) * (x.dim() - 2)
        shape, geometry = (x.shape[1], x.shape[1], *ones), (ones, zeros, ones, False, zeros, 1)
        return Form(shape, geometry, DTYPES[x.dtype], channels_last, None, False, (), False)

    def bare(self) -> "Form":
        return Form(*self[:6], self.steps[: self.has_bias], self.has_bias, trains=self.trains)

    def core(self) -> tuple[Any, ...]:
        """What it keeps whatever folds into it, and wherever its tensors lie."""
        return self.weight_shape, self.geometry, self.dtype, self.trains

    def opposite(self, size: Sequence[int]) -> "Form":
        """Of a bare convolution: the one with the same weights that makes the gradient of such an input."""
        strides, pads, gaps, transposed, _, groups = self.geometry
        axes = zip(size[2:], self.weight_shape[2:], strides, pads, gaps)
        unread = tuple(0 if transposed else (n + 2 * p - d * (f - 1) - 1) % s for n, f, s, p, d in axes)
        geometry = strides, pads, gaps, not transposed, unread, groups
        return self._replace(geometry=geometry, steps=(), has_bias=False, weight_dtype=self.dtype)

    def has_plainer_form(self) -> bool:
        """One that may have a kernel where this has none."""
        return bool(self.weight_dtype) and self != self.bare()

    def without_front(self) -> "Form":
        """What is left if PyTorch makes the input, but for its zeros."""
        steps = tuple(each for each in self.steps if not is_before(each[0]))
        rest = self._replace(
            norm=None, channel_norm=None, maker=None, modulation=(), in_act=None, upsample=(), steps=steps
        )
        rest = rest if self.pad_mode == "zeros" else rest._replace(pad=(), pad_mode="zeros")
        is_new = rest != self and self.pitches
        return (
            rest.with_pitches((min(self.pitches[0], self.channels()[0]), *self.pitches[1:]))
            if is_new
            else rest
        )

    def linear_steps(self, before: bool = False) -> list[Step]:
        own = [(op.removeprefix(BEFORE), *rest) for op, *rest in self.steps if is_before(op) == before]
        return [each for each in own if each[0] in (*NORM_STEPS, "divide")]  # type: ignore[misc]

    def constant_count(self) -> int:
        return bool(self.weight_dtype) + sum(bool(dtype) for _, dtype, *_ in self.steps)

    def residual_names(self) -> list[str]:
        return [name for name in ("residual", "gate", "late_residual") if getattr(self, name)]

    def channels(self) -> Ints:
        """Returns those of the input, the output and the residuals."""
        (a, b, *_), groups = self.weight_shape, self.geometry[5]
        c, k = (a, b * groups) if self.geometry[3] else (b * groups, a)
        return c, *[k // math.prod(self.shuffle)] * (1 + len(self.residual_names()))

    def all_pitches(self) -> Ints:
        return self.pitches or tuple(each * self.channels_last for each in self.channels())

    def writes_last(self) -> bool:
        return bool(self.all_pitches()[1])

    def with_pitches(self, pitches: Sequence[int]) -> "Form":
        usual = self._replace(pitches=())
        return usual if usual.all_pitches() == tuple(pitches) else self._replace(pitches=tuple(pitches))

    def upsampled(self, size: Sequence[Any]) -> Ints:
        return *size[:2], *(n * factor for n, factor in zip(size[2:], self.upsample or (1, 1, 1)))

    def padded(self, size: Sequence[Any]) -> Ints:
        return *size[:2], *(n + sum(pad) for n, pad in zip(self.upsampled(size)[2:], self.pads()))

    def output_size(self, size: Sequence[Any]) -> Ints:
        strides, pads, gaps, transposed, out_pads, _ = self.geometry
        extents = []
        for axis, n in enumerate(self.padded(size)[2:]):
            beyond = gaps[axis] * (self.weight_shape[2 + axis] - 1) - 2 * pads[axis]
            grown = (n - 1) * strides[axis] + beyond + out_pads[axis] + 1
            extent = grown if transposed else (n - beyond - 1) // strides[axis] + 1
            extents.append(extent * (self.shuffle[axis] if self.shuffle else 1))
        return size[0], self.channels()[1], *extents

    def format(self, of_weights: bool = False) -> torch.memory_format:
        if not (self.weights_channels_last if of_weights else self.channels_last):
            return torch.contiguous_format
        return torch.channels_last if len(self.weight_shape) == 4 else torch.channels_last_3d

    def pads(self) -> list[tuple[int, int]]:
        """Returns what `pad` adds before and after each spatial axis."""
        return pad_pairs(self.pad, len(self.weight_shape) - 2)

    def specs(self, size: Sequence[int], tf32: bool, moments: int = 0) -> list[str]:
        """Returns those that may serve, the best first: TF32 is only a permission. None if it is empty."""
        return self._in_each_type(*self.spec_keys(size, moments), tf32)

    def spec_keys(self, size: Sequence[int], moments: int) -> tuple[str, dict[str, Any]]:
        """Returns the op too."""
        stride, padding, dilation, transposed, out_pad, groups = self.geometry
        pads = [f"{own + before}:{own + after}" for own, (before, after) in zip(padding, self.pads())]
        keys = self._input_keys(size) | {"groups": groups, "out_pad": out_pad, "shuffle": self.shuffle or 1}
        keys |= {"k": self.channels()[1] * math.prod(self.shuffle)} if self.weight_dtype else {}
        keys |= dict(zip(("in_norm", "epsilon"), self.channel_norm or ()))
        keys |= {"filter": self.weight_shape[2:], "stride": stride, "pad": pads, "dilation": dilation}
        after, before = ([op for op, *_ in self.linear_steps(side)] for side in (False, True))
        keys |= keys_of_steps(after, before, [op for op, _ in self.modulation], bool(self.norm))
        keys |= {"upsample": self.upsample or 1, "moments": moments}
        keys |= {"in_act": self.in_act or "none", "act": self.act or "none", "pad_mode": self.pad_mode}
        keys |= dict.fromkeys(self.residual_names(), 1) | {"residual_factor": self.residual or 1}
        for name, pitch in zip(["out", *self.residual_names()], self.all_pitches()[1:], strict=True):
            by_item = self.channels()[1], *[0] * len(stride), 1
            keys |= {f"{name}_strides": by_item if pitch == BY_ITEM else (pitch, 1)} if pitch else {}
        if self.earlier_frames:
            whole = size[2] + self.earlier_frames, *size[3:], self.channels()[1]
            keys["out_strides"] = [math.prod(whole[axis:]) for axis in range(len(whole) + 1)]
        keys["out_layout"] = _LAYOUTS[self.writes_last()]
        return "deconv" if transposed else "conv" if self.weight_dtype else "bias_act", keys

    def wgrad_specs(self, size: Sequence[int], tf32: bool) -> list[str]:
        """Of a bare convolution. A transposed one has those of its opposite."""
        stride, padding, dilation, transposed, _, groups = self.geometry
        n, c, *extents = self.output_size(size) if transposed else size
        keys = {"n": n, "c": c, "in": extents, "k": self.weight_shape[0], "filter": self.weight_shape[2:]}
        keys |= {"stride": stride, "pad": padding, "dilation": dilation, "groups": groups}
        keys |= {"layout": _LAYOUTS[self.channels_last], "out_layout": _LAYOUTS[self.weights_channels_last]}
        keys |= {"bias_from": "input" if transposed else "gradient"} if self.has_bias else {}
        return self._in_each_type("wgrad", keys | {"out_dtype": self.weight_dtype}, tf32)

    def _in_each_type(self, op: str, keys: dict[str, Any], tf32: bool) -> list[str]:
        dtypes = ("tf32", "f32") if tf32 and self.dtype == "f32" and self.weight_dtype else (self.dtype,)
        return [each for dtype in dtypes for each in canonical_specs(op, keys | {"dtype": dtype})]

    def norm_keys(self, size: Sequence[int]) -> dict[str, Any]:
        keys = self.norm and keys_of_norm(self.norm, bool(self.linear_steps(before=True)))
        return self._input_keys(size) | keys if keys else {}

    def norm_specs(self, size: Sequence[int]) -> list[str]:
        return canonical_specs("norm_stats", self.norm_keys(size)) if self.norm else []

    def next_norm_specs(self, size: Sequence[int]) -> list[str]:
        """Returns that which its moments would spare."""
        if not self.next_norm:
            return []
        n, k, *extents = self.output_size(size)
        keys = {"n": n, "c": k, "in": extents, "dtype": self.dtype, "in_strides": (self.all_pitches()[1], 1)}
        return canonical_specs("norm_stats", keys | keys_of_norm(self.next_norm[:2], self.next_norm[2]))

    def _input_keys(self, size: Sequence[int]) -> dict[str, Any]:
        keys, pitch = (
            {"n": size[0], "c": self.channels()[0], "in": size[2:], "dtype": self.dtype},
            self.all_pitches()[0],
        )
        return keys | ({"in_strides": (pitch, 1)} if pitch else {"layout": "nchw"})


def spec_text(op: str, keys: dict[str, Any]) -> str:
    values = {k: "x".join(map(str, v)) if isinstance(v, tuple | list) else v for k, v in keys.items()}
    return " ".join([op, *(f"{key}={value}" for key, value in values.items())])


def canonical_specs(op: str, keys: dict[str, Any], stages: str = "") -> list[str]:
    try:
        return [_core.canonical_spec(f"{spec_text(op, keys)} {stages}")]
    except _core.InputError:
        return []


def is_before(op: str) -> bool:
    return op.startswith(BEFORE)


def per_axis(value: Any, axes: int) -> Ints:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * axes if len(values) == 1 else values
