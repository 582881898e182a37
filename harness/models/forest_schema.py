"""The rules for the forest's hyperparameters, whose defaults and meanings depend on the data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, override

from harness.forest.hyperparameters import (
    CORE_HYPERPARAMETER_NAMES,
    DEFAULT_SAMPLE_FRACTION,
    HYPERPARAMETER_NAMES,
    Hyperparameters,
)
from harness.models.schema import HyperparameterSchema
from harness.survival.dataset import AnyDataset

# Trees almost never reach this depth, so such a limit is equivalent to none.
UNLIMITED_DEPTH_THRESHOLD = 45


def find_unlimited_depth(depths: Sequence[int | None]) -> int | None:
    """Return the one of `depths` that stands for no limit, or None."""
    deepest = max((depth for depth in depths if depth is not None), default=0)
    return deepest if None not in depths and deepest >= UNLIMITED_DEPTH_THRESHOLD else None


class ForestSchema(HyperparameterSchema):
    """randomForestSRC's hyperparameters. `HyperparameterSchema` documents the methods."""

    configuration_type = Hyperparameters
    has_r_reference = is_tree_ensemble = True
    smoothed_names = ("mtry", "nodesize")

    @override
    def get_defaults(self, build: Callable[..., Any]) -> Mapping[str, Any]:
        return dict.fromkeys(HYPERPARAMETER_NAMES)  # `resolve_default` gives the values

    @override
    def validate_value(self, name: str, value: Any) -> Any:
        return getattr(Hyperparameters(**{name: value}).validate(), name)

    @override
    def validate_for_data(self, configuration: Hyperparameters, data: AnyDataset) -> None:
        configuration.check_compatibility(data)

    @override
    def list_table_names(self, mentioned: Sequence[str]) -> list[str]:
        return [
            name for name in HYPERPARAMETER_NAMES if name in CORE_HYPERPARAMETER_NAMES or name in mentioned
        ]

    @override
    def list_implicit_values(self, name: str) -> list[Any]:
        return [getattr(Hyperparameters(), name)]

    @override
    def list_weight_columns(self, values: Mapping[str, Sequence[Any]]) -> list[str]:
        return [column for column in dict.fromkeys(values.get("case_wt", ())) if column]

    @override
    def complete_default(self, defaults: Mapping[str, Any], declared: Mapping[str, Any]) -> dict[str, Any]:
        return dict(declared)

    @override
    def resolve_default(
        self,
        declared: Mapping[str, Any],
        values: Mapping[str, Sequence[Any]],
        feature_count: int,
        cause_count: int,
    ) -> Hyperparameters:
        default = (
            Hyperparameters.from_r_defaults(feature_count, cause_count)
            ._replace(mtry=None)
            ._replace(**declared)
        )
        if "samptype" in values and "case_wt" not in values:
            default = default._replace(samptype=default.samptype or "swor")
        # Beside fractions, mtry stays as written, so that datasets of any width share one grid.
        has_fractions = any(isinstance(mtry, float) for mtry in values["mtry"])
        return default if has_fractions else default._replace(mtry=default.resolve_mtry(feature_count))

    @override
    def normalize_values(
        self, values: Mapping[str, Sequence[Any]], default: Hyperparameters, feature_count: int
    ) -> Mapping[str, Sequence[Any]]:
        mtry_values = [
            mtry
            if isinstance(mtry, float) or mtry is default.mtry is None
            else Hyperparameters(mtry=mtry).resolve_mtry(feature_count)
            for mtry in values["mtry"]
        ]
        return {**values, "mtry": mtry_values}

    @override
    def locate_default(
        self, default: Hyperparameters, values: Mapping[str, Sequence[Any]]
    ) -> Hyperparameters:
        if default.nodedepth is None:
            return default._replace(nodedepth=find_unlimited_depth(values["nodedepth"]))
        return default

    @override
    def count_trees(self, configuration: Hyperparameters) -> int:
        return configuration.ntree

    @override
    def resize(self, configuration: Hyperparameters, tree_count: int) -> Hyperparameters:
        return configuration._replace(ntree=tree_count)

    @override
    def describe_settings(self, configuration: Hyperparameters, feature_count: int) -> dict[str, Any]:
        return configuration._asdict() | {
            "mtry": configuration.mtry or configuration.resolve_mtry(feature_count),
            "samptype": "swr" if configuration.with_replacement else "swor",
            "sampsize": configuration.sampsize
            or (1.0 if configuration.with_replacement else DEFAULT_SAMPLE_FRACTION),
        }
