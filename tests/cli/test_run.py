"""`convtune run`, against plain NumPy."""

import numpy as np
import pytest

SPEC = "conv n=2 c=3 in=5x6 k=4 filter=2x3"
EVERY_OPERAND = SPEC + " add=1 scale=1 bias=1 residual=1 act=prelu"
NAIVE = ("--device", "host", "--variant", "naive")


def integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def convolve(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], axis=(1, 2))
    return np.einsum("nhwcrs,kcrs->nhwk", windows, w)


X = integers(2, 5, 6, 3, seed=1)
W = integers(4, 3, 2, 3, seed=2)


def run(convtune, spec, *flags, status=0, **arrays):
    """The output array; or the message, if the run should fail."""
    for name, array in arrays.items():
        np.save(convtune.folder / f"{name}.npy", array)
        flags += (f"--{name}", f"{name}.npy")
    result = convtune("run", spec, "--output", "y.npy", *flags, status=status)
    output = convtune.folder / "y.npy"
    if status != 0:
        assert not output.exists()
        return result.stderr
    return np.load(output)


def test_every_operand_reaches_its_place_with_no_database(convtune, device):
    add, residual = integers(*X.shape, seed=3), integers(2, 4, 4, 4, seed=4)
    scale, bias, slopes = np.array([[1, 2, 3, 4], [5, -6, 7, -8], [0.5, 0.25, 2, -1]])
    y = run(
        convtune,
        EVERY_OPERAND,
        *("--device", device, "--variant", "naive"),
        input=X.astype(np.float16),
        weight=W,
        add=add,
        scale=scale,
        bias=bias,
        residual=residual,
        slopes=slopes,
    )
    z = convolve(X + add, W) * scale + bias + residual
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, np.where(z < 0, z * slopes, z))
    assert not convtune.db.exists()


def test_the_files_of_views_hold_their_elements_alone(convtune):
    spec = SPEC + " residual=1 in_strides=40x5x1 in_align=4 residual_strides=0x0x4x1 out_strides=9x1"
    residual = np.broadcast_to(integers(4, 4), (2, 4, 4, 4))
    message = run(convtune, spec, *NAIVE, status=2, input=X, weight=W, residual=integers(2, 4, 4, 4))
    assert "different values for elements that share an address under residual_strides" in message
    y = run(convtune, spec, *NAIVE, input=X, weight=W, residual=residual)
    np.testing.assert_array_equal(y, convolve(X, W) + residual)


def test_a_view_beyond_the_device_is_refused_with_its_size(convtune):
    spec = SPEC + " in_strides=10000000000000x18x3x1"
    message = run(convtune, spec, *NAIVE, status=1, input=X, weight=W)
    assert "no room for another 40000000000360 bytes" in message


@pytest.mark.parametrize("side", ["", "in_"])
def test_snake_is_accurate_for_any_alpha(convtune, device, side):
    alpha = np.float32([0, 1e-44, -1e-38, 1e-20, 1e-3, 1, -7, 1e4, 3e38])
    sizes = np.geomspace(1e-30, 1e38, 2000)
    x = np.float32(np.concatenate([-sizes, sizes, np.linspace(-20, 20, 4001)]))
    x = np.repeat(x[None, :, None], len(alpha), axis=2)
    spec = f"bias_act c={len(alpha)} in={x.shape[1]} {side}act=snake"
    flags = ("--device", device, "--variant", "bias_act")
    y = run(convtune, spec, *flags, input=x, **{side.replace("_", "-") + "alpha": alpha})
    phase = x.astype(float) * alpha
    expected = x + np.sin(phase) ** 2 / np.where(alpha == 0, 1, alpha)
    assert (np.abs(y - expected) <= 2.0**-21 * np.abs(x)).all()


@pytest.mark.parametrize(
    ("layout", "axes"),
    [("kcrs", (0, 1, 2, 3)), ("krsc", (0, 2, 3, 1)), ("rsck", (2, 3, 1, 0))],
)
def test_weight_layouts_in_a_channels_first_half_layer(convtune, layout, axes):
    y = run(
        convtune,
        SPEC + " layout=nchw dtype=f16",
        *NAIVE,
        *("--weight-layout", layout),
        input=X.transpose(0, 3, 1, 2),
        weight=W.transpose(axes),
    )
    np.testing.assert_array_equal(y, convolve(X, W).transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("spec", "flags", "arrays", "words"),
    [
        (
            SPEC,
            (),
            {"input": X[0], "weight": W},
            ["--input", "[5, 6, 3]", "[2, 5, 6, 3]"],
        ),
        (SPEC, (), {"input": X}, ["needs --weight", "[4, 3, 2, 3]"]),
        (SPEC, (), {"weight": W}, ["needs --input"]),
        (
            SPEC,
            (),
            {"input": X, "weight": W, "bias": W},
            ["would ignore --bias", "bias=1"],
        ),
        (SPEC + " act=prelu", (), {"input": X, "weight": W}, ["needs --slopes", "[4]"]),
        (
            "bias_act n=2 c=3 in=5x6",
            (),
            {"input": X, "weight": W},
            ["would ignore --weight"],
        ),
        (
            SPEC,
            ("--weight-layout", "rsck"),
            {"input": X, "weight": W},
            ["[2, 3, 3, 4]", "rsck"],
        ),
        (
            SPEC,
            ("--weight-layout", "oihw"),
            {"input": X, "weight": W},
            ["'oihw'", "kcrs"],
        ),
        (SPEC, ("--config", "threads=7"), {"input": X, "weight": W}, ["threads=7"]),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(convtune, spec, flags, arrays, words):
    message = run(convtune, spec, *NAIVE, *flags, status=2, **arrays)
    assert all(word in message for word in words), message


def test_the_database_decides_and_a_miss_says_so(convtune, device):
    on_device = ("--device", device)
    convtune("tune", SPEC, "--variant", "naive", *on_device)
    before = convtune.db.read_bytes()

    if device == "host":  # on a GPU, cuDNN's choice stands in
        message = run(convtune, SPEC + " act=relu", *on_device, status=2, input=X, weight=W)
        assert f"convtune tune '{SPEC} act=relu'" in message
    np.testing.assert_array_equal(run(convtune, SPEC, *on_device, input=X, weight=W), convolve(X, W))

    np.save(convtune.folder / "input.npy", X[:1])
    files = ("--input", "input.npy", "--weight", "weight.npy", "--output")
    smaller = SPEC.replace("n=2", "n=1")
    assert f"tuned for '{SPEC}'" in convtune("run", smaller, *on_device, *files, "y.npy").stderr
    np.testing.assert_array_equal(np.load(convtune.folder / "y.npy"), convolve(X[:1], W))

    assert "will not overwrite" in convtune("run", smaller, *on_device, *files, convtune.db, status=2).stderr
    assert convtune.db.read_bytes() == before


def test_a_size_generic_kernel_for_aligned_rows_can_be_named(convtune, device):
    spec = "conv c=3 in=5x8 k=4 filter=1 layout=nchw"
    named = ("--variant", "direct.fma", "--config", "in.multiple=4,out.multiple=4", "--size-generic")
    x, w = integers(1, 3, 5, 8), integers(4, 3, 1, 1)
    y = run(convtune, spec, "--device", device, *named, input=x, weight=w)
    np.testing.assert_array_equal(y, np.einsum("nchw,kc->nkhw", x, w[..., 0, 0]))

    verify = ("--device", device, "--max-candidates", 1, *named)
    (verdict,) = convtune.json("verify", spec, *verify)
    assert (verdict["status"], verdict["config"]["in.multiple"]) == ("ok", 4)
    assert convtune.json("compile", spec, *named)[0]["config"]["out.multiple"] == 4
    odd_rows = spec.replace("5x8", "5x7")
    assert "no config has in.multiple=4" in convtune("verify", odd_rows, *verify, status=2).stderr


QUANTIZED = SPEC + " dtype=i8 x_scale=1 x_zero=1 y_scale=1"
BYTES = {"input": X.astype(np.int8), "weight": W, "x-scale": 0.5, "x-zero": np.int8(-1), "y-scale": [1]}


def test_a_quantised_layer_takes_any_numbers_that_its_types_hold(convtune):
    y = run(convtune, QUANTIZED, *NAIVE, **BYTES)
    assert y.dtype == np.int8
    np.testing.assert_array_equal(y, np.rint(convolve(X + 1, W) / 2))


def test_the_bytes_of_e4m3_are_its_bits(convtune):
    bits = np.array([[[0x38], [0xC4], [0x01]]], np.uint8)
    for x in (bits, bits.view("V1")):
        y = run(convtune, "conv c=1 in=3 k=1 dtype=e4m3", *NAIVE, input=x, weight=[[[2.0]]])
        assert y.ravel().tolist() == [2, -6, 2**-8]
    (convtune.folder / "y.npy").unlink()
    x = bits.view(np.int8)
    assert "or their bits" in run(convtune, "conv c=1 in=3 k=1 dtype=e4m3", *NAIVE, status=2, input=x)


def test_ties_round_to_even_whatever_the_scale(convtune):
    arrays = {"input": [[[13], [25], [29]]], "weight": [[[7]]], "y-scale": 14}
    assert run(convtune, "conv c=1 in=3 k=1 dtype=i8 y_scale=1", *NAIVE, **arrays).ravel().tolist() == [
        6,
        12,
        14,
    ]


def test_quantising_on_load_divides_as_onnx_does(convtune):
    x, scale = np.arange(0.5, 100, dtype=np.float32) * np.float32(0.3), np.float32(0.3)
    assert (np.rint(x / scale) != np.rint(x * (1 / scale))).any()
    spec = "conv c=1 in=100 k=1 dtype=i8 in_dtype=f32 out_dtype=i32 x_scale=1"
    y = run(convtune, spec, *NAIVE, input=x.reshape(1, -1, 1), weight=[[[1]]], **{"x-scale": scale})
    np.testing.assert_array_equal(y.ravel(), np.rint(x / scale))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x-scale": 0.0}, "--x-scale x-scale.npy: x_scale is 0, but a scale is a positive number"),
        ({"y-scale": np.nan}, "y_scale is nan"),
        ({"y-scale": [1, 2]}, "one value for the whole tensor"),
        ({"x-zero": 128}, "x_zero is 128, but a zero point of i8 is a whole number from -128 to 127"),
        ({"x-zero": 0.5}, "x_zero is 0.5"),
        ({"x-scale": np.array(48, np.uint8).view("V1")}, "holds raw bytes"),
        ({"input": np.ones(X.shape, np.uint8).view("V1")}, "holds raw bytes"),
        ({"y-zero": 0}, "give a spec with y_zero=1"),
        ({"weight": W + 0.25}, "which is no value of i8. Quantise it"),
        ({"input": np.full(X.shape, 200, np.uint8)}, "it holds 200, which is no value of i8"),
    ],
)
def test_a_bad_scale_zero_point_or_byte_is_named(convtune, arrays, message):
    assert message in run(convtune, QUANTIZED, *NAIVE, status=2, **BYTES | arrays)


def test_integers_are_not_taken_for_floats(convtune):
    message = run(convtune, SPEC, *NAIVE, status=2, input=X.astype(np.int16), weight=W)
    assert "holds integers, but the layer takes f32" in message
