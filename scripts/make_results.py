"""Writes the tables of the docs and README.md, and the chart, from docs/results/h200.json.

That file is the output of `convtune bench --format json`. Beside it, sustained.json is that with
--sustained, and h100.json that on an H100. kernel_tuner.json is the output of
examples/kernel/compare_kernel_tuner.py, models.json, training.json, lengths.json and fp8.json those of
whole_models.py, training.py, lengths.py and fp8.py in examples/pytorch, and cost_model.json that of
scripts/cost_model/fit.py. quantized.json has rows of `convtune query`, and sweep.txt is the summary of
`convtune tune`.
With --check, nothing is written, and the exit status is 1 if a page is out of date.
"""

import json
import math
import re
import statistics
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "docs" / "results"
CONVOLUTION_SUITES = (
    "depthwise",
    "grouped",
    "thin",
    "fsrcnn",
    "transposed",
    "dense",
    "modern",
    "heldout",
    "heldout_dense",
)
REDUCE_VARIANTS = ("reduce.thread_per_output", "reduce.tiled", "reduce.warp_per_channel")


@dataclass
class Layer:
    suite: str
    name: str
    spec: dict[str, str]
    winner: str
    floor_us: float
    cudnn_us: float
    cudnn_conv_us: float
    times_us: dict[str, float]  # of each variant's best

    @property
    def time_us(self) -> float:
        return self.times_us[self.winner]

    @property
    def over_floor(self) -> float:
        return self.time_us / self.floor_us

    @property
    def speed_up(self) -> float:
        return self.cudnn_conv_us / self.time_us


def read_layers(path: Path) -> list[Layer]:
    """A layer's first row is its stored winner, whether or not it was the fastest in this run."""
    layers: dict[tuple[str, str], Layer] = {}
    for row in json.loads(path.read_text()):
        if (row["status"], row["timer"]) != ("ok", "cupti"):
            sys.exit(f"{path}: {row['name']} has a row that is {row['status']}, timed by {row['timer']}")
        key = (row["workload"], row["name"])
        yardsticks = [row[field] or math.nan for field in ("floor_us", "cudnn_us", "cudnn_conv_us")]
        floor_us, cudnn_us, cudnn_conv_us = yardsticks
        spec = dict(each.split("=") for each in row["spec"].split()[1:])
        first = Layer(*key, spec, row["variant"], floor_us, cudnn_us, cudnn_conv_us, {})
        layers.setdefault(key, first).times_us[row["variant"]] = row["time_us"]
    return list(layers.values())


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    rule = ["---" if i < text_columns else "--:" for i in range(len(header))]
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, rule, *rows))


def of_suite(layers: list[Layer], suite: str) -> list[Layer]:
    return [layer for layer in layers if layer.suite == suite]


def suite_table(layers: list[Layer]) -> str:
    rows = []
    for suite in CONVOLUTION_SUITES:
        own = of_suite(layers, suite)
        gains = [layer.speed_up for layer in own]
        figures = [
            statistics.geometric_mean(gains),
            statistics.median(gains),
            min(gains),
            statistics.geometric_mean(layer.cudnn_us / layer.time_us for layer in own),
            statistics.geometric_mean(layer.over_floor for layer in own),
        ]
        rows.append([f"`{suite}`", str(len(own)), *(f"{figure:.2f}x" for figure in figures)])
    header = ["suite", "layers", "speed-up", "median", "minimum", "over cuDNN's whole layer", "over floor"]
    return table(header, rows)


def layer_tables(layers: list[Layer]) -> str:
    header = [
        "layer",
        "winner",
        "µs",
        "cuDNN bare µs",
        "cuDNN whole µs",
        "floor µs",
        "speed-up",
        "over floor",
    ]
    sections = []
    for suite in CONVOLUTION_SUITES:
        rows = []
        for layer in of_suite(layers, suite):
            times = (layer.time_us, layer.cudnn_conv_us, layer.cudnn_us, layer.floor_us)
            ratios = (f"{layer.speed_up:.2f}x", f"{layer.over_floor:.2f}x")
            rows.append([layer.name, f"`{layer.winner}`", *(f"{time:.1f}" for time in times), *ratios])
        sections.append(f"### {suite}\n\n{table(header, rows, 2)}")
    return "\n\n".join(sections)


def reduce_table(layers: list[Layer]) -> str:
    own = of_suite(layers, "reduce")
    variants = (*REDUCE_VARIANTS, "bias_act")

    def cell(layer: Layer, variant: str) -> str:
        text = f"{layer.times_us[variant]:.2f}" if variant in layer.times_us else ""
        return f"**{text}**" if variant == layer.winner else text

    rows = [
        [layer.name, *(cell(layer, v) for v in variants), f"{layer.floor_us:.2f}", f"{layer.over_floor:.2f}x"]
        for layer in own
    ]
    wins = Counter(layer.winner for layer in own)
    mean = statistics.geometric_mean(layer.over_floor for layer in own)
    rows.append(["wins; geometric mean", *(str(wins[v]) for v in variants), "", f"{mean:.2f}x"])
    return table(
        ["layer", *(f"`{v.removeprefix('reduce.')}`" for v in variants), "floor", "over floor"], rows
    )


def cudnn_wins(layers: list[Layer]) -> str:
    rows = [
        [
            layer.name,
            f"`{layer.winner}`",
            *(f"{t:.1f}" for t in (layer.time_us, layer.cudnn_conv_us, layer.cudnn_us)),
        ]
        for layer in layers
        if layer.suite in CONVOLUTION_SUITES and (layer.winner == "cudnn" or layer.speed_up < 1)
    ]
    return table(["layer", "winner", "µs", "cuDNN bare µs", "cuDNN whole µs"], rows, 2)


def dense_table(layers: list[Layer], sustained: list[Layer], on_h100: list[Layer]) -> str:
    """The patch embedding is left out: cuDNN is so slow on it that it would lift the mean by a fifth."""
    dense = [each for each in of_suite(layers, "modern") if "groups" not in each.spec]
    wide = [
        each for each in dense if int(each.spec["k"]) >= 32 and each.spec.get("stride") != each.spec["in"]
    ]
    rows = []
    for title, own in (
        ("32 or more", wide),
        ("32 to 128", [each for each in wide if int(each.spec["k"]) <= 128]),
        ("32 or more, all under sustained load", sustained),
        ("32 or more, on an H100", on_h100),
    ):
        gains = [layer.speed_up for layer in own]
        figures = (
            statistics.geometric_mean(gains),
            min(gains),
            statistics.geometric_mean(e.over_floor for e in own),
        )
        rows.append([title, str(len(own)), *(f"{figure:.2f}x" for figure in figures)])
    return table(["output channels", "layers", "speed-up", "minimum", "over floor"], rows)


def kernel_tuner_table(path: Path) -> str:
    rows = [
        [
            layer["name"],
            name,
            f"{layer[key]['median_seconds']:.2f}",
            f"{layer[key]['runs_with_commonest_winner']} of {len(layer[key]['runs'])}",
            *(f"{layer[key][figure]:.2f}" for figure in ("median_winner_us", "worst_winner_us")),
        ]
        for layer in json.loads(path.read_text())["layers"]
        for key, name in (("convtune", "convtune"), ("kernel_tuner", "Kernel Tuner"))
    ]
    return table(["layer", "tuner", "sweep s", "same winner", "median winner µs", "worst winner µs"], rows, 2)


def lengths_table(path: Path) -> str:
    result = json.loads(path.read_text())
    columns = ("size_generic_us", "tuned_us", "pytorch_us")
    times = [
        [str(row["length"]), *(f"{row[column]:.1f}" for column in columns), f"{row['ratio']:.3f}x"]
        for row in result["compared"]
    ]
    header = ["length", f"tuned at {result['tuned_length']} µs", "tuned at each µs", "PyTorch µs", "slowdown"]
    return table(header, times)


def gradient_table(path: Path) -> str:
    suites: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for layer in json.loads(path.read_text()):
        suites.setdefault((layer["name"].rpartition(".")[2], layer["workload"]), []).append(layer)
    rows = []
    for (kind, suite), layers in suites.items():
        speed_ups = [each["cudnn_conv_us"] / each["time_us"] for each in layers]
        over_floor = statistics.geometric_mean(each["time_us"] / each["floor_us"] for each in layers)
        ratios = statistics.geometric_mean(speed_ups), min(speed_ups), over_floor
        rows.append([f"`{kind}`", f"`{suite}`", str(len(layers)), *(f"{each:.2f}x" for each in ratios)])
    return table(["gradient", "suite", "layers", "speed-up", "minimum", "over floor"], rows, 2)


def training_table(path: Path) -> str:
    rows = []
    for model in json.loads(path.read_text())["models"].values():
        if not model["ok"]:
            raise ValueError(f"{model['title']} gave wrong gradients, or did not run to the end")
        times, memory = model["time_us"], model["peak_mib"]
        for mode, words in {
            "eager": "eager",
            "compiled": "compiled",
            "compiled_graph": "compiled, in a graph",
        }.items():
            rival = min((side for side in times if side != "ours"), key=lambda side: times[side][mode])
            theirs, ours = times[rival][mode], times["ours"][mode]
            share = f"{memory['ours'][mode] / memory[rival][mode]:.0%}" if mode in memory["ours"] else ""
            cells = f"{theirs / 1000:.1f}", f"{ours / 1000:.1f}", f"{theirs / ours:.2f}x", share
            rows.append([model["title"], "x".join(map(str, model["input"])), words, *cells])
    return table(["model", "input", "mode", "PyTorch ms", "ours ms", "speed-up", "peak memory"], rows, 3)


def chain_table(path: Path) -> str:
    rows = []
    for model in json.loads(path.read_text()).values():
        if not model["ok"]:
            raise ValueError(f"{model['title']} gave wrong outputs, or did not run to the end")
        apart, joined = model["time_us"]["ours_apart"], model["time_us"]["ours"]
        times = [f"{apart[mode]:.0f} / {joined[mode]:.0f}" for mode in ("graph", "compiled_graph")]
        gain = apart["compiled_graph"] / joined["compiled_graph"]
        seconds = model.get("tuning_s")
        tuning = f"{seconds['ours_apart']:.0f} / {seconds['ours']:.0f}" if seconds else ""
        size, limit = "x".join(map(str, model["input"])), str(model.get("max_candidates") or "")
        rows.append([model["title"], size, *times, f"{gain:.2f}x", tuning, limit])
    header = ["model", "input", "graph µs", "compiled, in a graph µs", "speed-up", "tuning s", "candidates"]
    return table(header, rows, 2)


def quantized_tables(path: Path, layers: list[Layer]) -> dict[str, str]:
    sets = json.loads(path.read_text())
    by_name = {row["name"]: row for row in sets["dense"]}
    rows, ratios = [], []
    for name in (each for each in by_name if f"{each}.i8" in by_name):
        wide_us, narrow = by_name[name]["time_us"], [by_name[f"{name}.{each}"] for each in ("i8", "e4m3")]
        own = [
            (us or math.nan) / row["time_us"]
            for row in narrow
            for us in (row.get("bf16_us", wide_us), row["cudnn_us"])  # a row of another card has its own
        ]
        ratios.append(own)
        rows.append([name, f"{wide_us:.1f}", *("" if math.isnan(each) else f"{each:.2f}x" for each in own)])
    means = [
        statistics.geometric_mean(r for r in column if not math.isnan(r))
        for column in zip(*ratios, strict=True)
    ]
    rows.append(["geometric mean", "", *(f"{each:.2f}x" for each in means)])
    header = ["layer", "bf16 µs", "i8 over bf16", "over cuDNN's i8", "e4m3 over bf16", "over cuDNN's e4m3"]

    floats_us = {each.name: each.time_us for each in of_suite(layers, "depthwise")}
    gaps = [row["time_us"] / row["floor_us"] for row in sets["depthwise"]]
    depthwise = [
        [
            row["name"],
            f"`{row['variant']}`",
            f"{floats_us[row['name']]:.1f}",
            f"{row['time_us']:.1f}",
            f"{gap:.2f}x",
        ]
        for row, gap in zip(sets["depthwise"], gaps, strict=True)
    ]
    depthwise.append(["geometric mean", "", "", "", f"{statistics.geometric_mean(gaps):.2f}x"])
    return {
        "quantized_dense": table(header, rows),
        "quantized_depthwise": table(["layer", "winner", "floats µs", "i8 µs", "over floor"], depthwise, 2),
    }


def fp8_table(path: Path) -> str:
    run = json.loads(path.read_text())
    rows = [
        [turns, f"{us['usual']:.0f}", f"{us['fp8']:.0f}", f"{us['usual'] / us['fp8']:.2f}x"]
        for turns, us in (("20 ms", run["time_us"]), ("500 ms", run["sustained_us"]))
    ]
    return table(["length of a turn", "bf16 µs", "fp8 µs", "speed-up"], rows)


def cost_model_table(path: Path) -> str:
    fit = json.loads(path.read_text())

    def error(what: str, part: str) -> list[str]:
        level = fit["levels"][part]
        return [what, str(level["searches"]), f"{level['fitted']:.2f}x", ""]

    def loss(what: str, figures: dict[str, float]) -> list[str]:
        return [what, str(figures["layers"]), f"{figures['mean']:.3f}x", f"{figures['worst']:.2f}x"]

    rows = [
        error("error of a variant's predicted time", "kernels"),
        error("error of cuDNN's predicted time", "cudnn"),
        loss("the predicted variant, over the best", fit["chosen_variant"]["fitted"]),
        loss("the same by the variants' own estimates", fit["chosen_variant"]["estimate"]),
        loss("the loss where cuDNN is left out", fit["without_cudnn"]),
    ]
    return (
        f"{table(['figure', 'cases', 'mean', 'worst'], rows)}\n\n"
        f"The fit has {fit['times']} times of {fit['layers']} layers from {fit['models']} families. "
        "An error's mean is the root mean square in logarithms, and the others are geometric."
    )


def whole_models(path: Path) -> dict[str, str]:
    """Returns the README's table, the full one, and that of the models which no mean counts."""
    modes = ("eager", "compiled", "graph", "compiled_graph")
    short, apart, full, speed_ups = [], [], [], []
    for model in json.loads(path.read_text())["models"].values():
        if not model["ok"]:
            raise ValueError(f"{model['title']} gave a wrong output, or did not run to the end")
        times = model["time_us"]
        # PyTorch's time is that of its better memory format.
        theirs = {mode: min(times[side][mode] for side in times if "pytorch" in side) for mode in modes}
        live = [times[side] for side in ("ours", "ours_default") if side in times]
        ours = {mode: min(each[mode] for each in live) for mode in modes}
        best = min(theirs.values()), min(ours.values())
        size = "x".join(map(str, model["input"]))
        row = [model["title"], size, *(f"{us:.0f}" for us in best), f"{best[0] / best[1]:.2f}x"]
        outside = f"{model['outside_us']:.0f}" if "outside_us" in model else ""
        if model.get("apart"):
            apart.append([*row, outside])
            continue
        speed_ups.append(best[0] / best[1])
        short.append(row)
        pairs = [f"{theirs[mode]:.0f} / {ours[mode]:.0f}" for mode in modes]
        frozen = [f"{times['ours_frozen'][mode]:.0f}" for mode in modes[2:]]
        full.append([model["title"], *pairs, *frozen, outside])
    short.append(["geometric mean", "", "", "", f"{statistics.geometric_mean(speed_ups):.2f}x"])
    best_header = ["model", "input", "PyTorch's best µs", "ours µs", "speed-up"]
    header = ["model", "eager", "compiled", "graph", "both", "graph, frozen", "both, frozen", "both, outside"]
    return {
        "pytorch_best": table(best_header, short, 2),
        "pytorch_modes": table(header, full),
        "pytorch_apart": table([*best_header, "outside µs"], apart, 2),
    }


def chart(layers: list[Layer]) -> str:
    """One row a suite and one dot a layer, on a logarithmic axis."""
    left, width, top, pitch = 120, 620, 52, 32
    bottom = top + pitch * len(CONVOLUTION_SUITES)

    def x(speed_up: float) -> float:
        return round(left + width * (math.log2(speed_up) + 1) / 8, 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 770 {bottom + 30}" font-family="sans-serif"'
        ' font-size="13" fill="#24292f">',
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        '<text x="16" y="24" font-weight="bold">Speed-up of each whole layer over cuDNN\'s bare convolution,'
        " NVIDIA H200</text>",
        '<text x="16" y="41" fill="#57606a">A dot is a layer, orange where cuDNN is the winner.'
        " The bar is the geometric mean.</text>",
    ]
    for tick in (0.5, 1, 2, 4, 8, 16, 32, 64, 128):
        colour = "#57606a" if tick == 1 else "#e1e4e8"
        parts.append(f'<path d="M{x(tick)} {top}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick:g}x</text>')
    for row, suite in enumerate(CONVOLUTION_SUITES):
        y, own = top + pitch * row + pitch // 2, of_suite(layers, suite)
        parts.append(f'<text x="16" y="{y + 4}">{suite}</text>')
        for layer in own:
            colour = "#d1600a" if layer.winner == "cudnn" else "#0969da"
            parts.append(
                f'<circle cx="{x(layer.speed_up)}" cy="{y}" r="5" fill="{colour}" opacity="0.55">'
                f"<title>{escape(layer.name)}: {layer.speed_up:.2f}x</title></circle>"
            )
        mean = statistics.geometric_mean(layer.speed_up for layer in own)
        parts.append(f'<path d="M{x(mean)} {y - 11}v22" stroke="#24292f" stroke-width="2.5"/>')
    return "\n".join([*parts, "</svg>\n"])


def filled(page: str, blocks: dict[str, str]) -> str:
    """Replaces what stands between `<!-- generated: NAME -->` and `<!-- end -->`."""
    block = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return block.sub(lambda found: f"{found[1]}{blocks[found[2]]}\n{found[3]}", page)


def main() -> int:
    layers = read_layers(RESULTS / "h200.json")
    blocks = {
        "suites": suite_table(layers),
        "layers": layer_tables(layers),
        "reduce": reduce_table(layers),
        "cudnn_wins": cudnn_wins(layers),
        "dense": dense_table(
            layers, *(read_layers(RESULTS / name) for name in ("sustained.json", "h100.json"))
        ),
        "gradients": gradient_table(RESULTS / "gradients.json"),
        "training": training_table(RESULTS / "training.json"),
        "chains": chain_table(RESULTS / "chains.json"),
        **quantized_tables(RESULTS / "quantized.json", layers),
        "fp8": fp8_table(RESULTS / "fp8.json"),
        "kernel_tuner": kernel_tuner_table(RESULTS / "kernel_tuner.json"),
        "cost_model": cost_model_table(RESULTS / "cost_model.json"),
        "lengths": lengths_table(RESULTS / "lengths.json"),
        **whole_models(RESULTS / "models.json"),
        "sweep": f"```\n{(RESULTS / 'sweep.txt').read_text().strip()}\n```",
        "example": f"```\n{(RESULTS / 'fsrcnn_example.txt').read_text().strip()}\n```",
    }
    pages = (ROOT / name for name in ("README.md", "docs/results.md", "docs/prediction.md"))
    wanted = {page: filled(page.read_text(), blocks) for page in pages}
    wanted[RESULTS / "speed-up.svg"] = chart(layers)
    outdated = [path for path, text in wanted.items() if not path.exists() or path.read_text() != text]
    if "--check" in sys.argv:
        for path in outdated:
            print(f"{path} is out of date: run scripts/make_results.py", file=sys.stderr)
        return 1 if outdated else 0
    for path in outdated:
        path.write_text(wanted[path])
    return 0


if __name__ == "__main__":
    sys.exit(main())
