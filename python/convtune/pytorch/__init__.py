"""`optimize` and `layers`. The modules of this folder are private.

Data flows one way: examples → traces (observer, pieces, tracer) → folds (folding) → recipes (recipe) →
tuned layers (layer, kernels) inside rewritten forward methods (region).
"""

from convtune.pytorch import op as op
from convtune.pytorch.api import Layer, layers, optimize

__all__ = ["Layer", "layers", "optimize"]
