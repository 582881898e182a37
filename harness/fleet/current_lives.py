"""Which rows of a table to forecast describe each unit's current life, and at which ages."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.fleet.causes import find_ended_rows, read_event_labels
from harness.fleet.layouts import RoleColumns
from harness.fleet.meters import correct_meters, reject_overlaid_histories
from harness.fleet.schema import TableSchema
from harness.fleet.sensor_profiles import compute_reading_interval
from harness.io.cells import MISSING_MARKERS, normalize_label
from harness.io.table import Table

# A log has stopped if it lags the fleet by this many long reading intervals, and this fraction of the oldest age.
STOPPED_INTERVAL_COUNT, STOPPED_AGE_FRACTION = 3, 0.005
LONG_INTERVAL_QUANTILE = 0.9
TIME_TOLERANCE = 1e-6  # the rounding error of a remembered date, in hours or days


class CurrentEpisodes(NamedTuple):
    """The latest life of each unit in a log."""

    rows: RoleColumns  # the rows of those lives alone, with their ages as times
    table_row: np.ndarray  # the table's row for each of `rows`
    is_reused: np.ndarray  # by unit: an earlier life had the same ID
    restart_age: np.ndarray  # by unit: the age just after the meter's last restart, or NaN


def read_statuses(table: Table, columns: TableSchema, training_labels: Collection[str]) -> np.ndarray:
    """Return a mask of the rows whose status ends a life.

    Parameters
    ----------
    table : Table
    columns : TableSchema
        The training options. `columns.event` is a column of `table`, or None.
    training_labels : collection of str
        The labels that the event column is known to have had in training.

    Raises
    ------
    InputError
        If a status did not occur in training.
    """
    if not columns.event:
        return np.zeros(len(table), bool)
    if columns.event_value or columns.running_value:
        labels = read_event_labels(table, columns.event)
        known = {*training_labels, *map(normalize_label, [*columns.event_value, *columns.running_value])}
        is_unknown = ~labels.isin([*known, *MISSING_MARKERS]) & ~table.mark_open_rows()
        if not columns.running_value and not training_labels and is_unknown.any():
            # Training had at most one other label, which meant running, and older models do not store it.
            is_unknown &= labels != labels[is_unknown].value_counts().idxmax()
        expected = ", ".join(f'"{name}"' for name in sorted(known)[:12])
        table.reject_invalid_rows(
            columns.event, is_unknown, f"is a status that training never had. Expected {expected}."
        )
    return find_ended_rows(table, columns) & ~table.mark_open_rows()


def find_replaced_lives(unit: np.ndarray, start: np.ndarray | None, has_failed: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that a later life of the same unit has replaced.

    Without `start`, only the order of a unit's running rows tells which life is the latest.
    """
    if start is None:
        start = np.where(has_failed, -1, np.arange(len(unit)))
    return start < _compute_unit_maximum(unit, start)


def select_current_lives(
    rows: RoleColumns,
    unit_names: np.ndarray,
    start: np.ndarray | None,
    dates: np.ndarray | None,
    first_dates: Mapping[str, float],
    failure_dates: Mapping[str, float],
) -> CurrentEpisodes:
    """Continue a log's restarted meters, and drop the rows of lives that a later one has replaced.

    Parameters
    ----------
    rows : RoleColumns
        The whole log. If `rows.is_calendar_time`, its times are dates.
    unit_names : ndarray of shape (n_units,)
    start : ndarray of shape (n_rows,) or None
        The values of the --start column, from which the times already count.
    dates : ndarray of shape (n_rows,) or None
        Dates that order the rows, if the times are meter readings.
    first_dates, failure_dates : mapping of str to float
        The dates of each training unit's first row and failure, if `rows.is_calendar_time`.

    Returns
    -------
    CurrentEpisodes

    Raises
    ------
    InputError
        If a meter restarts, and nothing orders the rows.
    """
    unit, time, has_failed = rows.unit, rows.time, rows.cause > 0
    is_restart, offset = np.zeros(len(unit), bool), np.zeros(len(unit))
    if rows.columns.time and not rows.is_calendar_time and start is None:
        offset, is_restart, _ = correct_meters(rows, dates)
        time = time + offset
        if dates is None:
            reject_overlaid_histories(rows._replace(time=time))
    failure_date = _get_unit_dates(failure_dates, unit_names)[unit]
    has_failed |= np.abs(time - failure_date) <= TIME_TOLERANCE
    is_replaced = np.zeros(len(unit), bool) if start is None else find_replaced_lives(unit, start, has_failed)
    time = np.where(is_replaced, -np.inf, time)
    # The previous life ended at the last failure that a running row follows.
    failure_time = np.fmax(
        np.where(has_failed, time, np.nan), np.where(failure_date < time, failure_date, np.nan)
    )
    previous_end = np.full(len(unit), -np.inf)
    if not np.isnan(failure_time).all():
        is_followed = failure_time < _compute_unit_maximum(unit, np.where(has_failed, -np.inf, time))
        previous_end = _compute_unit_maximum(unit, np.where(is_followed, failure_time, -np.inf))
    is_current, is_renewed = time > previous_end, previous_end > -np.inf
    origin = np.zeros(len(unit))
    if rows.is_calendar_time or is_renewed.any():
        first_time = -_compute_unit_maximum(unit, np.where(is_current, -time, -np.inf))
        if rows.is_calendar_time:
            origin = np.where(
                is_renewed, first_time, np.fmin(first_time, _get_unit_dates(first_dates, unit_names)[unit])
            )
        else:  # a meter that restarts with the new life gives its age, and any other counts on from the failure
            is_new_meter = is_restart & is_renewed & (time == first_time)
            origin = _compute_unit_maximum(unit, np.where(is_new_meter, offset, -np.inf))
            origin = np.where(origin > -np.inf, origin, np.where(is_renewed, previous_end, 0))
            is_restart &= ~is_new_meter
    age, is_reused = time - origin, np.bincount(unit, is_renewed | is_replaced) > 0
    restart_age = np.full(len(unit_names), np.nan)
    np.fmax.at(restart_age, unit[is_restart & is_current], age[is_restart & is_current])
    if has_failed.any():
        has_failed &= time == _compute_unit_maximum(unit, time)
    current_rows = np.flatnonzero(is_current)
    current = rows._replace(
        unit=unit[current_rows],
        time=age[current_rows],
        cause=has_failed[current_rows].astype(int),
        is_calendar_time=False,
    )
    return CurrentEpisodes(current, current_rows, is_reused, restart_age)


def compute_stopped_time(
    episode: np.ndarray, age: np.ndarray, date: np.ndarray, training_interval: float | None, max_age: float
) -> np.ndarray:
    """Return the time by which each life's log lags the fleet's, or 0 where that lag is ordinary.

    Parameters
    ----------
    episode, age, date : ndarray of shape (n_readings,)
        By life, and then by age. `date` may be in any unit of time.
    training_interval : float or None
        The usual time between readings in training, in the unit of `age`.
    max_age : float
        The greatest age in training.

    Returns
    -------
    ndarray of shape (n_lives,)
        In the unit of `age`, at the rate at which the fleet ages.
    """
    last_row = np.flatnonzero(np.diff(episode, append=-1))
    first_row = np.append(0, last_row[:-1] + 1)
    date_span = (date[last_row] - date[first_row]).sum()
    rate = (age[last_row] - age[first_row]).sum() / date_span if date_span > 0 else 1.0
    # In a large fleet, one mistyped date does not set the fleet's.
    fleet_date = np.sort(date[last_row])[-2 if len(last_row) > 10 else -1]
    lag = rate * (fleet_date - date[last_row])
    # Dates may be coarser than the readings.
    date_interval = compute_reading_interval(episode, date, LONG_INTERVAL_QUANTILE)
    interval = rate * date_interval if date_interval else training_interval or max_age / 50
    return np.where(lag > max(STOPPED_INTERVAL_COUNT * interval, STOPPED_AGE_FRACTION * max_age), lag, 0)


def _compute_unit_maximum(unit: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for each row, the maximum of `values` over its unit."""
    maximum = np.full(unit.max() + 1, -np.inf)
    np.maximum.at(maximum, unit, values.astype(float))
    return maximum[unit]


def _get_unit_dates(dates: Mapping[str, float], unit_names: np.ndarray) -> np.ndarray:
    return pd.Series(dates, dtype=float).reindex(unit_names).to_numpy()
