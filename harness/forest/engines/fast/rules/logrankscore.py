"""The logrankscore split rule as randomForestSRC computes it. See `interface` for the functions' contracts.

Let q sort the m members by the feature, and let member q(k) have event indicator e(k) and time rank r(k), the
number of members whose time is at most its own. Its score is ``a(k) = e(k) - sum over j <= r(k) of
e(j) / (m - r(j) + 1)``. With A and V the mean and sample variance of a, the statistic for l members on the left is
``|sum over k <= l of a(q(k)) - l A| / sqrt(l V)``.

This is not the textbook statistic, because q is applied twice. The result therefore depends on the order in which
the members were drawn, and on the order in which R's quicksort leaves ties.
"""

import math
from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.vectors import (
    Vector,
    broadcast_like,
    compute_abs,
    compute_sqrt,
    select_lanes,
    select_scalar,
)
from harness.forest.engines.fast import quicksort
from harness.forest.engines.fast.ordering import fill_range, sort_by_key
from harness.forest.engines.fast.workspace import (
    CandidateBatch,
    Node,
    Workspace,
    allocate_aligned,
    member_goes_right,
)
from harness.survival.ranking import RankedSamples


class LogrankScoreState(NamedTuple):
    """One thread's buffers."""

    node_outcomes: np.ndarray  # per position: 2 * (number of members with a longer time) + event indicator
    # Per member, in the order of drawing
    time_rank: np.ndarray  # r
    event: np.ndarray  # e
    hazard: np.ndarray  # e / (m - r + 1)
    # For the feature being evaluated
    cumulative_hazard: np.ndarray  # prefix sums of `hazard` in key order
    left_sum: np.ndarray  # the sum of the left child's scores, indexed by its size
    mean: np.ndarray  # element 0: A
    variance: np.ndarray  # element 0: V
    sort_buffers: quicksort.QuicksortBuffers


@kernel
def allocate_state(size: int, row_count: int) -> LogrankScoreState:
    """Allocate one thread's buffers, for nodes of up to `size` members from a data set of `row_count` rows."""
    return LogrankScoreState(
        node_outcomes=allocate_aligned(row_count, np.int32),
        time_rank=allocate_aligned(size, np.int32),
        event=allocate_aligned(size, np.float64),
        hazard=allocate_aligned(size, np.float64),
        cumulative_hazard=allocate_aligned(size, np.float64),
        left_sum=allocate_aligned(size, np.float64),
        mean=allocate_aligned(1, np.float64),
        variance=allocate_aligned(1, np.float64),
        sort_buffers=quicksort.allocate_buffers(size),
    )


@inline_kernel
def prepare_node(state: LogrankScoreState, data: RankedSamples, workspace: Workspace, node: Node) -> None:
    """Compute each member's time rank, event indicator and hazard term, in the order of drawing."""
    longer_count, previous_time = 0, -1
    for i in range(node.size):
        outcome = node.outcomes[i]
        longer_count, previous_time = (
            select_scalar(outcome >> 1 == previous_time, longer_count, i),
            outcome >> 1,
        )
        state.node_outcomes[node.members[i]] = 2 * longer_count + (outcome & 1)
    for i in range(node.size):
        node_outcome = state.node_outcomes[node.drawn_members[i]]
        state.time_rank[i], state.event[i] = node.size - (node_outcome >> 1), node_outcome & 1
    for i in range(node.size):
        state.hazard[i] = state.event[i] * (1.0 / (node.size - state.time_rank[i] + 1))


@inline_kernel
def _compute_score(state: LogrankScoreState, workspace: Workspace, sorted_index: int) -> float:
    """Return the score a(k) for k = `sorted_index`."""
    member_index = workspace.sorted_order[sorted_index]
    return state.event[member_index] - state.cumulative_hazard[state.time_rank[member_index]]


@inline_kernel
def compute_prefix_sums(
    state: LogrankScoreState, workspace: Workspace, size: int, distinct_count: int
) -> None:
    """Sort the members as R does, and compute the scores' prefix sums, mean and variance."""
    if distinct_count < size:
        quicksort.compute_tie_order(state.sort_buffers, workspace.keys, size, workspace.initial_order)
    else:
        fill_range(workspace.initial_order, size)
    sort_by_key(workspace, size, distinct_count)
    cumulative_hazard = 0.0
    for k in range(size):
        cumulative_hazard += state.hazard[workspace.sorted_order[k]]
        state.cumulative_hazard[k + 1] = cumulative_hazard
    score_sum = sum_of_squares = 0.0
    for k in range(size):
        score = _compute_score(state, workspace, workspace.sorted_order[k])
        score_sum += score
        sum_of_squares += score * score
        state.left_sum[k + 1] = score_sum
    mean = score_sum / size
    variance = (sum_of_squares - score_sum * mean) / (size - 1)
    # If all scores are equal, `variance` is only the rounding error of `sum_of_squares`.
    state.mean[0], state.variance[0] = mean, variance if variance > 1e-14 * sum_of_squares / size else 0.0


@inline_kernel
def score_prefix(state: LogrankScoreState, size: int, left_size: int) -> float:
    """Return the statistic of the split with `left_size` members on the left."""
    excess = abs(state.left_sum[left_size] - left_size * state.mean[0])
    return excess / math.sqrt(left_size * state.variance[0]) if state.variance[0] else 0.0


@inline_kernel
def score_batch(state: LogrankScoreState, workspace: Workspace, size: int, batch: CandidateBatch) -> Vector:
    """Return each candidate's statistic. Unlike in other rules, `compute_prefix_sums` must be called first."""
    left_size = left_sum = broadcast_like(batch.candidates, 0.0)
    for i in range(size):
        is_right = member_goes_right(batch, i)
        left_size = select_lanes(is_right, left_size, left_size + 1.0)
        left_sum = select_lanes(is_right, left_sum, left_sum + _compute_score(state, workspace, i))
    std = compute_sqrt(left_size * state.variance[0])
    return select_lanes(std > 0.0, compute_abs(left_sum - left_size * state.mean[0]) / std, 0.0)
