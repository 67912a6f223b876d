"""Python that a trace could take for something else must compute the same after `optimize`."""

import copy
import functools
import inspect
import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
api = pytest.importorskip("convtune.pytorch.api")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def kernel_calls(monkeypatch):
    """Each layer runs PyTorch's ops in place of a kernel, so nothing is tuned. Lists the ops of each call."""
    calls = []
    monkeypatch.setattr(
        "convtune.pytorch.layer.TunedLayer.run", lambda layer, *_: calls.append(" ".join(layer.recipe.ops))
    )
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield calls


def network(forward, **parts):
    model = type("Network", (nn.Module,), {"forward": forward})()
    for name, part in {"conv": nn.Conv1d(2, 2, 1), **parts}.items():
        setattr(model, name, part)
    return model.eval()


def signal(length=5):
    return torch.randn(1, 2, length)


def optimized(model, example=None):
    ours = api.copy_of(model)
    kernels = api.Kernels(Path(), "cpu", "cold", None)
    api._swap_in(ours, api._survey(ours, signal() if example is None else example, kernels).sites)
    return ours


def same(ours, model, x):
    torch.testing.assert_close(ours(x), model(x))


def matches_the_shape(m, x):
    match x.shape:
        case (_, _, _):
            return m.conv(x).relu()
    return m.conv(x).tanh()


@pytest.mark.parametrize(
    "forward",
    [
        matches_the_shape,
        lambda m, x: m.conv(x).relu() if torch.jit.isinstance(x, torch.Tensor) else m.conv(x).tanh(),
        lambda m, x: m.conv(x).relu() if f"{x.dtype}" == "torch.float32" else m.conv(x).tanh(),
    ],
)
def test_a_stand_in_does_not_answer_for_what_it_is_not(forward, kernel_calls):
    model = network(forward)
    same(optimized(model), model, signal())
    assert kernel_calls


def test_a_size_may_be_formatted_for_an_assertion(kernel_calls):
    model = network(lambda m, x: (torch._assert(x.shape[1] == 2, f"{x.shape}"), m.conv(x).relu())[1])
    same(optimized(model), model, signal())
    assert kernel_calls == ["conv1d relu"]


class Measures(nn.Module):
    length = 1

    def forward(self, x):
        self.length = x.shape[-1]
        return x


@pytest.mark.parametrize("ran_before", [False, True])
def test_an_attribute_that_a_submodule_has_just_set(ran_before):
    model = network(lambda m, x: m.conv(m.part(x)).relu() / m.part.length, part=Measures())
    if ran_before:
        model(signal())
    same(optimized(model), model, signal(7))


class Tapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.pool, self.tapped = nn.Conv1d(2, 2, 1), nn.AvgPool1d(2), None
        self.pool.register_forward_hook(self.tap)

    def tap(self, module, inputs, output):
        self.tapped = output

    def forward(self, x):
        return self.pool(self.conv(x).relu()), self.tapped


def test_an_attribute_that_a_hook_has_just_set():
    model = Tapped().eval()
    same(optimized(model), model, signal())


def counter_in_a_closure():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return count


def counter_in_a_default():
    return lambda calls=[]: calls.append(0) or len(calls)


@pytest.mark.parametrize("counter", [counter_in_a_closure, counter_in_a_default])
def test_a_function_that_keeps_state(counter):
    model = network(lambda m, x: m.conv(x).relu() * m.count(), count=counter())
    ours, x = optimized(model), signal()
    first = model.count() + 1
    for calls in (first, first + 1):
        torch.testing.assert_close(ours(x), model.conv(x).relu() * calls)


def gain():
    return gain.value


def test_an_attribute_of_a_function_or_a_class():
    class Settings:
        pass

    for forward in (
        lambda m, x: m.conv(x) * gain(),
        lambda m, x: m.conv(x) * m.gain.value,
        lambda m, x: m.conv(x) * m.__class__.value,
        lambda m, x: m.conv(x) * Settings.value,
    ):
        model = network(forward, gain=gain)
        gain.value = Settings.value = type(model).value = 2
        ours = optimized(model)
        gain.value = Settings.value = type(model).value = 3
        same(ours, model, signal())


@pytest.mark.parametrize("compiles", [False, True])
def test_a_captured_variable_is_watched(compiles):
    slope = 0.1
    model = network(lambda m, x: m.act(m.conv(x)), act=lambda y: F.leaky_relu(y, slope))
    ours = optimized(model)
    ours = torch.compile(ours, backend="eager", fullgraph=True) if compiles else ours
    slope = 0.5
    with pytest.warns(RuntimeWarning, match="slope is no longer 0.1"):
        same(ours, model, signal(50))


class Helped(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 1)

    def activate(self, y):
        return y.relu()

    def forward(self, x):
        return self.activate(self.conv(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda m, patch: patch.setattr(m, "activate", torch.tanh),
        lambda m, patch: patch.setattr(Helped, "activate", lambda _, y: y.tanh()),
        lambda m, patch: patch.setattr(Helped, "forward", lambda _, x: x.tanh()),
        lambda m, patch: patch.setattr(m.conv, "__class__", Measures),
    ],
)
def test_a_replaced_method_is_noticed(change, monkeypatch):
    model = Helped().eval()
    ours = optimized(model)
    for each in (model, ours):
        change(each, monkeypatch)
    with pytest.warns(RuntimeWarning, match="has been replaced"):
        same(ours, model, signal())


# Pieces of a forward method that cannot be traced whole


def logged(method):
    @functools.wraps(method)
    def wrapper(self, *args, **kwargs):
        self.log.append((method.__name__, method.__code__.co_varnames[:3], method.__defaults__))
        return method(self, *args, **kwargs)

    return wrapper


class Encoder(Helped):
    def __init__(self):
        super().__init__()
        self.second, self.act, self.log, self.__gain = nn.Conv1d(2, 2, 1), nn.GELU(), [], 3

    @logged
    @torch.no_grad()
    def forward(self, x, least=2):
        if x.shape[-1] < least:
            raise ValueError("too short")
        batch, _, length = x.shape
        for _ in range(2):
            y = self.conv(x)
            y = self.act(y * self.__gain)
            y = y.view(batch, -1, length)
            x = x - y
        y = self.second(x)
        y += x
        return super().activate(y)


def test_chains_are_folded_inside_decorators_and_control_flow(kernel_calls):
    model = Encoder().eval()
    ours = optimized(model)
    assert inspect.signature(ours.forward) == inspect.signature(model.forward)
    for each in (ours, copy.deepcopy(ours), torch.compile(ours, backend="eager", fullgraph=True)):
        kernel_calls.clear()
        same(each, model, torch.randn(3, 2, 7))
        assert kernel_calls == ["conv1d mul gelu", "conv1d mul gelu", "conv1d add relu"]
    assert ours.log == model.log[:2]
    with pytest.raises(ValueError, match="too short"):
        ours(signal(), least=6)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda m, _: m.conv.register_forward_hook(lambda _, __, y: -y), "hooks of conv"),
        (lambda m, _: setattr(m, "act", nn.Tanh()), "act has been replaced"),
        (lambda _, patch: patch.setattr(Encoder, "forward", Helped.forward), "method has been replaced"),
    ],
)
def test_a_changed_piece_is_left_to_pytorch(change, why, monkeypatch):
    model = Encoder().eval()
    ours = optimized(model)
    for each in (model, ours):
        change(each, monkeypatch)
    with pytest.warns(RuntimeWarning, match=why):
        same(ours, model, signal())


def reads_it_after_a_failure(m, x):
    try:
        y = m.conv(x)
        y = y.relu().view(10)
    except RuntimeError:
        pass
    return y


def shares_it_with_an_inner_function(m, x):
    m.peek = lambda: y
    y = m.conv(x)
    y = y.relu() + m.peek()
    return y


def names_it_on_the_way(m, x):
    m.last = x
    y = (z := m.conv(x)).relu()
    return y + z


def reads_its_frame(m, x):
    y = m.conv(x).relu()
    return y * len(locals())


def turns_to_another_module(m, x):
    m.last, m = x, m.other
    return m.conv(x).relu()


def takes_a_size(m, x):
    _, _, length = x.shape
    return m.conv(x).relu() / length


@pytest.mark.parametrize(
    "forward",
    [
        reads_it_after_a_failure,
        shares_it_with_an_inner_function,
        names_it_on_the_way,
        reads_its_frame,
        turns_to_another_module,
        takes_a_size,
    ],
)
@pytest.mark.filterwarnings("error:convtune")
def test_what_is_no_piece_keeps_its_bare_layer(forward, kernel_calls):
    model = network(forward, other=Helped())
    same(optimized(model), model, signal(7))
    assert kernel_calls == ["conv1d"]


@pytest.mark.parametrize(("edit", "ops"), [("relu", "conv1d relu"), ("tanh", "conv1d"), ("((((", "conv1d")])
def test_source_that_is_not_what_runs_is_not_used(edit, ops, kernel_calls, tmp_path):
    path, source = tmp_path / "model.py", "def forward(m, x):\n    m.last = x\n    return m.conv(x).relu()\n"
    path.write_text(source)
    model = network(runpy.run_path(str(path))["forward"])
    path.write_text(source.replace("relu", edit))
    same(optimized(model), model, signal())
    assert kernel_calls == [ops]
