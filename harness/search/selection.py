"""The search that `tune` runs, and its selection of one configuration."""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import convolve1d

from harness.model_selection.confidence_intervals import compute_standard_error
from harness.model_selection.problem import Problem
from harness.models.candidate import Candidate
from harness.models.schema import Configuration
from harness.runs.tasks import task
from harness.search.forest_sweep import sweep_out_of_bag
from harness.search.grid_search import ModelEvaluator
from harness.search.space import SearchSpace
from harness.utils.pickling import Pickled
from harness.utils.seeds import derive_seed

# In place of a number of folds.
OUT_OF_BAG = 0
# The standard errors by which a winner must beat the default out of bag. On the datasets of
# configs/survset.toml, 1 selected as well on average but did harm more often, and 2 missed gains.
OUT_OF_BAG_MARGIN = 1.5
SMOOTHING_KERNEL = [1 / 6, 4 / 6, 1 / 6]


class TuningContext(NamedTuple):
    """What every task of `tune` receives."""

    problem: Problem
    model: Pickled[Candidate]
    default: Configuration

    def build_evaluator(self, engine: str) -> ModelEvaluator:
        """Return the model on the problem."""
        return ModelEvaluator(self.model.value, self.problem, engine)


class SearchConfig(NamedTuple):
    """All that determines how a configuration is selected and refitted."""

    space: SearchSpace  # a forest's has the search's number of trees
    fold_count: int  # over all repeats, or OUT_OF_BAG
    metric: str
    tree_count: int  # of the final forest; 0 for a model without trees
    engine: str

    @property
    def out_of_bag(self) -> bool:
        """Whether configurations are scored out of bag."""
        return self.fold_count == OUT_OF_BAG


def derive_search_seed(seed: int, repeat: int) -> int:
    """Return the fold seed of one repeat of the search."""
    return derive_seed(seed, "search", repeat)


def select_configuration(config: SearchConfig, scores: np.ndarray, context: TuningContext) -> Configuration:
    """Select a configuration in a way that is robust to noise in the scores.

    Each mean score is first averaged with its neighbors along the schema's `smoothed_names`. The best must
    then beat the default by a margin of standard errors, or the default is kept.

    Parameters
    ----------
    config : SearchConfig
        The search.
    scores : ndarray of shape (n_folds, *config.space.shape, n_metrics)
        Its scores.
    context : TuningContext
        The problem that they are of, and the default.

    Returns
    -------
    Configuration
        At the size of the final model.
    """
    space, problem, schema = config.space, context.problem, config.space.schema
    signed = problem.metric_directions[config.metric] * scores[..., problem.metrics.index(config.metric)]
    smoothed = signed.mean(axis=0)
    for name in schema.smoothed_names:
        smoothed = convolve1d(smoothed, SMOOTHING_KERNEL, axis=list(space.values).index(name), mode="nearest")
    best, configurations = int(smoothed.round(12).argmax()), list(space)
    default = schema.resize(context.default, schema.count_trees(space[0]))
    if default in configurations and len(signed) > 1:
        by_fold = signed.reshape(len(signed), -1)
        gains = by_fold[:, best] - by_fold[:, configurations.index(default)]
        # Out of bag the folds share their forests, so there is no overlap of training sets to correct for.
        margin = (
            OUT_OF_BAG_MARGIN * compute_standard_error(gains)
            if config.out_of_bag
            else compute_standard_error(gains, problem.fold_count)
        )
        if gains.mean() <= margin:
            best = configurations.index(default)
    return schema.resize(configurations[best], config.tree_count)


def run_search(config: SearchConfig, context: TuningContext, seed: int) -> np.ndarray:
    """Return the whole search's scores, of shape (n_folds, *config.space.shape, n_metrics)."""
    if config.out_of_bag:
        return sweep_out_of_bag(context.problem, config.space, derive_search_seed(seed, 0), config.engine)
    evaluator = context.build_evaluator(config.engine)
    return np.array([_score_fold(evaluator, config.space, seed, index) for index in range(config.fold_count)])


@task("tune.search_fold", version=1)
def search_fold(
    context: TuningContext, engine: str, space: SearchSpace, seed: int, fold_index: int
) -> dict[str, Any]:
    """Return one fold's part of `run_search`, flattened, as a row."""
    scores = _score_fold(context.build_evaluator(engine), space, seed, fold_index)
    return {"fold": [fold_index], "scores": [scores.ravel()]}


@task("tune.search_out_of_bag", version=1)
def search_out_of_bag(context: TuningContext, config: SearchConfig, seed: int) -> dict[str, Any]:
    """Return the result of `run_search`, as a row for each fold."""
    scores = run_search(config, context, seed)
    return {"fold": range(len(scores)), "scores": [fold_scores.ravel() for fold_scores in scores]}


def _score_fold(evaluator: ModelEvaluator, space: SearchSpace, seed: int, fold_index: int) -> np.ndarray:
    """Score the space on one fold, whose index runs on over repeats of the cross-validation."""
    repeat, index = divmod(fold_index, evaluator.problem.fold_count)
    return evaluator.score_space_on_split(
        space, evaluator.problem.split(derive_search_seed(seed, repeat))[index]
    )
