"""The fast path for large, regular text files, which PyArrow parses in a fraction of the time and memory."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from harness.io.cells import MISSING_MARKERS
from harness.io.number_formats import match_pattern
from harness.io.table import Table

_PLAIN_NUMBER = r"-?(?:0|[1-9]\d{0,14})(?:\.\d*)?(?:[eE][-+]?\d+)?"
# The numbers whose label is the same as a string and as a float: not "007", "1.10" or 16 digits.
_CANONICAL_NUMBER = r"-?(?:0|[1-9]\d{0,14})(?:\.00?)?|-?(?:0|[1-9]\d{0,6})\.(?:\d{0,2}[1-9])"
_NULL_VALUES = [spelling for marker in MISSING_MARKERS for spelling in (marker, marker.upper())]
# A fractional column with more distinct values than this in the sample is a measurement, and never a label.
MAX_LABEL_COUNT = 30
CELLS_PER_RELEASE = 2**20


def read_body(
    path: Path, sample: Table, names: list[str], header_end_line: int, label_columns: Collection[str | None]
) -> pd.DataFrame | None:
    """Parse the rows below the header.

    Parameters
    ----------
    path : Path
        A UTF-8 file, which is decompressed according to its suffix.
    sample : Table
        The first rows, from the row-by-row parser. They decide which columns can become float64.
    names : list of str
        The name of every column in the file.
    header_end_line : int
        The 1-based number of the header's last line.
    label_columns : collection of str
        Columns that must stay strings.

    Returns
    -------
    pandas.DataFrame or None
        None if the file is irregular, and needs the row-by-row parser.
    """
    may_be_grouped = sample.separator == ";" or sample.decimal_separator == ","
    numeric = set() if may_be_grouped else _find_numeric_columns(sample.cells) - set(label_columns)
    measurements = {name for name in numeric if _is_measurement(sample.cells[name])}
    try:
        body = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=header_end_line, block_size=2**23),
            pyarrow.csv.ParseOptions(delimiter=sample.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types={name: pa.float64() if name in measurements else pa.string() for name in names},
                null_values=_NULL_VALUES,
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns, is_empty_row = dict(zip(names, body.columns, strict=True)), np.ones(len(body), bool)
    del body
    for index, (name, cells) in enumerate(columns.items()):
        if name in measurements:
            is_empty_row &= cells.is_null().to_numpy() if cells.null_count else False
            columns[name] = cells.to_numpy()
        else:
            cells = pc.utf8_trim_whitespace(cells)
            is_empty_row &= pc.equal(cells, "").to_numpy()
            if name in numeric and (values := _convert_canonical_numbers(cells)) is not None:
                columns[name] = values
            elif pc.any(pc.match_substring_regex(cells, r'^"|[\r\n]')).as_py():
                return None
            else:
                columns[name] = pd.array(cells, pd.StringDtype("pyarrow"))
        if index % (1 + CELLS_PER_RELEASE // len(is_empty_row)) == 0:
            pa.default_memory_pool().release_unused()
    row_numbers = pd.RangeIndex(header_end_line + 1, header_end_line + 1 + len(is_empty_row))
    frame = pd.DataFrame(columns, row_numbers, copy=False)
    return frame[~is_empty_row] if is_empty_row.any() else frame


def _is_missing(texts: pa.Array) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(texts), pa.array(MISSING_MARKERS)))


def _find_numeric_columns(cells: pd.DataFrame) -> set[str]:
    texts = pa.array(cells.to_numpy(object).ravel(), pa.string())
    is_missing = _is_missing(texts).reshape(cells.shape)
    is_number = match_pattern(texts, _PLAIN_NUMBER).reshape(cells.shape)
    return set(cells.columns[(is_number | is_missing).all(axis=0) & is_number.any(axis=0)])


def _is_measurement(cells: pd.Series) -> bool:
    distinct = pc.unique(pa.array(cells))
    return len(distinct) > MAX_LABEL_COUNT and bool(match_pattern(distinct, r".*\.\d*[1-9].*").any())


def _convert_canonical_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Convert to float64, or return None if that would merge or rename labels, such as "007" and "7"."""
    encoded = cells.dictionary_encode().combine_chunks()
    is_missing = _is_missing(encoded.dictionary)
    if not (is_missing | match_pattern(encoded.dictionary, _CANONICAL_NUMBER)).all():
        return None
    values = pc.if_else(is_missing, None, encoded.dictionary).cast(pa.float64())
    return values.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]
