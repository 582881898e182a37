"""Loading of a data source (a name, a file or a DataFrame) as a fleet."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.datasets import bundled, cmapss
from harness.datasets.registry import find_public_dataset, get_public_dataset
from harness.datasets.table_loading import load_table
from harness.fleet.fleet import Fleet
from harness.fleet.joins.fleet_file import is_fleet_file, read_fleet_file
from harness.fleet.joins.single_table import join_by_unit
from harness.fleet.joins.tables import read_fleet_tables
from harness.fleet.joins.training import join_training_fleet
from harness.fleet.reading import read_fleet
from harness.fleet.schema import TableSchema
from harness.io.reading import Source
from harness.io.table import Table


def load_fleet(
    source: Source,
    columns: TableSchema,
    all_fail: bool = False,
    transform_table: Callable[[Table, TableSchema], Table] | None = None,
) -> Fleet:
    """Load a source as a fleet.

    Parameters
    ----------
    source : path, example name or DataFrame
        A path that ends in .toml is a fleet file.
    columns : TableSchema
        The column options, which override a fleet file's top level. The roles of an example or a C-MAPSS file
        need not be declared.
    all_fail : bool, default False
        Read a table without an event column as a log of units that each fail at their last row.
    transform_table : callable, optional
        Takes the table and the complete column options, and returns the table to parse. It is not called for a
        fleet file.

    Returns
    -------
    Fleet

    Raises
    ------
    InputError
        If the table is invalid or ambiguous.
    """
    if is_fleet_file(source):
        return _load_fleet_file(Path(str(source)), columns, all_fail)
    table = load_table(source, list(columns.roles.values()), columns.sheet, columns.label_columns)
    implied_options = bundled.get_example_columns(source) if bundled.is_example(source) else {}
    if tuple(table.cells) == cmapss.FRAME_COLUMNS:
        implied_options = {"layout": "log", "time": "cycle", "event": "failed", "unit": "unit"}
    columns = columns.merge_options(
        {name: value for name, value in implied_options.items() if name not in columns.specified_options}
    )
    if transform_table:
        table = transform_table(table, columns)
    return read_fleet(table, columns, all_fail)


def _load_fleet_file(path: Path, columns: TableSchema, all_fail: bool) -> Fleet:
    config = read_fleet_file(path, columns)
    if not config.needs_time_join:
        return replace(read_fleet(*join_by_unit(path, config), all_fail), name=str(path))
    tables = read_fleet_tables(path, config)
    return join_training_fleet(tables.cut(tables.columns.as_of))


def is_public_dataset(source: Source) -> bool:
    """Return whether `source` is the name of a public data set."""
    return find_public_dataset(source) is not None


def load_public_fleet(name: str, columns: TableSchema, data_dir: Path | str | None) -> Fleet:
    """Load a public data set as a fleet.

    Parameters
    ----------
    name : str
        Its name, in any letter case.
    columns : TableSchema
        Only `drop` and `condition` may be set.
    data_dir : path or None
        A directory to search before $HARNESS_DATA and the cache.

    Returns
    -------
    Fleet

    Raises
    ------
    InputError
        If the name or a column is unknown, or another option is set.
    """
    columns.validate_allowed_options(["drop", "condition"], name)
    fleet = get_public_dataset(name).load(data_dir).exclude_columns(columns.drop)
    conditions = list(map(Table(fleet.name, fleet.observations.features).resolve_column, columns.condition))
    return replace(fleet, columns=TableSchema(condition=conditions))
