"""Bayesian optimization of several models with Optuna, in rounds of one trial per model."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import optuna
import pyarrow as pa

from harness.models.candidate import Candidate
from harness.runs.run import Run
from harness.runs.tasks import Task
from harness.search.benchmark_step import BenchmarkContext, score_step
from harness.utils.seeds import derive_seed

RANDOM_TRIAL_COUNT = 5
# After this many failures and no success, a model's search stops.
MAX_INITIAL_FAILURES = 2
# The fraction of a trial's time allocation that is for training. The rest is for scoring.
TRAINING_TIME_FRACTION = 0.8


def _build_distribution(values: Any) -> Any:
    if isinstance(values, list):
        return optuna.distributions.CategoricalDistribution(values)
    is_integer = isinstance(values[0], int) and isinstance(values[1], int)
    distribution_type = (
        optuna.distributions.IntDistribution if is_integer else optuna.distributions.FloatDistribution
    )
    return distribution_type(values[0], values[1], log="log" in values)


@dataclass
class ModelSearch:
    """One model's search. The sampler is seeded, so a resumed run proposes the stored trials again."""

    candidate: Candidate
    fingerprint: str
    study: optuna.Study
    trials: list[dict[str, Any]] = field(default_factory=list)  # settings and loss
    best: dict[str, Any] | None = None  # the row of the best step
    errors: list[str] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        """Whether the space is exhausted, or the model has failed repeatedly without any success."""
        value_counts = [
            len(values) if isinstance(values, list) else math.inf for values in self.candidate.space.values()
        ]
        return len(self.trials) >= math.prod(value_counts) or (
            self.best is None and len(self.errors) >= MAX_INITIAL_FAILURES
        )

    def ask(self) -> optuna.Trial:
        """Propose the next trial."""
        return self.study.ask(
            {name: _build_distribution(values) for name, values in self.candidate.space.items()}
        )

    def tell(self, trial: optuna.Trial, result: Any) -> None:
        """Record a trial's `result`: a one-row Arrow table, an exception, or None if it timed out."""
        if isinstance(result, Exception):
            self.errors.append(str(result).splitlines()[0][:300])
            self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
        elif result is not None:
            row = result.to_pylist()[0] | {"settings": trial.params}
            self.study.tell(trial, row["loss"])
            self.trials.append(
                {name: row[name] for name in ("settings", "loss", "fit_seconds", "epochs_done")}
            )
            self.best = row if "mae" in row else self.best


def _create_search(candidate: Candidate, seed: int) -> ModelSearch:
    seed = derive_seed(seed, candidate.name)
    is_categorical = candidate.space and all(isinstance(values, list) for values in candidate.space.values())
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIAL_COUNT, seed=seed)
    )
    if is_categorical:
        for values in itertools.product(*candidate.space.values()):
            study.enqueue_trial(dict(zip(candidate.space, values, strict=True)))
    elif candidate.start:
        study.enqueue_trial(dict(candidate.start))
    return ModelSearch(candidate, candidate.fingerprint, study)


def run_model_searches(
    run: Run,
    context: BenchmarkContext,
    candidates: Sequence[Candidate],
    steps: int,
    budget: float,
    deadline: float,
) -> list[ModelSearch]:
    """Tune every candidate.

    Parameters
    ----------
    run : Run
    context : BenchmarkContext
        The data and the seed that the run's workers hold.
    candidates : sequence of Candidate
    steps : int
        The maximum number of trials per model.
    budget : float
        The total time in seconds, from which each fit's training time limit is derived.
    deadline : float
        The `time.monotonic` value at which unfinished trials are cancelled.

    Returns
    -------
    list of Search
        In the order of `candidates`.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    searches = [_create_search(candidate, context.seed) for candidate in candidates]
    non_baseline_count = sum(candidate.family != "baseline" for candidate in candidates)
    allocated_seconds = (
        TRAINING_TIME_FRACTION
        * budget
        * min(run.executor.jobs, max(non_baseline_count, 1))
        / (steps * max(non_baseline_count, 1))
    )
    seconds = _update_training_time_limit(run, allocated_seconds)
    for step in range(1, steps + 1):
        pending_trials = [(search, search.ask()) for search in searches if not search.is_finished]
        if not pending_trials or (step > 1 and monotonic() > deadline):
            break
        tasks = [_build_task(search, trial.params, seconds) for search, trial in pending_trials]
        results = run.attempt_tasks(f"Step {step} of {steps}", "steps", tasks, deadline)
        for (search, trial), result in zip(pending_trials, results, strict=True):
            search.tell(trial, result)
    return searches


def _update_training_time_limit(run: Run, allocated_seconds: float) -> float:
    """Store and return the training time limit, which never decreases within a run.

    Otherwise adding steps or models would refit every network with less time.
    """
    stored = run.store.load_part("plan", "training")
    seconds = allocated_seconds if stored is None else max(allocated_seconds, stored["seconds"][0].as_py())
    run.store.save_part("plan", "training", pa.table({"seconds": [seconds]}))
    return seconds


def _build_task(search: ModelSearch, settings: dict[str, Any], seconds: float) -> Task:
    time_limit = seconds if "seconds" in search.candidate.extras else math.inf
    best_loss = search.best["loss"] if search.best else math.inf
    return Task(score_step, (search.candidate.name, settings, time_limit, best_loss, search.fingerprint))
