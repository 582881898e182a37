"""Survival curves and reasons for running units: from one row each, or from whole histories."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, cast, override

import numpy as np
import pandas as pd

from harness.features.history import build_telemetry_matrix
from harness.features.prediction_input import PredictionInput
from harness.features.samples import find_landmark_rows, forward_fill
from harness.fleet.faults import NO_ROW
from harness.fleet.fleet import mark_group_ends
from harness.models.deployable import SnapshotModel
from harness.models.persistence import Model
from harness.prediction.explanations import list_reasons
from harness.prediction.fault_bounds import compute_lower_bounds
from harness.survival.dataset import ModelInputs
from harness.survival.prediction import SurvivalPrediction
from harness.utils.sampling import sample_evenly

if TYPE_CHECKING:
    from harness.models.forecasting.model import Forecaster

# A model with more event times is evaluated at this many of them.
MAX_TIME_COUNT = 2000
# The default horizons, as fractions of a typical life.
HORIZON_FRACTIONS = np.array([0.1, 0.25, 0.5])
# Exact Shapley values cost more than all else, so only this many units get reasons from them.
MAX_EXPLAINED_UNITS = 1000


class Predictor(ABC):
    """A saved model applied to the running units.

    Parameters
    ----------
    model : Model
    units : PredictionInput
    last_rows : ndarray of int, optional
        The ascending observations to forecast from, of which an episode may have several. Each then counts as a
        unit, in `units.age` too. The default is each episode's last.
    explain : bool, default True
        Whether `predict` also computes attributions.

    Attributes
    ----------
    has_forecast : ndarray of bool
        For each running unit. All other attributes, and all unit indices, cover only the units that have one.
    features : DataFrame
        The row that most determines each forecast.
    age : ndarray of float
        Each unit's age, as `predict` reports it.
    elapsed : ndarray of float
        The time on each unit's curve that it is known to have survived.
    is_beyond_training : ndarray of bool
        Whether the unit is older than any in training, whatever its curve says.
    default_horizons : ndarray of float
        For a user who names none.
    notes : list of str
        What the forecasts are based on.
    """

    has_forecast: np.ndarray
    features: pd.DataFrame
    age: np.ndarray
    elapsed: np.ndarray
    is_beyond_training: np.ndarray
    default_horizons: np.ndarray
    notes: list[str]

    @abstractmethod
    def __init__(
        self, model: Model, units: PredictionInput, last_rows: np.ndarray | None = None, explain: bool = True
    ) -> None: ...

    @staticmethod
    @abstractmethod
    def get_max_age(model: Model) -> float:
        """Return the greatest age in the model's training."""

    @abstractmethod
    def predict(self, indices: np.ndarray, horizons: np.ndarray) -> SurvivalPrediction:
        """Return those units' unconditional curves, exact at `horizons`, with the risk of the failures of interest."""


class SnapshotPredictor(Predictor):
    """For a model of one row of features."""

    def __init__(
        self, model: Model, units: PredictionInput, last_rows: np.ndarray | None = None, explain: bool = True
    ) -> None:
        self._model, self._fitted = model, cast(SnapshotModel, model.fitted)
        observations, self.notes = units.observations, []
        row = np.flatnonzero(mark_group_ends(observations.episode)) if last_rows is None else last_rows
        age = units.age
        if model.log_unit:
            row = find_landmark_rows(observations, model.landmark, model.template.join)[
                observations.episode[row]
            ]
            age = age - (observations.age[row] if model.from_first_reading else model.landmark or 0)
            origin = "first reading" if model.landmark is None else f"readings at time {model.landmark:g}"
            self.notes.append(f"From each unit's {origin}, given that it has run until its last row.")
        self.has_forecast = (row >= 0) & (age >= 0)
        self.features = forward_fill(observations).iloc[row[self.has_forecast]]
        self.age, self.elapsed = age[self.has_forecast], (age + units.stopped_time)[self.has_forecast]
        self.is_beyond_training = np.zeros(len(self.age), bool)
        quartiles = np.quantile(self._fitted.times, [0.25, 0.5, 0.75])
        self.default_horizons = quartiles[1] * HORIZON_FRACTIONS if self.elapsed.any() else quartiles
        self._encoded = model.encoding.transform(self.features)

    @staticmethod
    @override
    def get_max_age(model: Model) -> float:
        return model.longest_time + (model.landmark or 0)

    @override
    def predict(self, indices: np.ndarray, horizons: np.ndarray) -> SurvivalPrediction:
        inputs = ModelInputs(self._encoded[indices])
        prediction = self._fitted.predict(inputs, sample_evenly(self._fitted.times, MAX_TIME_COUNT))
        if not self._model.causes.is_multiple:
            return prediction
        return prediction._replace(risk=self._fitted.compute_risk(inputs, self._model.causes))

    def list_reasons(self, ranked_indices: np.ndarray) -> list[str]:
        """Return the reasons of a prefix of those units."""
        if len(ranked_indices) > MAX_EXPLAINED_UNITS:
            self.notes.append(f"Only the {MAX_EXPLAINED_UNITS:,} units most at risk have reasons.")
        return list_reasons(self._model, self.features.iloc[ranked_indices[:MAX_EXPLAINED_UNITS]])


class HistoryPredictor(Predictor):
    """For the forecaster, whose curves start at each unit's last reading."""

    def __init__(
        self, model: Model, units: PredictionInput, last_rows: np.ndarray | None = None, explain: bool = True
    ) -> None:
        observations, encoding = units.observations, model.encoding
        self._model, self._forecaster = model, cast("Forecaster", model.fitted)
        self.telemetry = build_telemetry_matrix(observations, encoding)
        # Otherwise a missing categorical condition would be imputed with the most frequent regime.
        for column in self._forecaster.normalizer.condition_indices:
            encoder = encoding.column_encoders[encoding.source_column_indices[column]]
            self.telemetry.values[encoder.find_missing(observations.features[encoder.column]), column] = (
                np.nan
            )
        self._last_row = (
            np.flatnonzero(mark_group_ends(observations.episode)) if last_rows is None else last_rows
        )
        self._explains = explain
        self._effects = np.zeros((len(self._last_row), len(encoding.names) + 1), np.float32)
        self._stopped_time = units.stopped_time
        recent_faults = units.faults[units.faults["is_recent"]]
        faulty_units = recent_faults["life"].unique()
        # The rows from which each unit with a recent fault is forecast, its last included.
        self._origin_unit, self._origin_row = np.unique(
            [
                np.append(recent_faults["life"], faulty_units),
                np.append(recent_faults["origin"], self._last_row[faulty_units]),
            ],
            axis=1,
        )
        self.has_forecast = np.ones(len(units.age), bool)
        self.features = observations.features.iloc[self._last_row]
        self.age, self.elapsed = units.age, units.age - observations.age[self._last_row]
        self.elapsed[faulty_units] = 0  # their curves are already conditional on the time since
        self.is_beyond_training = self.age + units.stopped_time > self.get_max_age(model)
        if self._forecaster.threshold_member and len(self._forecaster.members) == 1:
            self.is_beyond_training[:] = False  # the signal's trend determines the forecast, at any age
        self.default_horizons = self._forecaster.time_scale * HORIZON_FRACTIONS
        self.notes = ["From each unit's readings up to its last row.", *self._forecaster.notes]
        if not self._forecaster.members:
            self.notes = ["From each unit's age alone: in training, the readings added nothing to it."]

    @staticmethod
    @override
    def get_max_age(model: Model) -> float:
        return float(cast("Forecaster", model.fitted).age_baseline.pooled.ages[-1])

    @override
    def predict(self, indices: np.ndarray, horizons: np.ndarray) -> SurvivalPrediction:
        is_selected = np.isin(self._origin_unit, indices)
        unit, row = self._origin_unit[is_selected], self._origin_row[is_selected]
        rows = np.append(self._last_row[indices], np.where(row == NO_ROW, self._last_row[unit], row))
        forecast, effects = self._forecaster.predict_curves(self.telemetry, rows, horizons, self._explains)
        self._effects[indices] = effects[: len(indices)]
        survival, origin_survival = np.split(forecast.values, [len(indices)])
        bounds = compute_lower_bounds(
            forecast.times,
            origin_survival,
            np.where(row == NO_ROW, np.nan, self.telemetry.age[row]),
            self.age[unit],
            self._stopped_time[unit],
            self._forecaster.age_baseline.predict_survival(
                self.telemetry.values[self._last_row[unit]],
                (self.age + self._stopped_time)[unit],
                forecast.times,
            ),
            self._model.longest_time,
        )
        np.minimum.at(survival, indices.searchsorted(unit), bounds)
        prediction = SurvivalPrediction.from_survival(forecast.times, survival, linear=True)
        prediction = self._forecaster.assign_causes(self.telemetry, self._last_row[indices], prediction)
        last_time = np.array([self._model.longest_time])
        restricted_mean = prediction.select_causes(self._model.causes.target_codes).compute_restricted_mean(
            last_time
        )
        return prediction._replace(risk=100 * (1 - restricted_mean[:, 0] / last_time))

    def explain(self, indices: np.ndarray) -> np.ndarray:
        """Return the log effects on those units' risk, of shape (len(indices), n_features + 1). Age is last."""
        return self._effects[indices]


def get_predictor_type(model: Model) -> type[Predictor]:
    """Return the predictor that supplies what the model reads."""
    return HistoryPredictor if model.fitted.uses_history else SnapshotPredictor
