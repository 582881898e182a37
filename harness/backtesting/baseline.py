"""The forecast from age alone, against which a back-test compares the model."""

import numpy as np

from harness.fleet.fleet import Episodes
from harness.models.forecasting.age_baseline import fit_age_baseline
from harness.survival.kaplan_meier import MIN_CONDITIONAL_SURVIVAL

# With competing causes, the cumulative incidence is integrated over this many steps of the horizon.
INTEGRATION_STEP_COUNT = 16


def predict_from_age(
    training: Episodes, is_target: np.ndarray, age: np.ndarray, horizons: np.ndarray
) -> np.ndarray:
    """Return the probability of a failure of interest within each horizon, given only the age.

    Parameters
    ----------
    training : Episodes
        The lives of one component, as they were known at the training date.
    is_target : ndarray of bool, of shape (n_episodes,)
        Whether each life ends by a cause of interest, if it has ended.
    age : ndarray of shape (n_forecasts,)
    horizons : ndarray of shape (n_horizons,)

    Returns
    -------
    ndarray of shape (n_forecasts, n_horizons)
    """
    rows = np.repeat(np.arange(len(is_target)), training.frequency)
    training, is_target = training.select_rows(rows), is_target[rows]
    target, competing = (
        fit_age_baseline(training._replace(cause=training.cause * mask)) for mask in (is_target, ~is_target)
    )
    if not (training.failed & ~is_target).any():
        return 1 - target.predict_survival(age, horizons)
    probability = np.empty((len(age), len(horizons)))
    for index, horizon in enumerate(horizons):
        times = np.linspace(0, horizon, INTEGRATION_STEP_COUNT + 1)
        target_hazard, competing_hazard = (
            -np.log(baseline.predict_survival(age, times).clip(MIN_CONDITIONAL_SURVIVAL))
            for baseline in (target, competing)
        )
        total_hazard = target_hazard + competing_hazard
        target_fraction = np.diff(target_hazard) / np.diff(total_hazard).clip(MIN_CONDITIONAL_SURVIVAL)
        probability[:, index] = (-np.diff(np.exp(-total_hazard)) * target_fraction).sum(axis=1)
    return probability
