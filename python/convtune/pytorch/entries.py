"""Puts our entries in place of a module's methods, on the instance, so that its class stays as it is."""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

from convtune._core import InputError
from convtune.pytorch.aten.state import never_compile
from convtune.pytorch.capture import MISS, Capture, own_copy
from convtune.pytorch.interception import Interception, needs_marks
from convtune.pytorch.running.owner import Owner


@dataclasses.dataclass
class Binding:
    """What an optimized model keeps in one of its modules, as `_convtune`. Traced code never reads it."""

    owner: Owner
    name: str
    captures: dict[str, Capture]
    on_failure: Callable[[nn.Module], None] | None = None  # of a capture, while the examples run


# The second has, by method: whether it calls a convolution itself, and the instance's own that it replaced.
_STATE = ("_convtune", "_convtune_methods", "_convtune_key")
# Methods whose earlier entry the user has wrapped. It serves again, where a new one would call itself.
_buried: "weakref.WeakKeyDictionary[nn.Module, set[str]]" = weakref.WeakKeyDictionary()


def bindings(model: nn.Module) -> list[Binding]:
    return [vars(module)["_convtune"] for module in model.modules() if "_convtune" in vars(module)]


def install(module: nn.Module, owner: Owner, name: str, method: str, intercepts: bool) -> Binding:
    methods, is_buried = vars(module).setdefault("_convtune_methods", {}), method in _buried.get(module, ())
    intercepted, replaced = methods.get(method, (False, None if is_buried else vars(module).get(method)))
    methods[method] = intercepts or intercepted, replaced
    _bind(module, owner, [] if is_buried else [method])
    return vars(module).setdefault("_convtune", Binding(owner, name, {}))  # type: ignore[no-any-return]


def uninstall(module: nn.Module) -> None:
    ours = {name: vars(module).pop(name) for name in installed(module)}
    methods = ours.get("_convtune_methods", {})
    vars(module).update({name: own for name, (_, own) in methods.items() if own is not None and name in ours})


def installed(module: nn.Module) -> dict[str, Any]:
    """Returns our attributes. The user may have replaced an entry, with a wrapper that has its marks."""
    methods = {name: each for name, each in vars(module).items() if type(each) is MethodType}
    names = {k for k, v in methods.items() if getattr(v, "_convtune", None) == (v.__func__, k)} | {*_STATE}
    return {name: each for name, each in vars(module).items() if name in names}


def _bind(module: Any, owner: Owner, methods: list[str]) -> Any:
    """An entry is bound to its module, so each way of copying one must bind the copy's anew."""
    kind, vars(module)["_convtune_key"] = module.__class__, owner.key
    functions: dict[str, Any] = {"__reduce_ex__": _reduce, "_replicate_for_data_parallel": _replicate}
    functions |= {"__deepcopy__": _deepcopy} if hasattr(type(module), "__deepcopy__") else {}
    functions |= {each: owner.site((kind, each), functools.partial(_entry, kind, each)) for each in methods}
    for name, function in functions.items():
        function._convtune, vars(module)[name] = (function, name), MethodType(function, module)
    return module


def _entry(kind: type, method: str) -> Any:
    def as_written(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        intercepts, own = module._convtune_methods.get(method, (False, None))
        is_traced = is_dynamo_compiling()
        if own is None:  # read through `kind`, the class is guarded once for all its modules
            own = functools.partial(getattr(kind if type(module) is kind else type(module), method), module)
        if not intercepts or (is_traced and not needs_marks()):
            return own(*args, **kwargs)
        # A graph must not depend on the name, or like blocks could not share one.
        with Interception(module._convtune_key, "" if is_traced else module._convtune.name):
            return own(*args, **kwargs)

    def entry(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and "_convtune" not in vars(module):
            _buried.setdefault(module, set()).add(method)
            return getattr(type(module), method)(module, *args, **kwargs)
        if not is_dynamo_compiling() and (capture := module._convtune.captures.get(method)):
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
    return [method for method in installed(module) if method in module._convtune_methods]


def _reduce(module: Any, protocol: int) -> tuple[Any, ...]:
    """Serves pickle, copy.copy and copy.deepcopy. A GraphModule passes its attributes as an argument."""
    make, arguments, *rest = module.__class__.__reduce_ex__(module, protocol)
    ours = installed(module)
    state, *arguments = (
        {key: each[key] for key in each if key not in ours} if isinstance(each, dict) else each
        for each in (*(rest[:1] or [{}]), *arguments)
    )
    state |= {name: ours[name] for name in _STATE[:2]}
    return _remake, (make, arguments, module._convtune.owner, _entered(module)), state, *rest[1:]


def _remake(make: Any, arguments: list[Any], owner: Owner, methods: list[str]) -> Any:
    return _bind(make(*arguments), owner, methods)


def _deepcopy(module: Any, memo: dict[int, Any]) -> Any:
    if not hasattr(type(module), "__deepcopy__"):  # as after its parametrizations were removed
        return copy._reconstruct(module, memo, *_reduce(module, 4))  # type: ignore[attr-defined]
    twin = type(module).__deepcopy__(module, memo)
    vars(twin).update({name: copy.deepcopy(vars(module)[name], memo) for name in _STATE[:2]})
    return _bind(twin, twin._convtune.owner, _entered(module))


def _replicate(module: Any) -> Any:
    replica = type(module)._replicate_for_data_parallel(module)
    replica._convtune = dataclasses.replace(module._convtune, captures={})  # it lasts for one call
    return _bind(replica, module._convtune.owner, _entered(module))


def owners(model: nn.Module) -> list[Owner]:
    if not isinstance(model, nn.Module) or not bindings(model):
        remedy = "Call convtune.optimize first. For torch.compile's backend, call stats() without a model"
        raise InputError(f"this {type(model).__name__} is not optimized. {remedy}.")
    return list(dict.fromkeys(binding.owner for binding in bindings(model)))
