"""What a layer's first call waits for: a short search, and a contest with PyTorch. Both are remembered."""

import functools
import hashlib
import json
import math
import sys
from typing import Any

import torch

from convtune import _core
from convtune._tuner import CannotStart, Tuner, turn_to_tune
from convtune.pytorch import contest
from convtune.pytorch.aten.state import apart, flags
from convtune.pytorch.everywhere.foresight import Foresight
from convtune.pytorch.running.owner import SLOWER, Owner, Use
from convtune.pytorch.tuning import lend_to_tuner

NOT_TUNED, NO_TUNER = "it could not be tuned", "the tuner cannot start"
NO_ROOM = "there was no memory to load its kernel and time it"
_EXCLUSIVE = (
    "the GPU is in exclusive mode, and this process holds it. Run once under MPS, or on a GPU of this model "
    "in the default mode, and keep the database. The tuner said: "
)
_TIGHT = 0.25  # with less of the GPU's memory free, the tuner does not wait for the next layer


def _kind(use: Use) -> tuple[Any, ...]:
    """Sizes up to four times apart share a verdict."""
    return type(use).__name__, use.form, flags(use.device), math.prod(use.size).bit_length() // 2


class Learner:
    def __init__(self, options: dict[str, Any], each_size: bool) -> None:
        self.owner, self.tuner, self._each_size = Owner("enable", options), Tuner(), each_size
        self.owner.may_capture = False
        self._foresight = Foresight(each_size)
        self._is_quiet = not options["verbose"]
        self._without_tuner: set[torch.device] = set()
        self._untunable: set[object] = set()
        self._times_us: dict[str, list[float] | None] = {}

    def causes(self, uses: list[Use]) -> list[str | None]:
        """Returns why PyTorch must run each, if so. They are on one device."""
        try:
            if self._to_tune(uses):
                self._tune(uses)
            return [self._cause(use) for use in uses]
        except (_core.OutOfMemory, torch.OutOfMemoryError):
            return [NO_ROOM for _ in uses]
        except _core.Error as error:
            self._give_up(uses, NOT_TUNED, str(error))
            return [NOT_TUNED for _ in uses]

    def _handle(self, use: Use) -> _core.Handle | None:
        """A kernel of another model of GPU is unverified here, and one for f32 cannot rival TF32."""
        if isinstance(handle := self.owner.handle(use), str) or handle.spec != use.specs()[0]:
            return None
        match = handle.choice.match
        return None if match == "other_gpu" or (match == "other_size" and self._each_size) else handle

    def _to_tune(self, uses: list[Use]) -> list[Use]:
        hopeful = [use for use in uses if use.device not in self._without_tuner]
        missing = [use for use in hopeful if _kind(use) not in self._untunable and not self._handle(use)]
        if not all(isinstance(self.owner.handle(use), str) for use in missing):
            self.owner.dispatchers.clear()  # each would stay with the stand-in that it has named
        return missing

    def _tune(self, uses: list[Use]) -> None:
        device, options = uses[0].device, dict(self.owner.options)
        del options["overlap"], options["verbose"]
        is_gpu = device.type == "cuda"
        # Before its turn, since the work in flight may wait for a rank that has the turn.
        options |= lend_to_tuner(self.owner, device)
        with turn_to_tune(options["db"]):
            if not (uses := self._to_tune(uses)):
                return
            if not self._is_quiet:
                self._is_quiet = True
                print(f"convtune: tuning each new layer once, into {options['db']}", file=sys.stderr)
            specs, guesses = [use.specs()[0] for use in uses], self._foresight.specs_after(uses)
            try:
                log = self.tuner.tune(specs, guesses, options | {"idle_processes": 1})
            except CannotStart as error:
                self._without_tuner.add(device)
                hint = _EXCLUSIVE * (is_gpu and _core.is_exclusive(device.index))
                return self._give_up(uses, NO_TUNER, f"{hint}{error}")
        if is_gpu and (memory := torch.cuda.mem_get_info(device))[0] < _TIGHT * memory[1]:
            self.tuner.stop()
        if failed := self._to_tune(uses):
            self._give_up(failed, NOT_TUNED, "".join(log))

    def _give_up(self, uses: list[Use], cause: str, details: str) -> None:
        self._untunable.update(map(_kind, uses))
        self.owner.warn_of_leaving(uses[0].name, cause, f": {details.strip().removesuffix('.')}")

    def _cause(self, use: Use) -> str | None:
        if not (handle := self._handle(use)):
            return NO_TUNER if use.device in self._without_tuner else NOT_TUNED
        choice, versions = handle.choice, (_core.version, torch.__version__)
        kernel = choice.tuned_gpu, choice.tuned_spec, choice.match, choice.variant, choice.config
        key = repr((_kind(use), kernel, versions, torch.backends.cudnn.benchmark))
        if key not in self._times_us:
            self._times_us[key] = self._stored_times_us(hashlib.sha256(key.encode()).hexdigest()[:32], use)
        times = self._times_us[key]
        return SLOWER if times and times[1] < times[0] else None

    def _stored_times_us(self, name: str, use: Use) -> list[float] | None:
        """They depend on PyTorch and its settings, of which the database knows nothing."""
        path = (folder := _core.cache_folder()) / "contests" / name
        try:
            ours, theirs = json.loads(path.read_text())
            return [ours, theirs]
        except (OSError, ValueError):  # none yet, or one that is still being written
            times = apart(functools.partial(contest.times_us, self.owner, use))
        try:
            if times and folder.parts:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(times[:2]))
        except OSError as error:
            self.owner.warn_once("contests", f"each process times the layers anew, because of {error}")
        return times
