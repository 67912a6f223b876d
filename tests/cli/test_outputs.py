"""What becomes of the file that an output replaces."""

import os
import shutil
import stat
import struct
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMANDS = [["db", "export"], ["report", "--output"], ["import", "fsrcnn", "--output"]]


@pytest.fixture
def stored(convtune):
    shutil.copyfile(ROOT / "tests" / "plan" / "released" / "0.1.0.db", convtune.db)
    return convtune


@pytest.mark.parametrize("command", COMMANDS)
def test_a_failed_output_through_links_leaves_the_earlier_one(stored, command):
    (stored.folder / "versions").mkdir()
    (stored.folder / "current").symlink_to("versions/latest")
    (stored.folder / "versions" / "latest").symlink_to("v1")
    stored(*command, "current")
    before = (stored.folder / "versions" / "v1").read_bytes()
    assert "cannot write current" in stored(*command, "current", status=2, room=100).stderr
    assert (stored.folder / "current").is_symlink()
    assert (stored.folder / "current").read_bytes() == before
    assert sorted(os.listdir(stored.folder / "versions")) == ["latest", "v1"]


@pytest.mark.parametrize("command", COMMANDS)
def test_an_output_keeps_its_permissions_and_owner(stored, command):
    output = stored.folder / "output"
    stored(*command, output)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(output, *owner)
    for mode in (0o600, 0o666):
        output.chmod(mode)
        stored(*command, output)
        status = output.stat()
        assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)


def test_an_output_keeps_its_access_list(convtune):
    output = convtune.folder / "shared.csv"
    output.touch()
    owner, one_user, group, mask, others = (1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    acl = struct.pack("<I" + "HHi" * 5, 2, *owner, *one_user, *group, *mask, *others)
    try:
        os.setxattr(output, "system.posix_acl_access", acl)
    except OSError as error:
        pytest.skip(f"this file system has no access lists: {error}")
    convtune("import", "fsrcnn", "--output", output)
    assert os.getxattr(output, "system.posix_acl_access") == acl


def test_standard_output_is_written_through(convtune):
    log = convtune.folder / "log"
    log.write_text("earlier\n")
    with log.open("a") as file:
        subprocess.run(
            convtune.command("import", "fsrcnn", "--output", "/dev/stdout"), stdout=file, check=True
        )
    assert log.read_text() == "earlier\n" + convtune("import", "fsrcnn").stdout


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["link", "hard", "convtune.db-wal", "convtune.db-journal"])
def test_no_output_replaces_a_part_of_the_database_under_any_name(stored, command, name):
    (stored.folder / "link").symlink_to(stored.db)
    os.link(stored.db, stored.folder / "hard")
    (stored.folder / "convtune.db-wal").touch()
    before = {file: file.read_bytes() for file in stored.folder.iterdir()}
    assert "will not overwrite" in stored(*command, name, status=2).stderr
    assert {file: file.read_bytes() for file in stored.folder.iterdir()} == before


def test_an_export_through_a_link_heeds_the_log_of_its_target(stored):
    (stored.folder / "current.db").symlink_to("v1.db")
    (stored.folder / "v1.db-wal").write_text("a log")
    assert "v1.db-wal" in stored("db", "export", "current.db", status=2).stderr


def test_no_output_replaces_a_file_that_a_kernel_includes(stored):
    header = stored.folder / "mine.cuh"
    header.write_text("// mine\n")
    source = (ROOT / "examples" / "kernel" / "strip.cu").read_text()
    (stored.folder / "strip.cu").write_text(source + '#include "mine.cuh"\n')
    assert (
        "which the command reads"
        in stored("report", "--kernel", "strip.cu", "--output", header, status=2).stderr
    )
    assert header.read_text() == "// mine\n"


@pytest.mark.parametrize("command", ["import", "report"])
def test_no_output_replaces_a_file_that_a_source_includes(stored, command):
    shapes = "mb1ic3ih8oc4oh6kh3\n"
    (stored.folder / "shapes").write_text(shapes)
    (stored.folder / "set").write_text("--conv --batch=shapes\n")
    assert "which the command reads" in stored(command, "set", "--output", "shapes", status=2).stderr
    assert (stored.folder / "shapes").read_text() == shapes


def test_no_file_of_an_output_folder_replaces_a_source(convtune):
    source = convtune.folder / "out" / "0-naive" / "kernel.cubin"
    source.parent.mkdir(parents=True)
    source.write_text("op,c,in\nbias_act,4,3\n")
    result = convtune("compile", source, "--variant", "naive", "--output", "out", status=2)
    assert "which the command reads" in result.stderr
    assert source.read_text() == "op,c,in\nbias_act,4,3\n"


def test_compile_takes_one_config_of_each_variant_that_applies(convtune):
    rows = convtune.json("compile", "bias_act c=8 in=64 act=relu")
    assert sorted(row["variant"] for row in rows) == ["bias_act", "naive"]
