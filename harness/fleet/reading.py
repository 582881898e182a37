"""Reading a training table as a fleet: parsing, with the checks and the screening around it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.exceptions import InputError, join_names
from harness.fleet.ages import Ages
from harness.fleet.ambiguity import (
    AmbiguousSchemaError,
    SchemaAmbiguity,
    list_option_values,
    raise_ambiguities,
)
from harness.fleet.as_of import censor_countdowns, cut_table
from harness.fleet.causes import CENSORED, EventCauses, read_causes
from harness.fleet.faults import get_unit_spellings
from harness.fleet.feature_columns import read_features
from harness.fleet.fleet import Episodes, ExclusionReason, Fleet, mark_group_starts
from harness.fleet.idle_cells import fill_event_columns
from harness.fleet.layout_inference import infer_layout
from harness.fleet.layouts import EpisodeAssignment, RoleColumns, assign_episodes
from harness.fleet.log_checks import (
    build_time_restart_ambiguity,
    detect_false_countdown,
    detect_long_format,
    detect_meter_restarts,
)
from harness.fleet.long_format import pivot_tags
from harness.fleet.meters import find_reading_dates, reject_overlaid_histories, remove_stray_times
from harness.fleet.missing_values import apply_missing_values
from harness.fleet.parsing import (
    MAX_EPISODE_COUNT,
    build_episodes,
    convert_dates_to_ages,
    describe_merged_rows,
    find_first_dates,
    merge_duplicate_observations,
    parse_role_columns,
    read_units,
)
from harness.fleet.roles import find_undeclared_roles
from harness.fleet.sampling_bias import (
    detect_duplicate_rows,
    detect_missing_survivors,
    detect_sampling_weights,
)
from harness.fleet.sampling_design import read_sampling_design
from harness.fleet.schema import Layout, TableSchema, format_flag
from harness.fleet.screening import screen_features
from harness.fleet.thresholds import end_lives_at_thresholds
from harness.fleet.validation import continue_training_meters, validate_training_log
from harness.io.table import Table
from harness.io.times import parse_date_candidates
from harness.io.training_units import find_column_units


def read_fleet(table: Table, columns: TableSchema, all_fail: bool = False) -> Fleet:
    """Read a table as a fleet.

    Parameters
    ----------
    table : Table
    columns : TableSchema
        The column options.
    all_fail : bool, default False
        Read a table without an event column as a log of units that each fail at their last row.

    Returns
    -------
    Fleet

    Raises
    ------
    AmbiguousSchemaError
        If the table is ambiguous. To collect all ambiguities in one error, reading continues with the proven or
        provisional options of each.
    InputError
        If the table is invalid.
    """
    ambiguities: list[SchemaAmbiguity] = []
    assumptions: list[str] = []
    while True:
        try:
            prepared_table, remaining = prepare_table(table, columns)
            fleet = _build_fleet(prepared_table, remaining.resolve_column_names(prepared_table), all_fail)
            if not ambiguities:
                tag_options = {"tag": columns.tag, "value": columns.value}
                return replace(fleet, columns=fleet.columns.merge_options(tag_options))
            break
        except AmbiguousSchemaError as error:
            known_descriptions = {ambiguity.description for ambiguity in ambiguities}
            new_ambiguities = [
                ambiguity
                for ambiguity in error.ambiguities
                if ambiguity.description not in known_descriptions
            ]
        except InputError as error:
            if not ambiguities:
                raise
            description = f"With {' '.join(assumptions)}, this error would remain: {error.format_message()}"
            new_ambiguities = [SchemaAmbiguity(description)]
        ambiguities += new_ambiguities
        assumed_options = [
            options
            for ambiguity in new_ambiguities
            if (options := ambiguity.proven_options or ambiguity.provisional_options)
        ]
        if not assumed_options:
            break
        for options in assumed_options:
            columns = columns.merge_options(options)
            assumptions += [f'{format_flag(name)} "{value}"' for name, value in list_option_values(options)]
    raise AmbiguousSchemaError(table.name, ambiguities)


def prepare_table(table: Table, columns: TableSchema) -> tuple[Table, TableSchema]:
    """Empty the missing-value codes, cut the table at --as-of, and pivot its tags.

    Returns
    -------
    table : Table
    columns : TableSchema
        The options that remain to be applied.

    Raises
    ------
    InputError
        If a time, a unit or a tag is invalid.
    """
    if columns.tag or columns.value:
        columns = columns.merge_options({"layout": columns.layout or "log"})
        if columns.layout != "log":
            raise InputError(f"--tag and --value are for --layout log, not for {columns.layout}.")
    table = apply_missing_values(table, columns.merge_options({"value": None}))
    table, columns = cut_table(table, columns)
    if columns.tag or columns.value:
        table = pivot_tags(table, columns)[0]
    return table, columns.merge_options({"tag": None, "value": None})


def read_unscreened_fleet(
    table: Table,
    columns: TableSchema,
    features: pd.DataFrame,
    name_columns: Iterable[str],
    first_dates: Mapping[str, float],
) -> Fleet:
    """Read all the lives of a table for a trained model, without inference, screening or validation.

    Parameters
    ----------
    table : Table
        From `prepare_table`.
    columns : TableSchema
        The training options, with the layout.
    features : DataFrame of shape (n_rows, n_features)
    name_columns : iterable of str
        The columns that named the lives in training.
    first_dates : mapping of str to float
        As `Fleet.first_observed` in training.

    Returns
    -------
    Fleet

    Raises
    ------
    InputError
        If a column with a role is absent or invalid.
    """
    columns = columns.resolve_column_names(table)
    assert columns.layout is not None
    parsed = parse_role_columns(
        table, columns, lambda ages: _read_training_causes(table, columns, ages, False, is_partial=True)
    )
    rows, ages, reading_dates = convert_dates_to_ages(parsed, first_dates), parsed.ages, None
    if columns.layout == "log" and ages.date is None:
        reading_dates = find_reading_dates(rows, list(features))
        rows = continue_training_meters(rows, reading_dates, parsed.unit_names)[0]
    countdowns = censor_countdowns(parsed.rows, ages)
    rows = rows._replace(cause=countdowns.cause, remaining_time=countdowns.remaining_time)
    assignment = assign_episodes(rows, columns.layout)
    assignment, causes, _ = end_lives_at_thresholds(assignment, features, parsed.causes, columns)
    fleet = _assemble_fleet(rows, ages, causes, assignment, columns.layout, features, reading_dates)[0]
    if columns.layout == "log":
        fleet = replace(fleet, observations=merge_duplicate_observations(fleet.observations))
    return replace(fleet, notes=table.notes, unit_names=_read_unit_names(table, name_columns, assignment))


def _assemble_fleet(
    rows: RoleColumns,
    ages: Ages,
    causes: EventCauses,
    assignment: EpisodeAssignment,
    layout: Layout,
    features: pd.DataFrame,
    reading_dates: np.ndarray | None,
) -> tuple[Fleet, list[str]]:
    """Build the fleet of the assigned rows, with its fold groups and sampling design. Also return notes."""
    table, columns = rows.table, rows.columns
    episodes, observations = build_episodes(assignment, layout, features, ages, reading_dates)
    if columns.machine:
        first_rows = assignment.row[mark_group_starts(assignment.episode)]
        episodes = episodes._replace(unit=read_units(table, columns.machine)[1][first_rows])
    fleet = Fleet(
        table.name, layout, episodes, observations, columns, causes.names, causes.competing, ages.unit
    )
    return read_sampling_design(fleet, rows, ages, assignment)


def _read_unit_names(
    table: Table, name_columns: Iterable[str], assignment: EpisodeAssignment
) -> np.ndarray | None:
    """Return each life's cell in the first of `name_columns`, if `table` has that column."""
    if not (column := table.find_column(next(iter(name_columns), ""))):
        return None
    first_rows = assignment.row[mark_group_starts(assignment.episode)]
    return table.cells[column].iloc[first_rows].convert_dtypes().to_numpy(object)


def _build_fleet(table: Table, columns: TableSchema, all_fail: bool) -> Fleet:
    """Read the table once, raising at the first stage that finds an ambiguity."""
    _validate_outcome_options(table, columns, all_fail)
    if all_fail and not (columns.event or columns.layout or columns.entry):
        columns = columns.merge_options({"layout": "log"})
    rows, unit_names, ages, causes = parse_role_columns(
        table, columns, lambda ages: _read_training_causes(table, columns, ages, all_fail)
    )
    raise_ambiguities(table.name, [detect_long_format(rows), detect_false_countdown(rows)])
    raise_ambiguities(table.name, find_undeclared_roles(rows))
    rows = censor_countdowns(rows, ages)
    unit_spellings = get_unit_spellings(rows) if columns.unit else unit_names
    reading_dates, meter_notes = None, list[str]()
    if columns.unit and columns.layout in (None, "log") and rows.entry is None and ages.date is None:
        if (corrected_table := remove_stray_times(rows)) is not table:
            return _build_fleet(corrected_table, columns, all_fail)
        reading_dates = find_reading_dates(rows, [])
        rows, meter_notes = _continue_meters(rows, reading_dates, unit_spellings)

    layout = infer_layout(rows)
    if layout == "log":
        table.reject_invalid_rows(str(columns.time), ages.is_open_ended, "is no time for a reading.")
    assignment = assign_episodes(rows, layout)
    if layout == "log" and columns.time and ages.date is None and reading_dates is None:
        reject_overlaid_histories(rows)
    _validate_episode_counts(table, assignment.episodes, needs_failure=not columns.thresholds)
    first_rows = assignment.row[mark_group_starts(assignment.episode)]
    features, date_columns = read_features(table, columns)
    assignment, causes, threshold_notes = end_lives_at_thresholds(assignment, features, causes, columns)
    fleet, design_notes = _assemble_fleet(rows, ages, causes, assignment, layout, features, reading_dates)
    if columns.as_of:
        fleet = fleet.drop_unused_causes()
    notes = [*table.notes, *meter_notes, *design_notes, *_describe_assumptions(fleet, rows, len(unit_names))]
    notes += threshold_notes

    date_columns = {name: hours[assignment.row] for name, hours in date_columns.items()}
    fleet = _screen_fleet(fleet, rows, ages, features, date_columns)
    if layout == "log":
        fleet = replace(fleet, observations=merge_duplicate_observations(fleet.observations))
        notes += describe_merged_rows(len(assignment.row) - len(fleet.observations.age))
        fleet, fault_notes = validate_training_log(fleet, unit_spellings[rows.unit[first_rows]])
        notes += fault_notes
    if rows.is_calendar_time:
        first_dates = dict(zip(unit_names, find_first_dates(rows).tolist(), strict=True))
        fleet = replace(fleet, first_observed=first_dates)
    id_columns = [name for name, reason in fleet.excluded_columns.items() if reason is ExclusionReason.NAME]
    return replace(
        fleet,
        unit_names=_read_unit_names(table, [columns.unit] if columns.unit else id_columns, assignment),
        notes=notes,
        event_labels=causes.labels,
        measurement_units=find_column_units(table, fleet.observations.features.select_dtypes("number")),
        age_feature=f"{columns.time or 'time'} since the first row",
    )


def _validate_outcome_options(table: Table, columns: TableSchema, all_fail: bool) -> None:
    has_time = columns.time or columns.remaining
    has_event = columns.event or columns.as_of or columns.remaining or columns.thresholds or all_fail
    if not has_time or not (has_event or parse_date_candidates(table, str(columns.time))):
        raise InputError(f"Name the --time and --event columns. {table.name} has: {join_names(table.cells)}.")
    if not columns.event and (columns.event_value or columns.running_value):
        raise InputError("--event-value or --running-value needs an --event column.")


def _validate_episode_counts(table: Table, episodes: Episodes, needs_failure: bool) -> None:
    if (episode_count := episodes.frequency.sum()) > MAX_EPISODE_COUNT:
        raise InputError(f"{table.name} has {episode_count:,} lives; the limit is {MAX_EPISODE_COUNT:,}.")
    if needs_failure and not (episodes.failed & (episodes.frequency > 0)).any():
        raise InputError(f"{table.name}: no unit failed, and training needs at least one failure.")


def _continue_meters(
    rows: RoleColumns, reading_dates: np.ndarray | None, unit_names: np.ndarray
) -> tuple[RoleColumns, list[str]]:
    """Continue the ages across meter restarts, if --layout log declares that each unit has one life."""
    continued_rows, notes = continue_training_meters(rows, reading_dates, unit_names)
    if rows.columns.layout or not notes:
        return continued_rows, notes
    if np.mean(rows.cause == CENSORED) > 0.5:
        raise AmbiguousSchemaError(rows.table.name, [build_time_restart_ambiguity(rows, continued_rows.time)])
    return rows, []  # most rows are failures, so they are not readings


def _screen_fleet(
    fleet: Fleet, rows: RoleColumns, ages: Ages, features: pd.DataFrame, date_columns: dict[str, np.ndarray]
) -> Fleet:
    """Exclude unsafe features and detect biased samples. `features` is by row, `date_columns` by observation."""
    raise_ambiguities(fleet.name, detect_sampling_weights(fleet))
    if fleet.layout == "log":
        raise_ambiguities(fleet.name, detect_meter_restarts(fleet))
        fleet = fleet.replace_features(
            fill_event_columns(fleet.observations.features, fleet.observations.episode)
        )
    fleet = screen_features(fleet, date_columns)
    ambiguities: list[SchemaAmbiguity] = []
    if fleet.layout in ("lives", "repairs"):
        ambiguities += detect_duplicate_rows(rows, features[list(fleet.observations.features)])
    if fleet.layout == "lives":
        ambiguities += detect_missing_survivors(fleet, ages.start, ages.as_of, date_columns)
    raise_ambiguities(fleet.name, ambiguities)
    return fleet


def _read_training_causes(
    table: Table, columns: TableSchema, ages: Ages, all_fail: bool, is_partial: bool = False
) -> EventCauses:
    is_open = table.mark_open_rows()
    if not columns.event:
        if columns.thresholds and not columns.remaining:
            return EventCauses(np.full(len(table), CENSORED))
        if not (columns.as_of or columns.remaining or all_fail):
            raise InputError(
                "Name the --event column or, if every row failed, the last day of records with --as-of."
            )
        return EventCauses((~ages.is_open_ended & ~is_open).astype(int))
    causes = read_causes(table, columns, is_partial or table.open_rows is not None)
    causes = causes._replace(codes=np.where(is_open, CENSORED, causes.codes))
    table.reject_invalid_rows(
        str(columns.time), ages.is_open_ended & (causes.codes > 0), "is no time for a failure."
    )
    return causes


def _describe_assumptions(fleet: Fleet, rows: RoleColumns, unit_count: int) -> list[str]:
    columns, layout = fleet.columns, fleet.layout
    has_renewals = len(fleet.episodes.end) > unit_count
    notes = []
    if columns.unit and (variant_count := rows.table.cells[columns.unit].nunique() - unit_count):
        notes.append(
            f'{variant_count:,} name(s) in "{columns.unit}" differ from another only in spelling, and are one unit.'
        )
    if not columns.event and layout == "log" and (columns.remaining or not columns.thresholds):
        notes.append("Every unit is taken to fail at the end of its log.")
    if layout == "lives" and fleet.episodes.failed.all():
        notes.append("Every life ends in failure. If censored units were left out, add them.")
    if rows.is_calendar_time or (columns.remaining and not columns.time):
        notes.append("Ages count from each unit's first row.")
    if layout in ("intervals", "repairs") and has_renewals:
        notes.append("A life begins at age 0 when the unit's last one ends.")
    if columns.unit and has_renewals:
        notes.append("The lives of a unit stay in one fold.")
    if columns.start and not fleet.time_unit:
        notes.append(
            f'Ages are "{columns.time}" less "{columns.start}", in their own unit: days, for spreadsheet dates.'
        )
    return notes
