"""Min-max scaling of a learner's features, fitted on its training samples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, override

import numpy as np

from harness.survival.dataset import ModelInputs, SurvivalDataset
from harness.survival.learner import FittedModel, Learner, LearnerTags
from harness.survival.prediction import SurvivalPrediction
from harness.utils.archive_keys import add_prefix, name_fields, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array

# Robust scaling ignores this fraction at each end, and clips to this range, so one spike cannot flatten a column.
OUTLIER_FRACTION, CLIPPED_RANGE = 0.005, (-0.5, 1.5)
SCALER_KEYS = ("low", "range", "robust")


class MinMaxScaler(NamedTuple):
    """Maps each feature's training range to about 0 to 1."""

    minimum: np.ndarray
    value_range: np.ndarray
    robust: bool

    @staticmethod
    def fit(features: np.ndarray, robust: bool) -> MinMaxScaler:
        """Fit on features of shape (n_samples, n_features)."""
        low, high = features.min(axis=0), features.max(axis=0)
        if robust:
            quantiles = np.quantile(features, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], axis=0)
            low, high = np.where(quantiles[0] < quantiles[1], quantiles, [low, high])
        return MinMaxScaler(low, np.where(high > low, high - low, 1), robust)

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Return the scaled features."""
        scaled = (features - self.minimum) / self.value_range
        return scaled.clip(*CLIPPED_RANGE) if self.robust else scaled


@dataclass(frozen=True)
class ScaledLearner(Learner):
    """Fits `learner` on scaled features, with categories one-hot encoded."""

    learner: Learner
    robust: bool = True

    @property
    @override
    def tags(self) -> LearnerTags:
        return self.learner.tags._replace(factors=False, competing_risks=False)

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> ScaledModel:
        train = data.select_samples(train_indices)
        scaler = MinMaxScaler.fit(train.features, self.robust)
        scaled = replace(train, features=scaler.transform(train.features))
        return ScaledModel(self.learner.fit(scaled, np.arange(len(scaled)), seed), scaler)


class ScaledModel(NamedTuple):
    """A model that was fitted on scaled features, with its scaler."""

    model: Any
    scaler: MinMaxScaler

    @staticmethod
    def is_stored_in(arrays: Arrays) -> bool:
        """Return whether `to_arrays` wrote these arrays."""
        return "scaler.low" in arrays

    @staticmethod
    def from_arrays(arrays: Arrays, load: Callable[[Arrays], FittedModel]) -> ScaledModel:
        """Rebuild the scaler and, by `load`, the model."""
        minimum = get_validated_array(arrays, "scaler.low", None)
        value_range = get_validated_array(arrays, "scaler.range", len(minimum), positive=True)
        scaler = MinMaxScaler(minimum, value_range, bool(arrays["scaler.robust"]))
        return ScaledModel(load(select_prefix("scaled", arrays)), scaler)

    def to_arrays(self) -> dict[str, Any]:
        """Return the scaler and the model, as arrays."""
        return add_prefix("scaler", name_fields(self.scaler, SCALER_KEYS)) | add_prefix(
            "scaled", self.model.to_arrays()
        )

    @property
    def epochs_done(self) -> float:
        """How many epochs a network trained for, or NaN."""
        return getattr(self.model, "epochs_done", np.nan)

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Scale the features, and predict."""
        return self.model.predict(inputs._replace(features=self.scaler.transform(inputs.features)), times)
