"""Weighted and interval-censored estimates and scores, against R's survival package and known truths."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from harness.forest.hyperparameters import Hyperparameters
from harness.metrics.registry import METRICS
from harness.model_selection.problem import EvaluationConfig, Problem
from harness.models.baselines import KaplanMeierLearner
from harness.models.cox import CoxLearner
from harness.models.forest import ForestLearner, fit_single_leaf
from harness.survival.dataset import Causes, ModelInputs, SurvivalDataset
from harness.survival.kaplan_meier import estimate_cumulative_incidence, fit_kaplan_meier
from harness.survival.prediction import SurvivalPrediction
from harness.survival.turnbull import fit_turnbull

LOG_HAZARD_RATIO = 2.0
ALL_METRICS = EvaluationConfig(metrics=list(METRICS.values()))


def compute_true_survival(load, times):
    return np.exp(-np.exp(LOG_HAZARD_RATIO * (load[:, None] - 0.5)) * (times / 1000) ** 2)


def make_lives(row_count, seed):
    rng = np.random.default_rng(seed)
    features = rng.random((row_count, 2))
    time = 1000 * np.sqrt(rng.exponential(size=row_count) / np.exp(LOG_HAZARD_RATIO * (features[:, 0] - 0.5)))
    return SurvivalDataset(features, time, np.ones(row_count, bool)), rng


def make_weighted_lives(row_count, seed):
    data, rng = make_lives(row_count, seed)
    time = np.ceil(data.time / 50) * 50
    return replace(
        data, time=time, event=rng.random(row_count) < 0.7, sample_weight=rng.uniform(0.2, 9, row_count)
    )


def inspect_lives(data, inspections):
    """Observe `data` only at `inspections`, of shape (n_samples, n_inspections)."""
    is_passed = inspections < data.time[:, None]
    lower, event = np.where(is_passed, inspections, 0).max(axis=1), ~is_passed.all(axis=1)
    upper = np.where(is_passed, np.inf, inspections).min(axis=1)
    return replace(data, time=np.where(event, upper, lower), event=event, time_lower=lower)


def predict_survival(learner, data, features, times):
    return learner.fit(data, np.arange(len(data)), 1).predict(ModelInputs(features), times).survival


def score_survival(problem, survival):
    prediction = SurvivalPrediction.from_survival(problem.scorer.times, survival)
    return problem.scorer.score(problem.outcomes, prediction)


@pytest.mark.parametrize("has_entry", [False, True])
def test_weighted_curves_equal_survfit(evaluate_r, has_entry):
    data, times = make_weighted_lives(200, 1), np.arange(100.0, 1800, 100)
    entry = np.floor(data.features[:, 1] * data.time / 100) * 50 * has_entry
    expected = evaluate_r(
        "summary(survival::survfit(survival::Surv(entry, time, event) ~ 1, weights = w), times = times)$surv",
        entry=entry,
        time=data.time,
        event=data.event,
        w=data.sample_weight,
        times=times,
    )
    data = replace(data, entry=entry if has_entry else None)
    assert_allclose(predict_survival(KaplanMeierLearner(), data, data.features[:1], times)[0], expected)
    assert_allclose(
        fit_single_leaf(data).predict(ModelInputs(data.features[:1]), times).survival[0], expected
    )


def test_weighted_incidence_and_its_interval_equal_survfit(evaluate_r):
    data, times = make_weighted_lives(150, 2), np.array([400.0, 800, 1200])
    status = data.event * (1 + (data.features[:, 1] < 0.4))
    expected, error = evaluate_r(
        """fit <- survival::survfit(survival::Surv(time, factor(status)) ~ 1, weights = w)
        rows <- findInterval(times, fit$time); c(fit$pstate[rows, 2], fit$std.err[rows, 2])""",
        time=data.time,
        status=status,
        w=data.sample_weight,
        times=times,
    ).reshape(2, -1)
    incidence, _, high = estimate_cumulative_incidence(
        data.time, data.event, status == 1, times, data.sample_weight
    )
    assert_allclose(incidence, expected)
    assert_allclose(
        1 - high, (1 - expected) ** np.exp(1.959964 * error / (1 - expected) / -np.log(1 - expected))
    )


@pytest.mark.parametrize(("inspection_count", "exact_fraction"), [(1, 0), (3, 0), (2, 0.3)])
def test_turnbull_equals_survfit(evaluate_r, inspection_count, exact_fraction):
    lives, rng = make_lives(150, inspection_count)
    # Whole hundreds for inspections and odd fifties for exact failures, since R closes an interval on both sides.
    lives = replace(lives, time=lives.time // 100 * 100 + 50)
    data = inspect_lives(lives, rng.integers(1, 9, (150, inspection_count)) * 200.0)
    is_exact, weight = data.event & (rng.random(150) < exact_fraction), rng.uniform(0.5, 3, 150)
    lower, upper = (np.where(is_exact, lives.time, ages) for ages in (data.time_lower, data.time))
    times = np.arange(200.0, 1601, 200)
    expected = evaluate_r(
        """y <- survival::Surv(ifelse(lower > 0, lower, NA), ifelse(event > 0, upper, NA), type = "interval2")
        summary(survival::survfit(y ~ 1, weights = w), times = times, extend = TRUE)$surv""",
        lower=lower,
        upper=upper,
        event=data.event,
        w=weight,
        times=times,
    )
    estimate = fit_turnbull(lower, upper, data.event, weight)
    # R stops its EM iterations early, so the tolerance is R's, and the next test checks the maximum itself.
    assert_allclose(estimate.evaluate_at(times), expected, atol=2e-3)
    data = replace(data, time=upper, time_lower=lower, sample_weight=weight)
    leaf_survival = fit_single_leaf(data).predict(ModelInputs(data.features[:1]), times).survival[0]
    assert_allclose(leaf_survival, estimate.evaluate_at(times), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_turnbull_of_single_inspections_equals_isotonic_regression(seed):
    from sklearn.isotonic import IsotonicRegression

    lives, rng = make_lives(500, seed)
    data = inspect_lives(lives, rng.uniform(0, 2000, (500, 1)))
    actual = fit_turnbull(data.time_lower, data.time, data.event).evaluate_at(data.time)
    assert_allclose(1 - actual, IsotonicRegression().fit_transform(data.time, data.event), atol=1e-6)


def test_turnbull_of_exact_times_equals_kaplan_meier():
    data = make_weighted_lives(200, 3)
    expected = fit_kaplan_meier(data.time, data.event, sample_weight=data.sample_weight).evaluate_at(
        data.time
    )
    actual = fit_turnbull(data.time, data.time, data.event, data.sample_weight).evaluate_at(data.time)
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_weighted_cox_and_concordance_equal_r(evaluate_r, ties):
    data = make_weighted_lives(200, 4)
    *coefficients, concordance, survival = evaluate_r(
        f"""fit <- survival::coxph(survival::Surv(time, event) ~ a + b, weights = w, ties = "{ties}")
        curve <- survival::survfit(fit, data.frame(a = 0.2, b = 0.7), se.fit = FALSE)
        c(coef(fit), survival::concordance(fit)$concordance, summary(curve, times = 900)$surv)""",
        time=data.time,
        event=data.event,
        w=data.sample_weight,
        a=data.features[:, 0],
        b=data.features[:, 1],
    )
    model = CoxLearner(ties, ridge=0, baseline=ties).fit(data, np.arange(200), 1)
    assert_allclose(model.coefficients, coefficients, rtol=1e-6)
    assert_allclose(
        model.predict(ModelInputs(np.array([[0.2, 0.7]])), np.array([900.0])).survival, survival, rtol=1e-6
    )
    assert_allclose(
        Problem.from_data(data).outcomes.compute_concordance(data.features @ coefficients), concordance
    )


@pytest.mark.parametrize("has_causes", [False, True])
def test_integer_weights_score_like_repeated_rows(has_causes):
    data = make_weighted_lives(70, 5)
    data = replace(data, sample_weight=np.ceil(data.sample_weight / 3))
    if has_causes:
        data = replace(data, cause=data.event * (1 + (data.features[:, 1] < 0.4)), causes=Causes(("a", "b")))
    repeated = replace(
        data.select_samples(np.arange(70).repeat(data.sample_weight.astype(int))), sample_weight=None
    )
    scores = []
    for dataset in (data, repeated):
        problem = Problem.from_data(dataset)
        survival = compute_true_survival(dataset.features[:, 0], problem.scorer.times)
        prediction = SurvivalPrediction.from_survival(problem.scorer.times, survival)
        scores.append(
            [
                METRICS[name].function(problem.outcomes, prediction)
                for name in ("cindex", "brier", "uno", "auc")
            ]
        )
    assert_allclose(*scores)


@pytest.mark.parametrize("design", ["case-control", "one inspection", "three inspections"])
@pytest.mark.parametrize(
    ("learner", "row_count", "tolerance"),
    [(CoxLearner(), 24_000, 0.02), (ForestLearner(Hyperparameters(ntree=30, nodesize=150)), 6000, 0.04)],
)
def test_models_recover_the_true_curves(design, learner, row_count, tolerance):
    data, rng = make_lives(row_count, 6)
    if design == "case-control":
        event = data.time < 800
        data = replace(data, time=data.time.clip(max=800), event=event, sample_weight=np.where(event, 1, 5.0))
        data = data.select_samples(event | (rng.random(row_count) < 0.2))
    else:
        data = inspect_lives(data, rng.uniform(0, 1800, (row_count, 1 if design == "one inspection" else 3)))
    features, times = (
        np.column_stack([np.linspace(0.1, 0.9, 20), rng.random(20)]),
        np.array([400.0, 600, 790]),
    )
    errors = predict_survival(learner, data, features, times) - compute_true_survival(features[:, 0], times)
    assert abs(errors).mean() < tolerance


@pytest.mark.parametrize("inspection_count", [1, 3])
def test_interval_scores_estimate_those_of_the_exact_ages(inspection_count):
    lives, rng = make_lives(20_000, 7)
    problem = Problem.from_data(
        inspect_lives(lives, rng.integers(1, 10, (20_000, inspection_count)) * 200.0), ALL_METRICS
    )
    times = problem.scorer.times
    survival = compute_true_survival(lives.features[:, 0], times)
    exact_brier = (((lives.time[:, None] > times) - survival) ** 2).mean(axis=0)
    scores = score_survival(problem, survival)
    assert_allclose(scores["brier"], np.trapezoid(exact_brier, times) / np.ptp(times), atol=0.005)
    assert scores["calibration"] < 0.04
    # The score is proper: a forecast that is shrunk towards the fleet's curve, or stretched from it, is worse.
    for factor in (0.6, 1.4):
        assert (
            score_survival(problem, survival.mean(axis=0) + factor * (survival - survival.mean(axis=0)))[
                "brier"
            ]
            > scores["brier"]
        )


def test_a_feature_that_only_predicts_the_inspection_age_earns_nothing():
    lives, _ = make_lives(5000, 8)
    schedule = lives.features[:, 1]
    data = inspect_lives(lives, np.ceil(schedule[:, None] * 8) * 200)
    problem = Problem.from_data(data, ALL_METRICS)
    fleet_survival = predict_survival(KaplanMeierLearner(), data, data.features, problem.scorer.times)
    baseline = score_survival(problem, fleet_survival)
    for exponent in (1.5 - schedule, 0.5 + schedule):
        scores = score_survival(problem, fleet_survival ** exponent[:, None])
        assert scores["brier"] > baseline["brier"]
        assert_allclose([scores["cindex"], scores["auc"]], 0.5, atol=0.03)
