"""Predictions of smaller forests, obtained by pruning one large forest.

`nodesize` and `nodedepth` only determine where growth stops, and trees are independent. So the first k trees,
pruned, have the distribution of a forest grown with those settings, although the random draws differ.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.pointers import Pointer, get_pointer, offset_pointer
from harness.compiled.vectors import LANE_COUNT, broadcast_scalar, load_vector, store_vector
from harness.exceptions import InputError
from harness.forest.nodes import LEAF, Nodes, compute_node_depths, partition_by_split
from harness.forest.timeline import CurveSteps, compute_node_jumps
from harness.forest.trees import Trees
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind, SurvivalPrediction

MAX_SUM_COUNT = 500_000_000


class PruningGrid:
    """The distinct prunings of one forest over a grid of `nodesizes` and `depths`.

    Attributes
    ----------
    index : ndarray of shape (len(nodesizes), len(depths))
        The index of each pair's pruning in the predictions. Equivalent pairs share one.
    """

    def __init__(self, trees: Trees, nodesizes: Sequence[int], depths: Sequence[int | None]) -> None:
        self.trees = trees
        # All nodesizes that make the root a leaf are equivalent, as are all depths that no tree reaches.
        max_nodesize = trees.members.shape[1] // 2 + 1
        max_depth = int(compute_node_depths(trees.nodes.feature, trees.nodes.right_child_offset).max())
        depth_limits = [max_depth if depth is None else min(depth, max_depth) for depth in depths]
        self.nodesizes, nodesize_index = np.unique(np.minimum(nodesizes, max_nodesize), return_inverse=True)
        self.depths, depth_index = np.unique(depth_limits, return_inverse=True)
        self.index = nodesize_index[:, None] * len(self.depths) + depth_index  # (n_nodesizes, n_depths)

    def iter_predictions(
        self,
        data: SurvivalDataset,
        test_features: np.ndarray | None,
        times: np.ndarray,
        curve: CurveKind,
        ntrees: Sequence[int],
    ) -> Iterator[list[SurvivalPrediction]]:
        """Predict under every pruning, for each tree count.

        Parameters
        ----------
        data : SurvivalDataset
            The data that the forest was grown on.
        test_features : ndarray of shape (n_samples, n_features) or None
            The rows to predict. None predicts the rows of `data` out of bag.
        times : ndarray of shape (n_times,)
            Ascending prediction times.
        curve : CurveKind
            The function that is averaged over trees.
        ntrees : sequence of int
            Ascending tree counts.

        Yields
        ------
        list of SurvivalPrediction
            One for each pruning.

        Raises
        ------
        InputError
            If the grid needs more than `MAX_SUM_COUNT` accumulators.
        """
        steps = self.trees.timeline.build_steps(times, curve)
        for tree_counts, sums in self._iter_sums(
            data, test_features, ntrees, steps.cause_count * steps.output_count, steps, np.empty((0, 0))
        ):
            yield [_build_prediction(times, pruned_sums, steps, tree_counts) for pruned_sums in sums]

    def iter_leaf_means(
        self, data: SurvivalDataset, test_features: np.ndarray, values: np.ndarray, ntrees: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """For each of the ascending `ntrees`, yield the mean over trees of the leaf means of `values`.

        `values` has shape (n_positions, n_values), and each result (n_prunings, n_samples, n_values).
        """
        empty_steps = self.trees.timeline.build_steps(np.empty(0), CurveKind.HAZARD)
        for tree_counts, sums in self._iter_sums(
            data, test_features, ntrees, values.shape[1], empty_steps, values
        ):
            yield sums[:, :, : values.shape[1]] / tree_counts[:, None]

    def _iter_sums(
        self,
        data: SurvivalDataset,
        test_features: np.ndarray | None,
        ntrees: Sequence[int],
        sum_count: int,
        steps: CurveSteps,
        values: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each of `ntrees`, yield each test row's tree count (NaN for 0) and its sums under every pruning."""
        positions = np.empty(0, np.int32)
        if test_features is None:
            positions, test_features = data.ranked.position, data.features
        padded_sum_count = math.ceil(sum_count / LANE_COUNT) * LANE_COUNT
        shape = len(self.nodesizes) * len(self.depths), len(test_features), padded_sum_count
        if np.prod(shape) > MAX_SUM_COUNT:
            raise InputError(
                f"{shape[0]} pairs of nodesize and nodedepth are too many for {len(test_features):,} test rows: "
                f"they need {np.prod(shape):,} sums, and the limit is {MAX_SUM_COUNT:,}."
            )
        context = _PruningContext(
            nodes=self.trees.nodes,
            nodesizes=self.nodesizes,
            depths=self.depths,
            nodesize_count=len(self.nodesizes),
            depth_count=len(self.depths),
            train_row_count=len(data),
            test_row_count=len(test_features),
            sum_count=sum_count,
            padded_sum_count=padded_sum_count,
            ranks=data.ranked.ranks,
            levels=data.ranked.levels,
            test_columns=np.ascontiguousarray(self.trees.validate_features(test_features).T),
            outputs_means=bool(values.size),
            values=values,
            out_of_bag=bool(len(positions)),
            positions=positions,
            tree_counts=np.zeros(len(test_features)),
            sums=np.zeros(shape),
        )
        node = added_tree_count = 0
        for ntree in ntrees:
            node = _add_trees(context, steps, np.sort(self.trees.members[added_tree_count:ntree]), node)
            added_tree_count = ntree
            yield np.where(context.tree_counts > 0, context.tree_counts, np.nan), context.sums


def _build_prediction(
    times: np.ndarray, sums: np.ndarray, steps: CurveSteps, tree_counts: np.ndarray
) -> SurvivalPrediction:
    means = np.ascontiguousarray(sums[:, : steps.cause_count * steps.output_count].T)
    jumps = means.reshape(steps.cause_count, steps.output_count, -1)[:, :-2]
    np.cumsum(jumps, axis=1, out=jumps)
    return steps.build_prediction(times, means / tree_counts)


class _PruningContext(NamedTuple):
    nodes: Nodes
    nodesizes: np.ndarray  # ascending
    depths: np.ndarray  # ascending
    nodesize_count: int
    depth_count: int
    train_row_count: int
    test_row_count: int
    sum_count: int  # the sums for one test row
    padded_sum_count: int  # `sum_count` rounded up to a multiple of the lane count
    ranks: np.ndarray
    levels: np.ndarray
    test_columns: np.ndarray
    outputs_means: bool  # whether a leaf outputs the mean of its members' `values` instead of its curve
    values: np.ndarray  # (n_positions, sum_count)
    out_of_bag: bool
    positions: np.ndarray  # of the test rows if `out_of_bag`, otherwise empty
    tree_counts: np.ndarray  # by test row
    sums: np.ndarray  # (nodesize_count * depth_count, test_row_count, padded_sum_count)


class _Buffers(NamedTuple):
    test_rows: np.ndarray
    last_in_bag_tree: np.ndarray  # by position: the last tree whose sample contains it, counted from 1
    partition_buffer: np.ndarray
    values: np.ndarray
    jump_indices: np.ndarray
    jump_heights: np.ndarray
    curve: np.ndarray


class _NodeFrame(NamedTuple):
    """A node that exists under the first `nodesize_count` nodesizes, and the depths from `first_depth` on."""

    first_member: int
    member_count: int
    first_test_row: int
    test_count: int
    depth: int
    nodesize_count: int
    first_depth: int


@kernel
def _add_trees(context: _PruningContext, steps: CurveSteps, samples: np.ndarray, node: int) -> int:
    """Add the trees that start at `node`, one for each sample; return the node after them."""
    buffers = _Buffers(
        np.empty(context.test_row_count, np.int32),
        np.zeros(context.train_row_count, np.int32),
        np.empty(max(samples.shape[1], context.test_row_count) + LANE_COUNT, np.int32),
        np.empty(context.train_row_count),
        np.empty(steps.cause_count + samples.shape[1], np.int64),
        np.empty(steps.cause_count + samples.shape[1]),
        np.empty(context.padded_sum_count),
    )
    return _traverse_trees(context, steps, samples, node, buffers)


@inline_kernel
def _traverse_trees(
    context_arrays: _PruningContext,
    step_arrays: CurveSteps,
    samples: np.ndarray,
    node: int,
    buffer_arrays: _Buffers,
) -> int:
    context, steps, buffers = (
        get_pointer(context_arrays),
        get_pointer(step_arrays),
        get_pointer(buffer_arrays),
    )
    for tree in range(len(samples)):
        sample = offset_pointer(get_pointer(samples), tree * samples.shape[1])
        test_count = _select_test_rows(context, sample, samples.shape[1], tree + 1, buffers)
        stack = [_NodeFrame(0, samples.shape[1], 0, test_count, 0, context.nodesize_count, 0)]
        while stack:
            frame = stack.pop()
            members, test_rows = (
                offset_pointer(sample, frame.first_member),
                offset_pointer(buffers.test_rows, frame.first_test_row),
            )
            nodesize_count, first_depth = _find_splitting_limits(context, node, frame)
            if frame.test_count and (
                nodesize_count < frame.nodesize_count or first_depth > frame.first_depth
            ):
                _fill_curve(context, steps, members, frame.member_count, buffers)
                _add_leaf_curve(context, frame, nodesize_count, first_depth, test_rows, buffers.curve)
            if context.nodes.feature[node] != LEAF:
                left_member_count, left_test_count = (
                    _partition_node(context, node, frame, members, test_rows, buffers)
                    if frame.test_count
                    else (0, 0)
                )
                child_limits = frame.depth + 1, nodesize_count, first_depth
                first_member, first_test_row = frame.first_member, frame.first_test_row
                right_ranges = (
                    first_member + left_member_count,
                    frame.member_count - left_member_count,
                    first_test_row + left_test_count,
                    frame.test_count - left_test_count,
                )
                stack.append(_NodeFrame(*(right_ranges + child_limits)))
                stack.append(
                    _NodeFrame(
                        first_member, left_member_count, first_test_row, left_test_count, *child_limits
                    )
                )
            node += 1
    return node


@inline_kernel
def _select_test_rows(
    context: _PruningContext, sample: Pointer, member_count: int, tree_number: int, buffers: _Buffers
) -> int:
    """List the test rows that the tree predicts in `buffers.test_rows`, and return their count."""
    for i in range(member_count if context.out_of_bag else 0):
        buffers.last_in_bag_tree[sample[i]] = tree_number
    count = 0
    for row in range(context.test_row_count):
        is_selected = (
            not context.out_of_bag or buffers.last_in_bag_tree[context.positions[row]] != tree_number
        )
        buffers.test_rows[count] = row
        context.tree_counts[row] += is_selected
        count += is_selected
    return count


@inline_kernel
def _find_splitting_limits(context: _PruningContext, node: int, frame: _NodeFrame) -> tuple[int, int]:
    """Return the `nodesize_count` and `first_depth` under which the node is split."""
    nodesize_count = 0 if context.nodes.feature[node] == LEAF else frame.nodesize_count
    first_depth = frame.first_depth
    while nodesize_count and frame.member_count < 2 * context.nodesizes[nodesize_count - 1]:
        nodesize_count -= 1
    while first_depth < context.depth_count and frame.depth >= context.depths[first_depth]:
        first_depth += 1
    return nodesize_count, first_depth


@inline_kernel
def _partition_node(
    context: _PruningContext,
    node: int,
    frame: _NodeFrame,
    members: Pointer,
    test_rows: Pointer,
    buffers: _Buffers,
) -> tuple[int, int]:
    """Partition the node's members and test rows, and return how many of each go left."""
    start = context.nodes.feature[node] * context.train_row_count
    for i in range(frame.member_count):
        buffers.values[members[i]] = context.levels[start + context.ranks[start + members[i]]]
    test_values = offset_pointer(context.test_columns, context.nodes.feature[node] * context.test_row_count)
    left_member_count = partition_by_split(
        context.nodes, node, members, frame.member_count, buffers.values, buffers.partition_buffer
    )
    return left_member_count, partition_by_split(
        context.nodes, node, test_rows, frame.test_count, test_values, buffers.partition_buffer
    )


@inline_kernel
def _fill_curve(
    context: _PruningContext, steps: CurveSteps, members: Pointer, member_count: int, buffers: _Buffers
) -> None:
    for first in range(0, context.padded_sum_count, LANE_COUNT):
        store_vector(offset_pointer(buffers.curve, first), broadcast_scalar(0.0))
    if context.outputs_means:
        for i in range(member_count):
            for k in range(context.sum_count):
                buffers.curve[k] += context.values[members[i] * context.sum_count + k]
        for k in range(context.sum_count):
            buffers.curve[k] /= member_count
        return
    for j in range(
        compute_node_jumps(members, member_count, steps, buffers.jump_indices, buffers.jump_heights)
    ):
        buffers.curve[buffers.jump_indices[j]] += buffers.jump_heights[j]


@inline_kernel
def _add_leaf_curve(
    context: _PruningContext,
    frame: _NodeFrame,
    nodesize_count: int,
    first_depth: int,
    test_rows: Pointer,
    curve: Pointer,
) -> None:
    """Add `curve` to the sums of `test_rows`, under each pruning in which the node is a leaf."""
    for depth_index in range(frame.first_depth, context.depth_count):
        for nodesize_index in range(
            nodesize_count if depth_index >= first_depth else 0, frame.nodesize_count
        ):
            first_row = (nodesize_index * context.depth_count + depth_index) * context.test_row_count
            for first in range(0, context.padded_sum_count, LANE_COUNT):
                vector = load_vector(offset_pointer(curve, first), LANE_COUNT)
                for k in range(frame.test_count):
                    sums = offset_pointer(
                        context.sums, (first_row + test_rows[k]) * context.padded_sum_count + first
                    )
                    store_vector(sums, load_vector(sums, LANE_COUNT) + vector)
