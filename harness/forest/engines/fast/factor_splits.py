"""Splitting on an unordered factor: generating the level subsets that R tries, and finding the best."""

from typing import Any, NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.vectors import LANE_COUNT
from harness.forest.engines.fast.rules.interface import compute_prefix_sums, score_next_batch
from harness.forest.engines.fast.streams import draw_uniform, draw_without_replacement
from harness.forest.engines.fast.workspace import EPSILON, GrowthConfig, Workspace, allocate_aligned
from harness.forest.nodes import WORD_BITS

ALL_LANES_MASK = 2**LANE_COUNT - 1
# With more levels than this in a node, R never enumerates all subsets.
MAX_ENUMERATED_LEVELS = 32


class FactorState(NamedTuple):
    """One thread's buffers for factor splits. A subset holds the levels that go left."""

    level_counts: np.ndarray  # per feature; 0 for a numeric feature
    lane_bits: np.ndarray  # per lane: 1 << lane
    cumulative_subset_counts: (
        np.ndarray
    )  # per subset size: the number of distinct splits of at most that size
    level_pool: np.ndarray  # scratch for drawing levels
    subset: np.ndarray  # the current subset, as indices into `Workspace.distinct_keys`
    level_masks: np.ndarray  # per rank: a bitmask of the lanes in which the level goes right
    member_masks: np.ndarray  # per member: the bitmask of its level
    # Bitsets of the ranks that go left
    feature_best_set: np.ndarray
    node_best_set: np.ndarray
    word_count: int  # of each bitset


@kernel
def allocate_factor_state(level_counts: np.ndarray, max_level_count: int, sample_size: int) -> FactorState:
    """Allocate one thread's buffers for factor splits.

    Parameters
    ----------
    level_counts : ndarray of int, shape (n_features,)
        Number of levels of each factor, and 0 for a numeric feature.
    max_level_count : int
        The maximum of `level_counts`.
    sample_size : int
        Number of members of a root node.

    Returns
    -------
    FactorState
    """
    lane_bits = allocate_aligned(LANE_COUNT, np.int32)
    for lane in range(LANE_COUNT):
        lane_bits[lane] = 1 << lane
    return FactorState(
        level_counts=level_counts,
        lane_bits=lane_bits,
        cumulative_subset_counts=allocate_aligned(max_level_count, np.float64),
        level_pool=allocate_aligned(max_level_count, np.int32),
        subset=allocate_aligned(max_level_count, np.int32),
        level_masks=allocate_aligned(max_level_count, np.int32),
        member_masks=allocate_aligned(sample_size, np.int32),
        feature_best_set=allocate_aligned(max_level_count // WORD_BITS, np.int64),
        node_best_set=allocate_aligned(max_level_count // WORD_BITS, np.int64),
        word_count=max_level_count // WORD_BITS + 1,
    )


@inline_kernel
def find_best_subset(
    rule_state: Any,
    factors: FactorState,
    config: GrowthConfig,
    workspace: Workspace,
    size: int,
    level_count: int,
) -> float:
    """Score subsets of a factor's levels, and leave the best in `factors.feature_best_set`.

    There are ``2^(level_count - 1) - 1`` distinct splits. All are enumerated if ``min(nsplit, size)`` allows, and
    otherwise that many subsets are drawn at random.

    Parameters
    ----------
    rule_state : named tuple
        The split rule's buffers, prepared for the node.
    factors : FactorState
    config : GrowthConfig
    workspace : Workspace
        `keys` holds each member's level, and `distinct_keys` the levels in the node, both as ranks.
    size : int
        Number of members.
    level_count : int
        Number of levels in the node; at least 2.

    Returns
    -------
    float
        The split statistic of the best subset.
    """
    candidate_count, best_score = min(config.nsplit, size), -1.0
    possible_count = (1 << (min(level_count, MAX_ENUMERATED_LEVELS + 1) - 1)) - 1
    # R requires possible_count < size if nsplit is 0, and possible_count <= min(nsplit, size) otherwise.
    is_exhaustive = (
        level_count <= MAX_ENUMERATED_LEVELS
        and possible_count <= candidate_count - config.tries_all_cuts
        and not config.always_draws
    )
    if is_exhaustive:
        candidate_count = possible_count
    else:
        _count_subsets_by_size(factors, level_count)
    if config.uses_draw_order:
        compute_prefix_sums(rule_state, workspace, size, level_count)
    subset_size = 0
    for start in range(0, candidate_count, LANE_COUNT):
        batch_size = min(LANE_COUNT, candidate_count - start)
        for k in range(level_count):
            factors.level_masks[workspace.distinct_keys[k]] = ALL_LANES_MASK
        for lane in range(batch_size):
            subset_size = (
                _advance_subset(factors, level_count, subset_size)
                if is_exhaustive
                else _draw_subset(factors, workspace, level_count)
            )
            for k in range(subset_size):
                factors.level_masks[workspace.distinct_keys[factors.subset[k]]] &= ~(1 << lane)
        for i in range(size):
            factors.member_masks[i] = factors.level_masks[workspace.keys[i]]
        score_next_batch(
            rule_state,
            workspace,
            size,
            factors.member_masks,
            factors.lane_bits,
            batch_size,
            True,
            workspace.scores,
        )
        best_lane = -1
        for lane in range(batch_size):
            if workspace.scores[lane] > best_score + EPSILON:
                best_lane, best_score = lane, workspace.scores[lane]
        if best_lane >= 0:
            _save_feature_best_set(factors, workspace, level_count, best_lane)
    return best_score


@inline_kernel
def _save_feature_best_set(factors: FactorState, workspace: Workspace, level_count: int, lane: int) -> None:
    """Extract the subset in `lane` from `level_masks` into `feature_best_set`."""
    for word in range(factors.word_count):
        factors.feature_best_set[word] = 0
    for k in range(level_count):
        rank = workspace.distinct_keys[k]
        factors.feature_best_set[rank >> 5] |= (~factors.level_masks[rank] >> lane & 1) << (rank & 31)


@inline_kernel
def save_node_best_set(factors: FactorState) -> None:
    """Copy `feature_best_set` to `node_best_set`."""
    for word in range(factors.word_count):
        factors.node_best_set[word] = factors.feature_best_set[word]


@inline_kernel
def _advance_subset(factors: FactorState, level_count: int, subset_size: int) -> int:
    """Replace `subset` with its successor, by size and then in lexicographic order. Return the new size."""
    subset, index = factors.subset, subset_size - 1
    while index >= 0 and subset[index] == level_count - subset_size + index:
        index -= 1
    next_level = subset[index] + 1 if index >= 0 else 0
    subset_size, index = subset_size + (index < 0), max(index, 0)
    for k in range(index, subset_size):
        subset[k] = next_level + k - index
    return subset_size


@inline_kernel
def _count_subsets_by_size(factors: FactorState, level_count: int) -> None:
    """Fill `cumulative_subset_counts` for sizes 1 to ``level_count // 2``."""
    binomial, total = 1.0, 0.0
    for subset_size in range(1, level_count // 2 + 1):
        binomial = (binomial * (level_count - subset_size + 1)) / subset_size
        # A subset of half the levels and its complement are the same split.
        total += binomial / 2 if 2 * subset_size == level_count else binomial
        factors.cumulative_subset_counts[subset_size] = total


@inline_kernel
def _draw_subset(factors: FactorState, workspace: Workspace, level_count: int) -> int:
    """Draw a size in proportion to its number of splits, and then that many levels into `subset`. Return the size."""
    split_number, subset_size = (
        np.ceil(draw_uniform(workspace.stream) * factors.cumulative_subset_counts[level_count // 2]),
        level_count // 2,
    )
    while subset_size > 1 and factors.cumulative_subset_counts[subset_size - 1] >= split_number:
        subset_size -= 1
    for k in range(level_count):
        factors.level_pool[k] = k
    draw_without_replacement(workspace.stream, factors.level_pool, level_count, factors.subset, subset_size)
    return subset_size
