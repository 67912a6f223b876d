"""The pass: puts our ops in place of an ATen graph's convolutions, and of what folds into them."""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx import Node

from convtune.pytorch import glu
from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.nodes import INPUTS, name_of, value
from convtune.pytorch.buffers import Buffers, after_frames
from convtune.pytorch.folding import Fold, all_folds, bare_fold, is_channels_last
from convtune.pytorch.frames import settle_cached_frames, with_earlier_frames
from convtune.pytorch.gates import widen_gates
from convtune.pytorch.lone_norms import lone_norms
from convtune.pytorch.moments import pool_from_moments, with_maker, with_next_norms
from convtune.pytorch.placement import Placement
from convtune.pytorch.running import ops
from convtune.pytorch.running.owner import OWNERS, SLOWER, Owner, Strategy

GROUP_BYTES = 128 << 20  # of weights for one launch, so that a large model needs no room for a second copy

Choose = Callable[[Owner, list[list[Fold]]], Sequence[Fold | str]]  # a fold for each layer, or why none


def strategies_for(graph: fx.Graph) -> list[Strategy]:
    """Returns those that may differ in what they make of it, the usual one first."""
    convs = graph.find_nodes(op="call_function", target=aten.convolution.default)
    planar_groups = {conv.args[8] for conv in convs if not is_channels_last(value(conv))}
    moves = ["dense", *["none"] * bool(planar_groups), *["all"] * bool(planar_groups - {1})]
    splits = [False, *[True] * any(map(glu.can_split, convs))]
    return [Strategy(*each) for each in itertools.product(moves, splits)]


def rewrite(
    graph: fx.Graph, owner_of_all: Owner | None, choose: Choose, prefix: str = "", strategy: Any = None
) -> None:
    """Takes the convolutions that are marked as a model's, and with `owner_of_all` the others too.

    Only an eager graph gives a `strategy`.
    """
    by_owner: dict[Owner, list[Node]] = {}
    for node in graph.nodes:
        owner = OWNERS[ops.parse(node.args[-1])[0]] if node.target is ops.CONVOLUTION else owner_of_all
        if owner and node.target in (ops.CONVOLUTION, aten.convolution.default):
            by_owner.setdefault(owner, []).append(node)
            node.meta["layer_name"] = name = name_of(node, prefix)
            node.meta.pop("eager_input_vals", None)
            # This stays where there is no fold, and then each call settles what runs.
            node.target, node.args = ops.CONVOLUTION, (*node.args[:9], repr((owner.key, name)))
    for owner, convs in by_owner.items():
        _drop_idle_slices(graph)
        moves, splits_glu = strategy or owner.strategy
        for conv in [each for each in convs if splits_glu and glu.can_split(each)]:
            convs.remove(conv)
            convs += glu.split(graph, conv)
        if owner.finds_chains:
            widen_gates(graph, convs)
        # Inductor's own norm after a depthwise layer is no slower than that of a chain.
        options = _options(graph, convs, prefix, owner.finds_chains and bool(strategy))
        placement, verdicts = _placed_verdicts(graph, options, moves, functools.partial(choose, owner))
        left = []
        for (first, *_), verdict in zip(options, verdicts, strict=True):
            if isinstance(verdict, str):
                conv = first.members[0]
                if first.form.weight_dtype:
                    conv.target, conv.args = aten.convolution.default, conv.args[:9]
                left.append((conv.meta["layer_name"], verdict))
        folds = [each for each in verdicts if isinstance(each, Fold)]
        _pack_in_groups(graph, owner, _insert_layers(graph, folds, placement), left)
        graph.eliminate_dead_code()


def _drop_idle_slices(graph: fx.Graph) -> None:
    """On a GPU, a symbolic trace of x[:, :8] starts with a slice of all items, which would hide the next."""
    for node in graph.find_nodes(op="call_function", target=aten.slice.Tensor):
        if node.args[2:] == (0, sys.maxsize) and not node.kwargs:
            node.replace_all_uses_with(node.args[0], lambda user: user.target is aten.slice.Tensor)
            if not node.users:
                graph.erase_node(node)


def _options(graph: fx.Graph, convs: list[Node], prefix: str, for_chains: bool) -> list[list[Fold]]:
    for conv in convs:
        settle_cached_frames(conv)
    norms = lone_norms(graph, [*filter(None, map(bare_fold, convs))], for_chains)
    for norm in norms:
        norm.members[0].meta["layer_name"] = name_of(norm.members[0], prefix) or "norm"
    # Only now, since a convolution may read a norm's alias.
    bare = sorted([*norms, *filter(None, map(bare_fold, convs))], key=lambda fold: fold.members[0])
    options = all_folds(bare)
    kept = [each for each in options if (form := each[0].form).weight_dtype or form.norm or form.channel_norm]
    fullest = with_next_norms([with_earlier_frames(each[0]) for each in kept])
    return [[first, *others] for first, (_, *others) in zip(fullest, kept, strict=True)]


def _placed_verdicts(
    graph: fx.Graph, options: list[list[Fold]], moves: str, choose: Callable[..., Sequence[Fold | str]]
) -> tuple[Placement, Sequence[Fold | str]]:
    """A layer that the placement binds stays our op. If one has no kernel, no tensor is moved."""
    placement, nowhere = Placement(graph, [folds[0] for folds in options], moves), Placement(graph, [])
    bound = {i: placement.placed(folds[0]) for i, folds in enumerate(options) if placement.binds(folds[0])}
    free = [list(map(nowhere.placed, folds)) for folds in options]
    verdicts = choose([[bound[i]] if i in bound else folds for i, folds in enumerate(free)])
    if all(verdicts[i] in (fold, SLOWER) for i, fold in bound.items()):
        return placement, [bound.get(i, each) for i, each in enumerate(verdicts)]
    return nowhere, choose(free)


def _insert_layers(graph: fx.Graph, folds: list[Fold], placement: Placement) -> dict[Node, Fold]:
    """Returns them in the graph's order."""
    layers, buffers = {}, Buffers(graph, placement)
    for fold in sorted(folds, key=lambda each: each.members[-1]):
        with graph.inserting_before(result := fold.members[-1]):
            # Copies into a buffer come first, so that no range is of one that is written afterwards.
            for _ in range(2):
                x, *residuals = map(buffers.read, (fold.input, *fold.residuals))
            layer = graph.call_function(ops.LAYER, (x, [*residuals, *fold.modulation], [*fold.constants]))
        layers[layer] = fold
        layer.meta = {key: each for key, each in result.meta.items() if key != "eager_input_vals"}
        buffers.write(layer, result)
    for layer, fold in layers.items():  # only now, since one's result is another's input
        members = fold.members
        with graph.inserting_before(layer.next):
            own = after_frames(graph, layer, fold) if fold.joined else buffers.own_range(layer, members[-1])
        members[-1].replace_all_uses_with(own)
        for size in [user for each in members for user in each.users if user.target is aten.sym_size.int]:
            for reshape in set(size.users).intersection(members):  # dead, and before the size's new place
                reshape.args = reshape.args[:1]
            size.update_arg(0, own)
            own.append(size)
    return layers


def _pack_in_groups(graph: fx.Graph, owner: Owner, layers: dict[Any, Fold], left: list[Any]) -> None:
    groups: dict[Node, list[Any]] = {}  # the layers of each pack
    latest: dict[object, tuple[Node, int]] = {}  # packs, with their bytes
    for layer, fold in layers.items():
        x, _, constants = layer.args
        # Computed weights are never frozen, so they keep apart from those that can be.
        kind = value(x).device, all(each.op in INPUTS for each in constants)
        size = math.prod(fold.form.weight_shape) * value(x).element_size() * bool(fold.form.weight_dtype)
        pack, packed = latest.get(kind, (None, 0))
        if pack is None or packed + size > GROUP_BYTES or not _hoist(constants, pack):
            with graph.inserting_before(layer), value(x).fake_mode:
                pack, packed = graph.call_function(ops.PACK, (x,)), 0
                pack.meta["val"] = value(x).new_empty(1, dtype=torch.uint8)
        latest[kind], members = (pack, packed + size), groups.setdefault(pack, [])
        layers[layer] = fold = with_maker(fold, [layers[each] for each in members])
        layer.args += pack, repr((owner.key, fold.members[0].meta["layer_name"], (*fold.form,), len(members)))
        if fold.form.next_norm and (not owner.options or owner.gives_moments(fold.use())):
            pool_from_moments(graph, layer, fold, len(members))
        members.append(layer)
    for pack, members in groups.items():
        forms = [(*layers[layer].form,) for layer in members]
        pack.args += [each for layer in members for each in layer.args[2]], repr((owner.key, forms, left))
        left = []
    for name, cause in left:  # no op is there to count them in each call
        owner.leave(name, cause)


def _hoist(constants: Sequence[Node], pack: Node) -> bool:
    """Moves what computes the constants before the pack, unless that takes a layer or has an effect."""
    late, waiting = set(), list(constants)
    while waiting:
        if (node := waiting.pop()) > pack and node not in late:
            if node.target in (ops.LAYER, ops.LAYER_INTO, ops.CONVOLUTION) or node.is_impure():
                return False
            late.add(node)
            waiting += node.all_input_nodes
    for node in sorted(late):
        pack.prepend(node)
    return True
