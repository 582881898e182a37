"""The units to forecast: a table parsed with a model's training schema, reduced to the current episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.features.encoding import ColumnEncoder, FeatureEncoder
from harness.features.prediction_times import (
    compute_time_until,
    read_current_ages,
    resolve_history_columns,
    validate_time_unit,
)
from harness.features.training_schema import TrainingSchema
from harness.fleet.ages import HOURS_PER_TIME_UNIT, parse_time_option
from harness.fleet.causes import EventCauses
from harness.fleet.current_lives import (
    compute_stopped_time,
    find_replaced_lives,
    read_statuses,
    select_current_lives,
)
from harness.fleet.drift import describe_age_shift, describe_sensor_shifts
from harness.fleet.faults import (
    Fault,
    build_faults,
    build_restart_faults,
    build_stopped_faults,
    concatenate_faults,
    describe_faults,
    get_unit_spellings,
)
from harness.fleet.feature_columns import read_feature
from harness.fleet.fleet import Observations, mark_group_ends
from harness.fleet.idle_cells import IDLE_LEVEL, fill_idle_cells
from harness.fleet.layouts import EpisodeAssignment, RoleColumns, assign_episodes
from harness.fleet.meters import find_reading_dates
from harness.fleet.parsing import (
    ParsedRows,
    build_episodes,
    convert_dates_to_ages,
    merge_duplicate_observations,
    parse_role_columns,
    read_counts,
    read_units,
)
from harness.fleet.sampling_design import read_weights
from harness.fleet.schema import Layout, TableSchema
from harness.fleet.sensor_faults import validate_readings
from harness.fleet.sensor_profiles import estimate_log_profile
from harness.io.table import Table
from harness.io.times import TimeKind, convert_to_timestamps, read_time_column
from harness.io.training_units import match_training_units

# The columns that a table needs to be read as histories, rather than as one row for each unit.
_HISTORY_ROLES = {"intervals": ("unit", "time", "entry"), "repairs": ("unit", "time", "event")}


class PredictionInput(NamedTuple):
    """One episode for each unit, in the order of their last rows in the table.

    Attributes
    ----------
    observations : Observations
    last_row : ndarray of shape (n_units,)
        The index of each episode's last row in the table.
    age : ndarray of shape (n_units,)
        The current age.
    frequency : ndarray of shape (n_units,)
        The number of units that each episode represents.
    all_failed : bool
        Whether no unit is running, so that all are forecast as of their last rows.
    notes : list of str
    faults : DataFrame
        As from `build_faults`.
    stopped_time : ndarray of shape (n_units,)
        How long after `age` a unit may have run, if its log stopped before the others.
    table : Table or None
        The table that `last_row` indexes, with the columns that name the units.
    component : ndarray of shape (n_units,) or None
        Each life's component, if the fleet has components.
    as_of, last_reading : ndarray of datetime64[ms], of shape (n_units,), or None
        The date from which each unit is forecast, and that of its last reading. None where there are no such dates.
    """

    observations: Observations
    last_row: np.ndarray
    age: np.ndarray
    frequency: np.ndarray
    all_failed: bool
    notes: list[str]
    faults: pd.DataFrame
    stopped_time: np.ndarray
    table: Table | None = None
    component: np.ndarray | None = None
    as_of: np.ndarray | None = None
    last_reading: np.ndarray | None = None


class _Selection(NamedTuple):
    """The episodes to forecast. The rows of `assignment` are those of the table."""

    assignment: EpisodeAssignment
    age: np.ndarray
    all_failed: bool
    notes: list[str]

    def build_input(self, observations: Observations) -> PredictionInput:
        """Return the prediction input for these episodes, without faults."""
        return PredictionInput(
            observations,
            last_row=self.assignment.row[mark_group_ends(self.assignment.episode)],
            age=self.age,
            frequency=self.assignment.episodes.frequency,
            all_failed=self.all_failed,
            notes=self.notes,
            faults=concatenate_faults([]),
            stopped_time=np.zeros(len(self.age)),
        )


def read_prediction_input(
    table: Table,
    schema: TrainingSchema,
    encoding: FeatureEncoder,
    age: str | None,
    as_of: str | None,
    max_age: float,
) -> PredictionInput:
    """Read and validate the units to forecast.

    Parameters
    ----------
    table : Table
    schema : TrainingSchema
    encoding : FeatureEncoder
        The model's, which names the feature columns.
    age : str or None
        The column of current ages.
    as_of : str or None
        The date on which the units are known to be running.
    max_age : float
        The greatest age in training.

    Returns
    -------
    PredictionInput

    Raises
    ------
    InputError
        If a column is missing or invalid, or a status did not occur in training.
    """
    features, table = read_model_features(table, schema, encoding.column_encoders)
    if schema.layout == "log":
        units = _read_log(table, schema, encoding, features, age, as_of, max_age)
    elif age and as_of:
        raise InputError("Give either --age or --as-of.")
    elif not age and _has_history_columns(table, schema):
        units = _read_intervals_or_repairs(table, schema, features, as_of)
    else:
        units = _read_single_rows(table, schema, features, age, as_of)
    # Ages computed from dates cannot be in the wrong unit.
    has_dated_ages = schema.first_observed or (schema.columns.start and schema.time_unit)
    units = add_shift_warnings(
        _add_timestamps(units, schema, as_of), schema, None if has_dated_ages else max_age
    )
    return units._replace(notes=[*table.notes, *units.notes], table=table)


def read_model_features(
    table: Table, schema: TrainingSchema, encoders: Sequence[ColumnEncoder]
) -> tuple[pd.DataFrame, Table]:
    """Parse the columns of `encoders` as training did. Also return `table`, with notes on any rescaling.

    Raises
    ------
    InputError
        If a column is absent or invalid, or has another measurement unit than in training.
    """
    training_ranges = {
        encoder.column: encoder.training_range for encoder in encoders if encoder.training_range
    }
    table = match_training_units(table, training_ranges, schema.measurement_units)
    feature_columns = {
        encoder.column: read_feature(
            table,
            table.resolve_column(encoder.column),
            encoder.fill_value is None,
            verbatim=encoder.is_exact_match,
        )
        for encoder in encoders
    }
    for encoder in encoders:
        if IDLE_LEVEL in encoder.seen_levels:
            feature_columns[encoder.column] = fill_idle_cells(feature_columns[encoder.column])
    return pd.DataFrame(feature_columns, pd.RangeIndex(len(table)), copy=False), table


def add_shift_warnings(
    units: PredictionInput, schema: TrainingSchema, max_age: float | None
) -> PredictionInput:
    """Add notes and faults if the whole fleet differs from training. Without `max_age`, ages are not checked."""
    notes = describe_sensor_shifts(units.observations, schema.log_profile) if schema.log_profile else []
    if max_age is not None:
        notes += describe_age_shift(units.observations, units.age, schema.log_profile, max_age)
    if not notes:
        return units
    faults = concatenate_faults([units.faults, build_faults(Fault.FLEET_SHIFT, np.arange(len(units.age)))])
    return units._replace(notes=[*notes, *units.notes], faults=faults)


def _add_timestamps(units: PredictionInput, schema: TrainingSchema, as_of: str | None) -> PredictionInput:
    """Set `as_of` and `last_reading`, as far as the table or the option gives dates."""
    observations, start = units.observations, None
    if as_of and (parsed := parse_time_option("--as-of", as_of)).kind is TimeKind.DATE:
        start = convert_to_timestamps(parsed.values).repeat(len(units.age))
    if observations.timestamp is None:
        return units._replace(as_of=start)
    is_last = mark_group_ends(observations.episode)
    last_reading = observations.timestamp[is_last]
    if start is None and schema.layout == "log":
        stopped_hours = units.stopped_time * HOURS_PER_TIME_UNIT.get(str(schema.time_unit), 0)
        start = last_reading + convert_to_timestamps(stopped_hours).view("timedelta64[ms]")
    return units._replace(as_of=units.as_of if start is None else start, last_reading=last_reading)


def _has_history_columns(table: Table, schema: TrainingSchema) -> bool:
    roles = _HISTORY_ROLES.get(schema.layout)
    return roles is not None and all(table.find_column(schema.columns.roles.get(role, "")) for role in roles)


def _read_single_rows(
    table: Table, schema: TrainingSchema, features: pd.DataFrame, age: str | None, as_of: str | None
) -> PredictionInput:
    """Read a table with one row for each life."""
    age = age and table.resolve_column(age)
    ages, age_note = read_current_ages(table, schema, age, as_of)
    time_column = table.find_column(schema.columns.time or "")
    count_column = table.find_column(schema.columns.count or "")
    frequency = read_counts(table, count_column) if count_column else np.ones(len(table), int)
    if weight_column := table.find_column(schema.columns.weight or ""):
        frequency = frequency * read_weights(table, weight_column)
    indices = np.arange(len(table))
    rows = RoleColumns(
        table, TableSchema(), indices, ages, np.zeros(len(table), int), ages, frequency=frequency
    )
    assignment = assign_episodes(rows, "lives")
    notes, all_failed = [age_note], False
    if age and time_column and age != time_column:
        notes.append(f'Every row is forecast at that age, however its life in "{time_column}" ended.')
    elif age or as_of:  # without ages, each row is a new unit with those features, whatever its outcome
        has_failed, is_replaced = _find_ended_lives(table, schema, age)
        if all_failed := bool((has_failed | is_replaced).all()):
            has_failed = np.zeros(len(table), bool)
        else:
            notes += _describe_exclusions(
                frequency[has_failed].sum(), frequency[is_replaced & ~has_failed].sum()
            )
        assignment = assignment.select_episodes(indices[~has_failed & ~is_replaced])
    episodes, observations = build_episodes(assignment, "lives", features)
    return _Selection(assignment, episodes.end, all_failed, notes).build_input(observations)


def _find_ended_lives(table: Table, schema: TrainingSchema, age: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the single rows that have failed, and that a later life has replaced."""
    columns = schema.columns
    event, time, unit, start = (
        table.find_column(name or "") for name in (columns.event, columns.time, columns.unit, columns.start)
    )
    has_failed = read_statuses(table, columns.merge_options({"event": event}), schema.event_labels)
    if not columns.event and columns.as_of and time and not age:  # in training, only failures had an end date
        has_failed = np.isfinite(read_time_column(table, time).values)
    if not unit:
        return has_failed, np.zeros(len(table), bool)
    start_times = read_time_column(table, start).values if start else None
    return has_failed, find_replaced_lives(read_units(table, unit)[1], start_times, has_failed)


def _describe_exclusions(failed_count: int, replaced_count: int = 0) -> list[str]:
    counts = {"unit(s) have failed": failed_count, "row(s) are earlier lives of a unit": replaced_count}
    return [f"{count:,.0f} {subject}, and are left out." for subject, count in counts.items() if count]


def _parse_histories(
    table: Table, schema: TrainingSchema, age: str | None, as_of: str | None = None
) -> tuple[ParsedRows, list[str]]:
    """Parse the role columns of a table with several rows for each unit. Also return notes."""
    columns = resolve_history_columns(table, schema, age)
    if schema.columns.start or schema.first_observed:  # an empty time means running at `as_of`
        columns = columns.merge_options({"as_of": as_of})
    parsed = parse_role_columns(
        table, columns, lambda _: EventCauses(read_statuses(table, columns, schema.event_labels).astype(int))
    )
    validate_time_unit(parsed.ages, schema)
    notes = []
    if parsed.ages.is_calendar_time and (
        unseen_count := sum(name not in schema.first_observed for name in parsed.unit_names)
    ):
        notes.append(
            f"Training never saw {unseen_count:,} unit(s), so their ages count from their first rows here."
        )
    # A countdown gives the ages alone: the current episode ends at its last row.
    return parsed._replace(rows=parsed.rows._replace(remaining_time=None)), notes


def _read_intervals_or_repairs(
    table: Table, schema: TrainingSchema, features: pd.DataFrame, as_of: str | None
) -> PredictionInput:
    parsed, notes = _parse_histories(table, schema, None, as_of)
    elapsed_time = compute_time_until(parsed.rows, schema, as_of)
    rows = convert_dates_to_ages(parsed, schema.first_observed)
    selection = _select_latest_episodes(rows, np.arange(len(table)), schema.layout, elapsed_time)
    _, observations = build_episodes(selection.assignment, schema.layout, features, parsed.ages)
    # An interval's features hold until the next observation, so its end is not needed.
    observations = merge_duplicate_observations(observations._replace(interval_end=None))
    units = selection.build_input(observations)._replace(notes=notes + selection.notes)
    if parsed.ages.date is None:
        return units
    hours = parsed.ages.date[units.last_row] * HOURS_PER_TIME_UNIT[str(parsed.ages.unit)]
    return units._replace(as_of=convert_to_timestamps(hours))


def _read_log(
    table: Table,
    schema: TrainingSchema,
    encoding: FeatureEncoder,
    features: pd.DataFrame,
    age: str | None,
    as_of: str | None,
    max_age: float,
) -> PredictionInput:
    """Read each unit's current episode from a log, and validate its whole history."""
    (rows, unit_names, ages, _), notes = _parse_histories(table, schema, age)
    start = read_time_column(table, rows.columns.start).values if rows.columns.start else None
    dates = find_reading_dates(rows, list(features)) if ages.date is None else ages.date
    current = select_current_lives(
        rows, unit_names, start, dates, schema.first_observed, schema.failure_dates
    )
    elapsed_time = compute_time_until(rows, schema, as_of)
    selection = _select_latest_episodes(current.rows, current.table_row, "log", elapsed_time)
    episodes, observations = build_episodes(selection.assignment, "log", features, ages, dates)
    profile, unit = schema.log_profile, episodes.unit
    stopped_time = np.zeros(len(unit))
    if dates is not None and not selection.all_failed:
        interval = profile.reading_interval if profile else None
        stopped_time = compute_stopped_time(
            observations.episode, observations.age, dates[selection.assignment.row], interval, max_age
        )
    observations = merge_duplicate_observations(observations)
    profile = profile or estimate_log_profile(
        observations, {encoder.column: encoder.training_range for encoder in encoding.column_encoders}
    )
    observations, sensor_faults = validate_readings(observations, profile)
    faults = concatenate_faults(
        [
            sensor_faults,
            build_restart_faults(observations, current.restart_age[unit], f' in "{rows.columns.time}"'),
            build_stopped_faults(observations, stopped_time),
            build_faults(Fault.REUSED_ID, np.flatnonzero(current.is_reused[unit])),
        ]
    )
    return selection.build_input(observations)._replace(
        notes=[*notes, *selection.notes, *describe_faults(faults, get_unit_spellings(rows)[unit])],
        faults=faults,
        stopped_time=np.zeros(len(unit)) if as_of else stopped_time,  # an age on `as_of` includes it
    )


def _select_latest_episodes(
    rows: RoleColumns, table_row: np.ndarray, layout: Layout, elapsed_time: np.ndarray
) -> _Selection:
    """Select each unit's latest episode, unless it has failed.

    `table_row` maps `rows` to the rows of the table, which index `elapsed_time`, the time until --as-of.
    """
    assignment = assign_episodes(rows, layout)
    assignment = assignment._replace(row=table_row[assignment.row])
    episodes = assignment.episodes
    last_row = assignment.row[mark_group_ends(assignment.episode)]
    if (is_late := elapsed_time[last_row] < 0).any():
        raise rows.table.build_cell_error(
            str(rows.columns.time), last_row[is_late].min(), "is after --as-of."
        )
    latest = np.flatnonzero(mark_group_ends(episodes.unit))
    if layout == "repairs":  # a repaired unit runs on from age 0
        running, age = latest, np.where(episodes.failed, 0, episodes.end)
    else:
        running, age = latest[~episodes.failed[latest]], episodes.end
    all_failed = not len(running)
    notes = [] if all_failed else _describe_exclusions(len(latest) - len(running))
    selected = latest if all_failed else running
    selected = selected[last_row[selected].argsort()]
    age = (age + elapsed_time[last_row])[selected]
    return _Selection(assignment.select_episodes(selected), age, all_failed, notes)
