"""Merging the rare levels of categorical features, by their frequencies in the training rows."""

import numpy as np
import pandas as pd

from harness.survival.dataset import RareLevelRule


def merge_rare_levels(features: pd.DataFrame, train_indices: np.ndarray, rule: RareLevelRule) -> pd.DataFrame:
    """Merge each unordered category's rare levels into the rarest level that is kept.

    This is the rule of mlr3pipelines' `collapsefactors`. Of equally frequent levels, the one that comes first in
    R's level order is kept first. A level that no training row has is merged like any other rare level.

    Parameters
    ----------
    features : DataFrame of shape (n_samples, n_features)
        Numeric and ordered columns are returned unchanged.
    train_indices : ndarray of int
        The rows in which levels are counted.
    rule : RareLevelRule
        Which levels are kept.

    Returns
    -------
    DataFrame of shape (n_samples, n_features)
    """
    merged = features.copy(deep=False)
    for name, values in features.select_dtypes("category").items():
        if values.cat.ordered:
            continue
        counts = values.iloc[train_indices].value_counts(sort=False)[_sort_levels(values.cat.categories)]
        counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
        kept_count = max(rule.min_level_count, (counts / counts.sum() >= rule.min_fraction).sum())
        if kept_count < len(counts):
            kept_levels = counts.index[:kept_count]
            merged[name] = values.where(values.isin(kept_levels) | values.isna(), kept_levels[-1])
    return merged


def _sort_levels(levels: pd.Index) -> pd.Index:
    """Order numeric labels by value, as R's `factor` does. Other labels keep their order."""
    numbers = pd.to_numeric(levels, errors="coerce")
    return levels if numbers.hasnans else levels[numbers.argsort()]
