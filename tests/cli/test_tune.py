"""tune, bench, verify and variants, as a user runs them."""

import csv
import os
import pty
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

REDUCE = "conv_reduce n=2 in=6x7 k=3 filter=3 pad=1 bias=1 act=prelu:0.1"
REDUCE_VARIANTS = {"reduce.thread_per_output", "reduce.tiled", "reduce.warp_per_channel"}
QUICK = ("--device", "host", "--variant", "naive")
SMALL_LAYERS = [f"bias_act c=4 in={size}" for size in range(3, 7)]


def trial_ids(database):
    with closing(sqlite3.connect(database)) as connection:
        return {row[0] for row in connection.execute("SELECT id FROM all_trials")}


def test_tune_stores_a_winner_and_a_second_run_measures_nothing(convtune, device):
    arguments = ("tune", REDUCE, "--device", device, "--max-candidates", 4)
    (winner,) = convtune.json(*arguments)
    assert (winner["spec"], winner["status"]) == (REDUCE, "ok")
    assert winner["timer"] == {"host": "host", "cuda": "cupti"}[device]
    assert (winner["floor_us"] is None) == (device == "host")
    assert winner["cudnn_us"] is None
    tried = {row["variant"] for row in convtune.json("query", "--all")}
    assert tried == REDUCE_VARIANTS if device == "host" else tried <= REDUCE_VARIANTS

    stored = trial_ids(convtune.db)
    assert convtune.json(*arguments) == [winner] == convtune.json("query", REDUCE)
    fresh = convtune.json("bench", REDUCE, "--device", device, "--all")
    assert {row["variant"] for row in fresh} == tried
    assert trial_ids(convtune.db) == stored


def test_layers_that_differ_only_in_their_epilogue_are_tuned_apart(convtune):
    specs = ["bias_act c=4 in=5", "bias_act c=4 in=5 bias=1", "bias_act c=4 in=5 act=relu"]
    assert [row["spec"] for row in convtune.json("tune", *specs, *QUICK)] == specs
    assert {row["spec"] for row in convtune.json("query", "--all")} == set(specs)


def test_a_spent_budget_leaves_each_variant_its_first_config(convtune):
    convtune("tune", REDUCE, "--device", "host", "--budget", "1e-9")
    searched = [row for row in convtune.json("query", "--all") if not row["size_generic"]]
    assert len({(row["variant"], str(row["config"])) for row in searched}) == 4


def test_shards_together_tune_every_layer_once(convtune):
    parts = [convtune.json("tune", *SMALL_LAYERS, *QUICK, "--shard", f"{i}/3") for i in range(3)]
    assert sorted(row["spec"] for part in parts for row in part) == SMALL_LAYERS


def test_two_sweeps_on_one_database_both_finish(convtune):
    command = convtune.command("tune", *SMALL_LAYERS, *QUICK)
    sweeps = [subprocess.Popen(command, cwd=convtune.folder, env=convtune.env) for _ in range(2)]
    assert [sweep.wait() for sweep in sweeps] == [0, 0]
    assert len(convtune.json("query")) == len(SMALL_LAYERS)


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [child for path in lists for child in path.read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_sweep_leaves_no_worker_and_resumes(convtune, how):
    arguments = ("tune", *SMALL_LAYERS, *QUICK, "--jobs", 1)
    with subprocess.Popen(
        convtune.command(*arguments),
        cwd=convtune.folder,
        env=convtune.env | {"CONVTUNE_CACHE_DIR": str(convtune.folder / "empty cache")},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as sweep:
        assert sweep.stderr.readline().startswith(b"[1/4]")
        children = children_of(sweep.pid)
        if how == signal.SIGTERM:  # as from a scheduler, which may reach the children first
            for child in children:
                os.kill(int(child), how)
            assert sweep.stderr.readline().startswith(b"[2/4]")
        sweep.send_signal(how)
        assert (b"continues from there" in sweep.stderr.read()) == (how != signal.SIGKILL)
    assert sweep.returncode == -how
    assert children
    deadline = time.monotonic() + 60
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, children))

    (convtune.folder / "without its log.db").write_bytes(convtune.db.read_bytes())
    convtune("query", SMALL_LAYERS[0], "--db", "without its log.db")

    before = trial_ids(convtune.db)
    assert len(convtune.json(*arguments)) == len(SMALL_LAYERS)
    assert before <= trial_ids(convtune.db)
    trials = convtune.json("query", "--all")
    assert {row["status"] for row in trials} == {"ok"}
    assert sum(not row["finalist"] and not row["size_generic"] for row in trials) <= len(SMALL_LAYERS)


def test_fifty_kills_at_random_moments_lose_no_trial_and_repeat_none(convtune):
    layers = [f"bias_act c=4 in={size}" for size in range(3, 11)]
    arguments = ("tune", *layers, *QUICK, "--jobs", 1)
    convtune(*arguments, "--db", "fills the kernel cache.db")
    started = time.monotonic()
    convtune(*arguments, "--db", "whole.db")
    whole_seconds = time.monotonic() - started

    def searched(database):
        with closing(sqlite3.connect(database)) as connection:
            rows = connection.execute("SELECT spec, config, size_generic FROM all_trials WHERE NOT finalist")
            return sorted(rows)

    moments = random.Random(1)
    kills = 0
    for attempt in range(500):
        database = convtune.folder / f"{attempt}.db"
        convtune("tune", layers[0], *QUICK, "--db", database)
        status = None
        while status != 0 and kills < 50:
            before = trial_ids(database)
            command = convtune.command(*arguments, "--db", database)
            with subprocess.Popen(command, env=convtune.env, stdout=subprocess.DEVNULL) as sweep:
                time.sleep(moments.uniform(0, whole_seconds / 2))
                sweep.kill()
            status = sweep.returncode
            assert status in (0, -signal.SIGKILL)
            kills += status != 0
            convtune("db", "check", "--db", database)
            assert before <= trial_ids(database)
        assert len(convtune.json(*arguments, "--db", database)) == len(layers)
        assert searched(database) == searched(convtune.folder / "whole.db")
        if kills == 50:
            break
    assert kills == 50


def with_room_for(most_bytes, convtune, *arguments):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    command = convtune.command(*arguments, "--db", convtune.db)
    return subprocess.run(command, preexec_fn=limit_files, capture_output=True, text=True, check=False)


def test_a_full_disk_ends_the_sweep_and_the_next_one_continues(convtune):
    arguments = ("tune", *SMALL_LAYERS, *QUICK)
    convtune(*arguments, "--db", "fills the kernel cache.db")
    convtune("tune", SMALL_LAYERS[0], *QUICK)
    before = trial_ids(convtune.db)
    for most_bytes in (100_000, 10_000):
        result = with_room_for(most_bytes, convtune, *arguments)
        assert result.returncode == 2
        assert "what was stored is kept" in result.stderr
        assert with_room_for(most_bytes, convtune, "query", SMALL_LAYERS[0]).returncode == 0
    convtune("db", "check")
    assert len(convtune.json(*arguments)) == len(SMALL_LAYERS)
    assert before < trial_ids(convtune.db)


def test_a_log_that_cannot_be_written_does_not_end_the_sweep(convtune):
    def run(*arguments):
        with open("/dev/full", "w") as log:
            command = convtune.command(*arguments, "--db", convtune.db)
            return subprocess.run(command, stderr=log, check=False).returncode

    assert run("tune", *SMALL_LAYERS, *QUICK) == 0
    assert len(convtune.json("query")) == len(SMALL_LAYERS)
    assert run("query", REDUCE) == 1
    assert run("tune", "nonesuch") == 2


def test_a_terminal_gets_a_bar_with_an_estimate(convtune):
    ours, theirs = pty.openpty()
    command = convtune.command("tune", *SMALL_LAYERS, *QUICK)
    subprocess.run(command, cwd=convtune.folder, env=convtune.env, stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "[############------------] 2/4 layers" in shown
    assert " left" in shown


def test_a_layer_too_large_for_the_device_is_skipped_and_the_rest_is_tuned(convtune):
    result = convtune("tune", "bias_act n=100000 c=1024 in=1024", SMALL_LAYERS[0], *QUICK, status=1)
    assert "skipped: the host device has no room" in result.stderr
    assert [row["spec"] for row in convtune.json("query", SMALL_LAYERS[0])] == SMALL_LAYERS[:1]


def test_bench_names_a_layer_that_is_not_tuned(convtune):
    convtune("tune", SMALL_LAYERS[0], *QUICK)
    assert "convtune tune" in convtune("bench", SMALL_LAYERS[1], "--device", "host", status=1).stderr


def test_verify_shares_its_limit_among_the_variants(convtune):
    rows = convtune.json("verify", REDUCE, "--device", "host", "--variant", "reduce.*", "--max-candidates", 3)
    assert {(row["variant"], row["status"]) for row in rows} == {(name, "ok") for name in REDUCE_VARIANTS}
    assert not convtune.db.exists()


def test_variants_counts_configs_or_says_why_there_are_none(convtune):
    rows = {row["variant"]: row for row in convtune.json("variants", REDUCE, "--device", "host")}
    assert rows.keys() == {row["variant"] for row in convtune.json("variants")}
    assert all(rows[name]["configs"] > 1 for name in REDUCE_VARIANTS)
    assert all(bool(row["reason"]) == (row["configs"] == 0) for row in rows.values())


def test_layers_that_broke_other_libraries(convtune, device):
    """Each row names the public report that it comes from. The host device takes those that are small."""
    with (Path(__file__).parent / "hard_shapes.csv").open() as file:
        rows = list(csv.DictReader(file))
    small = {"depth_only_filter", "one_channel_mixed_layout", "depthwise_deconv_1d", "dilated_deconv"}
    rows = [row for row in rows if device == "cuda" or row["name"] in small]
    with (convtune.folder / "layers.csv").open("w") as file:
        writer = csv.DictWriter(file, [key for key in rows[0] if key != "source"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    verdicts = convtune.json("verify", "layers.csv", "--device", device, "--max-candidates", 3)
    assert {row["name"] for row in verdicts if row["status"] == "ok"} == {row["name"] for row in rows}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["conv c=3 in=2x2 k=4 filter=5"], "the output is empty"),
        (["conv c=3 in=8x8 k=4 strid=2"], "Did you mean 'stride'?"),
        (["conv n=60000000000 c=4096 in=99999x99999 k=4"], "overflows"),
        ([REDUCE, "--variant", "nonesuch"], "no variant matches"),
        ([REDUCE, "--variant", "depthwise.*"], "no candidate"),
        ([REDUCE, *SMALL_LAYERS, "--variant", "depthwise.*"], "no layer has a candidate"),
        ([REDUCE, "--config", "rows"], "KEY=VALUE"),
        ([REDUCE, "--budget", "-1"], "positive number of seconds"),
        ([REDUCE, "--max-candidates", "0"], "at least 1"),
        ([REDUCE, "--shard", "2/2"], "I from 0 to N-1"),
    ],
)
def test_bad_input_names_its_cause(convtune, arguments, cause):
    result = convtune("tune", *arguments, "--device", "host", status=2)
    assert cause in result.stderr
    assert result.stderr.count("error:") == 1
    assert result.stdout == ""


def test_a_file_that_is_not_a_database_is_left_as_it_was(convtune):
    convtune.db.write_text("my notes\n")
    assert "convtune.db" in convtune("tune", REDUCE, *QUICK, status=2).stderr
    assert convtune.db.read_text() == "my notes\n"


@pytest.mark.parametrize("command", ["tune", "bench", "verify"])
def test_without_a_gpu_nothing_falls_back_to_the_host(convtune, command):
    result = convtune(command, REDUCE, status=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "no GPU" in result.stderr
    assert "--device host" in result.stderr
    assert not convtune.db.exists()


def test_a_quick_look_does_not_stand_in_for_a_whole_search(convtune):
    quick = ("tune", REDUCE, "--device", "host", "--max-candidates", 1)
    convtune(*quick)
    assert "1 already tuned" in convtune(*quick).stderr
    (first,) = {row["variant"] for row in convtune.json("query", "--all")}
    convtune("tune", REDUCE, "--device", "host", "--variant", "naive")
    assert {row["variant"] for row in convtune.json("query", "--all")} == {first, "naive"} != {first}


def test_without_a_source_it_goes_on_with_the_stored_layers(convtune):
    assert "no SOURCE was given" in convtune("tune", "--device", "host", status=2).stderr
    assert not convtune.db.exists()
    (first,) = convtune.json("tune", REDUCE, "--device", "host", "--max-candidates", 1, "--variant", "naive")
    (later,) = convtune.json("tune", "--device", "host", "--variant", "reduce.tiled")
    assert (later["spec"], later["workload"]) == (REDUCE, first["workload"])
    assert {row["variant"] for row in convtune.json("query", "--all")} == {"naive", "reduce.tiled"}


def test_a_passing_fault_of_the_machine_costs_no_winner(convtune, failing_compiler):
    winner = convtune.json("tune", SMALL_LAYERS[0], *QUICK)
    result = convtune("tune", *SMALL_LAYERS[:2], *QUICK, "--retune", env=failing_compiler, status=1)
    assert "No space left" in result.stderr
    assert convtune.json("query", SMALL_LAYERS[0]) == winner
    assert "1 measured" in convtune("tune", *SMALL_LAYERS[:2], *QUICK).stderr


def alter(database, script):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


def test_a_finalist_that_does_not_compile_again_is_neither_revoked_nor_given_up(convtune, failing_compiler):
    tune = ("tune", SMALL_LAYERS[0], *QUICK)
    winner = convtune.json(*tune)
    alter(convtune.db, "DELETE FROM searches")
    assert convtune.json(*tune, env=failing_compiler)[0]["config"] == winner[0]["config"]

    alter(convtune.db, "DELETE FROM searches; DELETE FROM trials WHERE plan_hash NOT NULL")  # as after a kill
    assert "No space left" in convtune(*tune, env=failing_compiler, status=1).stderr
    assert "1 measured" in convtune(*tune).stderr


def test_a_disturbed_layer_is_measured_again_on_a_quiet_device(convtune):
    tune = ("tune", SMALL_LAYERS[0], *QUICK)

    def searched():
        return sum(not trial["finalist"] for trial in convtune.json("query", "--all"))

    convtune(*tune)
    first = searched()
    alter(convtune.db, "UPDATE trials SET disturbed = 1; UPDATE searches SET disturbed = 1")
    assert not convtune.json(*tune)[0]["disturbed"]
    assert searched() == 2 * first
    assert "1 already tuned" in convtune(*tune).stderr


HOLD_THE_GPU = """
import ctypes
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
print(cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), flush=True)
input()
"""


def test_another_process_on_the_gpu_marks_times_and_displaces_no_clean_one(convtune, has_gpu):
    if not has_gpu:
        pytest.skip("needs a GPU")
    tune = ("tune", *SMALL_LAYERS[:2], "--variant", "naive")
    clean = convtune.json("tune", SMALL_LAYERS[0], "--variant", "naive")
    assert not clean[0]["disturbed"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_THE_GPU], text=True, **pipes) as other:
        assert other.stdout.readline() == "0\n"
        kept, marked = convtune.json(*tune, "--retune")
        other.communicate("\n")
    assert kept == clean[0]
    assert marked["disturbed"]
    assert not convtune.json(*tune)[1]["disturbed"]


def test_a_restriction_reopens_what_was_pruned_for_a_candidate_that_it_rules_out(convtune):
    tune = ("tune", REDUCE, "--device", "host", "--variant", "reduce.tiled", "--max-candidates", 2)
    ruled_out = convtune.json(*tune)[0]["config"]
    assert "1 already tuned" in convtune(*tune, "--deterministic").stderr
    alter(
        convtune.db,
        """UPDATE trials SET deterministic = 0, time_us = 1
             WHERE size_generic OR config = (SELECT config FROM winners);
           DELETE FROM trials WHERE deterministic AND plan_hash NOT NULL;
           UPDATE trials SET status = 'pruned', time_us = 9 WHERE deterministic""",
    )
    assert "pass them to `convtune tune`" in convtune("query", REDUCE, "--deterministic", status=1).stderr
    convtune(*tune, "--deterministic")
    allowed = convtune.json("query", "--all", "--deterministic")
    assert any(row["finalist"] and row["config"] != ruled_out for row in allowed)
    assert "1 already tuned" in convtune(*tune, "--deterministic").stderr


def test_a_layer_left_without_a_winner_by_a_restriction_says_so(convtune):
    layer = "conv c=16 in=8 k=8 filter=3 dtype=f16 layout=nchw"
    flags = "--device", "host", "--variant", "wgmma.prepared", "--max-candidates", 1, "--max-workspace", 0
    assert "has no winner that meets --max-workspace" in convtune("tune", layer, *flags, status=1).stderr


def test_verify_fails_if_our_kernel_does_not_build(convtune, failing_compiler):
    (row,) = convtune.json("verify", REDUCE, *QUICK, env=failing_compiler, status=1)
    assert row["status"] == "build_failed"


def test_files_of_one_name_are_stored_apart(convtune):
    for folder, size in [("a", 3), ("b", 4)]:
        (convtune.folder / folder).mkdir()
        (convtune.folder / folder / "layers.csv").write_text(
            f"name,count,op,c,in\n{folder},{size},bias_act,4,{size}\n"
        )
    convtune("tune", "a/layers.csv", "b/layers.csv", *QUICK)
    assert {(row["name"], row["count"]) for row in convtune.json("query")} == {("a", 3), ("b", 4)}


def test_only_the_same_file_replaces_a_workload(convtune):
    def tune(folder, layer):
        (convtune.folder / folder).mkdir(exist_ok=True)
        (convtune.folder / folder / "model.csv").write_text(f"name,op,c,in\n{layer},bias_act,4,3\n")
        return convtune("tune", f"{folder}/model.csv", *QUICK)

    tune("a", "stem")
    assert "model from b/model.csv on" in tune("b", "head").stdout
    assert "replace those of the workload 'model'" in tune("b/../a", "renamed").stderr
    stored = [(row["workload"], row["name"]) for row in convtune.json("query")]
    assert stored == [("model", "renamed"), ("model from b/model.csv", "head")]


def test_no_output_overwrites_a_database_or_an_input(convtune):
    convtune("tune", SMALL_LAYERS[0], *QUICK, "--db", "other.db")
    (convtune.folder / "x.npy").write_text("an array")
    (convtune.folder / "a.csv").write_text("op,c,in\nbias_act,4,3\n")
    before = {name: (convtune.folder / name).read_bytes() for name in ("other.db", "x.npy", "a.csv")}
    run = ("run", SMALL_LAYERS[0], *QUICK, "--input", "x.npy", "--output")
    for arguments in [
        ("import", "fsrcnn", "--output", "other.db"),
        (*run, "other.db"),
        (*run, "x.npy"),
        ("import", "a.csv", "--output", "a.csv"),
    ]:
        assert "will not overwrite" in convtune(*arguments, status=2).stderr
    assert {name: (convtune.folder / name).read_bytes() for name in before} == before


def test_a_parent_that_ignores_its_children_changes_nothing(convtune):
    result = subprocess.run(
        convtune.command("tune", SMALL_LAYERS[0], *QUICK),
        cwd=convtune.folder,
        env=convtune.env,
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        capture_output=True,
        text=True,
        check=False,
    )
    assert "1 measured (2 trials, 0 rejected)" in result.stderr
