"""The excess and variance of the log-rank statistic, for one vector of candidate splits.

At each event time, let the node have Y members at risk and d events, of which one child has Yc and dc. Summing over
event times, the excess (observed minus expected events) is ``U = sum(dc - Yc d / Y)``, and its variance is
``V = sum(Yc (Y - Yc) d (Y - d) / (Y^2 (Y - 1)))``. The two children have opposite U and equal V.
"""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel
from harness.compiled.masks import add_masked, convert_mask_to_bits, count_bits, has_avx512
from harness.compiled.pointers import Pointer, offset_pointer
from harness.compiled.vectors import (
    INT8_MAX,
    LANE_COUNT,
    TRIMMED_LANE_COUNT,
    Vector,
    broadcast_like,
    convert_to_float,
    count_lanes,
    load_like,
    load_vector,
    multiply_add,
    saturate_to_bytes,
    store_vector,
    trim_lanes,
)
from harness.forest.engines.fast.rules.risk_table import RiskTable, compute_member_terms, compute_time_terms
from harness.forest.engines.fast.workspace import (
    CandidateBatch,
    allocate_aligned,
    goes_right,
    member_goes_right,
)
from harness.forest.nodes import WORD_BITS

# A non-zero variance is at least about 1 / size, so anything below this is rounding error.
VARIANCE_TOLERANCE = 1e-9
Moments = tuple[Vector, Vector]


class RightChildBitsets(NamedTuple):
    """The right child of each candidate. Both arrays have shape (words of 32 members, 16 candidates)."""

    words: np.ndarray  # a bit is set if its member goes right
    prefix_counts: np.ndarray  # the number of set bits in the candidate's earlier words


@inline_kernel
def allocate_bitsets(size: int) -> RightChildBitsets:
    """Allocate the bitsets for nodes of up to `size` members."""
    return RightChildBitsets(allocate_aligned(size // 2, np.int32), allocate_aligned(size // 2, np.int32))


@inline_kernel
def build_risk_table(table: RiskTable, outcomes: Pointer, size: int, may_sort: bool) -> None:
    """Fill `table` for a node, omitting the per-member terms if nothing will read them.

    Parameters
    ----------
    table : RiskTable
    outcomes : pointer to int32, shape (size,)
        Encoded as in `Node`. Among members with equal times, the events must come last.
    size : int
        Number of members.
    may_sort : bool
        Whether `logrank_scan.scan_cuts`, which reads the per-member terms, may be called.
    """
    compute_time_terms(table, outcomes, size)
    if may_sort or not _has_few_event_times(table, size):
        compute_member_terms(table, outcomes, size)


@inline_kernel
def _has_few_event_times(table: RiskTable, size: int) -> bool:
    return 5 * table.time_count[0] < 3 * size


@inline_kernel
def compute_moments(
    table: RiskTable, bitsets: RightChildBitsets, size: int, batch: CandidateBatch
) -> Moments:
    """Compute U and V of the right child for each candidate.

    Parameters
    ----------
    table : RiskTable
        As `build_risk_table` left it.
    bitsets : RightChildBitsets
        Scratch.
    size : int
        Number of members.
    batch : CandidateBatch

    Returns
    -------
    excess, variance : vector of float64
        With the lane count of `batch.candidates`.
    """
    if _has_few_event_times(table, size):
        event_count = _fill_bitsets(table, bitsets, batch)
        expected_count, variance = (
            _sum_over_event_times(table, bitsets, batch, True)
            if _can_trim(batch)
            else _sum_over_event_times(table, bitsets, batch, False)
        )
        return convert_to_float(event_count) - expected_count, variance
    # `is_trimmed` is a constant in each call, so that LLVM compiles a loop for each width.
    return (
        _sum_over_members(table, size, batch, True)
        if _can_trim(batch)
        else _sum_over_members(table, size, batch, False)
    )


@inline_kernel
def _can_trim(batch: CandidateBatch) -> bool:
    """Return whether a full-width batch fits in fewer registers, as the default 10 cuts do without AVX-512."""
    return not has_avx512() and count_lanes(batch.candidates) > TRIMMED_LANE_COUNT >= batch.candidate_count


@inline_kernel
def _accumulate_terms(
    sums: Moments,
    right_at_risk: Vector,
    at_risk: float,
    coefficient: float,
    variance_weight: float,
    is_trimmed: bool,
) -> Moments:
    """Add ``coefficient Yc`` to the first sum, and ``variance_weight Yc (Y - Yc)`` to the second."""
    left_at_risk = broadcast_like(right_at_risk, at_risk) - right_at_risk
    first = multiply_add(right_at_risk, broadcast_like(right_at_risk, coefficient), sums[0])
    second = multiply_add(right_at_risk * variance_weight, left_at_risk, sums[1])
    return trim_lanes(first, is_trimmed), trim_lanes(second, is_trimmed)


@inline_kernel
def _swap_accumulators(current: Moments, alternate: Moments) -> tuple[Moments, Moments]:
    """Alternate between two accumulators to break the dependency chain. Only AVX-512 has registers for both."""
    return (alternate, current) if has_avx512() else (current, alternate)


@inline_kernel
def _sum_over_members(table: RiskTable, size: int, batch: CandidateBatch, is_trimmed: bool) -> Moments:
    """Compute the moments in one pass over the members, with a running count of Yc."""
    right_at_risk, at_risk = broadcast_like(batch.candidates, 0.0), 0.0
    sums = alternate = right_at_risk, right_at_risk
    for start in range(0, size, 2):
        for step in range(2):
            i, at_risk = start + step, at_risk + 1.0
            right_at_risk = trim_lanes(
                add_masked(member_goes_right(batch, i), right_at_risk, 1.0), is_trimmed
            )
            sums = _accumulate_terms(
                sums,
                right_at_risk,
                at_risk,
                table.member_excess[i],
                table.member_variance_weight[i],
                is_trimmed,
            )
            sums, alternate = _swap_accumulators(sums, alternate)
    return sums[0] + alternate[0], sums[1] + alternate[1]


@inline_kernel
def _fill_bitsets(table: RiskTable, bitsets: RightChildBitsets, batch: CandidateBatch) -> Vector:
    """Fill `bitsets` up to the last member at risk, and return each right child's number of events."""
    word_count = (table.at_risk[table.time_count[0] - 1] + WORD_BITS - 1) >> 5
    large_cut_lanes = convert_mask_to_bits(batch.candidates >= INT8_MAX) & (1 << batch.candidate_count) - 1
    for word in range(word_count):
        keys, lane_words = (
            load_vector(offset_pointer(batch.keys, WORD_BITS * word), WORD_BITS),
            offset_pointer(bitsets.words, LANE_COUNT * word),
        )
        if has_avx512() or batch.is_factor or large_cut_lanes:
            for lane in range(batch.candidate_count):
                lane_words[lane] = convert_mask_to_bits(
                    goes_right(keys, batch.candidate_pointer[lane], batch.is_factor)
                )
        else:  # as bytes, the 32 keys fit in one AVX2 register
            byte_keys = saturate_to_bytes(keys)
            for lane in range(batch.candidate_count):
                lane_words[lane] = convert_mask_to_bits(byte_keys > batch.candidate_pointer[lane])
    prefix_count = event_count = broadcast_like(batch.candidates, np.int32(0))
    for word in range(word_count):
        right_bits = load_like(offset_pointer(bitsets.words, LANE_COUNT * word), prefix_count)
        store_vector(offset_pointer(bitsets.prefix_counts, LANE_COUNT * word), prefix_count)
        prefix_count, event_count = (
            prefix_count + count_bits(right_bits),
            event_count + count_bits(right_bits & table.event_bits[word]),
        )
    return event_count


@inline_kernel
def _sum_over_event_times(
    table: RiskTable, bitsets: RightChildBitsets, batch: CandidateBatch, is_trimmed: bool
) -> Moments:
    """Compute the right child's expected events and V.

    Yc is a population count, so that a censored or tied member costs only one bit.
    """
    zeros = broadcast_like(batch.candidates, 0.0)
    sums = alternate = zeros, zeros
    for start in range(0, table.time_count[0], 2):
        for step in range(2):
            k = start + step
            last_word = offset_pointer(bitsets, table.last_word_offset[k])
            right_at_risk = load_like(last_word.prefix_counts, zeros) + count_bits(
                load_like(last_word.words, zeros) & table.last_word_mask[k]
            )
            sums = _accumulate_terms(
                sums,
                convert_to_float(right_at_risk),
                table.at_risk_float[k],
                table.hazard[k],
                table.variance_weight[k],
                is_trimmed,
            )
            sums, alternate = _swap_accumulators(sums, alternate)
    return sums[0] + alternate[0], sums[1] + alternate[1]
