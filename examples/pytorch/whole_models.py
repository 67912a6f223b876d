"""Times whole models in f16 with PyTorch alone and with convtune, and checks every output against f32.

Each model gets two processes: the baselines', with cudnn.benchmark on, and ours, with it off. They all
compile side by side, and take turns on the GPU for cuDNN's search and for the timing.
"""

import argparse
import copy
import json
import multiprocessing
import os
import statistics
import sys
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from measure import Call, graphed, median_times_us, relative_error, true_f32
from models import NETWORKS, make
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

import convtune

PYTORCH = ("plain_eager", "best_eager_graph", "compile_graph")
OURS = ("ours_eager", "ours_graph", "ours_compile_graph")
# An output's error may be twice that of plain PyTorch in f16, and never a tenth of the output's variation.
MOST_ERROR_RATIO = 2
MOST_ERROR = 0.1

Result = dict[str, Any]


def in_f16_channels_last(model: nn.Module, x: Tensor) -> tuple[nn.Module, Tensor]:
    format = torch.channels_last if x.dim() == 4 else torch.contiguous_format
    converted = copy.deepcopy(model).to(torch.half, memory_format=format)  # type: ignore[call-overload]
    return converted, x.to(torch.half, memory_format=format)


def measured(calls: dict[str, Call], expected: Tensor) -> Result:
    errors = {name: relative_error(call(), expected) for name, call in calls.items()}
    return {"time_us": median_times_us(calls), "error": errors}


def baseline_steps(name: str, _: argparse.Namespace) -> Iterator[Result]:
    model, example = make(NETWORKS[name], "cuda")
    expected = true_f32(model, example)
    best, x = in_f16_channels_last(fuse(model), example)
    yield {}
    torch.backends.cudnn.benchmark = True
    best(x)
    yield {}
    compiled = torch.compile(best, fullgraph=True)
    compiled(x)
    yield {}
    calls = {"best_eager_graph": graphed(lambda: best(x)), "compile_graph": graphed(lambda: compiled(x))}
    yield measured(calls, expected)


def our_steps(name: str, options: argparse.Namespace) -> Iterator[Result]:
    model, example = make(NETWORKS[name], "cuda")
    expected = true_f32(model, example)
    ready, x = in_f16_channels_last(model, example)
    plain, plain_x = model.half(), example.half()
    plain(plain_x)
    convtune.layers(ready, x)  # has cuDNN load its kernels now, while the processes run side by side
    yield {}
    ours = convtune.optimize(ready, x, db=options.db, cache="hot", max_candidates=options.max_candidates)
    yield {}
    compiled = torch.compile(ours, fullgraph=True)
    compiled(x)
    yield {}
    calls = {
        "plain_eager": lambda: plain(plain_x),
        "ours_eager": lambda: ours(x),
        "ours_graph": graphed(lambda: ours(x)),
        "ours_compile_graph": graphed(lambda: compiled(x)),
    }
    yield measured(calls, expected)


_steps: list[Iterator[Result]] = []  # of this worker process


def start(steps: Any, name: str, options: argparse.Namespace) -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    _steps.append(steps(name, options))


def advance() -> Result:
    return next(_steps[0])


class Worker:
    """A process that does one step when asked. After a failure it does nothing, and the others go on."""

    def __init__(self, steps: Any, name: str, options: argparse.Namespace) -> None:
        self.name = name
        self.pool = ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), start, (steps, name, options)
        )
        self.failed = False
        self.step: Future[Result] | None = None

    def begin(self) -> "Worker":
        self.step = None if self.failed else self.pool.submit(advance)
        return self

    def wait(self) -> Result:
        try:
            return self.step.result() if self.step else {}
        except Exception:
            print(f"{self.name} failed:\n{traceback.format_exc()}", file=sys.stderr)
            self.failed = True
            return {}


def summary(name: str, parts: list[Result]) -> Result:
    times, errors = (
        {k: v for part in parts for k, v in part.get(key, {}).items()} for key in ("time_us", "error")
    )
    result = {"input": NETWORKS[name].input_size, "time_us": times, "error": errors, "ok": False}
    if len(times) == len(PYTORCH + OURS):
        limit = min(MOST_ERROR_RATIO * errors["plain_eager"], MOST_ERROR)
        baseline = min(times[column] for column in PYTORCH)
        result["ok"] = all(error <= limit for error in errors.values())
        result["speed_up"] = baseline / min(times[column] for column in OURS)
        result["speed_up_without_compile"] = baseline / times["ours_graph"]
    return result


def print_table(results: dict[str, Result]) -> None:
    print("model".ljust(14), *(f"{column} µs" for column in PYTORCH + OURS), "speed-up", "outputs", sep="  ")
    for name, result in results.items():
        times = (f"{result['time_us'].get(each, float('nan')):{len(each) + 3}.0f}" for each in PYTORCH + OURS)
        verdict = "ok" if result["ok"] else f"FAILED {result['error']}"
        print(name.ljust(14), *times, f"{result.get('speed_up', float('nan')):7.2f}x", verdict, sep="  ")
    if all(result["ok"] for result in results.values()):
        mean = statistics.geometric_mean(result["speed_up"] for result in results.values())
        print(f"Our best over PyTorch's best, by geometric mean: {mean:.2f}x")


def tune(options: argparse.Namespace) -> None:
    """This comes before the workers start, because the tuner wants the GPU to itself."""
    specs = []
    for name in options.models:
        layers = convtune.layers(*in_f16_channels_last(*make(NETWORKS[name], "cuda")))
        print(f"{name}: {len(layers)} distinct layers", file=sys.stderr)
        specs += [layer.spec for layer in layers]
    convtune.tune(*specs, db=options.db, cache="hot", max_candidates=options.max_candidates)


def benchmark(options: argparse.Namespace) -> dict[str, Result]:
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # there are enough processes already
    pairs = {
        name: [Worker(steps, name, options) for steps in (baseline_steps, our_steps)]
        for name in options.models
    }
    workers = [worker for pair in pairs.values() for worker in pair]
    for phase, together in (("built", True), ("chose kernels for", False), ("compiled", True)):
        started = time.perf_counter()
        begun = map(Worker.begin, workers)
        for worker in list(begun) if together else begun:
            worker.wait()
        print(f"{phase} the models in {time.perf_counter() - started:.0f} s", file=sys.stderr)
    results: dict[str, Result] = {}
    for name, pair in pairs.items():
        results[name] = summary(name, [worker.begin().wait() for worker in pair])
        about = {"gpu": torch.cuda.get_device_name(), "pytorch": torch.__version__, "models": results}
        options.json.write_text(json.dumps(about, indent=1) + "\n")
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--db", type=Path, default="models.db")
    parser.add_argument("--json", type=Path, default="models.json", help="rewritten after each model")
    parser.add_argument("--max-candidates", type=int, help="as for `convtune tune`")
    parser.add_argument("--only", choices=("tune", "time"), help="do one of the two halves")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU, and this measures one")
    if options.only != "time":
        tune(options)
    if options.only == "tune":
        return 0
    results = benchmark(options)
    print_table(results)
    return 0 if all(result["ok"] for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
