"""Layouts and split GLUs, which the time of a whole run chooses; and batches after an example of one."""

import copy
import pickle

import pytest
import torch
from support import STRICT, Written, graphs, ops_of, ran, same
from torch import nn
from torch.nn import functional as F

import convtune
from convtune.pytorch import contest
from convtune.pytorch.optimizing import strategy
from convtune.pytorch.optimizing.examples import Runner
from convtune.pytorch.optimizing.survey import survey
from convtune.pytorch.running.owner import Owner, Strategy


@pytest.fixture
def favour(rig, monkeypatch):
    """Makes one Strategy the fastest."""
    monkeypatch.setattr(strategy, "can_be_timed", lambda _: True)

    def set_times(winner):
        def whole_run_us(run, _):
            run()
            return 1.0 if run.__self__.model._convtune.owner.strategy == winner else 2.0

        monkeypatch.setattr(contest, "whole_run_us", whole_run_us)

    return set_times


def separable():
    return nn.Sequential(
        nn.Conv2d(4, 8, 1), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 4, 1)
    )


@STRICT
def test_the_fastest_layout_runs(rig, favour, capsys, tmp_path):
    for moves, chosen in (("all", "channels last between all layers"), ("none", "PyTorch's formats")):
        favour(Strategy(moves))
        model, ours = rig.pair(separable(), db=tmp_path / "own.db")
        printed = capsys.readouterr().err
        assert f"Chosen, at 1 µs a run: {chosen}." in printed
        assert printed.count("Tried, at 2 µs") == 2
        forms = []
        ours._convtune.owner.watch = lambda use, _: forms.append(use.form)  # noqa: B023
        assert ran(ours, same, ours, model, rig.randn(3, 4, 7, 5)) == {"ours": 4}
        assert [form.writes_last() for form in forms] == [moves == "all"] * 3 + [False]
    assert "Newly tuned into" in printed
    assert printed.rpartition("own.db: ")[2].startswith("0.")
    ours._convtune.owner.watch = None
    assert pickle.loads(pickle.dumps(ours))._convtune.owner.strategy == Strategy("none")


def test_a_strategy_that_was_never_tuned_starts_no_tuning(rig, favour, capsys, tmp_path):
    favour(Strategy("all"))
    model, x = nn.Sequential(*separable()[1:3]).to(rig.device), rig.randn(2, 8, 3, 3)
    convtune.tune(convtune.layers(model, x), **rig.options | {"db": tmp_path / "own.db"})
    rig.optimize(model, x, db=tmp_path / "own.db")
    assert "Chosen" not in capsys.readouterr().err


def geglu(m, x):
    value, gate = m.a(x).chunk(2, dim=1)
    return value * F.silu(gate)


def wavenet(m, x):
    y = m.a(x)
    return torch.tanh(y[:, :4]) * torch.sigmoid(y[:, 4:])


def with_a_third_reader(m, x):
    value, gate = (y := m.a(x)).chunk(2, dim=1)
    return value * gate, y


def with_a_half_returned(m, x):
    value, gate = m.a(x).chunk(2, dim=1)
    return value * gate, value


@pytest.mark.parametrize(
    ("forward", "groups", "acts"),
    [
        (lambda m, x: F.glu(m.a(x), dim=1), 1, {None, "sigmoid"}),
        (geglu, 4, {None, "silu"}),
        (wavenet, 1, {"tanh", "sigmoid"}),
        (lambda m, x: F.glu(m.a(x), dim=3), 1, None),
        (lambda m, x: sum(m.a(x).chunk(2, dim=1)), 1, None),
        (with_a_third_reader, 1, None),
        (with_a_half_returned, 1, None),
    ],
)
@torch.no_grad()
def test_what_splits(forward, groups, acts):
    model, x = (
        Written(forward, a=nn.Conv2d(4, 8, 3, padding=1, groups=groups)).eval(),
        torch.randn(2, 4, 5, 6),
    )
    expected, owner = model(x), Owner("", {})
    owner.strategy = Strategy(splits_glu=True)
    forms = [use.form for use in survey(Runner(model, x, None), owner)]
    assert ({form.act for form in forms}, sum(form.gate for form in forms)) == (acts or {None}, bool(acts))
    torch.testing.assert_close(model(x), expected, check_stride=True)


@STRICT
def test_a_split_glu_runs_and_follows_its_weights(rig, favour):
    favour(Strategy(splits_glu=True))
    model, ours = rig.pair(Written(lambda m, x: F.glu(m.a(x), dim=1), a=nn.Conv2d(4, 8, 3, padding=1)))
    for each in (model, ours):
        each.a.weight.data.neg_()
    x = rig.randn(3, 4, 6, 7)
    assert ran(ours, same, ours, model, x) == {"ours": 2}
    assert not {"aten::glu", "aten::mul", "aten::sigmoid"} & set(ops_of(ours, x))
    assert ran(ours, same, torch.compile(ours, fullgraph=True), model, x) == {"ours": 2}


def test_a_gpu_times_the_whole_run(gpu):
    x = torch.empty(1 << 26, device="cuda")
    once, thrice = (contest.whole_run_us(lambda n=n: [x.zero_() for _ in range(n)], x.device) for n in (1, 3))
    assert 0 < once < thrice


@STRICT
def test_an_example_of_one_item_serves_larger_batches(rig):
    def sequences(items, length):
        return rig.randn(items, length, 4).transpose(1, 2)

    model, ours = rig.pair(nn.Sequential(nn.Conv1d(4, 4, 3), nn.ReLU()), sequences(1, 6))
    captured = graphs()
    for items in (5, 1, 2):
        assert ran(ours, same, ours, model, sequences(items, 7)) == {"ours": 1}
    assert graphs() == captured
    twin = copy.deepcopy(ours)
    for items in (3, 1, 2):
        assert ran(twin, same, twin, model, sequences(items, 7)) == {"ours": 1}


def test_the_larger_batch_leaves_no_trace_and_its_own_layers_are_listed():
    def forward(m, x):
        if len(x) > 1:
            m.state.resize_(len(x) * 4).fill_(7)
        return m.a(x.view(-1, 4, 3, 3))

    model = Written(forward).eval()
    model.register_buffer("state", torch.ones(4))
    convtune.layers(model, torch.randn(1, 36))
    assert model.state.tolist() == [1] * 4
    model = Written(lambda m, x: m.a(y := x.view(-1, 4, 3, 3)) + y.mean((2, 3), keepdim=True)).eval()
    layers = convtune.layers(model, torch.randn(1, 36))
    assert [("n=2" in each.spec, "residual" in each.spec) for each in layers] == [
        (False, False),
        (True, True),
    ]


@STRICT
def test_a_model_for_one_item_alone_is_optimized_all_the_same(rig, capsys):
    model, ours = rig.pair(Written(lambda m, x: m.a(x).view(4, 5, 6)), rig.randn(1, 4, 5, 6))
    assert "No graph covers" not in capsys.readouterr().err
    assert ran(ours, same, ours, model, rig.randn(1, 4, 5, 6)) == {"ours": 1}
