"""Stratified assignment of units to cross-validation folds."""

import numpy as np


def assign_stratified_group_folds(
    event: np.ndarray, unit: np.ndarray, fold_count: int, tie_breaker: np.ndarray
) -> np.ndarray:
    """Assign whole units to folds round-robin, in descending order of their event counts.

    Parameters
    ----------
    event : ndarray of bool, of shape (n_samples,)
        Whether each row has an event.
    unit : ndarray of int, of shape (n_samples,)
        Each row's unit index, from 0 to n_units - 1.
    fold_count : int
        The number of folds.
    tie_breaker : ndarray of shape (n_units,)
        Orders the units that have equal event counts, ascending.

    Returns
    -------
    ndarray of shape (n_samples,)
        Each row's fold index.
    """
    return np.argsort(np.lexsort((tie_breaker, -np.bincount(unit, event))))[unit] % fold_count
