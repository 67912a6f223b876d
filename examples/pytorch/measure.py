"""Timing and checking, shared by the benchmarks."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor

Call = Callable[[], Tensor]
T = TypeVar("T")


def graphed(call: Call) -> Call:
    """Returns a function that replays the call as a CUDA graph."""
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        output = call()
    output.fill_(float("nan"))  # only a replay can put the right values there

    def replay(keep_alive: Call = call) -> Tensor:
        graph.replay()
        return output

    return replay


def wall_us(call: Call, repeats: int = 1) -> float:
    """Returns the time of one call among `repeats` in a row, until the GPU has finished."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / repeats


def deeper(frames: int, function: Callable[[], T]) -> T:
    """Python maps and unmaps memory in each call that crosses a 16 KiB block of its stack.

    At an unlucky depth that hits every launch of a compiled model, so rounds vary the depth.
    """
    return deeper(frames - 1, function) if frames else function()


def median_times_us(calls: Mapping[str, Call], rounds: int = 7, round_us: float = 20_000) -> dict[str, float]:
    """The calls take turns, so that a drifting clock favours none."""

    def sample(call: Call) -> float:
        call()  # the previous one has filled the host's caches
        return wall_us(call, max(2, int(round_us / wall_us(call))))

    samples = [{name: sample(call) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in calls}


def relative_error(output: Tensor, expected: Tensor) -> float:
    """Relative to how much the expected output varies, so that a large constant part cannot hide an error."""
    axis = 0 if len(expected) > 1 else -1
    variation = expected - expected.mean(axis, keepdim=True)
    return float((output.float() - expected).norm() / variation.norm())


def true_f32(model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        return model(x)
