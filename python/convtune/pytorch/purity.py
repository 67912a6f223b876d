"""Refuses to trace code whose effect a graph and its guards cannot capture.

A trace runs Python once, and stands for every later run. That is sound only if the code changes no state,
and reads none that the guards miss. Whatever is not known to be such code is refused.
"""

import builtins
import dis
import enum
import functools
import gc
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from convtune.pytorch.codegen import Guards


class Untraceable(Exception):
    """The text says what the forward method does, as in "branches on a tensor"."""


_ATOMS = (type(None), type(...), bool, int, float, str, torch.dtype, torch.device, torch.memory_format)
_TRUSTED = re.compile(
    r"(convtune\.pytorch|torch\.(nn|fx|jit|overrides|functional|_jit_internal|_VF|_tensor)"
    r"|typing|collections|contextlib|abc|enum)(\.|$)|torch$"
)
_PURE_LIBRARIES = ("math", "_operator", "itertools", "_functools")
_PURE_BUILTINS = (
    *(abs, all, any, bool, dict, divmod, enumerate, filter, float, getattr, hasattr, int, isinstance, iter),
    *(
        len,
        list,
        map,
        max,
        min,
        next,
        pow,
        range,
        reversed,
        round,
        slice,
        sorted,
        str,
        sum,
        super,
        tuple,
        zip,
    ),
)
# PyTorch's functions that read or write a setting, or ask for a type.
# Scripting and tracing never reach a tuned layer.
_SETTING = re.compile(
    r"_?(is(?!_scripting|_tracing)|are|get|set|use|has|current)_|(.*seed|isinstance|typename)$"
)
_REFUSED_OPCODES = {
    **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), "sets an attribute"),
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), "sets a global variable"),
    **dict.fromkeys(("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH"), "has a `with` or `try` block"),
    "IMPORT_NAME": "imports a module",
    **dict.fromkeys(("MATCH_CLASS", "MATCH_SEQUENCE", "MATCH_MAPPING"), "matches on a type"),
}


def is_plain(value: object) -> bool:
    """True for data that a guard can compare, and that cannot change in place."""
    if isinstance(value, tuple):
        return type(value) in (tuple, torch.Size) and all(map(is_plain, value))
    return type(value) in _ATOMS or isinstance(value, enum.Enum)


def is_safe_to_call(value: object, depth: int = 0) -> bool:
    if not isinstance(value, types.FunctionType | types.BuiltinFunctionType | type):
        return False
    library = value.__module__ or ""
    if library == "builtins":
        is_error = isinstance(value, type) and issubclass(value, Exception)
        return is_error or value in _PURE_BUILTINS or value is types.FunctionType
    if library.partition(".")[0] == "torch":
        is_method = isinstance(value, types.FunctionType) and "." in value.__qualname__
        return is_method or not _SETTING.match(value.__name__)
    if not isinstance(value, types.FunctionType):
        return library in _PURE_LIBRARIES or (isinstance(value, type) and issubclass(value, torch.nn.Module))
    # Its code is inspected when it runs. It can keep state in its attributes, its closure and its defaults.
    if depth == 8 or not all(name.startswith("_") for name in vars(value)):
        return False
    kept = [*(cell.cell_contents for cell in _captured(value).values()), *_defaults(value)]
    return all(is_plain(each) or is_safe_to_call(each, depth + 1) for each in kept)


def _captured(function: types.FunctionType) -> dict[str, types.CellType]:
    """Leaves out the class that super() uses."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in cells if name != "__class__"}


def _reader_of(cell: types.CellType) -> Callable[[], object]:
    """torch.compile fails on a variable that is read both by a closure and as `cell_contents`."""
    return types.FunctionType((lambda: cell).__code__, globals(), closure=(cell,))


def _defaults(function: types.FunctionType) -> list[object]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


@functools.lru_cache(maxsize=4096)
def _globals_read(code: types.CodeType) -> list[list[str]]:
    """Returns each global that the code reads, followed by the attributes that it takes from it."""
    chains: list[list[str]] = []
    in_chain, has_class, previous = False, False, ""
    for step in dis.get_instructions(code):
        if step.opname == "EXTENDED_ARG":
            continue
        if step.opname in _REFUSED_OPCODES:
            raise Untraceable(_REFUSED_OPCODES[step.opname])
        if step.opname == "IS_OP" and previous != "LOAD_CONST":
            raise Untraceable("compares with `is`")
        if has_class and step.argval != "__name__":
            raise Untraceable("uses __class__")
        has_class = step.opname == "LOAD_ATTR" and step.argval == "__class__"
        if step.opname == "LOAD_GLOBAL":
            chains.append([])
        in_chain = step.opname == "LOAD_GLOBAL" or (in_chain and step.opname in ("LOAD_ATTR", "LOAD_METHOD"))
        if in_chain:
            chains[-1].append(step.argval)
        previous = step.opname
    return chains


class Inspector:
    """Inspects each Python function just before the trace runs it."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._cleared: set[types.CodeType] = set()
        self._readers: dict[int, Callable[[], object]] = {}  # by the id of a captured variable's cell
        self.paused = False
        self.asks_for_type = False  # inside isinstance() or hasattr(), which a stand-in would answer wrongly

    def run(self, function: Callable[[], Any]) -> Any:
        profiler, collects = sys.getprofile(), gc.isenabled()
        gc.disable()  # a finalizer would look like part of the forward method
        try:
            sys.setprofile(self._on_event)
            return function()
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            if collects:
                gc.enable()

    def admits_call(self, value: object) -> bool:
        """As is_safe_to_call, and guards the variables that the function has captured."""
        if not is_safe_to_call(value):
            return False
        if isinstance(value, types.FunctionType) and (value.__module__ or "").partition(".")[0] != "torch":
            for name, cell in _captured(value).items():
                reader = self._readers.setdefault(id(cell), _reader_of(cell))
                self._guards.require_value(f"{self._guards.name_for(reader)}()", cell.cell_contents, name)
                self.admits_call(cell.cell_contents)
        return True

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self.paused or event == "return" or _TRUSTED.match(frame.f_globals.get("__name__", "")):
            return
        if event != "call":
            self.asks_for_type = event == "c_call" and (argument is isinstance or argument is hasattr)
        elif frame.f_code not in self._cleared:
            for chain in _globals_read(frame.f_code):
                self._admit(frame.f_globals, chain)
            self._cleared.add(frame.f_code)

    def _admit(self, namespace: dict[str, Any], chain: list[str]) -> None:
        value = namespace.get(chain[0], getattr(builtins, chain[0], NotImplemented))
        used = 1
        while used < len(chain) and isinstance(value, types.ModuleType | type):
            value = getattr(value, chain[used], NotImplemented)
            used += 1
        name = ".".join(chain[:used])
        if is_plain(value) and chain[0] in namespace:
            root = f"{self._guards.name_for(namespace)}[{chain[0]!r}]"
            self._guards.require_value(".".join([root, *chain[1:used]]), value, name)
        elif not self.admits_call(value):
            raise Untraceable(f"uses {name}")
