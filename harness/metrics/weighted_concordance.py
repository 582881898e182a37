"""The concordance index of a weighted sample."""

import numpy as np

from harness.compiled.kernels import kernel
from harness.metrics.concordance import RISK_TIE_TOLERANCE, add_at_rank, sum_ranks_below


def weighted_concordance_index(
    time: np.ndarray, event: np.ndarray, risk: np.ndarray, event_weight: np.ndarray, sample_weight: np.ndarray
) -> float:
    """Compute `concordance_index`, with an event comparable with a sample censored at the same time.

    Parameters
    ----------
    time, event, risk : ndarray of shape (n_samples,)
        As for `concordance_index`.
    event_weight, sample_weight : ndarray of shape (n_samples,)
        The pair of an event i and a later sample j has weight
        `event_weight[i] * sample_weight[i] * sample_weight[j]`.

    Returns
    -------
    float
        The index, or NaN if no pair is comparable.
    """
    order = np.lexsort((event, -time))
    risk, sorted_risk = risk[order], np.sort(risk)
    bounds = np.array(
        [
            sorted_risk.searchsorted(risk),
            sorted_risk.searchsorted(risk - RISK_TIE_TOLERANCE),
            sorted_risk.searchsorted(risk + RISK_TIE_TOLERANCE, "right"),
        ]
    )
    score, total = _sum_weighted_pairs(
        time[order], event[order], (event_weight * sample_weight)[order], sample_weight[order], bounds
    )
    return score / total if total else np.nan


@kernel
def _sum_weighted_pairs(
    time: np.ndarray,
    event: np.ndarray,
    earlier_weight: np.ndarray,
    later_weight: np.ndarray,
    bounds: np.ndarray,
) -> tuple[float, float]:
    """Return the pairs' total score and weight. Samples are in descending time, censored first among ties.

    The rows of `bounds` are each risk's rank, and the counts of the risks that are lower, and lower or tied.
    """
    later_weights = np.zeros(len(time) + 1)  # a Fenwick tree over ranks of risk
    score = total = total_later_weight = 0.0
    added_count = 0
    for sample in range(len(time)):
        if not event[sample]:
            continue
        while time[added_count] > time[sample] or not event[added_count]:
            add_at_rank(later_weights, bounds[0, added_count], later_weight[added_count])
            total_later_weight += later_weight[added_count]
            added_count += 1
        lower, lower_or_tied = (
            sum_ranks_below(later_weights, bounds[1, sample]),
            sum_ranks_below(later_weights, bounds[2, sample]),
        )
        score += earlier_weight[sample] * (lower + lower_or_tied) / 2
        total += earlier_weight[sample] * total_later_weight
    return score, total
