"""The forecaster's member for failures that are defined by thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from harness.fleet.fleet import Episodes
from harness.fleet.schema import Threshold
from harness.fleet.thresholds import mark_crossings
from harness.models.forecasting.age_baseline import AgeBaseline, fit_age_baseline
from harness.models.forecasting.crossing_model import CrossingModel
from harness.models.forecasting.crossing_training import CrossingValidation, fit_crossing_model
from harness.models.forecasting.member import MemberInputs, TrainingSet
from harness.utils.archive_keys import add_prefix, name_fields, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

# Failures can weigh and calibrate the members if there are this many, and they are either a third of the lives
# or five times as many. Otherwise they are the few fastest units, and say nothing of the others' long lives.
MIN_FAILURE_COUNT, MIN_FAILURE_FRACTION, AMPLE_FAILURE_COUNT = 10, 1 / 3, 50
REFERENCE_SAMPLE_COUNT = 1000
# The curves reach this multiple of the longest 90% quantile that is common in training.
MAX_TIME_FACTOR = 3
OTHER_FAILURE_KEYS = ("ages", "hazard", "late_rate")


@dataclass(frozen=True)
class ThresholdMember:
    """The time until the first of several independent events: each crossing, and any other failure.

    Attributes
    ----------
    crossings : sequence of CrossingModel
        One for each threshold towards which the training signals moved.
    other_failures : AgeBaseline
        The hazard of the failures that `crossings` do not describe. It is 0 if training had none.
    typical_log_time : float
        The median over the training samples of the log median time.
    max_time : float
        How far the curves must reach. It may be many times the longest observed life.
    notes : sequence of str
        What `describe_extrapolation` returns.
    """

    crossings: Sequence[CrossingModel]
    other_failures: AgeBaseline
    typical_log_time: float
    max_time: float
    notes: Sequence[str]

    kind: ClassVar[str] = "threshold"

    def predict_survival(self, inputs: MemberInputs, times: np.ndarray) -> np.ndarray:
        """Return survival of shape (n_samples, n_times). See `Member`."""
        survival = self.other_failures.predict_survival(inputs.age, times)
        with np.errstate(divide="ignore"):
            log_times = np.log(times)
        for crossing in self.crossings:
            location, scale = crossing.predict_parameters(inputs)
            survival *= (1 - np.tanh((log_times - location[:, None]) / (2 * scale[:, None]))) / 2
        return survival

    def explain(self, inputs: MemberInputs) -> np.ndarray:
        """Attribute the time to each history's nearest threshold. See `Member`."""
        locations = np.array([crossing.predict_parameters(inputs)[0] for crossing in self.crossings])
        effects = np.zeros((len(inputs.rows), inputs.telemetry.values.shape[1] + 1))
        for index, crossing in enumerate(self.crossings):
            if len(samples := np.flatnonzero(locations.argmin(axis=0) == index)):
                effects[samples, :-1] = -crossing.compute_sensor_contributions(inputs.select_samples(samples))
                # The signal's own level and trend account for the rest.
                effects[samples, crossing.axis.column] += (
                    self.typical_log_time - locations[index, samples] - effects[samples].sum(axis=1)
                )
        return effects

    def describe_extrapolation(self) -> list[str]:
        """Return, for each threshold, how far it is beyond the training readings, and the held-out error."""
        return list(self.notes)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the model as arrays that `numpy.savez` stores without pickling."""
        arrays = name_fields(self.other_failures, OTHER_FAILURE_KEYS) | {
            "crossing_count": np.array(len(self.crossings)),
            "typical_log_time": np.array(self.typical_log_time),
            "max_time": np.array(self.max_time),
            "notes": np.array(self.notes, str),
        }
        for index, crossing in enumerate(self.crossings):
            arrays |= add_prefix(f"crossing{index}", crossing.to_arrays())
        return arrays

    @staticmethod
    def from_arrays(arrays: Arrays, column_count: int) -> ThresholdMember:
        """Rebuild what `to_arrays` returned. Raises ValueError if an array is missing or invalid."""
        crossing_count = int(np.ceil(get_validated_array(arrays, "crossing_count", positive=True)))
        if "notes" not in arrays or arrays["notes"].dtype.kind != "U" or arrays["notes"].ndim != 1:
            raise make_corrupt_model_error("notes", "must be a list of strings")
        return ThresholdMember(
            [
                CrossingModel.from_arrays(select_prefix(f"crossing{index}", arrays), column_count)
                for index in range(crossing_count)
            ],
            AgeBaseline.from_arrays(arrays),
            float(get_validated_array(arrays, "typical_log_time")),
            float(get_validated_array(arrays, "max_time", positive=True)),
            arrays["notes"].tolist(),
        )


@dataclass(frozen=True)
class ThresholdLearner:
    """Fits a `ThresholdMember`, which calibrates itself and needs no failure.

    Attributes
    ----------
    thresholds : sequence of Threshold
        Their columns are among the training set's `column_names`.
    """

    thresholds: Sequence[Threshold]

    name: ClassVar[str] = "threshold"

    @staticmethod
    def is_sufficient_alone(episodes: Episodes) -> bool:
        """Return whether the failures among `episodes` are too few to weigh or calibrate a stack."""
        required_count = np.clip(
            MIN_FAILURE_FRACTION * len(episodes.end), MIN_FAILURE_COUNT, AMPLE_FAILURE_COUNT
        )
        return bool(episodes.failed.sum() < required_count)

    def fit(self, data: TrainingSet, seconds: float, seed: int) -> ThresholdMember | None:
        """Fit as `MemberLearner` describes. Return None if no signal moves towards its threshold in two units."""
        rng, telemetry = np.random.default_rng(seed), data.inputs.telemetry
        crossings, notes, has_crossed = [], [], np.zeros(len(data.episodes.end), bool)
        for threshold in self.thresholds:
            fitted = fit_crossing_model(data, threshold, seconds / len(self.thresholds), rng)
            if fitted is None:
                notes.append(
                    f"Fewer than two training units moved towards {threshold.describe_condition()}, so the "
                    "forecast does not extrapolate to it."
                )
                continue
            crossings.append(fitted[0])
            notes.append(_describe_fit(threshold, *fitted))
            has_crossed[
                telemetry.episode[mark_crossings(telemetry.values[:, fitted[0].axis.column], threshold)]
            ] = True
        if not crossings:
            return None
        episodes = data.episodes._replace(cause=np.where(has_crossed, 0, data.episodes.cause))
        other_failures = fit_age_baseline(episodes.select_rows(np.unique(telemetry.episode)))
        reference = data.inputs.select_samples(slice(REFERENCE_SAMPLE_COUNT))
        location, scale = np.swapaxes(
            [crossing.predict_parameters(reference) for crossing in crossings], 0, 1
        )
        log_upper_quantile = (location + np.log(9) * scale).min(axis=0)
        max_time = MAX_TIME_FACTOR * float(np.exp(np.quantile(log_upper_quantile, 0.99)))
        return ThresholdMember(
            crossings, other_failures, float(np.median(location.min(axis=0))), max_time, notes
        )


def _describe_fit(threshold: Threshold, model: CrossingModel, validation: CrossingValidation) -> str:
    axis = model.axis
    if axis.target == 1:
        extent = (
            f"Training units reached {threshold.describe_condition()}, so that level is not extrapolated."
        )
    else:
        extent = (
            f"The forecast extrapolates to {threshold.describe_condition()}: from a typical start of "
            f"{axis.origin:.4g}, that is {axis.target:.3g} times as far as two training units got "
            f"({axis.origin + axis.span:.4g}). The intervals widen with that distance, but cannot foresee a change "
            "of trend beyond it."
        )
    return (
        f"{extent} On {validation.unit_count:,} held-out units, the time to the levels that they reached had a "
        f"median error of {np.expm1(validation.log_error):.0%}."
    )
