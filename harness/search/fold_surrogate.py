"""Predicting a forest's cross-validation scores on any folds, without growing a forest on them.

A tree's risk for a held-out sample is nearly linear in which other samples the tree drew (the Hajek projection). One
pilot forest on all samples estimates those coefficients, and a fold then only decides which samples cannot be drawn.
"""

from collections.abc import Sequence

import numpy as np

from harness.features.samples import encode_dataset
from harness.forest.engines.registry import load_engine
from harness.forest.hyperparameters import Hyperparameters, resolve_count
from harness.forest.leaves import compute_leaf_risks, find_leaves, mark_in_bag_rows
from harness.metrics.scorers import HorizonScorer, Mlr3Scorer
from harness.model_selection.problem import Problem
from harness.model_selection.splitters import GroupKFold
from harness.search.surrogate_scores import FoldSurrogate, score_test_sets

PREDICTED_METRICS = ("cindex", "brier")
# The influence matrix has a coefficient for each pair of samples.
MAX_SAMPLE_COUNT = 500
# A coefficient is halved where its square is this many times its sampling variance.
SHRINKAGE = 2.0


def supports_surrogate(problem: Problem) -> bool:
    """Return whether `predict_scores` applies: to random folds of independent samples with one cause of failure."""
    return (
        isinstance(problem.splitter, GroupKFold)
        and _has_fixed_weights(problem)
        and problem.has_independent_samples
        and problem.data.sample_weight is None
        and not (problem.out_of_bag or problem.data.causes.is_multiple)
        and len(problem.data) <= MAX_SAMPLE_COUNT
        and set(problem.metrics) <= set(PREDICTED_METRICS)
    )


def _has_fixed_weights(problem: Problem) -> bool:
    """Return whether the censoring weights are the same in every split.

    mlr3's come from the training samples, and dominate its Brier score unless all censoring is at the last time.
    """
    data = problem.data
    if type(problem.scorer) is Mlr3Scorer:
        return bool(np.all(data.event | (data.time == data.time.max())))
    return type(problem.scorer) is HorizonScorer


def fit_surrogate(problem: Problem, pilot: Hyperparameters, seed: int) -> FoldSurrogate:
    """Grow the forest `pilot` on all samples, with trees of the size that a training set gives, and regress on it."""
    sample_count = len(problem.data)
    indices, train_count = np.arange(sample_count), sample_count - sample_count // problem.fold_count
    data, draw_count = encode_dataset(problem.data, indices), pilot.resolve_sample_size(train_count)
    pilot = pilot._replace(sampsize=draw_count, nodesize=resolve_count(pilot.nodesize, train_count))
    trees = load_engine("fast").grow_tree_arrays(data, indices, pilot, seed)
    tree_risks = compute_leaf_risks(trees)[:, 0][find_leaves(trees, data.features)]
    is_in_bag = mark_in_bag_rows(trees.members, data)
    tree_counts = (~is_in_bag).sum(axis=1, keepdims=True)
    risk = np.sum(tree_risks, axis=1, where=~is_in_bag, keepdims=True) / tree_counts
    residuals = np.where(is_in_bag, 0, tree_risks - risk) / tree_counts
    inclusion_variance = is_in_bag.var()
    slopes = residuals @ is_in_bag.T / inclusion_variance
    slope_variance = np.sum(residuals**2, axis=1, keepdims=True) / inclusion_variance
    slopes *= slopes**2 / np.maximum(slopes**2 + SHRINKAGE * slope_variance, np.finfo(float).tiny)
    np.fill_diagonal(slopes, 0)
    slopes -= slopes.mean(axis=1, keepdims=True)
    influence = -draw_count / train_count * slopes / np.maximum(risk, np.finfo(float).tiny)
    survival = trees.predict_out_of_bag(data, problem.outcomes.weights.times, problem.scorer.curve).survival
    # The hazard is taken to change in proportion to the risk.
    survival_slope = survival * np.log(np.maximum(survival, np.finfo(float).tiny))
    return FoldSurrogate(risk[:, 0], influence, *map(np.ascontiguousarray, (survival, survival_slope)))


def predict_scores(problem: Problem, surrogate: FoldSurrogate, fold_seeds: Sequence[int]) -> np.ndarray:
    """Return the approximate mean scores on each seed's folds, of shape (n_seeds, n_metrics)."""
    outcomes = problem.outcomes
    test_sets = [split.test for seed in fold_seeds for split in problem.split(seed)]
    scores = score_test_sets(
        surrogate,
        outcomes.time,
        outcomes.event,
        outcomes.weights,
        isinstance(problem.scorer, Mlr3Scorer),
        np.concatenate(test_sets),
        np.cumsum([0, *map(len, test_sets)]),
    )
    columns = [PREDICTED_METRICS.index(metric) for metric in problem.metrics]
    return scores.reshape(len(fold_seeds), -1, len(PREDICTED_METRICS)).mean(axis=1)[:, columns]
