"""The fast engine's entry point."""

import math
from typing import Any

import numpy as np

from harness.exceptions import InputError
from harness.forest.engines.fast.factor_splits import allocate_factor_state
from harness.forest.engines.fast.growing import grow_trees
from harness.forest.engines.fast.rules.factory import make_split_rule
from harness.forest.engines.fast.sampling import make_sampler
from harness.forest.engines.fast.streams import SAMPLING_STREAM, SPLITTING_STREAM, generate_tree_seeds
from harness.forest.engines.fast.workspace import UNLIMITED, GrowthConfig, allocate_workspace
from harness.forest.hyperparameters import Hyperparameters, resolve_count
from harness.forest.nodes import Nodes, count_bitset_words
from harness.forest.timeline import Timeline
from harness.forest.trees import Trees
from harness.survival.dataset import SurvivalDataset
from harness.utils.parallel import map_in_threads

# Node buffers are sized for the largest possible trees, so large forests are grown in batches.
MEMBERS_PER_BATCH = 1_000_000
# Measured in members times mtry. With less work, waking a thread costs more than it saves.
MIN_WORK_PER_THREAD = 20_000


def grow_forest(
    data: SurvivalDataset,
    rows: np.ndarray,
    params: Hyperparameters,
    seed: int,
    threads: int = 1,
    **r_options: Any,
) -> Trees:
    """Grow the forest that randomForestSRC grows from the same rows, hyperparameters and seed.

    Parameters
    ----------
    data : SurvivalDataset
    rows : ndarray of int, shape (n_train,)
        Indices of the training rows. Their order affects which rows are drawn, as it does in R.
    params : Hyperparameters
    seed : int
        From 1 to 2^31 - 1. R is given its negative.
    threads : int, default 1
        Maximum number of threads. The result does not depend on it.
    **r_options
        Arguments that only the R engine supports. Must be empty.

    Returns
    -------
    Trees

    Raises
    ------
    InputError
        If `r_options` is not empty, the hyperparameters are invalid for `data`, or too few rows have a positive
        case weight.
    """
    if r_options:
        raise InputError(f'The fast engine lacks R\'s {" and ".join(r_options)}. Use engine "rfsrc".')
    params.check_compatibility(data)
    rule, sample_size = make_split_rule(params, data, rows), params.resolve_sample_size(len(rows))
    max_depth = UNLIMITED if params.nodedepth is None else params.nodedepth
    config = GrowthConfig(
        len(data),
        data.feature_count,
        sample_size,
        resolve_count(params.nodesize, len(rows)),
        max_depth,
        not params.nsplit,
        *rule[1:],
    )
    weights = None if params.case_wt is None else data.weights[params.case_wt][rows]
    draw_samples, seeds = (
        make_sampler(data.ranked.position[rows], weights, params),
        generate_tree_seeds(seed, params.ntree, params.rng_version),
    )
    members, max_level_count = np.empty((params.ntree, sample_size), np.int32), max(data.levels, default=0)
    threads = max(1, min(threads, members.size * rule.mtry // MIN_WORK_PER_THREAD))
    trees_per_thread, trees_per_batch = (
        math.ceil(params.ntree / threads),
        math.ceil(MEMBERS_PER_BATCH / sample_size),
    )

    def grow_thread_trees(first_tree: int) -> list[Nodes]:
        rule_state, workspace = (
            rule.allocate_state(),
            allocate_workspace(len(data), sample_size, data.feature_count),
        )
        factors = (
            allocate_factor_state(data.level_counts, max_level_count, sample_size)
            if max_level_count
            else None
        )
        buffer, batches = (
            _allocate_nodes(min(trees_per_thread, trees_per_batch) * sample_size, max_level_count),
            [],
        )
        for start in range(first_tree, first_tree + trees_per_thread, trees_per_batch):
            trees = slice(start, min(start + trees_per_batch, first_tree + trees_per_thread))
            draw_samples(seeds[SAMPLING_STREAM, trees], members[trees])
            node_count, word_count = grow_trees(
                rule_state,
                factors,
                data.ranked,
                config,
                workspace,
                seeds[SPLITTING_STREAM, trees],
                members[trees],
                buffer,
            )
            batches.append(
                Nodes._make(
                    [
                        *(array[:node_count].copy() for array in buffer[:-1]),
                        buffer.bitset_words[:word_count].copy(),
                    ]
                )
            )
        return batches

    batches_by_thread = map_in_threads(grow_thread_trees, range(0, params.ntree, trees_per_thread), threads)
    nodes = Nodes.from_parts([batch for batches in batches_by_thread for batch in batches])
    return Trees(nodes, members, Timeline.from_data(data, rows, params.ntime), data.level_counts)


def _allocate_nodes(member_count: int, max_level_count: int) -> Nodes:
    """Allocate uninitialised nodes for any trees with `member_count` members in total."""
    feature, level_set, right_offset, size = np.empty((4, 2 * member_count), np.int32)
    words = np.empty(member_count * count_bitset_words(max_level_count) if max_level_count else 0, np.uint32)
    return Nodes(feature, np.empty(2 * member_count), level_set, right_offset, size, words)


grow_tree_arrays = grow_forest
