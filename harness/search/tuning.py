"""Tuning a model on one row for each life: the search, the final fit, and nested cross-validation."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.features.training_schema import TrainingSchema
from harness.fleet.fleet import Fleet
from harness.model_selection.problem import Problem
from harness.models.persistence import Model
from harness.models.schema import Configuration
from harness.runs.run import Run
from harness.runs.tasks import Task
from harness.search.nested import derive_outer_seeds
from harness.search.selection import TuningContext, search_fold, search_out_of_bag, select_configuration
from harness.search.tuners import SearchPlan, SkippedSearch, Tuner, TuningRequest, count_local_threads
from harness.survival.dataset import RawDataset


class SearchOutcome(NamedTuple):
    """A finished search, and the outer folds that the budget allowed."""

    problem: Problem
    plan: SearchPlan
    scores: np.ndarray  # (*space.shape, n_metrics): the mean over the search's folds
    outer_scores: pd.DataFrame  # the rows of `assess_outer_fold`


class TuningOutcome(NamedTuple):
    """The model to save, the tables to save beside it, and its search or the reason that there was none."""

    model: Model
    tables: dict[str, pd.DataFrame]
    search: SearchOutcome | None
    skip_reason: str = ""


def run_tuning(
    run: Run,
    tuner: Tuner,
    fleet: Fleet,
    data: RawDataset,
    context: TuningContext | None,
    request: TuningRequest,
) -> TuningOutcome:
    """Select a configuration, fit it on all samples, and estimate the gain from selecting it.

    Parameters
    ----------
    run : Run
        Open, with `context` as what its tasks receive.
    tuner : Tuner
    fleet : Fleet
    data : SurvivalDataset
        The fleet's samples.
    context : TuningContext or None
        None if the data has no feature, or too few failures to compare models.
    request : TuningRequest

    Returns
    -------
    TuningOutcome
    """

    def refit(configuration: Configuration | None, skip_reason: str = "") -> TuningOutcome:
        problem = None if skip_reason or context is None else context.problem.select_metric(request.metric)
        fitted, encoding, tables, name = tuner.refit(
            fleet, configuration, request.seed, count_local_threads(run), problem
        )
        model = Model(
            fitted,
            encoding,
            TrainingSchema.from_fleet(fleet),
            configuration,
            seed=request.seed,
            lives=_count_effective_lives(fleet),
            earliest_time=0.0 if fleet.columns.landmark is not None else float(fleet.episodes.entry.min()),
            longest_time=float(data.time.max()),
            causes=fleet.all_causes,
            name=name,
        )
        return TuningOutcome(model, tables, None, skip_reason)

    if not data.feature_count:
        return refit(None, "there is no column to predict from.")
    if context is None:
        return refit(
            tuner.full_size_default,
            "too few units fail, at different times, to test one model against another.",
        )
    plan = tuner.plan_search(run, context, request)
    if isinstance(plan, SkippedSearch):
        return refit(*plan)
    scores = _search(run, plan, request.seed)
    if len(scores) < plan.config.fold_count:
        return refit(
            tuner.full_size_default, f"the search did not finish within the --budget of {request.budget:g} s."
        )
    outcome = refit(select_configuration(plan.config, scores, context))
    tasks = [
        Task(tuner.assess_outer_fold, (plan.config, fold_seed, fold_index, repeat == 0))
        for repeat, fold_seed in enumerate(derive_outer_seeds(request.seed, plan.outer_repeat_count))
        for fold_index in range(context.problem.fold_count)
    ]
    outer_scores = run.compute_tasks("Nested cross-validation", "outer", tasks, request.deadline)
    return outcome._replace(search=SearchOutcome(context.problem, plan, scores.mean(axis=0), outer_scores))


def _count_effective_lives(fleet: Fleet) -> int:
    """Return the number of lives or, if it is smaller, of unweighted ones that give as precise a failed fraction."""
    episodes = fleet.episodes
    if episodes.weight is None:
        return fleet.episode_count
    fractions = episodes.weight / (episodes.frequency @ episodes.weight)
    # Every residual is equal in size if all lives failed, which gives Kish's effective sample size.
    residuals = (
        1.0 if episodes.failed.all() else episodes.failed - episodes.frequency * fractions @ episodes.failed
    )
    terms = episodes.frequency * fractions * residuals**2
    return min(fleet.episode_count, round(terms.sum() / (terms @ fractions)))


def _search(run: Run, plan: SearchPlan, seed: int) -> np.ndarray:
    """Return scores of shape (n_folds, *space.shape, n_metrics), for the folds that finished by the plan's deadline."""
    config = plan.config
    if config.out_of_bag:
        tasks = [Task(search_out_of_bag, (config, seed))]
    else:
        tasks = [
            Task(search_fold, (config.engine, config.space, seed, index))
            for index in range(config.fold_count)
        ]
    rows = run.compute_tasks("Search", "search", tasks, plan.deadline)
    return np.array([np.reshape(scores, (*config.space.shape, -1)) for scores in rows.get("scores", ())])
