"""From a saved model and a table of running units to ranked forecasts."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from harness.datasets.prediction_data import PredictionData
from harness.features.prediction_input import PredictionInput
from harness.fleet.faults import Fault
from harness.fleet.fleet import COMPONENT_COLUMN
from harness.io.table import Table
from harness.models.persistence import Model
from harness.prediction.cautions import DESCRIPTIONS, PredictionWarning, find_out_of_range, join_cautions
from harness.prediction.crossed_units import find_crossed_units, set_failed_forecasts
from harness.prediction.failure_counts import estimate_failure_count
from harness.prediction.forecast_table import PROBABILITY_PREFIX, build_forecast_table, format_column_name
from harness.prediction.histories import HistoryDescriber, SensorTrend
from harness.prediction.monitoring import FailureCheck, check_failures_since_training, read_later_histories
from harness.prediction.predictors import HistoryPredictor, Predictor, SnapshotPredictor, get_predictor_type
from harness.prediction.ranking import rank_descending

TREND_COUNT = 12


class WorkList(NamedTuple):
    """What `build_work_list` returns. `harness.predict`'s result documents the fields."""

    rows: pd.DataFrame
    fleet: pd.DataFrame
    curves: pd.DataFrame
    notes: list[str]
    trends: dict[int, SensorTrend]
    since_training: FailureCheck | None


def build_work_list(
    model: Model,
    data: PredictionData,
    horizons: Sequence[float],
    age: str | None,
    as_of: str | None,
    with_curves: bool,
) -> WorkList:
    """Validate, forecast and rank the running units of `data`. The other parameters are `harness.predict`'s."""
    predictor_type = get_predictor_type(model)
    max_age = predictor_type.get_max_age(model)
    units = data.read_running_units(age, as_of, max_age)
    table = units.table
    assert table is not None
    predictor = predictor_type(model, units)
    horizons = sorted(set(horizons)) or _round_horizons(predictor.default_horizons)
    forecast, curves = build_forecast_table(model, predictor, horizons, with_curves)
    # The timers and counts that a fleet file derives grow with time, so they outrun any training range.
    derived_columns = model.template.join.derived_columns if model.template.join else ()
    forecast[PredictionWarning.OUT_OF_RANGE], range_notes = find_out_of_range(
        model.encoding, predictor.features, derived_columns
    )
    has_forecast = predictor.has_forecast
    forecast = forecast.set_axis(np.flatnonzero(has_forecast)).reindex(range(len(has_forecast)))
    forecast[PredictionWarning.NO_READING] = ~has_forecast
    forecast[PredictionWarning.FAILED] = units.all_failed
    has_crossed = find_crossed_units(model, units)
    forecast = set_failed_forecasts(model, forecast, horizons, has_crossed)
    forecast[PredictionWarning.PAST_THRESHOLD] = has_crossed
    flags = forecast[list(PredictionWarning)].eq(True)
    for fault in Fault:
        flags[fault] = flags.index.isin(units.faults["life"][units.faults["kind"] == fault])
    forecast = forecast.drop(columns=list(PredictionWarning)).assign(reasons="", caution=join_cautions(flags))

    ranks = _compute_ranks(model, forecast, horizons)
    predictor_index = np.cumsum(has_forecast) - 1
    ranked_units = ranks[has_forecast].sort_values().index
    reasons, trends = _explain_units(model, predictor, predictor_index[ranked_units])
    forecast.loc[ranked_units[: len(reasons)], "reasons"] = reasons
    rows = _assemble_rows(model, table, units, ranks, forecast)
    if with_curves:
        curves["row"] = rows["row"].to_numpy()[has_forecast][curves["row"]]
        curves.loc[curves["row"].isin(rows["row"][has_crossed]), "survival"] = 0.0

    notes = [*_describe_input(model, table, units, predictor), *range_notes]
    notes += [
        f"{name.capitalize()}: {DESCRIPTIONS[name]}." for name in PredictionWarning if flags[name].any()
    ]
    history = read_later_histories(model, data, as_of, units.as_of)
    return WorkList(
        rows,
        _count_expected_failures(model, forecast[~has_crossed], units.frequency[~has_crossed], horizons),
        curves,
        notes,
        trends,
        check_failures_since_training(model, history, horizons[0]) if history else None,
    )


def _explain_units(
    model: Model, predictor: Predictor, ranked_indices: np.ndarray
) -> tuple[list[str], dict[int, SensorTrend]]:
    """Return the reasons of a prefix of `ranked_indices`, and the trends of the first units by rank."""
    if not isinstance(predictor, HistoryPredictor):
        return cast(SnapshotPredictor, predictor).list_reasons(ranked_indices), {}
    describer = HistoryDescriber(model, predictor.telemetry, predictor.age, predictor.features)
    attributions = predictor.explain(ranked_indices)
    trends = map(describer.find_trend, ranked_indices[:TREND_COUNT], attributions, strict=False)
    return describer.list_reasons(ranked_indices, attributions), {
        rank: trend for rank, trend in enumerate(trends, 1) if trend
    }


def _round_horizons(horizons: np.ndarray) -> list[float]:
    return sorted({float(f"{horizon:.2g}") for horizon in horizons if horizon > 0}) or [1.0]


def _describe_input(model: Model, table: Table, units: PredictionInput, predictor: Predictor) -> list[str]:
    notes = [f"{table.name}: {units.frequency.sum():,.0f} unit(s).", *units.notes, *predictor.notes]
    features = predictor.features
    if model.causes.is_multiple:
        of_interest = " or ".join(f'"{model.causes.names[code - 1]}"' for code in model.causes.target_codes)
        notes.append(
            f"Where no cause is named, failure means {of_interest}. The remaining life ends by any cause."
        )
    notes += model.encoding.describe_imputations(features, filled=not model.fitted.uses_history)
    if len(features) > 1 and (
        empty_columns := [name for name, values in features.items() if values.isna().all()]
    ):
        notes.append(f"No unit has a value for: {', '.join(empty_columns)}.")
    return notes


def _compute_ranks(model: Model, forecast: pd.DataFrame, horizons: Sequence[float]) -> pd.Series:
    """Rank by the probability at each horizon, shortest first, and then by risk. Units with none come last."""
    keys = forecast[[*(format_column_name(PROBABILITY_PREFIX, horizon) for horizon in horizons), "risk"]]
    if model.ranks_by_risk and (model.fitted.uses_history or not forecast["age"].any()):
        probability = keys.iloc[:, 0]
        keys = pd.concat(
            [probability.round(2) if model.fitted.uses_history else probability.notna(), keys["risk"]], axis=1
        )
    return pd.Series(rank_descending(keys.to_numpy(float)), name="rank")


def _assemble_rows(
    model: Model, table: Table, units: PredictionInput, ranks: pd.Series, forecast: pd.DataFrame
) -> pd.DataFrame:
    """Return the identifiers, the ranks and `forecast`, followed by each row's dates and the model's ID."""
    dates = {"as_of": units.as_of, "last_reading": units.last_reading}
    if any(values is not None for values in dates.values()):
        forecast = forecast.assign(
            **{name: pd.NaT if values is None else values for name, values in dates.items()}
        )
    forecast = forecast.assign(model_id=model.id)
    identifiers = _select_identifiers(model, table, units.last_row, list(forecast))
    if units.component is not None:
        identifiers[COMPONENT_COLUMN] = units.component
    elif COMPONENT_COLUMN not in identifiers:
        forecast[COMPONENT_COLUMN] = ""
    return pd.concat([identifiers, ranks, forecast], axis=1)


def _select_identifiers(
    model: Model, table: Table, rows: np.ndarray, output_names: list[str]
) -> pd.DataFrame:
    """Return the row number and the columns that identify a unit, renamed where they clash with an output."""
    identifiers = (
        table.cells[list(filter(None, map(table.find_column, model.name_columns)))]
        .iloc[rows]
        .convert_dtypes()
    )
    identifiers = identifiers.rename(
        columns={name: f"{name} (given)" for name in ["row", "rank", *output_names]}
    )
    return identifiers.rename_axis("row").reset_index()


def _count_expected_failures(
    model: Model, forecast: pd.DataFrame, counts: np.ndarray, horizons: Sequence[float]
) -> pd.DataFrame:
    """Return, for each horizon, the failures to expect among the units whose probability is known."""
    rows = []
    by_horizon = (
        forecast[[format_column_name(PROBABILITY_PREFIX, horizon) for horizon in horizons]].to_numpy().T
    )
    for horizon, probability in zip(horizons, by_horizon, strict=True):
        is_known = ~np.isnan(probability)
        estimate = (
            estimate_failure_count(probability[is_known], counts[is_known], model.lives)
            if is_known.any()
            else [None] * 3
        )
        rows.append((horizon, *estimate, round(counts[is_known].sum())))
    fleet = pd.DataFrame(rows, columns=["horizon", "expected", "low", "high", "units"])
    for cause in model.causes.names if model.causes.is_multiple else ():
        probabilities = forecast[
            [format_column_name(PROBABILITY_PREFIX, horizon, cause) for horizon in horizons]
        ]
        fleet[f"expected_{cause}"] = probabilities.mul(counts, axis=0).sum(min_count=1).to_numpy()
    return fleet
