"""Evidence that failures were found at inspections, so that --time is only an upper bound on their ages."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.ambiguity import SchemaAmbiguity, SchemaResolution
from harness.fleet.schema import NEVER_INSPECTED, TableSchema
from harness.io.cells import read_numbers
from harness.io.table import Table, tokenize_name
from harness.io.times import TimeColumn, TimeKind, read_time_column

MIN_ROW_COUNT = 5
# Rows that would break an inequality between two columns if they were unrelated. None does with probability e**-14.
MIN_EXPECTED_VIOLATIONS = 14
_LOWER_BOUND_NAME = re.compile(
    r"(.* )?((last|prev|previous|prior) (.* )?(ok|good|sound|pass(ed)?|working|inspect\w*|check\w*|seen)|lower)( .*)?"
)
_CONSEQUENCE = "Taking the inspection as the moment of failure would overstate every life."
_EXACT_PHRASE = re.compile(r"exact|fail\w*|event|observed|uncensored")


def is_upper_bound_binding(lower: np.ndarray, upper: np.ndarray) -> bool:
    """Return whether `lower <= upper` in every row is too unlikely for columns that are on different scales."""
    violation_probabilities = np.searchsorted(np.sort(upper), lower) / len(upper)
    return bool((lower <= upper).all() and violation_probabilities.sum() >= MIN_EXPECTED_VIOLATIONS)


def detect_censoring_labels(
    columns: TableSchema, counts: pd.Series, failure_values: Collection[str], running_values: Collection[str]
) -> SchemaAmbiguity | None:
    """Detect an event column whose labels are censoring types, such as Left and Right, that --time-lower lacks.

    Left and Right may also be the side that failed. They are not if Right is what means running.
    """
    column = str(columns.event)
    has_censoring_name = any(word.startswith("cens") for word in tokenize_name(column))
    phrases = {value: " ".join(tokenize_name(value)) for value in counts.index}
    right = {value for value, phrase in phrases.items() if re.fullmatch(r"r|right( cens\w*)?", phrase)}
    bounded = {
        value for value, phrase in phrases.items() if re.fullmatch(r"l|i|(left|interval)( cens\w*)?", phrase)
    }
    has_other_running_value = bool(running_values or _may_mean_running(phrases.keys() - right - bounded))
    is_right_running = bool(right - set(failure_values)) and (
        not has_other_running_value or right <= set(running_values)
    )
    bounded = {
        value
        for value in bounded
        if has_censoring_name or "cens" in value or (is_right_running and len(value) > 1)
    }
    exact = {value for value in phrases if _EXACT_PHRASE.fullmatch(value)}
    is_left_only = not exact and all(value.startswith("l") for value in bounded)
    if not bounded or "time_lower" in columns.roles or (columns.time_lower and is_left_only):
        return None
    text = (
        f'Column "{column}" holds censoring types: {counts[list(bounded)].sum():,} row(s) are "{min(bounded)}", which '
        f"means that the unit failed at an unknown age before an inspection. {_CONSEQUENCE}"
    )
    choices = [
        SchemaResolution(
            {},
            "If a column has the last age at which each failed unit was known to be sound, pass it to --time-lower. "
            "For an exact failure that is its time, and for a unit never inspected before it is 0.",
        )
    ]
    if is_left_only:
        options = {} if failure_values or running_values else {"event_value": sorted(bounded)}
        choices.insert(
            0,
            SchemaResolution(
                options | {"time_lower": NEVER_INSPECTED}, "if those units were never inspected before"
            ),
        )
    return SchemaAmbiguity(text, choices=choices, provisional_options=choices[0].options)


def _may_mean_running(values: Collection[str]) -> bool:
    return any(not _EXACT_PHRASE.fullmatch(value) for value in values)


def detect_lower_bound(
    table: Table, time_column: str, candidates: list[str], failed: np.ndarray
) -> SchemaAmbiguity | None:
    """Detect a column with the last age or date at which each failed unit was known to be running.

    Parameters
    ----------
    table : Table
        One row for each life.
    time_column : str
    candidates : list of str
        The columns without a role.
    failed : ndarray of bool, shape (n_rows,)
    """
    if failed.sum() < MIN_ROW_COUNT:
        return None
    time = read_time_column(table, time_column)
    is_numeric = time.kind is TimeKind.NUMBER
    for column in candidates:
        try:
            lower = (
                TimeColumn(read_numbers(table, column).values, time.kind)
                if is_numeric
                else read_time_column(table, column)
            )
        except InputError:  # labels
            continue
        if _is_lower_bound(column, lower, time, failed):
            width = np.nanmedian((time.values - lower.values)[failed])
            unit = "" if is_numeric else " hours"
            text = (
                f'Column "{column}" looks like the last inspection that each unit passed, so each failure lies '
                f'between it and "{time_column}" (median interval {width:g}{unit}). {_CONSEQUENCE}'
            )
            exact = (
                f'Only if "{time_column}" is the exact time of each failure, exclude the column with --drop.'
            )
            choices = [
                SchemaResolution({"time_lower": column}, "if failures were found at inspections"),
                SchemaResolution({}, exact),
            ]
            return SchemaAmbiguity(text, choices=choices, provisional_options={"drop": [column]})
    return None


def _is_lower_bound(column: str, lower: TimeColumn, time: TimeColumn, failed: np.ndarray) -> bool:
    is_known = np.isfinite(lower.values) & np.isfinite(time.values)
    bounds, failure_times = lower.values[failed & is_known], time.values[failed & is_known]
    if lower.kind is not time.kind or len(bounds) < MIN_ROW_COUNT:
        return False
    if (bounds > failure_times).any() or np.mean(bounds < failure_times) < 0.2:
        return False
    # A unit that is still running was last seen running at its own time.
    is_equal = (lower.values == time.values)[~failed]
    if len(is_equal) >= MIN_ROW_COUNT and is_equal.mean() >= 0.98:
        return True
    is_named = bool(_LOWER_BOUND_NAME.fullmatch(" ".join(tokenize_name(column))))
    return is_named and is_upper_bound_binding(bounds, failure_times)
