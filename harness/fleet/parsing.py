"""The parser from a table to episodes and observations, for training and prediction alike.

Its stages are `parse_role_columns`, `layouts.assign_episodes` and `build_episodes`. Between them, training infers
the layout and checks for undeclared roles, and prediction selects each unit's current episode.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.ages import HOURS_PER_TIME_UNIT, Ages, read_ages
from harness.fleet.causes import EventCauses
from harness.fleet.fleet import Episodes, Observations, mark_group_ends, mark_group_starts, reorder_rows
from harness.fleet.layouts import EpisodeAssignment, RoleColumns
from harness.fleet.schema import Layout, TableSchema
from harness.io.cells import read_finite_numbers, read_label_codes
from harness.io.table import Table
from harness.io.times import convert_to_timestamps

MAX_EPISODE_COUNT = 5_000_000


class ParsedRows(NamedTuple):
    """The result of `parse_role_columns`."""

    rows: RoleColumns
    unit_names: np.ndarray  # normalised and sorted; empty without a unit column
    ages: Ages
    causes: EventCauses


def parse_role_columns(
    table: Table, columns: TableSchema, parse_causes: Callable[[Ages], EventCauses]
) -> ParsedRows:
    """Parse the columns that have a role.

    Parameters
    ----------
    table : Table
    columns : TableSchema
        The column options, with names as `table` spells them.
    parse_causes : callable
        Returns each row's cause. Training infers the event coding, and prediction applies that of training.

    Returns
    -------
    ParsedRows

    Raises
    ------
    InputError
        If a cell of one of those columns is invalid.
    """
    unit_names, unit = read_units(table, columns.unit)
    ages, remaining_time = _read_time_columns(table, columns, unit)
    causes = parse_causes(ages)
    frequency = read_counts(table, columns.count) if columns.count else None
    rows = RoleColumns(
        table,
        columns,
        unit,
        ages.time,
        causes.codes,
        ages.entry,
        remaining_time,
        frequency,
        ages.is_calendar_time,
    )
    return ParsedRows(rows, unit_names, ages, causes)


def read_units(table: Table, column: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unit names, and each row's index into them. Without `column`, each row is a unit."""
    if column is None:
        return np.empty(0, object), np.arange(len(table))
    codes, names = read_label_codes(table, column)
    table.reject_invalid_rows(column, (names == "")[codes], "names no unit. Fill it in, or remove that row.")
    return names.to_numpy(object), codes


def read_counts(table: Table, column: str) -> np.ndarray:
    """Return the number of lives that each row represents."""
    counts = read_finite_numbers(table, column, "Every row needs its count.")
    table.reject_invalid_rows(column, (counts < 0) | (counts % 1 != 0), "is not a non-negative integer.")
    table.reject_invalid_rows(
        column, counts > MAX_EPISODE_COUNT, f"is over the limit of {MAX_EPISODE_COUNT:,} lives."
    )
    return counts.astype(int)


def _read_time_columns(
    table: Table, columns: TableSchema, unit: np.ndarray
) -> tuple[Ages, np.ndarray | None]:
    """Return the ages and any remaining time. Without a time column, a countdown starts at age 0."""
    if not columns.remaining:
        return read_ages(table, columns), None
    if not columns.unit:
        raise InputError("--remaining needs --unit, the column that names each unit.")
    countdown = read_ages(table, TableSchema(time=columns.remaining, time_unit=columns.time_unit))
    if countdown.is_calendar_time:
        raise InputError(
            f'{table.name}: "{columns.remaining}" holds dates, but --remaining is a length of time.'
        )
    if columns.time:
        return read_ages(table, columns), countdown.time
    if columns.start or columns.as_of:
        raise InputError("--start and --as-of need a --time column.")
    age = pd.Series(countdown.time).groupby(unit).transform("max").to_numpy() - countdown.time
    table.reject_invalid_rows(
        columns.remaining,
        (age == 0) & (np.bincount(unit, age == 0)[unit] > 1),
        "is repeated on a unit's first rows, as if it were capped. Name the age with --time as well.",
    )
    return countdown._replace(time=age), countdown.time


def find_first_dates(rows: RoleColumns) -> np.ndarray:
    """Return the earliest date of each unit, for rows in calendar time."""
    return pd.Series(rows.time if rows.entry is None else rows.entry).groupby(rows.unit).min().to_numpy()


def convert_dates_to_ages(parsed: ParsedRows, known_first_dates: Mapping[str, float]) -> RoleColumns:
    """Count calendar times from each unit's first date, here or in `known_first_dates`, whichever is earlier."""
    rows = parsed.rows
    if not rows.is_calendar_time:
        return rows
    known_dates = [known_first_dates.get(name, np.nan) for name in parsed.unit_names]
    origin = np.fmin(find_first_dates(rows), known_dates)[rows.unit]
    entry = None if rows.entry is None else rows.entry - origin
    return rows._replace(time=rows.time - origin, entry=entry, is_calendar_time=False)


def build_episodes(
    assignment: EpisodeAssignment,
    layout: Layout,
    features: pd.DataFrame,
    ages: Ages | None = None,
    reading_dates: np.ndarray | None = None,
) -> tuple[Episodes, Observations]:
    """Attach features and timestamps to the rows that `assign_episodes` has grouped.

    Parameters
    ----------
    assignment : EpisodeAssignment
        Its `row` indexes `features`, `ages` and `reading_dates`.
    layout : {"lives", "log", "intervals", "repairs"}
    features : DataFrame of shape (n_rows, n_features)
    ages : Ages, optional
        If the time column holds dates, they give the timestamps.
    reading_dates : ndarray of shape (n_rows,), optional
        For a log whose time is a meter, each row's date in hours since 1970. They give the timestamps unless
        they decrease as an episode ages.

    Returns
    -------
    episodes : Episodes
    observations : Observations
    """
    timestamp = entry_timestamp = end_timestamp = None
    if ages is not None and ages.date is not None:
        timestamp, end_timestamp = _compute_calendar_timestamps(assignment, layout, ages.date, str(ages.unit))
    elif layout == "log" and reading_dates is not None:
        timestamp, end_timestamp = _compute_meter_timestamps(assignment, reading_dates)
    if timestamp is not None:
        entry_timestamp = np.minimum.reduceat(
            timestamp, np.flatnonzero(mark_group_starts(assignment.episode))
        )
    episodes = assignment.episodes._replace(entry_timestamp=entry_timestamp, end_timestamp=end_timestamp)
    features = reorder_rows(features, assignment.row)
    return episodes, Observations(
        assignment.episode, assignment.age, features, assignment.interval_end, timestamp
    )


def _compute_calendar_timestamps(
    assignment: EpisodeAssignment, layout: Layout, row_dates: np.ndarray, time_unit: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the timestamps of the observations and of the episodes' ends, where ages are calendar time."""
    end = assignment.episodes.end
    # The time column dates a reading, the end of an interval, or the end of an episode.
    if layout == "log":
        dated_age = assignment.age
    else:
        dated_age = end if assignment.interval_end is None else assignment.interval_end
    origin = row_dates[assignment.row] - dated_age
    hours_per_unit = HOURS_PER_TIME_UNIT[time_unit]
    return (
        convert_to_timestamps((origin + assignment.age) * hours_per_unit),
        convert_to_timestamps((origin[mark_group_ends(assignment.episode)] + end) * hours_per_unit),
    )


def _compute_meter_timestamps(
    assignment: EpisodeAssignment, reading_dates: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the timestamps of a metered log's observations and of its episodes' ends, each None if unknown."""
    timestamp = convert_to_timestamps(reading_dates[assignment.row])
    is_first = mark_group_starts(assignment.episode)
    is_older = ~is_first[1:] & (np.diff(assignment.age) > 0)
    if (is_older & (timestamp[1:] < timestamp[:-1])).any():
        return None, None
    # A countdown can end an episode after its last reading, and a meter does not say on which date.
    if (assignment.episodes.end > assignment.age[mark_group_ends(assignment.episode)]).any():
        return timestamp, None
    return timestamp, np.maximum.reduceat(timestamp, np.flatnonzero(is_first))


def describe_merged_rows(row_count: int) -> list[str]:
    """Return a note on the `row_count` rows that `merge_duplicate_observations` removed, if there are any."""
    note = f"{row_count:,} row(s) repeat a unit's time, and are averaged with the other row there."
    return [note] if row_count else []


def merge_duplicate_observations(observations: Observations) -> Observations:
    """Merge the observations of an episode at one age.

    The result has the mean of each number, the first label in sort order, and the latest timestamp, since it is
    not known before then.
    """
    episode, age = observations.episode, observations.age
    is_distinct = mark_group_starts(episode) | mark_group_starts(age)
    if is_distinct.all():
        return observations
    group = is_distinct.cumsum()
    merged_columns = {}
    for name, values in observations.features.items():
        if values.dtype == np.float64:
            merged_columns[name] = values.groupby(group).mean().array
        else:
            first_labels = values.cat.as_ordered().groupby(group).min()
            merged_columns[name] = first_labels.cat.set_categories(
                values.cat.categories, values.cat.ordered
            ).array
    features = pd.DataFrame(merged_columns, pd.RangeIndex(is_distinct.sum()))
    timestamp = observations.timestamp
    if timestamp is not None:
        timestamp = np.maximum.reduceat(timestamp, np.flatnonzero(is_distinct))
    return Observations(episode[is_distinct], age[is_distinct], features, timestamp=timestamp)
