"""Loading scores from a table with one row for each configuration, such as the tunability paper's files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.exceptions import InputError, join_names
from harness.forest.hyperparameters import CORE_HYPERPARAMETER_NAMES, Hyperparameters, format_hyperparameters
from harness.io.cells import read_finite_numbers, read_labels, read_numbers
from harness.io.reading import Source, read_table
from harness.io.table import Table, normalize_name
from harness.metrics.registry import DEFAULT_METRIC_NAMES, METRIC_DIRECTIONS
from harness.models.forest_schema import find_unlimited_depth
from harness.tunability.sources import PAPER_CENTER, ScoreCollection
from harness.tunability.surface import build_surfaces, is_count_or_fraction

PAPER_COLUMNS = ["data", *CORE_HYPERPARAMETER_NAMES, "cindex", "brier", "auc"]
# By column name: 1 if a higher score is better.
KNOWN_METRIC_SIGNS = {name: METRIC_DIRECTIONS[name] for name in DEFAULT_METRIC_NAMES} | {
    "c_index": 1,
    "c-index": 1,
    "concordance": 1,
    "auc": 1,
    "ibs": -1,
    "mean_test_score": 1,
}
DATASET_COLUMNS = ("dataset", "data", "subset", "task")
METADATA_COLUMNS = {"fold", "repeat", "seed", "fold_seed", "seconds", "runtime", "unnamed 1"}
MAX_HYPERPARAMETERS = 50


@dataclass(frozen=True)
class ScoreTableSchema:
    """The roles of a score table's columns, where their names do not determine them.

    Attributes
    ----------
    maximize, minimize : sequence of str
        The score columns. If both are empty, those in `KNOWN_METRIC_SIGNS`.
    hyperparameters : sequence of str
        The hyperparameter columns. If empty, all but the scores, the data set and `METADATA_COLUMNS`.
    default : mapping of str to object
        Each hyperparameter's default value.
    sheet : str or None
        The sheet of a workbook.
    """

    maximize: Sequence[str] = ()
    minimize: Sequence[str] = ()
    hyperparameters: Sequence[str] = ()
    default: Mapping[str, Any] = field(default_factory=dict)
    sheet: str | None = None


def add_table(collection: ScoreCollection, source: Source, schema: ScoreTableSchema) -> None:
    """Add a table's scores to `collection`.

    Parameters
    ----------
    collection : ScoreCollection
    source : Path, str or DataFrame
        The table.
    schema : ScoreTableSchema
        The roles of its columns.

    Raises
    ------
    InputError
        If no score or hyperparameter column is identified, a score is missing, or a default is not in the table.
    """
    table = read_table(
        source, [*schema.maximize, *schema.minimize] or list(DEFAULT_METRIC_NAMES), schema.sheet
    )
    collection.notes += [f"{table.name}: {note}" for note in table.notes]
    sign_by_column = _find_metric_columns(table, schema)
    dataset_column = next(filter(None, map(table.find_column, DATASET_COLUMNS)), None)
    column_by_name = {
        normalize_name(column): column
        for column in _find_hyperparameter_columns(table, schema, {*sign_by_column, dataset_column})
    }
    scores = pd.DataFrame(
        {name: _parse_hyperparameter(table, column) for name, column in column_by_name.items()}
        | {
            normalize_name(column): read_finite_numbers(table, column, "Every row needs its score.")
            for column in sign_by_column
        }
    )
    names, signs = (
        list(column_by_name),
        {normalize_name(column): sign for column, sign in sign_by_column.items()},
    )
    is_paper_table = list(map(normalize_name, table.cells)) == PAPER_COLUMNS
    forest_defaults = PAPER_CENTER if is_paper_table else Hyperparameters()
    center = _resolve_center(table, scores[names], schema.default, forest_defaults)
    is_one_a_fraction = {
        name: _is_one_a_fraction(table, column, scores[name])
        for name, column in column_by_name.items()
        if is_count_or_fraction(name) and pd.api.types.is_numeric_dtype(scores[name])
    }
    center |= {
        name: 1.0 if is_one_a_fraction[name] else 1 for name in is_one_a_fraction if center.get(name) == 1
    }
    stem = "scores" if isinstance(source, pd.DataFrame) else Path(source).name.split(".")[0]
    datasets = _read_dataset_names(table, dataset_column) if dataset_column else np.full(len(table), stem)
    for dataset, dataset_scores in scores.groupby(datasets, sort=False):
        levels = dict.fromkeys(names) | {
            name: _restore_counts(dataset_scores[name], is_fraction)
            for name, is_fraction in is_one_a_fraction.items()
        }
        surfaces = build_surfaces(str(dataset), dataset_scores, signs, levels, center)
        collection.surfaces += surfaces
        for surface in surfaces if is_paper_table else ():
            collection.add_noise_from_depths(surface)
        if {"nodesize", "cindex"} <= set(dataset_scores):
            collection.add_unsplittable(
                dataset, *_measure_unsplittable(dataset_scores.drop_duplicates(names))
            )
    if missing := [name for name in names if name not in center and scores[name].nunique(dropna=False) > 1]:
        collection.notes.append(
            f"{table.name}: give the default of {', '.join(missing)} with --default NAME=VALUE."
        )
    else:
        collection.notes.append(f"The default is {format_hyperparameters(center)}.")


def _find_metric_columns(table: Table, schema: ScoreTableSchema) -> dict[str, int]:
    """Return the score columns, each with 1 if higher is better and -1 otherwise."""
    signs = dict.fromkeys(map(table.resolve_column, schema.maximize), 1) | dict.fromkeys(
        map(table.resolve_column, schema.minimize), -1
    )
    known_signs = {
        column: sign for name, sign in KNOWN_METRIC_SIGNS.items() if (column := table.find_column(name))
    }
    signs = signs or {
        column: sign
        for column, sign in known_signs.items()
        if not read_numbers(table, column).is_missing.all()
    }
    if not signs:
        raise InputError(
            f"{table.name}: name a score with --maximize or --minimize, from: {join_names(table.cells)}."
        )
    return signs


def _find_hyperparameter_columns(
    table: Table, schema: ScoreTableSchema, reserved: set[str | None]
) -> list[str]:
    excluded = {*reserved, *map(table.find_column, [*KNOWN_METRIC_SIGNS, *METADATA_COLUMNS])}
    columns = [*map(table.resolve_column, schema.hyperparameters)] or [
        name for name in table.cells if name not in excluded
    ]
    if not 1 <= len(columns) <= MAX_HYPERPARAMETERS:
        raise InputError(
            f"{table.name} has {len(columns)} hyperparameter columns. Name from 1 to {MAX_HYPERPARAMETERS} with "
            "--hyperparameter."
        )
    return columns


def _parse_hyperparameter(table: Table, column: str) -> pd.Series:
    """Parse a column as numbers if every cell is one, and otherwise as labels. "" and "none" are missing."""
    codes, uniques = pd.factorize(table.cells[column], use_na_sentinel=False)
    first_rows = table.cells.index[np.unique(codes, return_index=True)[1]]
    unique_table = Table(table.name, pd.DataFrame({column: uniques}, first_rows), table.separator)
    numbers, labels = read_numbers(unique_table, column), pd.Series(read_labels(unique_table, column))
    is_missing = labels.isin(["", "none"])
    is_text = (numbers.is_unparsable & ~is_missing).any()
    values = labels.mask(is_missing) if is_text else pd.Series(numbers.values).convert_dtypes()
    return values.take(codes).reset_index(drop=True)


def _is_one_a_fraction(table: Table, column: str, values: pd.Series) -> bool:
    """Return whether a count-or-fraction column's 1 is the fraction 1.0, from its spelling or else its other values."""
    numbers, cells = values.to_numpy(float, na_value=np.nan), table.cells[column]
    if pd.api.types.is_numeric_dtype(cells):
        return bool((numbers < 1).any())
    has_decimals = cells.str.contains(r"[.,]\d+$").to_numpy(bool, na_value=False)
    if len(set(has_decimals[numbers == 1])) > 1:
        raise InputError(
            f"{table.name}: {column} has both 1, a count, and 1.0, a fraction. Write the fraction as its count."
        )
    if has_decimals[numbers > 1].any():  # even counts are written as floats, so the spelling is no evidence
        return bool((numbers < 1).any())
    return bool(has_decimals[numbers == 1].any() or ((numbers < 1).any() and not (numbers > 1).any()))


def _restore_counts(values: pd.Series, is_one_a_fraction: bool) -> list[Any]:
    """Return the sorted distinct values, with counts as integers and fractions as floats."""
    return [
        None
        if pd.isna(value)
        else float(value)
        if value % 1 or (value == 1 and is_one_a_fraction)
        else int(value)
        for value in values.drop_duplicates().sort_values()
    ]


def _read_dataset_names(table: Table, column: str) -> np.ndarray:
    """Return each row's data set. Names that differ only in case take the first spelling."""
    labels = read_labels(table, column)
    if len(blank_indices := np.flatnonzero(labels == "")):
        raise table.build_cell_error(
            column, blank_indices[0], "names no data set. Fill it in, or remove that row."
        )
    return table.cells[column].convert_dtypes().astype(str).groupby(labels).transform("first").to_numpy()


def _measure_unsplittable(scores: pd.DataFrame) -> tuple[float, float]:
    """Return the fraction of rows whose `nodesize` always has a C-index of 0.5, and the largest other `nodesize`."""
    is_unsplittable = (scores["cindex"] == 0.5).groupby(scores["nodesize"]).transform("all")
    return is_unsplittable.mean(), scores["nodesize"][~is_unsplittable].max()


def _resolve_center(
    table: Table, configurations: pd.DataFrame, overrides: Mapping[str, Any], forest_defaults: Hyperparameters
) -> dict[str, Any]:
    """Return the default configuration: `overrides`, and `forest_defaults` for columns with a forest's names."""
    # R's default mtry depends on the number of features, which a table of scores does not record.
    center = {
        name: value
        for name, value in forest_defaults.given.items()
        if name in configurations and (name, value) != ("mtry", None)
    }
    for name, text in overrides.items():
        value = _parse_hyperparameter(read_table(pd.DataFrame({"value": [str(text)]})), "value").tolist()[0]
        key = normalize_name(table.resolve_column(name))
        center[key] = None if pd.isna(value) else value
        column = configurations.get(key, pd.Series())
        if not (column.isna() if pd.isna(value) else column == value).any():
            raise InputError(f"{table.name}: no row has {name} {text}, so it cannot be the default.")
    depths = [
        None if pd.isna(depth) else depth
        for depth in configurations.get("nodedepth", pd.Series()).unique().tolist()
    ]
    if center.get("nodedepth", 0) is None and None not in depths:
        is_numeric = all(isinstance(depth, int | float) for depth in depths)
        center["nodedepth"] = find_unlimited_depth(depths) if is_numeric else None
    return center
