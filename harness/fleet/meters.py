"""Detection of age meters that restart or roll over. Sorting such a log by age would scramble its history."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.faults import get_unit_spellings, list_units
from harness.fleet.fleet import mark_group_ends, mark_group_starts
from harness.fleet.layouts import RoleColumns
from harness.fleet.sensor_profiles import compute_reading_interval
from harness.io.table import Table
from harness.io.times import parse_date_candidates

# A table is in time order if at most this fraction of the steps within units go against it.
MAX_REVERSED_FRACTION = 0.2
MIN_STEP_COUNT = 8  # fewer rows can be in order by chance
# A restarted meter reads at most this fraction of its previous value, or a few reading intervals.
RESTART_FRACTION = 0.25
INTERVAL_TOLERANCE = 3
MIN_SEGMENT_ROW_COUNT = 3


class MeterCorrection(NamedTuple):
    """Each array has an element for each row of the table."""

    offset: np.ndarray  # added to the time, it makes each unit's meter continuous
    is_restart: np.ndarray  # the first row after a restart
    follows_failure: np.ndarray  # a restart whose previous row is a failure


def find_reading_dates(rows: RoleColumns, feature_names: list[str]) -> np.ndarray | None:
    """Return each row's date in hours, if a column with no role and no use as a feature dates the readings."""
    used = {*map(rows.table.find_column, [*rows.columns.roles.values(), *feature_names])}
    for name in (name for name in rows.table.cells if name not in used):
        interpretations = list(parse_date_candidates(rows.table, name).values())
        if len(interpretations) == 1 and np.isfinite(dates := interpretations[0]).all():
            # Unlike the date of an installation or a service, it changes from most rows to the next.
            limits = pd.DataFrame({"date": dates, "time": rows.time}).groupby(rows.unit).nunique()
            if (limits["date"] > np.maximum(limits["time"] / 25, 1)).mean() > 0.5:
                return dates
    return None


def correct_meters(rows: RoleColumns, dates: np.ndarray | None = None) -> MeterCorrection:
    """Find where each unit's meter restarts, from the order of the rows.

    Rows that are merely out of order (shuffled, newest first, exported twice, appended late, or in swapped
    blocks) are not restarts.

    Parameters
    ----------
    rows : RoleColumns
        A log whose times are ages.
    dates : ndarray of shape (n_rows,), optional
        The date of each row, which orders a table that is not in time order.

    Returns
    -------
    MeterCorrection
    """
    row_count = len(rows.time)
    correction = MeterCorrection(np.zeros(row_count), np.zeros(row_count, bool), np.zeros(row_count, bool))
    order = _get_chronological_order(rows, dates)
    if order is None:
        return correction
    unit, time = rows.unit[order], rows.time[order]
    is_first = mark_group_starts(unit)
    is_descent = ~is_first & (np.diff(time, prepend=0) < 0)
    if not is_descent.any() or not (interval := compute_reading_interval(unit, time)):
        return correction
    restarts = _select_restarts(rows, order, is_first, is_descent, interval)
    increments = np.zeros(row_count)
    # The new reading is the time since the restart, which is at least one interval after the previous row.
    increments[restarts] = time[restarts - 1] + np.maximum(interval - time[restarts], 0)
    correction.offset[order] = pd.Series(increments).groupby(unit).cumsum()
    correction.is_restart[order[restarts]] = True
    correction.follows_failure[order[restarts]] = rows.cause[order[restarts - 1]] > 0
    return correction


def remove_stray_times(rows: RoleColumns) -> Table:
    """Return the table without the rows whose time is mistyped, and with a note that names them.

    Such a time is far beyond its unit's last, and the unit's other rows ascend as if it were absent. A restart
    has a history before it, and a row that is merely out of order fits in among the others.

    Parameters
    ----------
    rows : RoleColumns
        A log whose times are ages.
    """
    order = rows.unit.argsort(kind="stable")
    unit, time = rows.unit[order], rows.time[order]
    is_first = mark_group_starts(unit)
    peaks = np.flatnonzero(~is_first[1:] & (np.diff(time) < 0))
    peaks = peaks[np.bincount(unit[peaks], minlength=unit[-1] + 1)[unit[peaks]] == 1]
    if not len(peaks) or not (interval := compute_reading_interval(unit, time)):
        return rows.table
    last = np.flatnonzero(mark_group_ends(unit))[unit[peaks]]
    is_stray = (last - peaks >= MIN_STEP_COUNT) & (time[peaks] > time[last] + INTERVAL_TOLERANCE * interval)
    is_stray &= (is_first[peaks] | (time[peaks - 1] < time[peaks + 1])) & (
        rows.cause[order[peaks]] == rows.cause[order[peaks + 1]]
    )
    if not len(stray_rows := order[peaks[is_stray]]):
        return rows.table
    note = (
        f'"{rows.columns.time}" is far out of sequence, as in row {rows.table.cells.index[stray_rows[0]]}, in one row '
        f"each of {list_units(get_unit_spellings(rows)[rows.unit[stray_rows]])}. Those rows are left out."
    )
    table = rows.table.select_rows(~np.isin(np.arange(len(order)), stray_rows))
    return replace(table, notes=(*table.notes, note))


def reject_overlaid_histories(rows: RoleColumns) -> None:
    """Reject a restart that the row order does not locate: a unit's first ages each have two different rows.

    Raises
    ------
    InputError
        Since either row of each pair may be the recent one.
    """
    order = rows.unit.argsort(kind="stable")
    if (mark_group_starts(rows.unit[order])[1:] | (np.diff(rows.time[order]) > 0)).all():
        return
    order = np.lexsort((rows.time, rows.unit))
    unit, time = rows.unit[order], rows.time[order]
    is_first = mark_group_starts(unit)
    second = np.flatnonzero(~is_first & (np.diff(time, prepend=np.nan) == 0))
    second = second[_have_conflicts(rows.table, order[second - 1], order[second])]
    pair_count = np.bincount(unit[second], minlength=unit[-1] + 1)
    position = second - np.flatnonzero(is_first)[unit[second]]
    # The old meter may have a row, such as age 0, below the new meter's first.
    is_prefix = np.bincount(unit[second], position > 2 * pair_count[unit[second]] + 1, len(pair_count)) == 0
    is_overlaid = is_prefix & (pair_count >= MIN_SEGMENT_ROW_COUNT) & (2 * pair_count + 2 < np.bincount(unit))
    if is_overlaid.any():
        raise InputError(
            f'{rows.table.name}: "{rows.columns.time}" seems to restart in '
            f"{list_units(get_unit_spellings(rows)[is_overlaid])}. Each early age has two different rows, and "
            "nothing tells which is recent. Put the rows in the order in which they were recorded, add a date "
            "column or, if the rows are repeated measurements, average them."
        )


def _get_chronological_order(rows: RoleColumns, dates: np.ndarray | None) -> np.ndarray | None:
    """Return the table's rows by unit, oldest first, or None if nothing but the meter orders them."""
    order = rows.unit.argsort(kind="stable")
    steps = np.diff(rows.time[order])[~mark_group_ends(rows.unit[order])[:-1]]
    rising_count, falling_count = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    step_count = rising_count + falling_count
    if dates is not None:
        direction = -1 if falling_count > rising_count else 1
        return np.lexsort((direction * np.arange(len(order)), dates, rows.unit))
    if step_count < MIN_STEP_COUNT or min(rising_count, falling_count) > MAX_REVERSED_FRACTION * step_count:
        return None
    return order if rising_count > falling_count else order[::-1]


def _select_restarts(
    rows: RoleColumns, order: np.ndarray, is_first: np.ndarray, is_descent: np.ndarray, interval: float
) -> np.ndarray:
    """Return the positions in `order` of the descents that nothing but a restart explains."""
    time, tolerance = rows.time[order], INTERVAL_TOLERANCE * interval
    bounds = np.append(np.flatnonzero(is_first | is_descent), len(time))
    segments = np.flatnonzero(is_descent[bounds[:-1]])
    start = bounds[segments]
    segments = segments[(time[start] <= np.maximum(RESTART_FRACTION * time[start - 1], tolerance))]
    restarts, matching_rows, parallel_count = [], [], 0
    for segment in segments:
        previous_start, start, end = bounds[segment - 1 : segment + 2]
        before, after = time[previous_start:start], time[start:end]
        if _is_reordering(before, after, tolerance) and not rows.cause[order[start - 1]]:
            continue
        restarts.append(start)
        matching_rows.append(previous_start + before.searchsorted(after[0]))
        parallel_count += max(abs(after[0] - before[0]), abs(after[-1] - before[-1])) <= tolerance
    if parallel_count > max(1, 0.8 * len(restarts)):  # several series of each unit, one after the other
        return segments[:0]
    starts, matching_starts = np.array(restarts, int), np.array(matching_rows, int)
    is_copy = (time[starts] == time[matching_starts]) & ~_have_conflicts(
        rows.table, order[starts], order[matching_starts]
    )
    return starts[~is_copy]


def _is_reordering(before: np.ndarray, after: np.ndarray, tolerance: float) -> bool:
    """Return whether the ascending times `after` fit among the preceding times `before` as one history."""
    precedes = 0 < before[0] - after[-1] <= tolerance
    overlap_count = before.searchsorted(after[-1], "right") - before.searchsorted(after[0])
    fills_gap = len(after) > 1 and after[0] > before[0] and not overlap_count
    resumes = after[-1] > before[-1] and np.diff(after).max() > max(np.ptp(before) / 2, tolerance)
    is_stray = len(after) < MIN_SEGMENT_ROW_COUNT and after[0] > max(tolerance, before[0])
    return bool(precedes or fills_gap or resumes or is_stray or before[-1] - after[0] < tolerance)


def _have_conflicts(table: Table, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    """Return, for each pair of rows, whether some column has different non-empty cells."""
    has_conflict = np.zeros(len(rows), bool)
    for _, column in table.cells.items():
        first, second = (column.iloc[index].replace("", np.nan).to_numpy() for index in (rows, other_rows))
        has_conflict |= (first != second) & pd.notna(first) & pd.notna(second)
    return has_conflict
