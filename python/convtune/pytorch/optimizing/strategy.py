"""Chooses a model's Strategy by the GPU's time for its examples."""

from collections.abc import Mapping

from convtune.pytorch import contest
from convtune.pytorch.optimizing.examples import Runner
from convtune.pytorch.optimizing.survey import survey_batches, uses_of
from convtune.pytorch.running.owner import Owner, Strategy, Use
from convtune.pytorch.tuning import lacking, time_layers, tune_and_time, tune_briefly

Layers = Mapping[Strategy, Mapping[Use, int]]

_ROUNDS = 3
_CLEAR_GAIN = 1.02  # so that noise does not change the choice from one process to the next


def can_be_timed(device: str) -> bool:
    """The host's times say nothing about a GPU."""
    return device != "host"


def survey_all(runner: Runner, owner: Owner) -> tuple[Layers, Layers]:
    """Returns the layers of each Strategy but the usual one, and those of all in larger batches."""
    usual, rivals, batches = owner.strategy, {}, {}
    strategies = sorted({usual, *(owner.rivals or ())})
    for owner.strategy in strategies:
        if owner.strategy != usual:
            rivals[owner.strategy] = uses_of(runner, owner)
        batches[owner.strategy] = survey_batches(runner, owner)
    owner.strategy = usual
    return rivals, batches


def choose(runner: Runner, owner: Owner, rivals: Layers, may_tune: bool) -> None:
    """Unless it `may_tune`, only those compete whose layers have been tuned before."""
    usual = owner.strategy
    if may_tune:
        tune_briefly(owner, lacking(owner, (use for uses in rivals.values() for use in uses)), "strategies")
    rivals = {strategy: uses for strategy, uses in rivals.items() if uses and not lacking(owner, uses)}
    if not rivals:
        return
    every = [use for uses in rivals.values() for use in uses]
    time_layers(owner, every)
    times_us = dict.fromkeys([usual, *rivals], float("inf"))
    owner.watch = lambda *_: None  # what loses here warns of nothing
    for owner.strategy in [*times_us] * _ROUNDS:
        time_us = contest.whole_run_us(runner.run, every[0].device)
        times_us[owner.strategy] = min(times_us[owner.strategy], time_us)
    owner.watch, owner.strategy_us = None, times_us
    owner.strategy = min(times_us, key=lambda each: times_us[each] * (1 if each == usual else _CLEAR_GAIN))
    if may_tune and owner.strategy != usual:
        owner.times_us.clear()
        tune_and_time(owner, rivals[owner.strategy], again=True)
    owner.sites, owner.stats = {}, {}  # their Layers have settled on kernels, and have counted these calls
