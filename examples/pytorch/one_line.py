"""Measures convtune.enable() beside cudnn.benchmark, on eager models in channels last, as lines of JSON.

Each model starts from an empty database and cache folder. Each first call has a process of its own, in which
CUDA and cuDNN have already started.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from measure import Call, median_times_us, relative_error, true_f32, wall_us
from models import BENCHMARK, NETWORKS, converted, make
from torch import Tensor, nn
from whole_models import MOST_ERROR, MOST_ERROR_RATIO

import convtune

Result = dict[str, Any]
ROUNDS, QUEUED_CALLS = 5, 200


@contextlib.contextmanager
def enabled(is_ours: bool) -> Iterator[None]:
    if is_ours:
        convtune.enable(verbose=False)
    try:
        yield
    finally:
        convtune.disable()


def prepared(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    """Also returns the output in f32."""
    model, x = make(NETWORKS[name], "cuda")
    expected = true_f32(model, x)
    return *converted(model, x, NETWORKS[name].dtype, channels_last=True), expected


def in_turns(measure: Callable[[], float]) -> dict[str, float]:
    samples: dict[str, list[float]] = {"pytorch": [], "ours": []}
    for side in [*samples] * ROUNDS:
        with enabled(side == "ours"):
            samples[side].append(measure())
    return {side: statistics.median(each) for side, each in samples.items()}


def first_call(name: str, is_ours: bool) -> Result:
    model, x, expected = prepared(name)
    with enabled(is_ours):
        seconds = wall_us(lambda: model(x)) / 1e6
        return {"first_call_s": seconds, "error": relative_error(model(x), expected)}


def later_calls(name: str) -> Result:
    model, x, _ = prepared(name)
    time_us = in_turns(lambda: median_times_us({"eager": lambda: model(x)}, rounds=1)["eager"])
    ours = sum(each.kernels.total() for each in convtune.stats())
    share = ours / (ours + sum(each.pytorch.total() for each in convtune.stats()))
    return {"time_us": time_us, "speed_up": time_us["pytorch"] / time_us["ours"], "share_of_calls": share}


def queueing_us(call: Call) -> float:
    """The GPU's queue holds them all, so the host never waits."""
    wall_us(call, 10)
    start = time.perf_counter()
    for _ in range(QUEUED_CALLS):
        call()
    return (time.perf_counter() - start) * 1e6 / QUEUED_CALLS


def host_time(groups: int) -> Result:
    conv = nn.Conv2d(64, 64, 3, padding=1, groups=groups, device="cuda")
    layer, x = converted(conv, torch.randn(1, 64, 28, 28, device="cuda"), torch.half, channels_last=True)
    host_us = in_turns(lambda: queueing_us(lambda: layer(x)))
    return {"host_us": host_us, "is_ours": any(each.kernels for each in convtune.stats())}


def _run(folder: str, step: Callable[..., Result], *arguments: object) -> Result:
    os.environ["CONVTUNE_CACHE_DIR"] = folder
    os.environ.pop("CONVTUNE_DB", None)
    torch.backends.cudnn.benchmark = True
    with torch.no_grad():
        return step(*arguments)


def in_new_process(folder: str, step: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_run, folder, step, *arguments).result()


def is_right(firsts: dict[str, Result]) -> bool:
    limit = min(MOST_ERROR_RATIO * firsts["pytorch"]["error"], MOST_ERROR)
    return all(firsts[side]["error"] <= limit for side in ("empty", "stored"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=NETWORKS, default=BENCHMARK)
    options = parser.parse_args()
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # only one process at a time may hold the GPU
    multiprocessing.set_forkserver_preload(["models", "convtune.pytorch.everywhere.api"])
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU, and this measures one")
    with tempfile.TemporaryDirectory() as folder:
        for name, groups in (("dense", 1), ("depthwise", 64)):
            print(json.dumps({"layer": name} | in_new_process(folder, host_time, groups)), flush=True)
    all_right = True
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            sides = ("pytorch", "empty", "stored")
            firsts = {side: in_new_process(folder, first_call, name, side != "pytorch") for side in sides}
            result = (
                {"model": name, "ok": is_right(firsts)} | firsts | in_new_process(folder, later_calls, name)
            )
        print(json.dumps(result), flush=True)
        all_right &= is_right(firsts)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
