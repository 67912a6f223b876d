"""One layer's packed weights and vectors on one device, kept in step with the module's parameters."""

from collections.abc import Callable

import torch

from convtune import _core
from convtune.pytorch.geometry import DTYPES
from convtune.pytorch.kernels import is_capturing, retire
from convtune.pytorch.recipe import Constants, Recipe

Stamp = list[tuple[int, int, tuple[int, ...]]]


def stamp_of(sources: list[torch.Tensor]) -> Stamp:
    """A transposed view has the address and the version of its base."""
    try:
        return [(tensor.data_ptr(), tensor._version, tensor.stride()) for tensor in sources]
    except RuntimeError:  # a tensor made in inference mode has no version
        return []


def current_stream(device: torch.device) -> int:
    return torch._C._cuda_getCurrentRawStream(device.index) if device.type == "cuda" else 0


class DeviceWeights:
    """No address changes while this lives, so captured graphs stay valid."""

    def __init__(self, recipe: Recipe, device: torch.device, constants: Callable[[], Constants]) -> None:
        self.stamp: Stamp | None = None
        self.untracked = False  # the tensors do not count their changes, so each call packs them
        self.contradiction: str | None = None
        self._recipe = recipe
        self._device = device
        self._constants = constants
        self._packed: list[tuple[_core.Handle, _core.PackedWeights]] = []
        self._stamped: list[torch.Tensor] = []
        with torch.inference_mode(False):
            self._vectors = [
                torch.empty(recipe.geometry.k, dtype=torch.float32, device=device) for _ in range(3)
            ]
        self.scale = self._vectors[0].data_ptr() if recipe.spelling.scale else 0
        self.bias = self._vectors[1].data_ptr() if recipe.spelling.bias else 0
        has_slopes = recipe.act == "prelu" and recipe.spelling.slope is None
        self.slopes = self._vectors[2].data_ptr() if has_slopes else 0

    def __del__(self) -> None:
        if torch is not None and self._packed:
            retire(self._packed)

    def packed_for(self, handle: _core.Handle) -> _core.PackedWeights:
        for _, packed in self._packed:
            if handle.accepts(packed):
                return packed
        weight = self._constants().weight
        packed = handle._pack_address(
            weight.data_ptr(), DTYPES[weight.dtype], "kcrs", current_stream(self._device)
        )
        self._finish()
        self._packed.append((handle, packed))
        return packed

    def refill(self, sources: list[torch.Tensor]) -> None:
        constants = self._constants()
        for vector, values in zip(
            self._vectors, (constants.scale, constants.bias, constants.slopes), strict=True
        ):
            vector.copy_(values)
        weight, stream = constants.weight, current_stream(self._device)
        for _, packed in self._packed:
            packed._refill_address(weight.data_ptr(), DTYPES[weight.dtype], "kcrs", stream)
        if is_capturing(self._device):  # nothing has run yet, and the graph will pack in each replay
            return
        self.contradiction = self._recipe.contradiction(constants)
        self._finish()
        # While these are held, no new tensor can take the address of one and pass for it.
        self._stamped = [tensor.detach() for tensor in sources]
        self.untracked = any(tensor.is_inference() for tensor in sources)
        self.stamp = None if self.untracked else stamp_of(sources)

    def _finish(self) -> None:
        """The next run may be on any stream."""
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()
