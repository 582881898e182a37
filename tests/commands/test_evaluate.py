"""UniFPE's mappings and metrics, against their definitions and other libraries."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_harness, run_harness_json
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from sksurv.metrics import concordance_index_censored, cumulative_dynamic_auc, integrated_brier_score
from sksurv.util import Surv

from harness import evaluate
from harness.exceptions import InputError
from harness.metrics.mappings import (
    THRESHOLDS,
    compute_hard_curves,
    compute_rul_from_curves,
    compute_sigmoid_curves,
    tune_threshold,
)

CASES = Path(__file__).parents[1] / "cases"
RNG = np.random.default_rng(0)
TRUTH = np.tile(np.arange(40.0), 6)
RUL = TRUTH + RNG.normal(0, 5, len(TRUTH)) + np.repeat(RNG.normal(0, 4, 6), 40)
TIMES = np.arange(0.0, 39, 2)
FRAME = pd.DataFrame({"left": TRUTH, "predicted": RUL, "unit": np.repeat(list("abcdef"), 40)})


def add_curves(curves):
    return FRAME.join(pd.DataFrame(curves, columns=[f"S_{time:g}" for time in TIMES]))


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from(["mape", "mae"]))
def test_tuned_threshold_matches_exhaustive_search(seed, metric):
    rng = np.random.default_rng(seed)
    curves, truth = (
        rng.integers(0, 9, (12, len(TIMES))).cumsum(axis=1)[:, ::-1] / 128,
        rng.uniform(0, 40, 12),
    )
    weight = 1 / (truth + 1) if metric == "mape" else 1
    errors = [
        (abs(truth - compute_rul_from_curves(curves, TIMES, theta)) * weight).sum() for theta in THRESHOLDS
    ]
    assert tune_threshold(curves.copy(), TIMES, truth, metric) == THRESHOLDS[np.argmin(np.round(errors, 9))]


def test_mappings_round_trip():
    rul = np.array([0.0, 4, 38, 99])
    for curves in (compute_hard_curves(rul, TIMES), compute_sigmoid_curves(rul, TIMES, 3)):
        assert compute_rul_from_curves(curves, TIMES, 0.5).tolist() == [0, 4, 38, 38]


def test_rul_metrics_match_scikit_learn():
    FRAME.to_csv("p.csv", index=False, sep=";", decimal=",")
    actual = run_harness_json(
        "evaluate", "p.csv", "--truth", "left", "--rul", "predicted", "--entity", "unit", "--tau", 10
    )
    times, relative = np.unique(TRUTH), abs(TRUTH - RUL) / (TRUTH + 1)
    brier = [sk.brier_score_loss(t < TRUTH, 1 / (1 + np.exp((t - RUL) / 10)), pos_label=True) for t in times]
    expected = {
        "mae": sk.mean_absolute_error(TRUTH, RUL),
        "rmse": sk.root_mean_squared_error(TRUTH, RUL),
        "r2": sk.r2_score(TRUTH, RUL),
        "mape": relative.mean(),
        "mdape": np.median(relative),
        "ibs": np.trapezoid(brier, times) / 39,
        "mbs": max(brier),
        "cindex": concordance_index_censored(TRUTH >= 0, TRUTH, -RUL)[0],
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert all(
        actual[f"{name}_low"] < actual[name] < actual[f"{name}_high"] for name in ("mae", "ibs", "cindex")
    )
    assert actual["by_bin"][0]["mdape"] == pytest.approx(np.median(relative[TRUTH < 4]))
    assert (
        "MdAPE"
        in run_harness("evaluate", "p.csv", "--truth", "left", "--rul", "predicted", "--out", "out").stdout
    )


def test_curve_metrics_match_scikit_survival():
    curves, y = compute_sigmoid_curves(RUL, TIMES, 9), Surv.from_arrays(TRUTH >= 0, TRUTH)
    actual = evaluate(add_curves(curves), "left", curves=True).metrics
    assert actual["ibs"] == pytest.approx(integrated_brier_score(y, y, curves, TIMES))
    assert actual["auc"] == pytest.approx(cumulative_dynamic_auc(y, y, 1 - curves, TIMES)[0].mean(), abs=1e-5)


def test_tuned_threshold_corrects_shifted_curves():
    shifted = add_curves(compute_sigmoid_curves(TRUTH + 8, TIMES, 9))
    fixed, tuned = (
        evaluate(shifted, "left", curves=True, validation=rows).metrics for rows in (None, shifted[:40])
    )
    assert tuned["threshold"] > 0.7
    assert tuned["mae"] < 1 < 6 < fixed["mae"]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME, {}, "either rul="),
        (FRAME, {"curves": True}, "one column for each"),
        (add_curves(1 - compute_sigmoid_curves(RUL, TIMES, 9)), {"curves": True}, "never rise"),
        (FRAME.assign(left=-TRUTH), {"rul": "predicted"}, "row 2.*negative"),
    ],
)
def test_invalid_input_raises_descriptive_error(frame, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(frame, "left", **options)


def test_cap_limits_errors_and_phm08_score():
    actual = evaluate(
        pd.DataFrame({"left": [10, 50, 200], "predicted": [20, 37, 150]}), "left", "predicted", cap=125
    ).metrics
    assert (actual["mae"], actual["phm08"]) == pytest.approx((23 / 3, 2 * (np.e - 1)))
    capped = evaluate(add_curves(compute_hard_curves(TRUTH - TRUTH % 2, TIMES)), "left", curves=True, cap=10)
    assert capped.brier["time"].max() == 10
    assert capped.metrics["mae"] == pytest.approx(5 / 40)


def make_censored_frame(seed, row_count=300):
    """Generate lives with independent censoring and no tied times."""
    rng = np.random.default_rng(seed)
    life, follow_up = rng.uniform(0, 36, row_count), rng.uniform(0, 50, row_count)
    return pd.DataFrame(
        {
            "left": np.minimum(life, follow_up),
            "predicted": life + rng.normal(0, 5, row_count),
            "failed": (life <= follow_up).astype(int),
            "unit": np.arange(row_count) // 3,
        }
    )


def test_every_cause_is_a_failure_if_none_is_named():
    frame = pd.read_csv(CASES / "score_censored.csv")
    causes = np.where(frame["failed"], np.where(frame.index % 2, "seal", "motor"), "running")
    actual = evaluate(
        frame.assign(failed=causes), "left", "predicted", event="failed", running_value="running"
    )
    assert f"over the {frame['failed'].sum()} failed row(s)" in " ".join(actual.notes)


def test_censored_rows_require_event_column():
    frame = pd.read_csv(CASES / "score_censored.csv")
    with pytest.raises(InputError, match=r'(?s)"failed".*censored rows.*event="failed"'):
        evaluate(CASES / "score_censored.csv", "left", "predicted")
    actual = run_harness_json(
        "evaluate", CASES / "score_censored.csv", "--truth", "left", "--rul", "predicted", "--event", "failed"
    )
    failed = frame["failed"] == 1
    assert actual["cindex"] == pytest.approx(
        concordance_index_censored(failed, frame["left"], -frame["predicted"])[0]
    )
    assert actual["mae"] == pytest.approx((frame["left"] - frame["predicted"])[failed].abs().mean())
    assert f"over the {failed.sum()} failed row(s)" in " ".join(actual["notes"])


@pytest.mark.parametrize(
    ("name", "censored_value", "failed_value"),
    [("Censored", 1, 0), ("is_event", False, True), ("status", 1, 2), ("end", "still running", "seal")],
)
def test_event_column_is_detected_and_parsed_with_any_coding(name, censored_value, failed_value):
    frame = make_censored_frame(0)
    recoded = frame.drop(columns="failed").assign(
        **{name: np.where(frame["failed"], failed_value, censored_value)}
    )
    with pytest.raises(InputError, match=f'"{name}".*censored rows'):
        evaluate(recoded, "left", "predicted")
    actual = evaluate(recoded, "left", "predicted", event=name, event_value=str(failed_value))
    assert actual.metrics == evaluate(frame, "left", "predicted", event="failed").metrics


def test_flags_that_do_not_mark_censoring_are_ignored():
    frame = FRAME.assign(failed=TRUTH == 0, event=1, spare=TRUTH % 2, predicted_failure=RUL < 9)
    assert evaluate(frame, "left", "predicted").metrics == evaluate(FRAME, "left", "predicted").metrics
    with pytest.raises(InputError, match="not only its last row"):
        evaluate(frame, "left", "predicted", event="failed")


@pytest.mark.parametrize("seed", range(3))
def test_censored_curve_metrics_match_scikit_survival(seed):
    frame, times = make_censored_frame(seed), np.arange(2.0, 31, 2)
    curves = compute_sigmoid_curves(frame["predicted"].to_numpy(), times, 9).astype(np.float32)
    y = Surv.from_arrays(frame["failed"], frame["left"])
    frame = frame.join(pd.DataFrame(curves, columns=times))
    actual = evaluate(frame, "left", curves=True, event="failed", entity="unit").metrics
    assert actual["ibs"] == pytest.approx(integrated_brier_score(y, y, curves, times))
    assert actual["auc"] == pytest.approx(cumulative_dynamic_auc(y, y, 1 - curves, times)[0].mean(), abs=1e-5)
    for name in ("mae", "ibs", "cindex"):
        assert actual[f"{name}_low"] < actual[name] < actual[f"{name}_high"]


def test_row_censored_after_cap_has_known_capped_life():
    frame = pd.DataFrame({"left": [10, 20, 50, 200], "predicted": [20, 90, 37, 100], "failed": [1, 0, 1, 0]})
    actual = evaluate(frame, "left", "predicted", event="failed", cap=125)
    assert actual.metrics["mae"] == pytest.approx((10 + 13 + 25) / 3)
    assert evaluate(frame, "left", "predicted", event="failed").brier["time"].tolist() == [10, 20, 50]


def test_threshold_is_tuned_without_censored_rows():
    """The curves are exact, and two rows in three are censored at a tenth of their life."""
    frame = add_curves(compute_sigmoid_curves(TRUTH, TIMES, 9)).assign(failed=np.arange(len(TRUTH)) % 3 == 0)
    frame["left"] = frame["left"].where(frame["failed"], frame["left"] / 10)
    actual = evaluate(frame, "left", curves=True, validation=frame, event="failed")
    assert actual.metrics["threshold"] == pytest.approx(0.5, abs=0.03)
    with pytest.raises(InputError, match="censored rows"):
        evaluate(frame.drop(columns="failed"), "left", curves=True, validation=frame)


def test_validation_rows_give_rul_a_residual_mapping():
    shifted = FRAME.assign(predicted=TRUTH + 7)
    actual = evaluate(shifted, "left", rul="predicted", validation=shifted[:80], out="scores").metrics
    assert (actual["residual_ibs"], actual["residual_coverage"], actual["residual_width"]) == (0, 1, 0)
    assert actual["sigmoid_coverage"] == 0
    assert actual["ibs"] == evaluate(shifted, "left", rul="predicted").metrics["ibs"] > 0.1
    np.testing.assert_array_equal(pd.read_csv("scores/intervals.csv")["low"], TRUTH)


@pytest.mark.parametrize(
    ("validation", "message"), [(FRAME[:19], "19 failed row"), (FRAME.drop(columns="predicted"), "predicted")]
)
def test_unusable_rul_validation_rows_are_refused(validation, message):
    with pytest.raises(InputError, match=message):
        evaluate(FRAME, "left", rul="predicted", validation=validation)
