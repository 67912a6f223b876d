"""--kernel: declarations, includes, and a user's variant in the database."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

STRIP = Path(__file__).resolve().parents[2] / "examples/kernel/strip.cu"
LAYER = "conv n=2 c=4 in=5x6 k=4 groups=4"

# A depthwise 1x1 filter, with a 2-D launch and shared memory.
SCALE = """\
/* convtune
entry: scale
op: conv
dtype: f32
layout: nhwc
param: rows = 2
require: taps == 1 && groups == c && k == c
grid: ceil_div(out_h * out_w, rows), n
block: c, rows
shared_bytes: c * 4
*/
#include <convtune/kernel.cuh>
KERNEL(scale, layer::c * config::rows, 1) {
  const Extents e = extents_of(args);
  float* weights = shared_memory<float>();
  if (threadIdx.y == 0) weights[threadIdx.x] = to_float(packed_weights_of<In>(args)[threadIdx.x]);
  __syncthreads();
  const Index pixel = blockIdx.x * config::rows + threadIdx.y;
  if (pixel >= e.out.volume()) return;
  const Index at = (blockIdx.y * e.out.volume() + pixel) * layer::c + threadIdx.x;
  const float sum = load_input<1>(args, at)[0] * weights[threadIdx.x];
  store_outputs<1>(args, at, &sum, Epilogue<1>(args, threadIdx.x));
}
"""


def write(convtune, text=SCALE, name="scale.cu"):
    path = convtune.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return ["--kernel", name]


def with_lines(lines):
    """They start on line 8."""
    return SCALE.replace("grid:", lines + "\ngrid:")


def offer(convtune, text, layer=LAYER):
    [row] = convtune.json(
        "variants", layer, "--device", "host", *write(convtune, text), "--variant", "user.*"
    )
    return row


DOUBLING = "let: a0 = n\n" + "\n".join(f"let: a{i + 1} = a{i} + a{i}" for i in range(20))
BAD_DECLARATIONS = [
    ("int x;", "scale.cu has no declaration"),
    (SCALE + SCALE, "scale.cu:24: this is a second declaration"),
    ("/* convtune\nentry: a\n", "scale.cu:1: the declaration never ends"),
    (
        "\n/* convtune\nop: conv\ngrid: 1 */",
        "scale.cu:2: the declaration lacks `entry:`, `dtype:`, `layout:`, `b",
    ),
    (with_lines("requires: 1"), "scale.cu:8: 'requires' is not a key. Did you mean 'require'?"),
    (with_lines("some prose"), "scale.cu:8: 'some prose' is not of the form `key: value`"),
    (with_lines("dtype: f16"), "scale.cu:8: `dtype:` is already given on line 4"),
    (with_lines("fuses: bias relu"), "scale.cu:8: 'bias relu' is unknown here"),
    (with_lines("spreads_nan: yes"), "scale.cu:8: expected true or false, but found 'yes'"),
    (with_lines("param: k = 1"), "scale.cu:8: 'k' already has a meaning"),
    (with_lines("param: new = 1"), "scale.cu:8: 'new' is a C++ keyword"),
    (with_lines("param: a = 1, 1"), "scale.cu:8: 1 is listed twice"),
    (with_lines("param: a = 4294967296"), "scale.cu:8: '4294967296' is not a plain integer"),
    (with_lines("let: a = row"), "scale.cu:8: 'row' is not a name of the layer"),
    (with_lines("let: a = filter.w"), "Did you mean 'filter_w'?"),
    (with_lines("let: a = 010"), "scale.cu:8: '010' is not a decimal integer"),
    (with_lines("let: a = 1.5"), "scale.cu:8: '1.5' is not a decimal integer"),
    (with_lines("let: a = (1 + 2"), "scale.cu:8: expected ')', but found the end of the line"),
    (
        with_lines("require: c = 4"),
        "scale.cu:8: expected an operator or the end of the line, but found '= 4'",
    ),
    (with_lines("require: c > 1, k > 1"), "scale.cu:8: the line has 2 expressions"),
    (with_lines("let: a = " + "(" * 100_000), "scale.cu:8: the expression is nested more than 32 deep"),
    (with_lines("let: a = " + "1+" * 100_000), "scale.cu:8: the expression has more than 1000 terms"),
    (with_lines(DOUBLING), "scale.cu:17: the expression has more than 1000 terms"),
    (
        with_lines("\n".join(f"param: p{i} = 1, 2" for i in range(64))),
        "scale.cu:24: the parameters so far have",
    ),
    (with_lines("let: a = c / (rows - 2)"), "groups=4' with rows=2, it divides by 0"),
    (with_lines("let: a = c * 9223372036854775807"), "scale.cu:8: for 'conv n=2 c=4"),
    (SCALE.replace("rows), n", "rows), n / 4"), "it asks for 0 blocks"),
    (
        SCALE.replace("block: c,", "block: out_w,"),
        "scale.cu:9: this value must be the same at every batch size",
    ),
    (SCALE.encode("utf-16"), "Save the source as UTF-8"),
]


@pytest.mark.parametrize(("text", "message"), BAD_DECLARATIONS, ids=range(len(BAD_DECLARATIONS)))
def test_a_bad_declaration_is_refused_with_its_line(convtune, text, message):
    assert (
        message in convtune("compile", LAYER, *write(convtune, text), "--variant", "user.*", status=2).stderr
    )


def test_expressions_follow_c(convtune):
    truths = [
        "1 + 2 * 3 == 7 && 10 - 3 - 2 == 5 && 24 / 4 / 2 == 3 && -7 / 2 == -3 && -7 % 3 == -1",
        "(1 || 0 && 0) && (2 && 3) + (0 || 5) == 2 && !0 + 1 == 2 && (1 < 2 == 1) && !(2 < 2) && 2 >= 2",
        "(1 ? 2 : 0 ? 3 : 4) == 2 && (1 || 1 / 0) && !(0 && 1 / 0) && (0 ? 1 / 0 : 1) && 3 > 2 && 3 != 2",
        "ceil_div(7, 2) == 4 && round_up(7, 4) == 8 && min(1, -2) == -2 && max(1, \\\n -2) == 1  // a remark",
        "n == 2 && in_d == 1 && in_h == 5 && out_w == 6 && rank == 2 && dtype_bytes == 4 && sm_count == 2",
        "op == conv && dtype == f32 && dtype != nhwc && out_layout == nhwc",
    ]
    assert offer(convtune, with_lines("\n".join("require: " + truth for truth in truths)))["reason"] is None


@pytest.mark.parametrize(
    ("text", "layer", "reason"),
    [
        (SCALE, LAYER + " dtype=f16", "its `dtype:` line does not list f16"),
        (SCALE, LAYER + " out_layout=nchw", "its `out_layout:` line does not list nchw"),
        (with_lines("fuses: bias"), LAYER + " bias=1 act=relu", "its `fuses:` line does not list act"),
        (SCALE, LAYER + " out_strides=8x1", "it takes only dense tensors: it lacks `views: true`"),
        (SCALE, LAYER + " filter=3", "line 7 requires taps == 1 && groups == c && k == c"),
        (SCALE, "conv c=600 in=2x2 k=600 groups=600", "line 9 asks for 1200 threads, and the limit is 1024"),
        (with_lines("require: rows > 2\nlet: a = 1 / (rows - 2)"), LAYER, "rows=2, line 8 requires rows > 2"),
    ],
    ids=range(7),
)
def test_a_layer_that_is_not_declared_gets_a_reason(convtune, text, layer, reason):
    assert offer(convtune, text, layer)["reason"].endswith(reason)


def test_configs_are_the_legal_combinations_with_the_first_values_first(convtune):
    text = with_lines("param: a = 3, 1, 2\nparam: b = 5, 4\nrequire: a + b != 6")
    row = offer(convtune, "\ufeff" + text.replace("\n", "\r\n"))
    assert (row["configs"], row["first_config"]) == (4, {"rows": 2, "a": 3, "b": 5})


def test_names_cannot_collide(convtune):
    names = [row["variant"] for row in convtune.json("variants", *write(convtune, name="naive.cu") * 2)]
    assert (names.count("naive"), names.count("user.naive")) == (1, 1)
    both = write(convtune) + write(convtune, name="old/scale.cu")
    assert "would both be the variant user.scale" in convtune("variants", *both, status=2).stderr
    assert "cannot name a variant" in convtune("variants", *write(convtune, name="a*.cu"), status=2).stderr


@pytest.mark.parametrize(("command", "place"), [("compile", "(2): error"), ("verify --device host", ":2:")])
def test_an_error_in_an_include_names_its_line_once(convtune, command, place):
    text = with_lines("param: a = 1, 2") + '#if 0\n#include "absent.h"\n#endif\n  # include "../lib/a.cuh"\n'
    write(convtune, '#pragma once\n#include "b.cuh"\n', "lib/a.cuh")
    write(convtune, '#include "a.cuh"\nint x = oops;\n', "lib/b.cuh")
    flags = [*write(convtune, text, "src/scale.cu"), "--variant", "user.*"]
    errors = convtune(*command.split(), LAYER, LAYER + " pad=0:1", *flags, status=1).stderr
    assert errors.count("src/../lib/b.cuh" + place) == 1
    assert "absent.h" not in errors


@pytest.mark.parametrize("command", ["compile", "verify --device host"])
def test_what_a_gpu_would_refuse_does_not_compile(convtune, command):
    for text, message in [
        (SCALE.replace("layer::c * config::rows, 1", "7, 1"), "asks for more threads than KERNEL"),
        (SCALE + "#include <cstdint>\n", "there is no <cstdint>"),
    ]:
        flags = [*write(convtune, text), "--variant", "user.*"]
        assert message in convtune(*command.split(), LAYER, *flags, status=1).stderr


def test_the_command_for_a_wrong_result_repeats_it(convtune, device):
    flags = write(
        convtune, SCALE.replace("return;", "return;\n  if (pixel == 7) return;"), "it's $HOME/scale.cu"
    )
    warning = convtune("tune", LAYER, "--device", device, *flags, "--variant", "user.*", status=1).stderr
    assert (
        "8 of 240 outputs are wrong on exact data; the first, at [0, 1, 1, 0] in nhwc order, is " in warning
    )
    command = shlex.split(warning.split("to repeat: ")[1].splitlines()[0])
    assert convtune(*command[1:], status=1).stderr in warning


def test_own_packing_and_sizes_as_constants(convtune, device):
    lines = "size_generic: false\nlet: width = out_w\npacked_bytes: k * 8\n"
    lines += "deterministic: false\nspreads_nan: true"
    text = with_lines(lines).replace("(args)[threadIdx.x]", "(args)[2 * threadIdx.x + 1]")
    text += """
        static_assert(derived::width == 6);
        PACKING_KERNEL(scale_pack) {
          const auto twice = [&](UIndex i) { return source_weight(args, i / 2, 0, 0, 0, 0); };
          pack_weights<float>(args, 2 * layer::k, twice);
        }"""
    convtune("tune", LAYER, "--device", device, *write(convtune, text), "--variant", "user.*")
    trials = convtune.json("query", "--all")
    facts = {(t["status"], t["size_generic"], t["deterministic"], t["spreads_nan"]) for t in trials}
    assert facts == {("ok", False, False, False)}  # it does not spread NaN, whatever it declares


def test_a_kernel_that_spreads_nan_is_wrong_or_if_it_says_so_flawed(convtune, device):
    def verify(text, status):
        text = text.replace("weights[threadIdx.x];", "weights[threadIdx.x] + 0 * load_input<1>(args, 0)[0];")
        flags = ["--device", device, *write(convtune, text), "--variant", "user.*", "--format", "json"]
        result = convtune("verify", LAYER, *flags, status=status)
        [row] = json.loads(result.stdout)
        assert "wrong on data with Inf and NaN" in row["detail"]
        return row["status"], row["flaw"], "is flawed, and cannot win" in result.stderr

    assert verify(SCALE, 1) == ("wrong", "", False)
    flaw = "an Inf or NaN makes NaN of outputs that should not be"
    assert verify(with_lines("spreads_nan: true"), 0) == ("ok", flaw, True)


WRAPPING = """/* convtune
entry: wrapping
param: side = 0, 1, 2, 3, 4
op: conv
dtype: f32
layout: nhwc
require: rank == 2 && groups == c && k == c
grid: ceil_div(n * out_h * out_w * c, 64)
block: 64
*/
#include <convtune/kernel.cuh>
// On one side, the padding is the next row or image times 0.
KERNEL(wrapping, 64, 1) {
  const Extents e = extents_of(args);
  const Index output = blockIdx.x * 64 + threadIdx.x;
  UIndex rest = output;
  const Index channel = take(rest, layer::c), x = take(rest, e.out.w), y = take(rest, e.out.h);
  if (rest >= e.n) return;
  float sum = 0;
  for (int tap = 0; tap < layer::filter.h * layer::filter.w; ++tap) {
    const Index row = y + tap / layer::filter.w - layer::pad.h;
    const Index column = x + tap % layer::filter.w - layer::pad.w;
    const Index at = input_strides(e).pixel(rest, 0, row, column) + channel;
    const bool in_rows = inside(row, e.in.h), in_columns = inside(column, e.in.w);
    const int side = in_rows == in_columns ? -1 : in_rows ? 1 + (column < 0) : 3 + (row < 0);
    const bool wraps = side == config::side && inside(at, e.n * e.in.volume() * layer::c);
    const float value = load_input<1>(args, at, wraps || (in_rows && in_columns))[0];
    sum += (wraps ? 0 * value : value) * packed_weights_of<In>(args)[tap * layer::k + channel];
  }
  store_outputs<1>(args, output, &sum, Epilogue<1>(args, channel));
}
"""


def test_a_nan_from_the_next_row_or_image_is_found_under_a_large_filter(convtune, device):
    layer = "conv n=2 c=2 in=14x14 k=2 groups=2 filter=13 pad=6"
    flags = ["--device", device, *write(convtune, WRAPPING), "--variant", "user.*"]
    rows = convtune.json("verify", layer, *flags, status=1)
    assert {row["config"]["side"]: row["status"] for row in rows} == {0: "ok"} | dict.fromkeys(
        range(1, 5), "wrong"
    )


def test_relu_does_not_pass_as_relu6(convtune, device):
    store = "store_outputs<1>(args, at, &sum, Epilogue<1>(args, threadIdx.x));"
    text = with_lines("fuses: act").replace(store, "output_of(args)[at] = sum < 0 ? 0 : sum;")
    flags = ["--device", device, *write(convtune, text), "--variant", "user.*"]
    assert convtune.json("verify", LAYER + " act=relu", *flags)[0]["status"] == "ok"
    assert convtune.json("verify", LAYER + " act=relu6", *flags, status=1)[0]["status"] == "wrong"


def test_a_kernel_that_takes_no_part_is_mentioned(convtune):
    flags = ["--device", "host", *write(convtune), "--variant", "[nu]*"]
    warning = convtune("tune", LAYER + " bias=1", *flags).stderr
    assert "user.scale takes none of the layers. For conv, its `fuses:` line does not list bias" in warning
    write(convtune, with_lines("fuses: bias"))
    assert "user.scale is not tuned as its file is now" in convtune("bench", LAYER + " bias=1", *flags).stderr
    assert "warning" not in convtune("tune", LAYER + " bias=1", *flags).stderr
    assert "warning" not in convtune("bench", LAYER + " bias=1", *flags).stderr


def test_bench_runs_a_named_config_that_is_no_finalist(convtune, device):
    text = with_lines("param: a = 1, 2, 3, 4").replace(
        "  const Extents", "  static_assert(config::a != 3);\n  const Extents"
    )
    text = text.replace("return;", "return;\n  if (config::a == 4) return;")
    flags = [LAYER, "--device", device, *write(convtune, text), "--variant", "user.*"]
    convtune("tune", *flags, "--config", "a=1")
    stored = convtune.json("query", "--all")

    [row] = convtune.json("bench", *flags, "--all", "--config", "a=2")
    assert (row["config"]["a"], row["status"], row["finalist"]) == (2, "ok", False)
    assert row["time_us"] > 0
    for config, message in [("a=3", "build_failed"), ("a=4", "as wrong"), ("a=5", "no candidate has a=5")]:
        assert message in convtune("bench", *flags, "--config", config, status=1).stderr
    assert convtune.json("query", "--all") == stored


def run_layer(convtune, n, *flags, status=0):
    x = np.arange(n * 120, dtype=np.float32).reshape(n, 5, 6, 4)
    w = np.float32([1, -2, 3, 0.5])
    np.save(convtune.folder / "x.npy", x)
    np.save(convtune.folder / "w.npy", w.reshape(4, 1, 1, 1))
    files = ["--input", "x.npy", "--weight", "w.npy", "--output", "y.npy"]
    result = convtune("run", LAYER.replace("n=2", f"n={n}"), *files, *flags, status=status)
    if status == 0:
        np.testing.assert_array_equal(np.load(convtune.folder / "y.npy"), x * w)
    return result.stderr


def test_the_dispatcher_runs_it_at_the_sizes_that_it_allows(convtune, device):
    kernel = write(convtune, with_lines("require: n < 5"))
    convtune("tune", LAYER, "--device", device, *kernel, "--variant", "user.*")
    if device == "host":
        assert "Give its file with --kernel" in run_layer(convtune, 2, "--device", device, status=2)
    else:
        (convtune.folder / "scale.cu").unlink()
        kernel = []
    flags = ["--device", device, *kernel]
    assert "ran user.scale rows=2: the winner" in run_layer(convtune, 2, *flags)
    assert "ran user.scale rows=2: tuned for" in run_layer(convtune, 4, *flags)
    assert "ran user.scale" not in run_layer(convtune, 5, *flags, status=2 if device == "host" else 0)
    assert convtune.json("bench", LAYER, *flags, "--variant", "user.scale")[0]["status"] == "ok"


def test_only_an_edit_outdates_a_users_trials(convtune, device):
    def stale(*flags):
        return {trial["variant"] for trial in convtune.json("query", "--all", *flags) if trial["stale"]}

    def tune(*flags):
        return convtune("tune", LAYER, "--device", device, *flags).stderr

    write(convtune, "// one", "a/own.cuh")
    kernels = write(convtune, SCALE + '#include "own.cuh"', "a/scale.cu") + write(convtune, name="other.cu")
    tune(*kernels, "--variant", "user.scale")
    tune(*kernels, "--variant", "user.other")
    assert "0 rejected" in tune("--variant", "naive")
    convtune("db", "prune")
    assert {trial["variant"] for trial in convtune.json("query", "--all")} == {
        "naive",
        "user.scale",
        "user.other",
    }

    shutil.move(convtune.folder / "a", convtune.folder / "b")
    kernels[1] = "b/scale.cu"
    assert stale(*kernels) == set()
    assert "1 already tuned" in tune(*kernels, "--variant", "user.*")

    write(convtune, "// two", "b/own.cuh")
    assert (stale(), stale(*kernels)) == (set(), {"user.scale"})
    assert "1 already tuned" in tune(*kernels, "--variant", "user.other")
    assert "1 measured" in tune(*kernels, "--variant", "user.scale")

    write(convtune, "// one", "b/own.cuh")
    tune(*kernels, "--variant", "user.scale")
    convtune("db", "prune", *kernels)
    assert stale(*kernels) == set()
    [winner] = convtune.json("bench", LAYER, "--device", device, *kernels, "--variant", "user.scale")
    assert (winner["status"], winner["stale"]) == ("ok", False)


@pytest.mark.parametrize(
    "layer",
    [
        "conv c=8 in=9x11 k=8 groups=8 filter=3x5 stride=2 pad=1x2 dilation=2x1 dtype=bf16 scale=1 act=silu",
        "conv n=2 c=3 in=13 k=3 groups=3 filter=4 pad=-1:3 add=1 in_act=relu residual=1 bias=1 act=prelu",
        "conv n=2 c=8 in=5x7 k=8 groups=8 filter=3 pad=1 dtype=f16 in_act=snake bias=1 act=snake",
    ],
    ids=["2d", "1d", "snake"],
)
def test_the_example_is_right_at_any_size(convtune, device, layer):
    limit = ["--max-candidates", 1] if device == "host" else []
    convtune(
        "verify",
        layer,
        "--device",
        device,
        "--kernel",
        STRIP,
        "--variant",
        "user.*",
        "--size-generic",
        *limit,
    )


def strip_for_views():
    """The example with the changes that docs/own-kernel-reference.md lists."""
    text = STRIP.read_text()
    for dense, strided in [
        ("require: c % channels == 0", "views: true\nrequire: c % channels == 0\n" + VECTORS_FIT),
        ("i * layer::c, inside", "i * input_strides(e).w, inside"),
        ("const Index first", "const layer::OutOffset first"),
        ("o * layer::k", "o * output_strides(e).w"),
    ]:
        assert dense in text
        text = text.replace(dense, strided)
    return text


VECTORS_FIT = """\
require: min(channels * dtype_bytes, 16) <= in_vector_bytes
require: min(channels * out_dtype_bytes, 16) <= out_vector_bytes"""


def test_a_kernel_takes_views_if_it_says_so(convtune, device):
    layer = "conv n=2 c=8 in=5x6 k=8 groups=8 filter=3 pad=1 dtype=f16 add=1 residual=1 "
    layer += "in_strides=100x12x1 add_align=4 residual_strides=16x1 out_strides=24x1"
    assert offer(convtune, strip_for_views(), layer)["first_config"]["channels"] == 2
    flags = ["--device", device, "--variant", "user.*", "--size-generic", "--max-candidates", 1]
    convtune("verify", layer, *write(convtune, strip_for_views()), *flags)


def test_the_names_for_views_are_free_in_a_kernel_without_them(convtune):
    assert (
        offer(convtune, with_lines("let: in_vector_bytes = 3\nrequire: in_vector_bytes == 3"))["configs"] == 1
    )


# Uses every name that docs/own-kernel-reference.md promises.
PUBLIC_NAMES = """
constexpr Index shape[] = {layer::rank, layer::c, layer::k, layer::groups, layer::c_per_group,
    layer::k_per_group, layer::taps, layer::filter.d, layer::stride.h, layer::dilation.w, layer::pad.w};
static_assert(layer::op == Op::conv && layer::dtype == DType::f16 && layer::out_dtype != DType::bf16);
static_assert(layer::layout == Layout::nhwc && layer::out_layout != Layout::nchw && shape[0] == 2);
static_assert(min(layer::c, 3) == 3 && max(1.0f, 2) == 2);
// The built-in kernels' other names are free.
constexpr int warp_size = 32, pack = 0, kept = 0, activate = 0;
struct Dims {};
INLINE u64 batch_stride(const KernelArgs& args, const Strides& strides) { return strides.n; }
INLINE float widen(Half a, BFloat b) { return to_float(a) + to_float(b); }

KERNEL(everything, 32, 1) {
  const Extents e = extents_of(args);
  const auto in = input_strides(e), out = output_strides(e);
  UIndex id = threadIdx.x + blockIdx.x * blockDim.x + gridDim.x;
  const Index at = in.pixel(e.n, e.in.d, e.out.h, take(id, 3)) + out.n + out.d + out.h + out.w + out.channel;
  In* shared = shared_memory<In>(16);
  __shared__ int count;
  atomicAdd(&count, 1);
  stage_input<8>(shared, input_from(args, out.group), at, inside(at, 9));
  copy_async<16>(shared, input_of(args), true);
  commit_copies();
  wait_copies<0>();
  __syncthreads();
  __syncwarp();
  store_shared(shared, load_global<8>(packed_weights_of<In>(args), true));
  u32 a[4];
  load_matrices<4, true>(a, shared);
  float c[4] = {widen(from_float<Half>(1), from_float<BFloat>(2)), load_residual<1>(args, at)[0]};
  mma<In>(c, a, load_shared<4>(shared).words);
  UNROLL_BY(2)
  for (i64 i = 0; i < min(ceil_div(at, 2), 4); ++i) c[i] = shuffle(c[i], 0) + shuffle_xor(c[i], 1);
  NO_UNROLL
  for (int i = 0; i < max(round_up(at, 2), 4); ++i) c[0] = sum_across_lanes<8>(max(c[0], 1.0f));
  printf("%u\\n", to_tf32(c[0]));
  c[1] = Epilogue<4>(args, 0).apply(1, c[1], 0);
  store_global(output_of(args), Vector<Out, 4>::from(c));
}
"""


@pytest.mark.parametrize("command", ["compile", "verify --device host"])
def test_the_public_names_compile(convtune, command):
    text = SCALE.replace("f32", "f16") + PUBLIC_NAMES
    flags = [*write(convtune, text), "--variant", "user.*"]
    assert len(convtune.json(*command.split(), LAYER + " dtype=f16", *flags)) == 1
