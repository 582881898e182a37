"""Which layout a table has, when --layout is not given."""

from collections.abc import Iterator
from typing import get_args

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.ambiguity import AmbiguousSchemaError, SchemaAmbiguity, SchemaResolution
from harness.fleet.causes import CENSORED
from harness.fleet.fleet import mark_group_ends, mark_group_starts
from harness.fleet.layouts import RoleColumns, assign_episodes
from harness.fleet.schema import LAYOUTS_BY_OPTION, Layout

MIN_STEP_COUNT = 20
_ROW_MEANINGS = {
    "lives": "a life of its own",
    "log": "a reading",
    "intervals": "a stretch of a life",
    "repairs": "a failure at the unit's total age",
}


def infer_layout(rows: RoleColumns) -> Layout:
    """Return the layout that is declared, or that is the only sensible reading of the rows.

    Raises
    ------
    AmbiguousSchemaError
        Otherwise, with the lives and failures that each possible layout would give.
    """
    columns, row_counts = rows.columns, np.bincount(rows.unit)
    if columns.layout:
        return columns.layout
    for name, (layout, *others) in LAYOUTS_BY_OPTION.items():
        if name in columns.specified_options and not others:
            return layout
    if row_counts.max() == 1:
        return "lives"
    if (
        rows.entry is None
        and np.mean(row_counts > 1) > 0.5
        and is_valid_log(rows.unit, rows.time, rows.cause)
    ):
        return "log"
    raise AmbiguousSchemaError(rows.table.name, [_build_layout_ambiguity(rows)])


def is_valid_log(unit: np.ndarray, time: np.ndarray, cause: np.ndarray) -> bool:
    """Return whether no unit has two rows for one time, or a failure before its last row."""
    order = np.lexsort((time, unit))
    earlier = ~mark_group_ends(unit[order])
    return not (earlier & ((cause[order] != CENSORED) | (time[order] == np.roll(time[order], -1)))).any()


def are_intervals_contiguous(unit: np.ndarray, entry: np.ndarray, time: np.ndarray) -> bool:
    """Return whether nearly every row of a unit begins exactly where the previous one ends."""
    order = np.lexsort((time, unit))
    is_contiguous = (entry[order][1:] == time[order][:-1])[np.diff(unit[order]) == 0]
    return bool(len(is_contiguous) >= 5 and is_contiguous.mean() > 0.9)


def _build_layout_ambiguity(rows: RoleColumns) -> SchemaAmbiguity:
    choices: dict[Layout, SchemaResolution] = {}
    remarks = []
    for layout in get_args(Layout):
        try:
            episodes = assign_episodes(rows, layout).episodes
        except InputError as error:
            if layout == "log" and rows.entry is None:
                remarks = [
                    SchemaResolution({}, f"It is no log: {error.format_message()}"),
                    *_describe_failure_windows(rows),
                ]
            continue
        choices[layout] = SchemaResolution(
            {"layout": layout},
            f"if a row is {_ROW_MEANINGS[layout]}: {len(episodes.end):,} lives, "
            f"{np.count_nonzero(episodes.cause):,} failures, median life {np.median(episodes.end):g}",
        )
    proven = next((layout for layout in choices if _is_layout_proven(rows, layout)), None)
    text = f'Units of "{rows.columns.unit}" have several rows. Say what a row is with --layout.'
    if proven:
        return SchemaAmbiguity(f"{text} It fits {choices[proven].consequence}.", {"layout": proven})
    # Rows that are mostly running are readings or intervals, and screening them as lives would find false leaks.
    is_mostly_running = np.mean(rows.cause == CENSORED) > 0.5
    candidates = ("intervals", "log") if is_mostly_running else ("intervals", "lives")
    provisional = next((choices[layout].options for layout in choices if layout in candidates), {})
    if rows.is_calendar_time and not choices:
        provisional = {"layout": "repairs"}  # leads to the ambiguity about --start
    return SchemaAmbiguity(text, choices=[*choices.values(), *remarks], provisional_options=provisional)


def _is_layout_proven(rows: RoleColumns, layout: Layout) -> bool:
    """Nothing proves repairs: a unit's lives, sorted by length, rise just as its total ages do."""
    if layout == "intervals":
        return rows.entry is not None and are_intervals_contiguous(rows.unit, rows.entry, rows.time)
    if layout == "lives" and rows.columns.start:
        starts = rows.table.cells[rows.columns.start].to_numpy()
        return not pd.DataFrame({"unit": rows.unit, "start": starts}).duplicated().any()
    return layout == "log" and _has_regular_readings(rows)


def _has_regular_readings(rows: RoleColumns) -> bool:
    """Return whether most rows follow the previous one at one fixed step, as failures do not."""
    order = np.lexsort((rows.time, rows.unit))
    steps = np.diff(rows.time[order])[~mark_group_starts(rows.unit[order])[1:]]
    if len(steps) < MIN_STEP_COUNT or np.mean(steps == 0) > 0.05:
        return False
    return bool(np.isclose(steps, np.median(steps), rtol=1e-3).mean() > 0.8)


def _describe_failure_windows(rows: RoleColumns) -> Iterator[SchemaResolution]:
    """Yield a remark if failures are flagged on runs of consecutive rows, as a classifier's labels are."""
    order = np.lexsort((rows.time, rows.unit))
    failed = rows.cause[order] != CENSORED
    run_count = np.count_nonzero(failed & (mark_group_ends(rows.unit[order]) | ~np.roll(failed, -1)))
    if failed.sum() >= 2 * run_count and failed.mean() < 0.9:
        yield SchemaResolution(
            {},
            f'If "{rows.columns.event}" flags a window of readings around each failure, flag only the row of the '
            f"failure and remove the rows after it: a log with {run_count:,} failures.",
        )
