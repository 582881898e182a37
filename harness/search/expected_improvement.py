"""Selecting the configurations to fit, given a prediction of each one's scores."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy

# The fixed cost of fitting and scoring a forest, in trees.
OVERHEAD_TREE_COUNT = 20
# A prediction's own error has about the variance of the score of a forest of this size.
PREDICTION_ERROR_TREE_COUNT = 200
RIDGE_PENALTY = 5.0
# Before any fit, the error is taken to be this fraction of the predictions' standard deviation, and the score to
# beat to be the prediction of this rank.
PRIOR_ERROR_STD, PRIOR_BEST_RANK = 0.4, 30
# One heavily weighted failure can make a score arbitrarily bad, which says nothing about the best scores.
CLIPPED_ERROR_FRACTION = 0.1


class CandidateSelector:
    """Selects batches of candidates by their expected improvement on the best scores, divided by their cost.

    A score is modelled as its prediction, plus a bias that is linear in the prediction and additive in the
    hyperparameters, plus a normal error whose variance decreases with `ntree`.

    Parameters
    ----------
    candidates : DataFrame
        One row per configuration, and one column per hyperparameter, including `ntree`.
    predictions : DataFrame
        One row per configuration, and one column per metric.
    directions : mapping of str to int
        For each metric, 1 if higher is better and -1 otherwise.
    """

    def __init__(
        self, candidates: pd.DataFrame, predictions: pd.DataFrame, directions: Mapping[str, int]
    ) -> None:
        tree_counts = candidates["ntree"].to_numpy(float)
        self._directions = directions
        self._cost = tree_counts + OVERHEAD_TREE_COUNT
        self._relative_std = np.sqrt(1 + PREDICTION_ERROR_TREE_COUNT / tree_counts)
        self._indicators = pd.get_dummies(candidates.astype(str)).to_numpy()
        self._predicted = self._orient_scores(predictions)
        self._observed = np.full(self._predicted.shape, np.nan)

    def select_batch(self, forest_count: float) -> np.ndarray:
        """Return the ascending indices of unscored candidates that cost as much as `forest_count` of mean size."""
        unscored = np.flatnonzero(np.isnan(self._observed[:, 0]))
        improvement = sum(map(self._compute_improvement, self._predicted.T, self._observed.T, strict=True))
        order = unscored[np.argsort(-(improvement / self._cost)[unscored], kind="stable")]
        batch_size = 1 + self._cost[order].cumsum().searchsorted(forest_count * self._cost.mean())
        return np.sort(order[:batch_size])

    def record_scores(self, indices: np.ndarray, scores: pd.DataFrame) -> None:
        """Store the `scores` of the candidates at `indices`, in that order."""
        self._observed[indices] = self._orient_scores(scores)

    def _orient_scores(self, scores: pd.DataFrame) -> np.ndarray:
        # Rounding prevents floating-point differences between engines or machines from changing the selection.
        return (scores[list(self._directions)].to_numpy(float) * list(self._directions.values())).round(10)

    def _compute_improvement(self, predicted: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """Return the expected improvement in one metric, in standard deviations of its predictions."""
        is_scored, scale = ~np.isnan(observed), predicted.std() or 1.0
        predicted, observed = (predicted - predicted.mean()) / scale, (observed - predicted.mean()) / scale
        if is_scored.any():
            mean, error_std = self._fit_errors(predicted, observed, is_scored)
            best = observed[is_scored].max()
        else:
            mean, error_std, best = predicted, PRIOR_ERROR_STD, np.sort(predicted)[-PRIOR_BEST_RANK:][0]
        std = error_std * self._relative_std
        z = (mean - best) / std
        return std * (z * scipy.special.ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))

    def _fit_errors(
        self, predicted: np.ndarray, observed: np.ndarray, is_scored: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return the predictions with their bias removed, and the error's standard deviation at infinite `ntree`."""
        errors = (observed - predicted)[is_scored]
        errors = errors.clip(np.quantile(errors, CLIPPED_ERROR_FRACTION))
        design = np.column_stack([self._indicators, predicted, self._relative_std**2])
        design -= design[is_scored].mean(axis=0)
        known = design[is_scored]
        gram = known.T @ known + RIDGE_PENALTY * np.eye(design.shape[1])
        bias = errors.mean() + design @ np.linalg.solve(gram, known.T @ errors)
        residuals = (errors - bias[is_scored]) / self._relative_std[is_scored]
        degrees_of_freedom = len(errors) - 1 - np.trace(np.linalg.solve(gram, known.T @ known))
        return predicted + bias, max(np.sqrt(residuals @ residuals / max(degrees_of_freedom, 1)), 1e-6)
