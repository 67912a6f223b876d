"""A pixel shuffle after a layer."""

import pytest
import torch
from support import STRICT, Written, ops_of, ran, same
from torch import nn
from torch.nn import functional as F

import convtune
from convtune.pytorch.optimizing.examples import Runner
from convtune.pytorch.optimizing.survey import survey
from convtune.pytorch.running.owner import Owner


def model_of(forward, format=torch.channels_last):
    torch.manual_seed(0)
    parts = {"a": nn.Conv2d(16, 64, 3, padding=1), "b": nn.Conv2d(16, 27, 3, padding=1)}
    parts |= {
        "strided": nn.Conv2d(16, 64, 1, 2),
        "one": nn.PReLU(),
        "before": nn.PReLU(64),
        "after": nn.PReLU(16),
    }
    nn.init.uniform_(parts["before"].weight)
    return Written(forward, **parts).eval().to(torch.half, memory_format=format)


def image(size=(2, 16, 5, 6), device="cpu", format=torch.channels_last):
    return torch.randn(size, device=device).to(torch.half, memory_format=format)


def larger(x):
    return x.repeat(1, 1, 2, 2).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda m, x: F.pixel_shuffle(m.before(m.a(x)), 2), "shuffle=2 dtype=f16 bias=1 act=prelu"),
        (
            lambda m, x: m.one(F.pixel_shuffle(m.a(x), 2) + larger(x)),
            "shuffle=2 dtype=f16 bias=1 residual=1 act=prelu",
        ),
        (lambda m, x: m.after(F.pixel_shuffle(m.a(x), 2)), "shuffle=2 dtype=f16 bias=1"),
        (lambda m, x: F.pixel_shuffle(F.pixel_shuffle(m.a(x), 2), 2), "shuffle=2 dtype=f16 bias=1"),
        (lambda m, x: F.pixel_shuffle(m.a(x) + x.repeat(1, 4, 1, 1), 2), "pad=1 dtype=f16 bias=1 residual=1"),
        (lambda m, x: F.pixel_shuffle(m.strided(x), 2), "stride=2 dtype=f16 bias=1"),
    ],
)
@torch.no_grad()
def test_what_folds_and_what_pytorch_makes_of_it(forward, expected):
    model, x = model_of(forward), image()
    plain = model(x)
    (use,) = survey(Runner(model, x, None), Owner("", {}))
    assert use.specs()[0].endswith(expected)
    torch.testing.assert_close(model(x), plain, rtol=2e-3, atol=2e-3, check_stride=True)


def upscaler(m, x):
    return F.pixel_shuffle(m.b(F.pixel_shuffle(m.before(m.a(x)), 2)), 3).tanh()


@STRICT
@pytest.mark.parametrize("format", [torch.channels_last, torch.contiguous_format])
def test_no_shuffle_is_left_at_any_size(rig, format):
    x = image(device=rig.device, format=format)
    model, ours = rig.pair(model_of(upscaler, format), x)
    for each in (x, image((3, 16, 7, 4), rig.device, format)):
        assert ran(ours, same, ours, model, each, tolerance=5e-3) == {"ours": 2}
        assert "aten::pixel_shuffle" not in ops_of(ours, each)


@STRICT
def test_inductor_folds_it_too(rig):
    model, x, forms = model_of(upscaler).to(rig.device), image(device=rig.device), []
    compiled = torch.compile(model, backend="convtune", options=rig.options, fullgraph=True)
    torch.testing.assert_close(compiled(x), model(x), rtol=5e-3, atol=5e-3)
    for owner in convtune.pytorch.inductor._backends.values():
        forms += [each.form for each in owner.sites.values() if hasattr(each, "form")]
    assert {(2, 2), (3, 3)} <= {form.shuffle for form in forms}
