"""What a profiler sees: the NVTX ranges, and how `profile` starts Nsight."""

import json
import os
import shutil
import sys

import numpy as np
import pytest

SPEC = "bias_act c=4 in=6 act=relu"
CANDIDATE = "naive threads=128"
HOST = ("--device", "host")

# Stands in for nsys and ncu: runs the program, and writes its own arguments as the report.
FAKE_TOOL = """
import json, pathlib, subprocess, sys

words = sys.argv[1:]
flag, extension = ("--output", ".nsys-rep") if words[0] == "profile" else ("--export", ".ncu-rep")
program = words[words.index("bench") - 1 :]
if "--source-folders" in words:
    assert list(pathlib.Path(words[words.index("--source-folders") + 1]).rglob("naive.cu"))
    program = [word.replace("cuda:7", "host") for word in program]
status = subprocess.run(program).returncode
pathlib.Path(words[words.index(flag) + 1] + extension).write_text(json.dumps(words))
sys.exit(status)
"""


@pytest.fixture
def workload(convtune):
    (convtune.folder / "net.csv").write_text("name,op,c,in,act\nstem,bias_act,4,6,relu\n")
    return "net.csv"


@pytest.fixture
def tuned(convtune, workload):
    convtune("tune", workload, "--variant", "naive", *HOST)
    return workload


def ranges(convtune, *arguments):
    """Each range that ended, as the names from the outermost of its thread down to its own."""
    record = convtune.folder / "ranges.txt"
    record.write_text("")
    recorder = convtune.program.parent / "tests" / "libnvtx_recorder.so"
    convtune(*arguments, env={"NVTX_INJECTION64_PATH": str(recorder), "NVTX_RECORD": str(record)})
    return {tuple(line.split("\t")) for line in record.read_text().splitlines()}


def tools(convtune, script):
    """An environment in which nsys and ncu are this Python script."""
    folder = convtune.folder / "tools"
    folder.mkdir(exist_ok=True)
    for name in ("nsys", "ncu"):
        (folder / name).write_text(f"#!{sys.executable}\n{script}")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def either_sizing(paths):
    """On the host device it is chance whether a kernel or its size-generic form is the faster."""
    return {tuple(name.removesuffix(" (size-generic)") for name in path) for path in paths}


def test_ranges_name_the_layer_and_the_candidate(convtune, workload):
    convtune.env["CONVTUNE_CACHE_DIR"] = str(convtune.folder / "cache")
    layer = ("worker", "layer stem")
    seen = either_sizing(ranges(convtune, "tune", workload, "--variant", "naive", *HOST))
    assert {
        ("sweep of 1 layers", "layer stem"),
        (*layer, f"verify {CANDIDATE}"),
        (*layer, f"time {CANDIDATE}", f"run {CANDIDATE}"),
        (*layer, "time finalists", f"run {CANDIDATE}"),
    } <= seen
    assert any(path[-1].startswith("compile ") and CANDIDATE in path[-1] for path in seen)

    assert {
        ("sweep of 1 layers", "layer stem"),
        (*layer, "first runs", f"run {CANDIDATE}"),
        (*layer, "time finalists", f"run {CANDIDATE}"),
    } <= either_sizing(ranges(convtune, "bench", "--all", workload, *HOST))

    np.save(convtune.folder / "x.npy", np.zeros((1, 6, 4)))
    seen = ranges(convtune, "run", SPEC, "--input", "x.npy", "--output", "y.npy", *HOST)
    assert either_sizing(seen) == {(f"{SPEC}: {CANDIDATE}",)}


def test_profile_runs_bench_with_the_users_flags(convtune, tuned):
    env = tools(convtune, FAKE_TOOL)
    result = convtune("profile", "--output", "my 100%p", tuned, *HOST, "--variant", "na*", env=env)
    assert "stem" in result.stdout
    words = json.loads((convtune.folder / "my 100%p.nsys-rep").read_text())
    assert words[words.index("bench") :] == ["bench", "--all", tuned, *HOST, "--variant", "na*"]

    convtune("profile", tuned, "--ncu", "--device", "cuda:7", env=env)
    words = json.loads((convtune.folder / "convtune.ncu-rep").read_text())
    assert words[words.index("--nvtx-include") + 1] == "first runs/"
    assert "--line-info" in words


def test_a_failed_capture_keeps_the_earlier_report(convtune, tuned):
    earlier = convtune.folder / "convtune.nsys-rep"
    earlier.write_text("earlier")
    assert "wrote no report" in convtune("profile", tuned, *HOST, env=tools(convtune, ""), status=1).stderr
    assert "Nsight Systems" in convtune("profile", tuned, *HOST, env={"PATH": "."}, status=2).stderr
    assert "GPU kernels only" in convtune("profile", tuned, *HOST, "--ncu", status=2).stderr
    assert "no folder" in convtune("profile", tuned, *HOST, "--output", "absent/x", status=2).stderr
    assert earlier.read_text() == "earlier"


@pytest.mark.skipif(not shutil.which("nsys"), reason="needs Nsight Systems")
def test_nsight_systems_accepts_the_command(convtune, tuned):
    convtune("profile", tuned, *HOST)
    assert (convtune.folder / "convtune.nsys-rep").stat().st_size > 0
