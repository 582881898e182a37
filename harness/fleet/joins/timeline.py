"""What a fleet's tables record about each unit, before its time is divided into lives."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.current_lives import LONG_INTERVAL_QUANTILE, STOPPED_INTERVAL_COUNT
from harness.fleet.faults import list_units
from harness.fleet.fleet import JoinSchema, Observations, reorder_rows
from harness.fleet.joins.event_features import Events, build_keys, collect_events
from harness.fleet.joins.lives import UnitPeriods
from harness.fleet.joins.single_table import reject_shared_columns
from harness.fleet.joins.table_reading import SourceTable
from harness.fleet.joins.tables import FleetTables, TimedTable
from harness.fleet.joins.unit_matching import UNMATCHED, UnitIndex, find_unit_rows, index_units, match_units
from harness.fleet.joins.work_orders import WorkOrders, collect_orders
from harness.fleet.long_format import pivot_tags
from harness.fleet.missing_values import apply_missing_values
from harness.fleet.parsing import describe_merged_rows, merge_duplicate_observations
from harness.fleet.sensor_profiles import compute_reading_interval
from harness.io.table import Table
from harness.io.times import TimeKind

# Parses the feature columns of a table, from which the columns with a role have been removed.
type FeatureReader = Callable[[Table], pd.DataFrame]


class Timeline(NamedTuple):
    """The records of a fleet, by unit and time.

    Attributes
    ----------
    units : UnitIndex
    periods : UnitPeriods
    readings : Observations or None
        Its `episode` is the unit, and its `age` the time on the tables' scale.
    attributes : DataFrame of shape (n_units, n_attributes)
    register_rows : ndarray of shape (n_units,)
        Each unit's row in the attributes table, or `UNMATCHED`.
    orders : WorkOrders
    events : Events
    notes : list of str
    """

    units: UnitIndex
    periods: UnitPeriods
    readings: Observations | None
    attributes: pd.DataFrame
    register_rows: np.ndarray
    orders: WorkOrders
    events: Events
    notes: list[str]


def build_timeline(tables: FleetTables, read_features: FeatureReader, known: JoinSchema | None) -> Timeline:
    """Match the tables' units, and find the period for which each was observed.

    The units are those of the readings or, without any, of the attributes or else of the failures.

    Parameters
    ----------
    tables : FleetTables
        Already cut at any as-of date.
    read_features : callable
        Takes a table without its role columns, and returns its features.
    known : JoinSchema or None
        The components and event types of a trained model.

    Returns
    -------
    Timeline

    Raises
    ------
    InputError
        If a table is invalid, or no unit has records.
    """
    reference = tables.tables[0]
    if not len(reference.times):
        cause = f" up to --as-of {tables.columns.as_of}" if tables.as_of is not None else ""
        raise InputError(
            f"{reference.source.table.name} has no rows{cause}. {' '.join(tables.notes)}".strip()
        )
    units, reference_unit = index_units(reference.source.table, reference.source.get_column("unit"))
    notes, unit_count = list(tables.notes), len(units.names)
    register, register_rows = tables.find_table("attributes"), np.full(unit_count, UNMATCHED)
    attributes = unit_times = pd.DataFrame(index=pd.RangeIndex(unit_count))
    if register:
        register_rows, register_notes = find_unit_rows(
            register.source.table, register.source.get_column("unit"), units
        )
        register_table = _remove_role_columns(register, notes)
        attributes, unit_times = (
            frame.reset_index(drop=True).reindex(register_rows).reset_index(drop=True)
            for frame in (read_features(register_table), register.times)
        )
        notes += register_notes
    start, entry, end, last_seen = (
        unit_times.reindex(columns=["start", "entry", "end", "last_seen"]).to_numpy(float).T
    )
    first = np.fmax(np.fmax(start, entry), -np.inf if tables.records_start is None else tables.records_start)
    if tables.kind is not TimeKind.DATE and "start" not in unit_times:
        start = np.zeros(unit_count)
        first = np.fmax(first, start)

    def match_tables(*sections: str) -> list[tuple[TimedTable, np.ndarray]]:
        matched = []
        for table in tables.iter_tables(*sections):
            unit, match_notes = match_units(table.source.table, table.source.get_column("unit"), units)
            time = table.times["time"].to_numpy()
            is_outside = (unit != UNMATCHED) & ((time < start[unit]) | (time > end[unit]))
            notes.extend(match_notes + _describe_outside(table, units, unit[is_outside]))
            is_kept = (unit != UNMATCHED) & ~is_outside
            matched.append((table.select_rows(is_kept), unit[is_kept]))
        return matched

    order_tables, event_tables = match_tables("failures", "replacements"), match_tables("events")
    orders, order_notes = collect_orders(order_tables, tables.kind, known.components if known else None)
    events, event_notes = collect_events(event_tables, known.event_types if known else None)
    notes += order_notes + event_notes
    failures = tables.config.failures
    readings = None
    if reference.section == "readings":
        time = reference.times["time"].to_numpy()
        if failures and failures.at:
            orders = _fail_at_last_readings(tables, units, orders)
        end = _apply_terminal_failures(tables, orders, end)
        is_outside = (time < first[reference_unit]) | (time > end[reference_unit])
        notes += _describe_outside(reference, units, reference_unit[is_outside])
        readings = _read_readings(
            reference.select_rows(~is_outside), reference_unit[~is_outside], read_features, notes
        )
        if register:
            sensors = replace(reference.source.table, cells=readings.features)
            reject_shared_columns(sensors, register.source.table, list(attributes))
        first = _reduce_by_unit(np.fmin, readings.episode, readings.age, unit_count)
    else:
        end = _apply_terminal_failures(tables, orders, end)
    orders = orders._replace(rows=orders.rows[~(orders.rows["time"] > end[orders.rows["unit"]])])
    last = _find_last_times(tables, readings, orders, events, np.fmax(start, last_seen), notes)
    last = np.where(np.isnan(end), last if readings else np.where(np.isnan(last_seen), last, last_seen), end)
    last = np.fmax(last, _reduce_by_unit(np.fmax, orders.rows["unit"], orders.rows["time"], unit_count))
    if not readings:  # without any start, a unit is observed from the first record of the fleet
        first = np.where(np.isinf(first), np.nanmin([*orders.rows["time"].nsmallest(1), last.min()]), first)
    periods = UnitPeriods(start, np.where(np.isnan(first), np.inf, first), last, ~np.isnan(end))
    return Timeline(units, periods, readings, attributes, register_rows, orders, events, notes)


def _reduce_by_unit(
    reduce: np.ufunc, unit: np.ndarray | pd.Series, time: np.ndarray | pd.Series, unit_count: int
) -> np.ndarray:
    """Return the minimum or maximum `time` of each unit, or NaN. `reduce` is `np.fmin` or `np.fmax`."""
    result = np.full(unit_count, np.nan)
    reduce.at(result, np.asarray(unit, int), np.asarray(time, float))
    return result


def _describe_outside(table: TimedTable, units: UnitIndex, unit: np.ndarray) -> list[str]:
    if not len(unit):
        return []
    return [
        f"{table.source.table.name}: {len(unit):,} row(s) are dated before their unit's start or after its end, and "
        f"are left out, in {list_units(units.spellings[np.unique(unit)])}."
    ]


def _remove_role_columns(timed_table: TimedTable, notes: list[str]) -> Table:
    """Return the candidate features of a table, with its missing-value codes emptied."""
    table, config = timed_table.source
    names = [*config.roles.values(), *timed_table.times.columns.map(lambda option: getattr(config, option))]
    names += [name for name, values in config.where.items() if len(values) == 1]
    names += config.drop  # those that a filter needed have been kept until now
    cells = table.cells.drop(columns=list(set(filter(None, map(table.find_column, names)))))
    table = apply_missing_values(replace(table, cells=cells, notes=()), config)
    notes += [f"{table.name}: {note}" for note in table.notes]
    return table


def _read_readings(
    readings: TimedTable, unit: np.ndarray, read_features: FeatureReader, notes: list[str]
) -> Observations:
    """Return one observation for each unit and time."""
    if not len(unit):
        raise InputError(f"{readings.source.table.name} has no row between its unit's start and end.")
    time, config = readings.times["time"].to_numpy(), readings.source.config
    if config.tag or config.value:
        table, rows = pivot_tags(replace(readings.source.table, notes=()), config)
        notes += table.notes
        config = config.merge_options({"tag": None, "value": None})
        readings, unit, time = (
            readings._replace(source=SourceTable(table, config)),
            unit[rows],
            time[rows],
        )
    order = build_keys(unit, time).argsort(kind="stable")
    features = reorder_rows(read_features(_remove_role_columns(readings, notes)), order)
    merged = merge_duplicate_observations(Observations(unit[order], time[order], features))
    notes += describe_merged_rows(len(unit) - len(merged.age))
    return merged


def _fail_at_last_readings(tables: FleetTables, units: UnitIndex, orders: WorkOrders) -> WorkOrders:
    """Add a failure at each unit's last reading, unless that is after the as-of date."""
    if orders.components:
        raise InputError(f'{tables.name}: at = "last reading" cannot say which component failed.')
    times = tables.last_reading_times.reindex(units.names).to_numpy()
    unit = np.flatnonzero(times <= (np.inf if tables.as_of is None else tables.as_of))
    failures = pd.DataFrame({"unit": unit, "component": 0, "time": times[unit], "cause": 1})
    rows = pd.concat([failures, orders.rows]).drop_duplicates(["unit", "time"])
    return orders._replace(rows=rows.sort_values(["unit", "time"], ignore_index=True))


def _apply_terminal_failures(tables: FleetTables, orders: WorkOrders, end: np.ndarray) -> np.ndarray:
    """Return when each unit left service. A terminal failures table's first row for a unit does that."""
    failures = tables.config.failures
    if not failures or not (failures.terminal or failures.at):
        return end
    rows = orders.rows[orders.rows["cause"] > 0]
    return np.fmin(end, _reduce_by_unit(np.fmin, rows["unit"], rows["time"], len(end)))


def _find_last_times(
    tables: FleetTables,
    readings: Observations | None,
    orders: WorkOrders,
    events: Events,
    register_times: np.ndarray,
    notes: list[str],
) -> np.ndarray:
    """Return the time up to which each unit is known to have run."""
    unit_count = len(register_times)
    records = [(orders.rows["unit"], orders.rows["time"]), (events.key.real, events.key.imag)]
    records += [(readings.episode, readings.age)] if readings else []
    last = np.fmax.reduce(
        [register_times, *(_reduce_by_unit(np.fmax, *record, unit_count) for record in records)]
    )
    if readings:
        if tables.as_of is None:
            return last
        # A unit whose log stopped long before may have left service.
        interval = compute_reading_interval(readings.episode, readings.age, LONG_INTERVAL_QUANTILE) or 0
        return np.where(tables.as_of - last <= STOPPED_INTERVAL_COUNT * interval, tables.as_of, last)
    if tables.as_of is not None:
        return np.full(unit_count, tables.as_of)
    if np.isnan(last).all():
        raise InputError(f"{tables.name}: no table has a time. Give the end of the records with --as-of.")
    if not getattr(tables.config.attributes, "last_seen", None):
        notes.append(
            f"The records are taken to end at their last time, {tables.format_time(np.nanmax(last))}. If they end "
            "later, give that with --as-of."
        )
    return np.full(unit_count, np.nanmax(last))
