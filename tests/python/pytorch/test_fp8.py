"""optimize(precision="fp8")."""

import copy

import pytest
import torch
from support import STRICT, Written
from torch import nn
from torch.nn import functional as F

import convtune
from convtune.pytorch import contest


def wide(**keywords):
    return nn.Conv2d(32, 32, 3, padding=1, **keywords)


def kernels(model):
    return {each.name: " ".join(each.kernels) for each in convtune.stats(model)}


def error(got, expected):
    return float((got - expected).float().norm() / expected.float().norm())


def rounded(tensor, axes):
    scale = tensor.abs().amax(axes, keepdim=True).clamp_min(1e-30) / 448
    return (tensor / scale).to(torch.float8_e4m3fn).float() * scale


@STRICT
def test_scales_follow_the_input_and_the_weights(rig, capsys):
    model = Written(lambda m, x: m.b(m.a(x)), a=wide(), b=nn.Conv2d(32, 4, 1))
    x = rig.randn(2, 32, 4, 5)
    model, ours = rig.pair(model, x, precision="fp8")
    report = capsys.readouterr().err
    assert "In fp8: 1 of them" in report
    assert 0.01 < float(report.rpartition("within ")[2].split()[0]) < 0.06

    def expected(x):
        y = F.conv2d(rounded(x, (0, 1, 2, 3)), rounded(ours.a.weight, (1, 2, 3)), ours.a.bias, padding=1)
        return model.b(y)

    for each in (x, 1e4 * rig.randn(3, 32, 3, 3), torch.zeros_like(x)):
        assert error(ours(each), expected(each)) < 2e-3
    ours.a.weight.data *= torch.logspace(-6, 2, 32, device=rig.device).view(-1, 1, 1, 1)
    assert error(copy.deepcopy(ours)(x), expected(x)) < 2e-3
    assert error(ours(x), expected(x)) < 2e-3
    assert kernels(ours) == {"a": "naive in fp8", "b": "naive"}
    x[0, 0, 0, 0] = torch.inf
    assert ours(x).isnan().all()


@STRICT
@pytest.mark.parametrize("front", ["group_norm", "batch_norm"])
def test_one_large_value_passes_the_steps_before_the_op(rig, front):
    norm = nn.GroupNorm(2, 32) if front == "group_norm" else nn.BatchNorm2d(32)
    nn.init.uniform_(norm.weight, 20, 40)
    model = Written(lambda m, x: m.a(F.silu(m.norm(x))) + x, a=wide(), norm=norm)
    x = rig.randn(2, 32, 4, 5).to(torch.half, memory_format=torch.channels_last)
    model = model.to(torch.half, memory_format=torch.channels_last)
    variant = "wgmma.pixel_rows" if front == "group_norm" else "naive"
    model, ours = rig.pair(model, x, precision="fp8", variant=variant, freeze=front == "batch_norm")
    assert error(ours(x), model(x)) < 0.06
    x[1, 3, 2, 2] = 300
    assert error(ours(x), model(x)) < 0.06
    assert kernels(ours)["a"] == f"{variant} in fp8"


@STRICT
@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
def test_weights_are_summed_for_an_upsampling(rig, format):
    model = Written(lambda m, x: m.a(F.interpolate(x, scale_factor=2)), a=wide()).to(memory_format=format)
    x = rig.randn(2, 32, 3, 2).contiguous(memory_format=format)
    model, ours = rig.pair(model, x, precision="fp8")
    assert 0.01 < error(ours(x), model(x)) < 0.06


def test_a_layer_that_is_slower_in_fp8_keeps_its_type(rig, monkeypatch):
    monkeypatch.setattr(contest, "times_us", lambda _, __, fp8_key="": [2.0, 1.0] if fp8_key else None)
    x = rig.randn(2, 32, 4, 5)
    model, ours = rig.pair(Written(lambda m, x: m.a(x), a=wide()), x, precision="fp8")
    assert error(ours(x), model(x)) < 1e-5


def test_bad_requests_are_named(rig):
    for options, cause in (
        ({"precision": "int4"}, "int4"),
        ({"precision": "fp8", "training": True}, "gradients"),
    ):
        with pytest.raises(convtune.InputError, match=cause):
            rig.optimize(wide(), **options)
