"""The public functions. Nothing here imports Dynamo or opens a GPU."""

import os
import warnings
from collections.abc import Iterable
from typing import Literal

import torch

from convtune import _core
from convtune._commands import model_options
from convtune._core import InputError
from convtune._sources import StrPath
from convtune.pytorch.everywhere.fusing import Fusing
from convtune.pytorch.everywhere.learner import Learner
from convtune.pytorch.everywhere.overrides import Overrides

# Those that were disabled stay too: a CUDA graph may hold their kernels.
_all: list[tuple[Overrides, Fusing]] = []


def enable(
    db: StrPath | None = None,
    device: Literal["cuda", "host"] = "cuda",
    *,
    each_size: bool = False,
    overlap: bool = True,
    cache: Literal["cold", "hot"] = "cold",
    kernel: StrPath | Iterable[StrPath] | None = None,
    variant: str | None = None,
    max_candidates: int | None = 6,
    verbose: bool = True,
) -> None:
    """From now on every convolution of the process, forward and backward, goes through convtune.

    A layer that `db` lacks is tuned at its first call. Other sizes of it run a size-generic kernel, unless
    `each_size` has them tuned too. The other keywords are those of `optimize`.
    """
    if not (db := db or os.environ.get("CONVTUNE_DB")):
        if not (folder := _core.cache_folder()).parts:
            raise InputError("HOME is not set, so there is no cache folder for the database. Pass `db`.")
        db = folder / "convtune.db"
    options = model_options(locals())
    if cache not in ("cold", "hot"):
        raise InputError(f"cache={cache!r} is neither 'cold' nor 'hot'.")
    if max_candidates is not None and (type(max_candidates) is not int or max_candidates < 1):
        raise InputError(f"max_candidates={max_candidates!r} is no whole number from 1 on, nor None.")
    if not isinstance(variant, str | None):
        raise InputError(f"variant={variant!r} is no text. Give a glob, such as 'depthwise.*'.")
    for missing in (each for each in options["kernel"] if not each.is_file()):
        raise InputError(f"the kernel {str(missing)!r} is no file.")
    if options["db"].exists():
        _core.Dispatcher(options["db"], device="host")  # refuses any other file
    if device == "cuda" and not torch.cuda.device_count():
        warnings.warn("convtune: PyTorch sees no GPU, so enable() changes nothing.", RuntimeWarning, 2)
    disable()
    for overrides, fusing in _all:
        overrides.learner.owner.stats.clear()
        fusing.owner.stats.clear()
    _all.append((Overrides(Learner(options, each_size)), Fusing(options, each_size)))


def disable() -> None:
    """Gives the convolutions back to PyTorch. CUDA graphs that were captured meanwhile keep working."""
    for part in _all[-1] if _all else ():
        part.remove()
