"""The bs.gradient split rule. See `interface` for the functions' contracts.

The horizon t is the node's last event time at which its Kaplan-Meier survival exceeds 0.1. With y = [time > t], w
the inverse probability of censoring weight, and f the weighted mean of y, a member's Brier score gradient is
``-2 w (y - f)``. For l of m members on the left and r on the right, the statistic is
``(l / m) (left mean gradient)^2 + (r / m) (right mean gradient)^2``.
"""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.masks import add_masked
from harness.compiled.pointers import Pointer
from harness.compiled.vectors import Vector, broadcast_like
from harness.forest.engines.fast.ordering import fill_range, sort_by_key
from harness.forest.engines.fast.workspace import (
    CandidateBatch,
    Node,
    Workspace,
    allocate_aligned,
    member_goes_right,
)
from harness.survival.ranking import RankedSamples

SORT_THRESHOLD = 64  # see `SplitRule`
# 1.0 - 0.9 != 0.1 in floating point, and a survival of exactly one tenth must compare as it does in R.
MIN_SURVIVAL = 1.0 - 0.9


class BrierGradientState(NamedTuple):
    """One thread's buffers."""

    gradients: np.ndarray  # per member
    left_sum: np.ndarray  # the sum of the left child's gradients, indexed by its size


@kernel
def allocate_state(size: int) -> BrierGradientState:
    """Allocate one thread's buffers for nodes of up to `size` members."""
    return BrierGradientState(allocate_aligned(size, np.float64), allocate_aligned(size, np.float64))


@inline_kernel
def prepare_node(state: BrierGradientState, data: RankedSamples, workspace: Workspace, node: Node) -> None:
    """Compute each member's gradient."""
    survivor_count, event_count, event_weight, survivor_weight = _find_horizon(node.outcomes, node.size)
    weighted_survivors = survivor_count * survivor_weight
    survival = weighted_survivors / (weighted_survivors + event_count * event_weight) if event_count else 1.0
    for i in range(survivor_count):
        state.gradients[i] = -2.0 * survivor_weight * (1.0 - survival)
    for i in range(survivor_count, node.size):
        state.gradients[i] = 2.0 * event_weight * survival * (node.outcomes[i] & 1)


@inline_kernel
def _find_horizon(outcomes: Pointer, size: int) -> tuple[int, int, float, float]:
    """Return the number of survivors and of events at the horizon, the events' weight and the survivors' weight.

    With G the Kaplan-Meier estimate of censoring, survivors weigh 1 / G just before the horizon. As in R, events
    weigh 1 / G just before the preceding event time, or the same as survivors if there is none.
    """
    survival = censoring_survival = censoring_at_horizon = censoring_at_previous = 1.0
    survivor_count, event_count = size, 0
    at_risk, tied_event_count = size, 0
    for i in range(size - 1, -1, -1):
        tied_event_count += outcomes[i] & 1
        if i and outcomes[i - 1] >> 1 == outcomes[i] >> 1:
            continue
        if tied_event_count:
            survival *= 1.0 - tied_event_count / at_risk
            if survival <= MIN_SURVIVAL:
                break
            censoring_at_previous = censoring_at_horizon if event_count else censoring_survival
            censoring_at_horizon = censoring_survival
            survivor_count, event_count = i, event_count + tied_event_count
        if at_risk - i > tied_event_count:
            censoring_survival *= 1.0 - (at_risk - i - tied_event_count) / at_risk
        at_risk, tied_event_count = i, 0
    return survivor_count, event_count, 1.0 / censoring_at_previous, 1.0 / censoring_at_horizon


@inline_kernel
def _compute_statistic(child_sum: Vector, child_size: Vector, sibling_size: Vector) -> Vector:
    # The gradients sum to 0, so the statistic simplifies to (either child's sum)^2 / (l r).
    return child_sum * child_sum / (child_size * sibling_size)


@inline_kernel
def score_batch(state: BrierGradientState, workspace: Workspace, size: int, batch: CandidateBatch) -> Vector:
    """Return each candidate's statistic."""
    right_size = right_sum = broadcast_like(batch.candidates, 0.0)
    for i in range(size):
        is_right = member_goes_right(batch, i)
        right_size = add_masked(is_right, right_size, 1.0)
        right_sum = add_masked(is_right, right_sum, state.gradients[i])
    return _compute_statistic(right_sum, right_size, broadcast_like(right_size, float(size)) - right_size)


@inline_kernel
def compute_prefix_sums(
    state: BrierGradientState, workspace: Workspace, size: int, distinct_count: int
) -> None:
    """Compute the prefix sums of the gradients in key order."""
    fill_range(workspace.initial_order, size)
    sort_by_key(workspace, size, distinct_count)
    left_sum = 0.0
    for left_size in range(1, size):
        left_sum += state.gradients[workspace.sorted_order[left_size - 1]]
        state.left_sum[left_size] = left_sum


@inline_kernel
def score_prefix(state: BrierGradientState, size: int, left_size: int) -> float:
    """Return the statistic of the split with `left_size` members on the left."""
    return _compute_statistic(state.left_sum[left_size], float(left_size), float(size - left_size))
