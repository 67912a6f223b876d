"""Measures on a GPU what the cost model is worth on layers that it has not seen, and prints that as JSON.

Each sweep starts from an empty database and kernel cache. One that FOLDER already holds is not run again.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

SWEEPS = {
    "one": ["--max-candidates", "1"],
    "eight": ["--max-candidates", "8"],
    "default": [],
}


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.folder: Path = arguments.folder

    def tune(self, name: str, cache: str, *flags: str) -> None:
        """Leaves the winners and the time in NAME.json."""
        record, database = self.folder / f"{name}.json", self.folder / f"{name}.db"
        command = [self.arguments.program, "tune", str(self.arguments.workload), "--db", str(database)]
        command += ["--format", "json", *flags, *self.arguments.tune_flags]
        environment = {**os.environ, "CONVTUNE_CACHE_DIR": str(self.folder / f"{cache}.cache")}
        start = time.monotonic()
        result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
        if result.returncode != 0:
            sys.exit(f"error: the sweep '{name}' failed, for the reason above.")
        record.write_text(
            json.dumps({"seconds": time.monotonic() - start, "winners": json.loads(result.stdout)})
        )

    def is_done(self, name: str) -> bool:
        return (self.folder / f"{name}.json").exists()

    def sweep(self, name: str) -> None:
        if self.is_done(name):
            return
        # Of an interrupted one, whose time would come out too short.
        shutil.rmtree(self.folder / f"{name}.cache", ignore_errors=True)
        for path in self.folder.glob(f"{name}.db*"):
            path.unlink()
        self.tune(name, name, *SWEEPS[name])

    def search_further(self) -> None:
        """Goes on from the default search, and leaves out nothing on the model's word."""
        if self.is_done("thorough") or not self.is_done("default"):
            return
        if not (self.folder / "thorough.db").exists():
            shutil.copy(self.folder / "default.db", self.folder / "thorough.db")
        self.tune("thorough", "default", "--thorough")

    def figures(self) -> dict[str, Any]:
        names = [name for name in (*SWEEPS, "thorough") if self.is_done(name)]
        records = {name: json.loads((self.folder / f"{name}.json").read_text()) for name in names}
        times_us = {name: {row["name"]: row["time_us"] for row in records[name]["winners"]} for name in names}
        best_us = {layer: min(times[layer] for times in times_us.values()) for layer in times_us[names[0]]}
        figures = {"device": records[names[0]]["winners"][0]["device"], "layers": len(best_us)}
        for name in names:
            ratios = {layer: times_us[name][layer] / best for layer, best in best_us.items()}
            figures[name] = {
                "seconds": round(records[name]["seconds"], 1),
                "over_best_known": round(statistics.geometric_mean(ratios.values()), 3),
                "worst": round(max(ratios.values()), 3),
                "worst_layer": max(ratios, key=ratios.__getitem__),
            }
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Flags after -- go to every `convtune tune`."
    )
    parser.add_argument("program", help="the convtune program")
    parser.add_argument("folder", type=Path, help="for the databases and kernel caches")
    parser.add_argument("--workload", type=Path, default=Path(__file__).with_name("held_out.csv"))
    parser.add_argument("--sweeps", nargs="+", choices=SWEEPS, default=list(SWEEPS))
    parser.add_argument("--no-thorough", action="store_true", help="do not go on to find the best known")
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_args(words[:end])
    arguments.tune_flags = words[end + 1 :]

    arguments.folder.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(arguments)
    for name in arguments.sweeps:
        benchmark.sweep(name)
    if not arguments.no_thorough:
        benchmark.search_further()
    print(json.dumps(benchmark.figures(), indent=1))


if __name__ == "__main__":
    main()
