"""Weighing a fitted forest against ridge Cox, on units that neither was fitted on."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harness.forest.hyperparameters import Hyperparameters
from harness.model_selection.confidence_intervals import compute_standard_error
from harness.model_selection.problem import Problem
from harness.models.blend import FittedBlend
from harness.models.forest import AnyForest, ForestLearner
from harness.models.ridge_cox import FittedRidgeCox, RidgeCoxLearner
from harness.search.budget import MIN_OUT_OF_BAG_TREES
from harness.search.forest_sweep import OUT_OF_BAG_TIME_COUNT
from harness.search.selection import derive_search_seed
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import SurvivalPrediction
from harness.survival.split import Split

# In order of preference. 0 is the forest alone, and 1 is Cox alone.
COX_WEIGHTS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 0.9, 0.0, 1.0)
# The Brier score is quadratic in the weight, so this margin moves the best weight one standard error towards 0.5.
WEIGHT_MARGIN = 0.5
# Without out-of-bag predictions, the forests of all folds together have as many trees as the fitted one.
MIN_FOLD_TREE_COUNT = 20


class BlendMembers(NamedTuple):
    """A forest and a Cox model that were fitted on `train_indices` of the encoded `data`."""

    forest: AnyForest
    hyperparameters: Hyperparameters
    cox: FittedRidgeCox
    data: SurvivalDataset
    train_indices: np.ndarray


def select_blend(members: BlendMembers, problem: Problem, seed: int, thread_count: int = 1) -> FittedBlend:
    """Select the weight that is nearest to 0.5 among those within `WEIGHT_MARGIN` standard errors of the best.

    Parameters
    ----------
    members : BlendMembers
    problem : Problem
        The samples at `members.train_indices`, in that order, with only the metric to select by.
    seed : int
        That of the forest's search, whose first folds are used.
    thread_count : int, default 1
        For growing forests.

    Returns
    -------
    FittedBlend
    """
    blend = FittedBlend.from_members(members.forest, members.cox, members.data, members.train_indices)
    blends = [replace(blend, cox_weight=weight) for weight in COX_WEIGHTS]
    # In the order of `members.data`, as out-of-bag predictions are.
    splits = [
        split._replace(test=split.test[members.train_indices[split.test].argsort()])
        for split in problem.split(derive_search_seed(seed, 0))
    ]
    scorers = [problem.scorer.prepare(split, OUT_OF_BAG_TIME_COUNT) for split in splits]
    has_entry, metric = members.data.entry is not None, problem.metrics[0]
    scores = problem.metric_directions[metric] * np.array(
        [
            [
                scorer.score(candidate.combine_predictions(*predictions, has_entry))[metric]
                for candidate in blends
            ]
            for scorer, predictions in zip(
                scorers, _predict_held_out(members, splits, scorers[0].times, thread_count), strict=True
            )
        ]
    )
    losses = scores[:, [scores.mean(axis=0).round(12).argmax()]] - scores
    return next(
        candidate
        for candidate, loss in zip(blends, losses.T, strict=True)
        if loss.mean() <= WEIGHT_MARGIN * compute_standard_error(loss) + 1e-12
    )


def _predict_held_out(
    members: BlendMembers, splits: list[Split], times: np.ndarray, thread_count: int
) -> Iterator[tuple[SurvivalPrediction, SurvivalPrediction]]:
    """Yield the forest's and Cox's predictions for each split's test samples."""
    data, params = members.data, members.hyperparameters
    has_default_sampling = not (params.samptype or params.sampsize or params.case_wt)
    is_out_of_bag = data.group is None and has_default_sampling and params.ntree >= MIN_OUT_OF_BAG_TREES
    out_of_bag = members.forest.predict_out_of_bag(data, times) if is_out_of_bag else None
    tree_count = min(params.ntree, max(params.ntree // len(splits), MIN_FOLD_TREE_COUNT))
    forest_learner = ForestLearner(params._replace(ntree=tree_count), thread_count=thread_count)
    for split in splits:
        train, test = members.train_indices[split.train], members.train_indices[split.test]
        inputs = data.get_inputs(test)
        yield (
            forest_learner.fit(data, train, split.seed).predict(inputs, times)
            if out_of_bag is None
            else out_of_bag.select_samples(np.isin(np.arange(len(data)), test)),
            RidgeCoxLearner(members.cox.ridges).fit(data, train, split.seed).predict(inputs, times),
        )
