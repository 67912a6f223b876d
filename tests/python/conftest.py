"""The tests use the package in the build tree, or else the one that is installed."""

import importlib.machinery
import os
import sys
from pathlib import Path

import pytest

BUILT = Path(__file__).resolve().parents[2] / "build" / "python"
if (BUILT / "convtune" / f"_core{importlib.machinery.EXTENSION_SUFFIXES[0]}").exists():
    sys.path.insert(0, str(BUILT))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BUILT), os.environ.get("PYTHONPATH")]))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, where the default database is convtune.db."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CONVTUNE_DB", raising=False)


@pytest.fixture(scope="session")
def has_gpu(tmp_path_factory):
    import convtune

    empty = tmp_path_factory.mktemp("probe") / "empty.db"
    empty.touch()
    try:
        convtune.Dispatcher(empty)
    except convtune.InputError as error:
        if not str(error).startswith("no GPU"):
            raise
        return False
    return True


@pytest.fixture(scope="session", params=["host", "cuda"])
def device(request, has_gpu):
    if request.param == "cuda" and not has_gpu:
        pytest.skip("needs a GPU")
    return request.param
