"""Validation of trees loaded from a file. The kernels have no bounds checks, so every index is checked here."""

import numpy as np

from harness.forest.nodes import LEAF, NO_LEVEL_SET, Nodes, count_bitset_words
from harness.forest.timeline import CENSORED
from harness.forest.trees import Trees


def is_valid_forest(trees: Trees) -> bool:
    """Return whether the arrays have the right types and shapes, form binary trees, and hold only valid indices."""
    nodes, members, timeline, level_counts = trees
    feature, threshold, bitset_offset, right_child_offset, member_count, _ = nodes
    time_index, cause, cause_count, times, grid = timeline
    integer_arrays = (feature, bitset_offset, right_child_offset, member_count, members, time_index, cause)
    float_arrays = (threshold, times, grid)
    if not (
        all(array.dtype == np.int32 for array in integer_arrays)
        and all(array.dtype == np.float64 for array in float_arrays)
        and all(
            array.flags.c_contiguous and array.size and array.ndim == 1 + (array is members)
            for array in integer_arrays + float_arrays
        )
        and len(feature)
        == len(threshold)
        == len(bitset_offset)
        == len(right_child_offset)
        == len(member_count)
        and _is_in_range(feature, LEAF, len(level_counts))
        and _is_in_range(member_count, 1, members.shape[1] + 1)
        and _is_in_range(members, 0, len(time_index))
        and _is_in_range(time_index, CENSORED, len(times))
        and len(cause) == len(time_index)
        and 1 <= cause_count <= len(time_index)
        and _is_in_range(cause[time_index != CENSORED], 1, cause_count + 1)
        and (np.diff(times) > 0).all()
        and (np.diff(grid) > 0).all()
        and _has_valid_bitsets(trees.nodes, level_counts)
    ):
        return False
    parents = np.flatnonzero(feature != LEAF)
    left_children, right_children = parents + 1, parents + right_child_offset[parents]
    if not ((left_children < right_children) & (right_children < len(feature))).all():
        return False
    roots, last_nodes = trees.nodes.root_offsets[:-1], trees.nodes.root_offsets[1:] - 1
    has_each_node_once = np.array_equal(
        np.sort(np.concatenate([roots, left_children, right_children])), np.arange(len(feature))
    )
    return bool(
        len(roots) == len(members)
        and last_nodes[-1] == len(feature) - 1
        and has_each_node_once
        and (np.searchsorted(last_nodes, parents) == np.searchsorted(last_nodes, right_children)).all()
        and (member_count[roots] == members.shape[1]).all()
        and (member_count[parents] == member_count[left_children] + member_count[right_children]).all()
        and _is_sorted_by_time(members.ravel(), member_count[feature == LEAF], time_index)
    )


def _has_valid_bitsets(nodes: Nodes, level_counts: np.ndarray) -> bool:
    node_level_counts = np.append(level_counts, 0)[nodes.feature].astype(np.int64)
    ends = nodes.bitset_offset + count_bitset_words(node_level_counts)
    is_valid = np.where(
        node_level_counts > 0,
        (nodes.bitset_offset >= 0) & (ends <= len(nodes.bitset_words)),
        nodes.bitset_offset == NO_LEVEL_SET,
    )
    return bool(nodes.bitset_words.dtype == np.uint32 and nodes.bitset_words.ndim == 1 and is_valid.all())


def _is_sorted_by_time(members: np.ndarray, leaf_sizes: np.ndarray, time_index: np.ndarray) -> bool:
    is_ascending = members[1:] >= members[:-1]
    is_ascending[leaf_sizes.cumsum()[:-1] - 1] = True
    return bool(is_ascending.all() and (np.diff(time_index[time_index != CENSORED]) <= 0).all())


def _is_in_range(values: np.ndarray, lower_bound: int, upper_bound: int) -> bool:
    """Return whether `values` is non-empty and lies in [lower_bound, upper_bound)."""
    return bool(values.size and lower_bound <= values.min() and values.max() < upper_bound)
