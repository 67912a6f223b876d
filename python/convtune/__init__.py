"""Finds the fastest GPU kernel for each convolution of a model, and runs it."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from convtune import _core, _installation
from convtune._commands import NoWinner, Result, query, tune
from convtune._core import (
    Choice,
    DeviceError,
    Dispatcher,
    Error,
    Handle,
    InputError,
    Miss,
    OutOfMemory,
    PackedWeights,
    Workspace,
    spec_for,
)

# The functions for PyTorch are left out, so that `from convtune import *` does not need it.
__all__ = [
    "Choice",
    "DeviceError",
    "Dispatcher",
    "Error",
    "Handle",
    "InputError",
    "Miss",
    "NoWinner",
    "OutOfMemory",
    "PackedWeights",
    "Result",
    "Workspace",
    "query",
    "spec_for",
    "tune",
]
__version__ = _core.version

for _folder in _installation.nvidia_folders():
    _core.prefer_library_folder(_folder)


def _from_pytorch(name: str) -> Any:
    if name not in ("layers", "optimize", "refresh", "stats"):
        raise AttributeError(f"module 'convtune' has no attribute {name!r}")
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            f"convtune.{name} needs PyTorch, which is not installed. Run `pip install torch`.", name="torch"
        )
    return getattr(importlib.import_module("convtune.pytorch"), name)


if TYPE_CHECKING:
    from convtune.pytorch import layers as layers
    from convtune.pytorch import optimize as optimize
    from convtune.pytorch import refresh as refresh
    from convtune.pytorch import stats as stats
else:
    __getattr__ = _from_pytorch
