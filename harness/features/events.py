"""Finding the columns of a log that record events, such as alarms, and summarizing each event type's history."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import kernel
from harness.features.history import TelemetryMatrix
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

# The lengths of the counting windows, in units of the time scale.
WINDOW_LENGTHS = np.array([0.01, 0.04, 0.15])
# The time since an event that the history does not contain. It is finite in single precision.
NO_EVENT = 1e30
MIN_IDLE_FRACTION = 0.8  # of the rows of an event column
MAX_CODE_COUNT = 30  # a column with more distinct values is a measurement
MIN_CODE_FRACTION = 0.03  # of a column's events, for a code to be an event type by itself
MIN_TIMER_STEP_FRACTION = 0.5


class EventTypes(NamedTuple):
    """The event types of a log. Each field has shape (n_types,).

    Attributes
    ----------
    column : ndarray of int
        The encoded column that records the type.
    value : ndarray
    is_code : ndarray of int
        If 1, a row has the event where the column equals `value`. If 0, where it has any other finite value.
    """

    column: np.ndarray
    value: np.ndarray
    is_code: np.ndarray

    def iter_masks(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield, for each type, a mask of the rows of `values` that have the event."""
        for column, value, is_code in zip(*self, strict=True):
            is_equal = values[:, column] == values.dtype.type(value)
            yield is_equal if is_code else ~is_equal & np.isfinite(values[:, column])

    @staticmethod
    def from_arrays(arrays: Arrays, column_count: int) -> EventTypes:
        """Validate and rebuild the arrays of `_asdict`."""
        column = get_column_indices(arrays, "column", column_count)
        return EventTypes(
            column, *(get_validated_array(arrays, name, len(column)) for name in ("value", "is_code"))
        )


class EventFeatures(NamedTuple):
    """A summary of each event type in each history.

    Attributes
    ----------
    elapsed : ndarray of shape (n_histories, n_types)
        The time since the last event, or `NO_EVENT`.
    counts : ndarray of shape (n_histories, n_types, len(WINDOW_LENGTHS))
        The number of rows with the event in each window, which ends at the history's last row and includes it.
    """

    elapsed: np.ndarray
    counts: np.ndarray


class ColumnKinds(NamedTuple):
    """How the columns of a log change within an episode. A column of no kind is constant in each episode.

    Attributes
    ----------
    sensors : ndarray of int
        The measurements.
    timers : ndarray of int
        The columns that advance with the age, such as the time since a machine's last alarm.
    events : EventTypes
        From the columns that are blank or have one value in most rows.
    """

    sensors: np.ndarray
    timers: np.ndarray
    events: EventTypes

    @property
    def varying_columns(self) -> np.ndarray:
        """The columns of any kind."""
        return np.unique(np.concatenate([self.sensors, self.timers, self.events.column]))


def get_column_indices(arrays: Arrays, name: str, column_count: int) -> np.ndarray:
    """Return the stored array `name`. Raises ValueError unless it holds integers in [0, column_count)."""
    indices = get_validated_array(arrays, name, None)
    if indices.dtype.kind == "f" or ((indices < 0) | (indices >= column_count)).any():
        raise make_corrupt_model_error(name, f"must be indices below column_count={column_count}")
    return indices


def infer_column_kinds(telemetry: TelemetryMatrix, rows: np.ndarray) -> ColumnKinds:
    """Classify the columns from their values alone. Outcomes are not used.

    Parameters
    ----------
    telemetry : TelemetryMatrix
        Encoded readings in their original units.
    rows : ndarray of int
        A sample of the rows. Each is compared with its predecessor in the episode.

    Returns
    -------
    ColumnKinds
    """
    rows = rows[rows > telemetry.find_episode_starts(rows)]
    age_step = telemetry.age[rows] - telemetry.age[rows - 1]
    sensors, timers, events = [], [], []
    for index, column in enumerate(telemetry.values.T):
        current, previous = column[rows], column[rows - 1]
        if np.array_equal(current, previous, equal_nan=True):
            continue
        with np.errstate(invalid="ignore"):
            is_timer_step = np.abs(current - previous - age_step) < 0.01 * age_step
        if is_timer_step.mean() >= MIN_TIMER_STEP_FRACTION:
            timers.append(index)
            continue
        values, counts = np.unique(np.where(np.isfinite(current), current, NO_EVENT), return_counts=True)
        is_idle = np.arange(len(counts)) == counts.argmax()
        is_event_column = counts.max() >= MIN_IDLE_FRACTION * len(rows)
        if is_event_column:
            events.append((index, values[is_idle].item(), 0))
            is_code = ~is_idle & (values < NO_EVENT / 2)
            is_code &= counts >= MIN_CODE_FRACTION * counts[is_code].sum()
            if is_code.sum() > 1 and len(values) <= MAX_CODE_COUNT:
                events += [(index, code, 1) for code in values[is_code].tolist()]
        if not is_event_column or len(values) > MAX_CODE_COUNT:
            sensors.append(index)
    column, value, is_code = np.reshape(events, (-1, 3)).T
    return ColumnKinds(
        np.array(sensors, int),
        np.array(timers, int),
        EventTypes(column.astype(int), value, is_code.astype(int)),
    )


def mark_recent_events(telemetry: TelemetryMatrix, kinds: ColumnKinds, window: float) -> np.ndarray:
    """Return a mask of the rows that follow an event of any type, or a timer's reset, by at most `window`."""
    is_event = np.zeros(len(telemetry.age), bool)
    for mask in kinds.events.iter_masks(telemetry.values):
        is_event |= mask
    last_row = np.maximum.accumulate(np.arange(len(is_event)) * is_event)
    is_recent = is_event[last_row] & (telemetry.episode[last_row] == telemetry.episode)
    is_recent &= telemetry.age - telemetry.age[last_row] <= window
    for column in kinds.timers:
        is_recent |= telemetry.values[:, column] <= window
    return is_recent


def compute_event_features(
    telemetry: TelemetryMatrix, types: EventTypes, start_rows: np.ndarray, rows: np.ndarray, time_scale: float
) -> EventFeatures:
    """Summarize the events from each of `start_rows` to the corresponding one of `rows`.

    Parameters
    ----------
    telemetry : TelemetryMatrix
        Encoded readings in their original units.
    types : EventTypes
    start_rows, rows : ndarray of int, of shape (n_histories,)
        The first and the last row of each history, within one episode.
    time_scale : float
        The unit of `WINDOW_LENGTHS`.

    Returns
    -------
    EventFeatures
    """
    elapsed = np.full((len(rows), len(types.column)), NO_EVENT)
    counts = np.zeros((*elapsed.shape, len(WINDOW_LENGTHS)), np.float32)
    age = telemetry.age[rows].astype(np.float64)
    first_row, stop_row = start_rows.min(initial=len(telemetry.age)), rows.max(initial=-1) + 1
    for index, is_event in enumerate(types.iter_masks(telemetry.values[first_row:stop_row])):
        event_rows = first_row + np.flatnonzero(is_event)
        event_age = telemetry.age[event_rows].astype(np.float64)
        starts, stops = event_rows.searchsorted(start_rows), event_rows.searchsorted(rows, "right")
        has_event = stops > starts
        elapsed[has_event, index] = age[has_event] - event_age[stops[has_event] - 1]
        counts[:, index] = _count_later_events(
            event_age, starts, stops, age[:, None] - time_scale * WINDOW_LENGTHS
        )
    return EventFeatures(elapsed, counts)


@kernel
def _count_later_events(
    event_age: np.ndarray, starts: np.ndarray, stops: np.ndarray, window_starts: np.ndarray
) -> np.ndarray:
    """Return how many of the ascending `event_age[starts[i]:stops[i]]` exceed each of `window_starts[i]`."""
    counts = np.empty(window_starts.shape, np.float32)
    for history in range(len(starts)):
        for window in range(window_starts.shape[1]):
            low, high = starts[history], stops[history]
            while low < high:
                middle = (low + high) // 2
                if event_age[middle] > window_starts[history, window]:
                    high = middle
                else:
                    low = middle + 1
            counts[history, window] = stops[history] - low
    return counts
