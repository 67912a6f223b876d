"""Runs a method of an optimized model as a graph, where one was captured for the call."""

import contextlib
import inspect
import itertools
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch import Tensor, fx, nn
from torch._C._dynamo.eval_frame import reset_code
from torch.fx.experimental import _config as shape_config
from torch.utils._pytree import tree_flatten

from convtune.pytorch import eager_graph, strides
from convtune.pytorch.aten.state import is_capturing
from convtune.pytorch.interception import is_transformed, tracing_for
from convtune.pytorch.running.owner import Owner

MISS = object()

# By default the guards miss a hook that is added later, and a failure would not be ours to handle.
_SETTINGS = {"skip_nnmodule_hook_guards": False, "suppress_errors": False, "recompile_limit": 64}
# Numbers and NumPy would otherwise become tensor ops, which round differently and cost launches.
_SETTINGS |= {"specialize_int": True, "specialize_float": True, "trace_numpy": False}
_CONSTANT_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__code__", "__func__", "__mro__")
_MOST_IN_VAIN = 2  # captures in a row that served one call each, as when the model counts its calls
_KEEPS_CHANGING = (
    "has changed before each of three calls, or the strides of its inputs have, "
    "so it is not captured again until optimize"
)
_LONGEST_GUARD = 500  # characters
_serials = itertools.count()
_lock = threading.RLock()  # the settings are the whole process's


def own_copy(function: Any) -> Any:
    """Dynamo keeps graphs and counts recompiles by code object, and remembers sizes by name."""
    code = function.__code__.replace(co_name=f"{function.__name__}_{next(_serials)}")
    return types.FunctionType(code, function.__globals__, closure=function.__closure__)


@contextlib.contextmanager
def _settings() -> Iterator[None]:
    with (
        torch._dynamo.config.patch(_SETTINGS),
        shape_config.patch(use_duck_shape=False),  # type: ignore[attr-defined]
        strides.like_eager(),
        # It would skip the guards on a closure's variables, which change without a word to any dict.
        mock.patch("torch._dynamo.guards.dunder_attrs_assumed_constants", _CONSTANT_ATTRIBUTES),
        # Dynamo only warns where it departs from the code, as in passing over an lru_cache.
        mock.patch("torch._dynamo.utils.warn_once", side_effect=NotImplementedError("it calls a cache")),
    ):
        yield


def _invoke(call: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
    return call(module, *args, **kwargs) if torch.compiler.is_dynamo_compiling() else MISS


def _backend(module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    """Dynamo keeps a backend for good, so it must not hold a model."""
    run = eager_graph.compiled(module, inputs, tracing_for.get().owner.key, tracing_for.get().name)
    tracing_for.set(None)
    return run


def is_one_item(tensor: Tensor) -> bool:
    return tensor.dim() > 1 and len(tensor) == 1


class Capture:
    """The graphs of one method. Their sizes are symbols, as far as the model's code allows."""

    def __init__(self, owner: Owner, name: str, serves_batches: bool = False) -> None:
        self.owner, self.name, self._function = owner, name, own_copy(_invoke)
        self.serves_batches = serves_batches  # beside single items, with a graph for each
        self.failure, self.is_dynamic = "", True  # the first says why the latest capture failed
        self._run_if_captured = torch._dynamo.run(self._function)
        self.tried: dict[object, dict[object, bool]] = {}  # by kind of call and sizes: whether it worked
        self._in_vain, self._kinds = 0, dict[nn.Module, type]()
        self._classes: list[Any] = []  # their methods then, and their members now

    def __reduce__(self) -> tuple[Any, ...]:
        return Capture, (self.owner, self.name, self.serves_batches)

    def __call__(self, call: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
        """Returns MISS if the method must run as it is written."""
        if is_transformed():
            return MISS
        try:
            is_patched = not all(methods <= members for methods, members in self._classes)
            if is_patched or [*map(type, self._kinds)] != [*self._kinds.values()]:
                raise strides.UnfitGraph("a class has been patched or swapped, which Dynamo's guards miss")
            if (result := self._run_if_captured(call, module, args, kwargs)) is not MISS:
                self._in_vain = 0
                return result
        except strides.UnfitGraph:
            self._classes, self._kinds = [], {}
            reset_code(self._function.__code__)
        leaves, structure = tree_flatten((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        kind: tuple[Any, ...] = module.training, torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        kind += torch._C._is_any_autocast_enabled(), structure
        kind += tuple(each if type(each) is bool else type(each) for each in leaves)
        kind += tuple((each.dtype, each.device, each.dim(), each.is_inference()) for each in tensors)
        sizes = *(each.shape for each in tensors), *(each for each in leaves if isinstance(each, int | float))
        # Only an example's size may wait for a capture. If this size had a graph, the model has changed.
        kind = repr(kind), any(map(is_one_item, tensors))
        tried = self.tried.get(kind) or (
            {} if self.serves_batches else self.tried.get((kind[0], not kind[1]), {})
        )
        if tried and not tried.get(sizes, not self.owner.options):
            return MISS
        if self._in_vain >= _MOST_IN_VAIN:
            self.owner.warn_once("changes", f"{self.name or 'the model'} {_KEEPS_CHANGING}")
            return MISS
        # Gradients and subclasses are left to the model's own code, where they behave as ever.
        inputs = itertools.chain(tensors, module.parameters())
        trains = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
        if trains or is_capturing() or any(type(each) not in (Tensor, nn.Parameter) for each in tensors):
            return MISS
        if sizes in tried:  # the other graphs are out of date too
            self._in_vain, self.tried = self._in_vain + 1, {kind: tried}
        with _lock, _settings():
            result = self._capture(call, module, args, kwargs)
        # Only now, since Dynamo itself patches nn.Module.
        self._kinds = {each: type(each) for each in module.modules()}
        members = [vars(base).items() for base in {k for each in self._kinds.values() for k in each.__mro__}]
        self._classes = [({k: v for k, v in each if inspect.isfunction(v)}.items(), each) for each in members]
        self.tried.setdefault(kind, {})[sizes] = result is not MISS
        return result

    def check_symbols(self) -> None:
        """Where padding depends on the size, each symbolic size is longer than the last, for minutes."""
        guards = torch._guards.TracingContext.get().fake_mode.shape_env.guards  # type: ignore[union-attr]
        if any(len(str(each.expr)) > _LONGEST_GUARD for each in guards[-8:]):
            self.is_dynamic = False
            raise OverflowError("its symbolic sizes are too long")

    def _capture(self, *arguments: Any) -> Any:
        tracing_for.set(self)
        dynamic = self.is_dynamic
        try:
            compiled = torch.compile(self._function, backend=_backend, fullgraph=True, dynamic=dynamic)
            return compiled(*arguments)
        except Exception as error:
            if dynamic != self.is_dynamic:
                return self._capture(*arguments)
            if isinstance(error, strides.UnfitGraph):
                reset_code(self._function.__code__)
            elif not tracing_for.get() and not isinstance(error, torch._dynamo.exc.TorchDynamoException):
                raise  # the graph has run, and failed as the model's own code would have
            cause = getattr(error, "inner_exception", error)  # Dynamo wraps what our backend raises
            self.failure = str(cause).strip().partition("\n")[0] or type(cause).__name__
            return MISS
        finally:
            tracing_for.set(None)
