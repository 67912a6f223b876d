"""query, compare and db, on made-up results."""

import csv
import io
import re
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from made_up import insert, store, trial

STEM = "conv c=3 in=8x8 k=4"
UP = "deconv c=4 in=8x8 k=4 dtype=f16"
UNTUNED = "conv c=5 in=8x8 k=4"


@pytest.fixture
def tuned(convtune):
    stem = [
        trial("direct", 2.0, {"rows": 4}, workspace_bytes=64),
        trial("direct", 3.0, {"rows": 2}),
        trial("cudnn", 8.0, bare_us=6.0),
        trial("broken", None, status="wrong", plan_hash=None),
    ]
    up = [trial("cudnn", 5.0, deterministic=0), trial("naive", 50.0)]
    store(convtune, convtune.db, [("stem", 2, STEM, stem), ("=up()", 1, UP, up), ("later", 1, UNTUNED, [])])
    return convtune


def winners(convtune, *arguments):
    return [(row["name"], row["time_us"]) for row in convtune.json("query", *arguments)]


def test_query_prints_the_stored_layers(tuned):
    stem, up = tuned.json("query")
    expected = {
        "name": "stem",
        "spec": STEM,
        "device": "Test GPU",
        "variant": "direct",
        "config": {"rows": 4},
    }
    expected |= {
        "status": "ok",
        "time_us": 2,
        "timer": "cupti",
        "cudnn_us": 8,
        "cudnn_conv_us": 6,
        "floor_us": 1,
    }
    assert stem.items() >= expected.items()
    assert up["cudnn_conv_us"] is None
    assert "in no total: 1." in tuned("query").stderr
    assert re.search(r"total by count +9.00 +21.00 +2.33x", tuned("query").stdout)
    assert [row["status"] for row in tuned.json("query", STEM, "--all")] == ["ok", "ok", "ok", "wrong"]
    rows = csv.DictReader(io.StringIO(tuned("query", "--format", "csv").stdout))
    assert [row["name"] for row in rows] == ["stem", "'=up()"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--op", "deconv"], [("=up()", 5)]),
        (["--dtype", "fp16"], [("=up()", 5)]),
        (["--name", "st*"], [("stem", 2)]),
        ([STEM, UP, "--name", "deconv"], [("deconv", 5)]),
        (["--workload", "other"], []),
        (["--variant", "cudnn"], [("stem", 8), ("=up()", 5)]),
        (["--config", "rows=2"], [("stem", 3)]),
        (["--max-workspace", "63", "--deterministic"], [("stem", 3), ("=up()", 50)]),
        (["--cache", "hot"], []),
    ],
)
def test_query_filters(tuned, flags, expected):
    assert winners(tuned, *flags) == expected


def test_a_requested_layer_that_is_not_tuned_is_named(tuned):
    result = tuned("query", STEM, UNTUNED, status=1)
    assert "direct" in result.stdout
    assert f"({UNTUNED}) is not tuned" in result.stderr


def test_gpu_picks_one_model(tuned):
    store(tuned, tuned.db, [("stem", 2, STEM, [trial("direct", 7.0)])], workload="small", gpu="Other GPU")
    assert winners(tuned, "--workload", "small") == [("stem", 7), ("stem", 2)]
    assert winners(tuned, "--workload", "small", "--gpu", "other") == [("stem", 7)]
    assert "'Other GPU', 'Test GPU'" in tuned("query", "--gpu", "GPU", status=2).stderr
    assert "--gpu" in tuned("db", "pin", STEM, status=2).stderr


@pytest.mark.parametrize(
    "command",
    [
        ["query"],
        ["db", "check"],
        ["db", "prune"],
        ["db", "pin", STEM],
        ["db", "export", "out.db"],
        ["db", "merge", "no.db"],
    ],
)
def test_a_missing_database_is_refused_and_not_made(convtune, command):
    assert "does not exist" in convtune(*command, status=2).stderr
    assert not list(convtune.folder.iterdir())


def test_pin_and_unpin(tuned):
    tuned("db", "pin", STEM, "--variant", "direct", "--config", "rows=2")
    assert winners(tuned, "--name", "stem") == [("stem", 3)]
    assert "pinned" in tuned("query").stdout
    assert "no finalist" in tuned("db", "pin", STEM, "--variant", "broken", status=2).stderr
    tuned("db", "unpin", STEM)
    assert winners(tuned, "--name", "stem") == [("stem", 2)]


def test_export_keeps_the_restricted_winners_and_their_names(tuned):
    tuned("db", "export", "out.db", "--deterministic")
    assert winners(tuned, "--all", "--db", "out.db") == [("stem", 2), ("stem", 8), ("=up()", 50)]
    tuned("db", "check", "--db", "out.db")
    tuned("db", "export", "part.db", STEM, UNTUNED, status=1)
    assert not (tuned.folder / "part.db").exists()


def test_export_keeps_the_times_of_cudnn_and_of_losers_if_asked(tuned):
    tuned("db", "export", "out.db", STEM, "--losers", 1)
    (winner,) = tuned.json("query", "--db", "out.db")
    assert (winner["time_us"], winner["cudnn_us"], winner["cudnn_conv_us"]) == (2, 8, 6)
    trials = tuned.json("query", "--all", "--db", "out.db")
    assert [(t["time_us"], t["finalist"]) for t in trials] == [
        (2, True),
        (3, False),
        (8, True),
        (None, False),
    ]


def test_the_example_database_is_whole_and_serves_query_and_report(convtune):
    example = Path(__file__).parents[2] / "examples" / "h200.db"
    assert example.stat().st_size < 2.3e6
    convtune("db", "check", "--db", example)
    layers = convtune.json("query", "fsrcnn", "heldout", "dense", "--db", example)
    assert all(layer["timer"] == "cupti" and layer["cudnn_conv_us"] and layer["floor_us"] for layer in layers)
    convtune("report", "--db", example, "--output", "report.html")
    assert (convtune.folder / "report.html").read_text().count('"candidates":') == len(layers)


def test_an_export_replaces_an_earlier_one_unless_something_would_be_lost(tuned):
    tuned("db", "export", "ship.db", "--losers", 2)
    tuned("db", "export", "ship.db", "--max-workspace", 0)
    assert winners(tuned, "--db", "ship.db") == [("stem", 3.0), ("=up()", 5.0)]
    tuned("db", "pin", STEM, "--db", "ship.db")
    assert "will not overwrite" in tuned("db", "export", "ship.db", status=2).stderr


def test_no_command_overwrites_a_database(tuned):
    before = tuned.db.read_bytes()
    tuned("db", "export", tuned.db, status=2)
    tuned("report", "--output", tuned.db, status=2)
    assert tuned.db.read_bytes() == before


def test_a_query_that_waits_for_its_pager_holds_up_no_writer(tuned):
    many = [trial("direct", 9.0, {"rows": rows}, plan_hash=None) for rows in range(500)]
    store(tuned, tuned.db, [("stem", 2, STEM, many)])
    command = tuned.command("query", "--all", "--format", "json", "--db", tuned.db)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as query:
        assert query.stdout.read(1)
        subprocess.run(tuned.command("db", "pin", STEM, "--db", tuned.db), timeout=120, check=True)
        assert query.poll() is None


@pytest.mark.parametrize("form", ["json", "csv", "table"])
def test_every_trial_is_printed_in_order_without_being_kept(tuned, form):
    count, detail = 2500, 20_000
    with closing(sqlite3.connect(tuned.db)) as connection, connection:
        key_id = connection.execute("SELECT id FROM tuning_keys WHERE spec = ?", [UP]).fetchone()[0]
        for index in range(count):
            fields = trial(f"v{index}", 9000.0 - index, plan_hash=None, detail="\n" + "x" * detail)
            insert(connection, "trials", id=str(index), key_id=key_id, **fields)
    command = tuned.command("query", UP, "--all", "--format", form, "--db", tuned.db)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as query:
        printed = []
        for line in query.stdout:
            printed += re.findall(r"\bv(\d+)\b", line[:200])
            if len(printed) == 1:
                status = Path(f"/proc/{query.pid}/status").read_text()
    assert (query.returncode, printed) == (0, [str(index) for index in reversed(range(count))])
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 < count * detail


def test_a_writer_that_waits_for_one_reader_shuts_out_no_other(tuned):
    with closing(sqlite3.connect(tuned.db, isolation_level=None)) as slow_reader:
        slow_reader.execute("BEGIN")
        slow_reader.execute("SELECT * FROM winners").fetchall()
        writer = subprocess.Popen(tuned.command("db", "pin", STEM, "--db", tuned.db))
        for _ in range(10):
            time.sleep(0.1)
            subprocess.run(tuned.command("query", STEM, "--db", tuned.db), timeout=60, check=True)
    assert writer.wait() == 0
    assert tuned.json("query", STEM)[0]["pinned"]


def test_a_merge_that_only_the_log_has_room_for_fails_and_leaves_one_whole_file(tuned):
    many = [trial("direct", 9.0, {"rows": rows}, plan_hash=None) for rows in range(3000)]
    store(tuned, tuned.db, [("stem", 2, STEM, many)])
    # Short rows might all fit in the pages that there are.
    store(tuned, "more.db", [("stem", 2, STEM, [trial("direct", 9.0, plan_hash=None, detail="x" * 100_000)])])
    size, before = tuned.db.stat().st_size, tuned.json("query", "--all")
    result = tuned("db", "merge", "more.db", status=2, room=size + 4096)
    assert "no room" in result.stderr
    assert [file.name for file in tuned.folder.glob("convtune.db*")] == ["convtune.db"]
    assert tuned.json("query", "--all") == before
    tuned("db", "check")


def test_check_finds_damage(tuned):
    tuned("db", "check")
    whole = tuned.db.read_bytes()
    for damaged in (whole[:-4096] + b"\xff" * 4096, whole[:30000], whole[:100] + bytes(len(whole) - 100)):
        tuned.db.write_bytes(damaged)
        assert "is damaged" in tuned("db", "check", status=1).stderr
    tuned.db.write_bytes(whole)
    with closing(sqlite3.connect(tuned.db)) as connection, connection:
        connection.execute("UPDATE plans SET bytes = x'00'")
    assert STEM in tuned("db", "check", status=1).stdout
    assert "5 damaged finalists" in tuned("db", "prune").stdout
    tuned("db", "check")


def test_stale_trials_are_marked_and_pruned_after_tuning_again(convtune):
    tune = ["tune", "bias_act c=2 in=4x4 bias=1", "--device", "host", "--variant", "naive"]
    convtune(*tune)
    assert [row["stale"] for row in convtune.json("query")] == [False]
    with closing(sqlite3.connect(convtune.db)) as connection, connection:
        connection.execute("UPDATE trials SET hash = 'of an older source ' || hash")
        connection.execute("UPDATE searches SET first_hash = 'of an older source ' || first_hash")
    convtune("db", "prune")
    assert [row["stale"] for row in convtune.json("query")] == [True]
    convtune(*tune)
    convtune("db", "prune")
    assert {row["stale"] for row in convtune.json("query", "--all")} == {False}
    assert "0 measured" in convtune(*tune).stderr


def test_compare_exits_1_on_a_regression_only(tuned):
    layers = [("stem", 2, STEM, [trial("direct", 2.5)]), ("up", 1, UP, [trial("cudnn", 5.1)])]
    store(tuned, "new.db", layers, gpu="Other GPU")
    changes = tuned.json("compare", tuned.db, "new.db", status=1)
    assert [(row["name"], row["change"]) for row in changes] == [("stem", "slower"), ("up", "same")]
    assert "+25.0%" in tuned("compare", tuned.db, "new.db", status=1).stdout
    assert "1 same, 1 faster" in tuned("compare", "new.db", tuned.db).stdout
    tuned("compare", tuned.db, "new.db", "--threshold", "30")
    assert "nothing to compare" in tuned("compare", tuned.db, "new.db", "--cache", "hot", status=2).stderr


def test_the_documented_queries_run(tuned):
    page = (Path(__file__).parents[2] / "docs" / "database.md").read_text()
    queries = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert queries
    with closing(sqlite3.connect(tuned.db)) as connection:
        for query in queries:
            assert connection.execute(query).fetchall(), query
