"""Has a layer give the moments of its output, where the next would read all of that only for its norm."""

from collections.abc import Sequence

from convtune.pytorch.aten.graph import suits_wgmma
from convtune.pytorch.aten.nodes import hints, value
from convtune.pytorch.folding import Fold

# Reading a smaller tensor again takes no longer than the two small launches that moments need.
FEWEST_BYTES = 24 << 20


def with_next_norms(folds: Sequence[Fold]) -> list[Fold]:
    norms = {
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


def _may_give_moments(fold: Fold) -> bool:
    form, y = fold.form, value(fold.members[-1])
    has_vectors = y.element_size() == 2 and y.shape[1] // form.geometry[5] % 8 == 0
    is_large = 2 * hints([y.numel()])[0] >= FEWEST_BYTES
    return bool(form.weight_dtype) and has_vectors and is_large and suits_wgmma(fold.members[0])
