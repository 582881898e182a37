"""Detection of missing-value codes, implausible jumps, and frozen and silent sensors."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from harness.fleet.faults import NO_ROW, Fault, build_faults, concatenate_faults
from harness.fleet.fleet import Observations, mark_group_ends, mark_group_starts
from harness.fleet.sensor_profiles import LogProfile, Runs, SensorProfile, find_repeats, find_runs

# Distances from the valid range, in widths of that range.
JUMP_DISTANCE, UNCOMMON_CODE_DISTANCE = 1.0, 10.0
# A value is abrupt if one step covers this fraction of its distance from the valid range.
ABRUPT_FRACTION = 0.8
# A fault is recent until as many rows as it lasted, and at least this many, have followed it.
MIN_RECOVERY_ROW_COUNT = 5
MIN_OUTAGE_ROW_COUNT = 3  # of a silence that has ended


def validate_readings(observations: Observations, profile: LogProfile) -> tuple[Observations, pd.DataFrame]:
    """Set aside the readings that are not measurements, over each life's whole history.

    Parameters
    ----------
    observations : Observations
        A log, for training or for prediction. It is not modified.
    profile : LogProfile
        The valid behaviour of each column.

    Returns
    -------
    observations : Observations
        With NaN in place of missing-value codes and of the repeated values of frozen sensors.
    faults : DataFrame
        As from `build_faults`.
    """
    detector, validated = _FaultDetector(observations.episode, _find_event_rows(observations, profile)), {}
    faults: list[pd.DataFrame] = []
    for name, column in observations.features.items():
        sensor, is_blank = profile.sensors[name], column.isna().to_numpy()
        faults += detector.find_silences(name, is_blank, sensor)
        if column.dtype != np.float64:
            continue
        values = column.to_numpy()
        for detect in (detector.find_outliers, detector.find_frozen_runs):
            invalid_rows, new_faults = detect(name, values, sensor)
            faults += new_faults
            if len(invalid_rows):
                values = validated[name] = values.copy()
                values[invalid_rows] = np.nan
    if validated:
        observations = observations._replace(features=observations.features.assign(**validated))
    return observations, concatenate_faults(table for table in faults if len(table))


def _find_event_rows(observations: Observations, profile: LogProfile) -> np.ndarray:
    """Return the ascending indices of the rows that hold only events, where no reading was due."""
    features = observations.features
    rows = np.flatnonzero((features.filter(profile.event_count_columns) > 0).any(axis=1))
    sensor_names = [name for name, sensor in profile.sensors.items() if sensor.silent_row_count is not None]
    return rows[features.iloc[rows].filter(sensor_names).isna().all(axis=1).to_numpy(bool)]


class _FaultDetector:
    """Finds the faults of one column at a time. Methods that set readings aside also return their rows."""

    def __init__(self, episode: np.ndarray, event_rows: np.ndarray) -> None:
        self._episode, self._event_rows = episode, event_rows
        self._first_row, self._last_row = (
            np.flatnonzero(mark_group_starts(episode)),
            np.flatnonzero(mark_group_ends(episode)),
        )

    def find_silences(self, name: str, is_blank: np.ndarray, sensor: SensorProfile) -> Iterator[pd.DataFrame]:
        if sensor.silent_row_count is None or not is_blank.any():
            return
        runs = find_runs(np.flatnonzero(is_blank), self._episode)
        is_leading, is_trailing = self._is_leading(runs), self._is_trailing(runs)
        event_count = self._event_rows.searchsorted(runs.end, "right") - self._event_rows.searchsorted(
            runs.start
        )
        missed_count = runs.length - event_count
        is_silent = (missed_count >= sensor.silent_row_count) & (
            is_trailing | ((missed_count >= MIN_OUTAGE_ROW_COUNT) & ~is_leading)
        )
        if sensor.is_optional:
            is_silent &= ~is_leading
        yield self._build_faults(
            Fault.SILENT, runs.select(is_silent & self._is_recent(runs)), f' in "{name}"'
        )

    def find_outliers(
        self, name: str, values: np.ndarray, sensor: SensorProfile
    ) -> tuple[np.ndarray, list[pd.DataFrame]]:
        """Find codes and jumps. Values that leave the valid range gradually are degradation, and are neither."""
        low, high = sensor.valid_range or (-np.inf, np.inf)
        rows = np.flatnonzero((values < low) | (values > high))
        distance, is_code = sensor.compute_distance(values[rows]), sensor.match_codes(values[rows])
        is_far = is_code | (distance > JUMP_DISTANCE * sensor.range_width)
        rows, distance, is_code = rows[is_far], distance[is_far], is_code[is_far]
        if not len(rows):
            return rows, []
        is_extreme = distance > UNCOMMON_CODE_DISTANCE * sensor.range_width
        previous, following = self._get_neighbours(values, rows[is_code | is_extreme], rows)
        # A steep rise may pass through a common code, from a value that is itself extreme.
        previous = np.where(is_code, self._get_neighbours(values, rows[is_code], rows)[0], previous)
        is_abrupt = ~(np.abs(values[rows] - previous) < ABRUPT_FRACTION * distance)
        # Any extreme value is a code if the sensor is otherwise valid, and returns from it or sticks at it.
        is_repeated = pd.DataFrame({"life": self._episode[rows], "value": values[rows]}).duplicated(
            keep=False
        )
        is_uncommon_code = is_extreme & self._is_constant_run(values, rows)
        is_uncommon_code &= ~np.isnan(following) | (is_repeated.to_numpy() & ~np.isnan(previous))
        is_code = (is_code | is_uncommon_code) & is_abrupt
        codes = find_runs(rows[is_code], self._episode)
        jumps = find_runs(rows[~is_code], self._episode)
        starts_abruptly = is_abrupt[rows.searchsorted(jumps.start)] & ~self._is_leading(jumps)
        details = [f' {value:.10g} in "{name}"' for value in values[codes.start]]
        return rows[is_code], [
            self._build_faults(Fault.CODE, codes, details),
            self._build_faults(
                Fault.JUMP, jumps.select(starts_abruptly & self._is_recent(jumps)), f' in "{name}"'
            ),
        ]

    def find_frozen_runs(
        self, name: str, values: np.ndarray, sensor: SensorProfile
    ) -> tuple[np.ndarray, list[pd.DataFrame]]:
        """Find runs of one value, ignoring blanks. One that has ended must be twice as long as the limit."""
        limit, episode = sensor.frozen_repeat_count, self._episode
        if limit is None:
            return episode[:0], []
        present_rows = None
        if (is_blank := np.isnan(values)).any():
            present_rows = np.flatnonzero(~is_blank)
            values, episode = values[present_rows], episode[present_rows]
        repeats = find_repeats(values, episode)
        if not (repeats[limit - 1 :] - repeats[: max(len(repeats) - limit + 1, 0)] == limit - 1).any():
            return episode[:0], []
        runs = find_runs(repeats, episode)
        is_frozen = runs.length >= np.where(mark_group_ends(episode)[runs.end], limit, 2 * limit)
        rows, runs = repeats[np.repeat(is_frozen, runs.length)], runs.select(is_frozen)
        # The first value of the run may be the last measurement, or the first that is not one.
        starts = [runs.start, runs.start - 1]
        if present_rows is not None:
            rows, starts = present_rows[rows], [present_rows[start] for start in starts]
            runs = runs._replace(end=present_rows[runs.end])
        detail = f' in "{name}"'
        return rows, [self._build_faults(Fault.FROZEN, Runs(start, runs.end), detail) for start in starts]

    def _get_neighbours(
        self, values: np.ndarray, suspect_rows: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the life's nearest values before and after each of `rows`, skipping suspects. NaN if none."""
        is_usable = ~np.isnan(values)
        is_usable[suspect_rows] = False
        usable_rows = np.flatnonzero(is_usable)
        # The padding at the end also serves index -1.
        padded_values, padded_episode = (
            np.append(values[usable_rows], np.nan),
            np.append(self._episode[usable_rows], -1),
        )
        previous, following = (
            np.where(padded_episode[index] == self._episode[rows], padded_values[index], np.nan)
            for index in (usable_rows.searchsorted(rows) - 1, usable_rows.searchsorted(rows, "right"))
        )
        return previous, following

    def _is_constant_run(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each of `rows`, whether its run of consecutive `rows` holds a single value."""
        runs = find_runs(rows, self._episode)
        offsets = rows.searchsorted(runs.start)
        minimum, maximum = (extreme.reduceat(values[rows], offsets) for extreme in (np.minimum, np.maximum))
        return np.repeat(minimum == maximum, runs.length)

    def _is_leading(self, runs: Runs) -> np.ndarray:
        return runs.start == self._first_row[self._episode[runs.start]]

    def _is_trailing(self, runs: Runs) -> np.ndarray:
        return runs.end == self._last_row[self._episode[runs.end]]

    def _is_recent(self, runs: Runs) -> np.ndarray:
        later_row_count = self._last_row[self._episode[runs.end]] - runs.end
        return later_row_count < np.maximum(runs.length, MIN_RECOVERY_ROW_COUNT)

    def _build_faults(self, kind: Fault, runs: Runs, detail: str | list[str]) -> pd.DataFrame:
        origin = np.where(self._is_leading(runs), NO_ROW, runs.start - 1)
        return build_faults(kind, self._episode[runs.start], detail, self._is_recent(runs), origin)
