"""A data set's `drop_incomplete`, the counterpart of R's `na.omit`."""

from dataclasses import replace

import numpy as np

from harness.exceptions import InputError
from harness.fleet.feature_columns import read_feature
from harness.fleet.missing_values import apply_missing_values
from harness.fleet.schema import TableSchema
from harness.io.cells import MISSING_MARKERS, normalize_label, read_numbers
from harness.io.table import Table


def drop_incomplete_rows(table: Table, columns: TableSchema) -> Table:
    """Remove the rows that have a missing value in any column outside `columns.drop`.

    An empty end date, or an empty event that is a `running_value`, means that the unit is still running. It is
    not missing.

    Parameters
    ----------
    table : Table
    columns : TableSchema
        The column options.

    Returns
    -------
    Table
        The complete rows under their original row numbers, with a note that counts the others.

    Raises
    ------
    InputError
        If no row is complete, or a category has a label such as "NA" and is not in `columns.keep`.
    """
    table = apply_missing_values(table, columns)
    columns = columns.resolve_column_names(table)
    skipped_columns = {*columns.drop}
    if columns.start or columns.as_of:
        skipped_columns.add(str(columns.time))
    skipped_columns.add(str(columns.time_lower))  # empty for a unit that was never inspected before
    if set(map(normalize_label, columns.running_value)) & set(MISSING_MARKERS):
        skipped_columns.add(str(columns.event))
    is_incomplete = np.zeros(len(table), bool)
    missing_counts = []
    for name in table.cells:
        if name not in skipped_columns and (is_missing := _mark_missing(table, name, columns)).any():
            is_incomplete |= is_missing
            missing_counts.append(f'"{name}" {is_missing.sum():,}')
    summary = f"missing cells by column: {', '.join(missing_counts) or 'none'}"
    if is_incomplete.all():
        raise InputError(f"{table.name}: drop_incomplete leaves no row ({summary}). Add a column to --drop.")
    note = f"drop_incomplete removes {is_incomplete.sum():,} of {len(table):,} rows ({summary})."
    return replace(table, cells=table.cells[~is_incomplete], notes=(*table.notes, note))


def _mark_missing(table: Table, name: str, columns: TableSchema) -> np.ndarray:
    if name in columns.roles.values() and name not in columns.label_columns:
        return read_numbers(table, name).is_missing
    values = read_feature(table, name, name in columns.label_columns or None)
    if values.dtype != np.float64 and name not in columns.keep:
        table.reject_invalid_rows(
            name,
            values.isin(MISSING_MARKERS).to_numpy(),
            "may be a missing value or a level, which matters to drop_incomplete. If it means missing, add it to "
            "--missing-value. If it is a level, add the column to --keep.",
        )
    return values.isna().to_numpy()
