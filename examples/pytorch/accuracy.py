"""Holds the fused models' errors against PyTorch's own, on inputs that `optimize` has not seen.

Both sides are compared with f32. Each model also has to run as many of our kernels at other sizes as on its
example, all from a graph, and so with its fusions.
"""

import argparse
import copy
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from measure import relative_error, true_f32
from models import NETWORKS, converted, make
from torch import Tensor, nn

import convtune

MODELS = ("pretrained_vae", "sd_vae", "wan_vae", "dac", "real_esrgan", "unet3d", "yolo")
MOST_ERROR_RATIO = 1.5
FAR_MEAN = 8  # times the input's spread
LATENT_SPREAD = 1 / 0.18215  # of Stable Diffusion's


def pretrained_vae(source: str) -> tuple[nn.Module, Tensor]:
    from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL

    torch.manual_seed(0)
    decoder = AutoencoderKL.from_pretrained(source).decoder.to("cuda").eval()
    return decoder, LATENT_SPREAD * torch.randn(NETWORKS["sd_vae"].input_size, device="cuda")


def inputs_like(example: Tensor) -> dict[str, Tensor]:
    width = example.shape[-1]
    return {
        "example": example,
        "far_mean": example + FAR_MEAN * example.std(),
        "other_batch": torch.cat([example, -example.flip(-1)])[: 2 + len(example) // 2],
        "other_size": example[..., : width // 2 if width <= 128 else width // 64 * 32],
    }


def calls(model: nn.Module) -> Counter[str]:
    layers = convtune.stats(model)
    return Counter(
        ours=sum(each.kernels.total() for each in layers),
        pytorch=sum(each.pytorch.total() for each in layers),
        uncaptured=sum(each.uncaptured for each in layers),
    )


@torch.no_grad()
def check(name: str, options: argparse.Namespace) -> dict[str, Any]:
    network = NETWORKS[name.replace("pretrained", "sd")]
    exact, example = pretrained_vae(options.vae) if name == "pretrained_vae" else make(network, "cuda")
    plain, x = converted(copy.deepcopy(exact), example, network.dtype, channels_last=True)
    ours = convtune.optimize(copy.deepcopy(plain), x, db=options.db, cache="hot", verbose=False)
    cases: dict[str, Any] = {}
    for case, given in inputs_like(example).items():
        x, before = converted(plain, given, network.dtype, channels_last=True)[1], calls(ours)
        expected = true_f32(exact, x.float())
        errors = [relative_error(model(x), expected) for model in (ours, plain)]
        cases[case] = {"error": errors[0], "pytorch_error": errors[1], "calls": calls(ours) - before}
    is_exact = all(each["error"] <= MOST_ERROR_RATIO * each["pytorch_error"] for each in cases.values())
    fewest = cases["example"]["calls"]["ours"]
    is_fused = all(c["calls"]["ours"] >= fewest and not c["calls"]["uncaptured"] for c in cases.values())
    return {"name": name, "ok": is_exact and is_fused, "cases": cases}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--db", type=Path, default="models.db", help="best that of whole_models.py")
    parser.add_argument(
        "--vae", default="stabilityai/sd-vae-ft-mse", help="a name on Hugging Face, or a folder"
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU, and this measures one")
    results = []
    for name in options.models:
        results.append(check(name, options))
        print(json.dumps(results[-1]), flush=True)
    return 0 if all(each["ok"] for each in results) else 1


if __name__ == "__main__":
    sys.exit(main())
