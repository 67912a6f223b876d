"""Quantised ONNX models, and ONNX Runtime's operators. One model carries many cases, to start Python less."""

import csv
import importlib
import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnx.parser")

SHAPE_KEYS = ("name", "count", "op", "n", "c", "in", "k", "filter")
DEFAULTS = {"stride": "1", "dilation": "1", "groups": "1", "layout": "nchw", "dtype": "f32"}

# s is a scale, zu and zi are zero points, and a 3 marks one for each of three channels.
CONSTANTS = """
    float s = {0.5}, float other_s = {0.25}, float same_s = {0.5}, float[3] s3 = {1, 2, 3},
    float[2] s2 = {1, 2}, float16 half_s = {14336}, float zero = {0}, float six = {6},
    uint8 zu = {7}, uint8 zu0 = {0}, uint8[3] zu3 = {0, 0, 9}, int8 zi = {-7}, int8 zi0 = {0},
    int8[3] zi30 = {0, 0, 0}, int16 z16 = {0}, float8e4m3fn z8 = {0}, float8e5m2 z5 = {0},
    int8[3,2,1] wi = {1, 2, 3, 4, 5, 6}, uint8[3,2,1] wu = {1, 2, 3, 4, 5, 6},
    int8[2,3,1] ti = {1, 2, 3, 4, 5, 6}, int8[2,1,1] di = {1, 2}, float[3,2,1] wf = {1, 2, 3, 4, 5, 6},
    int32[3] b = {1, 2, 3}, float[3] v = {1, 2, 3}, float[3,1] column = {1, 2, 3},
    int64[6] pads = {0, 0, 2, 0, 0, 1}, int64[1] last = {2}, int8[3,2] matrix = {1, 2, 3, 4, 5, 6}"""
ABBREVIATIONS = {"Q": "QuantizeLinear", "DQ": "DequantizeLinear", "ms": "com.microsoft"}


@pytest.fixture(autouse=True)
def this_python(convtune):
    convtune.env["CONVTUNE_PYTHON"] = sys.executable


def save(path, inputs, nodes, outputs="", constants=""):
    nodes = re.sub(r"\b(Q|DQ|ms)\b", lambda word: ABBREVIATIONS[word[0]], nodes)
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g ({inputs}) => ({outputs}) <{CONSTANTS} {constants}> {{ {nodes} }}"""
    )
    onnx.save(model, path)
    return path


def run_import(convtune, inputs, nodes, *flags, outputs="", status=0):
    return convtune(
        "import", save(convtune.folder / "model.onnx", inputs, nodes, outputs), *flags, status=status
    )


def rows(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def keys(row):
    """Those that differ from a plain layer's, with the types of weights and output only if they differ."""
    defaults = DEFAULTS | dict.fromkeys(("weight_dtype", "out_dtype"), row["dtype"])
    return {
        f"{key}={value}"
        for key, value in row.items()
        if key not in SHAPE_KEYS and value not in ("", "0", "none", defaults.get(key))
    }


def layers(result):
    return {row["name"]: keys(row) for row in rows(result)}


def not_tuned(result):
    counts = re.findall(r"(\d+) x ([^,\n]+)", result.stderr.partition("not tuned:")[2])
    return {what: int(count) for count, what in counts}


def import_cases(convtune, cases, outputs=""):
    """A case is the type of its input $x, nodes that make the layer $, and its keys if it is tuned.

    $r is like the layer's output. Each case has its own length, so that no two layers merge.
    """
    inputs, nodes = [], []
    for length, (name, (element, text, _)) in enumerate(cases.items(), 3):
        inputs.append(f"{element}[1,2,{length}] {name}x, float[1,3,{length}] {name}r")
        nodes.append(text.replace("$", name))
    result = run_import(convtune, ", ".join(inputs), "\n".join(nodes), outputs=outputs)
    assert layers(result) == {
        name: set(case[2].split()) for name, case in cases.items() if case[2] is not None
    }
    return result


X, W, CONV = "$a = DQ($x, s) ", "$w = DQ(wi, s) ", "$ = Conv($a, $w) "
LAYER = X + W + CONV
I8 = "dtype=i8 x_scale=1 w_scale=1"
I8_TO_F32 = I8 + " out_dtype=f32"


def test_qdq_operands_give_types_scales_and_zero_points(convtune):
    by_channel = "dtype=i8 out_dtype=f32 x_scale=1 w_scale=channel"
    cases = {
        "symmetric": ("int8", "$a = DQ($x, s, zi0) $w = DQ<axis=0>(wi, s3, zi30)" + CONV, by_channel),
        "asymmetric": (
            "uint8",
            "$a = DQ($x, s, zu) $w = DQ<axis=-3>(wu, s3, zu3) $b = DQ<axis=0>(b, s3) $ = Conv($a, $w, $b)"
            "$y = Q($, s, zu)",
            "dtype=u8 x_scale=1 x_zero=1 w_scale=channel w_zero=channel y_scale=1 y_zero=1 bias=1",
        ),
        "mixed": (
            "uint8",
            X + "$w = DQ(wi, s, zi)" + CONV,
            "dtype=u8 weight_dtype=i8 out_dtype=f32 x_scale=1 w_scale=1 w_zero=1",
        ),
        "trained": (
            "int8",
            X + "$1 = Q<axis=0>(wf, s3, zi30) $w = DQ<axis=0>($1, s3, zi30)" + CONV,
            by_channel,
        ),
        "eight_bit_floats": (
            "float8e4m3fn",
            "$a = DQ($x, s, z8) $1 = Q(wf, s, z8) $w = DQ($1, s, z8)" + CONV + "$y = Q($, s, z8)",
            "dtype=e4m3 x_scale=1 w_scale=1 y_scale=1",
        ),
        "half": ("int8", "$a = DQ($x, half_s) $w = DQ(wi, half_s)" + CONV, I8 + " out_dtype=f16"),
        "transposed": ("int8", X + "$w = DQ(ti, s3) $ = ConvTranspose($a, $w)", by_channel),
        "transposed_depthwise": (
            "int8",
            X + "$w = DQ<axis=0>(di, s2) $ = ConvTranspose<group=2>($a, $w)",
            by_channel + " groups=2",
        ),
        "permuted": ("int8", X + "$1 = DQ(ti, s3) $w = Transpose<perm=[1,0,2]>($1)" + CONV, by_channel),
        "unsqueezed": ("int8", X + "$1 = DQ<axis=0>(matrix, s3) $w = Unsqueeze($1, last)" + CONV, by_channel),
        "padded": ("int8", "$1 = DQ($x, s) $a = Pad($1, pads)" + W + CONV, I8_TO_F32 + " pad=2:1"),
        "contributed": (
            "int8",
            "$a = ms.DQ($x, s) $w = ms.DQ(wi, s)" + CONV + "$y = ms.Q($, s, zi)",
            I8 + " y_scale=1 y_zero=1",
        ),
        "weights_alone": (
            "float",
            "$w = DQ<axis=0>(wi, s3) $ = Conv($x, $w)",
            "weight_dtype=i8 w_scale=channel",
        ),
    }
    assert not_tuned(import_cases(convtune, cases)) == {}


def test_an_output_is_quantised_after_what_folds_and_if_nothing_else_reads_it(convtune):
    quantized = I8 + " y_scale=1"
    cases = {
        "relu": ("int8", LAYER + "$1 = Relu($) $y = Q($1, s)", quantized + " out_dtype=u8 act=relu"),
        "clip": ("int8", LAYER + "$1 = Clip($, zero, six) $y = Q($1, s, zi0)", quantized + " act=relu6"),
        "norm": (
            "int8",
            LAYER + "$1 = BatchNormalization($, v, v, v, v) $y = Q($1, s, zi0)",
            quantized + " scale=1 bias=1",
        ),
        "rounded_first": ("int8", LAYER + "$1 = Q($, s, zi0) $y = Relu($1)", quantized),
        "read_twice": ("int8", LAYER + "$y = Q($, s) $z = Abs($)", I8_TO_F32),
        "shown": ("int8", LAYER + "$y = Q($, s)", I8_TO_F32),
        "residual": (
            "int8",
            LAYER + "$1 = Add($, $r) $2 = Relu($1) $y = Q($2, s)",
            I8_TO_F32 + " residual=1 act=relu",
        ),
        "wide": ("int8", LAYER + "$y = Q($, s, z16)", I8_TO_F32),
        "by_channel": ("int8", LAYER + "$y = Q($, s3)", I8_TO_F32),
        "overflowing": ("int8", LAYER + "$y = Q<saturate=0>($, s, z8)", I8_TO_F32),
        "of_floats": ("float", "$ = Conv($x, wf) $y = Q($, s)", ""),
    }
    result = import_cases(convtune, cases, outputs="float[] shown")
    assert not_tuned(result) == {"QuantizeLinear": 7, "Abs": 1, "Relu": 1}
    assert re.findall(r"layer '(\w+)' keeps a float output, .* with (.*)", result.stderr) == [
        ("wide", "int16 output"),
        ("by_channel", "scales along axis 1 of its output"),
        ("overflowing", "an output that does not saturate"),
    ]


def test_floats_are_quantised_on_load_if_they_are_stored_and_only_the_layer_needs_that(convtune):
    quantize, rest = "$q = Q($x, s, zi0) ", "$a = DQ($q, same_s) " + W + CONV
    cases = {
        "private": ("float", quantize + rest, I8_TO_F32 + " in_dtype=f32"),
        "half": (
            "float16",
            "$q = Q($x, half_s, zi0) $a = DQ($q, half_s) $w = DQ(wi, half_s)" + CONV,
            I8 + " in_dtype=f16 out_dtype=f16",
        ),
        "integers_shared": ("float", quantize + rest + "$z = Abs($q)", I8_TO_F32),
        "reals_shared": ("float", quantize + rest + "$z = Abs($a)", I8_TO_F32),
        "rescaled": ("float", "$q = Q($x, other_s, zi0)" + rest, I8_TO_F32),
        "shifted": ("float", "$q = Q($x, s, zi)" + rest, I8_TO_F32),
        "computed": ("float", "$1 = Abs($x) $q = Q($1, s, zi0)" + rest, I8_TO_F32),
        "activated": ("float", "$a = Relu($x)" + W + CONV, "weight_dtype=i8 w_scale=1"),
    }
    result = import_cases(convtune, cases)
    assert not_tuned(result) == {"QuantizeLinear": 5, "DequantizeLinear": 1, "Abs": 3, "Relu": 1}


def test_a_tensor_between_layers_has_8_bits_where_it_can(convtune):
    nodes = """w = DQ(wi, s)  t = DQ(ti, s)
        a = DQ(x, s)  first = Conv(a, w)
        q1 = Q(first, s, zi0)  d1 = DQ(q1, s)  second = Conv(d1, t)  sum = Add(second, a)
        q2 = Q(sum, s, zi0)  d2 = DQ(q2, s)  third = Conv(d2, w)
        either = If(flag) <then_branch = yes () => (float[] inner) { inner = Conv<strides=[2]>(a, w) },
                           else_branch = no () => (float[] same) { same = Identity(third) }>"""
    assert layers(run_import(convtune, "int8[1,2,5] x, bool flag", nodes)) == {
        "first": {*I8.split(), "y_scale=1"},
        "second": {*I8_TO_F32.split(), "residual=1"},
        "third": {*I8_TO_F32.split(), "in_dtype=f32"},
        "inner": {*I8_TO_F32.split(), "stride=2"},
    }


def test_what_no_spec_can_say_is_counted_with_its_cause(convtune):
    def weights(zero):
        return f"$1 = Q(wf, s, {zero}) $w = DQ($1, s, {zero})"

    cases = {
        "tuned": ("int8", LAYER, I8_TO_F32),
        "wide": ("int16", LAYER, None),
        "narrow": ("int8", X + "$1 = Q<output_dtype=22>(wf, s) $w = DQ($1, s)" + CONV, None),
        "coarse": ("int8", X + weights("z5") + CONV, None),
        "mixed": ("int8", X + weights("z8") + CONV, None),
        "blocked": ("int8", X + "$1 = Abs(wf) $w = DQ<block_size=1>(wi, $1)" + CONV, None),
        "input_channels": ("int8", "$a = DQ($x, s2)" + W + CONV, None),
        "weights_inputs": ("int8", X + "$w = DQ(wi, s2)" + CONV, None),
        "transposed": ("int8", X + "$w = DQ<axis=0>(ti, s2) $ = ConvTranspose($a, $w)", None),
    }
    causes = {what for what in not_tuned(import_cases(convtune, cases)) if what != "DequantizeLinear"}
    assert {what.removeprefix("convolution with ") for what in causes} == {
        "int16 input",
        "int4 weights",
        "float8e5m2 weights",
        "int8 input and float8e4m3fn weights",
        "blocked scales of its weights",
        "scales along axis 1 of its input",
        "scales along axis 1 of its weights",
        "scales along axis 0 of its weights",
    }


def test_integer_operators(convtune):
    scales = "x_scale=1 w_scale=1 y_scale=1"
    cases = {
        "symmetric": (
            "int8",
            "$ = QLinearConv($x, s, zi0, wi, s, zi0, s, zi0) $y = Relu($)",
            "dtype=i8 " + scales,
        ),
        "asymmetric": (
            "uint8",
            "$ = QLinearConv<strides=[2]>($x, s, zu, wu, s3, zu3, s, zi, b)",
            "stride=2 dtype=u8 out_dtype=i8 bias=1 x_scale=1 x_zero=1 w_scale=channel w_zero=channel "
            "y_scale=1 y_zero=1",
        ),
        "first": (
            "float",
            "$q = Q($x, s) $ = QLinearConv($q, s, zu0, wi, s, zi30, s, zu0)",
            "dtype=u8 in_dtype=f32 weight_dtype=i8 " + scales,
        ),
        "bare": ("uint8", "$ = ConvInteger($x, wi) $y = Add($, $)", "dtype=u8 weight_dtype=i8 out_dtype=i32"),
        "dynamic": (
            "float",
            "$q, $s, $z = DynamicQuantizeLinear($x) $ = ConvInteger($q, wu, $z, zu3)",
            "dtype=u8 out_dtype=i32 x_zero=1 w_zero=channel",
        ),
        "unscaled": (
            "float",
            "$q = Q($x, s) $ = ConvInteger($q, wu, , zu)",
            "dtype=u8 out_dtype=i32 w_zero=1",
        ),
    }
    result = import_cases(convtune, cases)
    assert not_tuned(result) == {"Relu": 1, "Add": 1, "DynamicQuantizeLinear": 1, "QuantizeLinear": 1}


def test_shapes_pass_through_onnx_runtimes_operators(convtune):
    nodes = """
        added = ms.QLinearAdd(x, s, zu, x, s, zu, s, zu)
        gate = ms.QLinearGlobalAveragePool(added, s, zu, s, zu)
        squashed = ms.QLinearSigmoid(gate, s, zu, s, zu)
        gated = ms.QLinearMul(squashed, s, zu, added, s, zu, s, zu)
        joined = ms.QLinearConcat<axis=2>(s, zu, gated, s, zu, x, s, zu)
        pooled = ms.QLinearAveragePool<kernel_shape=[3]>(joined, s, zu, s, zu)
        first = QLinearConv(pooled, s, zu, wi, s, zi0, s, zi)
        turned = Transpose<perm=[0,2,1]>(first)
        second = ms.QLinearConv<channels_last=1, pads=[1,1]>(turned, s, zi, ti, s, zi0, s, zu)
        halved = ms.NhwcMaxPool<kernel_shape=[2], strides=[2]>(second)
        third = ms.QLinearConv<channels_last=1>(halved, s, zu, wi, s, zi0, s, zu)"""
    found = rows(run_import(convtune, "uint8[batch,2,length] x", nodes, "--batch", "4", "--dim", "length=10"))
    assert [" ".join(row[key] for key in ("name", "n", "c", "in", "dtype", "layout")) for row in found] == [
        "first 4 2 18 u8 nchw",
        "second 4 3 18 i8 nhwc",
        "third 4 2 10 u8 nhwc",
    ]


def test_a_lost_shape_names_the_flag_that_brings_the_layer_back(convtune):
    model = "uint8[1,2,5] x", "hidden = ms.Mystery(x) a = DQ(hidden, s, zu) w = DQ(wi, s) y = Conv(a, w)"
    assert "Pass --shape a=NxNxN" in run_import(convtune, *model, status=2).stderr
    (row,) = rows(run_import(convtune, *model, "--shape", "a=1x2x9"))
    assert (row["in"], row["dtype"]) == ("9", "u8")


def test_fused_convolutions(convtune):
    def fused(activation, parameters="", operands="$x, wf"):
        numbers = f", activation_params=[{parameters}]" if parameters else ""
        return f'$ = ms.FusedConv<activation="{activation}"{numbers}>({operands})'

    cases = {
        "bare": ("float", "$ = ms.FusedConv<strides=[2]>($x, wf)", "stride=2"),
        "relu": ("float", fused("Relu", operands="$x, wf, v"), "bias=1 act=relu"),
        "summed": ("float", fused("Tanh", operands="$x, wf, , $r"), "residual=1 act=tanh"),
        "leaky": ("float", fused("LeakyRelu", "0.1") + "$y = Add($, $r)", "act=prelu:0.1 late_residual=1"),
        "relu6": (
            "float16",
            "$w = Cast<to=10>(wf)" + fused("Clip", "0.0, 6.0", "$x, $w"),
            "dtype=f16 act=relu6",
        ),
        "clip": ("float", fused("Clip", "0.0, 1.0"), ""),
        "hard": ("float", fused("HardSigmoid", "0.2, 0.5"), ""),
    }
    assert not_tuned(import_cases(convtune, cases)) == {"Clip": 1, "HardSigmoid": 1}


def qlinear(**replaced):
    names = {
        "x": "x",
        "xs": "s",
        "xz": "zu",
        "w": "wi",
        "ws": "s",
        "wz": "zi",
        "ys": "s",
        "yz": "zu",
        "b": "b",
    }
    return f"y = QLinearConv({', '.join((names | replaced).values())})"


BAD_CONSTANTS = """, float[3] negative = {1, -2, 3}, float not_a_number = {nan}, float8e4m3fn one8 = {56}"""
FAULTS = {
    "the scale 'zero' of its output holds 0, but must be positive and finite": (
        "a = DQ(x, s) w = DQ(weights, s) y = Conv(a, w) q = Q(y, zero)"
    ),
    "the scale 'negative' of its weights holds -2": qlinear(ws="negative"),
    "the scale 'not_a_number' of its input holds nan": qlinear(xs="not_a_number"),
    "the scale 'zi' of its input is int8, not a float": qlinear(xs="zi"),
    "the scale 's2' of its weights has the shape [2], but must be one value, or 3 for axis 0": (
        qlinear(ws="s2")
    ),
    "the zero point 'zu3' of its input has the shape [3], but must be one value": (
        "y = ConvInteger(x, wi, zu3)"
    ),
    "the zero point 'zi' of its input is int8, but 'x' is uint8": (
        "a = DQ(x, s, zi) w = DQ(weights, s) y = Conv(a, w)"
    ),
    "the zero point 'one8' of its weights is not 0, but float8e4m3fn has no zero point": (
        "w = DQ(floats, s, one8) a = DQ(x, s) y = Conv(a, w)"
    ),
    "the type of its weights is float, but QLinearConv takes int8 or uint8": qlinear(w="wf"),
    "its bias 'v' is float, not int32": qlinear(b="v"),
    "its activation is 'Swish', not one of Clip,": 'y = ms.FusedConv<activation="Swish">(x, wf)',
    "its activation_params are [], but Clip takes min and max": 'y = ms.FusedConv<activation="Clip">(x, wf)',
}


EACH_MESSAGE = """
import sys
from model import InputError, import_model
for path in sys.argv[1:]:
    try:
        print(import_model(path, [], [], False))
    except InputError as error:
        print(error)
"""


def test_each_fault_is_named(convtune):
    """The program would start Python for each, so all but one go straight to the importer."""
    inputs = "uint8[1,2,5] x, int8[3,2,1] weights, float8e4m3fn[3,2,1] floats"
    paths = [
        save(convtune.folder / f"{number}.onnx", inputs, nodes, constants=BAD_CONSTANTS)
        for number, nodes in enumerate(FAULTS.values())
    ]
    root = Path(__file__).resolve().parents[3]
    env = convtune.env | {"PYTHONPATH": f"{root / 'formats/onnx_importer'}:{root / 'ops'}"}
    others = subprocess.check_output([sys.executable, "-Bc", EACH_MESSAGE, *paths[1:]], env=env, text=True)
    messages = [convtune("import", paths[0], status=2).stderr, *others.splitlines()]
    for expected, message in zip(FAULTS, messages, strict=True):
        assert f"layer 'y': {expected}" in message


def conformance_case(monkeypatch, operator, export):
    """Returns its model, its inputs by name and its output. The package holds its cases as code."""
    module, cases = importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}"), []
    monkeypatch.setattr(
        module, "expect", lambda node, inputs, outputs, name: cases.append((node, inputs, outputs))
    )
    getattr(getattr(module, operator), export)()
    ((node, inputs, (output,)),) = cases
    arrays = dict(zip(node.input, map(np.asarray, inputs), strict=True))
    declared = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for name, each in arrays.items()
    ]
    return onnx.helper.make_model(onnx.helper.make_graph([node], export, declared, [])), arrays, output


@pytest.mark.parametrize(
    ("operator", "export"),
    [
        ("QLinearConv", "export"),
        ("ConvInteger", "export_without_padding"),
        ("ConvInteger", "export_with_padding"),
    ],
)
def test_conformance_cases_match_exactly_with_every_variant(convtune, monkeypatch, device, operator, export):
    model, arrays, expected = conformance_case(monkeypatch, operator, export)
    onnx.save(model, convtune.folder / "model.onnx")
    (row,) = rows(convtune("import", "model.onnx"))
    x, flags = arrays.pop("x"), ["--input", "x.npy", "--output", "y.npy", "--device", device]
    for name, array in arrays.items():
        np.save(convtune.folder / f"{name}.npy", array)
        flags += [
            "--weight" if name == "w" else "--" + name.partition("_point")[0].replace("_", "-"),
            f"{name}.npy",
        ]

    ran = set()
    for layout, axis in (("nchw", 1), ("nhwc", -1)):
        cells = {key: value for key, value in row.items() if key not in ("name", "count", "op") and value}
        spec = " ".join(["conv", *(f"{key}={value}" for key, value in (cells | {"layout": layout}).items())])
        np.save(convtune.folder / "x.npy", np.moveaxis(x, 1, axis))
        listing = convtune.json("variants", spec, "--device", device)
        for variant in sorted({each["variant"] for each in listing if each["configs"]} - ran):
            convtune("run", spec, "--variant", variant, *flags)
            actual = np.moveaxis(np.load(convtune.folder / "y.npy"), axis, 1)
            np.testing.assert_array_equal(actual, expected, err_msg=variant, strict=True)
            ran.add(variant)
    assert "naive" in ran
