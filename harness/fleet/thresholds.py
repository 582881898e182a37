"""Failure as a threshold: a life ends at its first valid reading that reaches a declared value."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.causes import CENSORED, EventCauses
from harness.fleet.fleet import Observations, mark_group_starts
from harness.fleet.layouts import EpisodeAssignment
from harness.fleet.parsing import build_episodes, merge_duplicate_observations
from harness.fleet.schema import TableSchema, Threshold
from harness.fleet.sensor_faults import validate_readings
from harness.fleet.sensor_profiles import learn_log_profile

# The cause of a crossing, in a table whose event column has several causes.
THRESHOLD_CAUSE = "threshold"


def mark_crossings(values: np.ndarray, threshold: Threshold) -> np.ndarray:
    """Return a mask of the `values` that are at or past `threshold`. NaN is neither."""
    is_past = values >= threshold.value if threshold.is_upper else values <= threshold.value
    # A reading of 1.62 that was stored in single precision is 1.6200000048, and has reached 1.62.
    with np.errstate(over="ignore"):
        return is_past | (values == float(np.float32(threshold.value)))


def find_crossing_ages(observations: Observations, thresholds: Sequence[Threshold]) -> np.ndarray:
    """Return the age of each episode's first reading at or past any of `thresholds`.

    Parameters
    ----------
    observations : Observations
        A validated log, with the thresholds' columns among its features.
    thresholds : sequence of Threshold

    Returns
    -------
    ndarray of shape (n_episodes,)
        Infinite for an episode that has no such reading.
    """
    is_past = np.zeros(len(observations.age), bool)
    for threshold in thresholds:
        is_past |= mark_crossings(observations.features[threshold.column].to_numpy(), threshold)
    first_rows = np.flatnonzero(mark_group_starts(observations.episode))
    return np.minimum.reduceat(np.where(is_past, observations.age, np.inf), first_rows)


def end_lives_at_thresholds(
    assignment: EpisodeAssignment, features: pd.DataFrame, causes: EventCauses, columns: TableSchema
) -> tuple[EpisodeAssignment, EventCauses, list[str]]:
    """End each life of a training log at its first crossing, and drop its later rows.

    Readings at one age are averaged first, and missing-value codes such as -9999 are not crossings.

    Parameters
    ----------
    assignment : EpisodeAssignment
        The lives as the event column gives them. Its `row` indexes `features`.
    features : DataFrame of shape (n_rows, n_features)
    causes : EventCauses
    columns : TableSchema
        The column options, with resolved names. Without thresholds, the arguments are returned unchanged.

    Returns
    -------
    assignment : EpisodeAssignment
    causes : EventCauses
        With the name `THRESHOLD_CAUSE` added, if there are several causes and a crossing ends a life.
    notes : list of str

    Raises
    ------
    InputError
        If a threshold's column is not numeric or is empty, or most units are past it at their first reading.
    """
    if not (thresholds := columns.thresholds):
        return assignment, causes, []
    observations = _read_signals(assignment, features, columns)
    crossing_age, episodes = find_crossing_ages(observations, thresholds), assignment.episodes
    has_crossed = np.isfinite(crossing_age)
    # An event that is recorded on the row of the crossing keeps its cause.
    is_new_end = has_crossed & ((crossing_age < episodes.end) | (episodes.cause == CENSORED))
    cause_code = 1
    if len(causes.names) > 1 and is_new_end.any():
        causes = causes._replace(names=tuple(dict.fromkeys([*causes.names, THRESHOLD_CAUSE])))
        cause_code = causes.names.index(THRESHOLD_CAUSE) + 1
    episodes = episodes._replace(
        end=np.minimum(episodes.end, crossing_age), cause=np.where(is_new_end, cause_code, episodes.cause)
    )
    is_kept = assignment.age <= crossing_age[assignment.episode]
    definition = " or ".join(threshold.describe_condition() for threshold in thresholds)
    notes = [
        f"A unit fails at its first reading with {definition}: {has_crossed.sum():,} of "
        f"{len(has_crossed):,} have."
    ]
    if not is_kept.all():
        notes.append(f"{(~is_kept).sum():,} row(s) come after that reading, and are left out.")
    return (
        EpisodeAssignment(
            episodes, assignment.row[is_kept], assignment.episode[is_kept], assignment.age[is_kept]
        ),
        causes,
        notes,
    )


def _read_signals(
    assignment: EpisodeAssignment, features: pd.DataFrame, columns: TableSchema
) -> Observations:
    """Return the valid readings of the thresholds' columns."""
    for threshold in columns.thresholds:
        if (values := features[threshold.column]).dtype != np.float64 or values.isna().all():
            raise InputError(f'{threshold.flag} needs numeric readings, but "{threshold.column}" has none.')
    names = list(dict.fromkeys(threshold.column for threshold in columns.thresholds))
    observations = merge_duplicate_observations(build_episodes(assignment, "log", features[names])[1])
    observations = validate_readings(observations, learn_log_profile(observations, columns.keep))[0]
    first_values = observations.features.groupby(observations.episode).first()
    for threshold in columns.thresholds:
        values = first_values[threshold.column].dropna().to_numpy()
        if 2 * (past_count := mark_crossings(values, threshold).sum()) > len(values):
            opposite_flag = threshold._replace(is_upper=not threshold.is_upper).flag
            raise InputError(
                f"{past_count:,} of {len(values):,} units have {threshold.describe_condition()} at their first "
                f"reading (median {np.median(values):g}); expected units to start short of {threshold.flag}. "
                f"Check its value, or use {opposite_flag}."
            )
    return observations
