"""Reading columns as features."""

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.fleet.ambiguity import SchemaAmbiguity, SchemaResolution, raise_ambiguities
from harness.fleet.schema import TableSchema
from harness.io.cells import build_categorical, normalize_label, read_label_codes, read_numbers
from harness.io.table import Table
from harness.io.times import parse_date_candidates, parse_durations

MAX_MISSING_CODE_COUNT = 3


class MixedTypeColumnError(InputError):
    """A column of numbers has a cell of text."""


def read_feature(
    table: Table,
    column: str,
    categorical: bool | None,
    to_declare: str = "pass the column to --categorical",
    verbatim: bool = False,
) -> pd.Series:
    """Parse a column as numbers or as labels.

    Parameters
    ----------
    table : Table
    column : str
    categorical : bool or None
        Whether it holds labels. With None, its dtype or its cells decide.
    to_declare : str
        How the caller declares a categorical column, for the error message.
    verbatim : bool, default False
        Whether labels keep their spelling, so that "Aa" differs from "aa".

    Returns
    -------
    Series
        Categorical, or float64 with NaN for missing and infinite values. Durations are in hours.

    Raises
    ------
    MixedTypeColumnError
        If a numeric column has text.
    """
    if categorical is None and column in table.categorical:
        categorical = True
    if not categorical:
        numbers = read_numbers(table, column)
        hours = parse_durations(table, column) if numbers.is_unparsable.any() else None
        if hours is not None and np.isfinite(hours[~numbers.is_missing]).all():
            numbers = numbers._replace(values=hours)
        # R and pandas treat a logical column as numeric.
        if categorical is False and numbers.is_unparsable.any():
            boolean_values = (
                table.cells[column]
                .str.lower()
                .map({"false": 0.0, "true": 1.0})
                .to_numpy(np.float64, na_value=np.nan)
            )
            numbers = numbers._replace(values=np.where(numbers.is_unparsable, boolean_values, numbers.values))
        unparsable_rows = np.flatnonzero(numbers.is_unparsable)
        if not len(unparsable_rows):
            is_infinite = np.isinf(numbers.values)
            return pd.Series(
                np.where(is_infinite, np.nan, numbers.values) if is_infinite.any() else numbers.values,
                name=column,
                copy=False,
            )
        if categorical is False or len(unparsable_rows) <= (~numbers.is_missing).sum() / 2:
            remedy = (
                "Correct or empty it" if categorical is False else f"Correct or empty it, or {to_declare}"
            )
            error = table.build_cell_error(
                column, unparsable_rows[0], f"is not a number, as the column's other cells are. {remedy}."
            )
            raise MixedTypeColumnError(error.format_message())
    codes, names = (
        pd.factorize(table.cells[column].astype(str), sort=True)
        if verbatim
        else read_label_codes(table, column)
    )
    labels = build_categorical(codes, names).rename(column)
    if (declared_dtype := table.categorical.get(column)) is None:
        return labels
    levels = dict.fromkeys(
        [*map(str if verbatim else normalize_label, declared_dtype.categories), *labels.cat.categories]
    )
    return labels.cat.set_categories([level for level in levels if level], declared_dtype.ordered)


def read_features(table: Table, columns: TableSchema) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Return all the columns without a role, and those that hold dates again as hours since 1970."""
    features, date_columns, ambiguities = {}, {}, []
    reserved_names = {*columns.roles.values(), *columns.drop}
    for name in (name for name in table.cells if name not in reserved_names):
        if name not in columns.categorical and (date_candidates := parse_date_candidates(table, name)):
            date_columns[name] = next(iter(date_candidates.values()))
        try:
            features[name] = read_feature(table, name, name in columns.categorical or None)
        except MixedTypeColumnError as error:
            ambiguities.append(_build_mixed_type_ambiguity(table, name, error.format_message()))
    raise_ambiguities(table.name, ambiguities)
    return pd.DataFrame(features, pd.RangeIndex(len(table)), copy=False), date_columns


def _build_mixed_type_ambiguity(table: Table, column: str, description: str) -> SchemaAmbiguity:
    """Build the ambiguity for a numeric column in which some cells are text."""
    cells = table.cells[column]
    text_cells = cells[read_numbers(table, column).is_unparsable]
    choices = [
        SchemaResolution(
            {"categorical": [column]}, f"if its numbers are labels too: {cells.nunique():,} levels"
        )
    ]
    if 0 < text_cells.nunique() <= MAX_MISSING_CODE_COUNT:
        consequence = f"if that means no value: {len(text_cells):,} missing cell(s)"
        choices.insert(0, SchemaResolution({"missing_value": sorted(text_cells.unique())}, consequence))
    return SchemaAmbiguity(description, choices=choices, provisional_options={"drop": [column]})
