"""Sources and the import command, on our own samples and on other projects' real files."""

import csv
import gzip
import io
import os
import subprocess
from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[2] / "formats" / "samples"
SPEC = "conv c=3 in=8x8 k=4 filter=3"


def rows(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_equal_layers_of_all_sources_merge(convtune):
    (convtune.folder / "net.txt").write_text("name,count,op,c,in,k,filter\nfirst,2,conv,3,8x8,4,3x3\n")
    assert convtune("import", "net.txt", SPEC).stdout == (
        "name,count,op,n,c,in,k,filter,stride,pad,dilation,groups,out_pad,dtype,layout,bias,act\n"
        "first,3,conv,1,3,8x8,4,3,1,0,1,1,0,f32,nhwc,0,none\n"
    )


def test_a_pasted_spec_is_the_same_layer(convtune):
    pasted = "`" + SPEC.replace(" ", "\u00a0") + "`"
    assert convtune("import", pasted).stdout == convtune("import", SPEC).stdout


def test_training_adds_the_gradients_of_each_convolution(convtune):
    (convtune.folder / "net.csv").write_text(
        "name,count,op,c,in,k,bias\nup,2,deconv,3,8,4,1\nact,1,bias_act,4,8,,1\n"
    )
    found = [
        (r["name"], r["count"], r["op"], r["c"], r["bias_from"])
        for r in rows(convtune("import", "net.csv", "--training"))
    ]
    assert found[2:] == [("up.dgrad", "2", "conv", "4", ""), ("up.wgrad", "2", "wgrad", "4", "input")]


@pytest.mark.parametrize(
    ("keys", "dtype", "result"),
    [
        ("dtype=f16", "i8", "dtype=i8 x_scale=1 w_scale=channel y_scale=1"),
        ("dtype=f16 residual=1", "fp8", "dtype=e4m3 out_dtype=f16 x_scale=1 w_scale=channel residual=1"),
        ("dtype=u8 weight_dtype=i8 out_dtype=i32 x_zero=1", "bf16", "dtype=bf16"),
        ("dtype=u8 weight_dtype=i8 x_zero=1", "u8", "dtype=u8 weight_dtype=i8 x_zero=1"),
        ("weight_dtype=i8 w_scale=1", "f16", "dtype=f16 weight_dtype=i8 w_scale=1"),
    ],
)
def test_a_dtype_quantises_a_layer_or_undoes_that(convtune, keys, dtype, result):
    layer = "conv c=4 in=8 k=4"
    assert rows(convtune("import", f"{layer} {keys}", "--dtype", dtype)) == rows(
        convtune("import", f"{layer} {result}")
    )


def test_a_dtype_of_8_bits_says_which_layers_it_leaves(convtune):
    result = convtune("import", "conv c=4 in=8 k=4", "norm_stats c=4 in=8", "--dtype", "i8")
    assert [row["dtype"] for row in rows(result)] == ["i8", "f32"]
    assert "--dtype i8 leaves 'norm_stats c=4 in=8' as it is" in result.stderr


def test_flags_override_and_multiply(convtune):
    layers = rows(convtune("import", SPEC, "--batch", "1,8", "--dtype", "fp16,bf16", "--layout", "nchw"))
    assert [(row["name"], row["n"], row["dtype"], row["layout"]) for row in layers] == [
        ("conv.n1.f16", "1", "f16", "nchw"),
        ("conv.n8.f16", "8", "f16", "nchw"),
        ("conv.n1.bf16", "1", "bf16", "nchw"),
        ("conv.n8.bf16", "8", "bf16", "nchw"),
    ]


@pytest.mark.parametrize(
    "sample", ["csv/spreadsheet.csv", "miopen/log.txt", "benchdnn/shapes.txt", "trace/steps.json"]
)
def test_content_decides_and_importing_again_changes_nothing(convtune, sample):
    expected = convtune("import", SAMPLES / sample).stdout
    (convtune.folder / "misnamed.onnx").write_bytes(gzip.compress((SAMPLES / sample).read_bytes()))
    convtune("import", "misnamed.onnx", "--output", "layers.csv")
    assert convtune("import", "layers.csv").stdout == expected
    piped = subprocess.run(
        convtune.command("import", "/dev/stdin"),
        input=(SAMPLES / sample).read_text().encode("utf-16"),
        capture_output=True,
        check=True,
    )
    assert piped.stdout.decode() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fsrcn"], "'fsrcn' is not a file, a built-in suite ("),
        (["runs/lr=3/net.csv"], "is not a file"),
        (["conv", "c=3"], "quote a whole spec"),
        (["cnov c=3 in=8 k=1"], "unknown op 'cnov'"),
        ([SPEC, "--dtype", "int4"], "unknown dtype 'int4'"),
        ([SPEC, "--dim", "n=1"], "no source is one"),
        ([SAMPLES / "benchdnn/shapes.txt", "--op", "bias_act"], "Use --op conv or --op deconv"),
    ],
)
def test_a_bad_source_writes_nothing(convtune, arguments, message):
    (convtune.folder / "kept.csv").write_text("kept")
    assert message in convtune("import", *arguments, "--output", "kept.csv", status=2).stderr
    assert (convtune.folder / "kept.csv").read_text() == "kept"


def test_a_trace_larger_than_its_memory_is_streamed(convtune):
    head, events = (SAMPLES / "trace/steps.json").read_text().split("[", 1)
    padding = '{"name": "python_function", "args": {"stack": "' + "x" * 2**16 + '"}},'
    with subprocess.Popen(
        ["sh", "-c", 'ulimit -d 20000 && exec "$@"', "sh", *convtune.command("import", "/dev/stdin")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        output, _ = process.communicate(head + "[" + padding * 640 + events)
    assert output == convtune("import", SAMPLES / "trace/steps.json").stdout


@pytest.mark.parametrize(
    ("path", "flags", "calls", "shapes", "note"),
    [
        ("benchdnn/shapes_resnet_50", [], 53, 20, ""),
        ("benchdnn/shapes_dilated", [], 42, 42, ""),
        ("benchdnn/shapes_3d_unet", [], 8, 8, ""),
        ("benchdnn/shapes_mobilenet_dw", [], 9, 9, ""),
        ("benchdnn/deconv_shapes_2d", ["--op", "deconv"], 60, 60, ""),
        ("miopen/resnet50.txt", [], 59, 59, "1 x 'pool' command"),
        ("miopen/conv_configs_NHWC.txt", [], 5, 5, ""),
        ("pytorch-trace/tracelens/resnet_act_checkpoint.json.gz", [], 78, 32, "6 x pooling"),
    ],
)
def test_real_files(convtune, shared, path, flags, calls, shapes, note):
    result = convtune("import", shared / "data" / path, *flags)
    assert (sum(int(row["count"]) for row in rows(result)), len(rows(result))) == (calls, shapes)
    assert result.stderr.strip().endswith(note) if note else not result.stderr
    (convtune.folder / "again.csv").write_text(result.stdout)
    assert convtune("import", "again.csv").stdout == result.stdout


def test_a_real_trace_without_shapes_says_how_to_record_them(convtune, shared):
    trace = shared / "data/pytorch-trace/hta/alexnet_no_shapes.json.gz"
    assert "record_shapes=True" in convtune("import", trace, status=2).stderr


def test_a_missing_onnx_package_gets_its_remedy(convtune):
    (convtune.folder / "model.onnx").write_bytes(b"\x08\x07")
    (convtune.folder / "onnx.py").write_text("raise ImportError('no onnx here')")
    for env in ({"PYTHONPATH": str(convtune.folder)}, {"CONVTUNE_PYTHON": os.devnull}):
        assert "pip install onnx" in convtune("import", "model.onnx", status=2, env=env).stderr
        report = {row["item"]: row for row in convtune.json("doctor", "--device", "host", env=env)}
        assert "pip install onnx" in report["ONNX importer"]["detail"]


def test_a_trace_from_pytorch_holds_the_layers_that_it_ran(convtune):
    traced, ran = (
        rows(convtune("import", SAMPLES.parent / "pytorch" / f"vocoder.{kind}"))
        for kind in ("json.gz", "csv")
    )
    assert [row["bias"] for row in traced] == ["1"] * 5 + ["0"]
    assert [row | {"bias": "0"} for row in traced] == [row | {"layout": "nchw"} for row in ran]


def test_names_in_any_script_reach_tables_json_and_csv(convtune):
    name = '=\u5c42 \u0441\u043b\u043e\u0439, "\U0001f600"'
    with (convtune.folder / "net.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file).writerows([["name", "op", "c", "in", "k"], [name, "conv", 1, 4, 1]])
    assert name in convtune("tune", "net.csv", "--device", "host", "--variant", "naive").stdout
    assert convtune.json("query")[0]["name"] == name
    assert rows(convtune("query", "--format", "csv"))[0]["name"] == "'" + name


@pytest.mark.parametrize(
    "text", ["op,c,in,k\nconv,1,8,\x9b2J\x07", "op,c,in,k,time\nconv,1,8,1", "op,c,in,k", None]
)
def test_paths_and_cells_reach_the_terminal_as_text(convtune, text):
    name = "a\x1b[2J.csv"
    if text:
        (convtune.folder / name).write_text(text, encoding="utf-8")
    said = convtune("import", name, status=None).stderr
    assert r"a\x1b[2J.csv" in said
    assert said.replace("\n", "").isprintable()
