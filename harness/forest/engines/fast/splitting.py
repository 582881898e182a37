"""Finding the best split of one node."""

from typing import Any

import numpy as np

from harness.compiled.kernels import inline_kernel
from harness.compiled.masks import append_masked, make_prefix_mask
from harness.compiled.pointers import Pointer, offset_pointer
from harness.compiled.sorting import INT32_MAX
from harness.compiled.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    get_lane_indices,
    load_vector,
    reduce_max,
    reduce_min,
    select_lanes,
    select_scalar,
    store_vector,
)
from harness.forest.engines.fast.factor_splits import FactorState, find_best_subset, save_node_best_set
from harness.forest.engines.fast.ordering import list_distinct_keys
from harness.forest.engines.fast.partitioning import copy_vectors, gather_ranks
from harness.forest.engines.fast.rules import interface as rule
from harness.forest.engines.fast.streams import draw_without_replacement
from harness.forest.engines.fast.workspace import EPSILON, GrowthConfig, Node, Workspace
from harness.forest.nodes import LEAF
from harness.survival.ranking import RankedSamples

# Copying up to this many keys unconditionally costs less than a branch misprediction.
MAX_BRANCHLESS_COPY = 256


@inline_kernel
def find_best_split(
    rule_state: Any,
    factors: FactorState | None,
    data: RankedSamples,
    config: GrowthConfig,
    workspace: Workspace,
    node: Node,
) -> tuple[int, int]:
    """Draw up to mtry features, and find the candidate split with the highest statistic.

    Parameters
    ----------
    rule_state : named tuple
        The split rule's buffers.
    factors : FactorState or None
        If a factor wins, its subset is left in `factors.node_best_set`.
    data : RankedSamples
    config : GrowthConfig
    workspace : Workspace
        The winning feature's keys are left in `workspace.best_keys`.
    node : Node

    Returns
    -------
    feature : int
        LEAF if the node is not split.
    cut : int
        The largest rank that goes left. Meaningful only for a numeric feature.
    """
    best_feature, best_cut, best_score = LEAF, 0, -1.0
    if _is_terminal(data, config, node):
        return best_feature, best_cut
    rule.prepare_node(rule_state, data, workspace, node)
    usable_count = _list_usable_features(workspace, config.feature_count, node.depth)
    members = node.drawn_members if config.uses_draw_order else node.members
    for tried_count in range(min(config.mtry, usable_count)):
        draw_without_replacement(
            workspace.stream, workspace.usable_features, usable_count - tried_count, workspace.scratch, 1
        )
        feature = int(workspace.scratch[0])
        gather_ranks(data, config, feature, members, node.size, workspace.keys)
        distinct_count = list_distinct_keys(workspace, workspace.keys, node.size, data.level_count[feature])
        if distinct_count == 1:
            workspace.constant_depth[feature] = node.depth
        elif factors is not None and factors.level_counts[feature]:
            score = find_best_subset(rule_state, factors, config, workspace, node.size, distinct_count)
            if score > best_score + EPSILON:
                best_feature, best_score = feature, score
                save_node_best_set(factors)
                copy_vectors(workspace.keys, node.size, workspace.best_keys)
        else:
            cut, score = _select_best_cut(
                workspace, _score_cuts(rule_state, config, workspace, node.size, distinct_count)
            )
            # Without a branch on `score`, the CPU starts on the next feature while the score is being computed.
            is_better = score > best_score + EPSILON
            best_feature, best_cut = (
                select_scalar(is_better, feature, best_feature),
                select_scalar(is_better, cut, best_cut),
            )
            best_score = select_scalar(is_better, score, best_score)
            if node.size <= MAX_BRANCHLESS_COPY or is_better:
                copy_vectors(
                    workspace.keys,
                    node.size,
                    select_scalar(is_better, workspace.best_keys, workspace.scratch),
                )
    return best_feature, best_cut


@inline_kernel
def _is_terminal(data: RankedSamples, config: GrowthConfig, node: Node) -> bool:
    """Return whether a stopping rule applies: size, depth, no event, or identical outcomes."""
    members, size = node.members, node.size
    if size < 2 * config.nodesize or node.depth >= config.nodedepth:
        return True
    earliest_event_index = size - 1
    while earliest_event_index >= 0 and not node.outcomes[earliest_event_index] & 1:
        earliest_event_index -= 1
    # The node has an event, so if its first member is censored, the statuses differ.
    return earliest_event_index < 0 or (
        node.outcomes[0] & 1 == 1 and _has_constant_outcome(data, members, size)
    )


@inline_kernel
def _has_constant_outcome(data: RankedSamples, members: Pointer, size: int) -> bool:
    """Return whether all members have the same status, and their times a variance of at most EPSILON."""
    time_range = data.time[members[0]] - data.time[members[size - 1]]
    if time_range * time_range > 4 * size * EPSILON:  # the two extremes alone put the variance above EPSILON
        return False
    time_sum = squared_deviations = 0.0
    for i in range(size):
        if data.cause[members[i]] != data.cause[members[0]]:
            return False
        time_sum += data.time[members[i]]
    for i in range(size):
        squared_deviations += (data.time[members[i]] - time_sum / size) ** 2
    return squared_deviations / size <= EPSILON


@inline_kernel
def _list_usable_features(workspace: Workspace, feature_count: int, depth: int) -> int:
    """Fill `usable_features` with those not found constant in an ancestor, and return their number."""
    count = 0
    for start in range(0, feature_count, LANE_COUNT):
        # Growth is depth first, so an entry of `depth` or more is stale: it is from another subtree or tree.
        constant_depth = load_vector(offset_pointer(workspace.constant_depth, start), LANE_COUNT)
        store_vector(
            offset_pointer(workspace.constant_depth, start),
            select_lanes(constant_depth < depth, constant_depth, INT32_MAX),
        )
        is_usable = (constant_depth >= depth) & make_prefix_mask(feature_count - start)
        count += append_masked(
            is_usable, offset_pointer(workspace.usable_features, count), get_lane_indices() + start
        )
    return count


@inline_kernel
def _score_cuts(
    rule_state: Any, config: GrowthConfig, workspace: Workspace, size: int, distinct_count: int
) -> int:
    """Fill the workspace's `cuts`, in any order, and their `scores`. Return the number of cuts."""
    possible_count = distinct_count - 1
    cut_count = min(possible_count, config.nsplit)
    if cut_count > config.sort_threshold:  # must precede drawing the cuts, which overwrites `distinct_keys`
        rule.compute_prefix_sums(rule_state, workspace, size, distinct_count)
    if cut_count < possible_count or config.always_draws:
        draw_without_replacement(
            workspace.stream, workspace.distinct_keys, possible_count, workspace.cuts, cut_count
        )
    else:
        copy_vectors(workspace.distinct_keys, cut_count, workspace.cuts)
    if cut_count > config.sort_threshold:
        for k in range(cut_count):
            workspace.scores[k] = rule.score_prefix(
                rule_state, size, workspace.cumulative_counts[workspace.cuts[k]]
            )
    else:
        for start in range(0, cut_count, LANE_COUNT):
            cuts, scores = offset_pointer(workspace.cuts, start), offset_pointer(workspace.scores, start)
            rule.score_next_batch(
                rule_state, workspace, size, workspace.keys, cuts, cut_count - start, False, scores
            )
    return cut_count


@inline_kernel
def _find_max_score(workspace: Workspace, cut_count: int) -> float:
    """Return the maximum score, and set the unused lanes of the last vector of `scores` to -1."""
    maxima = broadcast_scalar(0.0)
    for start in range(0, cut_count, LANE_COUNT):
        scores = select_lanes(
            make_prefix_mask(cut_count - start),
            load_vector(offset_pointer(workspace.scores, start), LANE_COUNT),
            -1.0,
        )
        store_vector(offset_pointer(workspace.scores, start), scores)
        maxima = select_lanes(scores > maxima, scores, maxima)
    return reduce_max(maxima)


@inline_kernel
def _select_best_cut(workspace: Workspace, cut_count: int) -> tuple[int, float]:
    """Return the cut and score that R selects: in ascending order, a later cut must win by more than EPSILON.

    A cut affects the result only through a chain of near ties that reaches the maximum, so the search starts at
    the smallest cut whose score is within ``(cut_count + 1) * EPSILON`` of the maximum.
    """
    max_score = _find_max_score(workspace, cut_count)
    threshold = max_score - (cut_count + 1) * EPSILON
    while True:
        cut, score = _find_first_cut_above(workspace, cut_count, threshold)
        threshold = score + EPSILON
        if max_score <= threshold:
            return cut, score


@inline_kernel
def _find_first_cut_above(workspace: Workspace, cut_count: int, threshold: float) -> tuple[int, float]:
    """Return the smallest cut whose score exceeds `threshold`, and that score."""
    min_cuts, min_cut_scores = broadcast_scalar(np.int32(INT32_MAX)), broadcast_scalar(0.0)
    for start in range(0, cut_count, LANE_COUNT):
        cuts, scores = (
            load_vector(offset_pointer(workspace.cuts, start), LANE_COUNT),
            load_vector(offset_pointer(workspace.scores, start), LANE_COUNT),
        )
        is_new_min = (scores > threshold) & (cuts < min_cuts)
        min_cuts, min_cut_scores = (
            select_lanes(is_new_min, cuts, min_cuts),
            select_lanes(is_new_min, scores, min_cut_scores),
        )
    cut = reduce_min(min_cuts)
    return cut, reduce_max(select_lanes(min_cuts <= cut, min_cut_scores, 0.0))
