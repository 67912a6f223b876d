"""Tunes strip.cu with convtune and with Kernel Tuner over the same space, and times their winners again.

Needs a GPU and `pip install kernel_tuner[cuda]`. Prints JSON; README.md beside it gives the method.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

KERNEL = Path(__file__).with_name("strip.cu")
ADAPTER = Path(__file__).with_name("kernel_tuner_adapter.cuh")
BACKENDS = {"nvcuda": "cuda-python", "cupy": "CuPy"}

# Kernel Tuner makes a macro of each parameter, so they cannot keep their names.
MACROS = {"threads": "block_size_x", "channels": "tuned_channels", "outputs": "tuned_outputs"}

Config = dict[str, int]
Sweep = tuple[float, Config]  # its wall time in seconds, and its winner


@dataclass(frozen=True)
class Layer:
    n: int
    size: int
    c: int

    @property
    def spec(self) -> str:
        shape = f"n={self.n} c={self.c} in={self.size}x{self.size} k={self.c} groups={self.c}"
        return f"conv {shape} filter=3 pad=1 dtype=f16 bias=1 act=relu"


LAYERS = {"small": Layer(n=4, size=28, c=256), "large": Layer(n=48, size=56, c=256)}


def space() -> dict[str, list[int]]:
    lines = re.findall(r"^param: +(\w+) = (.*)$", KERNEL.read_text(), re.MULTILINE)
    return {name: [int(value) for value in values.split(",")] for name, values in lines}


def text_of(config: Config) -> str:
    return ",".join(f"{name}={value}" for name, value in sorted(config.items()))


def empty_caches(folder: Path) -> dict[str, str]:
    return {name: str(folder / name) for name in ("CONVTUNE_CACHE_DIR", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR")}


@dataclass
class Convtune:
    program: str
    layer: Layer

    def __call__(self, command: str, folder: Path, *flags: str | Path) -> Any:
        words = [self.program, command, self.layer.spec, "--variant", "user.*", "--format", "json", *flags]
        environment = os.environ | empty_caches(folder)
        done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
        if done.returncode != 0 or "rejected as" in done.stderr:
            sys.exit(f"convtune {command} failed:\n{done.stderr}")
        return json.loads(done.stdout)

    def sweep(self, folder: Path) -> Sweep:
        """Kernel Tuner leaves the L2 cache warm, so both sides aim at that."""
        flags = ("--kernel", KERNEL, "--db", folder / "sweep.db", "--cache", "hot", "--exhaustive")
        start = time.perf_counter()
        [winner] = self("tune", folder, *flags)
        return time.perf_counter() - start, winner["config"]

    def time_interleaved(self, configs: list[Config], folder: Path) -> dict[str, Any]:
        """Each config becomes a variant of its own, since `bench --all` shows the best of each variant."""
        flags: list[str | Path] = ["--db", folder / "winners.db", "--cache", "hot"]
        for number, config in enumerate({text_of(config): config for config in configs}.values()):
            only = " && ".join(f"{name} == {value}" for name, value in config.items())
            copy = folder / f"winner{number}.cu"
            copy.write_text(KERNEL.read_text().replace("*/", f"require: {only}\nsize_generic: false\n*/", 1))
            flags += ["--kernel", copy]
        self("tune", folder, *flags)
        rows = self("bench", folder, *flags, "--all")
        if any(row["timer"] != "cupti" for row in rows):
            sys.exit("CUPTI is not available, so the winners cannot be timed again. See `convtune doctor`.")
        return {text_of(row["config"]): row for row in rows}

    def export_sources(self, folder: Path) -> Path:
        """The kernel's headers and the layer's constants, with Kernel Tuner's macros for the config."""
        [row] = self("compile", folder, "--kernel", KERNEL, "--output", folder)
        constants = Path(row["folder"], "constants.h")
        text = constants.read_text()
        for name, value in (MACROS | {"window": "tuned_outputs + 2"}).items():
            text = re.sub(rf"\b{name} = \d+", f"{name} = {value}", text)
        constants.write_text(text)
        return constants.parent


def operands(layer: Layer) -> list[Any]:
    """Output, input, weights and bias. The items of the batch are alike, which is quicker to make."""
    random = np.random.default_rng(0)
    item = random.uniform(-1, 1, (1, layer.size, layer.size, layer.c)).astype(np.float16)
    batch = np.repeat(item, layer.n, axis=0)
    weights = random.uniform(-1, 1, (3, 3, layer.c)).astype(np.float16)
    return [np.zeros_like(batch), batch, weights, random.uniform(-1, 1, layer.c).astype(np.float32)]


def check_output(output: Any, batch: Any, weights: Any, bias: Any) -> None:
    size = batch.shape[1]
    padded = np.pad(batch[-1].astype(np.float32), ((1, 1), (1, 1), (0, 0)))
    sums = sum(padded[r : r + size, s : s + size] * weights[r, s] for r in range(3) for s in range(3))
    np.testing.assert_allclose(output[-1], np.maximum(sums + bias, 0), rtol=1e-3, atol=1e-5)


def kernel_tuner_sweep(layer: Layer, sources: Path, backend: str, folder: Path) -> Sweep:
    """Only its winner is verified, after the clock has stopped."""
    os.environ.update(empty_caches(folder))
    kernel_tuner = importlib.import_module("kernel_tuner")

    def threads(params: Config) -> int:
        strips = layer.n * layer.size * -(-layer.size // params["tuned_outputs"])
        return strips * layer.c // params["tuned_channels"]

    arrays = operands(layer)
    kernel = ("adapted", ADAPTER.read_text(), threads, arrays)
    flags = ["--std=c++20", "--device-as-default-execution-space", "--minimal", f"-I{sources}"]
    options = {"lang": backend, "compiler_options": flags, "quiet": True}
    parameters = {MACROS[name]: values for name, values in space().items()}

    start = time.perf_counter()
    results, environment = kernel_tuner.tune_kernel(*kernel, parameters, **options)
    seconds = time.perf_counter() - start

    if failed := [result for result in results if "__error__" in result]:
        raise RuntimeError(f"Kernel Tuner could not run {failed}")
    best = {macro: environment["best_config"][macro] for macro in parameters}
    check_output(kernel_tuner.run_kernel(*kernel, best, **options)[0], *arrays[1:])
    return seconds, {name: int(best[macro]) for name, macro in MACROS.items()}


def in_new_process(*arguments: Any) -> Sweep:
    """A fork has the imports behind it, and no CUDA context yet."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(kernel_tuner_sweep, *arguments).result()


def summary(sweeps: list[Sweep], timed: dict[str, Any]) -> dict[str, Any]:
    winners = [text_of(config) for _, config in sweeps]
    times_us = [timed[winner]["time_us"] for winner in winners]
    return {
        "median_seconds": round(median(seconds for seconds, _ in sweeps), 3),
        "runs_with_commonest_winner": max(Counter(winners).values()),
        "median_winner_us": median(times_us),
        "worst_winner_us": max(times_us),
        "runs": [
            {"seconds": round(seconds, 3), "winner": winner, "winner_us": time_us}
            for (seconds, _), winner, time_us in zip(sweeps, winners, times_us, strict=True)
        ],
    }


def compare(name: str, arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    def new_folder() -> Path:
        return Path(tempfile.mkdtemp(dir=scratch))

    layer = LAYERS[name]
    convtune = Convtune(arguments.program, layer)
    sources = convtune.export_sources(new_folder())
    ours, theirs = [], []
    for run in range(arguments.runs):
        folder = new_folder()
        ours.append(convtune.sweep(folder))
        theirs.append(in_new_process(layer, sources, arguments.backend, new_folder()))
        print(f"{name} {run}: convtune {ours[-1]}, Kernel Tuner {theirs[-1]}", file=sys.stderr)
    timed = convtune.time_interleaved([config for _, config in ours + theirs], folder)
    sides = {"convtune": summary(ours, timed), "kernel_tuner": summary(theirs, timed)}
    ratio = sides["convtune"]["median_seconds"] / sides["kernel_tuner"]["median_seconds"]
    device = next(iter(timed.values()))["device"]
    return {"name": name, "spec": layer.spec, "device": device, "time_ratio": round(ratio, 3), **sides}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the convtune program")
    parser.add_argument("--runs", type=int, choices=range(1, 100), default=5, metavar="N")
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--backend", choices=BACKENDS, default="nvcuda", help="Kernel Tuner's")
    arguments = parser.parse_args()

    start = time.perf_counter()
    try:
        version = importlib.import_module("kernel_tuner").__version__
        importlib.import_module(f"kernel_tuner.backends.{arguments.backend}")
    except ImportError as error:
        sys.exit(f"{error}. Run: pip install 'kernel_tuner[cuda]'")
    import_seconds = time.perf_counter() - start

    with tempfile.TemporaryDirectory() as scratch:
        layers = [compare(name, arguments, Path(scratch)) for name in arguments.layers]
    setting = {
        "kernel_tuner": f"{version} with {BACKENDS[arguments.backend]}",
        "uncounted_import_seconds": round(import_seconds, 3),
        "cores": len(os.sched_getaffinity(0)),
        "space": space(),
    }
    print(json.dumps(setting | {"layers": layers}, indent=2))


if __name__ == "__main__":
    main()
