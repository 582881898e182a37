"""Conversion of times, which may be ages, durations, dates or meter readings, to ages."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.ambiguity import AmbiguousSchemaError, SchemaAmbiguity, SchemaResolution
from harness.fleet.schema import TableSchema, TimeUnit
from harness.io.frames import convert_frame_to_table
from harness.io.table import Table, tokenize_name
from harness.io.times import (
    TimeColumn,
    TimeKind,
    convert_numeric_dates,
    parse_date_candidates,
    read_time_column,
)

HOURS_PER_TIME_UNIT = {"hours": 1, "days": 24}
_DATE_WORDS = {"date", "datetime", "timestamp", "epoch", "on", "at", "when", "installed", "removed", "ended",
               "started", "commissioned", "retired", "replaced", "built", "manufactured", "sold"}  # fmt: skip
# Names that can only mean the date at which a unit entered service.
_START_NAME_PATTERN = re.compile(
    r"(date (of )?)?(install(ed|ation)?|commission(ed|ing)?|in service|start(ed)?)( (date|datetime|time|on|at))?"
)


class Ages(NamedTuple):
    """The parsed time columns, as arrays of shape (n_rows,)."""

    time: np.ndarray
    entry: np.ndarray | None
    is_open_ended: np.ndarray  # the time was blank, so the row was still running at --as-of
    is_calendar_time: bool  # there is no --start, so the times count from 1970
    unit: TimeUnit | None  # the unit of the times, if it is known
    start: np.ndarray | None = None  # the values of --start and --as-of, in that unit
    as_of: float | None = None
    date: np.ndarray | None = None  # if the time column holds dates: each row's, in that unit since 1970


def is_date_like_name(column: str) -> bool:
    """Return whether the name of `column` suggests that it holds dates."""
    tokens = tokenize_name(column)
    return bool(_DATE_WORDS - {"on", "at"} & set(tokens)) or (len(tokens) > 1 and tokens[-1] in _DATE_WORDS)


def read_time_columns(table: Table, columns: TableSchema) -> dict[str, TimeColumn]:
    """Parse the time, start and entry columns and `as_of`, where they are declared. The keys are those options."""
    time_columns = {
        role: read_time_column(table, name)
        for role, name in columns.roles.items()
        if role in ("time", "start", "entry")
    }
    if columns.as_of:
        time_columns["as_of"] = parse_time_option("--as-of", columns.as_of)
    return _unify_time_kinds(table, columns, time_columns)


def read_ages(table: Table, columns: TableSchema) -> Ages:
    """Parse the time, start and entry columns, and convert them to ages.

    Parameters
    ----------
    table : Table
    columns : TableSchema
        The column options, with names as `table` spells them.

    Returns
    -------
    Ages

    Raises
    ------
    InputError
        If a time is missing, negative or out of order, or the columns mix dates with other kinds.
    """
    column, unit = str(columns.time), columns.time_unit
    column_names = {role: name for role, name in columns.roles.items() if role in ("time", "start", "entry")}
    time_columns = read_time_columns(table, columns)
    for role, name in column_names.items():
        if len(missing_rows := np.flatnonzero(np.isnan(time_columns[role].values))) and not (
            role == "time" and columns.as_of
        ):
            _reject_missing_time(table, columns, name, missing_rows[0], time_columns[role])
    is_date = time_columns["time"].kind is TimeKind.DATE
    if any(time_column.kind is not TimeKind.NUMBER for time_column in time_columns.values()):
        unit = unit or "hours"
    values = {
        role: time_column.values
        / (1 if time_column.kind is TimeKind.NUMBER else HOURS_PER_TIME_UNIT[str(unit)])
        for role, time_column in time_columns.items()
    }
    time, entry, is_open_ended = values["time"], values.get("entry"), np.isnan(values["time"])
    if columns.as_of:
        table.reject_invalid_rows(column, time > values["as_of"], "is after --as-of.")
        time = np.where(is_open_ended, values["as_of"], time)
    date = time if is_date else None
    if columns.start:
        table.reject_invalid_rows(
            column_names["start"], time < values["start"], f'is after the row\'s "{column}".'
        )
        time = time - values["start"]
        if entry is not None and time_columns["entry"].kind is TimeKind.DATE:
            entry = np.maximum(entry - values["start"], 0)
    is_calendar_time = is_date and not columns.start
    for role, ages in (("time", time), ("entry", entry)):
        if ages is not None and not is_calendar_time:
            table.reject_invalid_rows(column_names[role], ages < 0, "is negative. Ages count from 0.")
    if entry is not None:
        table.reject_invalid_rows(
            column_names["entry"], entry > time, f'is after the row\'s "{column}", which is a total age.'
        )
    as_of = float(values["as_of"][0]) if columns.as_of else None
    return Ages(time, entry, is_open_ended, is_calendar_time, unit, values.get("start"), as_of, date)


def make_missing_start_error(
    table: Table, columns: TableSchema, may_be_ages: bool = False
) -> AmbiguousSchemaError:
    """Build the error for a missing --start. Candidates are columns of the time's kind that never exceed it.

    With `may_be_ages`, the time column holds numbers, and only its name suggests that they are dates.
    """
    time, choices = read_time_column(table, str(columns.time)), []
    for name in (name for name in table.cells if name not in columns.roles.values()):
        if parse_date_candidates(table, name) if time.kind is TimeKind.DATE else is_date_like_name(name):
            start = read_time_column(table, name)
            if (
                start.kind is time.kind
                and np.isfinite(start.values).all()
                and not (start.values > time.values).any()
            ):
                median_age = np.nanmedian(time.values - start.values)
                age_text = (
                    f"{median_age / HOURS_PER_TIME_UNIT['days']:g} days"
                    if time.kind is TimeKind.DATE
                    else f"{median_age:g}"
                )
                choices.append(
                    SchemaResolution(
                        {"start": name}, f"if each unit was new then: a median age of {age_text}"
                    )
                )
    description = (
        f'Column "{columns.time}" {"seems to hold" if may_be_ages else "holds"} dates, not ages. '
        "Name the date at which each age was 0 with --start."
    )
    if len(choices) == 1 and _START_NAME_PATTERN.fullmatch(
        " ".join(tokenize_name(choices[0].options["start"]))
    ):
        return AmbiguousSchemaError(table.name, [SchemaAmbiguity(description, choices[0].options)])
    if may_be_ages and columns.unit:
        choices.append(
            SchemaResolution(
                {"time_unit": "days"}, "if it is a log of dates: ages count from each unit's first row"
            )
        )
    provisional = choices[0].options if choices else {}
    if may_be_ages:
        choices.append(
            SchemaResolution(
                {"keep": [columns.time]}, f"if they are ages: a median of {np.nanmedian(time.values):g}"
            )
        )
    return AmbiguousSchemaError(
        table.name, [SchemaAmbiguity(description, choices=choices, provisional_options=provisional)]
    )


def parse_time_option(option: str, text: str) -> TimeColumn:
    """Parse `text`, the value of `option`, as one time. Raise an `InputError` if it is none."""
    try:
        as_of = read_time_column(convert_frame_to_table("", pd.DataFrame({"": [text]})), "unnamed 1")
    except InputError:
        as_of = TimeColumn(np.array([np.nan]), TimeKind.NUMBER)
    if np.isnan(as_of.values[0]):
        raise InputError(f'{option} must be a date like 2024-01-31, not "{text}".')
    return as_of


def _unify_time_kinds(
    table: Table, columns: TableSchema, time_columns: dict[str, TimeColumn]
) -> dict[str, TimeColumn]:
    """Read numbers as dates if another column or --time-unit implies it. A date-like name alone is ambiguous."""
    absolute_roles, time = [role for role in time_columns if role != "entry"], time_columns["time"]
    may_be_numeric_dates = (
        time.kind is TimeKind.NUMBER
        and is_date_like_name(str(columns.time))
        and convert_numeric_dates(time.values) is not None
        and columns.time not in columns.keep
    )
    if any(time_columns[role].kind is TimeKind.DATE for role in absolute_roles) or (
        may_be_numeric_dates and columns.time_unit
    ):
        for role in absolute_roles:
            hours = (
                convert_numeric_dates(time_columns[role].values)
                if time_columns[role].kind is TimeKind.NUMBER
                else time_columns[role].values
            )
            if hours is None or time_columns[role].kind is TimeKind.DURATION:
                raise InputError(f"{table.name}: --time, --start and --as-of must all be dates, or none.")
            time_columns[role] = TimeColumn(hours, TimeKind.DATE)
    elif may_be_numeric_dates and not columns.start:
        raise make_missing_start_error(table, columns, may_be_ages=True)
    if "entry" in time_columns:
        entry_is_date, time_is_date = (time_columns[role].kind is TimeKind.DATE for role in ("entry", "time"))
        if entry_is_date and not time_is_date:
            raise InputError(f"{table.name}: --entry holds dates, so --time must too.")
        if time_is_date and not entry_is_date and not columns.start:
            raise make_missing_start_error(table, columns)
    return time_columns


def _reject_missing_time(
    table: Table, columns: TableSchema, column: str, row: int, time_column: TimeColumn
) -> None:
    expected = (
        "date, or is a placeholder for one" if time_column.kind is TimeKind.DATE else time_column.kind.value
    )
    error = table.build_cell_error(column, row, f"is not a {expected}. Fix or remove that row.")
    if (
        column != columns.time
        or time_column.kind is not TimeKind.DATE
        or (columns.unit and not columns.start)
    ):
        raise error
    dates = [hours for name in table.cells for hours in parse_date_candidates(table, name).values()]
    last_date = pd.Timestamp(np.nanmax([time_column.values, *dates]), unit="h").ceil("D").date()
    description = (
        f'Column "{column}" is empty or an open-end date in row {table.cells.index[row]}. If that means '
        "still running, give the day "
        f"on which the records end with --as-of. The file's last date is {last_date}."
    )
    options = {"as_of": str(last_date)}
    choices = [
        SchemaResolution(
            options,
            f"if the records end on that day: {np.isnan(time_column.values).sum():,} rows still running",
        ),
        SchemaResolution(
            {}, "If they end later, give that day: the running units are older, and failure is less probable."
        ),
    ]
    raise AmbiguousSchemaError(
        table.name, [SchemaAmbiguity(description, choices=choices, provisional_options=options)]
    )
