"""Forecasts for fleets in which worn parts are replaced before they fail."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from replacement_fleets import make_replacement_fleet, make_running_fleet
from scipy.special import softmax

import harness
from harness.models.forecasting.cross_validation import EncodedLog
from harness.models.forecasting.preventive_replacement import (
    complete_censored_episodes,
    select_dependent_censoring,
)
from harness.models.forecasting.training import fit_forecaster

CASES = Path(__file__).parents[1] / "cases"
MAX_LATE_HOURS = 20
# The generated pumps' vibration has this level and noise, and then rises linearly until failure.
HEALTHY_VIBRATION, VIBRATION_STD, FAILURE_VIBRATION, WEAR_HOURS = 2.0, 0.15, 6.0, 250


def compute_optimal_median(history, lives):
    """Return the posterior median remaining life, given the generating model and the fleet's true `lives`."""
    hours, vibration = history["hours"].to_numpy(), history["vibration"].to_numpy()
    lives = np.sort(lives[lives > hours[-1]])
    wear = (1 - (lives[:, None] - hours) / WEAR_HOURS).clip(0)
    errors = vibration - HEALTHY_VIBRATION - (FAILURE_VIBRATION - HEALTHY_VIBRATION) * wear
    posterior = softmax(-0.5 * ((errors / VIBRATION_STD) ** 2).sum(axis=1))
    return lives[posterior.cumsum().searchsorted(0.5)] - hours[-1]


def test_independent_censoring_is_left_alone():
    telemetry, episodes, _ = make_replacement_fleet("independent")
    assert complete_censored_episodes(telemetry, episodes, [], 0, 0) is episodes


@pytest.mark.slow
def test_replaced_lives_are_completed_near_their_true_ends():
    telemetry, episodes, failure_age = make_replacement_fleet("inspection")
    completed = complete_censored_episodes(telemetry, episodes, [], 4.5, 0)
    is_completed = completed.end > episodes.end
    assert is_completed.sum() > 0.7 * (~episodes.failed).sum()
    assert_array_equal(completed.end[episodes.failed], episodes.end[episodes.failed])
    assert abs((completed.end - failure_age)[is_completed].mean()) < MAX_LATE_HOURS


def test_lives_that_stay_censored_have_uniform_ranks():
    rng = np.random.default_rng(0)
    ranks = np.append(rng.random(3000), rng.uniform(0.7, 1, 1500))
    is_dependent = select_dependent_censoring(ranks, rng)
    assert is_dependent.sum() == pytest.approx(1500, rel=0.1)
    assert ranks[~is_dependent].mean() == pytest.approx(0.5, abs=0.02)
    assert not select_dependent_censoring(ranks[:3000], rng).any()


@pytest.mark.slow
def test_replacement_at_fixed_lead_time_does_not_delay_forecasts(tmp_path):
    result = harness.tune(
        CASES / "log_preventive.csv", "hours", "failed", unit="pump", budget=12, jobs=1, out=tmp_path
    )
    rows = harness.predict(result.model, CASES / "log_preventive_today.csv").rows
    rows = rows.merge(pd.read_csv(CASES / "log_preventive_truth.csv"), on="pump")
    late_hours = rows["rul_median"] - rows["left"]
    # Only pumps that fail within 300 hours are scored. A quarter of them still look like the pumps that last much
    # longer, so even the optimal forecast is late on average.
    last_rows = pd.read_csv(CASES / "log_preventive.csv").groupby("pump").last()
    lives = (last_rows["hours"] + 60 * (1 - last_rows["failed"])).to_numpy()
    histories = pd.read_csv(CASES / "log_preventive_today.csv").groupby("pump")
    optimal_median = rows["pump"].map(histories.apply(compute_optimal_median, lives))
    assert abs((rows["rul_median"] - optimal_median).mean(skipna=False)) <= MAX_LATE_HOURS
    assert abs(late_hours.median(skipna=False)) <= MAX_LATE_HOURS
    assert rows["left"].between(rows["rul_low"], rows["rul_high"]).mean() >= 0.72


@pytest.mark.slow
def test_replacement_at_inspections_does_not_delay_forecasts():
    telemetry, episodes, _ = make_replacement_fleet("both")
    model, _ = fit_forecaster(EncodedLog(telemetry), episodes, 0, 6)
    running, rows, remaining_life = make_running_fleet()
    curves, _ = model.predict_curves(running, rows)
    late_hours = curves.compute_quantile(0.5) - remaining_life
    # Wear lasts about 250 hours here too, with a spread of 20%.
    assert abs(late_hours[remaining_life < 200].mean()) <= MAX_LATE_HOURS
