"""Parsing of numeric strings, with either decimal separator and optional thousands separators."""

import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_GROUPED_DIGITS = r"[1-9]\d{0,2}(?:(?:%s\d{2})*%s\d{3})+"


def _compile_number_pattern(decimal_separator: str, group_separator: str) -> re.Pattern[str]:
    integer = rf"(?:\d+|{_GROUPED_DIGITS % (group_separator, group_separator)})"
    mantissa = rf"(?:{integer}(?:{decimal_separator}\d*)?|{decimal_separator}\d+)"
    return re.compile(rf"[+-]?{mantissa}(?:e[+-]?\d+)?|[+-]?inf(?:inity)?")


# By decimal separator.
NUMBER_PATTERNS = {".": _compile_number_pattern(r"\.", "[, ']"), ",": _compile_number_pattern(",", "[. ']")}
# "1,500" and "1.500" are 1.5 or 1500, depending on the decimal separator.
AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# PyArrow converts the strings that match _SIMPLE_NUMBER, and Python those that match _POSSIBLE_NUMBER.
_SIMPLE_NUMBER = r"-?[0-9]{1,50}(?:[.,][0-9]{1,50})?(?:[eE][+-]?[0-9]{1,2})?"
_POSSIBLY_GROUPED = r"-?[1-9][0-9]{0,2}[.,][0-9]{3}(?:[eE].*)?"
_POSSIBLE_NUMBER = r"(?is)[-+($ ]*(?:[0-9.,' ]+(?:e[-+]?[0-9]+)?|inf(?:inity)?)[-)$% ]*|.*[^ -~].*"


def parse_number(text: str, decimal_separator: str) -> float:
    """Parse one string, or return NaN. "(5)" and "5-" are -5; a currency or percent sign is ignored."""
    text = unicodedata.normalize("NFKC", text).lower().replace("\u2212", "-").replace("\u2019", "'")
    if accounting_negative := re.fullmatch(r"\((.+)\)|(.+)-", text):
        text = "-" + (accounting_negative[1] or accounting_negative[2])
    text = re.sub(r"^(-?)[$€£] ?| ?[$€£%]$", lambda match: match[1] or "", text)
    if not NUMBER_PATTERNS[decimal_separator].fullmatch(text):
        return np.nan
    return float(re.sub(r"[, ']" if decimal_separator == "." else r"[. ']", "", text).replace(",", "."))


def match_pattern(texts: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Return a mask of the `texts` that the RE2 `pattern` matches in full."""
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def _replace_and_cast(texts: pa.Array, old: str, new: str) -> np.ndarray:
    return np.asarray(pc.replace_substring(texts, old, new).cast(pa.float64()))


def parse_by_separator(cells: pd.Series | np.ndarray) -> dict[str, np.ndarray]:
    """Apply `parse_number` to `cells`, once for each decimal separator, which is the result's key."""
    codes, distinct = pd.factorize(cells)
    texts = pa.array(distinct, pa.large_string())
    candidates = {separator: np.full(len(texts), np.nan) for separator in NUMBER_PATTERNS}
    is_simple = match_pattern(texts, _SIMPLE_NUMBER)
    simple_texts = texts.filter(is_simple)
    is_grouped = match_pattern(simple_texts, _POSSIBLY_GROUPED)
    as_decimal, as_grouped = _replace_and_cast(simple_texts, ",", "."), np.full(len(simple_texts), np.nan)
    as_grouped[is_grouped] = _replace_and_cast(
        pc.replace_substring(simple_texts.filter(is_grouped), ",", ""), ".", ""
    )
    other_indices = np.flatnonzero(~is_simple)
    other_indices = other_indices[match_pattern(texts.take(other_indices), _POSSIBLE_NUMBER)]
    other_texts = texts.take(other_indices).to_pylist()
    for separator, group_separator in (".,", ",."):
        has_group_separator = pc.match_substring(simple_texts, group_separator)
        candidates[separator][is_simple] = np.where(has_group_separator, as_grouped, as_decimal)
        candidates[separator][other_indices] = [parse_number(text, separator) for text in other_texts]
    return {separator: values[codes] for separator, values in candidates.items()}


def select_separator(candidates: dict[str, np.ndarray]) -> str | None:
    """Return the decimal separator with which more cells parse, or None for a tie."""
    point_failures, comma_failures = (np.isnan(candidates[separator]).sum() for separator in ".,")
    if point_failures == comma_failures:
        return None
    return "." if point_failures < comma_failures else ","


def shift_decimal_point(values: np.ndarray, exponent: int) -> np.ndarray:
    """Multiply by 10**exponent in decimal arithmetic, so that 68.1% and 0.681 are the same float."""
    distinct, codes = np.unique(values, return_inverse=True)
    return np.array([float(Decimal(repr(value)).scaleb(exponent)) for value in distinct.tolist()])[codes]
