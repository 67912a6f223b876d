"""Random forward methods, full of in-place ops and views, must compute the same after folding."""

import os
import random

import torch
from torch import nn

from convtune.pytorch.optimizing.examples import Runner
from convtune.pytorch.optimizing.survey import survey
from convtune.pytorch.running.owner import Owner

# A is the latest value more often than not, so that chains form. B is any.
STATEMENTS = [
    *["m.conv({A})", "m.other({A})", "m.conv(F.pad({A}, (1, 0)))[..., 1:]"] * 3,
    *["m.norm({A})", "m.slopes({A})", "{A} * m.gain", "{A}.mul_(m.gain)", "{A} - 0.5", "{A}.div_(2)"],
    *[
        "{A}.relu()",
        "{A}.relu_()",
        "F.leaky_relu({A}, 0.1, inplace=True)",
        "{A} * {A}.sigmoid()",
        "{A}.tanh()",
    ],
    *["{A} + {B}", "{B} + {A}", "{A}.add_({B})", "operator.iadd({B}, {A})", "{A} * {B}.sigmoid_()"] * 2,
    *["{A}[:]", "{A}.contiguous()", "m.identity({A})", "m.opaque({A})", "{A} * {B}.dim()"],
    *["m.joint(torch.cat([{A}, {B}], 1))", "m.joint(torch.cat([m.conv({B}), {A}], 1))"] * 2,
    *["m.conv(m.doubling({A}).chunk(2, 1)[1])", "torch.cat([{A}, {B}], 1)[:, 4:12]", "m.groups({A})"],
    *["m.conv(F.instance_norm({A}))", "m.conv(F.interpolate({A}, scale_factor=2))[..., ::2]"],
    "({A}, {B}[:, 1].neg_())[0]",
    "({A}, m.gain.neg_())[0]",
    "({A}, m.conv.weight[0].neg_())[0]",
]


class Opaque(nn.Module):
    def forward(self, x):
        return x.neg_() if x.shape[0] else x


def random_model(seed):
    pick, names, lines = random.Random(seed), ["x", "y"], []
    for index in range(pick.randint(3, 10)):
        a = names[-1] if pick.random() < 0.75 else pick.choice(names)
        name = f"v{index}"
        lines.append(f"{name} = {pick.choice(STATEMENTS).format(A=a, B=pick.choice(names[-4:]))}")
        names.append(name)
    source = "\n    ".join(["def forward(m, x, y):", *lines, f"return {names[-1]}, {pick.choice(names)}"])
    namespace = {}
    exec(f"import operator, torch\nfrom torch.nn import functional as F\n{source}", namespace)
    model = type("Random", (nn.Module,), {"forward": namespace["forward"]})()
    torch.manual_seed(seed)
    model.conv, model.other = nn.Conv1d(8, 8, 3, padding=1), nn.ConvTranspose1d(8, 8, 1, bias=False)
    model.joint, model.doubling, model.groups = nn.Conv1d(16, 8, 1), nn.Conv1d(8, 16, 1), nn.GroupNorm(2, 8)
    model.norm, model.slopes, model.identity, model.opaque = (
        nn.BatchNorm1d(8),
        nn.PReLU(8),
        nn.Identity(),
        Opaque(),
    )
    model.gain = nn.Parameter(torch.randn(8, 1))
    model.norm.running_mean.normal_()
    return model.eval(), source


@torch.no_grad()
def test_folding_changes_no_result_and_no_side_effect():
    """Without kernels, PyTorch's ops run each Form, which is all that the pass hands on."""
    folded = chains = 0
    for seed in range(int(os.environ.get("CONVTUNE_TEST_MODELS", 40))):
        (model, source), (ours, _) = random_model(seed), random_model(seed)
        data = torch.randn(2, 2, 8, 5)
        (owner := Owner("", {})).finds_chains = True
        uses = survey(Runner(ours, (data[0], data[1]), None), owner)
        chains += len(owner.chains)
        folded += sum(use.form != use.form.bare() for use in uses)
        ours.load_state_dict(model.state_dict())
        for second in (1, 0):  # the inputs may share memory, though the example's did not
            inputs = [data.clone(), data.clone()]
            results = [
                (m(x[0], x[second]), x, m.state_dict()) for m, x in zip((ours, model), inputs, strict=True)
            ]
            torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4, msg=f"{seed}: {source}")
    assert folded > 10
    assert chains > 0
