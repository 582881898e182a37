"""How a model's hyperparameters are named, validated and defaulted."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from harness.exceptions import InputError
from harness.forest.hyperparameters import format_hyperparameters
from harness.survival.dataset import AnyDataset

NO_DEFAULT = inspect.Parameter.empty


class NamedValues(dict[str, Any]):
    """An immutable configuration of any model, with the methods of `Hyperparameters` that searches use."""

    def __hash__(self) -> int:  # type: ignore[override]  # it is never modified
        return hash(tuple(self.items()))

    def __str__(self) -> str:
        return format_hyperparameters(self)

    def _asdict(self) -> dict[str, Any]:
        return dict(self)

    def _replace(self, **changes: Any) -> NamedValues:
        return NamedValues(self | changes)

    @property
    def given(self) -> dict[str, Any]:
        """The values by name."""
        return dict(self)


type Configuration = Any  # NamedValues or Hyperparameters


class HyperparameterSchema:
    """The rules for a model whose hyperparameters are independent keyword arguments.

    A model with other rules overrides these methods, so that studies and searches need not know which model
    they run. None of them calls the model's own code, so a stored run can be read without it.

    Attributes
    ----------
    configuration_type : callable
        Builds a configuration from keyword arguments.
    has_r_reference : bool
        Whether the model runs on both engines, so that R verifies its scores.
    is_tree_ensemble : bool
        Whether it has `ntree`, `nodesize` and `nodedepth` with randomForestSRC's meanings, and predicts out of
        bag. Sweeps and races need that.
    smoothed_names : tuple of str
        The ordered hyperparameters along which `tune` averages each score with its neighbours.
    """

    configuration_type: ClassVar[Callable[..., Configuration]] = NamedValues
    has_r_reference: ClassVar[bool] = False
    is_tree_ensemble: ClassVar[bool] = False
    smoothed_names: ClassVar[tuple[str, ...]] = ()

    def get_defaults(self, build: Callable[..., Any]) -> Mapping[str, Any]:
        """Return every hyperparameter's default, or `NO_DEFAULT`, given the model's `build` function."""
        return {
            parameter.name: parameter.default
            for parameter in inspect.signature(build).parameters.values()
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        }

    def validate_value(self, name: str, value: Any) -> Any:
        """Return `value` in its canonical type, or raise InputError."""
        return value

    def validate_for_data(self, configuration: Configuration, data: AnyDataset) -> None:
        """Raise InputError if the configuration cannot be fitted to `data`."""

    def list_table_names(self, mentioned: Sequence[str]) -> list[str]:
        """Return the hyperparameter columns of a study that mentions those names."""
        return list(mentioned)

    def list_implicit_values(self, name: str) -> list[Any]:
        """Return the values that a hyperparameter can take in a study that does not spell them out."""
        return []

    def list_weight_columns(self, values: Mapping[str, Sequence[Any]]) -> list[str]:
        """Return the data columns that these hyperparameter values use as case weights."""
        return []

    def complete_default(self, defaults: Mapping[str, Any], declared: Mapping[str, Any]) -> dict[str, Any]:
        """Return the default that a study stores, from the model's `defaults` and the study's `declared` ones."""
        completed = {**defaults, **declared}
        if missing := [name for name, value in completed.items() if value is NO_DEFAULT]:
            raise InputError(f"{missing[0]} has no default. Give it under [default].")
        return completed

    def resolve_default(
        self,
        declared: Mapping[str, Any],
        values: Mapping[str, Sequence[Any]],
        feature_count: int,
        cause_count: int,
    ) -> Configuration:
        """Return the default configuration on a dataset. `values` are all that the study lists, by name."""
        return NamedValues({name: declared[name] for name in values})

    def normalize_values(
        self, values: Mapping[str, Sequence[Any]], default: Configuration, feature_count: int
    ) -> Mapping[str, Sequence[Any]]:
        """Return a space's values, with those that mean the same on this dataset spelt the same."""
        return values

    def locate_default(self, default: Configuration, values: Mapping[str, Sequence[Any]]) -> Configuration:
        """Return `default` as a space with those values spells it."""
        return default

    def count_trees(self, configuration: Configuration) -> int:
        """Return the column `trees` of a full-size score: 0 unless `is_tree_ensemble`."""
        return 0

    def resize(self, configuration: Configuration, tree_count: int) -> Configuration:
        """Return the configuration with that many trees, if it has trees."""
        return configuration

    def describe_settings(self, configuration: Configuration, feature_count: int) -> dict[str, Any]:
        """Return the configuration's values, with whatever it leaves implicit spelt out."""
        return configuration._asdict()
