"""How a table's lives were sampled and observed: sampling weights, and failures found at inspections."""

from dataclasses import replace

import numpy as np

from harness.exceptions import InputError
from harness.fleet.ages import HOURS_PER_TIME_UNIT, Ages
from harness.fleet.fleet import Fleet, mark_group_starts
from harness.fleet.layouts import EpisodeAssignment, RoleColumns
from harness.fleet.schema import NEVER_INSPECTED
from harness.io.cells import read_finite_numbers
from harness.io.table import Table
from harness.io.times import TimeKind, convert_numeric_dates, read_time_column


def read_sampling_design(
    fleet: Fleet, rows: RoleColumns, ages: Ages, assignment: EpisodeAssignment
) -> tuple[Fleet, list[str]]:
    """Set the episodes' `weight` and `time_lower` from the columns that --weight and --time-lower name.

    Parameters
    ----------
    fleet : Fleet
        Built from `assignment`.
    rows : RoleColumns
    ages : Ages
        The parsed time columns of `rows`.
    assignment : EpisodeAssignment

    Returns
    -------
    fleet : Fleet
        Unchanged if neither option is set.
    notes : list of str

    Raises
    ------
    InputError
        If a cell is invalid, or --time-lower is combined with entry ages or competing causes.
    """
    notes: list[str] = []
    if column := fleet.columns.weight:
        fleet = _attach_weights(fleet, rows.table, column, assignment)
        represented = fleet.episodes.frequency * np.asarray(fleet.episodes.weight)
        notes.append(
            f'Weighted by "{column}", the lives represent {represented.sum():,.6g}, of which '
            f"{np.average(fleet.episodes.failed, weights=represented):.1%} failed. Curves and scores are those "
            "of that fleet."
        )
    if fleet.columns.time_lower:
        _validate_inspection_options(fleet, rows)
        fleet, inspection_notes = _attach_lower_bounds(fleet, rows.table, ages)
        notes += inspection_notes
    return fleet, notes


def read_weights(table: Table, column: str) -> np.ndarray:
    """Return the sampling weights in `column`. Raise an `InputError` unless each is a finite number > 0."""
    weights = read_finite_numbers(table, column, "Every row needs its --weight.")
    table.reject_invalid_rows(
        column, weights <= 0, "is not > 0. A --weight is the number of units that the row represents."
    )
    return weights


def _attach_weights(fleet: Fleet, table: Table, column: str, assignment: EpisodeAssignment) -> Fleet:
    weights = read_weights(table, column)[assignment.row]
    by_episode = weights[mark_group_starts(assignment.episode)]
    if (is_different := weights != by_episode[assignment.episode]).any():
        raise table.build_cell_error(
            column,
            assignment.row[is_different].min(),
            "differs from the first row of the same life; expected one --weight for each life.",
        )
    return replace(fleet, episodes=fleet.episodes._replace(weight=by_episode))


def _validate_inspection_options(fleet: Fleet, rows: RoleColumns) -> None:
    if fleet.columns.entry:
        raise InputError("--time-lower cannot be combined with --entry: Turnbull's estimate starts at age 0.")
    if fleet.competing:
        raise InputError(
            f'--time-lower cannot be combined with competing causes, such as "{fleet.competing[0]}". Name each '
            "with --event-value, to count any failure."
        )
    if not fleet.columns.layout and np.bincount(rows.unit).max() > 1:
        raise InputError(
            f'--time-lower needs one row for each life, but units of "{fleet.columns.unit}" have several. If '
            "each row is a life, add --layout lives. If each is an inspection, keep only each life's last, with "
            "the age at the one before it in the --time-lower column."
        )


def _attach_lower_bounds(fleet: Fleet, table: Table, ages: Ages) -> tuple[Fleet, list[str]]:
    """In the lives layout, episode i is row i."""
    episodes, column = fleet.episodes, str(fleet.columns.time_lower)
    failed, end = episodes.failed, episodes.end
    if column == NEVER_INSPECTED:
        lower = np.zeros(len(end))
        notes = [f'Each failure occurred at an unknown age up to "{fleet.columns.time}".']
    else:
        lower = _read_lower_ages(table, column, str(fleet.columns.time), ages)
        table.reject_invalid_rows(column, lower < 0, "is before age 0.")
        table.reject_invalid_rows(
            column, ~ages.is_open_ended & (lower > end), f'is after the row\'s "{fleet.columns.time}".'
        )
        notes = [f'Each failure occurred after "{column}", and by "{fleet.columns.time}".']
        counted_notes = {
            f'failure(s) have no "{column}", and may have occurred at any earlier age.': failed
            & np.isnan(lower),
            f'running unit(s) have no "{fleet.columns.time}", and are known to be sound only until "{column}".':
                ages.is_open_ended & (lower < end),
            f'running unit(s) have an earlier "{column}", and are taken to be sound at "{fleet.columns.time}".':
                ~failed & ~ages.is_open_ended & (lower < end),
        }  # fmt: skip
        notes += [f"{mask.sum():,} {text}" for text, mask in counted_notes.items() if mask.any()]
        end = np.where(ages.is_open_ended, np.fmin(lower, end), end)
    if len(fleet.causes) > 1:
        notes.append("With --time-lower, all failures count as one cause.")
        fleet, episodes = replace(fleet, causes=("failed",)), episodes._replace(cause=failed.astype(int))
    episodes = episodes._replace(end=end, time_lower=np.where(failed, np.nan_to_num(lower), end))
    return replace(fleet, episodes=episodes), notes


def _read_lower_ages(table: Table, column: str, time_column: str, ages: Ages) -> np.ndarray:
    """Return `column` on the scale of `ages.time`, with NaN for an empty cell."""
    values, kind = read_time_column(table, column)
    if np.isnan(values).all():
        return values
    expected_kind = TimeKind.DATE if ages.date is not None else read_time_column(table, time_column).kind
    if (kind, expected_kind) == (TimeKind.NUMBER, TimeKind.DATE) and (
        hours := convert_numeric_dates(values)
    ) is not None:
        values, kind = hours, TimeKind.DATE
    if kind is not expected_kind:
        raise InputError(
            f'{table.name}: --time-lower "{column}" holds {kind.value}s; expected {expected_kind.value}s, as in '
            f'"{time_column}".'
        )
    if kind is not TimeKind.NUMBER:
        values = values / HOURS_PER_TIME_UNIT[str(ages.unit)]
    return values if ages.start is None else values - ages.start
