"""cuDNN and cuBLASLt against the reference. They run only on a GPU."""

import pytest


@pytest.fixture(autouse=True)
def _needs_gpu(has_gpu):
    if not has_gpu:
        pytest.skip("needs a GPU")


def verified_configs(convtune, spec, variant, count):
    rows = convtune.json("verify", spec, "--variant", variant, "--max-candidates", count)
    assert {row["status"] for row in rows} == {"ok"}
    return [row["config"] for row in rows]


@pytest.mark.parametrize(
    "spec",
    [
        "conv n=2 c=12 in=32x32 k=12 filter=3 pad=1 bias=1 act=prelu:0.1",
        "conv c=12 in=32x32 k=56 bias=1 act=prelu:0.1",  # an FFT engine lacks its note here
        "deconv c=12 in=32x32 k=56 layout=nchw",
        "conv c=1 in=32x32 k=56 filter=5 pad=2 layout=nchw",  # Winograd's largest tile
        "conv n=2 c=64 in=200 k=64 groups=64 filter=4 pad=3:0 dtype=bf16 layout=nchw bias=1 act=silu",
        "conv n=2 c=16 in=20x20 k=16 filter=5 pad=2 dtype=tf32 layout=nchw",
        "deconv n=2 c=56 in=32x32 k=1 filter=9 stride=4 pad=3 bias=1",
        "deconv n=2 c=32 in=6x6x6 k=16 groups=2 filter=3 stride=2 pad=1 out_pad=1 dtype=f16 residual=1",
    ],
)
def test_cudnn_offers_several_engines_and_all_are_right(convtune, spec):
    configs = verified_configs(convtune, spec, "cudnn", 50)
    assert len({config["engine"] for config in configs}) > 1


def test_cudnn_is_tried_bare_and_fused(convtune):
    spec = "conv n=2 c=64 in=28x28 k=64 filter=3 pad=1 dtype=f16 bias=1 act=relu"
    configs = verified_configs(convtune, spec, "cudnn", 70)
    kinds = {(config["fused"], config.get("round_bias", 0)) for config in configs}
    assert kinds == {(0, 0), (1, 0), (1, 1)}


@pytest.mark.parametrize("dtype", ["f16", "bf16", "tf32"])
def test_a_bare_engine_with_our_epilogue_may_win_a_dense_layer(convtune, dtype):
    spec = f"conv n=2 c=64 in=28x28 k=64 filter=3 pad=1 dtype={dtype} bias=1 act=relu"
    rows = convtune.json("verify", spec, "--variant", "cudnn", "--config", "fused=0", "--max-candidates", 8)
    assert {row["status"] for row in rows} == {"ok"}
    assert sum(row["flaw"] == "" for row in rows) >= 4, [row["detail"] for row in rows]


@pytest.mark.parametrize(
    "types", ["dtype=i8 y_scale=1 act=relu", "dtype=e4m3 y_scale=1 act=silu", "dtype=e4m3 out_dtype=bf16"]
)
def test_cudnn_has_8_bit_engines(convtune, types):
    spec = f"conv n=2 c=64 in=28x28 k=64 filter=3 pad=1 x_scale=1 w_scale=channel bias=1 {types}"
    assert verified_configs(convtune, spec, "cudnn", 4)


def test_a_bias_rounded_to_f16_is_only_a_baseline(convtune):
    spec = "conv n=2 c=64 in=28x28 k=64 filter=3 pad=1 dtype=f16 bias=1 act=relu"
    flags = ["--variant", "cudnn", "--config", "round_bias=1", "--max-candidates", 3]
    rows = convtune.json("verify", spec, *flags)
    assert {(row["status"], row["flaw"] != "") for row in rows} == {("ok", True)}


@pytest.mark.parametrize(
    "spec",
    [
        "conv n=2 c=12 in=32x32 k=12 filter=3 pad=1 bias=1 act=relu",
        "deconv n=3 c=24 in=9x7 k=5 filter=4 stride=2 pad=1 dtype=f16 layout=nchw bias=1",
    ],
)
def test_gemm_reduce_is_right_with_every_reduce_variant(convtune, spec):
    configs = verified_configs(convtune, spec, "gemm_reduce", 12)
    assert len({config["reduce"] for config in configs}) == 3


@pytest.mark.parametrize(
    "spec",
    [
        "conv n=2 c=64 in=14x14 k=32 filter=3 pad=1 dtype=f16 in_strides=96x1 out_strides=96x1 bias=1",
        "deconv n=2 c=8 in=9x7 k=5 filter=4 stride=2 layout=nchw in_strides=800x64x7x1 out_strides=24x1",
    ],
)
def test_the_libraries_take_views(convtune, spec):
    configs = verified_configs(convtune, spec, "cudnn", 90)
    assert {config.get("copies", 0) for config in configs} == {0, 1}
    assert verified_configs(convtune, spec, "gemm_reduce", 3)


@pytest.mark.parametrize("flags", [[], ["--max-candidates", 2]])
def test_cudnn_is_left_out_where_it_would_lose_until_a_thorough_search(convtune, flags):
    spec = "conv n=32 c=96 in=56x56 k=96 filter=7 pad=3 groups=96 dtype=bf16"
    assert "cuDNN is predicted to lose on 1 of 1 layers" in convtune("tune", spec, *flags).stderr
    assert convtune.json("query")[0]["cudnn_us"] is None
    (winner,) = convtune.json("tune", spec, "--thorough")
    assert winner["cudnn_us"] > winner["time_us"]
