"""Giving a learner an episode's past: as sliding windows, or as the forecaster's history features."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, override

import numpy as np

from harness.features.conditions import RegimeNormalizer
from harness.features.history import TelemetryMatrix, compute_history_features
from harness.features.regimes import infer_regime_normalizer
from harness.fleet.fleet import mark_group_starts
from harness.survival.dataset import ModelInputs, SurvivalDataset
from harness.survival.learner import FitFailedError, Learner, LearnerTags
from harness.survival.prediction import SurvivalPrediction


class SlidingWindows:
    """Acts like an array of shape (n_samples, length, n_features): each row, after those before it in its entity.

    The entity's first row pads the start. Windows are built on indexing, so they take no memory.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_features)
    entity : ndarray of shape (n_samples,)
        Ascending.
    length : int
        The rows in a window.
    """

    def __init__(self, values: np.ndarray, entity: np.ndarray, length: int) -> None:
        self.values, self.shape = values.astype(np.float32), (len(values), length, values.shape[1])
        self.first_row = np.searchsorted(entity, entity)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        return self.values[
            np.maximum(rows[..., None] + np.arange(1 - self.shape[1], 1), self.first_row[rows, None])
        ]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def to_telemetry(inputs: ModelInputs) -> TelemetryMatrix:
    """Return the inputs as a log, with episodes numbered from 0. Raises FitFailedError if they are not readings."""
    if inputs.episode is None or inputs.age is None:
        raise FitFailedError("it needs a log")
    return TelemetryMatrix(np.unique(inputs.episode, return_inverse=True)[1], inputs.age, inputs.features)


class _HistoryTransformer(NamedTuple):
    normalizer: RegimeNormalizer
    time_scale: float  # the median time for which a training episode was observed

    def transform(self, inputs: ModelInputs) -> np.ndarray:
        """Return the features, followed by the history features and the age."""
        telemetry, rows = to_telemetry(inputs), np.arange(len(inputs.features))
        standardized = telemetry._replace(values=self.normalizer.standardize(telemetry.values))
        views, context = compute_history_features(
            standardized, telemetry.find_episode_starts(rows), rows, self.time_scale
        )
        return np.hstack([inputs.features, views.reshape(len(rows), -1), context])


class _HistoryModel(NamedTuple):
    model: Any
    transformer: _HistoryTransformer

    @property
    def epochs_done(self) -> float:
        return getattr(self.model, "epochs_done", np.nan)

    def predict(self, inputs: ModelInputs, times: np.ndarray) -> SurvivalPrediction:
        return self.model.predict(inputs._replace(features=self.transformer.transform(inputs)), times)


@dataclass(frozen=True)
class HistoryLearner(Learner):
    """Fits `learner` on each reading together with the history features of its episode so far."""

    learner: Learner

    tags = LearnerTags(history=True)

    @override
    def fit(self, data: SurvivalDataset, train_indices: np.ndarray, seed: int) -> _HistoryModel:
        train = data.select_samples(train_indices)
        telemetry = to_telemetry(train.get_inputs())
        durations = train.time[mark_group_starts(telemetry.episode)]
        transformer = _HistoryTransformer(
            infer_regime_normalizer(telemetry, []), float(np.median(durations[durations > 0]))
        )
        extended = replace(train, features=transformer.transform(train.get_inputs()))
        return _HistoryModel(self.learner.fit(extended, np.arange(len(extended)), seed), transformer)
