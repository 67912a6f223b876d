"""Takes the place of the two ATen kernels in which every convolution and every gradient of one ends.

Autograd, autocast, vmap, tracers, modes and subclasses have all done their work by then.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from convtune import _core
from convtune.pytorch.aten.state import PASSING_ON, flags, is_capturing, never_compile
from convtune.pytorch.everywhere import routes
from convtune.pytorch.everywhere.learner import Learner


class Overrides:
    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self._library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        self._held: list[object] = []  # another thread may be about to call one when it is removed
        self._override("_convolution", routes.forward)
        self._override("convolution_backward", routes.backward)

    def remove(self) -> None:
        self._library._destroy()
        self.learner.tuner.stop()

    def _override(self, op: str, find_route: Callable[..., routes.Route]) -> None:
        key = "CPU" if self.learner.owner.options["device"] == "host" else "CUDA"
        by_pytorch = torch.library.get_kernel(f"aten::{op}", key).call_boxed
        place = torch.device(key.lower())
        known: dict[bytes, routes.Route] = {}

        def kernel(keys: Any, *arguments: Any) -> Any:
            if PASSING_ON.depth:
                return by_pytorch(keys, *arguments)
            with PASSING_ON, torch._C.DisableTorchFunction():
                call = _core.call_key(*arguments, *flags(place), torch._C._get_cudnn_enabled())
                if not (route := known.get(call)):
                    with torch._C._DisableAutocast():
                        route = find_route(self.learner, by_pytorch, *arguments)
                    if not is_capturing():  # in which nothing can be tuned or loaded
                        known[call] = route
                return route(keys, *arguments)

        never_compile(kernel)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self._library.impl(op, kernel, key, with_keyset=True, allow_override=True)
        self._held.append(torch.library.get_kernel(f"aten::{op}", key))
