"""The weighted mean of a forest's curves and a ridge Cox model's."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from harness.features.encoding import FeatureEncoder
from harness.forest.trees import Trees
from harness.models.forest import NO_TIMES, AnyForest, load_forest
from harness.models.ridge_cox import FittedRidgeCox
from harness.survival.dataset import Causes, ModelInputs, SurvivalDataset
from harness.survival.prediction import SurvivalPrediction
from harness.utils.archive_keys import add_prefix, select_prefix
from harness.utils.sampling import sample_evenly
from harness.utils.stored_arrays import Arrays, get_validated_array

MEAN_RISK_SAMPLE_COUNT = 100


@dataclass(frozen=True)
class FittedBlend:
    """A `SnapshotModel` whose curves and risk are weighted means of its members'.

    Attributes
    ----------
    forest : FittedForest or ExposureForest
    cox : FittedRidgeCox
    cox_weight : float
        From 0 to 1. The forest has the rest.
    mean_risks : ndarray of shape (2,)
        The forest's and Cox's mean risk in training. Cox's risk is rescaled to the forest's mean.
    """

    forest: AnyForest
    cox: FittedRidgeCox
    cox_weight: float
    mean_risks: np.ndarray

    kind: ClassVar[str] = "blend"
    uses_history: ClassVar[bool] = False

    @staticmethod
    def from_members(
        forest: AnyForest, cox: FittedRidgeCox, data: SurvivalDataset, train_indices: np.ndarray
    ) -> FittedBlend:
        """Return the equal blend of two models that were fitted on `train_indices` of `data`."""
        inputs = ModelInputs(data.features[sample_evenly(train_indices, MEAN_RISK_SAMPLE_COUNT)])
        risks = [
            member.predict(inputs, NO_TIMES).select_causes(data.causes.target_codes).risk
            for member in (forest, cox)
        ]
        return FittedBlend(forest, cox, 0.5, np.mean(risks, axis=1).clip(1e-100))

    @staticmethod
    def from_arrays(arrays: Arrays, encoding: FeatureEncoder, cause_count: int) -> FittedBlend:
        """Rebuild the model from `to_arrays`. Raises ValueError if they are inconsistent."""
        cox = FittedRidgeCox.from_arrays(select_prefix("cox", arrays), len(encoding.names))
        cox_weight = float(get_validated_array(arrays, "cox_weight"))
        if not 0 <= cox_weight <= 1 or len(cox.ridges) not in (1, cause_count):
            raise ValueError(f"cox_weight must be from 0 to 1, and cox.ridges of length 1 or {cause_count}")
        forest = load_forest(arrays, encoding, cause_count)
        return FittedBlend(
            forest, cox, cox_weight, get_validated_array(arrays, "mean_risks", 2, positive=True)
        )

    def to_arrays(self) -> dict[str, Any]:
        """Return both members and the weight, as arrays."""
        members = self.forest.to_arrays() | add_prefix("cox", self.cox.to_arrays())
        return members | {"cox_weight": self.cox_weight, "mean_risks": self.mean_risks}

    @property
    def times(self) -> np.ndarray:
        """The times at which the forest's curves step."""
        return self.forest.times

    @property
    def trees(self) -> Trees:
        """The forest's trees."""
        return self.forest.trees

    def assign_causes(self, data: SurvivalDataset) -> FittedBlend:
        """Return the same blend, whose forest tells apart the causes of the training `data`."""
        return replace(self, forest=self.forest.assign_causes(data))

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Predict at the ascending `times`, which count from each sample's entry age if it has one."""
        predictions = self.forest.predict(inputs, times), self.cox.predict(inputs, times)
        return self.combine_predictions(*predictions, has_entry=inputs.entry is not None)

    def combine_predictions(
        self, forest: SurvivalPrediction, cox: SurvivalPrediction, has_entry: bool
    ) -> SurvivalPrediction:
        """Return the blend's prediction, given its members' for the same samples and times.

        With `has_entry`, a member's risk depends on the times, so the risk is the sum of the failure probabilities.
        """
        values = (1 - self.cox_weight) * forest.values + self.cox_weight * cox.values
        risk = (1 - values).sum(axis=1) if has_entry else self._combine_risks(forest.risk, cox.risk)
        cox_by_cause = cox.by_cause or _divide_among_causes(cox, forest)
        by_cause = tuple(
            self.combine_predictions(*members, has_entry)
            for members in zip(forest.by_cause, cox_by_cause, strict=True)
        )
        return SurvivalPrediction(forest.times, values, risk, by_cause=by_cause)

    def compute_risk(self, inputs: ModelInputs, causes: Causes) -> np.ndarray:
        """Return the weighted mean of the members' risks, for the failures of interest."""
        cox_risk = self.cox.predict(inputs, NO_TIMES).select_causes(causes.target_codes).risk
        return self._combine_risks(self.forest.compute_risk(inputs, causes), cox_risk)

    def explain(self, inputs: ModelInputs, causes: Causes) -> np.ndarray:
        """Return the weighted mean of the members' attributions, in units of `compute_risk`."""
        cox_effects = self.cox.explain(
            inputs.features, causes.target_codes if len(self.cox.ridges) > 1 else [1]
        )
        if self.cox_weight == 1:
            return self._combine_risks(0 * cox_effects, cox_effects)
        scale = self.forest.get_attribution_scale(self.mean_risks[0], causes)
        return self._combine_risks(scale * self.forest.explain(inputs, causes), cox_effects)

    def _combine_risks(self, forest_risk: np.ndarray, cox_risk: np.ndarray) -> np.ndarray:
        forest_mean, cox_mean = self.mean_risks
        return (1 - self.cox_weight) * forest_risk + self.cox_weight * forest_mean / cox_mean * cox_risk


def _divide_among_causes(
    pooled: SurvivalPrediction, reference: SurvivalPrediction
) -> list[SurvivalPrediction]:
    """Divide each decrement of `pooled` among the causes of `reference`, if any, in the ratio of their incidences."""
    if not reference.by_cause:
        return []
    incidence = reference.incidence
    incidence = (
        incidence + 1e-9 * incidence[:, -1:] + 1e-100
    )  # before a first failure, the last ratio decides
    fractions = incidence / incidence.sum(axis=2, keepdims=True)
    values = 1 - (-np.diff(pooled.values, prepend=1)[..., None] * fractions).cumsum(axis=1)
    return [
        SurvivalPrediction(
            pooled.times, values[..., index], pooled.risk * cause.risk / reference.risk.clip(1e-100)
        )
        for index, cause in enumerate(reference.by_cause)
    ]
