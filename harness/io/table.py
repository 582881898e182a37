"""A table of cells, with the row numbers and column names of its source."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from harness.exceptions import InputError, make_unknown_name_error


class EmptyTableError(InputError):
    """A source has a header and no rows."""


def normalize_name(name: object) -> str:
    """Normalize the letter case, whitespace, NUL padding and Unicode form of `name`, for comparison."""
    return _normalize_text(str(name))


@lru_cache(maxsize=4096)  # column names and header candidates are compared many times
def _normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\0", " ").split())


def tokenize_name(name: str) -> list[str]:
    """Split `name` into lowercase tokens: "PumpID", "pump_id" and "Pump ID" all give ["pump", "id"]."""
    return re.findall(r"[^\W\d_]+|\d+|#", normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a file or DataFrame, before any column has a role.

    Attributes
    ----------
    name : str
        The name of the source, for messages.
    cells : pandas.DataFrame
        String or float64 columns, indexed by the 1-based row number in the source.
    separator : str or None
        The delimiter of a text file.
    categorical : mapping of str to pandas.CategoricalDtype
        The columns that the source declares as categorical, with their levels in order.
    notes : tuple of str
        Messages for the user about what the reader selected, converted or excluded.
    decimal_separator : str or None
        "." or ",", if it was inferred from cells that have since been converted to float64.
    parts : tuple of (int, str)
        If several files were concatenated: the offset that was added to each one's row numbers, and its name.
    open_rows : ndarray of int or None
        The row numbers of the lives that were running at --as-of, whatever later outcome their cells record.
    """

    name: str
    cells: pd.DataFrame
    separator: str | None = None
    categorical: Mapping[str, pd.CategoricalDtype] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    decimal_separator: str | None = None
    parts: tuple[tuple[int, str], ...] = ()
    open_rows: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def _columns_by_key(self) -> dict[str, str]:
        return {normalize_name(column): column for column in self.cells}

    def select_first_rows(self, count: int) -> Table:
        """Return a table of the first `count` rows."""
        return replace(self, cells=self.cells.head(count))

    def select_rows(self, is_selected: np.ndarray) -> Table:
        """Return a table of the rows where the mask `is_selected` is true."""
        return self if is_selected.all() else replace(self, cells=self.cells[is_selected])

    def mark_open_rows(self) -> np.ndarray:
        """Return a mask of the rows in `open_rows`."""
        return np.zeros(len(self), bool) if self.open_rows is None else self.cells.index.isin(self.open_rows)

    def find_column(self, name: str) -> str | None:
        """Return the source's spelling of the column `name`, or None if there is no such column."""
        return self._columns_by_key.get(normalize_name(name))

    def resolve_column(self, name: str) -> str:
        """Return the source's spelling of the column `name`.

        Raises
        ------
        InputError
            If there is no such column.
        """
        if (column := self.find_column(name)) is None:
            raise InputError(f"{self.name}: {make_unknown_name_error('column', name, self.cells)}")
        return column

    def reject_invalid_rows(self, column: str, is_invalid: np.ndarray, problem: str) -> None:
        """Raise a cell error for the first invalid row, if there is one.

        Parameters
        ----------
        column : str
            The column that was validated.
        is_invalid : ndarray of bool, shape (n_rows,)
            The rows that failed validation.
        problem : str
            The predicate of a sentence whose subject is the cell's content.

        Raises
        ------
        InputError
            If any element of `is_invalid` is true.
        """
        if is_invalid.any():
            raise self.build_cell_error(column, int(is_invalid.argmax()), problem)

    def build_cell_error(self, column: str, row_index: int, problem: str) -> InputError:
        """Build an error that names a cell's source, row number, column and content.

        Parameters
        ----------
        column : str
            The cell's column.
        row_index : int
            The cell's 0-based position in `cells`.
        problem : str
            The predicate of a sentence whose subject is the cell's content.

        Returns
        -------
        InputError
        """
        value = self.cells[column].iloc[row_index]
        content = "an empty cell" if pd.isna(value) or value == "" else f'"{str(value)[:60]}"'
        parts, row_number = self.parts or ((0, self.name),), self.cells.index[row_index]
        offset, name = parts[bisect_left(parts, (row_number, "")) - 1]
        return InputError(f'{name}, row {row_number - offset}, column "{column}": {content} {problem}')
