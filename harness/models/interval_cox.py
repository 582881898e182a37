"""The proportional hazards model for interval-censored failures."""

import numpy as np
import scipy

from harness.models.exposure import fit_age_bands
from harness.survival.dataset import SurvivalDataset
from harness.survival.fleet_curve import split_interval_hazards
from harness.survival.kaplan_meier import compute_log_survival_decrements
from harness.survival.learner import FitFailedError

# The penalty on a band's log factor, which keeps it finite where the band holds no evidence.
BAND_RIDGE = 0.01
MAX_LOG_RATIO = 100


def fit_interval_cox(
    train: SurvivalDataset, ridge: float
) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
    """Maximize the full likelihood, the product of S(time_lower | x) - S(time | x) over the samples.

    The baseline hazard is that of Turnbull's curve, smoothed, times a free factor in each age band.

    Parameters
    ----------
    train : SurvivalDataset
        Encoded samples, with `time_lower`.
    ridge : float
        The log-likelihood is penalized by `ridge * ||coefficients||^2 / 2`.

    Returns
    -------
    tuple
        The fields of `FittedCox`.

    Raises
    ------
    FitFailedError
        If the optimization does not converge.
    """
    bands = fit_age_bands(train, np.arange(len(train)))
    survived, failing = split_interval_hazards(train, *bands)
    weight, event = train.likelihood_weight, failing.any(axis=1)
    mean, std = train.features.mean(axis=0), train.features.std(axis=0)
    scale = np.where(std > 0, std, 1)
    features, failing = (train.features - mean) / scale, failing[event]
    penalty = np.append(ridge / scale**2, np.full(len(bands.end_indices), BAND_RIDGE))

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients, log_factors = np.split(parameters, [len(scale)])
        ratios = np.exp(
            ((features @ coefficients)[:, None] + log_factors).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        )
        scores, within = -ratios * survived, ratios[event] * failing
        width = within.sum(axis=1)
        log_likelihood = weight @ scores.sum(axis=1) + weight[event] @ np.log(-np.expm1(-width))
        scores[event] += within * (np.exp(-width) / -np.expm1(-width))[:, None]
        gradient = np.append((weight * scores.sum(axis=1)) @ features, weight @ scores)
        return penalty @ parameters**2 / 2 - log_likelihood, penalty * parameters - gradient

    result = scipy.optimize.minimize(
        compute_loss_and_gradient, np.zeros(len(penalty)), jac=True, method="L-BFGS-B"
    )
    if not result.success:
        raise FitFailedError("the Cox model did not converge")
    coefficients, log_factors = result.x[: len(scale)] / scale, result.x[len(scale) :]
    hazard = compute_log_survival_decrements(bands.hazard) * np.exp(log_factors).repeat(
        bands.end_indices - bands.starts
    )
    return coefficients, float(mean @ coefficients), bands.times, hazard.cumsum()
