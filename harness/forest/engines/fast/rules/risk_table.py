"""The risk table of a node: the terms of the log-rank statistic at each of its event times.

At an event time, Y is the number at risk and d the number of events. Members are in descending order of time, so
the risk set is always the first Y members.
"""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel
from harness.compiled.masks import append_masked, convert_mask_to_bits, make_prefix_mask
from harness.compiled.pointers import Pointer, offset_pointer
from harness.compiled.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    convert_to_float,
    get_lane_indices,
    load_vector,
    select_lanes,
    store_vector,
)
from harness.forest.engines.fast.workspace import PADDING, allocate_aligned
from harness.forest.nodes import WORD_BITS


class RiskTable(NamedTuple):
    """All fields are arrays of one length, so that offsetting the whole tuple selects one cause's block."""

    time_count: np.ndarray  # element 0: the number of event times
    event_bits: np.ndarray  # a bitset of the members with an event
    # Per event time, in descending order. A sentinel that contributes 0 follows the last.
    at_risk: np.ndarray  # Y
    survivors: np.ndarray  # Y - d
    last_word_offset: np.ndarray  # 16 * (index of the bitset word that holds the last member at risk)
    last_word_mask: np.ndarray  # the bits of that word whose members are at risk
    at_risk_float: np.ndarray
    hazard: np.ndarray  # d / Y
    variance_weight: np.ndarray  # d (Y - d) / (Y^2 (Y - 1))
    # Per member, from `compute_member_terms`
    member_excess: np.ndarray  # event(i) - event(i + 1) - hazard(i)
    member_variance_weight: (
        np.ndarray
    )  # `variance_weight` at the last member of each risk set, and 0 elsewhere


@inline_kernel
def allocate_risk_table(size: int, cause_count: int) -> RiskTable:
    """Allocate a table with one block of ``size + PADDING`` elements per cause, for up to `size` members."""
    capacity = cause_count * (size + PADDING)
    return RiskTable(
        time_count=allocate_aligned(capacity, np.int32),
        event_bits=allocate_aligned(capacity, np.int32),
        at_risk=allocate_aligned(capacity, np.int32),
        survivors=allocate_aligned(capacity, np.int32),
        last_word_offset=allocate_aligned(capacity, np.int32),
        last_word_mask=allocate_aligned(capacity, np.int32),
        at_risk_float=allocate_aligned(capacity, np.float64),
        hazard=allocate_aligned(capacity, np.float64),
        variance_weight=allocate_aligned(capacity, np.float64),
        member_excess=allocate_aligned(capacity, np.float64),
        member_variance_weight=allocate_aligned(capacity, np.float64),
    )


@inline_kernel
def compute_time_terms(table: RiskTable, outcomes: Pointer, size: int) -> None:
    """Find a node's event times, and fill every field of `table` but the per-member terms.

    Parameters
    ----------
    table : RiskTable
    outcomes : pointer to int32, shape (size,)
        Encoded as in `Node`. Among members with equal times, the events must come last.
    size : int
        Number of members.
    """
    table.survivors[0] = time_count = event_bits = 0
    run_start_count = outcomes[0] & 1
    for start in range(0, size, LANE_COUNT):
        chunk, prefix_sizes = (
            load_vector(offset_pointer(outcomes, start), LANE_COUNT),
            get_lane_indices() + (start + 1),
        )
        next_outcomes = select_lanes(
            prefix_sizes < size, load_vector(offset_pointer(outcomes, start + 1), LANE_COUNT), 0
        )
        is_event, is_run_end = ((chunk & 1) > 0) & make_prefix_mask(size - start), chunk != next_outcomes
        # A run of tied events ends after Y members, and starts after Y - d.
        time_count += append_masked(
            is_event & is_run_end, offset_pointer(table.at_risk, time_count), prefix_sizes
        )
        run_start_count += append_masked(
            ((next_outcomes & 1) > 0) & is_run_end,
            offset_pointer(table.survivors, run_start_count),
            prefix_sizes,
        )
        table.event_bits[start >> 5] = event_bits = (
            (convert_mask_to_bits(is_event) << LANE_COUNT | event_bits)
            if start & LANE_COUNT
            else convert_mask_to_bits(is_event)
        )
    for start in range(0, time_count, LANE_COUNT):
        _derive_time_terms(offset_pointer(table, start))
    table.time_count[0] = time_count
    table.last_word_offset[time_count] = 0
    table.hazard[time_count] = table.variance_weight[time_count] = 0.0


@inline_kernel
def _derive_time_terms(table: RiskTable) -> None:
    """Derive the other terms of the first 16 event times from `at_risk` and `survivors`."""
    last_index = load_vector(table.at_risk, LANE_COUNT) - 1
    store_vector(table.last_word_offset, last_index >> 5 << 4)
    store_vector(table.last_word_mask, (broadcast_scalar(np.int32(2)) << (last_index & WORD_BITS - 1)) - 1)
    at_risk, survivors = (
        convert_to_float(last_index + 1),
        convert_to_float(load_vector(table.survivors, LANE_COUNT)),
    )
    hazard = (at_risk - survivors) / at_risk
    store_vector(table.at_risk_float, at_risk)
    store_vector(table.hazard, hazard)
    store_vector(
        table.variance_weight,
        select_lanes(survivors > 0.0, hazard * (broadcast_scalar(1.0) - hazard) / (at_risk - 1.0), 0.0),
    )


@inline_kernel
def compute_member_terms(table: RiskTable, outcomes: Pointer, size: int) -> None:
    """Fill the per-member terms of `table`.

    With n(i) the number of a child's members among members 0 to i, summation by parts gives the child's observed
    minus expected events as the sum over i of ``(event(i) - event(i + 1) - hazard(i)) n(i)``. Here hazard(i) is
    d / Y if member i is the last of a risk set, and 0 otherwise.

    Parameters
    ----------
    table : RiskTable
        As `compute_time_terms` left it.
    outcomes : pointer to int32, shape (size,)
    size : int
        Number of members.
    """
    for start in range(0, size + 1, LANE_COUNT):
        events = select_lanes(
            make_prefix_mask(size - start), load_vector(offset_pointer(outcomes, start), LANE_COUNT) & 1, 0
        )
        next_events = select_lanes(
            make_prefix_mask(size - start - 1),
            load_vector(offset_pointer(outcomes, start + 1), LANE_COUNT) & 1,
            0,
        )
        store_vector(offset_pointer(table.member_excess, start), convert_to_float(events - next_events))
        store_vector(offset_pointer(table.member_variance_weight, start), broadcast_scalar(0.0))
    for k in range(table.time_count[0]):
        table.member_excess[table.at_risk[k] - 1] -= table.hazard[k]
        table.member_variance_weight[table.at_risk[k] - 1] = table.variance_weight[k]
