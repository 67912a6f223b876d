"""A layer that gives the moments of its output to the next norm or pooling."""

import torch
from support import STRICT, Written, ops_of, ran, same
from torch import nn
from torch.nn import functional as F

import convtune
from convtune.pytorch import moments
from convtune.pytorch.running import ops, owner


def model_of(forward):
    parts = {"a": nn.Conv2d(16, 32, 1), "b": nn.Conv2d(32, 32, 1), "norm": nn.GroupNorm(8, 32)}
    parts["instance"] = nn.InstanceNorm2d(32)
    for tensor in parts["norm"].parameters():
        nn.init.uniform_(tensor, 0.5, 2)
    nn.init.uniform_(parts["a"].bias, 20, 21)
    return Written(forward, **parts).eval().to(torch.half, memory_format=torch.channels_last)


def image(size, device="cpu"):
    return torch.randn(size, device=device).to(torch.half, memory_format=torch.channels_last)


def test_only_a_large_tensor_is_worth_it(monkeypatch):
    def count():
        layers = convtune.layers(model_of(lambda m, x: m.b(m.norm(m.a(x)))), image((2, 16, 8, 8)))
        return sum(each.spec.endswith("moments=8") for each in layers)

    assert count() == 0
    monkeypatch.setattr(moments, "FEWEST_BYTES", 2 * 2 * 32 * 8 * 8)
    assert count() == 1


@STRICT
def test_the_faster_way_runs_and_both_are_right(rig, monkeypatch, capsys):
    """The second norm has other groups, and must not take the first one's moments."""
    monkeypatch.setattr(moments, "FEWEST_BYTES", 0)
    options = {"variant": None, "db": "own.db"}
    x = image((2, 16, 9, 8), rig.device)
    for handicap_us in (-1e9, 1e9):
        monkeypatch.setattr(owner, "_SMALL_LAUNCH_US", handicap_us)
        model = model_of(lambda m, x: (m.b(m.instance(y := m.a(x))), m.b(F.silu(m.norm(y)))))
        model, ours = rig.pair(model, x, **options)
        assert ("moments  " in capsys.readouterr().err.partition("folded in")[2]) == (handicap_us < 0)
        for each in (x, image((3, 16, 5, 7), rig.device)):
            assert ran(ours, same, ours, model, each, tolerance=2e-2) == {"ours": 3}


def test_a_pooling_with_a_copied_token_reads_the_tensor():
    y = torch.randn(2, 3, 4, 5)
    assert torch.equal(ops.MEANS(y, torch.empty(1), 0), y.mean((2, 3)))


@STRICT
def test_a_pooling_takes_the_means(rig, monkeypatch):
    monkeypatch.setattr(moments, "FEWEST_BYTES", 0)
    x = image((2, 16, 9, 8), rig.device)
    for handicap_us in (1e9, -1e9):
        monkeypatch.setattr(owner, "_SMALL_LAUNCH_US", handicap_us)
        model = model_of(
            lambda m, x: ((y := m.a(x)) * y.mean((2, 3), keepdim=True), y.mean((-1, -2)), y.mean(2))
        )
        model, ours = rig.pair(model, x, variant=None, db="own.db")
        for each in (x, image((3, 16, 5, 7), rig.device)):
            assert ran(ours, same, ours, model, each, tolerance=4e-3) == {"ours": 1}
        assert ops_of(ours, x)["aten::mean"] == (1 if handicap_us < 0 else 3)
        (spoiled := x.clone())[1, 3, 4, 5] = torch.inf
        torch.testing.assert_close(ours(spoiled)[1], model(spoiled)[1], rtol=4e-3, atol=4e-3)
    same(compiled := torch.compile(ours, fullgraph=True), model, x, tolerance=4e-3)
    assert ops_of(compiled, x)["convtune::means"] == 2
