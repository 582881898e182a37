"""One model's forecasts at many dates, from a single pass over the histories.

Each equals that of `predict --as-of` on its date, because a predictor reads no row after the one that it forecasts
from. `validation.py` handles the checks that do read later rows.
"""

from typing import NamedTuple

import numpy as np

from harness.backtesting.histories import Histories
from harness.backtesting.stopped_logs import compute_log_lags
from harness.backtesting.validation import (
    copy_histories,
    expand_ranges,
    find_faulty_histories,
    iter_copy_batches,
)
from harness.fleet.faults import build_stopped_faults, concatenate_faults
from harness.fleet.fleet import Observations, mark_group_ends
from harness.fleet.sensor_faults import validate_readings
from harness.models.persistence import Model
from harness.prediction.forecast_table import compute_failure_probabilities, split_into_batches
from harness.prediction.past_forecasts import build_past_predictor
from harness.prediction.predictors import Predictor, get_predictor_type


class ForecastOrigins(NamedTuple):
    """The lives that are running at each forecast date, sorted by life and then by date."""

    life: np.ndarray
    date: np.ndarray
    last_row: np.ndarray  # the life's last observation up to and including the date
    age: np.ndarray


def find_origins(histories: Histories, dates: np.ndarray) -> ForecastOrigins:
    """Pair each of the ascending `dates` with the lives that have been observed by then, and end later."""
    first_index = dates.searchsorted(histories.entry_dates)
    date_counts = (dates.searchsorted(histories.end_dates) - first_index).clip(0)
    life, date_index = expand_ranges(first_index, date_counts)
    stride = len(dates) + 1
    row_keys = histories.observations.episode * stride + dates.searchsorted(histories.observation_dates)
    last_row = row_keys.searchsorted(life * stride + date_index, "right") - 1
    date = dates[date_index]
    return ForecastOrigins(life, date, last_row, histories.compute_ages(last_row, date))


def predict_at_origins(
    model: Model, histories: Histories, origins: ForecastOrigins, horizons: np.ndarray
) -> np.ndarray:
    """Forecast each life from each of its origins.

    Parameters
    ----------
    model : Model
    histories : Histories
        With the features that `model` reads.
    origins : ForecastOrigins
    horizons : ndarray of shape (n_horizons,)

    Returns
    -------
    ndarray of shape (n_origins, n_horizons)
        The probability of a failure of interest. It is NaN where `predict` leaves it blank.
    """
    observations, profile = histories.observations, model.template.log_profile
    if profile is None:
        return _predict_from_snapshots(model, observations, origins, horizons)
    validated = validate_readings(observations, profile)[0]
    lags = compute_log_lags(
        histories, origins.life, origins.date, profile, get_predictor_type(model).get_max_age(model)
    )
    needs_copy = (lags > 0) | find_faulty_histories(observations, validated, profile, origins.last_row)
    probability = np.empty((len(needs_copy), len(horizons)))
    predictor = build_past_predictor(
        model, validated, origins.last_row[~needs_copy], origins.age[~needs_copy]
    )
    probability[~needs_copy] = _predict_probabilities(model, predictor, horizons)
    copied = np.flatnonzero(needs_copy)
    for batch in iter_copy_batches(observations, origins.last_row[copied]):
        indices = copied[batch]
        copies, faults = validate_readings(copy_histories(observations, origins.last_row[indices]), profile)
        last_rows = np.flatnonzero(mark_group_ends(copies.episode))
        faults = concatenate_faults([faults, build_stopped_faults(copies, lags[indices])])
        stopped_time = lags[indices] * (not histories.is_calendar_age)  # a calendar age includes the lag
        predictor = build_past_predictor(model, copies, last_rows, origins.age[indices], faults, stopped_time)
        probability[indices] = _predict_probabilities(model, predictor, horizons)
    return probability


def _predict_probabilities(model: Model, predictor: Predictor, horizons: np.ndarray) -> np.ndarray:
    probability = np.full((len(predictor.has_forecast), len(horizons)), np.nan)
    forecast_indices = np.flatnonzero(predictor.has_forecast)
    for indices in filter(len, split_into_batches(model, len(forecast_indices))):
        elapsed = predictor.elapsed[indices]
        curves = predictor.predict(indices, horizons).condition_on(elapsed)
        probability[forecast_indices[indices]] = compute_failure_probabilities(
            model, curves, elapsed, horizons
        )
    return probability


def _predict_from_snapshots(
    model: Model, observations: Observations, origins: ForecastOrigins, horizons: np.ndarray
) -> np.ndarray:
    """Predict each row's curve once, and condition it on the age at each date on which the row is current."""
    rows, first_origins, origin_counts = np.unique(origins.last_row, return_index=True, return_counts=True)
    predictor = build_past_predictor(model, observations, rows, origins.age[first_origins])
    probability = np.empty((len(origins.age), len(horizons)))
    for indices in filter(len, split_into_batches(model, len(rows))):
        curves = predictor.predict(indices, horizons)
        for offset in range(origin_counts[indices].max()):
            # A row that has no more dates repeats its last.
            targets = first_origins[indices] + np.minimum(offset, origin_counts[indices] - 1)
            age = origins.age[targets]
            probability[targets] = compute_failure_probabilities(
                model, curves.condition_on(age), age, horizons
            )
    return probability
