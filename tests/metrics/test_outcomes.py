"""Uno's C, the time-dependent AUC and the calibration error, against other implementations."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_survival_data, to_structured_outcome
from sksurv.metrics import concordance_index_ipcw, cumulative_dynamic_auc

from harness.metrics.registry import METRICS
from harness.model_selection.problem import EvaluationConfig, Problem
from harness.survival.prediction import SurvivalPrediction


def score_crossing_curves(data, horizon=None):
    problem = Problem.from_data(data, EvaluationConfig(metrics=list(METRICS.values()), horizon=horizon))
    times = problem.outcomes.weights.times
    scale_feature, shape_feature = data.features.T[:2]
    # The curves cross, so that the order of the units depends on the time.
    prediction = SurvivalPrediction(
        times,
        np.exp(-((np.outer(times, np.exp(scale_feature / 2)) / 100) ** np.exp(shape_feature / 3))).T,
        scale_feature.round(1),
    )
    return problem.scorer.score(problem.outcomes, prediction), times, prediction


@pytest.mark.parametrize("horizon", [None, 70.0])
@pytest.mark.parametrize("seed", range(3))
def test_uno_and_auc_match_sksurv(seed, horizon):
    data = make_survival_data(200, seed=seed)
    scores, times, prediction = score_crossing_curves(data, horizon)
    y = to_structured_outcome(data)
    assert horizon in (None, times[-1])
    assert scores["uno"] == pytest.approx(
        concordance_index_ipcw(y, y, prediction.risk, times[-1] + 1e-9)[0], abs=1e-12
    )
    assert scores["auc"] == pytest.approx(
        cumulative_dynamic_auc(y, y, 1 - prediction.survival, times)[1], abs=1e-12
    )


@pytest.mark.parametrize("seed", range(3))
def test_uno_and_calibration_match_r_with_tied_times(evaluate_r, seed):
    data = make_survival_data(200, seed=seed)
    data = replace(data, time=np.ceil(data.time / 10))
    scores, times, prediction = score_crossing_curves(data)
    r_variables = {"time": data.time, "event": data.event, "at": times}
    uno_code = (
        "survival::concordance(survival::Surv(time, event) ~ risk, reverse = TRUE,"
        "timewt = 'n/G2', ymax = max(at))"
    )
    assert scores["uno"] == pytest.approx(
        evaluate_r(f"{uno_code}$concordance", risk=prediction.risk, **r_variables)[0], abs=1e-12
    )
    calibration_errors = evaluate_r(
        "library(survival); group <- ceiling(rank(probability) / 40); when <- at[length(at) %/% 2 + 1];"
        "observed <- 1 - summary(survfit(Surv(time, event) ~ group), times = when, extend = TRUE)$surv;"
        "abs(observed - tapply(probability, group, mean))",
        probability=1 - prediction.survival[:, len(times) // 2],
        **r_variables,
    )
    assert scores["calibration"] == pytest.approx(calibration_errors.mean(), abs=1e-12)
