"""Finds a constants.h for each kernel file, so that a linter can read it.

Usage: kernel_constants.py PROGRAM FOLDER KERNEL...
Prints each kernel and the folder of its constants.h, each ended by a zero byte.
"""

import json
import subprocess
import sys
from pathlib import Path

# Variants, and a layer that they support. A kernel file that reads `config::` or FROM_HOST() must be
# reached from here.
LAYERS = [
    ("naive", "conv c=4 in=8x8 k=4 filter=3 bias=1"),
    ("bias_act", "bias_act c=12 in=32x32 bias=1 act=relu"),
    ("bias_act", "bias_act c=12 in=32x32 bias=1 out_layout=nchw"),
    ("norm_stats", "norm_stats c=32 in=32x32 groups=8 dtype=f16 scale=1 bias=1"),
    ("channel_norm", "bias_act c=96 in=32x32 dtype=f16 in_norm=layer in_scale=1"),
    ("reduce.*", "conv_reduce in=32x32 k=12 filter=3 pad=1 bias=1"),
    ("chain.apart", "chain c=8 in=9 dtype=f16 | conv k=8 | conv k=8 moments=8"),
    ("direct.*", "conv c=12 in=32x32 k=12 filter=3 pad=1 bias=1 act=prelu:0.1"),
    ("depthwise.*", "conv c=32 in=32x32 k=32 groups=32 filter=5 pad=2 dtype=f16 bias=1"),
    ("depthwise.*", "conv c=32 in=32x32 k=32 groups=32 filter=5 pad=2 dtype=f16 layout=nchw"),
    ("patch.folded", "conv c=3 in=32x32 k=32 filter=3 pad=1 dtype=f16 bias=1 act=relu"),
    ("patch.shifted", "conv c=32 in=32x32 k=32 filter=3 pad=1 dtype=f16 bias=1 act=relu"),
    ("igemm.*", "deconv c=32 in=32x32 k=8 filter=2 stride=2 dtype=f16 bias=1"),
    ("wgmma.pixel_rows", "conv c=32 in=32x32 k=32 filter=3 pad=1 dtype=f16 bias=1 residual=1 moments=8"),
    ("wgmma.pixel_rows", "conv c=32 in=32x32 k=32 filter=3 pad=1 dtype=f16 layout=nchw in_act=snake"),
    ("wgmma.pixel_rows", "conv c=32 in=32x32 k=32 filter=3 pad=1 dtype=f16 in_scale=item late_residual=1"),
    ("wgmma.column_rows", "conv c=32 in=30x30 k=64 filter=3 pad=1 dtype=f16 layout=nchw add=1"),
    ("wgmma.prepared", "conv c=32 in=30x30 k=64 filter=3 pad=1 dtype=f16 layout=nchw in_act=silu"),
    ("naive", "conv c=4 in=8x8 k=4 filter=3 dtype=u8 in_dtype=f16 x_scale=1 x_zero=1 w_zero=1 y_scale=1"),
    ("direct.*", "conv c=12 in=32x32 k=12 filter=3 pad=1 out_dtype=i8 y_scale=1"),
    ("quantized.*", "conv c=6 in=32x32 k=6 groups=6 filter=3 pad=1 dtype=i8 x_zero=1 w_zero=channel bias=1"),
    ("quantized.[st]*", "conv c=6 in=32x32 k=6 groups=6 filter=3 pad=1 dtype=i8 x_zero=1 layout=nchw"),
    ("quantized.quads", "conv c=8 in=32x32 k=8 groups=8 filter=3 pad=1 dtype=i8 x_zero=1 act=silu"),
    ("naive", "wgrad c=4 in=8x8 k=4 filter=3 bias_from=input"),
    ("wgrad.fma", "wgrad c=8 in=30x30 k=8 filter=3 pad=1 bias_from=input"),
    ("wgrad.depthwise", "wgrad c=32 in=30x30 k=32 groups=32 filter=3 pad=1 dtype=f16 bias_from=gradient"),
    ("wgrad.toeplitz", "wgrad c=32 in=30x30 k=32 groups=32 filter=5 pad=2 dtype=f16 bias_from=gradient"),
    ("wgrad.wgmma", "wgrad c=32 in=30x30 k=32 filter=3 pad=1 dtype=f16 layout=nchw bias_from=input"),
    ("wgrad.*", "wgrad c=32 in=32x32 k=32 filter=3 pad=1 dtype=f16 bias_from=gradient"),
    ("chain.depthwise", "chain c=8 in=14x14 dtype=f16 | conv k=48 | conv k=48 groups=48 filter=3 | conv k=8"),
    ("chain.fma", "chain c=1 in=32x32 | conv k=8 filter=3 | conv k=8 | deconv k=1 stride=2"),
    ("chain.sliding", "chain c=8 in=32x32 dtype=f16 | conv k=16 | deconv k=1 filter=3 stride=2"),
    ("chain.tiled", "chain c=1 in=32x32 dtype=f16 | conv k=8 filter=3 | conv k=8 | deconv k=1 stride=2"),
    ("user.strip", "conv c=32 in=32x32 k=32 groups=32 filter=3 pad=1 dtype=f16 bias=1"),
]
EXAMPLE = "examples/kernel/strip.cu"

VERIFIER_CONSTANTS = (
    "namespace layer {"
    " constexpr int dtype = 0, plain_input = 0, upsamples = 1, shuffles = 0, is_norm = 0, has_in_norm = 0,"
    " by_tiles = 1, is_wgrad = 0, is_quantized = 1; }"
)

# Of the kernels that belong to no variant.
EXTRA_CONSTANTS = {
    "tests/tuner/planted.cu": "namespace config { constexpr int fault = 0; }",
    "tests/tuner/planted_norm.cu": "namespace config { constexpr int fault = 0; }",
    "tests/tuner/planted_wgrad.cu": "namespace config { constexpr int fault = 0; }",
    "variants/wgrad/bias.cu": "#define FIELDS_OF_SplitSums 1, 2, 1, 0, 4, 1, 8, 4, 1, 8, 8, 256",
    "variants/libraries/finish.cu": "#define FIELDS_OF_FlatPass 256, 2, 4, 4, 256\n"
    "#define FIELDS_OF_FinishGeometry 1, 36, 1, 4",
    "tuner/verify/kernels/tensors.cu": VERIFIER_CONSTANTS,
    "tuner/verify/kernels/reference.cu": VERIFIER_CONSTANTS,
    "tuner/verify/kernels/chain_reference.cu": VERIFIER_CONSTANTS,
}


def main(program: str, folder: str, *kernels: str) -> None:
    rows = []
    for number, (variants, layer) in enumerate(LAYERS):
        options = ["--variant", variants, "--output", f"{folder}/{number}", "--format", "json"]
        options += ["--kernel", EXAMPLE]
        rows += json.loads(subprocess.check_output([program, "compile", layer, *options]))
    folders = {row["source"]: row["folder"] for row in rows}
    folders[EXAMPLE] = folders["user.strip/strip.cu"]
    constants = Path(rows[0]["folder"], "constants.h").read_text()
    for kernel, extra in EXTRA_CONSTANTS.items():
        own = Path(folder, Path(kernel).stem)
        own.mkdir()
        (own / "constants.h").write_text(constants + extra)
        folders[kernel] = str(own)
    # The other kernels need only a layer's constants.
    for kernel in kernels:
        print(kernel, folders.get(kernel, rows[0]["folder"]), sep="\0", end="\0")


if __name__ == "__main__":
    main(*sys.argv[1:])
