"""The tuner that serves `enable`."""

import uuid

from test_history import kernel


def test_a_guessed_layer_is_compiled_ahead_and_tuned_only_when_it_comes(convtune):
    own = kernel(convtune, [1], f"// in no cache: {uuid.uuid4()}")
    record, recorder = (
        convtune.folder / "ranges.txt",
        convtune.program.parent / "tests" / "libnvtx_recorder.so",
    )
    env = {"NVTX_INJECTION64_PATH": str(recorder), "NVTX_RECORD": str(record)}

    def compiles_for(request):
        record.write_text("")
        flags = "--device=host", "--jobs=4", "--max-candidates=1", "--variant=user.*"
        assert convtune("tune-on-demand", *own, *flags, env=env, typed=request).stdout == "ready\n" * 2
        return record.read_text().count("compile user.paced")

    first, second, third = (f"bias_act c=4 in={length}" for length in (3, 4, 5))
    assert compiles_for(f"{first}\t{second};{third}\n") == 2  # four compilers take one guess
    assert [row["spec"] for row in convtune.json("query")] == [first]
    assert compiles_for(f"{second}\t\n") == 0
    assert len(convtune.json("query")) == 2
