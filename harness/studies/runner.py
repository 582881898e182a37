"""Scheduling of a study's configurations as tasks, and collection of their scores."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from harness.exceptions import InputError
from harness.forest.engines.r_status import require_r
from harness.metrics.registry import DEFAULT_METRIC_NAMES
from harness.model_selection.problem import Problem
from harness.models.fingerprint import compute_fingerprint
from harness.models.schema import Configuration, HyperparameterSchema
from harness.runs.initialization import (
    RunOptions,
    describe_dataset,
    get_default_scoring_settings,
    open_run,
    skip_warm_up,
)
from harness.runs.manifest import Location
from harness.runs.run import Run
from harness.runs.tasks import Task
from harness.search.space import SearchSpace
from harness.search.warm_up import make_warm_up
from harness.studies import user_code
from harness.studies.provenance import map_paths
from harness.studies.score_columns import ScoreColumns
from harness.studies.study import Study
from harness.studies.tasks import StudyContext, Trial, score_trials
from harness.utils.pickling import Pickled

# Target rows times trees per task: a second or two of work, which is the most that an interruption loses.
TASK_SIZE = {"fast": 15_000_000, "rfsrc": 400_000}
# Above this count, tasks get larger instead, to bound the number of stored files.
MAX_TASKS_PER_DATASET = 4000


@dataclass(frozen=True)
class StudyRunner:
    """An open study: its problems by data set name, its engine, and the run that computes its scores."""

    study: Study
    problems: dict[str, Problem]
    engine: str
    run: Run
    relative_task_size: float = 1  # multiplies TASK_SIZE

    @cached_property
    def columns(self) -> ScoreColumns:
        """The schema of the score tables."""
        return self.study.columns

    @property
    def metric_directions(self) -> dict[str, int]:
        """The direction of each metric: 1 if higher is better, -1 if lower is."""
        return get_metric_directions(self.problems)

    @property
    def metrics(self) -> list[str]:
        """The names of the score columns."""
        return list(self.metric_directions)

    @property
    def defaults(self) -> dict[str, Configuration]:
        """The default configuration, by data set."""
        return {
            name: self.study.get_default_configuration(name, *problem.shape)
            for name, problem in self.problems.items()
        }

    @property
    def spaces(self) -> dict[str, SearchSpace]:
        """The search space, by data set."""
        return {name: self.study.build_space(name, *problem.shape) for name, problem in self.problems.items()}

    def average_repeats(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Average each configuration's metrics over its repeats."""
        return self.columns.average_repeats(scores, [name for name in self.metrics if name in scores])

    def build_trial(
        self, configuration: Configuration, fold_seed: int, max_tree_count: int | None = None
    ) -> Trial:
        """Return the trial of a configuration, at its full size unless that exceeds `max_tree_count`."""
        tree_count = self._schema.count_trees(configuration)
        return Trial(configuration, min(tree_count, max_tree_count or tree_count), fold_seed)

    @cached_property
    def _schema(self) -> HyperparameterSchema:
        return self.study.learner_schema

    def score_configurations(
        self,
        stage: str,
        configurations: Mapping[str, Iterable[Configuration]],
        max_tree_count: int | None = None,
        role: str = "grid",
    ) -> pd.DataFrame:
        """Score configurations on the folds that the study's protocol assigns to them.

        Parameters
        ----------
        stage : str
            The progress label.
        configurations : mapping of str to iterable of Configuration
            The configurations to score, by data set.
        max_tree_count : int, optional
            An upper limit on each forest's size.
        role : str, default "grid"
            The value stored in the `role` column.

        Returns
        -------
        DataFrame
            One row per configuration and repeat.
        """
        trials = {
            dataset: [
                self.build_trial(configuration, seed, max_tree_count)
                for configuration in requested
                for seed in self.study.get_fold_seeds(dataset, configuration)
            ]
            for dataset, requested in configurations.items()
        }
        return self.score_trials(stage, trials, role, self.engine)

    def score_trials(
        self, stage: str, trials: Mapping[str, list[Trial]], role: str, engine: str
    ) -> pd.DataFrame:
        """Score each data set's `trials` on `engine`, with one row per trial. See `score_configurations`."""
        tasks = [task for name in trials for task in self._batch_trials(name, trials[name], role, engine)]
        return self.columns.cast_columns(
            self.run.compute_tasks(stage, "scores", tasks, split=_split_into_single_trials)
        )

    def _batch_trials(self, dataset: str, trials: list[Trial], role: str, engine: str) -> Iterator[Task]:
        problem = self.problems[dataset]
        # Another learner's cost is unknown, so each of its trials is a task.
        costs = [
            trial.tree_count * problem.fold_count * len(problem.data) or TASK_SIZE[engine] for trial in trials
        ]
        target_cost = max(self.relative_task_size * TASK_SIZE[engine], sum(costs) // MAX_TASKS_PER_DATASET)
        start = batch_cost = 0
        for end, trial_cost in enumerate(costs, 1):
            batch_cost += trial_cost
            if batch_cost >= target_cost or end == len(trials):
                yield Task(score_trials, (dataset, role, engine, tuple(trials[start:end])), batch_cost)
                start, batch_cost = end, 0


def _split_into_single_trials(task: Task) -> list[Task]:
    *shared_arguments, trials = task.arguments
    return [Task(task.function, (*shared_arguments, (trial,)), task.cost / len(trials)) for trial in trials]


def get_metric_directions(problems: Mapping[str, Problem]) -> dict[str, int]:
    """Return the direction of every score column, including the cause-specific ones."""
    return {
        name: direction
        for problem in problems.values()
        for name, direction in problem.metric_directions.items()
    }


def build_run_settings(study: Study, problems: Mapping[str, Problem], engine: str) -> dict[str, Any]:
    """Return every setting that determines a study's scores, as the manifest stores it."""
    data_metadata = {name: describe_dataset(problem.data) for name, problem in problems.items()}
    settings = {"study": map_paths(study.model_dump(), Location), "engine": engine, "data": data_metadata}
    if study.scoring.convention == "horizon":
        settings |= get_default_scoring_settings(get_metric_directions(problems))
    if tuple(get_metric_directions(problems)) != DEFAULT_METRIC_NAMES:
        settings["signs"] = get_metric_directions(problems)
    functions = [metric["function"] for metric in study.scoring.metric_list if isinstance(metric, Mapping)]
    resolved = map(user_code.load_reference, [study.learner, *functions])
    if user_objects := [value for value in resolved if not isinstance(value, str)]:
        settings["own_code"] = compute_fingerprint(user_objects)
    return settings


@contextmanager
def open_study(command: str, study: Study, options: RunOptions) -> Iterator[StudyRunner]:
    """Load a study's data, and create or resume its run directory.

    Parameters
    ----------
    command : str
        The command's name, for the manifest.
    study : Study
    options : RunOptions

    Yields
    ------
    StudyRunner

    Raises
    ------
    InputError
        If the study does not fit its data or the engine, or the directory holds a different run.
    """
    if not study.learner_schema.has_r_reference and options.engine != "fast":
        raise InputError(
            f"--engine {options.engine} applies only to the forest, but the learner is {study.learner_name}. "
            "Omit --engine."
        )
    if study.software.ranger or study.r_options:
        require_r(ranger=study.software.ranger)
    if study.r_options:
        options = replace(options, engine="rfsrc")
    if options.engine == "rfsrc":
        require_r(rng_versions=study.list_declared_values("rng_version"))
    problems = study.build_problems(options.data_dir)
    study.validate_problems(problems)
    settings = build_run_settings(study, problems, options.engine)
    first_dataset, problem = next(iter(problems.items()))
    warm_up = skip_warm_up
    if study.learner_schema.is_tree_ensemble:
        searched_split_rules = (
            ()
            if study.search == "none"
            else study.build_space(first_dataset, *problem.shape).values["splitrule"]
        )
        warm_up = make_warm_up(
            [study.get_default_configuration(first_dataset, *problem.shape).splitrule, *searched_split_rules],
            problem.data,
        )
    context = StudyContext(problems, Pickled(study.model), study.columns)
    with open_run(
        command, study.name, settings, context, study.software, options, study.input_files, warm_up
    ) as run:
        yield StudyRunner(study, problems, options.engine, run)
