"""The names that the released docs show, on which users' scripts rely."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
RELEASED_DB = HERE.parent / "plan" / "released" / "0.1.0.db"
FLAGS = dict(line.split(": ") for line in (HERE / "released_flags.txt").read_text().splitlines()[1:])
SUITES = ("dense", "depthwise", "fsrcnn", "grouped", "heldout", "reduce", "thin", "transposed")
SPEC = "conv c=1 in=5 k=1 filter=2"
NAIVE = ("--device", "host", "--variant", "naive")
NUMBER = (int, float)

# In the order of the columns of CSV.
RESULT = {
    **dict.fromkeys(["name", "spec", "device", "variant"], str),
    **{"config": dict, "status": str, "time_us": NUMBER, "spread": NUMBER, "timer": str},
    **dict.fromkeys(["cudnn_us", "cudnn_conv_us", "floor_us"], (*NUMBER, type(None))),
    **{"workload": str, "count": int, "cache": str, "samples": int, "workspace_bytes": int},
    **dict.fromkeys(["deterministic", "spreads_nan", "size_generic"], bool),
    **{"registers": int, "shared_bytes": int, "occupancy": NUMBER},
    **dict.fromkeys(["finalist", "disturbed"], bool),
    **{"stale": (bool, type(None)), "pinned": bool},
    "detail": str,
}
CANDIDATE = {"name": str, "spec": str, "variant": str, "config": dict}
COMPILED = {
    **{"source": str, "seconds": NUMBER, "folder": str},
    **dict.fromkeys(["registers", "local_bytes", "shared_bytes", "blocks", "threads"], int),
}
CHANGE = {"name": str, "spec": str, "change": str, "ratio": NUMBER, "noise": NUMBER} | {
    age + field: RESULT[field]
    for age in ("old_", "new_")
    for field in ("device", "variant", "config", "time_us")
}

EVERY_VIEW = (
    "spec device compute_capability sm_count cache variant config timer time_us spread workspace_bytes "
    "deterministic"
)
WINNERS = f"{EVERY_VIEW} cudnn_us cudnn_conv_us floor_us pinned trial_id"
VIEWS = {
    "winners": WINNERS,
    "workload_winners": f"{WINNERS} workload position name count",
    "all_trials": f"{EVERY_VIEW} id status detail finalist size_generic samples bare_us disturbed "
    "spreads_nan registers shared_bytes occupancy hash created",
}
RELEASED_WINNERS = {
    "thin": ("direct.fma", 1.728),
    "transposed": ("igemm.tiled", 14.656),  # gemm_reduce won, and is retired
    "grouped": ("patch.shifted", 5.76),
    "depthwise": ("depthwise.row", 6.72),
    "shortcut": ("patch.shifted", 2.08),
    "dense": ("igemm.tiled", 38.303),  # likewise cudnn
    "reduce": ("reduce.thread_per_output", 3.36),
}


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(convtune, command):
    found = re.findall(r"^ +(--[a-z-]+)( \S)?", convtune(*command.split(), "--help").stdout, re.MULTILINE)
    assert set(FLAGS[command].split()) <= {flag + ("=" if value else "") for flag, value in found}


def test_the_suites_keep_their_names(convtune):
    assert convtune("import", *SUITES).stdout.startswith("name,count,op,")


def test_json_keeps_its_fields_and_their_types(convtune):
    for arguments, fields in {
        ("tune", SPEC, *NAIVE, "--max-candidates", 1): RESULT,
        ("bench", SPEC, *NAIVE): RESULT,
        ("query", "--db", RELEASED_DB): RESULT,
        ("query", "--db", RELEASED_DB, "--all"): RESULT,
        ("verify", SPEC, *NAIVE, "--max-candidates", 1): CANDIDATE | {"status": str, "detail": str},
        ("compile", SPEC, "--variant", "naive"): CANDIDATE | COMPILED,
        ("compare", RELEASED_DB, RELEASED_DB, "--all"): CHANGE,
        ("variants",): {"variant": str, "summary": str},
        ("variants", SPEC, *NAIVE): {"configs": int, "reason": type(None), "first_config": dict},
        ("doctor", "--device", "host"): {"item": str, "status": str, "detail": str},
    }.items():
        row = convtune.json(*arguments, status=None)[0]
        lost = [name for name, kind in fields.items() if name not in row or not isinstance(row[name], kind)]
        assert lost == [], arguments


def test_csv_keeps_the_order_of_its_columns(convtune):
    assert convtune("query", "--db", RELEASED_DB, "--format", "csv").stdout.startswith(",".join(RESULT))


@pytest.mark.parametrize("way", ["tuned further", "merged"])
def test_a_released_database_takes_new_results_and_keeps_its_winners_and_views(convtune, way):
    if way == "merged":
        convtune("db", "merge", RELEASED_DB)
    else:
        shutil.copyfile(RELEASED_DB, convtune.db)
    convtune("tune", SPEC, *NAIVE, "--max-candidates", 1)
    convtune("db", "check")

    rows = convtune.json("query", "--gpu", "H200")
    assert {row["name"]: (row["variant"], round(row["time_us"], 3)) for row in rows} == RELEASED_WINNERS
    with closing(sqlite3.connect(convtune.db)) as connection:
        for view, columns in VIEWS.items():
            assert connection.execute(f"SELECT {', '.join(columns.split())} FROM {view}").fetchall(), view
