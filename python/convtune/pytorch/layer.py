"""Layers at run time. Each call packs the present weights, a group of layers at a time, and then runs."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from convtune import _core
from convtune.pytorch.form import Form, Ints
from convtune.pytorch.owner import NO_KERNEL, SLOWER, Owner, Use, apart, flags, is_capturing, with_room

Maps = list[_core._PackingMap | None]  # for each layer of a group: how its weights are packed, if they are


class Launch(NamedTuple):
    """All that the size of a call settles."""

    handle: _core.Handle
    map: _core._PackingMap
    variant: str
    size: Ints
    strides: Ints
    workspace_bytes: int


class Packed(NamedTuple):
    """One call's weights and vectors."""

    batch: _core._PackedBatch
    places: dict[int, Any]  # by a layer's index in its group: its map, and its places in batch and sources
    sources: list[Tensor]  # a layer reads its weights from there if they need no packing
    arena: Tensor
    is_frozen: bool


def _stream(device: torch.device) -> int:
    return 0 if device.index is None else torch._C._cuda_getCurrentRawStream(device.index)


def _empty(size: Ints, strides: Ints, like: Tensor, device: torch.device) -> Tensor:
    """The usual way takes a quarter of a layer's host time. The quick one knows only the current GPU."""
    if device.index is None or device.index != torch._C._cuda_getDevice():
        return like.new_empty_strided(size, strides)
    return torch._C._dynamo.guards._empty_strided_cuda(size, strides, like.dtype)  # type: ignore[attr-defined, no-any-return]


def _operand(tensor: Tensor, format: torch.memory_format) -> Tensor:
    tensor = tensor.contiguous(memory_format=format)
    return tensor.clone(memory_format=format) if tensor.data_ptr() % 16 else tensor  # as the kernels need


def _lasting(size: int, device: torch.device) -> Tensor:
    return apart(lambda: torch.empty(size, dtype=torch.uint8, device=device))


def fill(packed: Packed) -> Packed:
    """Frozen memory comes from another stream, and any stream may read it next."""
    device = packed.arena.device
    if waits := packed.is_frozen and packed.arena.is_cuda:
        torch.cuda.synchronize(device)
    packed.batch.pack([each.data_ptr() for each in packed.sources], packed.arena.data_ptr(), _stream(device))
    if waits:
        torch.cuda.synchronize(device)
    return packed


class Group:
    """Layers that one launch packs, before any of them has seen its input.

    Their kernels depend on their inputs' sizes. So it packs for those that they took when its first input
    last had this size, or else for the latest. A layer that needs another packs alone, and corrects the list.
    """

    def __init__(self, owner: Owner, forms: Sequence[Form]) -> None:
        self.owner, self.forms = owner, forms
        starts = itertools.accumulate((form.constant_count() for form in forms), initial=0)
        self._spans = [(*span, form.format(True)) for span, form in zip(itertools.pairwise(starts), forms)]
        self._expected: dict[object, Maps] = {}
        self._batches: dict[object, tuple[_core._PackedBatch, dict[int, Any]]] = {}

    def __call__(self, x: Tensor, constants: Sequence[Tensor]) -> tuple[Packed | None, Maps, object]:
        device, settings = x.device, flags(x.device)
        maps = self._expected.get(key := (x.shape, device, settings))
        if maps is None:
            latest = self._expected.get(device, [None] * len(self.forms))
            maps = self._expected[key] = self._expected[device] = latest.copy()
        return self.pack(tuple(maps), constants) if any(maps) else None, maps, settings

    def pack(self, maps: tuple[Any, ...], constants: Sequence[Tensor], may_freeze: bool = True) -> Packed:
        own = may_freeze and self.owner.frozen
        key = (self, maps, *map(id, constants), *map(Tensor.data_ptr, constants)) if own else None
        if frozen := self.owner.frozen_packs.get(key):
            return frozen  # type: ignore[no-any-return]
        if maps not in self._batches:
            members = [index for index, each in enumerate(maps) if each]
            batch = _core._PackedBatch([(maps[index], self.forms[index].steps) for index in members])
            starts = itertools.accumulate((self.forms[each].constant_count() for each in members), initial=0)
            places = {index: (maps[index], *place) for index, place in zip(members, enumerate(starts))}
            self._batches[maps] = batch, places
        batch, places = self._batches[maps]
        sources: list[Tensor] = []
        for start, end, format in map(self._spans.__getitem__, places):
            sources += _operand(constants[start], format), *map(Tensor.contiguous, constants[start + 1 : end])
        size, device = max(batch.arena_bytes, 1), sources[0].device
        if not own or is_capturing() or not all(id(each) in own for each in sources):
            return fill(Packed(batch, places, sources, sources[0].new_empty(size, dtype=torch.uint8), False))
        # While aliases are held, no other tensor can take the address of one and pass for it.
        packed = Packed(batch, places, [each.detach() for each in sources], _lasting(size, device), True)
        return self.owner.frozen_packs.setdefault(key, fill(packed))  # type: ignore[no-any-return]


class Layer:
    """One convolution of a model: a tuned kernel where there is one, and PyTorch's ops where not."""

    def __init__(self, owner: Owner, name: str, form: Form) -> None:
        self.owner, self.name, self.form, self.stats = owner, name, form, owner.stats_of(name)
        self._format = form.format()
        self._launches: dict[object, Launch | str] = {}
        self._alone = Group(owner, [form])

    @staticmethod
    def of(owner: Owner, name: str, form: Form) -> "Layer":
        return owner.site((name, form), lambda: Layer(owner, name, form))

    def __call__(self, x: Tensor, residual: Any, constants: Any, round: Any = None, index: int = 0) -> Tensor:
        """`round` is what a Group returned, in which this is layer number `index`."""
        device = x.device
        packed, expected, settings = round if round else cast(Any, (None, [None], flags(device)))
        launch = self._launches.get((x.shape, device, settings)) or self.load(tuple(x.shape), device)
        if self.owner.watch:
            self.owner.watch(Use(self.name, self.form, tuple(x.shape), device), launch)
        if isinstance(launch, str):
            expected[index] = None
            return self._without_kernel(launch, x, residual, constants)

        handle, map, variant, size, strides, workspace_bytes = launch
        if not packed or packed.places.get(index, (None,))[0] is not map:
            expected[index] = map
            packed, index = self._alone.pack((map,), constants, may_freeze=not round), 0
        batch, places, sources, arena, _ = packed
        _, place, weight = places[index]
        x, output = _operand(x, self._format), _empty(size, strides, x, device)
        residual = None if residual is None else _operand(residual, self._format)
        # A workspace is aligned to 256 bytes, and on the CPU PyTorch aligns to only 64.
        scratch = x.new_empty(workspace_bytes + 256, dtype=torch.uint8) if workspace_bytes else None
        workspace = 0 if scratch is None else (scratch.data_ptr() + 255) & ~255
        operands = x.data_ptr(), 0 if residual is None else residual.data_ptr(), output.data_ptr(), workspace
        batch.run(place, handle, sources[weight].data_ptr(), arena.data_ptr(), *operands, _stream(device))
        self.stats.kernels[variant] += 1
        return output

    def load(self, size: Ints, device: torch.device) -> Launch | str:
        """Returns why PyTorch runs this size, if it does."""
        if is_capturing():  # loading a kernel cannot be captured
            return "it first met its input during a capture, without a call before it"
        key, form = (size, device, flags(device)), self.form
        if isinstance(handle := self.owner.handle(Use(self.name, form, size, device)), str):
            return self._launches.setdefault(key, handle)
        if (times := self.owner.times_us.get(handle.choice.tuned_spec)) and times[1] < times[0]:
            return self._launches.setdefault(key, SLOWER)

        def allocate(size: int) -> tuple[int, Tensor]:
            return (memory := _lasting(size, device)).data_ptr(), memory

        order = "krsc" if form.weights_channels_last else "kcrs"
        map = with_room(_core.packing_map, handle, form.weight_dtype, order, allocate)
        y = torch.empty(handle.output_shape, device="meta").movedim(-1 if form.channels_last else 1, 1)
        launch = Launch(handle, map, handle.choice.variant, (*y.shape,), y.stride(), handle.workspace_bytes)
        return self._launches.setdefault(key, launch)

    def _without_kernel(self, cause: str, x: Tensor, residual: Tensor | None, constants: Any) -> Tensor:
        def run_part(form: Form, *operands: Any) -> Tensor:
            return Layer.of(self.owner, self.name, form)(*operands)

        is_untuned = cause == NO_KERNEL and bool(self.owner.options)
        with torch._C._DisableAutocast():
            if is_untuned and self.form != self.form.bare():  # a plainer form may have a kernel
                return self.form.run(x, residual, constants, run_part)
            self.owner.leave(self.name, cause, ". Give convtune.optimize an example like it" * is_untuned)
            return self.form.run(x, residual, constants)
