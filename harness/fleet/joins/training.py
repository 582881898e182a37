"""Reading a fleet file's tables for training: the join, with the screening and validation around it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.ambiguity import SchemaAmbiguity, raise_ambiguities
from harness.fleet.causes import CENSORED
from harness.fleet.feature_columns import read_features
from harness.fleet.fleet import ExclusionReason, Fleet
from harness.fleet.joins.components import describe_absent_components, validate_component_names
from harness.fleet.joins.joining import (
    describe_unknown_origins,
    find_lives,
    join_lives,
)
from harness.fleet.joins.record_period import detect_period_mismatch
from harness.fleet.joins.register import screen_attributes
from harness.fleet.joins.tables import FleetTables
from harness.fleet.joins.timeline import Timeline, build_timeline
from harness.fleet.joins.unit_matching import UNMATCHED, match_units
from harness.fleet.schema import FEATURE_OPTIONS, TableSchema
from harness.fleet.screening import screen_features
from harness.fleet.validation import validate_training_log
from harness.io.table import Table, normalize_name
from harness.io.training_units import find_column_units


class _FeatureReader:
    """Parses the features of each table, and remembers what it found."""

    def __init__(self, columns: TableSchema) -> None:
        self._columns = columns
        self.names: list[str] = []
        self.date_names: list[str] = []
        self.measurement_units: dict[str, str] = {}

    def __call__(self, table: Table) -> pd.DataFrame:
        options = {
            option: list(filter(None, map(table.find_column, getattr(self._columns, option))))
            for option in ("drop", "keep", "categorical")
        }
        features, date_columns = read_features(table, TableSchema.from_mapping(options))
        self.names += list(table.cells)
        self.date_names += (date_names := [name for name in date_columns if name not in options["keep"]])
        self.measurement_units |= find_column_units(table, features.select_dtypes("number"))
        return features.drop(columns=date_names)


def join_training_fleet(tables: FleetTables) -> Fleet:
    """Join a fleet file's tables, and screen and validate the result.

    Parameters
    ----------
    tables : FleetTables
        Already cut at any as-of date.

    Returns
    -------
    Fleet

    Raises
    ------
    InputError
        If a table is invalid or ambiguous, or no failure was observed.
    """
    if not tables.config.failures:
        raise InputError(
            f"{tables.name}: training with [replacements] or [[events]] needs [failures]. If the readings mark the "
            "failures, name their file there too, with a filter such as where = { failed = 1 }."
        )
    reader = _FeatureReader(tables.columns)
    timeline = build_timeline(tables, reader, None)
    validate_component_names(tables, timeline)
    lives, notes = find_lives(tables, timeline)
    if timeline.readings:
        notes += describe_unknown_origins(timeline, lives, "so their ages count from the first reading")
    else:
        notes += describe_unknown_origins(timeline, lives, "so their ages are unknown, and they are left out")
        lives = lives[lives["has_origin"]]
    lives = lives[(lives["end"] > lives["entry"]) | (lives["cause"] != CENSORED)]
    notes = [*timeline.notes, *notes]
    if not (lives["cause"] != CENSORED).any():
        raise InputError(
            " ".join(
                [f"{tables.name}: no unit failed under observation, and training needs a failure.", *notes]
            )
        )
    trusted_names = set(map(normalize_name, [*tables.columns.keep, *tables.columns.condition]))
    attributes = timeline.attributes
    excluded, ambiguities = screen_attributes(
        attributes[[name for name in attributes if normalize_name(name) not in trusted_names]],
        *_count_failures_by_unit(tables, timeline),
    )
    timeline = timeline._replace(attributes=attributes.drop(columns=list(excluded)))
    ambiguities += detect_period_mismatch(tables, timeline, lives)
    for message in describe_absent_components(tables, timeline):
        # A component may well never fail in some type of unit, but it would still be replaced.
        if tables.config.replacements:
            ambiguities.append(SchemaAmbiguity(message))
        else:
            notes.append(message)
    raise_ambiguities(tables.name, ambiguities)
    fleet = join_lives(tables, timeline, lives).drop_unused_causes()
    fleet = _screen_joined_features(fleet, reader.names)
    if fleet.layout == "log":
        fleet, fault_notes = validate_training_log(fleet, np.asarray(fleet.unit_names))
        notes += fault_notes
    return replace(
        fleet,
        notes=[*_describe_lives(timeline, lives), *notes],
        excluded_columns={
            **dict.fromkeys(reader.date_names, ExclusionReason.DATE),
            **excluded,
            **fleet.excluded_columns,
        },
        measurement_units=reader.measurement_units,
        age_feature=f"{fleet.columns.time or 'time'} since the first row",
    )


def _count_failures_by_unit(tables: FleetTables, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit's number of failures up to any as-of date, and its number of rows in the whole table."""
    rows, unit_count = timeline.orders.rows, len(timeline.units.names)
    counts = np.bincount(rows["unit"][rows["cause"] != CENSORED], minlength=unit_count)
    if tables.as_of is None or not (failures := tables.uncut_failures):
        return counts, counts
    unit = match_units(failures.table, failures.get_column("unit"), timeline.units)[0]
    return counts, np.bincount(unit[unit != UNMATCHED], minlength=unit_count)


def _screen_joined_features(fleet: Fleet, source_names: list[str]) -> Fleet:
    """Screen the tables' own columns. The derived ones cannot leak, and are dropped only if constant."""
    assert fleet.join is not None
    features = fleet.observations.features
    derived_names = [name for name in fleet.join.derived_columns if name in features]
    header = Table(fleet.name, pd.DataFrame(columns=[*source_names, *derived_names]))
    columns = fleet.columns.model_copy(
        update={
            name: list(map(header.resolve_column, getattr(fleet.columns, name))) for name in FEATURE_OPTIONS
        }
    )
    unused_names = [
        name
        for name in derived_names
        if name in columns.drop or (features[name] == features[name].iloc[0]).all()
    ]
    fleet = fleet.replace_features(features.drop(columns=unused_names))
    return replace(
        screen_features(replace(fleet, columns=columns.keep_columns(derived_names)), {}), columns=columns
    )


def _describe_lives(timeline: Timeline, lives: pd.DataFrame) -> list[str]:
    notes = ["A work order ends a life and starts the next. The lives of a unit stay in one fold."]
    if components := timeline.orders.components:
        counts = np.bincount(lives["component"], lives["cause"] != CENSORED, len(components))
        listing = ", ".join(f'"{name}" {count:,.0f}' for name, count in zip(components, counts, strict=True))
        notes.append(f"The work orders name {len(components)} component(s), with these failures: {listing}.")
    if types := timeline.events.types:
        notes.append(
            f"{len(timeline.events.key):,} event(s) of {len(types)} type(s) are features of their units."
        )
    return notes
