"""What is known about a node of a trace: its name, what it was seen to make, and what it may overwrite."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

CONVOLUTIONS = {f"{op}{rank}d" for op in ("conv", "conv_transpose") for rank in (1, 2, 3)}
ELEMENTWISE = {
    *("add", "sub", "mul", "div", "neg", "clamp", "clamp_min", "clamp_max", "clip", "hardtanh", "erf"),
    *("relu", "relu6", "leaky_relu", "silu", "gelu", "tanh", "sigmoid", "hardsigmoid", "hardswish"),
}
# Their result shares no memory with anything else.
_FRESH = CONVOLUTIONS | ELEMENTWISE | {"batch_norm", "group_norm", "layer_norm", "prelu", "cat", "clone"}
# They give the same result whenever their operands are the same.
_REPEATABLE = ELEMENTWISE | {
    *("_weight_norm", "rsqrt", "sqrt", "pow", "exp", "abs", "mean", "var", "std", "sum", "norm", "pad"),
    *("view", "reshape", "view_as", "reshape_as", "getitem", "unsqueeze", "squeeze", "expand", "repeat"),
    *("permute", "transpose", "flip", "contiguous", "detach", "getattr", "size"),
}


def augmented(name: str, left: Any, right: Any) -> Any:
    """`left += right` and its kin. As a generated statement, it would rebind a number still in use."""
    return getattr(operator, name)(left, right)


@dataclass(frozen=True)
class Seen:
    """A tensor that a node made in one run of the examples, without its data."""

    like: torch.Tensor
    device: torch.device


def seen(node: object) -> list[Seen]:
    """Returns one entry for each run, or none unless the node made a dense tensor each time."""
    runs = node.meta["seen"] if isinstance(node, fx.Node) else []
    return runs if all(isinstance(run, Seen) for run in runs) else []


def _spelling(node: fx.Node) -> str:
    if node.target is augmented:
        return f"{str(node.args[0])[1:]}_"
    if node.op == "call_method":
        return str(node.target)
    library = (getattr(node.target, "__module__", None) or "").partition(".")[0]
    known = node.op == "call_function" and library in ("torch", "_operator", "builtins")
    return getattr(node.target, "__name__", "") if known and "out" not in node.kwargs else ""


def name_of(node: fx.Node) -> str:
    """Returns one name for an op as function, method or operator, in place or not; "" if it is unknown."""
    name = _spelling(node).removesuffix("_")
    return "div" if name == "truediv" else name


def is_in_place(node: fx.Node) -> bool:
    in_place_name = _spelling(node).endswith("_") and node.target not in (operator.and_, operator.or_)
    return in_place_name or bool(node.kwargs.get("inplace"))


def operands(node: fx.Node) -> tuple[Any, ...]:
    return node.args[1:] if node.target is augmented else node.args


def arguments(node: fx.Node, names: Sequence[str]) -> dict[str, Any]:
    return {**dict(zip(names, operands(node), strict=False)), **node.kwargs}


def reads_rank(node: fx.Node) -> bool:
    return name_of(node) == "dim" or (name_of(node) == "getattr" and node.args[1] == "ndim")


def readers(node: fx.Node) -> list[fx.Node]:
    """Leaves out those that ask only for the rank, which a layer's input can tell them as well."""
    return sorted(user for user in node.users if not reads_rank(user))


def is_constant(value: object) -> bool:
    """True for numbers, parameters, buffers, and what is computed from those alone."""
    if not isinstance(value, fx.Node):
        return value is None or isinstance(value, int | float)
    if "constant" not in value.meta:
        repeatable = name_of(value) in _REPEATABLE and not is_in_place(value)
        value.meta["constant"] = "source" in value.meta or (
            repeatable and all(map(is_constant, value.all_input_nodes))
        )
    return bool(value.meta["constant"])


def private_origin(writer: fx.Node) -> fx.Node | None:
    """Returns the node that allocated what `writer` overwrites, if nothing else can see that memory."""
    target = next(iter(operands(writer)), None)
    if not isinstance(target, fx.Node) or readers(target) != [writer] or not seen(target):
        return None
    if is_in_place(target):
        return private_origin(target)
    return target if name_of(target) in _FRESH else None


def may_overwrite_others(node: fx.Node) -> bool:
    if node.op in ("placeholder", "get_attr"):
        return False
    if node.op == "call_module":
        return not node.meta["harmless"]
    if is_in_place(node):
        return private_origin(node) is None
    if node.op == "call_method" and not seen(node.args[0]):
        return True
    return not name_of(node) or (name_of(node) == "batch_norm" and node.kwargs.get("training") is not False)
