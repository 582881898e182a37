"""A saved model's forecasts from past ages of lives whose outcomes are known."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.features.prediction_input import PredictionInput
from harness.fleet.faults import concatenate_faults
from harness.fleet.fleet import Fleet, Observations
from harness.models.persistence import Model
from harness.models.training_record import compute_life_keys
from harness.prediction.forecast_table import split_into_batches
from harness.prediction.predictors import Predictor, get_predictor_type
from harness.survival.prediction import SurvivalPrediction


class PastForecasts(NamedTuple):
    """One batch of forecasts."""

    indices: np.ndarray  # into the requested origins
    conditional: SurvivalPrediction  # with time counted from each origin
    elapsed: np.ndarray  # the time on the model's own curve at each origin


def find_seen_ages(model: Model, fleet: Fleet) -> np.ndarray | None:
    """Return the age up to which `model` was trained on each life of `fleet`, or None if that is unknown."""
    if model.record is None:
        return None
    # A table that lacks the names of training would make every life look new.
    if model.record.end_timestamp is None and bool(model.name_columns) != (fleet.life_names is not None):
        return None
    return model.record.compute_seen_ages(fleet.episodes, compute_life_keys(fleet, model.encoding))


def build_past_predictor(
    model: Model,
    observations: Observations,
    last_rows: np.ndarray,
    age: np.ndarray,
    faults: pd.DataFrame | None = None,
    stopped_time: np.ndarray | None = None,
) -> Predictor:
    """Return the predictor, without reasons, for lives of those ages that have been observed up to `last_rows`."""
    units = PredictionInput(
        observations,
        last_row=last_rows,
        age=age,
        frequency=np.ones(len(age), int),
        all_failed=False,
        notes=[],
        faults=concatenate_faults([]) if faults is None else faults,
        stopped_time=np.zeros(len(age)) if stopped_time is None else stopped_time,
    )
    return get_predictor_type(model)(model, units, last_rows, explain=False)


def iter_past_forecasts(
    model: Model, observations: Observations, episode: np.ndarray, age: np.ndarray, horizons: np.ndarray
) -> Iterator[PastForecasts]:
    """Forecast from each origin, with only the observations up to it. Origins that have no forecast are skipped.

    Parameters
    ----------
    model : Model
    observations : Observations
        With the model's feature columns.
    episode, age : ndarray of shape (n_origins,)
        Each origin's life, and the age that it has reached.
    horizons : ndarray of shape (n_horizons,)
        The times at which the curves must be exact.
    """
    origins, predictor = _build_origin_predictor(model, observations, episode, age)
    if predictor is None:
        return
    for batch in filter(len, split_into_batches(model, len(origins))):
        elapsed = predictor.elapsed[batch]
        yield PastForecasts(origins[batch], predictor.predict(batch, horizons).condition_on(elapsed), elapsed)


def compute_past_elapsed(
    model: Model, observations: Observations, episode: np.ndarray, age: np.ndarray
) -> np.ndarray:
    """Return the `elapsed` of `iter_past_forecasts` without forecasting, or NaN for an origin that it skips."""
    origins, predictor = _build_origin_predictor(model, observations, episode, age)
    elapsed = np.full(len(episode), np.nan)
    if predictor is not None:
        elapsed[origins] = predictor.elapsed
    return elapsed


def _build_origin_predictor(
    model: Model, observations: Observations, episode: np.ndarray, age: np.ndarray
) -> tuple[np.ndarray, Predictor | None]:
    """Return the indices of the origins that have a forecast, and the predictor whose units they are."""
    # Complex numbers sort by their real and then their imaginary part.
    rows = (observations.episode + 1j * observations.age).searchsorted(episode + 1j * age, "right") - 1
    origins = np.flatnonzero((rows >= 0) & (observations.episode[rows] == episode))
    if not len(origins := origins[rows[origins].argsort(kind="stable")]):
        return origins, None
    columns = [encoder.column for encoder in model.encoding.column_encoders]
    observations = observations._replace(features=pd.DataFrame(observations.features, columns=columns))
    predictor = build_past_predictor(model, observations, rows[origins], age[origins])
    return origins[predictor.has_forecast], predictor
