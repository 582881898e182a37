"""The dates at which a back-test forecasts and retrains."""

import math
from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np
import pandas as pd

from harness.backtesting.histories import Histories
from harness.exceptions import InputError
from harness.fleet.ages import parse_time_option
from harness.io.times import MILLISECONDS_PER_HOUR, TimeKind, convert_to_timestamps
from harness.prediction.wording import format_timestamp
from harness.utils.durations import HOURS_PER_UNIT, Duration, convert_duration, parse_duration_hours

MAX_DATE_COUNT = 100_000


def parse_first_date(from_date: str | date) -> np.datetime64:
    """Parse the value of --from, as --as-of is parsed. Raise an `InputError` unless it is a date."""
    hours, kind = parse_time_option("--from", str(from_date))
    if kind is not TimeKind.DATE:
        raise InputError(f'--from must be a date like 2024-01-31, not "{from_date}".')
    return convert_to_timestamps(hours)[0]


def plan_dates(
    histories: Histories,
    first_date: np.datetime64,
    every: Duration,
    retrain_every: Duration | None,
    shortest_horizon: float,
) -> list[np.ndarray]:
    """List each model's forecast dates, up to the last at which `shortest_horizon` ends within the records.

    Parameters
    ----------
    histories : Histories
    first_date : datetime64[ms]
    every : float, str or timedelta
    retrain_every : float, str, timedelta or None
    shortest_horizon : float

    Returns
    -------
    list of ndarray of datetime64[ms]
        As from `group_dates_by_model`.

    Raises
    ------
    InputError
        If a duration is invalid, no failure precedes `first_date`, or the records end too soon after it.
    """
    step_hours = _convert_to_hours(every, histories, "--every")
    retrain_hours = (
        None if retrain_every is None else _convert_to_hours(retrain_every, histories, "--retrain-every")
    )
    failure_dates, end_date = histories.end_dates[histories.is_target], histories.end_dates.max()
    if len(failure_dates) and first_date < failure_dates.min() and not histories.fleet.columns.thresholds:
        raise InputError(
            f"--from is {format_timestamp(first_date)}, but the first failure is on "
            f"{format_timestamp(failure_dates.min())}, and training needs failures. Pass a later date."
        )
    dates = list_dates(first_date, end_date, step_hours, "--every")
    dates = dates[(dates < end_date) & (shortest_horizon <= histories.compute_time_recorded(dates))]
    if not len(dates):
        raise InputError(
            f"The records end on {format_timestamp(end_date)}, so no forecast from {format_timestamp(first_date)} can "
            "be scored. Pass an earlier --from or a shorter --horizon or, if the records end later, --as-of."
        )
    return group_dates_by_model(dates, retrain_hours)


def _convert_to_hours(duration: Duration, histories: Histories, flag: str) -> float:
    if not histories.is_calendar_age:
        if isinstance(duration, timedelta) or math.isfinite(parse_duration_hours(str(duration).strip())):
            return convert_duration(duration, "hours", flag)
        raise InputError(
            f'The ages are meter readings, so {flag} needs a duration such as 7d, not "{duration}".'
        )
    time_unit = str(histories.fleet.time_unit)
    return round(convert_duration(duration, time_unit, flag) * HOURS_PER_UNIT[time_unit], 9)


def describe_schedule(date_groups: Sequence[np.ndarray]) -> str:
    """Return one sentence on the forecast dates and the trainings of `plan_dates`."""
    first_date, last_date = format_timestamp(date_groups[0][0]), format_timestamp(date_groups[-1][-1])
    training = f"{len(date_groups):,} models, each trained" if len(date_groups) > 1 else "a model trained"
    return (
        f"Forecasts at {sum(map(len, date_groups)):,} date(s) from {first_date} to {last_date}, by {training} on the "
        "data up to its first forecast."
    )


def list_dates(
    first_date: np.datetime64, last_date: np.datetime64, step_hours: float, flag: str
) -> np.ndarray:
    """List the dates from `first_date` up to and including `last_date`.

    Parameters
    ----------
    first_date, last_date : datetime64[ms]
    step_hours : float
        The step. A whole number of months follows the calendar, so that the day of the month stays the same.
    flag : str
        The option that set the step, for error messages.

    Returns
    -------
    ndarray of datetime64[ms]

    Raises
    ------
    InputError
        If there would be over `MAX_DATE_COUNT` dates.
    """
    step_count = (last_date - first_date) / np.timedelta64(1, "h") / step_hours
    if step_count >= MAX_DATE_COUNT:
        raise InputError(f"{flag} gives {step_count:,.0f} dates, and the limit is {MAX_DATE_COUNT:,}.")
    if step_count < 0.5:
        return np.array([first_date])
    # A calendar month can be shorter than the mean, so one more step may fit.
    steps = np.arange(int(step_count) + 2)
    month_count, remainder = divmod(step_hours, HOURS_PER_UNIT["month"])
    if remainder:
        dates = first_date + steps * np.timedelta64(round(step_hours * MILLISECONDS_PER_HOUR), "ms")
    else:
        offsets = (pd.DateOffset(months=int(step * month_count)) for step in steps)
        dates = np.array([pd.Timestamp(first_date) + offset for offset in offsets], "datetime64[ms]")
    return dates[dates <= last_date]


def group_dates_by_model(dates: np.ndarray, retrain_hours: float | None) -> list[np.ndarray]:
    """Split the forecast `dates` into those of each model, which is trained as of the first date of its group.

    A retraining that falls between two forecast dates happens at the later one.
    """
    if retrain_hours is None:
        return [dates]
    retrain_dates = list_dates(dates[0], dates[-1], retrain_hours, "--retrain-every")
    return np.split(dates, np.unique(dates.searchsorted(retrain_dates))[1:])
