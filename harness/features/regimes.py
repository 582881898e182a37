"""Inferring operating regimes when no condition is declared."""

from collections.abc import Sequence

import numpy as np

from harness.features.conditions import (
    MAX_REGIME_COUNT,
    MAX_RESIDUAL_VARIANCE_FRACTION,
    MAX_SAMPLED_ROWS,
    MIN_ROWS_PER_REGIME,
    RegimeNormalizer,
    fit_regime_normalizer,
    replace_infinite_with_nan,
)
from harness.features.history import TelemetryMatrix
from harness.utils.seeds import draw_indices

MIN_LEVEL_GAP = 0.02  # between discrete levels, as a fraction of the column's range
MAX_LEVEL_FRACTION = 0.95  # if one level has more of the rows, the other levels are outliers
MIN_VARIANCE_RATIO = 4.0  # the factor by which regimes must reduce some sensor's row-to-row variance


def infer_regime_normalizer(telemetry: TelemetryMatrix, declared_indices: Sequence[int]) -> RegimeNormalizer:
    """Fit a normalizer on the columns `declared_indices` or, if that is empty, on inferred conditions."""
    rows = np.sort(draw_indices(len(telemetry.age), MAX_SAMPLED_ROWS, 1))
    return fit_regime_normalizer(
        telemetry.values, declared_indices or _infer_condition_indices(telemetry, rows)
    )


def _infer_condition_indices(telemetry: TelemetryMatrix, rows: np.ndarray) -> list[int]:
    """Return the columns that switch between discrete levels, and whose switches explain other sensors' jumps.

    A degradation signal changes slowly, so it is never selected: removing it leaves other sensors no smoother.
    """
    rows = rows[rows > telemetry.find_episode_starts(rows)][:: 1 + len(rows) // 10_000]
    values = replace_infinite_with_nan(telemetry.values[np.concatenate([rows - 1, rows])])
    levels_or_none = {index: _assign_discrete_levels(column) for index, column in enumerate(values.T)}
    levels = {index: level for index, level in levels_or_none.items() if level is not None}
    # Among columns that identify the same regimes, prefer the one with the least variance within its levels.
    candidates = sorted(
        levels, key=lambda index: _compute_residual_variance_fraction(values[:, index], levels[index])
    )
    selected: list[int] = []
    regime = np.zeros(len(values), np.int64)
    while candidates:
        step_variance = _compute_step_variance(values, regime)
        best, best_gain = None, 0.0
        for candidate in candidates:
            refined_regime = np.where(
                (regime < 0) | (levels[candidate] < 0), -1, regime * MAX_REGIME_COUNT + levels[candidate]
            )
            regime_count = len(np.unique(refined_regime[refined_regime >= 0]))
            if not 1 < regime_count <= min(MAX_REGIME_COUNT, len(rows) / MIN_ROWS_PER_REGIME):
                continue
            variance_ratio = step_variance / _compute_step_variance(values, refined_regime)
            variance_ratio[candidates] = 1  # one category always explains its complement
            gain = np.log(
                np.maximum(variance_ratio, 1)
            ).sum()  # a column that is constant within episodes gains nothing
            if variance_ratio.max() >= MIN_VARIANCE_RATIO and gain > 1.02 * best_gain:
                best, best_gain = (candidate, refined_regime), gain
        if best is None:
            break
        selected.append(best[0])
        regime = best[1]
    return selected


def _assign_discrete_levels(column: np.ndarray) -> np.ndarray | None:
    """Return each row's level (-1 if missing), or None unless the column switches between a few levels."""
    distinct = np.unique(column[np.isfinite(column)])
    if len(distinct) < 2 or np.isnan(column).mean() > 0.5:
        return None
    edges = distinct[1:][np.diff(distinct) > MIN_LEVEL_GAP * np.ptp(distinct)]
    level = np.where(np.isnan(column), -1, np.searchsorted(edges, column, side="right"))
    earlier, later = np.split(level, 2)
    level_fractions = np.bincount(level[level >= 0]) / (level >= 0).sum()
    if (
        len(level_fractions) > MAX_REGIME_COUNT
        or level_fractions.max() > MAX_LEVEL_FRACTION
        or (earlier == later).all()
    ):
        return None
    return (
        level
        if _compute_residual_variance_fraction(column, level) <= MAX_RESIDUAL_VARIANCE_FRACTION
        else None
    )


def _subtract_group_means(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    residuals = np.full(values.shape, np.nan)
    for label in np.unique(group[group >= 0]):
        group_values = values[group == label]
        residuals[group == label] = group_values - _compute_observed_mean(group_values)
    return residuals


def _compute_observed_mean(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)


def _compute_residual_variance_fraction(column: np.ndarray, level: np.ndarray) -> float:
    return float(_compute_observed_mean(_subtract_group_means(column, level) ** 2) / np.nanvar(column))


def _compute_step_variance(values: np.ndarray, regime: np.ndarray) -> np.ndarray:
    """Return each column's mean squared step within regimes. `values` holds rows, and then their successors."""
    earlier, later = np.split(_subtract_group_means(values, regime), 2)
    floor = 1e-16 * _compute_observed_mean(values**2) + np.finfo(float).tiny
    return _compute_observed_mean((later - earlier) ** 2) + floor
