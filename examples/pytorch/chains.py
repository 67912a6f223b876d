"""Times networks with chains and without, as whole_models.py does, and how long each takes to tune.

The layers that both ways need are tuned once, and count for both. Start with no database or kernel cache.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from models import NETWORKS
from whole_models import OURS_APART, ROUNDS, are_right, layer_steps, prepare, timing_steps
from workers import Result, Worker, begin_benchmark, effort, time_in_turns, workloads_of

import convtune

SIDES = (OURS_APART, "ours")


def tune(options: argparse.Namespace, results: Result) -> None:
    def seconds_for(layers: list[Any]) -> float:
        started = time.perf_counter()
        if layers:
            convtune.tune(layers, db=options.db, cache="hot", **effort(options))
        return time.perf_counter() - started

    workloads = workloads_of(
        layer_steps, [(name, side) for name in options.models for side in SIDES], options
    )
    for name, *of_sides in zip(options.models, workloads[::2], workloads[1::2], strict=True):
        apart, joined = ({spec for _, spec, _ in layers} for layers in of_sides)
        common_s = seconds_for([layer for layer in of_sides[0] if layer[1] in joined])
        results[name]["tuning_s"] = {
            side: common_s + seconds_for([layer for layer in layers if layer[1] not in apart & joined])
            for side, layers in zip(SIDES, of_sides, strict=True)
        }
        results[name] |= effort(options)
        results[name]["chains"] = sum(count for _, spec, count in of_sides[1] if spec.startswith("chain"))


def measure(options: argparse.Namespace, results: Result) -> None:
    teams = {name: [Worker(timing_steps, name, side, options) for side in SIDES] for name in options.models}
    prepare([worker for team in teams.values() for worker in team])
    for name, team in teams.items():
        time_in_turns(team, ROUNDS)
        sides = {worker.side: worker.facts for worker in team if not worker.failed}
        results[name] |= {
            key: {side: facts[key] for side, facts in sides.items()} for key in ("time_us", "error")
        }
        results[name] |= {
            "gpu": torch.cuda.get_device_name(),
            "ok": len(sides) == len(SIDES) and are_right(sides),
        }
    for worker in [worker.begin() for team in teams.values() for worker in team]:
        results[worker.name].setdefault("kernels_us", {})[worker.side] = worker.wait()
        worker.pool.shutdown(wait=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=NETWORKS)
    parser.add_argument("--db", type=Path, default="chains.db")
    parser.add_argument(
        "--json", type=Path, default="chains.json", help="each half adds to its models' entries"
    )
    options = begin_benchmark(parser)
    results: Result = json.loads(options.json.read_text()) if options.json.exists() else {}
    for name in options.models:
        results.setdefault(name, {"title": NETWORKS[name].title, "input": NETWORKS[name].input_size})
    for skipped_by, half in (("time", tune), ("tune", measure)):
        if options.only != skipped_by:
            half(options, results)
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    return 0 if all(results[name].get("ok", True) for name in options.models) else 1


if __name__ == "__main__":
    sys.exit(main())
