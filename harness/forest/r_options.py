"""Validation of `SurvivalForest.r_options`: every entry either takes effect or is refused by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.exceptions import InputError
from harness.forest.hyperparameters import HYPERPARAMETER_NAMES, Hyperparameters

_OTHER_FAMILIES = "rfsrc does not use it when it grows a survival forest"
# By option: the value that describes what SurvivalForest does anyway (or None), and why no other takes effect.
INEFFECTIVE_OPTIONS: dict[str, tuple[Any, str]] = {
    "use.uno": (False, "set the parameter use_uno"),
    "perf.type": (None, "use_uno selects the error rate"),
    "proximity": (False, "call compute_proximity() on the fitted forest"),
    "importance": (False, "call importance(method) on the fitted forest"),
    "block.size": (None, "pass block_size to importance() or compute_error_curve()"),
    "membership": (False, "call apply(X) on the fitted forest"),
    "split.depth": (False, "call minimal_depth() on the fitted forest"),
    "forest": (True, "predictions need the trees"),
    "impute.only": (False, "predictions need the trees"),
    **dict.fromkeys(["formula", "data"], (None, "it is built from X and y")),
    **dict.fromkeys(
        ["distance", "forest.wt", "case.depth", "var.used", "cse", "csv", "holdout.specs"],
        (False, "SurvivalForest does not return that output"),
    ),
    **dict.fromkeys(
        ["ytry", "yvar.wt", "rfq", "gk.quantile", "quantile.regr", "prob.epsilon", "mahalanobis.sigma"],
        (None, _OTHER_FAMILIES),
    ),
    **dict.fromkeys(["tdc.rule", "jitt", "insitu.ensemble"], (None, _OTHER_FAMILIES)),
}


def validate_r_options(
    options: Any, params: Hyperparameters, shape: tuple[int, ...], has_missing_values: bool
) -> None:
    """Refuse the options that harness overrides or that R would ignore.

    A name that `rfsrc` does not know is left to the engine, which can query R.

    Parameters
    ----------
    options : mapping of str to object
        Arguments of `rfsrc`.
    params : Hyperparameters
        The forest's validated hyperparameters.
    shape : tuple of int
        (n_samples, n_features) of the training data.
    has_missing_values : bool
        Whether the training features have a missing value.

    Raises
    ------
    InputError
        Naming the first option that cannot take effect.
    """
    if not isinstance(options, Mapping):
        raise InputError(f"r_options must be a dict of rfsrc's arguments, got {options!r}.")
    for name, value in options.items():
        if reason := _explain_no_effect(name, options, params, shape, has_missing_values):
            value_text = f" = {value!r}" if np.isscalar(value) else ""
            raise InputError(f"r_options[{name!r}]{value_text} cannot take effect: {reason}.")


def _explain_no_effect(
    name: str,
    options: Mapping[str, Any],
    params: Hyperparameters,
    shape: tuple[int, ...],
    has_missing_values: bool,
) -> str | None:
    """Return the reason why `options[name]` cannot take effect, or None if it can."""
    value, (row_count, feature_count) = options[name], shape
    if name in (*HYPERPARAMETER_NAMES, "seed"):
        return f"{name} is a parameter of its own"
    if name in INEFFECTIVE_OPTIONS:
        value_in_effect, reason = INEFFECTIVE_OPTIONS[name]
        is_in_effect = value is None or (
            value_in_effect is not None and np.array_equal(value, value_in_effect)
        )
        return None if is_in_effect else reason
    bootstrap = options.get("bootstrap", "by.root")
    match name:
        case "na.action" if value != "na.impute" and (value != "na.omit" or has_missing_values):
            return (
                'missing values are filled in unless it is "na.impute". To omit such rows, drop them from X'
            )
        case "nimpute" if value != 1 and options.get("na.action") != "na.impute":
            return 'it requires "na.action": "na.impute"'
        case "prob" if params.splitrule != "bs.gradient":
            return 'it requires splitrule="bs.gradient"'
        case "samp" if bootstrap != "by.user":
            return 'it requires "bootstrap": "by.user"'
        case "samp" if np.shape(value) != (row_count, params.ntree):
            return f"its shape must be (n_samples, ntree) = {row_count, params.ntree}, got {np.shape(value)}"
        case "bootstrap" if value != "by.root" and (params.sampsize or params.samptype):
            return "it conflicts with sampsize and samptype"
        case "bootstrap" | "case.wt" | "samp" if params.case_wt:
            return "it conflicts with sample_weight"
        case "case.wt" if bootstrap != "by.root":
            return 'it requires "bootstrap": "by.root"'
        case "case.wt" | "xvar.wt" | "split.wt":
            length = row_count if name == "case.wt" else feature_count
            if value is not None and not is_weight_vector(value, length):
                return f"R ignores it unless it is {length:,} finite numbers >= 0 that are not all 0"
    return None


def is_weight_vector(values: Any, length: int) -> bool:
    """Return whether `values` are `length` finite, non-negative numbers with a positive sum."""
    weights = np.asarray(values)
    if weights.shape != (length,) or weights.dtype.kind not in "biuf":
        return False
    return bool(np.isfinite(weights).all() and (weights >= 0).all() and weights.any())
