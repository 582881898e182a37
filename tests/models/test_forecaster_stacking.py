"""The stack's weights, the extra trees, age alone by stratum, and the division of the time budget."""

import numpy as np
import pytest
from degradation import make_degradation_fleet
from scipy.special import expit

from harness.features.history import TelemetryMatrix
from harness.fleet.fleet import Episodes
from harness.models.forecasting.age_baseline import StratifiedAgeBaseline, fit_stratified_age_baseline
from harness.models.forecasting.forest_member import LIFE_TREES, RATIO_TREES
from harness.models.forecasting.schedule import TrainingSchedule
from harness.models.forecasting.stacking import StackingData, fit_stack
from harness.models.forecasting.training_set import build_training_set
from harness.models.forecasting.validation import FOLD_COUNT
from harness.survival.prediction import SurvivalPrediction

HORIZONS = np.array([1.0, 10.0])
ROW_COUNT = 4000


def fit_two_member_stack(true_log_odds, member_log_odds, failure_count=ROW_COUNT):
    """Draw outcomes at `HORIZONS` from `true_log_odds`, and fit a stack with a knot at each horizon."""
    survived = np.random.default_rng(0).random(true_log_odds.shape) > expit(true_log_odds)
    age_survival, weights = np.full((2, *survived.shape), 0.5)
    data = StackingData(
        HORIZONS, np.arange(2), np.array(member_log_odds), age_survival, survived, weights, failure_count
    )
    return fit_stack(data, HORIZONS, np.full(2, 0.5), np.ones(2))


@pytest.fixture
def signal_and_noise():
    return np.random.default_rng(1).normal(0, 2, (2, ROW_COUNT, len(HORIZONS)))


def test_each_horizon_gets_the_member_that_knows_it_with_its_calibration(signal_and_noise):
    signal, noise = signal_and_noise
    is_short = HORIZONS == 1
    stack = fit_two_member_stack(
        signal, [np.where(is_short, 2 * signal, noise), np.where(is_short, noise, signal)]
    )
    np.testing.assert_allclose(stack.coefficients, [[0.5, 0], [0, 1]], atol=0.12)
    np.testing.assert_allclose(stack.age_weight, 0, atol=0.06)


def test_uninformative_members_leave_the_forecast_of_age_alone(signal_and_noise):
    stack = fit_two_member_stack(np.zeros((ROW_COUNT, 2)), signal_and_noise)
    survival = stack.combine(signal_and_noise, np.full((ROW_COUNT, 2), 0.5), HORIZONS)
    assert abs(survival - 0.5).mean() < 0.02


def test_a_useless_member_loses_its_prior_weight_only_as_failures_accumulate(signal_and_noise):
    few, many = (
        fit_two_member_stack(signal_and_noise[0], signal_and_noise, failure_count).coefficients[:, 1]
        for failure_count in (3, 300)
    )
    np.testing.assert_array_less(0.25, few)
    np.testing.assert_array_less(many, 0.05)


@pytest.mark.parametrize("learner", [LIFE_TREES, RATIO_TREES], ids=lambda learner: learner.name)
def test_extra_trees_forecast_new_units_from_a_censored_fleet(learner):
    options = {"noise_std": 0.05, "informative_count": 1}
    preprocessor, data = build_training_set(
        *make_degradation_fleet(60, 20, censored_fraction=0.4, **options), 2000, 1
    )
    member = learner.fit(data, 0.1, 1)
    telemetry, episodes = make_degradation_fleet(40, 20, seed=1, **options)
    ((_, inputs),) = preprocessor.iter_inputs(telemetry, np.arange(len(telemetry.age)))
    times, true_rul = np.linspace(0, 8000, 400), episodes.end[telemetry.episode] - telemetry.age
    curves = SurvivalPrediction.from_survival(times, member.predict_survival(inputs, times), linear=True)
    log_ratio = np.log(curves.compute_quantile(0.5) / true_rul)
    assert abs(np.median(log_ratio)) < 0.2
    assert np.median(abs(log_ratio)) < 0.35
    assert member.explain(inputs)[true_rul < 100].mean(axis=0).argmax() == 0


def test_age_alone_is_fitted_within_strata_and_pooled_for_an_unknown_one():
    stratum = np.arange(40) % 2
    end = np.where(stratum, 100.0, 10.0) * np.linspace(0.9, 1.1, 40)
    telemetry = TelemetryMatrix(np.arange(40), np.zeros(40), stratum[:, None].astype(float))
    episodes = Episodes.from_arrays(np.arange(40), np.zeros(40), end, np.ones(40))
    arrays = fit_stratified_age_baseline(telemetry, episodes, np.arange(40), [0]).to_arrays()
    survival = StratifiedAgeBaseline.from_arrays(arrays, 1).predict_survival(
        np.array([[0], [1], [np.nan]]), np.zeros(3), np.array([50.0])
    )
    np.testing.assert_allclose(survival[:, 0], [0, 1, 0.5], atol=0.03)


@pytest.mark.parametrize("seconds", [5, 45, 150])
@pytest.mark.parametrize(("row_count", "column_count"), [(5000, 8), (60_000, 24), (3_500_000, 20)])
def test_scheduled_fits_take_less_than_the_budget(seconds, row_count, column_count):
    episodes = Episodes.from_arrays(np.arange(200), np.zeros(200), np.ones(200), np.ones(200))
    schedule = TrainingSchedule.from_budget(seconds, episodes, row_count, column_count)
    fold_seconds = sum(candidate.fold_seconds for candidate in schedule.candidates.values())
    final_seconds = sum(candidate.final_seconds for candidate in [schedule.networks[-1], *schedule.others])
    assert FOLD_COUNT * fold_seconds + final_seconds < seconds
