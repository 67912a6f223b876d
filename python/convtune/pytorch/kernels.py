"""The way from a spec to a handle, and the care that native objects need beside PyTorch."""

import warnings
from pathlib import Path
from typing import Literal

import torch

from convtune import _core

_retired: list[object] = []


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def retire(owned: object) -> None:
    """Freeing device memory would spoil a capture, and the garbage collector may run in the middle of one."""
    _retired.append(owned)
    if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):  # type: ignore[no-untyped-call]
        _retired.clear()


def device_name(device: torch.device) -> str:
    return "host" if device.type == "cpu" else str(device)


def wants_determinism() -> bool:
    return torch._C._get_cudnn_deterministic() or torch.are_deterministic_algorithms_enabled()


def allows_tf32() -> bool:
    return bool(torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32")


def dtype_names(dtype: torch.dtype, device: torch.device) -> tuple[str, ...]:
    """Returns the spec's types that may serve, the best first. TF32 is a permission, so f32 serves it too."""
    if dtype != torch.float32:
        return ("f16",) if dtype == torch.float16 else ("bf16",)
    return ("tf32", "f32") if device.type == "cuda" and allows_tf32() else ("f32",)


class Kernels:
    """One model's database, and its options."""

    def __init__(
        self, db: Path, device_type: str, cache: Literal["cold", "hot"], variant: str | None
    ) -> None:
        self.db = db
        self.device_type = device_type
        self.cache = cache
        self.variant = variant
        self._dispatchers: dict[tuple[torch.device, bool], _core.Dispatcher] = {}
        self._said: set[str] = set()

    def __deepcopy__(self, memo: object) -> "Kernels":
        return self

    def __del__(self) -> None:
        if torch is not None and self._dispatchers:
            retire(self._dispatchers)

    def open(self, device: torch.device, strict: bool = False) -> _core.Dispatcher:
        return _core.Dispatcher(
            self.db,
            device=device_name(device),
            cache=self.cache,
            strict=strict,
            variant=self.variant,
            deterministic=wants_determinism(),
        )

    def resolve(self, spec: str, name: str, device: torch.device) -> _core.Handle | None:
        """Returns None where the dispatcher has only cuDNN's guess, which PyTorch can make as well."""
        key = device, wants_determinism()
        if key not in self._dispatchers:
            self._dispatchers[key] = self.open(device)
        try:
            handle = self._dispatchers[key].resolve(spec, name=name)
        except _core.InputError:
            return None
        return handle if handle.choice.verified else None

    def warn_once(self, cause: str, message: str) -> None:
        """One cause usually hits every layer of a model, and is told for the first."""
        if cause not in self._said:
            self._said.add(cause)
            warnings.warn(f"convtune: {message}", RuntimeWarning, stacklevel=2)
