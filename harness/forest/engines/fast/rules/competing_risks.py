"""The logrankCR and logrank split rules for competing risks. See `interface` for the functions' contracts.

With c(k) the weight of cause k, and U(k) and V(k) its log-rank excess and variance, the statistic is
``|sum of c(k) U(k)| / sqrt(sum of c(k)^2 V(k))``.

Under logrankCR (Gray's test), a member with a competing event never leaves the risk set. That equals the ordinary
log-rank test with those members moved to the front, as if their times were the longest.
"""

import math
from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.pointers import Pointer, offset_pointer
from harness.compiled.vectors import (
    Vector,
    broadcast_like,
    compute_abs,
    compute_sqrt,
    select_lanes,
    select_scalar,
)
from harness.forest.engines.fast.ordering import fill_range, sort_by_key
from harness.forest.engines.fast.rules import logrank_moments, logrank_scan, risk_table
from harness.forest.engines.fast.workspace import (
    EPSILON,
    PADDING,
    CandidateBatch,
    Node,
    Workspace,
    allocate_aligned,
)
from harness.survival.ranking import RankedSamples


class CompetingRisksState(NamedTuple):
    """One thread's buffers. A cause is active if it has a positive weight and an event in the node."""

    cause_weights: np.ndarray
    cause_count: int
    uses_gray_test: bool
    may_sort: bool
    active_count: np.ndarray  # element 0: the number of active causes
    active_weights: np.ndarray  # per active cause
    member_causes: np.ndarray  # per member: 0 if censored, or the cause from 1
    # One block per active cause
    tables: risk_table.RiskTable
    cause_orders: np.ndarray  # member indices, in the order that the cause's risk table assumes
    # Reused for each cause
    permuted: np.ndarray  # outcomes or keys in the cause's order, or the key order as indices into that
    bitsets: logrank_moments.RightChildBitsets
    scan: logrank_scan.ScanBuffers
    # Weighted sums over the causes, indexed by the size of the left child
    excess: np.ndarray
    variance: np.ndarray


@kernel
def allocate_state(
    size: int, cause_weights: np.ndarray, uses_gray_test: bool, may_sort: bool
) -> CompetingRisksState:
    """Allocate one thread's buffers.

    Parameters
    ----------
    size : int
        Number of members of a root node.
    cause_weights : ndarray of float64, shape (n_causes,)
    uses_gray_test : bool
        True for logrankCR, and False for the cause-specific logrank.
    may_sort : bool
        Whether `compute_prefix_sums` may be called.

    Returns
    -------
    CompetingRisksState
    """
    cause_count = len(cause_weights)
    return CompetingRisksState(
        cause_weights=cause_weights,
        cause_count=cause_count,
        uses_gray_test=uses_gray_test,
        may_sort=may_sort,
        active_count=allocate_aligned(1, np.int64),
        active_weights=allocate_aligned(cause_count, np.float64),
        member_causes=allocate_aligned(size, np.int32),
        tables=risk_table.allocate_risk_table(size, cause_count),
        cause_orders=allocate_aligned(cause_count * size, np.int32),
        permuted=allocate_aligned(size, np.int32),
        bitsets=logrank_moments.allocate_bitsets(size),
        scan=logrank_scan.allocate_buffers(size if may_sort else 0),
        excess=allocate_aligned(size, np.float64),
        variance=allocate_aligned(size, np.float64),
    )


@inline_kernel
def _get_risk_table(state: CompetingRisksState, block: int, size: int) -> risk_table.RiskTable:
    return offset_pointer(state.tables, block * (size + PADDING))


@inline_kernel
def prepare_node(state: CompetingRisksState, data: RankedSamples, workspace: Workspace, node: Node) -> None:
    """Build the member order and the risk table of each active cause."""
    size, block, total_event_count = node.size, 0, 0
    for i in range(size):
        state.member_causes[i] = data.cause[node.members[i]]
        total_event_count += node.outcomes[i] & 1
    for cause in range(1, state.cause_count + 1):
        event_count = 0
        for i in range(size):
            event_count += state.member_causes[i] == cause
        if not (event_count and state.cause_weights[cause - 1]):
            continue
        order, table = offset_pointer(state.cause_orders, block * size), _get_risk_table(state, block, size)
        if state.uses_gray_test:
            _order_competing_events_first(state, size, cause, total_event_count - event_count, order)
        else:
            _order_events_last_among_ties(state, node, cause, order)
        for i in range(size):
            state.permuted[i] = node.outcomes[order[i]] & ~1 | (state.member_causes[order[i]] == cause)
        logrank_moments.build_risk_table(table, state.permuted, size, state.may_sort)
        if state.member_causes[0] == cause and node.outcomes[0] != node.outcomes[1] | 1:
            # R omits the variance term of a time that only one member reaches, even if Gray's risk set is larger.
            table.variance_weight[0] = table.member_variance_weight[table.at_risk[0] - 1] = 0.0
        state.active_weights[block] = state.cause_weights[cause - 1]
        block += 1
    state.active_count[0] = block


@inline_kernel
def _order_competing_events_first(
    state: CompetingRisksState, size: int, cause: int, competing_count: int, order: Pointer
) -> None:
    """Fill `order` with a stable partition of the member indices, with events of other causes first."""
    front, back = 0, competing_count
    for i in range(size):
        is_competing = (state.member_causes[i] != 0) & (state.member_causes[i] != cause)
        order[select_scalar(is_competing, front, back)] = i
        front, back = front + is_competing, back + 1 - is_competing


@inline_kernel
def _order_events_last_among_ties(state: CompetingRisksState, node: Node, cause: int, order: Pointer) -> None:
    """Fill `order` with the member indices, with the events of `cause` last among equal times."""
    first_event_index = 0
    for i in range(node.size):
        order[i] = i
        if node.outcomes[i] != node.outcomes[first_event_index]:
            first_event_index = i
        if state.member_causes[i] != cause:
            order[i], order[first_event_index] = order[first_event_index], i
            first_event_index += 1


@inline_kernel
def score_batch(state: CompetingRisksState, workspace: Workspace, size: int, batch: CandidateBatch) -> Vector:
    """Sum the weighted moments of the active causes, and return each candidate's statistic."""
    excess = variance = broadcast_like(batch.candidates, 0.0)
    permuted_batch = CandidateBatch(
        state.permuted, batch.candidate_pointer, batch.candidate_count, batch.candidates, batch.is_factor
    )
    for block in range(state.active_count[0]):
        order, weight = offset_pointer(state.cause_orders, block * size), state.active_weights[block]
        for i in range(size):
            state.permuted[i] = batch.keys[order[i]]
        cause_excess, cause_variance = logrank_moments.compute_moments(
            _get_risk_table(state, block, size), state.bitsets, size, permuted_batch
        )
        excess, variance = excess + cause_excess * weight, variance + cause_variance * (weight * weight)
    statistic = compute_abs(excess) / compute_sqrt(variance)  # infinite if only the variance is 0, as in R
    return select_lanes(
        variance > 0.0, statistic, select_lanes(compute_abs(excess) > EPSILON, statistic, 0.0)
    )


@inline_kernel
def compute_prefix_sums(
    state: CompetingRisksState, workspace: Workspace, size: int, distinct_count: int
) -> None:
    """Sum the weighted moments of the active causes for every size of the left child."""
    fill_range(workspace.initial_order, size)
    sort_by_key(workspace, size, distinct_count)
    for k in range(size):
        state.excess[k] = state.variance[k] = 0.0
    for block in range(state.active_count[0]):
        order, weight, inverse_order = (
            offset_pointer(state.cause_orders, block * size),
            state.active_weights[block],
            workspace.scratch,
        )
        for i in range(size):
            inverse_order[order[i]] = i
        for k in range(size):
            state.permuted[k] = inverse_order[workspace.sorted_order[k]]
        logrank_scan.scan_cuts(_get_risk_table(state, block, size), state.scan, size, state.permuted)
        for k in range(size):
            state.excess[k] += weight * state.scan.excess[k]
            state.variance[k] += (
                weight
                * weight
                * state.scan.variance[k]
                * (state.scan.variance[k] > logrank_moments.VARIANCE_TOLERANCE)
            )


@inline_kernel
def score_prefix(state: CompetingRisksState, size: int, left_size: int) -> float:
    """Return the statistic of the split with `left_size` members on the left."""
    excess, variance = abs(state.excess[left_size]), state.variance[left_size]
    return excess / math.sqrt(variance) if variance > 0 or excess > EPSILON else 0.0
