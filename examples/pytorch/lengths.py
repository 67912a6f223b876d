"""Tunes a 1D model at one length, and runs it at 100 others without a compile.

Five of those are compared with the model tuned for them, and each first call is timed beside PyTorch's.
"""

import argparse
import copy
import json
import os
import random
import statistics
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch
from architectures import Vocoder
from measure import graphed, median_times_us, relative_error, true_f32, wall_us
from models import Network, make
from torch import Tensor, nn

import convtune

TUNED_LENGTH = 8000
LENGTHS = random.Random(0).sample([n for n in range(2000, 32001) if n != TUNED_LENGTH], 100)
COMPARED = sorted(LENGTHS)[10::20]  # the middle of each fifth
NETWORK = Network(
    "vocoder", lambda: Vocoder(128, strides=(8,), branches=((7, (1, 3)),)), (1, 80, TUNED_LENGTH)
)
MOST_ERROR = 0.005  # ten roundings of f16


def mel(length: int) -> Tensor:
    return torch.randn(1, 80, length, device="cuda").half()


def run_without_compiling(ours: nn.Module, plain: nn.Module, exact: nn.Module) -> dict[str, Any]:
    """A compile would leave a file in the kernel cache, and a layer left to PyTorch would warn."""
    first_calls: dict[str, list[float]] = {"ours": [], "pytorch": []}
    errors = []
    torch.empty(1 << 30, dtype=torch.uint8, device="cuda")  # so that neither side waits for the allocator
    with tempfile.TemporaryDirectory() as cache, warnings.catch_warnings():
        warnings.filterwarnings("error", "convtune")
        before = dict(os.environ)
        os.environ["CONVTUNE_CACHE_DIR"] = cache
        for length in LENGTHS:
            x = mel(length)
            first_calls["ours"].append(wall_us(partial(ours, x)))
            first_calls["pytorch"].append(wall_us(partial(plain, x)))
            errors.append(relative_error(ours(x), true_f32(exact, x.float())))
        os.environ.clear()
        os.environ.update(before)
        compiled = sum(path.is_file() for path in Path(cache).rglob("*"))
    latency = {side: {"median": statistics.median(us), "worst": max(us)} for side, us in first_calls.items()}
    worst_error = float(torch.tensor(errors).max())  # keeps a NaN
    return {"kernels_compiled": compiled, "worst_error": worst_error, "first_call_us": latency}


def compare_with_tuning(ours: nn.Module, plain: nn.Module, **options: Any) -> list[dict[str, Any]]:
    inputs = [mel(length) for length in COMPARED]
    tuned = convtune.optimize(copy.deepcopy(plain), inputs, **options)
    rows = []
    for x in inputs:
        models = {"size_generic_us": ours, "tuned_us": tuned, "pytorch_us": plain}
        times = median_times_us({name: graphed(partial(m, x)) for name, m in models.items()})
        rows.append({"length": x.shape[-1], **times, "ratio": times["size_generic_us"] / times["tuned_us"]})
    return rows


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=".", help="for the two databases and lengths.json")
    parser.add_argument("--max-candidates", type=int, help="as for `convtune tune`")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU, and this measures one")
    folder, options = arguments.folder, {"cache": "hot", "max_candidates": arguments.max_candidates}

    exact, example = make(NETWORK, "cuda")
    plain = copy.deepcopy(exact).half()
    ours = convtune.optimize(copy.deepcopy(plain), example.half(), db=folder / "one_length.db", **options)
    result: dict[str, Any] = {
        "gpu": torch.cuda.get_device_name(),
        "tuned_length": TUNED_LENGTH,
        "lengths": len(LENGTHS),
    }
    result |= run_without_compiling(ours, plain, exact)
    result["compared"] = compare_with_tuning(ours, plain, db=folder / "each_length.db", **options)
    text = json.dumps(result, indent=1)
    (folder / "lengths.json").write_text(text + "\n")
    print(text)
    return 0 if result["kernels_compiled"] == 0 and result["worst_error"] <= MOST_ERROR else 1


if __name__ == "__main__":
    sys.exit(main())
