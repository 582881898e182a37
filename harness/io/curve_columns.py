"""Parsing of survival curves from a table that has one column for each time."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.io.cells import infer_decimal_separator, read_finite_numbers, read_numbers
from harness.io.number_formats import parse_by_separator
from harness.io.table import Table

# R's make.names turns 1e+05 into X1e.05.
_TIME_IN_NAME = re.compile(
    r"(?:s|t|x|time|surv|survival)?[ _(@=]*(?:t ?= ?)?(\d[\d.,' ]*(?:e[-+.]?\d+)?)\)?", re.IGNORECASE
)
# Curves are rejected if more than this fraction of the true lives exceed 1.5 times their last time.
MAX_UNCOVERED_FRACTION = 0.1


def _find_time_columns(table: Table, excluded_columns: Sequence[str | None]) -> list[tuple[float, str]]:
    """Return each curve column's time and name, by time. Reject probabilities whose time cannot be parsed."""
    excluded = {table.resolve_column(name) for name in excluded_columns if name}
    names = [name for name in table.cells if name not in excluded and re.search(r"\d", name)]
    matches = map(_TIME_IN_NAME.fullmatch, names)
    texts = pd.Series([re.sub(r"(?i)e\.", "e+", match[1]).strip() if match else "" for match in matches])
    candidates, separator = parse_by_separator(texts), infer_decimal_separator(table) or "."
    times = min(candidates[separator], *candidates.values(), key=lambda values: np.isnan(values).sum())
    for name in (name for name, time in zip(names, times, strict=True) if np.isnan(time)):
        values = read_numbers(table, name).values
        if ((values >= 0) & (values <= 1)).all() and (values % 1).any():
            raise InputError(
                f'{table.name}: column "{name}" holds chances, but its name is not a time like "10" or "S_10". '
                "Rename it or remove it."
            )
    return sorted((time, name) for time, name in zip(times, names, strict=True) if not np.isnan(time))


def read_curves(
    table: Table, excluded_columns: Sequence[str | None], truth: np.ndarray, cap: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Read the survival curves in the columns that are named by times.

    Parameters
    ----------
    table : Table
    excluded_columns : sequence of str or None
        Columns that have another role.
    truth : ndarray of shape (n_rows,)
        The true remaining lives, which the curves must cover.
    cap : float or None
        The time at which every curve drops to 0.

    Returns
    -------
    curves : ndarray of float32, shape (n_rows, n_times)
    times : ndarray of shape (n_times,)

    Raises
    ------
    InputError
        If there are fewer than two times, they end too early, or a row is not a survival curve.
    """
    time_columns = _find_time_columns(table, excluded_columns)
    times = np.array([time for time, _ in time_columns])
    if len(times) < 2 or not np.diff(times).all():
        raise InputError(
            f'{table.name}: curves need one column for each of two or more times, named like "10" or "S_10".'
        )
    if np.mean(truth > 1.5 * times[-1]) > MAX_UNCOVERED_FRACTION:
        raise InputError(
            f"{table.name}: the curves end at time {times[-1]:g}, far before the true lives, which reach "
            f"{truth.max():g}. Extend the curves, and name their columns by times in the unit of --truth."
        )
    curves = np.empty((len(table), len(times)), np.float32)
    for index, (_, name) in enumerate(time_columns):
        curves[:, index] = values = read_finite_numbers(
            table, name, "Every curve needs a value at every time."
        )
        is_increasing = values > curves[:, index - 1] + 1e-3 if index else False
        table.reject_invalid_rows(
            name,
            (values < -1e-6) | (values > 1 + 1e-6) | is_increasing,
            "is not a survival probability: those are between 0 and 1, and never rise.",
        )
    if cap is None or cap > times[-1]:
        return curves, times
    is_before_cap = times < cap
    capped_curves = np.column_stack([curves[:, is_before_cap], np.zeros(len(curves), np.float32)])
    return capped_curves, np.append(times[is_before_cap], cap)
