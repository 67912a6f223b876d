"""Times whole models with PyTorch alone and with convtune, in four modes, and checks outputs against f32.

Each side of each model gets a process: PyTorch's in either memory format, with cudnn.benchmark on, and ours,
live and frozen. They compile side by side, and take turns for everything that is timed.
"""

import argparse
import gc
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch._inductor.config
from measure import (
    OUR_KERNELS,
    Call,
    deeper,
    graphed,
    kernel_times_us,
    median_times_us,
    relative_error,
    true_f32,
)
from models import BENCHMARK, NETWORKS, converted, fold_batch_norms, make
from workers import Result, Worker, begin_benchmark, effort, gpu, time_in_turns, workloads_of

import convtune
from convtune.pytorch import tuning

PYTORCH = ("pytorch_default", "pytorch_channels_last")
OURS = ("ours", "ours_frozen")
MODES = ("eager", "graph", "compiled", "compiled_graph")
OURS_DEFAULT = "ours_default"  # in PyTorch's default memory format, and live
OURS_APART = "ours_apart"  # live, and without chains. Only chains.py runs it
LIVE = ("ours", OURS_DEFAULT, OURS_APART)
ROUNDS = 9
# An output's error may be twice that of plain PyTorch in the same type, and never a tenth of its variation.
MOST_ERROR_RATIO = 2
MOST_ERROR = 0.1


def sides_of(name: str) -> tuple[str, ...]:
    """In 1D there is only one memory format."""
    return (
        (PYTORCH if len(NETWORKS[name].input_size) > 3 else PYTORCH[:1])
        + OURS
        + (OURS_DEFAULT,) * NETWORKS[name].norms_copy
    )


def layer_steps(name: str, side: str, options: argparse.Namespace) -> Iterator[Result]:
    """Each layer comes without the activation before it too, as `optimize` would tune it."""
    model, x = converted(*make(NETWORKS[name], "cuda"), NETWORKS[name].dtype, side != OURS_DEFAULT)
    layers = [
        (layer.name, layer.spec, layer.count)
        for layer in convtune.layers(model, x, chains=side != OURS_APART)
    ]
    plainer = [
        (name, re.sub(r" in_act=\S+", "", spec), 1)
        for name, spec, _ in layers
        if "in_act" in spec and "|" not in spec
    ]
    yield {"layers": layers + plainer + (compiled_layers(model, x) if side == OURS_DEFAULT else [])}


def compiled_layers(model: torch.nn.Module, x: torch.Tensor) -> list[tuple[str, str, int]]:
    """In that format, norms and attention leave other layouts under Inductor than in eager PyTorch."""
    found: list[tuple[str, str, int]] = []

    def note(layers: list[Any], *_: object) -> None:
        found.extend(map(tuple, layers))
        raise InterruptedError

    with mock.patch.object(tuning, "run_tuner", note), tempfile.TemporaryDirectory() as folder:
        options: Any = {"db": Path(folder, "empty.db"), "device": "cuda" if x.is_cuda else "host"}
        try:
            torch.compile(model, backend="convtune", options=options, fullgraph=True)(x)
        except torch._dynamo.exc.BackendCompilerFailed:
            if not found:
                raise
    return found


def timing_steps(name: str, side: str, options: argparse.Namespace) -> Iterator[Result]:
    """Builds, searches, optimizes and compiles, times one round after another, and profiles."""
    model, example = make(NETWORKS[name], "cuda")
    expected, facts = true_f32(model, example), {}
    if side in PYTORCH:
        fold_batch_norms(model, example)
    model, x = converted(model, example, NETWORKS[name].dtype, channels_last=not side.endswith("default"))
    torch.cuda.empty_cache()
    yield {}
    torch.backends.cudnn.benchmark = side in PYTORCH or NETWORKS[name].norms_copy
    torch._inductor.config.freezing = side in PYTORCH
    if torch.backends.cudnn.benchmark:
        model(x)
        torch.cuda.empty_cache()
    yield {}
    if side not in PYTORCH:
        facts["plain_error"] = relative_error(model(x), expected)
        convtune.optimize(
            model,
            x,
            db=options.db,
            cache="hot",
            chains=side != OURS_APART,
            freeze=side not in LIVE,
            verbose=side in LIVE,
        )
    compiled = torch.compile(model, fullgraph=True)
    compiled(x)
    calls: dict[str, Call] = {"eager": lambda: model(x), "compiled": lambda: compiled(x)}
    calls |= {"graph": graphed(calls["eager"]), "compiled_graph": graphed(calls["compiled"])}
    errors = {mode: relative_error(call(), expected) for mode, call in calls.items()}
    gc.collect()
    gc.freeze()  # a full collection of what the compiler left behind takes longer than a round
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})  # cores differ, so all sides get the same one
    yield facts | {"error": errors}
    for round in range(ROUNDS):
        yield deeper(16 * round, lambda: median_times_us(calls, rounds=1))
    os.sched_setaffinity(0, cores)
    yield kernel_times_us(calls["compiled_graph"], gpu())


def are_right(sides: dict[str, Result]) -> bool:
    limit = min(MOST_ERROR_RATIO * sides["ours"]["plain_error"], MOST_ERROR)
    return all(error <= limit for facts in sides.values() for error in facts["error"].values())


def summary(name: str, sides: dict[str, Result]) -> Result:
    """`sides` has the errors and times of those that ran to the end."""
    network = NETWORKS[name]
    result: Result = {
        "title": network.title,
        "input": network.input_size,
        "dtype": str(network.dtype),
        "apart": name not in BENCHMARK,
        "ok": False,
    }
    result |= {key: {side: facts[key] for side, facts in sides.items()} for key in ("time_us", "error")}
    if set(sides) == set(sides_of(name)):
        result["ok"] = are_right(sides)
        result["plain_error"] = sides["ours"]["plain_error"]
        best = {side: min(facts["time_us"].values()) for side, facts in sides.items()}
        theirs = min(best[side] for side in best if side in PYTORCH)
        result["speed_up"] = theirs / min(best[side] for side in best if side in LIVE)
    return result


def print_result(name: str, result: Result) -> None:
    verdict = "ok" if result["ok"] else f"FAILED, with the errors {result['error']}"
    print(f"{name}: {result.get('speed_up', float('nan')):.2f}x PyTorch's best; outputs {verdict}")
    for side, times in result["time_us"].items():
        print(f"  {side:22}", *(f"{mode} {times[mode]:6.0f} µs" for mode in MODES), sep="  ", flush=True)


def tune(options: argparse.Namespace) -> None:
    sides = [(name, side) for name in options.models for side in sides_of(name) if side in LIVE]
    workloads = workloads_of(layer_steps, sides, options)
    convtune.tune(*workloads, db=options.db, cache="hot", **effort(options))


def prepare(workers: list[Worker]) -> None:
    """Takes them through the steps before the timing."""
    phases = ("built", True), ("had cuDNN search for", False), ("optimized and compiled", True)
    for phase, together in phases:
        started = time.perf_counter()
        begun = map(Worker.begin, workers)
        for worker in list(begun) if together else begun:
            worker.facts |= worker.wait()
        print(f"{phase} {len(workers)} sides in {time.perf_counter() - started:.0f} s", file=sys.stderr)


def benchmark(names: list[str], options: argparse.Namespace) -> Iterator[dict[str, Result]]:
    """Yields the results as they grow."""
    teams = {name: [Worker(timing_steps, name, side, options) for side in sides_of(name)] for name in names}
    prepare(workers := [worker for team in teams.values() for worker in team])
    results = {}
    for name, team in teams.items():
        time_in_turns(team, ROUNDS)
        finished = [worker for worker in team if not worker.failed]
        results[name] = summary(name, {worker.side: worker.facts for worker in finished})
        print_result(name, results[name])
        yield results
    for worker in [worker.begin() for worker in workers if worker.side == "ours"]:
        kernels_us = worker.wait()
        outside_us = sum(us for kernel, us in kernels_us.items() if not OUR_KERNELS.fullmatch(kernel))
        results[worker.name] |= {"outside_us": outside_us, "kernels_us": kernels_us} if kernels_us else {}
    yield results
    for worker in workers:
        worker.pool.shutdown(wait=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=BENCHMARK)
    parser.add_argument("--db", type=Path, default="models.db")
    parser.add_argument(
        "--json", type=Path, default="models.json", help="each model measured replaces its entry"
    )
    parser.add_argument(
        "--at-once", type=int, default=7, help="models to build together; each takes about 8 GB"
    )
    options = begin_benchmark(parser)
    if options.only != "time":
        tune(options)
    if options.only == "tune":
        return 0

    about = {"gpu": torch.cuda.get_device_name(), "pytorch": torch.__version__}
    earlier: Result = json.loads(options.json.read_text()) if options.json.exists() else about
    if any(earlier.get(key) != value for key, value in about.items()):
        parser.error(f"{options.json} holds results of another GPU or PyTorch. Name another file")
    results = earlier.get("models", {})
    for first in range(0, len(options.models), options.at_once):
        for measured in benchmark(options.models[first : first + options.at_once], options):
            results |= measured
            options.json.write_text(json.dumps(about | {"models": results}, indent=1) + "\n")
    return 0 if all(results[name]["ok"] for name in options.models) else 1


if __name__ == "__main__":
    sys.exit(main())
