"""Conversion of DataFrames to tables."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.io.table import EmptyTableError, Table, normalize_name

MAX_COLUMNS = 10_000
# Results of pandas.api.types.infer_dtype.
_NUMERIC_TYPES = ("floating", "mixed-integer-float", "decimal", "integer")
_BINARY_TYPES = (bytes, bytearray, memoryview)
_NESTED_TYPES = (list, tuple, dict, set, frozenset, np.ndarray)


def build_column_names(source_name: str, header: Sequence[object]) -> list[str]:
    """Return the header's cells as column names, with "unnamed K" for an empty Kth cell.

    Raises
    ------
    InputError
        If two names are equal after normalization, or there are more than `MAX_COLUMNS`.
    """
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{source_name} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [str(cell).strip() or f"unnamed {number}" for number, cell in enumerate(header, 1)]
    for key, count in Counter(map(normalize_name, names)).items():
        if count > 1:
            raise InputError(
                f'{source_name} has {count} columns named "{key}". Is the header missing? If not, rename one.'
            )
    return names


def convert_to_pandas(data: Any) -> Any:
    """Convert a Polars DataFrame to pandas, and return any other `data` unchanged.

    The levels of an Enum keep their order, and those of a Categorical are sorted.
    """
    if type(data).__module__.partition(".")[0] != "polars":
        return data
    frame = data.to_pandas()
    for name in frame.select_dtypes("category"):
        is_enum = type(data.schema[name]).__name__ == "Enum"
        levels = data.schema[name].categories.to_list() if is_enum else sorted(frame[name].dropna().unique())
        frame[name] = frame[name].cat.set_categories(levels, ordered=False)
    return frame


def convert_frame_to_table(name: str, frame: pd.DataFrame, required_columns: Sequence[str] = ()) -> Table:
    """Convert a DataFrame to a table, without its empty rows and its binary or nested columns.

    Parameters
    ----------
    name : str
        The name of the source, for messages.
    frame : pandas.DataFrame
        Named index levels become columns.
    required_columns : sequence of str
        Columns that must not be excluded.

    Returns
    -------
    Table
        With a note that names the excluded columns.

    Raises
    ------
    InputError
        If no data remains, column names repeat, or a required column is binary or nested.
    """
    if any(level is not None for level in frame.index.names) and not set(frame.index.names) & set(frame):
        frame = frame.reset_index()
    frame = frame.set_axis(build_column_names(name, list(frame)), axis=1).set_axis(range(1, len(frame) + 1))
    frame = frame.dropna(how="all")
    if frame.empty:
        raise EmptyTableError(f"{name} has no rows.")
    required_keys = set(map(normalize_name, required_columns))
    excluded = [
        column
        for column in frame
        if normalize_name(column) not in required_keys and not _is_scalar(frame[column])
    ]
    if len(excluded) == frame.shape[1]:
        raise InputError(f"{name} has only binary or nested columns; expected numbers, dates or text.")
    frame = frame.drop(columns=excluded)
    notes = tuple(f'Column "{column}" holds binary or nested values, and is left out.' for column in excluded)
    cells = pd.DataFrame({column: convert_to_cells(frame[column]) for column in frame})
    return Table(name, cells, None, dict(frame.select_dtypes("category").dtypes), notes)


def _is_scalar(column: pd.Series) -> bool:
    """Return whether no value is nested or binary. Some Parquet writers store text as bytes, which is scalar."""
    if column.dtype.kind not in "OSV" or isinstance(column.dtype, pd.StringDtype):
        return True
    values = column.to_numpy(object)
    value_types = set(map(type, values))
    if any(issubclass(value_type, _NESTED_TYPES) for value_type in value_types):
        return False
    if not any(issubclass(value_type, _BINARY_TYPES) for value_type in value_types):
        return True
    return all(_is_text(value) for value in values if isinstance(value, _BINARY_TYPES))


def _is_text(value: object) -> bool:
    try:
        return isinstance(value, bytes) and "".join(value.decode().split()).isprintable()
    except UnicodeDecodeError:
        return False


def get_frame_attributes(result: object) -> dict[str, pd.DataFrame]:
    """Return the attributes of `result` that are DataFrames, by name."""
    return {name: value for name, value in vars(result).items() if isinstance(value, pd.DataFrame)}


def convert_to_cells(column: pd.Series) -> pd.Series:
    """Convert a column to float64 if it holds numbers of any type, and otherwise to stripped strings.

    Raises
    ------
    InputError
        If the column holds binary or nested values.
    """
    if pd.api.types.infer_dtype(column) in _NUMERIC_TYPES:
        values = column.to_numpy(np.float64, na_value=np.nan)
        # Integers from 2**53 up, such as serial numbers, are not exact in float64.
        if column.dtype.kind == "f" or not (np.abs(values) >= 2**53).any():
            return pd.Series(values, column.index)
    if not _is_scalar(column):
        raise InputError(
            f'Column "{column.name}" holds binary or nested values; expected numbers, dates or text.'
        )
    return column.astype(pd.StringDtype("pyarrow")).fillna("").str.strip()
