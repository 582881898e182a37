"""Scoring a forest's whole space on one split. One grown forest serves for every ntree, nodesize and nodedepth."""

from collections.abc import Sequence

import numpy as np

from harness.features.samples import encode_dataset
from harness.forest.engines.registry import load_engine
from harness.forest.hyperparameters import Hyperparameters, resolve_count
from harness.forest.pruning import PruningGrid
from harness.model_selection.evaluation import SplitScorer
from harness.model_selection.problem import Problem
from harness.model_selection.splitters import OutOfBag
from harness.models.forest import SweepPredictor
from harness.search.space import SearchSpace
from harness.survival.split import Split

# The hyperparameters that only truncate a forest, and so can be applied after growing it.
TRUNCATION_NAMES = ("ntree", "nodesize", "nodedepth")
# Enough to rank forests by. With its two other sums, a curve then fills one SIMD vector and not four.
OUT_OF_BAG_TIME_COUNT = 14


def list_growth_names(space: SearchSpace) -> list[str]:
    """Return the hyperparameters for each value of which a separate forest must be grown."""
    return [name for name in space.values if name not in TRUNCATION_NAMES]


def resolve_nodesizes(space: SearchSpace, row_count: int) -> list[int]:
    """Return the space's nodesizes as counts of the `row_count` training rows."""
    return [resolve_count(nodesize, row_count) for nodesize in space.values["nodesize"]]


def get_largest_forest(space: SearchSpace, row_count: int) -> Hyperparameters:
    """Return the configuration that contains all others, in a space with one value of each growth hyperparameter."""
    depths = space.values["nodedepth"]
    return space[0]._replace(
        ntree=max(space.values["ntree"]),
        nodesize=min(resolve_nodesizes(space, row_count)),
        nodedepth=None if None in depths else max(depths),
    )


def build_sweep_predictor(problem: Problem, split: Split, times: np.ndarray) -> SweepPredictor:
    """Encode the split, and return what predicts its test samples at `times` from truncated forests."""
    data = encode_dataset(problem.data, split.train)
    inputs = None if split.out_of_bag else data.get_inputs(split.test)
    return SweepPredictor(data, split.train, inputs, times, problem.scorer.curve)


def sweep_split(problem: Problem, space: SearchSpace, split: Split, engine: str) -> np.ndarray:
    """Return every configuration's scores on one split, of shape (*space.shape, n_metrics)."""
    return _sweep(problem, space, split, engine, [problem.scorer.prepare(split)])[0]


def sweep_out_of_bag(problem: Problem, space: SearchSpace, fold_seed: int, engine: str) -> np.ndarray:
    """Return scores of shape (n_folds, *space.shape, n_metrics), from forests grown once on all samples.

    The folds only partition the out-of-bag predictions, which gives each score a standard error.
    """
    folds = problem.split(fold_seed)
    (split,) = OutOfBag().split(problem.data, folds[0].seed)
    scorers = [
        problem.scorer.prepare(split._replace(test=fold.test), OUT_OF_BAG_TIME_COUNT) for fold in folds
    ]
    return _sweep(problem, space, split, engine, scorers)


def _sweep(
    problem: Problem, space: SearchSpace, split: Split, engine: str, scorers: Sequence[SplitScorer]
) -> np.ndarray:
    """Return scores of shape (n_scorers, *space.shape, n_metrics). The scorers must share their times."""
    values, row_count, growth_names = space.values, len(split.train), list_growth_names(space)
    predictor, scores = build_sweep_predictor(problem, split, scorers[0].times), []
    for subspace in space.partition_by(growth_names).values():
        largest = get_largest_forest(subspace, row_count)
        trees = load_engine(engine).grow_tree_arrays(predictor.data, split.train, largest, split.seed)
        cuts = PruningGrid(trees, resolve_nodesizes(space, row_count), values["nodedepth"])
        scores.append(
            [
                np.array(
                    [
                        [[*scorer.score(prediction).values()] for scorer in scorers]
                        for prediction in predictions
                    ]
                )[cuts.index]
                for predictions in predictor.predict_truncated(cuts, sorted(values["ntree"]))
            ]
        )
    by_forest = np.array(scores)[:, np.argsort(values["ntree"]).argsort()]
    grid = by_forest.reshape(*(len(values[name]) for name in growth_names), *by_forest.shape[1:])
    axes = [list(values).index(name) for name in (*growth_names, *TRUNCATION_NAMES)]
    return np.moveaxis(np.moveaxis(grid, range(len(axes)), axes), -2, 0)
