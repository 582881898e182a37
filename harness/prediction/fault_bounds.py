"""Survival curves for units whose recent history has a fault.

The members treat a silent sensor as a constant one. So such a unit is also forecast from its last
reading before each fault, given that it has run since, and its curve is the lowest of these at each time.
"""

import numpy as np

from harness.survival.prediction import SurvivalPrediction


def condition_curves(times: np.ndarray, survival: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
    """Return piecewise linear curves of shape (n, n_times), given survival for `elapsed`, from there on."""
    prediction = SurvivalPrediction.from_survival(times, survival, linear=True).condition_on(elapsed)
    return np.where(times == 0, 1, np.nan_to_num(prediction.evaluate_at(times)))


def compute_lower_bounds(
    times: np.ndarray,
    survival: np.ndarray,
    origin_age: np.ndarray,
    age: np.ndarray,
    stopped_time: np.ndarray,
    baseline_survival: np.ndarray,
    longest_time: float,
) -> np.ndarray:
    """Return the minimum survival from now on that each earlier forecast supports.

    Parameters
    ----------
    times : ndarray of shape (n_times,)
        Ascending from 0.
    survival : ndarray of shape (n_origins, n_times)
        The forecast made at each origin.
    origin_age : ndarray of shape (n_origins,)
        The unit's age at the origin, or NaN if no reading precedes the fault. Only the age then counts.
    age : ndarray of shape (n_origins,)
        The unit's age now.
    stopped_time : ndarray of shape (n_origins,)
        The further time for which the unit may have run unobserved.
    baseline_survival : ndarray of shape (n_origins, n_times)
        The forecast from age alone, at `age + stopped_time`.
    longest_time : float
        The longest time ahead that training supports.

    Returns
    -------
    ndarray of shape (n_origins, n_times)
    """
    has_origin = ~np.isnan(origin_age)
    elapsed = np.nan_to_num(age - origin_age)
    # The members' distributions have heavy tails, in which the hazard falls. Wear does not reverse unobserved,
    # so the unconditional forecast is a bound too.
    bounds = np.minimum.reduce(
        [survival, *(condition_curves(times, survival, time) for time in (elapsed, elapsed + stopped_time))]
    )
    bounds[~has_origin] = 1
    # A forecast says little near the end of its range, so an old one understates the risk.
    needs_baseline = ~has_origin | (elapsed + stopped_time > longest_time / 2)
    return np.where(needs_baseline[:, None], np.minimum(bounds, baseline_survival), bounds)
