"""What a layer computes, apart from its input's size and its weights' values, and how PyTorch computes it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from convtune import _core
from convtune._matcher.activations import ACTIVATIONS
from convtune._matcher.matching import NORM_STEPS, scale_and_bias

DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
TORCH_DTYPES = {name: dtype for dtype, name in DTYPES.items()}

Ints = tuple[int, ...]
# A VectorOp of runtime/packing/, the type of its vector if any, whether that is per channel, and a number.
# The vectors of `act` and then of `in_act` come last, each with its tensor's name for the op.
Step = tuple[str, str | None, bool, float]
BEFORE = "in_"  # starts the name of a tensor that belongs to the input's channels


class Form(NamedTuple):
    """y = act(steps(convolution(pad(in_act(x)))) + residual). Its constants: weights, then steps' vectors."""

    weight_shape: Ints
    geometry: tuple[Any, ...]  # the arguments of torch.convolution from the stride on, for every axis
    dtype: str
    channels_last: bool
    weight_dtype: str
    weights_channels_last: bool
    steps: tuple[Step, ...]
    has_bias: bool  # the first step is the convolution's own
    residual: bool = False
    act: str | None = None
    in_act: str | None = None
    pad: Ints = ()  # with zeros, as for torch.nn.functional.pad

    @staticmethod
    def of(dtype: torch.dtype, channels_last: bool, constants: Sequence[Tensor], geometry: Any) -> "Form":
        """Returns that of a bare convolution."""
        shape, weight_dtype = tuple(constants[0].shape), DTYPES[constants[0].dtype]
        geometry = tuple(n if isinstance(n, int) else per_axis(n, len(shape) - 2) for n in geometry)
        is_krsc = not constants[0].is_contiguous() and constants[0].stride(1) == 1 and len(shape) > 3
        steps = tuple(("add", DTYPES[bias.dtype], True, 0.0) for bias in constants[1:])
        return Form(shape, geometry, DTYPES[dtype], channels_last, weight_dtype, is_krsc, steps, bool(steps))

    def bare(self) -> "Form":
        return Form(*self[:6], self.steps[: self.has_bias], self.has_bias)

    def without_in_act(self) -> "Form":
        return self._replace(in_act=None, steps=tuple(each for each in self.steps if not is_before(each[0])))

    def linear_steps(self) -> list[Step]:
        return [each for each in self.steps if each[0] in (*NORM_STEPS, "divide")]

    def format(self, of_weights: bool = False) -> torch.memory_format:
        if not (self.weights_channels_last if of_weights else self.channels_last):
            return torch.contiguous_format
        return torch.channels_last if len(self.weight_shape) == 4 else torch.channels_last_3d

    def pads(self) -> list[tuple[int, int]]:
        """Returns what `pad` adds before and after each spatial axis."""
        return pad_pairs(self.pad, len(self.weight_shape) - 2)

    def specs(self, size: Sequence[int], tf32: bool) -> list[str]:
        """Returns those that may serve, the best first: TF32 is only a permission. None if it is empty."""
        stride, padding, dilation, transposed, out_pad, groups = self.geometry
        a, b, *taps = self.weight_shape
        c, k = (a, b * groups) if transposed else (b * groups, a)
        pads = [f"{own + before}:{own + after}" for own, (before, after) in zip(padding, self.pads())]
        axes = {"in": size[2:], "filter": taps, "stride": stride, "pad": pads}
        axes |= {"dilation": dilation, "out_pad": out_pad}
        linear = scale_and_bias(op for op, *_ in self.linear_steps())
        spec = " ".join(f"{key}={'x'.join(map(str, each))}" for key, each in axes.items())
        spec = (
            f"{'deconv' if transposed else 'conv'} n={size[0]} c={c} k={k} groups={groups} {spec} "
            f"layout={'nhwc' if self.channels_last else 'nchw'} residual={self.residual:d} "
            f"scale={linear['scale']} bias={linear['bias']} "
            f"in_act={self.in_act or 'none'} act={self.act or 'none'}"
        )
        dtypes = ("tf32", "f32") if tf32 and self.dtype == "f32" else (self.dtype,)
        try:
            return [_core.canonical_spec(f"{spec} dtype={dtype}") for dtype in dtypes]
        except _core.InputError:
            return []

    def run(self, x: Tensor, residual: Any, constants: Sequence[Tensor], inner: Any = None) -> Tensor:
        """PyTorch's ops run the outermost part. They run the rest too, unless `inner` stands in for this."""
        run_part: Callable[..., Tensor] = inner or Form.run
        if self.in_act:
            rest = self.without_in_act()
            kept = len(constants) - (rest.steps != self.steps)
            return run_part(rest, activate(self.in_act, x, *constants[kept:]), residual, constants[:kept])
        if self.pad:
            return run_part(self._replace(pad=()), functional.pad(x, self.pad), residual, constants)
        bare = self.bare()
        if self == bare:
            weight, bias, *_ = *(each.to(x.dtype) for each in constants), None
            return torch.convolution(x, weight, bias, *self.geometry).contiguous(memory_format=self.format())
        y = run_part(bare, x, None, constants[: 1 + self.has_bias])
        vectors = [each.flatten() for each in constants[1 + self.has_bias :]]
        steps = self.linear_steps()[self.has_bias :]
        while steps:
            op, dtype, _, number = steps[0]
            is_norm = [step[:3] for step in steps[:4]] == [(name, dtype, True) for name in NORM_STEPS]
            if is_norm and dtype in ("f32", self.dtype):
                y = functional.batch_norm(y, *vectors[:4], eps=steps[1][3])  # type: ignore[misc, arg-type]
                del steps[:4], vectors[:4]
                continue
            value: Any = vectors.pop(0).view(-1, *[1] * (x.dim() - 2)) if dtype else number
            y = y / (value.float() + number).sqrt() if op == "divide_by_root" else getattr(y, op)(value)
            del steps[0]
        y = (y if residual is None else y + residual).to(x.dtype)
        y = activate(self.act, y, *vectors) if self.act else y
        return y.contiguous(memory_format=self.format())


def is_before(op: str) -> bool:
    return op.startswith(BEFORE)


def activate(name: str, y: Tensor, vector: Tensor | None = None) -> Any:
    kind, _, number = name.partition(":")
    column = vector if vector is None else vector.to(y.dtype).reshape(-1, *[1] * (y.dim() - 2))
    return ACTIVATIONS[kind].in_pytorch(functional, y, float(number) if number else column)


def pad_pairs(pad: Sequence[int], axes: int) -> list[tuple[int, int]]:
    """Returns (before, after) for each of the last axes. PyTorch lists them from the last one backwards."""
    whole = [*pad, *[0] * (2 * axes - len(pad))]
    return list(zip(whole[-2::-2], whole[::-2], strict=True))


def per_axis(value: Any, axes: int) -> Ints:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * axes if len(values) == 1 else values
