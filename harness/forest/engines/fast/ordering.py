"""Sorting and deduplicating a node's keys, with the fastest algorithm for each node size and key range."""

import numpy as np

from harness.compiled.kernels import inline_kernel
from harness.compiled.masks import (
    append_masked,
    convert_mask_to_bits,
    convert_mask_to_int,
    list_set_bits,
    make_prefix_mask,
)
from harness.compiled.pointers import Pointer, offset_pointer
from harness.compiled.sorting import sort_bitonic
from harness.compiled.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    reduce_or,
    select_lanes,
    store_vector,
)
from harness.forest.engines.fast.workspace import Workspace

BLOCK_SIZE = 64  # keys per int64 bitmask
MAX_BYTE_FLAG_BLOCKS = 16
LANE_BITS = 32
MAX_BITONIC_SIZE = 512


@inline_kernel
def list_distinct_keys(workspace: Workspace, keys: Pointer, size: int, key_limit: int) -> int:
    """Write the distinct `keys` to `workspace.distinct_keys` in ascending order.

    Depending on `size` and `key_limit`, this uses a bitmask in a register, a bitonic sort, one byte flag per key,
    or a two-level bitmap.

    Parameters
    ----------
    workspace : Workspace
        `scratch` is overwritten. `seen_flags` and `seen_bits` must be all 0, and are left so.
    keys : pointer to int32, shape (size,)
    size : int
    key_limit : int
        Every key is from 0 to ``key_limit - 1``.

    Returns
    -------
    int
        Number of distinct keys.
    """
    if key_limit <= LANE_BITS:
        return _list_by_bitmask(workspace, keys, size)
    block_count = (key_limit + BLOCK_SIZE - 1) >> 6
    if block_count > MAX_BYTE_FLAG_BLOCKS and size <= min(MAX_BITONIC_SIZE, block_count):
        return _list_by_sorting(workspace, keys, size)
    if (
        block_count <= MAX_BYTE_FLAG_BLOCKS
    ):  # setting bits would stall on repeated updates of the same few words
        for i in range(size):
            workspace.seen_flags[keys[i]] = 1
        return _list_and_clear_flags(workspace.seen_flags, block_count, workspace.distinct_keys)
    # Only non-empty blocks are read, so a small node of a large data set stays cheap.
    for i in range(size):
        key = keys[i]
        workspace.seen_bits[key >> 6] |= 1 << (key & 63)
        workspace.seen_flags[key >> 6] = 1
    count = 0
    for k in range(
        _list_and_clear_flags(workspace.seen_flags, (block_count + BLOCK_SIZE - 1) >> 6, workspace.scratch)
    ):
        block = workspace.scratch[k]
        count += list_set_bits(
            workspace.seen_bits[block], block * BLOCK_SIZE, offset_pointer(workspace.distinct_keys, count)
        )
        workspace.seen_bits[block] = 0
    return count


@inline_kernel
def _list_by_bitmask(workspace: Workspace, keys: Pointer, size: int) -> int:
    seen_bits = broadcast_scalar(np.int32(0))
    for start in range(0, size, LANE_COUNT):
        chunk = load_vector(offset_pointer(keys, start), LANE_COUNT) & LANE_BITS - 1
        seen_bits = seen_bits | convert_mask_to_int(make_prefix_mask(size - start)) << chunk
    return list_set_bits(reduce_or(seen_bits), 0, workspace.distinct_keys)


@inline_kernel
def _list_by_sorting(workspace: Workspace, keys: Pointer, size: int) -> int:
    sort_bitonic(keys, size, workspace.scratch)
    count = 0
    for start in range(0, size, LANE_COUNT):
        chunk, next_keys = (
            load_vector(offset_pointer(workspace.scratch, start), LANE_COUNT),
            load_vector(offset_pointer(workspace.scratch, start + 1), LANE_COUNT),
        )
        is_run_end = (
            chunk != select_lanes(make_prefix_mask(size - start - 1), next_keys, -1)
        ) & make_prefix_mask(size - start)
        count += append_masked(is_run_end, offset_pointer(workspace.distinct_keys, count), chunk)
    return count


@inline_kernel
def _list_and_clear_flags(flags: Pointer, block_count: int, output: Pointer) -> int:
    """Write the indices of the set byte `flags` to `output` in ascending order, clear them, and count them."""
    count = 0
    for start in range(0, block_count * BLOCK_SIZE, BLOCK_SIZE):
        count += list_set_bits(
            convert_mask_to_bits(load_vector(offset_pointer(flags, start), BLOCK_SIZE) > 0),
            start,
            offset_pointer(output, count),
        )
        for quarter in range(4):
            store_vector(offset_pointer(flags, start + 16 * quarter), broadcast_scalar(np.int8(0)))
    return count


@inline_kernel
def sort_by_key(workspace: Workspace, size: int, distinct_count: int) -> None:
    """Sort a node's member indices by key, with a stable counting sort.

    Parameters
    ----------
    workspace : Workspace
        Reads `initial_order`, `keys` and `distinct_keys`. Writes `sorted_order`, and `cumulative_counts` at each
        distinct key.
    size : int
        Number of members.
    distinct_count : int
        Number of distinct keys.
    """
    for k in range(distinct_count):
        workspace.cumulative_counts[workspace.distinct_keys[k]] = 0
    for i in range(size):
        workspace.cumulative_counts[workspace.keys[i]] += 1
    offset = 0
    for k in range(distinct_count):
        key = workspace.distinct_keys[k]
        workspace.cumulative_counts[key], offset = offset, offset + workspace.cumulative_counts[key]
    for i in range(size):
        key = workspace.keys[workspace.initial_order[i]]
        workspace.sorted_order[workspace.cumulative_counts[key]] = workspace.initial_order[i]
        workspace.cumulative_counts[key] += 1


@inline_kernel
def fill_range(output: Pointer, count: int) -> None:
    """Write 0, 1, ..., ``count - 1`` to `output`."""
    for i in range(count):
        output[i] = i
