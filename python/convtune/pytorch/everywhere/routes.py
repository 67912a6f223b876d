"""For one kind of call of an overridden op: a function that does only what each such call must."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from convtune.pytorch.aten.state import PASSING_ON, flags, is_capturing
from convtune.pytorch.everywhere.learner import Learner
from convtune.pytorch.running.form import Form, Ints, per_axis
from convtune.pytorch.running.layer import Layer
from convtune.pytorch.running.ops import bare_form
from convtune.pytorch.running.owner import IN_CAPTURE, Use
from convtune.pytorch.training.gradients import Gradients, opposite_obstacle

Route = Callable[..., Any]  # takes the dispatcher's keys, and the op's arguments

_EMPTY, _REFUSED = "it is empty", "its arguments do not fit each other"
_NO_CUDNN = "torch.backends.cudnn.enabled is off"
_TRACED = "it was traced under stricter settings for TF32 or determinism than hold now"


def forward(learner: Learner, by_pytorch: Route, x: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Route:
    geometry, (_, deterministic, has_cudnn, tf32) = rest[:6], rest[6:]
    owner, name = learner.owner, _name(weight, geometry)
    allows_tf32, is_deterministic = settings = flags(x.device)
    form = _form(x, [weight] if bias is None else [weight, bias], geometry) if has_cudnn else _NO_CUDNN
    if (deterministic and not is_deterministic) or (allows_tf32 and not tf32 and x.dtype == torch.float32):
        form = _TRACED
    if isinstance(form, str):
        return _passed_on(learner, by_pytorch, [(name, form)])
    if cause := _causes(learner, [Use(name, form, tuple(x.shape), x.device)])[0]:
        return _passed_on(learner, by_pytorch, [(name, cause)])
    layer, stats, has_bias = Layer.of(owner, name, form), owner.stats_of(name), form.has_bias
    (strides,) = _pytorchs_strides(x, weight, form, form.output_size(x.shape))

    def route(keys: Any, x: Tensor, weight: Tensor, bias: Any, *_: Any) -> Any:
        stats.uncaptured += 1
        y = layer(x, (), (weight, bias) if has_bias else (weight,), None, None, 0, settings)
        return y if y.stride() == strides else _with_strides(y, strides)

    return route


def backward(learner: Learner, by_pytorch: Route, dy: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Route:
    geometry, wanted = rest[1:7], rest[7]
    name = _name(weight, geometry)
    form = _form(x, [weight], geometry)
    if not isinstance(form, str):
        fits = (dy.shape, dy.dtype, dy.device) == (form.output_size(x.shape), x.dtype, x.device)
        form = (opposite_obstacle(form.geometry) or form) if fits else _REFUSED
    if isinstance(form, str):
        names = itertools.compress(Gradients.names_of(name), wanted)
        return _passed_on(learner, by_pytorch, [(each, form) for each in names])
    result = torch.empty_like(weight, device="meta", memory_format=_weight_gradients_format(form, x, dy))
    results = [result, *[dy] * wanted[2]]
    of_weights = Form.of(x.dtype, form.channels_last, results, form.geometry)._replace(trains=True)
    data, weights = (Gradients(learner.owner, name, each) for each in (form, of_weights))
    both = data.uses(x.shape, x.device)[0], weights.uses(x.shape, x.device)[1]
    uses = [*itertools.compress(both, wanted)]
    left = {use.name: cause for use, cause in zip(uses, _causes(learner, uses)) if cause}
    makes_dx, makes_dw = (use in uses and use.name not in left for use in both)
    pass_on = _passed_on(learner, by_pytorch, [*left.items()])
    if not (makes_dx or makes_dw):
        return pass_on
    others = [wanted[0] and not makes_dx, wanted[1] and not makes_dw, wanted[2] and not makes_dw]
    opposite, format, has_others = data.opposite(x.shape), form.format(), any(others)
    dx_strides, dw_strides = _pytorchs_strides(x, weight, form, x.shape, weight.shape)
    dw_strides = result.stride() if x.dim() > 3 else dw_strides

    def route(keys: Any, dy: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
        dy = dy.contiguous(memory_format=format)
        dx, dw, db = pass_on(keys, dy, x, weight, *rest[:-1], others) if has_others else (None, None, None)
        if makes_dx:
            dx = _with_strides(opposite(dy, (), (weight,)), dx_strides)
        if makes_dw:
            dw, db, *_ = *weights.weights(dy, x.contiguous(memory_format=format), weight), None
            dw = _with_strides(dw, dw_strides)
        return dx, dw, db

    return route


def _name(weight: Tensor, geometry: Any) -> str:
    return f"{'deconv' if geometry[3] else 'conv'} {'x'.join(map(str, weight.shape))}"


def _form(x: Tensor, constants: list[Tensor], geometry: Any) -> Form | str:
    if not torch.backends.cudnn.enabled:  # a winner may be one of its engines
        return _NO_CUDNN
    if not (x.numel() and constants[0].numel()):
        return _EMPTY
    geometry = [each if isinstance(each, int) else per_axis(each, x.dim() - 2) for each in geometry]
    try:
        form = bare_form(x, constants, geometry)
    except RuntimeError:  # PyTorch's kernel will say why
        return _REFUSED
    # The weights are packed in each call, so kernels rank with that, as in training.
    return form if isinstance(form, str) else form._replace(trains=True)


def _causes(learner: Learner, uses: list[Use]) -> Sequence[str | None]:
    if is_capturing():
        return [IN_CAPTURE for _ in uses]
    if not all(use.specs() for use in uses):
        return ["it is beyond the limits of a spec" for _ in uses]
    return learner.causes(uses)


def _passed_on(learner: Learner, by_pytorch: Route, causes: list[tuple[str, str]]) -> Route:
    def route(keys: Any, *arguments: Any) -> Any:
        with PASSING_ON:
            result = by_pytorch(keys, *arguments)  # first, since it may refuse
        for name, cause in causes:
            learner.owner.leave(name, cause, warns=cause != _EMPTY)
        return result

    return route


def _weight_gradients_format(form: Form, x: Tensor, dy: Tensor) -> torch.memory_format:
    """It is that of the other tensors, not of the weights. cuDNN reads it off strides that may suit both."""
    if not (x.is_cuda and form.channels_last):
        return form.format()
    of_input = suggest_memory_format(x.contiguous(memory_format=form.format()))
    return suggest_memory_format(dy.contiguous()) if of_input == torch.contiguous_format else of_input


def _pytorchs_strides(x: Tensor, weight: Tensor, form: Form, *sizes: Sequence[int]) -> list[Ints]:
    """Even those of axes of one element count, since later ops tell the memory format by them."""
    if x.dim() > 3:
        return [torch.empty(size, device="meta", memory_format=form.format()).stride() for size in sizes]
    # PyTorch makes a 1D layer an image of one row, whose format the weights may decide.
    backend = torch._C._select_conv_backend(x, weight, None, *form.geometry)
    format = torch._C._conv_determine_backend_memory_format(
        x.contiguous().unsqueeze(2), weight.unsqueeze(2), backend
    )
    images = (torch.empty(n, c, 1, row, device="meta", memory_format=format) for n, c, row in sizes)
    return [each.squeeze(2).stride() for each in images]


def _with_strides(result: Tensor, strides: Ints) -> Tensor:
    if result.stride() == strides:
        return result
    if all(n == 1 or a == b for n, a, b in zip(result.shape, result.stride(), strides)):
        return result.as_strided_(result.shape, strides)
    return result.new_empty_strided(result.shape, strides).copy_(result)
