"""The scorer of failures that were found at inspections."""

from typing import override

import numpy as np

from harness.exceptions import InputError
from harness.metrics.brier import CensoringWeights
from harness.metrics.outcomes import Outcomes
from harness.metrics.pseudo_values import PseudoValues
from harness.metrics.scorers import (
    DEFAULT_SCORING,
    ScoringConfig,
    SurvivalScorer,
    has_enough_at_risk,
    select_scoring_times,
)
from harness.survival.fleet_curve import find_band_ends
from harness.survival.prediction import CurveKind
from harness.survival.turnbull import fit_turnbull

MIN_BAND_COUNT = 3


class IntervalScorer(SurvivalScorer):
    """Scores interval-censored samples by their pseudo-values, at the ends of the age bands.

    As in `HorizonScorer`, these come from all samples' outcomes. They define the metric, and never reach a model.

    Parameters
    ----------
    time_lower, time, status : ndarray of shape (n_samples,)
        As in `SurvivalDataset`, with one cause.
    config : ScoringConfig
    sample_weight : ndarray of shape (n_samples,), optional

    Raises
    ------
    InputError
        If no age is known to divide earlier failures from later ones.
    """

    curve, tied_censored = CurveKind.SURVIVAL, True

    def __init__(
        self,
        time_lower: np.ndarray,
        time: np.ndarray,
        status: np.ndarray,
        config: ScoringConfig = DEFAULT_SCORING,
        sample_weight: np.ndarray | None = None,
    ) -> None:
        super().__init__(time, status, config)
        self._time_lower = time_lower
        self._weight = np.ones(len(time)) if sample_weight is None else sample_weight
        estimate = fit_turnbull(time_lower, time, self.event, sample_weight)
        if len(estimate.mass) < 2:
            raise InputError(
                "No failure can be scored: no unit is known to have outlasted another's failure."
            )
        # The last interval is a band of its own if it holds the survivors.
        mass = estimate.mass[np.isfinite(estimate.right)]
        band_ends = np.union1d(
            find_band_ends(mass, float(self.event.sum()), MIN_BAND_COUNT), [len(estimate.mass)]
        )
        band_ends = band_ends if len(band_ends) > 1 else np.append(len(mass) - 1, band_ends)
        candidates = estimate.right[band_ends[:-1] - 1]
        is_stable = has_enough_at_risk(time_lower, sample_weight, candidates, "left") | (
            candidates == candidates[0]
        )
        self.times = select_scoring_times(candidates, is_stable, np.inf, config)
        ranges = estimate.locate_samples(time_lower, time, self.event)
        self._pseudo_values = PseudoValues.from_estimate(
            estimate, ranges, self._weight, band_ends, self.times
        )

    @override
    def compute_weights(self, train: np.ndarray, test: np.ndarray) -> CensoringWeights:
        return CensoringWeights(self.times, np.ones(len(self.times)), np.ones(len(test)))

    @override
    def get_outcomes(self, train: np.ndarray, test: np.ndarray) -> Outcomes:
        outcomes = super().get_outcomes(train, test)
        return outcomes._replace(
            sample_weight=self._weight[test], pseudo_values=self._pseudo_values.select_samples(test)
        )

    @override
    def select_samples(self, indices: np.ndarray) -> SurvivalScorer:
        return IntervalScorer(
            self._time_lower[indices],
            self.time[indices],
            self.status[indices],
            self.config,
            self._weight[indices],
        )
