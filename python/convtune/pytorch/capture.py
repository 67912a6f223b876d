"""Runs a method of an optimized model as a graph, where one was captured for the call."""

import itertools
import threading
import types
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo
from torch import Tensor, fx, nn
from torch.fx.experimental import _config as shape_config
from torch.utils._pytree import tree_flatten

from convtune.pytorch import eager_graph
from convtune.pytorch.interception import is_transformed, this_thread
from convtune.pytorch.owner import Owner, is_capturing

MISS = object()

# By default the guards miss a hook that is added later, and new strides of a parameter.
_SETTINGS = {"skip_nnmodule_hook_guards": False, "skip_tensor_guards_with_matching_dict_tags": False}
# Numbers and NumPy would otherwise become tensor ops, which round differently and cost launches.
_SETTINGS |= {"specialize_int": True, "specialize_float": True, "trace_numpy": False}
_SETTINGS |= {"suppress_errors": False}  # a failure is ours to handle
_MOST_IN_VAIN = 2  # captures in a row that served one call each, as when the model counts its calls
_serials = itertools.count()
_lock = threading.RLock()  # the settings are the whole process's


def own_copy(function: Any) -> Any:
    """Dynamo keeps graphs and counts recompiles by code object, and remembers sizes by name."""
    code = function.__code__.replace(co_name=f"{function.__name__}_{next(_serials)}")
    return types.FunctionType(code, function.__globals__, closure=function.__closure__)


def _invoke(call: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
    return call(module, *args, **kwargs) if torch.compiler.is_dynamo_compiling() else MISS


def _backend(module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    """Dynamo keeps a backend for good, so it must not hold a model."""
    run = eager_graph.compiled(module, inputs, this_thread.capture.owner, this_thread.capture.name)
    this_thread.capture = None
    return run


class Capture:
    """The graphs of one method. Their sizes are symbols, as far as the model's code allows."""

    def __init__(self, owner: Owner, name: str) -> None:
        self.owner, self.name, self._function = owner, name, own_copy(_invoke)
        self.failure = ""  # why the latest capture failed
        self._run_if_captured = torch._dynamo.run(self._function)
        self._tried: dict[object, dict[object, bool]] = {}  # by kind of call and sizes: whether it worked
        self._in_vain = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Capture, (self.owner, self.name)

    def __call__(self, call: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
        """Returns MISS if the method must run as it is written."""
        if is_transformed():
            return MISS
        if (result := self._run_if_captured(call, module, args, kwargs)) is not MISS:
            self._in_vain = 0
            return result
        leaves, structure = tree_flatten((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        kind: tuple[Any, ...] = module.training, torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        kind += torch._C._is_any_autocast_enabled(), structure
        kind += tuple(each if type(each) is bool else type(each) for each in leaves)
        kind += tuple((each.dtype, each.device, each.dim(), each.is_inference()) for each in tensors)
        sizes = *(each.shape for each in tensors), *(each for each in leaves if isinstance(each, int | float))
        # Only an example's size may wait for a capture. If this size had a graph, the model has changed.
        tried = self._tried.get(kind := (repr(kind),), {})
        if (tried and not tried.get(sizes, not self.owner.options)) or self._in_vain >= _MOST_IN_VAIN:
            return MISS
        # Gradients and subclasses are left to the model's own code, where they behave as ever.
        inputs = itertools.chain(tensors, module.parameters())
        trains = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
        if trains or is_capturing() or any(type(each) not in (Tensor, nn.Parameter) for each in tensors):
            return MISS
        self._in_vain += sizes in tried
        with _lock, torch._dynamo.config.patch(_SETTINGS), shape_config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            result = self._capture(call, module, args, kwargs)
        self._tried.setdefault(kind, {})[sizes] = result is not MISS
        return result

    def _capture(self, *arguments: Any) -> Any:
        this_thread.capture = self
        try:
            return torch.compile(self._function, backend=_backend, fullgraph=True, dynamic=True)(*arguments)
        except Exception as error:
            if isinstance(error, eager_graph.OtherStrides):
                torch._C._dynamo.eval_frame.reset_code(self._function.__code__)
            elif not this_thread.capture and not isinstance(error, torch._dynamo.exc.TorchDynamoException):
                raise  # the graph has run, and failed as the model's own code would have
            self.failure = str(error).strip().partition("\n")[0] or type(error).__name__
            return MISS
        finally:
            this_thread.capture = None
