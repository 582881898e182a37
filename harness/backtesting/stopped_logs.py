"""The logs that had stopped at each forecast date, as `predict` finds them."""

import numpy as np
import pandas as pd

from harness.backtesting.histories import Histories
from harness.backtesting.validation import find_history_rows
from harness.fleet.current_lives import STOPPED_AGE_FRACTION, compute_stopped_time
from harness.fleet.sensor_profiles import LogProfile


def compute_log_lags(
    histories: Histories, life: np.ndarray, date: np.ndarray, profile: LogProfile, max_age: float
) -> np.ndarray:
    """Return the time by which each life's log lagged the fleet's on each date, or 0 where that lag is ordinary.

    Parameters
    ----------
    histories : Histories
    life, date : ndarray of shape (n_forecasts,)
    profile : LogProfile
        That of training.
    max_age : float
        The greatest age in training.
    """
    lags = np.zeros(len(life))
    if not histories.has_readings or not len((logs := histories.reading_logs).log):
        return lags
    dates, date_index = np.unique(date, return_inverse=True)
    stride, all_logs = len(dates) + 1, np.arange(len(logs.failure_date))
    row_keys = logs.log * stride + dates.searchsorted(logs.date)
    hours = (logs.date - dates[0]) / np.timedelta64(1, "h")
    for index, forecasts in pd.Series(date_index).groupby(date_index).indices.items():
        last_rows = row_keys.searchsorted(all_logs * stride + index, "right") - 1
        is_active = (
            (last_rows >= 0) & (logs.log[last_rows] == all_logs) & ~(logs.failure_date <= dates[index])
        )
        if not is_active.any():
            continue
        last_dates = logs.date[last_rows]
        if histories.is_calendar_age:  # most dates need no pass over the readings
            oldest_date = last_dates[logs.log_by_life[life[forecasts]]].min()
            if (
                last_dates[is_active].max() - oldest_date
            ) / histories.time_unit <= STOPPED_AGE_FRACTION * max_age:
                continue
        episode, rows = find_history_rows(logs.log, last_rows[is_active])
        lag_by_log = np.zeros(len(all_logs))
        lag_by_log[is_active] = compute_stopped_time(
            episode, logs.age[rows], hours[rows], profile.reading_interval, max_age
        )
        lags[forecasts] = lag_by_log[logs.log_by_life[life[forecasts]]]
    return lags
