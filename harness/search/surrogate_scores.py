"""The compiled scoring of test sets by a `FoldSurrogate`.

It is apart from the fitting because every module that a kernel's file imports is part of the kernel cache's key.
"""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import kernel
from harness.metrics.brier import CensoringWeights, compute_brier_curve, compute_time_average


class FoldSurrogate(NamedTuple):
    """A linear model of one configuration's held-out predictions.

    Attributes
    ----------
    risk : ndarray of shape (n_samples,)
        Each sample's mean held-out risk.
    influence : ndarray of shape (n_samples, n_samples)
        The relative change in sample i's risk if sample j is in its test fold. Each row sums to 0.
    survival, survival_slope : ndarray of shape (n_samples, n_times)
        The mean held-out curves at the scorer's times, and their derivatives by that relative change.
    """

    risk: np.ndarray
    influence: np.ndarray
    survival: np.ndarray
    survival_slope: np.ndarray


@kernel
def score_test_sets(
    surrogate: FoldSurrogate,
    time: np.ndarray,
    event: np.ndarray,
    weights: CensoringWeights,
    uses_test_times: bool,
    samples: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """Return the C-index and the Brier score of each test set, `samples[offsets[k]:offsets[k + 1]]`."""
    scores = np.empty((len(offsets) - 1, 2))
    for test_index in range(len(scores)):
        test = samples[offsets[test_index] : offsets[test_index + 1]]
        time_indices, time_count = np.empty(len(weights.times), np.int64), 0
        for k, evaluation_time in enumerate(weights.times):
            is_scored = not uses_test_times
            for i in test:
                is_scored |= time[i] == evaluation_time
            time_indices[time_count] = k
            time_count += is_scored
        time_indices = time_indices[:time_count]
        risk, survival = np.empty(len(test)), np.empty((len(test), time_count))
        for row, i in enumerate(test):
            change = 0.0
            for j in test:
                change += surrogate.influence[i, j]
            risk[row] = surrogate.risk[i] * (1 + change)
            for column, time_index in enumerate(time_indices):
                survival[row, column] = (
                    surrogate.survival[i, time_index] + change * surrogate.survival_slope[i, time_index]
                )
        concordant_count = pair_count = 0
        for row, i in enumerate(test):
            for other_row, j in enumerate(test):
                is_comparable = event[i] & (time[i] < time[j])
                pair_count += is_comparable
                concordant_count += is_comparable & (risk[row] > risk[other_row])
        test_weights = CensoringWeights(
            weights.times[time_indices], weights.survivor_weights[time_indices], weights.event_weights[test]
        )
        scores[test_index, 0] = concordant_count / max(pair_count, 1)
        scores[test_index, 1] = compute_time_average(
            test_weights.times, compute_brier_curve(time[test], survival, test_weights)
        )
    return scores
