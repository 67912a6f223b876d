"""Measures the tuner itself on a GPU: how long a sweep takes, how well it repeats, and what it misses.

Usage: scripts/measure_sweeps.py PROGRAM FOLDER [SWEEP...]

The databases go to FOLDER, and a sweep that is already there is not run again. Without a SWEEP, it runs them
all and prints JSON: each sweep's time, trials and winners, and the two comparisons.
"""

import csv
import io
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SUITES = ("reduce", "fsrcnn", "transposed", "dense", "thin", "grouped", "depthwise")

# Those with the smaller spaces, since most layers take minutes to search in full.
SAMPLE = {
    "reduce": (
        "fsrcnn_b1.map",
        "resnet18.stage4",
        "fsrcnn_b16.upsample",
        "fsrcnn_1080p.upsample",
        "infogan.up",
    ),
    "depthwise": ("mobilenetv2.b8", "deeplab.aspp", "mamba.causal", "conformer.dw"),
    "grouped": ("resnext50.s3",),
}


@dataclass(frozen=True)
class Sweep:
    of_sample: bool
    cache: str  # sweeps that name the same one share compiled kernels
    flags: tuple[str, ...] = ()


SWEEPS = {
    "first": Sweep(of_sample=False, cache="suites", flags=("--thorough",)),
    "second": Sweep(of_sample=False, cache="suites", flags=("--thorough", "--seed", "1")),
    "thorough": Sweep(of_sample=True, cache="thorough", flags=("--thorough",)),
    "exhaustive": Sweep(of_sample=True, cache="exhaustive", flags=("--exhaustive",)),
}


@dataclass
class Bench:
    program: str
    folder: Path

    def run(self, *arguments: str, cache: str = "suites") -> str:
        environment = {**os.environ, "CONVTUNE_CACHE_DIR": str(self.folder / f"{cache}.cache")}
        command = [self.program, *arguments]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout

    def write_sample(self) -> str:
        rows = [
            row
            for suite, names in SAMPLE.items()
            for row in csv.DictReader(io.StringIO(self.run("import", suite)))
            if row["name"] in names
        ]
        path = self.folder / "sample.csv"
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(rows)
        return str(path)

    def target(self, name: str) -> list[str]:
        sources = [self.write_sample()] if SWEEPS[name].of_sample else SUITES
        return [*sources, "--db", str(self.folder / f"{name}.db")]

    def tune(self, name: str) -> float:
        record = self.folder / f"{name}.seconds"
        if not record.exists():
            if (self.folder / f"{name}.db").exists():
                sys.exit(f"the sweep '{name}' was interrupted, so its time is unknown. Delete its files.")
            start = time.monotonic()
            self.run("tune", *self.target(name), *SWEEPS[name].flags, cache=SWEEPS[name].cache)
            record.write_text(f"{time.monotonic() - start:.1f}\n")
        return float(record.read_text())

    def rows(self, name: str, *command: str) -> list[dict[str, Any]]:
        return list(json.loads(self.run(*command, *self.target(name), "--format", "json")))

    def summary(self, name: str) -> dict[str, Any]:
        seconds = self.tune(name)
        # The fastest of thousands is partly luck, so the sample's winners are timed afresh.
        winners = self.rows(name, "bench" if SWEEPS[name].of_sample else "query")
        return {
            "seconds": seconds,
            "trials": sum(not trial["finalist"] for trial in self.rows(name, "query", "--all")),
            "winners_us": {winner["spec"]: round(winner["time_us"], 3) for winner in winners},
        }


def ratios(sweep: dict[str, Any], other: dict[str, Any]) -> list[float]:
    return [time_us / other["winners_us"][spec] for spec, time_us in sweep["winners_us"].items()]


def comparisons(sweeps: dict[str, dict[str, Any]]) -> dict[str, float]:
    repeats = ratios(sweeps["second"], sweeps["first"])
    return {
        "share_repeated_within_3_percent": statistics.mean(1 / 1.03 <= ratio <= 1.03 for ratio in repeats),
        "thorough_over_exhaustive": statistics.geometric_mean(
            ratios(sweeps["thorough"], sweeps["exhaustive"])
        ),
    }


def main() -> None:
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(SWEEPS):
        sys.exit(f"{__doc__}\nThe sweeps are: {', '.join(SWEEPS)}")
    bench = Bench(sys.argv[1], Path(sys.argv[2]))
    bench.folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[3:]:
        bench.tune(name)
    if not sys.argv[3:]:
        sweeps = {name: bench.summary(name) for name in SWEEPS}
        json.dump({**comparisons(sweeps), **sweeps}, sys.stdout, indent=1)


if __name__ == "__main__":
    main()
