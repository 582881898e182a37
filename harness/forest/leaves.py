"""Leaf membership and per-leaf statistics."""

from collections.abc import Iterator

import numpy as np

from harness.compiled.kernels import kernel
from harness.compiled.pointers import get_pointer, offset_pointer
from harness.forest.nodes import LEAF, NO_LEVEL_SET, Nodes, find_leaf
from harness.forest.timeline import CurveSteps, Timeline, compute_node_jumps
from harness.forest.trees import Trees
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind


def build_single_leaf_tree(data: SurvivalDataset) -> Trees:
    """Build one unsplit tree of all rows, whose curve is their Kaplan-Meier or Aalen-Johansen estimate."""
    feature, bitset_offset, right_child_offset, member_count = np.array(
        [[LEAF], [NO_LEVEL_SET], [0], [len(data)]], np.int32
    )
    nodes = Nodes(
        feature, np.zeros(1), bitset_offset, right_child_offset, member_count, np.empty(0, np.uint32)
    )
    all_indices = np.arange(len(data), dtype=np.int32)
    return Trees(nodes, all_indices[None], Timeline.from_data(data, all_indices), data.level_counts)


def find_leaves(trees: Trees, features: np.ndarray) -> np.ndarray:
    """Return the node index of each row's leaf in each tree, of shape (n_samples, n_trees)."""
    return _find_leaves(
        trees.nodes, trees.nodes.root_offsets, np.ascontiguousarray(trees.validate_features(features))
    )


def compute_leaf_membership(trees: Trees, features: np.ndarray) -> np.ndarray:
    """Return each row's leaf number in each tree, of shape (n_samples, n_trees): R's `$membership`."""
    return _number_leaves(trees.nodes, trees.nodes.root_offsets)[find_leaves(trees, features)]


def mark_in_bag_rows(samples: np.ndarray, data: SurvivalDataset) -> np.ndarray:
    """Return whether each row of `data` is in each of `samples`, of shape (n_samples, n_trees).

    `samples` has rows of `Trees.members`.
    """
    is_in_bag = np.zeros((len(data), len(samples)), bool)
    np.put_along_axis(is_in_bag, samples.T, True, axis=0)
    return is_in_bag[data.ranked.position]


def iterate_out_of_bag_leaves(trees: Trees, data: SurvivalDataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each tree's out-of-bag rows and their leaves' node indices, from the last tree to the first."""
    root_offsets, features = trees.nodes.root_offsets, trees.validate_features(data.features)
    for tree in reversed(range(len(trees.members))):
        rows = np.flatnonzero(~mark_in_bag_rows(trees.members[tree : tree + 1], data))
        yield (
            rows,
            _find_leaves(trees.nodes, root_offsets[tree : tree + 2], features.take(rows, axis=0))[:, 0],
        )


def compute_leaf_risks(trees: Trees) -> np.ndarray:
    """Return each leaf's mortality, of shape (n_nodes, n_causes), with 0 for internal nodes."""
    return _compute_leaf_risks(
        trees.nodes, trees.members, trees.timeline.build_steps(np.empty(0), CurveKind.HAZARD)
    )


def compute_leaf_means(trees: Trees, values: np.ndarray) -> np.ndarray:
    """Return each leaf's mean of `values`, of shape (n_nodes,), with 0 for internal nodes.

    `values` is indexed by training position.
    """
    is_leaf = trees.nodes.feature == LEAF
    sizes = trees.nodes.member_count[is_leaf]
    means = np.zeros(len(is_leaf))
    means[is_leaf] = np.add.reduceat(values[trees.members.ravel()], sizes.cumsum() - sizes) / sizes
    return means


@kernel
def _find_leaves(nodes: Nodes, root_offsets: np.ndarray, features: np.ndarray) -> np.ndarray:
    leaves = np.empty((len(features), len(root_offsets) - 1), np.int64)
    for tree in range(len(root_offsets) - 1):
        for row in range(len(features)):
            values = offset_pointer(get_pointer(features), row * features.shape[1])
            leaves[row, tree] = find_leaf(get_pointer(nodes), root_offsets[tree], values)
    return leaves


@kernel
def _number_leaves(nodes: Nodes, root_offsets: np.ndarray) -> np.ndarray:
    """Assign R's leaf numbers: the root is 1, a left child keeps the number, and a right one takes the next."""
    leaf_number = np.ones(len(nodes.feature), np.int32)
    for tree in range(len(root_offsets) - 1):
        leaf_count = 1
        for node in range(root_offsets[tree], root_offsets[tree + 1]):
            if nodes.feature[node] != LEAF:
                leaf_count += 1
                leaf_number[node + 1], leaf_number[node + nodes.right_child_offset[node]] = (
                    leaf_number[node],
                    leaf_count,
                )
    return leaf_number


@kernel
def _compute_leaf_risks(nodes: Nodes, members: np.ndarray, steps: CurveSteps) -> np.ndarray:
    risks = np.zeros((len(nodes.feature), steps.cause_count))
    first_member = 0
    jump_indices = np.empty(steps.cause_count + members.shape[1], np.int64)
    jump_heights = np.empty(len(jump_indices))
    for node in range(len(risks)):
        if nodes.feature[node] == LEAF:
            leaf_members = offset_pointer(get_pointer(members), first_member)
            compute_node_jumps(
                leaf_members, nodes.member_count[node], get_pointer(steps), jump_indices, jump_heights
            )
            for cause in range(steps.cause_count):
                risks[node, cause] = jump_heights[cause]
            first_member += nodes.member_count[node]
    return risks
