"""A fleet file's tables with their times parsed, which can be cut at any date without being read again."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError, join_names
from harness.fleet.ages import HOURS_PER_TIME_UNIT, parse_time_option
from harness.fleet.joins.fleet_file import FleetFile
from harness.fleet.joins.table_reading import (
    SourceTable,
    collect_options,
    read_source_table,
    validate_join_options,
)
from harness.fleet.parsing import read_units
from harness.fleet.schema import TableSchema
from harness.io.table import Table
from harness.io.time_zones import convert_to_timezone, mark_utc_offsets
from harness.io.times import TimeColumn, TimeKind, convert_numeric_dates, read_time_column

_REGISTER_TIME_OPTIONS = ("start", "entry", "end", "last_seen")
MIN_YEAR, MAX_YEAR = 1754, 2199


class TimedTable(NamedTuple):
    """A table and its parsed time columns.

    Attributes
    ----------
    section : str
        Its header in the fleet file.
    source : SourceTable
    times : DataFrame
        A row for each of the table's, and a column for each time option, such as "time" or "start". Dates are in
        hours since 1970, on the fleet's clock.
    """

    section: str
    source: SourceTable[Any]
    times: pd.DataFrame

    def select_rows(self, is_selected: np.ndarray) -> TimedTable:
        """Return the rows where the mask `is_selected` is true."""
        if is_selected.all():
            return self
        return TimedTable(self.section, self.source.select_rows(is_selected), self.times[is_selected])


@dataclass(frozen=True, eq=False)
class FleetTables:
    """The tables of a fleet file that has work orders or events.

    Attributes
    ----------
    name : str
        The fleet file's path.
    config : FleetFile
    columns : TableSchema
        The options of the whole fleet.
    tables : tuple of TimedTable
    kind : TimeKind
        That of all the times.
    records_start, as_of : float or None
        On the scale of the times.
    notes : tuple of str
    last_reading_times : Series
        By unit name, before any cut. Empty unless they are the times of failure.
    uncut_failures : SourceTable or None
        The failures table before any cut. It serves only to recognize a register column that counts its rows.
    """

    name: str
    config: FleetFile
    columns: TableSchema
    tables: tuple[TimedTable, ...]
    kind: TimeKind
    records_start: float | None = None
    as_of: float | None = None
    notes: tuple[str, ...] = ()
    last_reading_times: pd.Series = field(default_factory=pd.Series)
    uncut_failures: SourceTable[Any] | None = None

    @property
    def time_scale(self) -> float:
        """The length of the fleet's time unit, on the scale of the times."""
        return 1 if self.kind is TimeKind.NUMBER else HOURS_PER_TIME_UNIT[self.columns.time_unit or "hours"]

    def iter_tables(self, *sections: str) -> Iterator[TimedTable]:
        """Yield the tables of `sections`."""
        return (table for table in self.tables if table.section in sections)

    def find_table(self, section: str) -> TimedTable | None:
        """Return the table of `section`, or None."""
        return next(self.iter_tables(section), None)

    def format_time(self, time: float) -> str:
        """Return `time` as a date or a number, for a message."""
        if self.kind is not TimeKind.DATE:
            return f"{time / self.time_scale:g}"
        return str(pd.Timestamp(time, unit="h").round("s")).removesuffix(" 00:00:00")

    def parse_time(self, option: str, text: str) -> float:
        """Parse the value `text` of `option`. Raise an `InputError` unless it is of the tables' kind."""
        values, kind = parse_time_option(option, text)
        if kind is not self.kind:
            raise InputError(
                f'{self.name}: {option} is "{text}"; expected a {self.kind.value}, as in the tables.'
            )
        has_offset = mark_utc_offsets(pd.Series([text], dtype=str))
        return float(convert_to_timezone(values, has_offset, None, self.config.timezone)[0])

    def cut(self, as_of: str | None) -> FleetTables:
        """Return the tables as they were at `as_of`, which is inclusive. With None, return them unchanged."""
        if as_of is None:
            return self
        limit, tables = self.parse_time("--as-of", as_of), []
        for table in self.tables:
            first_times = table.times.filter(["time", "start", "entry"])
            table = table.select_rows(~(first_times > limit).any(axis=1).to_numpy())
            if table.section == "attributes":
                times = table.times.clip(upper=limit)
                if "end" in times:
                    times["end"] = times["end"].mask(table.times["end"] > limit)
                table = table._replace(times=times)
            tables.append(table)
        return replace(
            self, tables=tuple(tables), as_of=limit, columns=self.columns.merge_options({"as_of": as_of})
        )


def read_fleet_tables(path: Path, config: FleetFile) -> FleetTables:
    """Read the tables of a fleet file, and put their times on one scale. They are not yet cut at `as_of`.

    Parameters
    ----------
    path : Path
        The fleet file's.
    config : FleetFile
        With `needs_time_join`.

    Returns
    -------
    FleetTables

    Raises
    ------
    InputError
        If a table or an option is invalid, or the tables' times are of different kinds or on unknown clocks.
    """
    validate_join_options(path, config)
    sources = [
        (section, read_source_table(path, config, section, table))
        for section, table in config.iter_tables()
        if table.file
    ]
    parsed = {
        (index, option): _read_times(path, section, source, option)
        for index, (section, source) in enumerate(sources)
        for option in (_REGISTER_TIME_OPTIONS if section == "attributes" else ("time",))
        if option == "time" or getattr(source.config, option)
    }
    kinds = {kind for values, kind in parsed.values() if np.isfinite(values).any()}
    kind = next((kind for kind in (TimeKind.DATE, TimeKind.DURATION) if kind in kinds), TimeKind.NUMBER)
    times = [pd.DataFrame(index=pd.RangeIndex(len(source.table))) for _, source in sources]
    notes: list[str] = []
    has_offsets: dict[bool, str] = {}
    for (index, option), column in parsed.items():
        source = sources[index][1]
        name = source.get_column(option)
        values = _convert_to_kind(source.table, name, column, kind, notes)
        if kind is TimeKind.DATE:
            has_offset = mark_utc_offsets(source.table.cells[name])
            if source.config.timezone and not config.timezone:
                raise InputError(
                    f"{path}: a table sets timezone, so the top level must name the fleet's too."
                )
            # A date without a time of day is on no clock.
            if has_offset.any() or (values % 24 > 0).any():
                has_offsets[bool(has_offset.any())] = source.table.name
            values = convert_to_timezone(values, has_offset, source.config.timezone, config.timezone)
        times[index][option] = values
    if len(has_offsets) > 1 and not config.timezone:
        raise InputError(
            f"{path}: the times in {has_offsets[True]} have a UTC offset, and those in {has_offsets[False]} have "
            'none. Name the time zone of the latter at the top level, as in timezone = "Europe/Berlin" or "UTC".'
        )
    tables = FleetTables(
        str(path),
        config,
        collect_options(config),
        tuple(TimedTable(*source, table_times) for source, table_times in zip(sources, times, strict=True)),
        kind,
        notes=(*(note for _, source in sources for note in source.table.notes), *notes),
        uncut_failures=dict(sources).get("failures"),
    )
    if config.failures and config.failures.at:
        readings = sources[0][1]
        names, unit = read_units(readings.table, readings.get_column("unit"))
        tables = replace(tables, last_reading_times=times[0]["time"].groupby(unit).max().set_axis(names))
    if config.records_start:
        return replace(tables, records_start=tables.parse_time("records_start", config.records_start))
    return tables


def _read_times(path: Path, section: str, source: SourceTable[Any], option: str) -> TimeColumn:
    if not getattr(source.config, option):
        raise InputError(
            f'{path}: name the column of times for [{section}], as in time = "date". {source.table.name} has: '
            f"{join_names(source.table.cells)}."
        )
    column = source.get_column(option)
    times = read_time_column(source.table, column)
    if option == "time":
        source.table.reject_invalid_rows(
            column,
            np.isnan(times.values),
            "is no time. Fix or remove that row, or filter it out with `where`.",
        )
    return times


def _convert_to_kind(
    table: Table, name: str, column: TimeColumn, kind: TimeKind, notes: list[str]
) -> np.ndarray:
    """Return the values of `column`. Beside dates, a number may be a year, a spreadsheet day or a Unix time."""
    values, known = column.values, column.values[np.isfinite(column.values)]
    if column.kind is kind or not len(known):
        return values
    if (column.kind, kind) == (TimeKind.NUMBER, TimeKind.DATE):
        if ((known % 1 == 0) & (known >= MIN_YEAR) & (known <= MAX_YEAR)).all():
            notes.append(f'{table.name}: "{name}" holds years, each of which is read as its 1 January.')
            years = (np.nan_to_num(values) - 1970).astype(int).astype("datetime64[Y]")
            return np.where(np.isnan(values), np.nan, years.astype("datetime64[h]").astype(float))
        if (hours := convert_numeric_dates(values)) is not None:
            return np.round(hours * 3600) / 3600  # a spreadsheet's fraction of a day is inexact
    raise InputError(
        f'{table.name}: "{name}" holds {column.kind.value}s, such as {known[0]:g}; expected {kind.value}s, as in '
        "the fleet file's other time columns."
    )
