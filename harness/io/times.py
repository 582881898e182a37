"""Parsing of dates and durations. Both are converted to hours, and dates count from 1970-01-01 UTC."""

import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.io.cells import mark_missing_cells, read_numbers
from harness.io.table import Table
from harness.utils.durations import HOURS_PER_UNIT, parse_duration_hours

_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_TIME_OF_DAY = r"(?:[ T,]+\d\d?:\d\d.*)?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME_OF_DAY}|(?:19|20)\d\d-\d\d"
_NAMED_MONTH = (
    rf"(?i)(?:[a-z]+day,? |[a-z]{{3}}, )?(?:(?:\d\d?(?:st|nd|rd|th)?[-./ ]+)(?:{_MONTH})[-./, ]+(?:\d\d){{1,2}}"
    rf"|(?:{_MONTH})[-./ ]+(?:\d\d?(?:st|nd|rd|th)?[-./, ]+(?:\d\d){{1,2}}|\d{{4}})){_TIME_OF_DAY}"
)
_YEAR_LAST = rf"^(\d\d?)([-/.])(\d\d?)[-/.](\d{{4}}|\d\d)({_TIME_OF_DAY})$"
# 20240131, then optionally the hour, minute, second, fraction and UTC offset.
_COMPACT_TIMESTAMP = re.compile(
    r"(\d{4})(\d\d)(\d\d)(?:[Tt_ -]?(\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,]?(\d{3}(?:\d{3})?)|[.,](\d+))?)?)?"
    r" ?([Zz]|UTC|[-+]\d\d(?::?\d\d)?)?)?"
)
# An integer that a spreadsheet has given thousands separators, zero decimals or an exponent.
_FORMATTED_INTEGER = re.compile(r"(\d{1,3}(?:\D?\d{3}){2,5})(?:[.,]0+)?")
_SCIENTIFIC_NOTATION = re.compile(r"\d[.,]\d+[eE]\+?\d\d?")
_SMALL_NUMBER = r"[-+]?\d{0,7}(?:\.\d*)?(?:[eE]-\d+)?"  # or an empty cell
MIN_COMPACT_DATE_FRACTION = 0.9
# The ranges of YYYYMMDDhhmm and YYYYMMDDhhmmss from 1950 to 2099. No age or Unix time since 1977 is in them.
_COMPACT_TIMESTAMP_RANGES = [(1.95e11, 2.1e11), (1.95e13, 2.1e13)]
# Spreadsheet serial days, Unix seconds and Unix milliseconds. For each: the range from 1990 to 2040, the value
# at 1970-01-01, and the length of an hour.
_NUMERIC_DATE_FORMATS = [(32874, 51136, 25569, 1 / 24), (6.3e8, 2.21e9, 0, 3600), (6.3e11, 2.21e12, 0, 3.6e6)]
SAMPLE_SIZE = 200
MILLISECONDS_PER_HOUR = 3_600_000

# Databases store "no date" as the limit of their date type, such as 9999-12-31, 4712-12-31 or 0001-01-01.
FIRST_REAL_YEAR, LAST_REAL_YEAR = 1754, 2199
_PLACEHOLDER_WORDS = r"[-+]?[Ii]nfinity|0000-00-00.*|00[./]00[./]0000.*|9999-99-99.*"
_PLACEHOLDER_DATES = r"(?:[2-9]999|4712)-12-31.*|(?:0001|2[1-9]00|3000|9999)-01-01.*"
# Nearer placeholders, such as 2099-12-31, are up to three round dates, over ten years after all other dates.
MAX_PLACEHOLDER_DAYS, MIN_PLACEHOLDER_GAP_YEARS, FIRST_PLACEHOLDER_YEAR = 3, 10, 2038
HOURS_PER_YEAR = HOURS_PER_UNIT["year"]


class TimeKind(Enum):
    """The type of the values in a time column."""

    NUMBER = "number"
    DATE = "date"
    DURATION = "duration"


class TimeColumn(NamedTuple):
    """A parsed time column.

    Attributes
    ----------
    values : ndarray of shape (n_rows,)
        Numbers as written, or hours. NaN where the cell is missing or holds a placeholder date.
    kind : TimeKind
    """

    values: np.ndarray
    kind: TimeKind


def read_time_column(table: Table, column: str) -> TimeColumn:
    """Parse a column of numbers, dates or durations.

    Parameters
    ----------
    table : Table
    column : str

    Returns
    -------
    Moments

    Raises
    ------
    InputError
        If a cell is neither missing nor of the column's kind, or the order of day and month is ambiguous.
    """
    values, kind = _parse_time_column(table, column)
    expected = f"a {kind.value}, as the column's other cells are"
    if np.isnan(values).all():
        expected = "a number, a date such as 2024-01-31 08:00, or a duration such as 3d 4h"
    is_invalid = ~np.isfinite(values) & ~mark_missing_cells(table.cells[column])
    table.reject_invalid_rows(column, is_invalid, f"is not {expected}. Fix or remove that row.")
    return TimeColumn(_mask_placeholder_dates(values) if kind is TimeKind.DATE else values, kind)


def _parse_time_column(table: Table, column: str) -> TimeColumn:
    if candidates := _parse_dates(table.cells[column]):
        return TimeColumn(_resolve_date_order(table, column, candidates), TimeKind.DATE)
    if (hours := parse_durations(table, column)) is not None:
        return TimeColumn(hours, TimeKind.DURATION)
    values, is_missing, unit = read_numbers(table, column)
    if unit == "m":  # minutes, months or metres
        return TimeColumn(np.full(len(values), np.nan), TimeKind.NUMBER)
    for lower, upper in _COMPACT_TIMESTAMP_RANGES:
        is_in_range = (lower <= values) & (values <= upper)
        if 2 * is_in_range.sum() > (~is_missing).sum():
            table.reject_invalid_rows(
                column,
                is_in_range & np.isnan(_convert_to_hours(_expand_compact_timestamps(table.cells[column]))),
                "is not a valid timestamp such as 20240131080000. If a spreadsheet rounded it, export the "
                "column again as text.",
            )
    return TimeColumn(values, TimeKind.NUMBER)


def _get_sample_slice(row_count: int) -> slice:
    return slice(None, None, max(1, row_count // (50 * SAMPLE_SIZE)))


def _sample_distinct_cells(cells: pd.Series) -> pd.Series:
    sample = cells.iloc[_get_sample_slice(len(cells))]
    return sample[~mark_missing_cells(sample)].drop_duplicates().head(SAMPLE_SIZE)


def parse_date_candidates(table: Table, column: str) -> dict[str, np.ndarray]:
    """Parse a column as dates, in each order of day, month and year that parses the most cells.

    Parameters
    ----------
    table : Table
    column : str

    Returns
    -------
    dict of str to ndarray of shape (n_rows,)
        Hours since 1970 for each order, with NaN for other cells and for placeholder dates. Empty if the column
        does not hold dates.
    """
    return {
        order: _mask_placeholder_dates(hours) for order, hours in _parse_dates(table.cells[column]).items()
    }


def _parse_dates(cells: pd.Series) -> dict[str, np.ndarray]:
    # Most columns hold numbers that are too small to be compact dates.
    strided_cells = cells.iloc[_get_sample_slice(len(cells))]
    if cells.dtype == np.float64:
        if not (strided_cells.to_numpy() >= 1e7).any():
            return {}
    elif strided_cells.str.fullmatch(_SMALL_NUMBER).all():
        return {}
    sample = _sample_distinct_cells(cells)
    if not any(re.search(r"\d|nfinity", str(cell)) for cell in sample.tolist()):
        return {}
    is_compact = _are_compact_timestamps(sample)
    if not is_compact and (
        cells.dtype == np.float64
        or not max(np.isfinite(hours).mean() for _, hours in _parse_in_each_order(sample)) > 0.5
    ):
        return {}
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    texts = _expand_compact_timestamps(pd.Series(distinct)) if is_compact else pd.Series(distinct).fillna("")
    candidates = dict(_parse_in_each_order(texts))
    parsed_counts = {order: np.isfinite(hours).sum() for order, hours in candidates.items()}
    max_count = max(parsed_counts.values())
    return {order: hours[codes] for order, hours in candidates.items() if parsed_counts[order] == max_count}


def _are_compact_timestamps(sample: pd.Series) -> bool:
    """Return whether nearly all of `sample` is like 20240131 or 20240131080000, as few other numbers are."""
    texts = _expand_compact_timestamps(sample)
    is_placeholder = texts.str.fullmatch(f"{_PLACEHOLDER_DATES}|{_PLACEHOLDER_WORDS}")
    is_recent = texts.str.match(r"(?:19[5-9]|20\d)\d-\d\d-\d\dT") & (texts != sample.astype(str))
    if not is_recent.any():
        return bool(len(texts) and texts.str.match("9999-12-31T").all())
    valid_count = np.isfinite(_convert_to_hours(texts[is_recent])).sum()
    return bool(valid_count >= MIN_COMPACT_DATE_FRACTION * (is_recent | ~is_placeholder).sum())


def _expand_compact_timestamps(cells: pd.Series) -> pd.Series:
    """Rewrite compact timestamps in ISO 8601's extended format, and return other cells as strings."""
    return pd.Series([_expand_compact_timestamp(str(cell)) for cell in cells.tolist()], cells.index, "str")


def _expand_compact_timestamp(text: str) -> str:
    digits = text
    if _SCIENTIFIC_NOTATION.fullmatch(text):
        digits = f"{float(text.replace(',', '.')):.0f}"
    elif integer := _FORMATTED_INTEGER.fullmatch(text):
        digits = re.sub(r"\D", "", integer[1])
    if text in ("0", "0.0"):  # an integer column's 00000000
        return "0000-00-00"
    if not (match := _COMPACT_TIMESTAMP.fullmatch(text) or _COMPACT_TIMESTAMP.fullmatch(digits)):
        return text
    year, month, day, hour, minute, second = (part or "00" for part in match.groups()[:6])
    if month > "12" and year != "9999":  # or the parser would swap the month and the day
        month = "00"
    fraction, offset = match[7] or match[8] or "0", (match[9] or "").upper().replace("UTC", "Z")
    return f"{year}-{month}-{day}T{hour}:{minute}:{second}.{fraction}{offset}"


def _parse_in_each_order(texts: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each possible order of day, month and year, with the hours since 1970 that it gives."""
    if texts.empty:
        yield "none", np.array([np.nan])
        return
    texts = texts.mask(texts.str.fullmatch(_PLACEHOLDER_WORDS), "9999-12-31")
    unambiguous = texts.where(texts.str.fullmatch(_YEAR_FIRST) | texts.str.fullmatch(_NAMED_MONTH))
    if not texts.str.fullmatch(_YEAR_LAST).any():
        yield "unambiguous", _convert_to_hours(unambiguous)
        return
    first, separator, second, last, time_of_day = (part for _, part in texts.str.extract(_YEAR_LAST).items())
    orders = {"day first": (last, second, first)}
    if (separator.dropna() != ".").any():  # every locale that uses points puts the day first
        orders["month first"] = last, first, second
    if (separator.dropna() == "-").all() and (last.dropna().str.len() == 2).all():
        orders["year first"] = first, second, last
    for order, (year, month, day) in orders.items():
        year = year.where(year.str.len() == 4, np.where(year.fillna("") < "69", "20", "19") + year)
        iso_texts = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + time_of_day
        is_valid_month = month.str.zfill(2).fillna("99") <= "12"  # or the parser would swap it with the day
        yield order, _convert_to_hours(unambiguous.fillna(iso_texts.where(is_valid_month)))


def _convert_to_hours(texts: pd.Series) -> np.ndarray:
    # Microsecond resolution covers the years 1 to 9999, and nanosecond resolution only 1677 to 2262.
    texts = texts.str.replace(r"(:\d\d\.\d{6})\d+", r"\1", regex=True)
    timestamps = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True).dt.tz_localize(None)
    return (timestamps.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "h")


def convert_to_timestamps(hours: np.ndarray) -> np.ndarray:
    """Convert finite `hours` since 1970 to datetime64[ms]."""
    return np.rint(hours * MILLISECONDS_PER_HOUR).astype(np.int64).view("datetime64[ms]")


def _mask_placeholder_dates(hours: np.ndarray) -> np.ndarray:
    """Replace the dates that mean "no date", such as 9999-12-31, with NaN."""
    years = 1970 + hours / HOURS_PER_YEAR
    is_real = (years >= FIRST_REAL_YEAR) & (years < LAST_REAL_YEAR + 1)
    late_days = np.unique(hours[is_real & (years >= FIRST_PLACEHOLDER_YEAR)] // 24)
    for day in late_days[::-1][:MAX_PLACEHOLDER_DAYS]:
        if not _is_round_future_date(24 * day):
            break
        earlier_hours = hours[is_real & (hours < 24 * day)]
        previous = (
            earlier_hours.max() if len(earlier_hours) else (FIRST_PLACEHOLDER_YEAR - 1970) * HOURS_PER_YEAR
        )
        if 24 * day - previous > MIN_PLACEHOLDER_GAP_YEARS * HOURS_PER_YEAR:
            is_real &= hours < 24 * day
    return np.where(is_real, hours, np.nan)


def _resolve_date_order(table: Table, column: str, candidates: dict[str, np.ndarray]) -> np.ndarray:
    """Select the order of day and month that agrees with the table's other date columns."""
    for other_column in table.cells if len(candidates) > 1 else ():
        if shared_orders := candidates.keys() & _parse_dates(table.cells[other_column]).keys():
            candidates = {order: hours for order, hours in candidates.items() if order in shared_orders}
    first, *others = (np.nan_to_num(hours) for hours in candidates.values())
    for hours in others:
        problem = f"could be read {' or '.join(candidates)}. Write the dates like 2024-01-31."
        table.reject_invalid_rows(column, hours != first, problem)
    return next(iter(candidates.values()))


def convert_numeric_dates(numbers: np.ndarray) -> np.ndarray | None:
    """Interpret numbers as spreadsheet serial days, Unix seconds or Unix milliseconds.

    Parameters
    ----------
    numbers : ndarray of shape (n_rows,)

    Returns
    -------
    ndarray of shape (n_rows,) or None
        Hours since 1970, with NaN for placeholder dates. None unless one format puts all the other numbers
        between 1990 and 2040.
    """
    for lower, upper, epoch, hour_length in _NUMERIC_DATE_FORMATS:
        is_outside = (numbers < lower) | (numbers > upper)
        hours = (numbers - epoch) / hour_length
        if not is_outside.any():
            return hours
        outside_hours = np.unique(hours[is_outside])
        if len(outside_hours) <= MAX_PLACEHOLDER_DAYS and all(map(_is_round_future_date, outside_hours)):
            hours = _mask_placeholder_dates(hours)
            if np.isnan(hours[is_outside]).all() and np.isfinite(hours).any():
                return hours
    return None


def _is_round_future_date(hours: float) -> bool:
    """Return whether `hours` since 1970 is a 31 December, a 1 January or the limit of a date type, from 2038 on."""
    if not FIRST_PLACEHOLDER_YEAR <= 1970 + hours / HOURS_PER_YEAR <= 10_000:
        return False
    return str(np.datetime64(int(hours // 24), "D")).endswith(
        ("-12-31", "-01-01", "2038-01-19", "2079-06-06")
    )


def parse_durations(table: Table, column: str) -> np.ndarray | None:
    """Parse a column of durations, such as "3d 4h" or "36:00".

    Parameters
    ----------
    table : Table
    column : str

    Returns
    -------
    ndarray of shape (n_rows,) or None
        Hours, with NaN for other cells. None unless most distinct cells are durations.
    """
    cells = table.cells[column]
    if cells.dtype == np.float64:
        return None
    sample_hours = np.array(list(map(parse_duration_hours, _sample_distinct_cells(cells))))
    if 2 * np.isfinite(sample_hours).sum() <= len(sample_hours):
        return None
    codes, distinct = pd.factorize(cells)
    return np.array(list(map(parse_duration_hours, distinct)))[codes]
