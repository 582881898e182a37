"""The back-test's weights, scores, alarms and baseline, against independent implementations and known answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.nonparametric import cumulative_incidence_competing_risks
from sksurv.util import Surv

from harness.backtesting.alarms import compute_alarm_table
from harness.backtesting.baseline import predict_from_age
from harness.backtesting.outcomes import Outcome, classify_outcomes, compute_censoring_weights
from harness.backtesting.schedule import group_dates_by_model, list_dates
from harness.backtesting.scores import ClusteredScorer, compute_score_table
from harness.fleet.fleet import Episodes

DAY = np.timedelta64(1, "D")


def test_scores_equal_scikit_learn_in_every_resample():
    rng = np.random.default_rng(1)
    probability, weight, cluster = rng.random(400).round(1), rng.random(400), rng.integers(30, size=400)
    has_failed, multipliers = rng.random(400) < probability / 2, rng.poisson(1, (30, 5)).astype(float)
    actual = ClusteredScorer(probability, has_failed, weight, cluster).compute_scores(multipliers)
    expected = [
        [metric(has_failed, probability, sample_weight=weight * column[cluster]) for column in multipliers.T]
        for metric in (brier_score_loss, roc_auc_score, average_precision_score)
    ]
    assert_allclose(actual, expected)


def test_censored_scores_equal_scikit_survival():
    rng, horizon = np.random.default_rng(2), 1.0
    rate = rng.lognormal(-1, 1, 500)
    failure_time, censoring_time = rng.exponential(1 / rate), rng.exponential(1.5, 500)
    time, event = np.minimum(failure_time, censoring_time), failure_time < censoring_time
    probability = 1 - np.exp(-rate * horizon)
    weight = compute_censoring_weights(time, event, np.ones(500), horizon)
    scorer = ClusteredScorer(probability, event & (time <= horizon), weight, np.zeros(500, int))
    brier, auc, _ = scorer.compute_scores(np.ones((1, 1)))
    outcomes = Surv.from_arrays(event, time)
    assert_allclose(brier, brier_score(outcomes, outcomes, 1 - probability, horizon)[1])
    assert_allclose(auc, cumulative_dynamic_auc(outcomes, outcomes, probability, horizon)[0])


def test_weighted_failures_equal_cumulative_incidence_with_ties_causes_and_counts():
    rng = np.random.default_rng(3)
    time, cause, counts = (
        rng.integers(1, 9, 300).astype(float),
        rng.integers(3, size=300),
        rng.integers(1, 4, 300),
    )
    weight = counts * compute_censoring_weights(time, cause > 0, counts.astype(float), 5)
    has_failed = classify_outcomes(time, cause > 0, cause == 1, 5) == list(Outcome).index(Outcome.FAILED)
    times, incidence = cumulative_incidence_competing_risks(cause.repeat(counts), time.repeat(counts))
    assert_allclose(weight.sum(), counts.sum())
    assert_allclose(weight[has_failed].sum() / counts.sum(), incidence[1, times == 5])


def test_horizon_that_no_unit_is_observed_for_has_no_weight():
    weight = compute_censoring_weights(np.array([1.0, 2, 3]), np.array([True, False, False]), np.ones(3), 5)
    assert_array_equal(weight, 0)


def make_score_input(probability, has_failed, frequency=1):
    cluster = np.arange(len(probability))
    columns = {"probability": probability, "age_alone": 0.3, "cluster": cluster, "life": cluster}
    outcome = np.where(has_failed, Outcome.FAILED.value, Outcome.SURVIVED.value)
    return pd.DataFrame(columns).assign(outcome=outcome, frequency=frequency, weight=1.0 * frequency)


def test_interval_width_depends_on_units_and_not_on_repeated_forecasts():
    rng = np.random.default_rng(4)
    probability = rng.random(200)
    has_failed = rng.random(200) < probability
    forecasts = make_score_input(probability, has_failed)

    def compute_width(table):
        scores = compute_score_table(table, seed=1).iloc[0]
        return scores["brier_high"] - scores["brier_low"]

    standard_error = ((probability - has_failed) ** 2).std() / 200**0.5
    assert compute_width(forecasts) == pytest.approx(2 * 1.96 * standard_error, rel=0.15)
    assert compute_width(pd.concat([forecasts] * 9)) == pytest.approx(compute_width(forecasts))
    aggregated = make_score_input(probability, has_failed, frequency=9)
    assert compute_width(aggregated) == pytest.approx(2 * 1.96 * standard_error / 3, rel=0.15)


def test_scores_without_failures_have_no_ranking_metrics_or_intervals():
    scores = compute_score_table(make_score_input(np.full(9, 0.1), np.zeros(9, bool)), seed=1)
    assert_allclose(scores["brier"], [0.01, 0.09])
    assert scores[["auc", "average_precision", "brier_low", "skill_high"]].isna().all(axis=None)


def test_alarms_count_failures_and_not_forecasts():
    # Daily alarms (1) until the life ends, half a day after the last. The horizon is 3 days.
    lives = [
        ("0111111", True),  # early, and caught 2.5 days ahead
        ("1000001", True),  # a false alarm, and then caught 0.5 days ahead
        ("0011000", True),  # one false alarm that ends too early, and so a missed failure
        ("1111111000", False),  # on for three horizons
        ("0000011", False),  # replaced during the alarm
        ("0000010", True),  # caught, 1.5 days ahead
    ]
    tables = []
    for life, (alarms, has_failed) in enumerate(lives):
        time_to_end = np.arange(len(alarms))[::-1] + 0.5
        flags = np.full(len(alarms), has_failed)
        columns = {
            "date": np.datetime64("2025-01-01") + np.arange(len(alarms)) * DAY,
            "age": np.arange(len(alarms)),
            "probability": [0.5 * int(alarm) for alarm in alarms],
            "outcome": np.array(list(Outcome))[classify_outcomes(time_to_end, flags, flags, 3)],
        }
        tables.append(
            pd.DataFrame(columns).assign(life=life, time_to_end=time_to_end, age_alone=0.0, units=1)
        )
    table = compute_alarm_table(pd.concat(tables), 3).set_index(["model", "threshold"])
    expected = {"failures": 4, "caught": 3, "false_alarms": 5, "unresolved": 1, "warning": 1.5}
    assert table.loc["forecaster", 0.5].to_dict() == expected | {"recall": 3 / 4, "precision": 3 / 8}
    assert table.loc[("forecaster", 0.75), "caught"] == table.loc[("age alone", 0.01), "caught"] == 0


def test_age_alone_gives_cumulative_incidence_of_weighted_competing_causes():
    rng = np.random.default_rng(5)
    target_time, competing_time = rng.exponential(1, 20_000), rng.exponential(0.5, 20_000)
    is_target = target_time < competing_time
    is_sampled = is_target | (rng.random(20_000) < 0.25)
    episodes = Episodes.from_arrays(
        np.arange(20_000),
        np.zeros(20_000),
        np.minimum(target_time, competing_time),
        np.where(is_target, 1, 2),
    )._replace(weight=np.where(is_target, 1.0, 4.0))
    horizons = np.array([0.1, 0.6])
    actual = predict_from_age(
        episodes.select_rows(is_sampled), is_target[is_sampled], np.array([0, 0.2]), horizons
    )
    assert_allclose(actual, np.tile((1 - np.exp(-3 * horizons)) / 3, (2, 1)), atol=0.015)


def test_monthly_dates_follow_the_calendar_and_retraining_waits_for_a_forecast_date():
    first_date, last_date = np.array(["2024-01-31", "2024-05-31"], "datetime64[ms]")
    dates = list_dates(first_date, last_date, 730.5, "--every")
    assert [str(date)[5:10] for date in dates] == ["01-31", "02-29", "03-31", "04-30", "05-31"]
    assert list(map(len, group_dates_by_model(dates, 45 * 24))) == [2, 1, 2]
    assert list(map(len, group_dates_by_model(dates, 24))) == [1] * 5
