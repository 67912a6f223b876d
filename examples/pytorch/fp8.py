"""Measures optimize(precision="fp8"), and prints JSON.

`speed` times a network of the benchmark in a CUDA graph, with and without. `error` compares a pretrained
network on crops of photographs, with and without: a classifier of timm, or the decoder of a VAE.
"""

import argparse
import contextlib
import copy
import importlib
import itertools
import json
import math
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import graphed, kernel_times_us, median_times_us, relative_error, true_f32
from models import NETWORKS, converted, make
from PIL import Image
from torch import Tensor, nn

import convtune

Result = dict[str, Any]
CLASSIFIER = "resnet18.a1_in1k"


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
    # The power cap follows the load slowly, so only in long turns does each side run at its own clock.
    sustained_us = median_times_us(calls, rounds=3, round_us=500_000)
    return {
        "title": network.title,
        "gpu": torch.cuda.get_device_name(),
        "layers_in_fp8": layers_in_fp8(in_fp8),
        "time_us": time_us,
        "speed_up": time_us["usual"] / time_us["fp8"],
        "sustained_us": sustained_us,
        "error": {side: relative_error(call(), expected) for side, call in calls.items()},
        "kernels_us": {side: kernel_times_us(call, contextlib.nullcontext()) for side, call in calls.items()},
    }


def crops_of(photographs: list[Path] | None, count: int, size: int) -> Tensor:
    """Returns squares at seeded places, with values from 0 to 1."""
    if photographs:
        images = [np.array(Image.open(path).convert("RGB")) for path in photographs]
    else:
        images = importlib.import_module("sklearn.datasets").load_sample_images().images  # it has no types
    places, crops = random.Random(0), []
    for image in itertools.islice(itertools.cycle(images), count):
        top, left = (places.randint(0, extent - size) for extent in image.shape[:2])
        crops.append(torch.tensor(image[top : top + size, left : left + size]))
    return torch.stack(crops).permute(0, 3, 1, 2) / 255


def classifier(name: str, weights: Path | None, pixels: Tensor) -> tuple[nn.Module, Tensor]:
    import timm

    overlay = {"file": str(weights)} if weights else None
    model: Any = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
    mean, std = (pixels.new_tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return converted(model.to(pixels.device).eval(), (pixels - mean) / std, torch.half, channels_last=True)


def decoder(name: str, pixels: Tensor) -> tuple[nn.Module, Tensor]:
    from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL

    vae = AutoencoderKL.from_pretrained(name).to(pixels.device).eval()
    latents = vae.post_quant_conv(vae.encode(2 * pixels - 1).latent_dist.mean)
    return converted(vae.decoder, latents, torch.bfloat16, channels_last=True)


def error(options: argparse.Namespace, keywords: dict[str, Any]) -> Result:
    pixels = crops_of(options.photographs, options.crops, options.size)
    pixels = pixels.to("cpu" if options.device == "host" else "cuda")
    name = options.vae or options.model or CLASSIFIER
    model, x = decoder(name, pixels) if options.vae else classifier(name, options.weights, pixels)
    expected = model(x).float()
    got = convtune.optimize(model, x, precision="fp8", **keywords)(x).float()
    gap = got - expected
    result = {
        "model": name,
        "layers_in_fp8": layers_in_fp8(model),
        "error": float(gap.norm() / expected.norm()),
    }
    if options.vae:
        return result | {"psnr_db": 10 * math.log10(4 / float(gap.square().mean()))}
    return result | {"same_class": [int((got.argmax(1) == expected.argmax(1)).sum()), len(x)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "error"))
    parser.add_argument("--model", help=f"[sd_vae; for `error` {CLASSIFIER}]")
    parser.add_argument("--weights", type=Path, help="of that classifier, if they are not to be downloaded")
    parser.add_argument("--vae", help="in place of a classifier, such as stabilityai/sd-vae-ft-mse")
    parser.add_argument("--photographs", type=Path, nargs="+", help="[the two of scikit-learn]")
    parser.add_argument("--crops", type=int, default=128)
    parser.add_argument("--size", type=int, default=224, help="of a crop")
    parser.add_argument("--db", type=Path, default="models.db")
    parser.add_argument("--device", choices=("cuda", "host"), default="cuda")
    parser.add_argument("--variant", help="as for `convtune tune`")
    parser.add_argument("--max-candidates", type=int, help="likewise")
    options = parser.parse_args()
    keywords = {key: getattr(options, key) for key in ("db", "device", "variant", "max_candidates")}
    with torch.no_grad():
        result = (
            speed(options.model or "sd_vae", keywords)
            if options.what == "speed"
            else error(options, keywords)
        )
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
