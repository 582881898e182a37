"""The random split rule. It draws one feature and one candidate, so its statistic is a constant.

See `interface` for the functions' contracts.
"""

from typing import NamedTuple

from harness.compiled.kernels import inline_kernel
from harness.compiled.vectors import Vector, broadcast_like
from harness.forest.engines.fast.workspace import CandidateBatch, Node, Workspace
from harness.survival.ranking import RankedSamples


class RandomSplitState(NamedTuple):
    """The rule needs no buffer, but dispatch needs a named tuple of this module."""

    statistic: float


def allocate_state() -> RandomSplitState:
    """Return the state with a statistic of 0."""
    return RandomSplitState(0.0)


@inline_kernel
def prepare_node(state: RandomSplitState, data: RankedSamples, workspace: Workspace, node: Node) -> None:
    """Do nothing."""


@inline_kernel
def score_batch(state: RandomSplitState, workspace: Workspace, size: int, batch: CandidateBatch) -> Vector:
    """Return the constant statistic in every lane."""
    return broadcast_like(batch.candidates, state.statistic)


@inline_kernel
def compute_prefix_sums(
    state: RandomSplitState, workspace: Workspace, size: int, distinct_count: int
) -> None:
    """Do nothing."""


@inline_kernel
def score_prefix(state: RandomSplitState, size: int, left_size: int) -> float:
    """Return the constant statistic."""
    return state.statistic
