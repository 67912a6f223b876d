"""Where the package's program, its library for AOTInductor and NVIDIA's libraries are."""

import os
import sys
from pathlib import Path

from convtune import _core

PROGRAM = Path(_core.__file__).parent / "bin" / "convtune"
AOTI_LIBRARY = Path(_core.__file__).parent / "lib" / "libconvtune_aoti.so"


def nvidia_folders() -> list[Path]:
    """Returns the folders of NVIDIA's packages for CUDA 13, which PyTorch and the `cuda` extra install."""
    # The working folder is often on sys.path, and is no place to load libraries from.
    roots = [Path(entry, "nvidia") for entry in sys.path if os.path.isabs(entry)]
    # cuDNN's packages for CUDA 12 and 13 fill the same folder, so it counts only beside CUDA 13.
    return [
        root / package / "lib"
        for root in roots
        if os.path.isdir(root / "cu13" / "lib")
        for package in ("cu13", "cudnn")
    ]


def program_environment() -> dict[str, str]:
    """Returns an environment in which the program uses this interpreter and this process's libraries."""
    folders = [os.environ.get("CONVTUNE_CUDA_PATH", ""), *map(str, nvidia_folders())]
    return {
        **os.environ,
        "CONVTUNE_CUDA_PATH": os.pathsep.join(filter(None, folders)),
        "CONVTUNE_PYTHON": os.environ.get("CONVTUNE_PYTHON") or sys.executable,
    }
