"""The benchmarks' verdicts must be able to fail. Running the benchmarks themselves takes minutes on a GPU."""

import argparse
import dataclasses
import importlib
import math
from pathlib import Path

import pytest
import torch

pytest.importorskip("torchvision")
pytest.importorskip("timm")


@pytest.fixture
def benchmark_script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[3] / "examples" / "pytorch")
    return importlib.import_module("whole_models")


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("fsrcnn", (1, 1, 12, 12)),
        ("vocoder", (1, 80, 2)),
        ("mobilenet_v2", (2, 3, 32, 32)),
        ("yolo", (2, 3, 64, 64)),
        ("unet3d", (1, 1, 32, 32, 64)),
    ],
)
@torch.no_grad()
def test_one_wrong_layer_shows_in_the_output(benchmark_script, name, size):
    network = benchmark_script.NETWORKS[name]
    model, x = benchmark_script.make(dataclasses.replace(network, input_size=size), "cpu")
    expected = model(x)
    convs = [each for each in model.modules() if isinstance(each, torch.nn.modules.conv._ConvNd)]
    weight = convs[len(convs) // 2].weight
    weight.copy_(weight.flip(0))
    assert benchmark_script.relative_error(model(x), expected) > benchmark_script.MOST_ERROR


@pytest.mark.parametrize("name", ["efficientnet_b0", "yolo"])
@torch.no_grad()
def test_pytorchs_side_loses_its_batch_norms_and_keeps_its_output(benchmark_script, name):
    model, x = benchmark_script.make(
        dataclasses.replace(benchmark_script.NETWORKS[name], input_size=(2, 3, 64, 64)), "cpu"
    )
    expected = model(x)
    benchmark_script.fold_batch_norms(model, x)
    assert not any(isinstance(each, torch.nn.BatchNorm2d) for each in model.modules())
    assert benchmark_script.relative_error(model(x), expected) < 1e-3


def test_overlapping_kernels_are_not_counted_twice(benchmark_script):
    spans = [("b", 1, 14), ("a", 0, 10), ("a", 20, 21)]
    assert list(importlib.import_module("measure").own_times(spans).items()) == [("a", 11), ("b", 4)]


def test_the_layers_that_both_ways_need_count_for_both(benchmark_script, monkeypatch):
    chains, seconds, clock = importlib.import_module("chains"), {"both": 1, "apart": 10, "chain": 100}, [0]
    workloads = [[("a", "both", 1), ("b", "apart", 1)], [("a", "both", 1), ("c", "chain", 3)]]
    monkeypatch.setattr(chains, "workloads_of", lambda *_: workloads)
    monkeypatch.setattr(chains.time, "perf_counter", lambda: sum(clock))
    monkeypatch.setattr(
        chains.convtune, "tune", lambda layers, **_: clock.extend(seconds[each[1]] for each in layers)
    )
    options = argparse.Namespace(models=["net"], db=None, max_candidates=None, thorough=False)
    chains.tune(options, results := {"net": {}})
    assert results["net"]["tuning_s"] == {"ours_apart": 11, "ours": 101}
    assert (results["net"]["chains"], sum(clock)) == (3, 111)


def test_the_verdict(benchmark_script):
    def verdict(error, sides=benchmark_script.PYTORCH + benchmark_script.OURS):
        times = {
            "pytorch_default": (90, 70),
            "pytorch_channels_last": (80, 60),
            "ours": (30, 20),
            "ours_frozen": (30, 10),
        }
        facts = {
            side: {"time_us": dict(enumerate(times[side])), "error": {0: 0.01, 1: error}, "plain_error": 0.01}
            for side in sides
        }
        return benchmark_script.summary("fsrcnn", facts)

    assert verdict(0.01)["speed_up"] == 3
    assert [verdict(error)["ok"] for error in (0.019, 0.021, math.nan)] == [True, False, False]
    assert not verdict(0.01, benchmark_script.OURS)["ok"]


def test_one_wrong_gradient_shows_in_a_training_step(benchmark_script):
    training = importlib.import_module("training")
    network = dataclasses.replace(
        training.TRAINED["mednext"],
        build=lambda: training.architectures.MedNext((4, 8)),
        input_size=(1, 1, 8, 8, 8),
    )
    model, x = training.prepared(network, training.OURS, "cpu")
    expected, plain = (
        training.gradients(model, training.step_of(model, model, x, casts)) for casts in (False, True)
    )
    wrong = [*plain[:-1], plain[-1].flip(0)]

    def verdict(got, sides=(*training.PYTORCH, training.OURS)):
        facts = {
            "error": {"eager": training.error(got, expected)},
            "plain_error": training.error(plain, expected),
        }
        times = dict(zip(sides, (9, 6, 3), strict=False))
        return training.summary(
            network,
            {
                s: facts | {"time_us": {"eager": us}, "peak_mib": {"eager": 12 + us}}
                for s, us in times.items()
            },
        )

    assert [verdict(plain)[key] for key in ("ok", "speed_up", "memory_ratio")] == [True, 2, 15 / 18]
    assert not verdict(wrong)["ok"]
    assert not verdict(plain, training.PYTORCH)["ok"]


def test_a_wrong_output_of_either_process_fails_the_benchmark_of_enable(benchmark_script):
    def is_right(*errors):
        firsts = {
            side: {"error": each} for side, each in zip(("pytorch", "empty", "stored"), errors, strict=True)
        }
        return importlib.import_module("one_line").is_right(firsts)

    assert is_right(0.01, 0.019, 0.019)
    assert not any(is_right(0.01, *errors) for errors in ((0.021, 0.01), (0.01, math.nan)))
