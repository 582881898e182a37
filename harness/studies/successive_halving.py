"""Successive halving (`search = "halving"`): score many configurations with few trees, and the best with more.

Only full-size scores are candidates, so the best score found is no better than the exhaustive search's.
"""

import math
from typing import Any

import pandas as pd

from harness.forest.hyperparameters import Hyperparameters
from harness.studies.runner import StudyRunner
from harness.utils.seeds import derive_seed

# These three determine most of a forest's quality. The rest mostly add noise.
GROUPING_HYPERPARAMETERS = ["splitrule", "nodesize", "mtry"]
SCREENING_SAMPLE_SIZE = 8  # configurations per group
SCREENING_TREE_COUNT = 50
MAX_GROUPS_PER_METRIC = 25
INITIAL_TREE_COUNT = 25
# Per round: the fraction of the candidates that each metric promotes, and their tree limit (None: no limit).
LATER_ROUNDS = ((0.08, 100), (0.01, 300), (0.002, None))
MIN_PROMOTED_COUNT = 5


def run_successive_halving(runner: StudyRunner) -> pd.DataFrame:
    """Run successive halving, and return the scores of all rounds."""
    round_count = 2 + len(LATER_ROUNDS)
    groups = {
        dataset: space.partition_by(GROUPING_HYPERPARAMETERS) for dataset, space in runner.spaces.items()
    }
    screening_sample = {
        dataset: [
            configuration
            for key, group in groups[dataset].items()
            for configuration in group.sample_configurations(
                SCREENING_SAMPLE_SIZE, derive_seed(runner.study.seed, "scouts", dataset, *key)
            )
        ]
        for dataset in groups
    }
    scores = [
        runner.score_configurations(
            f"Race 1/{round_count}: screening", screening_sample, SCREENING_TREE_COUNT
        )
    ]
    candidates = {
        dataset: [
            configuration
            for key in select_groups(runner, dataset, screening_scores)
            for configuration in groups[dataset][key]
        ]
        for dataset, screening_scores in _average_by_dataset(runner, scores[-1]).items()
    }
    scores.append(
        runner.score_configurations(
            f"Race 2/{round_count}: {INITIAL_TREE_COUNT} trees", candidates, INITIAL_TREE_COUNT
        )
    )
    for round_number, (fraction, tree_count) in enumerate(LATER_ROUNDS, 3):
        promoted = {
            dataset: _select_top_configurations(
                runner,
                dataset,
                dataset_scores,
                max(MIN_PROMOTED_COUNT, math.ceil(fraction * len(candidates[dataset]))),
            )
            for dataset, dataset_scores in _average_by_dataset(runner, scores[-1]).items()
        }
        scores.append(
            runner.score_configurations(
                f"Race {round_number}/{round_count}: {tree_count or 'all'} trees", promoted, tree_count
            )
        )
    # A small forest reaches its full size early, and is scored again in later rounds.
    return pd.concat(scores).drop_duplicates(runner.columns.key_columns, ignore_index=True)


def _average_by_dataset(runner: StudyRunner, scores: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    # Rounding prevents the engines' floating-point differences from breaking ties differently.
    return dict(iter(runner.average_repeats(scores).round(12).groupby("dataset", sort=False)))


def select_groups(
    runner: StudyRunner, dataset: str, screening_scores: pd.DataFrame, margin: float = 1
) -> list[tuple[Any, ...]]:
    """Return the keys of the groups within `margin` noise standard deviations of the best, on any metric."""
    selected_keys = []
    for metric, direction in runner.problems[dataset].metric_directions.items():
        grouped_scores = (direction * screening_scores[metric]).groupby(
            [screening_scores[name] for name in GROUPING_HYPERPARAMETERS], dropna=False
        )
        group_std = grouped_scores.std()
        # Where no tree can split, the C-index is always 0.5, which says nothing about the noise.
        noise_std = group_std[group_std > 1e-9].median()
        means = grouped_scores.mean().nlargest(MAX_GROUPS_PER_METRIC)
        selected_keys += list(
            (means if pd.isna(noise_std) else means[means >= means.max() - margin * noise_std]).index
        )
    return [
        tuple(map(runner.columns.decode_value, GROUPING_HYPERPARAMETERS, key, strict=True))
        for key in pd.MultiIndex.from_tuples(selected_keys).unique().sort_values()
    ]


def _select_top_configurations(
    runner: StudyRunner, dataset: str, dataset_scores: pd.DataFrame, count: int
) -> list[Hyperparameters]:
    top_indices = {
        index
        for metric, direction in runner.problems[dataset].metric_directions.items()
        for index in (direction * dataset_scores[metric]).nlargest(count).index
    }
    return list(
        map(runner.columns.decode_configuration, dataset_scores.loc[sorted(top_indices)].to_dict("records"))
    )
