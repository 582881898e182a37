"""Harrell's concordance index, randomForestSRC's error rate, and the AUC without censoring."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel


class TieRules(NamedTuple):
    """How tied risks and tied times are scored."""

    risk_tolerance: float  # the tolerance within which two risks are tied; such a pair scores 1/2
    compares_censored: bool  # whether an event is comparable with a sample censored at the same time
    compares_events: (
        bool  # whether two events at the same time are: they score 1 if their risks tie, otherwise 1/2
    )


# Engines sum in different orders, so mathematically equal risks can differ in the last bits.
RISK_TIE_TOLERANCE = 1e-8
R_TIE_RULES = TieRules(1e-9, True, True)
# Up to this many samples, a vectorized scan of the later risks is faster than sorting them for a Fenwick tree.
MAX_SCANNED_SAMPLES = 1024
SCAN_STEP = 16  # a scan's length is rounded up to a multiple of this, so that it has no scalar remainder


def concordance_index(
    time: np.ndarray,
    event: np.ndarray,
    risk: np.ndarray,
    tied_censored: bool,
    weight: np.ndarray | None = None,
) -> float:
    """Compute Harrell's C-index in O(n log n) time.

    A pair (i, j) is comparable if i has an event and `time[i] < time[j]`. It scores 1 if `risk[i] > risk[j]`, 1/2
    if the risks are within 1e-8, and otherwise 0. The index is the weighted mean score of the comparable pairs.
    Two events at the same time are never comparable.

    Parameters
    ----------
    time : ndarray of shape (n_samples,)
        The event or censoring times.
    event : ndarray of bool, of shape (n_samples,)
        Whether each time is an event.
    risk : ndarray of shape (n_samples,)
        Higher means an earlier predicted event.
    tied_censored : bool
        Whether an event is also comparable with a sample censored at the same time, as in scikit-survival.
    weight : ndarray of shape (n_samples,), optional
        The pair (i, j) has weight `weight[i]`. The default is 1.

    Returns
    -------
    float
        The index, or NaN if no pair is comparable.
    """
    descending_time_order = (-time).argsort()  # NumPy sorts several times faster than Numba does
    weight = np.ones(len(time)) if weight is None else weight[descending_time_order]
    risks = np.asarray(risk, np.float64)[descending_time_order][None]
    tie_rules = TieRules(RISK_TIE_TOLERANCE, tied_censored, False)
    sums = _sum_pairs(
        time[descending_time_order],
        event[descending_time_order],
        weight,
        risks,
        _order_risks(risks),
        tie_rules,
    )
    return float(_compute_mean_scores(sums)[0])


def compute_wolbers_times(time: np.ndarray, competing: np.ndarray) -> np.ndarray:
    """Return the times for Wolbers' C-index: infinite where `competing`, since that sample never has the event."""
    return np.where(competing, np.inf, time)


class RErrorRate:
    """randomForestSRC's error rate: 1 minus the C-index under R's tie rules.

    Times within 1e-9 are tied, as are risks. A sample i with an event of `cause` is paired with:

    - each later sample, and each sample censored at the same time. The pair has weight w_i;
    - with `weight`, each sample j with another cause at the same time or earlier. It has weight sqrt(w_i * w_j);
    - each other event j of `cause` at the same time, once. It has weight (w_i + w_j) / 2.

    The first two kinds score 1 if i has the higher risk, and 1/2 if the risks are tied. The third scores 1 if they
    are tied, and otherwise 1/2.

    Parameters
    ----------
    time : ndarray of shape (n_samples,)
        The event or censoring times.
    status : ndarray of shape (n_samples,)
        0 if censored, otherwise the cause code.
    cause : int or sequence of int
        The cause code to score, or several that count as one.
    weight : ndarray of shape (n_samples,), optional
        The weights w, for R's ``use.uno = TRUE``. By default w is 1, and samples with another cause are excluded.
    """

    def __init__(
        self,
        time: np.ndarray,
        status: np.ndarray,
        cause: int | Sequence[int],
        weight: np.ndarray | None = None,
    ) -> None:
        is_event = np.isin(status, cause)
        is_competing = (status > 0) & ~is_event
        indices = np.flatnonzero(~is_competing) if weight is None else np.arange(len(time))
        indices = indices[(-time[indices]).argsort()]
        is_new_time = -np.diff(time[indices], prepend=np.inf) > R_TIE_RULES.risk_tolerance
        # A competing event is ranked just before the other samples at its time.
        time_rank = -is_new_time.cumsum() - is_competing[indices] / 2
        order = (-time_rank).argsort(kind="stable")
        self.sample_indices, self.time_rank = indices[order], time_rank[order]
        self.event, self.competing = is_event[self.sample_indices], is_competing[self.sample_indices]
        self.weight = np.ones(len(indices)) if weight is None else weight[self.sample_indices]

    def compute_error_rates(self, risks: np.ndarray) -> np.ndarray:
        """Return the error rate of each row of `risks`, of shape (n_predictions, n_samples).

        Samples whose risk is NaN in the first row are excluded. The error rate is NaN if there is no pair.
        """
        has_prediction = ~np.isnan(risks[0, self.sample_indices])
        scored_risks = risks.take(self.sample_indices[has_prediction], 1)
        event, competing, weight = (
            array[has_prediction] for array in (self.event, self.competing, self.weight)
        )
        sums = _sum_pairs(
            self.time_rank[has_prediction],
            event,
            weight,
            scored_risks,
            _order_risks(scored_risks),
            R_TIE_RULES,
        )
        if competing.any():
            sums += _sum_competing_pairs(
                event,
                competing,
                np.sqrt(weight),
                scored_risks,
                scored_risks.argsort(),
                R_TIE_RULES.risk_tolerance,
            )
        return 1 - _compute_mean_scores(sums)


def _order_risks(risks: np.ndarray) -> np.ndarray:
    """Return the argsort of each row of `risks` or, where `_sum_pairs` needs none, empty rows."""
    return risks.argsort() if risks.shape[1] > MAX_SCANNED_SAMPLES else np.empty((len(risks), 0), np.intp)


def _compute_mean_scores(sums: np.ndarray) -> np.ndarray:
    """Divide the pairs' total scores, `sums[0]`, by their total weights, `sums[1]`. It is NaN with no pair."""
    return sums[0] / np.where(sums[1], sums[1], np.nan)


@kernel
def _sum_pairs(
    time: np.ndarray,
    event: np.ndarray,
    weight: np.ndarray,
    risks: np.ndarray,
    risk_orders: np.ndarray,
    tie_rules: TieRules,
) -> np.ndarray:
    """Return the comparable pairs' total score and total weight, of shape (2, len(risks)).

    `risk_orders` is from `_order_risks`, and `time` must be descending.
    """
    sums = np.empty((2, len(risks)))
    rank_buffers = np.empty((3, len(time)), np.uint32)
    lower_count, lower_or_tied_count, rank = rank_buffers[0], rank_buffers[1], rank_buffers[2]
    is_scanned, tolerance = risk_orders.size == 0, tie_rules.risk_tolerance
    # The risks of the later samples: as a list that is padded with NaN, or as a Fenwick tree over their ranks.
    later_risks = np.empty(len(time) + SCAN_STEP if is_scanned else 0)
    later_ranks = np.empty(0 if is_scanned else len(time) + 1, np.int32)

    def add_later(k: int, sample: int, later_count: int) -> int:
        if is_scanned:
            later_risks[later_count] = risks[k, sample]
        else:
            add_at_rank(later_ranks, rank[sample], 1)
        return later_count + 1

    def count_later(k: int, sample: int, later_count: int) -> tuple[Any, Any]:
        """Count the later risks that are lower than the sample's, and those that are lower or tied."""
        if not is_scanned:
            return (
                np.int64(sum_ranks_below(later_ranks, lower_count[sample])),
                np.int64(sum_ranks_below(later_ranks, lower_or_tied_count[sample])),
            )
        low, high = risks[k, sample] - tolerance, risks[k, sample] + tolerance
        lower = lower_or_tied = 0
        for index in range((later_count + SCAN_STEP - 1) & -SCAN_STEP):
            lower += later_risks[index] < low
            lower_or_tied += later_risks[index] <= high
        return lower, lower_or_tied

    for k in range(len(risks)):
        _rank_risks(risks[k], risk_orders[k], tolerance, lower_count, lower_or_tied_count, rank)
        later_risks.fill(np.nan)
        later_ranks.fill(0)
        later_count = start = 0
        pair_weight = doubled_score = 0.0
        while start < len(time):
            end = start + 1
            while end < len(time) and time[end] == time[start]:
                end += 1
            event_count = 0
            tied_later_weight = 0.0
            for sample in range(start, end):
                if tie_rules.compares_censored and not event[sample]:
                    later_count = add_later(k, sample, later_count)
            for sample in range(start, end):
                if event[sample]:
                    concordant_count, concordant_or_tied_count = count_later(k, sample, later_count)
                    pair_weight += weight[sample] * later_count
                    doubled_score += weight[sample] * (concordant_count + concordant_or_tied_count)
                    event_count += 1
                    tied_later_weight += weight[sample] * (concordant_or_tied_count - concordant_count)
            for sample in range(start, end):
                if event[sample] or not tie_rules.compares_censored:
                    later_count = add_later(k, sample, later_count)
            if tie_rules.compares_events and event_count > 1:
                # Each event contributes half of its weight to each of its pairs with the other events.
                doubled_score -= tied_later_weight / 2
                for sample in range(start, end):
                    if event[sample]:
                        concordant_count, concordant_or_tied_count = count_later(k, sample, later_count)
                        other_tied_count = concordant_or_tied_count - concordant_count - 1
                        pair_weight += weight[sample] * (event_count - 1) / 2
                        doubled_score += weight[sample] * (event_count - 1 + other_tied_count) / 2
            start = end
        sums[0, k], sums[1, k] = doubled_score / 2, pair_weight
    return sums


@kernel
def _sum_competing_pairs(
    event: np.ndarray,
    competing: np.ndarray,
    weight: np.ndarray,
    risks: np.ndarray,
    risk_orders: np.ndarray,
    risk_tolerance: float,
) -> np.ndarray:
    """Like `_sum_pairs`, for each event i and earlier competing event j, with weight `weight[i] * weight[j]`."""
    sums = np.zeros((2, len(risks)))
    rank_buffers = np.empty((3, len(event)), np.uint32)
    lower_count, lower_or_tied_count, rank = rank_buffers[0], rank_buffers[1], rank_buffers[2]
    for k in range(len(risks)):
        _rank_risks(risks[k], risk_orders[k], risk_tolerance, lower_count, lower_or_tied_count, rank)
        earlier_weights = np.zeros(len(event) + 1)  # a Fenwick tree over ranks of risk
        total_earlier_weight = 0.0
        for sample in range(len(event) - 1, -1, -1):
            if competing[sample]:
                add_at_rank(earlier_weights, rank[sample], weight[sample])
                total_earlier_weight += weight[sample]
            elif event[sample]:
                concordant_weight = sum_ranks_below(earlier_weights, lower_count[sample])
                concordant_or_tied_weight = sum_ranks_below(earlier_weights, lower_or_tied_count[sample])
                sums[0, k] += weight[sample] * (concordant_weight + concordant_or_tied_weight) / 2
                sums[1, k] += weight[sample] * total_earlier_weight
    return sums


@inline_kernel
def _rank_risks(
    risk: np.ndarray,
    order: np.ndarray,
    tolerance: float,
    lower_count: np.ndarray,
    lower_or_tied_count: np.ndarray,
    rank: np.ndarray,
) -> None:
    """Fill each sample's rank, and the counts of risks that are lower, and lower or tied, within `tolerance`."""
    low = high = 0
    for sorted_index in range(len(order)):
        sample = order[sorted_index]
        while risk[order[low]] < risk[sample] - tolerance:
            low += 1
        while high < len(risk) and risk[order[high]] <= risk[sample] + tolerance:
            high += 1
        lower_count[sample], lower_or_tied_count[sample], rank[sample] = low, high, sorted_index


@inline_kernel
def add_at_rank(fenwick_tree: np.ndarray, rank: np.intp, amount: float) -> None:
    """Add `amount` at `rank`, counted from 0."""
    index = np.intp(rank) + 1
    while index < len(fenwick_tree):
        fenwick_tree[index] += amount
        index += index & -index


@inline_kernel
def sum_ranks_below(fenwick_tree: np.ndarray, rank: np.intp) -> float:
    """Return the sum of the amounts at ranks below `rank`."""
    total = fenwick_tree[0]  # always 0, of the tree's dtype
    index = np.intp(rank)
    while index:
        total += fenwick_tree[index]
        index &= index - 1
    return total


def compute_uncensored_auc(times: np.ndarray, time: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """Compute the cumulative/dynamic AUC of uncensored data at each of `times`.

    At t, the cases have `time <= t` and the controls `time > t`. The AUC is the fraction of (case, control) pairs
    in which the case has the higher risk. Risks within 1e-8 score 1/2.

    Parameters
    ----------
    times : ndarray of shape (n_times,)
        The evaluation times.
    time : ndarray of shape (n_samples,)
        The event times.
    risk : ndarray of shape (n_samples,)
        Higher means an earlier predicted event.

    Returns
    -------
    ndarray of shape (n_times,)
        NaN where there are no cases or no controls.
    """
    order = risk.argsort()
    time, risk = time[order], risk[order].astype(np.float64)
    lower_count = risk.searchsorted(risk - RISK_TIE_TOLERANCE)
    lower_or_tied_count = risk.searchsorted(risk + RISK_TIE_TOLERANCE, "right")
    aucs = np.full(len(times), np.nan)
    cumulative_control_count = np.zeros(len(time) + 1, np.int64)
    for k, evaluation_time in enumerate(times):
        cases = np.flatnonzero(time <= evaluation_time)
        if pair_count := len(cases) * (len(time) - len(cases)):
            np.cumsum(time > evaluation_time, out=cumulative_control_count[1:])
            doubled_score = (
                cumulative_control_count[lower_count[cases]].sum()
                + cumulative_control_count[lower_or_tied_count[cases]].sum()
            )
            aucs[k] = doubled_score / (2 * pair_count)
    return aucs
