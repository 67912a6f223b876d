"""Running layers on DLPack arrays."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convtune

PLAIN = "conv n=2 c=3 in=5x6 k=4 filter=2x3"
FULL = PLAIN + " add=1 scale=1 bias=1 residual=1 act=prelu"
BF16 = PLAIN + " dtype=bf16"
REDUCE = "deconv_reduce in=3 k=1 filter=2"


@pytest.fixture(scope="session")
def db(device, tmp_path_factory):
    path = tmp_path_factory.mktemp("db") / "layers.db"
    convtune.tune(PLAIN, FULL, BF16, REDUCE, db=path, device=device, variant="naive", max_candidates=1)
    return path


@pytest.fixture
def dispatcher(db, device):
    return convtune.Dispatcher(db, device=device, variant="naive")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def xp(device):
    """NumPy on the host device, and its twin on a GPU."""
    return np if device == "host" else pytest.importorskip("cupy")


def integers(shape, seed=0):
    """Small enough for every sum to be exact."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def convolve(x, weights):
    windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape[2:], axis=(1, 2))
    return np.einsum("nhwcrs,kcrs->nhwk", windows, weights)


def run_plain(xp, handle, x, packed, **keywords):
    y = xp.empty(handle.output_shape, np.float32)
    handle.run(xp.asarray(x), y, packed, **keywords)
    return y.tolist()


X, W = integers((2, 5, 6, 3), 1), integers((4, 3, 2, 3), 2)
Y = convolve(X, W).tolist()


def test_a_handle_describes_its_layer_and_kernel(dispatcher, device):
    handle = dispatcher.resolve("conv filter=2X3 k=4 in=5x6 c=3 n=2 dtype=fp32")
    assert handle.spec == PLAIN
    assert handle.device == dispatcher.device == {"host": "host", "cuda": "cuda:0"}[device]
    assert (handle.input_shape, handle.weight_shape, handle.output_shape) == (X.shape, W.shape, (2, 4, 4, 4))
    choice = handle.choice
    assert (choice.match, choice.variant, choice.tuned_spec, choice.verified) == (
        "winner",
        "naive",
        PLAIN,
        True,
    )
    assert dispatcher.misses() == []


def test_a_choice_has_its_config_in_the_form_of_a_result(device, tmp_path):
    db = tmp_path / "direct.db"
    [winner] = convtune.tune(PLAIN, db=db, device=device, variant="direct.fma", max_candidates=1)
    assert winner.config
    assert convtune.Dispatcher(db, device=device).resolve(PLAIN).choice.config == winner.config


def test_each_operand_reaches_its_place(dispatcher, xp):
    handle = dispatcher.resolve(FULL)
    shapes = {"add": X.shape, "residual": handle.output_shape, "scale": 4, "bias": 4, "slopes": 4}
    given = {name: integers(shape, seed) for seed, (name, shape) in enumerate(shapes.items(), 3)}
    expected = convolve(X + given["add"], W) * given["scale"] + given["bias"] + given["residual"]
    expected = np.where(expected < 0, expected * given["slopes"], expected)
    operands = {name: xp.asarray(values) for name, values in given.items()}
    packed = handle.pack(xp.asarray(W))
    assert run_plain(xp, handle, X, packed, **operands) == expected.tolist()
    with pytest.raises(convtune.InputError, match=r"`bias`.*shape is \(3,?\), not \(4,?\)"):
        run_plain(xp, handle, X, packed, **operands | {"bias": xp.zeros(3, np.float32)})
    with pytest.raises(convtune.InputError, match="slopes is None"):
        run_plain(xp, handle, X, packed, **operands | {"slopes": None})


def test_a_block_reads_and_writes_slices_of_one_array(device, xp, tmp_path):
    values, weights = integers((3, 6, 7, 9)), integers((4, 3, 1, 1))
    whole = xp.asarray(values.copy())

    def slices(array, n):
        return {"input": array[:n, 1:, :6, 1:4], "output": array[:n, 1:, :6, 4:8]}

    def spec(n, **arrays):
        return convtune.spec_for(f"conv n={n} c=3 in=5x6 k=4", **slices(whole, n) | arrays)

    assert "in_strides=378x63x9x1" in spec(2)
    channels_second = whole.transpose(0, 3, 1, 2)[:2, 1:4, 1:, :6]
    assert spec(2, input=channels_second) == spec(2)
    assert convtune.spec_for(PLAIN, input=xp.asarray(X)) == PLAIN
    convtune.tune(spec(2), db=tmp_path / "views.db", device=device, variant="naive", max_candidates=1)
    dispatcher = convtune.Dispatcher(tmp_path / "views.db", device=device, variant="naive")

    for n, match in ((2, "winner"), (3, "other_size")):
        handle = dispatcher.resolve(spec(n))
        assert handle.choice.match == match
        handle.run(**slices(whole, n), weights=handle.pack(xp.asarray(weights)))
        slices(values, n)["output"][...] = convolve(slices(values, n)["input"], weights)
        assert whole.tolist() == values.tolist()
    with pytest.raises(convtune.InputError, match=r"output .* overlaps input"):
        handle.run(whole[:, 1:, :6, 5:8], whole[:, 1:, :6, 4:8], handle.pack(xp.asarray(weights)))
    with pytest.raises(convtune.InputError, match="overlaps itself"):
        spec(2, output=xp.broadcast_to(whole[:1, 1:, :6, 4:8], (2, 5, 6, 4)))
    with pytest.raises(convtune.InputError, match="no tensor of that name"):
        spec(2, residual=whole)


def test_a_layer_without_weights_takes_none(dispatcher, xp):
    handle = dispatcher.resolve(REDUCE)
    x = np.float32([1, 2, 10, 20, 100, 200]).reshape(handle.input_shape)
    assert run_plain(xp, handle, x, None) == [[[1], [12], [120], [200]]]
    with pytest.raises(convtune.InputError, match="the layer has none"):
        handle.pack(xp.asarray(W))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (2, 3, 1, 0)], ids=["kcrs", "krsc", "rsck"])
def test_the_layout_of_weights_follows_from_their_strides(dispatcher, xp, order):
    handle = dispatcher.resolve(PLAIN)
    stored = xp.asarray(W.transpose(order).astype(np.float16, order="C"))
    assert run_plain(xp, handle, X, handle.pack(stored.transpose(np.argsort(order).tolist()))) == Y


def test_refilled_weights_outlive_what_made_them(db, device, xp):
    handle = convtune.Dispatcher(db, device=device).resolve(PLAIN)
    gc.collect()
    packed = handle.pack(xp.zeros(W.shape, np.float32))
    packed.refill(xp.asarray(W))
    assert run_plain(xp, handle, X, packed, workspace=handle.allocate_workspace()) == Y
    del handle
    gc.collect()
    packed.refill(xp.asarray(W))


def test_another_size_shares_weights_and_is_a_miss(dispatcher, xp, tmp_path):
    specs = [PLAIN.replace("n=2", f"n={n}") for n in (3, 4)]
    first, second = map(dispatcher.resolve, specs)
    packed = first.pack(xp.asarray(W))
    assert second.choice.match == "other_size"
    assert second.accepts(packed)
    assert not dispatcher.resolve(BF16).accepts(packed)
    x = integers(second.input_shape)
    assert run_plain(xp, second, x, packed) == convolve(x, W).tolist()

    assert [miss.spec for miss in dispatcher.misses()] == specs
    dispatcher.write_misses(tmp_path / "misses.csv")
    assert len((tmp_path / "misses.csv").read_text().splitlines()) == 3


def test_the_librarys_errors_are_input_errors(db, device):
    with pytest.raises(convtune.InputError, match=r"absent-\\xff\.db"):
        convtune.Dispatcher("absent-\udcff.db", device=device)
    strict = convtune.Dispatcher(db, device=device, strict=True)
    with pytest.raises(convtune.InputError, match="no kernel for 'stem'"):
        strict.resolve(PLAIN.replace("n=2", "n=3"), name="stem")
    with pytest.raises(ValueError, match="stryde"):
        strict.resolve(PLAIN + " stryde=2")


UNFIT = {
    r"`input`.*type is f64, not f32": lambda xp, x, y: {"input": x.astype(np.float64)},
    r"`output`.*type is i32, not f32": lambda xp, x, y: {"output": y.astype(np.int32)},
    r"`input`.*shape is \(1, 5, 6, 3\), not \(2, 5, 6, 3\)": lambda xp, x, y: {"input": x[:1]},
    r"`output`.*shape is \(\), not": lambda xp, x, y: {"output": xp.zeros((), np.float32)},
    r"`input`.*\(180, 36, 6, 1\).*\(90, 18, 3, 1\).*in_strides=6x1'": lambda xp, x, y: {
        "input": xp.zeros((2, 5, 12, 3), np.float32)[:, :, ::2]
    },
    # CuPy hands a negative stride over as a huge one.
    r"`input`.*No spec fits it.*(negative|overflows)": lambda xp, x, y: {"input": x[:, ::-1]},
    r"`input`.*channels are not last": lambda xp, x, y: {"input": xp.zeros((2, 3, 5, 6), np.float32)},
    r"`input`.*this list gives no DLPack array": lambda xp, x, y: {"input": X.tolist()},
    r"input is aligned to 4 bytes.*in_align=4": lambda xp, x, y: {
        "input": xp.zeros(181, np.float32)[1:].reshape(X.shape)
    },
    r"output .* overlaps input": lambda xp, x, y: {"output": x.reshape(-1)[:128].reshape(y.shape)},
    r"bias is set, but the layer would ignore it": lambda xp, x, y: {"bias": xp.zeros(4, np.float32)},
    r"operand bais is set.*takes input, output": lambda xp, x, y: {"bais": xp.zeros(4, np.float32)},
    r"weights is None or empty.*Handle\.pack": lambda xp, x, y: {"weights": None},
    r"`workspace`.*not dense": lambda xp, x, y: {"workspace": xp.zeros(512, np.uint8)[::2]},
}


@pytest.mark.parametrize("message", UNFIT)
def test_an_unfit_operand_is_refused_and_nothing_runs(dispatcher, xp, message):
    handle = dispatcher.resolve(PLAIN)
    x, y = xp.array(X), xp.zeros(handle.output_shape, np.float32)
    operands = {"input": x, "output": y, "weights": handle.pack(xp.asarray(W))} | UNFIT[message](xp, x, y)
    with pytest.raises(convtune.InputError, match=message):
        handle.run(**operands)
    assert not y.any()


def test_unfit_weights_are_refused(dispatcher, xp):
    handle = dispatcher.resolve(PLAIN)
    for message, weights in {
        "type is f64": xp.zeros(W.shape),
        r"shape is \(4, 2, 3, 3\), not \(4, 3, 2, 3\)": xp.zeros((4, 2, 3, 3), np.float32),
        "not those of kcrs, krsc or rsck": xp.zeros(W.shape, np.float32, order="F"),
    }.items():
        with pytest.raises(convtune.InputError, match=message):
            handle.pack(weights)


def test_only_the_host_device_takes_numpy_and_never_writes_a_read_only_array(dispatcher, device, xp):
    handle = dispatcher.resolve(PLAIN)
    x, y = X.copy(), np.zeros(handle.output_shape, np.float32)
    x.flags.writeable = y.flags.writeable = False
    message = (
        "`output`.*no writable" if device == "host" else "`input`.*on host, but the Dispatcher is on cuda:0"
    )
    with pytest.raises(convtune.InputError, match=message):
        handle.run(x, y, handle.pack(xp.asarray(W)))


def test_threads_share_a_dispatcher(dispatcher, xp):
    packed = dispatcher.resolve(PLAIN).pack(xp.asarray(W))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: run_plain(xp, dispatcher.resolve(PLAIN), i * X, packed), range(16)))
    assert results == [convolve(i * X, W).tolist() for i in range(16)]


def test_pytorchs_parameters_and_channels_last_tensors_go_in_as_they_are(dispatcher, device, torch):
    place = "cpu" if device == "host" else device
    handle = dispatcher.resolve(BF16)
    x = torch.tensor(X, dtype=torch.bfloat16, device=place).permute(0, 3, 1, 2)
    y = x.new_empty(handle.output_shape).permute(0, 3, 1, 2)
    handle.run(x, y, handle.pack(torch.nn.Parameter(torch.tensor(W, device=place))))
    assert y.permute(0, 2, 3, 1).tolist() == Y


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_runs_and_refills_are_captured_on_the_callers_stream(dispatcher, torch):
    handle = dispatcher.resolve(PLAIN)
    x, y = torch.zeros(X.shape, device="cuda"), torch.zeros(handle.output_shape, device="cuda")
    w = torch.zeros(W.shape, device="cuda")
    packed = handle.pack(w)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        stream = torch.cuda.current_stream().cuda_stream
        packed.refill(w, stream=stream)
        handle.run(x, y, packed, stream=stream)
    x.copy_(torch.tensor(X))
    w.copy_(torch.tensor(W))
    graph.replay()
    assert y.tolist() == Y
