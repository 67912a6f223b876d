"""torch.compile of an optimized model, and with our backend."""

import copy
import subprocess
import sys

import pytest
import torch
from support import STRICT, Block, Written, blocks, calls, conv, graphs, left_to_pytorch, ops_of, ran, same
from torch import nn

import convtune
from convtune.pytorch.running.ops import layer, pack

pytestmark = [STRICT, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

# On the CPU, a graph that holds only our ops needs no C++ compiler, which would take half a minute.


def two_blocks():
    return nn.Sequential(Block(), Block())


@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_keeps_our_kernels_and_their_folds(rig, dynamic):
    model, ours = rig.pair(two_blocks())
    x = rig.randn()
    for _ in range(2):  # the second time from the disk cache
        torch.compiler.reset()
        compiled = torch.compile(ours, fullgraph=True, dynamic=dynamic)
        assert ran(ours, same, compiled, model, x) == {"ours": 2}
        ops = ops_of(compiled, x)
        assert [ops[name] for name in ("convtune::pack", "convtune::layer", "aten::convolution")] == [1, 2, 0]
        for each in (model, ours):
            each[0].conv.weight.data.neg_()
    with torch.compiler.set_stance("fail_on_recompile" if dynamic else "default"):
        same(compiled, model, rig.randn(3, 4, 7, 9))
    assert [each.name for each in convtune.stats(ours)] == ["0.conv", "1.conv"]


def test_a_compiled_layer_runs_no_python_of_ours(rig):
    _, ours = rig.pair(two_blocks())
    compiled, x, called = torch.compile(ours), rig.randn(), set()
    compiled(x), compiled(x)
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    counts = ran(ours, compiled, x)
    sys.setprofile(None)
    assert counts == {"ours": 2}
    assert pack.__code__ in called
    assert layer.__code__ not in called


def test_models_that_were_not_handed_over_stay_pytorchs(rig):
    model, ours = rig.pair(nn.Sequential(nn.Conv1d(4, 4, 3, bias=False)), x := rig.randn(2, 4, 6))
    both = torch.compile(lambda x: (ours(x), model(x)), fullgraph=True)
    torch.testing.assert_close(*both(x), rtol=1e-4, atol=1e-4)
    ops = ops_of(both, x)
    assert (ops["convtune::layer"], ops["aten::convolution"]) == (1, 1)


def test_any_backend_and_any_entry_keeps_our_kernels(rig):
    model, ours = rig.pair(blocks())
    x = rig.randn()
    for pick in (
        lambda m: m,
        lambda m: m.forward,
        lambda m: m[0],
        lambda m: nn.Sequential(m),
        lambda m: m[2].conv,
    ):
        compiled = torch.compile(pick(ours), backend="aot_eager")
        same(compiled, pick(model), x)
        assert "aten::convolution" not in ops_of(compiled, x)


def test_like_blocks_share_a_graph(rig):
    model, ours = rig.pair(nn.Sequential(*(Block() for _ in range(10))))
    before = graphs()
    x = rig.randn()
    for block, plain in zip(ours, model, strict=True):
        same(torch.compile(block, backend="eager", fullgraph=True), plain, x)
    assert graphs() == before + 1


def test_many_models_of_one_class_do_not_share_dynamos_limit(rig):
    model, ours = rig.pair()
    with torch._dynamo.config.patch(recompile_limit=2):
        for twin in [copy.deepcopy(ours) for _ in range(3)]:
            same(torch.compile(twin, backend="eager", fullgraph=True), model, rig.randn())
            assert calls(twin)["ours"] == 1


def test_weights_of_another_type_are_never_misread(rig):
    _, ours = rig.pair(nn.Sequential(conv(), nn.Sequential(conv())))
    compiled, x = torch.compile(ours, fullgraph=True), rig.randn()
    compiled(x), compiled(x)
    ours[1].half()
    with pytest.raises(RuntimeError, match=r"has changed its type|should be the same"):
        compiled(x)


def test_layouts_that_only_the_compiled_model_has_are_tuned(rig):
    def forward(m, x):
        return m.a(x.contiguous(memory_format=torch.channels_last) if m.turns else x)

    model, ours = rig.pair(Written(forward, turns=False), db="own.db")
    ours.turns, x = True, rig.randn()
    compiled = torch.compile(ours, fullgraph=True)
    torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
    assert ran(ours, compiled, x) == {"ours": 1}


def test_a_graph_break_in_a_loop(rig):
    model, ours = rig.pair(nn.Sequential(Block(), Written(lambda m, x: x if x.sum() > -1e9 else -x), conv()))
    compiled, x = torch.compile(ours, backend="aot_eager"), rig.randn()
    same(compiled, model, x)
    assert ran(ours, compiled, x)["ours"] == 2


def test_inductor_keeps_the_layers_that_it_runs_faster(rig, monkeypatch):
    monkeypatch.setattr("convtune.pytorch.contest.times_us", lambda _, use: [2, 3, 3 if use.form.act else 1])
    network = nn.Sequential(nn.Conv1d(4, 4, 3), nn.ReLU(), nn.Conv1d(4, 4, 1, bias=False))
    model, ours = rig.pair(network, x := rig.randn(2, 4, 6))
    assert ran(ours, ours, x) == {"ours": 2}
    compiled = torch.compile(ours, fullgraph=True)
    for _ in range(2):
        assert ran(ours, same, compiled, model, x) == {"ours": 1, "pytorch": 1}
    assert convtune.stats(ours)[1].pytorch == {"PyTorch is faster": 2}


def test_a_layer_with_a_batch_norm_need_not_beat_the_bare_convolution(rig, monkeypatch):
    monkeypatch.setattr("convtune.pytorch.contest.times_us", lambda *_: [2, 3, 1])
    model, ours = rig.pair(nn.Sequential(Block(), nn.Softmax(1)))
    assert ran(ours, same, torch.compile(ours, fullgraph=True), model, rig.randn()) == {"ours": 1}


def test_the_users_own_pass_still_runs(rig):
    seen = []
    with torch._inductor.config.patch(joint_custom_pre_pass=lambda graph: seen.append(graph)):
        model, ours = rig.pair()
        assert ran(ours, same, torch.compile(ours), model, rig.randn()) == {"ours": 1}
    assert len(seen) == 1


def backend_calls():
    return sum(each.kernels.total() for each in convtune.stats() if each.model == "torch.compile")


def test_the_backend_needs_no_example(rig):
    model = two_blocks().to(rig.device).eval()
    compiled = torch.compile(model, backend="convtune", options=rig.options | {"db": "new.db"})
    before = backend_calls()
    for size in ((2, 4, 5, 6), (3, 4, 7, 7), (4, 4, 3, 9)):
        same(compiled, model, rig.randn(*size))
        model[0].conv.weight.data.neg_()
    assert backend_calls() - before == 6
    assert len(convtune.query(db="new.db")) == 1


def test_the_backend_needs_no_import(rig):
    program = f"""
import torch
model = torch.nn.Sequential(torch.nn.Conv1d(1, 1, 2), torch.nn.ReLU()).to("{rig.device}")
x = torch.randn(1, 1, 5, device="{rig.device}")
options = {rig.options | {"db": "own.db", "verbose": False}!r}
with torch.no_grad():
    y = torch.compile(model, backend="convtune", options=options)(x)
    torch.testing.assert_close(y, model(x), rtol=0.01, atol=0.01)
import convtune
print([(each.name, each.kernels.total() + each.pytorch.total()) for each in convtune.stats()])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[('0', 1)]\n"


def test_the_backend_leaves_the_gradients_of_a_lower_call_to_pytorch(rig):
    weight, x = rig.randn(4, 4, 3).requires_grad_(), rig.randn(2, 4, 6)

    def model(x):
        return torch.convolution(x, weight, None, [1], [0], [1], False, [0], 1)

    compiled = torch.compile(model, backend="convtune", options=rig.options)
    with torch.enable_grad(), left_to_pytorch("not those of a plain conv2d"):
        same(*(lambda m=m: torch.autograd.grad(m(x), weight, x[..., :4]) for m in (compiled, model)))


@pytest.mark.parametrize("freeze", [False, True])
def test_reduce_overhead_of_a_copy(gpu, freeze):
    model, ours = gpu.pair(blocks(), freeze=freeze)
    ours = copy.deepcopy(ours)
    compiled = torch.compile(ours, mode="reduce-overhead", fullgraph=True)
    for size in ((2, 4, 5, 6), (3, 4, 9, 9)):
        for _ in range(4):
            same(compiled, model, x := gpu.randn(*size))
    assert ran(ours, compiled, x) == {}  # it is replayed
    assert set(+calls(ours)) == {"ours"}
    for each in (model, ours):
        each[0].conv.weight.data.neg_()
    if freeze:
        convtune.refresh(ours)
    same(compiled, model, x)


def test_inductors_freezing_and_autocast(gpu):
    x = gpu.randn().to(memory_format=torch.channels_last)
    with torch.autocast("cuda"), torch._inductor.config.patch(freezing=True):
        model, ours = gpu.pair(nn.Sequential(conv(), nn.SELU(), blocks()), x)
        assert ran(ours, same, torch.compile(ours), model, x, tolerance=0.02) == {"ours": 3}
