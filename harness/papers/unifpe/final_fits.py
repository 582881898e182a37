"""The fits that are scored on the UniFPE authors' test samples: one for each model and seed."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import pandas as pd

from harness.exceptions import InputError
from harness.model_selection.holdout import Holdout
from harness.models.candidate import Candidate
from harness.papers.unifpe.leak import add_entity_standardization
from harness.papers.unifpe.models import DETERMINISTIC_MODELS, WINDOW_NETWORKS
from harness.papers.unifpe.splits import PaperSplit
from harness.report.benchmark_result import (
    BenchmarkResult,
    build_score_table,
    describe_failure,
    describe_split,
)
from harness.runs.initialization import RunOptions, open_run
from harness.runs.run import MAX_BUDGET_SECONDS
from harness.runs.tasks import Task, task, to_columns
from harness.search.bayesian import TRAINING_TIME_FRACTION, run_model_searches
from harness.search.benchmark_run import (
    collect_requirements,
    open_benchmark_run,
    partition_by_availability,
    pickle_models,
)
from harness.search.benchmark_step import BenchmarkContext, fit_and_validate, score_test_set
from harness.utils.pickling import Pickled

LEAK_FAMILY = "series (leak)"
STEP_COLUMNS = ["model", "settings", "loss", "fit_seconds", "epochs_done"]


class FitPlan(NamedTuple):
    """How much to compute for each model. The fields are `reproduce_unifpe`'s arguments of the same names."""

    seed: int = 1
    seeds: int = 1
    steps: int = 1
    budget: float | None = None


class _FitContext(NamedTuple):
    holdouts: Mapping[str, Holdout]
    final_indices: Mapping[str, Any]
    models: Mapping[str, Pickled[Candidate]]


@task("unifpe.final_fit", version=1)
def score_final_fit(
    context: _FitContext, name: str, settings: dict[str, Any], seed: int, seconds: float, _fingerprint: str
) -> dict[str, Any]:
    """Fit the model `name` on the authors' final-fit samples, and score it on their test samples."""
    model = context.models[name].value
    holdout, train_indices = context.holdouts[model.kind], context.final_indices[model.kind]
    benchmark_context = BenchmarkContext(holdout, {}, seed, paper=True)
    result, row = fit_and_validate(benchmark_context, model, settings, seconds, train_indices)
    if len(train_indices) > len(holdout.train):
        row["loss"] = math.nan  # the validation samples were fitted
    return to_columns([row | score_test_set(benchmark_context, model.kind, result)])


def run_final_fits(
    split: PaperSplit,
    candidates: Sequence[Candidate],
    skipped: Mapping[str, str],
    plan: FitPlan,
    options: RunOptions,
) -> tuple[BenchmarkResult, pd.DataFrame]:
    """Fit and score `candidates`, and write their report.

    Parameters
    ----------
    split : PaperSplit
    candidates : sequence of Candidate
        The models, which start at the authors' settings. Each window network is also fitted with the leak.
    skipped : mapping of str to str
        The reason why each other model is not run, for the report.
    plan : FitPlan
    options : RunOptions
        Its `out` is the directory under which each data set's runs are stored.

    Returns
    -------
    ranking : BenchmarkResult
        Each model's fit with the first seed.
    fits : DataFrame
        The scores of every `model` and `seed`.

    Raises
    ------
    InputError
        If the budget ends before any fit does.
    """
    deadline = monotonic() + (plan.budget or MAX_BUDGET_SECONDS)
    models, not_run = partition_by_availability(candidates)
    if plan.steps > 1:
        models = _tune_models(split, models, plan, deadline, options)
    models += [
        replace(add_entity_standardization(model), family=LEAK_FAMILY)
        for model in models
        if model.name in WINDOW_NETWORKS
    ]
    # By seed first, so that a budget that ends early leaves most models a fit.
    fits = [
        (model, seed)
        for seed in range(plan.seed, plan.seed + plan.seeds)
        for model in models
        if seed == plan.seed or model.name not in DETERMINISTIC_MODELS
    ]
    holdouts = split.holdouts
    context = _FitContext(
        holdouts, {kind: split.get_final_indices(kind) for kind in holdouts}, pickle_models(models)
    )
    settings = {"data": {kind: [part.compute_digest() for part in holdouts[kind].parts] for kind in holdouts}}
    run_options = _select_subdirectory(options, split, "final")
    with open_run("unifpe", "unifpe", settings, context, collect_requirements(models), run_options) as run:
        seconds = TRAINING_TIME_FRACTION * (plan.budget or math.inf) * min(run.executor.jobs / len(fits), 1)
        tasks = [_build_task(model, seed, seconds) for model, seed in fits]
        results = run.attempt_tasks(f"Fitting on {split.fleet.name}", "fits", tasks, deadline)
        rows, errors = [], defaultdict(list)
        for (model, seed), result in zip(fits, results, strict=True):
            if isinstance(result, Exception):
                errors[model.name].append(str(result).partition("\n")[0])
            elif result is not None:
                description = {"model": model.name, "family": model.family, "seed": seed, "steps": plan.steps}
                rows.append(description | {"settings": dict(model.start)} | result.to_pylist()[0])
        if not rows:
            raise InputError(f"No model finished within the budget of {plan.budget:g} s. Increase --budget.")
        first_rows: dict[str, dict[str, Any]] = {}
        for row in rows:
            first_rows.setdefault(row["model"], row)
        not_run |= {
            model.name: describe_failure(model, errors[model.name])
            for model in models
            if model.name not in first_rows
        }
        notes = [
            *split.fleet.describe_data(),
            *(
                f"The authors' split for {kind} models: {describe_split(holdouts[kind])}."
                for kind in holdouts
            ),
        ]
        table = build_score_table(rows)
        ranking = BenchmarkResult.from_rows(
            split.fleet, first_rows, table[STEP_COLUMNS], not_run | dict(skipped), notes, run.store.directory
        )
        ranking.write_report(run.store.outputs)
    return ranking, table


def _build_task(model: Candidate, seed: int, seconds: float) -> Task:
    timeout = seconds if "seconds" in model.extras else math.inf
    return Task(score_final_fit, (model.name, dict(model.start), seed, timeout, model.fingerprint))


def _select_subdirectory(options: RunOptions, split: PaperSplit, stage: str) -> RunOptions:
    return replace(options, out=Path(options.out or ".", f"{split.fleet.name.lower()}-{stage}"))


def _tune_models(
    split: PaperSplit, models: Sequence[Candidate], plan: FitPlan, deadline: float, options: RunOptions
) -> list[Candidate]:
    """Return `models`, each starting at the best settings of a search on the validation samples."""
    # The searches get half of a budget, so that the final fits can finish.
    budget = (plan.budget or MAX_BUDGET_SECONDS) / 2
    best_settings: dict[str, dict[str, Any]] = {}
    for kind, holdout in split.holdouts.items():
        candidates = [model for model in models if model.kind == kind]
        context = BenchmarkContext(holdout, pickle_models(candidates), plan.seed, paper=True)
        search_options = _select_subdirectory(options, split, f"search-{kind}")
        with open_benchmark_run(split.fleet, context, candidates, search_options) as run:
            searches = run_model_searches(run, context, candidates, plan.steps, budget, deadline - budget)
        best_settings |= {
            search.candidate.name: search.best["settings"] for search in searches if search.best
        }
    return [replace(model, start={**model.start, **best_settings.get(model.name, {})}) for model in models]
