"""Follows docs/own-kernel.md: its `sh` blocks run in one shell, and must print its `text` blocks."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STEP_END = "end of step, status"


def test_the_tutorial_works_as_written(convtune, device):
    page = (ROOT / "docs/own-kernel.md").read_text()
    steps = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", page, re.MULTILINE | re.DOTALL)
    assert len(steps) >= 8
    (convtune.folder / "examples").symlink_to(ROOT / "examples")
    (convtune.folder / "build").mkdir()
    (convtune.folder / "build/convtune").symlink_to(convtune.program)

    script = "trap 'status=$?' ERR\n"
    script += "".join(f"status=0\n{commands}echo {STEP_END} $status\n" for commands, _ in steps)
    output = subprocess.check_output(
        ["bash", "-c", script.replace("DEVICE=host", f"DEVICE={device}")],
        cwd=convtune.folder,
        env=convtune.env,
        stderr=subprocess.STDOUT,
        text=True,
    )

    results = re.findall(rf"(.*?){STEP_END} (\d+)\n", output, re.DOTALL)
    for (commands, shown), (printed, status) in zip(steps, results, strict=True):
        assert int(status) == (1 if "# exits with 1" in commands else 0), commands + printed
        for line in shown.splitlines():
            assert re.search(".*".join(map(re.escape, line.split("..."))), printed), line + "\n" + printed
