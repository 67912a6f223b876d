"""What PyTorch is set to at the moment, and a way around it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame

T = TypeVar("T")


class _PassingOn(threading.local):
    """Within it, a thread's convolutions are PyTorch's in spite of `enable`."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


PASSING_ON = _PassingOn()
# Whether the pass may rely on sizes as they are now. Nothing would check a package's guards.
MAY_GUARD = ContextVar("may_guard", default=True)


def flags(device: torch.device) -> tuple[bool, bool]:
    """Returns whether PyTorch allows TF32, and whether it asks for determinism."""
    tf32 = device.type == "cuda" and torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32"
    return tf32, torch._C._get_cudnn_deterministic() or torch._C._get_deterministic_algorithms()


def is_capturing() -> bool:
    return torch.cuda._initialized and torch.cuda.is_current_stream_capturing()


def is_differentiated_otherwise() -> bool:
    """By torch.func, or in forward mode."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def never_compile(function: Any) -> None:
    """Dynamo may trace through it, but starts no graph in it or below it. Unlike `disable`, this is free."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


def apart(function: Callable[[], T]) -> T:
    """Runs it in a new thread, out of reach of fake tensors, autocast and a CUDA graph's memory pool."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    # A pool would take no work once the main thread has ended.
    (thread := threading.Thread(target=run)).start()
    try:
        return outcome.result()
    finally:
        thread.join()
