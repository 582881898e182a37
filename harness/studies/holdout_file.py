"""A study's `test_file`: held-out samples, read with the columns and types that the training file determined."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from harness.exceptions import InputError
from harness.features.samples import build_episode_samples
from harness.fleet.causes import read_event_labels
from harness.fleet.fleet import Fleet
from harness.fleet.reading import read_units
from harness.fleet.schema import TableSchema
from harness.io.cells import normalize_label
from harness.io.table import Table
from harness.survival.dataset import RawDataset, SplitIndices

# Copied rows prove an overlap only where rows are seldom equal by chance.
MIN_DISTINCT_FRACTION = 0.95
MAX_COPIED_FRACTION = 0.25


def build_test_schema(train_fleet: Fleet, train_data: RawDataset, test_table: Table) -> TableSchema:
    """Return the column options that read `test_table` as the training file was read.

    Parameters
    ----------
    train_fleet : Fleet
        The training file.
    train_data : SurvivalDataset
        Its samples. The test table needs their features, and its other columns are dropped.
    test_table : Table

    Raises
    ------
    InputError
        If the table lacks a feature or a column that has a role, or codes its events differently.
    """
    columns = train_fleet.columns
    feature_names = list(train_data.features)
    used_columns = set(map(test_table.resolve_column, [*feature_names, *columns.roles.values()]))
    options = {
        "layout": train_fleet.layout,
        "keep": [*feature_names, *(name for name in columns.keep if name == columns.time)],
        "drop": [name for name in test_table.cells if name not in used_columns],
        "categorical": list(train_data.features.select_dtypes("category")),
    }
    if columns.event and (columns.event_value or columns.running_value):
        # A small test file need not contain every declared value.
        labels = set(read_event_labels(test_table, test_table.resolve_column(columns.event)))
        running_labels = set(train_fleet.event_labels) - set(train_fleet.causes)
        if running_labels and (unknown_labels := labels - set(train_fleet.event_labels)):
            raise InputError(
                f'{test_table.name}, column "{columns.event}" has the value "{min(unknown_labels)}", which '
                f"{train_fleet.name} does not have. Code the events alike in both files."
            )
        options["event_value"] = sorted(labels & set(map(normalize_label, columns.event_value)))
        options["running_value"] = sorted(labels & running_labels)
    return columns.model_copy(update=options)


def validate_distinct_units(train_table: Table, test_table: Table, columns: TableSchema) -> None:
    """Raise InputError if a unit or a machine that `columns` names has rows in both tables."""
    for name in filter(None, (columns.unit, columns.machine)):
        train_names, test_names = (
            read_units(table, table.resolve_column(name))[0] for table in (train_table, test_table)
        )
        if len(shared_names := np.intersect1d(train_names, test_names)):
            raise InputError(
                f'"{name}" {shared_names[0]} is in both {train_table.name} and {test_table.name}. Keep each unit '
                "in one file or, if these are different units, rename them."
            )


def append_test_samples(train_data: RawDataset, train_fleet: Fleet, test_fleet: Fleet) -> RawDataset:
    """Return the training samples followed by the test file's, with the one split that separates them.

    Parameters
    ----------
    train_data : SurvivalDataset
        The samples of `train_fleet`.
    train_fleet : Fleet
    test_fleet : Fleet
        The test file, read with the options from `build_test_schema`.

    Raises
    ------
    InputError
        If the files differ in a column's type or unit, or only the test file has a cause or entry ages, or
        many of its rows are copies of training rows.
    """
    test_data = build_episode_samples(test_fleet, by_cause=True)
    _validate_compatibility(train_data, train_fleet, test_data, test_fleet)
    test_features = Table(test_fleet.name, test_data.features)
    features = {
        name: _concatenate_columns(values, test_data.features[test_features.resolve_column(name)], test_fleet)
        for name, values in train_data.features.items()
    }
    train_count, test_count = len(train_data), len(test_data)
    cause = entry = group = None
    if train_data.cause is not None:
        cause_codes = np.array([0, *(train_fleet.causes.index(name) + 1 for name in test_fleet.causes)])
        cause = np.append(train_data.cause, cause_codes[test_data.status])
    if train_data.entry is not None:
        common_entry = np.full(test_count, test_fleet.episodes.entry.min())
        entry = np.append(train_data.entry, common_entry if test_data.entry is None else test_data.entry)
    if train_data.group is not None:
        # Only the training samples are ever divided into folds, so the test samples can share one group.
        group = np.append(train_data.group, np.full(test_count, train_data.group.max() + 1))
    data = replace(
        train_data,
        features=pd.DataFrame(features, pd.RangeIndex(train_count + test_count)),
        time=np.append(train_data.time, test_data.time),
        event=np.append(train_data.event, test_data.event),
        group=group,
        entry=entry,
        cause=cause,
        weights={name: np.pad(values, (0, test_count)) for name, values in train_data.weights.items()},
        sample_weight=_append_optional(train_data.sample_weight, test_data.sample_weight),
        time_lower=_append_optional(train_data.time_lower, test_data.time_lower),
        splits=(SplitIndices(np.arange(train_count), train_count + np.arange(test_count)),),
    )
    _validate_no_overlap(data, train_count, test_fleet.name)
    return data


def _append_optional(train_values: np.ndarray | None, test_values: np.ndarray | None) -> np.ndarray | None:
    """Concatenate a field that both files have or both lack, since they are read with the same options."""
    return None if train_values is None or test_values is None else np.append(train_values, test_values)


def _validate_no_overlap(data: RawDataset, train_count: int, test_name: str) -> None:
    rows = pd.concat([data.features, pd.Series(data.time), pd.Series(data.event)], axis=1, ignore_index=True)
    train_hashes, test_hashes = np.split(
        pd.util.hash_pandas_object(rows, index=False).to_numpy(), [train_count]
    )
    copy_count = np.isin(test_hashes, train_hashes).sum()
    has_distinct_rows = len(np.unique(train_hashes)) >= MIN_DISTINCT_FRACTION * train_count
    if has_distinct_rows and copy_count > MAX_COPIED_FRACTION * len(test_hashes):
        raise InputError(
            f"{copy_count:,} of the {len(test_hashes):,} samples in test_file {test_name} are copies of training "
            "samples; expected held-out rows."
        )


def _validate_compatibility(
    train_data: RawDataset, train_fleet: Fleet, test_data: RawDataset, test_fleet: Fleet
) -> None:
    if unknown_causes := set(test_fleet.causes) - set(train_fleet.causes):
        raise InputError(
            f'{test_fleet.name} has the event "{min(unknown_causes)}", which {train_fleet.name} does not have.'
        )
    if test_data.entry is not None and train_data.entry is None:
        raise InputError(f"{test_fleet.name} has varying entry ages, but {train_fleet.name} does not.")
    if test_fleet.time_unit != train_fleet.time_unit:
        raise InputError(
            f"{test_fleet.name} has times in {test_fleet.time_unit or 'plain numbers'}, but {train_fleet.name} "
            f"in {train_fleet.time_unit or 'plain numbers'}. Set --time-unit."
        )
    for name, unit in test_fleet.measurement_units.items():
        if (train_unit := train_fleet.measurement_units.get(name, unit)) != unit:
            raise InputError(
                f'Column "{name}" is in {unit} in {test_fleet.name}, but in {train_unit} in {train_fleet.name}.'
            )


def _concatenate_columns(
    train_values: pd.Series, test_values: pd.Series, test_fleet: Fleet
) -> np.ndarray | pd.Categorical:
    """Join a feature's values. New levels go after the training levels, which therefore keep their codes."""
    if train_values.dtype != np.float64:
        joined = union_categoricals([train_values, test_values], ignore_order=True)
        return joined.as_ordered() if train_values.cat.ordered else joined
    if test_values.dtype != np.float64:
        raise InputError(
            f'{test_fleet.name}: column "{test_values.name}" holds text; expected numbers, as in the training file.'
        )
    return np.append(train_values, test_values)
