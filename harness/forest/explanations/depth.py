"""Minimal depth (Ishwaran et al., 2010): the depth of the shallowest split on a feature."""

import numpy as np

from harness.forest.nodes import LEAF, compute_node_depths
from harness.forest.trees import Trees


def _list_splits(trees: Trees) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the tree index, depth and feature of each split, and each tree's maximum depth."""
    nodes, roots = trees.nodes, trees.nodes.root_offsets
    node_depths, is_split = (
        compute_node_depths(nodes.feature, nodes.right_child_offset),
        nodes.feature != LEAF,
    )
    tree_indices = np.repeat(np.arange(len(roots) - 1), np.diff(roots))
    return (
        tree_indices[is_split],
        node_depths[is_split],
        nodes.feature[is_split],
        np.maximum.reduceat(node_depths, roots[:-1]),
    )


def compute_minimal_depth(trees: Trees) -> np.ndarray:
    """Compute each feature's mean minimal depth, R's ``max.subtree(forest)$order[, 1]``.

    The root has depth 0. In a tree that never splits on a feature, that feature has the tree's maximum depth.

    Parameters
    ----------
    trees : Trees

    Returns
    -------
    ndarray, shape (n_features,)
        The mean over the trees that have a split, or NaN if none has. Lower means more important.
    """
    tree_indices, split_depths, split_features, tree_depths = _list_splits(trees)
    if not tree_depths.any():
        return np.full(len(trees.level_counts), np.nan)
    min_depths = np.repeat(tree_depths[:, None], len(trees.level_counts), axis=1)
    np.minimum.at(min_depths, (tree_indices, split_features), split_depths)
    return min_depths[tree_depths > 0].mean(axis=0)


def compute_depth_threshold(trees: Trees) -> float:
    """Compute R's ``max.subtree(forest)$threshold``: the expected minimal depth of an uninformative feature.

    With p features and l(d) splits at depth d, that is the sum over d of ``(1 - 1 / p)^(l(0) + ... + l(d))``. Let A
    be the mean of that sum over the trees, and B the sum for a tree with the mean l(d) and the mean depth.

    Parameters
    ----------
    trees : Trees

    Returns
    -------
    float
        A - 0.5 if that exceeds B, and otherwise A.
    """
    tree_indices, split_depths, _, tree_depths = _list_splits(trees)
    split_counts = np.zeros((len(tree_depths), tree_depths.max() + 1))
    np.add.at(split_counts, (tree_indices, split_depths), 1)
    split_counts[:, 0] = 1
    miss_probability, depth_range = 1 - 1 / len(trees.level_counts), np.arange(split_counts.shape[1])
    mean_over_trees = (
        (
            miss_probability ** split_counts.cumsum(axis=1)
            * (depth_range < np.maximum(tree_depths, 1)[:, None])
        )
        .sum(axis=1)
        .mean()
    )
    mean_split_counts = split_counts.sum(axis=0) / (tree_depths[:, None] >= depth_range).sum(axis=0)
    mean_tree_value = (miss_probability ** mean_split_counts.cumsum())[
        : max(1, int(tree_depths.mean()))
    ].sum()
    return float(mean_over_trees - 0.5 if mean_over_trees - 0.5 > mean_tree_value else mean_over_trees)
