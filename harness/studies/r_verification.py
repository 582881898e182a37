"""Verification of the fast engine's scores by recomputing them with randomForestSRC."""

import numpy as np
import pandas as pd

from harness.forest.engines.r_status import get_r_status
from harness.forest.hyperparameters import DEFAULT_RNG_VERSION
from harness.runs.tasks import Task
from harness.search.forest_sweep import list_growth_names
from harness.studies.runner import StudyRunner
from harness.studies.score_columns import select_full_size_scores
from harness.studies.study import Study
from harness.studies.tasks import Trial, score_sweep
from harness.utils.seeds import derive_seed, draw_indices

# The engines differ only in the order of floating-point summation.
AGREEMENT_TOLERANCE = 1e-9
# Per data set. R is slow on full-size forests, so most of the sample is drawn from all rows.
SAMPLE_SIZE = 8
FULL_FOREST_SAMPLE_SIZE = 2


def find_r_error(study: Study) -> str | None:
    """Return why the installed R cannot recompute the forests of `study`. None if it can, or for another learner."""
    if not study.learner_schema.has_r_reference:
        return None
    return get_r_status().find_error([DEFAULT_RNG_VERSION, *study.list_declared_values("rng_version")])


def sample_scores(scores: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Draw a seeded sample of each data set's rows of `scores`, including some full-size forests."""
    samples = []
    for dataset, rows in scores.groupby("dataset", sort=False):
        full_size_rows = select_full_size_scores(rows)
        populations = [(full_size_rows, FULL_FOREST_SAMPLE_SIZE)]
        if len(full_size_rows) < len(rows):
            populations.append((rows, SAMPLE_SIZE))
        for population, sample_size in populations:
            samples.append(
                population.iloc[
                    draw_indices(len(population), sample_size, derive_seed(seed, "audit", dataset))
                ]
            )
    return pd.concat(samples)


def refit_in_r(runner: StudyRunner, stage: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Recompute `rows` in R, on the same folds and seeds.

    Returns
    -------
    DataFrame
        The distinct `rows`, with R's scores as `r_<metric>`, the largest absolute `difference`, and `agrees`.
    """
    key_columns = runner.columns.key_columns
    rows = rows.drop_duplicates(key_columns)
    recompute = _run_sweeps_in_r if (rows["kind"] == "swept").all() else _run_trials_in_r
    r_scores = recompute(runner, stage, rows)
    merged = rows[[*key_columns, "why", *runner.metrics]].merge(
        r_scores.set_index(key_columns)[runner.metrics].add_prefix("r_").reset_index(), how="left"
    )
    # A cause's score is missing, on both sides, for a data set without that cause.
    fast_values, r_values = (
        merged[[prefix + name for name in runner.metrics]].to_numpy(float) for prefix in ("", "r_")
    )
    difference = np.where(np.isnan(fast_values) & np.isnan(r_values), 0, abs(fast_values - r_values)).max(
        axis=1
    )
    return merged.assign(difference=difference, agrees=difference <= AGREEMENT_TOLERANCE)


def _run_trials_in_r(runner: StudyRunner, stage: str, rows: pd.DataFrame) -> pd.DataFrame:
    trials: dict[str, list[Trial]] = {}
    for row in rows.to_dict("records"):
        trial = Trial(runner.columns.decode_configuration(row), int(row["trees"]), int(row["fold_seed"]))
        trials.setdefault(row["dataset"], []).append(trial)
    return runner.score_trials(stage, trials, "audit", "rfsrc")


def _run_sweeps_in_r(runner: StudyRunner, stage: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Grow in R the unpruned forests from which the sweep derived `rows`, and sweep them."""
    spaces = runner.spaces
    tasks = []
    growth_hyperparameters = list_growth_names(next(iter(spaces.values())))
    for row in rows.drop_duplicates(["dataset", *growth_hyperparameters, "fold_seed"]).to_dict("records"):
        subspace = spaces[row["dataset"]].fix_values(
            **{name: runner.columns.decode_value(name, row[name]) for name in growth_hyperparameters}
        )
        tasks.append(Task(score_sweep, (row["dataset"], "audit", "rfsrc", subspace, int(row["fold_seed"]))))
    return runner.columns.cast_columns(runner.run.compute_tasks(stage, "scores", tasks))
