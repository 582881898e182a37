"""The functions that every split rule implements.

Each call is dispatched at compile time to the function of the same name in the module that defines the class of
`state`. After `prepare_node`, a feature's candidates are scored in one of two ways: by `score_batch`, which makes
one pass over the members per 16 candidates, or by `compute_prefix_sums` and then `score_prefix` for each cut.
"""

from typing import Any

from harness.compiled.kernels import dispatch_on_first_argument, inline_kernel
from harness.compiled.pointers import Pointer
from harness.compiled.vectors import HALF_LANE_COUNT, LANE_COUNT, load_vector, store_vector
from harness.forest.engines.fast.workspace import CandidateBatch, Node, Workspace
from harness.survival.ranking import RankedSamples


@dispatch_on_first_argument
def prepare_node(state: Any, data: RankedSamples, workspace: Workspace, node: Node) -> None:
    """Compute the terms that do not depend on the feature. Called once for each node that may be split.

    Parameters
    ----------
    state : named tuple
        The rule's buffers, which receive the terms.
    data : RankedSamples
    workspace : Workspace
    node : Node
        Has at least two members, and at least one event.
    """


@dispatch_on_first_argument
def score_batch(state: Any, workspace: Workspace, size: int, batch: CandidateBatch) -> Any:
    """Compute the split statistic of each candidate in `batch`.

    Parameters
    ----------
    state : named tuple
    workspace : Workspace
    size : int
        Number of members.
    batch : CandidateBatch

    Returns
    -------
    vector of float64, shape (8,) or (16,)
        Non-negative, and higher for a better split. Lanes from `batch.candidate_count` on are undefined.
    """


@dispatch_on_first_argument
def compute_prefix_sums(state: Any, workspace: Workspace, size: int, distinct_count: int) -> None:
    """Sort the members by key, and compute the sums that `score_prefix` reads.

    Parameters
    ----------
    state : named tuple
    workspace : Workspace
        Holds the feature's `keys` and `distinct_keys`. Receives `sorted_order` and `cumulative_counts`.
    size : int
        Number of members.
    distinct_count : int
        Number of distinct keys.
    """


@dispatch_on_first_argument
def score_prefix(state: Any, size: int, left_size: int) -> Any:
    """Compute the statistic of the split that sends the first `left_size` members in key order to the left.

    Parameters
    ----------
    state : named tuple
        As `compute_prefix_sums` left it.
    size : int
        Number of members.
    left_size : int
        From 1 to ``size - 1``.

    Returns
    -------
    float
    """


@inline_kernel
def score_next_batch(
    state: Any,
    workspace: Workspace,
    size: int,
    keys: Pointer,
    candidates: Pointer,
    remaining_count: int,
    is_factor: bool,
    scores: Pointer,
) -> None:
    """Score the first ``min(remaining_count, 16)`` candidates, with a half-width vector if that holds them.

    Parameters
    ----------
    state : named tuple
    workspace : Workspace
    size : int
        Number of members.
    keys : pointer to int32, shape (size,)
    candidates : pointer to int32, shape (remaining_count,)
        See `CandidateBatch` for the encoding of keys and candidates.
    remaining_count : int
    is_factor : bool
    scores : pointer to float64
        Output. 8 or 16 elements are overwritten.
    """
    if remaining_count > HALF_LANE_COUNT:
        full_batch = CandidateBatch(
            keys, candidates, min(remaining_count, LANE_COUNT), load_vector(candidates, LANE_COUNT), is_factor
        )
        store_vector(scores, score_batch(state, workspace, size, full_batch))
    else:
        half_batch = CandidateBatch(
            keys, candidates, remaining_count, load_vector(candidates, HALF_LANE_COUNT), is_factor
        )
        store_vector(scores, score_batch(state, workspace, size, half_batch))
