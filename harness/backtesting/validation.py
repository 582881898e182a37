"""Validation of a log's readings as it would have run at each forecast date.

Whether a reading is a fault can depend on later readings. So a history that may hold a fault is validated again as
far as each forecast saw it, and it is forecast from that copy if the result differs from that of the whole log.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from harness.fleet.fleet import Observations
from harness.fleet.sensor_faults import JUMP_DISTANCE, validate_readings
from harness.fleet.sensor_profiles import LogProfile, SensorProfile, find_repeats, find_runs

MAX_COPIED_CELL_COUNT = 8_000_000  # in one batch of copied histories


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for every element of each range of integers, the range's index and the element."""
    range_index = np.repeat(np.arange(len(starts)), lengths)
    return range_index, np.arange(len(range_index)) + (starts - lengths.cumsum() + lengths)[range_index]


def find_history_rows(episode: np.ndarray, last_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in `last_rows`, and the row, of every reading from a life's first to each of `last_rows`."""
    first_rows = episode.searchsorted(episode[last_rows])
    return expand_ranges(first_rows, last_rows - first_rows + 1)


def copy_histories(observations: Observations, last_rows: np.ndarray) -> Observations:
    """Return the readings up to each of `last_rows` as an episode of its own."""
    episode, rows = find_history_rows(observations.episode, last_rows)
    return Observations(
        episode, observations.age[rows], observations.features.iloc[rows].reset_index(drop=True)
    )


def iter_copy_batches(observations: Observations, last_rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield batches of indices into `last_rows` whose histories have about `MAX_COPIED_CELL_COUNT` cells."""
    lengths = last_rows - observations.episode.searchsorted(observations.episode[last_rows]) + 1
    batch = lengths.cumsum() * (observations.features.shape[1] + 2) // MAX_COPIED_CELL_COUNT
    yield from pd.Series(batch).groupby(batch).indices.values()


def find_faulty_histories(
    observations: Observations, validated: Observations, profile: LogProfile, last_rows: np.ndarray
) -> np.ndarray:
    """Find the forecasts that cannot be made from the validated whole log.

    Parameters
    ----------
    observations, validated : Observations
        The whole log, before and after `validate_readings`.
    profile : LogProfile
    last_rows : ndarray of int, of shape (n_forecasts,)
        The last reading of each forecast.

    Returns
    -------
    ndarray of bool, of shape (n_forecasts,)
        Whether the history up to that row has a recent fault, or other readings set aside than `validated` has.
    """
    episode = observations.episode
    first_suspect_row = np.full(episode[-1] + 1, len(episode))
    for name, column in observations.features.items():
        for rows in _iter_suspect_rows(column, profile.sensors[name], episode):
            np.minimum.at(first_suspect_row, episode[rows], rows)
    suspects = np.flatnonzero(last_rows >= first_suspect_row[episode[last_rows]])
    is_faulty = np.zeros(len(last_rows), bool)
    is_blank = validated.features.isna().to_numpy() if len(suspects) else np.empty(0, bool)
    for batch in iter_copy_batches(observations, last_rows[suspects]):
        indices = suspects[batch]
        copies, faults = validate_readings(copy_histories(observations, last_rows[indices]), profile)
        rows = find_history_rows(episode, last_rows[indices])[1]
        is_changed = (copies.features.isna().to_numpy() != is_blank[rows]).any(axis=1)
        is_faulty[indices[copies.episode[is_changed]]] = True
        is_faulty[indices[faults["life"][faults["is_recent"]]]] = True
    return is_faulty


def _iter_suspect_rows(column: pd.Series, sensor: SensorProfile, episode: np.ndarray) -> Iterator[np.ndarray]:
    """Yield rows such that `validate_readings` finds no fault in any history that ends before all of them."""
    is_blank = column.isna().to_numpy()
    if sensor.silent_row_count is not None:
        blanks = find_runs(np.flatnonzero(is_blank), episode)
        yield blanks.start[blanks.length >= sensor.silent_row_count]
    if column.dtype != np.float64:
        return
    present_rows = np.flatnonzero(~is_blank)
    values = column.to_numpy()[present_rows]
    low, high = sensor.valid_range or (-np.inf, np.inf)
    outside = np.flatnonzero((values < low) | (values > high))
    is_far = sensor.compute_distance(values[outside]) > JUMP_DISTANCE * sensor.range_width
    yield present_rows[outside[is_far | sensor.match_codes(values[outside])]]
    if sensor.frozen_repeat_count is not None:
        repeats = find_runs(find_repeats(values, episode[present_rows]), episode[present_rows])
        yield present_rows[repeats.start[repeats.length >= sensor.frozen_repeat_count]]
