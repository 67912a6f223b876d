"""Gradients against PyTorch's in f64, and what a few hundred steps make of them."""

import copy
import random

import pytest
import torch
from support import STRICT, calls
from torch import nn
from torch.nn import functional as F

pytestmark = STRICT
ROUNDING = {torch.float32: 2**-24, torch.float16: 2**-11, torch.bfloat16: 2**-8}


def random_layer(seed):
    draw = random.Random(seed)
    axes, groups, is_transposed = 1 + seed % 3, draw.choice([1, 1, 2, 8]), seed % 4 == 3
    c, k = (groups * draw.choice([1, 1, 3] if groups == 8 else [1, 3, 8]) for _ in range(2))
    taps, stride, dilation = (
        [draw.choice(each) for _ in range(axes)] for each in ([1, 2, 3, 5], [1, 1, 2, 3], [1, 1, 2])
    )
    reach = [(f - 1) * d for f, d in zip(taps, dilation, strict=True)]
    keywords = {"dilation": dilation, "groups": groups, "bias": draw.random() < 0.7}
    keywords |= {"output_padding": [draw.randrange(s) for s in stride]} if is_transposed else {}
    kind = getattr(nn, f"Conv{'Transpose' * is_transposed}{axes}d")
    layer = kind(c, k, taps, stride, [draw.randint(0, r // 2 + 1) for r in reach], **keywords)
    x = torch.randn(draw.randint(2, 3), c, *(r + draw.randint(3, 18 // axes) for r in reach))
    format = {2: torch.channels_last, 3: torch.channels_last_3d}.get(
        axes * draw.randint(0, 1), torch.contiguous_format
    )
    return layer.to(memory_format=format), x.to(memory_format=format), draw.choice([*ROUNDING])


@torch.enable_grad()
def results(layer, x, dy):
    y = layer(x := x.detach().requires_grad_())
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], dy.to(y.dtype))


@pytest.mark.parametrize("seed", range(24))
def test_gradients_of_random_layers_are_within_the_bound(rig, seed):
    """A result errs by a rounding to its type, and by one to f32 for each term of its sum."""
    if rig.device == "cpu" and seed >= 6:
        pytest.skip("needs a GPU: the host device takes the first six")
    torch.manual_seed(seed)
    layer, x, dtype = random_layer(seed)
    x, dy = x.to(dtype), torch.randn_like(layer(x)).to(dtype)
    exact = copy.deepcopy(layer.to(dtype)).double()
    expected = results(exact, x.double(), dy)
    for each in exact.parameters():
        each.abs_()
    magnitudes = results(exact, x.double().abs(), dy.abs())
    layer, x, dy = layer.to(rig.device, torch.float32), x.to(rig.device), dy.to(rig.device)
    with (
        torch.autocast(rig.device, dtype if dtype != torch.float32 else None, dtype != torch.float32),
        torch.enable_grad(),
    ):
        rig.optimize(
            layer,
            x.requires_grad_(),
            training=True,
            **({"variant": None, "max_candidates": 6} if rig.device == "cuda" else {}),
        )
        got = results(layer, x, dy)
    assert +calls(layer) == {"ours": 3, "uncaptured": 1}
    terms = [layer.weight.numel()] * 2 + [max(x[:, 0].numel(), dy[:, 0].numel())] * 2
    for ours, wanted, magnitude, count in zip(got, expected, magnitudes, terms, strict=False):
        bound = (
            ROUNDING[ours.dtype] * wanted.abs()
            + 2 * (count + 1) * ROUNDING[torch.float32] * magnitude
            + 2**-24
        )
        assert ((ours.cpu().double() - wanted).abs() <= bound).all()


def losses(model, images, labels, steps=300, batch=16):
    optimizer, order = torch.optim.SGD(model.parameters(), 0.03, 0.9), torch.Generator().manual_seed(0)
    curve = []
    for picked in torch.randint(len(images), (steps, batch), generator=order):
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(images[picked]), labels[picked])).backward()
        optimizer.step()
        curve.append(loss.detach())
    return torch.stack(curve)


def test_a_network_learns_digits_as_with_pytorch_and_twice_alike(rig):
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    images = torch.tensor(digits.images[:, None] / 8 - 1, dtype=torch.float32, device=rig.device)
    labels = torch.tensor(digits.target, device=rig.device)
    layers = nn.Conv2d(1, 8, 3, 2, 1), nn.GELU(), nn.Conv2d(8, 8, 3, 1, 1, groups=8), nn.GELU(), nn.Flatten()
    options = {"variant": "[!c]*", "max_candidates": 6} if rig.device == "cuda" else {}  # all but cuDNN
    model, ours = rig.pair(nn.Sequential(*layers, nn.Linear(128, 10)), images[:16], training=True, **options)
    twin = copy.deepcopy(ours)
    with torch.enable_grad():
        expected, first, second = (losses(each, images, labels) for each in (model, ours, twin))
    assert +calls(ours) == {"ours": 300 * 5, "uncaptured": 300 * 2}
    assert expected[-30:].mean() < 0.2 * expected[:30].mean()
    torch.testing.assert_close(first, expected, rtol=0.01, atol=0.001)
    assert torch.equal(first, second)
    assert all(map(torch.equal, ours.parameters(), twin.parameters()))
