"""Reading the tables that a fleet file names: their files, row filters and column options."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError, join_names
from harness.fleet.joins.fleet_file import FleetFile, TableConfig, expand_paths
from harness.fleet.schema import FEATURE_OPTIONS, TableSchema
from harness.io.cells import normalize_label, read_label_codes
from harness.io.concatenation import concatenate_tables
from harness.io.reading import is_spreadsheet, read_table
from harness.io.table import EmptyTableError, Table

DEFAULT_UNIT_COLUMN = "unit"
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|lz4|zst)$")
_COMMON_OPTIONS = ("unit", "sheet", "missing_value")
# The column options that each table takes when tables are joined by time, besides `_COMMON_OPTIONS`.
_OPTIONS_BY_SECTION = {
    "readings": ("time", "tag", "value"),
    "attributes": ("start", "entry", "machine", "weight"),
    "failures": ("time", "event", "event_value", "running_value"),
    "replacements": ("time",),
    "events": ("time",),
}
# The options that concern the whole fleet, wherever they are set.
FLEET_OPTIONS = ("time_unit", "as_of", "landmark")


class SourceTable[Config: TableConfig](NamedTuple):
    """A table's cells, and its settings with the top level's defaults applied."""

    table: Table
    config: Config

    def select_rows(self, is_selected: np.ndarray) -> SourceTable[Config]:
        """Return the rows where the mask `is_selected` is true."""
        return SourceTable(self.table.select_rows(is_selected), self.config)

    def get_column(self, option: str) -> str:
        """Return the table's spelling of the column that `option` names."""
        return self.table.resolve_column(getattr(self.config, option))


def validate_join_options(path: Path, config: FleetFile) -> None:
    """Raise an `InputError` for an option that a join by time would ignore."""
    top_level_options = {*_COMMON_OPTIONS, *FEATURE_OPTIONS, *FLEET_OPTIONS}
    for section, table in config.iter_tables():
        allowed = (*_COMMON_OPTIONS, *_OPTIONS_BY_SECTION[section], *FEATURE_OPTIONS, *FLEET_OPTIONS)
        top_level_options.update(allowed)
        if unused := [name for name in table.specified_options if name not in allowed]:
            raise InputError(
                f'{path}: [{section}] cannot set "{unused[0]}" in a fleet file with work orders or events. '
                f"Its column options are: {', '.join(allowed)}."
            )
    if unused := [name for name in config.specified_options if name not in top_level_options]:
        accepting_sections = [section for section, names in _OPTIONS_BY_SECTION.items() if unused[0] in names]
        reason = (
            f"needs [{accepting_sections[0]}]"
            if accepting_sections
            else "does not apply to work orders or events"
        )
        raise InputError(f'{path}: "{unused[0]}" {reason}. Omit it.')


def collect_options(config: FleetFile) -> TableSchema:
    """Return the top level's options, with those that its readings and attributes set.

    Raises
    ------
    InputError
        If two tables give different values to one of `FLEET_OPTIONS`.
    """
    columns = TableSchema(**config.specified_options)
    for section, table in config.iter_tables():
        options = table.specified_options
        for name in options.keys() & set(FLEET_OPTIONS):
            if name != "as_of" and getattr(columns, name) not in (None, options[name]):
                raise InputError(
                    f'[{section}] sets {name} to "{options[name]}", but it is "{getattr(columns, name)}" '
                    "elsewhere; expected one value for the whole fleet."
                )
            columns = columns.merge_options({name: getattr(columns, name) or options[name]})
    for table in filter(None, (config.attributes, config.readings)):
        ignored = {*FLEET_OPTIONS, "sheet", "missing_value", "drop"}
        columns = columns.merge_options(
            {name: value for name, value in table.specified_options.items() if name not in ignored}
        )
    return columns.merge_options({"sheet": None, "unit": columns.unit or DEFAULT_UNIT_COLUMN})


def read_source_table[Config: TableConfig](
    path: Path, config: FleetFile, section: str, table_config: Config
) -> SourceTable[Config]:
    """Read one table of a fleet file, without the rows that `where` rejects and the columns that it drops.

    Parameters
    ----------
    path : Path
        The fleet file's.
    config : FleetFile
    section : str
        The table's header, such as "readings".
    table_config : TableConfig

    Returns
    -------
    SourceTable
        If a file has no unit column, the column is added, with the file's name in it.

    Raises
    ------
    InputError
        If a file or a column is absent, or a file is malformed.
    """
    defaults = {
        name: value
        for name, value in config.specified_options.items()
        if name in ("unit", "missing_value", *_OPTIONS_BY_SECTION[section])
        and (name == "missing_value" or name not in table_config.specified_options)
    }
    table_config = table_config.merge_options(defaults)
    is_unit_declared, unit = bool(table_config.unit), table_config.unit or DEFAULT_UNIT_COLUMN
    table_config = table_config.merge_options({"unit": unit})
    section_columns = [
        getattr(table_config, name, None) for name in ("component", "type", "end", "last_seen")
    ]
    expected = [*table_config.roles.values(), *filter(None, section_columns), *table_config.where]
    if section == "attributes":
        expected += [name for where in config.components.values() for name in where]
    labels = [*table_config.label_columns, *config.categorical]
    paths = _list_files(path, config, section, table_config)
    tables = []
    for file in paths:
        sheet = table_config.sheet or (config.sheet if is_spreadsheet(file) else None)
        try:
            tables.append(read_table(file, expected, sheet, labels))
        except EmptyTableError:  # a period may have no orders or events
            cells = pd.DataFrame(columns=list(dict.fromkeys([*expected, *table_config.drop])), dtype=str)
            tables.append(Table(str(file), cells, notes=(f"{file} has no rows.",)))
    is_pattern = paths != [path.parent / name for name in table_config.file]
    if is_pattern or len(paths) > 1:
        tables = [
            table if table.find_column(unit) else replace(table, cells=table.cells.assign(**{unit: name}))
            for table, name in zip(tables, _name_files(paths), strict=True)
        ]
    for table in tables:
        if not is_unit_declared and not table.find_column(unit) and (config.readings or config.failures):
            raise InputError(
                f'{path}: name the column of unit IDs, as in unit = "ID". {table.name} has: '
                f"{join_names(table.cells)}."
            )
        for name in (table_config.time, unit if is_unit_declared else None):
            if name:
                table.resolve_column(name)
    table = concatenate_tables(str(path.parent / table_config.file[0]), tables)
    table = _filter_rows(table, table_config.where, section)
    # In a long-format log, a name that is no column's is a sensor's.
    find_column = table.find_column if table_config.tag else table.resolve_column
    dropped = set(filter(None, map(find_column, table_config.drop))) - set(map(table.find_column, expected))
    return SourceTable(replace(table, cells=table.cells.drop(columns=list(dropped))), table_config)


def _list_files(path: Path, config: FleetFile, section: str, table_config: TableConfig) -> list[Path]:
    """Return a table's files. A glob does not match a file that another table names."""
    named_elsewhere = {
        path.parent / name
        for _, other in config.iter_tables()
        for name in other.file
        if name not in table_config.file
    }
    paths = []
    for pattern in table_config.file:
        matches = expand_paths(path, table_config.model_copy(update={"file": [pattern]}))
        if not (matches := [match for match in matches if match not in {path, *named_elsewhere}]):
            raise InputError(f'{path}: [{section}] file "{pattern}" matches no file in {path.parent}.')
        paths += matches
    return list(dict.fromkeys(paths))


def _name_files(paths: list[Path]) -> list[str]:
    """Return the first of these that tells the files apart: their stems, directories or relative paths."""
    stems = [path.with_name(_COMPRESSION_SUFFIX.sub("", path.name)).with_suffix("") for path in paths]
    root = os.path.commonpath([path.parent for path in paths])
    for names in ([stem.name for stem in stems], [str(stem.parent.relative_to(root)) for stem in stems]):
        if len(set(names)) == len(paths):
            return names
    return [str(stem.relative_to(root)) for stem in stems]


def _filter_rows(table: Table, where: dict[str, list[str]], section: str) -> Table:
    """Keep the rows in which each column of `where` has one of its values."""
    is_selected, notes = np.ones(len(table), bool), []
    for name, values in where.items():
        codes, labels = read_label_codes(table, table.resolve_column(name))
        is_match = labels.isin(list(map(normalize_label, values)))
        if absent := [value for value in values if normalize_label(value) not in labels]:
            counts = pd.Series(np.bincount(codes), labels).nlargest(10)
            notes.append(
                f'{table.name}: no row has "{absent[0]}" in "{name}", whose values include: '
                f"{join_names(counts.index)}."
            )
        is_selected &= is_match[codes]
    if not is_selected.all():
        notes.append(f"[{section}] uses {is_selected.sum():,} of the {len(table):,} rows of {table.name}.")
    return replace(table.select_rows(is_selected), notes=(*table.notes, *notes))
