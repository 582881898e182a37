"""The space that `tune` searches unless the user lists other values."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.exceptions import InputError
from harness.forest.hyperparameters import Hyperparameters, resolve_count
from harness.models.candidate import Candidate
from harness.models.registry import FOREST
from harness.models.schema import NO_DEFAULT, NamedValues
from harness.search.space import SearchSpace
from harness.search.tuning_problem import MAX_FOLD_COUNT
from harness.search.values import read_space
from harness.survival.dataset import Causes
from harness.utils.paths import get_resource_path
from harness.utils.sampling import sample_evenly
from harness.utils.settings import read_toml

MAX_MTRY_COUNT, MAX_NODESIZE_COUNT = 5, 8
# Leaves smaller than this fraction of the samples are slow to grow and only add noise.
MIN_NODESIZE_FRACTION = 1 / 4000
VALUES_PER_RANGE = 3


def load_space(source: Mapping[str, Any] | Path | str, model: Candidate) -> dict[str, list[Any]]:
    """Return the validated values of a mapping or a TOML file, with or without a `[space]` header."""
    tables = source if isinstance(source, Mapping) else read_toml(Path(source))
    return read_space(tables.get("space", tables), model)


def build_forest_space(
    row_count: int, feature_count: int, overrides: Mapping[str, list[Any]], causes: Causes
) -> SearchSpace:
    """Return configs/spaces/default.toml, adapted to the data's size and causes, with the user's `overrides`."""
    values = load_space(get_resource_path("configs/spaces/default.toml"), FOREST)
    default = Hyperparameters.from_r_defaults(feature_count, len(causes.names))
    if causes.is_multiple:
        values["splitrule"] = ["logrankCR", "logrank"]
    if len(causes.target_codes) < len(causes.names):
        cause_weights = tuple(float(code in causes.target_codes) for code in range(1, len(causes.names) + 1))
        values["cause"] = [None, causes.target_codes[0] if len(causes.target_codes) == 1 else cause_weights]
    # The smallest forests are grown inside two levels of cross-validation.
    max_nodesize = max(1, default.compute_max_nodesize(int(row_count * (1 - 1 / MAX_FOLD_COUNT) ** 2)))
    nodesizes = [
        size for size in values["nodesize"] if row_count * MIN_NODESIZE_FRACTION <= size <= max_nodesize
    ]
    values["nodesize"] = _thin_values(
        nodesizes or [max_nodesize], MAX_NODESIZE_COUNT, min(int(default.nodesize), max_nodesize)
    )
    mtry_values = sorted({min(mtry, feature_count) for mtry in values["mtry"]})
    values["mtry"] = _thin_values(mtry_values, MAX_MTRY_COUNT, default.resolve_mtry(feature_count))
    values |= overrides
    # Sorted, since scores are smoothed along these two.
    values["mtry"] = sorted(Hyperparameters(mtry=mtry).resolve_mtry(feature_count) for mtry in values["mtry"])
    values["nodesize"] = sorted(resolve_count(nodesize, row_count) for nodesize in values["nodesize"])
    return SearchSpace.from_default(default, values | {"ntree": [max(values["ntree"])]}, feature_count)


def build_model_space(
    model: Candidate, overrides: Mapping[str, list[Any]]
) -> tuple[SearchSpace, NamedValues]:
    """Return a model's own space as a grid that includes its default, with the user's `overrides`; and the default."""
    default = NamedValues({name: model.defaults[name] for name in (*model.space, *overrides)})
    if missing := [name for name, value in default.items() if value is NO_DEFAULT]:
        raise InputError(f"{model.name}: {missing[0]} has no default. Give it in the model's `start`.")
    values = {name: [default[name], *_discretize(options)] for name, options in model.space.items()}
    return SearchSpace.from_default(default, values | dict(overrides), 0, model.schema), default


def _discretize(options: Sequence[Any]) -> list[Any]:
    """Return a list of choices as it is, and a range as a few evenly spaced values."""
    if isinstance(options, list):
        return options
    low, high, *log_scale = options
    values = (np.geomspace if log_scale else np.linspace)(low, high, VALUES_PER_RANGE)
    return (values.round().astype(int) if isinstance(low + high, int) else values).tolist()


def _thin_values(values: Sequence[int], max_count: int, required: int) -> list[int]:
    """Return evenly spaced values, with `required` in place of its nearest neighbor."""
    selected = sample_evenly(np.array(values), max_count).tolist()
    if len(values) >= max_count:
        selected.remove(min(selected, key=lambda value: abs(math.log(value / required))))
    return sorted({*selected, required})
