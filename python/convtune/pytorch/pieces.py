"""Reaches the folds inside a forward method that cannot be traced whole.

A piece is a chain of statements such as `x = self.conv(x); x = gelu(x)`. Each overwrites the value of the one
before, so no other code can see that value. The method is compiled again with its pieces as functions, which
can be traced, and the rest of it runs as it is written, inside its decorators.
"""

import ast
import copy
import functools
import linecache
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from convtune.pytorch.codegen import Function
from convtune.pytorch.tracer import MARK

_METHOD, _RUN, _PIECE = (f"{MARK}_{name}" for name in ("method", "run", "piece"))
# These evaluate all of their operands, and bind no name.
_STRAIGHT = (
    *(ast.Call, ast.keyword, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Name),
    *(ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load),
)
_READ_THE_FRAME = {"locals", "vars", "dir", "eval", "exec"}


def in_pieces(method: Function, holders: frozenset[str]) -> Function | None:
    """Returns the method with a piece wherever it uses one of these attributes, or None if it has none.

    It calls each piece through `run_piece` of the module's MARK.
    """
    if not isinstance(method, types.FunctionType):
        return None
    cells = dict(zip(method.__code__.co_freevars, method.__closure__ or (), strict=True))
    if wrapped := getattr(method, "__wrapped__", None):
        holding = [name for name, cell in cells.items() if _holds(cell, wrapped)]
        if not holding or not (inner := in_pieces(wrapped, holders)):
            return None
        return _twin(method, method.__code__, cells | dict.fromkeys(holding, types.CellType(inner)))
    codes = _compiled_in_pieces(method.__code__, method.__code__.co_filename, holders)
    if not codes:
        return None
    for name in codes.keys() - {_METHOD}:
        cells[name] = types.CellType(_function(codes[name], method, cells))
    code = codes[_METHOD].replace(co_name=method.__code__.co_name)
    return _twin(method, code, cells | {_RUN: types.CellType(_run)})


def suit_a_trace(operands: Sequence[Any]) -> bool:
    """A number that a piece is given is often a size, and a trace would hold for that size alone."""
    return all(isinstance(each, Tensor) for each in operands)


def _run(piece: Function, module: nn.Module, *args: Any) -> Any:
    owner = getattr(module, MARK, None)
    return piece(module, *args) if owner is None else owner.run_piece(piece, module, args)


def _holds(cell: types.CellType, value: object) -> bool:
    try:
        return cell.cell_contents is value
    except ValueError:  # it is empty
        return False


def _function(
    code: types.CodeType, beside: types.FunctionType, cells: Mapping[str, types.CellType]
) -> types.FunctionType:
    return types.FunctionType(code, beside.__globals__, closure=tuple(cells[n] for n in code.co_freevars))


def _twin(of: types.FunctionType, code: types.CodeType, cells: Mapping[str, types.CellType]) -> Function:
    """A decorator may read the name, the signature or the attributes of what it wraps."""
    twin = _function(code, of, cells)
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__", "__dict__"):
        setattr(twin, name, getattr(of, name))
    return twin


@functools.lru_cache(maxsize=256)
def _compiled_in_pieces(
    code: types.CodeType, filename: str, holders: frozenset[str]
) -> dict[str, types.CodeType]:
    """Returns the method and each piece by name, or nothing. The filename is no part of equal code."""
    if not code.co_argcount or holders.isdisjoint(code.co_names):
        return {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the file's own, which importing it has shown
        try:
            tree = ast.parse("".join(linecache.getlines(filename)))
            definition = _definition(tree, code)
            if not definition or not _Cutter(code, holders).cut(definition):
                return {}
        except (SyntaxError, ValueError):  # the file is no longer the one that was imported
            return {}
        codes = _codes(ast.fix_missing_locations(tree), filename)
    return {each.co_name: each for each in codes if each.co_name.startswith((_METHOD, _PIECE))}


def _codes(tree: ast.Module, filename: str) -> list[types.CodeType]:
    """The whole file is compiled, since a method's code depends on the scopes around it."""
    codes = [compile(tree, filename, "exec", dont_inherit=True)]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return codes


def _definition(tree: ast.Module, code: types.CodeType) -> ast.FunctionDef | None:
    """Returns None unless the source gives exactly the code that is running."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first_line == code.co_firstlineno and code in _codes(tree, code.co_filename):
                return node
    return None


def _names(node: ast.AST) -> Iterator[ast.Name]:
    return (each for each in ast.walk(node) if isinstance(each, ast.Name))


def _parsed(source: str, at: ast.stmt) -> Any:
    (statement,) = ast.parse(source).body
    for node in ast.walk(statement):
        ast.copy_location(node, at)
    return statement


class _Cutter:
    """Moves the pieces out of one method's definition."""

    def __init__(self, code: types.CodeType, holders: frozenset[str]) -> None:
        self._self = code.co_varnames[0]
        self._shared = set(code.co_cellvars) - {self._self}  # an inner function may assign them at any time
        self._locals = set(code.co_varnames) - self._shared - {self._self}
        self._holders = holders
        self._pieces: list[ast.stmt] = []

    def cut(self, definition: ast.FunctionDef) -> bool:
        """Makes the definition a scope that holds the pieces and the method. False if there is no piece."""
        for name in _names(definition):
            if name.id in _READ_THE_FRAME or (name.id == self._self and not isinstance(name.ctx, ast.Load)):
                return False
        method = copy.copy(definition)
        method.name, method.body, method.decorator_list = _METHOD, self._block(definition.body), []
        definition.args = _parsed(f"def scope({_RUN}): pass", definition).args
        definition.body = [*self._pieces, method]
        return bool(self._pieces)

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """`try` and `with` are not entered: after an exception, they could read a value inside a chain."""
        waiting, result = list(statements), []
        while waiting:
            statement = waiting.pop(0)
            if isinstance(statement, ast.If | ast.For | ast.While):
                statement.body, statement.orelse = self._block(statement.body), self._block(statement.orelse)
            elif self._is_link(statement) and self._uses_a_holder(statement):
                chain, variable = [statement], _variable(statement)
                while waiting and _variable(chain[-1]) and self._continues(waiting[0], variable):
                    chain.append(waiting.pop(0))
                statement = self._call_of(chain)
            result.append(statement)
        return result

    def _is_link(self, statement: ast.stmt) -> bool:
        if not isinstance(statement, ast.Assign | ast.AugAssign | ast.Return):
            return False
        return (
            (isinstance(statement, ast.Return) or _variable(statement) in self._locals)
            and isinstance(statement.value, ast.Call | ast.BinOp | ast.Name)
            and all(isinstance(node, _STRAIGHT) for node in ast.walk(statement.value))
            and not any(name.id in self._shared or name.id.startswith("__") for name in _names(statement))
        )

    def _uses_a_holder(self, statement: ast.stmt) -> bool:
        return any(
            isinstance(node, ast.Attribute)
            and node.attr in self._holders
            and ast.unparse(node.value) == self._self
            for node in ast.walk(statement)
        )

    def _continues(self, statement: ast.stmt, variable: str | None) -> bool:
        """Any other variable must be a term of a sum. A size, say, would keep the piece from being traced."""
        if not self._is_link(statement) or _variable(statement) not in (variable, None):
            return False
        terms = {
            term
            for node in ast.walk(statement)
            if isinstance(getattr(node, "op", None), ast.Add)
            for term in ast.iter_child_nodes(node)
        }
        others = [name for name in _names(statement) if name.id in self._locals - {variable}]
        return variable in self._reads(statement) and terms.issuperset(others)

    def _reads(self, statement: ast.stmt) -> set[str]:
        read = statement.value if isinstance(statement, ast.Assign) else statement
        return {name.id for name in _names(read)} & self._locals

    def _call_of(self, chain: list[ast.stmt]) -> ast.stmt:
        first, variable = chain[0], _variable(chain[-1])
        later = {name for each in chain[1:] for name in self._reads(each)} - {_variable(first)}
        operands = ", ".join([self._self, *sorted(self._reads(first) | later)])
        piece = _parsed(f"def {_PIECE}{len(self._pieces)}({operands}): return {variable}", first)
        piece.body[:0] = chain
        self._pieces.append(piece)
        call: ast.stmt = _parsed(
            f"{f'{variable} =' if variable else 'return'} {_RUN}({piece.name}, {operands})", first
        )
        return call


def _variable(statement: ast.stmt) -> str | None:
    """Returns the one variable that the statement assigns, if that is all it assigns."""
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    return targets[0].id if len(targets) == 1 and isinstance(targets[0], ast.Name) else None
