"""Numbers, lengths of time and dates as a planner reads them."""

import math
import re

import numpy as np
import pandas as pd

from harness.features.training_schema import TrainingSchema
from harness.models.persistence import Model

HOURS_PER_DAY = 24
# A length of at least this many hours is given in days.
MIN_HOURS_AS_DAYS = 72
_UNIT_IN_NAME = re.compile(
    r"(?<![a-z])(second|minute|hour|day|week|month|year|cycle|start|mile|km)s?(?![a-z])", re.IGNORECASE
)


def get_time_label(schema: TrainingSchema) -> str:
    """Return the plural name of the unit of ages: the declared one, or else from the name of the time column."""
    if schema.time_unit:
        return schema.time_unit
    if not (column := schema.columns.time or schema.columns.remaining):
        return "time units"
    if len(matches := _UNIT_IN_NAME.findall(column)) == 1:
        return (unit := matches[0].lower()) + ("" if unit == "km" else "s")
    return f'units of "{column}"'


def describe_model(model: Model) -> str:
    """Return the model's ID, the end of its training data and its time unit, as every page and figure shows them."""
    until = model.record and model.record.end_timestamp
    training = "" if until is None else f", trained on data to {format_timestamp(until)}"
    return f"Model {model.id} ({model.name}){training}. Times are in {get_time_label(model.template)}."


def format_number(value: float, resolution: float = math.inf) -> str:
    """Format `value` with three significant digits, or with more if they are needed to show `resolution`."""
    scale = min(abs(value) / 10 or math.inf, abs(resolution) or math.inf)
    if not math.isfinite(scale) or not 1e-5 < abs(value) < 1e15:
        return f"{value:z.3g}"
    decimal_count = min(max(1 - math.floor(math.log10(scale)), 0), 10)
    text = f"{value:z,.{decimal_count}f}"
    return text.rstrip("0").rstrip(".") if decimal_count else text


def format_length(length: float, time_label: str, exact: bool = False) -> str:
    """Format a length of time with its unit, such as "5 hours" or "14 days".

    Parameters
    ----------
    length : float
        In units of `time_label`.
    time_label : str
        From `get_time_label`.
    exact : bool, default False
        Whether to keep every digit. Hours then become days only if they are whole days.
    """
    if time_label == "hours" and length >= MIN_HOURS_AS_DAYS and not (exact and length % HOURS_PER_DAY):
        length, time_label = round(length / HOURS_PER_DAY), "days"
    text = f"{length:,.10g}" if exact else format_number(length)
    return f"{text} {time_label.removesuffix('s') if text == '1' else time_label}"


def format_timestamp(timestamp: np.datetime64 | pd.Timestamp) -> str:
    """Format a date in ISO 8601, with the time of day unless it is midnight."""
    return f"{pd.Timestamp(timestamp):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
