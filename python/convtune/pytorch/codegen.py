"""Graphs and guards as plain Python functions, which cost little to call and which torch.compile can read."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import fx

Function = Callable[..., Any]
SomeFunction = TypeVar("SomeFunction", bound=Function)


def when_compiling(function: SomeFunction) -> SomeFunction:
    """torch.compile calls such a function once, as it compiles, and does not read it."""
    torch.compiler.assume_constant_result(function)  # type: ignore[no-untyped-call]
    return function


class Scope:
    """What generated code calls `self`. It holds the modules m0, m1, ... and the tuned layers."""

    def __init__(self, modules: Sequence[torch.nn.Module]) -> None:
        vars(self).update({f"m{index}": module for index, module in enumerate(modules)})


def define_forward(source: str, names: dict[str, Any]) -> Function:
    namespace = dict(names)
    exec(compile(source, "<convtune>", "exec"), namespace)
    function: Function = namespace["forward"]
    return function


def function_of(graph: fx.Graph) -> Function:
    """Returns a function of a Scope and the graph's inputs."""
    code = graph.python_code(root_module="self")
    return define_forward(code.src, code.globals)


def _is_literal(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return type(value) in (int, str, bool, type(None)) or (type(value) is float and math.isfinite(value))


class Guards:
    """Everything that a trace took for granted, as conditions on the modules and on a call's arguments."""

    def __init__(self) -> None:
        self._failures: dict[str, str] = {}  # by condition
        self._names: dict[str, Any] = {"_torch": torch, "_hooks": torch.nn.modules.module}

    def name_for(self, value: object) -> str:
        name = f"_{id(value):x}"
        self._names[name] = value
        return name

    def require(self, condition: str, failure: str) -> None:
        self._failures.setdefault(condition, failure)

    def require_value(self, expression: str, value: object, subject: str) -> None:
        if value is None or isinstance(value, bool):
            condition = f"{expression} is {value}"
        elif _is_literal(value):
            condition = f"{expression} == {value!r}"
        else:
            condition = f"{expression} {'is' if callable(value) else '=='} {self.name_for(value)}"
        self.require(condition, f"{subject} is no longer {getattr(value, '__name__', repr(value))}")

    def binder(self, signature: inspect.Signature, module_count: int, inputs: Sequence[str]) -> Function:
        """Returns a function of a Scope and a call's arguments: the inputs, or which guard fails."""
        lines = [f"def forward(_scope, {self._parameters(signature)}):"]
        lines += [f"    _m{index} = _scope.m{index}" for index in range(module_count)]
        lines += [f"    if not ({test}): return {failure!r}" for test, failure in self._failures.items()]
        lines += [f"    return [{', '.join(inputs)}]"]
        return define_forward("\n".join(lines), self._names)

    def _parameters(self, signature: inspect.Signature) -> str:
        bare = [
            each.replace(
                annotation=each.empty,
                default=each.empty if each.default is each.empty else _Source(self.name_for(each.default)),
            )
            for each in signature.parameters.values()
        ]
        return str(inspect.Signature(bare))[1:-1]


class _Source(str):
    def __repr__(self) -> str:
        return str(self)
