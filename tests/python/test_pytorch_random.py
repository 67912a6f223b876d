"""Random forward methods, full of in-place ops and views, must compute the same after folding."""

import random
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
api = pytest.importorskip("convtune.pytorch.api")
nn, F = torch.nn, torch.nn.functional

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
    "({A}, {B}[:, 1].neg_())[0]",
    "({A}, m.gain.neg_())[0]",
    "({A}, m.conv.weight[0].neg_())[0]",
]
ACTIVATIONS = {
    None: lambda y: y,
    "relu": F.relu,
    "silu": F.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


class Opaque(nn.Module):
    def forward(self, x):
        return x.neg_() if x.shape[0] else x


def random_model(seed):
    pick, names, lines = random.Random(seed), ["x", "y"], []
    in_pieces = seed % 3 == 0
    if in_pieces:
        lines.append("assert x.dim() == 3")  # which no trace can follow
    for index in range(pick.randint(3, 10)):
        a = names[-1] if pick.random() < 0.75 else pick.choice(names)
        name = a if in_pieces and pick.random() < 0.75 else f"v{index}"
        lines.append(f"{name} = {pick.choice(STATEMENTS).format(A=a, B=pick.choice(names[-4:]))}")
        names.append(name)
    source = "\n    ".join(["def forward(m, x, y):", *lines, f"return {names[-1]}, {pick.choice(names)}"])
    path = Path(f"model{seed}.py").absolute()
    path.write_text(f"import operator\nfrom torch.nn import functional as F\n{source}")
    namespace = {}
    exec(compile(path.read_text(), path, "exec"), namespace)
    model = type("Random", (nn.Module,), {"forward": namespace["forward"]})()
    torch.manual_seed(seed)
    model.conv, model.other = nn.Conv1d(3, 3, 3, padding=1), nn.ConvTranspose1d(3, 3, 1, bias=False)
    model.norm, model.slopes, model.identity, model.opaque = (
        nn.BatchNorm1d(3),
        nn.PReLU(3),
        nn.Identity(),
        Opaque(),
    )
    model.gain = nn.Parameter(torch.randn(3, 1))
    model.norm.running_mean.normal_()
    return model.eval(), source


def as_a_kernel_would(layer, x, residual):
    """Reads every operand at once and overwrites none, which is all that sets a kernel apart here."""

    def activate(name, y):
        return F.leaky_relu(y, float(name[6:])) if name and ":" in name else ACTIVATIONS[name](y)

    recipe, geometry = layer.recipe, layer.recipe.geometry
    constants = recipe.constants(layer.scope, x.device)
    x = F.pad(activate(recipe.in_act, x), (*geometry.before, *geometry.after))
    y = (F.conv_transpose1d if geometry.transposed else F.conv1d)(x, constants.weight)
    y = y * (constants.scale[:, None] if recipe.spelling.scale else 1) + constants.bias[:, None]
    y = y if residual is None else y + residual
    return F.prelu(y, constants.slopes) if recipe.act == "prelu" else activate(recipe.act, y)


@pytest.mark.filterwarnings("error:convtune")
@torch.no_grad()
def test_folding_changes_no_result_and_no_side_effect(monkeypatch):
    monkeypatch.setattr("convtune.pytorch.layer.TunedLayer.run", as_a_kernel_would)
    folded = 0
    for seed in range(200):
        model, source = random_model(seed)
        ours = api.copy_of(model)
        data = torch.randn(2, 2, 3, 5)
        sites = api._survey(ours, tuple(data), api.Kernels(Path(), "cpu", "cold", None)).sites
        api._swap_in(ours, sites)
        folded += sum(len(site.layer.recipe.ops) - 1 for site in sites)
        for second in (1, 0):  # the inputs may share memory, though the example's did not
            inputs = [data.clone(), data.clone()]
            results = [
                (m(x[0], x[second]), x, m.state_dict()) for m, x in zip((ours, model), inputs, strict=True)
            ]
            torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4, msg=f"{seed}: {source}")
    assert folded > 100
