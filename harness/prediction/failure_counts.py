"""The number of failures to expect in a fleet."""

from functools import cache
from statistics import NormalDist

import numpy as np

# Units whose log odds round to the same multiple of this are treated together, as one binomial.
LOG_ODDS_RESOLUTION = 0.05
MAX_LOG_ODDS = 24.0
MAX_LOG_ODDS_STD = 1.0
INTERVAL_LEVELS = (0.1, 0.9)
# The exact distribution is computed on this many counts around its mean, which is 6 standard deviations each way at
# `MAX_EXACT_VARIANCE`. With a greater variance it is close to normal.
WINDOW_SIZE, MAX_EXACT_VARIANCE = 256, 400
_LOG_ODDS = np.arange(-MAX_LOG_ODDS, MAX_LOG_ODDS + LOG_ODDS_RESOLUTION / 2, LOG_ODDS_RESOLUTION)
# Equally probable points of the standard normal distribution.
NORMAL_POINTS = np.array([NormalDist().inv_cdf((index + 0.5) / 48) for index in range(48)])


def estimate_failure_count(
    probability: np.ndarray, counts: np.ndarray, training_count: int
) -> tuple[float, int, int]:
    """Return the expected number of failures, and the ends of its 80% interval.

    Units fail independently, given the model. The model's own error shifts all their log odds together, by
    the standard error of a proportion among `training_count` lives like these.

    Parameters
    ----------
    probability : ndarray of shape (n_rows,)
        Each row's probability of failure.
    counts : ndarray of shape (n_rows,)
        The number of units that each row stands for, which may be a fraction.
    training_count : int
        The number of lives that the model was trained on.
    """
    variance = counts @ (probability * (1 - probability))
    log_odds_std = (
        min(MAX_LOG_ODDS_STD, np.sqrt(counts.sum() / (training_count * variance))) if variance else 0.0
    )
    clipped = probability.clip(1e-9, 1 - 1e-9)
    log_odds = np.log(clipped / (1 - clipped))
    bin_index = np.rint((log_odds + MAX_LOG_ODDS) / LOG_ODDS_RESOLUTION).astype(int)
    bin_counts = np.bincount(bin_index, counts)
    bins = np.flatnonzero(bin_counts)
    bin_log_odds = np.bincount(bin_index, counts * log_odds)[bins] / bin_counts[bins]
    # Sampling weights give fractions of units. Rounding the running total preserves the number of units.
    bin_counts = np.diff(np.rint(bin_counts.cumsum()), prepend=0)
    shifts = log_odds_std * NORMAL_POINTS[:, None]
    shifted = _expit(bin_log_odds + shifts)
    means, variances = shifted @ bin_counts[bins], (shifted * (1 - shifted)) @ bin_counts[bins]
    if variances.max() > MAX_EXACT_VARIANCE:
        points = means[:, None] + np.sqrt(variances)[:, None] * NORMAL_POINTS
        low, high = np.rint(np.quantile(points, INTERVAL_LEVELS)).clip(0, counts.sum())
    else:
        bin_shifts = np.rint(shifts[:, 0] / LOG_ODDS_RESOLUTION).astype(int)
        low, high = _compute_exact_interval(bins[0], bin_counts[bins[0] :], bin_shifts, means)
    return float(counts @ probability), int(low), int(high)


def _expit(log_odds: np.ndarray) -> np.ndarray:
    """Return the logistic function. Importing scipy.special would take longer than a small prediction."""
    return 1 / (1 + np.exp(-log_odds))


@cache
def _tabulate_log_spectra() -> np.ndarray:
    """Return the log of the Fourier transform of one unit's failure indicator, for each of `_LOG_ODDS`."""
    probability = _expit(_LOG_ODDS)[:, None]
    phases = np.exp(-2j * np.pi * np.fft.rfftfreq(WINDOW_SIZE))
    spectra = 1 - probability + probability * phases
    return np.log(abs(spectra)) + 1j * np.angle(spectra)  # several times as fast as the complex logarithm


def _compute_exact_interval(
    first_bin: int, bin_counts: np.ndarray, bin_shifts: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """Return `INTERVAL_LEVELS` of the count, mixed uniformly over `bin_shifts`, whose mean counts are `means`."""
    shifts, indices, weights = np.unique(bin_shifts, return_index=True, return_counts=True)
    table = _tabulate_log_spectra().view(float)
    log_spectra = np.array(
        [bin_counts @ table[start : start + len(bin_counts)] for start in first_bin + shifts]
    )
    # The inverse transform gives the probability of each count modulo WINDOW_SIZE.
    values = (means[indices].astype(int) - WINDOW_SIZE // 2).clip(0)[:, None] + np.arange(WINDOW_SIZE)
    masses = np.take_along_axis(np.fft.irfft(np.exp(log_spectra.view(complex))), values % WINDOW_SIZE, axis=1)
    cumulative = np.bincount(
        (values - values.min()).ravel(), (weights[:, None] * masses.clip(0)).ravel()
    ).cumsum()
    return values.min() + (cumulative / weights.sum()).searchsorted(INTERVAL_LEVELS)
