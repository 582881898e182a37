"""Forecasts of the time to a threshold, against generated signals whose crossing times are known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import harness
from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import Episodes
from harness.fleet.schema import Threshold
from harness.models.forecasting.passages import refine_transform
from harness.models.forecasting.signal_trends import LevelTransform
from harness.models.forecasting.threshold_member import ThresholdLearner, ThresholdMember
from harness.models.forecasting.training_set import build_training_set

# The signal at each fraction of the life, from 0 to 1.
SHAPES = {
    "linear": lambda fraction: fraction,
    "exponential": lambda fraction: np.expm1(3 * fraction) / np.expm1(3),
    "knee": lambda fraction: 0.4 * fraction + 2.4 * np.maximum(fraction - 0.5, 0) ** 2,
    "exponential, then linear": lambda fraction: np.logaddexp(0, 12 * fraction - 4) / np.logaddexp(0, 8),
    "decreasing": lambda fraction: -(fraction**2),
}
TIMES = np.arange(1000.0)


def make_signals(shape, seed, end_fractions):
    """Return runs that are each observed to one of `end_fractions` of their life, their episodes and their lives."""
    rng = np.random.default_rng(seed)
    lives = 100 * rng.lognormal(0, 0.3, len(end_fractions))
    row_counts = (lives * end_fractions).astype(int)
    episode, age = (
        np.repeat(np.arange(len(lives)), row_counts),
        np.concatenate(list(map(np.arange, row_counts))),
    )
    signal = SHAPES[shape](age / lives[episode]) + rng.normal(0, 0.005, len(age))
    telemetry = TelemetryMatrix(
        episode, age.astype(float), np.column_stack([signal, rng.normal(size=len(age))])
    )
    zeros = np.zeros(len(lives))
    return telemetry, Episodes.from_arrays(np.arange(len(lives)), zeros, row_counts - 1.0, zeros), lives


def fit_member(shape, value=1.0, cause=0, seconds=0.5):
    telemetry, episodes, _ = make_signals(shape, 1, np.linspace(0.5, 0.85, 25))
    episodes = episodes._replace(cause=episodes.cause + cause)
    preprocessor, data = build_training_set(telemetry, episodes, 2000, 1, column_names=["wear", "noise"])
    threshold = Threshold("wear", -value, False) if shape == "decreasing" else Threshold("wear", value, True)
    return preprocessor, ThresholdLearner([threshold]).fit(data, seconds, 1)


def build_test_inputs(preprocessor, telemetry):
    last_rows = np.flatnonzero(np.diff(telemetry.episode, append=-1))
    return next(preprocessor.iter_inputs(telemetry, last_rows))[1]


def predict_quantiles(member, inputs):
    survival = member.predict_survival(inputs, TIMES)
    return [(survival > level).sum(axis=1) for level in (0.9, 0.5, 0.1)]


@pytest.fixture(scope="module")
def linear_fit():
    preprocessor, member = fit_member("linear")
    telemetry = make_signals("linear", 2, np.full(30, 0.5))[0]
    return preprocessor, member, telemetry


@pytest.mark.parametrize("shape", SHAPES)
def test_forecast_is_accurate_without_any_crossing_in_training(shape):
    preprocessor, member = fit_member(shape)
    telemetry, _, lives = make_signals(shape, 2, np.linspace(0.3, 0.9, 100))
    inputs = build_test_inputs(preprocessor, telemetry)
    low, median, high = predict_quantiles(member, inputs)
    true_rul = np.ceil(lives) - inputs.age
    assert np.abs(np.log(median / true_rul)).mean() < 0.2
    assert np.mean((low <= true_rul) & (true_rul <= high)) >= 0.7
    assert np.median(high / low) < 2.5
    assert "extrapolates" in member.describe_extrapolation()[0]
    assert member.max_time > lives.max()


@pytest.mark.parametrize("shape", ["linear", "knee"])
def test_refined_transform_is_linear_in_time_when_only_fast_runs_reach_high_levels(shape):
    telemetry = make_signals(shape, 1, np.full(40, 1.05))[0]
    telemetry = telemetry.select_rows(telemetry.age < 80)
    transform = refine_transform(
        LevelTransform(1, 0), telemetry.values[:, 0], telemetry.age, telemetry.episode
    )
    fractions = np.linspace(0, 1, 21)
    assert_allclose(transform.apply(SHAPES[shape](fractions)), fractions, atol=0.05)


def test_interval_widens_with_the_extrapolation(linear_fit):
    preprocessor, member, telemetry = linear_fit
    inputs = build_test_inputs(preprocessor, telemetry)
    near_low, _, near_high = predict_quantiles(member, inputs)
    far_low, _, far_high = predict_quantiles(fit_member("linear", 3.0)[1], inputs)
    assert np.median(far_high / far_low) > 1.3 * np.median(near_high / near_low)


def test_missing_readings_widen_the_interval_and_keep_the_trend(linear_fit):
    preprocessor, member, telemetry = linear_fit
    values = np.where((telemetry.age > 20)[:, None], np.nan, telemetry.values)
    low, median, high = predict_quantiles(member, build_test_inputs(preprocessor, telemetry))
    silent_low, silent_median, silent_high = predict_quantiles(
        member, build_test_inputs(preprocessor, telemetry._replace(values=values))
    )
    assert np.median(silent_high / silent_low) > 1.2 * np.median(high / low)
    assert_allclose(np.median(silent_median / median), 1, atol=0.15)
    blank_inputs = build_test_inputs(preprocessor, telemetry._replace(values=values * np.nan))
    assert np.isfinite(member.predict_survival(blank_inputs, TIMES)).all()


def test_forecast_ignores_later_rows_and_is_attributed_to_the_signal(linear_fit):
    preprocessor, member, telemetry = linear_fit
    rows = np.flatnonzero(telemetry.age == 15)
    inputs = next(preprocessor.iter_inputs(telemetry, rows))[1]
    truncated = build_test_inputs(preprocessor, telemetry.select_rows(telemetry.age <= 15))
    assert_array_equal(member.predict_survival(inputs, TIMES), member.predict_survival(truncated, TIMES))
    signal_effect, noise_effect, _ = np.abs(member.explain(inputs)).mean(axis=0)
    assert signal_effect > 5 * noise_effect


def test_failures_short_of_the_threshold_add_their_hazard(linear_fit):
    preprocessor, member, telemetry = linear_fit
    inputs = build_test_inputs(preprocessor, telemetry)
    median = predict_quantiles(fit_member("linear", cause=1)[1], inputs)[1]
    assert np.median(median) < 0.7 * np.median(predict_quantiles(member, inputs)[1])


def test_arrays_round_trip_and_are_validated(linear_fit):
    preprocessor, member, telemetry = linear_fit
    inputs, arrays = build_test_inputs(preprocessor, telemetry), member.to_arrays()
    restored = ThresholdMember.from_arrays(arrays, 2)
    assert_array_equal(restored.predict_survival(inputs, TIMES), member.predict_survival(inputs, TIMES))
    for name in arrays:
        with pytest.raises(ValueError, match="damaged"):
            ThresholdMember.from_arrays(arrays | {name: np.full_like(arrays[name], np.nan, float)}, 2)


def test_tune_and_predict_need_no_failure_and_mark_crossed_units():
    def make_log(seed, end_fractions):
        telemetry, _, lives = make_signals("linear", seed, end_fractions)
        return pd.DataFrame(
            {"unit": telemetry.episode, "hours": telemetry.age, "wear": telemetry.values[:, 0]}
        ), lives

    result = harness.tune(
        make_log(1, np.full(12, 0.4))[0], "hours", unit="unit", upper_threshold="wear=1", budget=1, jobs=1
    )
    log, lives = make_log(2, np.array([0.2, 0.5, 0.9, 1.2]))
    prediction = harness.predict(result.folder, log, [20])
    rows = prediction.rows
    assert_allclose(rows["rul_median"][:3], (lives - rows["age"])[:3], rtol=0.3)
    assert rows["caution"].str.contains("past threshold").tolist() == [False, False, False, True]
    assert rows.iloc[3][["rank", "fail_within_20", "rul_high"]].tolist() == [1, 1, 0]
    assert prediction.fleet["units"].item() == 3
    assert not rows["caution"].str.contains("fleet shift").any()
    for notes in (result.notes, prediction.notes):
        assert any("times as far" in note for note in notes)
