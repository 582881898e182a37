"""Gradient boosting of regression trees on Cox's partial likelihood (Ridgeway, 1999)."""

from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np

from harness.models.cox import FittedCox
from harness.survival.dataset import ModelInputs, SurvivalDataset
from harness.survival.learner import Learner, LearnerTags
from harness.survival.prediction import SurvivalPrediction
from harness.utils.seeds import draw_indices

TREE_DEPTH = 3


@dataclass(frozen=True)
class CoxBoostingLearner(Learner):
    """The model of scikit-survival's `GradientBoostingSurvivalAnalysis`, whose own gradient is quadratic in the rows.

    Parameters
    ----------
    n_estimators, learning_rate, subsample, min_samples_split, min_samples_leaf, max_features
        As in scikit-survival.
    row_fraction : float
        The fraction of the training samples that is used at all.
    """

    n_estimators: int = 100
    learning_rate: float = 0.1
    subsample: float = 1.0
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    max_features: str | None = None
    row_fraction: float = 1.0

    tags = LearnerTags(delayed_entry=False)

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> FittedCoxBoosting:
        from sklearn.tree import DecisionTreeRegressor

        row_count = max(1, round(self.row_fraction * len(train_indices)))
        train = data.select_samples(train_indices[np.sort(draw_indices(len(train_indices), row_count, seed))])
        features, rng = train.features.astype(np.float32), np.random.RandomState(seed)
        times, time_codes = np.unique(train.follow_up_time, return_inverse=True)
        event_counts = np.bincount(time_codes, train.event)

        def compute_baseline_hazard(hazard_ratio: np.ndarray) -> np.ndarray:
            return (event_counts / np.bincount(time_codes, hazard_ratio)[::-1].cumsum()[::-1]).cumsum()

        risk, trees = np.zeros(row_count), []
        for _ in range(self.n_estimators):
            hazard_ratio = np.exp(risk)
            # The gradient of the partial log-likelihood is the martingale residual.
            residuals = train.event - hazard_ratio * compute_baseline_hazard(hazard_ratio)[time_codes]
            in_bag = rng.permutation(row_count)[: max(1, int(self.subsample * row_count))]
            tree = DecisionTreeRegressor(
                max_depth=TREE_DEPTH,
                min_samples_split=self.min_samples_split,
                min_samples_leaf=self.min_samples_leaf,
                max_features=self.max_features,
                random_state=rng,
            )
            trees.append(tree.fit(features[in_bag], residuals[in_bag]))
            risk += self.learning_rate * tree.predict(features)
        coefficients = np.full(len(trees), self.learning_rate)
        return FittedCoxBoosting(
            trees, FittedCox(coefficients, 0.0, times, compute_baseline_hazard(np.exp(risk)))
        )


class FittedCoxBoosting(NamedTuple):
    """A Cox model whose features are the outputs of `trees`."""

    trees: list[Any]
    cox: FittedCox

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Predict survival at the ascending `times`."""
        outputs = np.column_stack([tree.predict(inputs.features) for tree in self.trees])
        return self.cox.predict(ModelInputs(outputs), times)
