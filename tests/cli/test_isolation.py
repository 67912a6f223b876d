"""Who is blamed when a worker dies or stalls, with two layers in it at once."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import pytest
from test_tune import children_of, is_running

LAYERS = ["bias_act c=4 in=3", "bias_act c=4 in=4"]

# On the host device a kernel can call the C library, and so stage a mishap at the moment when it runs.
KERNEL = """\
/* convtune
entry: staged
op: bias_act
dtype: f32
layout: nhwc
param: fault = FAULTS
grid: n * out_w
block: c
*/
#include <convtune/kernel.cuh>
extern "C" int getpid(), getppid(), kill(int, int), mkdir(const char*, unsigned), pause(), usleep(unsigned);

KERNEL(staged, layer::c, 1) {
  const Index at = blockIdx.x * layer::c + threadIdx.x;
  const float sum = load_input<1>(args, at)[0];
  store_outputs<1>(args, at, &sum, Epilogue<1>(args, threadIdx.x));
  const auto once = [] { return mkdir("staged", 0700) == 0; };
  MISHAP
}
"""


def staged_sweep(convtune, mishap, faults="0", jobs=4):
    (convtune.folder / "staged.cu").write_text(KERNEL.replace("FAULTS", faults).replace("MISHAP", mishap))
    return ("tune", *LAYERS, "--device=host", "--kernel=staged.cu", "--variant=user.*", f"--jobs={jobs}")


def start(convtune, *arguments):
    return subprocess.Popen(convtune.command(*arguments), cwd=convtune.folder, env=convtune.env)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def failures(convtune):
    rows = convtune.json("query", "--all")
    return sorted(
        (row["spec"], row["config"]["fault"], row["status"])
        for row in rows
        if row["status"] not in ("ok", "pruned")
    )


def test_each_fault_is_blamed_on_its_own_candidate(convtune):
    mishap = f"""if (config::fault == 1) kill(getpid(), {signal.SIGSEGV:d});
                 if (config::fault == 2) pause();
                 if (config::fault == 3) output_of(args)[-1] = 0;"""
    sweep = staged_sweep(convtune, mishap, "1, 2, 3, 0")
    winners = convtune.json(*sweep, "--timeout=3", "--max-candidates=4")
    assert [row["config"] for row in winners] == [{"fault": 0}] * 2
    verdicts = [(1, "crashed"), (2, "timeout"), (3, "wrong")]
    assert failures(convtune) == [(spec, *verdict) for spec in LAYERS for verdict in verdicts]


def test_no_candidate_is_blamed_for_a_worker_that_is_killed(convtune):
    result = convtune(*staged_sweep(convtune, f"if (once()) kill(getpid(), {signal.SIGKILL:d});"))
    assert "did not recur" in result.stderr
    assert failures(convtune) == []


def test_no_candidate_is_blamed_for_a_compiler_that_is_killed(convtune):
    compiler = convtune.folder / "cxx"
    compiler.write_text(
        '#!/bin/sh\ncase "$*" in *staged.cu*) mkdir first || ! mkdir second || kill -9 $PPID;; esac\n'
        'exec c++ "$@"\n'
    )
    compiler.chmod(0o755)
    env = {"CONVTUNE_HOST_CXX": str(compiler), "CONVTUNE_CACHE_DIR": str(convtune.folder / "empty cache")}
    convtune(*staged_sweep(convtune, "", jobs=1), "--max-candidates=1", env=env)
    assert (convtune.folder / "second").exists()
    assert failures(convtune) == []


def test_the_time_that_a_job_is_suspended_is_no_hang(convtune):
    stop = f"{signal.SIGSTOP:d}"
    mishap = f"if (once()) usleep(200000), kill(getppid(), {stop}), kill(getpid(), {stop});"
    with start(convtune, *staged_sweep(convtune, mishap), "--timeout=3") as sweep:
        assert os.WIFSTOPPED(os.waitpid(sweep.pid, os.WUNTRACED)[1])
        children = children_of(sweep.pid)
        time.sleep(3.5)
        for pid in [sweep.pid, *map(int, children)]:
            with suppress(ProcessLookupError):  # the sweep may end before an idle child has its turn
                os.kill(pid, signal.SIGCONT)
            time.sleep(0.05)
    assert sweep.returncode == 0
    assert failures(convtune) == []


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_hung_worker_dies_with_its_parent_and_the_sweep_resumes(convtune, how):
    arguments = staged_sweep(convtune, "if (once()) pause();")
    with start(convtune, *arguments) as sweep:
        wait_until((convtune.folder / "staged").exists)
        children = children_of(sweep.pid)
        sweep.send_signal(how)
    assert children
    wait_until(lambda: not any(map(is_running, children)))
    assert len(convtune.json(*arguments)) == len(LAYERS)
    assert failures(convtune) == []
