"""Turnbull's (1976) nonparametric maximum likelihood estimate, for interval-censored failure times."""

from typing import NamedTuple

import numpy as np
import scipy

from harness.survival.kaplan_meier import KaplanMeier

MAX_ITERATIONS = 1000
MAX_STEP_HALVINGS = 8
# At the maximum, no interval's mass has a derivative of the mean log-likelihood above 1. This is the excess allowed.
CONVERGENCE_TOLERANCE = 1e-8
# An interval is dropped if its mass is below this fraction of the lightest sample's.
MIN_RELATIVE_MASS = 1e-6
# A step function follows the curve at the intervals' ends, and at this many times on a linear and on a log scale.
GRID_SIZE = 200
KERNEL_LEVELS = (np.arange(101) + 0.5) / 101  # the quantiles that stand for the smoothing kernel


class Turnbull(NamedTuple):
    """The intervals (left, right] that have probability mass. The data do not say where within one it lies.

    Attributes
    ----------
    left, right : ndarray of shape (n_intervals,)
        Ascending. They are equal at an exact failure time. The last `right` is infinite if some units outlast
        the data.
    mass : ndarray of shape (n_intervals,)
        Positive, with sum 1.
    """

    left: np.ndarray
    right: np.ndarray
    mass: np.ndarray

    @property
    def cumulative_mass(self) -> np.ndarray:
        """0, followed by the probability of failure by each of `right`."""
        return np.append(0, self.mass.cumsum())

    def evaluate_at(self, times: np.ndarray) -> np.ndarray:
        """Return S(t) at each of the finite `times`, with each interval's mass spread uniformly over it."""
        index = np.minimum(self.right.searchsorted(times), len(self.mass) - 1)
        left, right = self.left[index], self.right[index]
        fraction = np.where(
            times >= right, 1, np.maximum(times - left, 0) / np.where(right > left, right - left, np.inf)
        )
        return np.maximum(1 - self.cumulative_mass[index] - fraction * self.mass[index], 0)

    def locate_samples(
        self, time_lower: np.ndarray, time: np.ndarray, event: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop indices of the intervals in which each training sample may have failed."""
        is_exact = event & (time_lower == time)
        start = np.where(
            is_exact, self.right.searchsorted(time), self.right.searchsorted(time_lower, "right")
        )
        return start, np.where(event, self.right.searchsorted(time, "right"), len(self.mass))

    def build_step_curve(self, bandwidth: float = 0.0) -> KaplanMeier:
        """Return `evaluate_at` as a step function on a fine grid, whose counts are fractions of the fleet.

        Parameters
        ----------
        bandwidth : float, default 0
            The standard deviation of a Gaussian kernel that smooths the curve in log time.
        """
        ends = self.right[np.isfinite(self.right)]
        last_time = ends.max(initial=0)
        times = np.union1d(ends, np.linspace(0, last_time, GRID_SIZE))
        if last_time:
            times = np.union1d(times, np.geomspace(ends[ends > 0][0] / 10, last_time, GRID_SIZE))
        survival = self.evaluate_at(times)
        if bandwidth:
            shifted = times[:, None] * np.exp(bandwidth * scipy.special.ndtri(KERNEL_LEVELS))
            # Reflection at the last time keeps the survival there.
            is_beyond = shifted > last_time
            shifted[is_beyond] = last_time**2 / shifted[is_beyond]
            values = self.evaluate_at(shifted)
            survival = np.where(is_beyond, 2 * survival[-1] - values, values).mean(axis=1).clip(0)
        survival = np.minimum.accumulate(survival)
        is_step = -np.diff(survival, prepend=1) > 1e-14
        survival = np.append(1, survival[is_step])
        return KaplanMeier(times[is_step], -np.diff(survival), survival[:-1], survival)


def fit_turnbull(
    time_lower: np.ndarray, time: np.ndarray, event: np.ndarray, sample_weight: np.ndarray | None = None
) -> Turnbull:
    """Maximize the likelihood by alternating EM and iterative convex minorant steps (Wellner and Zhan, 1997).

    Parameters
    ----------
    time_lower, time : ndarray of shape (n_samples,)
        A failure lies in (`time_lower`, `time`], or at `time` if the two are equal.
    event : ndarray of bool, of shape (n_samples,)
        False if the sample was still running at `time`.
    sample_weight : ndarray of shape (n_samples,), optional
        Sampling weights.

    Returns
    -------
    Turnbull
    """
    upper = np.where(event, time, np.inf)
    values, ranks = np.unique([np.where(event, time_lower, time), upper], return_inverse=True)
    # Closed integer ranges, in which 2r is the value of rank r, and 2r + 1 is all between it and the next.
    first, last = 2 * ranks[0] + (ranks[0] < ranks[1]), 2 * ranks[1]
    # Only the innermost intervals, from a first end to the next last end, can have mass.
    firsts, lasts = np.unique(first), np.unique(last)
    lasts = lasts[lasts.searchsorted(firsts)]
    is_innermost = np.append(lasts[:-1] < lasts[1:], True)
    firsts, lasts = firsts[is_innermost], lasts[is_innermost]
    ranges, range_index = np.unique(
        firsts.searchsorted(first) * (len(lasts) + 1) + lasts.searchsorted(last, "right"), return_inverse=True
    )
    weight = np.bincount(range_index, sample_weight)
    weight = weight / weight.sum()
    mass = _maximize_likelihood(*np.divmod(ranges, len(lasts) + 1), weight, len(lasts))
    has_mass = mass > MIN_RELATIVE_MASS * weight.min()
    return Turnbull(
        values[firsts[has_mass] // 2], values[lasts[has_mass] // 2], mass[has_mass] / mass[has_mass].sum()
    )


def _maximize_likelihood(start: np.ndarray, stop: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` masses that maximize the sum of `weight * log(mass[start:stop].sum())`."""

    def sum_by_end(values: np.ndarray, start_sign: int) -> np.ndarray:
        return np.bincount(stop, values, count + 1) + start_sign * np.bincount(start, values, count + 1)

    cumulative = np.linspace(0, 1, count + 1)
    for _ in range(MAX_ITERATIONS):
        mass_gradient = -sum_by_end(weight / (cumulative[stop] - cumulative[start]), -1).cumsum()[:-1]
        if mass_gradient.max() <= 1 + CONVERGENCE_TOLERANCE:
            break
        cumulative = np.append(0, (np.diff(cumulative) * mass_gradient).cumsum())
        cumulative /= cumulative[-1]
        # A diagonal Newton step on the cumulative masses, projected on the non-decreasing sequences.
        probability = cumulative[stop] - cumulative[start]
        gradient, curvature = (
            sum_by_end(weight / probability, -1)[1:-1],
            sum_by_end(weight / probability**2, 1)[1:-1],
        )
        target = scipy.optimize.isotonic_regression(
            cumulative[1:-1] + gradient / curvature, weights=curvature
        ).x
        step = np.pad(target.clip(0, 1) - cumulative[1:-1], 1)
        for _ in range(MAX_STEP_HALVINGS):
            relative_change = (step[stop] - step[start]) / probability
            if relative_change.min() > 1e-9 - 1 and weight @ np.log1p(relative_change) > 0:
                cumulative = np.maximum.accumulate(cumulative + step)
                break
            step /= 2
    return np.diff(cumulative)
