"""Loading of a data source for a trained model: its running units, and the histories of all its lives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from harness.datasets.table_loading import load_table
from harness.exceptions import InputError
from harness.features.encoding import FeatureEncoder
from harness.features.prediction_input import PredictionInput, read_model_features, read_prediction_input
from harness.features.training_schema import TrainingSchema
from harness.fleet.fleet import Fleet
from harness.fleet.joins.fleet_file import is_fleet_file, read_fleet_file
from harness.fleet.reading import prepare_table, read_unscreened_fleet
from harness.fleet.schema import TableSchema
from harness.io.reading import Source
from harness.io.table import Table

# The joins of a fleet file are imported where they are used, so that `predict` starts sooner on one table.
if TYPE_CHECKING:
    from harness.fleet.joins.tables import FleetTables

_OPTIONAL_ROLES = ("machine", "count", "weight", "time_lower")


@dataclass(frozen=True, eq=False)
class PredictionData:
    """A source that has been read once, and can be cut at any date.

    Attributes
    ----------
    source : Table or FleetTables
    schema : TrainingSchema
    encoding : FeatureEncoder
    columns : TableSchema
        The training options, with the source's own `as_of` and `missing_value`.
    """

    source: Table | FleetTables
    schema: TrainingSchema
    encoding: FeatureEncoder
    columns: TableSchema

    @property
    def name(self) -> str:
        """The name of the source."""
        return self.source.name

    def read_running_units(self, age: str | None, as_of: str | None, max_age: float) -> PredictionInput:
        """Read and validate the units that were running at `as_of`, ignoring all that is later.

        Parameters
        ----------
        age : str or None
            The column of current ages.
        as_of : str or None
            Inclusive. A date without a time of day means its 00:00.
        max_age : float
            The greatest age in training.

        Returns
        -------
        PredictionInput

        Raises
        ------
        InputError
            If the data or an option is invalid.
        """
        as_of = as_of or self.columns.as_of
        if not isinstance(self.source, Table):
            from harness.features.joined_input import read_joined_input

            if age:
                raise InputError("A fleet file's work orders give each age. Leave out --age.")
            return read_joined_input(self.source.cut(as_of), self.schema, self.encoding, max_age)
        schema = self.schema
        is_cut = (
            as_of and not age and (schema.columns.start or schema.first_observed or schema.layout == "log")
        )
        table, columns = self._prepare_table(self.source, as_of if is_cut else None)
        schema = schema._replace(columns=schema.columns.merge_options({"tag": None, "value": None}))
        return read_prediction_input(
            table, schema, self.encoding, age, columns.as_of if is_cut else as_of, max_age
        )

    def read_histories(self, as_of: str | None = None) -> Fleet:
        """Read all the lives up to `as_of`, ended ones too.

        Returns
        -------
        Fleet
            With the model's feature columns, neither screened nor validated. In a log, the rows of a life with a
            timestamp up to some date are those that `read_running_units` has at that date. Its `causes` are those of
            the source, which may lack some of the model's.

        Raises
        ------
        InputError
            If the data is invalid, or lacks a column that gives the outcomes.
        """
        as_of = as_of or self.columns.as_of
        if not isinstance(self.source, Table):
            from harness.features.joined_input import read_joined_histories

            return read_joined_histories(self.source.cut(as_of), self.schema, self.encoding)
        table, columns = self._prepare_table(self.source, as_of)
        features, table = read_model_features(table, self.schema, self.encoding.column_encoders)
        absent_roles = [
            role
            for role, name in columns.roles.items()
            if role in _OPTIONAL_ROLES and not table.find_column(name)
        ]
        keep = [name for name in columns.keep if name == columns.time]
        columns = columns.model_copy(
            update={"drop": [], "keep": keep, "categorical": [], "condition": []}
            | dict.fromkeys(absent_roles)
        )
        schema = self.schema
        return read_unscreened_fleet(table, columns, features, schema.name_columns, schema.first_observed)

    def _prepare_table(self, table: Table, as_of: str | None) -> tuple[Table, TableSchema]:
        columns = self.columns.merge_options({"as_of": as_of, "layout": self.schema.layout})
        if not (
            columns.tag and table.find_column(columns.tag)
        ):  # a log with a column for each sensor serves too
            return prepare_table(table, columns.merge_options({"tag": None, "value": None}))
        table, columns = prepare_table(table, columns)
        names = [encoder.column for encoder in self.encoding.column_encoders]
        silent_sensors = {name: np.nan for name in names if not table.find_column(name)}
        if len(silent_sensors) < len(names):
            table = replace(table, cells=table.cells.assign(**silent_sensors))
        return table, columns


def load_prediction_data(
    source: Source,
    schema: TrainingSchema,
    encoding: FeatureEncoder,
    sheet: str | None = None,
    missing_value: Sequence[str | float] | str | float = (),
) -> PredictionData:
    """Read a table or a fleet file for a trained model.

    Parameters
    ----------
    source : path, example name or DataFrame
    schema : TrainingSchema
    encoding : FeatureEncoder
        The model's, which names the feature columns.
    sheet : str, optional
        The sheet of a workbook.
    missing_value : str, float or a sequence of them
        Codes that mean missing, besides those declared in training.

    Returns
    -------
    PredictionData

    Raises
    ------
    InputError
        If the source is missing or malformed, or is one table where the model needs a fleet file.
    """
    codes = TableSchema.from_mapping({"missing_value": missing_value}).missing_value
    columns = schema.columns.merge_options({"missing_value": codes, "as_of": None})
    encoders = encoding.column_encoders
    categorical = [encoder.column for encoder in encoders if encoder.fill_value is None]
    if not is_fleet_file(source):
        expected_columns = [*(encoder.column for encoder in encoders), *columns.roles.values()]
        table = load_table(source, expected_columns, sheet, [*schema.name_columns, *categorical])
        _validate_single_table(table, schema, encoding)
        return PredictionData(table, schema, encoding, columns)
    from harness.fleet.joins.single_table import join_by_unit
    from harness.fleet.joins.tables import read_fleet_tables

    path = Path(str(source))
    overrides = TableSchema(
        time_unit=schema.time_unit, sheet=sheet, missing_value=columns.missing_value, categorical=categorical
    )
    config = read_fleet_file(path, overrides)
    if config.needs_time_join or schema.join:
        tables = read_fleet_tables(path, config)
        return PredictionData(
            tables, schema, encoding, columns.merge_options({"as_of": tables.columns.as_of})
        )
    table, file_columns = join_by_unit(path, config)
    renamed = {
        column: trained_name
        for role, name in file_columns.roles.items()
        if (column := table.find_column(name))
        and (trained_name := columns.roles.get(role))
        and not table.find_column(trained_name)
    }
    file_options = {name: getattr(file_columns, name) for name in ("as_of", "missing_value", "tag", "value")}
    table = replace(table, cells=table.cells.rename(columns=renamed))
    return PredictionData(table, schema, encoding, columns.merge_options(file_options))


def _validate_single_table(table: Table, schema: TrainingSchema, encoding: FeatureEncoder) -> None:
    """Reject one table for a model of a fleet file, unless the table gives the ages and all derived columns."""
    if not (join := schema.join):
        return
    derived = set(join.derived_columns) & {encoder.column for encoder in encoding.column_encoders}
    has_renewal_dates = schema.layout == "log" and schema.time_unit and "failures" in join.sections
    if has_renewal_dates or not all(map(table.find_column, derived)):
        raise InputError(
            f"The model was trained on a fleet file, whose work orders and events give each life's age and history, "
            f"but {table.name} is one table. Pass a fleet file with: {', '.join(join.sections)}."
        )
