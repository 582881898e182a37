"""The asset register's columns as features, and the detection of those that summarize the work orders."""

import re

import numpy as np
import pandas as pd

from harness.fleet.ambiguity import SchemaAmbiguity, build_feature_choices
from harness.fleet.fleet import ExclusionReason
from harness.fleet.screening import classify_by_values
from harness.io.table import tokenize_name

# No failure is observed where this many are expected with probability e**-14, or about 1e-6.
MIN_EXPECTED_FAILURE_COUNT = 14
MIN_COUNT_AGREEMENT, MIN_FAILED_UNIT_COUNT = 0.9, 5
MIN_COUNT_CORRELATION, MIN_Z_SCORE = 0.5, 3.0
_HISTORY_WORD = re.compile(
    r"fail\w*|br[eo]a?k\w*|faults?|bursts?|leaks?|repair\w*|incidents?|outages?|defects?|ever|lifetime|mtbf"
)


def screen_attributes(
    attributes: pd.DataFrame, failure_counts: np.ndarray, final_failure_counts: np.ndarray
) -> tuple[dict[str, ExclusionReason], list[SchemaAmbiguity]]:
    """Find the attributes that are unsafe as features. A register is exported today, and knows what has failed.

    Parameters
    ----------
    attributes : DataFrame of shape (n_units, n_columns)
    failure_counts, final_failure_counts : ndarray of shape (n_units,)
        Up to any as-of date, and including the later failures, which the register also knows.

    Returns
    -------
    reasons : dict of str to ExclusionReason
        For the columns against which the evidence is conclusive.
    ambiguities : list of SchemaAmbiguity
        For those against which it is not.
    """
    reasons, ambiguities = {}, []
    for name, values in attributes.items():
        is_named = any(map(_HISTORY_WORD.fullmatch, tokenize_name(name)))
        if reason := classify_by_values(values, np.ones(len(values), bool)):
            reasons[name] = reason
        elif any(_is_failure_count(values, counts) for counts in (failure_counts, final_failure_counts)):
            reasons[name] = ExclusionReason.EVENT
        elif evidence := _describe_failure_free_value(values, failure_counts > 0):
            if is_named:
                reasons[name] = ExclusionReason.EVENT
            else:
                description = f'Column "{name}" may have been filled in from the failures: {evidence}.'
                ambiguities.append(SchemaAmbiguity(description, choices=build_feature_choices(name)))
        elif is_named and (correlation := _correlate_with_counts(values, failure_counts)):
            description = (
                f'Column "{name}" may have been filled in from the failures: its rank correlation with their '
                f"number is {correlation:.2f}."
            )
            ambiguities.append(SchemaAmbiguity(description, choices=build_feature_choices(name)))
    return reasons, ambiguities


def _correlate_with_counts(values: pd.Series, failure_counts: np.ndarray) -> float:
    """Return Spearman's correlation of a numeric column with the counts, or 0 unless it is strong and significant."""
    if values.dtype != np.float64:
        return 0.0
    pairs = values.to_frame("value").assign(count=failure_counts).dropna()
    correlation = pairs.corr("spearman").to_numpy()[0, 1]
    limit = max(MIN_COUNT_CORRELATION, MIN_Z_SCORE / np.sqrt(len(pairs)))
    return float(correlation) if abs(correlation) >= limit else 0.0


def _is_failure_count(values: pd.Series, failure_counts: np.ndarray) -> bool:
    if values.dtype != np.float64 or np.count_nonzero(failure_counts) < MIN_FAILED_UNIT_COUNT:
        return False
    numbers = values.fillna(0).to_numpy()
    return bool(
        (numbers == failure_counts)[(numbers != 0) | (failure_counts > 0)].mean() >= MIN_COUNT_AGREEMENT
    )


def _describe_failure_free_value(values: pd.Series, has_failed: np.ndarray) -> str | None:
    """Describe a frequent value, or a blank, that no failed unit has, and that most of the other units have."""
    if has_failed.all():
        return None
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    mode = np.bincount(codes[~has_failed]).argmax()
    has_mode = codes == mode
    is_significant = has_mode.sum() * has_failed.mean() >= MIN_EXPECTED_FAILURE_COUNT
    if has_failed[has_mode].any() or has_mode[~has_failed].mean() <= 0.5 or not is_significant:
        return None
    label = "blank" if pd.isna(distinct[mode]) else f'"{distinct[mode]}"'
    return (
        f"none of the {has_mode.sum():,} units in which it is {label} has failed, against "
        f"{has_failed[~has_mode].mean():.0%} of the others"
    )
