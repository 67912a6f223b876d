"""Measures optimize(precision="fp8"), and prints JSON.

`speed` times a network of the benchmark in a CUDA graph, with and without. `error` has a pretrained VAE
decode two photographs in bf16, with and without.
"""

import argparse
import contextlib
import copy
import importlib
import json
import math
from pathlib import Path
from typing import Any

import torch
from measure import graphed, kernel_times_us, median_times_us, relative_error, true_f32
from models import NETWORKS, converted, make
from torch import nn

import convtune

Result = dict[str, Any]
VAE = "stabilityai/sd-vae-ft-mse"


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


def error(name: str, size: int, keywords: dict[str, Any]) -> Result:
    from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL

    device = "cpu" if keywords["device"] == "host" else "cuda"
    images = importlib.import_module("sklearn.datasets").load_sample_images().images  # it has no types
    pixels = torch.stack([torch.tensor(each) for each in images]).permute(0, 3, 1, 2).to(device) / 127.5 - 1
    vae = AutoencoderKL.from_pretrained(name).to(device).eval()
    latents = vae.encode(nn.functional.interpolate(pixels, (size, size), mode="area")).latent_dist.mean
    model, x = converted(vae.decoder, vae.post_quant_conv(latents), torch.bfloat16, channels_last=True)
    expected = model(x).float()
    gap = convtune.optimize(model, x, precision="fp8", **keywords)(x).float() - expected
    return {
        "layers_in_fp8": layers_in_fp8(model),
        "error": float(gap.norm() / expected.norm()),
        "psnr_db": 10 * math.log10(4 / float(gap.square().mean())),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "error"))
    parser.add_argument("--model", help="[sd_vae; for `error` stabilityai/sd-vae-ft-mse, or a folder]")
    parser.add_argument("--size", type=int, default=512, help="of the photographs")
    parser.add_argument("--db", type=Path, default="models.db")
    parser.add_argument("--device", choices=("cuda", "host"), default="cuda")
    parser.add_argument("--variant", help="as for `convtune tune`")
    parser.add_argument("--max-candidates", type=int, help="likewise")
    keywords = vars(parser.parse_args())
    what, name, size = (keywords.pop(key) for key in ("what", "model", "size"))
    with torch.no_grad():
        result = speed(name or "sd_vae", keywords) if what == "speed" else error(name or VAE, size, keywords)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
