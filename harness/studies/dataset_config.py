"""The settings of one of a study's data sets, and the loading of its samples."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_serializer, model_validator

from harness.datasets import cmapss
from harness.datasets.loading import load_fleet
from harness.datasets.registry import get_public_dataset
from harness.datasets.table_loading import load_table
from harness.exceptions import InputError
from harness.features.samples import assign_column_roles, build_episode_samples, fit_encoding
from harness.fleet.ambiguity import AmbiguousSchemaError, ColumnOptions
from harness.fleet.fleet import Fleet
from harness.fleet.reading import read_fleet
from harness.fleet.schema import TableSchema, format_flag
from harness.io.reading import is_spreadsheet
from harness.io.table import Table
from harness.studies.holdout_file import append_test_samples, build_test_schema, validate_distinct_units
from harness.studies.incomplete_rows import drop_incomplete_rows
from harness.studies.splits_file import read_splits_file
from harness.survival.dataset import AnyDataset, RareLevelRule, RawDataset
from harness.utils.settings import Settings

# Other fields are stored only if set, so that adding a field does not change an existing run's settings.
ALWAYS_STORED_FIELDS = ("default", "cmapss", "censor_at", "landmark", "drop", "file", "time", "event",
                        "event_value", "unit", "keep", "categorical", "sheet")  # fmt: skip
# The settings that hold a path, in a data set or under [scoring].
PATH_FIELDS = ("file", "splits", "test_file")
PREPROCESSING_FIELDS = ("column_order", "drop_incomplete", "merge_rare_levels")
Horizon = Annotated[float | None, Field(gt=0, allow_inf_nan=False)]


class SearchSpaceSettings(Settings):
    """A default configuration and a search space. A data set's entries override the study's, key by key."""

    default: dict[str, Any] = Field(default={})
    space: dict[str, Any] = Field(default={})


class SplitSettings(Settings):
    """The source of predefined splits, if any. A data set's overrides the study's."""

    fold_column: str | None = None
    splits: Annotated[str | None, Field(min_length=1)] = None
    test_file: Annotated[str | None, Field(min_length=1)] = None

    @model_validator(mode="after")
    def _validate_single_split_source(self) -> Self:
        if len(self.split_source) > 1:
            raise InputError(f"{' and '.join(self.split_source)} each define the splits. Keep only one.")
        return self

    @property
    def split_source(self) -> dict[str, str]:
        """The value of the field that is set, by its name. Empty if the study draws its own folds."""
        return {name: value for name in SplitSettings.model_fields if (value := getattr(self, name))}


class RareLevelSettings(Settings):
    """The fields of `RareLevelRule`."""

    min_fraction: float = Field(gt=0, le=1)
    min_level_count: int = Field(default=2, ge=2)


class DatasetConfig(SearchSpaceSettings, SplitSettings, TableSchema):
    """A C-MAPSS subset, or a user's file with the column options of `harness tune`."""

    cmapss: str | None = None
    censor_at: Annotated[int, Field(ge=1)] | None = None
    file: str | None = None
    horizon: Horizon = None  # overrides the study's
    column_order: Literal["name", "file"] = "name"
    drop_incomplete: bool = False
    merge_rare_levels: RareLevelSettings | None = None

    @field_validator("cmapss")
    @classmethod
    def _resolve_subset(cls, name: str | None) -> str | None:
        return None if name is None else get_public_dataset(name, "cmapss").name

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if bool(self.cmapss) == bool(self.file):
            raise InputError("Give either cmapss or file.")
        if self.file and self.censor_at:
            raise InputError("censor_at is for a cmapss subset, not for a file.")
        options = self.specified_options | self._get_changed_fields(PREPROCESSING_FIELDS)
        if self.cmapss and (file_options := options.keys() - {"landmark", "drop"}):
            raise InputError(f"{min(file_options)} is for a file, not for a cmapss subset.")
        return self

    @model_serializer
    def _serialize(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in ALWAYS_STORED_FIELDS} | self.specified_options
        return stored | self._get_changed_fields(
            ["space", "horizon", *SplitSettings.model_fields, *PREPROCESSING_FIELDS]
        )

    def _get_changed_fields(self, names: Sequence[str]) -> dict[str, Any]:
        """Return those of the fields `names` that differ from their defaults."""
        fields = DatasetConfig.model_fields
        return {name: value for name in names if (value := getattr(self, name)) != fields[name].default}

    def inherit_splits(self, study_settings: SplitSettings) -> Self:
        """Return a copy with the study's source of splits, unless this data set has its own."""
        return self if self.split_source else self.model_copy(update=study_settings.split_source)

    def load_dataset(
        self, data_dir: Path | str | None, weights: Sequence[str] = (), keep_missing_values: bool = False
    ) -> tuple[AnyDataset, list[str]]:
        """Load the samples.

        Parameters
        ----------
        data_dir : Path, str or None
            The directory of the public data sets.
        weights : sequence of str
            The columns of case weights, which are no features.
        keep_missing_values : bool, default False
            Whether the learner imputes missing feature values itself.

        Returns
        -------
        data : SurvivalDataset
            With `test_file`, the training samples and then the test samples.
        notes : list of str
            How the files were read.

        Raises
        ------
        InputError
            If a file is invalid or ambiguous. Column options are named as in a study file.
        """
        if self.cmapss:
            if weights or self.fold_column:
                raise InputError(f"{self.cmapss} has no column of weights or of folds.")
            if self.split_source:
                raise InputError(f"{min(self.split_source)} is for a file, not for the subset {self.cmapss}.")
            log = cmapss.load_training_log(self.cmapss, data_dir)
            return cmapss.build_engine_dataset(log, self.censor_at, self.landmark, self.drop), []
        try:
            data, notes = self._load_files(weights)
        except AmbiguousSchemaError as error:
            raise InputError(_format_ambiguities(error)) from None
        except InputError as error:
            raise InputError(_replace_flags(error.format_message())) from None
        notes += fit_encoding(data).describe_imputations(data.features, filled=not keep_missing_values)
        rule = RareLevelRule(**dict(self.merge_rare_levels)) if self.merge_rare_levels else None
        data = replace(data, rare_level_rule=rule, keeps_missing_values=keep_missing_values)
        return data, list(map(_replace_flags, notes))

    def _load_files(self, weights: Sequence[str]) -> tuple[RawDataset, list[str]]:
        columns = TableSchema(**self.specified_options).keep_columns([*weights, self.fold_column])
        if not (self.splits or self.test_file or self.drop_incomplete or self.column_order == "file"):
            return self._build_samples(load_fleet(str(self.file), columns), weights)
        return self._load_with_table(columns, weights)

    def _build_samples(self, fleet: Fleet, weights: Sequence[str]) -> tuple[RawDataset, list[str]]:
        data = assign_column_roles(build_episode_samples(fleet), weights, self.fold_column)
        return data, [*fleet.describe_data(), *data.notes]

    def _load_with_table(self, columns: TableSchema, weights: Sequence[str]) -> tuple[RawDataset, list[str]]:
        """Load the samples under the settings that refer to the file's own rows and columns."""
        tables: list[Table] = []

        def select_rows(table: Table, columns: TableSchema) -> Table:
            tables[:] = table, drop_incomplete_rows(table, columns) if self.drop_incomplete else table
            return tables[-1]

        fleet = load_fleet(str(self.file), columns, transform_table=select_rows)
        if not tables:
            raise InputError(
                f"splits, test_file, drop_incomplete and column_order need a single table, got {self.file}."
            )
        whole_table, table = tables
        if self.drop_incomplete and fleet.layout != "lives":
            raise InputError(
                f"drop_incomplete needs a row for each life, but {fleet.name} is read as {fleet.layout}."
            )
        data, notes = self._build_samples(fleet, weights)
        if self.column_order == "file":
            data = replace(
                data, features=data.features[[name for name in table.cells if name in data.features]]
            )
            notes.append("The features are in the order of the file's columns.")
        if self.splits:
            _validate_row_ids(fleet, whole_table)
            splits = read_splits_file(
                self.splits, whole_table.cells.index.isin(table.cells.index), data.group
            )
            data = replace(data, splits=splits)
            notes.append(f"{self.splits} gives {len(splits):,} split(s).")
        if self.test_file:
            test_fleet = self._load_test_fleet(self.test_file, fleet, data, table)
            data = append_test_samples(data, fleet, test_fleet)
            notes += [test_fleet.describe_data()[0], *test_fleet.notes]
            notes.append(f"Models are trained on {fleet.name}, and scored on {test_fleet.name} alone.")
        return data, notes

    def _load_test_fleet(
        self, file: str, train_fleet: Fleet, train_data: RawDataset, train_table: Table
    ) -> Fleet:
        columns = train_fleet.columns
        sheet = self.sheet if is_spreadsheet(file) else None
        table = load_table(file, list(columns.roles.values()), sheet, columns.label_columns)
        if table.cells.equals(train_table.cells) or file == self.file:
            raise InputError(f"test_file {file} has the training file's rows; expected held-out rows.")
        columns = build_test_schema(train_fleet, train_data, table)
        if self.drop_incomplete:
            table = drop_incomplete_rows(table, columns)
            columns = build_test_schema(train_fleet, train_data, table)
        validate_distinct_units(train_table, table, columns)
        return read_fleet(table, columns)


def _validate_row_ids(fleet: Fleet, table: Table) -> None:
    """Raise InputError unless each `row_id` of a splits file identifies one sample."""
    if fleet.layout != "lives" or fleet.columns.count:
        raise InputError(
            f"`splits` needs one row for each life, but {fleet.name} is read as {fleet.layout}"
            f"{' with --count' if fleet.columns.count else ''}. Use fold_column or test_file."
        )
    row_numbers = table.cells.index
    if row_numbers[-1] - row_numbers[0] + 1 != len(table):
        raise InputError(
            f"{fleet.name} has empty or summary rows among its data, so it is ambiguous whether the `row_id` of "
            "`splits` counts them. Remove those rows."
        )


def _replace_flags(message: str) -> str:
    """Replace each column option's command-line flag with its name in a study file."""
    for name in sorted(TableSchema.model_fields, key=len, reverse=True):
        message = message.replace(format_flag(name), f"`{name}`")
    return message


def _format_settings(options: ColumnOptions, separator: str = " and ") -> str:
    return separator.join(f"{name} = {json.dumps(value)}" for name, value in options.items())


def _format_ambiguities(error: AmbiguousSchemaError) -> str:
    """Return the error's message, with its choices written as TOML settings."""
    message = _replace_flags(error.format_questions(_format_settings))
    if not error.proposed_options:
        return message
    settings = _format_settings(error.proposed_options, "\n  ")
    return f"{message}\nTo read it that way, add to the data set:\n  {settings}"
