"""Declared missing-value codes (`--missing-value`)."""

from dataclasses import replace

import numpy as np
import pandas as pd

from harness.fleet.schema import TableSchema
from harness.io.cells import normalize_label, read_numbers
from harness.io.number_formats import parse_by_separator
from harness.io.table import Table


def apply_missing_values(table: Table, columns: TableSchema) -> Table:
    """Empty every cell that holds one of the codes in `columns.missing_value`.

    A numeric code matches by value, so -9999 matches "-9999.0" and "-9,999". A text code matches as labels
    do, in any letter case. Unit and machine names, and declared event values, are never emptied. In another
    column with a role, a numeric code counts only if it is neither 0 nor 1 and lies outside the range of the
    column's other values: an age of 999 hours is valid even if a sensor writes 999 for a missing reading.

    Parameters
    ----------
    table : Table
        A table for training or for prediction. Columns that `columns` names may be absent.
    columns : TableSchema
        The column options, with the codes and the roles.

    Returns
    -------
    Table
        The same rows and columns, with a note that counts the emptied cells.
    """
    if not columns.missing_value:
        return table
    role_by_column = {table.find_column(name): role for role, name in columns.roles.items()}
    dropped, categorical = (
        set(map(table.find_column, names)) for names in (columns.drop, columns.categorical)
    )
    replacements, cell_count = {}, 0
    for name, cells in table.cells.items():
        role = role_by_column.get(name)
        if role in ("unit", "machine") or name in dropped:
            continue
        codes = set(map(normalize_label, columns.missing_value))
        if role == "event":
            codes -= set(map(normalize_label, [*columns.event_value, *columns.running_value]))
        codes -= {""}
        is_code = (
            _match_labels(cells, codes)
            if name in categorical
            else _match_codes(table, name, codes, role is not None)
        )
        if is_code.any():
            replacements[name] = cells.mask(is_code, np.nan if cells.dtype == np.float64 else "")
            cell_count += int(is_code.sum())
    if not replacements:
        return table
    note = f"{cell_count:,} cell(s) in {len(replacements):,} column(s) hold a --missing-value, and are read as empty."
    return replace(table, cells=table.cells.assign(**replacements), notes=(*table.notes, note))


def _match_labels(cells: pd.Series, codes: set[str]) -> np.ndarray:
    indices, distinct = pd.factorize(cells, use_na_sentinel=False)
    return np.array([normalize_label(value) in codes for value in distinct.tolist()], bool)[indices]


def _match_codes(table: Table, column: str, codes: set[str], has_role: bool) -> np.ndarray:
    """Return a mask of the column's cells that equal one of `codes`, as text or as a number."""
    cells, ordered_codes = table.cells[column], np.array(sorted(codes), object)
    parsed_codes = parse_by_separator(ordered_codes)
    # A code is spelt with a decimal point, unless only a decimal comma makes it a number.
    code_values = np.where(np.isnan(parsed_codes["."]), parsed_codes[","], parsed_codes["."])
    is_label_code = np.zeros(len(cells), bool)
    if cells.dtype != np.float64:
        is_label_code = _match_labels(cells, set(ordered_codes[np.isnan(code_values)]) if has_role else codes)
        # A bare code among cells with a unit of measurement must not count as a second unit.
        table = replace(table, cells=table.cells.assign(**{column: cells.mask(is_label_code, "")}))
    values = read_numbers(table, column).values
    is_numeric_code = np.isin(values, code_values)
    if has_role:
        others = values[~is_numeric_code & ~np.isnan(values)]
        is_in_range = (values >= others.min(initial=np.inf)) & (values <= others.max(initial=-np.inf))
        is_numeric_code &= ~is_in_range & ~np.isin(values, (0, 1))
    return is_label_code | is_numeric_code
