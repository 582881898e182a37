"""Columns whose names and values suggest a role that was not declared."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.fleet.ambiguity import SchemaAmbiguity, SchemaResolution, build_feature_choices
from harness.fleet.causes import CENSORED
from harness.fleet.interval_censoring import detect_lower_bound, is_upper_bound_binding
from harness.fleet.layout_inference import are_intervals_contiguous, is_valid_log
from harness.fleet.layouts import RoleColumns
from harness.io.cells import has_fractions, read_label_codes, read_numbers
from harness.io.table import tokenize_name
from harness.utils.sampling import sample_evenly

_ASSET_WORDS = (
    "unit|asset|equipment|engine|machine|pump|vehicle|device|turbine|motor|truck|drive|disk|cell|battery|bearing"
    "|compressor|aircraft|locomotive|component|system|patient|subject"
)
_ID_WORDS = "id|no|nr|num|number|#|name|serial|tag"
UNIT_NAME_PATTERN = re.compile(
    rf"({_ASSET_WORDS}|serial|id|pid|uid|sn|vin)( ?({_ID_WORDS}))?|\w+ (id|serial)"
)
_COUNT_NAME = re.compile(
    r"((unit|item|part|case) )?(count|quantity|qty|freq|frequency|n|units|cases|number in state)"
    r"|(n|no|nr|num|number|#|count|quantity|qty)( of)? (units|items|parts|cases|pieces|lives)"
)
_TRUNCATION_WORDS = {"entry", "enter", "entered", "trunc", "truncation"}
# The others may also name the meter reading at which the age was 0.
_ENTRY_WORDS = _TRUNCATION_WORDS | {"start", "tstart", "begin", "from", "t0"}
MIN_UNIT_COUNT = 8
# The probability that independent lives would fall into logs by chance.
SIGNIFICANCE_LEVEL = 1e-6
# Pairs of identical rows that a table of single units would have. It has none with probability e**-7.
MIN_EXPECTED_COLLISIONS = 7
SAMPLE_SIZE = 20_000
BOUND_SAMPLE_SIZE = 2_000


def find_undeclared_roles(rows: RoleColumns) -> Iterator[SchemaAmbiguity]:
    """Yield at most one ambiguity each for the unit, the count, the entry age and an inspection's lower bound."""
    columns = rows.columns
    candidates = columns.list_undeclared(rows.table.cells)
    can_be_lives = columns.layout in (None, "lives")
    detectors = {"unit": _detect_unit}
    if can_be_lives and not columns.unit:
        detectors["count"] = _detect_count
    if can_be_lives or columns.layout == "intervals":
        detectors["entry"] = _detect_entry
    for role, detect in detectors.items():
        if role in columns.roles:
            continue
        ambiguities = {name: ambiguity for name in candidates if (ambiguity := detect(rows, name))}
        proven = [name for name, ambiguity in ambiguities.items() if ambiguity.proven_options]
        if ambiguities:
            name = (proven or list(ambiguities))[0]
            candidates.remove(name)
            yield ambiguities[name]
            if role == "unit":  # the other roles depend on how the rows are grouped
                return
    is_one_row_per_life = columns.layout == "lives" or (
        can_be_lives and rows.unit.max() + 1 == len(rows.unit)
    )
    if is_one_row_per_life and columns.time and "time_lower" not in columns.roles:
        indices = sample_evenly(np.arange(len(rows.time)), BOUND_SAMPLE_SIZE)
        sample = replace(rows.table, cells=rows.table.cells.iloc[indices])
        if ambiguity := detect_lower_bound(sample, columns.time, candidates, rows.cause[indices] != CENSORED):
            yield ambiguity


def _build_role_ambiguity(
    column: str, meaning: str, is_proven: bool, choices: list[SchemaResolution]
) -> SchemaAmbiguity:
    """Build the ambiguity for an undeclared role. The first of `choices` gives `column` that role."""
    text, options = f'Column "{column}" looks as if it {meaning}.', choices[0].options
    if is_proven:
        (role,) = options
        return SchemaAmbiguity(f"{text} Pass it to --{role} or, if not, to --keep or --drop.", options)
    return SchemaAmbiguity(
        text, choices=[*choices, *build_feature_choices(column)], provisional_options=options
    )


def _detect_count(rows: RoleColumns, column: str) -> SchemaAmbiguity | None:
    if not _COUNT_NAME.fullmatch(" ".join(tokenize_name(column))):
        return None
    values = read_numbers(rows.table, column).values
    if not ((values % 1 == 0).all() and values.min() >= 0 and values.max() > 1):
        return None
    consequence = f"if so: {values.sum():,.0f} lives, {values[rows.cause != CENSORED].sum():,.0f} failures"
    is_proven = _is_aggregated(rows.table.cells.drop(columns=column))
    meaning = "says how many units each row stands for"
    return _build_role_ambiguity(
        column, meaning, is_proven, [SchemaResolution({"count": column}, consequence)]
    )


def _is_aggregated(cells: pd.DataFrame) -> bool:
    """Return whether no row repeats, although the columns are so coarse that single units would."""
    collision_probability = np.prod(
        [np.square(values.value_counts(normalize=True, dropna=False)).sum() for _, values in cells.items()]
    )
    expected_collisions = collision_probability * len(cells) * (len(cells) - 1) / 2
    return bool(expected_collisions >= MIN_EXPECTED_COLLISIONS and not cells.duplicated().any())


def _read_earlier_ages(rows: RoleColumns, column: str) -> np.ndarray | None:
    """Return the column's numbers if each is from 0 up to its row's time, and not all are either of those."""
    # A few rows clear most columns, which spares reading a long log's sensors twice.
    if rows.is_calendar_time:
        return None
    cells = rows.table.cells[column]
    is_numeric = cells.dtype == np.float64
    head = (
        cells.to_numpy()[:50] if is_numeric else read_numbers(rows.table.select_first_rows(50), column).values
    )
    if not ((head >= 0) & (head <= rows.time[: len(head)])).all():
        return None
    values = read_numbers(rows.table, column).values
    is_valid = ((values >= 0) & (values <= rows.time)).all() and values.any() and (values != rows.time).any()
    return values if is_valid else None


def _detect_entry(rows: RoleColumns, column: str) -> SchemaAmbiguity | None:
    tokens = {*tokenize_name(column), "".join(tokenize_name(column))}
    is_named = bool(_ENTRY_WORDS & tokens)
    if not (is_named or rows.columns.unit) or (values := _read_earlier_ages(rows, column)) is None:
        return None
    is_contiguous = are_intervals_contiguous(rows.unit, values, rows.time)
    if not (is_named or is_contiguous):
        return None
    is_proven = is_contiguous or (
        bool(_TRUNCATION_WORDS & tokens) and is_upper_bound_binding(values, rows.time)
    )
    choices = [
        SchemaResolution({"entry": column}, f"if so: rows end at a median age of {np.median(rows.time):g}")
    ]
    if not rows.columns.start:
        consequence = f"if the age was 0 there: rows end at a median age of {np.median(rows.time - values):g}"
        choices.append(SchemaResolution({"start": column}, consequence))
    return _build_role_ambiguity(
        column, "holds the age at which each row's observation began", is_proven, choices
    )


def _detect_unit(rows: RoleColumns, column: str) -> SchemaAmbiguity | None:
    """Detect it by its name, or because its groups of rows end as the lives of a log do."""
    cells = rows.table.cells[column]
    if cells.dtype == np.float64 and has_fractions(cells.to_numpy()):
        return None
    if not cells.head(SAMPLE_SIZE).nunique() > 1 or cells.is_unique:
        return None
    is_named = bool(UNIT_NAME_PATTERN.fullmatch(" ".join(tokenize_name(column))))
    unit = (read_label_codes(rows.table, column) if is_named else pd.factorize(cells, use_na_sentinel=False))[
        0
    ]
    row_counts = np.bincount(unit)
    is_log = _are_groups_logs(rows, unit, row_counts)
    if not is_log and not (is_named and len(row_counts) >= MIN_UNIT_COUNT and row_counts.max() > 1):
        return None
    # A numeric feature that is constant within each unit groups the rows almost as the unit does.
    is_label = is_named or np.isnan(read_numbers(rows.table, column).values).all()
    is_proven = bool(is_log and is_label) or _are_groups_intervals(rows, unit)
    consequence = f"if so: {len(row_counts):,} units, and the rows of each stay in one fold"
    return _build_role_ambiguity(
        column,
        "names units that have several rows",
        is_proven,
        [SchemaResolution({"unit": column}, consequence)],
    )


def _are_groups_logs(rows: RoleColumns, unit: np.ndarray, row_counts: np.ndarray) -> bool:
    failure_counts = np.bincount(unit, rows.cause != CENSORED)
    if failure_counts.max() == 1:
        log_probability = -np.log(row_counts[failure_counts > 0]).sum()
        return log_probability < np.log(SIGNIFICANCE_LEVEL) and is_valid_log(unit, rows.time, rows.cause)
    # Or each group is flagged on all its rows or none, and its rows are consecutive with rising times.
    steps = np.diff(rows.time)[np.diff(unit) == 0]
    is_consecutive = len(steps) == len(unit) - len(row_counts)
    is_large = len(steps) > 3 * len(row_counts) >= 3 * MIN_UNIT_COUNT
    is_uniform = ((failure_counts == 0) | (failure_counts == row_counts)).all()
    return bool(is_consecutive and is_large and (steps > 0).all() and is_uniform)


def _are_groups_intervals(rows: RoleColumns, unit: np.ndarray) -> bool:
    entries = (
        [rows.entry]
        if rows.entry is not None
        else (_read_earlier_ages(rows, name) for name in rows.columns.list_undeclared(rows.table.cells))
    )
    return any(entry is not None and are_intervals_contiguous(unit, entry, rows.time) for entry in entries)
