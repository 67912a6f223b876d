"""What ran. A program that only calls `enable` must not wait for Dynamo to be imported here."""

import copy

from torch import nn

from convtune.pytorch.running.owner import OWNERS, LayerStats


def stats(model: nn.Module | None = None) -> list[LayerStats]:
    """Returns each layer's calls since `optimize`: of this model, or of all that the process holds."""
    if model is None:
        owners = list(OWNERS.values())
    else:
        from convtune.pytorch import entries

        owners = entries.owners(model)
    every = [each for owner in owners for each in list(owner.stats.values())]
    return [copy.deepcopy(each) for each in every if each.kernels or each.pytorch]
