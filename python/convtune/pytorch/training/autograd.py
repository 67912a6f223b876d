"""A convolution that autograd can differentiate. Eager code calls its parts, and a graph gets an op for each.

Under autocast, the layer and the gradient of its input take a rounded copy of the weights, as PyTorch's do.
The gradient of the master weights goes to them directly, and so is never rounded to 16 bits.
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
from convtune.pytorch.running.form import Form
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


class Parts:
    def __init__(self, site: str) -> None:
        key, name, _ = ops.parse(site)
        self.site, self.form, self.owner = site, form_of(site), OWNERS[key]
        self.layer = Layer.of(self.owner, name, self.form._replace(weight_dtype=self.form.dtype))
        self.gradients = Gradients(self.owner, name, self.form)
        self.stats, self.format = self.owner.stats_of(name), self.form.format()

    def forward(self, x: Tensor, constants: Sequence[Tensor]) -> Any:
        self.stats.uncaptured += 1
        return self.layer(x, (), constants)


def parts_of(site: str) -> Parts:
    sites = OWNERS[ops.parse(site)[0]].sites
    return sites.get(site) or sites.setdefault(site, Parts(site))  # type: ignore[no-any-return]


def _forward(x: Tensor, constants: Sequence[Tensor], site: str) -> Any:
    return parts_of(site).forward(x, constants)


def _data_gradient(dy: Tensor, weight: Tensor, size: Sequence[int], site: str) -> Any:
    return parts_of(site).gradients.data(dy, weight, size)


def _weight_gradients(dy: Tensor, x: Tensor, weight: Tensor, site: str) -> list[Tensor]:
    return parts_of(site).gradients.weights(dy, x, weight)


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
    def forward(ctx: Any, parts: Parts, rounded: Tensor | None, x: Tensor, *constants: Tensor) -> Any:
        constants = constants if rounded is None else (rounded, *constants[1:])
        ctx.save_for_backward(x, constants[0])
        ctx.set_materialize_grads(False)
        ctx.parts, ctx.is_traced = parts, _is_watched()
        return FORWARD(x, constants, parts.site) if ctx.is_traced else parts.forward(x, constants)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> Any:
        parts, wanted = ctx.parts, ctx.needs_input_grad[2:]
        if dy is None:
            return (None,) * (2 + len(wanted))
        if not (is_traced := ctx.is_traced or torch.compiler.is_dynamo_compiling()):
            wanted = [_is_wanted(node) for node, _ in ctx.next_functions[-len(wanted) :]]
        with torch._C.DisableTorchFunction():
            (x, weight), wanted, own = ctx.saved_tensors, (*wanted, False)[:3], parts.gradients
            if cause := None if is_traced else _obstacle(dy):
                for name in itertools.compress(own.names, wanted):
                    parts.owner.leave(name, cause, warns=cause == _AGAIN)
                return None, None, *by_pytorch(parts.form, dy, x, weight, wanted)
            dy, dx, dw, db = dy.resolve_neg().contiguous(memory_format=parts.format), None, None, []
            if wanted[1]:
                given = dy, x.contiguous(memory_format=parts.format), weight
                dw, *db = WEIGHT_GRADIENTS(*given, parts.site) if is_traced else own.weights(*given)
            elif wanted[2]:
                db = [dy.sum([0, *range(2, dy.dim())], dtype=torch.float32)]
            if wanted[0]:
                given = dy, weight, x.shape
                dx = DATA_GRADIENT(*given, parts.site) if is_traced else own.data(*given)
            return None, None, dx, dw, *([db[0] if wanted[2] else None] if parts.form.has_bias else [])


def _site(x: Tensor, constants: Sequence[Tensor], geometry: Any, key: int, name: str) -> tuple[str, str]:
    """Returns it, or else why PyTorch must run the call."""
    # Symbolic sizes of the weights become guards.
    geometry = [[*map(int, each)] if isinstance(each, Sequence) else int(each) for each in geometry]
    geometry[3] = bool(geometry[3])
    if isinstance(form := opposite_obstacle(geometry) or ops.bare_form(x, constants, geometry), str):
        return "", form
    form = form._replace(weight_shape=tuple(map(int, form.weight_shape)), trains=True)
    return repr((key, name, tuple(form))), ""


def route_of(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> ops.Route:
    """Like ops.route_of."""
    (key, name, *_), constants = ops.parse(rest[-1]), [weight] if bias is None else [weight, bias]
    owner, make = OWNERS[key], functools.partial(_site, x, constants, rest[:-1], key, name)
    is_watched = _is_watched()
    if is_differentiated_otherwise():
        site, cause = "", TRANSFORMED
    elif is_watched:
        site, cause = make()
    else:
        site, cause = owner.site((name, ops.kind_of_call(x, constants, rest[:-1]), _site), make)

    def pass_on(*operands: Tensor | None) -> Tensor:
        output = torch.convolution(*ops.in_compute_type(*operands), *rest[:-1])
        owner.leave(name, cause)
        return output

    if cause:
        return pass_on
    parts, prepared = parts_of(site), ops.preparation(x, constants)

    def route(*operands: Tensor | None) -> Any:
        x, weight, *bias = prepared(*operands)
        if is_watched:  # a compiler can merge this copy into what makes the input
            x = x.contiguous(memory_format=parts.format)
        rounded = weight.to(x.dtype) if weight.dtype != x.dtype else None
        y = _Convolution.apply(parts, rounded, x, weight, *bias)  # type: ignore[no-untyped-call]
        if owner.watch:
            parts.gradients.tell(owner.watch, x, (x.requires_grad, weight.requires_grad))
        return y

    return route


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    """Takes the arguments of ops.convolution."""
    return route_of(x, weight, bias, *rest)(x, weight, bias)


CONVOLUTION = ops.define_composite(f"differentiable_convolution{ops.CONVOLUTION_ARGUMENTS}", convolution)
