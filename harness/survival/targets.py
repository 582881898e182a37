"""Parsing a survival target `y` into times and status codes."""

import re
from typing import Any

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.io.frames import convert_to_pandas

_TIME_WORDS = re.compile(
    r"\w*time|times|t|duration|age|life|tenure|(second|minute|hour|day|week|month|year|cycle)s?"
)
_STATUS_WORDS = re.compile(r"events?|e|status|cause|failed|failure|observed|dead|death|died|delta")


def parse_targets(y: Any, row_count: int | None = None, name: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """Validate `y` and split it into times and status codes.

    The time field is identified by the fields' names, or else as the one that is not boolean. If neither decides,
    the order is (status, time), and values that suggest the reverse order are refused.

    Parameters
    ----------
    y : structured array of shape (n_samples,), or pandas or Polars DataFrame of shape (n_samples, 2)
        An event indicator or a status code, and a time.
    row_count : int, optional
        The number of rows in X, which `y` must match.
    name : str, default "y"
        The argument's name, for error messages.

    Returns
    -------
    time : ndarray of float, shape (n_samples,)
    status : ndarray of int, shape (n_samples,)
        0 for a censored row, and otherwise the code of its cause.

    Raises
    ------
    InputError
        If `y` has another structure or length, invalid values, an ambiguous order, or no event.
    """
    y = convert_to_pandas(y) if hasattr(y, "columns") else y
    y = np.asarray(y.to_records(index=False) if isinstance(y, pd.DataFrame) else y)
    if y.ndim != 1 or len(y.dtype.names or ()) != 2:
        raise InputError(
            f"This call requires {name} to be passed, but the target {name} is None, or is not a structured array or "
            'DataFrame with two named fields, such as "event" and "time".'
        )
    if row_count not in (None, len(y)):
        raise InputError(f"X has {row_count:,} rows and {name} has {len(y):,}; they must be equal.")
    status_field, time_field = _identify_fields(y)
    status, time = y[status_field], y[time_field]
    if time.dtype.kind not in "iuf" or not (np.isfinite(time) & (time >= 0)).all():
        raise InputError(f"{name}[{time_field!r}] is read as the time, and must hold finite numbers >= 0.")
    if status.dtype.kind not in "biuf" or not (np.isfinite(status) & (status >= 0) & (status % 1 == 0)).all():
        raise InputError(
            f"{name}[{status_field!r}] is read as the status, and must hold booleans, or integers with 0 for censored "
            'and 1, 2, ... by cause. If it is the time, name it "time".'
        )
    is_named = (_score_field_name(status_field), _score_field_name(time_field)) == (-1, 1)
    if not is_named and _appear_swapped(status, time):
        raise InputError(
            f"{name}[{status_field!r}] is read as the status and {name}[{time_field!r}] as the time, but their values "
            'suggest the reverse. Name the fields "status" and "time".'
        )
    if not status.any():
        raise InputError(f"All rows are censored: {name}[{status_field!r}] must have at least one event.")
    return time.astype(np.float64), status.astype(np.int64)


def _identify_fields(y: np.ndarray) -> tuple[str, str]:
    """Return the names of the status field and of the time field."""
    names = y.dtype.names or ()
    # A boolean field that is named "time" stays the time, and is refused as such.
    status_field, time_field = sorted(
        names, key=lambda name: (name.lower() == "time", y[name].dtype.kind != "b", _score_field_name(name))
    )
    return status_field, time_field


def _score_field_name(name: str) -> int:
    """Return 1 for the name of a time, -1 for that of a status, and 0 otherwise. "event_time" is a time."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if any(map(_TIME_WORDS.fullmatch, words)):
        return 1
    return -1 if any(map(_STATUS_WORDS.fullmatch, words)) else 0


def _appear_swapped(status: np.ndarray, time: np.ndarray) -> bool:
    """Return whether `status` has several causes while `time` is binary or has fewer distinct values."""
    return bool(status.max() > 1 and (time.max() <= 1 or len(np.unique(status)) > len(np.unique(time))))
