"""Parsing of the event column into cause codes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.ambiguity import AmbiguousSchemaError
from harness.fleet.event_coding import (
    FALSE_LABELS,
    TRUE_LABELS,
    build_event_value_ambiguity,
    build_running_value_ambiguity,
    format_value_counts,
    is_failure_flag,
)
from harness.fleet.interval_censoring import detect_censoring_labels
from harness.fleet.schema import TableSchema
from harness.io.cells import MISSING_MARKERS, normalize_label, read_labels, read_numbers
from harness.io.table import Table

CENSORED = 0
MAX_CAUSE_COUNT = 50


class EventCauses(NamedTuple):
    """The parsed event column."""

    codes: np.ndarray  # by row: CENSORED, or a 1-based index into `names`
    names: tuple[str, ...] = ("failed",)
    competing: tuple[str, ...] = ()  # those that end a life without being a failure of interest
    labels: tuple[str, ...] = ()  # all the labels in the event column


def read_causes(table: Table, columns: TableSchema, is_partial: bool = False) -> EventCauses:
    """Parse the event column of a training table.

    Parameters
    ----------
    table : Table
    columns : TableSchema
    is_partial : bool, default False
        Whether the table covers only some period, and so may lack declared values as long as it has one.

    Raises
    ------
    InputError
        If a declared value is absent, a cell is missing, or the coding is ambiguous.
    """
    column = str(columns.event)
    labels = read_event_labels(table, column)
    failure_labels, running_labels = (
        {*map(normalize_label, values)} for values in (columns.event_value, columns.running_value)
    )
    label_counts = pd.Series(labels).value_counts()
    listing = format_value_counts(label_counts)
    values = set(label_counts.index)
    absent_labels = (failure_labels | running_labels) - values
    if absent_labels and not (is_partial and (failure_labels | running_labels) & values):
        raise InputError(
            f'{table.name}, column "{column}" has no "{min(absent_labels)}". Its values are {listing}.'
        )
    if missing_markers := values & set(MISSING_MARKERS) - failure_labels - running_labels:
        row = int(labels.isin(list(missing_markers)).argmax())
        remedy = (
            f'Fix or remove that row or, if that means still running, pass --running-value "{labels[row]}".'
        )
        raise table.build_cell_error(column, row, f"does not say whether the unit failed. {remedy}")
    undeclared_labels = values - failure_labels - running_labels
    if ambiguity := detect_censoring_labels(columns, label_counts, failure_labels, running_labels):
        raise AmbiguousSchemaError(table.name, [ambiguity])
    if not failure_labels and not running_labels:
        if not is_failure_flag(column, values):
            raise AmbiguousSchemaError(table.name, [build_event_value_ambiguity(column, label_counts)])
        return EventCauses(labels.isin(list(TRUE_LABELS)).astype(int), labels=tuple(sorted(values)))
    if not running_labels:
        if len(undeclared_labels) > 1:
            raise AmbiguousSchemaError(
                table.name, [build_running_value_ambiguity(column, label_counts, undeclared_labels)]
            )
        running_labels, undeclared_labels = undeclared_labels, set()
    names = tuple(
        sorted(
            failure_labels | undeclared_labels, key=lambda name: (len(name) if name.isdigit() else 0, name)
        )
    )
    if undeclared_labels and len(names) > MAX_CAUSE_COUNT:
        raise InputError(
            f'{table.name}, column "{column}" has {len(names):,} causes; the limit is {MAX_CAUSE_COUNT}.'
        )
    competing = tuple(sorted(undeclared_labels)) if len(names) > 1 else ()
    return EventCauses(
        pd.Index(names).get_indexer(labels.categories)[labels.codes] + 1,
        names,
        competing,
        tuple(sorted(values)),
    )


def find_target_codes(names: Sequence[str], competing: Sequence[str]) -> tuple[int, ...]:
    """Return the codes of the causes of interest: those of `names` that are not `competing` or, if none, all."""
    codes = tuple(code for code, name in enumerate(names, 1) if name not in competing)
    return codes or tuple(range(1, len(names) + 1))


def find_ended_rows(table: Table, columns: TableSchema) -> np.ndarray:
    """Return a mask of the rows that end a life, by the coding of training. A missing status is censored."""
    column = str(columns.event)
    labels = read_event_labels(table, column)
    failure_labels, running_labels = (
        {*map(normalize_label, values)} for values in (columns.event_value, columns.running_value)
    )
    if failure_labels and not running_labels:
        return labels.isin(list(failure_labels))
    if not running_labels and len(
        invalid_rows := np.flatnonzero(~labels.isin([*TRUE_LABELS, *FALSE_LABELS, *MISSING_MARKERS]))
    ):
        raise table.build_cell_error(
            column, invalid_rows[0], "is neither yes nor no, as this column was in training."
        )
    return ~labels.isin([*(running_labels or FALSE_LABELS), *MISSING_MARKERS])


def read_event_labels(table: Table, column: str) -> pd.Categorical:
    """Return each cell of an event column as a normalised label, so that "1.0" is "1"."""
    numbers = read_numbers(table, column)
    if numbers.is_unparsable.any():
        return pd.Categorical(read_labels(table, column))
    codes, distinct_values = pd.factorize(numbers.values, use_na_sentinel=False)
    return pd.Categorical([normalize_label(value) for value in distinct_values.tolist()])[codes]


def find_cause_codes(status: np.ndarray) -> np.ndarray:
    """Return the sorted cause codes in `status`, the first field of an estimator's y."""
    codes = np.unique(status[status > 0]) if status.max() > 1 else np.ones(1, np.int64)
    if len(codes) > MAX_CAUSE_COUNT:
        raise InputError(
            f"y's first field has {len(codes):,} causes; the limit is {MAX_CAUSE_COUNT}. "
            "The status goes before the time."
        )
    return codes
