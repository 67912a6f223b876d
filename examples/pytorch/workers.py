"""Gives each side of a benchmark a process. They compile side by side, and take turns on the GPU."""

import argparse
import functools
import multiprocessing
import os
import statistics
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

import torch

from convtune.pytorch import contest, tuning

Result = dict[str, Any]

_context = multiprocessing.get_context("forkserver")
_steps: list[Iterator[Result]] = []  # of this worker process
_gpu: list[Any] = []


def begin_benchmark(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parses the options, with those that all benchmarks have, and prepares for workers."""
    parser.add_argument("--max-candidates", type=int, help="as for `convtune tune`")
    parser.add_argument("--thorough", action="store_true", help="likewise")
    parser.add_argument("--only", choices=("tune", "time"), help="do one of the two halves")
    options = parser.parse_args()
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # they are forked, so imports must not start CUDA
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # there are enough processes already
    multiprocessing.set_forkserver_preload(["models", "torch._dynamo"])
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU, and this measures one")
    return options


def effort(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the keywords of `convtune.tune` that say how far to search."""
    return {"max_candidates": options.max_candidates, "thorough": options.thorough}


def gpu() -> Any:
    """Returns the lock that all processes share."""
    if not _gpu:
        _gpu.append(_context.RLock())
    return _gpu[0]


def in_turn(function: Any) -> Any:
    @functools.wraps(function)
    def locked(*arguments: Any) -> Any:
        with gpu():
            return function(*arguments)

    return locked


def _refuse_to_tune(layers: list[Any], name: str, keywords: dict[str, Any]) -> None:
    """The other workers would disturb its times."""
    if layers:
        lacking = f"{len(layers)} layers of {name}, such as '{layers[0].spec}'"
        raise RuntimeError(f"{keywords['db']} lacks {lacking}. Finish `--only tune` first")


def _start(lock: Any, steps: Any, *arguments: object) -> None:
    _gpu.append(lock)
    contest.replay_us, tuning.run_tuner = in_turn(contest.replay_us), _refuse_to_tune
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    _steps.append(steps(*arguments))


def _advance() -> Result:
    return next(_steps[0])


class Worker:
    """A process that does one step when asked. After a failure it does nothing, and the others go on."""

    def __init__(self, steps: Any, name: str, side: str, options: argparse.Namespace) -> None:
        self.name, self.side = name, side
        self.pool = ProcessPoolExecutor(1, _context, _start, (gpu(), steps, name, side, options))
        self.failed = False
        self.step: Future[Result] | None = None
        self.facts: Result = {}

    def begin(self) -> "Worker":
        self.step = None if self.failed else self.pool.submit(_advance)
        return self

    def wait(self) -> Result:
        try:
            return self.step.result() if self.step else {}
        except Exception:
            print(f"{self.name}, {self.side} failed:\n{traceback.format_exc()}", file=sys.stderr)
            self.failed = True
            return {}


def workloads_of(steps: Any, sides: list[tuple[str, str]], options: argparse.Namespace) -> list[Any]:
    """The workers end before it returns, because the tuner wants the GPU to itself."""
    workers = [Worker(steps, name, side, options).begin() for name, side in sides]
    workloads = [worker.wait()["layers"] for worker in workers]
    for worker in workers:
        worker.pool.shutdown()
    return workloads


def time_in_turns(team: list[Worker], count: int) -> None:
    """Puts each mode's median over that many rounds into the facts of those that did not fail."""
    rounds = [{worker: worker.begin().wait() for worker in team} for _ in range(count)]
    for worker in team:
        if not worker.failed:
            worker.facts["time_us"] = {
                mode: statistics.median(each[worker][mode] for each in rounds) for mode in rounds[0][worker]
            }
