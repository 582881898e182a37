"""Parsing of a table's columns as numbers or as labels, with missing values."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from harness.io.number_formats import (
    AMBIGUOUS_NUMBER,
    NUMBER_PATTERNS,
    match_pattern,
    parse_by_separator,
    select_separator,
)
from harness.io.table import Table, normalize_name
from harness.io.units import apply_units, split_units

MISSING_MARKERS = ["", "na", "n/a", "n.a.", "nan", "null", "-", "--", "?", ".", "\u2013", "\u2014", "<na>", "nat",
           "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]  # fmt: skip
_MISSING_MARKER_ARRAY = pa.array(MISSING_MARKERS)
# The other missing-value markers are valid labels: "NA" may be North America.
_MISSING_LABELS = {"", "n/a", "n.a.", "nan", "null", "<na>", "nat"} | {
    marker for marker in MISSING_MARKERS if marker.startswith("#")
}
_DITTO_MARKS = {'"', '""', "''", "\u3003", "\u201d", "\u201c", "\u201e", "\u2032\u2032", '-"-', "ditto"}
# The strings that need more normalization than ASCII lowercasing.
_NEEDS_NORMALIZATION = r"(?s).*(?:[^ -~]|  ).*| .*|.*[ .]|-?[0-9]+[.,]0+"
SAMPLE_ROW_COUNT = 200


class NumericColumn(NamedTuple):
    """A column parsed as numbers.

    Attributes
    ----------
    values : ndarray of shape (n_rows,)
        NaN where the cell is missing or is not a number. Percentages are fractions.
    is_missing : ndarray of bool, shape (n_rows,)
        The cells that are empty or hold a missing-value marker.
    unit : str
        The measurement unit written in the cells, or "".
    """

    values: np.ndarray
    is_missing: np.ndarray
    unit: str = ""

    @property
    def is_unparsable(self) -> np.ndarray:
        """The mask of cells that are neither numbers nor missing."""
        return np.isnan(self.values) & ~self.is_missing


@lru_cache(maxsize=1)
def infer_decimal_separator(table: Table) -> str | None:
    """Infer the decimal separator from the first rows of all columns, or return None if they do not show it."""
    if table.decimal_separator:
        return table.decimal_separator
    texts = table.cells.head(SAMPLE_ROW_COUNT).select_dtypes("string")
    return select_separator(parse_by_separator(texts.to_numpy(object).ravel()))


def mark_missing_cells(cells: pd.Series) -> np.ndarray:
    """Return a mask of the `cells` that are NaN, empty or a missing-value marker."""
    if cells.dtype == np.float64:
        return np.isnan(cells.to_numpy())
    return np.array(pc.is_in(pc.utf8_lower(pa.array(cells)), _MISSING_MARKER_ARRAY), bool)


def read_numbers(table: Table, column: str) -> NumericColumn:
    """Parse a column as numbers, in any common format.

    Parameters
    ----------
    table : Table
    column : str

    Returns
    -------
    Numbers

    Raises
    ------
    InputError
        If the decimal separator or the scale of a percentage is ambiguous, or the cells have different units.
    """
    cells = table.cells[column]
    if cells.dtype == np.float64:
        return NumericColumn(cells.to_numpy(), np.isnan(cells.to_numpy()))
    is_missing = mark_missing_cells(cells)
    if table.separator != ";":
        with suppress(pa.ArrowInvalid):
            texts = pc.if_else(is_missing, None, pa.array(cells))
            # Fail early on a text column, for which PyArrow would format an error message for every cell.
            texts[:SAMPLE_ROW_COUNT].cast(pa.float64())
            values = texts.cast(pa.float64()).to_numpy(zero_copy_only=False).copy()
            with_point = texts.filter(pc.match_substring(texts, "."))[:SAMPLE_ROW_COUNT].to_pylist()
            is_ambiguous = with_point and all(re.match(AMBIGUOUS_NUMBER, text) for text in with_point)
            if not is_ambiguous or infer_decimal_separator(table) != ",":
                return NumericColumn(values, is_missing)
    cells, units = split_units(cells, is_missing)
    values, unit = apply_units(table, column, _parse_formatted_numbers(table, column, cells), units)
    return NumericColumn(values, is_missing, unit)


def _parse_formatted_numbers(table: Table, column: str, cells: pd.Series) -> np.ndarray:
    """Parse `cells` with the decimal separator that they, or else the other columns, show."""
    candidates = parse_by_separator(cells)
    ambiguous_rows = np.flatnonzero(np.nan_to_num(candidates["."]) != np.nan_to_num(candidates[","]))
    separator = select_separator(candidates) or (
        infer_decimal_separator(table) if len(ambiguous_rows) else "."
    )
    if separator is None:
        row = ambiguous_rows[0]
        raise table.build_cell_error(
            column,
            row,
            f"could be {candidates['.'][row]:g} or {candidates[','][row]:g}. Save the file "
            "without thousands separators and with decimal points, or as Excel.",
        )
    return candidates[separator]


def read_finite_numbers(table: Table, column: str, hint: str) -> np.ndarray:
    """Parse a column in which every cell must be a finite number.

    Parameters
    ----------
    table : Table
    column : str
    hint : str
        A sentence that ends the error message.

    Returns
    -------
    ndarray of shape (n_rows,)

    Raises
    ------
    InputError
        If a cell is missing, infinite or not a number.
    """
    values = read_numbers(table, column).values
    table.reject_invalid_rows(column, ~np.isfinite(values), f"is not a number. {hint}")
    return values


def has_fractions(values: np.ndarray) -> bool:
    """Return whether any of `values` is finite and not an integer."""
    with np.errstate(invalid="ignore"):  # R's NA is a signalling NaN
        return bool((np.floor(values) < values).any())


def normalize_label(value: object) -> str:
    """Normalize a category: "North ", "NORTH." and "north" are equal, as are 2 and "2.0". Missing is ""."""
    text = normalize_name(value)
    if text in _MISSING_LABELS:
        return ""
    if re.fullmatch(r"-?\d+[.,]0+", text) and not re.fullmatch(AMBIGUOUS_NUMBER, text):
        return re.sub(r"[.,]0+$", "", text)
    return text.removesuffix(".") or text


def normalize_labels(values: Iterable[object]) -> list[str]:
    """Normalize the distinct `values` of one column. Among numeric labels, a marker such as NA is missing."""
    return _clear_missing_markers(list(map(normalize_label, values)))


def _clear_missing_markers(labels: list[str]) -> list[str]:
    """Replace missing-value markers with "" if all the other labels are numbers."""
    markers = set(MISSING_MARKERS)
    other_labels = [text for text in labels if text not in markers]
    if other_labels and all(NUMBER_PATTERNS["."].fullmatch(text) for text in other_labels):
        return ["" if text in markers else text for text in labels]
    return labels


def _normalize_string_labels(distinct: pd.Index) -> pd.Series:
    """Vectorize `normalize_labels` for strings, most of which need only lowercasing."""
    texts = pa.array(distinct, pa.large_string())
    labels = pd.Series(pd.array(pc.ascii_lower(texts), pd.StringDtype("pyarrow")))
    is_irregular = match_pattern(texts, _NEEDS_NORMALIZATION) | labels.isin(_MISSING_LABELS).to_numpy()
    if is_irregular.any():
        labels[is_irregular] = list(map(normalize_label, distinct[is_irregular].tolist()))
    return (
        pd.Series(_clear_missing_markers(labels.tolist())) if labels.isin(MISSING_MARKERS).any() else labels
    )


def read_label_codes(table: Table, column: str) -> tuple[np.ndarray, pd.Index]:
    """Parse a column as normalized labels, and factorize it.

    Parameters
    ----------
    table : Table
    column : str

    Returns
    -------
    codes : ndarray of int, shape (n_rows,)
        Each cell's index in `levels`.
    levels : pandas.Index of str
        The sorted distinct labels. A missing label is "".

    Raises
    ------
    InputError
        If a cell is a ditto mark.
    """
    codes, distinct = pd.factorize(table.cells[column], use_na_sentinel=False)
    is_text = distinct.dtype != np.float64
    labels = _normalize_string_labels(distinct) if is_text else pd.Series(normalize_labels(distinct.tolist()))
    if len(ditto_codes := np.flatnonzero(labels.isin(_DITTO_MARKS))):
        table.reject_invalid_rows(
            column, codes == ditto_codes[0], "is a ditto mark. Replace it with the value."
        )
    level_codes, levels = pd.factorize(labels, sort=True)
    return level_codes[codes], levels.astype(str)


def read_labels(table: Table, column: str) -> np.ndarray:
    """Return the normalized label of each cell of `column`, with "" where it is missing."""
    codes, levels = read_label_codes(table, column)
    return levels.to_numpy(object)[codes]


def build_categorical(codes: np.ndarray, levels: pd.Index) -> pd.Series:
    """Build a categorical Series from the result of `read_label_codes`. The level "" becomes missing."""
    offset = int(levels[:1].tolist() == [""])
    return pd.Series(
        pd.Categorical.from_codes(np.maximum(codes - offset, -1), levels[offset:], validate=False)
    )
