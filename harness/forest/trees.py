"""Grown trees as arrays, and prediction from them."""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.pointers import Pointer, get_pointer, offset_pointer
from harness.compiled.vectors import LANE_COUNT
from harness.exceptions import InputError
from harness.forest.nodes import LEAF, Nodes, find_subtree_end, get_frame, partition_by_split, push_frame
from harness.forest.timeline import CurveSteps, Timeline, compute_node_jumps
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind, SurvivalPrediction
from harness.utils.parallel import map_in_threads

# The minimum product of rows and trees for which another thread is faster.
MIN_TRAVERSALS_PER_THREAD = 50_000


class Trees(NamedTuple):
    """A grown forest, in the array form that all engines share."""

    nodes: Nodes
    members: np.ndarray  # (n_trees, sample_size): training positions by leaf, in descending time within each
    timeline: Timeline
    level_counts: np.ndarray  # by feature: 0 if numeric, otherwise the factor's level count

    @property
    def times(self) -> np.ndarray:
        """The event times at which the curves step: R's `time.interest`."""
        return self.timeline.time_grid

    def validate_features(self, features: np.ndarray) -> np.ndarray:
        """Return `features` as float64, validated so that the kernels cannot index out of bounds.

        Raises
        ------
        InputError
            If the feature count differs from the forest's, or a factor's value is not one of its codes.
        """
        features = np.asarray(features, np.float64)
        if features.shape[1:] != self.level_counts.shape:
            raise InputError(
                f"features must have shape (n_samples, {len(self.level_counts)}), got {features.shape}."
            )
        if self.level_counts.any():
            codes = features[:, self.level_counts > 0]
            level_counts = self.level_counts[self.level_counts > 0]
            is_valid = (codes >= 0) & (codes <= level_counts)
            if not is_valid.all():
                row, factor = np.argwhere(~is_valid)[0]
                raise InputError(
                    f"features[{row}, {np.flatnonzero(self.level_counts > 0)[factor]}] must be a factor code "
                    f"from 0 to {level_counts[factor]}, got {codes[row, factor]:g}."
                )
        return features

    def predict(
        self, features: np.ndarray, times: np.ndarray, curve: CurveKind = CurveKind.SURVIVAL, threads: int = 1
    ) -> SurvivalPrediction:
        """Average the leaves' curves over all trees.

        Parameters
        ----------
        features : ndarray of shape (n_samples, n_features)
            Encoded features.
        times : ndarray of shape (n_times,)
            Ascending prediction times. If it is empty, only the risk is computed.
        curve : CurveKind
            The function that is averaged over trees.
        threads : int
            The maximum thread count.
        """
        return self._predict(features, times, curve, np.empty(0, np.int32), threads)

    def predict_out_of_bag(
        self,
        data: SurvivalDataset,
        times: np.ndarray,
        curve: CurveKind = CurveKind.SURVIVAL,
        features: np.ndarray | None = None,
    ) -> SurvivalPrediction:
        """Predict each row from the trees whose sample excludes it, or NaN if there are none.

        Parameters
        ----------
        data : SurvivalDataset
            The data that the forest was grown on.
        times : ndarray of shape (n_times,)
            Ascending prediction times.
        curve : CurveKind
            The function that is averaged over trees.
        features : ndarray of shape (n_samples, n_features), optional
            Replaces `data.features`.
        """
        return self._predict(
            data.features if features is None else features, times, curve, data.ranked.position, 1
        )

    def _predict(
        self, features: np.ndarray, times: np.ndarray, curve: CurveKind, positions: np.ndarray, threads: int
    ) -> SurvivalPrediction:
        columns = np.ascontiguousarray(self.validate_features(features).T)
        steps = self.timeline.build_steps(times, curve)
        row_count = len(features)
        sums = np.zeros((steps.cause_count * steps.output_count, row_count))
        chunk_size = max(-(-row_count // threads), MIN_TRAVERSALS_PER_THREAD // len(self.members), 1)

        def predict_chunk(start: int) -> None:
            _predict_rows(
                self.nodes,
                self.members,
                steps,
                columns,
                positions,
                start,
                min(start + chunk_size, row_count),
                sums,
            )

        map_in_threads(predict_chunk, range(0, row_count, chunk_size), threads)
        return steps.build_prediction(times, sums)


class _Traversal(NamedTuple):
    """The buffers for routing test rows through the trees."""

    columns: np.ndarray
    total_row_count: int
    rows: np.ndarray
    partition_buffer: np.ndarray
    stack: np.ndarray
    jump_indices: np.ndarray  # the current leaf's jumps
    jump_heights: np.ndarray
    sums: np.ndarray  # (n_outputs, total_row_count)


@kernel
def _predict_rows(
    nodes: Nodes,
    members: np.ndarray,
    steps: CurveSteps,
    columns: np.ndarray,
    positions: np.ndarray,
    start: int,
    end: int,
    sums: np.ndarray,
) -> None:
    """Fill `sums[:, start:end]` with means over trees: out of bag, unless the training `positions` are empty."""
    row_count = end - start
    max_jump_count = steps.cause_count + members.shape[1]
    rows = np.empty(row_count, np.int32)
    partition_buffer = np.empty(row_count + LANE_COUNT, np.int32)
    stack = np.empty(4 * row_count + 4, np.int64)
    jump_indices = np.empty(max_jump_count, np.int64)
    traversal = _Traversal(
        columns, sums.shape[1], rows, partition_buffer, stack, jump_indices, np.empty(max_jump_count), sums
    )
    tree_counts = _traverse_trees(nodes, members, steps, traversal, positions, start)
    for output_index in range(len(sums)):
        current_sums = sums[output_index, start:end]
        if output_index % steps.output_count < steps.output_count - 2:
            next_sums = sums[output_index + 1, start:end]
            for k in range(row_count):
                next_sums[k] += current_sums[k]
        for k in range(row_count):
            current_sums[k] /= tree_counts[k]


@inline_kernel
def _traverse_trees(
    nodes: Nodes,
    members: np.ndarray,
    steps: CurveSteps,
    traversal: _Traversal,
    positions: np.ndarray,
    start: int,
) -> np.ndarray:
    """Add every tree's jumps to `traversal.sums`, and return the number of trees that predicted each row."""
    root = 0
    row_count = len(traversal.rows)
    tree_counts = np.full(row_count, len(members))
    last_in_bag_tree = np.full(len(positions), -1)
    for tree in range(len(members)):
        if len(positions):
            for position in members[tree]:
                last_in_bag_tree[position] = tree
            row_count = 0
            for k in range(len(tree_counts)):
                traversal.rows[row_count] = start + k
                row_count += last_in_bag_tree[positions[start + k]] != tree
                tree_counts[k] -= last_in_bag_tree[positions[start + k]] == tree
        else:  # restore the row order, so that each node accesses memory sequentially
            for k in range(row_count):
                traversal.rows[k] = start + k
        sample = offset_pointer(get_pointer(members), tree * members.shape[1])
        _traverse_tree(
            get_pointer(nodes), root, sample, get_pointer(steps), get_pointer(traversal), row_count
        )
        root = find_subtree_end(get_pointer(nodes), root)
    return tree_counts


@inline_kernel
def _traverse_tree(
    nodes: Nodes, root: int, sample: Pointer, steps: CurveSteps, traversal: _Traversal, row_count: int
) -> None:
    push_frame(traversal.stack, 0, (root, 0, 0, row_count))
    stack_size = int(row_count > 0)
    while stack_size:
        stack_size -= 1
        node, first_member, first_row, row_count = get_frame(traversal.stack, stack_size)
        rows = offset_pointer(traversal.rows, first_row)
        if nodes.feature[node] == LEAF:
            _add_leaf(
                offset_pointer(sample, first_member),
                nodes.member_count[node],
                steps,
                rows,
                row_count,
                traversal,
            )
            continue
        values = offset_pointer(traversal.columns, nodes.feature[node] * traversal.total_row_count)
        left_count = partition_by_split(nodes, node, rows, row_count, values, traversal.partition_buffer)
        right_child = node + nodes.right_child_offset[node]
        first_right_member = first_member + nodes.member_count[node + 1]
        push_frame(
            traversal.stack,
            stack_size,
            (right_child, first_right_member, first_row + left_count, row_count - left_count),
        )
        stack_size += left_count < row_count
        push_frame(traversal.stack, stack_size, (node + 1, first_member, first_row, left_count))
        stack_size += left_count > 0


@inline_kernel
def _add_leaf(
    members: Pointer,
    member_count: int,
    steps: CurveSteps,
    rows: Pointer,
    row_count: int,
    traversal: _Traversal,
) -> None:
    for j in range(
        compute_node_jumps(members, member_count, steps, traversal.jump_indices, traversal.jump_heights)
    ):
        jump = traversal.jump_heights[j]
        sums = offset_pointer(traversal.sums, traversal.jump_indices[j] * traversal.total_row_count)
        for k in range(row_count):
            sums[rows[k]] += jump
