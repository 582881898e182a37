"""Feature screening. Conclusive evidence excludes a column, and inconclusive evidence is an ambiguity."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.fleet import leakage
from harness.fleet.ages import is_date_like_name
from harness.fleet.ambiguity import AmbiguousSchemaError, SchemaAmbiguity, build_feature_choices
from harness.fleet.fleet import ExclusionReason, Fleet, mark_group_ends, mark_group_starts
from harness.fleet.immortal_time import detect_immortal_time
from harness.fleet.roles import UNIT_NAME_PATTERN
from harness.io.cells import has_fractions
from harness.io.table import normalize_name, tokenize_name
from harness.io.times import convert_numeric_dates
from harness.utils.sampling import sample_evenly

_ID_WORDS = {"id", "no", "nr", "number", "#", "index", "serial", "tag", "key", "unnamed", "row", "rownames"}
# Rows of each outcome. A larger sample would not change the findings.
MAX_SAMPLE_SIZE = 10_000


def screen_features(fleet: Fleet, date_columns: Mapping[str, np.ndarray]) -> Fleet:
    """Exclude the columns that are unsafe as features, and sort the others by name.

    Parameters
    ----------
    fleet : Fleet
    date_columns : mapping of str to ndarray of shape (n_observations,)
        The columns that hold dates, in hours since 1970.

    Returns
    -------
    Fleet

    Raises
    ------
    AmbiguousSchemaError
        If the evidence against a column is inconclusive.
    """
    features, episode = fleet.observations.features, fleet.observations.episode
    trusted_names = {*fleet.columns.keep, *fleet.columns.condition}
    trusted_names |= {threshold.column for threshold in fleet.columns.thresholds}
    is_first = mark_group_starts(episode)
    reasons = {
        name: classify_by_values(values, is_first)
        for name, values in features.items()
        if name not in trusted_names
    }
    reasons |= dict.fromkeys(date_columns.keys() & reasons.keys(), ExclusionReason.DATE)
    candidate_names = [name for name, reason in reasons.items() if not reason]
    excluded_columns = {name: reason for name, reason in reasons.items() if reason}
    # A log in which no unit has reached its threshold has no outcome to leak.
    findings = list(_detect_leakage(fleet, candidate_names, date_columns)) if fleet.failure_count else []
    for finding in (finding for finding in findings if not finding.inconclusive_evidence):
        excluded_columns.setdefault(finding.column, finding.reason)
    if inconclusive_findings := {
        finding.column: finding.inconclusive_evidence
        for finding in reversed(findings)
        if finding.column not in excluded_columns
    }:
        ambiguities = [
            SchemaAmbiguity(
                f'Column "{name}" {evidence}.',
                choices=build_feature_choices(name),
                provisional_options={"drop": [name]},
            )
            for name, evidence in sorted(inconclusive_findings.items())
        ]
        raise AmbiguousSchemaError(fleet.name, ambiguities)
    usable_names = sorted((name for name in features if name not in excluded_columns), key=normalize_name)
    return replace(fleet.replace_features(features[usable_names]), excluded_columns=excluded_columns)


def classify_by_values(values: pd.Series, is_first: np.ndarray) -> ExclusionReason | None:
    """Return the reason to exclude an empty, constant or ID column. `is_first` marks each episode's start."""
    if values.dtype == np.float64 and has_fractions(numbers := values.to_numpy()):
        return None if np.nanmin(numbers) < np.nanmax(numbers) else ExclusionReason.CONSTANT
    present_values = values.dropna()
    if present_values.empty:
        return ExclusionReason.EMPTY
    if (present_values == present_values.iloc[0]).all():
        # Its missing cells could only leak the outcome, since imputation fills them with the same value.
        return ExclusionReason.CONSTANT
    first_values = values[is_first].dropna()
    if values.dtype != np.float64:
        return ExclusionReason.NAME if first_values.nunique() > max(10, len(first_values) / 2) else None
    tokens = tokenize_name(str(values.name))
    has_id_name = bool(
        (_ID_WORDS & {*tokens[:1], *tokens[-1:]} and "of" not in tokens)
        or UNIT_NAME_PATTERN.fullmatch(" ".join(tokens))
    )
    is_row_counter = (
        len(present_values) >= 10
        and np.ptp(present_values) == len(present_values) - 1
        and present_values.is_unique
    )
    is_episode_id = has_id_name and first_values.is_unique and present_values.nunique() == len(first_values)
    return (
        ExclusionReason.NAME
        if is_row_counter or is_episode_id or (has_id_name and present_values.is_unique)
        else None
    )


def _sample_by_outcome(event: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """Return a stratified sample of row indices, with each row repeated by its `frequency`."""
    rows = np.repeat(np.arange(len(event)), frequency)
    strata = [
        sample_evenly(stratum, MAX_SAMPLE_SIZE)
        for stratum in (rows[event[rows]], rows[~event[rows]])
        if len(stratum)
    ]
    return np.sort(np.concatenate(strata))


def _detect_life_summaries(
    fleet: Fleet, numeric_names: list[str], first_rows: np.ndarray
) -> Iterator[leakage.LeakageFinding]:
    """Yield the columns that are constant in each life and follow its length, such as its number of records."""
    episode, features = fleet.observations.episode, fleet.observations.features
    episodes = fleet.episodes.select_rows(episode[first_rows])
    last_rows = episode.searchsorted(episode[first_rows], "right") - 1
    for name in numeric_names:
        values, last_values = (features[name].to_numpy()[rows] for rows in (first_rows, last_rows))
        if not np.array_equal(values, last_values, equal_nan=True):
            continue
        # A valid feature may predict failure times, but none also predicts censoring times.
        correlation = min(
            leakage.compute_absolute_rank_correlation(values[rows], (episodes.end - episodes.entry)[rows])
            for rows in (episodes.failed, ~episodes.failed)
        )
        if correlation >= leakage.LEAKAGE_CORRELATION:
            yield leakage.LeakageFinding(name, ExclusionReason.FUTURE)


def _detect_leakage(
    fleet: Fleet, names: list[str], date_columns: Mapping[str, np.ndarray]
) -> Iterator[leakage.LeakageFinding]:
    episode, age, features, interval_end, _ = fleet.observations
    episodes = fleet.episodes
    is_failure = episodes.failed[episode] & mark_group_ends(episode)
    rows = _sample_by_outcome(is_failure, episodes.frequency[episode])
    sample = features[names].iloc[rows].reset_index(drop=True)
    numeric_features = sample.select_dtypes("number")
    yield from leakage.detect_event_leakage(sample, is_failure[rows], is_log=fleet.layout == "log")
    has_histories = fleet.layout in ("log", "intervals")
    first_rows = (
        np.flatnonzero(mark_group_starts(episode))[_sample_by_outcome(episodes.failed, episodes.frequency)]
        if has_histories
        else rows
    )
    first_features = features[names].iloc[first_rows] if has_histories else sample
    if has_histories:
        # In joined tables, a life starts at its work order, before its first reading.
        sensor_names = [name for name in names if fleet.join and name in fleet.join.sensors]
        first_readings = features[sensor_names].groupby(episode).first().iloc[episode[first_rows]]
        yield from leakage.detect_event_leakage(
            first_features.assign(**first_readings.set_axis(first_features.index)),
            episodes.failed[episode[first_rows]],
            is_log=False,
        )
        failed_rows = sample_evenly(np.flatnonzero(episodes.failed[episode]), MAX_SAMPLE_SIZE)
        failed_features = features[list(numeric_features)].iloc[failed_rows]
        yield from leakage.detect_rul_leakage(
            failed_features, episode[failed_rows], age[failed_rows], episodes.end
        )
        yield from _detect_life_summaries(fleet, list(numeric_features), first_rows)
    if fleet.layout != "log":
        end = (episodes.end[episode] if interval_end is None else interval_end)[rows]
        yield from leakage.detect_time_leakage(numeric_features, age[rows], end, is_failure[rows])
    # One row for each life in the table, since the copies of a counted row are not independent evidence.
    distinct_indices = np.unique(first_rows, return_index=True)[1]
    sampled_episodes = episodes.select_rows(episode[first_rows[distinct_indices]])
    yield from detect_immortal_time(
        first_features.iloc[distinct_indices],
        sampled_episodes.end - sampled_episodes.entry,
        sampled_episodes.failed,
        fleet.layout == "log",
    )
    for name, values in numeric_features.items():
        # In a log, any column that increases with age also correlates with the date.
        for hours in date_columns.values() if fleet.layout != "log" else ():
            if leakage.compute_absolute_rank_correlation(
                values.to_numpy(), hours[rows]
            ) >= leakage.COPY_CORRELATION and values.min() > np.ptp(values):
                yield leakage.LeakageFinding(name, ExclusionReason.DATE)
        if is_date_like_name(name) and convert_numeric_dates(values.to_numpy()) is not None:
            yield leakage.LeakageFinding(name, ExclusionReason.DATE, "looks like a date written as a number")
