"""PyTorch's functions that convolve, and their arguments."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convtune.pytorch.running.form import per_axis

_LAST = {"": ("dilation", "groups"), "_transpose": ("output_padding", "groups", "dilation")}
CONVOLUTIONS = {  # with their spatial axes and their parameters
    getattr(torch, f"conv{kind}{axes}d"): (axes, ("input", "weight", "bias", "stride", "padding", *last))
    for kind, last in _LAST.items()
    for axes in (1, 2, 3)
}
_NUMPYS_INPUTS = ("x", "a", "x1")  # PyTorch takes these keywords too
TRANSFORMED = "it is traced or transformed"


def by_name(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    named = {"input" if name in _NUMPYS_INPUTS else name: each for name, each in kwargs.items()}
    return {**dict(zip(CONVOLUTIONS[func][1], args)), **named}


def needs_gradients(given: dict[str, Any]) -> bool:
    tensors = [given[name] for name in ("input", "weight", "bias") if given.get(name) is not None]
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def obstacle(func: Any, given: dict[str, Any]) -> str | None:
    x, weight = given["input"], given["weight"]
    padding, rank = given.get("padding", "valid"), CONVOLUTIONS[func][0] + 2
    is_same = padding == "same" and all(each == 1 for each in per_axis(given.get("stride", 1), 1))
    fits = weight.dim() == rank and x.dim() in (rank - 1, rank) and x.layout == weight.layout == torch.strided
    is_usual = fits and not x.is_nested and (not isinstance(padding, str) or padding == "valid" or is_same)
    if not is_usual:
        return "its arguments are not those of a dense convolution"
    if x.is_complex() or weight.is_complex():
        return "it is complex"
    if rank == 3 and weight.stride(1) == 1 and not weight.is_contiguous():
        return "its 1D weights are channels last"
    sizes = [each for name in CONVOLUTIONS[func][1][3:] for each in per_axis(given.get(name, 1), 1)]
    return "a size is given as a tensor" if any(isinstance(each, Tensor) for each in sizes) else None


def as_convolution(func: Any, given: dict[str, Any], convolve: Callable[..., Tensor], site: str) -> Tensor:
    """Does what PyTorch does on the way from conv2d and its like to torch.convolution."""
    (axes, parameters), x, weight = CONVOLUTIONS[func], given["input"], given["weight"]
    stride, dilation = per_axis(given.get("stride", 1), axes), per_axis(given.get("dilation", 1), axes)
    padding, is_batch = given.get("padding", 0), x.dim() == weight.dim()
    if isinstance(padding, str):
        totals = [(taps - 1) * gap * (padding == "same") for taps, gap in zip(weight.shape[2:], dilation)]
        padding, odd = [total // 2 for total in totals], [n for total in totals[::-1] for n in (0, total % 2)]
        x = functional.pad(x, odd) if any(odd) else x
    geometry = stride, per_axis(padding, axes), dilation, "output_padding" in parameters
    rest = per_axis(given.get("output_padding", 0), axes), given.get("groups", 1), site
    y = convolve(x if is_batch else x[None], weight, given.get("bias"), *geometry, *rest)
    return y if is_batch else y[0]
