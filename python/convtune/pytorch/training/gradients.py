"""Runs the gradients of a bare convolution: each by a tuned kernel, or else as PyTorch would."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convtune import _core
from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.state import flags, is_capturing
from convtune.pytorch.running.form import TORCH_DTYPES, Form
from convtune.pytorch.running.layer import Layer, advice
from convtune.pytorch.running.owner import IN_CAPTURE, SLOWER, DataGradientUse, Owner, Use, WeightGradientUse


def by_pytorch(form: Form, dy: Tensor, x: Tensor, weight: Tensor, wanted: Sequence[bool]) -> Any:
    """Returns those of the input, the weights and the bias. They can be differentiated again."""
    bias_size = [dy.shape[1]] if form.has_bias else None
    with torch._C._DisableAutocast():
        return aten.convolution_backward(dy, x, weight.to(dy.dtype), bias_size, *form.geometry, wanted)


def data_by_pytorch(form: Form, dy: Tensor, weight: Tensor, size: Sequence[int]) -> Tensor:
    dx: Tensor = by_pytorch(form, dy, new_input(form, dy, size), weight, (True, False, False))[0]
    return dx.contiguous(memory_format=form.format())


def opposite_obstacle(geometry: Any) -> str | None:
    """Returns why the opposite layer would not give the input's gradient, if so."""
    is_too_large = geometry[3] and any(more >= stride for stride, more in zip(geometry[0], geometry[4]))
    return "its output padding is too large" if is_too_large else None


def new_input(form: Form, dy: Tensor, size: Sequence[int]) -> Tensor:
    return torch.empty(size, dtype=dy.dtype, device=dy.device, memory_format=form.format())


def new_weight_gradients(form: Form, weight: Tensor) -> list[Tensor]:
    """With the weights' very strides, autograd and DistributedDataParallel need no copy."""
    format = form.format(of_weights=True)
    is_dense = weight.is_contiguous(memory_format=format)
    dtype = TORCH_DTYPES[str(form.weight_dtype)]
    own = torch.empty_like(weight, dtype=dtype, memory_format=None if is_dense else format)
    return [own, own.new_empty(form.channels()[1])] if form.has_bias else [own]


class _Opposite(Layer):
    """PyTorch has better kernels for a gradient than for the transposed layer that it equals."""

    def __init__(self, owner: Owner, name: str, form: Form, forward: Form) -> None:
        super().__init__(owner, name, form)
        self.forward = forward

    def without_kernel(self, cause: str, x: Tensor, sides: Any, constants: Any, buffer: Any) -> Tensor:
        self.owner.leave(self.name, cause, advice(self.form, cause))
        return data_by_pytorch(self.forward, x, constants[0], self.form.output_size(x.shape))


class Gradients:
    def __init__(self, owner: Owner, name: str, form: Form) -> None:
        self.owner, self.form = owner, form
        self.names = self.names_of(name)
        self._opposites: dict[Form, Layer] = {}
        self._last_opposite: tuple[Sequence[int], Layer] | None = None
        self._verdicts: dict[object, _core._WeightGradient | str] = {}

    @staticmethod
    def names_of(name: str) -> list[str]:
        return [f"{name}.{each}".lstrip(".") for each in ("dgrad", "wgrad")]

    def uses(self, size: Sequence[int], device: torch.device) -> tuple[Use, Use]:
        """Returns the input's and the weights'."""
        data = DataGradientUse(self.names[0], self.form.opposite(size), self.form.output_size(size), device)
        return data, WeightGradientUse(self.names[1], self.form, tuple(size), device)

    def tell(self, watch: Any, x: Tensor, wanted: Sequence[bool]) -> None:
        """Says what a backward pass would run."""
        data, weights = self.uses(x.shape, x.device)
        if wanted[0]:
            watch(data, self.opposite(x.shape).load(data.size, x.device)[0])
        if wanted[1]:
            watch(weights, self._verdict(x))

    def data(self, dy: Tensor, weight: Tensor, size: Sequence[int]) -> Any:
        return self.opposite(size)(dy, (), [weight])

    def weights(self, dy: Tensor, x: Tensor, weight: Tensor) -> list[Tensor]:
        """Returns the bias's too, if the layer has one. Both have the weights' type."""
        if isinstance(verdict := self._verdict(x), str):
            self.owner.leave(self.names[1], verdict, advice(self.form, verdict))
            return self.weights_by_pytorch(dy, x, weight)
        self.owner.stats_of(self.names[1]).kernels[verdict.variant] += 1
        return self.weights_by(verdict, dy, x, weight)

    def weights_by(self, kernel: _core._WeightGradient, dy: Tensor, x: Tensor, weight: Any) -> list[Tensor]:
        results = new_weight_gradients(self.form, weight)
        first, second = (dy, x) if self.form.geometry[3] else (x, dy)
        kernel(first, second, results[0], results[1] if self.form.has_bias else None)
        return results

    def weights_by_pytorch(self, dy: Tensor, x: Tensor, weight: Tensor) -> list[Tensor]:
        unread = torch.empty_like(weight, dtype=dy.dtype)  # saves the cast
        made = by_pytorch(self.form, dy, x, unread, (False, True, self.form.has_bias))[1:]
        pairs = zip(made, new_weight_gradients(self.form, weight))
        return [a if (a.dtype, a.stride()) == (b.dtype, b.stride()) else b.copy_(a) for a, b in pairs]

    def opposite(self, size: Sequence[int]) -> Layer:
        if (last := self._last_opposite) and last[0] == size:
            return last[1]
        if (form := self.form.opposite(size)) not in self._opposites:
            self._opposites[form] = _Opposite(self.owner, self.names[0], form, self.form)
        self._last_opposite = size, self._opposites[form]
        return self._opposites[form]

    def _verdict(self, x: Tensor) -> _core._WeightGradient | str:
        if (key := (x.shape, device := x.device, flags(device))) in self._verdicts:
            return self._verdicts[key]
        if is_capturing():  # loading a kernel cannot be captured
            return IN_CAPTURE
        if isinstance(handle := self.owner.handle(self.uses(x.shape, device)[1]), str):
            return self._verdicts.setdefault(key, handle)
        ours, theirs = self.owner.times_us.get(handle.choice.tuned_spec, (0, 0))
        return self._verdicts.setdefault(key, SLOWER if theirs < ours else _core._WeightGradient(handle))
