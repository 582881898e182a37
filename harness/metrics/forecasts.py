"""Metrics of remaining-life forecasts at the readings of held-out units."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.survival.kaplan_meier import fit_kaplan_meier
from harness.survival.prediction import SurvivalPrediction

LOWER_QUANTILE, UPPER_QUANTILE = 0.1, 0.9
REMAINING_LIFE_BIN_COUNT = 5
PROBABILITY_BIN_EDGES = [0.02, 0.1, 0.3, 0.5, 0.7, 0.9]
MIN_ROWS_PER_BIN = 20
ALARM_THRESHOLDS = [0.05, 0.1, 0.25, 0.5, 0.75]
# An alarm is false if the remaining life exceeds this many horizons.
FALSE_ALARM_HORIZONS = 2


class HeldOutObservations(NamedTuple):
    """The outcomes at readings of held-out episodes, sorted by episode and then by age."""

    episode: np.ndarray
    remaining_time: np.ndarray  # until the episode's end
    failed: np.ndarray


def compute_clipped_quantile(curves: SurvivalPrediction, quantile_level: float) -> np.ndarray:
    """Return each curve's quantile, or its last time where the curve does not reach `quantile_level`."""
    return np.nan_to_num(curves.compute_quantile(quantile_level), nan=curves.times[-1])


def interval_coverage_score(held_out: HeldOutObservations, curves: SurvivalPrediction) -> float:
    """Return the fraction of remaining lives that are within their 80% interval.

    Each remaining time is transformed by its predicted distribution function. For a censored episode that value is
    a lower bound, so the fraction comes from the Kaplan-Meier curve of the values.
    """
    cdf_value = 1 - curves.evaluate_at(held_out.remaining_time[:, None])[:, 0].astype(np.float64)
    survival = fit_kaplan_meier(cdf_value, held_out.failed).evaluate_at(
        np.array([LOWER_QUANTILE, UPPER_QUANTILE])
    )
    return float(survival[0] - survival[1])


def compute_errors_by_remaining_life(
    held_out: HeldOutObservations, curves: SurvivalPrediction
) -> pd.DataFrame:
    """Return the MAE, interval coverage and interval width, by quintile of failed episodes' remaining life."""
    low, median, high = (
        compute_clipped_quantile(curves, quantile_level)[held_out.failed]
        for quantile_level in (LOWER_QUANTILE, 0.5, UPPER_QUANTILE)
    )
    true_rul = held_out.remaining_time[held_out.failed]
    errors = pd.DataFrame({"truth": true_rul, "error": abs(median - true_rul), "width": high - low})
    errors["is_covered"] = (low <= true_rul) & (true_rul <= high)
    quintile = np.quantile(
        true_rul, np.arange(1, REMAINING_LIFE_BIN_COUNT) / REMAINING_LIFE_BIN_COUNT
    ).searchsorted(true_rul)
    aggregations = {"from": ("truth", "min"), "to": ("truth", "max"), "mae": ("error", "mean")}
    return errors.groupby(quintile).agg(
        **aggregations, coverage=("is_covered", "mean"), width=("width", "mean")
    )


def compute_horizon_calibration(
    horizon: float, held_out: HeldOutObservations, curves: SurvivalPrediction
) -> pd.DataFrame:
    """Return the predicted and observed (Kaplan-Meier) probability of failure by `horizon`, in bins of the former."""
    probability = 1 - curves.evaluate_at(np.array([horizon]))[:, 0]
    records = []
    for rows in (
        pd.Series(probability).groupby(np.searchsorted(PROBABILITY_BIN_EDGES, probability)).indices.values()
    ):
        if len(rows) >= MIN_ROWS_PER_BIN:
            survival = fit_kaplan_meier(held_out.remaining_time[rows], held_out.failed[rows]).evaluate_at(
                np.array([horizon])
            )[0]
            records.append((len(rows), probability[rows].mean(), 1 - survival))
    return pd.DataFrame(records, columns=["readings", "predicted", "observed"])


def compute_alarm_table(
    horizon: float, held_out: HeldOutObservations, curves: SurvivalPrediction
) -> pd.DataFrame:
    """Evaluate alarms that are raised when the probability of failure within `horizon` first reaches a threshold.

    `false_alarms` is a fraction of all episodes. `caught` is the fraction of failures whose first alarm was not a
    false one, and `warning` is their median time from alarm to failure. Both count only the failures that have a row
    within `horizon` before them, since `held_out` may be a sample of the readings.
    """
    probability = 1 - curves.evaluate_at(np.array([horizon]))[:, 0]
    records = []
    episode_count = len(np.unique(held_out.episode))
    scored_episodes = np.unique(held_out.episode[held_out.failed & (held_out.remaining_time <= horizon)])
    is_scored, failure_count = np.isin(held_out.episode, scored_episodes), len(scored_episodes) or np.nan
    for threshold in ALARM_THRESHOLDS:
        alarm_rows = np.flatnonzero(probability >= threshold)
        first_alarm_rows = alarm_rows[np.unique(held_out.episode[alarm_rows], return_index=True)[1]]
        is_false_alarm = held_out.remaining_time[first_alarm_rows] > FALSE_ALARM_HORIZONS * horizon
        lead_times = held_out.remaining_time[first_alarm_rows[~is_false_alarm & is_scored[first_alarm_rows]]]
        median = np.median(lead_times) if len(lead_times) else np.nan
        records.append(
            (threshold, is_false_alarm.sum() / episode_count, len(lead_times) / failure_count, median)
        )
    return pd.DataFrame(records, columns=["alarm_at", "false_alarms", "caught", "warning"])
