"""Norms that become layers of their own, with the steps and the activation that follow them.

A convolution takes in no norm over the channels, and none that something else reads too, such as a skip
connection or a causal layer's cache. One pass then makes the tensor, right where its readers want it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import fx
from torch.fx import Node

from convtune._matcher.before import beginnings
from convtune._matcher.graph import CHANNEL_NORM, GROUP_NORM, PAD, UPSAMPLE
from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.graph import AtenGraph, is_beside
from convtune.pytorch.aten.nodes import passes_through, readers, value
from convtune.pytorch.folding import Fold, bare_match, has_channels_last, is_channels_last
from convtune.pytorch.running.form import Form


def lone_norms(graph: fx.Graph, convs: Sequence[Fold]) -> list[Fold]:
    """Gives each an alias of its result, which stands where a convolution would."""
    sources = {
        node: is_private for conv in convs for node, is_private in _sources(conv.input, conv.members[0], True)
    }
    return list(filter(None, (_with_alias(graph, *each) for each in sources.items())))


def _sources(node: Any, conv: Node, is_private: bool) -> Iterator[tuple[Node, bool]]:
    """Yields the tensors of which the input is made, and whether the convolution could take in each."""
    if not is_beside(node, conv) or not isinstance(value(node).shape[1], int):
        return
    is_private = is_private and len(readers(node)) == 1
    yield node, is_private
    operation = AtenGraph().making(node, conv)
    if node.target is aten.cat.default:
        for part in [each for each in node.args[0] if value(each).dim() == value(node).dim()]:
            yield from _sources(part, conv, is_private=False)
    elif operation and operation.kind in (PAD, UPSAMPLE):
        yield from _sources(operation.operands[0], conv, is_private)
    elif passes_through(node, value(conv).dtype) and len(readers(node.args[0])) > 1:
        yield from _sources(node.args[0], conv, is_private)


def _with_alias(graph: fx.Graph, node: Node, is_private: bool) -> Fold | None:
    if (is_last := is_channels_last(value(node))) is None and not has_channels_last(value(node)):
        return None
    with graph.inserting_after(node):
        alias = graph.call_function(aten.alias.default, (node,))
    alias.meta = {"val": value(node)}
    node.replace_all_uses_with(alias, lambda user: user is not alias)
    fold = Fold(Form.of_copy(value(node), bool(is_last)), node, (), (alias,))
    match = beginnings(AtenGraph(), bare_match(fold), set())[0]
    if match.channel_norm or (match.norm and not is_private):
        made = ((each, AtenGraph().making(each, node)) for each in match.members_before)
        norm = next(
            each for each, operation in made if operation and operation.kind in (CHANNEL_NORM, GROUP_NORM)
        )
        alias.meta["nn_module_stack"] = norm.meta.get("nn_module_stack", {})
        return fold
    alias.replace_all_uses_with(node)
    graph.erase_node(alias)
    return None
