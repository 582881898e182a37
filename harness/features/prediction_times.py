"""The current ages of the units to forecast, on the time scale of training."""

from dataclasses import replace

import numpy as np

from harness.exceptions import InputError
from harness.features.training_schema import TrainingSchema
from harness.fleet.ages import Ages, read_ages
from harness.fleet.layouts import RoleColumns
from harness.fleet.schema import TableSchema
from harness.io.table import Table


def validate_time_unit(ages: Ages, schema: TrainingSchema) -> None:
    """Raise an `InputError` unless `ages` are in the unit of training."""
    if ages.unit != schema.time_unit:
        raise InputError("The model learnt from ages in plain numbers, so it cannot take dates or durations.")


def _compute_ages_as_of(table: Table, schema: TrainingSchema, as_of: str) -> np.ndarray:
    """Return each row's age on the date `as_of` or, without a start column, that date itself."""
    start = schema.columns.start
    if not start and not schema.first_observed:
        raise InputError("--as-of needs a model that learnt from dates. Give the ages with --age.")
    # An empty time means running at `as_of`. The column's name appears in error messages.
    open_ended_table = replace(table, cells=table.cells.assign(**{"as-of date": np.nan}))
    columns = TableSchema(
        time="as-of date",
        start=start and table.resolve_column(start),
        as_of=as_of,
        time_unit=schema.time_unit,
    )
    ages = read_ages(open_ended_table, columns)
    validate_time_unit(ages, schema)
    return ages.time


def compute_time_until(rows: RoleColumns, schema: TrainingSchema, as_of: str | None) -> np.ndarray:
    """Return the time from each row of the table to `as_of`, or 0 without it."""
    return _compute_ages_as_of(rows.table, schema, as_of) - rows.time if as_of else np.zeros(len(rows.time))


def read_current_ages(
    table: Table, schema: TrainingSchema, age: str | None, as_of: str | None
) -> tuple[np.ndarray, str]:
    """Return each row's age, from the column `age` or the date `as_of` or else 0, and a note that says which."""
    columns = schema.columns
    time_column = table.find_column(columns.time or "")
    if age:
        start = table.resolve_column(columns.start) if columns.start and age == time_column else None
        age_columns = TableSchema(
            time=age, start=start, time_unit=schema.time_unit, keep=[] if start else [age]
        )
        ages = read_ages(table, age_columns)
        if ages.is_calendar_time:
            raise InputError(
                f'{table.name}: "{age}" holds dates, not ages. For ages on a given day, use --as-of.'
            )
        validate_time_unit(ages, schema)
        return ages.time, f'Given the age in "{age}".'
    if as_of:
        note = f'Given each age on {as_of}, counted from "{columns.start}".'
        return _compute_ages_as_of(table, schema, as_of), note
    note = "Every unit is taken to be new."
    if columns.start:
        note += " For their ages on a given day, pass it to --as-of."
    elif time_column:
        note += f' If "{time_column}" is how long each has run so far, pass it to --age.'
    return np.zeros(len(table)), note


def resolve_history_columns(table: Table, schema: TrainingSchema, age: str | None) -> TableSchema:
    """Return the training options that give the unit, the age and the status, with names as `table` spells them."""
    training_columns = schema.columns
    if age and training_columns.time:
        raise InputError("This model reads logs, which give each unit's age. Leave out --age.")
    if not training_columns.time and not age and not table.find_column(str(training_columns.remaining)):
        raise InputError(
            "This model learnt from a countdown. Name the time since each unit's first row with --age."
        )
    time = training_columns.time or age
    return TableSchema(
        unit=training_columns.unit,
        time=time,
        remaining=None if time else training_columns.remaining,
        start=training_columns.start,
        entry=training_columns.entry,
        event=table.find_column(training_columns.event or ""),
        event_value=training_columns.event_value,
        running_value=training_columns.running_value,
        time_unit=schema.time_unit,
        keep=[time] if time in training_columns.keep else [],
    ).resolve_column_names(table)
