"""Recorded times, beside what today's program lists and estimates for their layers."""

import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Config = tuple[tuple[str, int], ...]
Row = dict[str, Any]

LIBRARIES = ("cudnn", "gemm_reduce")


@dataclass(eq=False)
class Search:
    """What is known of one variant on one layer."""

    variant: str
    model: str
    features: dict[str, int]
    best_us: float
    estimates_us: dict[Config, float]  # of all that it lists, least first. A library has none
    times_us: dict[Config, float]  # of those that were timed

    @property
    def ideal_us(self) -> float:
        return self.features["layer.ideal_ns"] / 1000

    @property
    def estimate_us(self) -> float:
        return next(iter(self.estimates_us.values()), self.ideal_us)


Layer = list[Search]


def model_of(layer_name: str) -> str:
    """Models of one family count as one: resnet18_b1.stage4 and resnet50.stem are both resnet."""
    return re.split(r"[^a-z]", layer_name.lower())[0]


def ask(program: str, *arguments: str) -> list[Row]:
    command = [program, *arguments, "--format", "json"]
    return list(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def recorded_rows(program: str, source: Path) -> Iterator[Row]:
    if source.suffix == ".json":
        rows = json.loads(source.read_text())
    else:
        rows = ask(program, "query", "--all", "--db", str(source))
    for row in rows:
        is_timed = row["time_us"] is not None and row.get("timer") != "events"
        if is_timed and not row.get("size_generic") and not row.get("disturbed"):
            yield row


def key_of(config: dict[str, int]) -> Config:
    return tuple(sorted(config.items()))


def layer_of(program: str, device: str, spec: str, rows: list[Row]) -> Layer:
    question = ["variants", spec, *(["--device", "host"] if device == "host" else ["--gpu", device])]
    estimates_us: dict[str, dict[Config, float]] = defaultdict(dict)
    for listed in sorted(ask(program, *question, "--all"), key=lambda listed: listed["estimate_us"]):
        estimates_us[listed["variant"]][key_of(listed["config"])] = listed["estimate_us"]

    # A finalist's time is the better measurement, so it comes last and stays.
    times_us: dict[str, dict[Config, float]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: bool(row.get("finalist"))):
        times_us[row["variant"]][key_of(row.get("config", {}))] = row["time_us"]
        if cudnn_us := row.get("cudnn_us") or row.get("cudnn_conv_us"):
            times_us["cudnn"][()] = cudnn_us

    model, layer = model_of(rows[0]["name"]), []
    for listed in ask(program, *question):
        times, estimates = times_us[listed["variant"]], estimates_us[listed["variant"]]
        if times and (estimates or listed["variant"] in LIBRARIES):
            current = {config: time for config, time in times.items() if config in estimates}
            layer.append(
                Search(listed["variant"], model, listed["features"], min(times.values()), estimates, current)
            )
    return layer


def read_layers(program: str, sources: Iterable[Path], default_device: str) -> list[Layer]:
    """Of a config that several sources have timed, the last one's time counts."""
    rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for source in sources:
        for row in recorded_rows(program, source):
            rows[row.get("device", default_device), row["spec"]].append(row)
    with ThreadPoolExecutor(2) as pool:
        layers = [pool.submit(layer_of, program, device, spec, own) for (device, spec), own in rows.items()]
    return [layer for each in layers if (layer := each.result())]
