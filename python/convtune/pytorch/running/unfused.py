"""A Form by PyTorch's ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convtune._matcher.activations import ACTIVATIONS
from convtune._matcher.match import NORM_STEPS
from convtune.pytorch.aten.basics import DTYPES
from convtune.pytorch.running.form import TORCH_DTYPES, Form, Step

Tensors = Sequence[Tensor]


def run(
    form: Form, x: Tensor, sides: Tensors, constants: Tensors, buffer: Any = None, inner: Any = None
) -> Tensor:
    """PyTorch's ops run the outermost part. They run the rest too, unless `inner` stands in for this."""
    run_part: Callable[..., Tensor] = inner or run
    if (rest := form.without_front()) != form:
        kept, residuals = rest.constant_count(), len(sides) - len(form.modulation)
        y = _front(form, x, sides[residuals:], constants[kept:])
        return run_part(rest, y, sides[:residuals], constants[:kept], buffer)
    if not form.weight_dtype:
        return _placed(form, x, buffer)
    if form.shuffle:
        return _placed(form, _with_shuffle(form, x, sides, constants, run_part), buffer)
    if form.pitches:
        return _placed(
            form, run_part(form._replace(pitches=(), first_channel=0), x, sides, constants), buffer
        )
    if form.pad:
        return run_part(form._replace(pad=()), functional.pad(x, form.pad), sides, constants)
    if form == (bare := form.bare()):
        weight, bias, *_ = *(each.to(x.dtype) for each in constants), None
        return torch.convolution(x, weight, bias, *form.geometry).contiguous(memory_format=form.format())
    y = run_part(bare, x, (), constants[: 1 + form.has_bias])
    vectors = [each.flatten() for each in constants[1 + form.has_bias :]]
    y = _take_steps(y, form.linear_steps()[form.has_bias :], vectors)
    return _from_residual_on(form, y, sides, vectors).contiguous(memory_format=form.format())


def new_tensor(like: Tensor, size: Sequence[Any], pitch: int) -> Tensor:
    """Returns one in nchw if the pitch is 0, and else with so many channels, last in memory."""
    if not pitch:
        return like.new_empty(size)
    item, *spatial = (pitch * math.prod(size[axis:]) for axis in range(2, len(size) + 1))
    return like.new_empty_strided((size[0], pitch, *size[2:]), (item, 1, *spatial))


def new_result(form: Form, like: Tensor, size: Sequence[Any]) -> Tensor:
    """Returns the whole of which an output of this size is a range."""
    return new_tensor(like, (*size[:2], size[2] + form.earlier_frames, *size[3:]), form.all_pitches()[1])


def activate(name: str, y: Tensor, vector: Tensor | None = None) -> Any:
    kind, _, number = name.partition(":")
    column = vector if vector is None else vector.to(y.dtype).reshape(-1, *[1] * (y.dim() - 2))
    return ACTIVATIONS[kind].in_pytorch(functional, y, float(number) if number else column)


def _placed(form: Form, y: Tensor, buffer: Tensor | None) -> Tensor:
    if buffer is None and not form.earlier_frames and form.all_pitches()[1] in (0, y.shape[1]):
        return y.movedim(1, -1).contiguous().movedim(-1, 1) if form.writes_last() else y.contiguous()
    buffer = new_result(form, y, y.shape) if buffer is None else buffer
    buffer[:, form.first_channel : form.first_channel + y.shape[1], form.earlier_frames :] = y
    return buffer


def _with_shuffle(form: Form, x: Tensor, sides: Tensors, constants: Tensors, run_part: Any) -> Tensor:
    """An activation that follows a residual has no vector of channels, and any other can come first."""
    early = form._replace(
        shuffle=(), residual=0.0, gate=False, late_residual=False, pitches=(), first_channel=0
    )
    early = early._replace(act=None, steps=tuple(form.linear_steps())) if form.residual else early
    y = functional.pixel_shuffle(run_part(early, x, (), constants[: early.constant_count()]), form.shuffle[0])
    late = form if form.residual else form._replace(act=None)
    return _from_residual_on(late, y, sides, constants[early.constant_count() :])


def _from_residual_on(form: Form, y: Tensor, sides: Tensors, vectors: Tensors) -> Tensor:
    y = (y.add(sides[0], alpha=form.residual) if form.residual else y).to(TORCH_DTYPES[form.dtype])
    y = activate(form.act, y, *vectors) if form.act else y
    y = y * sides[bool(form.residual)] if form.gate else y
    return y + sides[-1] if form.late_residual else y


def _channel_norm(x: Tensor, kind: str, epsilon: float) -> Tensor:
    if kind == "l2":
        return functional.normalize(x.float(), dim=1, eps=epsilon).to(x.dtype)
    norm: Any = functional.layer_norm if kind == "layer" else functional.rms_norm
    return norm(x.movedim(1, -1), x.shape[1:2], eps=epsilon).movedim(-1, 1)  # type: ignore[no-any-return]


def _front(form: Form, x: Tensor, modulation: Tensors, constants: Tensors) -> Tensor:
    y, steps, vectors = x, form.linear_steps(before=True), [each.flatten() for each in constants]
    if form.norm:
        is_affine = [step[:3] for step in steps[:2]] == [(op, form.dtype, True) for op in NORM_STEPS[2:]]
        gain, shift = vectors[:2] if is_affine else (None, None)
        y = torch.group_norm(x, form.norm[0], gain, shift, form.norm[1])
        del steps[: 2 * is_affine], vectors[: 2 * is_affine]
    y = _take_steps(_channel_norm(x, *form.channel_norm) if form.channel_norm else y, steps, vectors)
    for (op, _), tensor in zip(form.modulation, modulation, strict=True):
        y = getattr(y, op)(tensor.to(y.dtype))
    y = y.to(x.dtype)
    y = activate(form.in_act, y, *vectors) if form.in_act else y
    y = functional.interpolate(y, scale_factor=form.upsample) if form.upsample else y
    return y if form.pad_mode == "zeros" else functional.pad(y, form.pad, form.pad_mode)


def _take_steps(y: Tensor, steps: list[Step], vectors: list[Tensor]) -> Tensor:
    """Takes the vectors that they use out of the list."""
    while steps:
        op, dtype, _, number = steps[0]
        is_norm = [step[:3] for step in steps[:4]] == [(name, dtype, True) for name in NORM_STEPS]
        if is_norm and dtype in ("f32", DTYPES[y.dtype]):
            y = functional.batch_norm(y, *vectors[:4], eps=steps[1][3])  # type: ignore[misc, arg-type]
            del steps[:4], vectors[:4]
            continue
        value: Any = vectors.pop(0).view(-1, *[1] * (y.dim() - 2)) if dtype else number
        y = y / (value.float() + number).sqrt() if op == "divide_by_root" else getattr(y, op)(value)
        del steps[0]
    return y
