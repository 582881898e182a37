"""Extremely randomized trees of the log remaining life, as a member of the forecaster.

Trees need no scaling and find interactions in a few units, where networks cannot. Their mean and spread define a
log-logistic distribution. There are two variants. One predicts the remaining life from a few selected features,
which suits a clear signal. The other predicts its ratio to a power of the age from all features, which carries over
to lives that are longer or shorter than any in training.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from harness.features.history import (
    CONTEXT_FEATURE_COUNT,
    HALF_LIVES,
    LEVEL_FEATURE_COUNT,
    SENSOR_FEATURE_COUNT,
)
from harness.models.forecasting.log_odds import convert_to_survival
from harness.models.forecasting.member import MemberInputs, TrainingSet
from harness.models.forecasting.stored_trees import StoredTrees
from harness.models.forecasting.training_set import build_member_inputs
from harness.utils.archive_keys import add_prefix, select_prefix
from harness.utils.stored_arrays import Arrays, get_validated_array

FEATURES_PER_COLUMN = SENSOR_FEATURE_COUNT + 5
AGE_OFFSET = 0.02  # in units of the time scale; keeps the log of age 0 finite
# The logistic scale of the log remaining life is SPREAD_FACTOR * hypot(the trees' standard deviation, MIN_SPREAD).
SPREAD_FACTOR, MIN_SPREAD = 0.55, 0.1
MIN_FAILURE_COUNT = 2
# A history starts late if its first age exceeds this quantile of the training episodes', plus AGE_OFFSET.
START_AGE_QUANTILE = 0.9
FEATURE_FRACTION = 0.5  # of the features, tried at each split
PILOT_FRACTION, LATE_FRACTION = 0.3, 0.2  # of the time, for the pilot forest and for that of late histories
MIN_TREE_COUNT, MAX_TREE_COUNT = 6, 120
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 300, 3000  # of one tree
SECONDS_PER_CELL = 3e-7  # the estimated CPU time of one tree, for each sample and each feature tried


class Forest(NamedTuple):
    """Trees that each predict log(remaining life / age ** exponent), in units of the time scale."""

    trees: StoredTrees
    age_exponents: np.ndarray  # (n_trees,)

    def predict_log_life(self, features: np.ndarray, log_age: np.ndarray) -> np.ndarray:
        """Return each tree's log remaining life, of shape (n_samples, n_trees)."""
        return self.trees.value[self.trees.find_leaves(features)] + np.outer(log_age, self.age_exponents)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields under their stored keys."""
        return self.trees.to_arrays() | {"age_exponents": self.age_exponents}

    @staticmethod
    def from_arrays(arrays: Arrays, column_count: int) -> Forest:
        """Validate and rebuild what `to_arrays` returned."""
        trees = StoredTrees.from_arrays(arrays, FEATURES_PER_COLUMN * column_count + CONTEXT_FEATURE_COUNT)
        return Forest(trees, get_validated_array(arrays, "age_exponents", len(trees.roots)))


@dataclass(frozen=True)
class ExtraTrees:
    """One forest for complete histories, and one for those that start late. See `Member` for the methods.

    A single forest that also learned from truncated histories would be less accurate on complete ones.
    """

    complete_forest: Forest
    late_forest: Forest
    max_start_age: float  # of a complete history

    kind: ClassVar[str] = "extra_trees"

    def predict_survival(self, inputs: MemberInputs, times: np.ndarray) -> np.ndarray:
        """Return survival of shape (n_samples, n_times)."""
        features, log_age = _compute_features(inputs), _compute_log_age(inputs)
        location, spread = np.empty((2, len(features), 1))
        for forest, mask in self._assign_forests(inputs):
            log_life = forest.predict_log_life(features[mask], log_age[mask])
            location[mask, 0], spread[mask, 0] = log_life.mean(axis=1), log_life.std(axis=1)
        scale = SPREAD_FACTOR * np.hypot(spread, MIN_SPREAD)
        return convert_to_survival((inputs.scaler.compute_log_time(times) - location) / scale, times)

    def explain(self, inputs: MemberInputs) -> np.ndarray:
        """Return the trees' path attributions, summed over each column's features."""
        features = _compute_features(inputs)
        effects = np.empty(features.shape, np.float32)
        relative_log_age = _compute_log_age(inputs) - np.log(inputs.scaler.context_mean[0] + AGE_OFFSET)
        for forest, mask in self._assign_forests(inputs):
            effects[mask] = -forest.trees.compute_contributions(features[mask]) / len(forest.age_exponents)
            effects[mask, -1] -= forest.age_exponents.mean() * relative_log_age[mask]
        sensor_effects, age_effects = np.hsplit(effects, [-CONTEXT_FEATURE_COUNT])
        return np.column_stack(
            [
                sensor_effects.reshape(len(effects), FEATURES_PER_COLUMN, -1).sum(axis=1),
                age_effects.sum(axis=1),
            ]
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return both forests."""
        return (
            add_prefix("complete", self.complete_forest.to_arrays())
            | add_prefix("late", self.late_forest.to_arrays())
            | {"max_start_age": np.array(self.max_start_age)}
        )

    @staticmethod
    def from_arrays(arrays: Arrays, column_count: int) -> ExtraTrees:
        """Validate and rebuild what `to_arrays` returned."""
        return ExtraTrees(
            Forest.from_arrays(select_prefix("complete", arrays), column_count),
            Forest.from_arrays(select_prefix("late", arrays), column_count),
            float(get_validated_array(arrays, "max_start_age")),
        )

    def _assign_forests(self, inputs: MemberInputs) -> list[tuple[Forest, np.ndarray]]:
        is_late = inputs.telemetry.age[inputs.start_rows] > self.max_start_age
        return [(self.complete_forest, ~is_late), (self.late_forest, is_late)]


@dataclass(frozen=True)
class ExtraTreesLearner:
    """The `MemberLearner` of `ExtraTrees`.

    Attributes
    ----------
    name : str
    age_exponents : tuple of float
        Successive trees cycle through these. See `Forest`.
    max_feature_count : int or None
        How many features to keep, by their importance in a pilot forest. None keeps all.
    """

    name: str
    age_exponents: tuple[float, ...]
    max_feature_count: int | None

    def fit(self, data: TrainingSet, seconds: float, seed: int) -> ExtraTrees | None:
        """Fit as `MemberLearner.fit` describes. Returns None with fewer than `MIN_FAILURE_COUNT` failures.

        A pilot forest of the failed episodes selects the features, and completes each censored life with its
        forecast from that life's last reading.
        """
        telemetry = data.inputs.telemetry
        first_rows = np.unique(telemetry.episode, return_index=True)[1]
        max_start_age = (
            np.quantile(telemetry.age[first_rows], START_AGE_QUANTILE) + AGE_OFFSET * data.time_scale
        )
        is_complete = telemetry.age[data.inputs.start_rows] <= max_start_age
        if len(np.unique(data.inputs.episode[is_complete & data.failed])) < MIN_FAILURE_COUNT:
            return None
        grower = _ForestGrower(data.inputs, self.age_exponents, np.random.default_rng(seed))
        remaining_time = data.remaining_time
        if self.max_feature_count or not data.failed.all():
            pilot = grower.grow_forest(is_complete & data.failed, remaining_time, PILOT_FRACTION * seconds)
            remaining_time, seconds = _complete_censored_lives(data, pilot), (1 - PILOT_FRACTION) * seconds
        if self.max_feature_count:
            grower.select_features(self.max_feature_count)
        return ExtraTrees(
            grower.grow_forest(is_complete, remaining_time, (1 - LATE_FRACTION) * seconds),
            grower.grow_forest(np.ones_like(is_complete), remaining_time, LATE_FRACTION * seconds),
            float(max_start_age),
        )


LIFE_TREES = ExtraTreesLearner("extra trees", age_exponents=(0.0,), max_feature_count=40)
RATIO_TREES = ExtraTreesLearner(
    "extra trees of life over age", age_exponents=(0.5, 1.0), max_feature_count=None
)


class _ForestGrower:
    """Grows forests on subsets of `inputs`, with all features until `select_features` is called."""

    def __init__(
        self, inputs: MemberInputs, age_exponents: tuple[float, ...], rng: np.random.Generator
    ) -> None:
        self._inputs, self._age_exponents, self._rng = inputs, age_exponents, rng
        feature_count = FEATURES_PER_COLUMN * inputs.telemetry.values.shape[1] + CONTEXT_FEATURE_COUNT
        self._feature_indices, self._importance = np.arange(feature_count), np.zeros(feature_count)

    def select_features(self, feature_count: int) -> None:
        """Keep the context, and the features that were most important in the trees grown so far."""
        self._importance[-CONTEXT_FEATURE_COUNT:] = np.inf
        self._feature_indices = np.sort(np.argsort(-self._importance, kind="stable")[:feature_count])

    def grow_forest(self, mask: np.ndarray, remaining_time: np.ndarray, seconds: float) -> Forest:
        """Grow each tree on its own random subset of the samples in `mask`."""
        from sklearn.tree import ExtraTreeRegressor  # slow to import, and `predict` does not need it

        indices = np.flatnonzero(mask)[: 4 * MAX_SAMPLE_COUNT]
        total_count = seconds / (SECONDS_PER_CELL * FEATURE_FRACTION * len(self._feature_indices))
        sample_count = min(int(np.clip(total_count / 40, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT)), len(indices))
        tree_count = int(
            np.clip(total_count / max(sample_count, MIN_SAMPLE_COUNT), MIN_TREE_COUNT, MAX_TREE_COUNT)
        )
        inputs = self._inputs.select_samples(indices)
        features = _compute_features(inputs)[:, self._feature_indices]
        log_life, log_age = inputs.scaler.compute_log_time(remaining_time[indices]), _compute_log_age(inputs)
        age_exponents, estimators = np.resize(self._age_exponents, tree_count), []
        for age_exponent in age_exponents:
            samples = self._rng.choice(len(indices), sample_count, replace=False)
            estimator = ExtraTreeRegressor(
                min_samples_leaf=2, max_features=FEATURE_FRACTION, random_state=self._rng.integers(2**31)
            )
            targets = (log_life - age_exponent * log_age)[samples]
            estimators.append(estimator.fit(np.asfortranarray(features[samples]), targets, check_input=False))
            self._importance[self._feature_indices] += estimator.tree_.compute_feature_importances()
        trees = StoredTrees.from_sklearn(estimators)
        feature = np.where(trees.feature < 0, trees.feature, self._feature_indices[trees.feature])
        return Forest(trees._replace(feature=feature.astype(np.int32)), age_exponents)


def _complete_censored_lives(data: TrainingSet, forest: Forest) -> np.ndarray:
    """Return each sample's remaining time, with a censored life extended as `forest` forecasts at its end."""
    telemetry, standardized_values, *_, scaler = data.inputs
    censored, episode_index = np.unique(data.inputs.episode[~data.failed], return_inverse=True)
    remaining_time = data.remaining_time.astype(float)
    if len(censored):
        start_rows, last_rows = telemetry.episode.searchsorted([censored, censored + 1]) - [[0], [1]]
        inputs = build_member_inputs(telemetry, standardized_values, start_rows, last_rows, scaler)
        log_life = forest.predict_log_life(_compute_features(inputs), _compute_log_age(inputs)).mean(axis=1)
        extension = inputs.age + data.time_scale * np.exp(log_life) - data.episodes.end[censored]
        remaining_time[~data.failed] += extension.clip(0)[episode_index]
    return remaining_time


def _compute_log_age(inputs: MemberInputs) -> np.ndarray:
    return np.log(inputs.age.clip(0) / inputs.scaler.time_scale + AGE_OFFSET)


def _compute_features(inputs: MemberInputs) -> np.ndarray:
    """Return the history features, with the sums of them that a tree cannot form: levels, and total changes."""
    sensor_features, context = inputs.histories
    unscaled = sensor_features * inputs.scaler.sensor_feature_std[:, None].astype(np.float32)
    # The differences between successive means add up to each mean's change from the initial level.
    differences = unscaled[:, LEVEL_FEATURE_COUNT : LEVEL_FEATURE_COUNT + len(HALF_LIVES)]
    changes = np.cumsum(differences[:, ::-1], axis=1)[:, ::-1]
    levels = unscaled[:, 1:2] + changes[:, [0, 4]]
    latest = inputs.standardized_values[inputs.rows, None]
    parts = [sensor_features, changes[:, [0, 2]], levels, np.where(np.isnan(latest), levels[:, :1], latest)]
    return np.hstack([*(part.reshape(len(context), -1) for part in parts), context], dtype=np.float32)
