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


def _passed_settings(op: str, arguments: Any) -> tuple[bool, ...] | None:
    """A forward call is told the present ones, or those under which it was traced."""
    if op != "_convolution":
        return None
    x, *_, deterministic, has_cudnn, tf32 = arguments
    return tf32 and x.is_cuda, deterministic, has_cudnn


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
        known: dict[object, routes.Route] = {}

        def kernel(keys: Any, *arguments: Any) -> Any:
            if PASSING_ON.depth:
                return by_pytorch(keys, *arguments)
            with torch._C.DisableTorchFunction():
                if route := known.get(call := _core.call_key(*arguments)):
                    return route(keys, *arguments)
                settings = *flags(place), torch._C._get_cudnn_enabled()
                if route := known.get((call, settings)):
                    return route(keys, *arguments)
                with PASSING_ON:
                    with torch._C._DisableAutocast():
                        route = find_route(self.learner, by_pytorch, *arguments)
                    result = route(keys, *arguments)
                if not is_capturing():  # in which nothing can be tuned or loaded
                    known[call if _passed_settings(op, arguments) == settings else (call, settings)] = route
                return result

        never_compile(kernel)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self._library.impl(op, kernel, key, with_keyset=True, allow_override=True)
        self._held.append(torch.library.get_kernel(f"aten::{op}", key))
