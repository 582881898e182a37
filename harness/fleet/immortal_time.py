"""Evidence of immortal-time bias: a feature whose value a unit can have only by living long enough."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from harness.fleet.event_coding import FALSE_LABELS, TRUE_LABELS
from harness.fleet.fleet import ExclusionReason
from harness.fleet.leakage import LeakageFinding
from harness.io.table import tokenize_name

SIGNIFICANCE_LEVEL = 1e-8
MIN_EVENT_COUNT = 5
MIN_Z_SCORE = 3.5
# The log hazard ratio for one standard deviation of the feature.
MIN_EFFECT = 0.15
# A value that accrues with age delays failure and censoring alike, up to this ratio of the two effects.
MAX_EFFECT_RATIO = 2.5
_ACCRUAL_WORD = re.compile(
    r"overhaul\w*|repair(s|ed)|service[sd]|rebuil\w+|refurb\w*|retrofit\w*|upgrade[sd]|recondition\w*|inspections"
    r"|visits|replacements|cumulative|cum|accumulated|lifetime|total|ever"
)


def detect_immortal_time(
    features: pd.DataFrame, duration: np.ndarray, failed: np.ndarray, is_log: bool
) -> Iterator[LeakageFinding]:
    """Yield the columns that seem to have been filled in as each life went on.

    Parameters
    ----------
    features : DataFrame of shape (n_lives, n_features)
        Each life's first reading.
    duration : ndarray of shape (n_lives,)
        How long each life was observed.
    failed : ndarray of bool, shape (n_lives,)
    is_log : bool
        Logs are often cut at a fraction of each life, so the time of censoring is no evidence there.
    """
    if failed.sum() < MIN_EVENT_COUNT:
        return
    order = duration.argsort(kind="stable")
    duration, failed = duration[order], failed[order]
    first_tied = np.searchsorted(duration, duration)
    for name, column in features.iloc[order].items():
        finding = _detect_age_threshold(name, column, first_tied, failed)
        if finding := finding or _detect_accrual(name, column, first_tied, failed, is_log):
            yield finding


def _detect_age_threshold(
    name: str, column: pd.Series, first_tied: np.ndarray, failed: np.ndarray
) -> LeakageFinding | None:
    """Detect a column that is blank, or holds one placeholder, in every life shorter than some age."""
    is_blank = pd.isna(column.iloc[0])
    is_placeholder = (column.isna() if is_blank else column == column.iloc[0]).to_numpy()
    short_count = first_tied[is_placeholder.argmin()]
    short_failure_count = failed[:short_count].sum()
    if short_count < MIN_EVENT_COUNT or not short_failure_count:
        return None
    # Short censored lives alone prove nothing: the newest units may lack a measurement.
    log_probability = short_failure_count * np.log(is_placeholder[failed].mean())
    is_exact = short_count >= 0.9 * is_placeholder.sum()
    if is_exact and is_blank:
        log_probability = short_count * np.log(is_placeholder.mean())
    if log_probability > np.log(SIGNIFICANCE_LEVEL):
        return None
    if is_blank:
        return LeakageFinding(
            name,
            ExclusionReason.SURVIVAL,
            "" if is_exact else f"is blank in all of the {short_count:,} shortest lives",
        )
    # A bad batch fails first too, but it neither includes every unit censored early nor stands in for a measurement.
    is_measurement = (
        column.dtype == np.float64 and column.nunique() >= 10 and short_count >= is_placeholder.sum() / 2
    )
    if is_measurement or (is_exact and short_count - short_failure_count >= MIN_EVENT_COUNT):
        doubt = f'is "{column.iloc[0]}" in all of the {short_count:,} shortest lives, as if it were filled in later'
        return LeakageFinding(name, ExclusionReason.SURVIVAL, doubt)
    return None


def _detect_accrual(
    name: str, column: pd.Series, first_tied: np.ndarray, failed: np.ndarray, is_log: bool
) -> LeakageFinding | None:
    """Detect a flag or a count that starts at 0, and is higher in longer lives.

    A protective feature delays failure too, so there must be more evidence: the column's name, or that it
    delays censoring as much.
    """
    if column.dtype != np.float64:
        if not set(column.cat.categories) <= TRUE_LABELS | FALSE_LABELS:
            return None
        column = column.isin(TRUE_LABELS)
    values = np.nan_to_num(column.to_numpy(np.float64))
    is_named = any(map(_ACCRUAL_WORD.fullmatch, tokenize_name(name)))
    starts_at_zero = np.mean(column.to_numpy()[: max(len(values) // 20, 10)] == 0) >= 0.5
    if values.min() < 0 or not (is_named or (starts_at_zero and not is_log)):
        return None
    ranks = pd.Series(values).rank().to_numpy()
    failure_effect = _estimate_delay(ranks, first_tied, failed)
    censoring_effect = _estimate_delay(ranks, first_tied, ~failed)
    is_delay_equal = failure_effect / MAX_EFFECT_RATIO < censoring_effect < failure_effect * MAX_EFFECT_RATIO
    if not failure_effect or not (is_named or is_delay_equal):
        return None
    doubt = (
        f"is higher in longer lives{', failed and running alike' if is_delay_equal else ''}, as if it accrued "
        "during the life. If so, it would only seem to protect (immortal-time bias)"
    )
    return LeakageFinding(name, ExclusionReason.SURVIVAL, doubt)


def _estimate_delay(values: np.ndarray, first_tied: np.ndarray, is_event: np.ndarray) -> float:
    """Return minus the one-step Cox coefficient of the standardised values, or 0 unless it is clearly positive.

    The rows are sorted by duration, and `first_tied` is where each row's risk set begins.
    """
    if is_event.sum() < MIN_EVENT_COUNT or not np.ptp(values):
        return 0.0
    values, starts = (values - values.mean()) / values.std(), first_tied[is_event]
    mean, mean_square = (
        np.cumsum(power[::-1])[::-1][starts] / (len(values) - starts) for power in (values, values**2)
    )
    score, information = (mean - values[is_event]).sum(), (mean_square - mean**2).sum()
    is_clear = information > 1e-6 and score > max(
        MIN_Z_SCORE * np.sqrt(information), MIN_EFFECT * information
    )
    return float(score / information) if is_clear else 0.0
