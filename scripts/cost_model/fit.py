"""Fits the cost model to recorded times, and prints as JSON how it does on models that it has not seen.

A part is written only where it beats the variants' own estimates on those. It needs no GPU.
"""

import argparse
import csv
import json
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from timings import LIBRARIES, Config, Layer, Search, model_of, read_layers
from trees import Inputs, Trees

FOLDER = Path(__file__).resolve().parent
SHIPPED = FOLDER.parents[1] / "tuner" / "prediction" / "cost_model.json"

# Their estimates are far rougher than the other variants', whose errors they would drown.
FITTED_ALONE = ("naive", *LIBRARIES)
LEVEL_TREES = {"n_estimators": 80, "learning_rate": 0.1, "max_depth": 3, "min_samples_leaf": 4}
ORDER_TREES = {
    "n_estimators": 60,
    "learning_rate": 0.15,
    "max_depth": 6,
    "max_leaf_nodes": 12,
    "min_samples_leaf": 10,
    "subsample": 0.7,
}
REORDERED = 256
FEWEST_LAYERS = 5  # for a variant's level
# For its order. An export keeps only the best few configs, from which it would seem that all are good.
FEWEST_SWEPT_LAYERS, FEWEST_CONFIGS, ORDER_FOLDS = 20, 10, 5
LEAST_GAIN = 1.01
FAR_BEHIND = 1.5  # as in tuner/history/unlikely_libraries.cpp

Ratios = dict[Config, float]


def folds(searches: Sequence[Search], most: int | None = None) -> Iterator[tuple[list[Search], list[Search]]]:
    """Those to fit to and those to test on, which share no model. By default one model is left out."""
    models = sorted({search.model for search in searches})
    count = min(most or len(models), len(models))
    for fold in range(count):
        left_out = models[fold::count]
        yield (
            [search for search in searches if search.model not in left_out],
            [search for search in searches if search.model in left_out],
        )


def spans_models(searches: Sequence[Search], fewest_layers: int) -> bool:
    return len(searches) >= fewest_layers and len({search.model for search in searches}) > 1


def typical_error(searches: Sequence[Search], predicted_us: Sequence[float]) -> float:
    """As a factor: the root mean square in logarithms."""
    errors = [math.log(time / search.best_us) for search, time in zip(searches, predicted_us, strict=True)]
    return math.exp(math.sqrt(statistics.fmean(error**2 for error in errors)))


def slowdowns(values: Sequence[float]) -> dict[str, Any]:
    if not values:
        return {"layers": 0}
    return {"layers": len(values), "mean": statistics.geometric_mean(values), "worst": max(values)}


def level_inputs(search: Search) -> Inputs:
    percent = round(100 * search.estimate_us / search.ideal_us)
    return search.features | {f"variant.{search.variant}": 1, "estimate.percent_of_ideal": percent}


def fit_level(searches: Sequence[Search]) -> Trees:
    targets = [math.log(search.best_us / search.estimate_us) for search in searches]
    return Trees([level_inputs(search) for search in searches], targets, None, **LEVEL_TREES)


def levels_us(trees: Trees, searches: Sequence[Search]) -> dict[Search, float]:
    factors = trees.factors([level_inputs(search) for search in searches])
    return {search: search.estimate_us * factor for search, factor in zip(searches, factors, strict=True)}


def head_times(search: Search) -> dict[Config, float]:
    head = list(search.estimates_us)[:REORDERED]
    return {config: search.times_us[config] for config in head if config in search.times_us}


def fit_order(searches: Sequence[Search]) -> Trees:
    inputs, targets, weights = [], [], []
    for search in searches:
        times = head_times(search)
        errors = [math.log(time / search.estimates_us[config]) for config, time in times.items()]
        level = statistics.median(errors)
        inputs += [search.features | dict(config) for config in times]
        # How bad a bad config is matters little.
        targets += [min(max(error - level, -math.log(2)), math.log(2)) for error in errors]
        weights += [search.best_us / time for time in times.values()]
    return Trees(inputs, targets, weights, **ORDER_TREES)


def ratios_of(search: Search, order: Trees | None = None) -> Ratios:
    """As CostModel::predict gives them."""
    ratios = {config: estimate / search.estimate_us for config, estimate in search.estimates_us.items()}
    if order is None:
        return ratios
    head = list(ratios)[:REORDERED]
    factors = order.factors([search.features | dict(config) for config in head])
    scores = [ratios[config] * factor for config, factor in zip(head, factors, strict=True)]
    least = min(scores)
    return ratios | {config: score / least for config, score in zip(head, scores, strict=True)}


def first_pick(search: Search, ratios: Ratios) -> float:
    """The slowdown of the first of the configs that were timed."""
    return search.times_us[min(head_times(search), key=ratios.__getitem__)] / search.best_us


class Fit:
    """The cost model, and what it predicts for each search when that search's model is left out."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.by_variant: dict[str, list[Search]] = defaultdict(list)
        for layer in layers:
            for search in layer:
                self.by_variant[search.variant].append(search)
        searches = [search for layer in layers for search in layer]
        self.predicted_us: dict[Search, float] = {}
        self.model: dict[str, Any] = {
            "compute_capabilities": sorted(
                {search.features["card.compute_capability"] for search in searches}
            ),
            "reordered": REORDERED,
            "levels": [],
            "orders": [],
        }
        self.report: dict[str, Any] = {
            "layers": len(layers),
            "models": len({search.model for search in searches}),
            "times": sum(max(len(search.times_us), 1) for search in searches),
            "levels": {},
            "orders": {},
        }

    def add_levels(self) -> None:
        parts: dict[str, list[Search]] = defaultdict(list)
        for variant, searches in sorted(self.by_variant.items()):
            if spans_models(searches, FEWEST_LAYERS):
                parts[variant if variant in FITTED_ALONE else "kernels"] += searches
        for name, searches in parts.items():
            unseen: dict[Search, float] = {}
            for known, left_out in folds(searches):
                unseen |= levels_us(fit_level(known), left_out)
            before = typical_error(searches, [search.estimate_us for search in searches])
            after = typical_error(searches, [unseen[search] for search in searches])
            is_better = after * LEAST_GAIN < before
            self.predicted_us |= unseen if is_better else {search: search.estimate_us for search in searches}
            trees = fit_level(searches).stored() if is_better else []
            self.model["levels"].append(
                {"variants": sorted({each.variant for each in searches}), "trees": trees}
            )
            self.report["levels"][name] = {
                "searches": len(searches),
                "estimate": before,
                "fitted": after,
                "shipped": is_better,
            }

    def add_orders(self) -> None:
        for variant, searches in sorted(self.by_variant.items()):
            swept = [search for search in searches if len(head_times(search)) >= FEWEST_CONFIGS]
            if not spans_models(swept, FEWEST_SWEPT_LAYERS):
                continue
            unseen: dict[Search, Ratios] = {}
            for known, left_out in folds(swept, ORDER_FOLDS):
                order = fit_order(known)
                unseen |= {search: ratios_of(search, order) for search in left_out}
            before = slowdowns([first_pick(search, ratios_of(search)) for search in swept])
            after = slowdowns([first_pick(search, unseen[search]) for search in swept])
            is_better = after["mean"] * LEAST_GAIN < before["mean"]
            self.report["orders"][variant] = {"estimate": before, "fitted": after, "shipped": is_better}
            if is_better:
                self.model["orders"].append({"variants": [variant], "trees": fit_order(swept).stored()})

    def judge_choices(self) -> None:
        """On the layers that have times of several of our kernels."""
        chosen: dict[str, list[float]] = {"estimate": [], "fitted": []}
        winners_behind = []
        for layer in self.layers:
            ours = [each for each in layer if each in self.predicted_us and each.variant not in FITTED_ALONE]
            if len(ours) < 2:
                continue
            winner, choice = (
                min(ours, key=lambda each: each.best_us),
                min(ours, key=self.predicted_us.__getitem__),
            )
            chosen["estimate"].append(min(ours, key=lambda each: each.estimate_us).best_us / winner.best_us)
            chosen["fitted"].append(choice.best_us / winner.best_us)
            winners_behind.append(self.predicted_us[winner] / self.predicted_us[choice])
        self.report["chosen_variant"] = {name: slowdowns(values) for name, values in chosen.items()}
        self.report["winner_predicted_behind"] = slowdowns(winners_behind)

    def judge_libraries(self) -> None:
        """How many layers would go without cuDNN under a limit, and what that would cost them."""
        kept, losses = 0, []
        for layer in self.layers:
            known = [each for each in layer if each in self.predicted_us]
            ours = [each for each in known if each.variant not in LIBRARIES]
            for cudnn in (each for each in known if each.variant == "cudnn" and ours):
                if self.predicted_us[cudnn] > FAR_BEHIND * min(map(self.predicted_us.__getitem__, ours)):
                    losses.append(max(min(each.best_us for each in ours) / cudnn.best_us, 1))
                else:
                    kept += 1
        self.report["without_cudnn"] = slowdowns(losses) | {"layers_that_keep_it": kept}


def held_out_models() -> set[str]:
    with (FOLDER / "held_out.csv").open() as file:
        return {model_of(row["name"]) for row in csv.DictReader(file)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the convtune program")
    parser.add_argument(
        "sources", nargs="+", type=Path, help="databases, or results as JSON; the oldest first"
    )
    parser.add_argument("--gpu", default="H200", help="the card of results that name none [H200]")
    parser.add_argument(
        "--output", type=Path, default=SHIPPED, help="the model [the one that the build embeds]"
    )
    arguments = parser.parse_args()

    layers = read_layers(arguments.program, arguments.sources, arguments.gpu)
    if leaked := held_out_models() & {layer[0].model for layer in layers}:
        sys.exit(f"error: held_out.csv must stay unseen, but there are times of {', '.join(sorted(leaked))}.")
    fit = Fit(layers)
    fit.add_levels()
    if not fit.model["levels"]:
        sys.exit(f"error: no variant has times on {FEWEST_LAYERS} layers of at least two models.")
    fit.add_orders()
    fit.judge_choices()
    fit.judge_libraries()
    arguments.output.write_text(json.dumps(fit.model, separators=(",", ":")) + "\n")
    print(
        json.dumps(
            json.loads(json.dumps(fit.report), parse_float=lambda text: round(float(text), 3)), indent=1
        )
    )


if __name__ == "__main__":
    main()
