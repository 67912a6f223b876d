"""What `optimize` does to a model, says about it, and refuses."""

import collections
import copy
import functools
import gc
import inspect
import io
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from types import MethodType, SimpleNamespace

import pytest
import torch
from support import STRICT, Block, Written, blocks, conv, graphs, ops_of, ran, same
from torch import nn
from torch.nn import functional as F

import convtune

pytestmark = STRICT


def table(capsys):
    return " ".join(capsys.readouterr().err.split())


def test_the_model_itself_runs_our_kernel_and_is_otherwise_as_it_was(rig, capsys):
    model, other = Block().to(rig.device), Block().to(rig.device).eval()
    model.lock = threading.Lock()  # so it cannot be copied
    other.load_state_dict(model.state_dict())
    x, random_state = torch.ones(2, 4, 5, 6, device=rig.device), torch.get_rng_state()
    assert convtune.optimize(model, x, **rig.options) is model
    printed = table(capsys)
    assert "conv 2x4x5x6 batch_norm residual prelu:0.25 naive convtune: runs 1 of 1 layers" in printed
    assert "Outputs are within" in printed
    assert model.training
    assert torch.equal(random_state, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)
    assert (type(model), type(model.conv)) == (Block, nn.Conv2d)
    assert inspect.signature(model.forward) == inspect.signature(other.forward)
    assert convtune.stats(model) == []

    before = graphs()
    same(model.eval(), other, rig.randn())
    assert not {"aten::convolution", "aten::native_batch_norm", "aten::leaky_relu"} & set(ops_of(model, x))
    assert "aten::convolution" in ops_of(other, x)
    (layer,) = convtune.stats(model)
    assert (layer.model, layer.name, layer.kernels, layer.pytorch) == ("Block", "conv", {"naive": 2}, {})
    assert layer in convtune.stats()
    assert graphs() == before


def test_the_examples_leave_no_state_behind(rig):
    def forward(m, x):
        m.seen.append(x.mean())
        m.last = m.a(x.mul_(2))
        m.norm.running_mean.add_(1)
        return m.last + torch.rand_like(x)

    x = rig.randn()
    given = x.clone()
    ours = rig.optimize(Written(forward, seen=[], norm=nn.BatchNorm2d(4)), given)
    assert (ours.seen, hasattr(ours, "last"), ours.norm.running_mean.any()) == ([], False, False)
    assert torch.equal(given, x)


def test_nor_do_they_in_nested_objects_or_in_the_example(rig):
    def forward(m, given):
        m.state.history[0].add_(1)
        m.state.counts["calls"] += 1
        return m.a(given.x.neg_()) + torch.rand(1, generator=m.generator).item()

    state = SimpleNamespace(history=(torch.zeros(1),), counts=collections.Counter())
    generator, example = torch.Generator(), SimpleNamespace(x=rig.randn().abs())
    seed = generator.get_state()
    rig.optimize(Written(forward, state=state, generator=generator), [(example,)])
    assert (state.history[0], state.counts, example.x.min() >= 0) == (0, {}, True)
    assert torch.equal(generator.get_state(), seed)


def test_a_wrapped_forward_survives_copying_and_optimizing_again(rig):
    model, ours = rig.pair()
    inner = ours.forward
    ours.forward = MethodType(functools.wraps(inner.__func__)(lambda _, x: -inner(x)), ours)
    x = rig.randn()
    same(copy.deepcopy(ours), lambda x: -model(x), x)
    assert ran(rig.optimize(ours), same, ours, lambda x: -model(x), x) == {"ours": 1}


def test_a_copy_after_removing_weight_norm(rig):
    ours = rig.optimize(nn.utils.parametrizations.weight_norm(conv()))
    nn.utils.parametrize.remove_parametrizations(ours, "weight")
    same(copy.deepcopy(ours), ours, rig.randn())


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.body, self.head = conv(), blocks(), nn.ConvTranspose2d(4, 4, 2)

    def forward_features(self, x):
        return self.body(F.relu(self.stem(x)))

    def decode(self, x):
        return F.conv_transpose2d(x, self.head.weight).tanh()

    def forward(self, x):
        return self.forward_features(x).mean((2, 3))


def test_every_method_and_submodule_is_served(rig):
    x = rig.randn()
    model, ours = rig.pair(Backbone(), x, methods={"decode": x, "body.2": x})
    for pick, route in (
        (lambda m: m, {"ours": 3}),
        (lambda m: m.forward, {"ours": 3}),
        (lambda m: m.decode, {"ours": 1}),
        (lambda m: m.body[2], {"ours": 1}),
        (lambda m: m.forward_features, {"ours": 3, "uncaptured": 2}),
        (lambda m: m.body[:1], {"ours": 1, "uncaptured": 1}),
    ):
        assert ran(ours, same, pick(ours), pick(model), x) == route
    assert ran(ours, same, ours.decode, model.decode, x[:1]) == {"ours": 1, "uncaptured": 1}
    assert [layer.name for layer in convtune.layers(model, None, methods={"body.0": x})] == ["body.0.conv"]


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "make", [blocks, lambda: torch.fx.symbolic_trace(nn.Sequential(conv(), nn.ReLU(), conv()))]
)
@pytest.mark.parametrize("twin_of", [copy.deepcopy, saved_and_loaded])
def test_copies_have_weights_of_their_own(rig, make, twin_of):
    model, ours = rig.pair(make())
    twin = twin_of(ours)
    for parameter in ours.parameters():
        parameter.zero_()
    assert ran(twin, same, twin, model, rig.randn()) == {"ours": 2}
    assert convtune.stats(ours) == []


def test_shallow_copies_and_replicas_compute_for_themselves(rig):
    model, ours = rig.pair(conv())
    for twin_of in (copy.copy, lambda m: m._replicate_for_data_parallel()):
        twins = [twin_of(model), twin_of(ours)]
        for twin in twins:
            twin._parameters = {"weight": -model.weight, "bias": model.bias}
        same(*twins, rig.randn())


def test_an_instances_own_forward_is_kept_and_optimizing_again_changes_nothing(rig):
    x, model = rig.randn(), Backbone().to(rig.device).eval()
    model.forward = model.forward_features
    expected = model(x)
    for _ in range(2):
        rig.optimize(model)
        assert convtune.layers(model, x)
        for each in (model, pickle.loads(pickle.dumps(model))):
            assert ran(each, same, each, lambda _: expected, x) == {"ours": 3}


def test_a_dropped_model_is_freed(rig):
    ours = rig.optimize(blocks(), freeze=True)
    ours(rig.randn())
    weight = weakref.ref(ours[0].conv.weight)
    del ours
    gc.collect()
    gc.collect()
    assert weight() is None


def test_the_slower_layer_is_left_to_pytorch(rig, monkeypatch, capsys):
    monkeypatch.setattr("convtune.pytorch.contest.times_us", lambda *_: [2.0, 1.0, 0.5])
    model, ours = rig.pair()
    assert "PyTorch 2.0 1.0 PyTorch is faster" in table(capsys)
    assert ran(ours, same, ours, model, rig.randn()) == {"pytorch": 1}


def test_a_slower_layer_may_still_win_without_the_activation_before_it(rig, monkeypatch, capsys):
    monkeypatch.setattr(
        "convtune.pytorch.contest.times_us", lambda _, use: [3 if use.form.in_act else 1, 2, 2]
    )
    model, ours = rig.pair(Written(lambda m, x: m.a(x.relu()) + x), db="own.db")
    assert "a 2x4x5x6 residual naive 1.0 2.0" in table(capsys)
    assert ran(ours, same, ours, model, rig.randn()) == {"ours": 1}


def test_the_first_model_of_a_process_is_captured_once():
    """Dynamo patches nn.Module when it first runs."""
    script = """
import torch, convtune
convtune.layers(torch.nn.Sequential(torch.nn.Conv2d(4, 4, 3)), torch.randn(2, 4, 5, 6))
print(torch._dynamo.utils.counters["stats"]["unique_graphs"])"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"1\n"


def test_a_wrong_result_is_refused(rig, monkeypatch):
    monkeypatch.setitem(convtune.pytorch.aten.graph._ARITHMETIC, torch.ops.aten.sub, "add")
    model = Written(lambda m, x: m.a(x) - 2)
    with pytest.raises(convtune.Error, match="outputs differ from PyTorch's"):
        rig.optimize(model)
    assert "forward" not in vars(model) | vars(model.a)


def test_a_model_that_magnifies_roundings_is_not_refused(rig, capsys):
    rig.optimize(Written(lambda m, x: (m.a(x) ** 3 * 1e9).sin()))
    assert float(table(capsys).split("within ")[1].split()[0]) > 0.05


def test_a_users_kernel(rig):
    kernel = Path(__file__).resolve().parents[3] / "examples" / "kernel" / "strip.cu"
    x = rig.randn(1, 8, 6, 8).to(memory_format=torch.channels_last)
    model, ours = rig.pair(nn.Conv2d(8, 8, 3, padding=1, groups=8), x, kernel=kernel, variant="user.*")
    same(ours, model, x)
    assert convtune.stats(ours)[0].kernels == {"user.strip": 1}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_model_tuned_through_onnx_leaves_nothing_to_tune(rig, monkeypatch, capsys):
    pytest.importorskip("onnx")
    model, x = (
        nn.Sequential(nn.LeakyReLU(0.1), nn.ConvTranspose1d(4, 6, 4, 2, 1), nn.Tanh()),
        torch.randn(1, 4, 7),
    )
    torch.onnx.export(model, (x,), "model.onnx", dynamo=False)
    options = rig.options | {"db": "onnx.db"}
    convtune.tune("model.onnx", dtype="f16", layout="nchw", **options)
    monkeypatch.setattr(convtune._commands, "tune", lambda *_, **__: pytest.fail("it tunes"))
    x = x.to(rig.device).half()
    model, ours = rig.pair(model.half(), x, **options)
    assert "1 1x4x7 prelu:0.1 tanh naive convtune: runs 1 of 1 layers" in table(capsys)
    same(ours, model, x, tolerance=0.01)


def test_models_of_one_class_keep_their_own_workloads(rig, capsys):
    for length, tuned in ((3, 1), (3, 0), (4, 1)):
        rig.pair(nn.Sequential(nn.Conv1d(1, 1, 1), nn.ReLU()), rig.randn(1, 1, length), db="two.db")
        assert f"two.db: {tuned}." in table(capsys)
    assert len({each.workload for each in convtune.query(db="two.db", workload="Sequential*")}) == 2


def test_bad_input():
    x = torch.randn(2, 4, 5, 6)
    for arguments, options, message in (
        ((Block(), x), {}, "'conv' runs on cpu, not on cuda. Move the model .* device='host'"),
        ((Block(), x), {"device": "cpu"}, "neither 'cuda' nor 'host'"),
        ((Block(), []), {}, "list of examples is empty"),
        ((Block(), x), {"methods": {"decode": x}}, "no method or submodule 'decode'"),
        ((F.relu, x), {}, "Pass a torch.nn.Module"),
        ((torch.compile(Block()), x), {}, "compile the result"),
        ((nn.LazyConv2d(2, 1), x), {}, "lazy parameters"),
    ):
        with pytest.raises(convtune.InputError, match=message):
            convtune.optimize(*arguments, **options)
    with pytest.raises(RuntimeError, match="to have 4 channels"):
        convtune.layers(Block(), x[:, :3])


def test_both_sides_are_timed_on_the_gpu(gpu, monkeypatch, capsys):
    monkeypatch.undo()
    gpu.pair(nn.Conv2d(128, 128, 3).half(), gpu.randn(4, 128, 32, 32).half())
    assert "PyTorch is faster" in table(capsys)  # than a kernel without tensor cores


def test_timing_the_layers_does_not_pile_up_memory(gpu, monkeypatch):
    monkeypatch.undo()
    model = nn.Sequential(*(nn.Conv2d(2, 2, 1, padding=1) for _ in range(12))).cuda()
    x = gpu.randn(2, 2, 4096, 4096)
    torch.cuda.empty_cache(), torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    gpu.optimize(model, x)
    assert torch.cuda.max_memory_reserved() - before < 24 * x.nbytes


@pytest.mark.fills_the_gpu
def test_it_tunes_and_meets_new_sizes_while_pytorchs_cache_holds_the_gpu(gpu):
    def fill_the_cache():
        held, size = [], torch.cuda.mem_get_info()[0]
        while size >= 1 << 21:
            try:
                held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
            except torch.OutOfMemoryError:
                size //= 2

    model, x = nn.Sequential(nn.Conv2d(256, 256, 3), nn.ReLU()).cuda(), gpu.randn(2, 256, 4, 4)
    ours = copy.deepcopy(model)
    fill_the_cache()
    gpu.optimize(ours, x)
    others = [gpu.randn(n, 256, 5, 7) for n in (3, 1)]
    expected = list(map(model, others))  # this also loads PyTorch's kernels, for which there will be no room
    fill_the_cache()
    outputs = list(map(ours, others))
    torch.cuda.empty_cache()
    torch.testing.assert_close(outputs, expected, rtol=1e-3, atol=1e-3)
    assert [each.kernels.total() for each in convtune.stats(ours)] == [2]
