"""Fitting a `CrossingModel` on the times that the training signals took to reach lower levels."""

from typing import Any, NamedTuple

import numpy as np

from harness.fleet.schema import Threshold
from harness.models.forecasting.crossing_model import (
    ClippedLinearModel,
    CrossingModel,
    SignalAxis,
    compute_features,
    compute_level_basis,
)
from harness.models.forecasting.member import TrainingSet
from harness.models.forecasting.passages import (
    Passages,
    compute_level_support,
    fit_signal_axis,
    sample_passages,
    select_extrapolator,
)
from harness.models.forecasting.signal_trends import EXTRAPOLATION_FEATURE_COUNT, Extrapolator
from harness.models.forecasting.stored_trees import StoredTrees
from harness.models.forecasting.training_set import build_member_inputs

FOLD_COUNT = 5
MIN_PASSAGE_COUNT, MAX_PASSAGE_COUNT, PASSAGES_PER_SECOND = 300, 10_000, 1500
TREE_COUNT, MIN_LEAF_SIZE, MAX_SPLIT_FEATURE_COUNT = 10, 5, 24
COMPLETION_ITERATION_COUNT = 2
# Ridge penalties on standardized features, relative to the mean squared error, for each column of the level basis.
RIDGE_PENALTIES = np.array([0.3, 0.0075])
SENSOR_PENALTY_FACTOR = 10  # a sensor's features vary mostly between units, of which there are few
# It is added for each unit of level beyond training, where a linear term would stay at its extreme value.
EXTRAPOLATION_PENALTY = 10
# Trees cannot predict times that training did not see, so only their corrections apply beyond this level.
MAX_DIRECT_TARGET = 1.05
INTERVAL_LEVEL = 0.8
# The scale of a passage that no training run could follow is larger by this fraction.
UNSUPPORTED_WIDENING = 0.5


class CrossingValidation(NamedTuple):
    """What the held-out units' passages showed.

    Attributes
    ----------
    unit_count : int
        The units that have a passage.
    log_error : float
        The median absolute error of the log time, over the longer half of the finished passages.
    """

    unit_count: int
    log_error: float


class _Samples(NamedTuple):
    """The passages as samples for regression. `support` is the fraction of each that its run could follow."""

    features: np.ndarray
    log_extrapolation: np.ndarray
    log_duration: np.ndarray
    support: np.ndarray

    @property
    def weight(self) -> np.ndarray:
        return self.support**2

    @property
    def residual(self) -> np.ndarray:
        return self.log_duration - self.log_extrapolation

    def select(self, indices: np.ndarray) -> _Samples:
        return _Samples._make(values[indices] for values in self)


def fit_crossing_model(
    data: TrainingSet, threshold: Threshold, seconds: float, rng: np.random.Generator
) -> tuple[CrossingModel, CrossingValidation] | None:
    """Fit the time to `threshold`, and calibrate its scale on held-out units.

    Parameters
    ----------
    data : TrainingSet
        Its `column_names` include `threshold.column`.
    threshold : Threshold
    seconds : float
        Determines the number of passages.
    rng : Generator

    Returns
    -------
    tuple of CrossingModel and CrossingValidation, or None
        None unless the signals of at least two units move towards the threshold.
    """
    if (axis := fit_signal_axis(data, threshold)) is None:
        return None
    histories, episode = axis.build_histories(data.inputs), data.inputs.telemetry.episode
    passage_count = int(np.clip(PASSAGES_PER_SECOND * seconds, MIN_PASSAGE_COUNT, MAX_PASSAGE_COUNT))
    passages = sample_passages(histories, episode, axis.target, passage_count, rng)
    units, unit_index = np.unique(
        data.episodes.unit[data.inputs.episode[passages.sample]], return_inverse=True
    )
    is_reached = passages.is_reached
    if (unit_count := len(np.unique(unit_index[is_reached]))) < 2:
        return None
    extrapolator = select_extrapolator(histories, episode, passages)
    samples = _complete_passages(data, axis, extrapolator, passages, rng)
    fold = (rng.permutation(len(units)) % FOLD_COUNT)[unit_index]
    extrapolation_weight, linear, trees, held_out = _fit_location(samples, fold, axis, rng)
    error = np.abs(samples.log_duration - held_out)[is_reached]
    scale_trees = _fit_scale(samples, is_reached, error, unit_count, rng)
    duration = passages.duration[is_reached]
    level_support = compute_level_support(histories, episode)
    return (
        CrossingModel(axis, extrapolator, extrapolation_weight, linear, trees, scale_trees, level_support),
        CrossingValidation(unit_count, float(np.median(error[duration >= np.median(duration)]))),
    )


def _complete_passages(
    data: TrainingSet,
    axis: SignalAxis,
    extrapolator: Extrapolator,
    passages: Passages,
    rng: np.random.Generator,
) -> _Samples:
    """Return the passages as samples.

    An unfinished passage is completed by a forecast from its run's last row, which is refitted on the completed
    passages in turn. Leaving it out would keep only the fast units' passages to high levels. For the same reason,
    the support compares the follow-up with the expected duration, not with the actual one.
    """
    inputs, telemetry = data.inputs, data.inputs.telemetry
    end_rows, end_index = np.unique(passages.end_row, return_inverse=True)
    end_inputs = build_member_inputs(
        telemetry,
        inputs.standardized_values,
        telemetry.find_episode_starts(end_rows),
        end_rows,
        inputs.scaler,
    ).select_samples(end_index)
    _, log_time, features = compute_features(
        axis, extrapolator, inputs.select_samples(passages.sample), passages.target
    )
    _, end_log_time, end_features = compute_features(axis, extrapolator, end_inputs, passages.target)

    def build_samples(log_remainder: np.ndarray, log_expected: np.ndarray) -> _Samples:
        total = passages.duration + ~passages.is_reached * np.exp(log_remainder)
        support = passages.follow_up / np.exp(log_expected)
        return _Samples(features, log_time, np.log(total), support.clip(1e-4, 1))

    samples = build_samples(end_log_time, log_time)
    for _ in range(COMPLETION_ITERATION_COUNT):
        linear, forest = _fit_correction(samples, axis, rng)
        samples = build_samples(
            end_log_time + linear.predict(end_features) + forest.predict(end_features),
            log_time + linear.predict(features),
        )
    return samples


def _fit_location(
    samples: _Samples, fold: np.ndarray, axis: SignalAxis, rng: np.random.Generator
) -> tuple[float, ClippedLinearModel, StoredTrees, np.ndarray]:
    """Blend the extrapolation, a correction to it and trees on the log duration itself, by their held-out errors.

    The result is the mean of the folds' models. Return `CrossingModel`'s three terms of the log median, and each
    sample's held-out prediction.
    """
    correction, direct = np.empty((2, len(fold)))
    linear_models, correction_trees, direct_trees = [], [], []
    for is_held_out in (fold == index for index in np.unique(fold)):
        train, test = samples.select(~is_held_out), samples.select(is_held_out)
        linear, forest = _fit_correction(train, axis, rng)
        direct_forest = _grow_trees(train.features, train.log_duration, train.weight, MIN_LEAF_SIZE, rng)
        correction[is_held_out] = linear.predict(test.features) + forest.predict(test.features)
        direct[is_held_out] = direct_forest.predict(test.features) - test.log_extrapolation
        linear_models.append(linear)
        correction_trees += forest.estimators_
        direct_trees += direct_forest.estimators_
    grid = np.linspace(0, 1, 11)
    direct_grid = grid if axis.target < MAX_DIRECT_TARGET else [0.0]
    candidates = np.array(
        [(first, second) for second in direct_grid for first in grid if first + second < 1.001]
    )
    blends = candidates @ [correction, direct]
    best = (np.abs(samples.residual - blends) @ samples.weight).argmin()
    correction_weight, direct_weight = candidates[best].tolist()
    low, high, coefficients, intercept = (
        np.mean(values, axis=0) for values in zip(*linear_models, strict=True)
    )
    return (
        1 - direct_weight,
        ClippedLinearModel(low, high, correction_weight * coefficients, correction_weight * intercept),
        _store_trees([(correction_trees, correction_weight), (direct_trees, direct_weight)]),
        samples.log_extrapolation + blends[best],
    )


def _fit_correction(
    samples: _Samples, axis: SignalAxis, rng: np.random.Generator
) -> tuple[ClippedLinearModel, Any]:
    """Fit the extrapolation's residual: by ridge regression, for multiplicative effects, and then by trees."""
    features, target, fraction = samples.features, samples.residual, samples.weight / samples.weight.sum()
    low, high = np.quantile(features, [0.002, 0.998], axis=0)
    clipped = features.clip(low, high)
    mean = fraction @ clipped
    std = np.sqrt(fraction @ (clipped - mean) ** 2) + 1e-6
    standardized = np.column_stack([(clipped - mean) / std, np.ones(len(target))])
    design = (compute_level_basis(features)[:, :, None] * standardized[:, None]).reshape(len(target), -1)
    factors = np.where(np.arange(len(std)) < EXTRAPOLATION_FEATURE_COUNT, 1, SENSOR_PENALTY_FACTOR)
    penalties = np.outer(RIDGE_PENALTIES, factors) + EXTRAPOLATION_PENALTY * (axis.target - 1)
    penalties = np.column_stack([penalties, [1e-6, 1e-4]])  # the intercepts are nearly free
    weighted = design.T * fraction
    solution = np.linalg.solve(weighted @ design + np.diag(penalties.ravel()), weighted @ target).reshape(
        2, -1
    )
    coefficients = solution[:, :-1] / std
    linear = ClippedLinearModel(low, high, coefficients, solution[:, -1] - coefficients @ mean)
    return linear, _grow_trees(
        features, target - linear.predict(features), samples.weight, MIN_LEAF_SIZE, rng
    )


def _grow_trees(
    features: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray | None,
    leaf_size: int,
    rng: np.random.Generator,
) -> Any:
    from sklearn.ensemble import ExtraTreesRegressor

    return ExtraTreesRegressor(
        TREE_COUNT,
        min_samples_leaf=leaf_size,
        max_features=min(features.shape[1] // 2, MAX_SPLIT_FEATURE_COUNT),
        random_state=int(rng.integers(2**31)),
    ).fit(features, target, weight)


def _fit_scale(
    samples: _Samples, is_reached: np.ndarray, error: np.ndarray, unit_count: int, rng: np.random.Generator
) -> StoredTrees:
    """Fit the log-logistic scale, from the held-out `error` of the passages that are `is_reached`.

    The central interval covers `INTERVAL_LEVEL` of those errors. It is wider where passages have little support.
    """
    features = samples.features[:, :EXTRAPOLATION_FEATURE_COUNT]
    leaf_size = max(int(len(error) * max(0.03, 1 / unit_count)), MIN_LEAF_SIZE)
    mean_error = _grow_trees(features[is_reached], error + 1e-6, None, leaf_size, rng).predict(features)
    half_width = mean_error * np.quantile(error / mean_error[is_reached], INTERVAL_LEVEL)
    half_width *= 1 + UNSUPPORTED_WIDENING * (1 - samples.support)
    # The errors of one unit are correlated, so few units give an uncertain scale.
    factor = np.sqrt(1 + 2 / unit_count) / np.log((1 + INTERVAL_LEVEL) / (1 - INTERVAL_LEVEL))
    forest = _grow_trees(features, half_width, None, max(len(features) // 100, MIN_LEAF_SIZE), rng)
    return _store_trees([(forest.estimators_, factor)])


def _store_trees(forests: list[tuple[list[Any], float]]) -> StoredTrees:
    """Return trees whose sum is the weighted sum of the forests' means. Of a forest with weight 0, one tree is kept."""
    weighted = [
        (tree, weight / len(trees)) for trees, weight in forests for tree in (trees if weight else trees[:1])
    ]
    stored = StoredTrees.from_sklearn([tree for tree, _ in weighted])
    factors = np.repeat([factor for _, factor in weighted], [tree.tree_.node_count for tree, _ in weighted])
    return stored._replace(value=(stored.value * factors).astype(np.float32))
