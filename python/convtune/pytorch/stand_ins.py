"""What a forward method is given while it is traced, in place of tensors and modules.

torch.fx's own tracer is not used: it takes `a += b` for `a + b`, bakes flags in without a guard, and patches
nn.Module for every thread.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import fx

from convtune.pytorch.nodes import augmented
from convtune.pytorch.purity import Untraceable

if TYPE_CHECKING:
    from convtune.pytorch.tracer import Tracer

UNKNOWN_TEXT = "<?>"  # a formatted Value, which is fit only for the message of an assertion


class Value:
    """A tensor, or anything computed from one, sizes included. Using it adds a node to the graph."""

    def __init__(self, tracer: "Tracer", node: fx.Node) -> None:
        object.__setattr__(self, "tracer_", tracer)
        object.__setattr__(self, "node_", node)

    def __getattribute__(self, name: str) -> Any:
        tracer: Tracer = object.__getattribute__(self, "tracer_")
        if tracer.inspector.asks_for_type:
            raise Untraceable("asks for the type of a tensor")
        if name.startswith("__") or name in ("tracer_", "node_"):
            return object.__getattribute__(self, name)
        if callable(getattr(torch.Tensor, name, None)):
            return lambda *args, **kwargs: tracer.record("call_method", name, (self, *args), kwargs)
        return tracer.record("call_function", getattr, (self, name), {})

    @classmethod
    def __torch_function__(cls, *_: object, **__: object) -> NoReturn:
        raise Untraceable("passes a tensor where it cannot be followed")  # the tracer's mode comes first

    def __bool__(self) -> NoReturn:
        raise Untraceable("branches on a tensor or its size")

    def _refuse(self, *_: object) -> NoReturn:
        raise Untraceable("needs the value or the size of a tensor")

    __iter__ = __len__ = __hash__ = __repr__ = __setitem__ = __setattr__ = _refuse

    def __format__(self, _: str) -> str:
        self.tracer_.texts_at_large += 1
        return UNKNOWN_TEXT


def _operator(function: Callable[..., Any], *first: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Value, *others: object) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        return self.tracer_.record("call_function", function, (*first, *operands), {})

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
    _function = getattr(operator, f"__{_name}__")
    setattr(Value, f"__{_name}__", _operator(_function))
    setattr(Value, f"__r{_name}__", _operator(_function, reflected=True))
    setattr(Value, f"__i{_name}__", _operator(augmented, f"i{_name}"))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert", "getitem"):
    setattr(Value, f"__{_name}__", _operator(getattr(operator, _name)))
# torch.fx would write operator.pow(-1, n) as `-1 ** n`.
Value.__rpow__ = _operator(pow, reflected=True)  # type: ignore[attr-defined]


class Shadow:
    """A module. The tracer answers for its attributes, so each one that is read gets a guard."""

    def __init__(self, tracer: "Tracer", module: torch.nn.Module) -> None:
        object.__setattr__(self, "parts", (tracer, module))

    def __getattribute__(self, name: str) -> Any:
        tracer, module = parts_of(self)
        return type(module) if name == "__class__" else tracer.attribute(module, name)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise Untraceable("sets an attribute")

    def __call__(self, *args: object, **kwargs: object) -> Any:
        tracer, module = parts_of(self)
        return tracer.call(module, args, kwargs)

    def __bool__(self) -> bool:
        return not hasattr(self.__class__, "__len__") or len(self) > 0

    def __len__(self) -> int:
        return int(self.__len__())  # the module's own, by way of __getattribute__

    def __iter__(self) -> Any:
        return self.__iter__()

    def __getitem__(self, key: object) -> Any:
        return self.__getitem__(key)

    def __contains__(self, key: object) -> bool:
        return self.__contains__(key)


def parts_of(shadow: Shadow) -> tuple["Tracer", torch.nn.Module]:
    parts: tuple[Tracer, torch.nn.Module] = object.__getattribute__(shadow, "parts")
    return parts
