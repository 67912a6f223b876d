"""Splits a convolution whose two halves gate each other, so that one half is the `gate` of the other."""

from typing import Any

import torch
from torch import fx
from torch.fx import Node

from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.nodes import CASTS, SPLITS, add_call, argument, channel_range, readers, same, value


def can_split(conv: Any) -> bool:
    channels, (transposed, _, groups) = value(conv.args[1]).shape[0], conv.args[6:9]
    is_even = isinstance(channels, int) and channels % 2 == 0 and (groups == 1 or groups % 2 == 0)
    return is_even and not transposed and bool(_glu_of(conv) or _halves_of(conv))


def split(graph: fx.Graph, conv: Any) -> list[Node]:
    """Returns the two convolutions that now stand for it."""
    x, weight, bias, *geometry, groups, site = conv.args

    def half(whole: Node | None, axis: int, number: int) -> Any:
        if whole is None:
            return None
        count = value(whole).shape[axis] // 2
        return add_call(graph, aten.slice.Tensor, whole, axis, number * count, (number + 1) * count)

    with graph.inserting_before(conv):
        operands = [
            (x if groups == 1 else half(x, 1, i), half(weight, 0, i), half(bias, 0, i)) for i in (0, 1)
        ]
        parts = [
            add_call(graph, conv.target, *each, *geometry, max(groups // 2, 1), site) for each in operands
        ]
        for part in parts:
            part.meta["layer_name"] = conv.meta["layer_name"]
        if glu := _glu_of(conv):
            gate = add_call(graph, aten.sigmoid.default, parts[1])
            glu.replace_all_uses_with(add_call(graph, aten.mul.Tensor, parts[0], gate))
    for old, part in zip(_halves_of(conv), parts):
        old.replace_all_uses_with(part)
    for size in [each for each in conv.users if each.target is aten.sym_size.int]:
        size.update_arg(0, parts[0])
    graph.eliminate_dead_code()
    return parts


def _glu_of(conv: Node) -> Node | None:
    glu, *others = readers(conv) or [conv]
    is_glu = glu.target is aten.glu.default and argument(glu, 1, -1) % value(conv).dim() == 1
    return glu if is_glu and not others else None


def _halves_of(conv: Node) -> list[Node]:
    """Returns none unless they are all that is read, and only elementwise ops lead them to a product."""
    cuts = [each for cut in readers(conv) for each in (cut.users if cut.target in SPLITS else [cut])]
    halves, half = {channel_range(each): each for each in cuts}, value(conv).shape[1] // 2
    if len(cuts) != 2 or set(halves) != {(conv, 0), (conv, half)}:
        return []
    pair = [halves[conv, 0], halves[conv, half]]
    # Any other reader could tell that a half no longer has the strides of the whole.
    if not all(
        same(value(each).shape[1:2], [half]) and all(map(_is_elementwise, readers(each))) for each in pair
    ):
        return []
    first, second = map(_elementwise_results, pair)
    return pair if any(each.target is aten.mul.Tensor for each in first & second) else []


def _is_elementwise(node: Node) -> bool:
    return node.target in CASTS or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _elementwise_results(node: Node) -> set[Node]:
    found, waiting = set[Node](), [node]
    while waiting:
        new = set(filter(_is_elementwise, waiting.pop().users)) - found
        found |= new
        waiting += new
    return found
