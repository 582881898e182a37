"""Predicting from the leaves' means of training values, which are computed once for any number of batches."""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import kernel
from harness.compiled.pointers import get_pointer, offset_pointer
from harness.forest.nodes import LEAF, Nodes, find_leaf
from harness.forest.trees import Trees


class LeafMeans(NamedTuple):
    """Each leaf's mean of some values of its training rows.

    Attributes
    ----------
    trees : Trees
    root_offsets : ndarray of int, of shape (n_trees + 1,)
    leaf_indices : ndarray of int32, of shape (n_nodes,)
        Each leaf's row of `means`.
    means : ndarray of shape (n_leaves, n_values)
    """

    trees: Trees
    root_offsets: np.ndarray
    leaf_indices: np.ndarray
    means: np.ndarray

    @staticmethod
    def from_values(trees: Trees, values: np.ndarray) -> LeafMeans:
        """Average `values`, of shape (n_positions, n_values) and indexed by training position, in each leaf."""
        is_leaf = trees.nodes.feature == LEAF
        means = _average_leaves(
            trees.members.ravel(), trees.nodes.member_count[is_leaf], np.ascontiguousarray(values)
        )
        return LeafMeans(trees, trees.nodes.root_offsets, is_leaf.cumsum(dtype=np.int32) - 1, means)

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the mean over trees of each row's leaf means, of shape (n_samples, n_values)."""
        features = np.ascontiguousarray(self.trees.validate_features(features))
        return _average_trees(self.trees.nodes, self.root_offsets, self.leaf_indices, self.means, features)


@kernel
def _average_leaves(members: np.ndarray, member_counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    means, first_member = np.zeros((len(member_counts), values.shape[1])), 0
    for leaf, member_count in enumerate(member_counts):
        for position in members[first_member : first_member + member_count]:
            for k in range(values.shape[1]):
                means[leaf, k] += values[position, k]
        for k in range(values.shape[1]):
            means[leaf, k] /= member_count
        first_member += member_count
    return means


@kernel
def _average_trees(
    nodes: Nodes, root_offsets: np.ndarray, leaf_indices: np.ndarray, means: np.ndarray, features: np.ndarray
) -> np.ndarray:
    sums = np.zeros((len(features), means.shape[1]))
    for root in root_offsets[:-1]:
        for row in range(len(features)):
            values = offset_pointer(get_pointer(features), row * features.shape[1])
            leaf = leaf_indices[find_leaf(get_pointer(nodes), root, values)]
            for k in range(means.shape[1]):
                sums[row, k] += means[leaf, k]
    return sums / (len(root_offsets) - 1)
