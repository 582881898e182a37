"""The true outcomes in a table of predictions: each row's remaining life, and whether it is censored."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.ambiguity import AmbiguousSchemaError, SchemaAmbiguity, SchemaResolution
from harness.fleet.causes import find_target_codes, read_causes
from harness.fleet.event_coding import format_value_counts
from harness.fleet.schema import TableSchema
from harness.io.cells import normalize_labels, read_finite_numbers
from harness.io.table import Table, tokenize_name

_EVENT_WORD = re.compile(r"events?|fail(ed|ures?|s)?|status|outcome|observed|broken?|dead|died|death|delta")
_CENSORING_WORD = re.compile(r"cens.*|.*censored|cnsr|suspen(ded|sions?)|alive|surviv(ed|or|ing)|running")
# A name with one of these words describes a prediction or a horizon, and not an outcome.
_PREDICTION_WORD = re.compile(
    r"pred.*|forecast.*|prob.*|est(imated?)?|expected|within|next|prev.*|prior|count|\d+"
)
_CODE = re.compile(r"-?\d|true|false|yes|no|[ynftsc]|")
MAX_EVENT_LEVELS = 12


class ScoredOutcomes(NamedTuple):
    """The outcomes against which predictions are scored.

    Attributes
    ----------
    time : ndarray of shape (n_rows,)
        The remaining life or, in a censored row, its lower bound.
    event : ndarray of bool, shape (n_rows,), or None
        Whether the remaining life was observed. None if it was in every row.
    notes : list of str
        How censoring affects the scores.
    """

    time: np.ndarray
    event: np.ndarray | None
    notes: list[str]


def read_scored_outcomes(
    table: Table, truth: str, columns: TableSchema, cap: float | None, other_roles: Sequence[str | None]
) -> ScoredOutcomes:
    """Read the true remaining lives and the event indicator.

    Parameters
    ----------
    table : Table
    truth : str
        The column of true remaining lives.
    columns : TableSchema
        Only `event`, `event_value` and `running_value` are used. A competing cause counts as censored.
    cap : float or None
        An upper limit on the lives. A row that is censored at or after it has a known capped life.
    other_roles : sequence of str or None
        Columns that cannot be the event column.

    Returns
    -------
    ScoredOutcomes

    Raises
    ------
    InputError
        If a life is missing or negative, no row failed, or an undeclared column marks censored rows.
    """
    truth = table.resolve_column(truth)
    hint = "For a censored row, give the time to the end of observation, and use --event."
    time = read_finite_numbers(table, truth, hint)
    table.reject_invalid_rows(truth, time < 0, "is negative; a remaining life must be at least 0.")
    capped_time, declared = (
        time.clip(max=cap or np.inf),
        {truth, *(table.resolve_column(n) for n in other_roles if n)},
    )
    if not columns.event:
        for column in (column for column in table.cells if column not in declared):
            _reject_undeclared_event(table, column, time)
        return ScoredOutcomes(capped_time, None, [])
    columns = columns.resolve_column_names(table)
    if columns.event in declared:
        raise InputError(f'Column "{columns.event}" has another role, so it cannot be --event.')
    endings = read_causes(table, columns)
    target_codes = find_target_codes(endings.names, endings.competing)
    failed = np.isin(endings.codes, target_codes)
    if not failed.any():
        raise InputError(
            f'{table.name}: no row failed according to column "{columns.event}"; scoring needs one.'
        )
    if time[failed].max() == time.min() < time.max():
        raise InputError(
            f'{table.name}: column "{columns.event}" marks a failure only where "{truth}" is {time.min():g}. '
            "--event must mark every row of an entity that failed, and not only its last row."
        )
    event = failed | (time >= (cap or np.inf))
    if event.all():
        return ScoredOutcomes(capped_time, None, [])
    notes = [
        f"{(~event).sum():,} row(s) are censored. The C-index counts comparable pairs only, and Brier scores and "
        f"the AUC are weighted for censoring. The errors of remaining life (MAE and the like) are over the "
        f"{event.sum():,} failed row(s) only, which under-represent long lives."
    ]
    if len(target_codes) < len(endings.names):
        notes.append(f"Rows that ended by another cause count as censored: {', '.join(endings.competing)}.")
    return ScoredOutcomes(capped_time, event, notes)


def _reject_undeclared_event(table: Table, column: str, time: np.ndarray) -> None:
    """Raise if the name and the values of `column` show that it separates failed from censored rows."""
    cells, tokens = table.cells[column], tokenize_name(column)
    if any(map(_PREDICTION_WORD.fullmatch, tokens)) or cells.head(1000).nunique() > MAX_EVENT_LEVELS:
        return
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    if len(distinct) > MAX_EVENT_LEVELS:
        return
    labels = np.array(normalize_labels(distinct.tolist()))[codes]
    levels = np.unique(labels).tolist()
    has_event_name = any(_EVENT_WORD.fullmatch(word) or _CENSORING_WORD.fullmatch(word) for word in tokens)
    has_censored_level = any(
        _CENSORING_WORD.fullmatch(word)
        or (has_event_name and word in ("ok", "service", "active", "working", "none"))
        for level in levels
        for word in tokenize_name(level)
    )
    if len(levels) < 2 or not (has_censored_level or (has_event_name and all(map(_CODE.fullmatch, levels)))):
        return
    # In a run-to-failure log, the flag marks each entity's last row, and no row is censored.
    is_last_row = time == time.min()
    if len(np.unique(labels[is_last_row])) == len(np.unique(labels[~is_last_row])) == 1:
        return
    text = (
        f'Column "{column}" holds {format_value_counts(pd.Series(labels).value_counts())}, and seems to mark '
        "censored rows, which must not be scored as failures."
    )
    choices = [
        SchemaResolution(
            {"event": column}, "if it says whether each row's entity failed: the scores allow for censoring"
        ),
        SchemaResolution({}, "Otherwise remove or rename the column: every row is scored as a failure"),
    ]
    raise AmbiguousSchemaError(table.name, [SchemaAmbiguity(text, choices=choices)])
