"""What the commands do with flawed candidates, and with Plans that this release has retired."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from made_up import store, trial
from test_kernel import LAYER as SCALE_LAYER
from test_kernel import with_lines, write

LAYER = "conv c=4 in=6x6 k=4 filter=3 pad=1"


def backdate(convtune):
    """As if the first release had stored all this, from kernels that spread NaN."""
    with closing(sqlite3.connect(convtune.db)) as connection, connection:
        connection.execute("UPDATE trials SET verification = 1, spreads_nan = 1")
        connection.execute("UPDATE searches SET verification = 1")
        connection.execute("UPDATE ranked_under SET verification = 1")


def kernel_that_spreads(convtune, condition):
    text = with_lines("spreads_nan: true\nparam: a = 1, 2")
    stray = f"weights[threadIdx.x] + 0 * load_input<1>(args, 0, {condition})[0];"
    text = text.replace("weights[threadIdx.x];", stray)
    return ["--device", "host", *write(convtune, text), "--variant", "user.*"]


def test_query_takes_the_next_finalist_and_says_why(convtune):
    other = "conv c=4 in=6x6 k=8"
    retired = trial("padded", 1.0, spreads_nan=1, verification=1)
    baseline = trial("cudnn", 2.0, verification=1)
    layers = [
        ("a", 1, LAYER, [retired, baseline, trial("plain", 3.0, verification=1)]),
        ("b", 1, other, [retired]),
    ]
    store(convtune, convtune.db, layers)
    (winner,) = convtune.json("query")
    assert (winner["variant"], winner["cudnn_us"]) == ("plain", 2.0)
    assert winner["passed_over"].startswith("padded is retired: one Inf")
    assert "For 2 of the layers, padded is retired" in convtune("query").stderr
    assert "`convtune tune` replaces it" in convtune("query", other, status=1).stderr
    assert [bool(each["retired"]) for each in convtune.json("query", LAYER, "--all")] == [True, True, False]
    assert "is retired" in convtune("db", "export", "ship.db", status=1).stderr
    convtune("db", "pin", LAYER, "--variant", "padded", status=2)


def test_a_flawed_baseline_is_shown_and_cannot_be_pinned(convtune):
    store(
        convtune,
        convtune.db,
        [("a", 1, LAYER, [trial("cudnn", 2.0, flaw="it spreads"), trial("plain", 3.0)])],
    )
    (winner,) = convtune.json("query", "--strict-nan")
    assert (winner["variant"], winner["cudnn_us"]) == ("plain", 2.0)
    assert winner["passed_over"] == "cudnn is flawed: it spreads"
    assert "is flawed: it spreads" in convtune("query", "--all").stdout
    convtune("db", "pin", LAYER, "--variant", "cudnn", status=2)


@pytest.mark.parametrize("size_generic", [False, True])
def test_tune_tries_a_retired_winner_first_and_reuses_nothing_retired(convtune, size_generic):
    tune = ["tune", LAYER, "--device", "host", "--max-candidates", 1]
    config = convtune.json("variants", LAYER, "--device", "host")
    first = next(each["first_config"] for each in config if each["variant"] == "direct.fma")
    (former,) = convtune.json(*tune, "--variant", "direct.fma", "--config", "rows=2")
    assert former["config"] != first
    with closing(sqlite3.connect(convtune.db)) as connection, connection:
        # The host's times decide which of its two forms are finalists, and which wins.
        connection.execute(
            "UPDATE trials SET plan_hash = (SELECT max(hash) FROM plans) WHERE plan_hash IS NULL"
        )
        connection.execute("UPDATE trials SET time_us = 2 - (size_generic = ?)", [size_generic])
    backdate(convtune)
    convtune("query", LAYER, status=1)

    (winner,) = convtune.json(*tune)
    assert winner["passed_over"] == ""
    with closing(sqlite3.connect(convtune.db)) as connection:
        variant, config, *outcome = connection.execute(
            "SELECT variant, config, size_generic, status FROM trials WHERE verification > 1 "
            "ORDER BY created_us"
        ).fetchone()
    assert (variant, json.loads(config), *outcome) == ("direct.fma", former["config"], size_generic, "ok")
    # Whether the form for one size is a finalist too depends on the host's timing.
    trials = [each for each in convtune.json("query", "--all") if not each["retired"]]
    assert {each["size_generic"] for each in trials} == {False, True}
    assert any(each["finalist"] and each["size_generic"] for each in trials)
    # A size-generic form does not count against the limit, so a rival was tried too, and may be faster.
    assert size_generic or winner["config"] == former["config"]
    assert "1 already tuned" in convtune(*tune).stderr


def test_a_retired_winner_that_proves_flawed_gives_way_to_a_sound_config(convtune):
    tune = ["tune", SCALE_LAYER, "--max-candidates", 1]
    assert convtune.json(*tune, *kernel_that_spreads(convtune, "false"))[0]["config"]["a"] == 1
    backdate(convtune)
    said = convtune(*tune, *kernel_that_spreads(convtune, "config::a == 1")).stderr
    assert "a=1,rows=2 cannot win" in said.replace(" (size-generic)", "")  # either form may have won
    assert convtune.json("query")[0]["config"]["a"] == 2


def test_run_takes_a_flawed_candidate_only_if_no_other_is_named(convtune):
    np.save(convtune.folder / "x.npy", np.ones((2, 5, 6, 4), np.float32))
    np.save(convtune.folder / "w.npy", np.ones((4, 1, 1, 1), np.float32))
    run = ["run", SCALE_LAYER, "--input", "x.npy", "--weight", "w.npy", "--output", "y.npy"]
    run += kernel_that_spreads(convtune, "config::a == 1")
    assert "a=2" in convtune(*run).stderr
    assert "it is flawed" in convtune(*run, "--config", "a=1").stderr
    convtune(*run, "--config", "a=1", "--strict-nan", status=2)
