"""What `convtune.layers` finds in a model. Nothing here compiles or runs a kernel."""

import csv
import subprocess
import sys
from collections import Counter

import pytest
import torch
from support import Snake
from torch import nn
from torch.nn import functional as F

import convtune

FOLDED_KEYS = ("in_shift", "in_act", "scale", "bias", "residual", "act")


def network(forward, **parts):
    """A model with the convolutions `a` and `b`, which have no bias, and any other parts."""
    model = type("Network", (nn.Module,), {"forward": forward})()
    for name, part in {"a": conv(), "b": conv(), **parts}.items():
        setattr(model, name, part)
    return model.eval()


def conv(kind=nn.Conv2d, **options):
    return kind(4, 4, 3, **{"padding": 1, "bias": False, **options})


def folded(model, example=None):
    """Returns the folded keys of each layer."""
    layers = convtune.layers(model, torch.randn(2, 4, 5, 6) if example is None else example)
    keys = ([key for key in layer.spec.split() if key.startswith(FOLDED_KEYS)] for layer in layers)
    return [" ".join(each) for each, layer in zip(keys, layers, strict=True) for _ in range(layer.count)]


@pytest.mark.parametrize(
    ("activation", "name"),
    [
        (nn.ReLU(inplace=True), "relu"),
        (lambda y: y.clamp(min=0), "relu"),
        (lambda y: y.relu_(), "relu"),
        (nn.ReLU6(), "relu6"),
        (nn.LeakyReLU(0.2), "prelu:0.2"),
        (nn.LeakyReLU(1e-50), None),  # a spec's slope is an f32
        (nn.PReLU(4), "prelu"),
        (nn.GELU(), "gelu"),
        (lambda y: y * torch.sigmoid(y), "silu"),
        (lambda y: y * F.relu6(y + 3) / 6, "hardswish"),
        (F.tanh, "tanh"),
        (nn.Sigmoid(), "sigmoid"),
        (nn.GELU("tanh"), "gelu_tanh"),
        (lambda y: y.clamp(0, 65504), None),
        (lambda y: y.clamp(min=1e-8), None),
        (nn.Hardtanh(0, 5), None),
        (lambda y: torch.where(y > 0, y, 0), None),  # it turns NaN into 0
        (nn.Threshold(0.03, 0), None),
        (lambda y: y.relu().masked_fill(y == 255, 0), None),
        (nn.ELU(), "elu"),
        (nn.ELU(0.5), "elu:0.5"),
        (nn.SELU(), None),
        (nn.Mish(), "mish"),
        (lambda y: y * F.softplus(y).tanh(), "mish"),
        (Snake(), "snake"),
        (Snake(has_beta=True), None),
    ],
)
def test_activations_are_known_by_their_values(activation, name):
    assert folded(network(lambda m, x: m.act(m.a(x)), act=activation)) == [f"act={name}" if name else ""]


def residual_block(m, x):
    out = m.norm(m.a(x))
    out += x
    return F.relu(out, inplace=True)


def two_branches(m, x):
    out = m.a(x)
    out += m.b(x)
    return out.relu()


def reads_twice(m, x):
    y = m.a(x)
    return y.relu(), y


def adds_to_its_input(m, x):
    x += m.a(x)
    return x


def overwrites_input_before_the_sum(m, x):
    y = m.a(x)
    x[:, :2].mul_(2)
    return y + x


def overwrites_a_view(m, x):
    y = m.a(x)
    y[0].zero_()
    return y.relu()


def masks_a_copy_of_the_weights(m, x):
    weight = m.a.weight * 2
    weight[:, :, 1].zero_()
    return F.conv2d(x, weight)


def calls_the_builtin_batch_norm(m, x):
    vectors = m.norm.weight, m.norm.bias, m.norm.running_mean, m.norm.running_var
    return torch.batch_norm(m.a(x), *vectors, False, 0.1, 1e-5, False)


def pads_by_hand(m, x):
    return m.a(F.pad(F.leaky_relu(x, 0.1), (2, 0, 2, 0)))


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (residual_block, ["scale=1 bias=1 residual=1 act=relu"]),
        (two_branches, ["", "residual=1 act=relu"]),
        (lambda m, x: m.a(x) * m.gain + x, ["scale=1 residual=1"]),
        (lambda m, x: m.a(x) * 0.2 - 1, ["scale=1 bias=1"]),
        (lambda m, x: m.a(F.leaky_relu(x, 0.1)) + x, ["in_act=prelu:0.1 residual=1"]),
        (lambda m, x: m.b(F.silu(m.a(x))), ["act=silu", ""]),
        (lambda m, x: m.a((x * 2).relu_()), ["in_act=relu"]),
        (lambda m, x: F.dropout(m.a(x), 0.5, m.training).relu(), ["act=relu"]),
        (lambda m, x: m.a(m.a(x).relu()), ["act=relu", ""]),
        (pads_by_hand, ["in_act=prelu:0.1"]),
        (adds_to_its_input, ["residual=1"]),
        (overwrites_input_before_the_sum, ["residual=1"]),
        (calls_the_builtin_batch_norm, ["scale=1 bias=1"]),
        (lambda m, x: m.a(x) + F.interpolate(x[..., ::2], x.shape[2:]), ["residual=1"]),
        # Not safe, or not the same sum:
        (reads_twice, [""]),
        (overwrites_a_view, [""]),
        (masks_a_copy_of_the_weights, [""]),
        (lambda m, x: m.a(x).half().float().relu(), [""]),
        (lambda m, x: m.a(x.relu_()), [""]),
        (lambda m, x: m.a(x) + x.mean(3, keepdim=True), [""]),
        (lambda m, x: m.a(x) + x.double(), [""]),
        (lambda m, x: torch.add(m.a(x), x, alpha=2), [""]),
        (lambda m, x: 1 - m.a(x), [""]),
        (lambda m, x: torch.max(y := m.a(x), y * m.gain), [""]),  # no PReLU for a slope above 1
        (lambda m, x: (y := m.a(x)) + (y * m.gain).sin() ** 2 / m.gain.clamp(max=10), [""]),
        (lambda m, x: m.a(x) * m.row, [""]),
        (lambda m, x: m.batch_stats(m.a(x)), [""]),
        (lambda m, x: m.a(x.relu() + 1e-9), ["in_shift=1"]),
    ],
)
def test_only_what_is_safe_is_folded(forward, expected):
    parts = {
        "norm": nn.BatchNorm2d(4),
        "batch_stats": nn.BatchNorm2d(4, track_running_stats=False),
        "gain": nn.Parameter(torch.rand(4, 1, 1)),
        "row": nn.Parameter(torch.rand(6)),
    }
    assert folded(network(forward, **parts)) == expected


def test_a_hook_keeps_what_it_sees():
    model = nn.Sequential(conv(), nn.ReLU(), conv(), nn.Tanh())
    seen = []
    model[0].register_forward_hook(lambda _, __, y: seen.append(y))
    assert folded(model) == ["", "in_act=relu act=tanh"]


def test_blocks_are_folded_inside_a_model_with_control_flow():
    block = nn.Sequential(conv(), nn.BatchNorm2d(4), nn.ReLU())
    model = network(lambda m, x, steps: m.block(x) if x.sum() < steps else x, block=block)
    assert folded(model, {"x": torch.zeros(1, 4, 5, 5), "steps": 1}) == ["scale=1 bias=1 act=relu"]


@pytest.mark.parametrize(
    ("layer", "size", "spec"),
    [
        (nn.Conv1d(2, 3, 4, padding="same"), (1, 2, 9), "conv c=2 in=9 k=3 filter=4 pad=1:2"),
        (nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect"), (1, 2, 4, 4), "conv c=2 in=6x6 k=3 filter=3"),
        (
            nn.Conv3d(4, 4, 1, (1, 2, 2), groups=2),
            (2, 4, 3, 4, 5),
            "conv n=2 c=4 in=3x4x5 k=4 stride=1x2x2 groups=2",
        ),
        (
            nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, 2),
            (1, 4, 7),
            "deconv c=4 in=7 k=6 filter=3 stride=2 pad=1 groups=2 out_pad=1",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_geometry(layer, size, spec):
    assert [each.spec for each in convtune.layers(layer, torch.randn(size))] == [f"{spec} layout=nchw bias=1"]


def test_type_and_layout_are_those_that_pytorch_would_use():
    model, x = conv(), torch.randn(1, 4, 5, 5)
    with torch.autocast("cpu", torch.bfloat16):
        (layer,) = convtune.layers(model, x.to(memory_format=torch.channels_last))
    assert layer.spec == "conv c=4 in=5x5 k=4 filter=3 pad=1 dtype=bf16"
    assert convtune.layers(model.double(), x.double()) == []


def test_a_list_of_examples_gives_each_size():
    model = nn.Sequential(conv(nn.Conv1d), conv(nn.Conv1d))
    layers = convtune.layers(
        model, [torch.randn(1, 4, 8), (torch.randn(1, 4, 9),), {"input": torch.randn(1, 4, 8)}]
    )
    assert [(layer.name, layer.spec.split()[2], layer.count) for layer in layers] == [
        ("0", "in=8", 4),
        ("0", "in=9", 2),
    ]


@pytest.mark.parametrize("name", ["test_efficientnet", "test_resnet"])
@pytest.mark.filterwarnings("ignore")
def test_a_real_model_has_the_layers_of_its_onnx_export(name, tmp_path):
    pytest.importorskip("onnx")
    model = pytest.importorskip("timm").create_model(name)
    x = torch.randn(2, 3, 32, 32)
    torch.onnx.export(model.eval(), (x,), tmp_path / "model.onnx", dynamo=False)
    layers = convtune.layers(model.to(memory_format=torch.channels_last), x)
    # The exporter multiplies each batch norm into the weights.
    found = Counter({each.spec.replace(" scale=1", ""): each.count for each in layers})
    flags = tmp_path / "model.onnx", "--layout", "nhwc"
    joined = imported(*flags, "--chains")
    chains = Counter({spec: count for spec, count in joined.items() if spec.startswith("chain")})
    assert chains
    assert found == imported(*flags) + chains


def imported(*arguments):
    command = [sys.executable, "-m", "convtune", "import", *arguments]
    rows = csv.DictReader(subprocess.check_output(command, text=True).splitlines())
    counts = Counter()
    for row in rows:
        op, count, _ = row.pop("op"), row.pop("count"), row.pop("name")
        stages = ["|", stages] if (stages := row.pop("stages", "")) else []
        spec = " ".join([op, *(f"{key}={value}" for key, value in row.items() if value), *stages])
        counts[convtune._core.canonical_spec(spec)] += int(count)
    return counts
