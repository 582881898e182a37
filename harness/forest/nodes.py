"""The node arrays of a forest, and the routing of rows through them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.masks import (
    compress_lanes,
    convert_mask_to_bits,
    count_bits,
    gather_masked,
    has_avx512,
    load_masked,
    make_prefix_mask,
    store_masked,
)
from harness.compiled.pointers import Pointer, offset_pointer
from harness.compiled.vectors import LANE_COUNT, load_vector, store_vector

LEAF = -1
NO_LEVEL_SET = -1
WORD_BITS = 32


class Nodes(NamedTuple):
    """The nodes of all trees in preorder, concatenated. A left child directly follows its parent."""

    feature: np.ndarray  # the split feature's index, or LEAF
    threshold: np.ndarray  # for a numeric split: a value <= this threshold goes left
    bitset_offset: (
        np.ndarray
    )  # for a factor split: the offset of its bitset in `bitset_words`. Otherwise NO_SET
    right_child_offset: np.ndarray  # the right child's index minus the node's
    member_count: np.ndarray  # the node's member count
    bitset_words: np.ndarray  # the bitsets, with one bit per level code. A level goes left if its bit is set

    @staticmethod
    def from_parts(parts: Sequence[Nodes]) -> Nodes:
        """Concatenate the nodes of several forests, rebasing their bitset offsets."""
        if len(parts) == 1:
            return parts[0]
        word_offsets = np.cumsum([0, *(len(part.bitset_words) for part in parts[:-1])], dtype=np.int32)
        rebased_parts = [
            part._replace(
                bitset_offset=np.where(
                    part.bitset_offset == NO_LEVEL_SET, NO_LEVEL_SET, part.bitset_offset + word_offset
                )
            )
            if word_offset
            else part
            for part, word_offset in zip(parts, word_offsets, strict=True)
        ]
        return Nodes(*map(np.concatenate, zip(*rebased_parts, strict=True)))

    @property
    def root_offsets(self) -> np.ndarray:
        """The index of each tree's root, followed by the total node count."""
        # In preorder, a tree ends where its leaves first outnumber its splits.
        completed_tree_count = np.maximum.accumulate(np.cumsum(np.where(self.feature == LEAF, 1, -1)))
        return np.append(0, completed_tree_count.searchsorted(np.arange(1, completed_tree_count[-1] + 1)) + 1)


@kernel
def compute_node_depths(feature: np.ndarray, right_child_offset: np.ndarray) -> np.ndarray:
    """Return each node's depth. A root has depth 0."""
    depth = np.zeros(len(feature), np.int32)
    for node in range(len(feature)):
        if feature[node] != LEAF:
            depth[node + 1] = depth[node + right_child_offset[node]] = depth[node] + 1
    return depth


@inline_kernel
def count_bitset_words(level_count: Any) -> Any:
    """Return the word count of a factor's bitset, including a bit for the code of unseen levels."""
    return level_count // WORD_BITS + 1


@inline_kernel
def get_bit(words: Pointer, offset: int, code: int) -> int:
    """Return bit `code` of the bitset that starts at `words[offset]`."""
    return (words[offset + (code >> 5)] >> (code & 31)) & 1


@inline_kernel
def is_routed_left(nodes: Nodes, node: int, value: float) -> bool:
    """Return whether the split at `node` routes the feature `value` to the left child."""
    if nodes.bitset_offset[node] == NO_LEVEL_SET:
        return value <= nodes.threshold[node]
    return get_bit(nodes.bitset_words, nodes.bitset_offset[node], int(value)) == 1


@inline_kernel
def find_leaf(nodes: Nodes, node: int, row: Pointer) -> int:
    """Return the index of the leaf under `node` that the feature values `row` are routed to."""
    while nodes.feature[node] != LEAF:
        node += 1 if is_routed_left(nodes, node, row[nodes.feature[node]]) else nodes.right_child_offset[node]
    return node


@inline_kernel
def find_subtree_end(nodes: Nodes, root: int) -> int:
    """Return the index that follows the last node of the subtree at `root`."""
    while nodes.feature[root] != LEAF:
        root += nodes.right_child_offset[root]
    return root + 1


@inline_kernel
def partition_by_split(
    nodes: Nodes, node: int, items: Pointer, count: int, values: Pointer, buffer: Pointer
) -> int:
    """Stably partition `items` by the split at `node`, and return how many go left.

    `values` is indexed by item. `buffer` needs a capacity of `count` plus one SIMD vector.
    """
    if nodes.bitset_offset[node] == NO_LEVEL_SET:
        return _partition_by_threshold(items, count, values, nodes.threshold[node], buffer)
    return _partition_by_bitset(
        items, count, values, offset_pointer(nodes.bitset_words, nodes.bitset_offset[node]), buffer
    )


@inline_kernel
def _partition_by_threshold(
    items: Pointer, count: int, values: Pointer, threshold: float, buffer: Pointer
) -> int:
    """Stably move the `items` with `values[item] <= threshold` to the front, and return their count."""
    left_count = 0
    if has_avx512():
        for start in range(0, count, LANE_COUNT):
            active_mask = make_prefix_mask(count - start)
            item_vector = load_masked(active_mask, offset_pointer(items, start))
            left_mask = (gather_masked(active_mask, values, item_vector) <= threshold) & active_mask
            store_masked(
                active_mask, offset_pointer(items, left_count), compress_lanes(left_mask, item_vector)
            )
            store_vector(
                offset_pointer(buffer, start - left_count),
                compress_lanes(left_mask ^ active_mask, item_vector),
            )
            left_count += count_bits(convert_mask_to_bits(left_mask))
    else:
        for i in range(count):
            item = items[i]
            items[left_count] = buffer[i - left_count] = item
            left_count += values[item] <= threshold
    _copy_items(buffer, offset_pointer(items, left_count), count - left_count)
    return left_count


@inline_kernel
def _partition_by_bitset(items: Pointer, count: int, codes: Pointer, words: Pointer, buffer: Pointer) -> int:
    """Stably move the `items` whose code is in the bitset `words` to the front, and return their count."""
    left_count = 0
    for i in range(count):
        item = items[i]
        items[left_count] = buffer[i - left_count] = item
        left_count += get_bit(words, 0, int(codes[item]))
    _copy_items(buffer, offset_pointer(items, left_count), count - left_count)
    return left_count


@inline_kernel
def _copy_items(source: Pointer, destination: Pointer, count: int) -> None:
    if has_avx512():
        for start in range(0, count, LANE_COUNT):
            store_masked(
                make_prefix_mask(count - start),
                offset_pointer(destination, start),
                load_vector(offset_pointer(source, start), LANE_COUNT),
            )
    else:  # masked stores are slow without AVX-512
        for i in range(count):
            destination[i] = source[i]


@inline_kernel
def push_frame(stack: Pointer, frame_index: int, values: tuple[int, int, int, int]) -> None:
    """Store four integers as frame `frame_index` of `stack`."""
    frame = offset_pointer(stack, 4 * frame_index)
    frame[0], frame[1], frame[2], frame[3] = values


@inline_kernel
def get_frame(stack: Pointer, frame_index: int) -> tuple[int, int, int, int]:
    """Return the four integers of frame `frame_index` of `stack`."""
    frame = offset_pointer(stack, 4 * frame_index)
    return frame[0], frame[1], frame[2], frame[3]
