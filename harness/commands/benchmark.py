"""`harness benchmark`: tune RUL and survival models, and rank them on one test set."""

from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any

from harness.datasets.logs import load_log
from harness.exceptions import InputError
from harness.forest.hyperparameters import validate_integer
from harness.io.reading import Source
from harness.model_selection.holdout import split_by_machine
from harness.models.candidate import Candidate
from harness.models.registry import select_benchmark_models
from harness.report.benchmark_result import BenchmarkResult, describe_split
from harness.runs.initialization import RunOptions
from harness.runs.progress import Progress
from harness.runs.run import validate_budget
from harness.search.bayesian import run_model_searches
from harness.search.benchmark_run import (
    MAX_STEP_COUNT,
    open_benchmark_run,
    partition_by_availability,
    pickle_models,
)
from harness.search.benchmark_step import BenchmarkContext


def benchmark(
    data: Source,
    models: Sequence[str | Candidate] | None = None,
    steps: int = 20,
    budget: float = 3600,
    seed: int = 1,
    out: Path | str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    data_dir: Path | str | None = None,
    progress: Progress | None = None,
    with_age: bool = False,
    with_history: bool = False,
    **columns: Any,
) -> BenchmarkResult:
    """Tune remaining-useful-life (RUL) and survival models, and rank them on held-out machines.

    Parameters
    ----------
    data : str, Path or DataFrame
        "hnei", "azure", "scania", "FD001" to "FD004", or a log with several observations per episode.
    models : sequence of str or Candidate, optional
        Registered model names and custom models. Default: the registered models. Baselines are always added.
    steps : int, default 20
        The maximum number of Optuna trials per model.
    budget : float, default 3600
        The time limit of the searches, in seconds. Repeating the call resumes them.
    seed : int, default 1
        The seed of the split, the searches and the models.
    out : str or Path, optional
        The run directory. Default: one under runs/, named after the settings.
    jobs : int, optional
        The number of worker processes. Default: one per core.
    scheduler : str, optional
        A Dask scheduler's address. Default: compute on this machine.
    data_dir : str or Path, optional
        The directory of the public data sets.
    progress : Progress, optional
        The receiver of progress updates.
    with_age : bool, default False
        Whether to add the age to every model's features.
    with_history : bool, default False
        Whether to add the forecaster's history features and the age to every model's features.
    **columns
        The column options, as for `tune`: `layout`, `time`, `remaining`, `event`, `event_value`,
        `running_value`, `unit`, `machine`, `start`, `entry`, `count`, `as_of`, `time_unit`, `condition`,
        `drop`, `keep`, `categorical`, `missing_value`, `sheet`.

    Returns
    -------
    BenchmarkResult
        `models` has the test scores, best integrated Brier score first, `steps` every trial, and `not_run` the
        skipped models with reasons. The class documents the other fields.

    Raises
    ------
    InputError
        If the data or an argument is invalid, `out` holds a different run, or no model finishes within
        `budget`.
    SetupError
        If the workers or the scheduler fail.

    Examples
    --------
    >>> result = harness.benchmark("FD001", ["ElasticNet", "RSF"], steps=5)
    >>> result.models[["model", "ibs", "mae"]]
    """
    candidates = select_benchmark_models(models)
    fleet = load_log(data, data_dir, **columns)
    if with_age:
        fleet = fleet.replace_features(
            fleet.observations.features.assign(**{"age at the reading": fleet.observations.age})
        )
    split = split_by_machine(fleet, validate_integer("seed", seed, 1))
    options = RunOptions(out=out, jobs=jobs, scheduler=scheduler, progress=progress)
    validate_integer("steps", steps, 1, MAX_STEP_COUNT)
    validate_budget(budget)
    runnable, not_run = partition_by_availability(candidates)
    context = BenchmarkContext(split, pickle_models(runnable), seed, paper=False, with_history=with_history)
    if len(context.build_time_grid("rul")[0]) < 2:
        raise InputError(f"{fleet.name}: each unit needs several rows, to have a remaining life to predict.")
    with open_benchmark_run(fleet, context, runnable, options) as run:
        searches = run_model_searches(run, context, runnable, steps, budget, monotonic() + budget)
        if not any(search.best for search in searches):
            raise InputError(f"No model finished within the budget of {budget:g} s. Increase --budget.")
        notes = [
            *fleet.describe_data(),
            f"Split by machine: {describe_split(split)}.",
            f"Up to {steps} Optuna step(s) a model, in a budget of {budget:g} s; seed {seed}.",
        ]
        if with_history:
            notes.append("Each model also has the history features and the age.")
        if any(
            len(search.trials) + len(search.errors) < steps and not search.is_finished for search in searches
        ):
            notes.append("The budget ended some searches early. The same command resumes them.")
        result = BenchmarkResult.from_searches(fleet, searches, not_run, notes, run.store.directory)
        result.write_report(run.store.outputs)
    return result
