"""What a study's workers compute. Each task returns rows of a stored table, as a dict of columns."""

import itertools
import json
from collections.abc import Mapping
from time import process_time
from typing import Any, NamedTuple

import numpy as np

from harness.forest.engines.registry import load_engine
from harness.model_selection.problem import Problem
from harness.models.candidate import Candidate
from harness.models.schema import Configuration
from harness.runs.tasks import task, to_columns
from harness.search.grid_search import ModelEvaluator
from harness.search.nested import evaluate_outer_fold
from harness.search.space import SearchSpace
from harness.studies.score_columns import ScoreColumns
from harness.survival.learner import FitFailedError, Learner
from harness.utils.pickling import Pickled
from harness.utils.seeds import derive_seed


class StudyContext(NamedTuple):
    """What every task of a study receives."""

    problems: Mapping[str, Problem]
    model: Pickled[Candidate]
    columns: ScoreColumns

    def build_evaluator(self, dataset: str, engine: str) -> ModelEvaluator:
        """Return the study's model on one of its datasets."""
        return ModelEvaluator(self.model.value, self.problems[dataset], engine)


class Trial(NamedTuple):
    """One configuration on one draw of the folds."""

    configuration: Configuration
    tree_count: int  # below `ntree` in a race's early rounds, and 0 for a model without trees
    fold_seed: int


@task("study.trials", version=1)
def score_trials(
    context: StudyContext, dataset: str, role: str, engine: str, trials: tuple[Trial, ...]
) -> dict[str, Any]:
    """Fit each trial directly, and return its row of the table `scores`."""
    load_engine(engine)  # so that starting R is not timed
    evaluator, rows = context.build_evaluator(dataset, engine), []
    for configuration, tree_count, fold_seed in trials:
        started = process_time()
        truncated = evaluator.model.schema.resize(configuration, tree_count)
        scores = evaluator.score_splits(truncated, fold_seed)
        row: dict[str, Any] = {"dataset": dataset, "role": role, "kind": "direct", "engine": engine}
        row |= context.columns.encode_configuration(configuration) | {
            "trees": tree_count,
            "fold_seed": fold_seed,
        }
        if role in ("default", "outer"):
            row["split_scores"] = json.dumps(
                dict(zip(evaluator.problem.metrics, scores.T.tolist(), strict=True))
            )
        rows.append(row | evaluator.average_scores(scores) | {"seconds": process_time() - started})
    return to_columns(rows)


@task("study.sweep", version=1)
def score_sweep(
    context: StudyContext, dataset: str, role: str, engine: str, space: SearchSpace, fold_seed: int
) -> dict[str, Any]:
    """Sweep a forest's space, and return each configuration's row of the table `scores`."""
    evaluator = context.build_evaluator(dataset, engine)
    scores = evaluator.score_space(space, fold_seed)
    constants = {"dataset": dataset, "role": role, "kind": "swept", "engine": engine, "fold_seed": fold_seed}
    cells = (
        [context.columns.encode_value(name, value) for value in values]
        for name, values in space.values.items()
    )
    settings = dict(zip(space.values, zip(*itertools.product(*cells), strict=True), strict=True))
    return (
        {name: [value] * space.size for name, value in constants.items()}
        | settings
        | {"trees": settings["ntree"]}
        | dict(zip(evaluator.problem.metrics, scores.T, strict=True))
    )


@task("nested.outer_fold", version=1)
def score_outer_fold(
    context: StudyContext,
    dataset: str,
    engine: str,
    space: SearchSpace,
    default: Configuration,
    repeat_count: int,
    seed: int,
    fold_index: int,
) -> dict[str, Any]:
    """Search inside one outer fold, and return each metric's row of the table `nested`."""
    evaluator, winners = context.build_evaluator(dataset, engine), {}

    def search(inner: Problem) -> dict[str, Learner]:
        inner_evaluator = evaluator._replace(problem=inner)
        seeds = (derive_seed(seed, "inner", fold_index, repeat) for repeat in range(repeat_count))
        scores = np.mean([inner_evaluator.score_space(space, fold_seed) for fold_seed in seeds], axis=0)
        for (metric, sign), column in zip(inner.metric_directions.items(), scores.T, strict=True):
            best = int(np.nan_to_num(sign * column, nan=-np.inf).round(12).argmax())
            winners[metric] = space[best], column[best]
        selected = {"default": default} | {metric: winner for metric, (winner, _) in winners.items()}
        return {
            name: evaluator.build_learner(configuration, seed) for name, configuration in selected.items()
        }

    results = evaluate_outer_fold(evaluator.problem, evaluator.problem.split(seed)[fold_index], search)
    if len(results) <= len(winners):
        raise FitFailedError("the default or a winner could not be fitted on an outer fold")
    return to_columns(
        [
            {"dataset": dataset, "metric": metric, "fold_seed": seed, "fold": fold_index}
            | context.columns.encode_configuration(winner)
            | {
                "inner": inner_score,
                "default": results["default"].scores[metric],
                "tuned": results[metric].scores[metric],
            }
            for metric, (winner, inner_score) in winners.items()
        ]
    )
