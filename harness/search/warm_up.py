"""Loading or compiling the forest's kernels once, so that forked workers inherit them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from harness.features.samples import has_factors
from harness.forest.hyperparameters import Hyperparameters
from harness.model_selection.problem import EvaluationConfig, Problem
from harness.models.registry import FOREST
from harness.search.grid_search import ModelEvaluator
from harness.search.space import SearchSpace
from harness.survival.dataset import AnyDataset, SurvivalDataset


def warm_up_kernels(split_rules: Sequence[str], with_causes: bool, with_factors: bool) -> None:
    """Grow tiny forests. Each split rule, and data with causes or factors, has kernels of its own."""
    values, codes = np.arange(20.0), np.arange(1, 2 + with_causes)
    status, levels = np.resize(codes, len(values)) * (values > 2), (0, len(values)) if with_factors else ()
    data = SurvivalDataset.from_status(
        np.column_stack([values, values]), values, status, codes, levels=levels
    )
    evaluator = ModelEvaluator(FOREST, Problem.from_data(data, EvaluationConfig(fold_count=2)))
    single_tree = Hyperparameters(ntree=1, splitrule=split_rules[0])
    evaluator.score_configuration(single_tree, 1)
    evaluator.score_space(SearchSpace.from_default(single_tree, {"splitrule": split_rules}, 2), 1)


def make_warm_up(split_rules: Iterable[str], data: AnyDataset) -> Callable[[], None]:
    """Return a picklable warm-up for those split rules on data like `data`."""
    return partial(
        warm_up_kernels, list(dict.fromkeys(split_rules)), data.causes.is_multiple, has_factors(data)
    )
