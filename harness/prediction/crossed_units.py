"""Units to forecast whose readings have already reached a threshold, and which have therefore failed."""

import numpy as np
import pandas as pd

from harness.features.prediction_input import PredictionInput
from harness.fleet.thresholds import THRESHOLD_CAUSE, find_crossing_ages
from harness.models.persistence import Model
from harness.prediction.forecast_table import PROBABILITY_PREFIX, format_column_name


def find_crossed_units(model: Model, units: PredictionInput) -> np.ndarray:
    """Return a mask of the `units` with a valid reading, in their current life, at or past a threshold of `model`."""
    if not (thresholds := model.template.columns.thresholds):
        return np.zeros(len(units.age), bool)
    return np.isfinite(find_crossing_ages(units.observations, thresholds))


def set_failed_forecasts(
    model: Model, forecast: pd.DataFrame, horizons: list[float], has_crossed: np.ndarray
) -> pd.DataFrame:
    """Return `forecast` with a failure probability of 1, no remaining life and the highest risk where `has_crossed`.

    Parameters
    ----------
    model : Model
    forecast : DataFrame
        A row for each unit, with the columns of `build_forecast_table`.
    horizons : list of float
    has_crossed : ndarray of bool, of shape (n_units,)

    Returns
    -------
    DataFrame
        The cautions about a crossed unit's curve are cleared, since that curve is not used.
    """
    if not has_crossed.any():
        return forecast
    causes = [None, THRESHOLD_CAUSE] if model.causes.is_multiple else [None]
    values: dict[str, float] = {
        name: 0.0 if name.startswith((PROBABILITY_PREFIX, "rul_")) else False
        for name in forecast.columns.drop(["age", "risk"])
    }
    values |= {
        format_column_name(PROBABILITY_PREFIX, horizon, cause): 1.0
        for horizon in horizons
        for cause in causes
    }
    # The forecaster's risk is at most 100, and other models' risks have no upper limit.
    values["risk"] = np.fmax(forecast["risk"].max(), 100.0)
    return forecast.assign(
        **{
            name: forecast[name].mask(has_crossed, value)
            for name, value in values.items()
            if name in forecast
        }
    )
