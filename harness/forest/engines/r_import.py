"""Conversion of a forest that was fitted and saved in R. Importing this module starts R."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.exceptions import InputError, RError
from harness.features.encoding import ColumnEncoder, FeatureEncoder
from harness.fleet.causes import find_cause_codes
from harness.forest.arguments import parse_column, requires_exact_match
from harness.forest.engines.fast.streams import SAMPLING_STREAM, generate_tree_seeds, recover_forest_seed
from harness.forest.engines.r_session import call_r, call_r_character, call_r_numeric
from harness.forest.engines.r_trees import convert_r_forest
from harness.forest.hyperparameters import DEFAULT_RNG_VERSION, RNG_VERSIONS
from harness.forest.trees import Trees
from harness.survival.dataset import SurvivalDataset
from harness.survival.time_grid import build_time_grid

SCRIPT = {"script": "saved.R"}
MAX_VERIFICATION_ROWS = 200


class ImportedForest(NamedTuple):
    """The parts of an estimator that are recovered from R."""

    trees: Trees
    encoding: FeatureEncoder
    data: SurvivalDataset  # the training data, including its missing values
    params: dict[str, Any]  # arguments of SurvivalForest


def import_forest(path: Path) -> ImportedForest:
    """Read the RDS file at `path`, convert its trees, and verify that they reproduce R's predictions."""
    try:
        forest = call_r("read_forest", str(path), **SCRIPT)
    except RError as error:
        raise InputError(f"{path} cannot be imported. {error}") from None
    time, status = call_r_numeric("get_training_outcomes", forest, **SCRIPT).reshape(2, -1)
    columns = call_r_numeric("get_training_features", forest, **SCRIPT).reshape(-1, len(time))
    encoding = FeatureEncoder(tuple(_build_encoders(forest, columns)), factors=True)
    # R's factor codes start at 1, and those of an unordered factor start at 0 here.
    code_offsets = np.array(
        [bool(encoder.factor_levels) and not encoder.is_ordered for encoder in encoding.column_encoders]
    )
    features, status = np.ascontiguousarray(columns.T - code_offsets), status.astype(np.int64)
    data = SurvivalDataset.from_status(
        features, time, status, find_cause_codes(status), levels=encoding.levels
    )
    is_complete = ~np.isnan(features).any(axis=1)
    row_indices = np.flatnonzero(is_complete)[:MAX_VERIFICATION_ROWS]
    # This must precede predict_membership, in which R crashes if its previous prediction had missing values.
    expected = (
        call_r_numeric("predict_mortality", forest, row_indices + 1, **SCRIPT)
        if len(row_indices)
        else np.empty(0)
    )
    membership = call_r("predict_membership", forest, **SCRIPT)
    trees = convert_r_forest(forest, membership, data, np.arange(len(data)), np.arange(data.feature_count))
    actual = trees.predict(features[row_indices], np.empty(0)).cause_risks.T.ravel()
    if actual.shape != expected.shape or not np.allclose(actual, expected, rtol=1e-9, atol=1e-9):
        raise InputError(f"{path} cannot be imported: its converted trees do not reproduce R's predictions.")
    return ImportedForest(trees, encoding, data, _recover_params(forest, trees, not is_complete.all()))


def _build_encoders(forest: Any, columns: np.ndarray) -> list[ColumnEncoder]:
    """Build an encoder for each row of `columns`, of shape (n_features, n_samples), with R's factor codes."""
    encoders, is_ordered = [], call_r_numeric("find_ordered_factors", forest, **SCRIPT)
    for index, name in enumerate(call_r_character("get_feature_names", forest)):
        if not (levels := call_r_character("get_factor_levels", forest, index + 1, **SCRIPT)):
            encoders.append(ColumnEncoder.from_values(name, columns[index]))
            continue
        codes = np.nan_to_num(columns[index]).astype(int) - 1
        column = pd.Series(pd.Categorical.from_codes(codes, levels, bool(is_ordered[index])))
        # R's codes also count the unused levels.
        all_levels = parse_column(name, pd.Series(pd.Categorical(levels, levels)), None)
        labels = tuple(np.append(all_levels.categories, "")[all_levels.codes])
        encoder = ColumnEncoder.from_values(name, parse_column(name, column, None))
        encoders.append(encoder._replace(factor_levels=labels, is_exact_match=requires_exact_match(column)))
    return encoders


def _recover_params(forest: Any, trees: Trees, has_missing_values: bool) -> dict[str, Any]:
    """Recover the estimator's parameters. Warn of those that the file does not record."""
    params: dict[str, Any] = {"sampsize": trees.members.shape[1]} | _recover_seed_params(forest)
    for name in ("ntree", "mtry", "nodesize", "nodedepth", "nsplit"):
        # R records no depth limit as -1.
        if len(values := _read_numbers(forest, name)) and values[0] >= 0:
            params[name] = int(values[0])
    params |= {name: value for name in ("splitrule", "samptype") for value in _read_strings(forest, name)}
    params["use_uno"] = bool(call_r_numeric("has_uno_weights", forest, **SCRIPT)[0])
    times, grid = trees.timeline.times, trees.times
    if len(grid) < len(times):
        params["ntime"] = (
            len(grid) if np.array_equal(build_time_grid(times, len(grid)), grid) else grid.tolist()
        )
    cause_weights = _read_numbers(forest, "cause.wt")
    if not len(cause_weights):
        warnings.warn(
            "The file holds only $forest, which does not record mtry, nsplit or cause, so those parameters have "
            "their defaults. Predictions are unaffected. To keep them, save the whole result of rfsrc().",
            stacklevel=4,
        )
    elif np.ptp(cause_weights):
        is_single_cause = np.count_nonzero(cause_weights) == 1
        params["cause"] = int(cause_weights.argmax()) + 1 if is_single_cause else cause_weights.tolist()
    return params | {"r_options": _recover_r_options(forest, has_missing_values) or None}


def _recover_seed_params(forest: Any) -> dict[str, Any]:
    """Return the `seed` and `rng_version` that generate the forest's tree seeds. `seed` is None if none do."""
    # Versions before 3.10.0 record no protocol.
    (rng_version,) = _read_strings(forest, "rng.version") or [DEFAULT_RNG_VERSION]
    if rng_version not in RNG_VERSIONS:
        return {"seed": None}
    stored_seeds = -_read_numbers(forest, "seed").astype(np.int64)
    seed = recover_forest_seed(int(stored_seeds[0]), rng_version)
    generated_seeds = generate_tree_seeds(seed, len(stored_seeds), rng_version)[SAMPLING_STREAM]
    return {
        "seed": seed if np.array_equal(generated_seeds, stored_seeds) else None,
        "rng_version": rng_version,
    }


def _recover_r_options(forest: Any, has_missing_values: bool) -> dict[str, Any]:
    """Return the arguments of `rfsrc` that shaped the trees and that the estimator has no parameter for."""
    options: dict[str, Any] = {"na.action": "na.impute"} if has_missing_values else {}
    if has_missing_values and (iteration_count := int(_read_numbers(forest, "nimpute").sum())) > 1:
        options["nimpute"] = iteration_count
    if (bootstrap := _read_strings(forest, "bootstrap")[0]) != "by.root":
        options["bootstrap"] = bootstrap
    for name in ("xvar.wt", "split.wt"):
        if len(set(weights := _read_numbers(forest, name).tolist())) > 1:
            options[name] = weights
    return options


def _read_numbers(forest: Any, name: str) -> np.ndarray:
    return call_r_numeric("get_numeric_setting", forest, name, **SCRIPT)


def _read_strings(forest: Any, name: str) -> list[str]:
    return call_r_character("get_string_setting", forest, name, **SCRIPT)
