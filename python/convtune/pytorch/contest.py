"""Times a tuned layer on the GPU, beside the PyTorch ops that it would replace."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from convtune import _core
from convtune.pytorch.aten.state import PASSING_ON, flags
from convtune.pytorch.running import unfused
from convtune.pytorch.running.form import BY_ITEM, TORCH_DTYPES, Form, Ints, is_before
from convtune.pytorch.running.layer import Layer
from convtune.pytorch.running.owner import DataGradientUse, Owner, Use, WeightGradientUse
from convtune.pytorch.training.gradients import Gradients, data_by_pytorch

_CALLS, _REPLAYS, _ROUNDS = 5, 7, 3
_LONG_US, _FAR_BEHIND = 5000, 3
_CYCLES_TO_QUEUE_A_ROUND = 400_000
_MOST_IDLE_BYTES = 256 << 20
_LONGEST_WAIT_S, _CYCLES_TO_WAIT_A_SECOND = 0.1, 3e9  # half as many again as the fastest clock has
FP8_UNTIMED = [0.0, math.inf]  # so that it runs
cuda: Any = torch.cuda


@torch.no_grad()
def times_us(owner: Owner, use: Use, of_fp8: bool = False) -> list[float] | None:
    """Returns ours, PyTorch's, that of its bare convolution, and that of its front before our rest, if tuned.

    With `of_fp8`, it returns ours with fp8 and without. The host's times say nothing
    about a GPU.
    """
    if use.device.type != "cuda":
        return None
    (stream := cuda.Stream(use.device)).wait_stream(cuda.current_stream(use.device))
    with cuda.device(use.device), cuda.stream(stream), torch._C._DisableAutocast(), PASSING_ON:
        if not owner.may_capture:
            return _uncaptured_us(rivals(owner, use, of_fp8), use.device)
        pool = cuda.graph_pool_handle()  # no graph reads what another leaves
        times = replay_us([_captured(each, pool) for each in rivals(owner, use, of_fp8)], stream)
        # The allocator keeps a dead graph's memory, and cannot free it during the next capture.
        if cuda.memory_reserved() - cuda.memory_allocated() > _MOST_IDLE_BYTES:
            cuda.empty_cache()
        return times


def rivals(owner: Owner, use: Use, of_fp8: bool = False) -> list[Callable[[], object]]:
    """Returns what times_us() compares. Each makes several calls on random tensors."""
    _, form, size, device = use
    generator = torch.Generator(device).manual_seed(0)

    def random(shape: Ints, dtype: str, format: torch.memory_format = torch.contiguous_format) -> Tensor:
        empty = torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=device, memory_format=format)
        return empty.normal_(generator=generator)

    def placed(shape: Ints, pitch: int) -> Tensor:
        if pitch == BY_ITEM:
            return random((*shape[:2], *[1] * (len(shape) - 2)), form.dtype)
        return unfused.new_tensor(padded, shape, pitch).normal_(generator=generator)[:, : shape[1]]

    padded = random(form.padded(size), form.dtype, form.format())
    bare, rest = form.bare()._replace(steps=(), has_bias=False), use.without_front()
    weights = [
        random(form.weight_shape, dtype, form.format(of_weights=True)).div_(32)
        for dtype in [form.weight_dtype]
        if dtype
    ]
    if isinstance(use, WeightGradientUse):
        gradients = Gradients(owner, use.name, form)
        given = random(form.output_size(size), form.dtype, form.format()), padded, *weights
        ours = functools.partial(gradients.weights_by, _core._WeightGradient(cast(Any, owner.handle(use))))
        return [_repeated(each, *given) for each in (ours, gradients.weights_by_pytorch)]
    shape, c, pitches = form.output_size(size), form.channels()[0], form.all_pitches()
    k = shape[1] * math.prod(form.shuffle)
    vectors = [
        random(((c if is_before(op) else k) if wide else 1,), dtype)
        for op, dtype, wide, _ in form.steps
        if dtype
    ]
    constants = [*weights, *(each.div_(8).exp_() for each in vectors)]  # near 1, as variances and gains are
    sides = [placed(shape, each) for each in pitches[2:]]
    sides += [placed(size, BY_ITEM).exp_().to(TORCH_DTYPES[dtype]) for _, dtype in form.modulation]
    operands = placed(size, pitches[0]), sides, constants

    def new_owner(in_fp8: bool = False) -> Owner:
        rival = Owner("", owner.options, frozen=constants if owner.frozen else [])
        rival.dispatchers, rival.fp8_us = owner.dispatchers, {(form, size): FP8_UNTIMED} if in_fp8 else None
        return rival

    if form.trains:  # it packs by itself, and nothing folds into it
        theirs = _repeated(unfused.run, form, *operands)
        if isinstance(use, DataGradientUse):
            theirs = _repeated(data_by_pytorch, form.opposite(size), operands[0], *weights, shape)
        return [_repeated(Layer(new_owner(), "", form), *operands), theirs]

    def with_kernel(own: Form, in_fp8: bool = False) -> Callable[[], object]:
        """The calls share the launch that packs, as a model's layers do."""
        layer, group, own_constants = (
            Layer(rival := new_owner(in_fp8), "", own),
            _core._Group([own] * _CALLS),
            constants[: own.constant_count()],
        )

        def run() -> None:
            round = group.begin(rival.frozen_packs, operands[0], own_constants * _CALLS, flags(device))
            for index in range(_CALLS):
                inner = functools.partial(layer, round=round, index=index)
                if own == form:
                    inner(*operands)
                else:
                    unfused.run(form, *operands, inner=lambda _, *given: inner(*given))  # noqa: B023

        return run

    if of_fp8:
        return [with_kernel(form, in_fp8=True), with_kernel(form)]
    parts = [with_kernel(rest.form)] if weights and rest != use and owner.tuned_spec(rest) else []
    # Without weights, all that a compiler could spare is a copy.
    least = _repeated(unfused.run, bare, padded, (), weights) if weights else _repeated(padded.clone)
    return [with_kernel(form), _repeated(unfused.run, form, *operands), least, *parts]


def _repeated(function: Callable[..., object], *arguments: Any) -> Callable[[], None]:
    def run() -> None:
        for _ in range(_CALLS):
            function(*arguments)

    return run


def replay_us(graphs: list[Any], stream: Any) -> list[float]:
    def round_us() -> list[float]:
        cuda._sleep(_CYCLES_TO_QUEUE_A_ROUND)
        events = [stream.record_event(cuda.Event(enable_timing=True))]
        for graph in graphs:
            graph.replay()
            events.append(stream.record_event(cuda.Event(enable_timing=True)))
        stream.synchronize()
        return [1000 * start.elapsed_time(end) for start, end in itertools.pairwise(events)]

    return _medians_us(round_us, _REPLAYS)


def _medians_us(round_us: Callable[[], list[float]], count: int) -> list[float]:
    """The sides take turns, so that a drifting clock favours none. Some of cuDNN's take 0.1 s a call."""
    ours, theirs, *_ = first = round_us()
    is_decided = theirs > max(_LONG_US, _FAR_BEHIND * ours)
    rounds = [first, *(round_us() for _ in range(0 if is_decided else count - 1))]
    return [statistics.median(spans) / _CALLS for spans in zip(*rounds)]


def whole_run_us(run: Callable[[], object], device: torch.device) -> float:
    """Returns the GPU's time alone. A model may fit no CUDA graph, so the GPU waits for the host first."""
    with cuda.device(device):
        started, (start, end) = time.perf_counter(), (cuda.Event(enable_timing=True) for _ in range(2))
        run()
        cuda._sleep(int(min(time.perf_counter() - started, _LONGEST_WAIT_S) * _CYCLES_TO_WAIT_A_SECOND))
        start.record(), run(), end.record(), end.synchronize()
        return 1000 * float(start.elapsed_time(end))


def _uncaptured_us(runs: list[Callable[[], object]], device: torch.device) -> list[float]:
    for run in runs:
        run()  # kernels load, and cuDNN chooses its own
    return _medians_us(lambda: [whole_run_us(run, device) for run in runs], _ROUNDS)


def _captured(function: Callable[[], object], pool: Any) -> Any:
    """torch.cuda.graph would empty the allocator's cache each time, which takes longer than the timing."""
    function(), function()  # a Group learns its kernels in the first call
    (graph := cuda.CUDAGraph()).capture_begin(pool, capture_error_mode="thread_local")
    try:
        function()
    finally:
        graph.capture_end()
    return graph
