"""A mapping from a remaining useful life (RUL) to a survival curve that is learnt from validation residuals."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from harness.metrics.brier import CensoringWeights
from harness.metrics.mappings import INTERVAL_LEVELS, add_curve_errors
from harness.survival.kaplan_meier import fit_kaplan_meier

QUANTILE_COUNT = 200
# The midpoints of equal probability steps, so that each quantile carries the same mass.
QUANTILE_LEVELS = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
MAX_BIN_COUNT = 10
# The fewest failures with which a tail of 5% is expected to hold one.
MIN_FAILURES_PER_BIN = 20
ROWS_PER_BLOCK = 2048


class ResidualMapping(NamedTuple):
    """Gives a prediction r the distribution of r + e, where e is the residual of similar validation predictions.

    Attributes
    ----------
    knots : ndarray of shape (n_knots,)
        The ascending median predictions of the validation bins.
    residual_quantiles : ndarray of shape (n_knots, QUANTILE_COUNT)
        The quantiles of truth - prediction at each knot. They are linear between knots, and constant outside.
    max_life : float
        The upper limit of a life. The lower limit is 0.
    """

    knots: np.ndarray
    residual_quantiles: np.ndarray
    max_life: float = np.inf

    @staticmethod
    def fit(
        truth: np.ndarray, rul: np.ndarray, event: np.ndarray | None = None, max_life: float = np.inf
    ) -> ResidualMapping:
        """Estimate the residuals' Kaplan-Meier quantiles in up to ten bins of `rul` with equal failure counts.

        Parameters
        ----------
        truth, rul : ndarray of shape (n_rows,)
            The true and predicted lives of rows on which the model was not fitted.
        event : ndarray of bool, shape (n_rows,), optional
            False where `truth` is censored. At least one must be true. A quantile that censoring leaves
            undefined is the bin's largest residual.
        max_life : float, optional
            The cap that was applied to `truth`.

        Returns
        -------
        ResidualMapping
        """
        failed = np.ones(len(truth), bool) if event is None else event
        bin_count = np.clip(failed.sum() // MIN_FAILURES_PER_BIN, 1, MAX_BIN_COUNT)
        edges = np.quantile(rul[failed], np.linspace(0, 1, bin_count + 1), method="inverted_cdf")
        edges[[0, -1]] = rul.min(), rul.max()
        quantiles_by_knot = {}
        for low, high in pairwise(edges):
            # Both ends are included, so that tied predictions stay together and no bin is empty.
            in_bin = (rul >= low) & (rul <= high)
            residuals = truth[in_bin] - rul[in_bin]
            curve = fit_kaplan_meier(residuals, failed[in_bin])
            indices = (1 - curve.survival[1:]).searchsorted(QUANTILE_LEVELS)
            quantiles_by_knot[np.median(rul[in_bin])] = np.append(curve.times, residuals.max())[indices]
        knots = sorted(quantiles_by_knot)
        return ResidualMapping(
            np.array(knots), np.array([quantiles_by_knot[knot] for knot in knots]), max_life
        )

    def compute_quantiles(
        self, rul: np.ndarray, level_indices: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return the quantiles of the life at `QUANTILE_LEVELS[level_indices]`, of shape (n_rows, n_levels)."""
        residuals = [
            np.interp(rul, self.knots, column) for column in self.residual_quantiles.T[level_indices]
        ]
        return (rul + np.array(residuals)).T.clip(0, self.max_life)

    def compute_curves(self, rul: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the survival probabilities at the ascending `times`, of shape (n_rows, n_times)."""
        shape = len(rul), len(times) + 1
        cells = times.searchsorted(self.compute_quantiles(rul)) + shape[1] * np.arange(len(rul))[:, None]
        failure_counts = np.bincount(cells.ravel(), minlength=shape[0] * shape[1]).reshape(shape)
        return 1 - failure_counts[:, :-1].cumsum(axis=1) / QUANTILE_COUNT

    def compute_interval(self, rul: np.ndarray) -> np.ndarray:
        """Return the ends of each row's central 90% interval, of shape (n_rows, 2)."""
        return self.compute_quantiles(rul, QUANTILE_LEVELS.searchsorted(INTERVAL_LEVELS) - np.array([1, 0]))

    def sum_errors(
        self, truth: np.ndarray, rul: np.ndarray, weights: CensoringWeights, entity_codes: np.ndarray
    ) -> np.ndarray:
        """Sum the weighted squared errors by entity, as `SigmoidMapping.sum_errors` does."""
        sums = np.zeros((entity_codes.max() + 1, len(weights.times)))
        for start in range(0, len(rul), ROWS_PER_BLOCK):
            block = slice(start, start + ROWS_PER_BLOCK)
            curves = self.compute_curves(rul[block], weights.times)
            block_weights = weights._replace(event_weights=weights.event_weights[block])
            add_curve_errors(sums, entity_codes[block], truth[block], curves, block_weights)
        return sums
