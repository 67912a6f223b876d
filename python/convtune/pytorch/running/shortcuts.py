"""Spares an eager call that is like the last one all the questions that led to its kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards

from convtune.pytorch.running.ops import Route, compute_type
from convtune.pytorch.running.owner import Owner

_TENSORS = ("input", "weight", "bias")


class Shortcut:
    """The guards hold each tensor's class, type, device, sizes, strides, dispatch keys and requires_grad."""

    def __init__(self, owner: Owner, name: str, func: Any, given: dict[str, Any]) -> None:
        x, weight, bias = self.operands = given["input"], given["weight"], given.get("bias")
        self._tensors = (x, weight) if bias is None else self.operands
        rest = repr([each for each in given.items() if each[0] not in _TENSORS])
        self._key = name, func, rest, weight.shape, bias is None, compute_type(x), torch.is_grad_enabled()
        self._sites = owner.sites

    def route(self) -> Route | None:
        fits, route = self._sites.get(self._key, (None, None))
        return route if fits and fits(*self._tensors) else None

    def noting(self, find_route: Callable[..., Route]) -> Callable[..., Tensor]:
        """Returns a function like ops.convolution."""

        def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
            route = find_route(x, weight, bias, *rest)
            if x is self.operands[0]:  # it needed neither padding nor a batch axis
                guards = TensorGuards(*self._tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
                self._sites[self._key] = guards.check, route
            return route(x, weight, bias)

        return convolve
