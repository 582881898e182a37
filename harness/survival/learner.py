"""The interfaces that every model implements."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np

from harness.exceptions import InputError
from harness.survival.dataset import AnyDataset, ModelInputs, SurvivalDataset
from harness.survival.prediction import SurvivalPrediction


class FitFailedError(ArithmeticError):
    """The model has no solution on these samples, and must not be scored."""


class LearnerTags(NamedTuple):
    """What a learner supports natively."""

    factors: bool = False  # otherwise categories are one-hot encoded
    competing_risks: bool = False  # otherwise it is fitted once for each cause
    delayed_entry: bool = True  # otherwise data with entry ages is refused
    history: bool = False  # its samples must be the readings of a log
    sample_weights: bool = False  # otherwise data with sampling weights is refused
    interval_censoring: bool = False  # otherwise failures that were found at inspections are refused

    def validate_dataset(self, data: AnyDataset) -> None:
        """Raise an `InputError` if `data` needs something that the learner does not support."""
        if data.entry is not None and not self.delayed_entry:
            raise InputError("This learner takes no entry ages. The forest and Cox's model do.")
        if data.causes.is_multiple and not self.competing_risks:
            raise InputError("This learner takes no competing causes.")
        if data.episode is None and self.history:
            raise InputError(
                "This learner needs a log, with several readings of each unit. Use `tune` or `benchmark`."
            )
        is_supported = {"--weight": self.sample_weights, "--time-lower": self.interval_censoring}
        if flags := [flag for flag in data.sampling_flags if not is_supported[flag]]:
            raise InputError(
                f"This learner does not support {flags[0]}. The forest, Cox's model and Kaplan-Meier do."
            )


class FittedModel(Protocol):
    """What `Learner.fit` returns."""

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Predict at the ascending `times`, which count from each sample's entry age, or without one from age 0."""


class Learner(ABC):
    """A model with all its hyperparameters set."""

    @property
    def tags(self) -> LearnerTags:
        """What the learner supports. A subclass may override this with a class attribute."""
        return LearnerTags()

    @abstractmethod
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> FittedModel:
        """Fit on `train_indices` alone.

        Parameters
        ----------
        data : SurvivalDataset
            Encoded samples. Those outside `train_indices` are passed only so that splits can share work, such
            as ranking the feature values.
        train_indices : ndarray of int
            The samples to learn from.
        seed : int
            Determines every random draw.

        Raises
        ------
        FitFailedError
            If the model has no solution on these samples.
        """
