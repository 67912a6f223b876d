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


# `enable` and `stats` have modules of their own, since the others import Dynamo, which takes seconds.
_IN_PYTORCH = {
    "compile_and_package": "deploying.api",
    **dict.fromkeys(("disable", "enable"), "everywhere.api"),
    **dict.fromkeys(("layers", "optimize", "refresh"), "optimizing.api"),
    "stats": "stats",
}


def _from_pytorch(name: str) -> Any:
    if name not in _IN_PYTORCH:
        raise AttributeError(f"module 'convtune' has no attribute {name!r}")
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            f"convtune.{name} needs PyTorch, which is not installed. Run `pip install torch`.", name="torch"
        )
    return getattr(importlib.import_module(f"convtune.pytorch.{_IN_PYTORCH[name]}"), name)


if TYPE_CHECKING:
    from convtune.pytorch.deploying.api import compile_and_package as compile_and_package
    from convtune.pytorch.everywhere.api import disable as disable
    from convtune.pytorch.everywhere.api import enable as enable
    from convtune.pytorch.optimizing.api import layers as layers
    from convtune.pytorch.optimizing.api import optimize as optimize
    from convtune.pytorch.optimizing.api import refresh as refresh
    from convtune.pytorch.stats import stats as stats
else:
    __getattr__ = _from_pytorch
