"""Boosted trees over named integers, in the form that tuner/prediction/trees.h reads."""

import math
from collections.abc import Sequence
from typing import Any

from sklearn.ensemble import GradientBoostingRegressor  # type: ignore[import-untyped]

Inputs = dict[str, int]


class Trees:
    def __init__(
        self,
        inputs: Sequence[Inputs],
        targets: Sequence[float],
        weights: Sequence[float] | None = None,
        **settings: float,
    ) -> None:
        self.names = sorted({name for each in inputs for name in each})
        self.booster = GradientBoostingRegressor(random_state=0, **settings)
        self.booster.fit(self.matrix(inputs), targets, sample_weight=weights)

    def matrix(self, inputs: Sequence[Inputs]) -> list[list[int]]:
        return [[each.get(name, 0) for name in self.names] for each in inputs]

    def factors(self, inputs: Sequence[Inputs]) -> list[float]:
        """The targets are logarithms."""
        return [math.exp(value) for value in self.booster.predict(self.matrix(inputs))]

    def stored(self) -> list[Any]:
        def nested(tree: Any, node: int) -> Any:
            below, above = tree.children_left[node], tree.children_right[node]
            if below < 0:
                return round(self.booster.learning_rate * tree.value[node].item(), 4)
            threshold = math.floor(tree.threshold[node])
            return [self.names[tree.feature[node]], threshold, nested(tree, below), nested(tree, above)]

        mean = round(self.booster.init_.constant_.item(), 4)
        return [mean, *(nested(stage.tree_, 0) for [stage] in self.booster.estimators_)]
