"""Conversion of a randomForestSRC forest to `Trees` arrays."""

from typing import Any

import numpy as np

from harness.compiled.kernels import kernel
from harness.forest.engines.r_session import call_r_numeric
from harness.forest.nodes import LEAF, NO_LEVEL_SET, Nodes, count_bitset_words
from harness.forest.timeline import Timeline
from harness.forest.trees import Trees
from harness.survival.dataset import SurvivalDataset


def convert_r_forest(
    fitted: Any, membership_output: Any, data: SurvivalDataset, train_indices: np.ndarray, columns: np.ndarray
) -> Trees:
    """Convert an R forest to `Trees`.

    Parameters
    ----------
    fitted : R object
        The result of `rfsrc`.
    membership_output : R object
        An R result that has `membership` and `inbag` for the training rows.
    data : SurvivalDataset
        Encoded samples.
    train_indices : ndarray of int
        The samples that the forest was grown on.
    columns : ndarray of int
        The column of `data.features` for each of R's features.
    """
    tree, node_number, feature, threshold, r_word_counts = call_r_numeric("get_node_table", fitted).reshape(
        5, -1
    )
    # R counts features from 1, and gives a leaf 0.
    feature = np.append(LEAF, columns)[feature.astype(int)].astype(np.int32)
    tree = tree.astype(int) - 1
    leaves = np.flatnonzero(feature == LEAF)
    # Use R's leaf membership, since imputed values may have determined a row's route.
    in_bag_counts, leaf_number = (
        call_r_numeric("get_component", membership_output, name).reshape(-1, len(train_indices)).astype(int)
        for name in ("inbag", "membership")
    )
    leaf_by_number = np.zeros((len(in_bag_counts), int(node_number.max()) + 1), int)
    leaf_by_number[tree[leaves], node_number[leaves].astype(int)] = leaves
    tree_indices = np.unique(tree)
    sort_keys = (
        np.take_along_axis(leaf_by_number, leaf_number, 1)[tree_indices] * len(data)
        + data.ranked.position[train_indices]
    )
    leaf, members = np.divmod(
        np.sort(np.repeat(sort_keys.ravel(), in_bag_counts[tree_indices].ravel())), len(data)
    )
    member_count = np.bincount(leaf, minlength=len(feature)).astype(np.int32)
    bitset_offset, words = _convert_bitsets(
        call_r_numeric("get_factor_bitsets", fitted), r_word_counts.astype(int), data.level_counts[feature]
    )
    nodes = Nodes(
        feature,
        np.nan_to_num(threshold),
        bitset_offset,
        _link_nodes(feature, member_count),
        member_count,
        words,
    )
    timeline = Timeline.from_data(data, train_indices)._replace(
        time_grid=np.sort(call_r_numeric("get_component", fitted, "time.interest"))
    )
    return Trees(nodes, members.astype(np.int32).reshape(len(tree_indices), -1), timeline, data.level_counts)


def _convert_bitsets(
    r_words: np.ndarray, r_word_counts: np.ndarray, level_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bitset offsets and words. R's bitsets may be a word shorter, having no bit for unseen levels."""
    word_counts = np.where(r_word_counts > 0, count_bitset_words(level_counts), 0)
    offsets = word_counts.cumsum() - word_counts
    words = np.zeros(word_counts.sum(), np.uint32)
    words[
        np.repeat(offsets - (r_word_counts.cumsum() - r_word_counts), r_word_counts)
        + np.arange(r_word_counts.sum())
    ] = r_words
    return np.where(r_word_counts > 0, offsets, NO_LEVEL_SET).astype(np.int32), words


@kernel
def _link_nodes(feature: np.ndarray, member_count: np.ndarray) -> np.ndarray:
    """Return each node's right child offset, and sum the leaves' `member_count` into the internal nodes."""
    right_child_offset = np.zeros(len(feature), np.int32)
    subtree_size = np.ones(len(feature), np.int32)
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] != LEAF:
            right_child_offset[node] = 1 + subtree_size[node + 1]
            subtree_size[node] = right_child_offset[node] + subtree_size[node + right_child_offset[node]]
            member_count[node] = member_count[node + 1] + member_count[node + right_child_offset[node]]
    return right_child_offset
