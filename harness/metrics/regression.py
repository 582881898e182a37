"""Errors of predicted remaining useful lives (RUL). `truth` and `rul` both have shape (n_rows,)."""

import numpy as np


def compute_relative_errors(truth: np.ndarray, rul: np.ndarray) -> np.ndarray:
    """Compute UniFPE's abs(truth - rul) / (truth + 1), which is finite at 0 but depends on the unit of time."""
    return np.abs(truth - rul) / (truth + 1)


def mean_absolute_error(truth: np.ndarray, rul: np.ndarray) -> float:
    """Compute the mean absolute error (MAE)."""
    return float(np.abs(truth - rul).mean())


def mean_relative_error(truth: np.ndarray, rul: np.ndarray) -> float:
    """Compute the mean relative error (UniFPE's MAPE)."""
    return float(compute_relative_errors(truth, rul).mean())


def median_relative_error(truth: np.ndarray, rul: np.ndarray) -> float:
    """Compute the median relative error (UniFPE's MdAPE)."""
    return float(np.median(compute_relative_errors(truth, rul)))


def mean_squared_error(truth: np.ndarray, rul: np.ndarray) -> float:
    """Compute the mean squared error (MSE)."""
    return float(np.mean((truth - rul) ** 2))


def root_mean_squared_error(truth: np.ndarray, rul: np.ndarray) -> float:
    """Compute the root mean squared error (RMSE)."""
    return mean_squared_error(truth, rul) ** 0.5


def r2_score(truth: np.ndarray, rul: np.ndarray) -> float:
    """Compute the coefficient of determination (R2), which is NaN if `truth` is constant."""
    return 1 - mean_squared_error(truth, rul) / float(truth.var()) if truth.var() else np.nan


def phm08_score(truth: np.ndarray, rul: np.ndarray) -> float:
    """Compute the PHM 2008 challenge's score, in cycles: a sum of penalties that are steeper for late predictions."""
    error = rul - truth
    with np.errstate(over="ignore"):
        return float(np.expm1(np.where(error < 0, -error / 13, error / 10)).sum())
