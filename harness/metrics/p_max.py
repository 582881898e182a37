"""mlr3proba's `p_max`, which ends the Brier score's integral where few test samples remain at risk."""

from typing import override

import numpy as np

from harness.metrics.brier import CensoringWeights
from harness.metrics.scorers import Mlr3Scorer, ScoringConfig


class TruncatedMlr3Scorer(Mlr3Scorer):
    """Scores up to the first test time before which more than `p_max` of the test samples have left the risk set.

    mlr3proba calls that fraction the censoring proportion, but it counts failures too.

    Parameters
    ----------
    time, status, config
        As for `SurvivalScorer`.
    p_max : float
        A fraction in (0, 1].
    """

    def __init__(self, time: np.ndarray, status: np.ndarray, config: ScoringConfig, p_max: float) -> None:
        super().__init__(time, status, config)
        self.p_max = p_max

    @override
    def compute_weights(
        self, train: np.ndarray, test: np.ndarray, times: np.ndarray | None = None
    ) -> CensoringWeights:
        if times is None:
            times, counts = np.unique(self.time[test], return_counts=True)
            at_risk_counts = counts[::-1].cumsum()[::-1]
            # This is mlr3proba's expression, whose rounding decides a fraction that equals p_max.
            times = times[: np.count_nonzero(1 - at_risk_counts / len(test) <= self.p_max) + 1]
        return super().compute_weights(train, test, times)

    @override
    def select_samples(self, indices: np.ndarray) -> TruncatedMlr3Scorer:
        return TruncatedMlr3Scorer(self.time[indices], self.status[indices], self.config, self.p_max)
