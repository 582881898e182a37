"""Growing trees depth first.

A node is a contiguous range of the workspace's member arrays, which each split partitions in place.
"""

from typing import Any

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.pointers import Pointer, get_pointer, offset_pointer
from harness.compiled.vectors import LANE_COUNT, select_scalar
from harness.forest.engines.fast.factor_splits import FactorState
from harness.forest.engines.fast.ordering import list_distinct_keys
from harness.forest.engines.fast.partitioning import copy_vectors, gather_ranks, partition_by_key
from harness.forest.engines.fast.splitting import find_best_split
from harness.forest.engines.fast.streams import seed_stream
from harness.forest.engines.fast.workspace import GrowthConfig, Node, Workspace
from harness.forest.nodes import LEAF, NO_LEVEL_SET, Nodes, count_bitset_words, get_bit, get_frame, push_frame
from harness.survival.ranking import RankedSamples


@kernel
def grow_trees(
    rule_state: Any,
    factors: FactorState | None,
    data: RankedSamples,
    config: GrowthConfig,
    workspace_arrays: Workspace,
    seeds: np.ndarray,
    samples: np.ndarray,
    nodes: Nodes,
) -> tuple[int, int]:
    """Grow one tree on each in-bag sample.

    The kernel is compiled on first use for each type of `rule_state`, with and without factors.

    Parameters
    ----------
    rule_state : named tuple
        From `SplitRule.allocate_state`. Its type selects the split rule.
    factors : FactorState or None
        None if every feature is numeric.
    data : RankedSamples
    config : GrowthConfig
    workspace_arrays : Workspace
    seeds : ndarray of int64, shape (n_trees,)
        The seed of each tree's splitting stream.
    samples : ndarray of int32, shape (n_trees, sample_size)
        Each tree's members in the order of drawing. On return they are grouped by leaf, with the leaves in
        preorder and each leaf's members in descending order of time.
    nodes : Nodes
        Output, with capacity for ``2 * samples.size`` nodes.

    Returns
    -------
    node_count : int
        Number of nodes written.
    word_count : int
        Number of 32-bit words of factor level sets written.
    """
    workspace, counts = get_pointer(workspace_arrays), (0, 0)
    for tree in range(len(seeds)):
        sample, root = offset_pointer(get_pointer(samples), tree * config.sample_size), counts[0]
        _initialize_root(get_pointer(data), config, workspace, sample)
        seed_stream(workspace.stream, seeds[tree])
        counts = _grow_tree(
            get_pointer(rule_state),
            get_pointer(factors),
            get_pointer(data),
            config,
            workspace,
            get_pointer(nodes),
            counts,
        )
        for i in range(config.sample_size):
            sample[i] = workspace.members[i]
        _convert_cuts_to_values(get_pointer(data), config, get_pointer(nodes), root, counts[0])
    return counts


@inline_kernel
def _initialize_root(
    data: RankedSamples, config: GrowthConfig, workspace: Workspace, sample: Pointer
) -> None:
    """Fill the workspace's `drawn_members`, its sorted `members` and their `outcomes` from `sample`."""
    for i in range(config.sample_size):
        workspace.drawn_members[i] = sample[i]
    distinct_count = list_distinct_keys(
        workspace, workspace.drawn_members, config.sample_size, config.row_count
    )
    if distinct_count == config.sample_size:
        copy_vectors(workspace.distinct_keys, distinct_count, workspace.members)
    else:
        inbag_counts, member_count = workspace.cumulative_counts, 0
        for k in range(distinct_count):
            inbag_counts[workspace.distinct_keys[k]] = 0
        for i in range(config.sample_size):
            inbag_counts[workspace.drawn_members[i]] += 1
        for k in range(distinct_count):
            for _ in range(inbag_counts[workspace.distinct_keys[k]]):
                workspace.members[member_count] = workspace.distinct_keys[k]
                member_count += 1
    for i in range(LANE_COUNT):  # `gather_ranks` dereferences the padding
        workspace.members[config.sample_size + i] = 0
    for i in range(config.sample_size):
        workspace.outcomes[i] = 2 * data.time_rank[workspace.members[i]] + data.event[workspace.members[i]]


@inline_kernel
def _grow_tree(
    rule_state: Any,
    factors: FactorState | None,
    data: RankedSamples,
    config: GrowthConfig,
    workspace: Workspace,
    nodes: Nodes,
    counts: tuple[int, int],
) -> tuple[int, int]:
    """Append one tree to `nodes` in preorder. Take and return the `counts` of nodes and words written so far."""
    (node_index, word_count), start, size, depth, stack_size = counts, 0, config.sample_size, 0, 0
    while True:
        members, outcomes = (
            offset_pointer(workspace.members, start),
            offset_pointer(workspace.outcomes, start),
        )
        node = Node(members, outcomes, offset_pointer(workspace.drawn_members, start), size, depth)
        feature, cut = find_best_split(rule_state, factors, data, config, workspace, node)
        nodes.feature[node_index], nodes.member_count[node_index] = feature, size
        nodes.threshold[node_index], nodes.bitset_offset[node_index] = cut, NO_LEVEL_SET
        if feature != LEAF:
            if factors is not None and factors.level_counts[feature]:
                rank_to_code = offset_pointer(data.levels, feature * config.row_count)
                nodes.bitset_offset[node_index] = word_count
                word_count += _write_level_set(
                    factors,
                    feature,
                    data.level_count[feature],
                    rank_to_code,
                    offset_pointer(nodes.bitset_words, word_count),
                )
            left_size = _partition_node(factors, data, config, workspace, node, feature, cut)
            push_frame(
                workspace.node_stack, stack_size, (node_index, start + left_size, size - left_size, depth + 1)
            )
            size, depth, stack_size = left_size, depth + 1, stack_size + 1
        else:
            nodes.right_child_offset[node_index] = 0
            if not stack_size:
                return node_index + 1, word_count
            stack_size -= 1
            parent, start, size, depth = get_frame(workspace.node_stack, stack_size)
            nodes.right_child_offset[parent] = node_index + 1 - parent
        node_index += 1


@inline_kernel
def _partition_node(
    factors: FactorState | None,
    data: RankedSamples,
    config: GrowthConfig,
    workspace: Workspace,
    node: Node,
    feature: int,
    cut: int,
) -> int:
    """Stably partition each of the node's arrays with the left child first, and return that child's size."""
    keys, size = workspace.best_keys, node.size
    if config.uses_draw_order:
        partition_by_key(
            node.drawn_members,
            size,
            keys,
            _encode_as_cut(factors, feature, keys, size, cut),
            workspace.scratch,
        )
        gather_ranks(data, config, feature, node.members, size, keys)
    cut = _encode_as_cut(factors, feature, keys, size, cut)
    partition_by_key(node.outcomes, size, keys, cut, workspace.scratch)
    return partition_by_key(node.members, size, keys, cut, workspace.scratch)


@inline_kernel
def _encode_as_cut(factors: FactorState | None, feature: int, keys: Pointer, size: int, cut: int) -> int:
    """Return the cut to partition `keys` by. A factor's keys are overwritten with 0 (left) or 1 (right)."""
    if factors is not None and factors.level_counts[feature]:
        for i in range(size):
            keys[i] = 1 - get_bit(factors.node_best_set, 0, keys[i])
        return 0
    return cut


@inline_kernel
def _convert_cuts_to_values(
    data: RankedSamples, config: GrowthConfig, nodes: Nodes, start: int, stop: int
) -> None:
    """Replace each cut's rank with the feature's value, for a whole tree at once so that cache misses overlap."""
    for node in range(start, stop):
        value = data.levels[max(nodes.feature[node], 0) * config.row_count + int(nodes.threshold[node])]
        is_numeric_split = (nodes.feature[node] != LEAF) & (nodes.bitset_offset[node] == NO_LEVEL_SET)
        nodes.threshold[node] = select_scalar(is_numeric_split, value, 0.0)


@inline_kernel
def _write_level_set(
    factors: FactorState, feature: int, rank_count: int, rank_to_code: Pointer, words: Pointer
) -> int:
    """Write the node's best subset to `words` as a bitset of level codes, and return its length in words."""
    word_count = count_bitset_words(factors.level_counts[feature])
    for word in range(word_count):
        words[word] = 0
    for rank in range(rank_count):
        code = int(rank_to_code[rank])
        words[code >> 5] |= get_bit(factors.node_best_set, 0, rank) << (code & 31)
    return word_count
