"""Each running unit's failure probabilities and remaining life, conditional on its survival so far."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.models.persistence import Model
from harness.prediction.cautions import MIN_PEER_FRACTION, PredictionWarning
from harness.prediction.predictors import Predictor
from harness.survival.prediction import SurvivalPrediction

BATCH_SIZE = 2500  # units times causes
PROBABILITY_PREFIX = "fail_within"
RUL_QUANTILES = {"rul_low": 0.1, "rul_median": 0.5, "rul_high": 0.9}
MAX_CURVE_POINTS = 20_000_000
# A failure this probable by the longest training time is as probable at any later horizon.
MIN_CERTAIN_PROBABILITY = 0.995


def format_column_name(prefix: str, horizon: float, cause: str | None = None) -> str:
    """Return the name of an output column, such as fail_within_500_seal."""
    return f"{prefix}_{horizon:.10g}" + ("" if cause is None else f"_{cause}")


def split_into_batches(model: Model, unit_count: int) -> list[np.ndarray]:
    """Return the unit indices of each batch. With no unit, there is one empty batch."""
    return np.array_split(np.arange(unit_count), 1 + unit_count * len(model.causes.names) // BATCH_SIZE)


def build_forecast_table(
    model: Model, predictor: Predictor, horizons: Sequence[float], with_curves: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Forecast every unit that can be forecast.

    Parameters
    ----------
    model : Model
    predictor : Predictor
        The model on the running units.
    horizons : sequence of float
        Ascending.
    with_curves : bool
        Whether to return the curves.

    Returns
    -------
    table : DataFrame
        A row for each unit, with a boolean column for each caution that its curve shows.
    curves : DataFrame
        The unit's index as `row`, the `time` from now and the `survival`. Empty without `with_curves`.

    Raises
    ------
    InputError
        If the curves would have over `MAX_CURVE_POINTS` points.
    """
    unit_count = len(predictor.elapsed)
    tables, curves = [], []
    for indices in split_into_batches(model, unit_count):
        prediction = predictor.predict(indices, np.array(horizons, float))
        if with_curves and unit_count * len(prediction.times) > MAX_CURVE_POINTS:
            raise InputError(
                f"Curves for {unit_count:,} units pass the limit of {MAX_CURVE_POINTS:,} points. Split the file."
            )
        conditional = prediction.condition_on(predictor.elapsed[indices])
        tables.append(_summarize_curves(model, predictor, indices, conditional, horizons))
        if with_curves:
            curves.append(_tabulate_curves(indices, conditional, predictor.elapsed[indices]))
    curve_table = pd.concat(curves, ignore_index=True) if curves else pd.DataFrame()
    return pd.concat(tables, ignore_index=True), curve_table


def compute_failure_probabilities(
    model: Model, conditional: SurvivalPrediction, elapsed: np.ndarray, horizons: np.ndarray
) -> np.ndarray:
    """Return the probability of a failure of interest within each horizon.

    Parameters
    ----------
    model : Model
    conditional : SurvivalPrediction
        The model's curves, conditional on `elapsed`.
    elapsed : ndarray of shape (n_units,)
        The time on each curve that the unit has survived.
    horizons : ndarray of shape (n_horizons,)

    Returns
    -------
    ndarray of shape (n_units, n_horizons)
        NaN where the horizon ends after the longest training time.
    """
    probability = 1 - conditional.evaluate_at(horizons)
    is_supported = (elapsed[:, None] + horizons <= model.longest_time) | (
        probability >= MIN_CERTAIN_PROBABILITY
    )
    if conditional.by_cause:
        incidence = conditional.compute_incidence(horizons)
        probability = incidence[..., np.array(model.causes.target_codes) - 1].sum(axis=-1)
    return np.where(is_supported, probability, np.nan)


def _summarize_curves(
    model: Model,
    predictor: Predictor,
    indices: np.ndarray,
    conditional: SurvivalPrediction,
    horizons: Sequence[float],
) -> pd.DataFrame:
    times, age = np.array(horizons, float), predictor.age[indices]
    probability = compute_failure_probabilities(model, conditional, predictor.elapsed[indices], times)
    is_supported = ~np.isnan(probability)
    by_cause = {}
    if conditional.by_cause:
        incidence = conditional.compute_incidence(times)
        by_cause = dict(zip(model.causes.names, np.moveaxis(incidence, -1, 0), strict=True))
    blocks = [pd.DataFrame({"age": age, "risk": conditional.risk})]
    for prefix, cause, values in [
        (PROBABILITY_PREFIX, None, probability),
        *((PROBABILITY_PREFIX, name, values) for name, values in by_cause.items()),
        ("rul_mean", None, conditional.compute_restricted_mean(times)),
    ]:
        names = [format_column_name(prefix, horizon, cause) for horizon in horizons]
        blocks.append(pd.DataFrame(np.where(is_supported, values, np.nan), columns=names, copy=False))
    table = {name: conditional.compute_quantile(level) for name, level in RUL_QUANTILES.items()}
    has_outlived = (conditional.survival_to_age < MIN_PEER_FRACTION) | predictor.is_beyond_training[indices]
    table[PredictionWarning.OUTLIVED_PEERS] = has_outlived
    table[PredictionWarning.AFTER_TRAINING_RANGE] = ~is_supported.all(axis=1) & ~has_outlived
    table[PredictionWarning.BEFORE_TRAINING_RANGE] = age + horizons[0] / 10 < model.earliest_time
    return pd.concat([*blocks, pd.DataFrame(table)], axis=1)


def _tabulate_curves(
    indices: np.ndarray, conditional: SurvivalPrediction, elapsed: np.ndarray
) -> pd.DataFrame:
    """Return the curves at the model's own times, from each unit's `elapsed` time on, in long format."""
    first_column = int(conditional.linear)  # such a curve starts with 1 at time 0, which is omitted
    unit, column = np.nonzero(conditional.times[first_column:] >= elapsed[:, None])
    survival_to_age = conditional.survival_to_age
    survival = (
        conditional.values[unit, column + first_column]
        / np.where(survival_to_age > 0, survival_to_age, np.nan)[unit]
    )
    return pd.DataFrame(
        {
            "row": indices[unit],
            "time": conditional.times[column + first_column] - elapsed[unit],
            "survival": survival,
        }
    )
