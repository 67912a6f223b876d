"""Activations with parameters and long formulas, before and after a layer, by every way in."""

import pytest
import torch
from support import STRICT, Snake, Written, ops_of, ran, same
from test_folding import imported
from torch import nn

import convtune
from convtune.pytorch.running.unfused import activate

pytestmark = [STRICT, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def chain():
    pairs = [(Snake(3), Snake(4)), (nn.PReLU(4), nn.Mish()), (nn.GELU("tanh"), nn.ELU(0.5))]
    nn.init.uniform_(pairs[1][0].weight, -1, 1)
    layers = [
        (before, nn.Conv1d(c, 4, 3), after) for c, (before, after) in zip((3, 4, 4), pairs, strict=True)
    ]
    return nn.Sequential(*(each for layer in layers for each in layer))


def activations(specs):
    return [" ".join(key for key in spec.split() if "act=" in key) for spec in specs]


EXPECTED = ["in_act=snake act=snake", "in_act=prelu act=mish", "in_act=gelu_tanh act=elu:0.5"]


@pytest.mark.parametrize("compiles", [False, True])
def test_they_run_in_our_kernels_with_their_present_vectors(rig, compiles):
    x = rig.randn(2, 3, 11)
    model, ours = rig.pair(chain(), x)
    assert activations(layer.spec for layer in convtune.layers(model, x)) == EXPECTED
    call = torch.compile(ours) if compiles else ours
    for _ in range(2):
        assert ran(ours, same, call, model, x) == {"ours": 3}
        for each in (model, ours):
            each[0].alpha.data.neg_()
    assert not {"aten::sin", "aten::mish", "aten::elu", "aten::gelu"} & set(ops_of(call, x))


def test_pytorch_computes_the_same_where_it_keeps_a_layer(rig, monkeypatch):
    monkeypatch.setattr("convtune.pytorch.contest.times_us", lambda *_: [2, 1, 1])
    x = rig.randn(2, 3, 11)
    model, ours = rig.pair(chain(), x)
    assert ran(ours, same, ours, model, x) == {"pytorch": 3}


def test_a_layer_that_makes_a_vector_runs_once(rig):
    def gated(m, x):
        return m.b(x) * m.a(x.mean((2, 3), keepdim=True)).sigmoid().view(1, 4, 1, 1)

    x = rig.randn(1, 4, 5, 6)
    model, ours = rig.pair(Written(gated), x)
    assert ran(ours, same, ours, model, x) == {"ours": 2}


def test_pytorchs_snake_is_finite_where_alpha_vanishes_in_f16():
    x, alpha = torch.randn(2, 3, 11).half(), torch.tensor([0, 1e-6, -1e-6])
    torch.testing.assert_close(activate("snake", x, alpha), x)


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_export_has_the_same_layers(tmp_path):
    pytest.importorskip("onnx")
    model, x = chain().eval(), torch.randn(2, 3, 11)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=False)
    assert list(imported(tmp_path / "model.onnx")) == [layer.spec for layer in convtune.layers(model, x)]
