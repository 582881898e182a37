"""Calibration: the agreement of predicted failure probabilities with observed frequencies."""

import numpy as np
import pandas as pd

from harness.metrics.outcomes import Outcomes
from harness.survival.kaplan_meier import estimate_cumulative_incidence
from harness.survival.prediction import SurvivalPrediction

RISK_GROUP_NAMES = ("Lowest risk", "Middle", "Highest risk")
SAMPLES_PER_BIN = 40
MAX_BIN_COUNT = 10


def _estimate_observed_incidence(outcomes: Outcomes, indices: np.ndarray) -> np.ndarray:
    """Return the estimate and its confidence limits at the evaluation times, of shape (3, n_times)."""
    if outcomes.pseudo_values:
        return outcomes.pseudo_values.select_samples(indices).estimate_incidence(
            outcomes.resolved_weight[indices]
        )
    return estimate_cumulative_incidence(
        outcomes.time[indices],
        outcomes.status[indices] > 0,
        outcomes.event[indices],
        outcomes.weights.times,
        _select_weights(outcomes, indices),
    )


def _select_weights(outcomes: Outcomes, indices: np.ndarray) -> np.ndarray | None:
    return None if outcomes.sample_weight is None else outcomes.sample_weight[indices]


def compute_risk_group_curves(outcomes: Outcomes, survival: np.ndarray) -> pd.DataFrame:
    """Compute the predicted and observed survival curves of the three risk tertiles.

    Parameters
    ----------
    outcomes : Outcomes
        The test outcomes and the evaluation times.
    survival : ndarray of shape (n_samples, n_times)
        The predicted survival probabilities. Their mean over time ranks the samples.

    Returns
    -------
    DataFrame
        The columns `group`, `time`, `predicted` (the mean curve) and `observed` (1 minus the Aalen-Johansen
        cumulative incidence).
    """
    times = outcomes.weights.times
    tertiles = np.array_split(np.argsort(-survival.mean(axis=1)), len(RISK_GROUP_NAMES))
    return pd.concat(
        pd.DataFrame(
            {
                "group": group,
                "time": times,
                "predicted": np.average(survival[indices], 0, _select_weights(outcomes, indices)),
            }
            | {"observed": 1 - _estimate_observed_incidence(outcomes, indices)[0]}
        )
        for group, indices in zip(RISK_GROUP_NAMES, tertiles, strict=True)
    )


def _compute_bin_statistics(outcomes: Outcomes, survival: np.ndarray) -> np.ndarray:
    middle_index = survival.shape[1] // 2
    probability = 1 - survival[:, middle_index]
    outcomes = outcomes.select_times(np.array([middle_index]))
    # Rounded, so that floating-point differences between engines cannot move a sample to another bin.
    order = probability.round(10).argsort(kind="stable")
    bin_count = np.clip(len(probability) // SAMPLES_PER_BIN, 2, MAX_BIN_COUNT)
    bins = np.array_split(order, bin_count)
    return np.array(
        [
            (
                outcomes.weights.times[0],
                len(indices),
                np.average(probability[indices], weights=_select_weights(outcomes, indices)),
                *_estimate_observed_incidence(outcomes, indices)[:, 0],
                outcomes.resolved_weight[indices].sum(),
            )
            for indices in bins
        ]
    )


def compute_calibration_table(outcomes: Outcomes, survival: np.ndarray) -> pd.DataFrame:
    """Tabulate the predicted and observed failure probability at the middle evaluation time.

    Samples are sorted by predicted probability, with ties in input order, and split into 2 to `MAX_BIN_COUNT`
    bins of equal size, about `SAMPLES_PER_BIN` each.

    Parameters
    ----------
    outcomes : Outcomes
        The test outcomes and the evaluation times.
    survival : ndarray of shape (n_samples, n_times)
        The predicted survival probabilities.

    Returns
    -------
    DataFrame
        A row for each bin: `time`, `units` (its sample count), `predicted` (the mean probability), `observed`
        (the Aalen-Johansen estimate), and the latter's 95% confidence limits `low` and `high`.
    """
    columns = ["time", "units", "predicted", "observed", "low", "high"]
    return pd.DataFrame(_compute_bin_statistics(outcomes, survival)[:, :-1], columns=columns).astype(
        {"units": int}
    )


def calibration_error(outcomes: Outcomes, prediction: SurvivalPrediction) -> float:
    """Compute the expected calibration error: sum(n_b * |predicted_b - observed_b|) / n over the calibration bins."""
    _, _, predicted, observed, *_, bin_weights = _compute_bin_statistics(outcomes, prediction.survival).T
    return float(np.average(abs(predicted - observed), weights=bin_weights))
