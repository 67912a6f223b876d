"""`cmake --install`, and a separate project that finds the result."""

import re
import subprocess
from pathlib import Path

CONSUMER = Path(__file__).resolve().parents[1] / "runtime" / "consumer"
SPEC = "conv c=1 in=5 k=1 filter=2"  # the consumer's layer


def call(*command, status=0):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def test_another_project_runs_a_layer_with_the_installed_library(convtune, tmp_path):
    call("cmake", "--install", convtune.program.parent, "--prefix", tmp_path / "staging")
    prefix = (tmp_path / "staging").rename(tmp_path / "moved elsewhere")

    headers = sorted((prefix / "include" / "convtune").iterdir())
    assert [header.name for header in headers] == ["dispatcher.h", "error.h", "handle.h"]
    for header in headers:
        for included in re.findall(r"#include (\S+)", header.read_text()):
            assert re.fullmatch(r'<[a-z_]+>|"convtune/\w+\.h"', included), header

    (library,) = prefix.glob("lib*/**/libconvtune.so")
    exported = call("nm", "--dynamic", "--defined-only", library).stdout.splitlines()
    assert [symbol for symbol in exported if "8convtune" not in symbol] == []

    # A later major release must still serve the consumer, which asks for 0.1.
    (version_file,) = prefix.glob("lib*/**/convtuneConfigVersion.cmake")
    version_file.write_text(re.sub(r'"\d+\.\d+\.\d+"', '"99.0.0"', version_file.read_text()))

    build = tmp_path / "build"
    call("cmake", "-G", "Ninja", "-S", CONSUMER, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", build)
    call(build / "released_names")
    assert "convtune.db" in call(build / "consumer", convtune.db, status=2).stderr

    convtune.program = prefix / "bin" / "convtune"
    convtune("tune", SPEC, "--device", "host", "--variant", "naive")
    assert call(build / "consumer", convtune.db).stdout.split() == ["21", "32", "43", "54"]
