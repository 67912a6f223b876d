"""Calls of all kinds give PyTorch's results and strides, on our kernels."""

import contextlib
import functools
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import STRICT, Block, Written, blocks, conv, graphs, left_to_pytorch, ops_of, ran, same
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import convtune

pytestmark = STRICT
FUSED, UNFUSED = {"ours": 1}, {"ours": 1, "uncaptured": 1}


def test_other_sizes_wait_for_no_capture_and_no_compile(rig, tmp_path, monkeypatch):
    model, ours = rig.pair(db="own.db")  # in the shared one, other tests' sizes may be nearer
    same(ours, model, rig.randn(1, 4, 3, 3))  # the host device builds a Plan when it loads it
    monkeypatch.setenv("CONVTUNE_CACHE_DIR", str(tmp_path / "cache"))
    before = graphs()
    for size, route in (((3, 4, 7, 2), FUSED), ((2, 4, 9, 9), FUSED), ((1, 4, 1, 1), UNFUSED)):
        assert ran(ours, same, ours, model, rig.randn(*size)) == route
    assert graphs() == before
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("tuned", [7, 8])
def test_one_sided_padding_serves_all_sizes(rig, tuned):
    network = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(4, 4, 3, 2))
    model, ours = rig.pair(network, rig.randn(1, 4, tuned, tuned), db="own.db")
    for size in ((7, 7), (8, 8), (9, 12), (12, 9)):
        x = rig.randn(1, 4, *size)
        same(ours, model, x)
        assert not {"aten::convolution", "aten::constant_pad_nd"} & set(ops_of(ours, x))


def test_views_are_copied_where_a_kernel_could_not_read_them(rig):
    model, ours = rig.pair()
    for x in (
        rig.randn(241)[1:].view(2, 4, 5, 6),
        rig.randn(2, 4, 5, 12)[..., ::2],
        rig.randn(1, 4, 5, 6).expand(2, -1, -1, -1),
    ):
        assert ran(ours, same, ours, model, x)["ours"] == 1


def resampled(m, x):
    """Below 16 channels on a GPU, Dynamo expects the wrong strides of this and captures nothing."""
    wide = F.interpolate(torch.cat([m.a(x)] * 4, 1), x.shape[2:], mode="bilinear")
    return m.b(wide[:, :4]).permute(0, 2, 3, 1).view(-1)


def over_tokens(m, tokens):
    x = tokens.transpose(1, 3)
    return (x + m.a(x)).relu().transpose(1, 3).view(-1, 4)


@pytest.mark.parametrize(
    ("forward", "example"),
    [
        (over_tokens, lambda rig: (rig.randn(2, 6, 5, 4),)),
        (lambda m, x: m.b(m.a(x)), lambda rig: (rig.randn(5, 6, 4).permute(2, 0, 1)[None],)),
        (
            lambda m, x, tokens: m.b((tokens.mT.reshape(x.shape) + m.a(x)) / 2),
            lambda rig: (rig.randn(1, 4, 5, 6), rig.randn(1, 30, 4)),
        ),
        (resampled, lambda rig: (rig.randn().to(memory_format=torch.channels_last),)),
    ],
)
def test_outputs_have_pytorchs_strides(rig, forward, example):
    model, ours = rig.pair(Written(forward), example(rig))
    assert set(ran(ours, same, ours, model, *example(rig))) == {"ours"}


def test_a_graph_with_other_strides_than_eager_pytorchs_is_not_used(rig, monkeypatch, capsys):
    monkeypatch.setattr("convtune.pytorch.strides.like_eager", contextlib.nullcontext)
    network = Written(
        lambda m, x: m.b(F.group_norm(x.mT.reshape(1, 4, 5, 6) / 2, 2) + x.mT.reshape(1, 4, 5, 6))
    )
    model, ours = rig.pair(network, x := rig.randn(1, 30, 4))
    assert "PyTorch traces view with strides (120, 1, 24, 4)" in capsys.readouterr().err
    assert ran(ours, same, ours, model, x) == UNFUSED


def test_the_rest_of_a_graph_runs_pytorchs_eager_ops(rig):
    def forward(m, x):
        y = F.interpolate(F.dropout(m.a(x), 0.5, m.training), scale_factor=2, mode="bilinear")
        return F.linear(y.mT, m.b.weight.view(-1, 12)[:, :10])

    model, ours = rig.pair(Written(forward))
    x = rig.randn()
    assert ran(ours, same, ours, model, x) == FUSED
    ops = ops_of(ours, x)
    assert (ops["aten::upsample_bilinear2d"], ops["aten::linear"], ops["aten::arange"]) == (1, 1, 0)


def branches(m, x):
    return x if x.sum() > -1e9 else -x


def test_a_graph_break_costs_only_the_folds_beside_it(rig, capsys):
    network = nn.Sequential(
        Block(), Written(branches), conv(), nn.ReLU(), nn.Sequential(Block(), Written(branches))
    )
    model, ours = rig.pair(network)
    assert "No graph covers model.forward" in capsys.readouterr().err
    assert ran(ours, same, ours, model, x := rig.randn()) == {"ours": 3, "uncaptured": 1}
    assert not {"aten::convolution", "aten::batch_norm"} & set(ops_of(ours, x))


@pytest.mark.parametrize(
    ("layer", "size"),
    [
        (lambda: nn.Conv1d(4, 2, 4, padding="same"), (2, 4, 7)),
        (lambda: nn.Conv2d(4, 4, 3, padding=1), (4, 5, 6)),
        (lambda: nn.ConvTranspose3d(4, 2, 2, 2, output_padding=1, groups=2), (1, 4, 2, 3, 2)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_each_way_of_calling_a_convolution_without_a_graph(rig, layer, size):
    model, ours = rig.pair(nn.Sequential(Written(branches), layer()), rig.randn(*size))
    assert ran(ours, same, ours, model, rig.randn(*size)) == UNFUSED


def test_sizes_whose_symbols_grow_too_long_are_captured_as_numbers(rig, monkeypatch):
    monkeypatch.setattr("convtune.pytorch.capture._LONGEST_GUARD", 0)
    model, ours = rig.pair(nn.Sequential(Written(lambda m, x: x if x.shape[-1] % 2 == 0 else -x), Block()))
    assert ran(ours, same, ours, model, rig.randn()) == FUSED
    assert ran(ours, same, ours, model, rig.randn(2, 4, 5, 8)) == UNFUSED


def test_parts_are_captured_below_a_module_whose_forward_is_never_called(rig):
    inner = Written(None, block=Block())
    model, ours = rig.pair(Written(lambda m, x: m.inner.block(branches(m, x)), inner=inner))
    assert ran(ours, same, ours, model, rig.randn()) == FUSED


def test_padding_that_depends_on_the_size(rig):
    def forward(m, x):
        return F.conv2d(x, m.a.weight, m.a.bias, padding=x.shape[-1] // 4)

    model, ours = rig.pair(Written(forward))
    assert ran(ours, same, ours, model, rig.randn(2, 4, 5, 7))["ours"] == 1


class Tagged(torch.Tensor):
    pass


class HasItsOwnConvolution(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.conv2d:
            args = (args[0] * 2, *args[1:])
        return super().__torch_function__(func, types, args, kwargs)


@pytest.mark.parametrize("kind", [Tagged, HasItsOwnConvolution])
def test_tensor_subclasses(rig, kind):
    model, ours = rig.pair()
    x = rig.randn().as_subclass(kind)
    assert type(ours(x)) is kind
    assert ran(ours, same, ours, model, x) == UNFUSED


def test_hooks(rig):
    model, x = (
        Written(lambda m, x: m.b(m.a(x).relu()) + m.seen["a"], seen={}).to(rig.device).eval(),
        rig.randn(),
    )
    model.a.register_forward_hook(lambda _, __, y: model.seen.update(a=y))
    expected = model(x)
    model(rig.randn())
    torch.testing.assert_close(rig.optimize(model)(x), expected, rtol=1e-4, atol=1e-4)

    model, ours = rig.pair()
    with contextlib.ExitStack() as hooks:
        for each in (model, ours):
            hooks.enter_context(each.conv.register_forward_hook(lambda _, __, y: y.flip(0)))
        assert ran(ours, same, ours, model, x)["ours"] == 1
    assert ran(ours, same, ours, model, x) == FUSED


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.train(),
        lambda m: setattr(m.act, "negative_slope", 0.5),
        lambda m: setattr(m.norm, "eps", 0.5),
        lambda m: setattr(m, "act", nn.Tanh()),
        lambda m: setattr(m.norm, "forward", lambda x: -x),
    ],
)
def test_a_changed_model_keeps_our_kernels(rig, change):
    model, ours = rig.pair()
    change(model)
    change(ours)
    assert ran(ours, same, ours, model, rig.randn())["ours"] == 1
    torch.testing.assert_close(ours.state_dict(), model.state_dict())


def with_a_closure():
    factor = 1.0

    def double(_):
        nonlocal factor
        factor = 2.0

    return Written(lambda m, x: m.a(x) * factor, change=double)


class Negated(nn.BatchNorm2d):
    def forward(self, x):
        return -super().forward(x)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m[3].change(None),
        lambda m: setattr(m[2].norm, "__class__", Negated),
        lambda m: setattr(m[2].conv, "padding_mode", "reflect"),
        lambda m: m[2].conv.register_forward_pre_hook(lambda _, x: -x[0]),
        lambda m: m[2].to(memory_format=torch.channels_last).norm.train(),
    ],
)
def test_a_change_below_modules_whose_guards_dynamo_skips(rig, change):
    def network():
        torch.manual_seed(0)
        first = Written(lambda m, x: m.b(x))  # the first of each class is always guarded
        return nn.Sequential(Block(), first, Block(), with_a_closure()).to(rig.device).eval()

    model, ours, x = network(), rig.optimize(network()), rig.randn()
    same(ours, model, x)
    change(model), change(ours)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the other memory format has no kernel
        same(ours, model, x)


@pytest.mark.parametrize("compiled", [False, True])
def test_dynamo_may_skip_the_guards_of_all_but_the_first_block(rig, compiled):
    ours = rig.optimize(nn.Sequential(*(Block() for _ in range(3))))
    code = ours._convtune.captures["forward"]._function.__code__
    if compiled:
        outer = Written(lambda m, x: m.ours(x), ours=ours)
        torch.compile(outer, backend="eager", fullgraph=True)(rig.randn())
        code = Written.forward.__code__
    (entry,) = torch._C._dynamo.eval_frame._debug_get_cache_entry_list(code)

    def skipped(guards):
        if guards.is_tag_safe_root():
            is_block = guards.get_type_of_guarded_value() is Block
            return [not guards.is_recursive_dict_tag_matching_disabled()] * is_block
        is_dict = hasattr(guards, "get_key_value_managers")
        pairs = guards.get_key_value_managers().values() if is_dict else [guards.get_child_managers()]
        return [each for pair in pairs for child in pair if child for each in skipped(child)]

    assert skipped(entry.guard_manager.root) == [True, True]


def test_a_patched_class_and_a_cached_function_count(rig, monkeypatch):
    noise = functools.cache(lambda: rig.randn())
    model, ours = rig.pair(Written(lambda m, x: m.block(x) + noise(), block=Block()))
    same(ours, model, rig.randn())
    monkeypatch.setattr(nn.Conv2d, "_conv_forward", lambda _, x, w, b: F.conv2d(x.flip(-1), w, b, padding=1))
    same(ours, model, rig.randn())


def test_a_frozen_backbones_view_can_be_written_under_autograd(rig):
    ours = rig.optimize(Written(lambda m, x: m.a(x).flatten(1)).requires_grad_(False))
    with torch.enable_grad():
        y = ours(rig.randn())
        y += (shift := torch.zeros_like(y, requires_grad=True))
        y.sum().backward()
    assert shift.grad.eq(1).all()


def test_a_model_that_counts_its_calls_stops_being_captured(rig):
    def forward(m, x):
        m.count += 1
        return m.a(x) if m.count % 100 else m.b(x)

    model, ours = rig.pair(Written(forward, count=0))
    assert ours.count == 0
    before = graphs()
    with pytest.warns(RuntimeWarning, match="the model has changed before each of three calls"):
        [same(ours, model, rig.randn()) for _ in range(8)]
    assert (ours.count, graphs() - before <= 2) == (8, True)


def test_calls_unlike_the_examples(rig):
    x = rig.randn()
    model, ours = rig.pair(example=[x, {"x": x, "skip": x}], cache="hot")  # apart from other tests' layers
    same(ours, model, x=x, activate=True)
    same(ours, model, x, activate=False)
    same(ours, model, x, rig.randn(4, 1, 1))
    with torch.inference_mode():
        assert ran(ours, same, ours, model, rig.randn()) == FUSED
    with left_to_pytorch("empty"):
        same(ours, model, x[:0])
    with left_to_pytorch("no tuned kernel serves its input"):
        same(ours, model, x.to(memory_format=torch.channels_last))
    with left_to_pytorch("no kernels for torch.float64"):
        same(ours.double(), model.double(), x.double())
    assert list(convtune.stats(ours)[0].pytorch.values()) == [1, 1, 1]


@pytest.mark.parametrize("spoil", [lambda x: x.half(), lambda x: x[:, :3], lambda x: x[None]])
def test_what_pytorch_refuses_is_refused(rig, spoil):
    model, ours = rig.pair()
    for each in (model, ours):
        with pytest.raises(RuntimeError, match=r"type|channels|Expected 3D"):
            each(spoil(rig.randn()))


def test_a_singular_matrix_still_raises(rig):
    matrix = torch.eye(6, device=rig.device)
    ours = rig.optimize(Written(lambda m, x, a: m.a(x) @ torch.linalg.inv(a)), (rig.randn(), matrix))
    with pytest.raises(RuntimeError, match="singular"):
        ours(rig.randn(), 0 * matrix)


def test_a_missing_database_is_named(rig, tmp_path):
    model, ours = rig.pair(db="moved.db")
    (tmp_path / "moved.db").rename(tmp_path / "elsewhere.db")
    with left_to_pytorch("moved.db, is missing"):
        same(ours, model, rig.randn(3, 4, 9, 9))


def test_autocast_and_channels_last(rig):
    x = rig.randn().to(memory_format=torch.channels_last)
    skip = x.bfloat16()
    with torch.autocast(rig.device, torch.bfloat16):
        model, ours = rig.pair(example=(x, skip))
        assert ran(ours, same, ours, model, x, skip, tolerance=0.05) == FUSED
        assert ran(ours, same, ours.conv, model.conv, x, tolerance=0.05) == UNFUSED


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracers_and_transforms_see_pytorchs_ops(rig):
    model, ours = rig.pair()
    x = rig.randn()
    for strict in (False, True):
        exported = torch.export.export(ours, (x,), strict=strict).module()
        assert "conv2d" in exported.code
        same(exported, model, x)
    same(torch.fx.experimental.proxy_tensor.make_fx(ours)(x), model, rig.randn())
    same(torch.jit.trace(ours, x, check_trace=False), model, rig.randn())
    same(torch.vmap(ours), torch.vmap(model), x[None])
    same(lambda: torch.func.jvp(ours.conv, (x,), (x,)), lambda: torch.func.jvp(model.conv, (x,), (x,)))
    with FlopCounterMode(display=False) as counter:
        ours(x)
    assert counter.get_total_flops() == 2 * 240 * 36
    assert convtune.stats(ours)[0].kernels == {}


def test_threads(rig):
    model, ours = rig.pair(blocks())
    inputs = [rig.randn(1 + i % 2, 4, 5, 3 + i % 5) for i in range(40)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            outputs = list(pool.map(torch.no_grad()(ours), inputs))
    finally:
        sys.setswitchinterval(interval)
    torch.testing.assert_close(outputs, list(map(model, inputs)), rtol=1e-4, atol=1e-4)


def test_a_new_size_during_a_capture_is_left_to_pytorch(gpu):
    model, ours = gpu.pair()
    x, graph = gpu.randn(5, 4, 3, 8), torch.cuda.CUDAGraph()
    expected = model(x)
    with left_to_pytorch("during a capture"), torch.cuda.graph(graph):
        y = ours(x)
    graph.replay()
    torch.testing.assert_close(y, expected)
    assert ran(ours, same, ours, model, x) == FUSED


def test_it_runs_on_the_current_stream(gpu):
    model, ours = gpu.pair()
    x = gpu.randn()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # a kernel on any other stream would read the old input
        same(ours, model, x.mul_(3))


def test_tf32_is_used_only_where_it_is_allowed(gpu):
    x = gpu.randn(1, 32, 8, 8)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        model, ours = gpu.pair(nn.Conv2d(32, 32, 3), x, variant="igemm.tiled")
        assert "dtype=tf32" in convtune.layers(model, x)[0].spec
        same(ours, model, x, tolerance=0.01)
    with left_to_pytorch("no tuned kernel"):
        same(ours, model, x)


@STRICT
def test_a_convolution_in_a_branch_runs_our_kernel_and_the_table_says_why_uncaptured(rig, capsys):
    model, ours = rig.pair(
        Written(lambda m, x: m.b(torch.cond(x.sum() > 0, lambda y: m.a(y), lambda y: -y, (x,)))),
        x := rig.randn().abs(),
    )
    assert "No graph covers model.forward: a convolution lies in a branch" in capsys.readouterr().err
    assert ran(ours, same, ours, model, x)["ours"] == 2
