"""Detection of target leakage: columns that were derived from the outcome."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from harness.fleet.fleet import ExclusionReason
from harness.io.table import tokenize_name

# Rank correlations with the time: of a copy, of a quantity that accumulates with it, and of a possible leak.
COPY_CORRELATION, LEAKAGE_CORRELATION, SUSPECT_CORRELATION = 0.995, 0.95, 0.85
MAX_SENSOR_CORRELATION = 0.9995
# Fractions of the rows of one outcome.
CONCLUSIVE_FRACTION, SUSPECT_FRACTION = 0.98, 0.9
SIGNIFICANCE_LEVEL = 1e-5
MIN_OUTCOME_ROW_COUNT, MIN_DISTINCT_VALUE_COUNT = 5, 10
MAX_REGRESSION_COLUMN_COUNT = 200
PROBE_SIZE = 50
_OUTCOME_WORDS = {
    "cause",
    "fail",
    "failed",
    "failure",
    "fault",
    "broke",
    "broken",
    "repair",
    "death",
    "reason",
}


class LeakageFinding(NamedTuple):
    """Evidence against one column."""

    column: str
    reason: ExclusionReason
    inconclusive_evidence: str = ""  # what was observed, if that is not proof


def compute_absolute_rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return |Spearman's rho| over the finite pairs, or 0 if either array has too few distinct values."""
    is_finite = np.isfinite(first) & np.isfinite(second)
    return _correlate_ranks(_compute_mean_ranks(first[is_finite]), _compute_mean_ranks(second[is_finite]))


def _correlate_ranks(first_ranks: np.ndarray | None, second_ranks: np.ndarray | None) -> float:
    if first_ranks is None or second_ranks is None:
        return 0.0
    return abs(np.corrcoef(first_ranks, second_ranks)[0, 1])


def _compute_mean_ranks(values: np.ndarray) -> np.ndarray | None:
    """Return ranks, averaged over ties, or None if there are too few distinct values."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[inverse] if len(counts) >= MIN_DISTINCT_VALUE_COUNT else None


def detect_time_leakage(
    numeric_features: pd.DataFrame, entry: np.ndarray, end: np.ndarray, event: np.ndarray
) -> Iterator[LeakageFinding]:
    """Yield the columns that encode the observed time.

    A valid feature may predict failure times, but none also predicts censoring times.
    """
    time_copies = []
    for name, column in numeric_features.items():
        values = column.to_numpy()
        for time in (end, end - entry) if entry.any() else (end,):
            overall_correlation, failure_correlation, censored_correlation = (
                compute_absolute_rank_correlation(values[rows], time[rows])
                for rows in (slice(None), event, ~event)
            )
            if max(
                overall_correlation, failure_correlation
            ) < SUSPECT_CORRELATION or compute_absolute_rank_correlation(values, entry) >= max(
                overall_correlation, failure_correlation
            ):
                continue
            if (
                max(overall_correlation, failure_correlation) >= COPY_CORRELATION
                or min(failure_correlation, censored_correlation) >= LEAKAGE_CORRELATION
            ):
                time_copies.append(name)
                yield LeakageFinding(name, ExclusionReason.TIME)
            elif min(failure_correlation, censored_correlation) >= SUSPECT_CORRELATION or (
                not censored_correlation
                and failure_correlation >= (LEAKAGE_CORRELATION + COPY_CORRELATION) / 2
            ):
                yield LeakageFinding(
                    name,
                    ExclusionReason.TIME,
                    f"follows the time closely (rank correlation {failure_correlation:.2f})",
                )
    for name in _find_linear_time_predictors(
        numeric_features.drop(columns=list(set(time_copies))), end - entry
    ):
        is_proven = len(np.unique(end[~event])) >= MIN_DISTINCT_VALUE_COUNT
        yield LeakageFinding(
            name, ExclusionReason.TIME, "" if is_proven else "adds up with other columns to the time"
        )


def _find_linear_time_predictors(numeric_features: pd.DataFrame, time: np.ndarray) -> list[str]:
    """Return the columns of which `time` is a linear combination, such as two dates or two meter readings."""
    numeric_features = numeric_features.dropna(axis=1)
    numeric_features = numeric_features.loc[:, numeric_features.std() > 0]
    if (
        not 2 <= numeric_features.shape[1] <= min(MAX_REGRESSION_COLUMN_COUNT, len(time) / 5)
        or len(np.unique(time)) < MIN_DISTINCT_VALUE_COUNT
    ):
        return []
    scaled, target = (
        ((numeric_features - numeric_features.mean()) / numeric_features.std()).to_numpy(),
        (time - time.mean()) / time.std(),
    )
    coefficients = np.linalg.lstsq(scaled, target)[0]
    if np.var(target - scaled @ coefficients) > 1 - COPY_CORRELATION:
        return []
    return list(numeric_features.columns[np.abs(coefficients) > 0.1])


def detect_rul_leakage(
    numeric_features: pd.DataFrame, episode: np.ndarray, age: np.ndarray, end: np.ndarray
) -> Iterator[LeakageFinding]:
    """Yield the columns that encode the lifetime or the RUL, even capped or rounded, in failed episodes."""
    if len(np.unique(episode)) < 3:
        return
    remaining_time = end[episode] - age
    life_fraction = age / np.maximum(end[episode], 1e-300)
    targets = remaining_time, life_fraction, end[episode]
    target_ranks = list(map(_compute_mean_ranks, targets))
    for name, column in numeric_features.items():
        values = column.to_numpy()
        if _is_monotone_in(age, values):
            continue
        encodes_lifetime = len(np.unique(values)) >= MIN_DISTINCT_VALUE_COUNT and _is_monotone_in(
            end[episode], values
        )
        if (
            encodes_lifetime
            or _is_monotone_in(remaining_time, values)
            or _is_monotone_in(life_fraction, values)
        ):
            yield LeakageFinding(name, ExclusionReason.FUTURE)
            continue
        if np.isfinite(values).all():
            ranks = _compute_mean_ranks(values)
            max_correlation = max(_correlate_ranks(ranks, other_ranks) for other_ranks in target_ranks)
        else:
            max_correlation = max(compute_absolute_rank_correlation(values, target) for target in targets)
        # Where all lives are about as long, the age follows the time left too.
        if (
            max_correlation >= MAX_SENSOR_CORRELATION
            and 1 - max_correlation < (1 - compute_absolute_rank_correlation(values, age)) / 10
        ):
            yield LeakageFinding(
                name,
                ExclusionReason.FUTURE,
                f"follows the time left closely (rank correlation {max_correlation:.3f})",
            )


def _is_monotone_in(target: np.ndarray, values: np.ndarray) -> bool:
    """Return whether `values` is a non-constant monotone function of `target`."""
    is_finite = np.isfinite(values)
    if is_finite.sum() < 2 * MIN_DISTINCT_VALUE_COUNT or not target.any():
        return False
    rounded = (target[is_finite] / np.abs(target).max()).round(9)
    # A monotone function is monotone on any subset, so a few rows reject most columns without a full sort.
    if len(rounded) > 10 * PROBE_SIZE:
        stride = len(rounded) // PROBE_SIZE
        probe_steps = np.diff(values[is_finite][::stride][rounded[::stride].argsort()])
        probe_tolerance = 1e-9 * len(rounded) * 2 * np.abs(values[is_finite]).max()
        if probe_steps.min() < -probe_tolerance and probe_steps.max() > probe_tolerance:
            return False
    order = rounded.argsort()
    starts, sorted_values = np.flatnonzero(np.diff(rounded[order], prepend=-np.inf)), values[is_finite][order]
    value_ranges = np.column_stack(
        [extreme.reduceat(sorted_values, starts) for extreme in (np.minimum, np.maximum)]
    )
    steps, tolerance = np.diff(value_ranges.ravel()), 1e-9 * np.abs(value_ranges).max()
    if (steps[::2] > tolerance).any():
        return False
    # One outlier at either end is monotone by chance.
    is_varying = (values[is_finite] != np.median(values[is_finite])).sum() >= 3
    return bool(is_varying and ((steps >= -tolerance).all() or (steps <= tolerance).all()))


def detect_event_leakage(features: pd.DataFrame, event: np.ndarray, is_log: bool) -> Iterator[LeakageFinding]:
    """Yield the columns that encode `event`.

    In a log, `event` marks the row of each failure, where valid readings may also be extreme.
    """
    if min(event.sum(), (~event).sum()) < MIN_OUTCOME_ROW_COUNT:
        return
    factorized = {name: pd.factorize(values, use_na_sentinel=False) for name, values in features.items()}
    for is_target in (event,) if is_log else (event, ~event):
        yield from _detect_outcome_specific_columns(
            factorized, is_target, 1.0 if is_log else CONCLUSIVE_FRACTION
        )
    for name, (codes, distinct_values) in factorized.items() if not is_log else ():
        failure_frequencies, censored_frequencies = (
            np.bincount(codes[rows], minlength=len(distinct_values)) / rows.sum() for rows in (event, ~event)
        )
        if (
            len(distinct_values) <= len(event) / 10
            and np.abs(failure_frequencies - censored_frequencies).sum() / 2 >= CONCLUSIVE_FRACTION
        ):
            yield LeakageFinding(name, ExclusionReason.EVENT)


def _detect_outcome_specific_columns(
    factorized: dict[str, tuple[np.ndarray, pd.Index]], is_target: np.ndarray, min_mode_fraction: float
) -> Iterator[LeakageFinding]:
    """Yield columns, such as a cause or a repair cost, that differ from their mode only where `is_target`.

    A defective batch in which every unit fails looks the same, until such columns together explain every failure.
    """
    target_masks, significant_names, missing_mode_names = {}, [], set()
    for name, (codes, distinct_values) in factorized.items():
        mode_code = np.bincount(codes[~is_target]).argmax()
        is_non_modal = codes != mode_code
        if np.mean(~is_non_modal[~is_target]) < min_mode_fraction or not is_non_modal[is_target].any():
            continue
        is_significant, is_mode_missing = (
            is_significant_association(is_non_modal, is_target),
            pd.isna(distinct_values[mode_code]),
        )
        if is_significant and is_non_modal[is_target].mean() >= (
            0.5 if is_mode_missing else CONCLUSIVE_FRACTION
        ):
            yield LeakageFinding(name, ExclusionReason.EVENT)
        elif is_significant or not is_non_modal[~is_target].any():
            target_masks[name] = is_non_modal[is_target]
        if is_significant and name in target_masks:
            significant_names.append(name)
        if is_mode_missing:
            missing_mode_names.add(name)
    # A rare cause proves nothing alone, but the causes together partition the failures.
    for names, max_overlap in ((significant_names, np.inf), (list(target_masks), 1.1)):
        match_counts = np.sum([target_masks[name] for name in names], axis=0)
        if (
            names
            and np.mean(match_counts > 0) >= CONCLUSIVE_FRACTION
            and np.mean(match_counts) <= max_overlap
            and (~is_target).sum() >= 20
        ):
            yield from (LeakageFinding(name, ExclusionReason.EVENT) for name in names)
            return
    explained_fraction = np.any([target_masks[name] for name in significant_names], axis=0).mean()
    for name in significant_names:
        if (
            explained_fraction >= SUSPECT_FRACTION
            or name in missing_mode_names
            or _OUTCOME_WORDS & set(tokenize_name(name))
        ):
            yield LeakageFinding(name, ExclusionReason.EVENT, "has values that occur with one outcome alone")


def is_significant_association(is_non_modal: np.ndarray, is_target: np.ndarray) -> bool:
    """Return whether non-modal values are enriched in the target rows, by their hypergeometric probability."""

    def compute_log_binomial(n: int, k: int) -> float:
        return scipy.special.gammaln(n + 1) - scipy.special.gammaln(k + 1) - scipy.special.gammaln(n - k + 1)

    log_combination_count = sum(
        compute_log_binomial(rows.sum(), is_non_modal[rows].sum()) for rows in (is_target, ~is_target)
    )
    is_enriched = is_non_modal[is_target].mean() > is_non_modal[~is_target].mean()
    return bool(
        is_enriched
        and log_combination_count - compute_log_binomial(len(is_target), is_non_modal.sum())
        < np.log(SIGNIFICANCE_LEVEL)
    )
