"""The entry point for reading a user's table, from a file in any supported format or from a DataFrame."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from harness.exceptions import InputError
from harness.io.delimited import parse_text, read_large_text
from harness.io.frames import convert_frame_to_table
from harness.io.table import Table
from harness.io.totals import drop_summary_rows

MAX_BYTES = 4 * 2**30
BYTES_PER_CHUNK = 2**20
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

type Source = str | Path | pd.DataFrame


def read_table(
    source: Source, expected: Sequence[str] = (), sheet: str | None = None, labels: Sequence[str] = ()
) -> Table:
    """Read a table, without its titles, empty rows and summary rows.

    Parameters
    ----------
    source : str, Path or pandas.DataFrame
        A delimited text file, which may be compressed, a workbook, a Parquet file or a DataFrame.
    expected : sequence of str
        Column names that identify the delimiter, the sheet and the header.
    sheet : str, optional
        The sheet of a workbook. By default, the visible sheet with the most `expected` names.
    labels : sequence of str
        Columns of a text file that stay strings even if all their cells are numbers.

    Returns
    -------
    Table

    Raises
    ------
    InputError
        If the source is missing, malformed, ambiguous or larger than `MAX_BYTES`.
    """
    if sheet is not None and not is_spreadsheet(source):
        raise InputError(f'Only a workbook has sheets, but --sheet is "{sheet}". Omit --sheet.')
    return drop_summary_rows(_read_source(source, expected, sheet, labels))


def is_spreadsheet(source: Source) -> bool:
    """Return whether `source` is a path with a workbook's suffix."""
    return not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() in SPREADSHEET_SUFFIXES


def _read_source(source: Source, expected: Sequence[str], sheet: str | None, labels: Sequence[str]) -> Table:
    if isinstance(source, pd.DataFrame):
        return convert_frame_to_table("The DataFrame", source, expected)
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path}: {'a directory, not a file' if path.is_dir() else 'no such file'}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GB.")
    try:
        if is_spreadsheet(path):
            from harness.io.workbooks import read_workbook

            return read_workbook(path, expected, sheet, MAX_BYTES)
        if path.suffix.lower() in (".parquet", ".pq"):
            return convert_frame_to_table(str(path), pd.read_parquet(path), expected)
        _validate_decompressed_size(path)
        if table := read_large_text(path, expected, labels):
            return table
        with pa.input_stream(path) as stream:
            content = stream.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    from bs4.dammit import UnicodeDammit  # slow to import, and the fast path does not need it

    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return parse_text(path, text or "", expected)


def _validate_decompressed_size(path: Path) -> None:
    """Raise InputError if a compressed file holds over `MAX_BYTES`. It is measured in constant memory."""
    byte_count = 0
    with pa.input_stream(path) as stream:
        while isinstance(stream, pa.CompressedInputStream) and (chunk := stream.read(BYTES_PER_CHUNK)):
            byte_count += len(chunk)
            if byte_count > MAX_BYTES:
                raise InputError(f"{path} unpacks to over the limit of {MAX_BYTES >> 30} GB.")
