"""Student's t intervals, and the gain from tuning without selection bias."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy

CONFIDENCE = 0.95


def compute_margin(standard_error: Any, degrees_of_freedom: Any, confidence: float = CONFIDENCE) -> Any:
    """Return the half-width of a two-sided Student's t interval. The arguments may be arrays."""
    return scipy.special.stdtrit(degrees_of_freedom, (1 + confidence) / 2) * standard_error


def compute_standard_error(values: np.ndarray, fold_count: int | None = None) -> float:
    """Return the standard error of the mean of `values`.

    Parameters
    ----------
    values : ndarray of shape (n,)
        Independent values, or one for each fold of a repeated cross-validation.
    fold_count : int, optional
        The folds in one repeat. Training sets overlap, so the variance is then s^2 (1/n + 1/(fold_count - 1))
        (Nadeau and Bengio, 2003), which more repeats cannot shrink to 0.
    """
    overlap = 0 if fold_count is None else 1 / (fold_count - 1)
    return values.std(ddof=1) * np.sqrt(1 / len(values) + overlap)


def compute_mean_interval(values: np.ndarray, fold_count: int | None = None) -> tuple[float, float, float]:
    """Return the mean of `values` and the ends of its 95% interval. See `compute_standard_error`.

    With `fold_count` 1, every value comes from one test set, and both ends are NaN.
    """
    if fold_count == 1:
        return values.mean(), np.nan, np.nan
    margin = compute_margin(compute_standard_error(values, fold_count), len(values) - 1)
    return values.mean(), values.mean() - margin, values.mean() + margin


def estimate_nested_gains(
    outer_scores: pd.DataFrame, signs: Mapping[str, int], fold_counts: Mapping[str, int]
) -> pd.DataFrame:
    """Estimate the gain from tuning on outer folds, which the search never saw.

    Parameters
    ----------
    outer_scores : DataFrame
        A row for each `dataset`, `metric` and outer fold, with the `default` and `tuned` scores.
    signs : mapping of str to int
        For each metric, 1 if higher is better and -1 otherwise.
    fold_counts : mapping of str to int
        For each dataset, the outer folds in one repeat.

    Returns
    -------
    DataFrame
        A row for each dataset and metric: both mean scores, and the gain's `estimate`, `low` and `high`.
    """
    table, scored = [], outer_scores.dropna(subset=["default", "tuned"])
    for (dataset, metric), rows in scored.groupby(["dataset", "metric"], sort=False):
        gains = signs[metric] * (rows["tuned"] - rows["default"]).to_numpy()
        means = rows["default"].mean(), rows["tuned"].mean()
        table.append(
            (dataset, metric, *means, *compute_mean_interval(gains, fold_counts[dataset]), len(rows))
        )
    columns = ["dataset", "metric", "default", "tuned", "estimate", "low", "high", "outer_folds"]
    return pd.DataFrame(table, columns=columns)


def summarize_nested_gains(nested_gains: pd.DataFrame) -> pd.DataFrame:
    """Summarize each metric over datasets: the mean gain with its interval, the median, and how many gained."""
    by_metric = nested_gains.groupby("metric", sort=False)["estimate"] if len(nested_gains) else ()
    table = [
        (metric, len(gains), *compute_mean_interval(gains.to_numpy()), gains.median(), (gains > 0).sum())
        for metric, gains in by_metric
        if len(gains) > 1
    ]
    return pd.DataFrame(table, columns=["metric", "n", "estimate", "low", "high", "median", "gained"])
