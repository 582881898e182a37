"""The units to forecast, and the histories of all lives, from a fleet file's tables."""

from dataclasses import replace

import numpy as np
import pandas as pd

from harness.exceptions import InputError, join_names
from harness.features.encoding import FeatureEncoder
from harness.features.prediction_input import PredictionInput, add_shift_warnings, read_model_features
from harness.features.training_schema import TrainingSchema
from harness.fleet.current_lives import compute_stopped_time
from harness.fleet.faults import build_stopped_faults, concatenate_faults, describe_faults, list_units
from harness.fleet.fleet import Fleet, JoinSchema, mark_group_ends
from harness.fleet.joins.joining import describe_unknown_origins, find_lives, join_lives
from harness.fleet.joins.tables import FleetTables
from harness.fleet.joins.timeline import Timeline, build_timeline
from harness.fleet.sensor_faults import validate_readings
from harness.io.table import Table
from harness.io.times import TimeKind, convert_to_timestamps


def read_joined_histories(tables: FleetTables, schema: TrainingSchema, encoding: FeatureEncoder) -> Fleet:
    """Return all the lives in `tables`, with the model's features, and neither screened nor validated.

    Raises
    ------
    InputError
        If the tables are invalid, or lack what the model was trained on.
    """
    timeline, lives, notes = _read_lives(tables, schema, encoding)
    return replace(_join_model_features(tables, timeline, lives, encoding), notes=notes)


def read_joined_input(
    tables: FleetTables, schema: TrainingSchema, encoding: FeatureEncoder, max_age: float
) -> PredictionInput:
    """Read and validate the running life of each component of each unit.

    Parameters
    ----------
    tables : FleetTables
        Already cut at any as-of date.
    schema : TrainingSchema
    encoding : FeatureEncoder
    max_age : float
        The greatest age in training.

    Returns
    -------
    PredictionInput
        By unit and component. Its `table` has a row for each, with the unit's name.

    Raises
    ------
    InputError
        If the tables are invalid, or lack what the model was trained on.
    """
    timeline, lives, notes = _read_lives(tables, schema, encoding)
    all_failed = not lives["is_running"].any()
    if not all_failed and (is_retired := timeline.periods.is_retired).any():
        notes.append(f"Out of service, and left out: {list_units(timeline.units.spellings[is_retired])}.")
    lives = (
        lives.drop_duplicates(["unit", "component"], keep="last")
        if all_failed
        else lives[lives["is_running"]]
    )
    notes += describe_unknown_origins(timeline, lives, "so their ages count from the start of their records")
    fleet = _join_model_features(tables, timeline, lives, encoding)
    observations, unit, end = fleet.observations, lives["unit"].to_numpy(), lives["end"].to_numpy()
    now = end if tables.as_of is None or all_failed else np.full(len(lives), tables.as_of)
    faults, stopped_time, last_reading = concatenate_faults([]), np.zeros(len(lives)), None
    if schema.log_profile:
        observations, faults = validate_readings(observations, schema.log_profile)
    is_dated = tables.kind is TimeKind.DATE
    if is_dated and (readings := timeline.readings):
        is_last = mark_group_ends(readings.episode)
        positions = readings.episode[is_last].searchsorted(unit)
        last_reading = readings.age[is_last][positions]
        interval = schema.log_profile.reading_interval if schema.log_profile else None
        time = readings.age / tables.time_scale
        lag = compute_stopped_time(readings.episode, time, time, interval, max_age)[positions] * (
            not all_failed
        )
        faults = concatenate_faults([faults, build_stopped_faults(observations, lag)])
        stopped_time = (lag - (now - last_reading) / tables.time_scale).clip(0)
    names = pd.DataFrame({schema.columns.unit or "unit": fleet.unit_names}, pd.RangeIndex(1, len(lives) + 1))
    units = PredictionInput(
        observations,
        last_row=np.arange(len(lives)),
        age=(now - lives["origin"].to_numpy()) / tables.time_scale,
        frequency=fleet.episodes.frequency if fleet.episodes.weight is None else fleet.episodes.weight,
        all_failed=all_failed,
        notes=notes + describe_faults(faults, _name_components(fleet)),
        faults=faults,
        stopped_time=stopped_time,
        table=Table(tables.name, names),
        component=fleet.component_names,
        as_of=convert_to_timestamps(now + stopped_time * tables.time_scale) if is_dated else None,
        last_reading=None if last_reading is None else convert_to_timestamps(last_reading),
    )
    return add_shift_warnings(units, schema, None if is_dated else max_age)


def _name_components(fleet: Fleet) -> np.ndarray:
    names = np.asarray(fleet.unit_names).astype(str)
    return names if fleet.component_names is None else names + " " + fleet.component_names.astype(str)


def _read_lives(
    tables: FleetTables, schema: TrainingSchema, encoding: FeatureEncoder
) -> tuple[Timeline, pd.DataFrame, list[str]]:
    if (tables.kind is TimeKind.NUMBER) != (schema.time_unit is None):
        expected = "dates or durations" if schema.time_unit else "plain numbers"
        raise InputError(
            f"{tables.name}: the times are {tables.kind.value}s; expected {expected}, as in training."
        )
    join, unit_notes = schema.join or JoinSchema(), list[str]()
    absent = [section for section in join.sections if not getattr(tables.config, section)]
    if {"events", "components"} & set(absent) or (
        tables.kind is TimeKind.DATE and {"failures", "replacements"} & set(absent)
    ):
        raise InputError(
            f"{tables.name} lacks tables that the model was trained with, and that give each life's age and "
            f"history: {join_names(absent)}."
        )

    def read_features(table: Table) -> pd.DataFrame:
        encoders = [encoder for encoder in encoding.column_encoders if table.find_column(encoder.column)]
        features, table = read_model_features(replace(table, notes=()), schema, encoders)
        unit_notes.extend(table.notes)
        return features

    timeline = build_timeline(tables, read_features, join)
    lives, notes = find_lives(tables, timeline)
    if lives.empty:
        raise InputError(f"{tables.name}: no unit has records between its start and its end.")
    return timeline, lives, [*timeline.notes, *unit_notes, *notes]


def _join_model_features(
    tables: FleetTables, timeline: Timeline, lives: pd.DataFrame, encoding: FeatureEncoder
) -> Fleet:
    names = [encoder.column for encoder in encoding.column_encoders]
    fleet = join_lives(tables, timeline, lives, names)
    features = fleet.observations.features
    absent = [name for name in names if name not in features]
    # In a long-format log, a sensor without readings has no column.
    if absent and not (tables.columns.tag and timeline.readings and timeline.readings.features.shape[1]):
        raise InputError(f"{tables.name}: no table has the model's column(s) {join_names(absent)}.")
    return fleet.replace_features(features.reindex(columns=names))
