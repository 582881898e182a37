"""Reading a study's `splits` file, which lists the training and test rows of each iteration."""

import numpy as np

from harness.exceptions import InputError
from harness.io.cells import read_finite_numbers, read_labels
from harness.io.reading import read_table
from harness.io.table import Table
from harness.survival.dataset import SplitIndices

COLUMNS = ("set", "iteration", "row_id")
MAX_ITERATION_COUNT = 10_000


def read_splits_file(file: str, is_used: np.ndarray, group: np.ndarray | None) -> tuple[SplitIndices, ...]:
    """Read and validate the splits of a data file.

    Parameters
    ----------
    file : str
        A table with the columns `set` ("train" or "test"), `iteration` and `row_id`. `row_id` counts the data
        file's rows from 1. A training row may be repeated, as in a bootstrap sample.
    is_used : ndarray of bool, shape (n_rows,)
        The rows of the data file that are samples. The others are removed from every split.
    group : ndarray of shape (n_samples,) or None
        Each sample's unit.

    Returns
    -------
    tuple of SplitIndices
        The sample indices in the order of `file`, by ascending iteration.

    Raises
    ------
    InputError
        If a cell is invalid, or an iteration lacks a set, repeats a test row, or has a row or a unit in both sets.
    """
    table = read_table(file, COLUMNS)
    set_column, iteration_column, row_column = map(table.resolve_column, COLUMNS)
    set_names = read_labels(table, set_column)
    is_test = set_names == "test"
    table.reject_invalid_rows(set_column, ~is_test & (set_names != "train"), 'is neither "train" nor "test".')
    iterations = _read_positive_integers(table, iteration_column)
    row_ids = _read_positive_integers(table, row_column)
    table.reject_invalid_rows(
        row_column, row_ids > len(is_used), f"is beyond the last of the data file's {len(is_used):,} rows."
    )
    rows = row_ids.astype(int) - 1
    sample_indices = is_used.cumsum() - 1
    lines_by_iteration = table.cells.groupby(iterations).indices
    if len(lines_by_iteration) > MAX_ITERATION_COUNT:
        raise InputError(
            f"{file} has {len(lines_by_iteration):,} iterations; the limit is {MAX_ITERATION_COUNT:,}."
        )
    splits = []
    for iteration, lines in sorted(lines_by_iteration.items()):
        location = f"{file}, iteration {iteration:.0f}"
        train_rows = rows[lines[~is_test[lines]]]
        test_rows = rows[lines[is_test[lines]]]
        _validate_rows(location, train_rows, test_rows)
        split = SplitIndices._make(sample_indices[part[is_used[part]]] for part in (train_rows, test_rows))
        for set_name, indices in split._asdict().items():
            if not len(indices):
                raise InputError(f'{location} has no usable "{set_name}" row; expected rows of both sets.')
        if group is not None and (is_shared := np.isin(group[split.test], group[split.train])).any():
            row_id = test_rows[is_used[test_rows]][is_shared][0] + 1
            raise InputError(
                f'{location}: row_id {row_id} is in "test", and another row of its unit is in "train". '
                "Keep each unit's rows in one set."
            )
        splits.append(split)
    return tuple(splits)


def _read_positive_integers(table: Table, column: str) -> np.ndarray:
    values = read_finite_numbers(table, column, "Expected an integer, counted from 1.")
    table.reject_invalid_rows(column, (values < 1) | (values % 1 != 0), "is not an integer counted from 1.")
    return values


def _validate_rows(location: str, train_rows: np.ndarray, test_rows: np.ndarray) -> None:
    if len(shared_rows := np.intersect1d(train_rows, test_rows)):
        raise InputError(
            f'{location}: row_id {shared_rows[0] + 1} is in both "train" and "test". '
            "A model must not be scored on its training rows."
        )
    distinct_rows, counts = np.unique(test_rows, return_counts=True)
    if len(repeated_rows := distinct_rows[counts > 1]):
        raise InputError(
            f'{location}: row_id {repeated_rows[0] + 1} is repeated in "test". Only training rows may be repeated.'
        )
