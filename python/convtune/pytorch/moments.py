"""Has a layer give the moments of its output, where a norm or a pooling would read all of that again."""

from collections.abc import Sequence

from torch import fx
from torch.fx import Node

from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.graph import suits_wgmma
from convtune.pytorch.aten.nodes import add_call, hints, poolings, value
from convtune.pytorch.folding import Fold
from convtune.pytorch.running import ops

# Reading a smaller tensor again takes no longer than the two small launches that moments need.
FEWEST_BYTES = 24 << 20


def with_next_norms(folds: Sequence[Fold]) -> list[Fold]:
    results = [fold.members[-1] for fold in folds]
    # An instance norm's statistics cost what a pooling does.
    norms = {y: (value(y).shape[1], 1e-5, False) for y in results if poolings(y)}
    norms |= {
        fold.input: (*fold.form.norm, bool(fold.form.linear_steps(before=True)))
        for fold in folds
        if fold.form.norm
    }
    return [
        fold._replace(form=fold.form._replace(next_norm=norms[fold.members[-1]]))
        if fold.members[-1] in norms and _may_give_moments(fold)
        else fold
        for fold in folds
    ]


def with_maker(fold: Fold, earlier: Sequence[Fold]) -> Fold:
    """`earlier` are the layers before it in its group."""
    for number, maker in enumerate(earlier):
        groups = maker.form.next_norm and maker.form.next_norm[0]
        if maker.members[-1] is fold.input and fold.form.norm and groups == fold.form.norm[0]:
            return fold._replace(form=fold.form._replace(maker=number))
    return fold


def pool_from_moments(graph: fx.Graph, layer: Node, fold: Fold, number: int) -> None:
    """`layer` has this number in its group."""
    if fold.form.next_norm and fold.form.next_norm[0] == value(layer).shape[1]:
        take_means(graph, layer, number)


def take_means(graph: fx.Graph, layer: Node, number: int) -> list[Node]:
    """Returns the poolings that this leaves unread."""
    for pooling in (replaced := poolings(layer)):
        with graph.inserting_before(pooling):
            op = ops.SOLE_MEANS if "starts_gate" in pooling.meta else ops.MEANS
            means = add_call(graph, op, layer, layer.args[3], number)
            for axis in range(2, value(pooling).dim()):
                means = add_call(graph, aten.unsqueeze.default, means, axis)
        pooling.replace_all_uses_with(means)
    return replaced


def _may_give_moments(fold: Fold) -> bool:
    form, y = fold.form, value(fold.members[-1])
    has_vectors = y.element_size() == 2 and y.shape[1] // form.geometry[5] % 8 == 0
    is_large = 2 * hints([y.numel()])[0] >= FEWEST_BYTES
    return bool(form.weight_dtype) and has_vectors and is_large and suits_wgmma(fold.members[0])
