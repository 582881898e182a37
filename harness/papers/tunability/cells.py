"""Comparison of scores in selected cells of the study's grid with the distribution of the authors' scores."""

from typing import Any

import numpy as np
import pandas as pd

from harness.forest.hyperparameters import Hyperparameters
from harness.metrics.registry import DEFAULT_METRIC_NAMES
from harness.model_selection.confidence_intervals import compute_margin
from harness.runs.initialization import RunOptions
from harness.search.space import SearchSpace
from harness.studies.r_verification import AGREEMENT_TOLERANCE
from harness.studies.runner import StudyRunner, open_study
from harness.studies.study import Study
from harness.utils.paths import get_resource_path
from harness.utils.seeds import derive_seed

# The probability that a correct implementation fails in any cell.
FAMILY_WISE_ERROR_RATE = 0.001
SCORES_PER_CELL = 40
CELL_NAMES = ["splitrule", "nodesize", "mtry", "nodedepth"]
EXPLANATION = (
    "Mean scores on fresh folds in cells of the grid (splitrule/nodesize/mtry/nodedepth), by the fast "
    f"engine, against the authors'. Welch's test, "
    f"with a family-wise false-positive rate of {FAMILY_WISE_ERROR_RATE:.1%}."
)


def build_cell_space(
    space: SearchSpace, splitrule: str, nodesize: int, mtry: int, nodedepth: int
) -> SearchSpace:
    """Build a cell's space: the two smallest `ntree`, every `nsplit`, and the equivalent values of `nodedepth`.

    A depth limit of 25 or more does not bind, so all such limits are pooled.
    """
    depths = tuple(
        depth for depth in space.values["nodedepth"] if depth == nodedepth or depth > nodedepth >= 25
    )
    fixed_space = space.fix_values(splitrule=splitrule, nodesize=nodesize, mtry=mtry)
    return SearchSpace(fixed_space.values | {"ntree": space.values["ntree"][:2], "nodedepth": depths})


def check_cells(subsets: list[str], options: RunOptions) -> list[dict[str, Any]]:
    """Return one comparison row per cell, metric and C-MAPSS subset."""
    study = Study.from_file(get_resource_path("configs/table3.toml")).apply_overrides(subsets, search="none")
    with open_study("check", study, options) as runner:
        column_names = ("check", "dataset", "metric", "case", "expected", "found", "tolerance")
        return [dict(zip(column_names, comparison, strict=True)) for comparison in _compare_cells(runner)]


def _compare_cells(runner: StudyRunner) -> list[tuple[Any, ...]]:
    cells = pd.read_csv(get_resource_path("data/grid_cells.csv"), comment="#")
    cells = cells[cells["dataset"].isin(list(runner.problems))].sort_values(
        "dataset", kind="stable", ignore_index=True
    )
    configurations: dict[str, list[Hyperparameters]] = {}
    cell_indices = []
    for cell_index, cell in enumerate(cells.to_dict("records")):
        space = build_cell_space(runner.spaces[cell["dataset"]], *(cell[name] for name in CELL_NAMES))
        sample = space.sample_configurations(
            SCORES_PER_CELL, derive_seed(runner.study.seed, "cell", cell["dataset"])
        )
        configurations.setdefault(cell["dataset"], []).extend(sample)
        cell_indices += [cell_index] * len(sample)
    scores_by_cell = runner.score_configurations("Cells of the grid", configurations).groupby(cell_indices)
    cases = cells[CELL_NAMES].astype(str).agg("/".join, axis=1)
    comparisons = []
    for metric in DEFAULT_METRIC_NAMES:
        variances = (
            cells[f"{metric}_sd"] ** 2 / cells["count"],
            scores_by_cell[metric].var() / scores_by_cell.size(),
        )
        degrees_of_freedom = sum(variances) ** 2 / (
            variances[0] ** 2 / (cells["count"] - 1) + variances[1] ** 2 / (scores_by_cell.size() - 1)
        )
        margin = compute_margin(
            np.sqrt(sum(variances)),
            degrees_of_freedom,
            1 - FAMILY_WISE_ERROR_RATE / (len(cells) * len(DEFAULT_METRIC_NAMES)),
        )
        # Where no tree can split, every C-index is 0.5 and the variance is 0.
        columns = (
            cells["dataset"],
            cases,
            cells[f"{metric}_mean"],
            scores_by_cell[metric].mean(),
            margin.fillna(AGREEMENT_TOLERANCE),
        )
        comparisons += [("cell", dataset, metric, *values) for dataset, *values in zip(*columns, strict=True)]
    return comparisons
