"""`convtune.tune`, `convtune.query` and the `convtune` command."""

import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import convtune
from convtune import _commands

SPEC = "conv c=1 in=5 k=1 filter=2"
QUICK = {"device": "host", "variant": "naive", "max_candidates": 1}


def command(*arguments):
    words = [sys.executable, "-m", "convtune", *arguments]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def test_results_are_the_commands_json_and_progress_goes_to_sys_stderr(capsys):
    (winner,) = convtune.tune(SPEC, **QUICK)
    assert (winner.spec, winner.variant, winner.status, winner.floor_us) == (SPEC, "naive", "ok", None)
    assert re.match(r"\[1/1\] conv: \d+ trials", capsys.readouterr().err)
    assert [dataclasses.asdict(winner)] == json.loads(command("query", SPEC, "--format", "json"))
    assert convtune.query(config=winner.config) == [winner]
    assert {trial.finalist for trial in convtune.query(all=True)} == {False, True}

    assert convtune.tune(SPEC, **QUICK, verbose=False) == [winner]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("function", [convtune.tune, convtune.query])
def test_the_keywords_are_the_commands_flags(function):
    flags = set(re.findall(r"^ +(--[a-z-]+)", command(function.__name__, "--help"), re.MULTILINE))
    keywords = inspect.signature(function).parameters.keys() - {"sources", "verbose"}
    assert {_commands._flags(name, "value")[0] for name in keywords} == flags - {
        "--format",
        "--idle-processes",
    }


@pytest.mark.parametrize("function", [convtune.tune, convtune.query])
def test_a_switch_takes_any_truth_value_and_no_other_keyword_is_one(function):
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is False:
            assert (len(_commands._flags(name, 1)), _commands._flags(name, 0)) == (1, []), name
        elif parameter.default is None:
            assert _commands._flags(name, False)[1:] == ["False"], name


def test_the_commands_work_under_a_debugger():
    def look_at_variables(frame, *_):
        dict(frame.f_locals)
        return look_at_variables

    earlier = sys.gettrace()
    sys.settrace(look_at_variables)
    try:
        assert convtune.tune(SPEC, **QUICK) == convtune.query()
    finally:
        sys.settrace(earlier)


def test_no_text_is_taken_for_a_flag_or_by_a_shell():
    source, db = Path("--retune $(x) 層.csv"), Path("--all; x.db")
    source.write_text("name,op,c,in,k,filter\n層,conv,1,5,1,2\n", encoding="utf-8")
    assert [winner.name for winner in convtune.tune(source, db=db, **QUICK)] == ["層"]
    assert [winner.name for winner in convtune.query(str(source), db=db)] == ["層"]
    assert db.exists()


def test_lists_of_layers_keep_their_names_and_counts():
    first, second = [("stem, 1", "conv c=1 in=5 k=1 filter=2 dtype=fp32", 3)], [("other", SPEC, 1)]
    convtune.tune(first, second, **QUICK)
    assert sorted((row.name, row.count) for row in convtune.query()) == [("other", 1), ("stem, 1", 3)]
    assert [row.spec for row in convtune.query([SPEC])] == [SPEC]
    with pytest.raises(convtune.InputError, match="empty list"):
        convtune.query([])
    for source in (first[0], None, [("stem", SPEC)], [("stem", 1, SPEC)]):
        with pytest.raises(convtune.InputError, match="not a source"):
            convtune.query(source)


def test_an_onnx_model_is_read_by_this_interpreter(monkeypatch):
    onnx = pytest.importorskip("onnx")
    graph = """<ir_version: 8, opset_import: ["": 18]> model (float[N, 1, L] x) => (float[N, 1, M] y)
        <float[1, 1, 2] w = {1, 2}> { y = Conv(x, w) }"""
    onnx.save(onnx.parser.parse_model(graph), "model.onnx")
    monkeypatch.delenv("CONVTUNE_PYTHON", raising=False)
    assert f"under {sys.executable}" in command("doctor", "--device", "host", "--format", "csv")

    (winner,) = convtune.tune("model.onnx", shape={"x": (1, 1, 5)}, layout="nhwc", **QUICK)
    assert winner.spec == SPEC
    with pytest.raises(convtune.NoWinner, match="in=7") as failure:
        convtune.query("model.onnx", dim={"L": [5, 7], "N": 1}, layout=["nhwc"])
    assert [result.spec for result in failure.value.results] == [SPEC]


def test_a_users_kernel_is_tuned_and_resolved():
    kernel = Path(__file__).resolve().parents[2] / "examples" / "kernel" / "strip.cu"
    (winner,) = convtune.tune(SPEC, kernel=[kernel], **QUICK | {"variant": "user.*"})
    assert convtune.query(kernel=kernel) == [winner]
    dispatcher = convtune.Dispatcher("convtune.db", device="host", host_user_kernels=[kernel])
    assert dispatcher.resolve(SPEC).choice.variant == winner.variant == "user.strip"


def test_the_programs_message_is_the_exceptions():
    with pytest.raises(convtune.InputError, match=r"^'--help' is not a file.*filter=7\"\.$"):
        convtune.tune("--help", **QUICK)
    with pytest.raises(convtune.InputError, match="--budget: '-1' is not a positive number"):
        convtune.tune(SPEC, budget=-1, **QUICK)
    with pytest.raises(convtune.InputError, match="--max-candidates: '0'"):
        convtune.tune(SPEC, device="host", max_candidates=0)
    with pytest.raises(convtune.InputError, match=r"convtune\.db"):
        convtune.query()


def test_an_interrupt_stops_the_program(monkeypatch):
    children = []

    class Interrupted:
        def write(self, _):
            children.extend(Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())
            raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stderr", Interrupted())
    with pytest.raises(KeyboardInterrupt):
        convtune.tune(SPEC, batch=range(1, 50), **QUICK)
    monkeypatch.setattr(sys, "stderr", sys.__stderr__)
    programs = [Path("/proc", child, "comm") for child in children]
    assert programs
    assert not any(name.exists() and name.read_text() == "convtune\n" for name in programs)
    assert 1 <= len(convtune.query(verbose=False)) < 49


def test_a_process_counts_itself_as_idle_only_on_a_gpu_that_it_holds(monkeypatch):
    monkeypatch.setattr(convtune._core, "holds_gpu", lambda ordinal: ordinal == 1)
    monkeypatch.setattr(_commands, "_run_program", lambda words, _: (2, b"", [" ".join(words)]))
    for device, idle in {"cuda": False, "cuda:1": True, "all": True, "host": False}.items():
        with pytest.raises(convtune.InputError) as failure:
            convtune.tune(SPEC, device=device)
        assert ("--idle-processes 1" in str(failure.value)) == idle


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_asking_whether_a_gpu_is_held_makes_no_context(device):
    pytest.importorskip("torch")
    script = f"""
import torch, convtune
assert not convtune._core.holds_gpu(0)
assert torch.cuda.is_available() and not convtune._core.holds_gpu(0)
torch.zeros(1, device="cuda")
assert convtune._core.holds_gpu(0)
assert convtune.tune("{SPEC}", variant="naive")[0].timer == "cupti"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
