"""`tune` on a log, and `predict` from today's readings."""

from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_harness_json
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import benchmark, load_model, predict, tune
from harness.datasets.loading import load_fleet
from harness.datasets.synthetic import make_pump_log
from harness.exceptions import InputError
from harness.features.history import build_telemetry_matrix
from harness.fleet.schema import TableSchema
from harness.metrics.forecasts import HeldOutObservations, interval_coverage_score

PUMP_COLUMNS = {"unit": "pump", "time": "hours", "event": "failed"}
RUNNING_LOG, LIFETIMES = make_pump_log(300, 2, 1)


@pytest.fixture(scope="module")
def tuning_result(tmp_path_factory):
    log, rng = make_pump_log(150, 1, 0.5)[0], np.random.default_rng(0)
    log.loc[rng.random(len(log)) < 0.1, "flow"] = np.nan
    is_before_entry = log["pump"].str.endswith("3") & (log["hours"] < 500)
    is_kept = (log["failed"] == 1) | ((rng.random(len(log)) < 0.8) & ~is_before_entry)
    return tune(log[is_kept], budget=6, out=tmp_path_factory.mktemp("tuned"), **PUMP_COLUMNS)


def test_report_shows_skill_calibration_and_conditions(tuning_result):
    assert 0.2 < tuning_result.lead["low"] < tuning_result.lead["estimate"] < tuning_result.lead["high"]
    assert tuning_result.models["model"].tolist() == ["forecaster", "age alone"]
    assert tuning_result.models["mae"].is_monotonic_increasing
    assert (
        tuning_result.calibration["predicted"] - tuning_result.calibration["observed"]
    ).abs().median() < 0.05
    assert "operating conditions in speed" in " ".join(tuning_result.notes)
    assert (tuning_result.folder / "report.html").read_text().count("data:image/svg") == 4


def test_new_units_get_their_real_ages_and_reasons(tuning_result):
    result = predict(tuning_result.folder, RUNNING_LOG, [500])
    rows, true_rul = result.rows, result.rows["pump"].map(LIFETIMES) - result.rows["age"]
    assert rows["age"].tolist() == RUNNING_LOG.groupby("pump")["hours"].max().tolist()
    assert (rows["rul_mean_500"] - true_rul.clip(upper=500)).abs().mean() < 25
    assert result.fleet["expected"][0] == pytest.approx(rows["fail_within_500"].sum())
    low, high = result.fleet.loc[0, ["low", "high"]]
    assert low <= (true_rul <= 500).sum() <= high
    # The interval adds the model's error to the exact one for independent failures. Half as many lives as these
    # trained the model, which triples the variance.
    count_distribution = reduce(
        np.convolve, ([1 - probability, probability] for probability in rows["fail_within_500"])
    )
    exact_low, exact_high = count_distribution.cumsum().searchsorted([0.1, 0.9])
    assert low < exact_low < exact_high < high
    assert high - low == pytest.approx(np.sqrt(3) * (exact_high - exact_low), abs=2)
    reasons = rows.nsmallest(20, "rank")["reasons"]
    assert reasons[~reasons.str.contains("vibration (?:rising|high)")].to_dict() == {}
    assert reasons[reasons.str.contains("current|speed")].to_dict() == {}


@pytest.mark.slow
def test_after_training_on_censored_fleets_the_interval_covers_new_units():
    test_fleet, coverages = load_fleet(make_pump_log(400, 99, 0)[0], TableSchema(**PUMP_COLUMNS)), []
    episode, age = test_fleet.observations.episode, test_fleet.observations.age
    rows = np.flatnonzero(age < test_fleet.episodes.end[episode])[::9]
    for seed in range(1, 7):
        model = tune(make_pump_log(150, seed, 0.5)[0], budget=4, **PUMP_COLUMNS).model
        curves = model.fitted.predict_curves(
            build_telemetry_matrix(test_fleet.observations, model.encoding), rows
        )[0]
        coverages.append(
            interval_coverage_score(
                HeldOutObservations(episode[rows], (test_fleet.episodes.end[episode] - age)[rows], rows >= 0),
                curves,
            )
        )
    assert 0.76 < np.mean(coverages) < 0.86


@settings(deadline=None, derandomize=True, max_examples=10)
@given(st.integers(0, 10**6))
def test_a_forecast_never_depends_on_later_rows_or_other_units(tuning_result, seed):
    rng, model = np.random.default_rng(seed), tuning_result.model
    fleet = load_fleet(make_pump_log(12, 3, 0.5)[0], TableSchema(**PUMP_COLUMNS))
    log = build_telemetry_matrix(fleet.observations, model.encoding)
    row = rng.integers(len(log.age), size=1)
    is_history = (log.episode == log.episode[row]) & (log.age <= log.age[row])
    perturbed = log._replace(
        values=np.where(is_history[:, None], log.values, rng.permutation(log.values) * 2)
    )
    before, after = (model.fitted.predict_curves(telemetry, row)[0].values for telemetry in (log, perturbed))
    np.testing.assert_array_equal(before, after)
    single_unit_result = predict(
        model,
        make_pump_log(12, 3, 0.5)[0][is_history].drop(columns="failed"),
        [model.longest_time],
        curves=True,
    )
    np.testing.assert_allclose(single_unit_result.curves["survival"], before[0, 1:], atol=1e-5)


def test_truncated_history_widens_the_interval_and_keeps_the_age(tuning_result):
    full, truncated = (
        predict(tuning_result.model, log).rows for log in (RUNNING_LOG, RUNNING_LOG.groupby("pump").tail(1))
    )
    is_near_failure = full["pump"].map(LIFETIMES) - full["age"] <= 300
    assert truncated["rul_median"][is_near_failure].median() < 700
    assert (
        (truncated["rul_high"] - truncated["rul_low"]) > (full["rul_high"] - full["rul_low"])
    ).mean() > 0.7


def test_result_keeps_the_input_index_and_renders_escaped_html(tuning_result):
    running_log = (
        RUNNING_LOG[RUNNING_LOG["pump"] < "P2-020"].replace({"P2-001": "<b>x</b>"}).rename(index="r{}".format)
    )
    result = predict(tuning_result.folder, running_log, out="list")
    assert result.rows.index.tolist() == running_log.groupby("pump").tail(1).index.tolist()
    for page in (result._repr_html_(), Path("list/predictions.html").read_text()):
        assert page.index("Failures to expect") < page.index("most at risk") < page.index("What was read")
        assert "&lt;b&gt;x" in page


def test_cli_and_python_predictions_are_equal(tuning_result):
    RUNNING_LOG.sample(frac=1, random_state=0).to_csv("today.csv", index=False)
    json_output, expected = (
        run_harness_json("predict", tuning_result.folder, "today.csv"),
        predict(tuning_result.model, RUNNING_LOG),
    )
    by_name = pd.DataFrame(json_output["rows"]).sort_values("pump")
    np.testing.assert_allclose(by_name["risk"], expected.rows["risk"], rtol=1e-5)
    assert list(json_output["fleet"][0]) == ["horizon", "expected", "low", "high", "units"]


def test_corrupt_model_arrays_are_rejected(tuning_result):
    arrays = dict(np.load(tuning_result.folder / "model.npz"))
    for name in (name for name in arrays if name != "description" and arrays[name].size):
        for damaged in (arrays[name] * np.nan, arrays[name][None]):
            np.savez("model.npz", **arrays | {name: damaged})
            with pytest.raises(InputError, match="damaged"):
                load_model(".")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_uninformative_features_claim_no_lead_and_are_rarely_reasons(seed):
    log = make_pump_log(80, seed, 0.3)[0][list(PUMP_COLUMNS.values())]
    noise = pd.DataFrame(np.random.default_rng(seed).normal(size=(len(log), 6))).add_prefix("x")
    result = tune(log.join(noise), budget=3, **PUMP_COLUMNS)
    assert result.verdict.startswith("No lead")
    # The sensors keep a small weight, so an extreme value of one can still be named.
    assert predict(result.model, log.join(noise)).rows["reasons"].str.contains(r"x\d").mean() < 0.2


def test_failures_at_a_scheduled_age_count_by_that_age():
    lifetimes = np.repeat([10, 20], [60, 20])
    log = pd.DataFrame(
        [
            (unit, age, age == lifetime)
            for unit, lifetime in enumerate(lifetimes)
            for age in range(lifetime + 1)
        ],
        columns=[*PUMP_COLUMNS.values()],
    )
    predictions = predict(tune(log, **PUMP_COLUMNS).model, log[:5], [5, 6]).rows
    assert predictions[["fail_within_5", "fail_within_6"]].iloc[0].tolist() == pytest.approx(
        [0, 0.75], abs=0.02
    )


def test_log_without_sensors_gives_forecasts():
    log = make_pump_log(30, 1, 0.3)[0][list(PUMP_COLUMNS.values())]
    assert predict(tune(log, **PUMP_COLUMNS).folder, log, out="list").rows["rul_median"].notna().all()


@pytest.mark.slow
def test_history_features_help_any_model_in_a_benchmark():
    log = make_pump_log(40, 1, 0)[0]
    base_mae, history_mae = (
        benchmark(log, ["XGBoost"], 1, with_history=with_history, **PUMP_COLUMNS).models.set_index("model")[
            "mae"
        ]
        for with_history in (False, True)
    )
    assert history_mae["XGBoost"] < base_mae["XGBoost"]
    assert history_mae["Clock"] == base_mae["Clock"]
