"""Optimized models against PyTorch's own results, on the host device and on a GPU."""

import copy
import inspect
import pickle
import threading

import pytest

import convtune

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
prune = pytest.importorskip("torch.nn.utils.prune")
Contest = pytest.importorskip("convtune.pytorch.contest").Contest

# A layer that is left to PyTorch warns, so a test that expects no warning has run our kernels.
pytestmark = pytest.mark.filterwarnings("error:convtune")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.act = nn.LeakyReLU(0.25, inplace=True)
        for tensor in (self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var):
            nn.init.uniform_(tensor, 0.5, 2)

    def forward(self, x, skip=None, *, activate=True):
        out = self.norm(self.conv(x))
        out += x if skip is None else skip
        return self.act(out) if activate else out


class Upsampler(nn.Module):
    def __init__(self, weight_norm):
        super().__init__()
        self.up = weight_norm(nn.ConvTranspose1d(4, 6, 4, 2, 1, groups=2))
        self.norm = nn.BatchNorm1d(6)
        self.act = nn.PReLU(6)
        for tensor in (self.norm.running_var, self.act.weight):
            nn.init.uniform_(tensor, 0.1, 2)

    def forward(self, x):
        return self.act(self.norm(self.up(F.leaky_relu(x, 0.1))))


class Rig:
    def __init__(self, device, db):
        self.device = "cpu" if device == "host" else device
        self.options = {"device": device, "db": db, "variant": "naive", "max_candidates": 1}

    def randn(self, *size):
        return torch.randn(size or (2, 4, 5, 6), device=self.device)

    def pair(self, model=None, example=None, **options):
        """Returns the model on the device, and its optimized copy."""
        model = (Block() if model is None else model).to(self.device).eval()
        return model, convtune.optimize(
            model, self.randn() if example is None else example, **self.options | options
        )


@pytest.fixture(scope="session")
def db(tmp_path_factory):
    return tmp_path_factory.mktemp("pytorch") / "shared.db"


@pytest.fixture
def rig(device, db, monkeypatch):
    """The plain kernel would lose to PyTorch's, so it is not timed."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU that PyTorch can use")
    monkeypatch.setattr(Contest, "times_us", lambda *_: [])
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield Rig(device, db)


@pytest.fixture
def gpu(rig):
    if rig.device != "cuda":
        pytest.skip("needs a GPU")
    return rig


def same(ours, model, *args, tolerance=1e-4, **kwargs):
    got, expected = ours(*args, **kwargs), model(*args, **kwargs)
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, check_stride=True)


def ops_of(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    return {event.name for event in profile.events()}


def left_to_pytorch(why):
    return pytest.warns(RuntimeWarning, match=f"convtune: PyTorch runs .* because .*{why}")


def test_the_copy_runs_our_kernel_and_the_original_is_untouched(rig, capsys):
    model = Block().to(rig.device)
    state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    x = torch.ones(2, 4, 5, 6, device=rig.device)
    ours = convtune.optimize(model, x, **rig.options)
    assert "conv 2x4x5x6 batch_norm add leaky_relu naive" in " ".join(capsys.readouterr().err.split())
    assert model.training
    assert "forward" not in vars(model)
    assert torch.equal(random_state, torch.get_rng_state())
    for each in (model, ours):
        torch.testing.assert_close(each.state_dict(), state, rtol=0, atol=0)
    assert type(ours) is Block
    assert inspect.signature(ours.forward) == inspect.signature(model.forward)
    same(ours.eval(), model.eval(), rig.randn())
    assert "aten::convolution" in ops_of(lambda: model(x))
    assert not {"aten::convolution", "aten::batch_norm", "aten::leaky_relu_"} & ops_of(lambda: ours(x))


def test_other_sizes_need_no_compile(rig, tmp_path, monkeypatch):
    model, ours = rig.pair()
    same(ours, model, rig.randn(1, 4, 3, 3))  # the host device builds a Plan when it loads it
    monkeypatch.setenv("CONVTUNE_CACHE_DIR", str(tmp_path / "cache"))
    for size in ((1, 4, 1, 1), (3, 4, 7, 2), (2, 4, 9, 11)):
        same(ours, model, rig.randn(*size))
    assert not (tmp_path / "cache").exists()


def test_views_are_copied_where_a_kernel_could_not_read_them(rig):
    model, ours = rig.pair()
    same(ours, model, rig.randn(241)[1:].view(2, 4, 5, 6))
    same(ours, model, rig.randn(2, 4, 5, 12)[..., ::2])
    same(ours, model, rig.randn(1, 4, 5, 6).expand(2, -1, -1, -1))


class OverTokens(Block):
    def forward(self, tokens):
        x = tokens.transpose(1, 3)
        return self.act(x + self.conv(x)).transpose(1, 3).view(-1, 4)


def test_a_sum_keeps_the_order_of_a_transposed_left_operand(rig):
    x = rig.randn(2, 6, 5, 4)
    model, ours = rig.pair(OverTokens(), x)
    for each in (ours, torch.compile(ours, backend="aot_eager", fullgraph=True)):
        same(each, model, x)


def test_changed_weights_are_noticed(rig):
    model, ours = rig.pair()
    x, other = rig.randn(), Block().state_dict()

    def train_once(m):
        m.norm.train()(x)
        m.eval()

    for change in (
        lambda m: m.conv.weight.mul_(2),
        lambda m: m.norm.running_var.add_(1),
        lambda m: m.load_state_dict(other),
        lambda m: (m.conv.weight.data.neg_(), m.load_state_dict(m.state_dict())),
        lambda m: m.bfloat16().float(),
        lambda m: setattr(m.conv, "bias", nn.Parameter(torch.ones(4, device=rig.device))),
        train_once,
        lambda m: setattr(m.conv, "weight", nn.Parameter(m.conv.weight.mT)),
    ):
        before = ours(x)
        change(ours)
        change(model)
        same(ours, model, x)
        assert not torch.equal(ours(x), before)
    with torch.inference_mode(), pytest.warns(RuntimeWarning, match="packs its weights in each call"):  # noqa: PT031
        for change in (lambda m: m.half().float(), lambda m: m.conv.weight.neg_()):
            change(ours)
            change(model)
            same(ours, model, x)


@pytest.mark.parametrize("weight_norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weight_norm(rig, weight_norm):
    x = rig.randn(1, 4, 7)
    with torch.enable_grad():
        model, ours = rig.pair(Upsampler(weight_norm), x)
    assert ours.state_dict().keys() == model.state_dict().keys()
    for _ in range(2):
        same(ours, model, x)
        assert not {"aten::_weight_norm", "aten::leaky_relu", "aten::prelu"} & ops_of(lambda: ours(x))
        for parameter in (*model.up.parameters(), *ours.up.parameters()):
            parameter.add_(0.5)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda m: m.train(), "training mode"),
        (lambda m: setattr(m.act, "negative_slope", 0.5), "act.negative_slope is no longer 0.25"),
        (lambda m: setattr(m.conv, "bias", None), "conv.bias has been replaced"),
        (lambda m: setattr(m, "act", nn.Tanh()), "act has been replaced"),
        (lambda m: m.conv.register_forward_hook(lambda _, __, y: -y), "hooks of conv"),
        (lambda m: m.to(memory_format=torch.channels_last), "no tuned kernel"),
    ],
)
def test_a_changed_model_is_left_to_pytorch(rig, change, why):
    model, ours = rig.pair(cache="hot")  # apart from the layers that other tests tune
    change(model)
    change(ours)
    with left_to_pytorch(why):
        same(ours, model, rig.randn())
    same(ours, model, rig.randn())  # it is said once


def test_weights_of_another_shape_are_left_to_pytorch(rig):
    x = rig.randn(1, 4, 8)
    for change in (
        lambda m: setattr(m, "weight", nn.Parameter(m.weight[..., :1].clone())),
        lambda m: setattr(m.weight, "data", m.weight.data[:, :1]),  # at the same address
    ):
        model, ours = rig.pair(nn.ConvTranspose1d(4, 2, 3, 2, bias=False), x)
        change(model)
        change(ours)
        with left_to_pytorch("weights have another shape"):
            same(ours, model, x)
        same(torch.compile(ours, backend="aot_eager", fullgraph=True), model, x)


def test_a_model_that_no_kernel_fits_any_more_still_loads_weights(rig):
    x = rig.randn(1, 4, 8)
    for change in (nn.Module.double, lambda m: prune.identity(m, "weight")):
        model, ours = rig.pair(nn.ConvTranspose1d(4, 2, 3, 2, bias=False), x)
        change(ours).load_state_dict(change(model).state_dict())
        with left_to_pytorch("(mix of types|replaced)"):
            same(ours, model, x.to(model.weight.dtype))


def test_a_pruned_model_can_be_trained(rig):
    model, ours = rig.pair()
    for each in (model, ours):
        prune.l1_unstructured(each.conv, "weight", 0.5)
    with torch.enable_grad(), left_to_pytorch("hooks of conv have changed"):
        same(ours, model, rig.randn())


def test_calls_unlike_the_examples_are_left_to_pytorch(rig):
    x = rig.randn()
    model, ours = rig.pair(example=[x, {"x": x, "skip": x}])
    same(ours, model, x=x, activate=True)
    same(ours, model, x, rig.randn())
    with left_to_pytorch("argument"):
        same(ours, model, x, activate=False)
    with left_to_pytorch("another shape"):
        same(ours, model, x, rig.randn(4, 1, 1))
    with left_to_pytorch("empty"):
        same(ours, model, x[:0])
    with left_to_pytorch("mix of types"), pytest.raises(RuntimeError, match="type"):
        ours(x.half())


class SamePadding(nn.Conv2d):
    def forward(self, x):
        x = F.pad(x, (0, 1)) if x.shape[-1] % 2 == 0 else x
        return F.conv2d(x, self.weight, self.bias, stride=self.stride) + 1


def test_the_convolution_inside_an_untraceable_forward_method(rig):
    model, ours = rig.pair(SamePadding(4, 4, 3, 2))
    for each in (ours, torch.compile(ours, backend="aot_eager", fullgraph=True)):
        for x in (rig.randn(), rig.randn(1, 4, 5, 5)):
            same(each, model, x)
            assert "aten::convolution" not in ops_of(lambda: each(x))  # noqa: B023


class TakesSkip(nn.Module):
    def forward(self, x, skips):
        return x + skips.pop()


class Decoder(Block):
    def __init__(self):
        super().__init__()
        self.take = TakesSkip()

    def forward(self, x, skips):
        return self.take(self.take(self.conv(x).relu(), skips), skips)


class Quirky(Block):
    def forward(self, x):
        y = self.conv(x).relu() * (-1) ** x.shape[0]
        return y + self.offset if hasattr(self, "offset") else y


def test_a_submodule_may_change_a_list_of_the_callers(rig):
    x, skips = rig.randn(), [rig.randn(), rig.randn()]
    model, ours = rig.pair(Decoder(), (x, skips))
    torch.testing.assert_close(ours(x, skips.copy()), model(x, skips.copy()), rtol=1e-4, atol=1e-4)


def require_images(x):
    """A method that calls this can be traced only in pieces."""
    if x.dim() != 4:
        raise ValueError(x.shape)


class WithGain(nn.Module):
    def __init__(self, conv=None, gain=None):
        super().__init__()
        self.conv = conv or nn.Conv2d(4, 4, 3, padding=1)
        self.register_buffer("gain", gain)


class TrainsByAnotherBranch(WithGain):
    def forward(self, x):
        require_images(x)
        if self.training:
            return F.conv2d(x, self.conv.weight).tanh()
        return self.conv(x).relu()


def test_weights_that_another_branch_trains_are_noticed(rig):
    model, ours = rig.pair(TrainsByAnotherBranch())
    x = rig.randn()
    same(ours, model, x)
    for each in (model, ours):
        with torch.enable_grad():
            each.train()(x).sum().backward()
        torch.optim.SGD(each.eval().parameters(), lr=0.01, fused=True).step()
    same(ours, model, x)


class ReplacesItsGain(WithGain):
    def forward(self, x):
        self.gain = 0.5 * self.gain + x.abs().mean()
        return self.conv(x) * self.gain


class OverwritesItsGain(WithGain):
    def forward(self, x):
        self.gain.lerp_(x.abs().mean(), 0.5)
        return self.conv(x) * self.gain


class MakesItsGain(WithGain):
    def forward(self, x):
        if self.gain is None:
            self.gain = x.abs().mean()
        return self.conv(x) * self.gain


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("kind", "gain"), [(ReplacesItsGain, 1.0), (OverwritesItsGain, 1.0), (MakesItsGain, None)]
)
def test_a_buffer_that_the_model_changes_is_no_constant(rig, kind, gain, compiled):
    model, ours = rig.pair(kind(gain=gain and torch.tensor(gain)))
    ours = torch.compile(ours, backend="aot_eager", fullgraph=True) if compiled else ours
    for size in (5, 0.1):
        same(ours, model, size * rig.randn())
    assert "aten::convolution" not in ops_of(lambda: ours(rig.randn()))


class TiesItsWeights(WithGain):
    def forward(self, x):
        require_images(x)
        h = self.conv(x).relu()
        y = F.conv_transpose2d(h, self.conv.weight)  # another variable, so another piece
        return y


class ReadsAChildsWeights(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.block = nn.Sequential(conv, nn.ReLU())

    def forward(self, x):
        return self.block(x), self.block[0].weight.sum()


@pytest.mark.parametrize("kind", [TiesItsWeights, ReadsAChildsWeights])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_weight_norms_hook_runs_for_those_who_read_its_result(rig, kind):
    model, other = (kind(nn.utils.weight_norm(nn.Conv2d(4, 4, 3).double())) for _ in range(2))
    model, ours = rig.pair(model.float())  # what the hook left last keeps its type and its device
    for each in (model, ours):
        each.load_state_dict(other.state_dict())
    same(ours, model, rig.randn())
    assert "aten::conv2d" not in ops_of(lambda: ours(rig.randn()))


class SumsFromZero(WithGain):
    def forward(self, x):
        out = 0
        for frame in x:
            out = out + self.conv(frame)
        return out


def test_a_sum_that_starts_as_a_number_is_no_cause_to_warn(rig):
    x = rig.randn(3, 1, 4, 5, 6)
    model, ours = rig.pair(SumsFromZero(), x)
    same(ours, model, x)
    assert "aten::convolution" not in ops_of(lambda: ours(x))


def test_a_negative_base_and_a_parameter_added_later(rig):
    model, ours = rig.pair(Quirky())
    same(ours, model, rig.randn())
    model.offset = ours.offset = nn.Parameter(rig.randn(1))
    with left_to_pytorch("offset has been added"):
        same(ours, model, rig.randn())


def test_output_size(rig):
    x = rig.randn(1, 4, 5)
    model, ours = rig.pair(nn.ConvTranspose1d(4, 2, 3, 2), {"input": x, "output_size": [12]})
    same(ours, model, x, output_size=[12])
    assert "aten::convolution" not in ops_of(lambda: ours(x, output_size=[12]))
    with left_to_pytorch("output_padding"):
        same(ours, model, x)


def test_gradients_come_from_pytorch(rig):
    model, ours = rig.pair()
    x = rig.randn()
    ours(x)
    with torch.enable_grad(), left_to_pytorch("gradients are needed"):
        ours(x).sum().backward()
    with torch.enable_grad():
        model(x).sum().backward()
    for mine, theirs in zip(ours.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, theirs.grad)
        for parameter in (mine, theirs):
            parameter.data.sub_(0.01 * parameter.grad)
    same(ours, model, x)


def test_autocast_and_channels_last(rig):
    x = rig.randn().to(memory_format=torch.channels_last)
    skip = rig.randn().bfloat16()
    with torch.autocast(rig.device, torch.bfloat16):
        model, ours = rig.pair(example=(x, skip))
        same(ours, model, x, skip, tolerance=0.05)
        compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
        same(compiled, model, x, skip, tolerance=0.05)
        assert "aten::convolution" not in ops_of(lambda: compiled(x, skip))


def test_the_slower_layer_is_dropped(rig, monkeypatch, capsys):
    monkeypatch.setattr(Contest, "times_us", lambda *_: [2.0, 1.0])
    _, ours = rig.pair()
    assert "PyTorch 2.0 1.0 PyTorch is faster" in " ".join(capsys.readouterr().err.split())
    assert "forward" not in vars(ours)


def test_copies_and_exports(rig):
    model, ours = rig.pair()
    x, twin = rig.randn(), copy.deepcopy(ours)
    again = convtune.optimize(ours, x, **rig.options)
    exported = torch.export.export(ours, (x,)).module()
    assert "conv2d" in exported.code
    same(torch.fx.experimental.proxy_tensor.make_fx(ours)(x), model, rig.randn())
    same(torch.vmap(ours), torch.vmap(model), x[None])
    with pytest.raises(convtune.InputError, match="state_dict"):
        pickle.dumps(ours)
    same(exported, model, x)
    ours.conv.weight.zero_()
    same(twin, model, x)
    same(again, model, x)


def test_another_thread(rig):
    model, ours = rig.pair()
    x, results = rig.randn(1, 4, 8, 8), []
    thread = threading.Thread(target=torch.no_grad()(lambda: results.append(ours(x))))
    thread.start()
    thread.join()
    torch.testing.assert_close(results, [model(x)], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_model_tuned_through_onnx_leaves_nothing_to_tune(rig, dynamo, monkeypatch, capsys):
    pytest.importorskip("onnxscript" if dynamo else "onnx")
    model, x = Upsampler(lambda conv: conv).eval(), torch.randn(1, 4, 7)
    model.act = nn.PReLU()
    torch.onnx.export(model, (x,), "model.onnx", dynamo=dynamo)
    options = rig.options | {"db": "onnx.db"}
    convtune.tune("model.onnx", dtype="f16", layout="nchw", **options)
    monkeypatch.setattr(convtune._commands, "tune", lambda *_, **__: pytest.fail("it tunes"))
    x = x.to(rig.device).half()
    model, ours = rig.pair(model.half(), x, **options)
    assert "runs 1 of 1 layers" in capsys.readouterr().err
    same(ours, model, x, tolerance=0.01)
    for each in (model, ours):
        each.act.weight.fill_(0.5)
    with left_to_pytorch("slope of 0.25"):
        same(ours, model, x, tolerance=0.01)


def test_models_of_one_class_keep_their_own_workloads(rig):
    for length in (3, 4):
        rig.pair(nn.Sequential(nn.Conv1d(1, 1, 1)), rig.randn(1, 1, length), db="two.db")
    assert len({each.workload for each in convtune.query(db="two.db", workload="Sequential*")}) == 2


def test_bad_input():
    x, locked = torch.randn(2, 4, 5, 6), Block()
    locked.lock = threading.Lock()
    for arguments, options, message in (
        ((Block(), x), {}, "'conv' runs on cpu. Move the model .* device='host'"),
        ((Block(), x), {"device": "cpu"}, "neither 'cuda' nor 'host'"),
        ((Block(), []), {}, "list of examples is empty"),
        ((F.relu, x), {}, "Pass a torch.nn.Module"),
        ((locked, x), {}, "cannot be copied"),
        ((nn.LazyConv2d(2, 1), x), {}, "lazy parameters"),
    ):
        with pytest.raises(convtune.InputError, match=message):
            convtune.optimize(*arguments, **options)
    with pytest.raises(RuntimeError, match="to have 4 channels"):
        convtune.layers(Block(), x[:, :3])


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile(rig, dynamic):
    model, ours = rig.pair(nn.Sequential(Block(), nn.ELU(), Block()))
    # Inductor would need a C++ compiler for the CPU, and half a minute.
    backend = "inductor" if rig.device == "cuda" else "aot_eager"
    compiled = torch.compile(ours, backend=backend, fullgraph=True, dynamic=dynamic)
    x = rig.randn(2, 4, 5, 6)
    same(compiled, model, x)
    ops = ops_of(lambda: compiled(x))
    assert "convtune::layer" in ops
    assert "aten::convolution" not in ops
    for each in (model, ours):
        each[0].conv.weight.mul_(2)
    with torch.compiler.set_stance("fail_on_recompile" if dynamic else "default"):
        same(compiled, model, rig.randn(3, 4, 7, 9))
    for each in (model, ours):
        each[2].act.negative_slope = 0.5
    with left_to_pytorch("negative_slope"):
        same(compiled, model, x)


def test_the_op_passes_pytorchs_checks(rig):
    _, ours = rig.pair()
    x = rig.randn()
    torch.library.opcheck(
        torch.ops.convtune.layer, (x, x + 1, [2, 4, 5, 6], False, ours._convtune.layers[0].key)
    )


def test_reduce_overhead(gpu):
    model, ours = gpu.pair(nn.Sequential(Block(), nn.ELU(), Block()))
    compiled = torch.compile(ours, mode="reduce-overhead", fullgraph=True)
    for size in ((2, 4, 5, 6), (1, 4, 9, 9)):
        for _ in range(4):
            same(compiled, model, x := gpu.randn(*size))
    assert "convtune::layer" not in ops_of(lambda: compiled(x))  # it is replayed
    other = nn.Sequential(Block(), nn.ELU(), Block()).state_dict()
    for each in (model, ours):
        each.load_state_dict(other)
    same(compiled, model, x)


def test_cuda_graph_with_a_workspace(gpu):
    x = gpu.randn()
    model, ours = gpu.pair(example=x, variant="gemm_reduce", db="workspace.db")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ours(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, model(x), rtol=1e-4, atol=1e-4)
        other = Block().state_dict()
        for each in (model, ours):
            each.load_state_dict(other)


def test_a_new_size_during_a_capture_is_left_to_pytorch(gpu):
    model, ours = gpu.pair()
    x, graph = gpu.randn(1, 4, 3, 8), torch.cuda.CUDAGraph()
    expected = model(x)
    with left_to_pytorch("during a capture"), torch.cuda.graph(graph):
        y = ours(x)
    graph.replay()
    torch.testing.assert_close(y, expected)
    same(ours, model, x)


def test_it_runs_on_the_current_stream(gpu):
    model, ours = gpu.pair()
    x = gpu.randn()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # a kernel on any other stream would read the old input
        same(ours, model, x.mul_(3))


def test_tf32_is_used_only_where_it_is_allowed(gpu):
    model, x = nn.Conv2d(32, 32, 3).cuda(), gpu.randn(1, 32, 8, 8)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert "dtype=tf32" in convtune.layers(model, x)[0].spec
        _, ours = gpu.pair(model, x, variant="igemm.tiled")
        same(ours, model, x, tolerance=0.01)
    with left_to_pytorch("no tuned kernel"):
        same(ours, model, x)


def test_both_sides_are_timed_on_the_gpu(gpu, monkeypatch, capsys):
    monkeypatch.undo()
    model, x = nn.Conv2d(128, 128, 3).half(), gpu.randn(4, 128, 32, 32).half()
    gpu.pair(model, x)
    assert "PyTorch is faster" in capsys.readouterr().err  # than a kernel without tensor cores
