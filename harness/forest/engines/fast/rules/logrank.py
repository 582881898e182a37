"""The logrank split rule for one cause. See `interface` for the functions' contracts.

The statistic is ``|U| / sqrt(V)``, with the excess U and variance V that `logrank_moments` defines.
"""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.pointers import offset_pointer
from harness.compiled.vectors import (
    LANE_COUNT,
    Vector,
    compute_abs,
    compute_sqrt,
    load_vector,
    select_lanes,
    store_vector,
)
from harness.forest.engines.fast.ordering import fill_range, sort_by_key
from harness.forest.engines.fast.rules import logrank_moments, logrank_scan, risk_table
from harness.forest.engines.fast.workspace import CandidateBatch, Node, Workspace, allocate_aligned
from harness.survival.ranking import RankedSamples

SORT_THRESHOLD = 96  # see `SplitRule`


class LogrankState(NamedTuple):
    """One thread's buffers."""

    table: risk_table.RiskTable
    bitsets: logrank_moments.RightChildBitsets
    may_sort: bool  # a feature can have more than SORT_THRESHOLD cuts; if not, the next two are empty
    scan: logrank_scan.ScanBuffers
    statistics: np.ndarray  # indexed by the size of the left child


@kernel
def allocate_state(size: int, may_sort: bool) -> LogrankState:
    """Allocate one thread's buffers for nodes of up to `size` members. `compute_prefix_sums` needs `may_sort`."""
    table, scan_size = risk_table.allocate_risk_table(size, 1), size if may_sort else 0
    return LogrankState(
        table,
        logrank_moments.allocate_bitsets(size),
        may_sort,
        logrank_scan.allocate_buffers(scan_size),
        allocate_aligned(scan_size, np.float64),
    )


@inline_kernel
def prepare_node(state: LogrankState, data: RankedSamples, workspace: Workspace, node: Node) -> None:
    """Build the node's risk table."""
    logrank_moments.build_risk_table(state.table, node.outcomes, node.size, state.may_sort)


@inline_kernel
def _compute_statistic(excess: Vector, variance: Vector) -> Vector:
    return select_lanes(
        variance > logrank_moments.VARIANCE_TOLERANCE, compute_abs(excess) / compute_sqrt(variance), 0.0
    )


@inline_kernel
def score_batch(state: LogrankState, workspace: Workspace, size: int, batch: CandidateBatch) -> Vector:
    """Return each candidate's statistic."""
    return _compute_statistic(*logrank_moments.compute_moments(state.table, state.bitsets, size, batch))


@inline_kernel
def compute_prefix_sums(state: LogrankState, workspace: Workspace, size: int, distinct_count: int) -> None:
    """Compute the statistic for every size of the left child."""
    fill_range(workspace.initial_order, size)
    sort_by_key(workspace, size, distinct_count)
    logrank_scan.scan_cuts(state.table, state.scan, size, workspace.sorted_order)
    for start in range(0, size, LANE_COUNT):
        excess, variance = (
            offset_pointer(state.scan.excess, start),
            offset_pointer(state.scan.variance, start),
        )
        store_vector(
            offset_pointer(state.statistics, start),
            _compute_statistic(load_vector(excess, LANE_COUNT), load_vector(variance, LANE_COUNT)),
        )


@inline_kernel
def score_prefix(state: LogrankState, size: int, left_size: int) -> float:
    """Return the statistic of the split with `left_size` members on the left."""
    return state.statistics[left_size]
