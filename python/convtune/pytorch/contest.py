"""Times a tuned layer on the GPU, beside the PyTorch ops that it would replace."""

import itertools
import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from convtune import _core
from convtune.pytorch.form import TORCH_DTYPES, Ints, is_before
from convtune.pytorch.layer import Layer
from convtune.pytorch.owner import Owner, Use, flags

_CALLS, _REPLAYS = 5, 7
cuda: Any = torch.cuda


@torch.no_grad()
def times_us(owner: Owner, use: Use) -> list[float] | None:
    """Returns ours, PyTorch's, and that of its bare convolution. The host's times say nothing about a GPU."""
    _, form, size, device = use
    if device.type != "cuda":
        return None
    generator = torch.Generator(device).manual_seed(0)

    def random(shape: Ints, dtype: str, format: torch.memory_format = torch.contiguous_format) -> Tensor:
        empty = torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=device, memory_format=format)
        return empty.normal_(generator=generator)

    x = random(size, form.dtype, form.format())
    weight = random(form.weight_shape, form.weight_dtype, form.format(of_weights=True))
    bare, padded = form.bare()._replace(steps=(), has_bias=False), torch.nn.functional.pad(x, form.pad)
    y = bare.run(padded, None, [weight.div_(32)])
    vectors = [
        random(((x if is_before(op) else y).shape[1] if wide else 1,), dtype)
        for op, dtype, wide, _ in form.steps
        if dtype
    ]
    constants = [weight, *(each.exp_() for each in vectors)]  # positive, as variances are
    rival = Owner("", owner.options, frozen=constants if owner.frozen else [])
    operands, rival.dispatchers = (x, y if form.residual else None, constants), owner.dispatchers
    layer, group = Layer(rival, "", form), _core._Group([form] * _CALLS)

    def ours() -> object:
        """The calls share the launch that packs, as a model's layers do."""
        round = group.begin(rival.frozen_packs, x, constants * _CALLS, flags(device))
        return [layer(*operands, round, index).shape for index in range(_CALLS)]

    whole, alone = lambda: form.run(*operands), lambda: bare.run(padded, None, [weight])
    (stream := cuda.Stream(device)).wait_stream(cuda.current_stream(device))
    with cuda.device(device), cuda.stream(stream), torch._C._DisableAutocast():
        return replay_us([_captured(ours, 1), _captured(whole, _CALLS), _captured(alone, _CALLS)], stream)


def replay_us(graphs: list[Any], stream: Any) -> list[float]:
    cuda._sleep(1_000_000)  # the host queues the replays while the GPU waits here
    events = [stream.record_event(cuda.Event(enable_timing=True))]
    for graph in graphs * _REPLAYS:  # in turn, so that a drifting clock favours none
        graph.replay()
        events.append(stream.record_event(cuda.Event(enable_timing=True)))
    stream.synchronize()
    spans_ms = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    return [1000 * statistics.median(spans_ms[side::3]) / _CALLS for side in range(3)]


def _captured(function: Callable[[], object], calls: int) -> Any:
    """torch.cuda.graph would empty the allocator's cache each time, which takes longer than the timing."""
    function(), function()  # a Group learns its kernels in the first call
    (graph := cuda.CUDAGraph()).capture_begin(capture_error_mode="thread_local")
    try:
        for _ in range(calls):
            function()
    finally:
        graph.capture_end()
    return graph
