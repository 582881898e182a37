"""How much of a forest's search fits in `tune`'s time budget."""

import math
from collections.abc import Mapping
from time import process_time
from typing import Any, NamedTuple

import numpy as np

from harness.forest.engines.registry import load_engine
from harness.forest.pruning import PruningGrid
from harness.model_selection.problem import Problem
from harness.models.ridge_cox import count_fitted_rows
from harness.runs.tasks import task, to_columns
from harness.search.forest_sweep import build_sweep_predictor, get_largest_forest, list_growth_names
from harness.search.selection import OUT_OF_BAG, TuningContext, derive_search_seed
from harness.search.space import SearchSpace

# A forest with the defaults gets this many seconds, and this many trees, whatever the budget.
MIN_SECONDS, MIN_TREE_COUNT = 10, 20
SAFETY_FACTOR = 1.1
# A sample is out of bag for a third of the trees, so fewer would bias selection towards the smoothest forests.
MIN_OUT_OF_BAG_TREES = 50
# Samples times causes times pairs of nodesize and nodedepth. Each holds a curve in memory.
MAX_OUT_OF_BAG_CURVES = 2_000_000
# The outer cross-validation is repeated, up to three times, until it has tested this many samples.
TARGET_TEST_COUNT = 4000


class CoreCounts(NamedTuple):
    """The cores of the workers, and the local ones, which grow the final forest even with a cluster."""

    workers: int
    local: int


class SearchBudget(NamedTuple):
    """The size of a search."""

    search_tree_count: int
    search_fold_count: int  # over all repeats, or OUT_OF_BAG
    outer_repeat_count: int
    final_tree_fraction: float  # of the space's ntree


# In descending order of cost. Large data needs fewer folds, since each is precise.
BUDGETS = [
    SearchBudget(100, 10, 3, 1),
    SearchBudget(100, 10, 2, 1),
    SearchBudget(100, 5, 2, 1),
    SearchBudget(100, 5, 1, 1),
    SearchBudget(60, 5, 1, 1),
    SearchBudget(60, 3, 1, 1),
    SearchBudget(50, 2, 1, 1),
    SearchBudget(75, 1, 1, 1),
    SearchBudget(60, 1, 1, 1),
    SearchBudget(50, 1, 1, 1),
    SearchBudget(40, 1, 1, 1),
    SearchBudget(30, 1, 1, 1),
    SearchBudget(30, 1, 1, 0.6),
    SearchBudget(25, 1, 1, 0.4),
    SearchBudget(15, 1, 1, 0.2),
    SearchBudget(8, 1, 1, 0.1),
    SearchBudget(4, 1, 1, 0.04),
]
# Where they are valid, these select as well as the first of BUDGETS, and replace all that cost more.
OUT_OF_BAG_BUDGETS = [
    SearchBudget(100, OUT_OF_BAG, 3, 1),
    SearchBudget(100, OUT_OF_BAG, 2, 1),
    SearchBudget(100, OUT_OF_BAG, 1, 1),
    SearchBudget(75, OUT_OF_BAG, 1, 1),
    SearchBudget(MIN_OUT_OF_BAG_TREES, OUT_OF_BAG, 1, 1),
]


def can_sweep_out_of_bag(space: SearchSpace, problem: Problem) -> bool:
    """Return whether out-of-bag scores can replace folds in a search of this space."""
    values, (_, cause_count) = space.values, problem.shape
    curve_count = len(problem.data) * cause_count * len(values["nodesize"]) * len(values["nodedepth"])
    # Other ways of sampling can leave few samples out of bag, and different ones for each configuration.
    has_default_sampling = not any(any(values.get(name, ())) for name in ("samptype", "sampsize", "case_wt"))
    return (
        problem.has_independent_samples
        and has_default_sampling
        and values["ntree"][0] >= MIN_OUT_OF_BAG_TREES
        and curve_count <= MAX_OUT_OF_BAG_CURVES
    )


def limit_outer_repeats(budget: SearchBudget, problem: Problem) -> SearchBudget:
    """Return the budget with no more outer repeats than data of this size needs."""
    repeat_count = math.ceil(TARGET_TEST_COUNT / len(problem.data))
    return budget._replace(outer_repeat_count=min(budget.outer_repeat_count, repeat_count))


def list_budgets(space: SearchSpace, problem: Problem) -> list[SearchBudget]:
    """Return the budgets for this data, from the full one downwards."""
    budgets = BUDGETS
    if can_sweep_out_of_bag(space, problem):
        budgets = OUT_OF_BAG_BUDGETS + [budget for budget in BUDGETS if budget.search_fold_count == 1]
    return [limit_outer_repeats(budget, problem) for budget in budgets]


@task("tune.speed", version=1)
def measure_speed(context: TuningContext, engine: str, space: SearchSpace, seed: int) -> dict[str, Any]:
    """Return CPU seconds on one fold: to encode it, grow a tree at each end of mtry, truncate a tree, and score."""
    problem, grower = context.problem, load_engine(engine)
    split = problem.split(derive_search_seed(seed, 0))[0]
    started = process_time()
    scorer = problem.scorer.prepare(split)
    predictor = build_sweep_predictor(problem, split, scorer.times)
    _ = predictor.data.ranked
    speed = {"encode": process_time() - started}
    tree_count = int(np.clip(100_000 // len(problem.data), 2, 40))
    largest, split_rules = (
        get_largest_forest(space, len(split.train)),
        space.partition_by(["nsplit", "splitrule"]),
    )
    for name, mtry in (("narrow_tree", min(space.values["mtry"])), ("wide_tree", max(space.values["mtry"]))):
        started = process_time()
        for nsplit, splitrule in split_rules:
            hyperparameters = largest._replace(
                ntree=tree_count, mtry=mtry, nsplit=nsplit, splitrule=splitrule
            )
            trees = grower.grow_tree_arrays(predictor.data, split.train, hyperparameters, split.seed)
        speed[name] = (process_time() - started) / (tree_count * len(split_rules))
    cuts = PruningGrid(trees, space.values["nodesize"], space.values["nodedepth"])
    # The first pass pays for fresh memory, and the second adds no tree, so it shows the fixed cost of a pass.
    timestamps = [process_time()]
    for predictions in predictor.predict_truncated(cuts, [1, 1, tree_count]):
        for prediction in predictions:
            scorer.score(prediction)
        timestamps.append(process_time())
    first_pass, empty_pass, last_pass = np.diff(timestamps)
    return to_columns(
        [speed | {"score": first_pass, "cut": max(0.0, last_pass - empty_pass) / (tree_count - 1)}]
    )


def count_final_trees(space: SearchSpace, budget: SearchBudget) -> int:
    """Return the size of the final forest."""
    return math.ceil(space.values["ntree"][0] * budget.final_tree_fraction)


def estimate_seconds(
    budget: SearchBudget,
    space: SearchSpace,
    speed: Mapping[str, float],
    problem: Problem,
    cores: CoreCounts,
    is_blended: bool = False,
) -> float:
    """Estimate the wall time of the search, the final fit and the outer folds, from `measure_speed`'s result.

    With `is_blended`, each fit also weighs the forest against ridge Cox.
    """
    mtry, row_count, feature_count = space.values["mtry"], len(problem.data), problem.data.feature_count

    def estimate_tree_seconds(mtry_value: float) -> float:
        return float(
            np.interp(mtry_value, [mtry[0], mtry[-1] + 1e-9], [speed["narrow_tree"], speed["wide_tree"]])
        )

    # Speed was measured on a fold. Out of bag, all samples are grown on and scored, and a third pass each tree.
    growth, truncation, scoring = (1.3, 1.5, 3) if budget.search_fold_count == OUT_OF_BAG else (1, 1, 1)
    sweep_seconds = speed["encode"] + sum(
        scoring * speed["score"]
        + budget.search_tree_count * (growth * estimate_tree_seconds(key[0]) + truncation * speed["cut"])
        for key in space.partition_by(list_growth_names(space))
    )
    sweep_count, tree_count = max(1, budget.search_fold_count), count_final_trees(space, budget)
    # The winner is not known yet, so allow for the slowest. The other two terms are rough estimates.
    forest_seconds = tree_count * (
        estimate_tree_seconds(mtry[-1]) + estimate_tree_seconds(feature_count**0.5)
    )
    cox_seconds = row_count * (1e-4 + 2e-8 * min(feature_count, 200) ** 2)
    importance_seconds = tree_count * min(row_count * feature_count, 250_000) * 2e-8
    # Cox is fitted on each fold and cause. Without out-of-bag predictions, the folds need one more forest in all.
    held_out_seconds = speed["cut"] if problem.data.group is None else estimate_tree_seconds(mtry[-1])
    cox_row_count = min(row_count, count_fitted_rows(problem.data))
    ridge_cox_seconds = (
        (problem.fold_count + 1) * problem.shape[1] * (0.003 + cox_row_count * (2e-6 + 1e-7 * feature_count))
    )
    blend_seconds = is_blended * (tree_count * held_out_seconds + ridge_cox_seconds)
    outer_fold_seconds = (
        0.8 * sweep_count * sweep_seconds + forest_seconds + cox_seconds + importance_seconds + blend_seconds
    )
    return SAFETY_FACTOR * (
        math.ceil(sweep_count / cores.workers) * sweep_seconds
        + 1.3 * tree_count * estimate_tree_seconds(mtry[-1]) / cores.local
        + blend_seconds
        + math.ceil(problem.fold_count * budget.outer_repeat_count / cores.workers) * outer_fold_seconds
    )


def select_budget(
    space: SearchSpace,
    speed: Mapping[str, float],
    problem: Problem,
    cores: CoreCounts,
    available_seconds: float,
    is_blended: bool = False,
) -> tuple[SearchBudget, float] | None:
    """Return the largest budget that fits in `available_seconds` with its estimated time, or None."""
    for budget in list_budgets(space, problem):
        if (
            seconds := estimate_seconds(budget, space, speed, problem, cores, is_blended)
        ) <= available_seconds:
            return budget, seconds
    return None


def count_affordable_trees(
    space: SearchSpace, speed: Mapping[str, float], cores: CoreCounts, available_seconds: float
) -> int:
    """Return the size of a forest with the defaults, for when no search fits."""
    tree_count = (
        max(available_seconds, MIN_SECONDS) * cores.local / max(SAFETY_FACTOR * speed["wide_tree"], 1e-9)
    )
    return min(space.values["ntree"][0], max(MIN_TREE_COUNT, int(tree_count)))
