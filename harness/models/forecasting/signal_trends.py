"""Extrapolating a degradation signal to a level, on a scale on which the fleet's signals are nearly linear.

Levels here are normalized: 0 is the fleet's initial level, 1 is the highest level that training covers, and the
threshold is above. Times are in units of the forecaster's time scale.
"""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import kernel

HALF_LIVES = np.array([0.01, 0.03, 0.09, 0.27, 3.0])
# The prior standard deviation of a unit's rate, and the lowest rate, as fractions of the fleet's rate.
RATE_PRIOR_STD, MIN_RATE = 0.7, 0.01
MAX_LEVEL = 1e6
# The edges of the intervals in which the transform has its own slope factor. Most readings are at low levels.
LEVEL_EDGES = np.linspace(0, 1, 11) ** 1.5
EXTRAPOLATION_FEATURE_COUNT = 2 * len(HALF_LIVES) + 9
LEVEL_FEATURE_INDEX = EXTRAPOLATION_FEATURE_COUNT - 3


class LevelTransform(NamedTuple):
    """A map of the levels under which the signals are linear in time: a shifted Box-Cox transform, refined piecewise.

    Attributes
    ----------
    shift, power : float
        The signal's rate is proportional to (level + shift)^power. A `power` of 0 is linear growth, 1 is exponential
        growth, and 1 - 1/k is the k-th power of the age.
    slope_factors : ndarray of shape (len(LEVEL_EDGES) - 1,)
        Positive multipliers of the Box-Cox slope between successive `LEVEL_EDGES`. The outer ones continue beyond.
    """

    shift: float
    power: float
    slope_factors: np.ndarray = np.ones(len(LEVEL_EDGES) - 1)

    def compute_slope(self, level: np.ndarray) -> np.ndarray:
        """Return the derivative of `apply`."""
        factor = self.slope_factors[LEVEL_EDGES[1:-1].searchsorted(level)]
        slope = (1 + level.clip(0, MAX_LEVEL) / self.shift) ** -self.power
        return factor * slope / self._compute_widths().sum()

    def apply(self, level: np.ndarray) -> np.ndarray:
        """Return the transformed levels. 0 and 1 map to themselves, and the map is linear below 0."""
        widths, interval = self._compute_widths(), LEVEL_EDGES[1:-1].searchsorted(level)
        remainder = self._apply_box_cox(level) - self._apply_box_cox(LEVEL_EDGES)[interval]
        return (
            (widths.cumsum() - widths)[interval] + self.slope_factors[interval] * remainder
        ) / widths.sum()

    def _compute_widths(self) -> np.ndarray:
        return self.slope_factors * np.diff(self._apply_box_cox(LEVEL_EDGES))

    def _apply_box_cox(self, level: np.ndarray) -> np.ndarray:
        exponent, log_ratio = (1 - self.power) or 1e-9, np.log1p(level.clip(0, MAX_LEVEL) / self.shift)
        return self.shift * np.expm1(exponent * log_ratio) / exponent + level.clip(-MAX_LEVEL, 0)


class SignalHistories(NamedTuple):
    """One signal. History i is its rows `start_rows[i]` to `rows[i]`, and `level` is NaN where missing."""

    age: np.ndarray
    level: np.ndarray
    start_rows: np.ndarray
    rows: np.ndarray

    def select_samples(self, indices: np.ndarray) -> SignalHistories:
        """Return the histories at `indices`."""
        return self._replace(start_rows=self.start_rows[indices], rows=self.rows[indices])


class Trends(NamedTuple):
    """Local linear fits to the transformed signal, at the end of each history.

    Attributes
    ----------
    level, rate, rate_error : ndarray of shape (n_samples, len(HALF_LIVES))
        The transformed level, its positive rate, and the standard error of that rate.
    last_level, age, duration, silence : ndarray of shape (n_samples,)
        The last reading, not transformed; the age; and the times since the first row and the last reading.
    """

    level: np.ndarray
    rate: np.ndarray
    rate_error: np.ndarray
    last_level: np.ndarray
    age: np.ndarray
    duration: np.ndarray
    silence: np.ndarray

    def select_samples(self, indices: np.ndarray) -> Trends:
        """Return the trends at `indices`."""
        return Trends._make(values[indices] for values in self)


class Extrapolator(NamedTuple):
    """Extrapolates each history's trend to a target level.

    Attributes
    ----------
    transform : LevelTransform
    fleet_rate : float
        The typical rate of the transformed signal, towards which an uncertain rate is shrunk.
    noise_std : float
        The noise of a reading, before the transform.
    reading_interval : float
        The typical time between readings.
    half_life_index : int
        The element of `HALF_LIVES` that extrapolated best in training.
    """

    transform: LevelTransform
    fleet_rate: float
    noise_std: float
    reading_interval: float
    half_life_index: int

    def fit_trends(self, histories: SignalHistories) -> Trends:
        """Fit an exponentially weighted regression on age to each history, for each half-life."""
        age, level, start_rows, rows = histories
        moments, last_rows = np.empty((4, len(rows), len(HALF_LIVES))), np.empty(len(rows), np.int64)
        _fill_moments(
            age,
            self.transform.apply(level),
            start_rows,
            rows,
            np.lexsort((rows, start_rows)),
            moments,
            last_rows,
        )
        mean, mean_age, age_variance, covariance = moments
        # A history with no reading gets the fleet's typical path, from level 0 at age 0.
        has_reading = last_rows >= 0
        last_level = np.where(has_reading, level[last_rows], 0)
        noise_variance = (self.noise_std * self.transform.compute_slope(last_level))[:, None] ** 2
        ridge = noise_variance / (RATE_PRIOR_STD * self.fleet_rate) ** 2
        rate = (covariance + ridge * self.fleet_rate) / (age_variance + ridge)
        rate_error = np.sqrt(noise_variance / (age_variance + ridge))
        return Trends(
            level=mean + rate * (age[rows, None] - mean_age),
            rate=_make_positive(rate, 0.5 * rate_error) + MIN_RATE * self.fleet_rate,
            rate_error=rate_error,
            last_level=last_level,
            age=age[rows].clip(0),
            duration=age[rows] - age[start_rows],
            silence=age[rows] - np.where(has_reading, age[last_rows], 0),
        )

    def compute_log_times(self, trends: Trends, target: np.ndarray) -> np.ndarray:
        """Return the log time until each trend reaches `target`, of shape (n_samples, len(HALF_LIVES))."""
        gap = self.transform.apply(target)[:, None] - trends.level
        noise_std = self.noise_std * self.transform.compute_slope(target)[:, None]
        # A crossing is seen at the next reading, on average half an interval later.
        return np.log(_make_positive(gap, 0.5 * noise_std) / trends.rate + self.reading_interval / 2)

    def compute_features(self, trends: Trends, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best extrapolation's log time, and features of shape (n_samples, EXTRAPOLATION_FEATURE_COUNT).

        Most features are ratios, which keep their meaning at levels that training did not reach.
        """
        log_times, index = self.compute_log_times(trends, target), self.half_life_index
        log_time, gap = log_times[:, index], np.maximum(target - trends.last_level, 0) + self.noise_std
        features = [
            log_times - log_time[:, None],
            np.log(trends.rate),
            log_time,
            log_time - np.log(trends.age + self.reading_interval),
            log_time - np.log(trends.duration + self.reading_interval),
            np.log(trends.rate_error[:, index] / trends.rate[:, index]),
            np.log(gap),
            np.log(gap / (np.maximum(trends.last_level, 0) + 0.05)),
            trends.last_level,
            target,
            trends.age,
        ]
        return log_time, np.column_stack(features)


def _make_positive(values: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return a smooth version of max(values, 0), which is `scale` at 0."""
    return (values + np.hypot(values, 2 * scale)) / 2


@kernel
def _fill_moments(
    age: np.ndarray,
    values: np.ndarray,
    start_rows: np.ndarray,
    rows: np.ndarray,
    order: np.ndarray,
    moments: np.ndarray,
    last_rows: np.ndarray,
) -> None:
    """Write each history's weighted mean value, mean age and centred sums, and its last row with a value, or -1.

    `order` sorts the histories by start row and last row, so that those with one start share a pass.
    """
    state, weight = np.zeros((4, len(HALF_LIVES))), np.zeros(len(HALF_LIVES))
    start_row = row = last_row = -1
    for sample in order:
        if start_rows[sample] != start_row:
            start_row = row = start_rows[sample]
            last_row = -1
            state[:] = 0
            weight[:] = 0
        while row <= rows[sample]:
            if not np.isnan(values[row]):
                step = age[row] - age[last_row] if last_row >= 0 else 0.0
                for index in range(len(HALF_LIVES)):
                    decay = np.exp2(-step / HALF_LIVES[index])
                    weight[index] = weight[index] * decay + 1
                    fraction = 1 / weight[index]
                    value_deviation, age_deviation = values[row] - state[0, index], age[row] - state[1, index]
                    state[0, index] += fraction * value_deviation
                    state[1, index] += fraction * age_deviation
                    state[2, index] = state[2, index] * decay + (1 - fraction) * age_deviation**2
                    state[3, index] = (
                        state[3, index] * decay + (1 - fraction) * age_deviation * value_deviation
                    )
                last_row = row
            row += 1
        for moment in range(4):
            for index in range(len(HALF_LIVES)):
                moments[moment, sample, index] = state[moment, index]
        last_rows[sample] = last_row
