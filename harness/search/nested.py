"""Nested cross-validation: search on an outer fold's training samples, then score on its test samples."""

import contextlib
from collections.abc import Callable, Mapping

from harness.model_selection.evaluation import FoldResult, fit_and_score
from harness.model_selection.problem import Problem
from harness.survival.dataset import AnyDataset
from harness.survival.learner import FitFailedError, Learner
from harness.survival.split import Split
from harness.utils.seeds import derive_seed


def derive_outer_seeds(seed: int, repeat_count: int) -> list[int]:
    """Return the seed of the outer folds of each repeat."""
    return [derive_seed(seed, "outer", repeat) for repeat in range(repeat_count)]


def evaluate_outer_fold(
    problem: Problem, split: Split, search: Callable[[Problem], Mapping[str, Learner]]
) -> dict[str, FoldResult]:
    """Run a search without the split's test samples, and score what it selects on them.

    Parameters
    ----------
    problem : Problem
        The whole problem.
    split : Split
        One of its outer folds.
    search : callable
        Receives the inner problem, and returns the learners to score by name. One that occurs under several
        names is fitted once.

    Returns
    -------
    dict of str to FoldResult
        Without the learners that could not be fitted.
    """
    learners = search(problem.select_samples(split.train))
    results: dict[str, FoldResult] = {}
    for name, learner in learners.items():
        # An encoding depends only on the split and on `factors`, so that learners can share it.
        same_encoding = (
            result.data
            for other, result in results.items()
            if learners[other].tags.factors == learner.tags.factors
        )
        data: AnyDataset = next(same_encoding, problem.data)
        earlier = [result for other, result in results.items() if learners[other] is learner]
        with contextlib.suppress(FitFailedError):
            results[name] = earlier[0] if earlier else fit_and_score(learner, data, split, problem.scorer)
    return results
