"""What PyTorch is set to at the moment, and a way around it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")


def flags(device: torch.device) -> tuple[bool, bool]:
    """Returns whether PyTorch allows TF32, and whether it asks for determinism."""
    tf32 = device.type == "cuda" and torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32"
    return tf32, torch._C._get_cudnn_deterministic() or torch._C._get_deterministic_algorithms()


def is_capturing() -> bool:
    return torch.cuda._initialized and torch.cuda.is_current_stream_capturing()


def is_differentiated_otherwise() -> bool:
    """By torch.func, or in forward mode."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def apart(function: Callable[[], T]) -> T:
    """Runs it in a new thread, out of reach of fake tensors, autocast and a CUDA graph's memory pool."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()
