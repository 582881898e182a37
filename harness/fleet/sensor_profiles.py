"""Statistics of a training log, against which the readings of any log are validated.

The field names of `SensorProfile` and `LogProfile` are keys in a saved model.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from harness.fleet.fleet import Observations, mark_group_ends, mark_group_starts

_NINES = [10.0**digits - fraction for digits in range(2, 11) for fraction in (1, 0.1, 0.01)]
_INTEGER_LIMITS = [2.0**bits - offset for bits in (7, 8, 15, 16, 31, 32, 63, 64) for offset in (0, 1)]
# Values that loggers write for a missing reading. One counts as a code only far from the sensor's range.
COMMON_CODES = np.unique(
    [0.0, -1.0, -9.0, -999.25, *_NINES, *np.negative(_NINES), *_INTEGER_LIMITS, *np.negative(_INTEGER_LIMITS)]
)
CODE_DISTANCE = 3.0  # from the valid range, in widths of that range
OUTLIER_DISTANCE = 20.0  # from the central 98% of the distinct values, in widths of that range
MIN_CONTINUOUS_VALUE_COUNT = 20
MAX_ZERO_CODE_FRACTION = 0.05  # more frequent zeros are a state, such as idling
FROZEN_FALSE_ALARM_RATE = 1e-6  # for each sensor of each unit
MIN_FROZEN_REPEAT_COUNT = 4  # for a sensor whose resolution lets values repeat
SILENT_FALSE_ALARM_RATE = 0.005  # for each unit
MIN_OPTIONAL_FRACTION = 0.1  # of the lives, without any reading of the sensor
INITIAL_AGE_QUANTILE = 0.2
MAX_SAMPLE_ROW_COUNT = 200_000


class SensorProfile(BaseModel, frozen=True):
    """The valid behaviour of one column. A field that is None disables its check."""

    valid_range: tuple[float, float] | None = None
    # How far outside `valid_range` a code of 0 or less must be. None for a column with few distinct values.
    near_code_margin: float | None = None
    frozen_repeat_count: int | None = None  # the fewest repeats of one value that mean a frozen sensor
    silent_row_count: int | None = None  # the fewest consecutive blanks that mean a silent sensor
    is_optional: bool = False  # some units do not have the sensor
    initial_range: tuple[float, float] | None = None  # of the lives' means up to `LogProfile.initial_age`

    @property
    def range_width(self) -> float:
        """The scale of distances from `valid_range`. A discrete column's is at least its magnitude."""
        low, high = self.valid_range or (0.0, 0.0)
        return high - low if self.near_code_margin is not None else max(high - low, -low, high, 1.0)

    def compute_distance(self, values: np.ndarray) -> np.ndarray:
        """Return how far each value lies outside `valid_range`, or 0."""
        return np.abs(values - values.clip(*(self.valid_range or (-np.inf, np.inf))))

    def match_codes(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the values that are in `COMMON_CODES` and far from `valid_range`."""
        margin = np.full(len(values), CODE_DISTANCE * self.range_width)
        if self.valid_range and self.near_code_margin is not None:
            margin[values <= 0] = self.near_code_margin
            margin[(values < 0) & (self.valid_range[0] >= 0)] = 0
        return _match_common_codes(values) & (self.compute_distance(values) > margin)


class LogProfile(BaseModel, frozen=True):
    """The valid behaviour of a log."""

    sensors: dict[str, SensorProfile]
    initial_age: float | None = None
    reading_interval: float | None = None  # the median time between a life's consecutive rows
    event_count_columns: tuple[str, ...] = ()  # from a fleet file, whose events add rows without readings


class Runs(NamedTuple):
    """Maximal runs of consecutive rows within lives. `end` is inclusive."""

    start: np.ndarray
    end: np.ndarray

    @property
    def length(self) -> np.ndarray:
        """The number of rows in each run."""
        return self.end - self.start + 1

    def select(self, mask: np.ndarray) -> Runs:
        """Return the runs where `mask` is true."""
        return Runs(self.start[mask], self.end[mask])


def find_runs(rows: np.ndarray, episode: np.ndarray) -> Runs:
    """Group the ascending row indices `rows` into runs that do not cross a boundary of `episode`."""
    if not len(rows):
        return Runs(rows, rows)
    is_break = (np.diff(rows) != 1) | (np.diff(episode[rows]) != 0)
    return Runs(rows[np.append(True, is_break)], rows[np.append(is_break, True)])


def find_repeats(values: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Return the indices of the values that equal the previous value of the same life."""
    rows = np.flatnonzero(values[1:] == values[:-1]) + 1
    return rows[episode[rows] == episode[rows - 1]]


def compute_life_means(values: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Return the mean of the non-missing values of each life that has any."""
    is_present = ~np.isnan(values)
    counts = np.bincount(episode[is_present])
    return np.bincount(episode[is_present], values[is_present])[counts > 0] / counts[counts > 0]


def compute_reading_interval(episode: np.ndarray, time: np.ndarray, quantile: float = 0.5) -> float | None:
    """Return a quantile of the time between consecutive rows of a life, or None if no life has two times."""
    steps = np.diff(time[:MAX_SAMPLE_ROW_COUNT])[~mark_group_starts(episode[:MAX_SAMPLE_ROW_COUNT])[1:]]
    return float(np.quantile(steps[steps > 0], quantile)) if (steps > 0).any() else None


def learn_log_profile(
    observations: Observations, trusted_columns: Collection[str] = (), sensors: Collection[str] | None = None
) -> LogProfile:
    """Learn the valid behaviour of each column from a training log, which may itself have faults.

    Parameters
    ----------
    observations : Observations
        The training log.
    trusted_columns : collection of str
        Columns in which every training value is valid.
    sensors : collection of str, optional
        The columns that are measurements. Any other is never checked. By default, all are.

    Returns
    -------
    LogProfile
    """
    episode, age = observations.episode[:MAX_SAMPLE_ROW_COUNT], observations.age[:MAX_SAMPLE_ROW_COUNT]
    initial_age = float(np.quantile(age, INITIAL_AGE_QUANTILE))
    profiles = dict.fromkeys(observations.features, SensorProfile())
    for name, column in observations.features.items():
        if sensors is not None and name not in sensors:
            continue
        fields = _learn_run_limits(
            column[: len(episode)], episode, observations.features.shape[1], is_training=True
        )
        if column.dtype == np.float64:
            values, is_initial = column.to_numpy(), age <= initial_age
            fields |= _learn_range(values, values[:0])
            fields |= _learn_initial_range(values[: len(episode)][is_initial], episode[is_initial])
            if name in trusted_columns and "valid_range" in fields:
                fields |= {"valid_range": (column.min(), column.max()), "frozen_repeat_count": None}
        profiles[name] = SensorProfile(**fields)
    interval = compute_reading_interval(episode, age)
    return LogProfile(sensors=profiles, initial_age=initial_age, reading_interval=interval)


def estimate_log_profile(
    observations: Observations, training_ranges: Mapping[str, tuple[float, ...]]
) -> LogProfile:
    """Estimate the profile of a model that stores none, from the log to forecast.

    Parameters
    ----------
    observations : Observations
        The log to forecast. The runs with which its lives end may be faults, and are ignored.
    training_ranges : mapping of str to tuple of float
        Each column's minimum and maximum in training, or an empty tuple.

    Returns
    -------
    LogProfile
    """
    episode, sensors = observations.episode[:MAX_SAMPLE_ROW_COUNT], {}
    for name, column in observations.features[: len(episode)].items():
        fields = _learn_run_limits(column, episode, observations.features.shape[1], is_training=False)
        if limits := training_ranges[name]:
            fields |= _learn_range(column.to_numpy(), np.array(limits))
        sensors[name] = SensorProfile(**fields)
    return LogProfile(sensors=sensors)


def _match_common_codes(values: np.ndarray) -> np.ndarray:
    """Match to single precision, in which many loggers store. Values from 1e30 are floating-point limits."""
    rounded = values.clip(-1e30, 1e30).astype(np.float32)
    codes = COMMON_CODES.astype(np.float32)
    return (codes.take(codes.searchsorted(rounded), mode="clip") == rounded) | (np.abs(values) >= 1e30)


def _compute_sorted_quantile(sorted_values: np.ndarray, level: float) -> float:
    """Return `np.quantile(sorted_values, level)` in constant time."""
    index, fraction = divmod(level * (len(sorted_values) - 1), 1)
    return np.quantile(sorted_values[int(index) : int(index) + 2], fraction)


def _learn_range(values: np.ndarray, training_limits: np.ndarray) -> dict:
    """Return `valid_range` and `near_code_margin`, without codes and extreme outliers.

    With `training_limits`, `values` are not from training, and only those within the limits count.
    """
    values = values[~np.isnan(values)]
    is_zero_valid = bool(np.count_nonzero(values == 0) >= max(MAX_ZERO_CODE_FRACTION * len(values), 1))
    if len(training_limits):
        values = values[(values >= training_limits[0]) & (values <= training_limits[1])]
        values, is_zero_valid = np.append(values, training_limits), 0 in training_limits
    values = np.sort(values)
    distinct = values[mark_group_starts(values)]
    is_common_code = _match_common_codes(distinct)
    codes, valid = distinct[is_common_code], distinct[~is_common_code]
    margin = None
    if len(valid) >= MIN_CONTINUOUS_VALUE_COUNT:
        trimmed_count = max(2, len(valid) // 100)
        low, high = valid[trimmed_count], valid[-1 - trimmed_count]
        valid = valid[np.abs(valid - valid.clip(low, high)) <= OUTLIER_DISTANCE * (high - low)]
        inliers = values[values.searchsorted(valid[0]) : values.searchsorted(valid[-1], "right")]
        lower_tail = _compute_sorted_quantile(inliers, 0.05) - valid[0]
        margin = float(np.clip(lower_tail, 0.1 * np.ptp(valid), np.ptp(valid)))
    else:  # in a discrete column, 0 and -1 are levels
        valid = np.union1d(valid, codes[np.abs(codes) <= 1])
        valid = valid if len(valid) > 1 else np.union1d(valid, codes[codes > -999])
    if not len(valid):
        return {}
    profile = SensorProfile(valid_range=(valid[0], valid[-1]), near_code_margin=margin)
    valid = np.append(valid, codes[~profile.match_codes(codes) | ((codes == 0) & is_zero_valid)])
    return {"valid_range": (valid.min(), valid.max()), "near_code_margin": margin}


def _learn_initial_range(values: np.ndarray, episode: np.ndarray) -> dict:
    """Return `initial_range`: the central 90% of the lives' means, widened by half on each side."""
    means = compute_life_means(values, episode)
    if len(means) < 5:
        return {}
    low, high = np.quantile(means, 0.05, method="lower"), np.quantile(means, 0.95, method="higher")
    margin = max((high - low) / 2, 0.02 * max(-low, high))
    return {"initial_range": (low - margin, high + margin)}


def _learn_run_limits(column: pd.Series, episode: np.ndarray, column_count: int, is_training: bool) -> dict:
    """Return the lengths from which runs of blanks and of repeated values are faults."""
    is_blank, episode_count = column.isna().to_numpy(), int(episode[-1]) + 1
    blanks = find_runs(np.flatnonzero(is_blank), episode)
    is_leading, is_trailing = mark_group_starts(episode)[blanks.start], mark_group_ends(episode)[blanks.end]
    # Each reading follows a gap, which is usually empty. An outage is one gap, and so barely counts.
    limit = 1
    if not is_trailing.all():
        gaps = np.zeros(max(int((~is_blank).sum()), 1))
        gaps[: np.count_nonzero(~is_trailing)] = blanks.length[~is_trailing]
        limit += int(np.quantile(gaps, 1 - SILENT_FALSE_ALARM_RATE / column_count, method="lower"))
    absent_count = np.count_nonzero(is_leading & is_trailing)
    stopped_count = np.count_nonzero(is_trailing & ~is_leading & (blanks.length >= limit))
    fields: dict = {
        "silent_row_count": None if is_training and stopped_count > episode_count / 2 else limit,
        "is_optional": bool(is_training and absent_count >= max(MIN_OPTIONAL_FRACTION * episode_count, 2)),
    }
    if column.dtype == np.float64 and not is_blank.all():
        present = ~is_blank if len(blanks.start) else slice(None)
        fields["frozen_repeat_count"] = _learn_repeat_limit(
            column.to_numpy()[present], episode[present], is_training
        )
    return fields


def _learn_repeat_limit(values: np.ndarray, episode: np.ndarray, is_training: bool) -> int | None:
    """Return a repeat count that is improbable by chance, and twice the longest run of nine lives in ten."""
    repeats, is_last = find_runs(find_repeats(values, episode), episode), mark_group_ends(episode)
    is_trailing = is_last[repeats.end]
    step_count = len(values) - np.count_nonzero(is_last) - repeats.length[is_trailing].sum()
    # Without training runs to compare with, a discrete column's last run proves nothing.
    evidence_count = step_count if is_training else min(step_count, len(np.unique(values)))
    if evidence_count < MIN_CONTINUOUS_VALUE_COUNT:
        return None
    repeat_probability = (repeats.length[~is_trailing].sum() + 1) / (step_count + 2)
    reference_runs = repeats if is_training else repeats.select(~is_trailing)
    longest = np.zeros(episode[-1] + 1)
    np.maximum.at(longest, episode[reference_runs.start], reference_runs.length)
    random_run_limit = math.log(FROZEN_FALSE_ALARM_RATE) / math.log(repeat_probability)
    minimum = MIN_FROZEN_REPEAT_COUNT if len(reference_runs.start) else 2
    limit = math.ceil(
        max(minimum, random_run_limit, 2 * np.quantile(longest[episode[is_last]], 0.9, method="lower"))
    )
    # A column that often keeps one value to the end of a life is an attribute, a set point or a counter.
    is_settled = np.count_nonzero(repeats.length[is_trailing] >= limit / 2) > np.count_nonzero(is_last) / 2
    return None if is_settled and (is_training or repeat_probability > 0.5) else limit
