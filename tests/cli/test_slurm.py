"""scripts/convtune-slurm against a real Slurm of one node, which the test starts on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "convtune-slurm"
SEARCH_PATH = os.environ["PATH"] + ":/usr/sbin"
TUNE = ["--device", "host", "--variant", "naive", "--max-candidates", "1"]

CONFIGURATION = """
ClusterName=test
SlurmctldHost={node}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/pgid
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={node} NodeAddr=127.0.0.1 CPUs=16
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, log):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.2)


@pytest.fixture(scope="module")
def slurm():
    """The environment in which Slurm's commands reach this cluster, and no other."""
    if not all(shutil.which(name, path=SEARCH_PATH) for name in ["munged", "slurmctld", "slurmd", "sbatch"]):
        pytest.skip("needs Debian's munge, slurmctld, slurmd and slurm-client")
    if os.geteuid() != 0:
        pytest.skip("slurmd needs root")
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        pytest.skip("Slurm listens on the address of the host's name, which is not 127.0.0.1 here")
    with ExitStack() as stack:
        # Not pytest's folder, whose path can be too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        node = socket.gethostname().split(".")[0]
        ports = [free_port(), free_port()]
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(folder=folder, node=node, ports=ports, user=getpass.getuser())
        )
        (folder / "munge.key").touch(mode=0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        env = {key: value for key, value in os.environ.items() if not key.startswith(("SLURM", "SBATCH"))}
        env |= {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": SEARCH_PATH}
        log = folder / "daemons.log"
        output = stack.enter_context(log.open("w"))

        def start(*command):
            daemon = stack.enter_context(
                subprocess.Popen(command, env=env, cwd=folder, stdout=output, stderr=output)
            )
            stack.callback(daemon.terminate)

        def ask(*command):
            return subprocess.run(
                command, env=env, capture_output=True, text=True, check=False
            ).stdout.strip()

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ["key", "pid", "seed"]]
        start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, log)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        stack.callback(ask, "scancel", "--me")
        wait_until(lambda: ask("sinfo", "--noheader", "--format=%T") == "idle", log)
        yield env


def submit(convtune, env, *arguments):
    command = [SCRIPT, "--convtune", convtune.program, "--db", "all 100%.db", *arguments]
    return subprocess.run(
        command, cwd=convtune.folder, env=env, capture_output=True, text=True, timeout=300, check=False
    )


def test_an_array_tunes_each_layer_once_and_is_merged(convtune, slurm):
    rows = [f"layer{channels},bias_act,{channels},4x4,1" for channels in (2, 3, 4)]
    (convtune.folder / "it's $mine.csv").write_text("\n".join(["name,op,c,in,bias", *rows]))
    result = submit(convtune, slurm, "--tasks", "2", "--wait", "--", "it's $mine.csv", *TUNE)
    logs = sorted(convtune.folder.glob("*.shards/*/[01].log"))
    assert result.returncode == 0, result.stderr + "".join(log.read_text() for log in logs)
    winners = convtune.json("query", "it's $mine.csv", "--db", "all 100%.db")
    assert [row["name"] for row in winners] == ["layer2", "layer3", "layer4"]
    assert len(logs) == 2
    for row in winners:
        assert sum(row["name"] in log.read_text() for log in logs) == 1
    assert not list(convtune.folder.glob("*.shards/*/*.db"))


def test_the_merge_names_a_failed_task(convtune, slurm):
    result = submit(convtune, slurm, "--tasks=1", "--wait", "--", "missing.csv", *TUNE)
    assert result.returncode == 1
    assert "did not finish: 0" in result.stderr


def test_a_damaged_shard_holds_up_no_other(convtune):
    (convtune.folder / "0.db").write_text("not a database")
    convtune("tune", "bias_act c=2 in=4", *TUNE, "--db", "1.db")
    for index in "01":
        (convtune.folder / f"{index}.done").touch()
    command = [SCRIPT, "--as-merge", convtune.program, convtune.db, convtune.folder, "2"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, "did not finish: 0." in result.stderr) == (1, True)
    assert len(convtune.json("query")) == 1


def sbatch_flags(convtune, *options, **variables):
    """What the array's sbatch and the merge's are given."""
    sbatch = convtune.folder / "sbatch"
    sbatch.write_text('#!/bin/sh\necho "$@" >> calls\necho 7\n')
    sbatch.chmod(0o755)
    env = {"PATH": f"{convtune.folder}:{os.environ['PATH']}", **variables}
    result = submit(convtune, env, "--tasks=2", *options, "--", "fsrcnn")
    assert result.returncode == 0, result.stderr
    calls = (convtune.folder / "calls").read_text().splitlines()[-2:]
    return [call.split(" --output=")[0].split() for call in calls]


CORES, GPU = "--cpus-per-task=8", "--gres=gpu:1"


@pytest.mark.parametrize(
    ("flags", "variables", "defaults"),
    [
        (["--constraint=h200", "--gres-flags=enforce-binding"], {}, {CORES, GPU}),
        (["--cpus-per-gpu=4"], {}, {GPU}),
        (["--cpus-per-gpu", "4", "--gpus=1"], {}, set()),
        (["-c4"], {}, {GPU}),
        (["--tres-per-task=cpu=4,gres/gpu=1"], {}, set()),
        ([], {"SBATCH_CPUS_PER_GPU": "4"}, {GPU}),
        ([], {"SBATCH_GRES": "gpu:h200:1"}, {CORES}),
    ],
)
def test_default_resources_yield_to_any_way_of_asking(convtune, flags, variables, defaults):
    array, _ = sbatch_flags(convtune, *(f"--sbatch={flag}" for flag in flags), **variables)
    assert {CORES, GPU} & set(array) == defaults


def test_only_the_merges_into_one_database_take_turns(convtune):
    (convtune.folder / "link.db").symlink_to("a/model.db")
    a, linked, b = (sbatch_flags(convtune, "--db", db)[1] for db in ["a/model.db", "link.db", "b/model.db"])
    assert a == linked
    assert [flag.split("=")[0] for flag in set(a) - set(b)] == ["--job-name"]
    assert "--dependency=afterany:7,singleton" in a


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tasks", "0", "--", "fsrcnn"], "--tasks must be"),
        (["--tasks"], "needs a value"),
        (["--tasks", "2"], "nothing to tune"),
        (["--tasks", "2", "fsrcnn"], "after --"),
        (["--tasks", "2", "--", "fsrcnn", "--db", "x.db"], "its own --db"),
    ],
)
def test_bad_usage_submits_nothing(convtune, arguments, cause):
    result = submit(convtune, os.environ | {"SLURM_CONF": os.devnull}, *arguments)
    assert result.returncode == 2
    assert cause in result.stderr
    assert not list(convtune.folder.iterdir())
