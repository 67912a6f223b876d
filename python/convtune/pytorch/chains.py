"""After the pass: puts one op in place of each run of our layers that makes a chain."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from convtune._matcher.chains import Link, all_chains
from convtune.pytorch.aten.nodes import hints, poolings, value
from convtune.pytorch.moments import take_means
from convtune.pytorch.running import ops
from convtune.pytorch.running.chain import NO_GAIN, ChainUse, stages_of
from convtune.pytorch.running.form import Form
from convtune.pytorch.running.owner import OWNERS, Owner, Use


def join_chains(graph: fx.Graph, tune: Callable[[Owner, Mapping[ChainUse, int]], None] | None = None) -> None:
    """`tune` is first given them all, at the size that was traced."""
    links = filter(None, map(_link_of, graph.find_nodes(op="call_function", target=ops.LAYER)))
    runs = [(run, _chain_of(run)) for run in all_chains(links, lambda node: node.users, _can_follow)]
    by_owner = defaultdict[Owner, Counter[ChainUse]](Counter)
    for run, chain in runs:
        by_owner[_owner_of(run[0].result)][chain] += 1
    if tune:
        for owner, chains in by_owner.items():
            tune(owner, chains)
    for run, chain in runs:
        layers: list[Any] = [link.result for link in run]
        # Inductor calls a layer directly, which takes the host less time than a chain that hands it on.
        has_one_size = tune and not has_free_symbols(value(layers[0].args[0]))
        if not (has_one_size and chain.fused(_owner_of(layers[0])) == NO_GAIN):
            _join(graph, layers, chain)


def _join(graph: fx.Graph, layers: list[Any], chain: ChainUse) -> None:
    owner, (x, _, _, token, site), last = _owner_of(layers[0]), layers[0].args, layers[-1]
    stages, index = [(use.name, (*use.form,)) for use in chain.stages], ops.parse(site)[3]
    site = repr((owner.key, stages, chain[1:], index))
    constants = [constant for layer in layers for constant in layer.args[2]]
    last.target, last.args = ops.CHAIN, (x, last.args[1][chain.adds_input[-1] :], constants, token, site)
    for layer in reversed(layers[:-1]):
        graph.erase_node(layer)
    # A compiler may pool faster than our op does without moments.
    if chain.gives_means and not (owner.options and isinstance(chain.fused(owner), str)):
        for pooling in take_means(graph, last, index):
            graph.erase_node(pooling)


def _owner_of(layer: Any) -> Owner:
    return OWNERS[ops.parse(layer.args[4])[0]]


def _use_of(layer: Any) -> Use:
    (_, name, form, _), x = ops.parse(layer.args[4]), value(layer.args[0])
    return Use(name, Form(*form), hints(x.shape), x.device)


def _chain_of(run: list[Link]) -> ChainUse:
    uses, last = tuple(_use_of(link.result) for link in run), run[-1]
    gives_means = last.stage.may_give_means() and bool(poolings(last.result))
    return ChainUse(uses, tuple(link.stage.adds_input for link in run), gives_means)


def _link_of(layer: Any) -> Link | None:
    if not _owner_of(layer).finds_chains:
        return None
    (x, sides, constants, *_), form = layer.args, (use := _use_of(layer)).form
    is_whole = all(pitch in (0, channels) for pitch, channels in zip(form.all_pitches(), form.channels()))
    adds_input = bool(form.residual) and sides[0] is x
    if not is_whole or form.earlier_frames or form.next_norm or not (stages := stages_of(use, adds_input)):
        return None
    return Link(stages[0], x, layer, [*sides[adds_input:], *constants])


def _can_follow(earlier: Link, later: Link) -> bool:
    """Their packed weights must be adjacent. Only in channels last are its stages layers that are tuned."""
    (*_, token, site), (*_, own_token, own_site) = earlier.result.args, later.result.args
    is_next = token is own_token and ops.parse(site)[3] + 1 == ops.parse(own_site)[3]
    return is_next and _use_of(earlier.result).form.writes_last()
