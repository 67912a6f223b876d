"""What the optimized model really runs on its examples, as a table."""

from collections import Counter
from typing import Any

from convtune._commands import query
from convtune._matcher.match import NORM_STEPS
from convtune._table import aligned
from convtune.pytorch import entries
from convtune.pytorch.optimizing.examples import Runner, closeness, difference
from convtune.pytorch.running import fp8
from convtune.pytorch.running.form import Form
from convtune.pytorch.running.owner import NO_KERNEL, Owner, Use

_HEADINGS = ("layer", "input", "folded in", "runs", "µs", "PyTorch µs", "")
_MOVES = {
    "dense": "channels last between dense layers",
    "all": "channels last between all layers",
    "none": "PyTorch's formats",
}


def _folded(form: Form, gives_moments: bool) -> str:
    before, after = (
        " ".join(op for op, *_ in form.linear_steps(side)[form.has_bias * (not side) :])
        for side in (True, False)
    )
    before = before.removeprefix("multiply add").strip() if form.norm or form.channel_norm else before
    pitches, channels = form.all_pitches(), form.channels()
    front = (
        pitches[0] > channels[0] and "slice",
        form.norm and "group_norm",
        form.channel_norm and f"{form.channel_norm[0]}_norm",
        before,
        *(f"{op}_by_item" for op, _ in form.modulation),
        form.in_act,
        form.upsample and "upsample",
        form.pad and ("pad" if form.pad_mode == "zeros" else form.pad_mode),
    )
    back = (
        after,
        form.shuffle and "shuffle",
        form.residual and "residual",
        form.act,
        form.gate and "gate",
        form.late_residual and "residual",
        (pitches[1] > channels[1] or form.earlier_frames) and "cat",
        gives_moments and "moments",
    )
    return " ".join(str(each) for each in (*front, *back) if each).replace(" ".join(NORM_STEPS), "batch_norm")


def _beside_fp8(times_us: list[float] | None, usual: str) -> tuple[str, str]:
    """Returns the time of what runs, and a remark on the other."""
    if not times_us:
        return usual, ""
    in_fp8, without = times_us
    return (
        f"{min(times_us):.1f}",
        f"{without:.1f} without fp8" if in_fp8 < without else f"{in_fp8:.1f} in fp8",
    )


def _notes_on_chains(owner: Owner) -> list[str]:
    """The tuner's times, of a chain and of its layers apart."""
    notes = []
    fused = {chain: chain.handle(owner) for chain, cause in owner.chains.items() if not cause}
    choices = {chain.name(): each.choice for chain, each in fused.items() if not isinstance(each, str)}
    specs, options = [each.tuned_spec for each in choices.values()], owner.options
    results = query(specs, db=options["db"], cache=options["cache"], verbose=False) if specs else []
    for name, choice in choices.items():
        stored = next(r for r in results if (r.spec, r.device) == (choice.tuned_spec, choice.tuned_gpu))
        apart = f", and {stored.apart_us:.1f} µs apart" if stored.apart_us else ""
        notes.append(f"The chain {name} fuses its layers {stored.fused}: {stored.time_us:.1f} µs{apart}.")
    for cause, count in Counter(filter(None, owner.chains.values())).items():
        notes.append(f"Chains that run as separate layers, because {cause}: {count}.")
    return notes


def run_and_report(runner: Runner, owner: Owner, expected: Any, tuned_now: int) -> tuple[str, float | None]:
    """Also returns how far the outputs are from `expected`."""
    rows: dict[object, list[str]] = {}

    def watch(use: Use, launch: Any) -> None:
        name, form, size, _ = use
        if launch != NO_KERNEL or not form.has_plainer_form():  # otherwise that is tried next
            times = owner.times_us.get(owner.tuned_spec(use))
            kernel, why = ("PyTorch", launch) if isinstance(launch, str) else (launch.variant, "")
            times = None if kernel.startswith("chain.") else times  # they are of the layer alone
            cells = [f"{time:.1f}" for time in times[:2]] if times else ["", ""]
            if times and not why and owner.fp8_us:
                cells[0], why = _beside_fp8(owner.fp8_us.get((form, size)), cells[0])
            if not why and owner.fp8_us is not None and (cause := fp8.misfit(form)):
                why = f"no fp8: {cause}"
            rows[use] = [
                name,
                "x".join(map(str, size)),
                _folded(form, getattr(launch, "gives_moments", False)),
                kernel,
                *cells,
                why,
            ]

    owner.watch, owner.chains = watch, {}
    runner.run()  # the groups learn their kernels
    error, owner.watch = difference(runner.run(), expected), None
    told = {(row[0], row[-1]) for row in rows.values()}
    for name, each in owner.stats.items():
        for why in (why for why in each.pytorch if (name, why) not in told):
            rows[name, why] = [name, "", "", "PyTorch", "", "", why]
        each.kernels.clear()  # its layers count in this very object
        each.pytorch, each.uncaptured = Counter(), 0
    ours = sum(row[3] != "PyTorch" for row in rows.values())
    captures = [each for binding in entries.bindings(runner.model) for each in binding.captures.items()]
    notes = [f"No graph covers {c.name or 'model'}.{name}: {c.failure}" for name, c in captures if c.failure]
    if others := sum(owner.other_ops.values(), Counter[str]()):
        notes.append(
            f"Around the layers, PyTorch runs: {', '.join(f'{n} {op}' for op, n in others.most_common())}."
        )
    notes += _notes_on_chains(owner)
    for (moves, splits_glu), time_us in owner.strategy_us.items():
        verdict = "Chosen" if (moves, splits_glu) == owner.strategy else "Tried"
        notes.append(
            f"{verdict}, at {time_us:.0f} µs a run: {_MOVES[moves]}{', and GLUs split' * splits_glu}."
        )
    notes.append(f"convtune: runs {ours} of {len(rows)} layers, and leaves {len(rows) - ours} to PyTorch.")
    if owner.fp8_us is not None:
        notes.append(f"In fp8: {sum(row[3].endswith('fp8') for row in rows.values())} of them.")
    notes.append(f"Newly tuned into {owner.options['db']}: {tuned_now}.")
    notes.append(closeness(error))
    return aligned([_HEADINGS, *rows.values()], notes), error
