"""Reflected and replicated padding before a layer."""

import pytest
import torch
from support import STRICT, Written, same
from torch import nn
from torch.nn import functional as F

import convtune
from convtune.pytorch import contest
from convtune.pytorch.optimizing.examples import Runner
from convtune.pytorch.optimizing.survey import survey
from convtune.pytorch.running.owner import Owner

SIZE = (2, 16, 5, 6)


def model_of(forward, dtype=torch.half, format=torch.channels_last):
    options = {"a": {"padding": 1}, "valid": {}, "reflecting": {"padding": 1, "padding_mode": "reflect"}}
    parts = {name: nn.Conv2d(16, 16, 3, bias=False, **each) for name, each in options.items()}
    return Written(forward, **parts).eval().to(dtype, memory_format=format)


def image(size=SIZE, device="cpu"):
    return torch.randn(size, device=device).to(torch.half, memory_format=torch.channels_last)


def both_modes(m, x):
    y = m.valid(F.pad(x.relu(), (2, 0, 1, 1), "replicate")).tanh()
    return m.reflecting(x).sigmoid() * y + x


@pytest.fixture
def hopper(rig):
    if rig.device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")
    return rig


@pytest.mark.parametrize(
    ("forward", "dtype", "keys"),
    [
        (lambda m, x: m.reflecting(x.relu()), torch.half, "pad=1 pad_mode=reflect dtype=f16 in_act=relu"),
        (
            lambda m, x: m.valid(F.pad(x, (2, 0, 1, 1), "replicate")),
            torch.half,
            "pad=1x2:0 pad_mode=replicate dtype=f16",
        ),
        (
            lambda m, x: m.reflecting(F.interpolate(x, scale_factor=2.0)),
            torch.half,
            "pad=1 pad_mode=reflect dtype=f16",
        ),
        (lambda m, x: m.reflecting(x).relu(), torch.float, "act=relu"),
        (lambda m, x: m.a(F.pad(x, (1, 1, 1, 1), "reflect")), torch.half, "pad=1 dtype=f16"),
        (lambda m, x: m.valid(F.pad(x, (1, 1, 1, 1), "circular")), torch.half, "dtype=f16"),
    ],
)
def test_what_folds(forward, dtype, keys):
    [layer] = convtune.layers(model_of(forward, dtype), image().to(dtype))
    assert layer.spec.partition("filter=3 ")[2] == keys


@torch.no_grad()
def test_pytorch_pads_where_there_is_no_kernel_and_keeps_its_strides():
    def forward(m, x):
        return both_modes(m, x), m.reflecting(x)

    model, x = model_of(forward, format=torch.contiguous_format), image()
    expected = model(x)
    assert {use.form.pad_mode for use in survey(Runner(model, x, None), Owner("", {}))} >= {
        "reflect",
        "replicate",
    }
    torch.testing.assert_close(model(x), expected, check_stride=True, rtol=5e-3, atol=5e-3)


@STRICT
def test_it_folds_at_any_size_and_under_inductor(hopper, monkeypatch):
    sides = []
    monkeypatch.setattr(
        contest, "times_us", lambda *use: sides.append(len([each() for each in contest.rivals(*use)]))
    )
    x = image(device=hopper.device)
    model, ours = hopper.pair(model_of(both_modes), x, variant="wgmma.p*", max_candidates=1)
    forms = []
    ours._convtune.owner.watch = lambda use, launch: forms.append(
        (use.form.pad_mode, use.form.pad, launch.variant)
    )
    same(torch.compile(ours, fullgraph=True, dynamic=True), model, x, tolerance=5e-3)
    same(ours, model, image((3, 16, 7, 4), hopper.device), tolerance=5e-3)
    assert (
        forms
        == [("replicate", (2, 0, 1, 1), "wgmma.prepared"), ("reflect", (1, 1, 1, 1), "wgmma.prepared")] * 2
    )
    assert 4 in sides
