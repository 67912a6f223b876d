"""Finds a constants.h for each kernel file, so that a linter can read it.

Usage: kernel_constants.py PROGRAM FOLDER KERNEL...
Prints each kernel and the folder of its constants.h, each ended by a zero byte.
"""

import json
import subprocess
import sys

# Between them, these must give every variant a layer that it supports.
LAYERS = [
    "conv c=32 in=32x32 k=32 filter=3 pad=1 dtype=f16 bias=1 act=relu",
    "conv c=3 in=32x32 k=32 filter=3 pad=1 dtype=f16 bias=1 act=relu",
    "conv c=12 in=32x32 k=12 filter=3 pad=1 bias=1 act=prelu:0.1",
    "conv c=32 in=32x32 k=32 groups=32 filter=3 pad=1 dtype=f16 bias=1",
    "conv c=32 in=32x32 k=32 groups=32 filter=7 pad=3 dtype=f16 layout=nchw",
    "deconv c=32 in=32x32 k=1 filter=4 stride=2 pad=1 dtype=f16 bias=1",
    "conv_reduce in=32x32 k=12 filter=3 pad=1 bias=1",
    "bias_act c=12 in=32x32 bias=1 act=relu",
]


def main(program: str, folder: str, *kernels: str) -> None:
    command = [program, "compile", *LAYERS, "--output", folder, "--format", "json"]
    rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    folders = {row["source"]: row["folder"] for row in rows}
    # Kernels without a config, such as the verifier's, need only a layer's constants.
    for kernel in kernels:
        print(kernel, folders.get(kernel, rows[0]["folder"]), sep="\0", end="\0")


if __name__ == "__main__":
    main(*sys.argv[1:])
