"""Validation of a training log, by the detectors that also validate a log to forecast."""

from dataclasses import replace

import numpy as np

from harness.fleet.faults import Fault, build_faults, describe_faults
from harness.fleet.fleet import Fleet
from harness.fleet.layouts import RoleColumns
from harness.fleet.meters import correct_meters
from harness.fleet.sensor_faults import validate_readings
from harness.fleet.sensor_profiles import LogProfile, learn_log_profile


def continue_training_meters(
    rows: RoleColumns, reading_dates: np.ndarray | None, unit_names: np.ndarray
) -> tuple[RoleColumns, list[str]]:
    """Continue the ages of a log across meter restarts.

    A table with a countdown or a start column, or in which a restart follows a failure, is returned unchanged.

    Parameters
    ----------
    rows : RoleColumns
        The role columns of a table that may be a log, and whose times are not dates.
    reading_dates : ndarray of shape (n_rows,) or None
        The dates that order the rows.
    unit_names : ndarray of shape (n_units,)

    Returns
    -------
    rows : RoleColumns
    notes : list of str
    """
    columns = rows.columns
    if columns.remaining or columns.start:
        return rows, []
    correction = correct_meters(rows, reading_dates)
    if correction.follows_failure.any():
        return rows, []
    faults = build_faults(Fault.METER_RESTART, rows.unit[correction.is_restart], f' in "{columns.time}"')
    return rows._replace(time=rows.time + correction.offset), describe_faults(faults, unit_names)


def learn_fleet_profile(fleet: Fleet) -> LogProfile:
    """Learn the valid behaviour of a log's columns. Of a fleet file's, only the readings are measurements."""
    if not (join := fleet.join):
        return learn_log_profile(fleet.observations, fleet.columns.keep)
    count_columns = tuple(join.name_event_columns(event_type)[0] for event_type in join.event_types)
    profile = learn_log_profile(fleet.observations, fleet.columns.keep, join.sensors)
    return profile.model_copy(update={"event_count_columns": count_columns})


def validate_training_log(fleet: Fleet, unit_names: np.ndarray) -> tuple[Fleet, list[str]]:
    """Set aside missing-value codes and frozen readings, and report them and silent sensors.

    Parameters
    ----------
    fleet : Fleet
        A log. Every value of its `columns.keep` is valid.
    unit_names : ndarray of shape (n_lives,)
        The name of each life's unit.

    Returns
    -------
    fleet : Fleet
    notes : list of str
    """
    observations, faults = validate_readings(fleet.observations, learn_fleet_profile(fleet))
    notes = describe_faults(faults[faults["kind"].isin([Fault.CODE, Fault.FROZEN])], unit_names)
    if notes:
        notes.append("If those readings are valid, pass the column to --keep.")
    silences = faults[faults["kind"] == Fault.SILENT]
    return replace(fleet, observations=observations), notes + describe_faults(silences, unit_names)
