"""Times models in a CUDA graph with and without overlapped launches, which must give the same bits."""

import argparse
import copy
import json
import sys
from pathlib import Path
from typing import Any

import torch
from measure import graphed, median_times_us
from models import NETWORKS, converted, make

import convtune


@torch.no_grad()
def compare(name: str, options: argparse.Namespace) -> dict[str, Any]:
    network = NETWORKS[name]
    model, x = converted(*make(network, "cuda"), network.dtype, channels_last=True)
    keywords = {"db": options.db, "cache": "hot", "max_candidates": options.max_candidates, "verbose": False}
    calls = {}
    for side, overlap in (("with", True), ("without", False)):
        compiled = torch.compile(convtune.optimize(copy.deepcopy(model), x, overlap=overlap, **keywords))
        calls[side] = graphed(lambda compiled=compiled: compiled(x))  # type: ignore[misc]
    is_same = torch.equal(calls["with"](), calls["without"]())
    return {"title": network.title, "same_bits": is_same, "time_us": median_times_us(calls, rounds=15)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=["mobilenet_v2", "efficientnet_b0"])
    parser.add_argument("--db", type=Path, default="models.db")
    parser.add_argument("--max-candidates", type=int, help="as for `convtune tune`")
    options = parser.parse_args()
    results = {name: compare(name, options) for name in options.models}
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "models": results}, indent=1))
    return 0 if all(result["same_bits"] for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
