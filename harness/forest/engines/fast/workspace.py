"""Data structures that all split rules share, and scratch buffers that are allocated once for many trees."""

from typing import Any, NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.pointers import Pointer
from harness.compiled.vectors import Vector, broadcast_like
from harness.forest.engines.fast.streams import STREAM_SIZE

# R's absolute tolerance. A later cut, subset or feature must exceed the best score by more than this.
EPSILON = 1e-9
# The value of an int32 parameter that has no limit.
UNLIMITED = 2**31 - 1
# Vector loads and stores may run this many elements past the last one in use.
PADDING = 64


class GrowthConfig(NamedTuple):
    """Sizes and hyperparameters that are the same for every tree of a forest."""

    row_count: int  # of the whole data set
    feature_count: int
    sample_size: int  # in-bag rows per tree
    nodesize: int
    nodedepth: int  # or UNLIMITED
    tries_all_cuts: bool  # the user's nsplit is 0
    # Copied from `SplitRule`, in the same order
    mtry: int
    nsplit: int
    sort_threshold: int
    uses_draw_order: bool
    always_draws: bool


class Node(NamedTuple):
    """The node being split. Each pointer addresses `size` int32 elements of the workspace."""

    members: Pointer  # in descending order of time
    outcomes: Pointer  # per member: 2 * (number of distinct longer times in the data set) + event indicator
    drawn_members: Pointer  # the members in the order of drawing; maintained only if `uses_draw_order`
    size: int
    depth: int


class CandidateBatch(NamedTuple):
    """Up to 16 candidate splits of one feature, one per SIMD lane."""

    keys: Pointer  # per member: its rank or, for a factor, a bitmask of the lanes in which it goes right
    candidate_pointer: Pointer  # per lane: the cut or, for a factor, 1 << lane
    candidate_count: int  # lanes in use
    candidates: Vector  # the 8 or 16 elements at `candidate_pointer`
    is_factor: bool


@inline_kernel
def goes_right(keys: Any, candidates: Any, is_factor: bool) -> Vector:
    """Return the mask of the lanes in which the key goes to the right child.

    Parameters
    ----------
    keys : vector of int32
        The keys of several members, or one member's key in every lane.
    candidates : int32 or vector of int32
        One candidate for all lanes, or one per lane. See `CandidateBatch` for the encoding.
    is_factor : bool

    Returns
    -------
    vector of bool
    """
    # Either child determines the statistic. The right one is used because LLVM folds only a strict comparison
    # into the masked additions that follow.
    return (keys & candidates) > 0 if is_factor else keys > candidates


@inline_kernel
def member_goes_right(batch: CandidateBatch, member_index: int) -> Vector:
    """Return the mask of the candidates in `batch` that send the member at `member_index` to the right child."""
    return goes_right(
        broadcast_like(batch.candidates, batch.keys[member_index]), batch.candidates, batch.is_factor
    )


class Workspace(NamedTuple):
    """One thread's buffers. Unless its comment says otherwise, an array has one element per member."""

    stream: np.ndarray  # state of the tree's splitting stream
    node_stack: np.ndarray  # right children still to grow, as (parent, start, size, depth)
    scratch: np.ndarray  # holds nothing between function calls
    usable_features: np.ndarray  # the features that may still be drawn in this node
    constant_depth: np.ndarray  # per feature: the depth of the ancestor in which it was found constant
    # For the current tree. The arrays of a `Node` are slices of the first three.
    members: np.ndarray
    outcomes: np.ndarray
    drawn_members: np.ndarray
    best_keys: np.ndarray  # `keys` of the node's best feature so far
    # For the feature being evaluated
    keys: np.ndarray  # each member's rank
    initial_order: np.ndarray  # member indices, in the order that breaks ties between keys
    sorted_order: np.ndarray  # `initial_order`, stably sorted by key
    seen_flags: np.ndarray  # a byte per rank, or per block of 64 ranks; all 0 between uses
    seen_bits: np.ndarray  # a bit per rank; all 0 between uses
    cumulative_counts: np.ndarray  # per rank: the number of members whose key is at most that rank
    distinct_keys: np.ndarray  # ascending
    cuts: np.ndarray  # the candidates
    scores: np.ndarray  # per candidate: its split statistic


@kernel
def allocate_aligned(size: int, dtype: Any) -> np.ndarray:
    """Allocate a zeroed, padded buffer that starts on a 64-byte cache line, so that no vector spans two lines.

    Parameters
    ----------
    size : int
        Number of elements in use.
    dtype : NumPy scalar type

    Returns
    -------
    ndarray, shape (size + PADDING,)
    """
    buffer = np.zeros(size + 2 * PADDING, dtype)
    start = -np.int64(buffer.ctypes.data) % 64 // buffer.itemsize
    return buffer[start : start + size + PADDING]


@kernel
def allocate_workspace(row_count: int, sample_size: int, feature_count: int) -> Workspace:
    """Allocate one thread's buffers, for trees of `sample_size` members on `row_count` by `feature_count` data."""
    return Workspace(
        stream=allocate_aligned(STREAM_SIZE, np.int64),
        node_stack=allocate_aligned(4 * sample_size, np.int64),
        scratch=allocate_aligned(sample_size, np.int32),
        usable_features=allocate_aligned(feature_count, np.int32),
        constant_depth=allocate_aligned(feature_count, np.int32),
        members=allocate_aligned(sample_size, np.int32),
        outcomes=allocate_aligned(sample_size, np.int32),
        drawn_members=allocate_aligned(sample_size, np.int32),
        best_keys=allocate_aligned(sample_size, np.int32),
        keys=allocate_aligned(sample_size, np.int32),
        initial_order=allocate_aligned(sample_size, np.int32),
        sorted_order=allocate_aligned(sample_size, np.int32),
        seen_flags=allocate_aligned(row_count, np.int8),
        seen_bits=allocate_aligned(row_count // 64, np.int64),
        cumulative_counts=allocate_aligned(row_count, np.int32),
        distinct_keys=allocate_aligned(sample_size, np.int32),
        cuts=allocate_aligned(sample_size, np.int32),
        scores=allocate_aligned(sample_size, np.float64),
    )
