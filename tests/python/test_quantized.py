"""8-bit layers through the dispatcher, against PyTorch's arithmetic in f64."""

import numpy as np
import pytest

import convtune

torch = pytest.importorskip("torch")

SHAPE = "conv n=2 c=8 in=6x7 k=8 filter=3 pad=1 bias=1 act=relu w_scale=channel"
INT8 = f"{SHAPE} dtype=u8 weight_dtype=i8 x_scale=1 x_zero=1 w_zero=channel y_scale=1 y_zero=1"
FP8 = f"{SHAPE} dtype=e4m3 in_dtype=bf16 x_scale=1 y_scale=1"
NARROW_WEIGHTS = f"{SHAPE} dtype=f16 weight_dtype=i8"
E4M3 = torch.float8_e4m3fn


@pytest.fixture(scope="session")
def dispatcher(device, tmp_path_factory):
    db = tmp_path_factory.mktemp("db") / "layers.db"
    convtune.tune(INT8, FP8, db=db, device=device, variant="quantized.*", max_candidates=1)
    convtune.tune(NARROW_WEIGHTS, db=db, device=device, variant="direct.*", max_candidates=1)
    return convtune.Dispatcher(db, device=device)


def integers(low, high, *shape):
    return torch.from_numpy(np.random.default_rng(len(shape)).integers(low, high + 1, shape)).double()


def by_channel(vector):
    return vector[:, None, None, None]


# Powers of two, so that every result is exact, and so is each tie.
W_SCALE, BIAS = 2 ** integers(-3, -1, 8), integers(-9, 9, 8)


def real_output(x, weights):
    return torch.conv2d(x, weights * by_channel(W_SCALE), BIAS, padding=1).relu()


def run(dispatcher, spec, x, weights, dtype, **vectors):
    place = "cpu" if dispatcher.device == "host" else dispatcher.device
    handle = dispatcher.resolve(spec)
    y = torch.empty(handle.output_shape, dtype=dtype, device=place)
    vectors |= {"w_scale": W_SCALE, "bias": BIAS}
    operands = {name: torch.as_tensor(each).float().to(place) for name, each in vectors.items()}
    x, weights = x.permute(0, 2, 3, 1).contiguous().to(place), weights.to(place)
    handle.run(x, y, handle.pack(weights), workspace=handle.allocate_workspace(), **operands)
    return y.cpu().double().permute(0, 3, 1, 2)


@pytest.mark.parametrize("size", ["6x7", "9x4"])
def test_integers_are_padded_with_their_zero_point_and_rounded_to_even(dispatcher, size):
    x, weights = integers(0, 255, 2, 8, *map(int, size.split("x"))), integers(-8, 7, 8, 8, 3, 3)
    w_zero = integers(-2, 2, 8)
    scales = {"x_scale": 0.25, "x_zero": 101, "w_zero": w_zero, "y_scale": 0.5, "y_zero": 7}
    y = run(dispatcher, INT8.replace("6x7", size), x.byte(), weights.char(), torch.uint8, **scales)
    steps = real_output((x - 101) * 0.25, weights - by_channel(w_zero)) / 0.5
    assert (steps % 1 == 0.5).any()
    assert (steps > 255).any()
    assert y.equal((steps.round() + 7).clamp(0, 255))


def test_a_16_bit_input_feeds_products_of_e4m3(dispatcher):
    x, weights = (integers(-1000, 1000, 2, 8, 6, 7) / 8).bfloat16(), integers(-8, 8, 8, 8, 3, 3)
    y = run(dispatcher, FP8, x, weights.to(E4M3), E4M3, x_scale=0.25, y_scale=2)
    factors = (x.double() / 0.25).clamp(-448, 448).to(E4M3).double()
    assert y.equal((real_output(factors * 0.25, weights) / 2).clamp(max=448).to(E4M3).double())


def test_8_bit_weights_serve_a_16_bit_layer(dispatcher):
    x, weights = integers(-3, 3, 2, 8, 6, 7), integers(-128, 127, 8, 8, 3, 3)
    y = run(dispatcher, NARROW_WEIGHTS, x.half(), weights.char(), torch.half)
    assert y.equal(real_output(x, weights).half().double())


def test_operands_of_other_types_are_refused_by_name(dispatcher):
    x, weights = integers(0, 9, 2, 8, 6, 7), integers(0, 9, 8, 8, 3, 3)
    for given, cause in [
        ((x.byte(), weights.float()), "they are f32, but the layer takes i8. Quantise them first"),
        ((x.byte(), weights.byte()), "they are u8, but the layer takes i8"),
        ((x.char(), weights.char()), "`input`.*its type is i8, not u8"),
        ((x.byte(), weights.char()), "x_scale is None"),
    ]:
        with pytest.raises(convtune.InputError, match=cause):
            run(dispatcher, INT8, *given, torch.uint8)
