"""The four layouts. Each groups a table's rows into episodes, and gives each row's age in its episode."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from harness.exceptions import InputError
from harness.fleet.ages import make_missing_start_error
from harness.fleet.causes import CENSORED
from harness.fleet.fleet import Episodes, mark_group_ends, mark_group_starts
from harness.fleet.schema import LAYOUTS_BY_OPTION, Layout, TableSchema, format_flag
from harness.io.table import Table


class RoleColumns(NamedTuple):
    """A table's role columns, as numeric arrays of shape (n_rows,)."""

    table: Table
    columns: TableSchema
    unit: np.ndarray  # 0, 1, ... in order of name, so that the order of the rows cannot matter
    time: np.ndarray
    cause: np.ndarray
    entry: np.ndarray | None = None
    remaining_time: np.ndarray | None = None
    frequency: np.ndarray | None = None
    is_calendar_time: bool = False  # times are dates, and no column says when each age was 0

    def reject_invalid_rows(self, order: np.ndarray, is_invalid: np.ndarray, problem: str) -> None:
        """Raise an error for the unit of the first invalid row. `is_invalid[i]` refers to row `order[i]`."""
        if is_invalid.any():
            raise self.table.build_cell_error(str(self.columns.unit), order[is_invalid].min(), problem)


class EpisodeAssignment(NamedTuple):
    """Episodes, and arrays of shape (n_observations,) that are sorted by episode and then by age."""

    episodes: Episodes
    row: np.ndarray  # the index of the observation's row
    episode: np.ndarray
    age: np.ndarray
    interval_end: np.ndarray | None = None  # in the intervals layout

    def select_episodes(self, indices: np.ndarray) -> EpisodeAssignment:
        """Return the episodes at the distinct `indices`, renumbered in that order, and their observations."""
        new_codes = np.full(len(self.episodes.end), -1)
        new_codes[indices] = np.arange(len(indices))
        episode = new_codes[self.episode]
        selected = np.flatnonzero(episode >= 0)
        selected = selected[episode[selected].argsort(kind="stable")]
        return EpisodeAssignment(
            self.episodes.select_rows(indices),
            self.row[selected],
            episode[selected],
            self.age[selected],
            None if self.interval_end is None else self.interval_end[selected],
        )


def _assign_lives(rows: RoleColumns) -> EpisodeAssignment:
    if rows.is_calendar_time:
        raise make_missing_start_error(rows.table, rows.columns)
    indices = np.arange(len(rows.time))
    entry = np.zeros(len(indices)) if rows.entry is None else rows.entry
    frequency = np.ones(len(indices), int) if rows.frequency is None else rows.frequency
    episodes = Episodes(rows.unit, entry, rows.time, rows.cause, frequency)
    return EpisodeAssignment(episodes, indices, indices, entry)


def _argsort_by_unit_and_time(rows: RoleColumns) -> np.ndarray:
    # Most logs are in time order already, and sorting by the unit alone is then several times faster.
    order = rows.unit.argsort(kind="stable")
    is_increasing = mark_group_starts(rows.unit[order])[1:] | (np.diff(rows.time[order]) > 0)
    return order if is_increasing.all() else np.lexsort((rows.cause, rows.time, rows.unit))


def _assign_log(rows: RoleColumns) -> EpisodeAssignment:
    order = _argsort_by_unit_and_time(rows)
    episode, age, cause = rows.unit[order], rows.time[order], rows.cause[order]
    is_first, is_last = mark_group_starts(episode), mark_group_ends(episode)
    has_constant_cause = np.logical_and.reduceat(cause == cause[is_last][episode], np.flatnonzero(is_first))
    rows.reject_invalid_rows(
        order,
        (cause != CENSORED) & (age < age[is_last][episode]) & ~has_constant_cause[episode],
        "runs on after failing here, but a log ends at the failure. Give each life a name of its own.",
    )
    if rows.is_calendar_time:
        age = age - age[is_first][episode]
    end = age[is_last] if rows.remaining_time is None else (age + rows.remaining_time[order])[is_last]
    episodes = Episodes.from_arrays(episode[is_last], age[is_first], end, cause[is_last])
    return EpisodeAssignment(episodes, order, episode, age)


def _assign_intervals(rows: RoleColumns) -> EpisodeAssignment:
    if rows.entry is None:
        raise InputError("--layout intervals needs --entry, the column in which each interval begins.")
    order = np.lexsort((rows.cause, rows.time, rows.entry, rows.unit))
    unit, entry, time, cause = (values[order] for values in (rows.unit, rows.entry, rows.time, rows.cause))
    is_same_unit = ~mark_group_starts(unit)
    rows.reject_invalid_rows(
        order,
        is_same_unit & (entry < np.roll(time, 1)),
        "begins an interval here before its last one has ended.",
    )
    # A failure is a renewal, from which the next episode's age counts.
    is_renewal = is_same_unit & (np.roll(cause, 1) != CENSORED)
    is_first = ~is_same_unit | is_renewal
    episode = is_first.cumsum() - 1
    is_last = mark_group_ends(episode)
    origin = np.where(is_renewal, np.roll(time, 1), entry if rows.is_calendar_time else 0)[is_first][episode]
    entry, time = entry - origin, time - origin
    episodes = Episodes.from_arrays(unit[is_last], entry[is_first], time[is_last], cause[is_last])
    return EpisodeAssignment(episodes, order, episode, entry, time)


def _assign_repairs(rows: RoleColumns) -> EpisodeAssignment:
    if rows.is_calendar_time:
        raise make_missing_start_error(rows.table, rows.columns)
    order = np.lexsort((-rows.cause, rows.time, rows.unit))
    unit, time = rows.unit[order], rows.time[order]
    gap_time = time - np.where(mark_group_starts(unit), 0, np.roll(time, 1))
    entry = np.zeros(len(order))
    episodes = Episodes.from_arrays(unit, entry, gap_time, rows.cause[order])
    return EpisodeAssignment(episodes, order, np.arange(len(order)), entry)


_ASSIGNERS: dict[Layout, Callable[[RoleColumns], EpisodeAssignment]] = {
    "lives": _assign_lives,
    "log": _assign_log,
    "intervals": _assign_intervals,
    "repairs": _assign_repairs,
}


def assign_episodes(rows: RoleColumns, layout: Layout) -> EpisodeAssignment:
    """Group `rows` into episodes, as `layout` defines them.

    Raises
    ------
    InputError
        If the column options or the rows do not fit the layout.
    """
    options = rows.columns.specified_options
    for name, layouts in LAYOUTS_BY_OPTION.items():
        if name in options and layout not in layouts:
            alternatives = " or ".join(f"--layout {alternative}" for alternative in layouts)
            raise InputError(f"{format_flag(name)} is for {alternatives}, not for {layout}.")
    if layout != "lives" and "unit" not in options:
        raise InputError(f"--layout {layout} needs --unit, the column that names each unit.")
    return _ASSIGNERS[layout](rows)
