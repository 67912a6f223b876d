"""The tuner's choice of where to cut a chain."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# No kernel fuses the last stage, so the cut is not the whole.
CHAIN = "chain c=2 in=5x6 | conv k=3 bias=1 | conv k=2 | conv k=2 filter=3 pad=1 pad_mode=reflect"


def test_a_cut_is_timed_beside_the_stages_apart_and_then_stays(convtune, device):
    flags = "--device", device, "--max-candidates", 1
    (winner,) = convtune.json("tune", CHAIN, *flags)
    finalists = {each["variant"]: each for each in convtune.json("query", CHAIN, "--all") if each["finalist"]}
    assert winner["apart_us"] == finalists["chain.apart"]["time_us"]
    assert winner["time_us"] <= 1.01 * winner["apart_us"]
    assert {name: each["fused"] for name, each in finalists.items()} == {
        "chain.apart": "none",
        "chain.cut": "1-2",
    }

    cut = finalists["chain.cut"]["config"]
    for part, spec in (
        ("1-2", CHAIN.rpartition(" | ")[0]),
        ("3", "conv c=2 in=5x6 k=2 filter=3 pad=1 pad_mode=reflect"),
    ):
        (own,) = convtune.json("query", spec)
        assert cut[part] == own["variant"]
        assert {f"{part}.{key}": value for key, value in own["config"].items()}.items() <= cut.items()

    assert "Layers: 0 measured" in convtune("tune", CHAIN, *flags).stderr
    convtune("db", "pin", CHAIN, "--variant", "chain.cut")
    table = convtune("query", CHAIN).stdout
    assert "[fuses 1-2, saves " in table
    assert "With every stage of a chain apart, the total would be" in table
    assert "stale" not in table
    convtune("report", CHAIN, "--output", "report.html")
    assert '"fused":"1-2"' in (convtune.folder / "report.html").read_text()


def test_a_stage_whose_only_winner_is_a_users_kernel_still_has_its_baseline(convtune):
    chain = "chain c=8 in=6x6 dtype=f16" + " | conv k=8 groups=8 filter=3 pad=1 bias=1" * 2
    flags = "--device", "host", "--max-candidates", 1, "--kernel", ROOT / "examples/kernel/strip.cu"
    # The glob takes chain.apart and user.strip.
    (winner,) = convtune.json("tune", chain, *flags, "--variant", "[cu]*.[as]*")
    assert winner["variant"] == "chain.apart"
    assert not winner["config"]["1"].startswith("user.")
    assert {each["variant"] for each in convtune.json("query", "--op", "conv", "--all")} == {"user.strip"}
