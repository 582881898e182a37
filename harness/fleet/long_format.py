"""Long-format logs (`--tag`, `--value`), in which each row holds the reading of one sensor."""

from dataclasses import replace

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.parsing import read_units
from harness.fleet.schema import TableSchema
from harness.io.cells import read_label_codes
from harness.io.frames import MAX_COLUMNS
from harness.io.table import Table

MAX_CELL_COUNT = 500_000_000


def pivot_tags(table: Table, columns: TableSchema) -> tuple[Table, np.ndarray]:
    """Give each tag a column, and each unit and time a row.

    A tag without a reading at a row's time has an empty cell. If a tag repeats at one time, so does the row.

    Parameters
    ----------
    table : Table
    columns : TableSchema
        With `tag`, `value`, `unit`, and `time` or `remaining`.

    Returns
    -------
    table : Table
        Without the tag and value columns, and without the columns that describe single readings.
    rows : ndarray of shape (n_pivoted_rows,)
        The index in the original table of each row's first reading.

    Raises
    ------
    InputError
        If an option or a tag is missing, a tag has a column's name, or the result is too large.
    """
    if not (columns.tag and columns.value):
        raise InputError(
            "--tag and --value go together: one column names the sensor, and one holds its reading."
        )
    time_column = columns.time or columns.remaining
    if not (columns.unit and time_column):
        raise InputError("--tag needs --unit and --time, the columns that identify a row of the log.")
    tag_column, value_column = table.resolve_column(columns.tag), table.resolve_column(columns.value)
    tag, labels = read_label_codes(table, tag_column)
    table.reject_invalid_rows(
        tag_column, (labels == "")[tag], "names no sensor. Fill it in, or remove that row."
    )
    keys = {"unit": read_units(table, table.resolve_column(columns.unit))[1]}
    for name in filter(None, map(table.find_column, [time_column, columns.start or ""])):
        keys[f"{name} code"] = pd.factorize(table.cells[name])[0]
    frame = pd.DataFrame(keys)
    frame["occurrence"] = frame.assign(tag=tag).groupby([*keys, "tag"], sort=False).cumcount()
    row = frame.groupby(list(frame), sort=False).ngroup().to_numpy()
    first_rows = np.unique(row, return_index=True)[1]
    if len(labels) > MAX_COLUMNS or len(labels) * len(first_rows) > MAX_CELL_COUNT:
        raise InputError(
            f'{table.name}: {len(labels):,} tags in "{tag_column}" at {len(first_rows):,} distinct times exceed the '
            f"limit of {MAX_COLUMNS:,} columns or {MAX_CELL_COUNT:,} cells. Round the times, or select fewer tags."
        )
    cells = table.cells.drop(columns=[tag_column, value_column])
    pivoted, notes = _merge_shared_columns(replace(table, cells=cells), columns, row, tag, first_rows)
    values, sensors = table.cells[value_column], {}
    for indices in np.split(tag.argsort(kind="stable"), np.bincount(tag).cumsum()[:-1]):
        name = str(table.cells[tag_column].iloc[indices[:1]].convert_dtypes().iloc[0])
        if table.find_column(name) in pivoted:
            raise table.build_cell_error(
                tag_column, indices[0], "is also the name of a column. Rename one of them."
            )
        source_rows = np.full(len(first_rows), -1)
        source_rows[row[indices]] = indices
        sensors[name] = values.array.take(
            source_rows, allow_fill=True, fill_value=np.nan if values.dtype == np.float64 else ""
        )
    notes.insert(0, f'{len(table):,} rows hold {len(labels):,} sensor(s), named in "{tag_column}".')
    cells = pd.concat([pivoted, pd.DataFrame(sensors, pivoted.index)], axis=1)
    return replace(table, cells=cells, notes=(*table.notes, *notes)), first_rows


def _merge_shared_columns(
    table: Table, columns: TableSchema, row: np.ndarray, tag: np.ndarray, first_rows: np.ndarray
) -> tuple[pd.DataFrame, list[str]]:
    """Return the columns besides the tag and the value, with a cell for each pivoted row. Also return notes."""
    merged, notes = table.cells.iloc[first_rows], []
    role_columns = set(map(table.find_column, columns.roles.values()))
    declared_columns = set(map(table.find_column, [*columns.drop, *columns.keep, *columns.condition]))
    for name, cells in table.cells.items():
        if name == table.find_column(columns.event or ""):
            # A failure may be marked on the row of one tag alone, so the rarest label at each time is used.
            codes, labels = read_label_codes(table, name)
            frequency = np.where(labels == "", len(codes) + 1, np.bincount(codes))[codes]
            order = np.lexsort((frequency, row))
            merged[name] = cells.array.take(order[np.unique(row[order], return_index=True)[1]])
        elif name not in role_columns | declared_columns:
            codes = pd.factorize(cells)[0]
            code_by_tag = np.empty(tag.max() + 1, int)
            code_by_tag[tag] = codes
            if (codes != codes[first_rows][row]).any() or (
                np.ptp(codes) and (codes == code_by_tag[tag]).all()
            ):
                merged = merged.drop(columns=name)
                notes.append(f'Column "{name}" is not used: it differs between the tags.')
    return merged, notes
