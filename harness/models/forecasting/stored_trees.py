"""Regression trees as plain arrays, so that a saved model needs neither pickle nor the library that grew them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from harness.compiled.kernels import kernel
from harness.utils.stored_arrays import Arrays, get_validated_array, make_corrupt_model_error

LEAF = -1  # the `feature` of a node that has no children


class StoredTrees(NamedTuple):
    """The nodes of several trees. Build it with `from_nodes`, which sets the dtypes.

    A sample goes left if its feature is <= the threshold, and otherwise right, as NaN does.

    Attributes
    ----------
    roots : ndarray of int, of shape (n_trees,)
        Node indices.
    feature : ndarray of int, of shape (n_nodes,)
        The feature that a node splits on, or `LEAF`.
    threshold : ndarray of shape (n_nodes,)
    left, right : ndarray of int, of shape (n_nodes,)
        The children's indices, which exceed their parent's. They are ignored at a leaf.
    value : ndarray of shape (n_nodes,)
        The prediction for the samples that reach a node. Only `compute_contributions` reads it above the leaves.
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray

    @staticmethod
    def from_nodes(*fields: Any) -> StoredTrees:
        """Build from array-likes in the order of the attributes."""
        dtypes = np.int32, np.int32, np.float64, np.int32, np.int32, np.float32
        return StoredTrees._make(np.array(field, dtype) for field, dtype in zip(fields, dtypes, strict=True))

    @staticmethod
    def from_sklearn(estimators: Sequence[Any]) -> StoredTrees:
        """Convert fitted scikit-learn regression trees, such as a forest's `estimators_`."""
        trees = [estimator.tree_ for estimator in estimators]
        node_counts = [tree.node_count for tree in trees]
        roots = np.cumsum(node_counts) - node_counts
        feature, threshold, left, right = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("feature", "threshold", "children_left", "children_right")
        )
        offsets, value = (
            np.repeat(roots, node_counts),
            np.concatenate([tree.value[:, 0, 0] for tree in trees]),
        )
        return StoredTrees.from_nodes(
            roots, np.where(left < 0, LEAF, feature), threshold, left + offsets, right + offsets, value
        )

    def find_leaves(self, features: np.ndarray) -> np.ndarray:
        """Return node indices of shape (n_samples, n_trees), for `features` of shape (n_samples, n_features)."""
        leaves = np.empty((len(self.roots), len(features)), np.int32)
        _fill_leaves(*self[:5], np.ascontiguousarray(features, np.float32), leaves)
        return leaves.T

    def sum_leaf_values(self, features: np.ndarray) -> np.ndarray:
        """Return the sum of the trees' predictions, of shape (n_samples,)."""
        total = np.zeros(len(features))
        for start in range(0, len(features), 1024):  # so that the samples stay in the cache for all trees
            batch = slice(start, start + 1024)
            total[batch] = self.value[self.find_leaves(features[batch]).T].sum(axis=0, dtype=np.float64)
        return total

    def compute_contributions(self, features: np.ndarray) -> np.ndarray:
        """Return how much the splits on each feature change `sum_leaf_values` from the sum of the roots' values.

        These are Saabas's path attributions. The shape is that of `features`.
        """
        contributions = np.zeros(features.shape, np.float32)
        _add_contributions(*self, np.ascontiguousarray(features, np.float32), contributions)
        return contributions

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields under their names, which are stored keys."""
        return self._asdict()

    @staticmethod
    def from_arrays(arrays: Arrays, feature_count: int) -> StoredTrees:
        """Rebuild what `to_arrays` returned. Raises ValueError unless every path ends at a leaf."""
        node_count = len(get_validated_array(arrays, "feature", None))
        trees = StoredTrees.from_nodes(
            get_validated_array(arrays, "roots", None),
            *(get_validated_array(arrays, name, node_count) for name in StoredTrees._fields[1:]),
        )
        if not len(trees.roots) or ((trees.roots < 0) | (trees.roots >= node_count)).any():
            raise make_corrupt_model_error("roots", f"must be indices below node_count={node_count}")
        if ((trees.feature < LEAF) | (trees.feature >= feature_count)).any():
            raise make_corrupt_model_error("feature", f"must be indices below feature_count={feature_count}")
        parents = np.flatnonzero(trees.feature != LEAF)
        for name, children in (("left", trees.left[parents]), ("right", trees.right[parents])):
            if ((children <= parents) | (children >= node_count)).any():
                raise make_corrupt_model_error(name, "must be indices of later nodes")
        return trees


@kernel
def _fill_leaves(
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    features: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Write `leaves`, of shape (n_trees, n_samples)."""
    for tree in range(len(roots)):
        for sample in range(len(features)):
            node = roots[tree]
            while feature[node] != LEAF:
                node = left[node] if features[sample, feature[node]] <= threshold[node] else right[node]
            leaves[tree, sample] = node


@kernel
def _add_contributions(
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    value: np.ndarray,
    features: np.ndarray,
    contributions: np.ndarray,
) -> None:
    """Add the change of `value` at each split of each sample's paths to that split's feature."""
    for root in roots:
        for sample in range(len(features)):
            node = root
            while feature[node] != LEAF:
                child = left[node] if features[sample, feature[node]] <= threshold[node] else right[node]
                contributions[sample, feature[node]] += value[child] - value[node]
                node = child
