"""A back-test's forecasts joined with their outcomes, and the tables that summarize them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.backtesting.alarms import compute_alarm_table
from harness.backtesting.baseline import predict_from_age
from harness.backtesting.forecasts import find_origins, predict_at_origins
from harness.backtesting.histories import Histories
from harness.backtesting.outcomes import Outcome, classify_outcomes, compute_censoring_weights
from harness.backtesting.scores import compute_calendar_table, compute_calibration_table, compute_score_table
from harness.models.persistence import Model
from harness.prediction.wording import format_length

# The columns of the outcome table that users see, in order.
OUTPUT_COLUMNS = ("date", "unit", "component", "horizon", "trained_as_of", "age", "probability", "age_alone",
                  "outcome", "time_to_end", "units", "scored", "weight")  # fmt: skip


class BacktestTables(NamedTuple):
    """The summaries of a back-test, which `BacktestResult` documents."""

    scores: pd.DataFrame
    by_component: pd.DataFrame
    calibration: pd.DataFrame
    alarms: pd.DataFrame
    component_alarms: pd.DataFrame
    calendar: pd.DataFrame
    component_calendar: pd.DataFrame


def build_forecast_rows(
    model: Model, histories: Histories, dates: np.ndarray, horizons: np.ndarray
) -> pd.DataFrame:
    """Forecast every running life at each of `dates`, by `model` and by age alone.

    Parameters
    ----------
    model : Model
        Trained as of `dates[0]`, as age alone is here, for each component.
    histories : Histories
    dates : ndarray of datetime64[ms]
    horizons : ndarray of shape (n_horizons,)

    Returns
    -------
    DataFrame
        A row for each horizon, life and date.
    """
    origins = find_origins(histories, dates)
    probability, age_alone = np.full((2, len(origins.life), len(horizons)), np.nan)
    if len(origins.life):
        probability = predict_at_origins(model, histories, origins, horizons)
    known_lives, training = histories.cut_episodes(dates[0])
    component = histories.component_codes
    for code in np.unique(component[origins.life]):
        is_forecast, is_training = component[origins.life] == code, component[known_lives] == code
        if not is_training.any():  # the component is new since training
            is_training = ~is_training
        age_alone[is_forecast] = predict_from_age(
            training.select_rows(is_training),
            histories.is_target[known_lives[is_training]],
            origins.age[is_forecast],
            horizons,
        )
    rows = (
        _describe_lives(histories)
        .iloc[origins.life]
        .assign(
            date=origins.date,
            trained_as_of=dates[0],
            age=origins.age,
            time_to_end=histories.compute_time_to_end(origins.life, origins.date, origins.age),
        )
    )
    time_recorded = histories.compute_time_recorded(origins.date)
    return pd.concat(
        rows.assign(
            horizon=horizon,
            probability=probability[:, index],
            age_alone=age_alone[:, index],
            is_complete=horizon <= time_recorded,
        )
        for index, horizon in enumerate(horizons)
    )


def _describe_lives(histories: Histories) -> pd.DataFrame:
    """Return each life's names, outcome and weight."""
    fleet, episodes = histories.fleet, histories.episodes
    lives = pd.DataFrame(
        {
            "unit": np.arange(1, len(episodes.end) + 1) if fleet.unit_names is None else fleet.unit_names,
            # Counted by component, since a later model may know more components.
            "life": pd.Series(episodes.unit).groupby(histories.component_codes).cumcount(),
            "cluster": episodes.unit,
            "frequency": episodes.frequency,
            "units": episodes.frequency * (1 if episodes.weight is None else episodes.weight),
            "has_ended": episodes.failed,
            "is_target": histories.is_target,
            "end_date": histories.end_dates,
        }
    ).infer_objects()
    return lives if fleet.component_names is None else lives.assign(component=fleet.component_names)


def build_outcome_table(forecasts: pd.DataFrame) -> pd.DataFrame:
    """Add each forecast's `outcome` and `weight`, and whether it is `scored`.

    A forecast is scored if it is not blank and its horizon ends within the records. At a later date the failures
    would be known and the survivors would not. The censoring weights are estimated for each horizon and component.

    Parameters
    ----------
    forecasts : DataFrame
        The results of `build_forecast_rows` for all the models.
    """
    component_keys = list(forecasts.columns.intersection(["component"]))
    table = forecasts.assign(life=forecasts.groupby(["life", *component_keys]).ngroup().to_numpy())
    table = table.sort_values(["horizon", "date", "cluster", *component_keys, "life"], ignore_index=True)
    time_to_end, has_ended, is_target, unit_counts, horizons = (
        table[name].to_numpy() for name in ("time_to_end", "has_ended", "is_target", "units", "horizon")
    )
    is_scored = (table["is_complete"] & table["probability"].notna()).to_numpy(copy=True)
    weight = np.zeros(len(table))
    for stratum in table.groupby(["horizon", *component_keys]).indices.values():
        rows = stratum[is_scored[stratum]]
        weight[rows] = unit_counts[rows] * compute_censoring_weights(
            time_to_end[rows], has_ended[rows], unit_counts[rows].astype(float), horizons[stratum[0]]
        )
        is_scored[rows] = weight[rows].any()
    outcome = classify_outcomes(time_to_end, has_ended, is_target, horizons)
    return table.assign(
        outcome=pd.Categorical.from_codes(outcome, [name.value for name in Outcome]),
        scored=is_scored,
        weight=weight,
    )


def summarize_outcomes(table: pd.DataFrame, seed: int) -> BacktestTables:
    """Compute the summaries of the result of `build_outcome_table`. `seed` determines the resamples."""
    scored, complete = table[table["scored"]], table[table["is_complete"]]
    score = partial(compute_score_table, seed=seed)

    def count_alarms(rows: pd.DataFrame) -> pd.DataFrame:
        return compute_alarm_table(rows, rows["horizon"].iloc[0])

    pooled, by_component = ["horizon"], ["horizon", "component"]
    return BacktestTables(
        _summarize_groups(scored, pooled, score),
        _summarize_groups(scored, by_component, score),
        _summarize_groups(scored, pooled, compute_calibration_table),
        _summarize_groups(complete, pooled, count_alarms),
        _summarize_groups(complete, by_component, count_alarms),
        _summarize_groups(scored, pooled, compute_calendar_table),
        _summarize_groups(scored, by_component, compute_calendar_table),
    )


def _summarize_groups(
    table: pd.DataFrame, keys: list[str], summarize: Callable[[pd.DataFrame], pd.DataFrame]
) -> pd.DataFrame:
    """Stack the summary of each group, with `keys` after any `model` column. Empty if `table` lacks a key."""
    if table.empty or not set(keys) <= set(table):
        return pd.DataFrame()
    summary = pd.concat(
        [
            summarize(rows).assign(**dict(zip(keys, values, strict=True)))
            for values, rows in table.groupby(keys)
        ],
        ignore_index=True,
    )
    return summary[list(dict.fromkeys([*summary.columns.intersection(["model"]), *keys, *summary]))]


def describe_coverage(table: pd.DataFrame, failure_dates: np.ndarray, time_label: str) -> list[str]:
    """Return a note for each way in which forecasts or failures are absent from a horizon's scores.

    Parameters
    ----------
    table : DataFrame
        From `build_outcome_table`.
    failure_dates : ndarray of datetime64[ms]
        Those of all the failures of interest in the data.
    time_label : str
        The unit of the horizons.
    """
    return [
        f"Within {format_length(horizon, time_label, exact=True)}: {note}"
        for horizon, rows in table.groupby("horizon")
        for note in _iter_coverage_notes(rows, failure_dates)
    ]


def _iter_coverage_notes(rows: pd.DataFrame, failure_dates: np.ndarray) -> Iterator[str]:
    if late_count := rows["date"][~rows["is_complete"]].nunique():
        yield f"{late_count:,} date(s) are not scored, because the horizon ends after the records."
    rows = rows[rows["is_complete"]]
    is_blank, has_failed = rows["probability"].isna(), rows["outcome"] == Outcome.FAILED
    if is_blank.any():
        yield (
            f"{is_blank.sum():,} of {len(rows):,} forecasts are blank, as in `predict`, because they reach beyond "
            "the ages or readings of training. Neither model is scored on them. They raise no alarm, and "
            f"{rows['life'][is_blank & has_failed].nunique():,} failure(s) followed one."
        )
    if unscored_count := (~is_blank & ~rows["scored"]).sum():
        yield f"{unscored_count:,} forecasts are not scored, because almost no unit was observed for that long."
    if (is_censored := rows["outcome"][rows["scored"]] == Outcome.CENSORED).any():
        yield (
            f"{is_censored.sum():,} of {len(is_censored):,} scored forecasts are censored by a replacement or by the "
            "end of a unit's records. Their weight goes to the units that ran on."
        )
    first_date, last_date = rows["date"].min(), rows["date"].max()
    failure_count = pd.Series(failure_dates).between(first_date, last_date, "right").sum()
    if missed_count := failure_count - rows["life"][has_failed & (rows["end_date"] <= last_date)].nunique():
        yield (
            f"{missed_count:,} of the {failure_count:,} failure(s) between the first and the last date are not "
            "counted, because those lives had no forecast within the horizon before them."
        )
