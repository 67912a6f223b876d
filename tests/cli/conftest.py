"""Fixtures for the tests that drive build/convtune as a user would."""

import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("CONVTUNE_PROGRAM", ROOT / "build" / "convtune")).resolve()


def fill_the_disk(room):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


class Convtune:
    """Runs the program in a scratch folder, where the default database is convtune.db."""

    def __init__(self, folder):
        self.program = PROGRAM
        self.folder = folder
        self.db = folder / "convtune.db"
        self.env = {key: value for key, value in os.environ.items() if key != "CONVTUNE_DB"}

    def command(self, *arguments):
        return [str(self.program), *map(str, arguments)]

    def __call__(self, *arguments, status=0, env=None, room=None, typed=None):
        """Checks the exit status, unless `status` is None. No file can grow past `room` bytes."""
        result = subprocess.run(
            self.command(*arguments),
            cwd=self.folder,
            env=self.env | (env or {}),
            preexec_fn=None if room is None else lambda: fill_the_disk(room),
            input=typed,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert status in (None, result.returncode), result.stdout + result.stderr
        return result

    def json(self, *arguments, **keywords):
        return json.loads(self(*arguments, "--format", "json", **keywords).stdout)


@pytest.fixture
def convtune(tmp_path):
    return Convtune(tmp_path)


@pytest.fixture
def failing_compiler(tmp_path):
    """The environment of a machine whose disk is full for every kernel but the verifier's."""
    script = tmp_path / "cxx"
    script.write_text(
        '#!/bin/sh\ncase "$*" in *naive.cu*|*paced.cu*) echo "No space left" >&2; exit 1;; esac\n'
        'exec c++ "$@"\n'
    )
    script.chmod(0o755)
    return {"CONVTUNE_HOST_CXX": str(script), "CONVTUNE_CACHE_DIR": str(tmp_path / "empty cache")}


@pytest.fixture(scope="session")
def shared():
    """Other projects' files, which are kept beside the checkout and not in it."""
    folder = Path(os.environ.get("CONVTUNE_SHARED", ROOT.parent / "shared"))
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent; set CONVTUNE_SHARED")
    return folder


@pytest.fixture(scope="session")
def has_gpu(tmp_path_factory):
    report = Convtune(tmp_path_factory.mktemp("doctor")).json("doctor", status=None)
    return any(row["item"] == "GPU" and row["status"] == "ok" for row in report)


@pytest.fixture(params=["host", "cuda"])
def device(request, has_gpu):
    if request.param == "cuda" and not has_gpu:
        pytest.skip("needs a GPU")
    return request.param
