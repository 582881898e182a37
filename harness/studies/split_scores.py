"""Scores on single splits, by which the runs of different learners are paired."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.model_selection.problem import Problem
from harness.runs.store import read_rows
from harness.search.nested import derive_outer_seeds
from harness.studies.runner import StudyRunner
from harness.studies.study import Study
from harness.survival.split import Split

TABLE, KEY = "splits", "all"
SPLIT_KEY_COLUMNS = ["dataset", "fold_seed", "fold"]
SCORE_COLUMNS = ["dataset", "metric", "configuration", "split", "fold_count", "score"]


def is_searched(study: Study) -> bool:
    """Return whether `study` has a search and a hyperparameter for it to vary."""
    return study.search != "none" and bool(study.hyperparameter_names)


def store_splits(runner: StudyRunner) -> None:
    """Store a digest of each shared and outer split. A nested study without a search also scores its outer splits.

    Parameters
    ----------
    runner : StudyRunner
        The open study.
    """
    study = runner.study
    outer_seeds = derive_outer_seeds(study.seed, study.scoring.nested)
    if outer_seeds and not is_searched(study):
        trials = {
            dataset: [runner.build_trial(default, seed) for seed in outer_seeds]
            for dataset, default in runner.defaults.items()
        }
        runner.score_trials("The default, on the outer folds", trials, "outer", runner.engine)
    rows = []
    for dataset, problem in runner.problems.items():
        scoring = (
            study.scoring.convention,
            study.scoring.p_max,
            study.data[dataset].horizon or study.scoring.horizon,
        )
        shared_splits = {seed: problem.split_for_search(seed) for seed in study.shared_fold_seeds}
        for seed, splits in (shared_splits | {seed: problem.split(seed) for seed in outer_seeds}).items():
            rows += [
                {
                    "dataset": dataset,
                    "fold_seed": seed,
                    "fold": index,
                    "split": compute_split_digest(problem, split, scoring),
                    "fold_count": 1 if split.out_of_bag else problem.interval_fold_count,
                }
                for index, split in enumerate(splits)
            ]
    runner.run.store.save_part(TABLE, KEY, pa.Table.from_pylist(rows))


def compute_split_digest(problem: Problem, split: Split, scoring: tuple[object, ...]) -> str:
    """Hash what must be equal for two scores to be paired: the rows on each side, their outcomes, and the scoring."""
    data = problem.data
    digest = hashlib.sha256(
        repr((scoring, len(split.train), list(map(int, data.causes.target_codes)))).encode()
    )
    indices = np.concatenate([np.sort(split.train), np.sort(split.test)])
    for values in (indices, data.time[indices], data.follow_up_time[indices], data.status[indices]):
        digest.update(values.astype(np.float64).tobytes())
    return digest.hexdigest()


def read_split_scores(run_directory: Path, stored_scores: pd.DataFrame, has_search: bool) -> pd.DataFrame:
    """Read a run's held-out scores by split.

    Parameters
    ----------
    run_directory : Path
        A run of `grid`.
    stored_scores : DataFrame
        Its table `scores`.
    has_search : bool
        Whether it searched. If not, its default is also its "tuned" configuration.

    Returns
    -------
    DataFrame
        With `SCORE_COLUMNS`: `configuration` is "default" or "tuned", `split` a digest, and `fold_count` the
        argument of `compute_mean_interval`. It is empty for a run that predates the table `splits`.
    """
    splits = read_rows(run_directory, TABLE)
    if splits.empty:
        return pd.DataFrame(columns=SCORE_COLUMNS)
    configurations_by_role = {
        "default": ["default"] if has_search else ["default", "tuned"],
        "outer": ["tuned"],
    }
    trials = stored_scores.reindex(columns=["dataset", "role", "fold_seed", "split_scores"]).dropna()
    rows = [
        (trial.dataset, trial.fold_seed, fold, metric, configuration, score)
        for trial in trials.itertuples()
        for configuration in configurations_by_role[trial.role]
        for metric, scores in json.loads(trial.split_scores).items()
        for fold, score in enumerate(scores)
    ]
    rows += [
        (row.dataset, row.fold_seed, row.fold, row.metric, "tuned", row.tuned)
        for row in read_rows(run_directory, "nested").itertuples()
    ]
    scores = pd.DataFrame(rows, columns=[*SPLIT_KEY_COLUMNS, "metric", "configuration", "score"])
    return splits.merge(scores, on=SPLIT_KEY_COLUMNS).dropna()[SCORE_COLUMNS]
