"""Concatenation of the tables of several files."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.io.cells import infer_decimal_separator
from harness.io.table import Table, normalize_name

MAX_NOTE_COUNT = 5


def concatenate_tables(name: str, tables: Sequence[Table]) -> Table:
    """Stack `tables`, matching their columns by normalized name.

    Parameters
    ----------
    name : str
        The name of the result, if there are several tables.
    tables : sequence of Table
        At least one. A column that one of them lacks is empty in its rows.

    Returns
    -------
    Table
        Its cell errors still name the file and the row.
    """
    tables = [table for table in tables if len(table)] or tables[:1]
    if len(tables) == 1:
        return tables[0]
    spellings: dict[str, str] = {}
    for column in (column for table in tables for column in table.cells):
        spellings.setdefault(normalize_name(column), column)
    offsets = np.cumsum([0, *(table.cells.index[-1] for table in tables[:-1])]).tolist()
    index = np.concatenate(
        [table.cells.index + offset for table, offset in zip(tables, offsets, strict=True)]
    )
    separator = next(filter(None, map(infer_decimal_separator, tables)), None)
    columns = {column: _concatenate_column(tables, column, separator) for column in spellings.values()}
    return Table(
        name,
        pd.DataFrame(columns, copy=False).set_axis(index),
        tables[0].separator,
        notes=tuple(dict.fromkeys(note for table in tables for note in table.notes))[:MAX_NOTE_COUNT],
        decimal_separator=separator,
        parts=tuple(zip(offsets, (table.name for table in tables), strict=True)),
    )


def _concatenate_column(tables: Sequence[Table], column: str, decimal_separator: str | None) -> pd.Series:
    """Return float64 if every table has it, and otherwise strings."""
    parts = [
        table.cells[name] if (name := table.find_column(column)) else pd.Series(np.full(len(table), np.nan))
        for table in tables
    ]
    if any(part.dtype != np.float64 for part in parts):
        parts = [
            _format_numbers(part, decimal_separator) if part.dtype == np.float64 else part for part in parts
        ]
    return pd.concat(parts, ignore_index=True)


def _format_numbers(numbers: pd.Series, decimal_separator: str | None) -> pd.Series:
    texts = numbers.astype(pd.StringDtype("pyarrow")).fillna("").str.removesuffix(".0")
    return texts.str.replace(".", decimal_separator or ".")
