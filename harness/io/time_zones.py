"""Conversion of parsed dates to the clock of one time zone."""

import numpy as np
import pandas as pd

from harness.io.times import convert_to_timestamps

_UTC_OFFSET = r"(?i)(?::\d\d|T\d{4})[\d.,]* ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"


def mark_utc_offsets(cells: pd.Series) -> np.ndarray:
    """Return a mask of the `cells` that end in a UTC offset."""
    if cells.dtype == np.float64:
        return np.zeros(len(cells), bool)
    return cells.str.contains(_UTC_OFFSET).to_numpy(bool)


def convert_to_timezone(
    hours: np.ndarray, has_offset: np.ndarray, source_timezone: str | None, target_timezone: str | None
) -> np.ndarray:
    """Return dates as the clock of `target_timezone` shows them.

    Parameters
    ----------
    hours : ndarray of shape (n_rows,)
        Hours since 1970, or NaN.
    has_offset : ndarray of bool, of shape (n_rows,)
        The dates that had a UTC offset, and so are in UTC.
    source_timezone : str or None
        The time zone of the other dates, if it is not `target_timezone`. A repeated hour is read as standard time.
    target_timezone : str or None
        With None, `hours` is returned unchanged.

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    if target_timezone is None:
        return hours
    converted = hours.copy()
    for is_selected, timezone in ((has_offset, "UTC"), (~has_offset, source_timezone)):
        if timezone and len(rows := np.flatnonzero(is_selected & np.isfinite(hours))):
            dates = pd.DatetimeIndex(convert_to_timestamps(hours[rows])).tz_localize(
                timezone, ambiguous=np.zeros(len(rows), bool), nonexistent="shift_forward"
            )
            local_dates = dates.tz_convert(target_timezone).tz_localize(None).to_numpy("datetime64[us]")
            converted[rows] = (local_dates - np.datetime64(0, "us")) / np.timedelta64(1, "h")
    return converted
