"""A model that needs gradients runs our kernels forward and backward, and gets PyTorch's gradients."""

import copy
import functools
import gc
import warnings

import pytest
import torch
from support import STRICT, Written, conv, left_to_pytorch, ran
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import convtune
from convtune.pytorch import contest

pytestmark = [STRICT, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
TIMES_US = contest.times_us  # before the rig replaces it
STEP = {"ours": 5, "uncaptured": 2}  # of two layers, the first of which needs no gradient of its input


@pytest.fixture(autouse=True)
def with_gradients(rig):
    with torch.enable_grad():
        yield


def network():
    return nn.Sequential(conv(), nn.BatchNorm2d(4), nn.ReLU(inplace=True), conv())


def pair(rig, model=None, example=None):
    model, ours = rig.pair(network() if model is None else model, example, training=True)
    return model.train(), ours.train()


def gradients(model, x, call=None, autocast=False):
    model.zero_grad()
    x = x.detach().requires_grad_(x.requires_grad)
    with torch.autocast(x.device.type, torch.bfloat16, autocast):
        y = (model if call is None else call)(x)
    y.float().sin().sum().backward()
    return [y, x.grad, *(each.grad for each in model.parameters())]


def same_step(ours, model, x, call=None, autocast=False):
    """Returns what ran."""
    expected, tolerance = gradients(model, x, autocast=autocast), 0.05 if autocast else 1e-4

    def check():
        for got, wanted in zip(gradients(ours, x, call, autocast), expected, strict=True):
            scale = 1 if wanted is None else max(float(wanted.detach().abs().max()), 10 * autocast, 1)
            torch.testing.assert_close(got, wanted, rtol=0, atol=tolerance * scale, check_stride=True)

    gc.collect()  # a model that died meanwhile would take its counts with it
    return ran(None, check)


def test_optimize_tunes_a_step_and_leaves_the_model_as_it_was(rig, capsys):
    model, x = network().to(rig.device).eval(), rig.randn()
    before = copy.deepcopy(model.state_dict())
    layers = convtune.layers(model, x, training=True)
    assert [(each.name, each.spec.split()[0], each.count) for each in layers] == [
        ("0", "conv", 2),
        ("0.wgrad", "wgrad", 2),
        ("3.dgrad", "deconv", 1),
    ]
    rig.optimize(model, x, training=True)
    assert "runs 5 of 5 layers" in capsys.readouterr().err
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not model.training
    assert all(each.grad is None for each in model.parameters())
    with torch.no_grad():
        assert ran(model, model, x) == {"ours": 2, "uncaptured": 2}


def test_what_cannot_train_is_refused(rig):
    with pytest.raises(convtune.InputError, match="Leave `freeze` out"):
        rig.optimize(network(), training=True, freeze=True)
    with pytest.raises(convtune.InputError, match="optimize outside"), torch.inference_mode():
        rig.optimize(network(), training=True)
    with pytest.raises(convtune.InputError, match="that we can run needs gradients"):
        rig.optimize(network().requires_grad_(False), training=True)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("way", ["eager", "compiled", "backend"])
def test_every_way_in(rig, way, autocast):
    format = torch.channels_last if autocast else torch.contiguous_format
    model, x = network().to(rig.device, memory_format=format), rig.randn().to(memory_format=format)
    if rig.device == "cpu" and way != "eager":  # any op of Inductor's own would wait for a C++ compiler
        model[1], model[2], x = nn.Identity(), nn.Identity(), x.bfloat16() if autocast else x
    ours = copy.deepcopy(model)
    if way == "backend":
        call = torch.compile(ours, backend="convtune", options=rig.options, fullgraph=True)
    else:
        with torch.autocast(rig.device, torch.bfloat16, autocast):
            rig.optimize(ours, x, training=True).train()
        call = torch.compile(ours, fullgraph=True) if way == "compiled" else ours
    assert same_step(ours, model, x, call, autocast) == STEP
    assert {"0.wgrad", "3.dgrad", "3.wgrad"} < {
        each.name for each in convtune.stats(None if way == "backend" else ours)
    }
    if autocast:  # the gradient of the master weights was never rounded
        assert not torch.equal(ours[3].weight.grad, ours[3].weight.grad.bfloat16().float())


def test_other_sizes_and_an_input_that_needs_gradients(rig):
    model, ours = pair(rig)
    compiled = torch.compile(ours, backend="aot_eager", dynamic=True, fullgraph=True)
    for call in (ours, compiled):
        for size in ((3, 4, 5, 6), (2, 4, 9, 7)):
            assert same_step(ours, model, rig.randn(*size).requires_grad_(), call)["ours"] == 6


def test_a_strided_layer_serves_every_remainder(rig):
    model, ours = pair(rig, nn.Conv1d(4, 4, 4, 3, 1), rig.randn(2, 4, 9).requires_grad_())
    for length in (10, 11, 12):
        assert same_step(ours, model, rig.randn(2, 4, length).requires_grad_())["ours"] == 3


def test_only_the_gradients_that_are_asked_for_are_made(rig):
    (model, ours), x = pair(rig), rig.randn().requires_grad_()

    def check(pick):
        got, expected = (torch.autograd.grad(m(x).sin().sum(), pick(m)) for m in (ours, model))
        torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-3)

    assert ran(ours, check, lambda _: x)["ours"] == 2 + 2
    assert ran(ours, check, lambda m: m[3].weight)["ours"] == 2 + 1
    assert ran(ours, check, lambda m: m[3].bias)["ours"] == 2


def test_compiled_autograd_after_an_eager_forward_pass(rig):
    (model, ours), x = pair(rig), rig.randn()
    model(x).sin().sum().backward()
    loss = ours(x).sin().sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
        assert ran(ours, loss.backward) == {"ours": 3}
    torch.testing.assert_close(
        *([p.grad for p in m.parameters()] for m in (ours, model)), rtol=1e-3, atol=1e-3
    )


def test_a_compiled_model_may_start_with_a_checkpoint(rig):
    model, ours = pair(rig, Written(lambda m, x: checkpoint(m.a, x, use_reentrant=False).tanh()))
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert same_step(ours, model, rig.randn(), compiled) == {"ours": 2, "uncaptured": 1}


def test_gradients_accumulate_and_a_graph_can_be_kept(rig):
    models, xs = pair(rig), [rig.randn(), rig.randn()]
    for each in models:
        for x in xs:
            (loss := each(x).sum()).backward(retain_graph=True)  # whose gradient has strides of 0
            loss.backward()
    torch.testing.assert_close(
        *([p.grad for p in each.parameters()] for each in models), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize(
    ("frozen", "calls"),
    [
        (["0.weight", "0.bias", "1.weight", "1.bias"], 3),
        (["3.weight", "3.bias"], 4),
        (["3.weight"], 4),
        (["3.bias"], 5),
    ],
)
def test_frozen_parameters_get_no_gradient(rig, frozen, calls):
    model, ours = pair(rig)
    for name in frozen:
        model.get_parameter(name).requires_grad_(False), ours.get_parameter(name).requires_grad_(False)
    for call in (ours, torch.compile(ours, backend="aot_eager")):
        assert same_step(ours, model, rig.randn(), call)["ours"] == calls


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints(rig, reentrant):
    def forward(m, x):
        return checkpoint(m.b, m.a(x), use_reentrant=reentrant)

    x = rig.randn()
    assert "b.dgrad" in [
        each.name for each in convtune.layers(Written(forward).to(rig.device), x, training=True)
    ]
    model, ours = pair(rig, Written(forward))
    assert same_step(ours, model, x)["ours"] == 5 + reentrant  # the other stops once it has what it needs
    plain = copy.deepcopy(model)
    compiled = torch.compile(plain, backend="convtune", options=rig.options, fullgraph=True)
    assert same_step(plain, model, x, compiled)["ours"] >= 5


def test_a_checkpoint_that_pytorch_runs_again_under_autocast(rig):
    def forward(m, x):
        return checkpoint(
            lambda x: F.conv2d(x, m.a.weight, m.a.bias, padding=1).tanh(), x, use_reentrant=False
        )

    class Functional(Written):
        def forward(self, x):
            return forward(self, x)

    x = rig.randn().to(memory_format=torch.channels_last)
    with torch.autocast(rig.device, torch.bfloat16):
        model, ours = pair(rig, Functional(None).to(memory_format=torch.channels_last), x)
    assert same_step(ours, model, x, autocast=True)["ours"] == 2


def test_distributed_data_parallel(rig, tmp_path):
    model, ours = pair(rig)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/ranks", world_size=1, rank=0)
    try:
        parallel = nn.parallel.DistributedDataParallel(ours, gradient_as_bucket_view=True)
        for _ in range(2):
            assert same_step(ours, model, rig.randn(), parallel) == STEP
    finally:
        torch.distributed.destroy_process_group()


def test_second_derivatives_are_pytorchs(rig):
    x = rig.randn().requires_grad_()

    def with_penalty(m):
        (dx,) = torch.autograd.grad(m(x).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), [m[0].weight, m[3].weight, m[3].bias])

    model, ours = pair(rig)
    with left_to_pytorch("differentiated again"):
        torch.testing.assert_close(with_penalty(ours), with_penalty(model), rtol=1e-3, atol=1e-3)


def test_what_watches_or_batches_the_backward_pass_sees_pytorchs_ops(rig):
    x, results = rig.randn(), []
    for m in pair(rig):
        y = m(x)
        with FlopCounterMode(display=False) as counter:
            y.sum().backward(retain_graph=True)
        batch = torch.stack([y, y.sin()]).detach()
        backward = functools.partial(torch.autograd.grad, y, m[0].weight, retain_graph=True)
        results.append(
            (counter.get_total_flops(), backward(batch, is_grads_batched=True), torch.vmap(backward)(batch))
        )
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_a_write_to_the_weights_before_the_backward_pass_is_caught(rig):
    _, ours = pair(rig)
    y = ours(rig.randn())
    with torch.no_grad():
        ours[3].weight.neg_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_backward_pass_may_outlive_the_model(rig):
    x = rig.randn().requires_grad_()
    outputs = [each(x) for each in pair(rig)]
    gc.collect()
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), x) for y in outputs), rtol=1e-3, atol=1e-3
    )


def test_a_model_that_was_optimized_for_inference_trains_on_its_present_weights(rig, tmp_path):
    model, ours = rig.pair(network(), freeze=True, db=tmp_path / "inference.db")
    with left_to_pytorch("no tuned kernel.*training=True"):
        for _ in range(2):
            assert same_step(ours, model, rig.randn()) == {"ours": 2, "uncaptured": 2, "pytorch": 3}
            model[3].weight.data.neg_(), ours[3].weight.data.neg_()


def test_cuda_graphs(gpu):
    (model, ours), x = pair(gpu), gpu.randn()
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(ours), (x.clone(),))
    compiled = torch.compile(ours, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        counts = [same_step(graphed, model, x := gpu.randn()), same_step(ours, model, x, compiled)]
        for each in (model, ours, graphed):
            each[3].weight.data.mul_(-1.25)
    assert counts == [{}, {}]  # both are replayed
    assert not any(each.pytorch for each in convtune.stats())


def test_a_gradient_that_pytorch_runs_faster_is_its_own(rig, monkeypatch):
    def times_us(owner, use):
        for each in contest.rivals(owner, use):
            each()
        assert rig.device == "cpu" or all(time > 0 for time in TIMES_US(owner, use))
        return [2, 1] if "grad" in use.name else [1, 2, 2]

    monkeypatch.setattr(contest, "times_us", times_us)
    model, ours = pair(rig)
    for call in (ours, torch.compile(ours, backend="aot_eager")):
        assert same_step(ours, model, rig.randn(), call) == {"ours": 2, "uncaptured": 2, "pytorch": 3}


def test_a_call_that_differs_from_the_last_in_one_way_is_not_taken_for_it(rig):
    model, ours = pair(rig, conv())
    x = rig.randn()

    def agree(x, autocast=False):
        with torch.autocast(x.device.type, torch.bfloat16, autocast):
            got, wanted = ours(x), model(x)
        assert got.requires_grad == wanted.requires_grad
        torch.testing.assert_close(got, wanted, rtol=0, atol=0.05 if autocast else 1e-4, check_stride=True)

    def change(**attributes):
        for each in (model, ours):
            vars(each).update(attributes)

    others = [
        lambda: agree(x._neg_view()),
        lambda: agree(x.contiguous(memory_format=torch.channels_last)),
        lambda: agree(x[0]),
        lambda: agree(x, autocast=True),
        torch.no_grad()(lambda: agree(x)),
        lambda: (change(stride=(2, 2)), agree(x), change(stride=(1, 1))),
        lambda: (ours.requires_grad_(False), model.requires_grad_(False), agree(x)),
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # some of them were never tuned
        for other in others:
            agree(x)
            other()


@pytest.mark.parametrize("way", ["eager", "compiled"])
def test_under_autocast_the_backward_pass_has_the_weights_of_the_forward_pass(rig, way):
    model = conv().to(rig.device)
    with torch.autocast(rig.randn().device.type, torch.bfloat16):
        model, ours = pair(rig, model, x := rig.randn().requires_grad_())

    def of_input(model, call):
        with torch.autocast(x.device.type, torch.bfloat16):
            y = call(x)
        model.weight.detach().zero_()
        return torch.autograd.grad(y.float().sum(), x)[0]

    call = ours if way == "eager" else torch.compile(ours, backend="aot_eager")
    torch.testing.assert_close(of_input(ours, call), of_input(model, model), rtol=0, atol=0.05)


def test_weights_of_another_type_are_refused_once_autocast_is_off(rig):
    x = rig.randn().bfloat16()
    with torch.autocast(x.device.type, torch.bfloat16):
        _, ours = pair(rig, conv().to(rig.device), x)
        ours(x)
    with pytest.raises(RuntimeError, match="type"):
        ours(x)


def test_gradients_enabled_within_inference_mode(rig):
    model, ours = pair(rig, conv())
    with torch.inference_mode(), torch.enable_grad():
        torch.testing.assert_close(ours(x := rig.randn()), model(x), rtol=0, atol=1e-4)


def test_unusual_arguments_that_pytorch_takes(rig):
    class Caller(nn.Conv2d):
        def forward(not_self, x, call=lambda x, weight: F.conv2d(x, weight, padding=1)):
            return call(x, not_self.weight)

    model, ours = pair(rig, Caller(4, 4, 3))
    x, pad = rig.randn(), torch.tensor(1)
    assert ran(None, ours, x) == {"ours": 1, "uncaptured": 1}

    def agree(call):
        torch.testing.assert_close(ours(x, call), model(x, call), rtol=0, atol=1e-4, check_stride=True)

    agree(lambda x, w: F.conv2d(x=x, weight=w, padding=1))
    with left_to_pytorch("complex"):
        agree(lambda x, w: F.conv2d(x * 1j, w * 1j))
    with left_to_pytorch("channels last"):
        agree(lambda x, w: F.conv1d(x[:, :, 0], w[:, :, 0].mT.contiguous().mT))
    with left_to_pytorch("given as a tensor"):
        for _ in range(2):
            agree(lambda x, w: F.conv2d(x, w, padding=(pad, 1), groups=torch.tensor(1)))
            pad.sub_(1)
