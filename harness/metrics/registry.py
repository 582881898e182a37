"""The metrics by name. A metric that is added to one of these tables is accepted by the commands."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from harness.metrics import outcomes, regression, rfsrc
from harness.metrics.brier import compute_time_average
from harness.metrics.calibration import calibration_error

# A score times its direction is higher for better models, so a difference times the direction is a gain.
HIGHER_IS_BETTER, LOWER_IS_BETTER = 1, -1


class Metric(NamedTuple):
    """A scoring function, with its name, display label and direction of improvement."""

    name: str
    label: str
    direction: int
    function: Callable[[Any, Any], float]
    negligible_difference: float = 0.0  # the largest difference of no practical significance
    cause_codes: tuple[
        int, ...
    ] = ()  # the cause codes that it scores; empty for the data set's target causes
    requires_curves: bool = True
    uses_r_outcomes: bool = False  # whether `function` takes `ROutcomes` in place of `Outcomes`


def _index_by_name(*metrics: Metric) -> dict[str, Metric]:
    return {metric.name: metric for metric in metrics}


# Functions of a fold's censored `Outcomes`, and a `SurvivalPrediction` at their evaluation times.
METRICS = _index_by_name(
    Metric(
        "cindex", "C-index", HIGHER_IS_BETTER, outcomes.harrell_concordance_score, 0.01, requires_curves=False
    ),
    Metric("brier", "Brier", LOWER_IS_BETTER, outcomes.mean_brier_score, 0.0025),
    Metric("uno", "Uno's C", HIGHER_IS_BETTER, outcomes.uno_concordance_score, 0.01, requires_curves=False),
    Metric("auc", "AUC", HIGHER_IS_BETTER, outcomes.time_dependent_auc_score, 0.01),
    Metric("calibration", "Calibration", LOWER_IS_BETTER, calibration_error, 0.01),
)
# What randomForestSRC 3.10.0 prints. Functions of `ROutcomes`, and a `SurvivalPrediction` at R's time grid.
R_METRICS = _index_by_name(
    *(
        Metric(name, label, LOWER_IS_BETTER, function, requires_curves=requires_curves, uses_r_outcomes=True)
        for name, label, function, requires_curves in [
            ("rerror", "R's error", partial(rfsrc.score_error_rate, use_uno=True), False),
            ("rharrell", "R's Harrell error", partial(rfsrc.score_error_rate, use_uno=False), False),
            ("crps", "CRPS", partial(rfsrc.score_crps, standardize=False), True),
            ("stdcrps", "Standardized CRPS", partial(rfsrc.score_crps, standardize=True), True),
        ]
    )
)
STUDY_METRICS = METRICS | R_METRICS
DEFAULT_METRIC_NAMES = ("cindex", "brier")
# Functions of the true and predicted remaining lives.
RUL_METRICS = _index_by_name(
    Metric("mae", "MAE", LOWER_IS_BETTER, regression.mean_absolute_error),
    Metric("mape", "MAPE", LOWER_IS_BETTER, regression.mean_relative_error),
    Metric("mdape", "MdAPE", LOWER_IS_BETTER, regression.median_relative_error),
    Metric("mse", "MSE", LOWER_IS_BETTER, regression.mean_squared_error),
    Metric("rmse", "RMSE", LOWER_IS_BETTER, regression.root_mean_squared_error),
    Metric("r2", "R2", HIGHER_IS_BETTER, regression.r2_score),
    Metric("phm08", "PHM08", LOWER_IS_BETTER, regression.phm08_score),
)
# Functions of the evaluation times, and the Brier score at each.
BRIER_METRICS = _index_by_name(
    Metric("ibs", "IBS", LOWER_IS_BETTER, compute_time_average),
    Metric("mbs", "MBS", LOWER_IS_BETTER, lambda _, brier_scores: float(np.max(brier_scores))),
)

METRIC_DIRECTIONS = {name: metric.direction for name, metric in STUDY_METRICS.items()}
METRIC_LABELS = {name: metric.label for name, metric in (STUDY_METRICS | RUL_METRICS | BRIER_METRICS).items()}


def get_metric_label(name: str) -> str:
    """Return the display label of the metric `name`, which may be METRIC_CAUSE or METRIC_at_HORIZON."""
    metric, _, cause = name.partition("_")
    cause = re.sub(r"^at_(?=\d)", "at ", cause)
    return (
        f"{METRIC_LABELS[metric]}, {cause}"
        if cause and metric in STUDY_METRICS
        else METRIC_LABELS.get(name, name)
    )


def compute_rul_metrics(true_rul: np.ndarray, predicted_rul: np.ndarray) -> dict[str, float]:
    """Compute each of `RUL_METRICS` from two arrays of shape (n_samples,)."""
    return {name: metric.function(true_rul, predicted_rul) for name, metric in RUL_METRICS.items()}


def compute_brier_summaries(times: np.ndarray, brier_scores: np.ndarray) -> dict[str, float]:
    """Compute each of `BRIER_METRICS` from two arrays of shape (n_times,)."""
    return {name: metric.function(times, brier_scores) for name, metric in BRIER_METRICS.items()}
