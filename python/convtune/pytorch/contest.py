"""Checks a tuned layer against the PyTorch ops that it would replace, and times both on the device."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

import torch

from convtune.pytorch.layer import TunedLayer, autocast_to
from convtune.pytorch.survey import Use

_CALLS_IN_GRAPH = 5
_REPLAYS = 7
# The tuner has held the kernel to a tight bound. This one is for a wrong fold, and allows for the roundings
# that PyTorch makes between its ops.
_MOST_RELATIVE_ERROR = 0.05


@dataclass(frozen=True)
class Outcome:
    objection: str | None = None
    ours_us: float | None = None  # None on the host device, whose times say nothing about a GPU
    pytorch_us: float | None = None


def _random(like: torch.Tensor, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    return torch.empty_like(like, dtype=dtype, device=generator.device).normal_(generator=generator)


class Contest:
    def __init__(self) -> None:
        self._times: dict[tuple[object, ...], list[float]] = {}
        self._streams: dict[torch.device, torch.cuda.Stream] = {}

    def judge(self, layer: TunedLayer, use: Use) -> Outcome:
        generator = torch.Generator(use.device).manual_seed(0)
        x = _random(use.input, use.dtype if use.dtype == layer.weight.dtype else use.input.dtype, generator)
        residual = None if use.residual is None else _random(use.residual, use.dtype, generator)
        with torch.no_grad(), autocast_to(use.dtype, layer):
            ours = layer.run(x, residual)
            if ours is None:
                return Outcome("no kernel serves it")
            theirs = layer.reference(x, residual).float()
            error = ((ours - theirs).norm() / theirs.norm().clamp_min(1e-30)).item()
            if not error <= _MOST_RELATIVE_ERROR:
                return Outcome(f"on random data the results differ, by a relative error of {error:.2g}")
            key = (use.specs(layer.recipe)[0], layer.recipe.ops, x.stride(), use.device)
            if key not in self._times:
                self._times[key] = self.times_us(
                    use.device, lambda: layer.run(x, residual), lambda: layer.reference(x, residual)
                )
        return Outcome(None, *self._times[key])

    def times_us(self, device: torch.device, *functions: Callable[[], object]) -> list[float]:
        """Replays CUDA graphs in turn, so that neither the host's delays nor a drifting clock count."""
        if device.type != "cuda":
            return []
        if device not in self._streams:
            self._streams[device] = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        stream = self._streams[device]
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.device(device), torch.cuda.stream(stream):
            graphs = [_captured(function) for function in functions]
            # The host queues the replays while the GPU waits here.
            torch.cuda._sleep(1_000_000)  # type: ignore[no-untyped-call]
            spans = [[_replay(graph) for graph in graphs] for _ in range(_REPLAYS)]
            stream.synchronize()
        medians_ms = (
            statistics.median(a.elapsed_time(b) for a, b in each) for each in zip(*spans, strict=True)
        )
        return [1000 * median / _CALLS_IN_GRAPH for median in medians_ms]


def _captured(function: Callable[[], object]) -> torch.cuda.CUDAGraph:
    """torch.cuda.graph would empty the allocator's cache each time, which takes longer than the timing."""
    function()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        for _ in range(_CALLS_IN_GRAPH):
            function()
    finally:
        graph.capture_end()
    return graph


def _replay(graph: torch.cuda.CUDAGraph) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    start.record()
    graph.replay()
    end.record()
    return start, end
