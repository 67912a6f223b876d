"""A convolution that autograd can differentiate. Eager code calls its parts, and a graph gets an op for each.

The parts take the weights in their own type. So under autocast, packing rounds the master weights, and their
gradient is never rounded to 16 bits.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convtune.pytorch.aten.state import is_differentiated_otherwise
from convtune.pytorch.running import ops
from convtune.pytorch.running.calls import TRANSFORMED
from convtune.pytorch.running.form import TORCH_DTYPES, Form
from convtune.pytorch.running.layer import Layer
from convtune.pytorch.running.owner import OWNERS
from convtune.pytorch.training.gradients import (
    Gradients,
    by_pytorch,
    new_input,
    new_weight_gradients,
    opposite_obstacle,
)

_AGAIN = "its gradients are differentiated again"


@functools.cache
def form_of(site: str) -> Form:
    return Form(*ops.parse(site)[2])


def parts_of(site: str) -> tuple[Layer, Gradients]:
    key, name, _ = ops.parse(site)
    given = OWNERS[key], name, form_of(site)
    return given[0].site(site, lambda: (Layer.of(*given), Gradients(*given)))


def _forward(x: Tensor, constants: Sequence[Tensor], site: str) -> Any:
    layer = parts_of(site)[0]
    layer.owner.stats_of(layer.name).uncaptured += 1
    return layer(x, (), constants)


def _data_gradient(dy: Tensor, weight: Tensor, size: Sequence[int], site: str) -> Any:
    return parts_of(site)[1].data(dy, weight, size)


def _weight_gradients(dy: Tensor, x: Tensor, weight: Tensor, site: str) -> list[Tensor]:
    return parts_of(site)[1].weights(dy, x, weight)


FORWARD = ops.define(
    "forward(Tensor input, Tensor[] constants, str site)",
    _forward,
    lambda x, _, site: new_input(form_of(site), x, form_of(site).output_size(x.shape)),
)
DATA_GRADIENT = ops.define(
    "data_gradient(Tensor gradient, Tensor weight, SymInt[] size, str site)",
    _data_gradient,
    lambda dy, _, size, site: new_input(form_of(site), dy, size),
)
WEIGHT_GRADIENTS = ops.define(
    "weight_gradients(Tensor gradient, Tensor input, Tensor weight, str site)",
    _weight_gradients,
    lambda dy, x, weight, site: new_weight_gradients(form_of(site), weight),
    result="Tensor[]",
)
ops.skip_dispatcher(FORWARD, _forward)
ops.skip_dispatcher(DATA_GRADIENT, _data_gradient)
ops.skip_dispatcher(WEIGHT_GRADIENTS, _weight_gradients)


def _is_watched() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


def _obstacle(dy: Any) -> str | None:
    if torch.is_grad_enabled():
        return _AGAIN
    is_special = dy._python_dispatch or dy._is_zerotensor() or torch._C._functorch.is_legacy_batchedtensor(dy)
    return TRANSFORMED if is_special or _is_watched() or is_differentiated_otherwise() else None


def _is_wanted(node: Any) -> bool:
    """`needs_input_grad` does not know which inputs a call of torch.autograd.grad has named."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # its answer for a leaf that was named
        return True


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, site: str, weight_to_save: Tensor | None, x: Tensor, *constants: Tensor) -> Any:
        ctx.save_for_backward(x, constants[0] if weight_to_save is None else weight_to_save)
        ctx.set_materialize_grads(False)
        ctx.site, ctx.form, ctx.is_traced = site, form_of(site), _is_watched()
        ctx.owner = OWNERS[ops.parse(site)[0]]  # the model may be gone before the backward pass
        return (FORWARD if ctx.is_traced else _forward)(x, constants, site)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> Any:
        site, form, wanted = ctx.site, ctx.form, ctx.needs_input_grad[2:]
        if dy is None:
            return (None,) * (2 + len(wanted))
        if not (is_traced := ctx.is_traced or torch.compiler.is_dynamo_compiling()):
            wanted = [_is_wanted(node) for node, _ in ctx.next_functions[-len(wanted) :]]
        with torch._C.DisableTorchFunction():
            (x, weight), wanted = ctx.saved_tensors, (*wanted, False)[:3]
            if cause := None if is_traced else _obstacle(dy):
                for name in itertools.compress(parts_of(site)[1].names, wanted):
                    ctx.owner.leave(name, cause, warns=cause == _AGAIN)
                return None, None, *by_pytorch(form, dy, x, weight, wanted)
            dy, dx, dw, db = dy.resolve_neg().contiguous(memory_format=form.format()), None, None, []
            weight = weight.to(TORCH_DTYPES[form.weight_dtype])
            if wanted[1]:
                run = WEIGHT_GRADIENTS if is_traced else _weight_gradients
                dw, *db = run(dy, x.contiguous(memory_format=form.format()), weight, site)
            elif wanted[2]:
                db = [dy.sum([0, *range(2, dy.dim())], dtype=torch.float32)]
            if wanted[0]:
                dx = (DATA_GRADIENT if is_traced else _data_gradient)(dy, weight, x.shape, site)
            return None, None, dx, dw, *([db[0] if wanted[2] else None] if form.has_bias else [])


def _site(x: Tensor, constants: Sequence[Tensor], geometry: Any, key: int, name: str) -> tuple[str, str]:
    """Returns it, or else why PyTorch must run the call."""
    # Symbolic sizes of the weights become guards.
    geometry = [[*map(int, each)] if isinstance(each, Sequence) else int(each) for each in geometry]
    geometry[3] = bool(geometry[3])
    if isinstance(form := opposite_obstacle(geometry) or ops.bare_form(x, constants, geometry), str):
        return "", form
    form = form._replace(weight_shape=tuple(map(int, form.weight_shape)), trains=True)
    return repr((key, name, tuple(form))), ""


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    """Takes the arguments of ops.convolution."""
    (key, name, *_), constants = ops.parse(rest[-1]), [weight] if bias is None else [weight, bias]
    owner, make = OWNERS[key], functools.partial(_site, x, constants, rest[:-1], key, name)
    is_watched = _is_watched()
    if is_differentiated_otherwise():
        site, cause = "", TRANSFORMED
    elif is_watched:
        site, cause = make()
    else:
        site, cause = owner.site((name, ops.kind_of_call(x, constants, rest[:-1]), _site), make)
    if cause:
        output = torch.convolution(*ops.in_compute_type(x, weight, bias), *rest[:-1])
        owner.leave(name, cause)
        return output
    x, constants = x.to(ops.compute_type(x)).resolve_neg(), [each.resolve_neg() for each in constants]
    if is_watched:  # a compiler can merge this copy into what makes the input
        x = x.contiguous(memory_format=form_of(site).format())
    # A checkpoint may run the layer again out of our reach, and then wants the tensors that PyTorch saves.
    is_hooked = not is_watched and torch._C._autograd._top_saved_tensors_default_hooks(False)
    weight_to_save = constants[0].to(x.dtype) if is_hooked and weight.dtype != x.dtype else None
    y = _Convolution.apply(site, weight_to_save, x, *constants)  # type: ignore[no-untyped-call]
    if owner.watch:
        parts_of(site)[1].tell(owner.watch, x, (x.requires_grad, weight.requires_grad))
    return y


CONVOLUTION = ops.define_composite(f"differentiable_convolution{ops.CONVOLUTION_ARGUMENTS}", convolution)
