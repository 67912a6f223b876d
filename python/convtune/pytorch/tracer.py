"""One call of a module's forward method as a graph, with guards that say when the graph stands for it."""

import functools
import inspect
import itertools
import types
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.nn.utils.weight_norm import WeightNorm
from torch.overrides import TorchFunctionMode

from convtune.pytorch import nodes
from convtune.pytorch.codegen import Function, Guards
from convtune.pytorch.purity import Inspector, Untraceable, is_plain
from convtune.pytorch.stand_ins import UNKNOWN_TEXT, Shadow, Value

MARK = "_convtune"  # the attribute of a module whose forward method we have replaced

# PyTorch's own modules are called as they are, but for these.
_TRACED_THROUGH = (
    *(nn.modules.conv._ConvNd, nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd),
    *(nn.Sequential, nn.Identity, nn.modules.padding._ConstantPadNd, nn.GroupNorm, nn.LayerNorm),
    *(nn.ReLU, nn.Hardtanh, nn.LeakyReLU, nn.PReLU, nn.SiLU, nn.GELU, nn.Tanh, nn.Sigmoid),
    *(nn.Hardswish, nn.Hardsigmoid),
    *(nn.utils.parametrize.ParametrizationList, nn.utils.parametrizations._WeightNorm),
)
_DROPOUTS = {"dropout", "dropout1d", "dropout2d", "dropout3d"}
_ABSENT = object()


@dataclass
class Trace:
    graph: fx.Graph
    modules: dict[str, str]  # the names in the model of m0, m1, ...
    method: Function  # what was traced
    bind: Function  # see Guards.binder
    caller: Function | None = None  # if `method` is a piece: the forward method in pieces
    skips_numbers: bool = False  # the examples also gave this piece other things than tensors


class _CalleeUntraceable(Exception):
    def __init__(self, module: nn.Module) -> None:
        self.module = module


def trace(
    method: Function,
    module: nn.Module,
    args: Any,
    kwargs: Any,
    names: Mapping[nn.Module, str],
    called: Collection[nn.Module],
) -> Trace:
    """Raises Untraceable. A submodule that is in `called` or cannot be traced is one call in the graph."""
    opaque = set(called)
    while True:
        try:
            return Tracer(names, opaque).trace(method, module, args, kwargs)
        except _CalleeUntraceable as failure:
            opaque.add(failure.module)
        except Untraceable:
            raise
        except Exception as error:  # any code may fail on a stand-in
            raise Untraceable(f"needs real tensors ({type(error).__name__}: {error})") from error


def _is_pytorchs(module: nn.Module) -> bool:
    return type(module).__module__.startswith(("torch.nn.", "torch.ao."))


def weight_norms(module: nn.Module) -> list[WeightNorm]:
    return [hook for hook in module._forward_pre_hooks.values() if type(hook) is WeightNorm]


def _is_called_plainly(module: nn.Module) -> bool:
    """True if calling it does nothing but run its class's forward method, after any weight norm."""
    return (
        type(module).__call__ is nn.Module.__call__
        and module._compiled_call_impl is None
        and ("forward" not in vars(module) or MARK in vars(module))
        and len(module._forward_pre_hooks) == len(weight_norms(module))
        and not (module._forward_hooks or module._backward_hooks or module._backward_pre_hooks)
    )


def _holds_mutable(values: tuple[Any, ...]) -> bool:
    mutable = (list, dict, immutable_list, immutable_dict)  # the last two stand for the caller's own
    return any(type(each) in mutable or (type(each) is tuple and _holds_mutable(each)) for each in values)


class Tracer(TorchFunctionMode):
    def __init__(self, names: Mapping[nn.Module, str], opaque: set[nn.Module]) -> None:
        self._names = names
        self._opaque = opaque
        self._graph = fx.Graph()
        self._guards = Guards()
        self.inspector = Inspector(self._guards)
        self._keys: dict[nn.Module, str] = {}
        self._shadows: dict[nn.Module, Shadow] = {}
        self._normed_weights: dict[tuple[nn.Module, str], Value] = {}
        self._unwatched: set[nn.Module] = set()  # code outside the graph may have set their attributes by now
        self.texts_at_large = 0  # the formatted Values that no assertion has taken
        self._inputs: list[str] = []
        self._calls = itertools.count()
        self._stack: list[tuple[str, int]] = []  # the modules being run, each with the number of its call

    def trace(self, method: Function, module: nn.Module, args: Any, kwargs: Any) -> Trace:
        if not isinstance(method, types.FunctionType):
            raise Untraceable("is not a Python function")
        signature = inspect.signature(types.MethodType(method, module), follow_wrapped=False)
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        self._stack.append((self._names[module], next(self._calls)))
        for name, value in call.arguments.items():
            call.arguments[name] = self._argument(name, value)
        if method is type(module).forward:
            self._require_method(module, "forward", method)
        with self:
            self._apply_weight_norms(module)
            result = self.inspector.run(
                functools.partial(self._method(module, method), *call.args, **call.kwargs)
            )
        if self.texts_at_large:
            raise Untraceable("makes text of a tensor or its size")
        self._graph.output(self._operand(result))
        bind = self._guards.binder(signature, len(self._keys), self._inputs)
        return Trace(self._graph, {key: self._names[each] for each, key in self._keys.items()}, method, bind)

    def _argument(self, source: str, value: Any) -> Any:
        guards, failure = self._guards, f"the argument {source} is not as in the examples"
        if isinstance(value, torch.Tensor):
            guards.require(f"isinstance({source}, _torch.Tensor)", failure)
            self._inputs.append(source)
            return self.record("placeholder", f"input_{len(self._inputs)}", (), {})
        if not (is_plain(value) or type(value) in (tuple, list, dict)):
            raise Untraceable(f"takes a {type(value).__name__}")
        if value is not None:
            guards.require(f"isinstance({source}, {guards.name_for(type(value))})", failure)
        if is_plain(value):
            guards.require_value(source, value, f"the argument {source}")
            return value
        guards.require(f"len({source}) == {len(value)}", failure)
        if type(value) is not dict:
            items = [self._argument(f"{source}[{index}]", item) for index, item in enumerate(value)]
            return tuple(items) if type(value) is tuple else immutable_list(items)
        if not all(type(key) in (str, int) for key in value):
            raise Untraceable("takes a dict whose keys are not strings or integers")
        guards.require(f"list({source}) == {list(value)!r}", failure)
        return immutable_dict({key: self._argument(f"{source}[{key!r}]", value[key]) for key in value})

    # Recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch._assert:
            self.texts_at_large -= str(kwargs.get("message", args[-1])).count(UNKNOWN_TEXT)
            if Value not in types:
                return func(*args, **kwargs)  # type: ignore[no-untyped-call]
        if Value not in types:
            raise Untraceable(f"makes a tensor of its own with {func.__name__}")
        if func.__name__ in _DROPOUTS and kwargs.get("training") is False:
            return args[0]
        return self.record("call_function", func, args, kwargs)

    def record(self, op: str, target: str | Callable[..., Any], args: Any, kwargs: Any) -> Value:
        paused, self.inspector.paused = self.inspector.paused, True
        node = self._graph.create_node(op, target, self._operand(tuple(args)), self._operand(dict(kwargs)))
        node.meta.update(stack=tuple(self._stack), seen=[])
        self.inspector.paused = paused
        if nodes.is_in_place(node) and args and type(args[0]) is Value:
            object.__setattr__(args[0], "node_", node)  # later readers of the same variable see the result
            return args[0]
        return Value(self, node)

    def _operand(self, value: Any) -> Any:
        kind = type(value)
        if kind is Value:
            return value.node_
        if kind in (tuple, list, immutable_list):
            return (tuple if kind is tuple else list)(map(self._operand, value))
        if kind in (dict, immutable_dict) and all(type(key) in (str, int) for key in value):
            return {key: self._operand(item) for key, item in value.items()}
        if kind is slice:
            return slice(*map(self._operand, (value.start, value.stop, value.step)))
        if not is_plain(value):
            raise Untraceable(f"passes on a {value.__class__.__name__}")
        return value

    # Modules

    def _key(self, module: nn.Module) -> str:
        if module not in self._names:
            raise Untraceable("uses a module that is not part of the model")
        return self._keys.setdefault(module, f"m{len(self._keys)}")

    def _shadow(self, module: nn.Module) -> Shadow:
        self._key(module)
        return self._shadows.setdefault(module, Shadow(self, module))

    def _subject(self, module: nn.Module, name: str) -> str:
        return f"{self._names[module]}.{name}".removeprefix(".")

    def _method(self, module: nn.Module, function: Any) -> types.MethodType:
        if not self.inspector.admits_call(function):
            raise Untraceable("keeps state in a decorator or a default argument")
        return types.MethodType(function, self._shadow(module))

    def _require_method(self, module: nn.Module, name: str, function: Function) -> None:
        m = f"_{self._key(module)}"
        condition = f"type({m}).{name} is {self._guards.name_for(function)}"
        if name != "forward":
            condition += f" and {name!r} not in {m}.__dict__"
        self._guards.require(condition, f"{self._subject(module, name)} has been replaced")

    def _require_watched(self, module: nn.Module, name: str) -> None:
        """Guards are checked as a call begins, so they miss what is set during it."""
        if module in self._unwatched:
            raise Untraceable(f"reads {self._subject(module, name)} after a call that may set it")

    def _apply_weight_norms(self, module: nn.Module) -> None:
        for hook in weight_norms(module):
            weight: Any = hook.compute_weight(self._shadow(module))  # type: ignore[arg-type]
            self._normed_weights[module, hook.name] = weight

    def call(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        plain = _is_called_plainly(module)
        if plain:
            self._require_plain_call(module)
        traceable = isinstance(module, _TRACED_THROUGH) or not _is_pytorchs(module)
        if not plain or not traceable or module in self._opaque:
            return self._record_call(module, args, kwargs, plain)
        self._require_method(module, "forward", type(module).forward)
        self._apply_weight_norms(module)
        self._stack.append((self._names[module], next(self._calls)))
        try:
            result = self._method(module, type(module).forward)(*args, **kwargs)
        except _CalleeUntraceable:
            raise
        except Exception as error:
            raise _CalleeUntraceable(module) from error
        self._stack.pop()
        return result

    def _record_call(self, module: nn.Module, args: Any, kwargs: Any, plain: bool) -> Value:
        if _holds_mutable((*args, *kwargs.values())):  # the graph would build a new one for each call
            raise Untraceable("passes on a list or dict that may be changed")
        result = self.record("call_module", self._key(module), args, kwargs)
        simple = _is_pytorchs(module) and not module._modules and not hasattr(module, "inplace")
        result.node_.meta["harmless"] = plain and simple
        self._unwatched.update(
            each for each in module.modules() if not (_is_pytorchs(each) and _is_called_plainly(each))
        )
        return result

    def _require_plain_call(self, module: nn.Module) -> None:
        hooks = "_hooks._global_forward_hooks or _hooks._global_forward_pre_hooks"
        self._guards.require(f"not ({hooks})", "there is a hook on all modules")
        m = f"_{self._key(module)}"
        self._guards.require(
            f"not ({m}._forward_hooks or {m}._backward_hooks or {m}._backward_pre_hooks)"
            f" and len({m}._forward_pre_hooks) == {len(module._forward_pre_hooks)}"
            f" and ('forward' not in {m}.__dict__ or {MARK!r} in {m}.__dict__)",
            f"the hooks of {self._names[module]} have changed",
        )

    def attribute(self, module: nn.Module, name: str) -> Any:
        if (module, name) in self._normed_weights:
            return self._normed_weights[module, name]
        if nn.utils.parametrize.is_parametrized(module) and name in module._modules["parametrizations"]:  # type: ignore[operator]
            return self._registered(module, "_modules", "parametrizations")[name]()
        if name == "_check_input_dim" and isinstance(module, nn.modules.batchnorm._BatchNorm):
            return lambda _: None  # it only raises, and branches to do so
        if name == "_modules":
            count = len(module._modules)
            self._guards.require_value(
                f"len(_{self._key(module)}._modules)", count, f"the length of {self._names[module] or 'it'}"
            )
            return immutable_dict({key: self._registered(module, name, key) for key in module._modules})
        for store in ("_parameters", "_buffers", "_modules"):
            if name in getattr(module, store):
                return self._registered(module, store, name)
        of_class = next((vars(base)[name] for base in type(module).__mro__ if name in vars(base)), _ABSENT)
        if name in ("forward", "__dict__") or (name in vars(module) and not name.isidentifier()):
            raise Untraceable(f"uses {self._subject(module, name)}")
        if isinstance(of_class, property):
            return self._method(module, of_class.fget)()
        if isinstance(of_class, types.FunctionType) and name not in vars(module):
            self._require_method(module, name, of_class)
            return self._method(module, of_class)
        return self._data(module, name)

    def _registered(self, module: nn.Module, store: str, name: str) -> Any:
        key, value = self._key(module), getattr(module, store)[name]
        source = f"_{key}.{store}.get({name!r})"
        failure = f"{self._subject(module, name)} has been replaced"
        if value is None:
            self._require_watched(module, name)
            self._guards.require(f"{source} is None", failure)
            return None
        if store == "_modules":
            self._guards.require(f"{source} is _{self._key(value)}", failure)
            return self._shadow(value)
        self._guards.require(f"{source} is not None", failure)
        result = self.record("get_attr", f"{key}.{name}", (), {})
        result.node_.meta["source"] = (key, store, name)
        return result

    def _data(self, module: nn.Module, name: str) -> Any:
        key, subject = self._key(module), self._subject(module, name)
        value = getattr(module, name, _ABSENT)
        if not isinstance(value, torch.Tensor):
            self._require_watched(module, name)
        if value is _ABSENT:
            for store in ("__dict__", "_parameters", "_buffers", "_modules"):
                self._guards.require(f"{name!r} not in _{key}.{store}", f"{subject} has been added")
            raise AttributeError(name)
        if isinstance(value, torch.Tensor):
            self._guards.require(f"isinstance(_{key}.{name}, _torch.Tensor)", f"{subject} has been replaced")
            return self.record("get_attr", f"{key}.{name}", (), {})
        if type(value) is list and is_plain(tuple(value)):
            self._guards.require_value(f"_{key}.{name}", list(value), subject)
            return immutable_list(value)
        if not (is_plain(value) or self.inspector.admits_call(value)):
            raise Untraceable(f"uses {subject}, a {type(value).__name__}")
        self._guards.require_value(f"_{key}.{name}", value, subject)
        return value
