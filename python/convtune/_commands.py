"""`tune`, `query` and `db export`, which run the package's program."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from convtune import _core
from convtune._core import Error, InputError
from convtune._installation import PROGRAM, program_environment
from convtune._sources import Source, StrPath, source_arguments

Sizes = int | Iterable[int]
Words = str | Iterable[str]

MODEL_OPTIONS: dict[str, object] = {
    "overlap": True,
    "db": None,
    "device": "cuda",
    "cache": "cold",
    "kernel": None,
    "variant": None,
    "max_candidates": None,
    "budget": None,
    "thorough": False,
    "verbose": True,
}

_MOST_GPUS = 64
_SWITCHES = (
    "all",
    "chains",
    "deterministic",
    "exhaustive",
    "retune",
    "strict_nan",
    "thorough",
    "training",
)


@dataclass(frozen=True, kw_only=True)
class Result:
    """A layer's winner, or one of its trials. The fields are those of the commands' JSON."""

    name: str
    spec: str
    workload: str
    count: int
    device: str
    cache: Literal["cold", "hot"]
    variant: str
    config: dict[str, int | str]
    status: Literal["ok", "pruned", "wrong", "crashed", "timeout", "build_failed"]
    detail: str
    time_us: float | None
    spread: float | None
    samples: int
    timer: str
    cudnn_us: float | None
    cudnn_conv_us: float | None
    floor_us: float | None
    workspace_bytes: int
    deterministic: bool
    spreads_nan: bool
    size_generic: bool
    registers: int
    shared_bytes: int
    occupancy: float
    finalist: bool
    disturbed: bool
    stale: bool | None
    pinned: bool
    flaw: str = ""
    retired: str = ""
    passed_over: str = ""
    packing_us: float | None = None
    fused: str = ""
    apart_us: float | None = None


class NoWinner(Error):
    """Some layers have no winner. `results` holds those of the others."""

    def __init__(self, message: str, results: Iterable[Result] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


def tune(
    *sources: Source,
    db: StrPath | None = None,
    device: str = "cuda",
    cache: Literal["cold", "hot"] = "cold",
    batch: Sizes | None = None,
    dtype: Words | None = None,
    layout: Words | None = None,
    shape: Mapping[str, Sizes] | None = None,
    dim: Mapping[str, Sizes] | None = None,
    op: str | None = None,
    training: bool = False,
    chains: bool = False,
    kernel: StrPath | Iterable[StrPath] | None = None,
    variant: str | None = None,
    config: str | Mapping[str, int | str] | None = None,
    max_candidates: int | None = None,
    max_workspace_bytes: int | None = None,
    deterministic: bool = False,
    strict_nan: bool = False,
    budget: float | None = None,
    exhaustive: bool = False,
    thorough: bool = False,
    retune: bool = False,
    shard: tuple[int, int] | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    timeout: float | None = None,
    verbose: bool = True,
) -> list[Result]:
    """Tunes the layers that the database lacks, and returns the winners, as `convtune tune` does.

    A source is a workload file, a built-in suite, a spec, a list of those, or what `layers` returns.
    Each keyword is the flag of that name.
    Raises InputError for bad input, and NoWinner if a layer is left without a winner.
    """
    options = dict(locals())
    del options["sources"], options["verbose"]
    held = _held_gpus(device)
    if held:
        options["idle_processes"] = 1
    try:
        return _run("tune", sources, options, verbose)
    except Error as error:
        # Not checked first, since under MPS an exclusive GPU does take the tuner.
        if not any(map(_core.is_exclusive, held)) or (isinstance(error, NoWinner) and error.results):
            raise
        raise InputError(
            "the GPU is in exclusive mode and this process holds it, so the tuner's process cannot use it. "
            "Tune before the program touches the GPU, or in another run: for a model, call "
            "convtune.tune(convtune.layers(model, example)) while both are on the CPU. "
            f"The tuner said: {error}"
        ) from error


def query(
    *sources: Source,
    db: StrPath | None = None,
    all: bool = False,
    gpu: str | None = None,
    cache: Literal["cold", "hot"] = "cold",
    workload: str | None = None,
    name: str | None = None,
    batch: Sizes | None = None,
    dtype: Words | None = None,
    layout: Words | None = None,
    shape: Mapping[str, Sizes] | None = None,
    dim: Mapping[str, Sizes] | None = None,
    op: str | None = None,
    training: bool = False,
    chains: bool = False,
    kernel: StrPath | Iterable[StrPath] | None = None,
    variant: str | None = None,
    config: str | Mapping[str, int | str] | None = None,
    max_workspace_bytes: int | None = None,
    deterministic: bool = False,
    strict_nan: bool = False,
    verbose: bool = True,
) -> list[Result]:
    """Returns the stored winners, or with `all` every trial, as `convtune query` does. Needs no GPU.

    Raises InputError for bad input, and NoWinner if a layer of the sources has no winner.
    """
    options = dict(locals())
    del options["sources"], options["verbose"]
    return _run("query", sources, options, verbose)


def add_export(target: Path, specs: list[str], options: Mapping[str, object]) -> None:
    """Adds to the database `target` what `convtune db export` writes for these layers."""
    with tempfile.TemporaryDirectory() as folder:
        part, sources = str(Path(folder, "part.db")), source_arguments([specs], Path(folder))
        export = ["export", *flags_of(options), "--", part, *sources]
        for arguments in (export, ["merge", "--db", str(target), "--", part]):
            status, _, log = _run_program(["db", *arguments], verbose=False)
            if status != 0:
                raise failure(status, log)


def model_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `overlap` and `tune`'s keywords for a model, with paths that outlast a change of folder."""
    options = {name: given.get(name, default) for name, default in MODEL_OPTIONS.items()}
    if (device := options["device"]) not in ("cuda", "host"):
        raise InputError(f"device={device!r} is neither 'cuda' nor 'host'. The tensors say which GPU.")
    db, files = options["db"] or os.environ.get("CONVTUNE_DB") or "convtune.db", options["kernel"] or []
    files = [files] if isinstance(files, str | os.PathLike) else files
    return options | {"db": Path(db).absolute(), "kernel": [Path(each).absolute() for each in files]}


def _held_gpus(device: str) -> list[int]:
    """Returns those where this process has a context, which the tuner would take for another job's."""
    ordinals = range(_MOST_GPUS) if device == "all" else [_core.cuda_ordinal(str(device))]
    return [each for each in ordinals if each is not None and each < _MOST_GPUS and _core.holds_gpu(each)]


def _joined(value: object, separator: str = ",") -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return separator.join(f"{key}={item}" for key, item in value.items())
    return separator.join(map(str, value)) if isinstance(value, Iterable) else str(value)


def _flags(name: str, value: object) -> list[str]:
    flag = "--" + name.removesuffix("_bytes").replace("_", "-")
    if name in _SWITCHES:
        return [flag] if value else []
    if value is None:
        return []
    if name in ("shape", "dim") and isinstance(value, Mapping):
        separator = "x" if name == "shape" else ","
        return [word for key, sizes in value.items() for word in (flag, f"{key}={_joined(sizes, separator)}")]
    if name == "kernel" and isinstance(value, Iterable) and not isinstance(value, str):
        return [word for path in value for word in (flag, _joined(path))]
    return [flag, _joined(value, "/" if name == "shard" else ",")]


def flags_of(options: Mapping[str, object]) -> list[str]:
    return [word for name, value in options.items() for word in _flags(name, value)]


def _run(
    command: str, sources: Iterable[Source], options: Mapping[str, object], verbose: bool
) -> list[Result]:
    flags = flags_of(options)
    with tempfile.TemporaryDirectory() as folder:
        arguments = [command, "--format", "json", *flags, "--", *source_arguments(sources, Path(folder))]
        status, output, log = _run_program(arguments, verbose)
    if status not in (0, 1) or not output:
        raise failure(status, log)
    results = [
        Result(**{field.name: row[field.name] for field in fields(Result)}) for row in json.loads(output)
    ]
    if status == 1:
        raise NoWinner("".join(line for line in log if not re.match(r"\[\d+/\d+\] ", line)).strip(), results)
    return results


def _run_program(arguments: list[str], verbose: bool) -> tuple[int, bytes, list[str]]:
    """Returns the exit status, standard output, and the lines of standard error."""
    log = []
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            [PROGRAM, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            env=program_environment(),
            encoding="utf-8",
            errors="backslashreplace",
        ) as child,
    ):
        try:
            # Through sys.stderr, because a notebook does not show what is written to the descriptor.
            for line in child.stderr or ():
                log.append(line)
                if verbose:
                    print(line, end="", file=sys.stderr, flush=True)
        except BaseException:
            child.kill()  # each trial is stored as it ends, and the workers die with their parent
            child.wait()
            raise
        child.wait()
        output.seek(0)
        return child.returncode, output.read(), log


def failure(status: int, log: list[str]) -> Error:
    if status < 0:
        cause = signal.strsignal(-status)
        return Error(f"convtune was ended by a signal ({cause}). Run it again: finished trials are stored.")
    start = max((i for i, line in enumerate(log) if line.startswith("error: ")), default=0)
    message = "".join(log[start:]).removeprefix("error: ").strip()
    return InputError(message) if status == 2 else Error(message)
