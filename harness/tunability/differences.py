"""Paired differences between learners, on the splits that they share."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from harness.io.table import normalize_name
from harness.model_selection.confidence_intervals import compute_mean_interval

PAIR_COLUMNS = ["metric", "configuration", "first", "second"]
ESTIMATE_COLUMNS = ["first_score", "second_score", "difference", "low", "high"]


def compute_paired_differences(
    scores_by_learner: Mapping[str, pd.DataFrame], searched_learners: set[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Compare every two learners on each data set, split by split.

    Parameters
    ----------
    scores_by_learner : mapping of str to DataFrame
        Each learner's scores, as `read_split_scores` returns them.
    searched_learners : set of str
        The learners that were searched. "tuned" is compared only if one of a pair was.

    Returns
    -------
    differences : DataFrame
        By `dataset` and `PAIR_COLUMNS`: both mean scores, the first minus the second with its 95% interval, and
        the number of distinct `splits`.
    notes : list of str
        Which learners could not be paired, and why.
    """
    rows = []
    notes = [
        f"{learner} has no scores by split, so it has no paired differences. Those need a run of `grid` by this "
        "version, in a new directory."
        for learner, scores in scores_by_learner.items()
        if scores.empty
    ]
    means = {
        learner: _average_by_split(scores) for learner, scores in scores_by_learner.items() if len(scores)
    }
    for first, second in combinations(means, 2):
        configurations = ["default", "tuned"] if searched_learners & {first, second} else ["default"]
        paired = means[first].merge(
            means[second], on=["dataset_key", "metric", "configuration", "split"], suffixes=("", "_second")
        )
        for configuration in configurations:
            shared = paired[paired["configuration"] == configuration]
            for (dataset, metric), group in shared.groupby(["dataset", "metric"], sort=False):
                fold_count = int(group[["fold_count", "fold_count_second"]].min(axis=None))
                estimates = _estimate_difference(group["score"], group["score_second"], fold_count)
                rows.append((dataset, metric, configuration, first, second, *estimates, len(group)))
            unpaired_keys = set(means[second]["dataset_key"]) - set(shared["dataset_key"])
            if len(
                datasets := means[first]["dataset"][means[first]["dataset_key"].isin(unpaired_keys)].unique()
            ):
                notes.append(
                    f"The {configuration} scores of {first} and {second} are not paired on {', '.join(datasets)}. "
                    f"That needs the same rows, splits and scoring{', and `nested`,' * (configuration == 'tuned')} "
                    "in both studies."
                )
    return pd.DataFrame(rows, columns=["dataset", *PAIR_COLUMNS, *ESTIMATE_COLUMNS, "splits"]), notes


def summarize_differences(differences: pd.DataFrame) -> pd.DataFrame:
    """Average each pair's scores over its `n` data sets, if it has several, with Student's interval across them."""
    rows = [
        (*pair, *_estimate_difference(group["first_score"], group["second_score"], None), len(group))
        for pair, group in differences.groupby(PAIR_COLUMNS, sort=False)
        if len(group) > 1
    ]
    return pd.DataFrame(rows, columns=[*PAIR_COLUMNS, *ESTIMATE_COLUMNS, "n"])


def _average_by_split(scores: pd.DataFrame) -> pd.DataFrame:
    """Average the repeats of each predefined split, which differ only in the model's seed and add no test data."""
    key_columns = [name for name in scores if name != "score"]
    means = scores.groupby(key_columns, sort=False, as_index=False)["score"].mean()
    return means.assign(dataset_key=means["dataset"].map(normalize_name))


def _estimate_difference(first: pd.Series, second: pd.Series, fold_count: int | None) -> tuple[float, ...]:
    differences = (first - second).to_numpy(np.float64)
    interval = compute_mean_interval(differences, fold_count if len(differences) > 1 else 1)
    return first.mean(), second.mean(), *interval
