"""Parsing of delimited text files, such as CSV and TSV."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from harness.exceptions import InputError
from harness.io.cells import infer_decimal_separator
from harness.io.frames import build_column_names
from harness.io.large_text import read_body
from harness.io.records import (
    HEADER_SEARCH_ROWS,
    Record,
    build_table,
    count_expected_names,
    drop_empty_unnamed_columns,
    find_header,
    find_numeric_indices,
)
from harness.io.table import Table

SEPARATORS = "\t;,|"
SAMPLE_BYTES = 2**19  # a file of at least this size takes the fast path
# A noncharacter that is appended as the last line. A cell that ends with it has an unclosed quotation mark.
_END_SENTINEL = "\uffff"


def read_large_text(path: Path, expected: Sequence[str], label_columns: Sequence[str]) -> Table | None:
    """Read a large, regular UTF-8 file, which may be compressed, by the fast path. Return None for any other."""
    with pa.input_stream(path) as stream:
        content = stream.read(SAMPLE_BYTES)
    if len(content) < SAMPLE_BYTES:
        return None
    try:
        text = content.rpartition(b"\n")[0].decode("utf-8-sig")
        sample = parse_text(path, text, expected)
    except UnicodeDecodeError, InputError:
        return None
    sample = replace(sample, decimal_separator=infer_decimal_separator(sample))
    header = find_header(_iterate_records(path, text, str(sample.separator)), expected)
    header_end_line = header.row_number + sum(cell.count("\n") for cell in header.cells)
    names = build_column_names(sample.name, header.cells)
    cells = read_body(path, sample, names, header_end_line, set(map(sample.find_column, label_columns)))
    return None if cells is None else replace(sample, cells=drop_empty_unnamed_columns(cells, header.cells))


def parse_text(path: Path, text: str, expected: Sequence[str]) -> Table:
    """Parse `text` row by row, with the delimiter that finds most `expected` names, or most rows of one width."""
    lines = text[:1_000_000].splitlines()[:HEADER_SEARCH_ROWS]

    def score_separator(separator: str) -> tuple[int, int]:
        rows = [
            next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)) for line in lines
        ]
        width_counts = Counter(len(row) for row in rows if len(row) > 1)
        name_count = max((count_expected_names(row, expected) for row in rows), default=0)
        return name_count, max(width_counts.values(), default=0)

    separator = max(SEPARATORS, key=score_separator)
    return build_table(str(path), _iterate_records(path, text, separator), expected, separator)


def _iterate_records(path: Path, text: str, separator: str) -> Iterator[Record]:
    """Yield each record with its first line's number. Reject a stray quotation mark that spans later rows."""

    def build_quote_error(problem: str) -> InputError:
        return InputError(
            f"{path}, row {line_number}: a quotation mark {problem}. Remove it or, if it is a ditto mark, "
            "replace it with the value."
        )

    # A StringIO would use four bytes per character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
    reader = csv.reader(itertools.chain(lines, [_END_SENTINEL]), delimiter=separator, skipinitialspace=True)
    line_number = 1
    try:
        for row in reader:
            if reader.line_num > line_number:
                if row[-1].endswith(_END_SENTINEL):
                    raise build_quote_error("is never closed")
                if _contains_data_row(row, separator):
                    raise build_quote_error(f"encloses the rows down to {reader.line_num}")
            if row != [_END_SENTINEL]:
                yield Record(line_number, row)
            line_number = reader.line_num + 1
    except csv.Error:  # a cell exceeds csv.field_size_limit()
        raise build_quote_error("is never closed") from None


def _contains_data_row(row: list[str], separator: str) -> bool:
    """Return whether a multi-line record would, without its quotation marks, be several similar rows."""
    first_line, *later_lines = (line.split(separator) for line in separator.join(row).split("\n"))
    numeric_indices = find_numeric_indices(first_line)
    return any(len(line) >= len(row) and numeric_indices & find_numeric_indices(line) for line in later_lines)
