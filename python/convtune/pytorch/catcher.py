"""Reaches the convolution inside a forward method that cannot be traced, as where it pads by size."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from convtune.pytorch.geometry import parameters_of
from convtune.pytorch.nodes import CONVOLUTIONS

_FUNCTIONS = {name: getattr(torch, name) for name in sorted(CONVOLUTIONS)}
_NAMES = {function: name for name, function in _FUNCTIONS.items()}


def convolve(module: nn.Module, name: str, x: torch.Tensor, options: dict[str, Any]) -> Any:
    """A caught call, in the form of a method that can be traced."""
    return _FUNCTIONS[name](x, module.weight, module.bias, **options)


class Catcher(TorchFunctionMode):
    """Hands each convolution with the module's own weights to `handle`, a stand-in for `convolve`."""

    def __init__(self, module: nn.Module, handle: Callable[..., Any]) -> None:
        super().__init__()
        self.module = module
        self.handle = handle

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _NAMES:
            given = {**dict(zip(parameters_of(_NAMES[func]), args, strict=False)), **kwargs}
            x, weight, bias = given.pop("input"), given.pop("weight"), given.pop("bias", None)
            if weight is self.module.weight and bias is self.module.bias:
                return self.handle(self.module, _NAMES[func], x, given)
        return func(*args, **kwargs)
