"""Consistency of measurement units between a training table and a prediction table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from harness.exceptions import InputError
from harness.io.cells import read_numbers
from harness.io.number_formats import shift_decimal_point
from harness.io.table import Table
from harness.io.units import PERCENT

# Where both scales fit the training range, plain numbers above this are percentage points.
MAX_FRACTION = 1.5


def find_column_units(table: Table, columns: Iterable[str]) -> dict[str, str]:
    """Find the measurement units that are written in the cells of numeric columns.

    Parameters
    ----------
    table : Table
    columns : iterable of str
        Names of numeric columns. Those that `table` lacks are skipped.

    Returns
    -------
    dict of str to str
        The unit of each column that has one, such as "°C" or "%".
    """
    units = {
        name: read_numbers(table, column).unit for name in columns if (column := table.find_column(name))
    }
    return {name: unit for name, unit in units.items() if unit}


def match_training_units(
    table: Table, training_ranges: Mapping[str, Sequence[float]], training_units: Mapping[str, str]
) -> Table:
    """Put a prediction table's numeric columns on the scale of the training table.

    Where only one of the tables has percent signs, the other's plain numbers are fractions (0.68) or
    percentage points (68). The scale that puts more values in the training range is used.

    Parameters
    ----------
    table : Table
        The prediction table.
    training_ranges : mapping of str to (float, float)
        The minimum and maximum of each numeric feature in training.
    training_units : mapping of str to str
        As returned by `find_column_units` for the training table.

    Returns
    -------
    Table
        With a note for each column that was rescaled.

    Raises
    ------
    InputError
        If both tables state a column's unit, and the units differ.
    """
    for name, (minimum, maximum) in training_ranges.items():
        if (column := table.find_column(name)) is None:
            continue
        numbers, training_unit = read_numbers(table, column), training_units.get(name, "")
        if numbers.unit and training_unit and numbers.unit != training_unit:
            raise InputError(
                f'{table.name}: column "{column}" is in {numbers.unit}, but was in {training_unit} in training. '
                f"Convert it to {training_unit}."
            )
        if {numbers.unit, training_unit} != {PERCENT, ""} or numbers.is_unparsable.any():
            continue
        rescaled = shift_decimal_point(numbers.values, 2 if numbers.unit else -2)
        unchanged_count, rescaled_count = (
            np.count_nonzero((minimum <= values) & (values <= maximum))
            for values in (numbers.values, rescaled)
        )
        plain_values = np.array([minimum, maximum]) if numbers.unit else numbers.values
        if rescaled_count > unchanged_count or (
            rescaled_count == unchanged_count and (np.abs(plain_values) > MAX_FRACTION).any()
        ):
            note = f'In column "{column}", 50% and 50 are read as equal, to match the training range.'
            table = replace(table, cells=table.cells.assign(**{column: rescaled}), notes=(*table.notes, note))
    return table
