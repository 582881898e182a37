"""The optimized UniFPE metrics, against direct implementations of their definitions."""

import numpy as np
import pytest
from scipy.stats import lognorm

from harness.metrics.concordance import compute_uncensored_auc, concordance_index
from harness.metrics.mappings import HardMapping, SigmoidMapping, compute_hard_curves, compute_sigmoid_curves
from harness.metrics.regression import mean_absolute_error, mean_relative_error, median_relative_error
from harness.metrics.remaining_life import (
    RESAMPLE_COUNT,
    compute_bootstrap_intervals,
    compute_brier_scores,
    compute_censoring_weights,
    group_rows_by_entity,
    score_prediction,
    score_residual_mapping,
)
from harness.metrics.residual_mapping import ResidualMapping
from harness.survival.prediction import SurvivalPrediction


def make_predictions(seed):
    """Generate tied lives, and predictions that tie exactly, or in chains within the tolerance."""
    rng = np.random.default_rng(seed)
    row_count = rng.integers(20, 200)
    truth = rng.uniform(0, 30, row_count).round(seed % 3)
    rul = (truth + rng.normal(0, 8, row_count)).round(seed % 2) + 6e-9 * rng.integers(0, 4, row_count)
    return truth, rul, np.unique(truth), group_rows_by_entity(rng.integers(0, 2 + 3 * seed, row_count))


def make_event(truth, seed):
    """Censor about half of the rows, but not the longest life."""
    return (np.random.default_rng([seed, 1]).random(len(truth)) < 0.5) | (truth == truth.max())


def compute_weighted_errors(truth, curves, weights):
    survives = compute_hard_curves(truth, weights.times)
    return (survives - curves) ** 2 * np.where(
        survives, weights.survivor_weights, weights.event_weights[:, None]
    )


@pytest.mark.parametrize("is_censored", [False, True])
@pytest.mark.parametrize("tau", [None, 1e-9, 0.02, 0.3, 1e6])
@pytest.mark.parametrize("seed", range(4))
def test_brier_scores_of_mapping_match_explicit_curves(seed, tau, is_censored):
    truth, rul, times, entities = make_predictions(seed)
    event = make_event(truth, seed) if is_censored else None
    weights = compute_censoring_weights(truth, event, times)
    curves = compute_hard_curves(rul, times) if tau is None else compute_sigmoid_curves(rul, times, tau)
    errors = compute_weighted_errors(truth, curves, weights)
    for prediction, mapping in (
        (SurvivalPrediction.from_rul(times, rul), HardMapping() if tau is None else SigmoidMapping(tau)),
        (SurvivalPrediction.from_survival(times, curves), None),
    ):
        brier, entity_brier = compute_brier_scores(truth, prediction, entities, event, mapping)
        np.testing.assert_allclose(brier, errors.mean(axis=0), atol=1e-13)
        np.testing.assert_allclose(entity_brier, [errors[rows].mean(axis=0) for rows in entities], atol=1e-13)


def simulate_heteroscedastic_lives(seed, row_count, is_censored):
    """Generate lives that are their prediction times a log-normal factor, with independent censoring."""
    rng = np.random.default_rng(seed)
    rul = rng.uniform(20, 200, row_count)
    life = rul * rng.lognormal(0, 0.3, row_count)
    censoring_time = rng.uniform(0, 700, row_count) if is_censored else np.inf
    return np.minimum(life, censoring_time), rul, life <= censoring_time


@pytest.mark.parametrize("is_censored", [False, True])
def test_residual_mapping_recovers_distribution_that_varies_with_prediction(is_censored):
    mapping = ResidualMapping.fit(*simulate_heteroscedastic_lives(1, 20_000, is_censored))
    rul, times = np.array([40.0, 100, 180]), np.arange(0.0, 500, 5)
    distribution = lognorm(0.3, scale=rul[:, None])
    np.testing.assert_allclose(mapping.compute_curves(rul, times), distribution.sf(times), atol=0.04)
    np.testing.assert_allclose(mapping.compute_interval(rul), distribution.ppf([0.05, 0.95]), rtol=0.06)


@pytest.mark.parametrize("is_censored", [False, True])
def test_residual_scores_match_explicit_curves_and_nominal_coverage(is_censored):
    mapping = ResidualMapping.fit(*simulate_heteroscedastic_lives(1, 5000, is_censored))
    truth, rul, event = simulate_heteroscedastic_lives(2, 5000, is_censored)
    times = np.arange(0.0, 300, 10)
    prediction = SurvivalPrediction.from_rul(times, rul)
    actual = score_residual_mapping(truth, prediction, mapping, SigmoidMapping(3), event)
    curves = (mapping.compute_quantiles(rul)[:, :, None] > times).mean(axis=1)
    brier = compute_weighted_errors(truth, curves, compute_censoring_weights(truth, event, times)).mean(
        axis=0
    )
    assert actual["residual_ibs"] == pytest.approx(np.trapezoid(brier, times) / np.ptp(times))
    assert actual["residual_coverage"] == pytest.approx(0.9, abs=0.02)
    half_width = 3 * np.log(19)
    distribution = lognorm(0.3, scale=rul)
    expected_coverage = np.mean(distribution.cdf(rul + half_width) - distribution.cdf(rul - half_width))
    assert actual["sigmoid_coverage"] == pytest.approx(expected_coverage, abs=0.02)
    assert actual["sigmoid_width"] == pytest.approx(2 * half_width)


def test_residual_mapping_of_constant_prediction_is_marginal_distribution():
    truth = np.arange(200.0)
    mapping = ResidualMapping.fit(truth, np.full(200, 50.0), max_life=150)
    np.testing.assert_allclose(
        mapping.compute_curves(np.array([50.0]), np.array([0.0, 99, 150])), [[0.995, 0.5, 0]]
    )


@pytest.mark.parametrize("seed", range(3))
def test_censoring_weights_average_one_at_every_time_despite_ties(seed):
    truth, _, times, _ = make_predictions(seed)
    weights = compute_censoring_weights(truth, make_event(truth, seed), times)
    row_weights = np.where(truth[:, None] > times, weights.survivor_weights, weights.event_weights[:, None])
    np.testing.assert_allclose(row_weights.mean(axis=0), 1)


@pytest.mark.parametrize("seed", range(6))
def test_auc_equals_cindex_between_failed_and_surviving_rows(seed):
    truth, rul, times, _ = make_predictions(seed)
    expected = [concordance_index(1.0 * (truth > time), truth <= time, -rul, False) for time in times]
    np.testing.assert_array_equal(compute_uncensored_auc(times, truth, -rul), expected)


@pytest.mark.parametrize("is_censored", [False, True])
@pytest.mark.parametrize("seed", range(9))
def test_intervals_match_explicit_resamples(seed, is_censored):
    truth, rul, times, entities = make_predictions(seed)
    event = make_event(truth, seed) if is_censored else None
    failed = event if is_censored else np.ones(len(truth), bool)
    weights = compute_censoring_weights(truth, event, times)
    errors, replicates = compute_weighted_errors(truth, compute_sigmoid_curves(rul, times, 2), weights), []
    for draw in np.random.RandomState(seed).randint(len(entities), size=(RESAMPLE_COUNT, len(entities))):
        rows = np.concatenate([entities[index] for index in draw])
        brier, failed_rows = errors[rows].mean(axis=0), rows[failed[rows]]
        replicates.append(
            [
                *(
                    metric(truth[failed_rows], rul[failed_rows])
                    for metric in (mean_absolute_error, mean_relative_error, median_relative_error)
                ),
                np.trapezoid(brier, times) / np.ptp(times),
                brier.max(),
                concordance_index(truth[rows], failed[rows], -rul[rows], True),
            ]
        )
    prediction = SurvivalPrediction.from_rul(times, rul)
    scores = score_prediction(truth, prediction, entities, event, SigmoidMapping(2))
    actual = compute_bootstrap_intervals(truth, prediction, entities, scores, seed, event)
    expected = np.quantile(replicates, [0.025, 0.975], axis=0).T.ravel()
    np.testing.assert_allclose(list(actual.values()), expected, 1e-12)
