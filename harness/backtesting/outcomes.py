"""The outcome of each forecast within its horizon, and the weights that correct for censoring."""

from enum import StrEnum

import numpy as np

from harness.survival.kaplan_meier import fit_kaplan_meier

# Forecasts are not scored if a unit stays under observation for the whole horizon with a lower probability.
MIN_FOLLOW_UP_PROBABILITY = 0.05


class Outcome(StrEnum):
    """What happened to a life within the horizon."""

    FAILED = "failed"
    SURVIVED = "survived"
    COMPETING = "other cause"  # it ended by a competing cause, so it is known not to have failed
    CENSORED = "censored"  # it was replaced without a failure, or its records end


def classify_outcomes(
    time_to_end: np.ndarray, has_ended: np.ndarray, is_target: np.ndarray, horizon: float | np.ndarray
) -> np.ndarray:
    """Return the index in `Outcome` of each forecast's outcome.

    A failure exactly at `horizon` is within it, and a life that is censored exactly then has survived it.

    Parameters
    ----------
    time_to_end : ndarray of shape (n_forecasts,)
        The time from the forecast to the end of the life or of its records.
    has_ended, is_target : ndarray of bool, of shape (n_forecasts,)
        Whether the life ends by any cause, and whether by a cause of interest.
    horizon : float or ndarray of shape (n_forecasts,)
    """
    is_within = time_to_end <= horizon
    conditions = {
        Outcome.FAILED: is_within & is_target,
        Outcome.COMPETING: is_within & has_ended,
        Outcome.CENSORED: time_to_end < horizon,
    }
    index = list(Outcome).index
    return np.select(list(conditions.values()), list(map(index, conditions)), index(Outcome.SURVIVED))


def compute_censoring_weights(
    time_to_end: np.ndarray, has_ended: np.ndarray, unit_counts: np.ndarray, horizon: float
) -> np.ndarray:
    """Compute inverse probability of censoring weights.

    A forecast that is censored within `horizon` has the weight 0. Any other has 1 / G(min(T, horizon)-), where T is
    its `time_to_end` and G is the Kaplan-Meier curve of the censoring times. A failure precedes a censoring at the
    same time. The weights' mean is 1, and the weighted fraction that failed is the Aalen-Johansen estimate.

    Parameters
    ----------
    time_to_end : ndarray of shape (n_forecasts,)
    has_ended : ndarray of bool, of shape (n_forecasts,)
        Whether the life ends by any cause at that time, and is not censored.
    unit_counts : ndarray of shape (n_forecasts,)
        The number of units that each forecast represents, which weights G.
    horizon : float

    Returns
    -------
    ndarray of shape (n_forecasts,)
        All 0 if G(horizon-) is under `MIN_FOLLOW_UP_PROBABILITY`.
    """
    is_censored = ~has_ended & (time_to_end < horizon)
    time = np.minimum(time_to_end, horizon)
    curve = fit_kaplan_meier(time, is_censored, censored_first=True, sample_weight=unit_counts)
    if curve.survival[-1] < MIN_FOLLOW_UP_PROBABILITY:
        return np.zeros(len(time))
    return np.where(is_censored, 0, 1 / curve.evaluate_before(time))
