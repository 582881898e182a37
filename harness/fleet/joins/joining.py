"""The join of a fleet's timeline into lives and observations, for training and prediction alike."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.faults import list_units
from harness.fleet.fleet import (
    COMPONENT_COLUMN,
    EARLIER_FAILURES_COLUMN,
    Episodes,
    Fleet,
    JoinSchema,
    Observations,
)
from harness.fleet.joins.components import mark_installed_components
from harness.fleet.joins.event_features import build_keys, iter_event_features
from harness.fleet.joins.lives import build_lives
from harness.fleet.joins.record_period import infer_records_start
from harness.fleet.joins.tables import FleetTables
from harness.fleet.joins.timeline import Timeline
from harness.fleet.joins.unit_matching import UNMATCHED
from harness.fleet.parsing import read_units
from harness.fleet.sampling_design import read_weights
from harness.io.times import TimeKind, convert_to_timestamps

# The product of readings, components and columns. Each takes 8 bytes.
MAX_CELL_COUNT = 1_500_000_000


class _Rows(NamedTuple):
    """The observations of some lives, as references to the distinct moments of their units."""

    episode: np.ndarray  # by observation
    moment: np.ndarray  # by observation: an index into the two arrays below
    key: np.ndarray  # by moment: its unit and time
    reading: np.ndarray  # by moment: an index into the readings, or -1
    is_start: np.ndarray  # by moment: whether it only marks the start of a life


def find_lives(tables: FleetTables, timeline: Timeline) -> tuple[pd.DataFrame, list[str]]:
    """Return the observed lives, as `build_lives` does, and notes on what was assumed."""
    orders, periods, notes = timeline.orders, timeline.periods, []
    is_installed = mark_installed_components(tables, timeline)
    lives = build_lives(orders.rows, is_installed, periods)
    has_entries = tables.records_start is not None or getattr(tables.config.attributes, "entry", None)
    if not timeline.readings and not has_entries and (first_time := infer_records_start(lives)) is not None:
        periods = periods._replace(first=np.fmax(periods.first, first_time))
        lives = build_lives(orders.rows, is_installed, periods)
        notes.append(
            f"Hardly any failure is listed before {tables.format_time(first_time)}, although many were to be "
            "expected, so older units are observed only from then. records_start declares another date."
        )
    is_early = orders.rows["time"].to_numpy() < periods.first[orders.rows["unit"]]
    if is_early.any():
        subject = "first reading" if timeline.readings else "records"
        notes.append(
            f"{is_early.sum():,} work order(s) precede their unit's {subject}, and only set a life's age."
        )
    if readings := timeline.readings:
        last_reading = pd.Series(readings.age).groupby(readings.episode).max().reindex(orders.rows["unit"])
        delay = (orders.rows["time"].to_numpy() - last_reading.to_numpy()) / tables.time_scale
        if (delay > 0).any():
            notes.append(
                f"{(delay > 0).sum():,} work order(s) follow their unit's last reading, by up to "
                f"{np.nanmax(delay):g}. Each still ends a life at its own time."
            )
    return lives, notes


def describe_unknown_origins(timeline: Timeline, lives: pd.DataFrame, consequence: str) -> list[str]:
    """Return a note that counts the `lives` with no known start and states the `consequence`, if there are any."""
    unit = lives["unit"][~lives["has_origin"]]
    if unit.empty:
        return []
    return [
        f"{len(unit):,} life(s) have no start date and no earlier work order, {consequence}, in "
        f"{list_units(timeline.units.spellings[unit.unique()])}. `start` in [attributes] names an installation date."
    ]


def join_lives(
    tables: FleetTables, timeline: Timeline, lives: pd.DataFrame, columns: Collection[str] | None = None
) -> Fleet:
    """Give each life its unit's readings, attributes and events.

    A life has a row at each reading and at each event. One at a work order's time belongs to the life that ends
    there. The next life has a row at age 0, with no readings.

    Parameters
    ----------
    tables : FleetTables
    timeline : Timeline
    lives : DataFrame
        Any rows of the result of `find_lives`.
    columns : collection of str, optional
        The features to build, if they exist. By default all, and counts over a life only with a landmark.

    Returns
    -------
    Fleet
        Neither screened nor validated. Episode i is row i of `lives`.

    Raises
    ------
    InputError
        If a table's column has a derived column's name, or the result is too large.
    """
    rows, scale = _list_rows(timeline, lives), tables.time_scale
    unit, origin, entry, end = (lives[name].to_numpy() for name in ("unit", "origin", "entry", "end"))
    components, readings = timeline.orders.components, timeline.readings
    sections = dict.fromkeys(section for section, _ in tables.config.iter_tables())
    if (failures := tables.config.failures) and (failures.terminal or failures.at):
        del sections["failures"]  # they start no life
    if any(tables.config.components.values()):
        sections["components"] = None
    join = JoinSchema(
        sections=tuple(sections),
        components=components,
        event_types=timeline.events.types,
        sensors=tuple(readings.features) if readings else (),
    )
    if taken := set(join.derived_columns) & {*join.sensors, *timeline.attributes}:
        raise InputError(
            f'{tables.name}: the join adds a column "{min(taken)}". Rename or drop the table\'s own.'
        )
    column_count = len(columns or [*join.sensors, *timeline.attributes, *join.derived_columns])
    if (cell_count := len(rows.episode) * column_count) > MAX_CELL_COUNT:
        raise InputError(
            f"{tables.name}: {len(rows.episode):,} rows of components and {column_count} columns make {cell_count:,} "
            f"cells; the limit is {MAX_CELL_COUNT:,}. Select fewer components with `where`, or fewer readings."
        )
    features = _build_features(tables, timeline, lives, rows, columns)
    time = rows.key.imag[rows.moment]
    is_dated = tables.kind is TimeKind.DATE
    group, weight = _read_sampling_columns(tables, timeline)
    episodes = Episodes.from_arrays(
        group[unit], (entry - origin) / scale, (end - origin) / scale, lives["cause"].to_numpy()
    )._replace(weight=None if weight is None else weight[unit])
    if is_dated:
        episodes = episodes._replace(
            entry_timestamp=convert_to_timestamps(entry), end_timestamp=convert_to_timestamps(end)
        )
    timestamp = convert_to_timestamps(time) if is_dated else None
    time -= origin[rows.episode]
    time /= scale
    causes = timeline.orders.causes
    return Fleet(
        tables.name,
        "log" if readings or "events" in join.sections else "lives",
        episodes,
        Observations(rows.episode, time, features, timestamp=timestamp),
        tables.columns,
        causes.names,
        causes.competing,
        None if tables.kind is TimeKind.NUMBER else tables.columns.time_unit or "hours",
        join=join,
        unit_names=timeline.units.spellings[unit],
        component_names=np.array(components, object)[lives["component"]] if components else None,
    )


def _list_rows(timeline: Timeline, lives: pd.DataFrame) -> _Rows:
    readings = timeline.readings
    reading_keys = build_keys(readings.episode, readings.age) if readings else np.empty(0, complex)
    event_keys = np.unique(timeline.events.key)
    positions = reading_keys.searchsorted(event_keys)
    is_new = np.append(reading_keys, -1)[positions] != event_keys
    keys = np.insert(reading_keys, positions[is_new], event_keys[is_new])
    reading = np.insert(np.arange(len(reading_keys)), positions[is_new], -1)

    unit = lives["unit"].to_numpy()
    entry_keys = build_keys(unit, lives["entry"].to_numpy())
    has_start_row = lives["is_renewal"].to_numpy() | (readings is None)
    lower = np.where(has_start_row, keys.searchsorted(entry_keys, "right"), keys.searchsorted(entry_keys))
    counts = keys.searchsorted(build_keys(unit, lives["end"].to_numpy()), "right") - lower + has_start_row
    offsets = counts.cumsum() - counts
    moment = np.arange(counts.sum()) + np.repeat(lower - has_start_row - offsets, counts)
    moment[offsets[has_start_row]] = len(keys) + np.arange(start_count := has_start_row.sum())
    return _Rows(
        np.repeat(np.arange(len(lives)), counts),
        moment,
        np.append(keys, entry_keys[has_start_row]),
        np.append(reading, np.full(start_count, -1)),
        np.arange(len(keys) + start_count) >= len(keys),
    )


def _build_features(
    tables: FleetTables, timeline: Timeline, lives: pd.DataFrame, rows: _Rows, columns: Collection[str] | None
) -> pd.DataFrame:
    """Compute each column once for each moment or life, and expand it to the observations."""
    features = {}

    def add_column(name: str, values: pd.Series | np.ndarray, indices: np.ndarray) -> None:
        if columns is None or name in columns:
            array = values.array if isinstance(values, pd.Series) else values.astype(float)
            features[name] = pd.api.extensions.take(array, indices, allow_fill=True)

    if timeline.readings:
        reading = rows.reading[rows.moment]
        for name, values in timeline.readings.features.items():
            add_column(name, values, reading)
    for name, values in timeline.attributes.iloc[lives["unit"]].items():
        add_column(name, values, rows.episode)
    if components := timeline.orders.components:
        labels = pd.Categorical.from_codes(lives["component"], components)
        add_column(COMPONENT_COLUMN, pd.Series(labels), rows.episode)
    if not timeline.readings:
        add_column(EARLIER_FAILURES_COLUMN, lives["earlier_failures"].to_numpy(), rows.episode)
    first_moments = rows.moment[rows.episode.searchsorted(np.arange(len(lives)))]
    for event_type, count, elapsed, total in iter_event_features(
        timeline.events, rows.key, timeline.periods.first, tables.time_scale
    ):
        count_name, elapsed_name, total_name = JoinSchema.name_event_columns(event_type)
        count[rows.is_start] = 0
        add_column(count_name, count, rows.moment)
        add_column(elapsed_name, elapsed, rows.moment)
        if tables.columns.landmark is not None if columns is None else total_name in columns:
            earlier_total = (total - count)[first_moments]
            features[total_name] = (total[rows.moment] - earlier_total[rows.episode]).astype(float)
    return pd.DataFrame(features, pd.RangeIndex(len(rows.episode)), copy=False)


def _read_sampling_columns(tables: FleetTables, timeline: Timeline) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each unit's fold group, and its sampling weight if there is one."""
    rows, register = timeline.register_rows, tables.find_table("attributes")
    group, weight = np.arange(len(rows)), None
    if register and register.source.config.machine:
        names, machine = read_units(register.source.table, register.source.get_column("machine"))
        group = np.where(rows == UNMATCHED, len(names) + group, machine[rows])
    if register and register.source.config.weight:
        if (rows == UNMATCHED).any():
            raise InputError(
                f"{register.source.table.name} has no weight for "
                f"{list_units(timeline.units.spellings[rows == UNMATCHED])}."
            )
        weight = read_weights(register.source.table, register.source.get_column("weight"))[rows]
    return group, weight
