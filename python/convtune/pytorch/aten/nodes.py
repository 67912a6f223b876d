"""Questions about the nodes of a functional ATen graph."""

import operator
import re
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols, has_hint, size_hint, statically_known_true

from convtune.pytorch.aten.basics import DTYPES, aten
from convtune.pytorch.aten.state import MAY_GUARD

INPUTS = ("placeholder", "get_attr")  # an exported graph's parameters are its attributes
CASTS = (torch.ops.prims.convert_element_type.default, aten._to_copy.default)
SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)
_COPIES = (aten.alias.default, aten.detach.default, aten.clone.default)
_RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, aten.squeeze.dim)


def value(node: Any) -> Any:
    """Returns the fake tensor that a node was traced as. Any other argument is its own value."""
    return node.meta.get("val") if isinstance(node, Node) else node


def argument(node: Any, place: int, default: Any = None) -> Any:
    return node.args[place] if place < len(node.args) else default


def arguments(node: Any, *targets: Any) -> Any:
    """Returns those of a call of one of these ops without keywords, and else Nones."""
    is_call = isinstance(node, Node) and node.target in targets and not node.kwargs
    return node.args if is_call else (None, None)


def hints(numbers: Any) -> tuple[int, ...]:
    """Returns what symbolic sizes or strides are now, and -1 for any that depends on data."""
    return tuple(size_hint(each) if has_hint(each) else -1 for each in numbers)


def known(number: Any) -> int | None:
    """Returns a size or its node as an int, unless it may differ from call to call."""
    given = value(number)
    return int(given) if isinstance(given, int | torch.SymInt) and not has_free_symbols(given) else None


def same(first: Any, second: Any) -> bool:
    """Sizes or strides that are equal now, but need not be, become a guard, if the graph can have one."""
    pairs = [(a, b) for a, b in zip(first, second) if not statically_known_true(a == b)]
    equal_now = len(first) == len(second) and all(a == b != -1 for a, b in map(hints, pairs))
    return equal_now and (MAY_GUARD.get() or not pairs) and all(a == b for a, b in pairs)


def is_one_value(vector: Node) -> bool:
    return same([value(vector).numel()], [1])


def readers(node: Node) -> list[Node]:
    """Returns the nodes that read its values, and not only its size."""
    return [user for user in node.users if user.target is not aten.sym_size.int]


def poolings(y: Node) -> list[Node]:
    """Returns its means over all pixels. That which starts a gate is in f32: see gates.py."""
    rank = value(y).dim()
    means = [
        each
        for each in y.users
        if each.target is aten.mean.dim and (not each.kwargs or "starts_gate" in each.meta)
    ]
    return [each for each in means if sorted(a % rank for a in argument(each, 1) or ()) == [*range(2, rank)]]


def channel_range(node: Any) -> tuple[Node, int] | None:
    """Returns the node of which it is a range of channels, and where that starts."""
    is_split = node.target is operator.getitem and node.args[0].target in SPLITS
    cut = node.args[0] if is_split else node
    if not (is_split or node.target is aten.slice.Tensor) or cut.kwargs:
        return None
    whole = value(cut.args[0])
    if argument(cut, 2 if is_split else 1, 0) % whole.dim() != 1 or not isinstance(whole.shape[1], int):
        return None
    if is_split:
        start = sum(each.shape[1] for each in value(cut)[: node.args[1]])
    elif isinstance(start := argument(cut, 2), int | None) and argument(cut, 4, 1) == 1:
        start = slice(start, None).indices(whole.shape[1])[0]
    else:
        return None
    return (cut.args[0], start) if isinstance(start, int) else None


def add_call(graph: Any, op: Any, *args: Any) -> Any:
    """Inserts a node, and traces its value."""
    node, given = graph.call_function(op, args), [*map(value, args)]
    with given[0].fake_mode:
        node.meta["val"] = op(*given)
    return node


def passes_through(node: Any, dtype: torch.dtype) -> bool:
    """True for a copy or a cast that a layer of this type, which works in f32, can do without."""
    is_idle_view = node.target in _RESHAPES and same(value(node).shape, value(node.args[0]).shape)
    if not (is_idle_view or node.target in (*CASTS, *_COPIES)) or set(node.kwargs) - {"dtype"}:
        return False
    return value(node).dtype in (dtype, torch.float32) and value(node.args[0]).dtype in DTYPES


def copied(node: Any, dtype: torch.dtype) -> Any:
    """Returns the node whose values it has in the same order, in any shape and memory format, or None."""
    if node.target not in (*_RESHAPES, *CASTS, *_COPIES):
        return None
    result, source = value(node), value(node.args[0])
    keeps = result.dtype in (dtype, torch.float32, source.dtype) and source.dtype in DTYPES
    return node.args[0] if keeps and result.device == source.device else None


def origin(node: Any, dtype: torch.dtype) -> Any:
    """Returns the node that has the same values in the same order, before any reshaping and casts."""
    return origin(node.args[0], dtype) if node.target in _RESHAPES or passes_through(node, dtype) else node


def name_of(node: Node, prefix: str) -> str:
    """Returns the path of its module, from a text such as L['self']._modules['body']._modules['0']."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = ["", *(path for path, _ in stack.values())][-1]
    path = re.sub(r"\._modules\['([^']*)'\]", r".\1", path)
    words = re.sub(r"^\w\['[^']*'\](\[\d+\])?", "", path).split(".")
    return ".".join(word for word in (prefix, *words) if word not in ("", "_orig_mod", "__self__"))
