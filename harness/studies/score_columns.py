"""The encoding of configurations as columns of a score table."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from harness.exceptions import InputError
from harness.models.schema import Configuration

TEXT_DTYPE = "str"
RESERVED_COLUMNS = ("dataset", "role", "kind", "engine", "trees", "fold_seed", "fold", "seconds", "metric", "why",
                 "default", "best", "tunability", "inner", "tuned", "learner", "split_scores")  # fmt: skip


def _infer_dtype(values: Sequence[Any]) -> str:
    value_types = {type(value) for value in values} - {type(None)}
    if value_types <= {int}:
        return "Int64"
    return "Float64" if value_types <= {int, float} else TEXT_DTYPE


def _format_value(value: Any) -> str:
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value)


@dataclass(frozen=True)
class ScoreColumns:
    """The hyperparameter columns of a score table. Numeric columns store None as null; the others are text."""

    dtypes: Mapping[str, str]  # by hyperparameter
    decoded_values: Mapping[
        str, Mapping[Any, Any]
    ]  # by hyperparameter: the declared value of each encoded value
    factory: Callable[..., Configuration]

    @staticmethod
    def from_values(
        values: Mapping[str, Sequence[Any]], factory: Callable[..., Configuration]
    ) -> ScoreColumns:
        """Infer the columns from each hyperparameter's declared `values`. `factory` constructs a configuration.

        Raises
        ------
        InputError
            If two values of a hyperparameter have the same encoding, such as 1 and 1.0.
        """
        dtypes = {name: _infer_dtype(declared_values) for name, declared_values in values.items()}
        decoded_values: dict[str, dict[Any, Any]] = {name: {} for name in values}
        for name, declared_values in values.items():
            for value in declared_values:
                existing_value = decoded_values[name].setdefault(
                    _format_value(value) if dtypes[name] == TEXT_DTYPE else value, value
                )
                if type(existing_value) is not type(value):
                    raise InputError(
                        f"{name} has both {existing_value!r} and {value!r}, which a table cannot tell apart."
                    )
        return ScoreColumns(dtypes, decoded_values, factory)

    @property
    def names(self) -> list[str]:
        """The hyperparameter names, in column order."""
        return list(self.dtypes)

    @property
    def key_columns(self) -> list[str]:
        """The columns that uniquely identify a row."""
        return ["dataset", *self.names, "trees", "fold_seed", "kind"]

    def encode_value(self, name: str, value: Any) -> Any:
        """Encode one `value` of the hyperparameter `name`."""
        if self.dtypes[name] == TEXT_DTYPE:
            return _format_value(value)
        return float(value) if self.dtypes[name] == "Float64" and value is not None else value

    def encode_configuration(self, configuration: Configuration) -> dict[str, Any]:
        """Encode `configuration` as a mapping of column names to values."""
        values = configuration._asdict()
        return {name: self.encode_value(name, values[name]) for name in self.dtypes}

    def decode_value(self, name: str, encoded: Any) -> Any:
        """Decode one `encoded` value of the hyperparameter `name`."""
        if pd.isna(encoded):
            return None
        return self.decoded_values[name].get(
            encoded, encoded if self.dtypes[name] == TEXT_DTYPE else int(encoded)
        )

    def decode_configuration(self, row: Mapping[str, Any]) -> Configuration:
        """Decode the configuration of a table `row`."""
        return self.factory(**{name: self.decode_value(name, row[name]) for name in self.dtypes})

    def cast_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Cast the numeric hyperparameter columns to nullable dtypes, so that integers stay integers."""
        return frame.astype({name: dtype for name, dtype in self.dtypes.items() if dtype != TEXT_DTYPE})

    def average_repeats(self, scores: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
        """Average `metrics` by data set, configuration and tree count."""
        key_columns = ["dataset", *self.names, "trees"]
        return scores.groupby(key_columns, dropna=False, sort=False, as_index=False)[list(metrics)].mean()


def select_full_size_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the rows scored with all their trees, which excludes early rounds of successive halving."""
    return scores[scores["trees"] == scores["ntree"]] if scores["trees"].any() else scores
