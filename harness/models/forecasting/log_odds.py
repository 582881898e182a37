"""Conversions between survival curves and the log odds of failure, in which members are combined."""

import numpy as np

MAX_LOG_ODDS = 30.0


def compute_logistic(log_odds: np.ndarray) -> np.ndarray:
    """Return the probabilities of `log_odds`. SciPy's `expit` would slow the start of `predict`."""
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def convert_to_log_odds(survival: np.ndarray) -> np.ndarray:
    """Return the log odds of failure, within ±`MAX_LOG_ODDS`."""
    survival = np.clip(survival, 0, 1, dtype=np.float64)
    with np.errstate(divide="ignore"):
        return np.log((1 - survival) / survival).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)


def convert_to_survival(log_odds: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return valid survival curves from log odds of failure of shape (n_samples, n_times)."""
    return make_monotone(compute_logistic(-log_odds), times)


def make_monotone(survival: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return curves that are 1 at time 0 and never rise."""
    return np.minimum.accumulate(np.where(times == 0, 1, survival), axis=1)
