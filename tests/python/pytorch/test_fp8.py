"""optimize(precision="fp8")."""

import copy

import pytest
import torch
from support import STRICT, Written
from torch import nn
from torch.nn import functional as F

import convtune
from convtune.pytorch import contest, moments
from convtune.pytorch.running import owner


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
    assert "no fp8: 4 products for each input value are too few" in report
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
def test_a_norm_takes_the_moments_of_the_layer_before(rig, monkeypatch, capsys):
    monkeypatch.setattr(moments, "FEWEST_BYTES", 0)
    monkeypatch.setattr(owner, "_SMALL_LAUNCH_US", -1e9)
    parts = {"a": nn.Conv2d(16, 32, 1), "b": wide(), "norm": nn.GroupNorm(4, 32)}
    model = Written(lambda m, x: m.b(F.silu(m.norm(m.a(x)))), **parts)
    x = rig.randn(2, 16, 4, 5).to(torch.half, memory_format=torch.channels_last)
    x[1] *= 30
    model = model.to(torch.half, memory_format=torch.channels_last)
    model, ours = rig.pair(model, x, precision="fp8", variant=None, db="own.db")
    assert "moments  " in capsys.readouterr().err.rpartition("folded in")[2]
    for gain in (1, 3e3):
        model.norm.weight[20] = ours.norm.weight[20] = gain
        assert 0.01 < error(ours(x), model(x)) < 0.06


@STRICT
def test_a_group_norm_bounds_its_output_unless_one_gain_is_far_larger(rig):
    model = Written(lambda m, x: m.a(F.silu(m.norm(x))), a=wide(), norm=nn.GroupNorm(2, 32))
    x = rig.randn(1, 32, 4, 5).to(torch.half, memory_format=torch.channels_last)
    model = model.to(torch.half, memory_format=torch.channels_last)
    model, ours = rig.pair(model, x, precision="fp8", variant="wgmma.pixel_rows")
    spike, quiet = torch.cat([x, x]), x.clone()
    spike[1, 3, 2, 2], quiet[:, :16] = 300, 0
    for each in (x, spike):
        assert error(ours(each), model(each)) < 0.06
    model.norm.weight[0] = ours.norm.weight[0] = 3e4
    spike[:, :16], spike[1, 20, 2, 2] = 0, 300
    for each in (quiet, spike):
        assert error(ours(each), model(each)) < 0.06
    assert kernels(ours)["a"] == "wgmma.pixel_rows in fp8"


@STRICT
def test_an_input_near_the_largest_float_does_not_overflow(rig):
    model = Written(lambda m, x: m.a(x), a=wide()).to(torch.bfloat16, memory_format=torch.channels_last)
    x = rig.randn(1, 32, 4, 5).to(torch.bfloat16, memory_format=torch.channels_last)
    model, ours = rig.pair(model, x, precision="fp8", variant="wgmma.pixel_rows")
    assert error(ours(1e37 * x) / 1e37, model(1e37 * x) / 1e37) < 0.06
    assert kernels(ours)["a"] == "wgmma.pixel_rows in fp8"


@STRICT
def test_scales_cover_long_filters_and_every_part_of_a_large_input(rig):
    model, x = Written(lambda m, x: m.a(x), a=nn.Conv1d(32, 2, 200)), rig.randn(3, 32, 200)
    model.a.weight.data[0, 0, 0] = model.a.weight.data[1, -1, -1] = 1
    model, ours = rig.pair(model, x, precision="fp8")
    for place in (0, 1500, -1):
        spiked = x.clone()
        spiked.view(-1)[place] = 1e5
        assert error(ours(spiked), model(spiked)) < 0.06
    assert kernels(ours)["a"] == "naive in fp8"


@STRICT
def test_one_launch_finds_the_scale_of_16_bit_channels_last_and_rounds(rig):
    """The sizes give a thread more vectors than it holds, and then the threads more items than they cover."""
    model = Written(lambda m, x: m.a(F.silu(m.norm(x))), a=nn.Conv2d(48, 256, 1), norm=nn.GroupNorm(4, 48))
    model = model.to(torch.bfloat16, memory_format=torch.channels_last)
    x = rig.randn(1, 48, 4, 5).to(torch.bfloat16, memory_format=torch.channels_last)
    model, ours = rig.pair(model, x, precision="fp8", variant="wgmma.pixel_rows")
    many = 60 if rig.device == "cuda" else 1
    for gain, size in (
        (1, (1, 48, 57 * many, 59)),
        (1e3, (2, 48, 19 * many, 23)),
        (1e3, (400 * many, 48, 1, 2)),
    ):
        model.norm.weight[7] = ours.norm.weight[7] = gain
        x = rig.randn(*size).to(torch.bfloat16, memory_format=torch.channels_last)
        x[-1, 7, -1, -1] = 300
        assert error(ours(x), model(x)) < 0.06
    assert kernels(ours)["a"] == "wgmma.pixel_rows in fp8"


def test_layers_lists_the_parts_in_fp8():
    def added(**form):
        model, x = nn.Sequential(wide(), nn.Conv2d(32, 4, 1)).to(**form), torch.randn(2, 32, 4, 5).to(**form)
        usual, in_fp8 = (convtune.layers(model, x, precision=each) for each in (None, "fp8"))
        return [each.name for each in in_fp8 if each not in usual and "e4m3" in each.spec]

    assert added(dtype=torch.float) == ["0.quantize", "0.fp8"]
    assert added(dtype=torch.half, memory_format=torch.channels_last) == ["0.fp8"]


@STRICT
def test_the_scale_is_that_of_the_values_after_the_steps(rig):
    norm, x = nn.BatchNorm2d(32), rig.randn(2, 32, 4, 5)
    norm.running_var[:2] = torch.tensor([1e6, 0])
    x[:, 0] *= 1e3
    x[:, 1], x[1, 5, 1, 1] = 0, -1e9
    model, ours = rig.pair(
        Written(lambda m, x: m.a(m.norm(x).relu()), a=wide(), norm=norm), x, precision="fp8"
    )
    for each in (x, x[..., :3, :3].contiguous(), x[:1]):
        assert error(ours(each), model(each)) < 0.06
    assert kernels(ours)["a"] == "naive in fp8"


@STRICT
@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
def test_weights_are_summed_for_an_upsampling(rig, format):
    model = Written(lambda m, x: m.a(F.interpolate(x, scale_factor=2)), a=wide()).to(memory_format=format)
    x = rig.randn(2, 32, 3, 2).contiguous(memory_format=format)
    model, ours = rig.pair(model, x, precision="fp8")
    assert 0.01 < error(ours(x), model(x)) < 0.06


def test_a_layer_that_is_slower_in_fp8_keeps_its_type(rig, monkeypatch):
    monkeypatch.setattr(contest, "times_us", lambda _, __, of_fp8=False: [2.0, 1.0] if of_fp8 else None)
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
