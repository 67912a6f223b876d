"""Measures optimize(precision="fp8"), and prints JSON.

`speed` times a network of the benchmark in a CUDA graph, with and without. `error` runs a pretrained
classifier on two photographs. With --device host every layer that fp8 suits takes it, whatever its time.
"""

import argparse
import contextlib
import copy
import importlib
import json
from pathlib import Path
from typing import Any

import timm
import torch
from measure import graphed, kernel_times_us, median_times_us, relative_error, true_f32
from models import NETWORKS, converted, make
from torch import nn

import convtune

Result = dict[str, Any]


def layers_in_fp8(model: nn.Module) -> list[int]:
    """Returns how many have run so, and how many there are."""
    layers = convtune.stats(model)
    return [sum(any(name.endswith("in fp8") for name in each.kernels) for each in layers), len(layers)]


def speed(name: str, keywords: dict[str, Any]) -> Result:
    network = NETWORKS[name]
    plain, x = make(network, "cuda")
    expected = true_f32(plain, x)
    plain, x = converted(plain, x, network.dtype, channels_last=True)
    usual, in_fp8 = (
        convtune.optimize(copy.deepcopy(plain), x, precision=each, **keywords) for each in (None, "fp8")
    )
    calls = {"usual": graphed(lambda: usual(x)), "fp8": graphed(lambda: in_fp8(x))}
    time_us = median_times_us(calls)
    return {
        "title": network.title,
        "gpu": torch.cuda.get_device_name(),
        "layers_in_fp8": layers_in_fp8(in_fp8),
        "time_us": time_us,
        "speed_up": time_us["usual"] / time_us["fp8"],
        "error": {side: relative_error(call(), expected) for side, call in calls.items()},
        "kernels_us": {side: kernel_times_us(call, contextlib.nullcontext()) for side, call in calls.items()},
    }


def error(name: str, keywords: dict[str, Any]) -> Result:
    images = importlib.import_module("sklearn.datasets").load_sample_images().images  # it has no types
    pixels = torch.stack([torch.tensor(each) for each in images]).permute(0, 3, 1, 2) / 255
    model = timm.create_model(name, pretrained=True).eval()
    mean, spread = (
        torch.tensor(timm.get_pretrained_cfg_value(name, key)).view(3, 1, 1) for key in ("mean", "std")
    )
    x = (nn.functional.interpolate(pixels, (224, 224), mode="area") - mean) / spread
    device = "cpu" if keywords["device"] == "host" else "cuda"
    model, x = converted(model.to(device), x.to(device), torch.half, channels_last=True)
    expected = model(x).float()
    got = convtune.optimize(model, x, precision="fp8", **keywords)(x).float()
    return {
        "layers_in_fp8": layers_in_fp8(model),
        "error": float((got - expected).norm() / expected.norm()),
        "top_5": {side: each.topk(5).indices.tolist() for side, each in (("usual", expected), ("fp8", got))},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "error"))
    parser.add_argument("--model", help="[sd_vae, or timm's resnet18.a1_in1k]")
    parser.add_argument("--db", type=Path, default="models.db")
    parser.add_argument("--device", choices=("cuda", "host"), default="cuda")
    parser.add_argument("--variant", help="as for `convtune tune`")
    parser.add_argument("--max-candidates", type=int, help="likewise")
    keywords = vars(parser.parse_args())
    measure, usual = {"speed": (speed, "sd_vae"), "error": (error, "resnet18.a1_in1k")}[keywords.pop("what")]
    with torch.no_grad():
        print(json.dumps(measure(keywords.pop("model") or usual, keywords), indent=1))


if __name__ == "__main__":
    main()
