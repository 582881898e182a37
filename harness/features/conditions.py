"""Standardizing readings within operating regimes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.exceptions import InputError
from harness.utils.archive_keys import name_fields
from harness.utils.seeds import draw_indices
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

MAX_REGIME_COUNT = 24
MIN_ROWS_PER_REGIME = 30
# Regimes are discrete if they leave at most this fraction of the conditions' variance unexplained.
MAX_RESIDUAL_VARIANCE_FRACTION = 1e-3
MAX_SAMPLED_ROWS = 60_000
ROWS_PER_BATCH = 8192
ROWS_PER_CONTINUOUS_REGIME = 500
OUTLIER_FRACTION = 0.01
MAX_MAGNITUDE = 1e30  # of a standardized value, so that it is finite in single precision
RIDGE_PENALTY = 1e-3
STORED_KEYS = ("columns", "mean", "spread", "centres", "levels", "slopes", "scatter")


class RegimeNormalizer(NamedTuple):
    """Assigns each row to the nearest regime, within which each reading is linear in the conditions.

    Attributes
    ----------
    condition_indices : ndarray of int, of shape (n_conditions,)
        The columns that are operating conditions.
    mean, std : ndarray of shape (n_columns,)
        Of all regimes together.
    centroids : ndarray of shape (n_regimes, n_conditions)
        In standard deviations from the mean.
    intercepts : ndarray of shape (n_regimes, n_columns)
        Each reading at the regime's centroid.
    slopes : ndarray of shape (n_regimes, n_conditions, n_columns)
    residual_std : ndarray of shape (n_regimes, n_columns)
    """

    condition_indices: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    centroids: np.ndarray
    intercepts: np.ndarray
    slopes: np.ndarray
    residual_std: np.ndarray

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Return standardized residuals of shape (n_rows, n_columns), or NaN where a condition is missing."""
        standardized = np.empty(values.shape, np.float32)
        for start in range(0, len(values), ROWS_PER_BATCH):
            batch = replace_infinite_with_nan(values[start : start + ROWS_PER_BATCH])
            scaled_conditions = (
                batch[:, self.condition_indices] - self.mean[self.condition_indices]
            ) / self.std[self.condition_indices]
            regime = _assign_regimes(scaled_conditions, self.centroids)
            batch -= self.intercepts[regime]
            for condition_index, offset in enumerate((scaled_conditions - self.centroids[regime]).T):
                batch -= offset[:, None] * self.slopes[regime, condition_index]
            batch /= self.residual_std[regime]
            batch[:, self.condition_indices] = scaled_conditions
            standardized[start : start + ROWS_PER_BATCH] = batch.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        return standardized

    def remove_condition_effects(self, values: np.ndarray) -> np.ndarray:
        """Return `values` in their original units, adjusted to constant operating conditions."""
        if not len(self.condition_indices):
            return values.astype(float)
        corrected = self.mean + self.standardize(values) * np.median(self.residual_std, axis=0)
        corrected[:, self.condition_indices] = values[:, self.condition_indices]
        return corrected

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields under their stored keys."""
        return name_fields(self, STORED_KEYS)

    @staticmethod
    def from_arrays(arrays: Arrays) -> RegimeNormalizer:
        """Validate and rebuild what `to_arrays` returned."""
        condition_indices = get_validated_array(arrays, "columns", None)
        mean = get_validated_array(arrays, "mean", None)
        if (
            condition_indices.dtype.kind == "f"
            or ((condition_indices < 0) | (condition_indices >= len(mean))).any()
        ):
            raise make_corrupt_model_error("columns", "must hold column indices")
        centroids = get_validated_array(arrays, "centres", None, len(condition_indices))
        if not len(centroids):
            raise make_corrupt_model_error("centres", "is empty")
        return RegimeNormalizer(
            condition_indices,
            mean,
            get_validated_array(arrays, "spread", len(mean), positive=True),
            centroids,
            get_validated_array(arrays, "levels", len(centroids), len(mean)),
            get_validated_array(arrays, "slopes", len(centroids), len(condition_indices), len(mean)),
            get_validated_array(arrays, "scatter", len(centroids), len(mean), positive=True),
        )


def replace_infinite_with_nan(values: np.ndarray) -> np.ndarray:
    """Return a copy in double precision, with NaN for each infinite value."""
    return np.where(np.isfinite(values), values, np.nan).astype(np.float64, copy=False)


def fit_regime_normalizer(readings: np.ndarray, declared_indices: Sequence[int]) -> RegimeNormalizer:
    """Fit the regimes and their regressions. Outcomes are never used.

    Parameters
    ----------
    readings : ndarray of shape (n_rows, n_columns)
        NaN where missing.
    declared_indices : sequence of int
        The columns that are operating conditions. With none, there is one regime.

    Returns
    -------
    RegimeNormalizer

    Raises
    ------
    InputError
        If no row has a value for every condition.
    """
    values = replace_infinite_with_nan(readings[np.sort(draw_indices(len(readings), MAX_SAMPLED_ROWS, 1))])
    mean, std = _compute_robust_mean_and_std(values)
    condition_indices = np.array(
        [index for index in sorted(set(declared_indices)) if np.isfinite(values[:, index]).any()],
        dtype=np.int64,
    )
    std[std == 0] = 1
    scaled_conditions = (values[:, condition_indices] - mean[condition_indices]) / std[condition_indices]
    is_complete = np.isfinite(scaled_conditions).all(axis=1)
    if not is_complete.any():
        raise InputError("No reading has a value for every condition. Declare fewer conditions.")
    values, scaled_conditions = values[is_complete], scaled_conditions[is_complete]
    centroids = _fit_centroids(scaled_conditions)
    regime = _assign_regimes(scaled_conditions, centroids)
    fits = [
        _fit_regime(values[regime == regime_index], scaled_conditions[regime == regime_index] - centroid)
        for regime_index, centroid in enumerate(centroids)
    ]
    intercepts, slopes, residual_std = (np.array(parameter) for parameter in zip(*fits, strict=True))
    # A column that the conditions determine has only rounding errors as residuals, which must not be magnified.
    residual_std = np.where(residual_std > 1e-6 * std, residual_std, std)
    return RegimeNormalizer(condition_indices, mean, std, centroids, intercepts, slopes, residual_std)


def _assign_regimes(scaled_conditions: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    if len(centroids) == 1:
        return np.zeros(len(scaled_conditions), np.int64)
    # The squared distances, less each row's own squared norm. Importing SciPy's vq takes longer than a prediction.
    points = np.nan_to_num(scaled_conditions).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    return ((centroids**2).sum(axis=1) - points @ (2 * centroids.T)).argmin(axis=1)


def _winsorize(column: np.ndarray) -> np.ndarray:
    low, high = np.quantile(column, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION])
    if low == high:  # a rare flag or count, whose outliers are its only information
        return column
    return column.clip(low - (high - low) / 2, high + (high - low) / 2)


def _compute_robust_mean_and_std(values: np.ndarray) -> np.ndarray:
    statistics = np.zeros((2, values.shape[1]))
    for index, column in enumerate(values.T):
        observed = column[np.isfinite(column)]
        if len(observed):
            observed = _winsorize(observed)
            statistics[:, index] = observed.mean(), (observed - observed[0]).std()  # exactly 0 for a constant
    return statistics


def _fit_regime(values: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    slopes = np.zeros((offsets.shape[1], values.shape[1]))
    for index, column in enumerate(values.T):
        is_observed = np.isfinite(column)
        if is_observed.any():
            centered = offsets[is_observed] - offsets[is_observed].mean(axis=0)
            gram = centered.T @ centered + RIDGE_PENALTY * is_observed.sum() * np.eye(offsets.shape[1])
            slopes[:, index] = np.linalg.solve(gram, centered.T @ _winsorize(column[is_observed]))
    intercepts, residual_std = _compute_robust_mean_and_std(values - offsets @ slopes)
    return intercepts, slopes, residual_std


def _fit_centroids(scaled_conditions: np.ndarray) -> np.ndarray:
    """Return a centroid for each discrete regime. Continuous conditions are divided into a few clusters."""
    clusters = [np.arange(len(scaled_conditions))]
    centroids_by_count = []
    while True:
        centroids_by_count.append(np.array([scaled_conditions[rows].mean(axis=0) for rows in clusters]))
        squared_errors = np.array([scaled_conditions[rows].var(axis=0) * len(rows) for rows in clusters])
        if squared_errors.sum() <= MAX_RESIDUAL_VARIANCE_FRACTION * len(scaled_conditions):
            centroids = centroids_by_count[-1]
            break
        if len(clusters) >= min(MAX_REGIME_COUNT, len(scaled_conditions) / MIN_ROWS_PER_REGIME):
            centroids = centroids_by_count[
                min(len(scaled_conditions) // ROWS_PER_CONTINUOUS_REGIME, len(centroids_by_count) - 1)
            ]
            break
        cluster_index, condition_index = np.unravel_index(squared_errors.argmax(), squared_errors.shape)
        rows = clusters.pop(cluster_index)
        rows = rows[np.argsort(scaled_conditions[rows, condition_index], kind="stable")]
        clusters += np.split(rows, [_find_best_split(scaled_conditions[rows, condition_index])])
    return centroids[np.unique(_assign_regimes(scaled_conditions, centroids))]


def _find_best_split(sorted_values: np.ndarray) -> int:
    """Return the size of the left part that minimizes the squared error."""
    left_counts = np.arange(1, len(sorted_values))
    left_sums = np.cumsum(sorted_values - sorted_values.mean())[:-1]
    return int(left_counts[np.argmax(left_sums**2 / (left_counts * (len(sorted_values) - left_counts)))])
