"""The closest equivalent hyperparameters in scikit-survival and ranger. Neither grows the same trees as R."""

from typing import Any, NamedTuple

from harness.forest.hyperparameters import Hyperparameters, resolve_count


class ParameterMapping(NamedTuple):
    """A randomForestSRC setting and its scikit-survival equivalent, formatted for display."""

    r_setting: str
    sksurv_setting: str | None  # None if scikit-survival has no equivalent
    note: str = ""


def build_sksurv_arguments(params: Hyperparameters, feature_count: int, row_count: int) -> dict[str, Any]:
    """Return the keyword arguments of the closest `RandomSurvivalForest`, for training data of that shape."""
    # max_depth cannot be 0, but a min_samples_split above the sample size has the same effect.
    min_samples_split = 2**31 - 1 if params.nodedepth == 0 else 2 * resolve_count(params.nodesize, row_count)
    return {
        "n_estimators": params.ntree,
        "max_features": params.resolve_mtry(feature_count),
        "min_samples_split": min_samples_split,
        "min_samples_leaf": 1,
        "max_depth": params.nodedepth or None,
    } | (
        {"max_samples": min(1.0, params.resolve_sample_size(row_count) / row_count)}
        if params.with_replacement
        else {}
    )


def build_sksurv_mapping(
    params: Hyperparameters, feature_count: int, row_count: int
) -> list[ParameterMapping]:
    """Return each hyperparameter's scikit-survival equivalent, for training data of that shape."""
    formatted = {
        name: f"{name}={value}"
        for name, value in build_sksurv_arguments(params, feature_count, row_count).items()
    }
    node_size_settings = f"{formatted['min_samples_split']}, {formatted['min_samples_leaf']}"
    sample_percentage = f"{params.resolve_sample_size(row_count) / row_count:.1%}"
    return [
        ParameterMapping(f"ntree {params.ntree}", formatted["n_estimators"]),
        ParameterMapping(f"mtry {params.resolve_mtry(feature_count)}", formatted["max_features"]),
        ParameterMapping(
            f"nodesize {params.nodesize}", node_size_settings, "nodesize limits splitting, not leaves"
        ),
        ParameterMapping(
            f"nodedepth {'none' if params.nodedepth is None else params.nodedepth}", formatted["max_depth"]
        ),
        ParameterMapping(
            f"nsplit {params.nsplit}", None if params.nsplit else "always", "it tries every cut, at midpoints"
        ),
        ParameterMapping(
            f"splitrule {params.splitrule}",
            "always" if params.splitrule == "logrank" else None,
            "it has only logrank",
        ),
        ParameterMapping(f"{sample_percentage} with replacement", "bootstrap=True")
        if params.with_replacement
        else ParameterMapping(
            f"{sample_percentage} without replacement",
            None,
            "it draws with replacement, or not at all",
        ),
    ]


def build_ranger_arguments(params: Hyperparameters, feature_count: int, row_count: int) -> dict[str, Any]:
    """Return the arguments of the closest ranger forest, for training data of that shape.

    ranger splits a node that is larger than `min.node.size`, and evaluates every cut.
    """
    return {
        "num.trees": params.ntree,
        "mtry": params.resolve_mtry(feature_count),
        "min.node.size": row_count
        if params.nodedepth == 0
        else 2 * resolve_count(params.nodesize, row_count) - 1,
        "min.bucket": 1,
        "max.depth": params.nodedepth or None,
        "replace": params.with_replacement,
        "sample.fraction": min(1.0, params.resolve_sample_size(row_count) / row_count),
        "respect.unordered.factors": "order",
    }
