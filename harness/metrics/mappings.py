"""UniFPE's mappings from a remaining useful life (RUL) to a survival curve, and back."""

from typing import NamedTuple, Protocol

import numpy as np
import scipy

from harness.compiled.kernels import kernel
from harness.metrics.brier import CensoringWeights
from harness.survival.prediction import SurvivalPrediction

THRESHOLDS = np.linspace(0, 1, 501)
DEFAULT_THRESHOLD = 0.5
# The default tau, as a fraction of the time grid's range.
DEFAULT_TAU_FRACTION = 0.01
# Both are multiples of tau. Beyond SATURATION the sigmoid rounds to 0 or 1, and
# exp(BLOCK_WIDTH + SATURATION) ** 2 is finite.
BLOCK_WIDTH, SATURATION = 300, 40
# The quantile levels of a central 90% prediction interval.
INTERVAL_LEVELS = np.array([0.05, 0.95])


def compute_sigmoid_curves(rul: np.ndarray, times: np.ndarray, tau: float) -> np.ndarray:
    """Compute S(t) = 1 / (1 + exp((t - rul) / tau)), with shape (n_rows, n_times)."""
    return scipy.special.expit((rul[:, None] - times) / tau)


def compute_hard_curves(rul: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Compute S(t) = [t < rul], with shape (n_rows, n_times)."""
    return (times < rul[:, None]).astype(np.float64)


class RulMapping(Protocol):
    """A rule that gives each predicted RUL a survival curve."""

    def sum_errors(
        self, truth: np.ndarray, rul: np.ndarray, weights: CensoringWeights, entity_codes: np.ndarray
    ) -> np.ndarray:
        """Sum the curves' weighted squared errors over each entity's rows, without storing all curves.

        Parameters
        ----------
        truth, rul : ndarray of shape (n_rows,)
        weights : CensoringWeights
            The times, and the censoring weights.
        entity_codes : ndarray of int, shape (n_rows,)

        Returns
        -------
        ndarray of shape (n_entities, n_times)
        """


class SigmoidMapping(NamedTuple):
    """The mapping of `compute_sigmoid_curves`, with the width `tau`."""

    tau: float

    def compute_interval(self, rul: np.ndarray) -> np.ndarray:
        """Return the ends of each row's central 90% interval, of shape (n_rows, 2)."""
        return (rul[:, None] + self.tau * scipy.special.logit(INTERVAL_LEVELS)).clip(min=0)

    def sum_errors(
        self, truth: np.ndarray, rul: np.ndarray, weights: CensoringWeights, entity_codes: np.ndarray
    ) -> np.ndarray:
        """See `RulMapping`. The exponential factors into rows and times, so each term costs one division."""
        times, survivor_weights, failure_weights = weights
        sums, start = np.zeros((entity_codes.max() + 1, len(times))), 0
        while start < len(times):
            stop = times.searchsorted(times[start] + BLOCK_WIDTH * self.tau, "right")
            row_factors = np.exp(
                ((times[start] - rul) / self.tau).clip(-BLOCK_WIDTH - SATURATION, SATURATION)
            )
            time_factors = np.exp((times[start:stop] - times[start]) / self.tau)
            block_weights = CensoringWeights(times[start:stop], survivor_weights[start:stop], failure_weights)
            _add_sigmoid_errors(sums, start, entity_codes, truth, row_factors, time_factors, block_weights)
            start = stop
        return sums


@kernel
def _add_sigmoid_errors(
    sums: np.ndarray,
    start: int,
    entity_codes: np.ndarray,
    truth: np.ndarray,
    row_factors: np.ndarray,
    time_factors: np.ndarray,
    weights: CensoringWeights,
) -> None:
    times, survivor_weights, failure_weights = weights
    for row in range(len(truth)):
        entity_sums, life = sums[entity_codes[row], start:], truth[row]
        row_factor, failure_weight = row_factors[row], failure_weights[row]
        for k in range(len(times)):
            survives, survivor_weight = life > times[k], survivor_weights[k]
            error = survives - 1 / (1 + row_factor * time_factors[k])
            entity_sums[k] += error * error * (survivor_weight if survives else failure_weight)


class HardMapping:
    """The mapping of `compute_hard_curves`."""

    def sum_errors(
        self, truth: np.ndarray, rul: np.ndarray, weights: CensoringWeights, entity_codes: np.ndarray
    ) -> np.ndarray:
        """See `RulMapping`. The error is 1 between `rul` and `truth`, and 0 elsewhere."""
        times, survivor_weights, failure_weights = weights
        sums = np.zeros((entity_codes.max() + 1, len(times)))
        _add_hard_errors(
            sums,
            entity_codes,
            times.searchsorted(truth),
            times.searchsorted(rul),
            survivor_weights,
            failure_weights,
        )
        return sums


@kernel
def _add_hard_errors(
    sums: np.ndarray,
    entity_codes: np.ndarray,
    truth_indices: np.ndarray,
    rul_indices: np.ndarray,
    survivor_weights: np.ndarray,
    failure_weights: np.ndarray,
) -> None:
    for row in range(len(entity_codes)):
        entity_sums = sums[entity_codes[row]]
        for k in range(rul_indices[row], truth_indices[row]):
            entity_sums[k] += survivor_weights[k]
        for k in range(truth_indices[row], rul_indices[row]):
            entity_sums[k] += failure_weights[row]


@kernel
def add_curve_errors(
    sums: np.ndarray,
    entity_codes: np.ndarray,
    truth: np.ndarray,
    curves: np.ndarray,
    weights: CensoringWeights,
) -> None:
    """Add the weighted squared errors of `curves`, of shape (n_rows, n_times), to their entities' rows of `sums`."""
    times, survivor_weights, failure_weights = weights
    for row in range(len(truth)):
        entity_sums, life, failure_weight = sums[entity_codes[row]], truth[row], failure_weights[row]
        for k in range(len(times)):
            survives, survivor_weight = life > times[k], survivor_weights[k]
            error = survives - np.float64(curves[row, k])
            entity_sums[k] += error * error * (survivor_weight if survives else failure_weight)


def build_curve_prediction(
    curves: np.ndarray, times: np.ndarray, threshold: float, scored_times: slice = slice(None)
) -> SurvivalPrediction:
    """Build a prediction whose `rul` and `risk` come from the whole curves.

    Parameters
    ----------
    curves : ndarray of shape (n_rows, n_times)
    times : ndarray of shape (n_times,)
    threshold : float
        As for `compute_rul_from_curves`.
    scored_times : slice, optional
        The part of `times` that the prediction keeps.

    Returns
    -------
    SurvivalPrediction
    """
    return SurvivalPrediction.from_survival(times, curves)._replace(
        times=times[scored_times],
        values=curves[:, scored_times],
        rul=compute_rul_from_curves(curves, times, threshold),
    )


def compute_rul_from_curves(curves: np.ndarray, times: np.ndarray, threshold: float) -> np.ndarray:
    """Return the first time at which each curve is at most `threshold`, or else the last time.

    Parameters
    ----------
    curves : ndarray of shape (n_rows, n_times)
    times : ndarray of shape (n_times,)
    threshold : float

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    is_reached = curves <= np.float64(threshold)
    is_reached[:, -1] = True
    return times[is_reached.argmax(axis=1)]


def tune_threshold(
    curves: np.ndarray,
    times: np.ndarray,
    truth: np.ndarray,
    metric: str = "mae",
    sample_weight: np.ndarray | None = None,
) -> float:
    """Find the lowest of 501 thresholds that minimizes the error of `compute_rul_from_curves` on validation rows.

    Parameters
    ----------
    curves : ndarray of shape (n_rows, n_times)
    times : ndarray of shape (n_times,)
    truth : ndarray of shape (n_rows,)
    metric : {"mae", "mape"}
        MAPE can favour predicting 0 for every row, which scores below 1 for any curves.
    sample_weight : ndarray of shape (n_rows,), optional

    Returns
    -------
    float
    """
    weights = np.ones(len(truth)) if sample_weight is None else sample_weight
    errors = _sum_errors_by_threshold(
        curves, times, truth, weights / (truth + 1) if metric == "mape" else weights
    )
    # Equal errors can differ by rounding.
    return float(THRESHOLDS[np.argmax(errors <= errors.min() * (1 + 1e-12))])


@kernel
def _sum_errors_by_threshold(
    curves: np.ndarray, times: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    errors = np.zeros(len(THRESHOLDS))
    for row in range(len(curves)):
        # The crossing time is monotonic in the threshold, so one pass along the curve finds them all.
        time_index = 0
        for k in range(len(THRESHOLDS) - 1, -1, -1):
            while time_index < len(times) - 1 and curves[row, time_index] > THRESHOLDS[k]:
                time_index += 1
            errors[k] += abs(truth[row] - times[time_index]) * weights[row]
    return errors
