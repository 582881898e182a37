"""Cutting a single table at `--as-of`, before anything is inferred from its rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.ages import Ages, parse_time_option, read_time_columns
from harness.fleet.causes import CENSORED, read_event_labels
from harness.fleet.layouts import RoleColumns
from harness.fleet.meters import find_reading_dates
from harness.fleet.parsing import read_units
from harness.fleet.schema import TableSchema
from harness.io.table import Table
from harness.io.times import TimeKind, convert_numeric_dates, read_time_column


def cut_table(table: Table, columns: TableSchema) -> tuple[Table, TableSchema]:
    """Return `table` as it was at `columns.as_of`, which is inclusive.

    Later readings, and lives or intervals that begin later, are removed. A life or an interval that ends later gets
    an empty time, which means running at that date.

    Parameters
    ----------
    table : Table
    columns : TableSchema
        The column options. Columns that they name may be absent.

    Returns
    -------
    table : Table
        Its `open_rows` are those whose event cell describes a later outcome.
    columns : TableSchema
        Without `as_of` if the times are meter readings, and another column dates them.

    Raises
    ------
    InputError
        If a time is invalid, or no row remains.
    """
    roles = {role: column for role, name in columns.roles.items() if (column := table.find_column(name))}
    if not columns.as_of or not roles.keys() & {"time", "start"}:
        return table, columns
    unit = read_units(table, roles.get("unit"))[1]
    is_log = _is_log(table, columns, roles, unit)
    if is_log and (dates := _find_meter_dates(table, columns, roles, unit)) is not None:
        times, as_of = {"time": dates}, parse_time_option("--as-of", columns.as_of).values[0]
        result_columns = columns.merge_options({"as_of": None})
    else:
        times, as_of = _read_absolute_times(table, columns, roles)
        result_columns = columns
    is_late = times.get("time", np.full(len(table), np.nan)) > as_of
    is_removed = times.get("start", -np.inf) > np.full(len(table), as_of)
    is_removed |= is_late & (times.get("entry", -np.inf) >= as_of)
    if is_log:
        is_removed |= is_late
        is_open = ~is_removed & _mark_anticipated_outcomes(table, roles, unit, times, is_late)
    else:
        if columns.layout == "repairs":  # the first later row of a unit ends the life that was running
            late_times = pd.Series(np.where(is_late, times["time"], np.inf))
            is_removed |= is_late & (late_times.groupby(unit).rank("first") > 1).to_numpy()
            is_removed |= np.isnan(times["time"]) & (np.bincount(unit, is_late) > 0)[unit]
        is_open = is_late & ~is_removed
    if not (is_removed | is_open).any():
        return table, result_columns
    if is_removed.all():
        raise InputError(f"{table.name} has no rows up to --as-of {columns.as_of}.")
    cells = table.cells
    if not is_log and is_open.any():
        time_cells = cells[roles["time"]]
        blank = np.nan if time_cells.dtype == np.float64 else ""
        cells = cells.assign(**{roles["time"]: time_cells.mask(is_open, blank)})
    notes = [f"{is_removed.sum():,} row(s) after {columns.as_of} are ignored."] * bool(is_removed.any())
    if not is_log and is_open.any():
        notes.append(f"{is_open.sum():,} life(s) end after {columns.as_of}, and are running on that date.")
    table = replace(
        table, cells=cells, notes=(*table.notes, *notes), open_rows=cells.index[is_open].to_numpy()
    )
    return table.select_rows(~is_removed), result_columns


def censor_countdowns(rows: RoleColumns, ages: Ages) -> RoleColumns:
    """Censor the lives that a --remaining column ends after --as-of, at that date."""
    if rows.remaining_time is None:
        return rows
    if ages.as_of is None:  # a meter does not say how far a life had run at that date
        time_left = np.where(rows.table.mark_open_rows(), 0, np.inf)
    else:
        time_left = ages.as_of - ages.time - (0 if ages.start is None else ages.start)
    last_rows = pd.Series(rows.time).groupby(rows.unit).idxmax().to_numpy()
    is_late = (rows.remaining_time > time_left)[last_rows][rows.unit]
    return rows._replace(
        cause=np.where(is_late, CENSORED, rows.cause),
        remaining_time=np.minimum(rows.remaining_time, time_left),
    )


def _is_log(table: Table, columns: TableSchema, roles: dict[str, str], unit: np.ndarray) -> bool:
    """Return whether a row is a reading. Without a declared layout, it is if some life has several rows."""
    if "time" not in roles or "unit" not in roles:
        return False
    if columns.layout:
        return columns.layout == "log"
    start = table.cells[roles["start"]].to_numpy() if "start" in roles else 0
    return "entry" not in roles and bool(pd.DataFrame({"unit": unit, "start": start}).duplicated().any())


def _find_meter_dates(
    table: Table, columns: TableSchema, roles: dict[str, str], unit: np.ndarray
) -> np.ndarray | None:
    if "start" in roles or parse_time_option("--as-of", str(columns.as_of)).kind is not TimeKind.DATE:
        return None
    time, kind = read_time_column(table, roles["time"])
    if kind is TimeKind.DATE:
        return None
    return find_reading_dates(RoleColumns(table, columns, unit, time, np.full(len(unit), CENSORED)), [])


def _read_absolute_times(
    table: Table, columns: TableSchema, roles: dict[str, str]
) -> tuple[dict[str, np.ndarray], float]:
    """Return the time, start and entry columns that are on the scale of --as-of, and its value."""
    if {"time", "start"} <= roles.keys() and read_time_column(table, roles["start"]).kind is TimeKind.DATE:
        time, kind = read_time_column(table, roles["time"])
        if kind is not TimeKind.DATE and convert_numeric_dates(time) is None:  # it holds ages
            roles = {"start": roles["start"]}
    options = TableSchema(
        time=roles.get("time") or roles["start"],
        start=roles.get("start"),
        entry=roles.get("entry"),
        as_of=columns.as_of,
        time_unit=columns.time_unit,
        keep=columns.keep,
    )
    parsed = read_time_columns(table, options)
    as_of = parsed.pop("as_of")
    times = {role: values for role, (values, kind) in parsed.items() if role in roles and kind is as_of.kind}
    if "start" in times and as_of.kind is not TimeKind.DATE:
        times.pop("entry", None)  # it is an age
    return times, float(as_of.values[0])


def _mark_anticipated_outcomes(
    table: Table, roles: dict[str, str], unit: np.ndarray, times: dict[str, np.ndarray], is_late: np.ndarray
) -> np.ndarray:
    """Mark the rows of a log's lives that continue past the cut, and whose rows all have the final outcome."""
    life = pd.DataFrame({"unit": unit, "start": times.get("start", 0)}).groupby(
        ["unit", "start"], dropna=False
    )
    life = life.ngroup().to_numpy()
    is_marked = np.bincount(life, is_late) > 0
    if "event" in roles:
        is_marked &= (
            pd.Series(read_event_labels(table, roles["event"]).codes).groupby(life).nunique().to_numpy() == 1
        )
    return is_marked[life]
