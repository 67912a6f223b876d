"""A causal layer's cached frames, which come before the new ones along the first spatial axis."""

from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.graph import is_beside
from convtune.pytorch.aten.nodes import argument, hints, known, readers, value
from convtune.pytorch.aten.state import MAY_GUARD
from convtune.pytorch.folding import Fold, is_channels_last

_MOST_CACHED = 8  # a longer one is more likely to grow from call to call


def settle_cached_frames(conv: Node) -> None:
    """Makes a guard of their number. A symbol would keep out the padding that a model computes from it."""
    joined: Any = conv.args[0]
    joined = joined.args[0] if joined.target is aten.constant_pad_nd.default else joined
    if not (_joins_frames(joined) and MAY_GUARD.get()):
        return
    cached, new = (value(each).shape for each in joined.args[0])
    if 0 < hints([cached[2]])[0] <= _MOST_CACHED and not set(free_symbols(cached[2])) & set(
        free_symbols(new)
    ):
        int(cached[2])


def _joins_frames(node: Node) -> bool:
    if node.target is not aten.cat.default or argument(node, 1, 0) % value(node).dim() != 2:
        return False
    parts = argument(node, 0)
    return len(parts) == 2 and all(
        is_beside(each, node) and value(each).dim() == value(node).dim() for each in parts
    )


def with_earlier_frames(fold: Fold) -> Fold:
    """Has a norm leave room for them before its output."""
    result, form = fold.members[-1], fold.form
    joins = list(filter(_joins_frames, readers(result)))
    if form.weight_dtype or not form.writes_last() or len(joins) != 1:
        return fold
    cache, new = argument(joined := joins[0], 0)
    # Only a copy hides that the result's items now lie further apart.
    cuts = [each for each in readers(result) if each is not joined]
    is_hidden = all(each.target is aten.slice.Tensor and _is_only_copied(each) for each in cuts)
    frames = known(value(cache).shape[2])
    if not (frames and new is result and cache < result and is_hidden and is_channels_last(value(joined))):
        return fold
    return fold._replace(form=form._replace(earlier_frames=frames), joined=joined)


def _is_only_copied(node: Node) -> bool:
    return all(each.target in (aten.clone.default, aten.cat.default) for each in readers(node))
