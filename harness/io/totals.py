"""Detection of summary rows, such as totals and averages, by their arithmetic. A keyword only adds evidence."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.io.cells import read_numbers
from harness.io.table import Table

_SUM_WORDS = r"(?:sub-?|grand ?)?total(?:s|e)?|sums?|summe|gesamt\w*|all"
_STATISTIC_WORDS = r"averages?|avg|mean|median|min(?:imum)?|max(?:imum)?|count|std|st\.? ?dev|sd|mittelwert"
_SUM_KEYWORD = rf"(?i)\b(?:{_SUM_WORDS})\b"
_SUMMARY_KEYWORD = rf"(?i)\b(?:{_SUM_WORDS}|{_STATISTIC_WORDS})\b"
# A row is a summary if a data row would match with a lower probability than this. A keyword and a blank cell
# each multiply that probability by their factor.
MAX_MATCH_PROBABILITY, KEYWORD_FACTOR, BLANK_CELL_FACTOR = 1e-6, 1e-5, 1e-3
MAX_SUMMARY_ROWS_PER_END, MAX_SUBTOTALS = 8, 5000


def drop_summary_rows(table: Table) -> Table:
    """Drop the summary rows at either end of `table`, and the subtotals below groups, and add a note.

    Raises
    ------
    InputError
        If the first or last row is labelled as a summary, but its numbers do not follow from the other rows.
    """
    if len(table) < 3:
        return table
    detector = _SummaryDetector(table)
    is_data = np.ones(len(table), bool)
    is_data[_find_subtotals(detector)] = False
    for rows in (np.flatnonzero(is_data)[::-1], np.flatnonzero(is_data)):
        is_data[_find_leading_summaries(detector, rows[is_data[rows]])] = False
    for row in np.flatnonzero(is_data)[[0, -1]]:
        detector.reject_inconsistent_summary(row, is_data)
    if is_data.all():
        return table
    row_numbers = table.cells.index[~is_data]
    listed = ", ".join(map(str, row_numbers[:10])) + (", ..." if len(row_numbers) > 10 else "")
    note = f"Row(s) {listed} sum up other rows, and are left out."
    return replace(table, cells=table.cells[is_data], notes=(*table.notes, note))


class _SummaryDetector:
    """Tests of single rows. Columns are parsed lazily, since the first number rules out most rows."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.get_numbers = cache(self._parse_numbers)
        self.get_blank_mask = cache(self._compute_blank_mask)
        sample = replace(table, cells=table.cells.iloc[:: max(1, len(table) // 50)])
        self.numeric_columns = [column for column in table.cells if _is_mostly_numeric(sample, column)]
        self.text_columns = [column for column in table.cells if table.cells[column].dtype != np.float64]

    def _parse_numbers(self, column: str) -> np.ndarray:
        try:
            return read_numbers(self.table, column).values
        except InputError:  # it is raised again if the column is used
            return np.full(len(self.table), np.nan)

    def _compute_blank_mask(self, column: str) -> np.ndarray:
        cells = self.table.cells[column]
        return (cells.isna() | (cells == "")).to_numpy(bool)

    def find_keyword_cell(self, row: int) -> str | None:
        """Return the first short cell of `row` that contains a keyword such as "Total"."""
        cells = (self.table.cells[column].iloc[row] for column in self.text_columns)
        return next((cell for cell in cells if len(cell) < 60 and re.search(_SUMMARY_KEYWORD, cell)), None)

    def has_unique_blank(self, row: int, other_rows: np.ndarray) -> bool:
        """Return whether `row` is blank in a column where none of `other_rows` is."""
        masks = map(self.get_blank_mask, self.table.cells)
        return any(is_blank[row] and not is_blank[other_rows].any() for is_blank in masks)

    def is_summary(self, row: int, other_rows: np.ndarray) -> bool:
        """Return whether every number in `row` is a statistic of `other_rows`, beyond coincidence."""
        keyword, probabilities = self.find_keyword_cell(row), []
        for column in self.numeric_columns:
            value, values = self.get_numbers(column)[row], self.get_numbers(column)[other_rows]
            if np.isfinite(value):
                probabilities.append(_estimate_match_probability(value, values[np.isfinite(values)], keyword))
                if np.isnan(probabilities[-1]):
                    return False
        probability = (
            np.prod(probabilities)
            * (KEYWORD_FACTOR if keyword else 1)
            * (BLANK_CELL_FACTOR if self.has_unique_blank(row, other_rows) else 1)
        )
        return bool(probabilities and min(probabilities) < 1 and probability < MAX_MATCH_PROBABILITY)

    def reject_inconsistent_summary(self, row: int, is_data: np.ndarray) -> None:
        """Raise if `row`, which failed the arithmetic test, has the keyword and the shape of a summary."""
        if not (keyword := self.find_keyword_cell(row)):
            return
        other_rows = np.flatnonzero(is_data & (np.arange(len(is_data)) != row))
        if any((self.table.cells[column].iloc[other_rows] == keyword).any() for column in self.text_columns):
            return
        has_outlier = any(
            values[row] > 2 * np.nanmax(np.abs(values[other_rows]), initial=0) > 0
            for values in map(self.get_numbers, self.numeric_columns)
        )
        if self.has_unique_blank(row, other_rows) or (has_outlier and re.search(_SUM_KEYWORD, keyword)):
            raise InputError(
                f'{self.table.name}, row {self.table.cells.index[row]}: "{keyword}" looks like a row of totals, but '
                "its numbers do not follow from the other rows. Remove it or, if it is data, reword that cell."
            )


def _is_mostly_numeric(sample: Table, column: str) -> bool:
    try:
        numbers = read_numbers(sample, column)
    except InputError:
        return True
    return bool(np.isfinite(numbers.values).sum() > numbers.is_unparsable.sum())


def _estimate_match_probability(value: float, values: np.ndarray, keyword: str | None) -> float:
    """Estimate the probability that a data value equals a statistic of `values` to the precision of `value`.

    The result is NaN if `value` equals none of the statistics.
    """
    if not len(values):
        return np.nan
    statistics = [values.sum(), values.mean()]
    if keyword and not re.search(_SUM_KEYWORD, keyword) and not re.search(r"(?i)\b(av|mean|mittel)", keyword):
        statistics += [np.median(values), values.min(), values.max(), values.std(ddof=len(values) > 1)]
    if keyword:
        statistics.append(len(values))
    tolerances = np.full(len(statistics), _get_resolution(value) / 2 + 1e-9 * abs(value))
    # A spreadsheet sums the unrounded numbers, but exports the rounded ones.
    data_resolution = min(map(_get_resolution, values[:20]))
    tolerances[0] += 0 if data_resolution >= 1 else data_resolution * np.sqrt(len(values))
    is_match = np.abs(np.array(statistics) - value) <= tolerances
    if not is_match.any():
        return np.nan
    if is_match[0] and len(values) > 2 and abs(value) > 2 * np.abs(values).max():
        return min(1.0, 2 * tolerances[0] / abs(value)) / len(values)  # no data row is that large
    std = values.std() if len(values) > 1 else abs(value)
    return min(1.0, 2 * tolerances[is_match].max() / std) if std else 1.0


def _get_resolution(value: float) -> float:
    """Return the unit of the last decimal of `value`: 0.01 for 2.25, and 1 for an integer."""
    return 10.0 ** -len(np.format_float_positional(value, 12, fractional=False).partition(".")[2])


def _find_leading_summaries(detector: _SummaryDetector, rows: np.ndarray) -> np.ndarray:
    """Return the longest prefix of `rows` in which each row summarizes all the rows after the prefix."""
    for count in range(min(MAX_SUMMARY_ROWS_PER_END, len(rows) - 2), 0, -1):
        if all(detector.is_summary(row, rows[count:]) for row in rows[:count][::-1]):
            return rows[:count]
    return rows[:0]


def _find_subtotals(detector: _SummaryDetector) -> list[int]:
    """Return the rows that share a marker, and that each summarize the rows since the previous one."""
    for candidates in _iterate_subtotal_candidates(detector):
        if 2 <= len(candidates) <= MAX_SUBTOTALS:
            bounds = zip(np.append(0, candidates[:-1] + 1), candidates.tolist(), strict=True)
            groups = {row: np.arange(start, row) for start, row in bounds if start < row}
            confirmed = {row for row, group in groups.items() if detector.is_summary(row, group)}
            # If most candidates are data, the few matches are coincidences.
            if len(confirmed) > len(groups) / 2:
                return [
                    row
                    for row, group in groups.items()
                    if row in confirmed or _equals_sum(detector, row, group)
                ]
    return []


def _iterate_subtotal_candidates(detector: _SummaryDetector) -> Iterator[np.ndarray]:
    """Yield the rows that share a keyword in one of the first columns, and then those with a blank first cell."""
    cells = detector.table.cells
    for column in (column for column in cells.columns[:3] if column in detector.text_columns):
        rows = np.flatnonzero(cells[column].str.contains(_SUMMARY_KEYWORD))
        codes, distinct = pd.factorize(cells[column].iloc[rows])
        keywords = np.array(
            [re.findall(_SUMMARY_KEYWORD, text.lower())[:1] or [""] for text in distinct]
        ).ravel()
        yield from (rows[keywords[codes] == keyword] for keyword in np.unique(keywords))
    yield np.flatnonzero(detector.get_blank_mask(cells.columns[0]))


def _equals_sum(detector: _SummaryDetector, row: int, group: np.ndarray) -> bool:
    """Return whether `row` is the sum of `group`, which may be too small for `is_summary`."""
    columns = map(detector.get_numbers, detector.numeric_columns)
    return all(
        np.isnan(values[row]) or np.isclose(values[row], np.nansum(values[group])) for values in columns
    )
