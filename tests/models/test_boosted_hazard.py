"""The boosted hazard, its samples and its event features."""

import io

import lightgbm
import numpy as np
import pytest
from degradation import make_degradation_fleet
from numpy.testing import assert_allclose, assert_array_equal

from harness.features.events import (
    NO_EVENT,
    WINDOW_LENGTHS,
    compute_event_features,
    infer_column_kinds,
)
from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import Episodes
from harness.models.forecasting.boosted_hazard import BoostedHazard
from harness.models.forecasting.hazard_sampling import choose_bin_edges, sample_cases, sample_controls
from harness.models.forecasting.hazard_training import (
    BOOSTER_PARAMETERS,
    BoostedHazardLearner,
    convert_booster,
)
from harness.models.forecasting.training_set import build_training_set

ALARM_DELAY = 12
NOISE, ALARM = range(2)


def build_hourly_log(end, failed, rng, alarm_age=None):
    """Return hourly rows of noise and alarm codes. Code 3 is random, and code 7 is at `alarm_age`."""
    episode, age = np.nonzero(np.arange(end.max()) < end[:, None])
    alarm = np.where(rng.random(len(age)) < 0.01, 3, 0)
    if alarm_age is not None:
        alarm[age == alarm_age[episode]] = 7
    values = np.column_stack([rng.normal(size=len(age)), alarm]).astype(np.float32)
    episodes = Episodes.from_arrays(np.arange(len(end)), np.zeros(len(end)), end.astype(float), failed)
    return TelemetryMatrix(episode, age.astype(float), values), episodes


def make_alarm_log(seed):
    rng = np.random.default_rng(seed)
    alarm_age, censoring_age = rng.geometric(1 / 300, 120), rng.integers(50, 900, 120)
    failure_age = alarm_age + ALARM_DELAY
    return build_hourly_log(
        np.minimum(failure_age, censoring_age), failure_age <= censoring_age, rng, alarm_age
    )


def fit_member(telemetry, episodes, horizons=()):
    preprocessor, data = build_training_set(telemetry, episodes, 100, 0, horizons=horizons)
    return preprocessor, BoostedHazardLearner().fit(data, 0.3, 0)


def build_inputs(preprocessor, telemetry, rows):
    ((_, inputs),) = preprocessor.iter_inputs(telemetry, np.asarray(rows))
    return inputs


@pytest.fixture(scope="module")
def alarm_model():
    return fit_member(*make_alarm_log(0), horizons=[6, ALARM_DELAY])


@pytest.fixture(scope="module")
def alarm_inputs(alarm_model):
    """Held-out histories that end at an alarm of code 7."""
    telemetry, _ = make_alarm_log(1)
    return build_inputs(alarm_model[0], telemetry, np.flatnonzero(telemetry.values[:, ALARM] == 7))


@pytest.mark.parametrize("min_leaf_size", [5, 400])  # the latter allows no split
def test_stored_trees_equal_lightgbm(min_leaf_size):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1000, 4)).astype(np.float32)
    features[:, 2], features[::3, 3] = features[:, 2].round(), NO_EVENT
    label = features[:500, 0] * features[:500, 2] + (features[:500, 3] > 1) > rng.normal(size=500)
    parameters = BOOSTER_PARAMETERS | {"min_data_in_leaf": min_leaf_size}
    booster = lightgbm.train(parameters, lightgbm.Dataset(features[:500], label), 20)
    expected = booster.predict(features, raw_score=True, num_threads=1)
    assert_allclose(convert_booster(booster).sum_leaf_values(features), expected, atol=1e-6)


def test_curve_drops_at_fixed_delay_after_alarm(alarm_model, alarm_inputs):
    survival = alarm_model[1].predict_survival(alarm_inputs, np.array([6.0, ALARM_DELAY]))
    assert survival[:, 0].mean() > 0.9
    assert survival[:, 1].mean() < 0.2


def test_unrelated_code_raises_no_alarm(alarm_model):
    telemetry, episodes = make_alarm_log(1)
    is_safe = episodes.end[telemetry.episode] - telemetry.age > ALARM_DELAY
    inputs = build_inputs(
        alarm_model[0], telemetry, np.flatnonzero(is_safe & (telemetry.values[:, ALARM] == 3))
    )
    assert alarm_model[1].predict_survival(inputs, np.array([ALARM_DELAY])).min() > 0.8


def test_explanation_names_alarm_column(alarm_model, alarm_inputs):
    attributions = alarm_model[1].explain(alarm_inputs)
    assert attributions.shape == (len(alarm_inputs.rows), 3)
    assert_array_equal(attributions.argmax(axis=1), ALARM)


def test_curve_drops_only_at_scheduled_ages():
    rng = np.random.default_rng(0)
    telemetry, episodes = build_hourly_log(50 * rng.geometric(0.4, 150), np.ones(150, bool), rng)
    preprocessor, member = fit_member(telemetry, episodes, horizons=[10])
    for ages in ([45, 95, 145], [25, 55, 130]):  # about 0.6 of the former survive, and all of the latter
        inputs = build_inputs(preprocessor, telemetry, np.flatnonzero(np.isin(telemetry.age, ages)))
        expected = (episodes.end[inputs.episode] > inputs.age + 10).mean()
        assert member.predict_survival(inputs, np.array([10.0])).mean() == pytest.approx(expected, abs=0.08)


def test_constant_hazard_is_recovered_under_censoring_and_delayed_entry():
    rng = np.random.default_rng(0)
    failure_age, entry = rng.geometric(0.01, 900), rng.integers(0, 60, 900)
    censoring_age = entry + rng.geometric(0.01, 900)
    telemetry, episodes = build_hourly_log(
        np.minimum(failure_age, censoring_age), failure_age <= censoring_age, rng
    )
    telemetry = telemetry.select_rows(telemetry.age >= entry[telemetry.episode])
    preprocessor, member = fit_member(telemetry, episodes._replace(entry=entry))
    inputs, times = (
        build_inputs(preprocessor, telemetry, np.arange(0, len(telemetry.age), 100)),
        np.array([20.0, 80]),
    )
    assert_allclose(member.predict_survival(inputs, times).mean(axis=0), 0.99**times, atol=0.05)


def test_curves_are_valid_and_use_no_other_rows():
    telemetry, episodes = make_degradation_fleet(30, missing_fraction=0.2, censored_fraction=0.3)
    preprocessor, member = fit_member(telemetry, episodes)
    rows, times = np.arange(0, len(telemetry.age), 7), np.linspace(0, 9000, 200)
    survival = member.predict_survival(build_inputs(preprocessor, telemetry, rows), times)
    assert_array_equal(survival[:, 0], 1)
    assert (np.diff(survival) <= 0).all()
    assert (survival >= 0).all()
    for index in (0, 40, -1):
        alone = member.predict_survival(build_inputs(preprocessor, telemetry, rows[[index]]), times)
        assert_array_equal(alone[0], survival[index])


def test_too_few_failures_give_no_member():
    telemetry, episodes = make_degradation_fleet(10)
    assert fit_member(telemetry, episodes._replace(cause=(np.arange(10) < 2).astype(int)))[1] is None


def test_stored_member_gives_equal_curves(alarm_model, alarm_inputs):
    archive, times = io.BytesIO(), np.arange(30.0)
    np.savez(archive, allow_pickle=False, **alarm_model[1].to_arrays())
    loaded = BoostedHazard.from_arrays(np.load(io.BytesIO(archive.getvalue())), 2)
    assert_array_equal(
        loaded.predict_survival(alarm_inputs, times), alarm_model[1].predict_survival(alarm_inputs, times)
    )


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("edges", np.flip),
        ("sensors", lambda array: array + 2),
        ("events.column", lambda array: array / 1),
        ("failure_clocks", lambda array: array[1:]),
        ("intercepts", lambda array: array * np.nan),
        ("time_scale", np.negative),
        ("trees.feature", lambda array: array + 1000),
    ],
)
def test_corrupt_array_is_refused(alarm_model, name, corrupt):
    arrays = alarm_model[1].to_arrays()
    with pytest.raises(ValueError, match=f"damaged: {name.split('.')[-1]} "):
        BoostedHazard.from_arrays(arrays | {name: corrupt(arrays[name])}, 2)


@pytest.mark.parametrize("horizons", [[], [0.5], [24, 25, 336], [1e6]])
def test_edges_include_horizons(horizons):
    edges = choose_bin_edges(1000, 5000, 1, np.array(horizons, float))
    assert (edges[0], edges[-1]) == (0, 5000)
    assert (np.diff(edges) > 0).all()
    assert {horizon for horizon in horizons if horizon < 5000} <= set(edges)


def test_sample_weights_estimate_totals_by_bin():
    rng = np.random.default_rng(0)
    last_bin, failed = rng.binomial(3, 0.8, 200_000), rng.random(200_000) < 0.3
    cases = sample_cases(last_bin, failed, np.array([8, 4, 2, 1]), 20_000, rng)
    assert_allclose(np.bincount(cases.bin, cases.weight), np.bincount(last_bin[failed]), rtol=0.05)
    controls = sample_controls(last_bin, 0.5 * ~failed, 1 + 3.0 * failed, 20_000, rng)
    expected = [(last_bin > index).sum() + 0.5 * (~failed & (last_bin == index)).sum() for index in range(4)]
    assert_allclose(np.bincount(controls.bin, controls.weight), expected, rtol=0.05)


def test_column_kinds_are_inferred():
    rng = np.random.default_rng(0)
    episode, age = np.divmod(np.arange(2000), 200)
    is_rare = rng.random(2000) < 0.05
    code = np.where(is_rare, rng.choice([101, 205], 2000), np.nan)
    values = np.column_stack([rng.normal(size=2000), episode, age % 37, is_rare, code])
    sensors, timers, events = infer_column_kinds(TelemetryMatrix(episode, 1.0 * age, values), np.arange(2000))
    assert (sensors.tolist(), timers.tolist()) == ([0], [2])
    assert_array_equal(list(events.iter_masks(values)), [is_rare, is_rare, code == 101, code == 205])


def test_event_features_equal_direct_computation():
    rng = np.random.default_rng(0)
    age, is_event = np.sort(rng.integers(0, 300, (4, 100))).ravel() / 1, rng.random(400) < 0.1
    telemetry = TelemetryMatrix(np.arange(400) // 100, age, 1.0 * is_event[:, None])
    rows = rng.integers(400, size=200)
    start_rows = rng.integers(telemetry.find_episode_starts(rows), rows + 1)
    types = infer_column_kinds(telemetry, np.arange(400)).events
    features = compute_event_features(telemetry, types, start_rows, rows, 200)
    for index, (start, row) in enumerate(zip(start_rows, rows, strict=True)):
        elapsed = age[row] - age[start : row + 1][is_event[start : row + 1]]
        assert features.elapsed[index, 0] == elapsed.min(initial=NO_EVENT)
        assert_array_equal(features.counts[index, 0], (elapsed[:, None] < 200 * WINDOW_LENGTHS).sum(axis=0))
