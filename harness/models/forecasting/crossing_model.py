"""The distribution of the time until one signal reaches its threshold."""

from typing import NamedTuple

import numpy as np

from harness.features.history import SENSOR_FEATURE_COUNT
from harness.models.forecasting.member import MemberInputs
from harness.models.forecasting.signal_trends import (
    EXTRAPOLATION_FEATURE_COUNT,
    HALF_LIVES,
    LEVEL_EDGES,
    LEVEL_FEATURE_INDEX,
    Extrapolator,
    LevelTransform,
    SignalHistories,
    Trends,
)
from harness.models.forecasting.stored_trees import StoredTrees
from harness.utils.archive_keys import add_prefix, name_fields, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

# The shared history features that the trees read: each sensor's current and initial level, and two slopes.
SENSOR_FEATURE_INDICES = [0, 1, SENSOR_FEATURE_COUNT - 4, SENSOR_FEATURE_COUNT - 2]
# The log-logistic scale that is added, in quadrature, for each unit of log(threshold / highest level seen).
EXTRAPOLATION_SCALE = 0.15
# The same, for a signal that has been missing for much longer than the forecast time.
SILENCE_SCALE = 0.4
# At a level that few training runs reached, those runs are the fastest, and their correction would make a slow unit's
# forecast early. With no support, the correction shrinks and the scale grows by these fractions.
UNSUPPORTED_SHRINKAGE, UNSUPPORTED_SCALE_GROWTH = 0.5, 0.3
MIN_SCALE = 0.005
# The stored keys of each component's fields, in the order of the fields.
AXIS_KEYS = ("column", "origin", "span", "target", "time_scale")
LINEAR_KEYS = ("low", "high", "coefficients", "intercept")
TRANSFORM_KEYS = ("shift", "power", "slope_factors")
EXTRAPOLATOR_KEYS = ("fleet_rate", "noise_std", "reading_interval", "half_life_index")


class SignalAxis(NamedTuple):
    """Normalizes one column's readings and the ages.

    Attributes
    ----------
    column : int
        The index of the encoded column.
    origin : float
        The fleet's initial reading, which is level 0.
    span : float
        `origin + span` is the furthest reading that training covers, which is level 1. It is negative for a lower
        threshold.
    target : float
        The threshold's level, which is >= 1.
    time_scale : float
    """

    column: int
    origin: float
    span: float
    target: float
    time_scale: float

    def build_histories(self, inputs: MemberInputs) -> SignalHistories:
        """Return the normalized signal of `inputs`."""
        readings = inputs.telemetry.values[:, self.column].astype(np.float64)
        return SignalHistories(
            inputs.telemetry.age / self.time_scale,
            (readings - self.origin) / self.span,
            inputs.start_rows,
            inputs.rows,
        )


def compute_features(
    axis: SignalAxis, extrapolator: Extrapolator, inputs: MemberInputs, target: np.ndarray | float
) -> tuple[Trends, np.ndarray, np.ndarray]:
    """Describe each history's passage to a level.

    Parameters
    ----------
    axis : SignalAxis
    extrapolator : Extrapolator
    inputs : MemberInputs
    target : float or ndarray of shape (n_samples,)
        The normalized level.

    Returns
    -------
    trends : Trends
    log_time : ndarray of shape (n_samples,)
        The log of the extrapolated time.
    features : ndarray of shape (n_samples, n_features)
        `EXTRAPOLATION_FEATURE_COUNT` features of the extrapolation, and then the sensors' features.
    """
    sample_count, trends = len(inputs.rows), extrapolator.fit_trends(axis.build_histories(inputs))
    log_time, features = extrapolator.compute_features(trends, np.broadcast_to(target, sample_count))
    sensor_features = inputs.histories.sensor_features[:, SENSOR_FEATURE_INDICES].reshape(sample_count, -1)
    return trends, log_time, np.hstack([features, sensor_features], dtype=np.float32)


def compute_level_basis(features: np.ndarray) -> np.ndarray:
    """Return a constant, and a weight that falls from 1 at level 0 to 0 at level 1. The shape is (n_samples, 2)."""
    return np.column_stack([np.ones(len(features)), 1 - np.sqrt(features[:, LEVEL_FEATURE_INDEX].clip(0, 1))])


class ClippedLinearModel(NamedTuple):
    """A linear function of features that are clipped to their training ranges, so that it stays bounded.

    Its coefficients vary with the level. Near level 0 a trend is mostly noise and needs a large correction, which
    must not apply to the clear trends at higher levels.

    Attributes
    ----------
    low, high : ndarray of shape (n_features,)
    coefficients : ndarray of shape (2, n_features)
    intercept : ndarray of shape (2,)
        Both have a row for each column of `compute_level_basis`.
    """

    low: np.ndarray
    high: np.ndarray
    coefficients: np.ndarray
    intercept: np.ndarray

    def compute_contributions(self, features: np.ndarray) -> np.ndarray:
        """Return each feature's term, in the shape of `features`, which is (n_samples, n_features)."""
        return features.clip(self.low, self.high) * (compute_level_basis(features) @ self.coefficients)

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the values, of shape (n_samples,), for `features` of shape (n_samples, n_features)."""
        return (
            self.compute_contributions(features).sum(axis=1) + compute_level_basis(features) @ self.intercept
        )


class CrossingModel(NamedTuple):
    """A log-logistic distribution of the time to the threshold.

    Attributes
    ----------
    axis : SignalAxis
    extrapolator : Extrapolator
    extrapolation_weight : float
        The log median is this multiple of the extrapolation's log time, plus the next two terms.
    location_linear : ClippedLinearModel
    location_trees : StoredTrees
        Both read all that `compute_features` returns.
    scale_trees : StoredTrees
        Their sum is the scale at levels that training covers. They read the extrapolation's features alone.
    level_support : ndarray of shape (len(LEVEL_EDGES),)
        From 0 to 1: how well the training runs that reached each level represent the fleet.
    """

    axis: SignalAxis
    extrapolator: Extrapolator
    extrapolation_weight: float
    location_linear: ClippedLinearModel
    location_trees: StoredTrees
    scale_trees: StoredTrees
    level_support: np.ndarray

    def predict_parameters(self, inputs: MemberInputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the log of the median time, in the data's unit, and the scale. Each has shape (n_samples,)."""
        trends, log_time, features = compute_features(self.axis, self.extrapolator, inputs, self.axis.target)
        location = (
            self.extrapolation_weight * log_time
            + self.location_linear.predict(features)
            + self.location_trees.sum_leaf_values(features)
        )
        support = np.interp(trends.last_level, LEVEL_EDGES, self.level_support)
        location += UNSUPPORTED_SHRINKAGE * (1 - support) * (log_time - location)
        scale = self.scale_trees.sum_leaf_values(features[:, :EXTRAPOLATION_FEATURE_COUNT])
        scale_factor = 1 + UNSUPPORTED_SCALE_GROWTH * (1 - (support + self.level_support[-1]) / 2)
        variance = (
            (scale_factor * scale) ** 2
            + (EXTRAPOLATION_SCALE * np.log(self.axis.target / trends.last_level.clip(1, self.axis.target)))
            ** 2
            + (SILENCE_SCALE * trends.silence / (trends.silence + np.exp(location))) ** 2
        )
        return location + np.log(self.axis.time_scale), np.sqrt(variance + MIN_SCALE**2)

    def compute_sensor_contributions(self, inputs: MemberInputs) -> np.ndarray:
        """Return what the sensors add to the log time for each column, of shape (n_samples, n_columns)."""
        features = compute_features(self.axis, self.extrapolator, inputs, self.axis.target)[2]
        # The sensors' features are standardized, so the linear terms are relative to a typical sample.
        contributions = self.location_linear.compute_contributions(features)
        contributions += self.location_trees.compute_contributions(features)
        sensor_contributions = contributions[:, EXTRAPOLATION_FEATURE_COUNT:]
        return sensor_contributions.reshape(len(inputs.rows), len(SENSOR_FEATURE_INDICES), -1).sum(axis=1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the model under its stored keys."""
        transform, *extrapolator_fields = self.extrapolator
        fields = (
            name_fields(self.axis, AXIS_KEYS)
            | name_fields(transform, TRANSFORM_KEYS)
            | name_fields(extrapolator_fields, EXTRAPOLATOR_KEYS)
            | {"extrapolation_weight": self.extrapolation_weight, "level_support": self.level_support}
        )
        return (
            {key: np.array(value) for key, value in fields.items()}
            | add_prefix("linear", name_fields(map(np.asarray, self.location_linear), LINEAR_KEYS))
            | add_prefix("location", self.location_trees.to_arrays())
            | add_prefix("scale", self.scale_trees.to_arrays())
        )

    @staticmethod
    def from_arrays(arrays: Arrays, column_count: int) -> CrossingModel:
        """Rebuild what `to_arrays` returned. Raises ValueError if an array is missing or invalid."""
        positive_keys = {"target", "time_scale", "shift", "fleet_rate", "noise_std", "reading_interval"}
        scalars = {
            key: get_validated_array(arrays, key, positive=key in positive_keys).item()
            for key in (*AXIS_KEYS, *EXTRAPOLATOR_KEYS, "shift", "power", "extrapolation_weight")
        }
        for key, limit in (("column", column_count), ("half_life_index", len(HALF_LIVES))):
            if not isinstance(scalars[key], int) or not 0 <= scalars[key] < limit:
                raise make_corrupt_model_error(key, f"must be an index below {limit}, got {scalars[key]}")
        if not scalars["span"]:
            raise make_corrupt_model_error("span", "must not be 0")
        feature_count = EXTRAPOLATION_FEATURE_COUNT + len(SENSOR_FEATURE_INDICES) * column_count
        slope_factors = get_validated_array(arrays, "slope_factors", len(LEVEL_EDGES) - 1, positive=True)
        transform = LevelTransform(scalars["shift"], scalars["power"], slope_factors)
        linear_shapes = [(feature_count,), (feature_count,), (2, feature_count), (2,)]
        return CrossingModel(
            SignalAxis._make(scalars[key] for key in AXIS_KEYS),
            Extrapolator(transform, *(scalars[key] for key in EXTRAPOLATOR_KEYS)),
            scalars["extrapolation_weight"],
            ClippedLinearModel._make(
                get_validated_array(arrays, f"linear.{key}", *shape)
                for key, shape in zip(LINEAR_KEYS, linear_shapes, strict=True)
            ),
            StoredTrees.from_arrays(select_prefix("location", arrays), feature_count),
            StoredTrees.from_arrays(select_prefix("scale", arrays), EXTRAPOLATION_FEATURE_COUNT),
            get_validated_array(arrays, "level_support", len(LEVEL_EDGES)),
        )
