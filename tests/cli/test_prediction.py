"""The cost model, as the commands and its own script use it."""

import json
import math
import statistics
import subprocess
import sys

import pytest
from conftest import ROOT

DENSE = "conv n=32 c=64 in=56x56 k=64 filter=3 pad=1 dtype=f16"
SMALL = "conv c=8 in=9x9 k=8 filter=3 pad=1 groups=8"
FIT = ROOT / "scripts" / "cost_model" / "fit.py"


def recorded(*suites):
    rows = json.loads((ROOT / "docs" / "results" / "h200.json").read_text())
    return [row for row in rows if row["workload"] in suites]


def test_it_names_a_choice_and_a_time_for_a_card_that_is_absent(convtune):
    for card, family in (("h100", "wgmma."), ("NVIDIA H200", "wgmma."), ("rtx4090", ("igemm.", "patch."))):
        rows = convtune.json("variants", DENSE, "--gpu", card)
        (chosen,) = (row for row in rows if row["chosen"])
        assert chosen["variant"].startswith(family)
        assert chosen["predicted_us"] == min(row["predicted_us"] for row in rows if row["configs"])
        table = convtune("variants", DENSE, "--gpu", card).stdout
        assert f"{chosen['variant']} " in table.splitlines()[-1]
        assert ("has seen no card of its kind" in table) == (card == "rtx4090")


@pytest.mark.parametrize(
    "spec",
    [
        SMALL,
        "conv c=1 in=2 k=1",
        "conv n=8 c=1152 in=1x1 k=48 dtype=f16 bias=1 act=silu",
        "deconv c=4 in=3x3 k=2 filter=2 stride=2",
        "wgrad c=4 in=5x5 k=4 filter=3",
        "conv_reduce n=2 in=6x7 k=3 filter=3 pad=1",
    ],
)
def test_a_layer_far_smaller_than_any_that_it_has_seen_gets_no_impossible_time(convtune, spec):
    rows = [row for row in convtune.json("variants", spec, "--gpu", "H200") if row["predicted_us"]]
    assert min(row["predicted_us"] for row in rows) > 1  # an empty launch takes longer
    assert [row["chosen"] for row in rows if row["variant"] == "naive"] == [False]


def test_a_shuffle_to_one_channel_is_the_same_to_a_kernel_in_either_layout(convtune):
    spec = "conv c=32 in=360x640 k=9 filter=3 pad=1 shuffle=3 dtype=f16 bias=1 out_layout="
    listed = [
        convtune.json("variants", spec + layout, "--gpu", "H200", "--all") for layout in ("nchw", "nhwc")
    ]
    planar, last = (
        [(row["config"], row["estimate_us"]) for row in rows if "wgmma" in row["variant"]] for rows in listed
    )
    assert planar == last != []


def test_naive_is_not_named_for_want_of_other_predictions(convtune):
    assert not any(row["chosen"] for row in convtune.json("variants", "bias_act c=4 in=3", "--gpu", "H200"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((DENSE, "--gpu", "H300"), "'H300' is not a known card. Use one of A100,"), (("--all",), "need a SPEC")],
)
def test_bad_input_is_refused_by_name(convtune, arguments, message):
    assert message in convtune("variants", *arguments, status=2).stderr


def test_the_embedded_model_gives_the_times_that_it_was_fitted_to(convtune):
    errors = []
    for row in recorded("depthwise", "dense"):
        if row["variant"] not in ("naive", "cudnn", "gemm_reduce"):
            (listed,) = convtune.json("variants", row["spec"], "--gpu", "H200", "--variant", row["variant"])
            errors.append(abs(math.log(listed["predicted_us"] / row["time_us"])))
    assert len(errors) > 20
    assert statistics.fmean(errors) < math.log(1.1)


def test_one_candidate_is_the_predicted_one_and_a_plain_tune_goes_on(convtune):
    (chosen,) = (row for row in convtune.json("variants", SMALL, "--device", "host") if row["chosen"])
    (winner,) = convtune.json("tune", SMALL, "--device", "host", "--max-candidates", 1)
    assert (winner["variant"], winner["config"]) == (chosen["variant"], chosen["first_config"])
    assert chosen["variant"] != "naive"
    assert "1 measured" in convtune("tune", SMALL, "--device", "host", "--variant", "naive").stderr


def fit(convtune, rows):
    pytest.importorskip("sklearn", reason="needs scikit-learn")
    (source := convtune.folder / "times.json").write_text(json.dumps(rows))
    command = [sys.executable, FIT, convtune.program, source, "--output", convtune.folder / "model.json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_fit_learns_a_level_from_other_models_and_refuses_the_held_out_ones(convtune):
    rows = [row | {"time_us": 3 * row["time_us"]} for row in recorded("depthwise")]
    level = json.loads(fit(convtune, rows).stdout)["levels"]["kernels"]
    assert level["estimate"] > 2.5 > 1.5 > level["fitted"]
    assert json.loads((convtune.folder / "model.json").read_text())["compute_capabilities"] == [90]
    assert "times of densenet" in fit(convtune, [rows[0] | {"name": "densenet121.stem"}]).stderr


def test_a_quantised_layer_is_predicted_to_be_won_by_a_kernel_for_it(convtune):
    layer = "conv n=32 c=96 in=56x56 k=96 filter=3 pad=1 dtype=u8 x_zero=1"
    for keys, variant in [("", "quantized.mma"), ("groups=96", "quantized.depthwise")]:
        result = convtune("variants", f"{layer} {keys}", "--gpu", "H100")
        assert f"Predicted for the H100: {variant} " in result.stdout + result.stderr
