"""After the pass: puts one op in place of each run of our layers that makes a chain."""

from collections import Counter, defaultdict
from typing import Any

from torch import fx

from convtune._matcher.chains import Link, all_chains
from convtune.pytorch.aten.nodes import hints, value
from convtune.pytorch.running import ops
from convtune.pytorch.running.chain import ChainUse, stages_of
from convtune.pytorch.running.form import Form
from convtune.pytorch.running.owner import OWNERS, Owner, Use


def join_chains(graph: fx.Graph) -> dict[Owner, Counter[ChainUse]]:
    """Returns them at the size that was traced."""
    links = filter(None, map(_link_of, graph.find_nodes(op="call_function", target=ops.LAYER)))
    found = defaultdict[Owner, Counter[ChainUse]](Counter)
    for run in all_chains(links, lambda node: node.users, _can_follow):
        first, last = run[0].result, run[-1].result
        key, *_, index = ops.parse(first.args[4])
        uses, adds = tuple(_use_of(each.result) for each in run), tuple(each.stage.adds_input for each in run)
        found[OWNERS[key]][ChainUse(uses, adds)] += 1
        stages = [(use.name, (*use.form,)) for use in uses]
        constants = [constant for each in run for constant in each.result.args[2]]
        sides, token = last.args[1][adds[-1] :], first.args[3]
        last.target, last.args = (
            ops.CHAIN,
            (first.args[0], sides, constants, token, repr((key, stages, adds, index))),
        )
        for link in reversed(run[:-1]):
            graph.erase_node(link.result)
    return found


def _use_of(layer: Any) -> Use:
    (_, name, form, _), x = ops.parse(layer.args[4]), value(layer.args[0])
    return Use(name, Form(*form), hints(x.shape), x.device)


def _link_of(layer: Any) -> Link | None:
    x, sides, constants, _, site = layer.args
    if not OWNERS[ops.parse(site)[0]].finds_chains:
        return None
    form = (use := _use_of(layer)).form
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
