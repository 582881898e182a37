"""A study's `r_options`: arguments that every forest passes to `rfsrc` unchanged."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from harness.exceptions import InputError
from harness.forest.hyperparameters import Hyperparameters
from harness.forest.r_options import validate_r_options
from harness.models.candidate import Candidate
from harness.models.forest import ForestLearner, build_forest
from harness.models.registry import FOREST
from harness.survival.dataset import AnyDataset

# These have a value for each training row, and a study's training rows change from split to split.
PER_ROW_OPTIONS = ("case.wt", "samp")


def build_forest_model(r_options: Mapping[str, Any]) -> Candidate:
    """Return the registry's forest, grown by R with `r_options`."""
    return replace(FOREST, build=partial(_build_forest_in_r, dict(r_options)))


def _build_forest_in_r(r_options: dict[str, Any], /, **arguments: Any) -> ForestLearner:
    return replace(build_forest(**arguments), engine="rfsrc", r_options=r_options)


def is_imputed_by_r(r_options: Mapping[str, Any]) -> bool:
    """Return whether missing feature values must reach R as they are."""
    return r_options.get("na.action") == "na.impute"


def validate_study_r_options(
    r_options: Mapping[str, Any], configuration: Hyperparameters, data: AnyDataset
) -> None:
    """Raise InputError if an option cannot take effect for `configuration` on `data`."""
    for name in PER_ROW_OPTIONS:
        if name in r_options:
            raise InputError(
                f"r_options[{name!r}] has a value for each row, which a study cannot split. "
                "Name a column of weights with case_wt."
            )
    if is_imputed_by_r(r_options) and data.entry is not None:
        raise InputError('r_options "na.action" = "na.impute" does not support entry ages. Omit it.')
    has_missing_values = hasattr(data.features, "isna") and data.features.isna().any(axis=None)
    if r_options.get("na.action") == "na.omit" and has_missing_values:
        raise InputError('In place of "na.action" = "na.omit", set drop_incomplete = true for the data set.')
    validate_r_options(r_options, configuration, data.features.shape, bool(has_missing_values))
