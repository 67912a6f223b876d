"""What `tune` makes of a layer's earlier results."""

import pytest
from test_tune import alter

LAYER = "bias_act c=4 in=3"
TUNE = ("tune", LAYER, "--device=host", "--jobs=2")

# On the host device a kernel can call the C library, and so take a chosen time or fail at a chosen run.
KERNEL = """\
/* convtune
entry: paced
op: bias_act
dtype: f32
layout: nhwc
DECLARED
grid: n * out_w
block: c
*/
#include <convtune/kernel.cuh>
extern "C" int access(const char*, int), getpid(), kill(int, int), pause(), usleep(unsigned);
extern "C" int mkdir(const char*, unsigned);

KERNEL(paced, layer::c, 1) {
  const Index at = blockIdx.x * layer::c + threadIdx.x;
  const float sum = load_input<1>(args, at)[0];
  store_outputs<1>(args, at, &sum, Epilogue<1>(args, threadIdx.x));
  const auto exists = [](const char* name) { return access(name, 0) == 0; };
  static int runs = 0;
  if (at != 0) return;
  ++runs;
  BEHAVIOUR
}
"""
# Far enough apart that a busy machine cannot change their order.
FIRST_IS_FASTEST = "if (config::a > 1) usleep(30000);"
# Unpaced, a leader's times scatter so widely that the search doubts its lead.
LEADS = "usleep(2000);"


def kernel(convtune, values, behaviour="", name="paced", declared="size_generic: false"):
    text = KERNEL.replace("DECLARED", f"{declared}\nparam: a = {', '.join(map(str, values))}")
    (convtune.folder / f"{name}.cu").write_text(text.replace("BEHAVIOUR", behaviour))
    return (f"--kernel={name}.cu",)


def tune(convtune, *flags, **keywords):
    return convtune(*TUNE, "--variant=user.*", *flags, **keywords).stderr


def winner(convtune, *flags):
    (row,) = convtune.json("query", *flags)
    return row


def searched(convtune, *flags):
    """The value of `a` in each trial of a search that is not known to be stale."""
    rows = convtune.json("query", "--all", *flags)
    return sorted(r["config"]["a"] for r in rows if not (r["finalist"] or r["size_generic"] or r["stale"]))


@pytest.mark.parametrize("last", ["8", "\\\n  8"], ids=["one line", "continued"])
def test_a_new_value_of_a_users_parameter_measures_only_itself(convtune, last):
    own = kernel(convtune, [*range(1, 8), last])
    tune(convtune, *own)
    before = searched(convtune, *own)
    tune(convtune, *kernel(convtune, [*range(1, 8), last, 9]))
    assert searched(convtune, *own) == [*before, 9]


def test_a_new_value_does_not_narrow_the_search_of_an_edited_kernel(convtune):
    tune(convtune, *kernel(convtune, [1, 2, 3]))
    edited = kernel(convtune, [1, 2, 3, 4], "// edited")
    tune(convtune, *edited, "--config=a=2")
    tune(convtune, *edited)
    assert searched(convtune, *edited) == [1, 2, 3, 4]


def test_searches_of_single_configs_do_not_stand_in_for_their_other_combinations(convtune):
    own = kernel(convtune, [1, 2], declared="size_generic: false\nparam: b = 1, 2, 3")
    tune(convtune, *own, "--config=a=1,b=2")
    tune(convtune, *own, "--config=a=2,b=1")
    tune(convtune, *own)
    assert searched(convtune) == [1, 1, 1, 2, 2, 2]


def test_a_limited_search_goes_on_by_default_and_that_one_under_a_budget(convtune):
    own = kernel(convtune, range(1, 9))
    tune(convtune, *own, "--max-candidates=2")
    tune(convtune, *own)
    assert len(searched(convtune)) == 6
    assert "1 already tuned" in tune(convtune, *own, "--max-candidates=3")
    tune(convtune, *own, "--budget=600")
    assert searched(convtune) == list(range(1, 9))


def test_a_limited_search_that_went_as_far_stands_in_for_the_default(convtune):
    own = kernel(convtune, range(1, 9))
    tune(convtune, *own, "--max-candidates=6")
    assert "1 already tuned" in tune(convtune, *own)


def test_a_variant_that_was_outrun_is_searched_once_it_is_asked_for_alone_or_thoroughly(convtune):
    fast = kernel(convtune, range(1, 31), LEADS, name="fast")
    both = (*fast, *kernel(convtune, range(1, 31), "usleep(10000);", name="slow"))
    tune(convtune, *both)
    both += kernel(convtune, [1], "usleep(40000);", name="slowest")
    tune(convtune, *both)
    for flags in ((), ("--max-candidates=9",)):
        assert "1 already tuned" in tune(convtune, *both, *flags)
    assert len(searched(convtune, "--variant=user.slow")) == 2
    for expected in ("1 measured", "1 already tuned"):
        assert expected in convtune(*TUNE, *both, "--variant=user.slow*").stderr
    assert len(set(searched(convtune, "--variant=user.slow"))) == 6
    for expected in ("1 measured", "1 already tuned"):
        assert expected in tune(convtune, *both, "--thorough")
    assert "takes no --max-candidates" in tune(convtune, *both, "--thorough", "--max-candidates=2", status=2)


def test_a_variant_that_a_limit_passed_over_is_searched_once_it_is_asked_for_alone(convtune):
    both = (*kernel(convtune, [1, 2], name="first"), *kernel(convtune, [1, 2], name="second"))
    tune(convtune, *both, "--max-candidates=1")
    assert winner(convtune)["variant"] == "user.first"
    (row,) = convtune.json(*TUNE, *both, "--max-candidates=1", "--variant=user.second")
    assert row["variant"] == "user.second"


def test_a_variant_that_a_limit_passed_over_takes_the_place_of_a_winner_that_fails(convtune):
    second = kernel(convtune, [1, 2], name="second")
    tune(convtune, *kernel(convtune, [1, 2], name="first"), *second, "--max-candidates=1")
    broken = kernel(convtune, [1, 2], "kill(getpid(), 9);", name="first")
    for expected in ("1 measured", "1 already tuned"):
        assert expected in tune(convtune, *broken, *second, "--max-candidates=1")
        assert winner(convtune)["variant"] == "user.second"


def test_a_winner_without_a_size_generic_form_leaves_no_other_size_unserved(convtune):
    convtune(*TUNE, *kernel(convtune, [1]), "--max-candidates=1")
    tried = {(row["variant"], row["size_generic"]) for row in convtune.json("query", "--all")}
    assert tried == {("user.paced", False), ("bias_act", True)}


def test_a_spent_budget_drops_the_candidates_that_wait(convtune):
    own = kernel(convtune, [1, 2, 3], "if (runs == 1) usleep(1500000);")
    tune(convtune, *own, "--budget=1")
    assert len(searched(convtune)) <= 2


def test_a_new_restriction_gets_a_refinement_and_a_size_generic_plan_of_its_own(convtune):
    fast = kernel(convtune, range(1, 9), LEADS, name="fast", declared="deterministic: false")
    steady = kernel(convtune, range(1, 9), "usleep(10000);", name="steady", declared="")
    tune(convtune, *fast, *steady)
    assert len(searched(convtune, "--deterministic")) == 2
    tune(convtune, *fast, *steady, "--deterministic")
    assert len(set(searched(convtune, "--deterministic"))) == 6
    allowed = convtune.json("query", "--all", "--deterministic")
    assert any(row["finalist"] and row["size_generic"] for row in allowed)


def test_a_plan_from_before_overlap_gives_way_to_its_rebuilt_form(convtune):
    quick = (*TUNE, "--variant=bias_act", "--max-candidates=1")
    convtune(*quick)
    # Slow for now, so that it cannot prune its rebuilt form.
    alter(convtune.db, "UPDATE trials SET hash = 'old' || hash, overlaps = 0, time_us = 1e9")
    alter(convtune.db, "DELETE FROM searches")
    convtune(*quick)
    # Noise decides whether a fixed or a size-generic form is the finalist.
    alter(convtune.db, "UPDATE trials SET size_generic = 0")
    # The host's times are noise, so the old Plan is made a little faster. Its stored form does overlap.
    old = "hash LIKE 'old%'"
    alter(convtune.db, f"UPDATE trials SET time_us = iif({old}, 2, 2.1), overlaps = overlaps AND NOT {old}")
    assert winner(convtune)["time_us"] == 2.1
    alter(convtune.db, f"UPDATE trials SET time_us = 1 WHERE {old}")
    assert winner(convtune)["time_us"] == 1


def test_a_pruned_config_can_be_asked_for(convtune):
    own = kernel(convtune, [1, 2], FIRST_IS_FASTEST)
    tune(convtune, *own, "--config=a=1")
    tune(convtune, *own)
    assert [row["status"] for row in convtune.json("query", "--all", "--config=a=2")] == ["pruned"]
    tune(convtune, *own, "--config=a=2")
    assert winner(convtune, "--config=a=2")["status"] == "ok"


@pytest.mark.parametrize("history", ["none", "a faster earlier version", "a spent budget", "a new value"])
def test_the_search_goes_on_when_a_finalist_fails_only_in_the_final_round(convtune, history):
    crash_in_the_final_round = 'if (config::a == 1 && exists("crash") && runs > 24) kill(getpid(), 11);'
    behaviour = "usleep((config::a - 1) * 30000);" + crash_in_the_final_round
    flags = ["--budget=1e-9"] if history == "a spent budget" else []
    if history != "none":
        own = kernel(convtune, [1, 2], FIRST_IS_FASTEST if "version" in history else behaviour)
        tune(convtune, *own, "--config=a=1")
        tune(convtune, *own)
    own = kernel(convtune, [1, 2, 9] if history in ("a new value", "a spent budget") else [1, 2], behaviour)
    (convtune.folder / "crash").touch()
    assert "a=1 is rejected as crashed" in tune(convtune, *own, *flags)
    assert winner(convtune, *own)["config"] == {"a": 2}
    assert "1 already tuned" in tune(convtune, *own, *flags)


def test_a_size_generic_form_outlives_the_fixed_one(convtune):
    # The size-generic form first runs between the search and the final round.
    behaviour = """if (layer::size_generic) mkdir("searched", 0700), usleep(30000);
  else if (exists("searched")) kill(getpid(), 11);"""
    own = kernel(convtune, [1], behaviour, declared="")
    assert "rejected as crashed" in tune(convtune, *own)
    assert winner(convtune)["size_generic"]
    assert "1 already tuned" in tune(convtune, *own)


def test_a_winner_that_hangs_is_revoked_even_if_its_clock_was_ahead(convtune):
    own = kernel(convtune, [1, 2], FIRST_IS_FASTEST + 'if (config::a == 1 && exists("hang")) pause();')
    tune(convtune, *own)
    alter(convtune.db, "UPDATE trials SET created_us = created_us + 3600000000")
    (convtune.folder / "hang").touch()
    assert tune(convtune, *own, "--retune", "--timeout=5").count("rejected as timeout") == 1
    assert winner(convtune)["config"] == {"a": 2}
    (convtune.folder / "hang").unlink()
    tune(convtune, *own, "--retune")
    assert winner(convtune)["config"] == {"a": 1}


def test_a_failed_build_is_tried_once_more(convtune):
    own = kernel(convtune, [1, 2], "static_assert(config::a == 1);")
    assert "1 rejected" in tune(convtune, *own)
    assert "1 rejected" in tune(convtune, *own)
    assert "1 already tuned" in tune(convtune, *own)


def test_a_pin_follows_an_edit_and_says_when_it_cannot(convtune):
    own = kernel(convtune, [1, 2], FIRST_IS_FASTEST)
    tune(convtune, *own, "--config=a=2")
    convtune("db", "pin", LAYER)
    tune(convtune, *kernel(convtune, [1, 2], FIRST_IS_FASTEST + "// edited"))
    pinned = winner(convtune, *own)
    assert (pinned["config"], pinned["pinned"], pinned["stale"]) == ({"a": 2}, True, False)
    assert "pinned to user.paced a=2" in tune(convtune, *kernel(convtune, [1], "// edited again"))


def test_a_pin_outlasts_a_full_disk(convtune, failing_compiler):
    tune(convtune, *kernel(convtune, range(1, 41)), "--config=a=23")
    convtune("db", "pin", LAYER)
    edited = kernel(convtune, range(1, 41), "// edited")
    tune(convtune, *edited, env=failing_compiler, status=None)
    tune(convtune, *edited)
    assert winner(convtune)["config"] == {"a": 23}


def test_a_stale_winner_is_renewed_although_its_variant_was_searched(convtune):
    own = kernel(convtune, [2, 1], FIRST_IS_FASTEST)
    tune(convtune, *own, "--config=a=2")
    tune(convtune, *own)
    alter(convtune.db, "UPDATE trials SET hash = 'older ' || hash WHERE json_extract(config, '$.a') = 1")
    assert (winner(convtune, *own)["stale"], winner(convtune)["stale"]) == (True, None)
    assert "(1 trials" in tune(convtune, *own)
    convtune("db", "prune", *own)
    assert (winner(convtune, *own)["config"], winner(convtune, *own)["stale"]) == ({"a": 1}, False)
    assert "1 already tuned" in tune(convtune, *own)


def test_bench_times_a_stale_winner_beside_its_present_form_and_stores_neither(convtune):
    own = kernel(convtune, [1, 2], FIRST_IS_FASTEST)
    tune(convtune, *own, "--config=a=2")
    bench = ("bench", LAYER, "--device=host", "--rebuild", *own)
    assert [row["stale"] for row in convtune.json(*bench)] == [False]
    alter(convtune.db, "UPDATE trials SET hash = 'older ' || hash")
    before = convtune.json("query", "--all")
    rows = [(row["config"], row["stale"], row["finalist"], row["status"]) for row in convtune.json(*bench)]
    assert rows == [({"a": 2}, False, False, "ok"), ({"a": 2}, True, True, "ok")]
    assert convtune.json("query", "--all") == before


def test_an_export_does_not_drop_a_layer_that_its_restrictions_leave_without_a_winner(convtune):
    tune(convtune, *kernel(convtune, [1], declared="deterministic: false"))
    convtune("tune", "bias_act c=4 in=4", "--device=host", "--variant=naive")
    assert (
        f"({LAYER}) has no result" in convtune("db", "export", "out.db", "--deterministic", status=1).stderr
    )
    assert not (convtune.folder / "out.db").exists()
