"""A fleet file without work orders or events, whose readings and attributes become one table."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.joins.fleet_file import FleetFile
from harness.fleet.joins.table_reading import collect_options, read_source_table
from harness.fleet.joins.unit_matching import find_unit_rows, index_units
from harness.fleet.schema import TableSchema
from harness.io.table import Table


def join_by_unit(path: Path, config: FleetFile) -> tuple[Table, TableSchema]:
    """Return the readings with their units' attributes, or the only table, and the column options.

    Raises
    ------
    InputError
        If a table is invalid, two have a column of one name, or an option needs work orders.
    """
    for name, owner in (
        ("records_start", config),
        ("end", config.attributes),
        ("last_seen", config.attributes),
    ):
        if getattr(owner, name, None):
            raise InputError(f'{path}: "{name}" needs [failures]. Omit it.')
    sources = [read_source_table(path, config, *table) for table in config.iter_tables()]
    columns = collect_options(config)
    for source in sources:
        columns = columns.merge_options({"missing_value": source.config.missing_value})
    (table, table_config), *registers = sources
    if not len(table):
        raise InputError(" ".join([f"{path}: no row is left to read.", *table.notes]))
    if columns.tag:
        columns = columns.merge_options(
            {"drop": [name for name in table_config.drop if not table.find_column(name)]}
        )
    if not table.find_column(str(table_config.unit)):
        return table, columns.merge_options({"unit": None})
    for register in registers:
        units, codes = index_units(table, sources[0].get_column("unit"))
        rows, notes = find_unit_rows(register.table, register.get_column("unit"), units)
        cells = register.table.cells.drop(columns=register.get_column("unit"))
        reject_shared_columns(table, register.table, list(cells))
        attributes = {
            name: pd.Series(values.array.take(rows[codes], allow_fill=True), table.cells.index).fillna(
                np.nan if values.dtype == np.float64 else ""
            )
            for name, values in cells.items()
        }
        table = replace(
            table, cells=table.cells.assign(**attributes), notes=(*table.notes, *register.table.notes, *notes)
        )
    return table, columns.merge_options({"unit": table_config.unit})


def reject_shared_columns(readings: Table, register: Table, attribute_names: list[str]) -> None:
    """Raise an `InputError` if `readings` has a column named like one of `attribute_names`."""
    if shared := list(filter(readings.find_column, attribute_names)):
        raise InputError(
            f'{readings.name} and {register.name} both have a column "{shared[0]}". Add drop = "{shared[0]}" to '
            "[readings] or to [attributes]."
        )
