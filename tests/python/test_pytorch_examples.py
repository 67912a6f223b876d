"""The benchmarks' verdicts must be able to fail. Running the benchmarks themselves takes minutes on a GPU."""

import importlib
import math
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")


@pytest.fixture
def benchmark_script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples" / "pytorch")
    return importlib.import_module("whole_models")


@pytest.mark.parametrize(
    ("name", "size"),
    [("fsrcnn", (1, 1, 12, 12)), ("vocoder", (1, 80, 2)), ("mobilenet_v2", (2, 3, 32, 32))],
)
@torch.no_grad()
def test_one_wrong_layer_shows_in_the_output(benchmark_script, name, size):
    network = benchmark_script.NETWORKS[name]
    model, x = benchmark_script.make(type(network)(network.build, size), "cpu")
    expected = model(x)
    convs = [each for each in model.modules() if isinstance(each, torch.nn.modules.conv._ConvNd)]
    weight = convs[len(convs) // 2].weight
    weight.copy_(weight.flip(0))
    assert benchmark_script.relative_error(model(x), expected) > benchmark_script.MOST_ERROR


def test_the_verdict(benchmark_script):
    columns = benchmark_script.PYTORCH + benchmark_script.OURS
    times = dict(zip(columns, (90, 60, 70, 80, 30, 20), strict=True))

    def verdict(error):
        errors = dict.fromkeys(columns, 0.01) | {"ours_graph": error}
        return benchmark_script.summary("fsrcnn", [{"time_us": times, "error": errors}])

    assert (verdict(0.01)["speed_up"], verdict(0.01)["speed_up_without_compile"]) == (3, 2)
    assert [verdict(error)["ok"] for error in (0.019, 0.021, math.nan)] == [True, False, False]
    assert not benchmark_script.summary("fsrcnn", [{}, {}])["ok"]
