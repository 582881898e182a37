"""Baseline models that use no features, against which other models are compared."""

from functools import partial
from typing import NamedTuple, Self, override

import numpy as np

from harness.survival.dataset import ModelInputs, SurvivalDataset
from harness.survival.fleet_curve import fit_fleet_curve
from harness.survival.kaplan_meier import KaplanMeier, compute_log_survival_decrements
from harness.survival.learner import Learner, LearnerTags
from harness.survival.prediction import SurvivalPrediction, compute_hazard_after_entry
from harness.utils.archive_keys import name_fields
from harness.utils.stored_arrays import Arrays, get_validated_array

STORED_KEYS = ("times", "events", "at_risk", "survival")


class KaplanMeierLearner(Learner):
    """The Kaplan-Meier or Turnbull curve of all units, conditioned on each sample's entry age if it has one."""

    tags = LearnerTags(sample_weights=True, interval_censoring=True)

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> FittedKaplanMeier:
        return FittedKaplanMeier(fit_fleet_curve(data.select_samples(train_indices)))


class FittedKaplanMeier(NamedTuple):
    """A Kaplan-Meier curve that is shared by all samples."""

    curve: KaplanMeier

    @staticmethod
    def from_arrays(arrays: Arrays) -> FittedKaplanMeier:
        """Rebuild the curve from `to_arrays`. Raises ValueError if they are inconsistent."""
        time_count = len(get_validated_array(arrays, "times", None))
        lengths = time_count, time_count, time_count, time_count + 1
        return FittedKaplanMeier(
            KaplanMeier._make(map(partial(get_validated_array, arrays), STORED_KEYS, lengths, strict=True))
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the curve's fields under their stored keys."""
        return name_fields(self.curve, STORED_KEYS)

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Predict survival at the ascending `times`, which count from each sample's entry age if it has one."""
        sample_count = len(inputs.features)
        curve = self.curve
        if inputs.entry is None:
            survival = np.repeat(curve.evaluate_at(times)[:, None], sample_count, axis=1).T
            return SurvivalPrediction(times, survival, np.zeros(sample_count))
        return SurvivalPrediction.from_hazard(
            times,
            compute_hazard_after_entry(
                curve.times, compute_log_survival_decrements(curve.hazard).cumsum(), inputs.entry, times
            ),
        )


class ElapsedTimeRegressor:
    """Predicts the median remaining life of the training entities that survived to the same elapsed time."""

    def fit(self, elapsed: np.ndarray, label: np.ndarray) -> Self:
        """Store the lifetimes, which are the values of `label` where `elapsed`, of shape (n_samples, 1), is 0."""
        self.lifetimes = np.sort(label[elapsed[:, 0] == 0])
        return self

    def predict(self, elapsed: np.ndarray) -> np.ndarray:
        """Return the remaining life for each row of `elapsed`, of shape (n_samples, 1)."""
        last_index = len(self.lifetimes) - 1
        shorter_count = np.minimum(self.lifetimes.searchsorted(elapsed[:, 0]), last_index)
        median = (
            self.lifetimes[(shorter_count + last_index) // 2]
            + self.lifetimes[(shorter_count + last_index + 1) // 2]
        ) / 2
        return np.maximum(median - elapsed[:, 0], 0)
