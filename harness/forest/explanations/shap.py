"""Exact path-dependent TreeSHAP: at a split on an absent feature, the children are weighted by their sizes.

A Shapley value is the integral over t from 0 to 1 of a feature's expected marginal contribution when each other
feature is present with probability t (Owen, 1972). For a tree the integrand is a polynomial of degree less than the
depth, which Gauss-Legendre quadrature integrates exactly.
"""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.pointers import Pointer, get_pointer, offset_pointer
from harness.compiled.vectors import (
    LANE_COUNT,
    Vector,
    broadcast_scalar,
    load_vector,
    multiply_add,
    store_vector,
)
from harness.forest.nodes import Nodes, compute_node_depths, is_routed_left
from harness.forest.trees import Trees
from harness.utils.parallel import map_in_threads

BATCH_SIZE = 4 * LANE_COUNT  # rows explained in one traversal of the forest


class _Inputs(NamedTuple):
    """Read-only, and shared by all threads."""

    nodes: Nodes
    node_depths: np.ndarray
    leaf_values: np.ndarray  # per node; 0 at a split
    node_count: int
    quadrature_points: np.ndarray  # on [0, 1]
    quadrature_weights: np.ndarray
    point_count: int


class _Path(NamedTuple):
    """The edges from the root to the current node, indexed by depth, for one batch of rows.

    Depth 0 has no edge, and holds the values for a feature that has not been split on. The zero and one fractions
    are TreeSHAP's, over all edges so far that split on this edge's feature.
    """

    node: np.ndarray
    previous_depth: np.ndarray  # of the previous edge on the same feature, or 0
    zero_fraction: np.ndarray  # the fraction of training rows that follow those edges
    one_fraction: np.ndarray  # (depth, BATCH_SIZE): 1 if the explained row follows them, and otherwise 0
    probability: np.ndarray  # (depth, n_points, BATCH_SIZE): of reaching the node
    subtree_sum: np.ndarray  # (depth, n_points, BATCH_SIZE): the sum of value * probability over leaves below
    features: np.ndarray  # (n_features, BATCH_SIZE)
    attributions: np.ndarray  # (n_features, BATCH_SIZE): the result


def compute_expected_value(trees: Trees, leaf_values: np.ndarray) -> float:
    """Compute the base value of the SHAP values: the prediction with every feature absent.

    Parameters
    ----------
    trees : Trees
    leaf_values : ndarray, shape (n_nodes,)
        Each leaf's prediction, and 0 at every split.

    Returns
    -------
    float
        The mean of `leaf_values`, weighted by the number of in-bag rows.
    """
    return float(leaf_values @ trees.nodes.member_count / trees.members.size)


def compute_shap_values(
    trees: Trees, leaf_values: np.ndarray, features: np.ndarray, threads: int = 1
) -> np.ndarray:
    """Compute the SHAP values of the mean over trees of `leaf_values`.

    Parameters
    ----------
    trees : Trees
    leaf_values : ndarray, shape (n_nodes,)
        Each leaf's prediction, and 0 at every split.
    features : ndarray, shape (n_rows, n_features)
        The encoded rows to explain.
    threads : int, default 1
        Maximum number of threads.

    Returns
    -------
    ndarray, shape (n_rows, n_features)
        Each row sums to its prediction minus the base value.
    """
    nodes, features = trees.nodes, trees.validate_features(features)
    node_depths = compute_node_depths(nodes.feature, nodes.right_child_offset)
    path_length, (row_count, feature_count) = int(node_depths.max()) + 1, features.shape
    points, weights = np.polynomial.legendre.leggauss(max(1, (min(path_length - 1, feature_count) + 1) // 2))
    inputs = _Inputs(
        nodes,
        node_depths,
        np.ascontiguousarray(leaf_values),
        len(node_depths),
        (points + 1) / 2,
        weights / 2,
        len(points),
    )

    def explain_batch(start: int) -> np.ndarray:
        batch, padded_batch = features[start : start + BATCH_SIZE], np.zeros((feature_count, BATCH_SIZE))
        padded_batch[:, : len(batch)] = batch.T
        node, previous_depth = np.zeros((2, path_length), np.int64)
        probability, subtree_sum = np.ones((2, path_length, len(points), BATCH_SIZE))
        path = _Path(
            node,
            previous_depth,
            np.ones(path_length),
            np.ones((path_length, BATCH_SIZE)),
            probability,
            subtree_sum,
            padded_batch,
            np.zeros_like(padded_batch),
        )
        _accumulate_attributions(inputs, path)
        return path.attributions.T[: len(batch)]

    return np.concatenate(
        map_in_threads(explain_batch, range(0, max(row_count, 1), BATCH_SIZE), threads)
    ) / len(trees.members)


@kernel
def _accumulate_attributions(input_arrays: _Inputs, path_arrays: _Path) -> None:
    """Traverse all trees in preorder, summing their SHAP values in `attributions`."""
    inputs, path, current_depth = get_pointer(input_arrays), get_pointer(path_arrays), 0
    for node in range(inputs.node_count + 1):
        depth = inputs.node_depths[node] if node < inputs.node_count else 0
        for finished_depth in range(current_depth, max(depth, 1) - 1, -1):
            _pop_edge(inputs, path, finished_depth)
        path.node[depth] = node
        if depth:
            _push_edge(inputs, path, depth)
        current_depth = depth


@inline_kernel
def _push_edge(inputs: _Inputs, path: _Path, depth: int) -> None:
    """Extend `path` with the edge into ``path.node[depth]``."""
    nodes, node, parent = inputs.nodes, path.node[depth], path.node[depth - 1]
    feature, previous_depth = nodes.feature[parent], depth - 1
    while previous_depth and nodes.feature[path.node[previous_depth - 1]] != feature:
        previous_depth -= 1
    path.previous_depth[depth], path.zero_fraction[depth] = (
        previous_depth,
        path.zero_fraction[previous_depth] * nodes.member_count[node] / nodes.member_count[parent],
    )
    values, is_left = offset_pointer(path.features, feature * BATCH_SIZE), node == parent + 1
    for row in range(BATCH_SIZE):
        follows_edge = is_routed_left(nodes, parent, values[row]) == is_left
        path.one_fraction[depth * BATCH_SIZE + row] = (
            path.one_fraction[previous_depth * BATCH_SIZE + row] * follows_edge
        )
    for point in range(inputs.point_count):
        # The feature contributes the factor t * one_fraction + (1 - t) * zero_fraction to the probability.
        t = inputs.quadrature_points[point]
        old_term, new_term = path.zero_fraction[previous_depth] * (1 - t), path.zero_fraction[depth] * (1 - t)
        ratios = new_term / old_term, new_term / (old_term + t), (new_term + t) / (old_term + t)
        offset, parent_offset = (
            _compute_offset(inputs, depth, point),
            _compute_offset(inputs, depth - 1, point),
        )
        for start in range(0, BATCH_SIZE, LANE_COUNT):
            probability = load_vector(
                offset_pointer(path.probability, parent_offset + start), LANE_COUNT
            ) * _select_case(path, depth, start, ratios)
            store_vector(offset_pointer(path.probability, offset + start), probability)
            store_vector(
                offset_pointer(path.subtree_sum, offset + start), probability * inputs.leaf_values[node]
            )


@inline_kernel
def _pop_edge(inputs: _Inputs, path: _Path, depth: int) -> None:
    """Attribute to the edge's feature the change that this edge makes to its contribution from the leaves below."""
    attributions = offset_pointer(path.attributions, inputs.nodes.feature[path.node[depth - 1]] * BATCH_SIZE)
    old_fraction, new_fraction = path.zero_fraction[path.previous_depth[depth]], path.zero_fraction[depth]
    for point in range(inputs.point_count):
        t, weight = inputs.quadrature_points[point], inputs.quadrature_weights[point]
        old_coefficient = weight * (1 - old_fraction) / (old_fraction * (1 - t) + t)
        changes = (
            0.0,
            -weight / (1 - t) - old_coefficient,
            weight * (1 - new_fraction) / (new_fraction * (1 - t) + t) - old_coefficient,
        )
        offset, parent_offset = (
            _compute_offset(inputs, depth, point),
            _compute_offset(inputs, depth - 1, point),
        )
        for start in range(0, BATCH_SIZE, LANE_COUNT):
            subtree_sum = load_vector(offset_pointer(path.subtree_sum, offset + start), LANE_COUNT)
            _add_in_place(offset_pointer(path.subtree_sum, parent_offset + start), subtree_sum)
            _add_in_place(
                offset_pointer(attributions, start), subtree_sum * _select_case(path, depth, start, changes)
            )


@inline_kernel
def _compute_offset(inputs: _Inputs, depth: int, point: int) -> int:
    return (depth * inputs.point_count + point) * BATCH_SIZE


@inline_kernel
def _select_case(path: _Path, depth: int, start: int, cases: tuple[float, float, float]) -> Vector:
    """Select one of `cases` for each of the 16 rows from `start`.

    Case 0 is for a row that diverged at an earlier edge on this feature, 1 for one that diverges at this edge, and
    2 for one that follows them all.
    """
    old_one_fraction = load_vector(
        offset_pointer(path.one_fraction, path.previous_depth[depth] * BATCH_SIZE + start), LANE_COUNT
    )
    new_one_fraction = load_vector(offset_pointer(path.one_fraction, depth * BATCH_SIZE + start), LANE_COUNT)
    diverged_case = multiply_add(
        old_one_fraction, broadcast_scalar(cases[1] - cases[0]), broadcast_scalar(cases[0])
    )
    return multiply_add(new_one_fraction, broadcast_scalar(cases[2] - cases[1]), diverged_case)


@inline_kernel
def _add_in_place(target: Pointer, addend: Vector) -> None:
    store_vector(target, load_vector(target, LANE_COUNT) + addend)
