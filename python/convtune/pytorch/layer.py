"""A tuned layer: what each call asks for, and whether a kernel or PyTorch answers it."""

import contextlib
import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from convtune import _core
from convtune.pytorch.codegen import Scope, when_compiling
from convtune.pytorch.geometry import DTYPES, is_channels_last, memory_format
from convtune.pytorch.kernels import Kernels, allows_tf32, dtype_names, is_capturing, wants_determinism
from convtune.pytorch.recipe import Recipe, Source
from convtune.pytorch.weights import DeviceWeights, current_stream, stamp_of

_ALIGNMENT = 16  # what the dispatcher is promised
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
_RESHAPED = "its weights have another shape than when it was optimized"

# By key, for the custom op, whose arguments cannot be objects.
LAYERS: "weakref.WeakValueDictionary[str, TunedLayer]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


@dataclass(frozen=True, slots=True)
class Launch:
    """All that is settled by the sizes, strides and types of a call."""

    handle: _core.Handle
    packed: _core.PackedWeights
    weights: DeviceWeights
    device: torch.device
    dtype: torch.dtype
    format: torch.memory_format
    size: list[int]
    workspace_bytes: int
    converts: bool  # the input or the residual has another type or format


@when_compiling
def _warn(key: str, cause: str, detail: str = "") -> None:
    layer = LAYERS[key]
    message = f"PyTorch runs '{layer.name}' and any layer in the same case, because {cause}{detail}."
    layer.kernels.warn_once(cause, message)


class TunedLayer:
    """Computes what its recipe's reference does, and runs that reference wherever no kernel applies."""

    def __init__(self, name: str, recipe: Recipe, scope: Scope, kernels: Kernels) -> None:
        self.name = name
        self.recipe = recipe
        self.scope = scope
        self.kernels = kernels
        self.slower: set[str] = set()  # the specs for which PyTorch's own ops were faster
        self._weight = self._place(recipe.weight_source)
        self._promoting = [self._place(source) for source in recipe.promoting_sources]
        self._sources = [self._place(source) for source in recipe.sources]
        # Training changes a batch norm's statistics without counting that, but it does count the batches.
        counted = [store for store, name in self._sources if name == "running_mean"]
        self._sources += [
            (s, "num_batches_tracked") for s in counted if s.get("num_batches_tracked") is not None
        ]
        self._shapes = [tuple(store[name].shape) for store, name in self._sources]
        self._start_afresh()

    def _place(self, source: Source) -> tuple[dict[str, Tensor], str]:
        module, store, name = source
        return getattr(getattr(self.scope, module), store), name

    def _start_afresh(self) -> None:
        self._launches: dict[tuple[object, ...], Launch | None] = {}
        self._weights: dict[torch.device, DeviceWeights] = {}
        self.key = f"{self.name}#{next(_numbers)}"
        LAYERS[self.key] = self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_launches", "_weights")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    @property
    def weight(self) -> Tensor:
        return self._weight[0][self._weight[1]]

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if torch.is_grad_enabled() and self.needs_gradients(x, residual):
            _warn(self.key, "gradients are needed", ". For inference, call the model under torch.no_grad()")
            self.forget_weights()
        elif torch.compiler.is_compiling():
            return self._call_op(x, residual)
        elif type(x) not in _PLAIN_TENSORS or (residual is not None and type(residual) not in _PLAIN_TENSORS):
            _warn(self.key, "its input is not a plain tensor")
        elif (output := self.run(x, residual)) is not None:
            return output
        return self.reference(x, residual)

    def reference(self, x: Tensor, residual: Tensor | None) -> Tensor:
        output: Tensor = self.recipe.reference(self.scope, x, residual)
        return output

    def needs_gradients(self, *operands: Tensor | None) -> bool:
        tensors = [*operands, *[store.get(name) for store, name in self._sources]]
        return any(isinstance(tensor, Tensor) and tensor.requires_grad for tensor in tensors)

    def forget_weights(self) -> None:
        """An optimizer may be about to step, and some do so through `.data`, where no change is counted."""
        if not torch.compiler.is_compiling():
            for weights in self._weights.values():
                weights.stamp = None

    # What a call asks for. torch.compile reads these too.

    def _has_its_shapes(self) -> bool:
        """Pruning, for one, replaces parameters with smaller ones or removes them."""
        tensors = [store.get(name) for store, name in self._sources]
        return [None if each is None else tuple(each.shape) for each in tensors] == self._shapes

    def _compute_type(self, x: Tensor) -> torch.dtype | None:
        kind = self.kernels.device_type
        if x.dtype not in DTYPES or self.weight.dtype not in DTYPES:
            return None
        if torch.is_autocast_enabled(kind):
            return torch.get_autocast_dtype(kind)
        return x.dtype if x.dtype == self.weight.dtype else None

    def is_channels_last(self, x: Tensor, residual: Tensor | None) -> bool:
        if residual is not None and self.recipe.residual_leads:
            dense = residual.is_contiguous()
            if dense != residual.is_contiguous(memory_format=memory_format(x.dim(), x.dim() > 3)):
                return not dense
        return x.dim() > 3 and (is_channels_last(x) or is_channels_last(self.weight))

    def _obstacle(self, x: Tensor, residual: Tensor | None) -> str | None:
        geometry, dtype = self.recipe.geometry, self._compute_type(x)
        if x.device.type != self.kernels.device_type or x.device != self.weight.device:
            return "it was optimized for another device than its input or its weights are on"
        if not self._has_its_shapes():
            return _RESHAPED
        if dtype is None or any(store[name].dtype != dtype for store, name in self._promoting):
            return "there is no kernel for its mix of types"
        if x.layout != torch.strided or x.dim() != len(geometry.filter) + 2 or x.shape[1] != geometry.c:
            return "its input is not a batch with the expected channels"
        size = geometry.output_size(x.shape)
        if x.numel() == 0 or any(extent < 1 for extent in size):
            return "its input or output is empty"
        if self.recipe.has_residual and not (
            isinstance(residual, Tensor)
            and list(residual.shape) == size
            and (residual.dtype, residual.device) == (dtype, x.device)
        ):
            return "what is added to it has another shape or type"
        return None

    def _call_op(self, x: Tensor, residual: Tensor | None) -> Tensor:
        if obstacle := self._obstacle(x, residual):
            _warn(self.key, obstacle)
            return self.reference(x, residual)
        # Conversions stay outside the op, where the compiler can fuse them into whatever comes before.
        channels_last = self.is_channels_last(x, residual)
        format = memory_format(x.dim(), channels_last)
        x = x.to(self._compute_type(x)).contiguous(memory_format=format)
        dense = None if residual is None else residual.contiguous(memory_format=format)
        size = self.recipe.geometry.output_size(x.shape)
        output = torch.ops.convtune.layer(x, dense, size, channels_last, self.key)
        return self._in_order_of(residual, output, format)

    def _in_order_of(self, residual: Tensor | None, output: Tensor, format: torch.memory_format) -> Tensor:
        """A sum lies in memory as its left operand does, even a transposed one. A view may rely on that."""
        if residual is None or not self.recipe.residual_leads or residual.is_contiguous(memory_format=format):
            return output
        result = torch.empty_like(residual)
        return output if result.is_contiguous(memory_format=format) else result.copy_(output)

    # Running

    def run(self, x: Tensor, residual: Tensor | None, channels_last: bool | None = None) -> Tensor | None:
        """Returns None if PyTorch's ops must run. The op gives `channels_last`, and has checked the rest."""
        dtype, weight = x.dtype, self._weight[0][self._weight[1]]
        kind = self.kernels.device_type
        key = (
            (x.shape, x.stride(), dtype, x.device, channels_last),
            (weight.shape, weight.stride(), weight.dtype, weight.device),
            residual is not None and (residual.shape, residual.stride(), residual.dtype, residual.device),
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
            dtype is torch.float32 and allows_tf32(),
            wants_determinism(),
        )
        try:
            launch = self._launches[key]
        except KeyError:
            if is_capturing(x.device):  # loading a kernel and allocating for its weights cannot be captured
                _warn(
                    self.key, "it first met this input during a capture", ". Run the model once before that"
                )
                return None
            launch = self._launches[key] = self._prepare(x, residual, channels_last)
        if launch is None or not self._is_up_to_date(launch.weights):
            return None
        if launch.converts or x.data_ptr() % _ALIGNMENT:
            x = _as_operand(x, launch)
        given = residual
        if residual is not None and (launch.converts or residual.data_ptr() % _ALIGNMENT):
            residual = _as_operand(residual, launch)
        device, weights, scratch_bytes = launch.device, launch.weights, launch.workspace_bytes
        output = torch.empty(launch.size, dtype=launch.dtype, device=device, memory_format=launch.format)
        # PyTorch's allocator knows about streams and captures. On the CPU it aligns to only 64 bytes.
        scratch = (
            torch.empty(scratch_bytes + 256, dtype=torch.uint8, device=device) if scratch_bytes else None
        )
        launch.handle._run_addresses(
            x.data_ptr(),
            0,
            launch.packed,
            weights.scale,
            weights.bias,
            0 if residual is None else residual.data_ptr(),
            weights.slopes,
            output.data_ptr(),
            0 if scratch is None else (scratch.data_ptr() + 255) & ~255,
            scratch_bytes,
            current_stream(device),
        )
        return self._in_order_of(given, output, launch.format) if launch.converts else output

    def _is_up_to_date(self, weights: DeviceWeights) -> bool:
        sources = [store[name] for store, name in self._sources]
        if weights.stamp is None or weights.stamp != stamp_of(sources):
            if not self._has_its_shapes():
                _warn(self.key, _RESHAPED)
                return False
            weights.refill(sources)
            if weights.untracked:
                self.kernels.warn_once(
                    "untracked",
                    f"'{self.name}' packs its weights in each call: they were made in inference mode, which "
                    "counts no changes. Convert or load the model outside torch.inference_mode().",
                )
        if weights.contradiction:
            _warn(self.key, weights.contradiction, ". Call convtune.optimize again")
        return not weights.contradiction

    def refresh(self) -> None:
        """Packs changed weights now, for graphs that are replayed without running any Python."""
        packable = self._has_its_shapes() and self.weight.dtype in DTYPES
        if packable and (weights := self._weights.get(self.weight.device)):
            self._is_up_to_date(weights)

    def _prepare(self, x: Tensor, residual: Tensor | None, channels_last: bool | None) -> Launch | None:
        dtype, device = x.dtype, x.device
        if channels_last is None:
            if obstacle := self._obstacle(x, residual):
                _warn(self.key, obstacle)
                return None
            dtype, channels_last = self._compute_type(x) or dtype, self.is_channels_last(x, residual)
        specs = [self.recipe.spec(x.shape, name, channels_last) for name in dtype_names(dtype, device)]
        handle = next(filter(None, (self.kernels.resolve(spec, self.name, device) for spec in specs)), None)
        if handle is None:
            remedy = f" ({specs[0]}). Give convtune.optimize an example like it"
            _warn(self.key, "no tuned kernel serves its input", remedy)
            return None
        if handle.choice.tuned_spec in self.slower:
            return None
        if device not in self._weights:
            recipe, scope = self.recipe, self.scope
            fresh = DeviceWeights(recipe, device, lambda: recipe.constants(scope, device))
            self._weights.setdefault(device, fresh)  # another thread may have come first
        weights, format = self._weights[device], memory_format(x.dim(), channels_last)
        operands = [x] if residual is None else [x, residual]
        ready = all(each.dtype == dtype and each.is_contiguous(memory_format=format) for each in operands)
        size = self.recipe.geometry.output_size(x.shape)
        packed = weights.packed_for(handle)
        return Launch(handle, packed, weights, device, dtype, format, size, handle.workspace_bytes, not ready)

    def prefer_pytorch(self, specs: Sequence[str]) -> None:
        self.slower.update(specs)
        self._launches.clear()


def _as_operand(tensor: Tensor, launch: Launch) -> Tensor:
    tensor = tensor.to(launch.dtype).contiguous(memory_format=launch.format)
    return tensor.clone(memory_format=launch.format) if tensor.data_ptr() % _ALIGNMENT else tensor


def autocast_to(dtype: torch.dtype, layer: TunedLayer) -> contextlib.AbstractContextManager[Any]:
    """Returns the state in which the layer's reference computes in this type."""
    casts = dtype != layer.weight.dtype
    return torch.autocast(layer.kernels.device_type, dtype if casts else None, casts, cache_enabled=False)
