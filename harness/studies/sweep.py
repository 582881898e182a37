"""The sweep as a search strategy, and nested cross-validation of a search."""

import pandas as pd

from harness.runs.tasks import Task
from harness.search.forest_sweep import list_growth_names
from harness.search.nested import derive_outer_seeds
from harness.studies.runner import StudyRunner
from harness.studies.tasks import score_outer_fold, score_sweep


def run_sweep(runner: StudyRunner) -> pd.DataFrame:
    """Score every configuration by pruning one large forest per fold and set of growth hyperparameters."""
    tasks = [
        Task(
            score_sweep,
            (dataset, "grid", runner.engine, subspace, seed),
            len(runner.problems[dataset].data)
            * (2 + subspace[0].resolve_mtry(runner.problems[dataset].data.feature_count)),
        )
        for seed in runner.study.shared_fold_seeds
        for dataset, space in runner.spaces.items()
        for subspace in space.partition_by(list_growth_names(space)).values()
    ]
    return runner.columns.cast_columns(runner.run.compute_tasks("Sweep", "scores", tasks))


def run_nested_searches(runner: StudyRunner) -> pd.DataFrame:
    """Repeat the search inside each outer fold.

    Returns
    -------
    DataFrame
        One row per outer fold and metric: the selected configuration, its held-out score and the default's.
    """
    study = runner.study
    tasks = [
        Task(
            score_outer_fold,
            (
                dataset,
                runner.engine,
                space,
                runner.defaults[dataset],
                study.scoring.repeats,
                seed,
                fold_index,
            ),
            len(runner.problems[dataset].data),
        )
        for seed in derive_outer_seeds(study.seed, study.scoring.nested)
        for dataset, space in runner.spaces.items()
        for fold_index in range(runner.problems[dataset].fold_count)
    ]
    return runner.columns.cast_columns(runner.run.compute_tasks("Nested cross-validation", "nested", tasks))
