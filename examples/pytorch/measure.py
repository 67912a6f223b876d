"""Timing and checking, shared by the benchmarks."""

import math
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TypeVar

import torch
from torch import Tensor

Call = Callable[[], Tensor]
T = TypeVar("T")
LONG_US = 100_000  # such a call needs no repeats
OUR_KERNELS = re.compile(
    r"bias_act\w*|(adapt|chain|depthwise|direct|igemm|naive|norm|pack|patch|wgmma|wgrad)_\w+"
)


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
        once_us = wall_us(call)
        return once_us if once_us > LONG_US else wall_us(call, max(2, int(round_us / once_us)))

    samples = [{name: sample(call) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in calls}


def kernel_times_us(call: Call, turn: AbstractContextManager[object], repeats: int = 3) -> dict[str, float]:
    """Returns a call's time by kernel, the largest first. `turn` is held while the GPU works."""
    with (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile,
        turn,
    ):
        wall_us(call, repeats)
    events = [each for each in profile.events() or () if each.device_type.name == "CUDA"]
    spans = [(each.name, each.time_range.start, each.time_range.end) for each in events]
    return {name: us / repeats for name, us in own_times(spans).items()}


def own_times(spans: Iterable[tuple[str, float, float]]) -> dict[str, float]:
    """A kernel that starts early waits for the one before it, so its time counts from the end of that."""
    times, last_end = defaultdict[str, float](float), -math.inf
    for name, start, end in sorted(spans, key=lambda span: span[2]):
        times[name] += end - max(start, last_end)
        last_end = end
    return dict(sorted(times.items(), key=lambda item: -item[1]))


def relative_error(output: Tensor, expected: Tensor) -> float:
    """Relative to how much the expected output varies, so that a large constant part cannot hide an error."""
    axis = 0 if len(expected) > 1 else -1
    variation = expected - expected.mean(axis, keepdim=True)
    return float((output.float() - expected).norm() / variation.norm())


def true_f32(model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        return model(x)
