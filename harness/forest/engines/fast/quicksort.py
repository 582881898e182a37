"""The order in which randomForestSRC's unstable quicksort leaves ties.

Weighted sampling and the logrankscore split rule depend on that order.
"""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.masks import append_masked, make_prefix_mask
from harness.compiled.pointers import Pointer, get_pointer, offset_pointer
from harness.compiled.vectors import LANE_COUNT, get_lane_indices, load_vector
from harness.forest.engines.fast.workspace import allocate_aligned

# R sorts shorter ranges by insertion.
MIN_PARTITION_SIZE = 8
INDEX_MASK = 2**32 - 1


class QuicksortBuffers(NamedTuple):
    """Scratch buffers for `compute_tie_order`."""

    items: np.ndarray  # key << 32 | original index
    range_stack: np.ndarray  # inclusive (low, high) bounds of the ranges still to partition
    upward_stops: np.ndarray  # indices at which the upward scan stops: key >= pivot
    downward_stops: np.ndarray  # indices at which the downward scan stops: key <= pivot


@kernel
def allocate_buffers(size: int) -> QuicksortBuffers:
    """Allocate the buffers for sorting up to `size` keys."""
    return QuicksortBuffers(
        allocate_aligned(size, np.int64),
        allocate_aligned(size, np.int32),
        allocate_aligned(size, np.int32),
        allocate_aligned(size, np.int32),
    )


def argsort_like_r(values: np.ndarray) -> np.ndarray:
    """Return the indices that sort `values` in ascending order, with ties as randomForestSRC leaves them.

    Parameters
    ----------
    values : ndarray, shape (size,)

    Returns
    -------
    ndarray of int32, shape (size,)
    """
    ranks, tie_order = np.unique(values, return_inverse=True)[1], np.empty(len(values), np.int32)
    _compute_tie_order_kernel(allocate_buffers(len(values)), ranks, tie_order)
    return tie_order[ranks[tie_order].argsort(kind="stable")]


@kernel
def _compute_tie_order_kernel(buffers: QuicksortBuffers, keys: np.ndarray, tie_order: np.ndarray) -> None:
    compute_tie_order(get_pointer(buffers), get_pointer(keys), len(keys), get_pointer(tie_order))


@inline_kernel
def compute_tie_order(buffers: QuicksortBuffers, keys: Pointer, size: int, tie_order: Pointer) -> None:
    """Compute the permutation that the partitioning steps of R's quicksort produce.

    R finishes short ranges with a stable sort, so one stable sort of `tie_order` by key gives R's final order.

    Parameters
    ----------
    buffers : QuicksortBuffers
    keys : pointer to integers, shape (size,)
        From 0 to 2^31 - 1.
    size : int
    tie_order : pointer to int32, shape (size,)
        Output: indices into `keys`.
    """
    items, stack = buffers.items, buffers.range_stack
    for i in range(size):
        items[i] = (keys[i] << 32) | i
    stack[0], stack[1] = 0, size - 1
    stack_size = 2 * (size >= MIN_PARTITION_SIZE)
    while stack_size:
        stack_size -= 2
        low, high = stack[stack_size], stack[stack_size + 1]
        pivot_index, upper_start = _partition_range(buffers, low, high)
        stack[stack_size], stack[stack_size + 1] = low, pivot_index - 1
        stack_size += 2 * (pivot_index - low >= MIN_PARTITION_SIZE)
        stack[stack_size], stack[stack_size + 1] = upper_start, high
        stack_size += 2 * (high - upper_start + 1 >= MIN_PARTITION_SIZE)
    for i in range(size):
        tie_order[i] = items[i] & INDEX_MASK


@inline_kernel
def _compare_exchange(first: int, second: int) -> tuple[int, int]:
    """Order two items by key without a branch. Items with equal keys are not swapped."""
    swap_bits = (first ^ second) * (first >> 32 > second >> 32)
    return first ^ swap_bits, second ^ swap_bits


@inline_kernel
def _partition_range(buffers: QuicksortBuffers, low: int, high: int) -> tuple[int, int]:
    """Apply Hoare's partition with a median-of-three pivot. Return the pivot's index and the upper part's start.

    Listing the indices at which each scan would stop, then pairing the lists, makes the same swaps with few
    branches.
    """
    items, upward_stops, downward_stops = buffers.items, buffers.upward_stops, buffers.downward_stops
    middle = (low + high) >> 1
    pivot, items[middle] = items[middle], items[low + 1]
    minimum, maximum = _compare_exchange(items[low], items[high])
    pivot, maximum = _compare_exchange(pivot, maximum)
    minimum, pivot = _compare_exchange(minimum, pivot)
    items[low], items[low + 1], items[high] = minimum, pivot, maximum
    upward_count = downward_count = 0
    for start in range(low + 2, high, LANE_COUNT):
        chunk, active = load_vector(offset_pointer(items, start), LANE_COUNT), make_prefix_mask(high - start)
        stops_upward, stops_downward = (
            (chunk >= pivot & ~INDEX_MASK) & active,
            (chunk <= pivot | INDEX_MASK) & active,
        )
        upward_count += append_masked(
            stops_upward, offset_pointer(upward_stops, upward_count), get_lane_indices() + start
        )
        downward_count += append_masked(
            stops_downward, offset_pointer(downward_stops, downward_count + 1), get_lane_indices() + start
        )
    upward_stops[upward_count], downward_stops[0] = high, low + 1
    up, down, lower_swap_index = 0, downward_count, low + 1
    while upward_stops[up] < downward_stops[down]:
        lower_swap_index, upper_swap_index = upward_stops[up], downward_stops[down]
        items[lower_swap_index], items[upper_swap_index] = items[upper_swap_index], items[lower_swap_index]
        up, down = up + 1, down - 1
    scans_meet = upward_stops[up] == downward_stops[down]
    pivot_index = max(downward_stops[down], lower_swap_index) - scans_meet
    items[low + 1], items[pivot_index] = items[pivot_index], pivot
    return pivot_index, pivot_index + 1 + scans_meet
