"""The log-rank excess (observed minus expected events) and variance at every cut, in O(size log size)."""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel
from harness.compiled.pointers import Pointer, offset_pointer
from harness.compiled.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    get_lane_indices,
    load_vector,
    select_lanes,
    store_vector,
)
from harness.forest.engines.fast.rules.risk_table import RiskTable
from harness.forest.engines.fast.workspace import PADDING, allocate_aligned


class ScanBuffers(NamedTuple):
    """The buffers of `scan_cuts`. Below, w(k) is `RiskTable.member_variance_weight`, and Y(k) = k + 1."""

    # Per member i
    residual: np.ndarray  # martingale residual: the event indicator minus the cumulative hazard at its time
    suffix_weight: np.ndarray  # W(i), the sum of w(k) over k >= i
    suffix_variance: np.ndarray  # the sum of w(k) (Y(k) - 1) over k >= i
    sum_tree: np.ndarray  # suffix counts and sums over member indices; see `_query_and_insert`
    # The results, indexed by the size of the left child
    excess: np.ndarray
    variance: np.ndarray


@inline_kernel
def allocate_buffers(size: int) -> ScanBuffers:
    """Allocate the buffers for nodes of up to `size` members."""
    return ScanBuffers(
        residual=allocate_aligned(size, np.float64),
        suffix_weight=allocate_aligned(size, np.float64),
        suffix_variance=allocate_aligned(size, np.float64),
        sum_tree=allocate_aligned(3 * size + PADDING, np.float64),
        excess=allocate_aligned(size, np.float64),
        variance=allocate_aligned(size, np.float64),
    )


@inline_kernel
def scan_cuts(table: RiskTable, buffers: ScanBuffers, size: int, order: Pointer) -> None:
    """Compute the left child's excess and variance for every left size from 1 to ``size - 1``.

    Parameters
    ----------
    table : RiskTable
        With its per-member terms.
    buffers : ScanBuffers
        Receives the results in `excess` and `variance`.
    size : int
        Number of members.
    order : pointer to int32, shape (size,)
        Member indices in ascending order of key. The left child is a prefix of it.
    """
    residual = suffix_weight = suffix_variance = 0.0
    for i in range(size - 1, -1, -1):
        residual += table.member_excess[i]
        suffix_weight += table.member_variance_weight[i]
        suffix_variance += table.member_variance_weight[i] * i
        buffers.residual[i], buffers.suffix_weight[i], buffers.suffix_variance[i] = (
            residual,
            suffix_weight,
            suffix_variance,
        )
    # Accumulating the smaller child avoids catastrophic cancellation.
    middle = size // 2
    _accumulate_child(buffers, order, size, 0, middle, 1)
    _accumulate_child(buffers, order, size, size - 1, middle, -1)


@inline_kernel
def _accumulate_child(
    buffers: ScanBuffers, order: Pointer, size: int, start: int, stop: int, step: int
) -> None:
    """Add the members ``order[start:stop:step]`` to the left (`step` 1) or right (`step` -1) child, one by one.

    Adding member i raises the variance by the sum over k >= i of w(k) (Y(k) - 1 - 2 n(k)), where n(k) is the
    number at risk in the child. The sum of w(k) n(k) equals the sum over the child's members j of W(max(i, j)).
    """
    _clear_sum_tree(buffers.sum_tree, size)
    excess = variance = 0.0
    for child_size in range((stop - start) * step):
        k = start + child_size * step
        i = order[k]
        suffix_weight = buffers.suffix_weight[i]
        count_after, weight_after = _query_and_insert(buffers.sum_tree, size, i, suffix_weight)
        variance += buffers.suffix_variance[i] - 2.0 * (
            weight_after + (child_size - count_after) * suffix_weight
        )
        excess += (
            step * buffers.residual[i]
        )  # always the left child's, so that causes can be summed with signs
        buffers.excess[k + (step > 0)], buffers.variance[k + (step > 0)] = excess, variance


@inline_kernel
def _clear_sum_tree(tree: Pointer, size: int) -> None:
    slot_count, last_index = 0, size - 1
    while last_index:
        last_index >>= 3
        slot_count += 16 * (last_index + 1)
    for slot in range(slot_count):
        tree[slot] = 0.0


@inline_kernel
def _query_and_insert(tree: Pointer, size: int, index: int, value: float) -> tuple[float, float]:
    """Return the count and sum of the values inserted at indices above `index`, then insert `value` there.

    The tree is 8-ary, and stored level by level from the leaves. A node is one vector that holds, for each child,
    the count and sum over the children after it. Unlike a Fenwick tree, it has no data-dependent branch.
    """
    count = total = 0.0
    last_index, increment = size - 1, select_lanes((get_lane_indices() & 1) > 0, broadcast_scalar(value), 1.0)
    while last_index:
        node, child_lane = offset_pointer(tree, 16 * (index >> 3)), 2 * (index & 7)
        count, total = count + node[child_lane], total + node[child_lane + 1]
        node_sums = load_vector(node, LANE_COUNT)
        store_vector(node, select_lanes(get_lane_indices() < child_lane, node_sums + increment, node_sums))
        index, last_index = index >> 3, last_index >> 3
        tree = offset_pointer(tree, 16 * (last_index + 1))
    return count, total
