"""randomForestSRC's variable importance (VIMP), reproduced draw for draw.

It is the increase in out-of-bag (OOB) error when one feature is perturbed.
"""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.pointers import get_pointer, offset_pointer
from harness.compiled.vectors import load_vector, select_scalar, store_vector
from harness.forest.engines.fast.streams import (
    IMPORTANCE_STREAM,
    STREAM_SIZE,
    draw_index,
    draw_uniform,
    generate_tree_seeds,
    seed_stream,
)
from harness.forest.hyperparameters import DEFAULT_RNG_VERSION
from harness.forest.leaves import compute_leaf_risks
from harness.forest.nodes import LEAF, NO_LEVEL_SET, Nodes, get_bit
from harness.forest.trees import Trees
from harness.metrics.concordance import RErrorRate
from harness.survival.dataset import SurvivalDataset
from harness.utils.parallel import map_in_threads

IMPORTANCE_METHODS = ("permute", "anti", "random")
PERMUTE, ANTI, RANDOM = range(3)
NO_NODE = 2**62  # larger than any node index
NO_FEATURE = -2  # differs from LEAF
BUCKET_SIZE = 64
BATCH_RISK_COUNT = 2**14  # small blocks share one task and its buffers, up to this many risks


class _Inputs(NamedTuple):
    """Read-only, and shared by all threads."""

    nodes: Nodes  # every split has both a cut and a level set, one of which sends nothing left
    risks: np.ndarray  # (n_nodes, n_causes)
    features: np.ndarray  # (n_features, n_rows)
    codes: np.ndarray  # (n_features, n_rows): a factor's level codes, and 0 for a numeric feature
    row_count: int
    feature_count: int
    cause_count: int
    method: int


class _Buffers(NamedTuple):
    """For one block of trees. An OOB index is an index into `oob_rows`, and is the default index below."""

    stream: np.ndarray
    oob_rows: np.ndarray  # of the current tree
    leaf: np.ndarray  # the leaf reached without perturbation
    first_split: (
        np.ndarray
    )  # (n_features, n_oob): the first node on the row's path that splits on the feature
    current_node: np.ndarray
    active: np.ndarray  # a list of the OOB indices that have not reached a leaf
    values: np.ndarray  # (n_features, n_oob): the OOB rows' features, permuted temporarily
    codes: np.ndarray  # (n_features, n_oob): their level codes, likewise
    receivers: np.ndarray  # per bucket of OOB indices: the offsets of those that await a permuted value
    receiver_counts: np.ndarray  # a Fenwick tree of their number per bucket
    risk_sums: np.ndarray  # (n_causes, 1 + n_features, n_rows): the baseline, then each perturbation's change


def compute_importance(
    trees: Trees,
    data: SurvivalDataset,
    seed: int,
    method: str,
    block_size: int,
    threads: int = 1,
    rng_version: str = DEFAULT_RNG_VERSION,
    error_rates: Sequence[RErrorRate] = (),
) -> np.ndarray:
    """Compute each feature's importance: the perturbed minus the baseline OOB error, averaged over tree blocks.

    The error is 1 minus the concordance index, as R computes it.

    Parameters
    ----------
    trees : Trees
    data : SurvivalDataset
        The training data of `trees`, every row of which must have been available for sampling.
    seed : int
        The seed from which `trees` were grown.
    method : {"permute", "anti", "random"}
        "permute" permutes the feature among each tree's OOB rows. At each split on the feature, "anti" sends a
        row to the opposite child, and "random" to a child drawn in proportion to its size.
    block_size : int
        Number of trees per block, capped at the number of trees. Blocks are counted from the last tree, and the
        trees that do not fill a block are ignored.
    threads : int, default 1
        Maximum number of threads.
    rng_version : {"3.2.3", "3.10.0"}, default "3.2.3"
        The protocol under which `trees` were grown.
    error_rates : sequence of RErrorRate, optional
        The error of each cause, on `data`. The default is that of R's ``use.uno = FALSE``.

    Returns
    -------
    ndarray, shape (n_features, n_causes)
        NaN where the error is undefined in every block.
    """
    tree_count, cause_count, (row_count, feature_count) = (
        len(trees.members),
        trees.timeline.cause_count,
        data.features.shape,
    )
    nodes, features = trees.nodes, np.ascontiguousarray(trees.validate_features(data.features).T)
    is_numeric, codes = (
        nodes.bitset_offset == NO_LEVEL_SET,
        np.where(trees.level_counts[:, None] > 0, features, 0).astype(np.int32),
    )
    nodes = nodes._replace(
        threshold=np.where(is_numeric, nodes.threshold, -np.inf),
        bitset_offset=np.where(is_numeric, np.int32(len(nodes.bitset_words)), nodes.bitset_offset),
        bitset_words=np.append(nodes.bitset_words, np.uint32(0)),
    )
    inputs = _Inputs(
        nodes,
        compute_leaf_risks(trees),
        features,
        codes,
        row_count,
        feature_count,
        cause_count,
        IMPORTANCE_METHODS.index(method),
    )
    roots, seeds, block_size = (
        trees.nodes.root_offsets,
        generate_tree_seeds(seed, tree_count, rng_version)[IMPORTANCE_STREAM],
        min(block_size, tree_count),
    )
    position_to_row = np.argsort(data.ranked.position)
    error_rates = error_rates or [RErrorRate(data.time, data.status, k + 1) for k in range(cause_count)]

    def compute_error_increases(stops: Sequence[int]) -> np.ndarray:
        buffers, oob_counts = _allocate_buffers(inputs), np.zeros((len(stops), row_count))
        risks = np.zeros((len(stops), cause_count, 1 + feature_count, row_count))
        for stop, risk_sums, counts in zip(stops, risks, oob_counts, strict=True):
            block, buffers = slice(stop - block_size, stop), buffers._replace(risk_sums=risk_sums)
            _accumulate_risks(
                inputs, buffers, roots[block], seeds[block], trees.members[block], position_to_row, counts
            )
        risks[:, :, 1:] += risks[:, :, :1]
        risks /= np.where(oob_counts, oob_counts, np.nan)[:, None, None]
        errors = np.array(
            [
                list(map(RErrorRate.compute_error_rates, error_rates, block_risks, strict=True))
                for block_risks in risks
            ]
        )
        return (errors[..., 1:] - errors[..., :1]).mT

    batch_size = max(1, BATCH_RISK_COUNT // (cause_count * (1 + feature_count) * row_count))
    batches = list(batched(range(tree_count, block_size - 1, -block_size), batch_size, strict=False))
    increases = np.concatenate(map_in_threads(compute_error_increases, batches, threads))
    with np.errstate(invalid="ignore"):
        return np.nansum(increases, axis=0) / (~np.isnan(increases)).sum(axis=0)


def _allocate_buffers(inputs: _Inputs) -> _Buffers:
    oob_rows, leaf, current_node, active, receiver_counts = np.empty((5, inputs.row_count + 2), np.int64)
    return _Buffers(
        stream=np.empty(STREAM_SIZE, np.int64),
        oob_rows=oob_rows,
        leaf=leaf,
        first_split=np.empty(inputs.features.size, np.int64),
        current_node=current_node,
        active=active,
        values=np.empty(inputs.features.size),
        codes=np.empty(inputs.features.size, np.int32),
        receivers=np.empty(2 * (inputs.row_count + BUCKET_SIZE), np.int8),
        receiver_counts=receiver_counts,
        risk_sums=np.empty((0, 0, 0)),
    )


@kernel
def _accumulate_risks(
    input_arrays: _Inputs,
    buffer_arrays: _Buffers,
    roots: np.ndarray,
    seeds: np.ndarray,
    samples: np.ndarray,
    position_to_row: np.ndarray,
    oob_counts: np.ndarray,
) -> None:
    """Add a block of trees to `risk_sums`, and count in `oob_counts` the trees for which each row is OOB."""
    inputs, buffers, last_inbag_tree = (
        get_pointer(input_arrays),
        get_pointer(buffer_arrays),
        np.full(len(position_to_row), -1),
    )
    for tree in range(len(roots)):
        for position in samples[tree]:
            last_inbag_tree[position_to_row[position]] = tree
        oob_count = 0
        for row in range(inputs.row_count):
            buffers.oob_rows[oob_count] = row
            oob_count += last_inbag_tree[row] != tree
            oob_counts[row] += last_inbag_tree[row] != tree
        _accumulate_baseline(inputs, buffers, roots[tree], oob_count)
        seed_stream(buffers.stream, seeds[tree])
        for feature in range(inputs.feature_count):
            _accumulate_perturbation(inputs, buffers, feature, oob_count)


@inline_kernel
def _copy_value(
    inputs: _Inputs, buffers: _Buffers, feature: int, oob_count: int, donor: int, receiver: int
) -> None:
    """Give OOB index `receiver` the original value of `feature` at OOB index `donor`."""
    source, target = feature * inputs.row_count + buffers.oob_rows[donor], feature * oob_count + receiver
    buffers.values[target], buffers.codes[target] = inputs.features[source], inputs.codes[source]


@inline_kernel
def _reset_values(inputs: _Inputs, buffers: _Buffers, feature: int, oob_count: int) -> None:
    for k in range(oob_count):
        _copy_value(inputs, buffers, feature, oob_count, k, k)


@inline_kernel
def _accumulate_baseline(inputs: _Inputs, buffers: _Buffers, root: int, oob_count: int) -> None:
    """Send the unperturbed OOB rows down the tree, record `leaf` and `first_split`, and add the leaves' risks."""
    for feature in range(inputs.feature_count):
        _reset_values(inputs, buffers, feature, oob_count)
    for slot in range(inputs.feature_count * oob_count):
        buffers.first_split[slot] = NO_NODE
    for k in range(oob_count):
        buffers.current_node[k], buffers.active[k] = root, k
    _traverse_tree(
        inputs, buffers, oob_count * (inputs.nodes.feature[root] != LEAF), oob_count, NO_FEATURE, True
    )
    for k in range(oob_count):
        buffers.leaf[k] = buffers.current_node[k]
        for cause in range(inputs.cause_count):
            buffers.risk_sums[
                cause * (1 + inputs.feature_count) * inputs.row_count + buffers.oob_rows[k]
            ] += inputs.risks[buffers.leaf[k] * inputs.cause_count + cause]


@inline_kernel
def _accumulate_perturbation(inputs: _Inputs, buffers: _Buffers, feature: int, oob_count: int) -> None:
    """Add the change in risk from perturbing `feature`. Each row restarts at its first split on that feature."""
    affected_count = 0
    for k in range(oob_count):
        first_split = buffers.first_split[feature * oob_count + k]
        buffers.current_node[k], buffers.active[affected_count] = (
            select_scalar(first_split == NO_NODE, buffers.leaf[k], first_split),
            k,
        )
        affected_count += first_split != NO_NODE
    if inputs.method == RANDOM:
        _traverse_tree_randomly(inputs, buffers, affected_count, oob_count, feature)
    elif inputs.method == ANTI:
        _traverse_tree(inputs, buffers, affected_count, oob_count, feature, False)
    elif affected_count:
        _permute_values(inputs, buffers, feature, oob_count)
        _traverse_tree(inputs, buffers, affected_count, oob_count, NO_FEATURE, False)
        _reset_values(inputs, buffers, feature, oob_count)
    else:  # R permutes an unused feature too, so the stream must advance
        for _ in range(oob_count):
            draw_uniform(buffers.stream)
    for cause in range(inputs.cause_count if affected_count else 0):
        risk_sums, risks = (
            offset_pointer(
                buffers.risk_sums, (cause * (1 + inputs.feature_count) + 1 + feature) * inputs.row_count
            ),
            offset_pointer(inputs.risks, cause),
        )
        for k in range(oob_count):
            risk_sums[buffers.oob_rows[k]] += (
                risks[buffers.current_node[k] * inputs.cause_count]
                - risks[buffers.leaf[k] * inputs.cause_count]
            )


@inline_kernel
def _goes_left(nodes: Nodes, buffers: _Buffers, node: int, slot: int) -> int:
    """Test both the level set and the cut, which avoids a branch on the feature's type."""
    return get_bit(nodes.bitset_words, nodes.bitset_offset[node], buffers.codes[slot]) | (
        buffers.values[slot] <= nodes.threshold[node]
    )


@inline_kernel
def _traverse_tree(
    inputs: _Inputs,
    buffers: _Buffers,
    active_count: int,
    oob_count: int,
    inverted_feature: int,
    record_first_splits: bool,
) -> None:
    """Move the active rows to their leaves, taking the opposite child at each split on `inverted_feature`.

    All rows advance one level per pass, without branches, so that no step depends on the step just before it.
    """
    nodes = inputs.nodes
    while active_count:
        remaining_count = 0
        for i in range(active_count):
            k = buffers.active[i]
            node = buffers.current_node[k]
            feature = nodes.feature[node]
            slot = feature * oob_count + k
            if record_first_splits:
                buffers.first_split[slot] = select_scalar(
                    buffers.first_split[slot] == NO_NODE, node, buffers.first_split[slot]
                )
            is_left = _goes_left(nodes, buffers, node, slot) != (feature == inverted_feature)
            node += select_scalar(is_left, np.int32(1), nodes.right_child_offset[node])
            buffers.current_node[k], buffers.active[remaining_count] = node, k
            remaining_count += nodes.feature[node] != LEAF
        active_count = remaining_count


@inline_kernel
def _traverse_tree_randomly(
    inputs: _Inputs, buffers: _Buffers, active_count: int, oob_count: int, perturbed_feature: int
) -> None:
    """Move the active rows to their leaves, drawing the child at each split on `perturbed_feature`.

    Rows are processed one at a time, because that is the order of R's draws.
    """
    nodes = inputs.nodes
    for i in range(active_count):
        k = buffers.active[i]
        node = buffers.current_node[k]
        while nodes.feature[node] != LEAF:
            if nodes.feature[node] == perturbed_feature:
                is_left = (
                    draw_uniform(buffers.stream) <= nodes.member_count[node + 1] / nodes.member_count[node]
                )
            else:
                is_left = _goes_left(nodes, buffers, node, nodes.feature[node] * oob_count + k) > 0
            node += select_scalar(is_left, np.int32(1), nodes.right_child_offset[node])
        buffers.current_node[k] = node


@inline_kernel
def _permute_values(inputs: _Inputs, buffers: _Buffers, feature: int, oob_count: int) -> None:
    """Permute `feature` among the OOB rows as R does.

    From the last row to the first, each donates its value to a receiver that is drawn by its index among the
    remaining receivers. A Fenwick tree finds the receiver's bucket, and one vector move deletes it from there.
    """
    bucket_count, fenwick_size = (oob_count + BUCKET_SIZE - 1) // BUCKET_SIZE, 1
    while fenwick_size < bucket_count:
        fenwick_size *= 2
    for slot in range(1, fenwick_size):
        buffers.receiver_counts[slot] = BUCKET_SIZE * (slot & -slot)
    for bucket in range(bucket_count):
        for k in range(BUCKET_SIZE):
            buffers.receivers[2 * BUCKET_SIZE * bucket + k] = k
    for donor in range(oob_count - 1, -1, -1):
        index, bucket, step = draw_index(buffers.stream, donor + 1), 0, fenwick_size >> 1
        while step:
            range_count = buffers.receiver_counts[bucket + step]
            is_past_range = range_count <= index
            buffers.receiver_counts[bucket + step] = range_count - 1 + is_past_range
            index, bucket = (
                select_scalar(is_past_range, index - range_count, index),
                select_scalar(is_past_range, bucket + step, bucket),
            )
            step >>= 1
        receiver = offset_pointer(buffers.receivers, 2 * BUCKET_SIZE * bucket + index)
        _copy_value(inputs, buffers, feature, oob_count, donor, BUCKET_SIZE * bucket + receiver[0])
        store_vector(receiver, load_vector(offset_pointer(receiver, 1), BUCKET_SIZE))
