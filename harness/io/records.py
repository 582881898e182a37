"""Header detection, and conversion of rows of strings to a table."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from harness.exceptions import InputError
from harness.io.frames import build_column_names
from harness.io.table import EmptyTableError, Table, normalize_name

HEADER_SEARCH_ROWS = 60
ROWS_PER_CHUNK = 2000
MAX_HEADER_REPEATS = 2  # a title may repeat a column's name
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d(e[-+]?\d+)?\s*", re.IGNORECASE)


class Record(NamedTuple):
    """One row of a file, with its 1-based row number."""

    row_number: int
    cells: list[str]


def count_expected_names(cells: Iterable[str], expected: Sequence[str]) -> int:
    """Count the `expected` column names that are among `cells`."""
    return len(set(map(normalize_name, cells)) & set(map(normalize_name, expected)))


def find_numeric_indices(cells: Sequence[str]) -> set[int]:
    """Return the indices of the `cells` that look like numbers."""
    return {index for index, cell in enumerate(cells) if _NUMBER.fullmatch(cell)}


def skip_empty_records(records: Iterable[Record]) -> Iterator[Record]:
    """Yield the records that have a non-blank cell."""
    return (record for record in records if any(map(str.strip, record.cells)))


def find_header(records: Iterable[Record], expected: Sequence[str]) -> Record:
    """Return the first row with the most `expected` names and, among those, the most non-blank cells."""
    head = list(itertools.islice(skip_empty_records(records), HEADER_SEARCH_ROWS))
    # A string that occurs in many rows, such as "failed", is a value and does not identify the header.
    row_counts = Counter(key for record in head for key in set(map(normalize_name, record.cells)))
    expected = [name for name in expected if row_counts[normalize_name(name)] <= MAX_HEADER_REPEATS]

    def score_as_header(record: Record) -> tuple[int, int]:
        # The header of an index column is often blank.
        filled_count = sum(bool(cell.strip()) for cell in record.cells) + (not record.cells[0].strip())
        return count_expected_names(record.cells, expected), filled_count

    return max(head, key=score_as_header)


def build_table(
    name: str, records: Iterable[Record], expected: Sequence[str], separator: str | None = None
) -> Table:
    """Build a table of strings from the rows below the header.

    Parameters
    ----------
    name : str
        The name of the source, for messages.
    records : iterable of Record
    expected : sequence of str
        Column names that identify the header.
    separator : str, optional
        The delimiter of a text file.

    Returns
    -------
    Table

    Raises
    ------
    InputError
        If there are no data rows, data precedes the header, or a row has the wrong number of cells.
    """
    records = skip_empty_records(records)
    head = list(itertools.islice(records, HEADER_SEARCH_ROWS))
    if not head:
        raise InputError(f"{name} is empty.")
    header = find_header(head, expected)
    header_index = head.index(header)
    _validate_title_rows(name, head, header_index)
    names = build_column_names(name, header.cells)
    min_cell_count = max(number for number, cell in enumerate(header.cells, 1) if cell.strip())
    row_numbers: list[int] = []
    body, chunks = itertools.chain(head[header_index + 1 :], records), []
    while chunk := list(itertools.islice(body, ROWS_PER_CHUNK)):
        for row_number, row in chunk:
            if len(row) != len(names):
                if len(row) < min_cell_count or any(map(str.strip, row[len(names) :])):
                    raise InputError(
                        f"{name}, row {row_number}: {len(row)} cell(s), where the header in row {header.row_number} "
                        f'has {min_cell_count}. It starts with "{row[0][:40]}". Fix or remove that row.'
                    )
                row[:] = (row + [""] * len(names))[: len(names)]
        chunk_row_numbers, rows = zip(*chunk, strict=True)
        row_numbers.extend(chunk_row_numbers)
        columns = (pa.array(column, pa.string()) for column in zip(*rows, strict=True))
        chunks.append(pa.table(list(map(pc.utf8_trim_whitespace, columns)), names))
    if not chunks:
        raise EmptyTableError(f"{name} has a header and no rows.")
    cells = pa.concat_tables(chunks).to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    return Table(name, drop_empty_unnamed_columns(cells.set_axis(row_numbers), header.cells), separator)


def drop_empty_unnamed_columns(cells: pd.DataFrame, header: Sequence[str]) -> pd.DataFrame:
    """Drop the columns that have neither a name in `header` nor any content."""
    unnamed = [column for column, cell in zip(cells, header, strict=True) if not cell.strip()]
    return cells.drop(columns=[column for column in unnamed if (cells[column] == "").all()])


def _validate_title_rows(name: str, head: Sequence[Record], header_index: int) -> None:
    """Reject a row above the header that has numbers in the same columns as a data row."""
    data_layouts = [find_numeric_indices(record.cells) for record in head[header_index + 1 :]]
    for record in head[:header_index]:
        layout = find_numeric_indices(record.cells)
        if len(layout) > 1 and layout in data_layouts:
            raise InputError(
                f"{name}, row {record.row_number} looks like data, but the header is below it, in row "
                f"{head[header_index].row_number}. Move the header to the top."
            )
