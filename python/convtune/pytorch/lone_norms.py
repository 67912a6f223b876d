"""Norms that become layers of their own, with the steps and the activation that follow them.

A convolution takes in no norm over the channels, and none that something else reads too, such as a skip
connection or a causal layer's cache. One pass then makes the tensor, right where its readers want it.
A norm after a depthwise layer becomes one too, so that the two make a chain.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor, fx
from torch.fx import Node

from convtune._matcher.before import beginnings
from convtune._matcher.graph import CHANNEL_NORM, GROUP_NORM, PAD, UPSAMPLE
from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.channel_norms import channel_norm
from convtune.pytorch.aten.graph import AtenGraph, is_beside
from convtune.pytorch.aten.nodes import add_call, passes_through, readers, same, value
from convtune.pytorch.folding import Fold, bare_match, has_channels_last, is_channels_last
from convtune.pytorch.running.form import Form

_PERMUTE = aten.permute.default
_LONGEST_NORM = 10  # in nodes, as Inductor spells it with its casts


def lone_norms(graph: fx.Graph, convs: Sequence[Fold], for_chains: bool) -> list[Fold]:
    """Gives each an alias of its result, which stands where a convolution would."""
    sources = {
        node: is_private for conv in convs for node, is_private in _sources(conv.input, conv.members[0], True)
    }
    for conv in convs if for_chains else ():
        sources |= dict.fromkeys(_norm_after_depthwise(graph, conv), False)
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


def _norm_after_depthwise(graph: fx.Graph, fold: Fold) -> list[Node]:
    """As in ConvNeXt, whose channels then stay last. Returns its result, with the axes put back for us."""
    conv, is_depthwise = fold.members[0], fold.form.weight_shape[1] == 1 < fold.form.geometry[5]
    permuted = readers(conv)
    if not (is_depthwise and fold.form.channels_last and [each.target for each in permuted] == [_PERMUTE]):
        return []
    near, rank = {*permuted}, value(conv).dim()
    for _ in range(_LONGEST_NORM):
        near |= {each for node in near for each in readers(node) if _may_spell_norm(each, permuted[0])}
    for last in sorted((each for each in near if _is_like(each, permuted[0])), reverse=True):
        with graph.inserting_after(last):
            result = add_call(graph, _PERMUTE, last, [0, rank - 1, *range(1, rank - 1)])
        if (norm := channel_norm(result, value(conv).dtype)) and norm.operands[0] is conv:
            with graph.inserting_after(result):
                again = add_call(graph, _PERMUTE, result, [0, *range(2, rank), 1])
            last.replace_all_uses_with(again)
            result.update_arg(0, last)
            result.meta["nn_module_stack"] = last.meta.get("nn_module_stack", {})
            return [result]
        graph.erase_node(result)
    return []


def _is_like(node: Node, like: Node) -> bool:
    return is_beside(node, like) and same(value(node).shape, value(like).shape)


def _may_spell_norm(node: Node, like: Node) -> bool:
    """True unless it leaves the pixels of `like`."""
    made = value(node)
    return isinstance(made, tuple | list) or (
        isinstance(made, Tensor) and same(made.shape[:-1], value(like).shape[:-1])
    )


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
