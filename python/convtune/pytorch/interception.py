"""Catches the convolutions that a module of an optimized model calls, and no others of the process."""

from contextvars import ContextVar
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.torch_function import TorchFunctionModeStackVariable
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from convtune.pytorch import inductor
from convtune.pytorch.aten.state import is_differentiated_otherwise, never_compile
from convtune.pytorch.running import ops
from convtune.pytorch.running.calls import (
    CONVOLUTIONS,
    TRANSFORMED,
    as_convolution,
    by_name,
    needs_gradients,
    obstacle,
)
from convtune.pytorch.running.owner import OWNERS
from convtune.pytorch.running.shortcuts import Shortcut
from convtune.pytorch.training import autograd

_PLAIN = Tensor, nn.Parameter
tracing_for = ContextVar[Any]("tracing_for", default=None)  # a Capture of ours, while Dynamo traces for it
while_tracing: Any = torch.compiler.assume_constant_result


@while_tracing  # type: ignore[untyped-decorator]
def needs_marks() -> bool:
    """Our own capture takes every convolution anyway, and exports get PyTorch's own ops."""
    if capture := tracing_for.get():
        capture.check_symbols()
    if capture or torch.compiler._is_exporting_flag:
        return False
    # Inside a checkpoint, Dynamo takes a graph's first mode for a side effect, though it is left again.
    translator = InstructionTranslator.current_tx()
    with mock.patch.object(translator.output.side_effects, "check_allowed_side_effect"):
        TorchFunctionModeStackVariable.register_mutation(translator)
    return True


_mark = while_tracing(lambda key: inductor.mark(OWNERS[key]))
_leave_compiled = while_tracing(lambda key, cause: OWNERS[key].leave("compiled graph", cause))


def is_transformed() -> bool:
    """True where something watches or transforms PyTorch's ops, and would not understand ours."""
    modes = map(torch._C._get_function_stack_at, range(depth := torch._C._len_torch_function_stack()))
    return bool(
        is_differentiated_otherwise()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
        or torch.fx._symbolic_trace._is_fx_tracing_flag
        or (depth and not all(isinstance(mode, Interception | DeviceContext) for mode in modes))
    )


class Interception(TorchFunctionMode):
    """In eager code it runs a tuned kernel. Under the user's torch.compile it leaves a mark for the pass."""

    def __init__(self, key: int, name: str) -> None:
        self.key, self.name = key, name

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in CONVOLUTIONS:
            return func(*args, **kwargs)
        given = by_name(func, args, kwargs)
        subclasses = [kind for kind in types if kind not in _PLAIN]
        if torch.compiler.is_dynamo_compiling():
            cause = TRANSFORMED if subclasses or torch._C._are_functorch_transforms_active() else None
            if cause := cause or obstacle(func, given):
                _leave_compiled(self.key, cause)
                return func(*args, **kwargs)
            convolve = autograd.CONVOLUTION if needs_gradients(given) else _marked
            return as_convolution(func, given, convolve, _mark(self.key))
        if is_transformed() or not all(issubclass(kind, Tensor) for kind in subclasses):
            OWNERS[self.key].stats_of(self.name).pytorch[TRANSFORMED] += 1
            return func(*args, **kwargs)
        if subclasses:
            with self:  # the subclass does its own work, and then calls the function as for plain tensors
                result = subclasses[0].__torch_function__(func, types, args, kwargs)
            return func(*args, **kwargs) if result is NotImplemented else result
        with torch._C.DisableTorchFunction():
            if route := (shortcut := Shortcut(OWNERS[self.key], self.name, func, given)).route():
                return route(*shortcut.operands)
            is_wrapped = any(getattr(each, "_python_dispatch", False) for each in given.values())
            if cause := "a tensor's class computes for itself" if is_wrapped else obstacle(func, given):
                result = func(*args, **kwargs)
                OWNERS[self.key].leave(self.name, cause)
                return result
            trains = needs_gradients(given) and not torch.is_inference_mode_enabled()
            convolve = shortcut.noting(autograd.route_of if trains else ops.route_of)
            return as_convolution(func, given, convolve, repr((self.key, self.name)))


never_compile(Interception.__torch_function__)


def _marked(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    return ops.CONVOLUTION(*ops.in_compute_type(x, weight, bias), *rest)
