"""The fast kernels take every key of the spec but `gnhwc`."""

import pytest

DEPTHWISE = "conv n=2 c=20 in=9x12 k=20 groups=20 dtype=f16"
DENSE = "n=2 c=32 in=6x8 dtype=f16"
LAYERS = [
    f"{DEPTHWISE} filter=3 pad=1",
    f"{DEPTHWISE} filter=13 pad=6",  # depthwise.toeplitz leaves nhwc to the others up to 11x11
    f"conv {DENSE} k=24",
    f"conv {DENSE} k=4 filter=3 pad=1",
    "conv n=2 c=3 in=16x16 k=16 filter=3 dtype=f16",
    "deconv_reduce n=2 in=6x8 k=4 filter=3 stride=2 dtype=f16",
    f"bias_act {DENSE}",
]
EPILOGUE = "scale=1 bias=1 residual=1 act=prelu"
OTHER = {"nhwc": "nchw", "nchw": "nhwc"}


def offered(convtune, spec):
    rows = convtune.json("variants", spec, "--device", "host")
    return {row["variant"] for row in rows if row["configs"]}


@pytest.mark.parametrize("layout", OTHER)
@pytest.mark.parametrize("layer", LAYERS)
def test_no_key_costs_a_layer_a_variant(convtune, layer, layout):
    plain = offered(convtune, f"{layer} layout={layout}")
    assert plain > {"naive"}
    on_input = "" if "reduce" in layer else "add=1 in_act=silu"
    for keys in (f"out_layout={OTHER[layout]}", f"out_dtype=f32 {EPILOGUE} {on_input}"):
        assert offered(convtune, f"{layer} layout={layout} {keys}") >= plain, keys


@pytest.mark.parametrize(
    ("variant", "layout", "layer", "config"),
    [
        ("depthwise.slide", "nhwc", f"{DEPTHWISE} filter=3 pad=1", "channels=2,columns=4,channel_lanes=4"),
        ("depthwise.row", "nchw", f"{DEPTHWISE} filter=3 pad=1", "columns=4,channel_lanes=8"),
        ("depthwise.staged", "nhwc", f"{DEPTHWISE} filter=3 pad=1", "channels=2,columns=4"),
        ("depthwise.staged", "nchw", f"{DEPTHWISE} filter=3 pad=1", "columns=4"),
        ("depthwise.pairs", "nhwc", f"{DEPTHWISE} filter=5 pad=2", "warp_channels=4"),
        ("depthwise.toeplitz", "nhwc", f"{DEPTHWISE} filter=13 pad=6", "rows=1"),
        ("depthwise.toeplitz", "nchw", f"{DEPTHWISE} filter=13 pad=6", "rows=1"),
        ("igemm.pointwise", "nhwc", f"deconv {DENSE} k=12 filter=2 stride=2", "pixels=32"),
        ("igemm.pointwise", "nchw", f"conv {DENSE} k=24", "pixels=32"),
    ],
)
def test_outputs_in_the_other_layout_are_right(convtune, device, variant, layout, layer, config):
    spec = f"{layer} layout={layout} out_layout={OTHER[layout]} {EPILOGUE}"
    flags = ("--device", device, "--variant", variant, "--config", config, "--max-candidates", 1)
    assert [row["status"] for row in convtune.json("verify", spec, *flags)] == ["ok"]


def test_pairs_of_half_channels_give_single_precision_outputs(convtune, device):
    spec = f"{DEPTHWISE} filter=5 pad=2 out_dtype=f32 {EPILOGUE}"
    flags = ("--device", device, "--variant", "depthwise.pairs", "--max-candidates", 1)
    assert [row["status"] for row in convtune.json("verify", spec, *flags)] == ["ok"]
