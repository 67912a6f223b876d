"""convtune in PyTorch. The modules of this folder are private; docs/architecture.md says how they fit."""

from convtune.pytorch.optimizing.api import layers, optimize, refresh, stats

__all__ = ["layers", "optimize", "refresh", "stats"]
