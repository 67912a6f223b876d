"""What a layer does on its rare calls. The common one, which packs and launches, is in python/layers/."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convtune import _core
from convtune.pytorch.form import Form
from convtune.pytorch.owner import NO_KERNEL, SLOWER, Owner, Use, flags, is_capturing, lasting, with_room


class Layer(_core._Layer):
    """One convolution of a model: a tuned kernel where there is one, and PyTorch's ops where not."""

    flags = staticmethod(flags)

    def __init__(self, owner: Owner, name: str, form: Form) -> None:
        super().__init__(form, owner.stats_of(name).kernels)
        self.owner, self.name, self.form = owner, name, form

    @staticmethod
    def of(owner: Owner, name: str, form: Form) -> "Layer":
        return owner.site((name, form), lambda: Layer(owner, name, form))

    def load(self, size: Sequence[int], device: torch.device) -> tuple[_core._Launch | str, bool]:
        """Returns what runs this size, or why PyTorch does, and whether that is settled."""
        if is_capturing():  # loading a kernel cannot be captured
            return "it first met its input during a capture, without a call before it", False
        if isinstance(handle := self.owner.handle(Use(self.name, self.form, tuple(size), device)), str):
            return handle, True
        if (times := self.owner.times_us.get(handle.choice.tuned_spec)) and times[1] < times[0]:
            # cuDNN takes no activation before it, so the rest of the layer may still win.
            rest = self.form.in_act and Layer.of(self.owner, self.name, self.form.without_in_act())
            return NO_KERNEL if rest and not isinstance(rest.load(size, device)[0], str) else SLOWER, True
        return with_room(_core._Launch, handle, self.form, functools.partial(lasting, device=device)), True

    def tell(self, watch: Any, x: Tensor, launch: _core._Launch | str) -> None:
        watch(Use(self.name, self.form, tuple(x.shape), x.device), launch)

    def without_kernel(self, cause: str, x: Tensor, residual: Tensor | None, constants: Any) -> Tensor:
        def run_part(form: Form, *operands: Any) -> Any:
            return Layer.of(self.owner, self.name, form)(*operands)

        is_untuned = cause == NO_KERNEL and bool(self.owner.options)
        with torch._C._DisableAutocast():
            if is_untuned and self.form != self.form.bare():  # a plainer form may have a kernel
                return self.form.run(x, residual, constants, run_part)
            self.owner.leave(self.name, cause, ". Give convtune.optimize an example like it" * is_untuned)
            return self.form.run(x, residual, constants)
