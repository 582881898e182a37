"""Saving and explaining any registered model, with the scaling and cause-specific fits around it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from harness.models.cause_specific import CauseSpecificModel
from harness.models.scaling import ScaledModel
from harness.survival.dataset import Causes, ModelInputs, SurvivalDataset
from harness.survival.fleet_curve import list_step_times
from harness.survival.learner import FittedModel
from harness.survival.prediction import SurvivalPrediction
from harness.utils.archive_keys import add_prefix, select_prefix
from harness.utils.sampling import sample_evenly
from harness.utils.stored_arrays import Arrays, get_validated_array

# A model's risk may be a sum over its curve, for which this many times are enough.
RISK_TIME_COUNT = 20


@dataclass(frozen=True)
class FittedPipeline:
    """A `SnapshotModel` made of a fitted model that has only `predict` and `to_arrays`.

    Attributes
    ----------
    model : FittedModel
        What the learner of a `Candidate` returned.
    times : ndarray of shape (n_times,)
        The training event times.
    reference : ndarray of shape (n_features,)
        The mean training sample, against which features are explained.
    """

    model: Any
    times: np.ndarray
    reference: np.ndarray

    kind: ClassVar[str] = "pipeline"
    uses_history: ClassVar[bool] = False

    @staticmethod
    def from_training(model: FittedModel, data: SurvivalDataset) -> FittedPipeline:
        """Wrap a model that was fitted on all of `data`."""
        reference = np.where(
            data.level_counts > 0, np.median(data.features, axis=0).round(), data.features.mean(axis=0)
        )
        return FittedPipeline(model, list_step_times(data), reference)

    @staticmethod
    def from_arrays(
        arrays: Arrays, load: Callable[[Arrays], FittedModel], feature_count: int, cause_count: int
    ) -> FittedPipeline:
        """Rebuild the pipeline. `load` is the registry entry's, and rebuilds the innermost model."""

        def load_scaled(stored: Arrays) -> FittedModel:
            return ScaledModel.from_arrays(stored, load) if ScaledModel.is_stored_in(stored) else load(stored)

        stored = select_prefix("model", arrays)
        is_cause_specific = CauseSpecificModel.is_stored_in(stored)
        model = (
            CauseSpecificModel.from_arrays(stored, load_scaled, cause_count)
            if is_cause_specific
            else load_scaled(stored)
        )
        pipeline = FittedPipeline(
            model,
            get_validated_array(arrays, "times", None),
            get_validated_array(arrays, "reference", feature_count),
        )
        # This raises if the arrays' shapes disagree.
        pipeline.predict(ModelInputs(pipeline.reference[None]), pipeline.times[:1])
        return pipeline

    def to_arrays(self) -> dict[str, Any]:
        """Return all of the pipeline, as arrays."""
        return {"times": self.times, "reference": self.reference} | add_prefix(
            "model", self.model.to_arrays()
        )

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Predict curves from age 0."""
        return self.model.predict(inputs, times)

    def compute_risk(self, inputs: ModelInputs, causes: Causes) -> np.ndarray:
        """Return the model's risk score for the failures of interest."""
        return (
            self.predict(inputs, sample_evenly(self.times, RISK_TIME_COUNT))
            .select_causes(causes.target_codes)
            .risk
        )

    def explain(self, inputs: ModelInputs, causes: Causes) -> np.ndarray:
        """Return the decrease in risk when each feature in turn takes its reference value.

        Where the risk is additive in the features, as Cox's is, these are the Shapley values.
        """
        risk, contributions = self.compute_risk(inputs, causes), np.empty(inputs.features.shape)
        for feature, value in enumerate(self.reference):
            occluded = inputs.features.copy()
            occluded[:, feature] = value
            contributions[:, feature] = risk - self.compute_risk(inputs._replace(features=occluded), causes)
        return contributions
