"""Every call computes with the weights' present values, however they were written."""

import copy

import pytest
import torch
from support import STRICT, Block, Written, blocks, conv, left_to_pytorch, ops_of, ran, same
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune

import convtune

pytestmark = STRICT


def compiled(rig, model):
    return torch.compile(model, backend="inductor" if rig.device == "cuda" else "aot_eager")


def test_any_change_counts_in_the_next_call(rig):
    model, ours = rig.pair()
    x, other = rig.randn(), Block().state_dict()

    def train_once(m):
        m.norm.train()(x)
        m.eval()

    def through_dlpack(m):
        torch.from_dlpack(m.norm.running_var.detach()).add_(1)

    ways = ours, compiled(rig, ours)
    for change in (
        lambda m: m.conv.weight.data.add_(1),
        lambda m: m.conv.weight.mul_(2),
        through_dlpack,
        lambda m: m.load_state_dict(other),
        lambda m: m.bfloat16().float(),
        lambda m: setattr(m.conv, "bias", nn.Parameter(torch.ones(4, device=rig.device))),
        train_once,
        lambda m: nn.utils.vector_to_parameters(
            torch.linspace(-1, 1, 157, device=rig.device)[1:], m.parameters()
        ),
    ):
        before = ours(x)
        change(ours)
        change(model)
        for way in ways:
            assert ran(ours, same, way, model, x) == {"ours": 1} or way is not ours
        assert not torch.equal(ours(x), before)


def test_a_parameter_that_changes_its_form_in_place(rig):
    model, ours = rig.pair(conv())
    for change in (lambda weight: weight.mT, lambda weight: weight.contiguous()):
        for _ in range(3):  # Dynamo's guards learn what they may skip
            ours(rig.randn())
        for each in (model, ours):
            each.weight.data = change(each.weight.data)
        assert ran(ours, same, ours, model, rig.randn()) == {"ours": 1}


def test_a_fused_optimizer_counts(rig):
    model, ours = rig.pair()
    x, way = rig.randn(), compiled(rig, ours)
    for each, call in ((ours, ours), (ours, way), (model, model), (model, model)):
        call(x)
        for parameter in each.parameters():
            parameter.grad = parameter.sin()
        torch.optim.SGD(each.parameters(), 0.1, fused=True).step()
    same(ours, model, x)
    same(way, model, x)


def test_a_frozen_model_is_captured_with_gradients_on(rig):
    model, ours = rig.pair(nn.Sequential(conv(), nn.Tanh(), conv(), nn.Tanh()))
    with torch.enable_grad():
        assert ran(ours, same, ours.requires_grad_(False), model, rig.randn()) == {"ours": 2}


@pytest.mark.parametrize("freeze", [False, True])
def test_functional_call(rig, freeze):
    model, ours = rig.pair(freeze=freeze)
    x = rig.randn()
    for wrap in (lambda f: f, lambda f: compiled(rig, f)):
        call = wrap(lambda m, weights: torch.func.functional_call(m, weights, (x,)))
        other = Block().to(rig.device).state_dict()
        for _ in range(2):
            torch.testing.assert_close(call(ours, other), call(model, other), rtol=1e-4, atol=1e-4)
            other["conv.weight"].neg_()
    same(ours, model, x)


def test_freeze_packs_once_until_refresh(rig):
    model, ours = rig.pair(blocks(), freeze=True)
    x = rig.randn()
    for each, plain in ((ours, model), (copy.deepcopy(ours), copy.deepcopy(model))):
        before = [each(x), each(x)][1]
        for m in (each, plain):
            m[0].conv.weight.data.neg_()
            m[2].norm.bias.add_(1)
        assert torch.equal(each(x), before)
        convtune.refresh(each)
        same(each, plain, x)
        for m in (each, plain):  # another tensor is another weight
            m[0].conv.weight = nn.Parameter(m[0].conv.weight * 2)
        same(each, plain, x)
    with pytest.raises(convtune.InputError, match="Sequential is not optimized"):
        convtune.refresh(model)


def test_frozen_weights_are_known_by_more_than_their_address(rig):
    def forward(m, x):
        m.gain.mul_(0.5)
        return m.b(m.a(x)) * m.gain + F.conv2d(x, m.a.weight.mT, m.a.bias, padding=1)

    network = Written(forward)
    network.register_buffer("gain", torch.ones(4, 1, 1))
    model, ours = rig.pair(network, freeze=True)
    for x in (rig.randn(), rig.randn(), rig.randn(1, 4, 5, 6), rig.randn(1, 4, 5, 6)):
        same(ours, model, x)
    for each in (model, ours):
        each.a.weight.data = each.a.weight.data.mT
    convtune.refresh(ours)
    same(ours, model, x)


@pytest.mark.parametrize(("freeze", "arenas"), [(False, 1), (True, 0)])
def test_one_launch_packs_all_layers(rig, freeze, arenas):
    """Each launch takes an arena. The token is a view of it, or else as empty as one."""
    _, ours = rig.pair(blocks(), freeze=freeze)
    for x in (rig.randn(), rig.randn(3, 4, 7, 7)):
        ours(x), ours(x)
        ops = ops_of(ours, x)
        assert (ops["aten::empty"], ops["aten::slice"]) == (1, arenas)
        assert ran(ours, ours, x) == {"ours": 2}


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


@pytest.mark.parametrize("weight_norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weight_norm(rig, weight_norm):
    x, model = rig.randn(1, 4, 7), Upsampler(weight_norm).to(rig.device).eval()
    ours = rig.optimize(Upsampler(weight_norm), x, freeze=True)
    ours.load_state_dict(model.state_dict())
    for twin_of in (lambda m: m, copy.deepcopy):
        each = twin_of(ours)
        for parameter in (*model.up.parameters(), *each.up.parameters()):
            parameter.add_(0.5)
        same(each, model, x)
        assert not {"aten::convolution", "aten::leaky_relu", "aten::_prelu_kernel"} & set(ops_of(each, x))


def test_pruning_and_weights_of_another_shape(rig):
    model, ours = rig.pair()
    for each in (model, ours):
        prune.l1_unstructured(each.conv, "weight", 0.5)
    assert ran(ours, same, ours, model, rig.randn()) == {"ours": 1}
    x = rig.randn(1, 4, 8)
    model, ours = rig.pair(nn.ConvTranspose1d(4, 2, 3, 2, bias=False), x)
    for each in (model, ours):
        each.weight.data = each.weight.data[:, :1]  # at the same address
    with left_to_pytorch("no tuned kernel"):
        same(ours, model, x)


def standardises(m, x):
    weight = m.a.weight - m.a.weight.mean((1, 2, 3), keepdim=True)
    return F.conv2d(F.conv2d(x, weight, m.a.bias, padding=1), weight / weight.std(), m.b.bias, padding=1)


def takes_its_weights_from_a_layer(m, x):
    y = m.a(x)
    return F.conv2d(y, m.b.weight * y.mean((0, 2, 3))[:, None, None], m.b.bias, padding=1)


def overwrites_its_weights(m, x):
    y = m.a(x)
    m.a.weight.neg_()
    return m.a(y)


def overwrites_them_through_data(m, x):
    y = m.a(x)
    m.a.weight.data *= -1
    return m.a(y)


@pytest.mark.parametrize(
    "forward",
    [standardises, takes_its_weights_from_a_layer, overwrites_its_weights, overwrites_them_through_data],
)
def test_weights_that_the_model_computes(rig, forward):
    ours = rig.optimize(Written(forward))
    model = Written(forward).to(rig.device)
    model.load_state_dict(ours.state_dict())
    for _ in range(2):
        assert ran(ours, same, ours, model, rig.randn())["ours"] == 2


def test_batch_norm_costs_no_precision(rig):
    """The filters sum to zero, and so remove an offset that rounded, scaled ones would let through."""
    model = nn.Sequential(nn.Conv1d(1, 2, 3, bias=False), nn.BatchNorm1d(2)).to(rig.device).eval()
    model[0].weight.copy_(torch.tensor([[[1.0, 2, -3]], [[7, -4, -3]]]))
    model[1].running_var.fill_(11)
    x = (900 + rig.randn(1, 1, 64)).half().float()
    exact = copy.deepcopy(model).double()(x.double())
    with torch.autocast(rig.device, torch.float16):
        theirs = (model(x) - exact).abs().max()
        assert (rig.optimize(model, x)(x) - exact).abs().max() <= theirs
    assert convtune.stats(model)[0].kernels == {"naive": 1}


@pytest.mark.parametrize("freeze", [False, True])
def test_a_replayed_graph_sees_new_weights(gpu, freeze):
    x = gpu.randn()
    model, ours = gpu.pair(blocks(), x, variant="gemm_reduce", db="workspace.db", freeze=freeze)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ours(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(y, model(x), rtol=1e-4, atol=1e-4)
        for each in (model, ours):
            each[0].conv.weight.data.neg_()
            each[2].norm.running_mean.data.add_(1)
        if freeze:
            convtune.refresh(ours)
