"""The ONNX importer. Each import starts Python, so one small model carries many cases."""

import csv
import gzip
import io
import math
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnx.parser")

PLAIN = {"n": "1", "filter": "1", "stride": "1", "pad": "0", "dilation": "1", "groups": "1", "out_pad": "0"}
PLAIN |= {"dtype": "f32", "layout": "nchw", "bias": "0", "act": "none", "count": "1"}


@pytest.fixture(autouse=True)
def this_python(convtune):
    convtune.env["CONVTUNE_PYTHON"] = sys.executable


def rows(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def layers(result, leave_out=("op", "c", "in", "k")):
    """The cells that differ from a plain layer's, by the layer's name."""
    return {
        row.pop("name"): " ".join(
            f"{k}={v}" for k, v in row.items() if v not in ("", PLAIN.get(k)) and k not in leave_out
        )
        for row in rows(result)
    }


def save(convtune, text):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 20, "mine": 1]>' + text)
    onnx.save(model, convtune.folder / "model.onnx")
    return "model.onnx"


# What follows a convolution that makes $, and the keys that it should give. Each case has its own length.
EPILOGUES = {
    "norm": (
        "$1 = BatchNormalization($, v, v, v, v) $2 = Add($x, $1) $y = Relu($2)",
        "scale=1 bias=1 residual=1 act=relu",
    ),
    "affine": ("$1 = Mul($, column) $y = Add($1, column)", "scale=1 bias=1"),
    "norm_last": ("$1 = Add($, $x) $y = BatchNormalization($1, v, v, v, v)", "residual=1"),
    "add_last": ("$1 = Tanh($) $y = Add($1, $x)", "act=tanh late_residual=1"),
    "read_between": ("$1 = Relu($) $y = Sub($1, $)", ""),
    "shape_between": ("$1 = Shape($) $2 = Relu($) $y = Reshape($2, $1)", "act=relu"),
    "doubled": ("$y = Add($, $)", ""),
    "relu6": ("$y = Clip($, zero, six)", "act=relu6"),
    "clip": ("$y = Clip($, zero, one)", ""),
    "near_six": ("$y = Clip($, zero, over_six)", ""),
    "unchanged": ("$1 = Add($, $x) $y = Div($1, one)", "residual=1"),
    "leaky": ("$y = LeakyRelu<alpha=0.1>($)", "act=prelu:0.1"),
    "prelu": ("$y = PRelu($, column)", "act=prelu"),
    "silu": ("$1 = Sigmoid($) $y = Mul($1, $)", "act=silu"),
    "gate_read": ("$1 = Sigmoid($) $2 = Mul($1, $) $y = Sub($2, $1)", ""),
    "gate": ("$1 = Sigmoid($) $y = Mul($1, $x)", "act=sigmoid gate=1"),
    "hardswish": ("$1 = HardSigmoid<alpha=0.16666667>($) $y = Mul($, $1)", "act=hardswish"),
    "erf": (
        "$1 = Div($, root2) $2 = Erf($1) $3 = Add($2, one) $4 = Mul($, $3) $y = Mul($4, half)",
        "act=gelu",
    ),
    "gelu": ("$y = Gelu($)", "act=gelu"),
    "tanh_gelu": ('$y = Gelu<approximate="tanh">($)', "act=gelu_tanh"),
    "mish": ("$y = Mish($)", "act=mish"),
    "mish_by_softplus": (
        "$1 = Softplus($) $2 = Greater($, twenty) $3 = Where($2, $, $1) $4 = Tanh($3) $y = Mul($, $4)",
        "act=mish",
    ),
    "chosen": ("$1 = Less($, zero) $2 = Mul($, half) $y = Where($1, $2, $)", "act=prelu:0.5"),
    "elu": ("$y = Elu<alpha=0.5>($)", "act=elu:0.5"),
    "snake": (
        "$1 = Mul($, column) $2 = Sin($1) $3 = Mul($2, $2) $4 = Mul($3, inverse) $y = Add($, $4)",
        "act=snake",
    ),
    "snake_of_small_alphas": (
        "$1 = Mul($, small) $2 = Sin($1) $3 = Mul($2, $2) $4 = Mul($3, guarded) $y = Add($, $4)",
        "act=snake",
    ),
    "snake_beta": (
        "$1 = Mul($, column) $2 = Sin($1) $3 = Mul($2, $2) $4 = Div($3, inverse) $y = Add($, $4)",
        "",
    ),
}


def test_epilogues_fold_where_nothing_else_reads_between(convtune):
    inputs = ", ".join(f"float[1,2,{3 + i}] {name}_x" for i, name in enumerate(EPILOGUES))
    outputs = ", ".join(f"float[] {name}_y" for name in EPILOGUES)
    nodes = "\n".join(
        f"{name}_ = Conv({name}_x, w) " + text.replace("$", name + "_")
        for name, (text, _) in EPILOGUES.items()
    )
    model = f"""g ({inputs}, float[1,2,99] x, float[2,2,1] w) => ({outputs}, float[] y, float[] shown)
        <float[2] v = {{1, 2}}, float[2,1] column = {{1, 2}}, float zero = {{0}}, float one = {{1}},
         float six = {{6}}, float over_six = {{6.005}}, float half = {{0.5}}, float twenty = {{20}},
         float[2,1] small = {{0, 0.001}}, float[2,1] guarded = {{1e9, 999.999}},
         float[2,1] inverse = {{1, 0.5}}, float root2 = {{{math.sqrt(2)}}}> {{
        {nodes}
        earlier = Conv(x, w) later = Conv(x, w) y = Add(later, earlier)
        shown = Conv(x, w, v) unused = Relu(shown)
    }}"""
    expected = {name + "_": keys for name, (_, keys) in EPILOGUES.items()}
    expected |= {"earlier": "", "later": "residual=1", "shown": "bias=1"}
    assert layers(convtune("import", save(convtune, model))) == expected


def test_an_activation_and_zeros_before_a_layer_fold_into_it(convtune):
    model = """g (float[1,2,5] x, float[2,2,3] w) => (float[] shown)
        <int64[6] pads = {0,0,2,0,0,1}, int64[6] crop = {0,0,-1,0,0,0}, float one = {1}> {
        a = LeakyRelu<alpha=0.1>(x)  b = Pad(a, pads)  both = Conv<pads=[1,1]>(b, w)
        c = Pad(x, pads)  d = Sigmoid(c)  zeros_activated = Conv(d, w)
        e = Pad(x, pads, one)  ones = Conv(e, w)
        f = Pad(x, crop)  cropped = Conv(f, w)
        shown = Tanh(x)  read_twice = Conv(shown, w)
    }"""
    result = convtune("import", save(convtune, model))
    assert layers(result, ("op", "c", "k", "filter")) == {
        "both": "in=5 pad=3:2 in_act=prelu:0.1",
        "zeros_activated": "in=8 in_act=sigmoid",
        "ones": "in=8",
        "cropped": "in=4",
        "read_twice": "in=5",
    }
    assert "3 x Pad, 1 x Tanh" in result.stderr


def test_a_gate_for_each_item_folds_into_the_layer_that_it_feeds(convtune):
    model = """g (float[2,4,6] x, float[4,4,1] w) => (float[] y) {
        pooled = GlobalAveragePool(x)  gate = Sigmoid(pooled)  gated = Mul(gate, x)
        excited = Conv(gated, w)  y = Add(excited, pooled)
    }"""
    result = convtune("import", save(convtune, model))
    assert layers(result, ("op", "n", "c", "k")) == {"excited": "in=6 in_scale=item"}
    assert "1 x Add" in result.stderr


def test_norms_and_upsampling_before_a_layer_fold_into_it(convtune):
    model = save(
        convtune,
        """m (float[2,4,6] x, float[2,4,7] x2, float[2,4,8] x3, float[2,4,9] x4, float[2,4,5] x5)
            => (a, b, c, d, e, f, g)
        <float[4,4,1] w = {1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1}, float[4] v = {1,2,3,4},
         float[4,1] column = {1,2,3,4}, float[2] pair = {1,1}, int64[3] by_group = {0,2,-1},
         int64[3] back = {2,4,7}, float[3] twice = {1,1,2}, float[3] more = {1,1,2.1}> {
            a1 = InstanceNormalization<epsilon=0.001>(x, v, v) a2 = Relu(a1) [instance] a = Conv(a2, w)
            b1 = Reshape(x2, by_group) b2 = InstanceNormalization(b1, pair, pair) b3 = Reshape(b2, back)
            b4 = Mul(b3, column) b5 = Add(b4, column) [group] b = Conv(b5, w)
            c1 = BatchNormalization(x3, v, v, v, v) [batch] c2 = Conv(c1, w) c3 = Relu(c2) c = Add(c3, x3)
            d1 = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x4, "", twice)
            [nearest] d = Conv(d1, w)
            e1 = Resize<mode="linear">(x5, "", twice) [linear] e = Conv(e1, w)
            f1 = Resize<coordinate_transformation_mode="asymmetric">(x, "", twice) [shifted] f = Conv(f1, w)
            g1 = Resize(x2, "", more) [uneven] g = Conv(g1, w)
        }""",
    )
    assert layers(convtune("import", model), leave_out=("n", "c", "k")) == {
        "instance.norm": "op=norm_stats in=6 groups=4 epsilon=0.001 scale=1 bias=1",
        "instance": "op=conv in=6 in_scale=item in_shift=item in_act=relu",
        "group.norm": "op=norm_stats in=7 groups=2 scale=1 bias=1",
        "group": "op=conv in=7 in_scale=item in_shift=item",
        "batch": "op=conv in=8 in_scale=1 in_shift=1 act=relu late_residual=1",
        "nearest": "op=conv in=9 upsample=2",
        "linear": "op=conv in=10",
        "shifted": "op=conv in=12",
        "uneven": "op=conv in=14",
    }


def test_constants_rounded_to_16_bits_still_spell_an_activation(convtune):
    model = """g (float16[1,2,5] x, float16[2,2,1] w) => ()
        <float16 root2 = {15784}, float16 one = {15360}, float16 half = {14336}> {
        y = Conv(x, w)  a = Div(y, root2)  b = Erf(a)  c = Add(b, one)  d = Mul(y, c)  e = Mul(d, half)
    }"""  # the text gives their bits
    assert layers(convtune("import", save(convtune, model))) == {"y": "dtype=f16 act=gelu"}


def test_attributes_and_what_is_left_out(convtune):
    model = """g (float[1,4,8,9] x, float[6,2,2,3] w, float[4,3,3,3] t, float16[1,1,5] hx, float16[1,1,1] hw,
                  double[1,1,5] dx, double[1,1,1] dw) => () {
        pads = Conv<group=2, pads=[1,2,3,4], dilations=[2,1]>(x, w)
        upper = Conv<group=2, auto_pad="SAME_UPPER">(x, w)
        lower = Conv<group=2, auto_pad="SAME_LOWER", strides=[1,2]>(x, w)
        grown = ConvTranspose<group=2, strides=[2,2], pads=[1,1,1,1], output_padding=[1,0]>(x, t)
        sized = ConvTranspose<strides=[2,2], output_shape=[16,20]>(x, t)
        half = Conv(hx, hw)
        wide = Conv(dx, dw)
        pooled = MaxPool<kernel_shape=[2,2]>(x)
    }"""
    result = convtune("import", save(convtune, model))
    assert layers(result, leave_out=("c", "in", "filter")) == {
        "pads": "op=conv k=6 pad=1:3x2:4 dilation=2x1 groups=2",
        "upper": "op=conv k=6 pad=0:1x1 groups=2",
        "lower": "op=conv k=6 stride=1x2 pad=1:0x1 groups=2",
        "grown": "op=deconv k=6 stride=2 pad=1 groups=2 out_pad=1x0",
        "sized": "op=deconv k=3 stride=2 pad=1x0 out_pad=1",
        "half": "op=conv k=1 dtype=f16",
    }
    assert "not tuned: 1 x MaxPool, 1 x double convolution" in result.stderr


COMPUTED = """g (float[batch,4,length] x, float[2,2,1] w) => (float[] y)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[5] zeros = {0,0,0,0,0}> {
    channels = Shape<start=1, end=2>(x)  middle = Div(channels, two)  part = Slice(x, zero, middle, one)
    extent = Shape<start=2>(x)  pads = Concat<axis=0>(zeros, extent)  padded = Pad<mode="edge">(part, pads)
    y = Conv(padded, w)
}"""


def test_sizes_after_same_padding_and_ceil_mode(convtune):
    model = """g (float[1,1,5] x, float[1,1,1] w, float[1,1,3] t) => () {
        a = ConvTranspose<auto_pad="SAME_UPPER", strides=[3]>(x, w)  narrow = Conv(a, w)
        b = ConvTranspose<auto_pad="SAME_LOWER", strides=[2], output_padding=[1]>(x, t)  grown = Conv(b, w)
        c = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)  dropped = Conv(c, w)
        d = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1>(x)  kept = Conv(d, t)
    }"""
    extents = {row["name"]: row["in"] for row in rows(convtune("import", save(convtune, model)))}
    assert extents == {"a": "5", "narrow": "15", "b": "5", "grown": "10", "dropped": "3", "kept": "3"}


@pytest.mark.parametrize(
    ("shape", "node", "keys"),
    [("T,1,4", "Transpose<perm=[1,2,0]>(x)", "in=8"), ("T,5,4,6", "Reshape(x, frames)", "n=40 in=6")],
)
def test_batch_refuses_a_first_dimension_that_is_something_else(convtune, shape, node, keys):
    model = save(
        convtune,
        f"""g (float[{shape}] x, float[4,4,1] w) => () <int64[3] frames = {{-1,4,6}}> {{
            q = {node}  y = Conv(q, w)
        }}""",
    )
    assert "Pass --dim T=N in place of --batch" in convtune("import", model, "--batch", "8", status=2).stderr
    assert layers(convtune("import", model, "--dim", "T=8"), leave_out=("op", "c", "k")) == {"y": keys}


@pytest.mark.parametrize(("shape", "node"), [("T,4,6", "Identity(x)"), ("1,T,4,6", "Reshape(x, frames)")])
def test_batch_refuses_to_replace_what_dim_has_set(convtune, shape, node):
    model = f"""g (float[{shape}] x, float[4,4,1] w) => () <int64[3] frames = {{-1,4,6}}> {{
        q = {node}  y = Conv(q, w)
    }}"""
    result = convtune("import", save(convtune, model), "--dim", "T=8", "--batch", "2", status=2)
    assert "--dim makes the batch size of layer 'y' 8, which --batch would replace" in result.stderr


def test_batch_warns_of_layers_with_a_batch_of_their_own(convtune):
    model = (
        "g (float[1,1,5] x, float[100,1,7] boxes, float[1,1,1] w) => () { y = Conv(x, w) z = Conv(boxes, w) }"
    )
    assert "it is 1 in 'y' and 100 in 'z'" in convtune("import", save(convtune, model), "--batch", "8").stderr


def test_one_flag_fixes_a_length_that_depends_on_data(convtune):
    model = save(
        convtune,
        """g (float[batch,2,5] x, int64 duration, float[2,3,4] w, float[1,3,1] v) => ()
            <int64 zero = {0}, int64 one = {1}> {
            steps = Range(zero, duration, one)  frames = Gather<axis=2>(x, steps)
            up = ConvTranspose<strides=[4]>(frames, w)  post = Conv(up, v)
        }""",
    )
    message = convtune("import", model, "--batch", "1", status=2).stderr
    assert "layer 'up': the shape of its input is [1, 2, ?]" in message
    assert "Pass --dim steps=N to tune it, with 'post'" in message
    found = rows(convtune("import", model, "--batch", "2", "--dim", "steps=10,30"))
    assert [(row["name"], row["n"], row["in"]) for row in found] == [
        ("up.steps=10", "2", "10"),
        ("post.steps=10", "2", "40"),
        ("up.steps=30", "2", "30"),
        ("post.steps=30", "2", "120"),
    ]
    assert "'frames' has 2 unknown extents" in convtune("import", model, "--dim", "frames=9", status=2).stderr


def test_a_spectrogram_of_a_signal_without_a_complex_axis(convtune):
    model = """g (float[1,100] x, float[4,2,1,1] w) => () <int64 hop = {5}, int64 size = {20}> {
        spectrum = STFT<onesided=1>(x, hop, , size)  planes = Transpose<perm=[0,3,2,1]>(spectrum)
        y = Conv(planes, w)
    }"""
    assert layers(convtune("import", save(convtune, model)), ("op",)) == {"y": "c=2 in=11x17 k=4"}


def test_an_attribute_of_the_wrong_type_is_named(convtune):
    model = save(convtune, "g (float[1,2,5] x, float[2,1,1] w) => () { y = Conv<group=2.0>(x, w) }")
    assert "layer 'y': its group has the type FLOAT, not INT" in convtune("import", model, status=2).stderr


def test_damaged_models_are_imported_or_refused():
    fuzzer = Path(__file__).resolve().parents[2] / "formats" / "fuzz" / "onnx_fuzzer.py"
    result = subprocess.run(
        [sys.executable, fuzzer, "--seeded", "240"], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    imported, refused = map(int, result.stdout.split())
    assert min(imported, refused) > 24


def test_symbolic_dimensions_pass_through_computed_shapes(convtune):
    model = save(convtune, COMPUTED)
    assert layers(convtune("import", model, "--dim", "length=50,400", "--batch", "8"), leave_out=("op",)) == {
        "y.length=50": "n=8 c=2 in=100 k=2",
        "y.length=400": "n=8 c=2 in=800 k=2",
    }
    assert layers(convtune("import", model, "--shape", "x=3x4x7"), leave_out=("op",)) == {
        "y": "n=3 c=2 in=14 k=2"
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Pass --dim batch=N --dim length=N"),
        (["--dim", "lenght=5"], "no dimension 'lenght'. Its inputs have: batch, length"),
        (["--dim", "length=0"], "Write it as --dim length=50,400"),
        (["--dim", "length=1000000000000"], "over 12 digits, which is the limit"),
        (["--shape", "input=1x4x7"], "no tensor 'input'. Its inputs are: x, w"),
        (["--shape", "x=4x7"], "it has 3: batchx4xlength"),
        (["--shape", "x=1x6x7"], "layer 'y': its weights take 2 channels, but its input is 1x3x14"),
    ],
)
def test_a_missing_or_wrong_size_names_the_flag(convtune, flags, message):
    assert message in convtune("import", save(convtune, COMPUTED), *flags, status=2).stderr


def test_branches_functions_and_unknown_operators(convtune):
    model = """g (float[1,2,5] x, float[2,2,1] w, float[3,2,1] w3, float[4,2,1] w4, bool flag) => () {
        called = mine.block(x, w)
        either = If(flag) <then_branch = yes () => (float[] a) { a = Conv(x, w3) },
                           else_branch = no () => (float[] b) { b = Identity(x) }>
        hidden = mine.Mystery(x)  after = Conv(hidden, w4)
    }
    <domain: "mine", opset_import: ["": 20]> block (p, q) => (r) { r = Conv(p, q) }"""
    result = convtune("import", save(convtune, model))
    assert sorted(row["k"] for row in rows(result)) == ["2", "3"]
    assert "'yes' are counted once" in result.stderr
    assert (
        "layer 'after': the shape of its input is unknown, since inference stops at the mine.Mystery"
        in result.stderr
    )
    assert "Pass --shape hidden=NxNxN" in result.stderr
    assert (
        layers(convtune("import", "model.onnx", "--shape", "hidden=1x2x9"), ("op",))["after"]
        == "c=2 in=9 k=4"
    )


def test_a_model_may_be_compressed_but_not_cut_short(convtune):
    whole = (
        convtune.folder / save(convtune, "g (float[1,1,5] x, float[1,1,1] w) => () { y = Conv(x, w) }")
    ).read_bytes()
    (convtune.folder / "packed").write_bytes(gzip.compress(whole))
    assert layers(convtune("import", "packed")) == {"y": ""}
    (convtune.folder / "cut").write_bytes(whole[: len(whole) // 2])
    assert "cut: it is not a whole ONNX model" in convtune("import", "cut", status=2).stderr


@pytest.mark.parametrize(
    ("name", "calls", "residuals"), [("resnet50", 53, 16), ("shufflenet", 49, 13), ("squeezenet", 26, 0)]
)
def test_real_models(convtune, shared, name, calls, residuals):
    found = rows(convtune("import", shared / f"data/onnx/light/light_{name}.onnx"))
    assert sum(int(row["count"]) for row in found) == calls
    assert sum(int(row["count"]) for row in found if row.get("residual")) == residuals


def test_layers_make_a_chain_where_nothing_else_reads_between_them(convtune):
    model = save(
        convtune,
        """chains (float[1, 4, 9] x, float[4, 4, 1] w, float[600, 4, 1] wide, float[600, 600, 1] dense)
            => (float[1, 4, 9] y, float[1, 4, 9] shown, float[1, 600, 9] z) {
            a = Conv(x, w) a1 = Relu(a) b = Conv(a1, w) b1 = Add(b, x)
            c0 = Relu(b1) c = Conv(c0, w) c1 = Add(c, b1)
            d0 = Relu(c1) d = Conv(d0, w) shown = Add(d, c1)
            e = Conv(shown, w) y = Relu(e)
            f = Conv(y, wide) z = Conv(f, dense) }""",
    )

    def found(*flags):
        return {row["name"]: row.get("stages", "") for row in rows(convtune("import", model, *flags))}

    unit = "conv k=4 in_act=relu residual=input"
    pair = {"a..b": "conv k=4 act=relu | conv k=4 residual=1"}
    assert found("--chains", "--layout", "nhwc") == pair | {
        "c..d": f"{unit} | {unit}",
        "e": "",
        "f": "",
        "z": "",
    }
    assert found("--chains") == pair | {"c": "", "e": "", "f": "", "z": ""}
    assert not any(found().values())


def shapes(found):
    counts = Counter()
    for row in found:
        keys = ("op", "n", "c", "in", "k", "filter", "stride", "pad", "dilation", "groups", "out_pad")
        counts[tuple(row[key] for key in keys)] += int(row["count"])
    return counts


@pytest.mark.parametrize(
    ("name", "dim", "epilogues"),
    [
        ("resnet18", "batch=2", {"relu": 9, "residual relu": 8, "none": 3}),
        (
            "vocoder",
            "frames=50",
            {"none": 1, "prelu:0.1": 1, "residual none": 1, "silu": 1, "gelu": 1, "tanh": 1},
        ),
    ],
)
def test_models_exported_by_pytorch_hold_the_layers_that_it_ran(convtune, name, dim, epilogues):
    folder = Path(__file__).resolve().parents[2] / "formats" / "pytorch"
    found = rows(convtune("import", folder / f"{name}.onnx", "--dim", dim))
    ran = rows(convtune("import", folder / f"{name}.csv"))
    # The exporter moves the vocoder's causal padding into the convolution after it.
    ran = [row | {"in": "400", "pad": "3:0"} if row["in"] == "403" else row for row in ran]
    assert shapes(found) == shapes(ran)
    folded = Counter()
    for row in found:
        folded[("residual " if row["residual"] else "") + row["act"]] += int(row["count"])
    assert folded == epilogues


def supporting_variants(convtune, row, device):
    """Each variant that runs the layer, as imported or else channels last, with spec and channel axis."""
    found = {}
    for layout, axis in (("nhwc", -1), (row["layout"], 1)):
        cells = {k: v for k, v in row.items() if k not in ("name", "count", "op")} | {"layout": layout}
        spec = " ".join([row["op"], *(f"{k}={v}" for k, v in cells.items())])
        listing = convtune.json("variants", spec, "--device", device)
        found |= {each["variant"]: (spec, axis) for each in listing if each["configs"]}
    return found


@pytest.mark.parametrize("number", range(17))
def test_conformance_cases_give_their_outputs_with_every_variant(convtune, shared, device, number):
    cases = sorted((shared / "data/onnx/node").iterdir())
    assert len(cases) == 17
    case = cases[number]
    x, w, y = (
        onnx.numpy_helper.to_array(onnx.load_tensor(case / "test_data_set_0" / f"{name}.pb"))
        for name in ("input_0", "input_1", "output_0")
    )
    (row,) = rows(convtune("import", case / "model.onnx"))
    variants = supporting_variants(convtune, row, device)
    assert "naive" in variants
    np.save(convtune.folder / "w.npy", w)
    for variant, (spec, axis) in variants.items():
        np.save(convtune.folder / "x.npy", np.moveaxis(x, 1, axis))
        files = ["--input", "x.npy", "--weight", "w.npy", "--output", "y.npy"]
        convtune("run", spec, "--device", device, "--variant", variant, *files)
        actual = np.moveaxis(np.load(convtune.folder / "y.npy"), axis, 1)
        np.testing.assert_allclose(actual, y, rtol=1e-5, atol=1e-5, err_msg=f"{case.name}: {variant}")


HOSTILE = "\x1b]0;it's\x07\x9b2J\u202e"


def hostile_model(convtune, batch):
    model = onnx.load(
        convtune.folder
        / save(convtune, "g (float[1,1,8] x, float[1,1,3] w) => () { y = Conv(x, w) z = mine.Odd(y) }")
    )
    model.graph.node[0].name = "layer" + HOSTILE
    model.graph.node[1].op_type = "Odd" + HOSTILE
    if batch:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = batch
    onnx.save(model, convtune.folder / "model.onnx")
    return "model.onnx"


def is_plain_text(text):
    return text.replace("\n", "").isprintable()


def test_names_reach_the_terminal_as_text(convtune):
    result = convtune("import", hostile_model(convtune, batch=None))
    assert list(layers(result)) == ["layer ]0;it's  2J"]
    assert r"Odd\x1b]0;it's\x07" in result.stderr
    assert is_plain_text(result.stdout + result.stderr)


def test_an_error_shows_names_as_text_and_its_flag_can_be_pasted(convtune):
    model = hostile_model(convtune, batch="b" + HOSTILE)
    error = convtune("import", model, status=2).stderr
    assert r"layer 'layer\x1b]0;it's\x07" in error
    assert is_plain_text(error)
    flag = error.split("Pass ")[1].split(", with")[0].replace("=N", "=5")
    pasted = subprocess.run(
        ["bash", "-c", f'"$@" {flag}', "bash", *convtune.command("import", convtune.folder / model)],
        env=convtune.env,
        capture_output=True,
        text=True,
        check=True,
    )
    assert rows(pasted)[0]["n"] == "5"
