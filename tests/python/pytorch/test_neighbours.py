"""Norms, upsampling, second residuals, concatenations and splits around the layers."""

import pytest
import torch
from support import STRICT, Written, ops_of, ran, same
from torch import nn
from torch.nn import functional as F

import convtune
from convtune.pytorch import contest
from convtune.pytorch.optimizing.examples import Runner
from convtune.pytorch.optimizing.survey import survey
from convtune.pytorch.running.owner import Owner

SIZE = (2, 8, 5, 6)
GEOMETRY = ("conv", "n=", "c=", "in=", "k=", "filter=", "pad=")


def conv(c=8, k=8, size=3, kind=nn.Conv2d, **options):
    return kind(c, k, size, **{"padding": size // 2, "bias": False, **options})


def uneven(norm):
    for tensor in (*norm.parameters(), *(each for each in norm.buffers() if each.is_floating_point())):
        nn.init.uniform_(tensor, 0.5, 2)
    return norm


def model_of(forward, format=torch.channels_last):
    parts = {"a": conv(), "b": conv(), "wide": conv(16), "wider": conv(24), "widening": conv(k=16, size=1)}
    parts |= {
        "strided": conv(stride=2),
        "depthwise": conv(groups=8),
        "gate": conv(size=1),
        "gain": nn.Parameter(torch.rand(8, 1, 1)),
    }
    parts |= {"group": uneven(nn.GroupNorm(2, 8)), "bare": nn.GroupNorm(4, 8, 1e-3, affine=False)}
    parts |= {"instance": uneven(nn.InstanceNorm2d(8, affine=True)), "batch": uneven(nn.BatchNorm2d(8))}
    return Written(forward, **parts).eval().to(memory_format=format)


def folded(forward, format=torch.channels_last):
    """Returns the keys of each distinct layer, but for its geometry."""
    layers = convtune.layers(
        model_of(forward, format), torch.randn(SIZE).to(memory_format=format), chains=False
    )
    return [" ".join(key for key in each.spec.split() if not key.startswith(GEOMETRY)) for each in layers]


def dense_block(m, x):
    first = m.a(x)
    features = [first, m.b(first).relu()]
    features.append(m.wide(torch.cat(features, 1)).relu())
    return m.wider(torch.cat(features, 1)) * 0.2 + first


def cross_stage(m, x):
    parts = list(m.widening(x).chunk(2, 1))
    parts.append(parts[-1] + F.silu(m.a(parts[-1])))
    return m.wider(torch.cat(parts, 1))


def joins_a_foreign_tensor(m, x):
    return m.wide(torch.cat([x.cos(), m.a(x)], 1))


def joins_a_part_twice(m, x):
    y, z = m.a(x), m.b(x)
    return m.wider(torch.cat([y, z, y], 1)) + m.wide(torch.cat([z, y], 1))


def returns_a_part(m, x):
    y = m.a(x)
    return m.wide(torch.cat([y, m.b(y)], 1)), y


def norm_and_skip(m, x):
    return (x + m.b(F.silu(m.bare(m.a(x) + x.mean((2, 3), keepdim=True)) * m.gain))) / 2**0.5


def pooled(x):
    return x.mean((2, 3), keepdim=True)


def squeeze_excite(m, x):
    y = F.silu(m.depthwise(x))
    return m.a(y * m.gate(pooled(y)).sigmoid()) + x


def film(m, x):
    scale, shift = m.widening(pooled(x)).chunk(2, 1)
    return m.a(F.silu(m.group(x) * (1 + scale) + shift))


def gated(m, x):
    return (m.a(x) + x).sigmoid() * m.b(x).tanh() + x


def upsampled(x, *size, **options):
    return F.interpolate(x, *size, **{"scale_factor": None if size else 2.0, **options})


NORMED, NORM = "in_scale=item in_shift=item", "norm_stats groups={} scale=1 bias=1"


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda m, x: m.a(F.silu(m.group(x))), [NORM.format(2), f"{NORMED} in_act=silu"]),
        (lambda m, x: m.a(m.bare(x)), ["norm_stats groups=4 epsilon=0.001", NORMED]),
        (lambda m, x: m.a(m.instance(x).relu_()), [NORM.format(8), f"{NORMED} in_act=relu"]),
        (lambda m, x: m.a(m.batch(x).relu()), ["in_scale=1 in_shift=1 in_act=relu"]),
        (lambda m, x: m.a((x - m.gain) / 4), ["in_scale=1 in_shift=1"]),
        (lambda m, x: m.a(upsampled(x.relu())), ["upsample=2 in_act=relu"]),
        (lambda m, x: m.a(upsampled(x, scale_factor=(1, 3), mode="nearest-exact")), ["upsample=1x3"]),
        (lambda m, x: x + m.a(x).relu(), ["act=relu late_residual=1"]),
        (lambda m, x: (m.a(x) + x) / 1.0, ["residual=1"]),
        (lambda m, x: m.a(x) + 0.5 * x, ["residual=1 residual_factor=0.5"]),
        (lambda m, x: m.a(x) * 0.5 + m.b(x), ["", "residual=1 residual_factor=0.5"]),
        (lambda m, x: (m.a(x) + x) * 0.2 + x, ["scale=1 residual=1 residual_factor=0.2 late_residual=1"]),
        (lambda m, x: (m.a(x) + x + x.cos()).relu(), ["residual=1"]),
        (lambda m, x: m.a(x) + x.mean((2, 3), keepdim=True), ["residual=1 residual_strides=8x0x0x1"]),
        (lambda m, x: m.a(x * pooled(x)), ["in_scale=item"]),
        (lambda m, x: m.a((x / 3 - pooled(x)).relu()), [f"{NORMED} in_act=relu"]),
        (lambda m, x: m.a(x * pooled(x).expand_as(x)), ["in_scale=item"]),
        (lambda m, x: m.a((x - pooled(x)) * pooled(x.cos())), ["in_scale=item"]),
        (lambda m, x: m.a((x - m.gain) * pooled(x)), ["in_scale=item"]),
        (lambda m, x: m.a(m.bare(x) * pooled(x)), ["norm_stats groups=4 epsilon=0.001", NORMED]),
        (lambda m, x: m.a(x * pooled(x) + m.gain), ["in_shift=1"]),
        (lambda m, x: m.a(x).tanh() * m.b(x).sigmoid(), ["act=tanh", "act=sigmoid gate=1"]),
        (lambda m, x: x * m.a(x) + x, ["gate=1 late_residual=1"]),
        (lambda m, x: (x * m.a(x)).relu(), [""]),
        (lambda m, x: x * m.a(x) * 2, ["gate=1"]),
        (lambda m, x: (m.a(y := m.group(x)), y), [NORM.format(2), f"bias_act {NORMED}", ""]),
        # Read by something else, or not the same function:
        (lambda m, x: (m.a(y := m.batch(x)), y), [""]),
        (lambda m, x: m.a(x * x.mean((0, 2, 3), keepdim=True)), [""]),
        (lambda m, x: m.a(F.batch_norm(x, None, None, training=True)), [""]),
        (lambda m, x: m.a(F.layer_norm(x, SIZE[1:])), [""]),
        (lambda m, x: m.a(m.gain / x), [""]),
        (lambda m, x: m.a(x / pooled(x)), [""]),
        (lambda m, x: m.a(x) * pooled(x).expand_as(x), [""]),
        (lambda m, x: m.a(pooled(x) - x), [""]),
        (lambda m, x: m.a(upsampled(x, mode="bilinear")), [""]),
        (lambda m, x: m.a(upsampled(x, scale_factor=2.1)), [""]),
        (lambda m, x: m.strided(upsampled(x)), ["stride=2"]),
        (lambda m, x: (m.a(x) + x) * 0, ["residual=1"]),
        (lambda m, x: (m.a(x) + x) * m.gain, ["residual=1"]),
    ],
)
def test_what_folds(forward, expected):
    assert folded(forward) == expected


def test_a_norm_in_f32_folds_between_layers_of_16_bits():
    """As under autocast on a GPU."""
    model = model_of(lambda m, x: m.b(F.silu(m.group(m.a(x.relu()).float()))))
    with torch.autocast("cpu", torch.bfloat16):
        first, _, second = convtune.layers(model, torch.randn(SIZE).to(memory_format=torch.channels_last))
    assert first.spec.endswith("dtype=bf16")  # its input is f32
    assert second.spec.endswith(f"dtype=bf16 {NORMED} in_act=silu")


def test_a_dense_block_is_one_buffer():
    into = "in_strides=24x1 out_strides=24x1"
    assert folded(dense_block) == [
        "out_strides=24x1",
        f"act=relu {into}",
        f"act=relu {into}",
        "scale=1 residual=1 residual_strides=24x1",
    ]


def test_only_tensors_between_dense_layers_change_their_layout():
    def layouts(forward):
        return folded(forward, torch.contiguous_format)

    assert layouts(lambda m, x: m.b(m.a(x))) == ["layout=nchw out_layout=nhwc", "out_layout=nchw"]
    assert layouts(lambda m, x: (m.b(y := m.a(x)), y)) == ["layout=nchw"]
    assert layouts(lambda m, x: m.depthwise(m.a(x))) == ["layout=nchw", "groups=8 layout=nchw"]
    assert layouts(lambda m, x: m.b(m.a(x) + x)) == ["layout=nchw residual=1", "layout=nchw"]


MODELS = [dense_block, cross_stage, joins_a_foreign_tensor, joins_a_part_twice, returns_a_part, norm_and_skip]
FORMATS = [torch.channels_last, torch.contiguous_format]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("forward", MODELS)
@torch.no_grad()
def test_pytorch_runs_each_form_where_there_is_no_kernel(forward, format):
    torch.manual_seed(0)
    model, ours, x = (
        model_of(forward, format),
        model_of(forward, format),
        torch.randn(SIZE).to(memory_format=format),
    )
    ours.load_state_dict(model.state_dict())
    assert any(use.form.pitches for use in survey(Runner(ours, x, None), Owner("", {})))
    same(ours, model, x)


def everything(m, x):
    y = cross_stage(m, joins_a_foreign_tensor(m, x))
    y = norm_and_skip(m, y + 30)
    return m.a(upsampled(F.leaky_relu(m.instance(y), inplace=True)))


@STRICT
@pytest.mark.parametrize("format", FORMATS)
def test_no_op_is_left_between_the_layers_at_any_size(rig, format, capsys):
    model, ours = rig.pair(model_of(everything, format), rig.randn(*SIZE).to(memory_format=format))
    table = capsys.readouterr().err
    assert "group_norm prelu:0.01 upsample" in table
    assert "slice silu residual cat" in table
    assert "Around the layers, PyTorch runs: 1 cos, 1 copy, 1 mean." in table
    for size in (SIZE, (3, 8, 7, 4)):
        x = rig.randn(*size).to(memory_format=format)
        assert ran(ours, same, ours, model, x, tolerance=1e-3) == {"ours": 8}
        assert not {"aten::cat", "aten::group_norm", "aten::add", "aten::clone"} & set(ops_of(ours, x))


@STRICT
@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_finds_the_same_layers_and_copies_no_buffer(rig, dynamic):
    x = rig.randn(*SIZE).to(memory_format=torch.channels_last)
    model, ours = rig.pair(model_of(everything), x)
    owner, uses = ours._convtune.owner, []
    compiled = torch.compile(ours, fullgraph=True, dynamic=dynamic)
    torch._dynamo.utils.ReinplaceCounters.clear()
    owner.watch = lambda use, _: uses.append(use.specs()[0])
    ours(x)
    same(compiled, model, x, tolerance=1e-3)
    assert uses[:8] == uses[8:]
    assert torch._dynamo.utils.ReinplaceCounters.get_total_missed() == 0


@STRICT
def test_inductor_folds_a_group_norm_with_a_gain(gpu):
    """On the CPU it spells that in another way."""
    x = gpu.randn(*SIZE).to(memory_format=torch.channels_last)
    model, ours = gpu.pair(model_of(lambda m, x: dense_block(m, F.silu(m.group(x)))), x)
    compiled, norms = torch.compile(ours, fullgraph=True, mode="reduce-overhead"), []
    ours._convtune.owner.watch = lambda use, _: norms.append(use.form.norm)
    for _ in range(4):
        same(compiled, model, x, tolerance=1e-3)
    assert norms[0] == (2, 1e-5)


@STRICT
def test_a_norm_follows_its_weights(rig):
    x = rig.randn(*SIZE)
    model, ours = rig.pair(model_of(lambda m, x: m.a(m.batch(m.group(x))), torch.contiguous_format), x)
    for each in (model, ours):
        each.group.weight.data.neg_(), each.batch.running_mean.data.add_(1)
    assert ran(ours, same, ours, model, x) == {"ours": 1}


@STRICT
@pytest.mark.parametrize(
    ("forward", "format", "layers"), [(squeeze_excite, FORMATS[0], 3), (film, FORMATS[1], 2)]
)
def test_tensors_of_the_model_modulate_a_layers_input(rig, forward, format, layers, capsys):
    model, ours = rig.pair(model_of(forward, format), rig.randn(*SIZE).to(memory_format=format))
    assert "multiply_by_item" in capsys.readouterr().err
    for size in (SIZE, (3, 8, 7, 4)):
        x = rig.randn(*size).to(memory_format=format)
        assert ran(ours, same, ours, model, x, tolerance=1e-4) == {"ours": layers}
        assert not {"aten::mul", "aten::group_norm", "aten::silu"} & set(ops_of(ours, x))


@pytest.mark.parametrize("forward", [squeeze_excite, film, gated])
@torch.no_grad()
def test_pytorch_runs_these_steps_where_there_is_no_kernel(forward):
    model, x = model_of(forward), torch.randn(SIZE).to(memory_format=torch.channels_last)
    expected = model(x)
    assert any(use.form.modulation or use.form.gate for use in survey(Runner(model, x, None), Owner("", {})))
    torch.testing.assert_close(model(x), expected)


def test_a_front_that_pytorch_runs_faster_is_left_to_it(rig, monkeypatch):
    monkeypatch.setattr(contest, "times_us", lambda _, use: [2, 3, 3, 1] if use.form.norm else [1, 3, 3])
    x = rig.randn(*SIZE).to(memory_format=torch.channels_last)
    model, ours = rig.pair(model_of(lambda m, x: m.a(upsampled(m.group(x).relu()))), x, db="own.db")
    assert ran(ours, same, ours, model, x) == {"ours": 1}
    assert "aten::group_norm" in ops_of(ours, x)


def test_the_contest_can_run_every_side_of_every_form(rig, monkeypatch):
    sides = []

    def run_each(owner, use):
        sides.append(len([each() for each in contest.rivals(owner, use) * 2]) // 2)

    monkeypatch.setattr(contest, "times_us", run_each)
    rig.optimize(
        model_of(lambda m, x: film(m, gated(m, everything(m, x)))),
        rig.randn(*SIZE).to(memory_format=torch.channels_last),
    )
    assert set(sides) == {3, 4}
