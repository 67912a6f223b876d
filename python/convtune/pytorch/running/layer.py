"""What a layer does on its rare calls. The common one, which packs and launches, is in python/layers/."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convtune import _core
from convtune.pytorch.aten.state import flags, is_capturing
from convtune.pytorch.running import fp8, unfused
from convtune.pytorch.running.form import Form
from convtune.pytorch.running.owner import IN_CAPTURE, NO_KERNEL, SLOWER, Owner, Use, lasting, with_room


def advice(form: Form, cause: str) -> str:
    remedy = ". Give convtune.optimize an example like it" + ", with training=True" * form.trains
    return remedy * (cause == NO_KERNEL)


class Layer(_core._Layer):
    """One convolution of a model: a tuned kernel where there is one, and PyTorch's ops where not."""

    flags = staticmethod(flags)

    def __init__(self, owner: Owner, name: str, form: Form) -> None:
        super().__init__([form], [owner.stats_of(name).kernels])
        self.owner, self.name, self.form = owner, name, form
        self.frozen_packs = None if form.trains else owner.frozen_packs

    @staticmethod
    def of(owner: Owner, name: str, form: Form) -> "Layer":
        return owner.site((name, form), lambda: Layer(owner, name, form))

    def load(self, size: Sequence[int], device: torch.device) -> tuple[_core._Launch | str, bool]:
        """Returns what runs this size, or why PyTorch does, and whether that is settled."""
        if is_capturing():  # loading a kernel cannot be captured
            return IN_CAPTURE, False
        if isinstance(
            handle := self.owner.handle(use := Use(self.name, self.form, tuple(size), device)), str
        ):
            return handle, True
        times = self.owner.times_us.get(handle.choice.tuned_spec)
        if times and min(times[1:2] + times[3:]) < times[0]:
            # cuDNN takes no step before it, so the rest of the layer may still win.
            _, form, size, _ = rest = use.without_front()
            has_rest = rest != use and not isinstance(
                Layer.of(self.owner, self.name, form).load(size, device)[0], str
            )
            if has_rest or times[1] < times[0]:
                return NO_KERNEL if has_rest else SLOWER, True
        given = self.owner.norm_handle(use), self.form, functools.partial(lasting, device=device)
        if in_fp8 := fp8.winner(self.owner, use):
            return with_room(_core._Launch, in_fp8.product, *given, in_fp8.quantizer), True
        handle = self.owner.with_moments(use, handle) if self.form.next_norm else handle
        return with_room(_core._Launch, handle, *given), True

    def tell(self, watch: Any, x: Tensor, launch: _core._Launch | str) -> None:
        watch(Use(self.name, self.form, tuple(x.shape), x.device), launch)

    def without_kernel(self, cause: str, x: Tensor, sides: Any, constants: Any, buffer: Any) -> Tensor:
        def run_part(form: Form, *own: Any) -> Any:
            return Layer.of(self.owner, self.name, form)(*own)

        is_untuned = cause == NO_KERNEL and bool(self.owner.options)
        with torch._C._DisableAutocast():
            if is_untuned and self.form.has_plainer_form():
                return unfused.run(self.form, x, sides, constants, buffer, run_part)
            self.owner.leave(self.name, cause, advice(self.form, cause))
            return unfused.run(self.form, x, sides, constants, buffer)
