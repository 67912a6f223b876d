"""A Form by PyTorch's ops."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convtune._matcher.activations import ACTIVATIONS
from convtune._matcher.match import NORM_STEPS
from convtune.pytorch.form import DTYPES, Form, Step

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
    if form.pitches:
        y = run_part(form._replace(pitches=(), first_channel=0), x, sides, constants)
        buffer = new_tensor(y, y.shape, form.pitches[1]) if buffer is None else buffer
        buffer.narrow(1, form.first_channel, y.shape[1]).copy_(y)
        return buffer  # type: ignore[no-any-return]
    if form.pad:
        return run_part(form._replace(pad=()), functional.pad(x, form.pad), sides, constants)
    if form == (bare := form.bare()):
        weight, bias, *_ = *(each.to(x.dtype) for each in constants), None
        return torch.convolution(x, weight, bias, *form.geometry).contiguous(memory_format=form.format())
    y = run_part(bare, x, (), constants[: 1 + form.has_bias])
    vectors = [each.flatten() for each in constants[1 + form.has_bias :]]
    y = _take_steps(y, form.linear_steps()[form.has_bias :], vectors)
    y = (y.add(sides[0], alpha=form.residual) if form.residual else y).to(x.dtype)
    y = activate(form.act, y, *vectors) if form.act else y
    y = y * sides[bool(form.residual)] if form.gate else y
    return (y + sides[-1] if form.late_residual else y).contiguous(memory_format=form.format())


def new_tensor(like: Tensor, size: Sequence[Any], pitch: int) -> Tensor:
    """Returns one in nchw if the pitch is 0, and else with so many channels, last in memory."""
    return like.new_empty(size[0], *size[2:], pitch).movedim(-1, 1) if pitch else like.new_empty(size)


def activate(name: str, y: Tensor, vector: Tensor | None = None) -> Any:
    kind, _, number = name.partition(":")
    column = vector if vector is None else vector.to(y.dtype).reshape(-1, *[1] * (y.dim() - 2))
    return ACTIVATIONS[kind].in_pytorch(functional, y, float(number) if number else column)


def _front(form: Form, x: Tensor, modulation: Tensors, constants: Tensors) -> Tensor:
    y, steps, vectors = x, form.linear_steps(before=True), [each.flatten() for each in constants]
    if form.norm:
        is_affine = [step[:3] for step in steps[:2]] == [(op, form.dtype, True) for op in NORM_STEPS[2:]]
        gain, shift = vectors[:2] if is_affine else (None, None)
        y = torch.group_norm(x, form.norm[0], gain, shift, form.norm[1])
        del steps[: 2 * is_affine], vectors[: 2 * is_affine]
    y = _take_steps(y, steps, vectors)
    for (op, _), tensor in zip(form.modulation, modulation, strict=True):
        y = getattr(y, op)(tensor)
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
