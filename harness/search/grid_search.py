"""Scoring a model's configurations on a problem's splits."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from harness.model_selection.evaluation import average_over_splits, cross_validate
from harness.model_selection.problem import Problem
from harness.models.candidate import Candidate
from harness.models.schema import Configuration
from harness.search.forest_sweep import sweep_split
from harness.search.space import SearchSpace
from harness.survival.learner import Learner
from harness.survival.split import Split


class ModelEvaluator(NamedTuple):
    """A model on a problem. `engine` matters only to the forest."""

    model: Candidate
    problem: Problem
    engine: str = "fast"

    def build_learner(self, configuration: Configuration, seed: int) -> Learner:
        """Build the model's learner, predicting the curve that the problem's scorer needs."""
        return self.model.build_learner(
            configuration._asdict(), seed, engine=self.engine, curve=self.problem.scorer.curve
        )

    def score_configuration(self, configuration: Configuration, fold_seed: int) -> dict[str, float]:
        """Fit the configuration directly on each search split, and return each metric's mean."""
        return self.average_scores(self.score_splits(configuration, fold_seed))

    def score_splits(self, configuration: Configuration, fold_seed: int) -> np.ndarray:
        """Fit the configuration directly on each search split, and return shape (n_splits, n_metrics)."""
        return self._cross_validate(configuration, self.problem.split_for_search(fold_seed))

    def average_scores(self, scores: np.ndarray) -> dict[str, float]:
        """Return each metric's mean over the result of `score_splits`."""
        return dict(zip(self.problem.metrics, average_over_splits(scores).tolist(), strict=True))

    def score_space_on_split(self, space: SearchSpace, split: Split) -> np.ndarray:
        """Return every configuration's scores, of shape (*space.shape, n_metrics), by a sweep where possible."""
        if space.schema.is_tree_ensemble:
            return sweep_split(self.problem, space, split, self.engine)
        scores = [self._cross_validate(configuration, [split]) for configuration in space]
        return np.reshape(scores, (*space.shape, -1))

    def score_space(self, space: SearchSpace, fold_seed: int) -> np.ndarray:
        """Return the mean over the search splits, of shape (space.size, n_metrics)."""
        scores = [
            self.score_space_on_split(space, split) for split in self.problem.split_for_search(fold_seed)
        ]
        return average_over_splits(np.array(scores)).reshape(space.size, -1)

    def _cross_validate(self, configuration: Configuration, splits: Sequence[Split]) -> np.ndarray:
        return cross_validate(
            partial(self.build_learner, configuration), self.problem.data, splits, self.problem.scorer
        )
