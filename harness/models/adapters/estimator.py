"""Any scikit-learn regressor or scikit-survival estimator as a learner."""

from dataclasses import dataclass
from typing import Any, Self, override

import numpy as np

from harness.models.history_inputs import SlidingWindows
from harness.survival.dataset import ModelInputs, SurvivalDataset
from harness.survival.learner import Learner
from harness.survival.prediction import SurvivalPrediction, evaluate_steps

BATCH_SIZE = 4096


def build_structured_outcome(data: SurvivalDataset, indices: np.ndarray) -> np.ndarray:
    """Return scikit-survival's `y` for the samples at `indices`."""
    return np.rec.fromarrays(
        [data.event[indices], data.follow_up_time[indices]], names=["event", "time"]
    ).view(np.ndarray)


def predict_curves(estimator: Any, features: Any, times: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Return a scikit-survival estimator's curves, of shape (n_samples, n_times), computed in batches."""
    curves: np.ndarray = np.empty((len(features), len(times)), dtype)
    for first in range(0, len(features), BATCH_SIZE):
        survival = estimator.predict_survival_function(
            features[first : first + BATCH_SIZE], return_array=True
        )
        curves[first : first + BATCH_SIZE] = evaluate_steps(estimator.unique_times_, survival, times)
    return curves


@dataclass(frozen=True)
class EstimatorLearner(Learner):
    """An estimator, fitted in place. A sample's input holds only the past of its own episode.

    The attributes are `Candidate`'s `kind`, `window` and `elapsed_only`.
    """

    estimator: Any
    kind: str
    window: int | None
    elapsed_only: bool

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> Self:
        if self.kind == "rul":
            # A censored sample's label is only a lower bound, which a regression would treat as exact.
            train_indices = train_indices[data.event[train_indices]]
            target = data.follow_up_time[train_indices]
        else:
            target = build_structured_outcome(data, train_indices)
        # The networks hold out whole entities for early stopping.
        entity = next(
            (ids[train_indices] for ids in (data.group, data.episode) if ids is not None), train_indices
        )
        optional = [entity] if getattr(self.estimator, "takes_entities", False) else []
        self.estimator.fit(self._build_matrix(data.get_inputs(train_indices)), target, *optional)
        return self

    @property
    def epochs_done(self) -> float:
        """How many epochs a network trained for, or NaN."""
        return getattr(self.estimator, "epochs_done", np.nan)

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Predict remaining lives or, in single precision, curves."""
        matrix = self._build_matrix(inputs)
        if self.kind == "survival":
            return SurvivalPrediction.from_survival(
                times, predict_curves(self.estimator, matrix, times, np.float32)
            )
        batches = (matrix[first : first + BATCH_SIZE] for first in range(0, len(matrix), BATCH_SIZE))
        rul = np.concatenate([np.ravel(self.estimator.predict(batch)) for batch in batches])
        return SurvivalPrediction.from_rul(times, rul.astype(np.float64))

    def _build_matrix(self, inputs: ModelInputs) -> Any:
        if inputs.episode is None or inputs.age is None:
            return inputs.features
        elapsed = inputs.age - inputs.age[inputs.episode.searchsorted(inputs.episode)]
        values = elapsed[:, None] if self.elapsed_only else inputs.features
        return SlidingWindows(values, inputs.episode, self.window) if self.window else values
