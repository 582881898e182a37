"""The event times of the training rows, and the survival and hazard curves of a node's members."""

import math
from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.pointers import Pointer
from harness.survival.dataset import SurvivalDataset
from harness.survival.prediction import CurveKind, SurvivalPrediction
from harness.survival.time_grid import build_time_grid

CENSORED = -1


class Timeline(NamedTuple):
    """The event time and cause of each training position."""

    time_index: np.ndarray  # by position: its time's index in `times`, or CENSORED
    cause: np.ndarray  # by position: 0 if censored, otherwise the cause code from 1
    cause_count: int
    times: np.ndarray  # the distinct event times of the training rows
    time_grid: np.ndarray  # the subset of `times` at which curves are evaluated: R's time.interest

    @staticmethod
    def from_data(
        data: SurvivalDataset, train_indices: np.ndarray, ntime: int | tuple[float, ...] = 0
    ) -> Timeline:
        """Build the timeline of the `train_indices` of `data`, with the time grid that R's `ntime` selects."""
        ranked = data.ranked
        time_index, times = _index_event_times(ranked.time, ranked.event, ranked.position[train_indices])
        return Timeline(
            time_index, ranked.cause, len(data.causes.names), times, build_time_grid(times, ntime)
        )

    @property
    def pooled(self) -> Timeline:
        """The timeline with all causes merged into one."""
        return self._replace(cause=np.minimum(self.cause, 1), cause_count=1)

    def build_steps(self, times: np.ndarray, curve: CurveKind) -> CurveSteps:
        """Map each event time to an output, for evaluating `curve` at the ascending `times`."""
        grid_index = self.time_grid.searchsorted(self.times)
        grid_time = np.append(self.time_grid, math.inf)[grid_index]
        # Mortality is the hazard summed over the grid or, with several causes, the area under an incidence.
        risk_weight = (
            (self.time_grid[-1] - grid_time).clip(0)
            if self.cause_count > 1
            else (len(self.time_grid) - grid_index).astype(float)
        )
        output_index = times.searchsorted(grid_time)
        return CurveSteps(
            self.time_index,
            self.cause,
            self.cause_count,
            output_index,
            risk_weight,
            len(times) + 2,
            curve is CurveKind.SURVIVAL,
        )


class CurveSteps(NamedTuple):
    """The mapping from each training event to the output that its jump is added to.

    Each cause has `output_count` outputs: one for each prediction time, one for all later jumps, and its risk.
    """

    step_by_position: np.ndarray  # the event time's index, or CENSORED
    cause: np.ndarray  # by position
    cause_count: int
    output_index: np.ndarray  # by event time
    risk_weight: np.ndarray  # by event time: what a jump of 1 adds to the risk
    output_count: int
    is_kaplan_meier: bool  # whether a jump is a survival decrement, rather than a hazard increment

    def build_prediction(self, times: np.ndarray, means: np.ndarray) -> SurvivalPrediction:
        """Build a prediction from `means` over trees, of shape (cause_count * output_count, n_samples).

        The jumps in `means` must already be cumulative over time.
        """
        curve = CurveKind.SURVIVAL if self.is_kaplan_meier else CurveKind.HAZARD
        by_cause = means.reshape(self.cause_count, self.output_count, means.shape[1])
        return SurvivalPrediction.from_causes(
            [
                SurvivalPrediction.from_increments(times, outputs[:-2].T, outputs[-1].copy(), curve)
                for outputs in by_cause
            ]
        )


@kernel
def _index_event_times(
    time: np.ndarray, event: np.ndarray, train_positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each position's event time index or CENSORED, and the distinct event times in ascending order."""
    time_index = np.full(len(time), CENSORED, np.int32)
    for position in train_positions:
        time_index[position] += event[position]
    times = np.empty(len(time))
    time_count = 0
    for position in range(len(time) - 1, -1, -1):
        if time_index[position] != CENSORED:
            if time_count == 0 or times[time_count - 1] != time[position]:
                times[time_count] = time[position]
                time_count += 1
            time_index[position] = time_count - 1
    return time_index, times[:time_count]


@inline_kernel
def compute_node_jumps(
    members: Pointer, member_count: int, steps: CurveSteps, jump_indices: Pointer, jump_heights: Pointer
) -> int:
    """List the jumps of a node's curves, starting with each cause's risk, and return their count.

    `jump_indices` and `jump_heights` need a capacity of `steps.cause_count + member_count`.
    """
    for cause in range(steps.cause_count):
        jump_indices[cause], jump_heights[cause] = (cause + 1) * steps.output_count - 1, 0.0
    previous_time_index = CENSORED
    at_risk = member_count
    survival = survival_before = 1.0
    jump_count = steps.cause_count
    output_index = -1
    height = 0.0
    for i in range(member_count - 1, -1, -1):
        time_index = steps.step_by_position[members[i]]
        at_risk = at_risk if time_index == previous_time_index else i + 1
        survival_before = survival_before if time_index == previous_time_index else survival
        previous_time_index = time_index
        if time_index != CENSORED:
            cause = steps.cause[members[i]] - 1
            hazard_increment = 1.0 / at_risk
            survival_decrement = hazard_increment * survival_before
            survival -= survival_decrement
            jump_heights[cause] += (
                survival_decrement if steps.cause_count > 1 else hazard_increment
            ) * steps.risk_weight[time_index]
            jump = survival_decrement if steps.is_kaplan_meier else hazard_increment
            member_output_index = cause * steps.output_count + steps.output_index[time_index]
            jump_count += member_output_index != output_index
            height = height + jump if member_output_index == output_index else jump
            output_index = member_output_index
            jump_indices[jump_count - 1], jump_heights[jump_count - 1] = output_index, height
    return jump_count
