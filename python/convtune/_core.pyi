from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, final, type_check_only

from _typeshed import StrPath

version: str

@type_check_only
class Array(Protocol):
    """Any DLPack array: PyTorch's, CuPy's, or on the host device NumPy's."""

    def __dlpack__(self) -> Any: ...

class Error(RuntimeError):
    """Every message names the thing, the cause and the remedy."""

class InputError(Error, ValueError):
    """The caller's input or set-up is at fault."""

class DeviceError(Error):
    """A call into the device failed."""

class OutOfMemory(Error):
    """The device has no room."""

@final
class Choice:
    """Which kernel a handle runs, and why."""

    @property
    def match(self) -> Literal["winner", "runner_up", "other_size", "other_gpu", "heuristic"]: ...
    @property
    def verified(self) -> bool: ...
    @property
    def variant(self) -> str: ...
    @property
    def config(self) -> dict[str, int | str]: ...
    @property
    def tuned_spec(self) -> str: ...
    @property
    def tuned_gpu(self) -> str: ...
    @property
    def tuned_time_us(self) -> float: ...
    @property
    def reason(self) -> str: ...
    @property
    def skipped(self) -> list[str]: ...

@final
class Miss:
    """A layer that was asked for, and did not get its own winner."""

    @property
    def spec(self) -> str: ...
    @property
    def reason(self) -> str: ...

@final
class Workspace:
    """Scratch memory. Runs on one stream can share it; runs that may overlap cannot."""

    @property
    def bytes(self) -> int: ...

@final
class PackedWeights:
    """Weights in the order and type that one kernel reads. Their address never changes."""

    def refill(self, weights: Array, *, stream: int = 0) -> None:
        """Packs new values in place, so that captured graphs stay valid."""

    def refill_stages(self, stages: Sequence[Array], *, stream: int = 0) -> None:
        """The same for a chain."""

@final
class Handle:
    """One layer, ready to run. Safe from any number of threads, and valid after its Dispatcher is gone."""

    @property
    def spec(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def choice(self) -> Choice: ...
    @property
    def _has_pin(self) -> bool: ...
    @property
    def input_shape(self) -> tuple[int, ...]: ...
    @property
    def weight_shape(self) -> tuple[int, ...]: ...
    @property
    def output_shape(self) -> tuple[int, ...]: ...
    @property
    def workspace_bytes(self) -> int: ...
    def allocate_workspace(self) -> Workspace: ...
    def pack(self, weights: Array, *, stream: int = 0) -> PackedWeights:
        """Allocates, and queues the packing of weights of `weight_shape` on the stream."""

    def pack_stages(self, stages: Sequence[Array], *, stream: int = 0) -> PackedWeights:
        """The same for a chain, with the weights of each stage in turn."""

    def accepts(self, weights: PackedWeights) -> bool:
        """True for weights that it packed, and for those of handles that share its size-generic kernel."""

    def run(
        self,
        input: Array,
        output: Array,
        weights: PackedWeights | None = None,
        *,
        workspace: Workspace | Array | None = None,
        stream: int = 0,
        **operands: Array | None,
    ) -> None:
        """Queues the layer on the stream. Give exactly the operands that its spec names, such as `bias`."""

@final
class Dispatcher:
    """The kernels of one tuning database on one device. Safe from any number of threads."""

    def __init__(
        self,
        db: StrPath,
        *,
        device: str = "cuda",
        cache: Literal["cold", "hot"] = "cold",
        strict: bool = False,
        variant: str | None = None,
        max_workspace_bytes: int | None = None,
        deterministic: bool = False,
        strict_nan: bool = False,
        nvtx: bool = False,
        host_user_kernels: Sequence[StrPath] = (),
        overlap: bool = True,
        training: bool = False,
    ) -> None: ...
    @property
    def device(self) -> str: ...
    def resolve(self, spec: str, *, name: str = "", alignment: int = 16) -> Handle:
        """Raises InputError, with the remedy, if the spec is bad or nothing can run it."""

    def misses(self) -> list[Miss]: ...
    def write_misses(self, path: StrPath) -> None:
        """Writes them as a workload file for `tune`."""

def spec_for(spec: str, **arrays: Array) -> str:
    """Returns the spec with the strides and alignments of these arrays, each named as for `Handle.run`."""

# What convtune.pytorch runs its layers on; see python/layers/. Forms and tensors come as Any.

@final
class _Launch:
    def __init__(
        self,
        handle: Handle,
        norm: Handle | None,
        form: Any,
        allocate: Callable[[int], Any],
        quantizer: Handle | str | None = None,
    ) -> None: ...
    @property
    def variant(self) -> str: ...
    @property
    def gives_moments(self) -> bool: ...

@final
class _FrozenPacks:
    def __init__(self, allocate: Callable[[int, Any], Any], /) -> None: ...
    def refresh(self, tensors: list[Any], /) -> None: ...

@final
class _Round:
    @property
    def passing_arena(self) -> Any: ...
    def moments_of(self, layer: int, /) -> Any: ...

@final
class _Group:
    def __init__(self, forms: Sequence[Any], /) -> None: ...
    def begin(
        self, frozen: _FrozenPacks, first_input: Any, constants: Sequence[Any], flags: tuple[bool, bool], /
    ) -> _Round: ...

class _Layer:
    def __init__(self, forms: Sequence[Any], calls: Sequence[dict[str, int]], /) -> None: ...
    def __call__(
        self,
        x: Any,
        sides: Sequence[Any],
        constants: Sequence[Any],
        buffer: Any = None,
        round: _Round | None = None,
        index: int = 0,
        flags: tuple[bool, bool] | None = None,
    ) -> Any: ...

@final
class _WeightGradient:
    def __init__(self, handle: Handle, /) -> None: ...
    @property
    def variant(self) -> str: ...
    def __call__(self, x: Any, gradient: Any, of_weights: Any, of_bias: Any) -> None: ...

def cache_folder() -> Path: ...
def call_key(*arguments: Any) -> bytes: ...
def canonical_spec(spec: str) -> str: ...
def chain_launch(handle: Handle, forms: Sequence[Any], allocate: Callable[[int], Any]) -> _Launch: ...
def cuda_ordinal(device: str) -> int | None: ...
def holds_gpu(ordinal: int) -> bool: ...
def is_exclusive(ordinal: int) -> bool: ...
def prefer_library_folder(folder: Path) -> None: ...
