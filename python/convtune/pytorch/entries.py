"""Puts our entries in place of a module's methods, on the instance, so that its class stays as it is."""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import nn

from convtune.pytorch.capture import MISS, Capture, own_copy
from convtune.pytorch.interception import Interception, needs_marks, never_compile
from convtune.pytorch.owner import Owner


@dataclasses.dataclass
class Binding:
    """What an optimized model keeps in one of its modules, as `_convtune`."""

    owner: Owner
    name: str
    methods: dict[str, bool]  # whether each calls a convolution itself
    captures: dict[str, Capture]
    replaced: dict[str, Callable[..., Any]]  # the instance's own methods
    on_failure: Callable[[nn.Module], None] | None = None  # of a capture, while the examples run


# Methods whose earlier entry the user has wrapped. It serves again, where a new one would call itself.
_buried: "weakref.WeakKeyDictionary[nn.Module, set[str]]" = weakref.WeakKeyDictionary()


def bindings(model: nn.Module) -> list[Binding]:
    return [vars(module)["_convtune"] for module in model.modules() if "_convtune" in vars(module)]


def install(module: nn.Module, owner: Owner, name: str, method: str, intercepts: bool) -> Binding:
    binding: Binding = vars(module).setdefault("_convtune", Binding(owner, name, {}, {}, {}))
    if method not in binding.methods and method in vars(module) and method not in _buried.get(module, ()):
        binding.replaced[method] = vars(module)[method]
    binding.methods[method] = intercepts or binding.methods.get(method, False)
    _bind(module, [] if method in _buried.get(module, ()) else [method])
    return binding


def uninstall(module: nn.Module) -> None:
    if ours := {name: vars(module).pop(name) for name in installed(module)}:
        vars(module).update({name: each for name, each in ours["_convtune"].replaced.items() if name in ours})


def installed(module: nn.Module) -> dict[str, Any]:
    """Returns our attributes. The user may have replaced an entry, with a wrapper that has its marks."""
    methods = {name: each for name, each in vars(module).items() if type(each) is MethodType}
    ours = {k: v for k, v in methods.items() if getattr(v, "_convtune", None) == (v.__func__, k)}
    return ours | {"_convtune": module._convtune} if "_convtune" in vars(module) else {}


def _bind(module: Any, methods: list[str]) -> Any:
    """An entry is bound to its module, so each way of copying one must bind the copy's anew."""
    functions: dict[str, Any] = {"__reduce_ex__": _reduce, "_replicate_for_data_parallel": _replicate}
    functions |= {"__deepcopy__": _deepcopy} if hasattr(type(module), "__deepcopy__") else {}
    functions |= {method: _entry(module.__class__, method) for method in methods}
    for name, function in functions.items():
        function._convtune, vars(module)[name] = (function, name), MethodType(function, module)
    return module


@functools.cache
def _entry(kind: type, method: str) -> Any:
    def as_written(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        binding, is_traced = module._convtune, torch.compiler.is_dynamo_compiling()
        own = binding.replaced.get(method, functools.partial(getattr(type(module), method), module))
        if not binding.methods.get(method) or (is_traced and not needs_marks()):
            return own(*args, **kwargs)
        # A graph must not depend on the name, or like blocks could not share one.
        with Interception(binding.owner.key, "" if is_traced else binding.name):
            return own(*args, **kwargs)

    def entry(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and "_convtune" not in vars(module):
            _buried.setdefault(module, set()).add(method)
            return getattr(type(module), method)(module, *args, **kwargs)
        if not torch.compiler.is_dynamo_compiling() and (capture := module._convtune.captures.get(method)):
            if (result := capture(as_written, module, args, kwargs)) is not MISS:
                return result
            if capture.failure and module._convtune.on_failure:
                module._convtune.on_failure(module)
        return as_written(module, *args, **kwargs)

    function = own_copy(entry)
    if issubclass(kind, nn.modules.conv._ConvNd):  # after a graph break, each would be a graph of its own
        never_compile(function)
    return functools.update_wrapper(function, getattr(kind, method), updated=())


never_compile(Capture.__call__)


def _entered(module: Any) -> list[str]:
    ours = installed(module)
    return [method for method in module._convtune.methods if method in ours]


def _reduce(module: Any, protocol: int) -> tuple[Any, ...]:
    """Serves pickle, copy.copy and copy.deepcopy. A GraphModule passes its attributes as an argument."""
    make, arguments, *rest = module.__class__.__reduce_ex__(module, protocol)
    ours = installed(module)
    state, *arguments = (
        {key: each[key] for key in each if key not in ours} if isinstance(each, dict) else each
        for each in (*(rest[:1] or [{}]), *arguments)
    )
    return _remake, (make, arguments, _entered(module)), {**state, "_convtune": module._convtune}, *rest[1:]


def _remake(make: Any, arguments: list[Any], methods: list[str]) -> Any:
    return _bind(make(*arguments), methods)


def _deepcopy(module: Any, memo: dict[int, Any]) -> Any:
    if not hasattr(type(module), "__deepcopy__"):  # as after its parametrizations were removed
        return copy._reconstruct(module, memo, *_reduce(module, 4))  # type: ignore[attr-defined]
    twin = type(module).__deepcopy__(module, memo)
    twin._convtune = copy.deepcopy(module._convtune, memo)
    return _bind(twin, _entered(module))


def _replicate(module: Any) -> Any:
    replica = type(module)._replicate_for_data_parallel(module)
    replica._convtune = dataclasses.replace(module._convtune, captures={})  # it lasts for one call
    return _bind(replica, _entered(module))
