"""Failures and replacements as one sequence of work orders for each component of each unit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError, join_names
from harness.fleet.ambiguity import AmbiguousSchemaError
from harness.fleet.causes import CENSORED, EventCauses, read_causes
from harness.fleet.joins.tables import TimedTable
from harness.fleet.joins.unit_matching import compute_match_key
from harness.io.cells import read_label_codes
from harness.io.times import TimeKind

MAX_COMPONENT_COUNT = 50
HOURS_PER_DAY = 24


class WorkOrders(NamedTuple):
    """The work orders of a fleet.

    Attributes
    ----------
    rows : DataFrame
        Sorted by its columns `unit`, `component` and `time`, which are unique together. `cause` is `CENSORED` for
        a replacement without a failure.
    components : tuple of str
        The names that `component` indexes. Empty if the tables name none, and `component` is then 0.
    causes : EventCauses
        Its `codes` are not used.
    """

    rows: pd.DataFrame
    components: tuple[str, ...]
    causes: EventCauses


def collect_orders(
    tables: Sequence[tuple[TimedTable, np.ndarray]], kind: TimeKind, known_components: Sequence[str] | None
) -> tuple[WorkOrders, list[str]]:
    """Merge the failures and the replacements.

    Parameters
    ----------
    tables : sequence of (TimedTable, ndarray of shape (n_rows,))
        The failures and then the replacements, where present, each with its rows' units.
    kind : TimeKind
        That of the times.
    known_components : sequence of str or None
        The components of a trained model. By default, all that `tables` name.

    Returns
    -------
    orders : WorkOrders
    notes : list of str

    Raises
    ------
    InputError
        If a failure's component is unknown, or its cause is ambiguous.
    """
    labels = [_read_components(table) for table, _ in tables]
    named = sorted({label for values in labels if values is not None for label in pd.unique(values)})
    if known_components is None:
        by_key = {compute_match_key(name): name for name in reversed(named)}
        known_components = sorted(by_key.values())
    components = tuple(known_components)
    if len(components) > MAX_COMPONENT_COUNT:
        raise InputError(
            f"The work orders name {len(components):,} components, such as {join_names(components[:5])}; the limit "
            f"is {MAX_COMPONENT_COUNT}. Select some with `where`."
        )
    keys = list(map(compute_match_key, components))
    code_by_label = {name: keys.index(key) for name in named if (key := compute_match_key(name)) in keys}
    if named and not components:
        raise InputError("The model was trained without components, so the work orders cannot name them.")
    notes, causes = [], EventCauses(np.empty(0, int))
    if unknown := [name for name in named if name not in code_by_label]:
        notes.append(
            f"Components that the model was not trained on are left out: {join_names(unknown[:10])}."
        )
    frames = [
        pd.DataFrame({"unit": 0, "component": 0, "time": 0.0, "cause": 0, "is_failure_table": True}, [])
    ]
    for (table, unit), values in zip(tables, labels, strict=True):
        rows = pd.DataFrame({"unit": unit, "time": table.times["time"].to_numpy(), "cause": CENSORED})
        rows["is_failure_table"] = table.section == "failures"
        if table.section == "failures":
            causes = _read_failure_causes(table)
            rows["cause"] = causes.codes
        if values is not None:
            rows["component"] = pd.Series(values).map(code_by_label).fillna(-1).astype(int)
        elif components and table.section == "failures":
            raise InputError(
                f"{table.source.table.name}: the fleet has components, so [failures] needs the column that names "
                'the one that failed, as in component = "part".'
            )
        else:  # the whole unit is replaced
            rows = rows.merge(pd.DataFrame({"component": range(len(components) or 1)}), "cross")
        frames.append(rows[rows["component"] >= 0])
    rows, merge_notes = _merge_orders(pd.concat(frames, ignore_index=True), kind)
    return WorkOrders(rows, components, causes), notes + merge_notes


def _read_components(table: TimedTable) -> np.ndarray | None:
    if not table.source.config.component:
        return None
    column = table.source.get_column("component")
    codes, labels = read_label_codes(table.source.table, column)
    table.source.table.reject_invalid_rows(
        column, (labels == "")[codes], "names no component. Fill it in, or filter that row out with `where`."
    )
    return labels.to_numpy(object)[codes]


def _read_failure_causes(table: TimedTable) -> EventCauses:
    source = table.source
    if not source.config.event or not len(source.table):
        return EventCauses(np.ones(len(source.table), int))
    columns = source.config.merge_options({"event": source.get_column("event")})
    try:
        return read_causes(source.table, columns, is_partial=True)
    except AmbiguousSchemaError as error:
        raise AmbiguousSchemaError(f"[failures] ({source.table.name})", error.ambiguities) from None


def _merge_orders(rows: pd.DataFrame, kind: TimeKind) -> tuple[pd.DataFrame, list[str]]:
    """Keep one order for each unit, component and time. A replacement at a failure's time is that failure."""
    keys, notes = ["unit", "component", "time"], []
    if duplicate_count := rows.duplicated([*keys, "is_failure_table"]).sum():
        notes.append(
            f"{duplicate_count:,} work order(s) repeat another's unit, component and time, and count once."
        )
    is_failure = rows["cause"] != CENSORED
    is_date_only = (rows["time"] % HOURS_PER_DAY == 0).groupby(is_failure).all()
    if kind is TimeKind.DATE and is_date_only.nunique() > 1:
        days = pd.MultiIndex.from_frame(rows[keys].assign(time=rows["time"] // HOURS_PER_DAY))
        is_same_day = ~is_failure & days.isin(days[is_failure])
        if is_same_day.any():
            notes.append(
                f"One table of work orders has no times of day, so {is_same_day.sum():,} replacement(s) on the day "
                "of a failure are that failure."
            )
        rows = rows[~is_same_day]
    rows = rows.sort_values([*keys, "cause"], ascending=[True, True, True, False])
    return rows.drop_duplicates(keys)[[*keys, "cause"]].reset_index(drop=True), notes
