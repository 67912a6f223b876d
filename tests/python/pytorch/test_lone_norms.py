"""Norms that are layers of their own: over the channels, with a second reader, and behind cached frames."""

import sys

import pytest
import torch
from support import STRICT, Written, ops_of, ran, same
from torch import nn
from torch.nn import functional as F

import convtune
from convtune.pytorch.optimizing.examples import Runner
from convtune.pytorch.optimizing.survey import survey
from convtune.pytorch.running.owner import Owner

SIZE = (2, 8, 5, 6)


def model_of(forward):
    torch.manual_seed(0)
    parts = {name: nn.Conv2d(c, 8, 3, padding=1) for name, c in (("a", 8), ("b", 8), ("wide", 16))}
    parts |= {name: nn.Parameter(torch.rand(8) + 0.5) for name in ("gain", "shift")}
    parts |= {"column": nn.Parameter(torch.rand(8, 1, 1)), "instance": nn.InstanceNorm2d(8, affine=True)}
    return Written(forward, **parts).eval().to(memory_format=torch.channels_last)


def image(*size, device="cpu"):
    return torch.randn(size or SIZE, device=device).to(memory_format=torch.channels_last)


def with_channels_last(norm):
    return lambda m, x: norm(m, x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def by_hand(m, x):
    mean = x.mean(1, keepdim=True)
    return m.column * ((x - mean) / torch.sqrt((x - mean).pow(2).mean(1, keepdim=True) + 1e-6))


layer_norm = with_channels_last(lambda m, x: F.layer_norm(x, (8,), m.gain, m.shift, 1e-3))
rms_norm = with_channels_last(lambda m, x: F.rms_norm(x, (8,), m.gain))


@pytest.mark.parametrize(
    ("norm", "expected"),
    [
        (layer_norm, "epsilon=0.001 in_norm=layer in_scale=1 in_shift=1"),
        (by_hand, "epsilon=1e-06 in_norm=layer in_scale=1"),
        (rms_norm, "epsilon=1.1920929e-07 in_norm=rms in_scale=1"),
        (lambda _, x: F.silu(x * torch.rsqrt((x * x).mean(1, True) + 1e-5)), "in_norm=rms in_act=silu"),
        (lambda _, x: F.normalize(x) * 8**0.5, "epsilon=1e-12 in_norm=l2 in_scale=1"),
        # Not the same function:
        (lambda _, x: F.normalize(x, dim=2), None),
        (lambda _, x: F.normalize(x, p=1), None),
        (lambda _, x: x * torch.rsqrt(x.cos().pow(2).mean(1, True) + 1e-5), None),
        (lambda _, x: x * torch.rsqrt(x.pow(2).mean((1, 2), True) + 1e-5), None),
        (lambda _, x: x / torch.sqrt((x - x.mean(1, True)).pow(2).mean(1, True) + 1e-5), None),
        (lambda _, x: (x - x.mean(1, True)) / torch.sqrt(x.var(1, keepdim=True) + 1e-5), None),
        (with_channels_last(lambda _, x: F.layer_norm(x, (6, 8))), None),
    ],
)
def test_which_spellings_are_a_norm_over_the_channels(norm, expected):
    *found, _ = convtune.layers(model_of(lambda m, x: m.a(norm(m, x))), image())
    assert [each.spec for each in found] == [f"bias_act n=2 c=8 in=5x6 {expected}"] * bool(expected)


@pytest.mark.parametrize(
    "norm",
    [
        lambda m, x: F.rms_norm(x.transpose(1, 2), (16,), m.gain).transpose(1, 2),
        lambda m, x: (
            F.layer_norm(x.permute(0, 2, 1).contiguous(), (16,), m.gain).permute(0, 2, 1).contiguous()
        ),
    ],
)
@torch.no_grad()
def test_in_1d_and_16_bits_the_tensors_around_one_have_their_channels_last(norm):
    parts = {"a": nn.Conv1d(16, 16, 3), "b": nn.Conv1d(16, 16, 3), "gain": nn.Parameter(torch.rand(16))}
    model = Written(lambda m, x: m.b(F.gelu(norm(m, m.a(x)))), **parts).eval().half()
    expected = model(x := torch.randn(2, 16, 9).half())
    uses = survey(Runner(model, x, None), Owner("", {}))
    assert [(use.name, use.form.pitches) for use in uses] == [
        ("a", (0, 16)),
        ("norm", (16, 16)),
        ("b", (16, 0)),
    ]
    torch.testing.assert_close(model(x), expected, rtol=5e-3, atol=5e-3, check_stride=True)


@torch.no_grad()
def test_a_cache_that_is_an_argument_may_set_the_padding():
    def forward(m, x, cache):
        return m.a(F.pad(torch.cat([cache, F.normalize(x)], 2), (0, 0, 3 - cache.shape[2], 0)))

    model, x, cache, longer = model_of(forward), image(), image(2, 8, 2, 6), image(2, 8, 3, 6)
    expected = model(x, cache), model(x, longer)
    norm, layer = survey(Runner(model, (x, cache), None), Owner("", {}))
    assert (norm.form.earlier_frames, layer.form.pad) == (2, (0, 0, 1, 0))
    torch.testing.assert_close((model(x, cache), model(x, longer)), expected, check_stride=True)


def skip_connection(m, x):
    skip = F.leaky_relu(m.instance(m.a(x)))
    return m.wide(torch.cat([m.b(skip), skip], 1))


def all_items(x):
    """As a trace on a GPU starts each x[:, ...]."""
    return torch.ops.aten.slice(x, 0, 0, sys.maxsize)


def causal(m, x):
    """The rows stand for frames."""
    first = F.silu(F.normalize(m.a(x)) * m.column)
    cache = first[:, :, -2:].clone()
    second = F.silu(layer_norm(m, m.b(first)))
    return m.a(torch.cat([cache, second], 2)), all_items(second)[:, :, -2:].clone()


def both(m, x):
    return causal(m, rms_norm(m, skip_connection(m, x + 30)))


@torch.no_grad()
def test_pytorch_runs_them_where_there_is_no_kernel():
    model, x = model_of(both), image()
    expected = model(x)
    forms = [use.form for use in survey(Runner(model, x, None), Owner("", {})) if not use.form.weight_dtype]
    assert [(form.first_channel, form.earlier_frames) for form in forms] == [(8, 0), (0, 0), (0, 0), (0, 2)]
    torch.testing.assert_close(model(x), expected, check_stride=True)


@STRICT
def test_they_leave_no_norm_and_no_concatenation_at_any_size_or_under_inductor(rig, capsys):
    x = image(device=rig.device)
    model, ours = rig.pair(model_of(both), x)
    assert "layer_norm silu cat" in capsys.readouterr().err
    for each in (model, ours):
        each.gain.data.neg_()
    for other in (x, image(3, 8, 7, 4, device=rig.device)):
        assert ran(ours, same, ours, model, other, tolerance=1e-3) == {"ours": 10}
        left = {"aten::cat", "aten::silu", "aten::native_layer_norm", "aten::leaky_relu"}
        assert not left & set(ops_of(ours, other))
    torch._dynamo.utils.ReinplaceCounters.clear()
    assert ran(ours, same, torch.compile(ours, fullgraph=True), model, x, tolerance=1e-3) == {"ours": 10}
    assert torch._dynamo.utils.ReinplaceCounters.get_total_missed() == 0


def test_frames_that_other_code_reads_keep_their_strides():
    def forward(m, x):
        y = F.normalize(m.a(x))
        return m.b(torch.cat([x[:, :, :2], y], 2)), y

    model, x = model_of(forward), image()
    assert not any(use.form.earlier_frames for use in survey(Runner(model, x, None), Owner("", {})))
