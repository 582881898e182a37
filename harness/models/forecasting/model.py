"""The trained forecaster, and its serialization."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from harness.features.conditions import RegimeNormalizer
from harness.features.history import TelemetryMatrix
from harness.models.forecasting.age_baseline import StratifiedAgeBaseline
from harness.models.forecasting.boosted_hazard import BoostedHazard
from harness.models.forecasting.causes import CauseClassifier
from harness.models.forecasting.forest_member import ExtraTrees
from harness.models.forecasting.history_scaler import SCALER_KEYS, HistoryScaler
from harness.models.forecasting.log_odds import convert_to_log_odds
from harness.models.forecasting.member import Member, MemberInputs
from harness.models.forecasting.network_member import NetworkEnsemble
from harness.models.forecasting.stacking import Stack
from harness.models.forecasting.threshold_member import ThresholdMember
from harness.models.forecasting.training_set import Preprocessor
from harness.models.history_inputs import to_telemetry
from harness.survival.dataset import ModelInputs
from harness.survival.prediction import SurvivalPrediction
from harness.utils.archive_keys import add_prefix, name_fields, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

CAUSE_CLASSIFIER_KEYS = ("edges", "weights", "bias")  # stored, in the order of the fields
# By `Member.kind`. A member is stored under the prefix "memberINDEX.KIND".
MEMBER_LOADERS: dict[str, Callable[[Arrays, int], Member]] = {
    NetworkEnsemble.kind: NetworkEnsemble.from_arrays,
    ExtraTrees.kind: ExtraTrees.from_arrays,
    BoostedHazard.kind: BoostedHazard.from_arrays,
    ThresholdMember.kind: ThresholdMember.from_arrays,
}
AGE_EFFECT_TIME_COUNT = 12  # of the grid over which age alone's mean life is taken


@dataclass(frozen=True)
class Forecaster:
    """A model of the remaining life, given a unit's history of readings.

    Attributes
    ----------
    times : ndarray of shape (n_times,)
        Horizons, from 0 to at least the longest time for which a training episode was observed.
    preprocessor : Preprocessor
    age_baseline : StratifiedAgeBaseline
    members : sequence of Member
        The models that read the sensors. Empty if age alone has all the weight.
    stack : Stack
        The weights of `members` and of `age_baseline`.
    cause_classifier : CauseClassifier or None
        None with a single cause.
    """

    times: np.ndarray
    preprocessor: Preprocessor
    age_baseline: StratifiedAgeBaseline
    members: Sequence[Member]
    stack: Stack
    cause_classifier: CauseClassifier | None = None

    kind: ClassVar[str] = "forecaster"
    uses_history: ClassVar[bool] = True

    @property
    def normalizer(self) -> RegimeNormalizer:
        """The operating regimes."""
        return self.preprocessor.normalizer

    @property
    def time_scale(self) -> float:
        """The median time for which a training episode was observed."""
        return float(self.preprocessor.scaler.time_scale)

    @property
    def threshold_member(self) -> ThresholdMember | None:
        """The member that extrapolates signals to their thresholds, if there is one."""
        return next((member for member in self.members if isinstance(member, ThresholdMember)), None)

    @property
    def notes(self) -> list[str]:
        """Sentences on how far the forecast extrapolates."""
        return self.threshold_member.describe_extrapolation() if self.threshold_member else []

    def predict_curves(
        self,
        telemetry: TelemetryMatrix,
        rows: np.ndarray,
        extra_times: Sequence[float] | np.ndarray = (),
        explain: bool = False,
    ) -> tuple[SurvivalPrediction, np.ndarray]:
        """Forecast from each of `rows`, given its episode's readings up to that row.

        Parameters
        ----------
        telemetry : TelemetryMatrix
            The encoded readings.
        rows : ndarray of int, of shape (n_rows,)
            The rows to forecast from.
        extra_times : sequence of float
            Horizons at which to evaluate the curves exactly, besides `times`. They are linear in between.
        explain : bool, default False
            Whether to compute attributions.

        Returns
        -------
        curves : SurvivalPrediction
        attributions : ndarray of shape (n_rows, n_columns + 1)
            How much each encoded column, and last the age, shortens the log remaining life. Zero without `explain`.
        """
        times = np.union1d(self.times, np.minimum(extra_times, self.times[-1]))
        survival = np.empty((len(rows), len(times)))
        attributions = np.zeros((len(rows), telemetry.values.shape[1] + 1), np.float32)
        for batch, inputs in self.preprocessor.iter_inputs(telemetry, rows):
            survival[batch] = self.stack.combine(
                [convert_to_log_odds(member.predict_survival(inputs, times)) for member in self.members],
                self.age_baseline.predict_survival(telemetry.values[rows[batch]], inputs.age, times),
                times,
            )
            if explain:
                attributions[batch] = self._explain(inputs)
        return SurvivalPrediction.from_survival(times, survival, linear=True), attributions

    def assign_causes(
        self, telemetry: TelemetryMatrix, rows: np.ndarray, curves: SurvivalPrediction
    ) -> SurvivalPrediction:
        """Return the `curves` of `rows`, with `by_cause` set if there are several causes."""
        if self.cause_classifier is None:
            return curves
        interval_count, cause_count = self.cause_classifier.bias.shape
        cause_probabilities = np.empty((interval_count, len(rows), cause_count))
        for batch, inputs in self.preprocessor.iter_inputs(telemetry, rows):
            cause_probabilities[:, batch] = self.cause_classifier.predict_probabilities(inputs.histories)
        return curves._replace(by_cause=self.cause_classifier.split_curves(curves, cause_probabilities))

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        """Forecast from every reading of a log, with time counted from that reading."""
        telemetry = to_telemetry(inputs)
        survival = self.predict_curves(telemetry, np.arange(len(telemetry.age)), times)[0].evaluate_at(times)
        return SurvivalPrediction.from_survival(times, survival)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the model as arrays that `numpy.savez` stores without pickling."""
        arrays: dict[str, Any] = {"times": self.times} | add_prefix("stack", self.stack._asdict())
        arrays |= self.normalizer.to_arrays() | name_fields(self.preprocessor.scaler, SCALER_KEYS)
        arrays |= self.age_baseline.to_arrays()
        if self.cause_classifier:
            arrays |= name_fields(self.cause_classifier, CAUSE_CLASSIFIER_KEYS)
        for index, member in enumerate(self.members):
            arrays |= add_prefix(f"member{index}.{member.kind}", member.to_arrays())
        return add_prefix("forecaster", {name: np.array(value) for name, value in arrays.items()})

    @staticmethod
    def from_arrays(arrays: Arrays, feature_count: int, cause_count: int = 1) -> Forecaster:
        """Rebuild what `to_arrays` returned. Raises ValueError if an array is missing or invalid."""
        arrays = select_prefix("forecaster", arrays)
        times = get_validated_array(arrays, "times", None)
        normalizer = RegimeNormalizer.from_arrays(arrays)
        if len(normalizer.mean) != feature_count:
            raise make_corrupt_model_error("mean", f"must have feature_count={feature_count} elements")
        if len(times) < 2 or times[0] != 0 or (np.diff(times) <= 0).any():
            raise make_corrupt_model_error("times", "must ascend from 0")
        stack = Stack.from_arrays(select_prefix("stack", arrays))
        return Forecaster(
            times,
            Preprocessor(normalizer, HistoryScaler.from_arrays(arrays)),
            StratifiedAgeBaseline.from_arrays(arrays, feature_count),
            [_load_member(arrays, index, feature_count) for index in range(stack.coefficients.shape[1])],
            stack,
            CauseClassifier.from_arrays(arrays, feature_count, cause_count) if cause_count > 1 else None,
        )

    def _explain(self, inputs: MemberInputs) -> np.ndarray:
        """Return the weighted mean of the members' attributions and of age alone's."""
        values, weights = inputs.telemetry.values[inputs.rows], self.stack.member_weights
        attributions = np.zeros((len(values), values.shape[1] + 1))
        for member, weight in zip(self.members, weights, strict=True):
            attributions += weight * member.explain(inputs)
        times = np.linspace(0, self.time_scale, AGE_EFFECT_TIME_COUNT)
        mean_age = np.full(len(values), inputs.scaler.context_mean[0] * self.time_scale)
        typical_life, life = (
            self.age_baseline.predict_survival(values, age, times).sum(axis=1)
            for age in (mean_age, inputs.age)
        )
        attributions[:, -1] += (1 - weights.sum()) * np.log(typical_life / life)
        return attributions


def _load_member(arrays: Arrays, index: int, column_count: int) -> Member:
    for kind, load in MEMBER_LOADERS.items():
        if member_arrays := select_prefix(f"member{index}.{kind}", arrays):
            return load(member_arrays, column_count)
    raise make_corrupt_model_error(f"member{index}", "is missing")
