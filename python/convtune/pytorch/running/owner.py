"""What the layers of one optimized model share: its database's kernels, its verdicts and its counts."""

import itertools
import warnings
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch

from convtune import _core
from convtune.pytorch.aten.state import apart, flags, is_capturing
from convtune.pytorch.running.form import Form, Ints

T = TypeVar("T")

SLOWER, NO_KERNEL = "PyTorch is faster", "no tuned kernel serves its input"
IN_CAPTURE = "it first met its input during a capture, without a call before it"
_SMALL_LAUNCH_US = 1.5  # of the one that makes a scale and a shift of moments
_AFTER_A_LAYER = 1.2  # a norm also waits while that output is written back, as it does not when tuned
OWNERS: "weakref.WeakValueDictionary[int, Owner]" = weakref.WeakValueDictionary()  # ops cannot take objects
_keys = itertools.count()
_retired: list[object] = []


def lasting(size: int, device: torch.device) -> torch.Tensor:
    return apart(lambda: torch.empty(size, dtype=torch.uint8, device=device))


def with_room(load: Callable[..., T], *arguments: Any) -> T:
    """The driver needs memory for a kernel's code, and PyTorch's cache may hold all there is."""
    try:
        return load(*arguments)
    except _core.OutOfMemory:
        torch.cuda.empty_cache()
        return load(*arguments)


class Use(NamedTuple):
    """A layer at one size."""

    name: str
    form: Form
    size: Ints
    device: torch.device

    def specs(self) -> list[str]:
        return self.form.specs(self.size, flags(self.device)[0])

    def moments_specs(self) -> list[str]:
        norm = self.form.next_norm
        return self.form.specs(self.size, False, norm[0]) if norm and self.form.writes_last() else []

    def without_front(self) -> "Use":
        size = (self.form.upsampled if self.form.pad_mode == "zeros" else self.form.padded)(self.size)
        return self._replace(form=self.form.without_front(), size=size)


class DataGradientUse(Use):
    """It is the opposite layer, but has another rival in PyTorch."""


class WeightGradientUse(Use):
    """The gradient of that layer's weights and bias."""

    def specs(self) -> list[str]:
        return self.form.wgrad_specs(self.size, flags(self.device)[0])


class Strategy(NamedTuple):
    """What changes several layers at once, so that only the time of a whole run can choose."""

    moves: str = "dense"  # the layers between which tensors take channels last: "dense", "all" or "none"
    splits_glu: bool = False


@dataclass
class LayerStats:
    """The calls of one layer. A replayed CUDA graph runs no Python, so it is not counted."""

    model: str
    name: str
    kernels: Counter[str] = field(default_factory=Counter)  # by variant
    pytorch: Counter[str] = field(default_factory=Counter)  # by cause
    uncaptured: int = 0  # of all those, the ones that no graph covered, so that nothing was folded in


class Owner:
    takes_turns = False  # at tuning, with the other processes of its database
    may_capture = True  # its contests, in CUDA graphs. Another thread's wait for the GPU would then fail
    tunes_each_size = False  # that Inductor compiles, though a size-generic kernel could serve it
    needs_tuner = False  # so its failure fails the compile. Otherwise it warns
    finds_chains = False

    def __init__(self, name: str, options: dict[str, Any], times: Any = (), frozen: Any = ()) -> None:
        """`options` are the tuner's keywords. While there are none, PyTorch runs every layer, unwarned."""
        self.name, self.options, self.key = name, options, next(_keys)
        self.times_us = dict[str, list[float]](times)  # by spec, as contest.times_us() gives them
        # None unless fp8 was asked for. By Form and size, a layer's time with it and without.
        self.fp8_us: dict[tuple[Form, Ints], list[float]] | None = None
        self.other_ops: dict[str, Counter[str]] = {}  # that the latest graph of each module leaves to PyTorch
        self.frozen_packs = _core._FrozenPacks(lasting)
        self.freeze(frozen)
        self.live: set[str] = set()  # the names of the tensors that the model itself writes
        self.cores: set[object] | None = None  # of the Forms that its examples ran, if it has any
        self.strategy = Strategy()
        self.strategy_us: dict[Strategy, float] = {}  # of those that have competed
        self.rivals: set[Strategy] | None = None  # while it is open: those that would change some graph
        self.dispatchers: dict[object, _core.Dispatcher] = {}
        self.sites: dict[object, Any] = {}  # Layers, Chains and Groups
        self.chains: dict[
            Any, str
        ] = {}  # each ChainUse that was watched, and why its layers ran apart, if so
        self.stats: dict[str, LayerStats] = {}
        self.watch: Callable[[Use, Any], None] | None = None  # is told each call, and what runs it
        self._said: set[str] = set()
        OWNERS[self.key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            Owner,
            (self.name, self.options, self.times_us, self.frozen),
            {name: getattr(self, name) for name in ("live", "cores", "strategy", "fp8_us", "finds_chains")},
        )

    def __del__(self) -> None:
        """Unloading a kernel would spoil a capture, and the garbage collector may run during one."""
        if torch is not None and self.dispatchers:
            _retired[:] = [*_retired, vars(self).copy()] if is_capturing() else []

    def freeze(self, tensors: Any) -> None:
        """Layers whose constants are all among these are packed only once, and again by each call of this."""
        self.frozen = [*tensors]
        self.frozen_packs.refresh(self.frozen)

    def site(self, key: object, make: Callable[[], T]) -> T:
        return self.sites.get(key) or self.sites.setdefault(key, make())  # type: ignore[no-any-return]

    def name_of(self, device: torch.device) -> str | None:
        """Returns the tuner's name for the device, if the model was optimized for its kind."""
        is_host = self.options.get("device") == "host"
        return None if device.type != ("cpu" if is_host else "cuda") else "host" if is_host else str(device)

    def handle(self, use: Use) -> _core.Handle | str:
        """Returns why not, if there is none, or none for its norm."""
        if min(use.size) < 0:
            return "the size of its input depends on data"
        if isinstance(norm := self.norm_handle(use), str):
            return norm
        variant = use.form.weight_dtype and self.options.get("variant")
        return self.resolve(use.specs(), use.device, variant, use.form.trains)

    def norm_handle(self, use: Use) -> _core.Handle | str | None:
        """`variant` restricts only the convolutions."""
        return use.form.norm and self.resolve(use.form.norm_specs(use.size), use.device, None)

    def with_moments(self, use: Use, plain: _core.Handle) -> _core.Handle:
        """Returns the kernel that also gives them, if that was faster than the two that it replaces."""
        fused = self.resolve(use.moments_specs(), use.device, self.options.get("variant"))
        norm = self.resolve(use.form.next_norm_specs(use.size), use.device, None)
        if isinstance(fused, str) or isinstance(norm, str):
            return plain
        apart_us = plain.choice.tuned_time_us + _AFTER_A_LAYER * norm.choice.tuned_time_us
        return fused if fused.choice.tuned_time_us + _SMALL_LAUNCH_US < apart_us else plain

    def gives_moments(self, use: Use) -> bool:
        return not isinstance(plain := self.handle(use), str) and self.with_moments(use, plain) is not plain

    def resolve(
        self, specs: list[str], place: torch.device, variant: str | None, trains: bool = False
    ) -> _core.Handle | str:
        if not self.options:
            return NO_KERNEL
        if not self.options["db"].exists():
            return f"its database, {self.options['db']}, is missing"
        if not (device := self.name_of(place)):
            return f"it runs on {place}, and was optimized for {self.options['device']}"
        if not (dispatcher := self.dispatchers.get(key := (device, flags(place)[1], variant, trains))):
            db, keywords = self.options["db"], {k: self.options[k] for k in ("cache", "overlap")}
            keywords |= {"host_user_kernels": self.options["kernel"], "variant": variant, "training": trains}
            keywords["strict_nan"] = True  # without cuDNN's guess, which PyTorch can make as well
            dispatcher = _core.Dispatcher(db, device=device, deterministic=key[1], **keywords)
            self.dispatchers[key] = dispatcher
        for spec in specs:
            try:
                return with_room(dispatcher.resolve, spec)
            except _core.InputError:
                continue
        return NO_KERNEL if specs else "its input or output is empty"

    def tuned_spec(self, use: Use) -> str:
        return "" if isinstance(handle := self.handle(use), str) else handle.choice.tuned_spec

    def stats_of(self, name: str) -> LayerStats:
        return self.stats.get(name) or self.stats.setdefault(name, LayerStats(self.name, name))

    def leave(self, name: str, cause: str, advice: str = "", warns: bool = True) -> None:
        """Counts a call that PyTorch runs. One cause usually hits every layer, and is told for the first."""
        self.stats_of(name).pytorch[cause] += 1
        if warns and cause != SLOWER:
            self.warn_of_leaving(name, cause, advice)

    def warn_of_leaving(self, name: str, cause: str, advice: str) -> None:
        layers = f"{name or self.name!r} and any layer in the same case"
        self.warn_once(cause, f"PyTorch runs {layers}, because {cause}{advice}")

    def warn_once(self, cause: str, text: str) -> None:
        if cause not in self._said and self.options and not self.watch:
            self._said.add(cause)
            warnings.warn(f"convtune: {text}.", RuntimeWarning, stacklevel=2)
