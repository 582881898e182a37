"""Combining the members' curves, with weights that minimize the Brier score on held-out units.

The members' log odds of failure are summed with non-negative coefficients. That one step weighs and calibrates
them: the coefficients' sum sets the width of the forecast, and a shift sets its level. The result is then mixed
with age alone as a probability, so that weak sensors shrink the forecast towards it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from harness.models.forecasting.log_odds import compute_logistic, make_monotone
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

# The precisions of Gaussian priors: on the parameters' means over the knots, and on their deviations from those.
COEFFICIENT_PRECISION, SHIFT_PRECISION, AGE_WEIGHT_PRECISION, KNOT_PRECISION = 15.0, 10.0, 2.0, 5.0
# The coefficients' prior is a safeguard for few failures. This many halve its precision.
PRIOR_FAILURE_COUNT = 20
# With fewer failures than this, one unusual unit dominates the held-out loss, so the whole prior is stronger.
RELIABLE_FAILURE_COUNT = 30
MAX_COEFFICIENT, MAX_SHIFT = 3.0, 3.0
MAX_ITERATION_COUNT = 40


class Stack(NamedTuple):
    """The weights of the members. Each is linear in the log of the time ahead between `knots`, and constant outside.

    Attributes
    ----------
    knots : ndarray of shape (n_knots,)
        Ascending positive times.
    coefficients : ndarray of shape (n_knots, n_members)
        Of the members' log odds.
    shift : ndarray of shape (n_knots,)
        Added to the log odds.
    age_weight : ndarray of shape (n_knots,)
        The mixture weight of age alone.
    """

    knots: np.ndarray
    coefficients: np.ndarray
    shift: np.ndarray
    age_weight: np.ndarray

    @staticmethod
    def from_coefficients(coefficients: Sequence[float]) -> Stack:
        """Return constant weights without age alone or, if `coefficients` is empty, age alone."""
        return Stack(
            np.ones(1), np.array([coefficients], float), np.zeros(1), np.array([float(not coefficients)])
        )

    @property
    def member_weights(self) -> np.ndarray:
        """Each member's share of the forecast, averaged over the knots. The rest is that of age alone."""
        totals = np.maximum(self.coefficients.sum(axis=1, keepdims=True), 1e-12)
        return ((1 - self.age_weight[:, None]) * self.coefficients / totals).mean(axis=0)

    def combine(
        self, log_odds: Sequence[np.ndarray], age_survival: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """Return survival from each member's `log_odds` and from age alone, all of shape (n_rows, n_times)."""
        basis = _compute_basis(self.knots, times)
        total = basis @ self.shift
        for member_log_odds, coefficient in zip(log_odds, (basis @ self.coefficients).T, strict=True):
            total = total + coefficient * member_log_odds
        survival, age_weight = compute_logistic(-total), basis @ self.age_weight
        return make_monotone((1 - age_weight) * survival + age_weight * age_survival, times).clip(0, 1)

    @staticmethod
    def from_arrays(arrays: Arrays) -> Stack:
        """Validate and rebuild a stack that was stored under its fields' names."""
        knots = get_validated_array(arrays, "knots", None, positive=True)
        stack = Stack(
            knots,
            get_validated_array(arrays, "coefficients", len(knots), None),
            get_validated_array(arrays, "shift", len(knots)),
            get_validated_array(arrays, "age_weight", len(knots)),
        )
        if not len(knots) or (np.diff(knots) <= 0).any():
            raise make_corrupt_model_error("knots", "must be non-empty and ascending")
        if (stack.coefficients < 0).any():
            raise make_corrupt_model_error("coefficients", "must be non-negative")
        if ((stack.age_weight < 0) | (stack.age_weight > 1)).any():
            raise make_corrupt_model_error("age_weight", "must be between 0 and 1")
        return stack


class StackingData(NamedTuple):
    """Held-out forecasts and their outcomes.

    Attributes
    ----------
    horizons : ndarray of shape (n_horizons,)
    group : ndarray of int, of shape (n_horizons,)
        The horizons of one group form one Brier score. Each group's relative improvement counts equally.
    log_odds : ndarray of shape (n_members, n_rows, n_horizons)
    age_survival, survived, weights : ndarray of shape (n_rows, n_horizons)
        The forecast of age alone, the outcome, and its weight in the Brier score.
    failure_count : int
        The failed units behind the rows. It measures the evidence, since a unit's rows are not independent.
    """

    horizons: np.ndarray
    group: np.ndarray
    log_odds: np.ndarray
    age_survival: np.ndarray
    survived: np.ndarray
    weights: np.ndarray
    failure_count: int

    @property
    def reliability(self) -> float:
        """A factor in (0, 1], which is 1 from `RELIABLE_FAILURE_COUNT` failures on."""
        return float(np.clip(self.failure_count, 1, RELIABLE_FAILURE_COUNT)) / RELIABLE_FAILURE_COUNT


def fit_stack(data: StackingData, knots: np.ndarray, prior_weights: np.ndarray, slopes: np.ndarray) -> Stack:
    """Minimize the log of each group's Brier score, with a prior around a weighted mean of the members.

    Parameters
    ----------
    data : StackingData
    knots : ndarray of shape (n_knots,)
    prior_weights : ndarray of shape (n_members,)
        They sum to 1.
    slopes : ndarray of shape (n_members,)
        Each member's own calibration. Without it, the most overconfident member would dominate the prior's mean.

    Returns
    -------
    Stack
    """
    member_count = len(data.log_odds)
    basis = _compute_basis(knots, data.horizons)
    # Each row of the parameters is a knot's coefficients, shift and age weight.
    prior = np.append(prior_weights, [0, 0])
    coefficient_precision = COEFFICIENT_PRECISION / (1 + data.failure_count / PRIOR_FAILURE_COUNT)
    precision = np.append(
        np.full(member_count, coefficient_precision), [SHIFT_PRECISION, AGE_WEIGHT_PRECISION]
    )
    precision, knot_precision = precision / data.reliability, KNOT_PRECISION / data.reliability
    # With each horizon's rows contiguous, the sums over members and over rows are matrix products.
    log_odds = np.ascontiguousarray(data.log_odds.transpose(2, 0, 1) * slopes[:, None], np.float32)
    age_survival, survived, weights = (
        np.ascontiguousarray(array.T, np.float32)
        for array in (data.age_survival, data.survived, data.weights)
    )
    scale = 1 / (
        data.failure_count + 10
    )  # keeps the objective's curvature near 1, which the optimizer expects

    def compute_objective(flat_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = flat_parameters.reshape(len(knots), -1)
        coefficients, shift, age_weight = np.hsplit((basis @ parameters).astype(np.float32), [-2, -1])
        survival = compute_logistic(-(coefficients[:, None] @ log_odds)[:, 0] - shift)
        residuals = survival + age_weight * (age_survival - survival) - survived
        weighted_residuals = weights * residuals
        losses = (
            np.bincount(data.group, (weighted_residuals * residuals).sum(axis=1, dtype=np.float64)) + 1e-9
        )
        total_gradient = weighted_residuals * (age_weight - 1) * survival * (1 - survival)
        horizon_gradient = np.column_stack(
            [
                (log_odds @ total_gradient[..., None])[..., 0],
                total_gradient.sum(axis=1),
                (weighted_residuals * (age_survival - survival)).sum(axis=1),
            ]
        )
        mean = parameters.mean(axis=0)
        penalty = precision @ (mean - prior) ** 2 + knot_precision * ((parameters - mean) ** 2).sum()
        gradient = (
            data.failure_count * basis.T @ (horizon_gradient / losses[data.group, None])
            + precision * (mean - prior) / len(knots)
            + knot_precision * (parameters - mean)
        )
        return scale * (data.failure_count * np.log(losses).sum() + penalty) / 2, scale * gradient.ravel()

    bounds = [(0, MAX_COEFFICIENT)] * member_count + [(-MAX_SHIFT, MAX_SHIFT), (0, 1)]
    parameters = scipy.optimize.minimize(
        compute_objective,
        np.tile(prior, len(knots)),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds * len(knots),
        options={"maxiter": MAX_ITERATION_COUNT, "ftol": 1e-6},
    ).x.reshape(len(knots), -1)
    return Stack(knots, parameters[:, :-2] * slopes, parameters[:, -2], parameters[:, -1])


def _compute_basis(knots: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return each knot's interpolation weight at `times`, of shape (n_times, n_knots)."""
    log_times = np.log(np.maximum(times, knots[0]))
    return np.column_stack([np.interp(log_times, np.log(knots), row) for row in np.eye(len(knots))])
