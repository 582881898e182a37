"""Matching of the unit names of one table to those of another."""

import re
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.faults import list_units
from harness.fleet.parsing import read_units
from harness.io.table import Table

UNMATCHED = -1
# With fewer units on either side, two tables may well have none in common.
MIN_DISJOINT_UNIT_COUNT = 10


class UnitIndex(NamedTuple):
    """The distinct units of a table, sorted by name.

    Attributes
    ----------
    source : str
        The table's name.
    names : pandas.Index of str
        The normalized names.
    spellings : ndarray of shape (n_units,)
        The names as the table spells them.
    """

    source: str
    names: pd.Index
    spellings: np.ndarray


def index_units(table: Table, column: str) -> tuple[UnitIndex, np.ndarray]:
    """Return the units in `column` of `table`, and each row's index into them."""
    names, codes = read_units(table, column)
    first_rows = np.empty(len(names), int)
    first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
    spellings = table.cells[column].iloc[first_rows].convert_dtypes().to_numpy(object)
    return UnitIndex(table.name, pd.Index(names, dtype=str), spellings), codes


def compute_match_key(name: str) -> str:
    """Return a normalized `name` without punctuation, spaces or leading zeros: "p-007" and "p7" have one key."""
    return " ".join(token.lstrip("0") or "0" for token in re.findall(r"[^\W\d_]+|\d+", name)) or name


def _index_match_keys(names: pd.Index) -> pd.Series:
    """Return the index in `names` of each unambiguous key, also without the words that all names share."""
    tokens = [compute_match_key(name).split() for name in names]
    prefix_length, suffix_length = (
        len(list(takewhile(lambda words: len(set(words)) == 1, zip(*sequences, strict=False))))
        for sequences in (tokens, map(reversed, tokens))
    )
    keys = [
        *map(" ".join, tokens),
        *(" ".join(words[prefix_length : len(words) - suffix_length]) for words in tokens),
    ]
    pairs = pd.DataFrame({"key": keys, "code": np.tile(np.arange(len(names)), 2)}).drop_duplicates()
    return pairs.drop_duplicates("key", keep=False).set_index("key")["code"]


def match_units(table: Table, column: str, reference: UnitIndex) -> tuple[np.ndarray, list[str]]:
    """Find each row's unit in `reference`.

    A name that `reference` lacks matches the only unit, if there is just one, with the same `compute_match_key`.
    Words that all of its names share may be omitted, so that "7" matches "pump 7".

    Parameters
    ----------
    table : Table
    column : str
        The column of unit names.
    reference : UnitIndex

    Returns
    -------
    codes : ndarray of shape (n_rows,)
        Indices into `reference`, or `UNMATCHED`.
    notes : list of str
        They count and name the units that are unmatched, or are spelt differently.

    Raises
    ------
    InputError
        If both tables have `MIN_DISJOINT_UNIT_COUNT` units, and none matches.
    """
    units, codes = index_units(table, column)
    matches, notes = reference.names.get_indexer(units.names), []
    if len(inexact := np.flatnonzero(matches == UNMATCHED)):
        code_by_key = _index_match_keys(reference.names)
        matches[inexact] = code_by_key.reindex(
            units.names[inexact].map(compute_match_key), fill_value=UNMATCHED
        )
        if len(respelt := inexact[matches[inexact] != UNMATCHED]):
            notes.append(
                f"{table.name} spells {len(respelt):,} unit(s) differently from {reference.source}: "
                f'"{units.spellings[respelt[0]]}" is read as "{reference.spellings[matches[respelt[0]]]}".'
            )
    is_unmatched = matches == UNMATCHED
    if is_unmatched.all() and min(len(matches), len(reference.names)) >= MIN_DISJOINT_UNIT_COUNT:
        raise InputError(
            f'{table.name}: no name in "{column}" is a unit of {reference.source}. It has '
            f"{list_units(units.spellings)}; expected names among {list_units(reference.spellings)}."
        )
    if is_unmatched.any():
        notes.append(
            f"{table.name}: {is_unmatched[codes].sum():,} row(s) are left out, since {reference.source} lacks "
            f"their {list_units(units.spellings[is_unmatched])}."
        )
    return matches[codes], notes


def find_unit_rows(table: Table, column: str, reference: UnitIndex) -> tuple[np.ndarray, list[str]]:
    """Return the row of a register `table` for each unit of `reference`, or `UNMATCHED`. Also return notes.

    Raises
    ------
    InputError
        If a unit has several rows that differ, or as `match_units` does.
    """
    codes, notes = match_units(table, column, reference)
    is_repeated = pd.Index(codes).duplicated() & (codes != UNMATCHED)
    if is_repeated.any():
        is_copy = table.cells.assign(**{column: codes}).duplicated().to_numpy()
        table.reject_invalid_rows(
            column,
            is_repeated & ~is_copy,
            "has an earlier row with other values; expected one row for each unit.",
        )
    rows = np.full(len(reference.names), UNMATCHED)
    rows[codes[codes != UNMATCHED]] = np.flatnonzero(codes != UNMATCHED)
    if (is_absent := rows == UNMATCHED).any():
        notes.append(
            f"{table.name} lacks {list_units(reference.spellings[is_absent])}. Their attributes are missing."
        )
    return rows, notes
