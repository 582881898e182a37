"""Gathering a feature's ranks for a node's members, and partitioning the members between its children."""

from harness.compiled.kernels import inline_kernel
from harness.compiled.masks import (
    append_masked,
    convert_mask_to_bits,
    gather_masked,
    has_avx512,
    make_prefix_mask,
    permute_lanes,
)
from harness.compiled.pointers import Pointer, load_word, offset_pointer
from harness.compiled.vectors import LANE_COUNT, Vector, load_vector, load_words, store_vector
from harness.forest.engines.fast.workspace import GrowthConfig
from harness.survival.ranking import READ_AHEAD_PADDING, RankedSamples

CACHE_LINE_BYTES = 64


@inline_kernel
def gather_ranks(
    data: RankedSamples, config: GrowthConfig, feature: int, members: Pointer, size: int, keys: Pointer
) -> None:
    """Set ``keys[i]`` to the rank of ``members[i]`` in `feature`.

    Parameters
    ----------
    data : RankedSamples
    config : GrowthConfig
    feature : int
    members : pointer to int32, shape (size,)
        Must be followed by at least three more valid positions.
    size : int
    keys : pointer to int32, shape (size,)
        Output. It may be overwritten up to the next multiple of 16 elements.
    """
    offset, stride = feature * config.row_count * data.rank_bytes, data.rank_bytes
    # When members are too sparse to share cache lines in the column-major copy, read the row-major copy, in which
    # a cache line at least serves the member's other features.
    if size * CACHE_LINE_BYTES < config.row_count * data.rank_bytes:
        offset = (config.feature_count * config.row_count + feature) * data.rank_bytes
        stride = config.feature_count * data.rank_bytes
    ranks, rank_mask = offset_pointer(data.narrow_ranks, offset), (1 << 8 * data.rank_bytes) - 1
    if has_avx512() and config.row_count * stride < 2**31:
        max_window_start = max(config.row_count * stride - READ_AHEAD_PADDING, 0)
        for i in range(0, size, LANE_COUNT):
            byte_offsets, window_start = (
                load_vector(offset_pointer(members, i), LANE_COUNT) * stride,
                min(members[i] * stride, max_window_start),
            )
            store_vector(
                offset_pointer(keys, i),
                _gather_words(ranks, byte_offsets, make_prefix_mask(size - i), window_start) & rank_mask,
            )
    elif stride == 1:  # with constant arguments, a rank takes one instruction in place of three
        _gather_scalars(ranks, 1, 0xFF, members, size, keys)
    elif stride == data.rank_bytes == 2:
        _gather_scalars(ranks, 2, 0xFFFF, members, size, keys)
    else:
        _gather_scalars(ranks, stride, rank_mask, members, size, keys)


@inline_kernel
def _gather_scalars(
    ranks: Pointer, stride: int, rank_mask: int, members: Pointer, size: int, keys: Pointer
) -> None:
    for i in range(0, size, 4):  # the elements after the last member are valid positions too
        for step in range(4):
            keys[i + step] = load_word(offset_pointer(ranks, members[i + step] * stride)) & rank_mask


@inline_kernel
def _gather_words(ranks: Pointer, byte_offsets: Vector, active: Vector, window_start: int) -> Vector:
    """Return, in each `active` lane, an int32 whose low bytes are the rank at that lane's byte offset.

    If all offsets lie in the two vectors from `window_start`, two loads and a permute are five times as fast as
    a gather.
    """
    window_offsets = byte_offsets - window_start
    if convert_mask_to_bits(((window_offsets & -READ_AHEAD_PADDING) != 0) & active):
        return gather_masked(active, ranks, byte_offsets)
    low, high = (
        load_words(offset_pointer(ranks, window_start)),
        load_words(offset_pointer(ranks, window_start + READ_AHEAD_PADDING // 2)),
    )
    return permute_lanes(low, high, window_offsets >> 2) >> ((window_offsets & 3) << 3)


@inline_kernel
def partition_by_key(values: Pointer, size: int, keys: Pointer, cut: int, scratch: Pointer) -> int:
    """Stably partition `values` in place, so that those with ``key <= cut`` come first.

    Parameters
    ----------
    values : pointer to int32, shape (size,)
        The 16 elements after the last belong to other nodes. They are overwritten, and then restored.
    size : int
    keys : pointer to int32, shape (size,)
        The key of each value. Not reordered.
    cut : int
    scratch : pointer to int32, shape (size + PADDING,)

    Returns
    -------
    int
        Number of values with ``key <= cut``.
    """
    saved_tail, left_count, right_count = load_vector(offset_pointer(values, size), LANE_COUNT), 0, 0
    for start in range(0, size, LANE_COUNT):
        chunk, active = load_vector(offset_pointer(values, start), LANE_COUNT), make_prefix_mask(size - start)
        is_right = load_vector(offset_pointer(keys, start), LANE_COUNT) > cut
        left_count += append_masked((is_right & active) ^ active, offset_pointer(values, left_count), chunk)
        right_count += append_masked(is_right, offset_pointer(scratch, right_count), chunk)
    copy_vectors(scratch, size - left_count, offset_pointer(values, left_count))
    store_vector(offset_pointer(values, size), saved_tail)
    return left_count


@inline_kernel
def copy_vectors(source: Pointer, size: int, target: Pointer) -> None:
    """Copy `size` elements, rounded up to a multiple of 16, from `source` to `target`."""
    for start in range(0, size, LANE_COUNT):
        store_vector(offset_pointer(target, start), load_vector(offset_pointer(source, start), LANE_COUNT))
