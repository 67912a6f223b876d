"""Which layers are joined into chains, and how those run."""

import copy
import os
import pickle
import subprocess
import sys
from collections import Counter

import pytest
import torch
from support import STRICT, Written, ops_of, ran, same
from torch import nn
from torch.nn import functional

import convtune
from convtune.pytorch.running.chain import ChainUse

LAST = torch.channels_last


def chains_of(model, x, **options):
    model = model.eval().to(memory_format=LAST)
    layers = convtune.layers(model, x.to(memory_format=LAST) if x.dim() == 4 else x, **options)
    return {each.name: each.spec for each in layers if each.spec.startswith("chain")}


def kernels_of(model, call, *args):
    """Returns the variants that one call runs."""

    def counts():
        return sum((each.kernels for each in convtune.stats(model)), Counter())

    before = counts()
    call(*args)
    return sorted((counts() - before).elements())


class InvertedResidual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(8, 16, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU6()),
            *(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.PReLU(16), nn.Conv2d(16, 8, 1)),
        )
        for tensor in (*self.body[1].parameters(), self.body[1].running_var, self.body[4].weight):
            nn.init.uniform_(tensor, 0.5, 2)

    def forward(self, x):
        return x + self.body(x)


def residual_units(model, x):
    x = model.first(x)
    for conv in (model.a, model.b):
        x = conv(functional.leaky_relu(x, 0.1)) + x
    return model.last(x), model.other(x)


def test_a_block_and_a_vocoders_pair_are_chains():
    assert chains_of(InvertedResidual(), torch.randn(2, 8, 5, 6)) == {
        "body.0..body.5": "chain n=2 c=8 in=5x6 | conv k=16 scale=1 bias=1 act=relu6 | "
        "conv k=16 filter=3 pad=1 groups=16 bias=1 act=prelu | conv k=8 bias=1 residual=1"
    }
    assert not chains_of(InvertedResidual(), torch.randn(2, 8, 5, 6), chains=False)
    parts = {name: nn.Conv1d(16, 16, 3, padding=1) for name in ("first", "a", "b", "last", "other")}
    (spec,) = chains_of(Written(residual_units, **parts), torch.randn(2, 16, 9)).values()
    assert [stage.endswith("residual=input") for stage in spec.split(" | ")[1:]] == [False, True, True]


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: (m.b(y := m.a(x)), y),
        lambda m, x: (m.b(y := m.a(x).relu()), y.sum()),
        lambda m, x: m.b(y := m.a(x)).relu() * y,
        lambda m, x: m.b(m.a(x) + x.sin()),
    ],
    ids=["returned", "read", "gate", "residual"],
)
def test_no_tensor_that_is_needed_lies_within_one(forward):
    assert not chains_of(Written(forward), torch.randn(2, 4, 5, 6))


def pooled(model, x):
    y = model.depthwise(model.wide(x).relu())
    return y, y.mean((2, 3))


def normed(model, x):
    y = model.depthwise(model.wide(x).relu()).permute(0, 2, 3, 1)
    return model.linear(model.norm(y))


@STRICT
@pytest.mark.parametrize(
    ("forward", "end"), [(pooled, "moments=8"), (normed, "in_norm=layer in_scale=1 in_shift=1")]
)
def test_one_may_end_in_the_means_or_the_norm_of_a_depthwise_layer(rig, monkeypatch, forward, end):
    """The handle runs even though it fuses nothing, so that its second output and its vectors are tested."""
    monkeypatch.setattr(ChainUse, "fused", ChainUse.handle)
    parts = {"wide": nn.Conv2d(4, 8, 1), "depthwise": nn.Conv2d(8, 8, 3, groups=8)}
    plain = Written(forward, **parts, norm=nn.LayerNorm(8), linear=nn.Linear(8, 8)).eval()
    nn.init.normal_(plain.norm.weight), nn.init.normal_(plain.norm.bias)
    plain = plain.to(rig.device, torch.half, memory_format=LAST)
    x, other = (rig.randn(2, 4, 5, width).to(torch.half, memory_format=LAST) for width in (6, 7))
    *layers, chain = convtune.layers(plain, x)
    assert chain.spec.endswith(end)
    convtune.tune([chain], **rig.options | {"variant": "chain.apart"})

    model = rig.optimize(copy.deepcopy(plain), x, variant=None)
    same(model, plain, other, tolerance=1e-2)
    compiled = torch.compile(model, fullgraph=True)
    for call in (model, compiled):
        same(call, plain, x, tolerance=1e-2)
        assert not ops_of(call, x).keys() & {"aten::mean", "aten::native_layer_norm"}
    assert kernels_of(model, model, x) == ["chain.apart"] * len(layers)
    assert len(kernels_of(model, compiled, x)) == 2  # Inductor keeps the norm


def excited(model, x, keeps_gate=False, act=functional.silu):
    y = model.depthwise(model.wide(x).relu())
    gate = model.excite(act(model.squeeze(functional.adaptive_avg_pool2d(y, 1)))).sigmoid()
    return model.narrow(y * gate), gate if keeps_gate else None


@STRICT
def test_a_gate_takes_the_means_and_gives_its_scales_in_f32(rig, monkeypatch):
    monkeypatch.setattr(ChainUse, "fused", ChainUse.handle)
    parts = {
        "wide": nn.Conv2d(4, 8, 1),
        "depthwise": nn.Conv2d(8, 8, 3, groups=8),
        "narrow": nn.Conv2d(8, 4, 1),
    }
    parts |= {"squeeze": nn.Conv2d(8, 2, 1), "excite": nn.Conv2d(2, 8, 1)}
    nn.init.normal_(parts["excite"].weight, std=8)
    plain = Written(excited, **parts).eval().to(rig.device, torch.half, memory_format=LAST)
    x, other = (rig.randn(n, 4, 5, 6).to(torch.half, memory_format=LAST) for n in (2, 3))

    def in_f32(model, **options):
        return {each.name for each in convtune.layers(model, x, **options) if "dtype=f16" not in each.spec}

    assert in_f32(plain) == {"squeeze", "excite", "squeeze..excite"}
    assert not in_f32(plain, chains=False)
    assert not in_f32(Written(lambda m, x: excited(m, x, keeps_gate=True), **parts))
    assert not in_f32(Written(lambda m, x: excited(m, x, act=torch.nan_to_num), **parts))

    chains = [each for each in convtune.layers(plain, x) if each.spec.startswith("chain")]
    convtune.tune(chains, **rig.options | {"variant": "chain.apart"})
    model = rig.optimize(copy.deepcopy(plain), x, variant=None)
    same(model, plain, other, tolerance=5e-3)
    assert ran(model, same, model, plain, x[:1], tolerance=5e-3) == {"ours": 5, "uncaptured": 5}
    for call in (model, torch.compile(model, fullgraph=True)):
        same(call, plain, x, tolerance=5e-3)
        assert not ops_of(call, x).keys() & {"aten::mean", "aten::_to_copy", "aten::mul"}


@STRICT
@pytest.mark.parametrize(("variant", "dtype"), [("chain.tiled", torch.half), ("chain.cut", torch.float)])
def test_it_runs_as_one_handle_with_live_weights(rig, capsys, variant, dtype):
    plain = InvertedResidual().eval().to(rig.device, dtype, memory_format=LAST)
    x, other = (rig.randn(2, 8, 5, width).to(dtype, memory_format=LAST) for width in (6, 7))
    *layers, chain = convtune.layers(plain, x)
    convtune.tune(layers, **rig.options)
    convtune.tune([chain], **rig.options | {"variant": variant})
    tolerance = 1e-2 if dtype == torch.half else 1e-4

    model = rig.optimize(copy.deepcopy(plain), x, variant=None, freeze=variant == "chain.cut")
    assert "The chain body.0..body.5 fuses its layers " in capsys.readouterr().err
    same(model, plain, x, tolerance=tolerance)
    for each in (model, plain):
        each.body[3].weight.data.mul_(-0.5)
        each.body[1].running_mean.add_(0.25)
    convtune.refresh(model)
    for given in (x, other, x):
        same(model, plain, given, tolerance=tolerance)
    assert kernels_of(model, model, x) == [variant] * 3
    apart = kernels_of(model, model, other)
    assert len(apart) == 3
    assert variant not in apart
    if variant == "chain.cut":
        return

    twin = pickle.loads(pickle.dumps(model))
    assert kernels_of(twin, twin, x) == [variant] * 3
    options = {key: rig.options[key] for key in ("db", "device", "max_candidates")}
    compiled = torch.compile(plain, backend="convtune", options=options, fullgraph=True)
    same(compiled, model, x, tolerance=0)
    assert kernels_of(None, compiled, x).count(variant) == 3
    off = rig.optimize(copy.deepcopy(plain), x, variant=None, chains=False)
    assert kernels_of(off, off, x) == apart


def test_a_compiled_graph_calls_the_layers_of_a_chain_without_gain(rig):
    plain = Written(lambda m, x: m.b(m.a(x).relu())).eval().to(rig.device, memory_format=LAST)
    x = rig.randn().contiguous(memory_format=LAST)
    options = rig.options | {"db": "apart.db"}
    convtune.tune(convtune.layers(plain, x)[-1:], **options | {"variant": "chain.apart"})
    compiled = torch.compile(rig.optimize(plain, x, **options | {"variant": None}), fullgraph=True)
    compiled(x)
    assert ops_of(compiled, x)["convtune::layer"] == 2


@STRICT
def test_a_pinned_layer_keeps_its_chain_apart(rig):
    plain = InvertedResidual().eval().to(rig.device, torch.half, memory_format=LAST)
    x = rig.randn(2, 8, 5, 6).to(torch.half, memory_format=LAST)
    *layers, chain = convtune.layers(plain, x)
    options = rig.options | {"db": "pinned.db"}
    convtune.tune(layers, **options)
    convtune.tune([chain], **options | {"variant": "chain.tiled"})
    command = [sys.executable, "-m", "convtune", "db", "pin", layers[1].spec, "--db", "pinned.db"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    model = rig.optimize(plain, x, db="pinned.db", variant=None)
    assert kernels_of(model, model, x) == [options["variant"]] * len(layers)
