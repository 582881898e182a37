"""Measurement units written in cells, as in "61.2 °C", "$5" and "68%"."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from harness.io.number_formats import shift_decimal_point
from harness.io.table import Table
from harness.utils.durations import HOURS_PER_UNIT

PERCENT = "%"
# Durations are converted to hours by harness.io.times. An "m" is a minute only beside d, h or s.
_DURATION_UNITS = HOURS_PER_UNIT.keys() - {"m"}
# Each entry is a unit's symbol, followed by its synonyms. Other suffixes are units only if all cells agree.
_UNIT_SYNONYMS = (
    "%|percent|pct °C|C|degC|celsius °F|F|degF|fahrenheit K|°K|kelvin °|deg|degree|degrees "
    "Pa hPa kPa MPa mPa GPa bar|bars barg mbar psi psig psia atm mmHg "
    "nm μm|um mm cm m|meter|meters|metre|metres km|kms|kilometers|kilometres in|inch|inches ft|feet mi|mile|miles "
    "mg g kg|kgs t|tonne|tonnes lb|lbs oz N kN MN Nm|N·m kNm lbf "
    "mV V|volt|volts kV μA mA A|amp|amps kA mW W|watt|watts kW MW hp kVA MVA Wh kWh MWh mAh Ah J kJ MJ "
    "mΩ Ω|ohm|ohms kΩ MΩ Hz kHz MHz GHz rpm|r/min|/min|U/min rad/s cycles|cycle|cyc ms μs dB dBA ppm ppb cSt "
    "mm/s m/s in/s|ips km/h|kph mph m/s2 ml L|liter|liters|litre|litres gal m2 m3 L/s L/min|lpm L/h m3/h m3/s gpm "
    "cfm kg/h kg/s kB MB GB TB $|USD €|EUR £|GBP"
)
_SYMBOLS = {name: entry.split("|")[0] for entry in _UNIT_SYNONYMS.split() for name in entry.split("|")}
_SYMBOLS_BY_LOWERCASE = {name.lower(): symbol for name, symbol in reversed(_SYMBOLS.items())}
# Latin, Greek and Cyrillic. RE2 takes tens of milliseconds to compile a pattern that repeats \pL.
_LETTERS = r"A-Za-z\x{b5}\x{391}-\x{44f}\x{2126}"
_QUANTITY = (
    r"^(?P<number>[-+\x{2212}]?[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:[eE][-+]?[0-9]+)?)(?P<space>\pZ*)"
    rf"(?P<suffix>(?:(?:°|º|deg) ?)?[{_LETTERS}°℃℉%/][{_LETTERS}°/·*^²³]*(?:[23](?:/[a-z]+)?)?)\.?$"
)
_SIGN = r"(?P<sign>[$€£%\x{ff05}])"
# Plain numbers among percentages are on the same scale if they are within this factor of their range.
SCALE_TOLERANCE = 4


def _normalize_unit(suffix: str) -> str:
    suffix = re.sub(r"[\s^]", "", unicodedata.normalize("NFKC", suffix.replace("º", "°")))
    if suffix not in _SYMBOLS and suffix.lower() in _DURATION_UNITS:
        return suffix.lower()
    return _SYMBOLS.get(suffix) or _SYMBOLS_BY_LOWERCASE.get(suffix.lower(), suffix.lower())


def _extract_groups(texts: pa.Array, pattern: str) -> list[np.ndarray]:
    """Return the text of each named group, or "" where `pattern` does not match."""
    return [
        group.fill_null("").to_numpy(zero_copy_only=False)
        for group in pc.extract_regex(texts, pattern).flatten()
    ]


def split_units(cells: pd.Series, is_missing: np.ndarray) -> tuple[pd.Series, np.ndarray]:
    """Separate numbers from their units, if the column is a column of quantities.

    A known unit must be on most cells. Any other suffix must be on all of them, so that labels such as
    "3A" and "4B" stay labels. Durations are left unchanged.

    Parameters
    ----------
    cells : pandas.Series of str, shape (n_rows,)
    is_missing : ndarray of bool, shape (n_rows,)

    Returns
    -------
    numbers : pandas.Series of str, shape (n_rows,)
        The cells without their units. Currency and percent signs may remain.
    units : ndarray of str, shape (n_rows,)
        Each cell's normalized unit, or "".
    """
    codes, distinct = pd.factorize(cells)
    texts = pa.array(distinct, pa.large_string())
    numbers, spaces, suffixes = _extract_groups(texts, _QUANTITY)
    suffix_codes, distinct_suffixes = pd.factorize(suffixes)
    units = np.array(list(map(_normalize_unit, distinct_suffixes)), object)[suffix_codes]
    counts = np.bincount(codes[~is_missing], minlength=len(texts))
    has_unit = units != ""
    if set(units[has_unit]) <= _DURATION_UNITS | {"W"}:  # "5 W" is a power, and "5 w" a duration
        has_unit &= (suffixes == "W") & (set(units[has_unit]) == {"W"})
    elif len(set(units[counts > 0])) > 1:
        has_unit &= pd.Series(units).isin(_SYMBOLS.values()).to_numpy()
        indices = np.flatnonzero(has_unit)
        is_letter = np.array([len(suffix) == 1 and suffix.isalpha() for suffix in suffixes[indices]], bool)
        is_integer = np.array([number.isdigit() for number in numbers[indices]], bool)
        # One letter beside plain numbers may be a multiplier ("1.2k"), and attached to an integer a label.
        has_plain_cells = counts[suffixes == ""].any()
        has_unit[indices] = ~(is_letter & (has_plain_cells | (is_integer & (spaces[indices] == ""))))
        if 2 * counts[has_unit].sum() <= counts.sum():
            has_unit[:] = False
    if has_unit.any():
        stripped = np.where(has_unit, numbers, distinct.to_numpy(object))
        cells = pd.Series(stripped[codes], cells.index, cells.dtype)
    sign_codes, signs = pd.factorize(_extract_groups(texts, _SIGN)[0])
    sign_units = np.array(list(map(_normalize_unit, signs)), object)[sign_codes]
    return cells, np.where(has_unit, units, sign_units)[codes]


def apply_units(table: Table, column: str, values: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, str]:
    """Check that a column has one unit, and convert percentages to fractions.

    Parameters
    ----------
    table : Table
    column : str
    values : ndarray of shape (n_rows,)
        The numbers as written, with NaN for cells that are not numbers.
    units : ndarray of str, shape (n_rows,)
        As returned by `split_units`.

    Returns
    -------
    values : ndarray of shape (n_rows,)
    unit : str
        The column's unit, or "".

    Raises
    ------
    InputError
        If the units differ, or if plain numbers among percentages have no evident scale.
    """
    has_unit = np.isfinite(values) & (units != "")
    if not has_unit.any():
        return values, ""
    unit = str(pd.Series(units[has_unit]).mode()[0])
    if len(conflicts := np.flatnonzero(has_unit & (units != unit))):
        raise table.build_cell_error(
            column,
            conflicts[0],
            f"is in {units[conflicts[0]]}, but other cells are in {unit}. Convert the column to one unit or, "
            "if it holds labels, pass it to --categorical.",
        )
    if unit != PERCENT:
        return values, unit
    is_plain = np.isfinite(values) & ~has_unit & (values != 0)
    if is_plain.any():
        plain, points = np.abs(values[is_plain]), np.abs(values[has_unit & (values != 0)])
        are_points, are_fractions = _have_same_scale(plain, points), _have_same_scale(plain, points / 100)
        if are_points == are_fractions and len(points):
            value = values[is_plain][0]
            table.reject_invalid_rows(
                column,
                is_plain,
                f"could be {value:g}% or {100 * value:g}%, as other cells are percentages. Write every cell "
                "with a percent sign, or none.",
            )
        if are_points:
            has_unit |= is_plain
    values = values.copy()
    values[has_unit] = shift_decimal_point(values[has_unit], -2)
    return values, unit


def _have_same_scale(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the smaller sample's median is near the central 80% of the larger sample."""
    smaller, larger = sorted((first, second), key=len)
    if not len(smaller):
        return False
    lower, upper = np.quantile(larger, [0.1, 0.9])
    return bool(lower / SCALE_TOLERANCE <= np.median(smaller) <= upper * SCALE_TOLERANCE)
