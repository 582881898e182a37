"""Failures caught against false alarms, at fixed thresholds of the failure probability."""

import numpy as np
import pandas as pd

from harness.backtesting.outcomes import Outcome
from harness.backtesting.scores import PROBABILITY_COLUMNS
from harness.fleet.fleet import mark_group_starts

THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9)
# An alarm up to this many horizons before a failure that is caught is early, and not false.
EARLY_HORIZON_COUNT = 2
AGE_TOLERANCE = 1e-9  # the relative rounding error of a difference of ages


def compute_alarm_table(forecasts: pd.DataFrame, horizon: float) -> pd.DataFrame:
    """Evaluate the alarms of one horizon. An alarm is a forecast whose probability is at least the threshold.

    Parameters
    ----------
    forecasts : DataFrame
        As `build_outcome_table` returns them, from the dates whose horizon ends within the records. A blank
        probability raises no alarm.
    horizon : float

    Returns
    -------
    DataFrame
        A row for each `model` and `threshold`. Of the `failures` that followed a forecast within the horizon,
        `caught` had an alarm in that time, and `warning` is their median time from the first such alarm to the
        failure. `false_alarms` were followed by no failure, and `unresolved` ones by censoring. An alarm that stays
        on counts once for each horizon that it lasts, except in the `EARLY_HORIZON_COUNT` horizons before a caught
        failure. Counts are of the units that the rows represent.
    """
    forecasts = forecasts.sort_values(["life", "date"])
    life, age, unit_counts, time_to_end = (
        forecasts[name].to_numpy() for name in ("life", "age", "units", "time_to_end")
    )
    has_failed, is_censored = (
        (forecasts["outcome"] == outcome).to_numpy() for outcome in (Outcome.FAILED, Outcome.CENSORED)
    )

    def find_first_rows(mask: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(mask)
        return rows[mark_group_starts(life[rows])]

    failure_count = unit_counts[find_first_rows(has_failed)].sum()
    records = []
    for model, column in PROBABILITY_COLUMNS.items():
        for threshold in THRESHOLDS:
            is_alarm = forecasts[column].to_numpy() >= threshold
            caught = find_first_rows(is_alarm & has_failed)
            is_early = np.isin(life, life[caught]) & (time_to_end <= EARLY_HORIZON_COUNT * horizon)
            false_alarms = _merge_repeats(is_alarm & ~is_early & ~is_censored, life, age, horizon)
            records.append(
                {
                    "model": model,
                    "threshold": threshold,
                    "failures": failure_count,
                    "caught": unit_counts[caught].sum(),
                    "false_alarms": unit_counts[false_alarms].sum(),
                    "unresolved": unit_counts[find_first_rows(is_alarm & is_censored)].sum(),
                    "warning": _compute_median(time_to_end[caught], unit_counts[caught]),
                }
            )
    table = pd.DataFrame(records)
    return table.assign(
        recall=table["caught"] / table["failures"],
        precision=table["caught"] / (table["caught"] + table["false_alarms"]),
    )


def _merge_repeats(is_alarm: np.ndarray, life: np.ndarray, age: np.ndarray, horizon: float) -> np.ndarray:
    """Return the first alarm row of each horizon in each run: a life's alarms less than a horizon apart."""
    rows, length = np.flatnonzero(is_alarm), horizon * (1 - AGE_TOLERANCE)
    is_run_start = mark_group_starts(life[rows])
    is_run_start[1:] |= np.diff(age[rows]) >= length
    run_start_age = age[rows][is_run_start][is_run_start.cumsum() - 1]
    return rows[is_run_start | mark_group_starts((age[rows] - run_start_age) // length)]


def _compute_median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the lower weighted median, or NaN if `values` is empty."""
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf")) if len(values) else np.nan
