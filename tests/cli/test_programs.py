"""The Google Benchmark program and the FSRCNN example."""

import json
from pathlib import Path

import pytest

SPEC = "conv c=3 in=8x8 k=4 filter=3"


@pytest.fixture
def beside(convtune):
    """Runs another program of the build, in the same folder as `convtune` runs."""

    def run(name, *arguments, **keywords):
        runner = type(convtune)(convtune.folder)
        runner.program = convtune.program.with_name(name)
        return runner(*arguments, **keywords)

    return run


def benchmarks(beside, *arguments):
    return json.loads(beside("convtune_bench", "--benchmark_format=json", *arguments).stdout)["benchmarks"]


def test_a_layer_benchmark_says_whether_its_config_is_tuned(convtune, beside, device):
    arguments = (SPEC, "--device", device, "--benchmark_filter=/naive/")
    (untuned,) = benchmarks(beside, *arguments)
    assert untuned["label"].startswith("first config threads=")
    layer_bytes = 4 * (8 * 8 * 3 + 4 * 3 * 3 * 3 + 6 * 6 * 4)
    assert untuned["bytes_per_second"] * untuned["real_time"] * 1e-6 == pytest.approx(layer_bytes)

    convtune("tune", SPEC, "--device", device, "--variant", "naive")
    (tuned,) = benchmarks(beside, *arguments)
    assert tuned["label"].startswith("stored best threads=")


def test_a_users_kernel_gets_a_benchmark(beside, device):
    kernel = Path(__file__).resolve().parents[2] / "examples/kernel/strip.cu"
    layer = "conv c=4 in=8x8 k=4 groups=4"
    (row,) = benchmarks(beside, layer, "--device", device, "--kernel", kernel, "--benchmark_filter=/user")
    assert "/user.strip/" in row["name"]
    assert row["label"].startswith("first config channels=4")


def test_the_dispatchers_costs_are_measured(beside, device):
    launch, resolve = benchmarks(beside, f"--device={device}", "--benchmark_filter=run_handle|resolve_known")
    assert launch["bare_launch_ns"] + launch["overhead_ns"] == pytest.approx(launch["real_time"])
    assert resolve["iterations"] > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--db", "absent.db"), "absent.db"),
        (("--devise", "host"), "--devise"),
        (("--cache",), "--cache"),
    ],
)
def test_the_benchmark_program_names_bad_usage(beside, arguments, cause):
    assert cause in beside("convtune_bench", SPEC, "--device", "host", *arguments, status=2).stderr


def test_the_example_says_that_there_is_no_gpu(beside):
    assert "no GPU" in beside("fsrcnn_example", status=2, env={"CUDA_VISIBLE_DEVICES": ""}).stderr


def test_the_example_is_right_in_every_way(convtune, beside, has_gpu):
    if not has_gpu:
        pytest.skip("needs a GPU")
    for variant in ("*", "cudnn", "gemm_reduce"):
        convtune("tune", "fsrcnn", "--max-candidates", 4, "--variant", variant)
    assert beside("fsrcnn_example").stdout.count("  ok\n") == 6
    convtune("tune", "fsrcnn_chains", "--max-candidates", 4)
    assert beside("fsrcnn_example").stdout.count("  ok\n") == 8
