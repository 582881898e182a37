"""The data and the learners of `harness compare`."""

from pathlib import Path

import numpy as np

from harness.datasets import cmapss
from harness.datasets.loading import load_fleet
from harness.exceptions import InputError
from harness.features.samples import assign_column_roles, build_episode_samples, describe_input, has_factors
from harness.fleet.schema import TableSchema
from harness.forest.engines.r_status import get_r_status, get_ranger_error
from harness.forest.hyperparameters import (
    Hyperparameters,
    resolve_count,
)
from harness.forest.parameter_mapping import build_ranger_arguments, build_sksurv_arguments
from harness.io.reading import Source
from harness.model_selection.problem import EvaluationConfig, Problem, build_valid_problem
from harness.models.adapters.ranger import RangerLearner
from harness.models.adapters.scikit_survival import ScikitSurvivalLearner
from harness.models.cause_specific import CauseSpecificLearner
from harness.models.forest import ForestLearner
from harness.studies.study import Study
from harness.survival.dataset import AnyDataset
from harness.survival.learner import Learner
from harness.utils.paths import get_resource_path

FOLD_COUNT = 5
# Above this, R is slow and scikit-survival, which stores two curves over all times per node, is too large.
MAX_ROW_COUNT = 20_000
MAX_PEER_BYTES = 4 * 2**30


def load_comparison_problem(
    source: Source, columns: TableSchema, weight_columns: list[str], data_dir: Path | str | None
) -> tuple[str, Problem, list[str]]:
    """Load a C-MAPSS subset or a table.

    Returns
    -------
    name : str
    problem : Problem
    notes : list of str
        A description of the data.

    Raises
    ------
    InputError
        If the data is invalid or has more than `MAX_ROW_COUNT` rows.
    """
    columns.reject_sampling_options("`compare`")
    dataset: AnyDataset
    if isinstance(source, str) and source.upper() in cmapss.SUBSETS:
        name = source.upper()
        columns.validate_allowed_options(["drop", "landmark"], name)
        dataset_config = Study.from_file(get_resource_path("configs/table3.toml")).data[name]
        dataset, notes = dataset_config.merge_options(columns.specified_options).load_dataset(
            data_dir, weight_columns
        )
    else:
        fleet = load_fleet(source, columns.keep_columns(weight_columns))
        name = fleet.name
        dataset = samples = assign_column_roles(build_episode_samples(fleet), weight_columns)
        notes = describe_input(fleet, samples)
    if len(dataset) > MAX_ROW_COUNT:
        raise InputError(
            f"{name} has {len(dataset):,} units; compare takes up to {MAX_ROW_COUNT:,}. Pass a sample."
        )
    summary = (
        f"{name}: {len(dataset):,} rows, {dataset.event.sum():,} failures, {dataset.feature_count} features."
    )
    return name, build_valid_problem(name, dataset, EvaluationConfig(FOLD_COUNT)), [*notes, summary]


def build_comparison_learners(
    hyperparameters: Hyperparameters, problem: Problem, training_row_count: int, notes: list[str]
) -> dict[str, Learner]:
    """Return the installed learners that support the data and `hyperparameters`, by name.

    The reason for each omission or adaptation is appended to `notes`.
    """
    data = problem.data
    matched_hyperparameters = hyperparameters._replace(nsplit=0, case_wt=None)
    sksurv_settings = build_sksurv_arguments(hyperparameters, data.feature_count, training_row_count)
    matched_sksurv_settings = sksurv_settings | {"bootstrap": False, "max_samples": None}
    learners = {
        "rfsrc": ForestLearner(hyperparameters, "rfsrc"),
        "fast": ForestLearner(hyperparameters, "fast"),
        "ranger": CauseSpecificLearner(
            RangerLearner(build_ranger_arguments(hyperparameters, data.feature_count, training_row_count))
        ),
        "sksurv": CauseSpecificLearner(ScikitSurvivalLearner("RandomSurvivalForest", sksurv_settings)),
        "rfsrc, matched": ForestLearner(matched_hyperparameters, "rfsrc", r_options={"bootstrap": "none"}),
        "sksurv, matched": ScikitSurvivalLearner("RandomSurvivalForest", matched_sksurv_settings),
    }
    excluded = {"matched"} if data.causes.is_multiple or has_factors(data) else set()
    estimated_bytes = (
        hyperparameters.ntree
        * 3
        * len(data)
        // resolve_count(hyperparameters.nodesize, training_row_count)
        * 16
        * len(np.unique(data.time))
    )
    if unsupported := _find_unsupported_setting(hyperparameters, data):
        excluded |= {"ranger", "sksurv", "matched"}
        notes.append(f"ranger and scikit-survival were not run: they have no counterpart of {unsupported}.")
    elif estimated_bytes * len(data.causes.names) > MAX_PEER_BYTES:
        excluded |= {"ranger", "sksurv", "matched"}
        notes.append(
            f"ranger and scikit-survival were not run: they would need {estimated_bytes >> 30} GB or more. "
            "Lower --ntree."
        )
    else:
        if data.causes.is_multiple:
            notes.append(
                "ranger and scikit-survival support only one cause, so each has a forest for each cause's hazard."
            )
        if has_factors(data):
            notes.append(
                "ranger puts a factor's levels in order of survival, and scikit-survival gets 0/1 columns."
            )
    if r_unavailable_reason := get_r_status().find_error([hyperparameters.rng_version]):
        excluded |= {"rfsrc", "ranger", "matched"}
        notes.append(f"R was not run, and has not confirmed the fast engine. {r_unavailable_reason}")
    elif ranger_unavailable_reason := get_ranger_error():
        excluded.add("ranger")
        notes.append(ranger_unavailable_reason)
    return {name: learner for name, learner in learners.items() if not excluded & set(name.split(", "))}


def _find_unsupported_setting(hyperparameters: Hyperparameters, data: AnyDataset) -> str | None:
    """Return the name of a setting that ranger and scikit-survival lack, or None."""
    if data.follow_up_time is not data.time:
        return "entry ages"
    if hyperparameters.case_wt:
        return "R's case weights"
    return None if hyperparameters.splitrule in ("logrank", "logrankCR") else hyperparameters.splitrule
