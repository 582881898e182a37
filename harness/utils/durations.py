"""Parsing of durations such as "14d" or "3d 4h", and formatting of them in progress messages."""

import math
import re
from datetime import timedelta

from harness.exceptions import InputError

# A number is in the time unit of the data or the model.
type Duration = float | str | timedelta

SECONDS_PER_UNIT = {"days": 86400, "hours": 3600, "minutes": 60}
HOURS_PER_UNIT = {
    name: hours
    for hours, names in {
        8766: "y yr yrs year years",
        730.5: "mo month months",
        168: "w wk wks week weeks",
        24: "d day days",
        1: "h hr hrs hour hours",
        1 / 60: "m min mins minute minutes",
        1 / 3600: "s sec secs second seconds",
    }.items()
    for name in names.split()
}
_AMOUNT = r"(\d+(?:\.\d+|,\d\d?)?) ?([a-z]+)[, ]*"
_DURATION = re.compile(rf"(?P<amounts>(?:{_AMOUNT})*)(?P<clock>\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?)?")


def parse_duration_hours(text: str) -> float:
    """Return the hours in a duration such as "14d", "3d 4h" or "36:00", or NaN if `text` is not one."""
    if not text or not (match := _DURATION.fullmatch(text.lower())):
        return math.nan
    amounts = re.findall(_AMOUNT, match["amounts"])
    units = {unit for _, unit in amounts}
    # Without d, h or s, an m could be minutes, months or metres.
    if not units <= HOURS_PER_UNIT.keys() or ("m" in units and not {"d", "h", "s"} & units):
        return math.nan
    clock_fields = match["clock"].split(":") if match["clock"] else []
    hours = sum(float(amount.replace(",", ".")) * HOURS_PER_UNIT[unit] for amount, unit in amounts)
    return hours + sum(float(field) / 60**index for index, field in enumerate(clock_fields))


def convert_duration(duration: Duration, time_unit: str | None, flag: str) -> float:
    """Convert the value of an option to a length of time in `time_unit`.

    Parameters
    ----------
    duration : float, str or timedelta
        A number, which is already in `time_unit`, or a duration such as "18h", "14d", "2w", "6mo" or "1y".
        A year is 365.25 days, and a month is a twelfth of that.
    time_unit : {"hours", "days"} or None
        The unit of the ages. None if they are plain numbers.
    flag : str
        The option's command-line flag, for error messages.

    Returns
    -------
    float
        Finite and > 0.

    Raises
    ------
    InputError
        If `duration` is invalid or not positive, or has a unit while `time_unit` is None.
    """
    if isinstance(duration, timedelta):
        length, has_unit = duration / timedelta(hours=1), True
    else:
        try:
            length, has_unit = float(str(duration)), False
        except ValueError:
            length, has_unit = parse_duration_hours(str(duration).strip()), True
    if not 0 < length < math.inf:
        raise InputError(
            f"{flag} must be finite and > 0: a number, or a duration such as 30min, 18h, 14d, 2w, 6mo or 1y. "
            f'Got "{duration}".'
        )
    if not has_unit:
        return length
    if time_unit is None:
        raise InputError(
            f'{flag} "{duration}" has a unit, but the ages are plain numbers of unknown unit. '
            "Pass a number, or declare --time-unit in training."
        )
    return length / HOURS_PER_UNIT[time_unit]


def format_duration(seconds: float) -> str:
    """Format an estimate in the largest unit of which it has at least two. It is never under 2 seconds."""
    for unit, unit_seconds in SECONDS_PER_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.1f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
