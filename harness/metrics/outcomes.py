"""The observed outcomes of a test set, and the metrics that score a prediction against them.

Each metric takes `Outcomes` and a `SurvivalPrediction` at their evaluation times, and returns a float. G is the
censoring distribution from which the scorer computed `Outcomes.weights`. The formulas use the default scorer's
left limit G(T_i-); the mlr3 scorer uses G(T_i). With sampling weights, each sample's loss is multiplied by its
weight, and each pair by the product of two. Interval-censored samples are scored by their `PseudoValues`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.metrics.brier import CensoringWeights, compute_brier_curve, compute_time_average
from harness.metrics.concordance import compute_wolbers_times, concordance_index
from harness.metrics.pseudo_values import PseudoValues
from harness.metrics.weighted_concordance import weighted_concordance_index
from harness.survival.prediction import SurvivalPrediction


class Outcomes(NamedTuple):
    """The observed outcomes of a test set.

    Attributes
    ----------
    time : ndarray of shape (n_samples,)
        The event or censoring times.
    status : ndarray of shape (n_samples,)
        0 if censored, otherwise the cause code.
    event : ndarray of bool, of shape (n_samples,)
        Whether the sample failed by one of the causes being scored.
    weights : CensoringWeights
        The evaluation times and the inverse probability of censoring weights.
    tied_censored : bool
        Whether the C-index compares an event with a sample censored at the same time.
    competing : ndarray of bool, of shape (n_samples,), or None
        Whether the sample failed by another cause.
    sample_weight : ndarray of shape (n_samples,) or None
        Sampling weights.
    pseudo_values : PseudoValues or None
        With interval censoring, they replace `time`, `event` and the censoring weights in every metric.
    """

    time: np.ndarray
    status: np.ndarray
    event: np.ndarray
    weights: CensoringWeights
    tied_censored: bool
    competing: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    pseudo_values: PseudoValues | None = None

    @property
    def resolved_weight(self) -> np.ndarray:
        """`sample_weight`, or ones."""
        return np.ones(len(self.time)) if self.sample_weight is None else self.sample_weight

    def select_times(self, indices: np.ndarray) -> Outcomes:
        """Return the outcomes with only the evaluation times at `indices`."""
        times, survivor_weights, event_weights = self.weights
        pseudo_values = self.pseudo_values
        return self._replace(
            weights=CensoringWeights(times[indices], survivor_weights[indices], event_weights),
            pseudo_values=pseudo_values
            and pseudo_values._replace(band_fractions=pseudo_values.band_fractions[:, indices]),
        )

    def compute_concordance(self, risk: np.ndarray, event_weight: np.ndarray | None = None) -> float:
        """Compute the C-index of `risk`, with each pair weighted by the `event_weight` of its earlier sample."""
        if self.pseudo_values:
            return self.pseudo_values.compute_concordance(risk, self.resolved_weight)
        if self.sample_weight is None:
            return concordance_index(self.ranking_time, self.event, risk, self.tied_censored, event_weight)
        event_weight = np.ones(len(risk)) if event_weight is None else event_weight
        return weighted_concordance_index(
            self.ranking_time, self.event, risk, event_weight, self.sample_weight
        )

    def select_causes(self, cause_codes: Sequence[int]) -> Outcomes:
        """Return the outcomes in which `cause_codes` are the events, and all other causes compete."""
        event = np.isin(self.status, cause_codes)
        return self._replace(event=event, competing=(self.status > 0) & ~event)

    @property
    def ranking_time(self) -> np.ndarray:
        """The times that the C-index compares, which are infinite after a competing event."""
        return self.time if self.competing is None else compute_wolbers_times(self.time, self.competing)

    @property
    def has_comparable_pairs(self) -> bool:
        """Whether the C-index has at least one comparable pair."""
        return not np.isnan(self.compute_concordance(self.time))


def harrell_concordance_score(outcomes: Outcomes, prediction: SurvivalPrediction) -> float:
    """Compute Harrell's C-index of `prediction.risk`, or Wolbers' with competing risks.

    `concordance_index` gives the formula and the tie rules.
    """
    return outcomes.compute_concordance(prediction.risk)


def uno_concordance_score(outcomes: Outcomes, prediction: SurvivalPrediction) -> float:
    """Compute Uno's C-index: Harrell's, with the pair (i, j) weighted by 1 / G(T_i-)^2.

    T_i is the earlier, event time. Pairs with T_i after the last evaluation time have weight 0.
    """
    weight = outcomes.weights.event_weights**2 * (outcomes.time <= outcomes.weights.times[-1])
    return outcomes.compute_concordance(prediction.risk, weight)


def mean_brier_score(outcomes: Outcomes, prediction: SurvivalPrediction) -> float:
    """Compute the integrated Brier score: its trapezoidal mean over the evaluation times."""
    return compute_time_average(outcomes.weights.times, compute_brier_scores(outcomes, prediction))


def horizon_brier_score(
    outcomes: Outcomes, prediction: SurvivalPrediction, horizons: Sequence[float]
) -> float:
    """Compute the mean of the Brier scores at `horizons`, which are among the evaluation times."""
    return float(
        compute_brier_scores(outcomes, prediction)[outcomes.weights.times.searchsorted(horizons)].mean()
    )


def compute_brier_scores(outcomes: Outcomes, prediction: SurvivalPrediction) -> np.ndarray:
    """Compute the Brier score at each evaluation time.

    With competing risks, the squared error is that of the cumulative incidence F. A competing event at or before t
    contributes F(t)^2 times its censoring weight.
    """
    times, survivor_weights, event_weights = outcomes.weights
    survival = prediction.survival
    if outcomes.pseudo_values:
        return outcomes.pseudo_values.compute_brier_scores(survival, outcomes.resolved_weight)
    if outcomes.sample_weight is not None:
        has_ended = outcomes.time[:, None] <= times
        errors = 1 - survival - (has_ended & outcomes.event[:, None])
        losses = errors**2 * np.where(has_ended, event_weights[:, None], survivor_weights)
        return outcomes.sample_weight @ losses / outcomes.sample_weight.sum()
    if outcomes.competing is None:
        return compute_brier_curve(outcomes.time, survival, outcomes.weights)
    target_scores = compute_brier_curve(
        outcomes.time, survival, CensoringWeights(times, survivor_weights, event_weights * outcomes.event)
    )
    competing_scores = compute_brier_curve(
        outcomes.time,
        1 - survival,
        CensoringWeights(times, 0 * survivor_weights, event_weights * outcomes.competing),
    )
    return target_scores + competing_scores


def time_dependent_auc_score(outcomes: Outcomes, prediction: SurvivalPrediction) -> float:
    """Compute the mean cumulative/dynamic AUC of the failure probability 1 - S(t).

    At t, the cases have an event at T_i <= t and weight 1 / G(T_i-), and the controls have T_j > t. Competing
    events up to t are neither. Probabilities within 1e-8 score 1/2. In the mean, each evaluation time is weighted
    by the total weight of the cases since the previous one. Times with no (case, control) pair are skipped, and
    the result is NaN if no time has weight.
    """
    return average_aucs(*compute_aucs(outcomes, -prediction.survival))


def compute_aucs(outcomes: Outcomes, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the AUC and the weight of each evaluation time, for `risks` of shape (n_samples, n_times)."""
    if outcomes.pseudo_values:
        return outcomes.pseudo_values.compute_aucs(risks, outcomes.resolved_weight)
    aucs = []
    cumulative_case_weight = [0.0]
    weight = outcomes.weights.event_weights
    for evaluation_time, risk in zip(outcomes.weights.times, risks.T, strict=True):
        is_control = outcomes.time > evaluation_time
        is_case = outcomes.event & (outcomes.time <= evaluation_time)
        is_scored = is_control | is_case
        scored = is_control[is_scored] * 1.0, is_case[is_scored], risk[is_scored]
        aucs.append(
            concordance_index(*scored, False, weight[is_scored])
            if outcomes.sample_weight is None
            else weighted_concordance_index(*scored, weight[is_scored], outcomes.sample_weight[is_scored])
        )
        cumulative_case_weight.append(weight * outcomes.resolved_weight @ is_case)
    return np.array(aucs), np.diff(cumulative_case_weight) * ~np.isnan(aucs)


def average_aucs(aucs: np.ndarray, time_weights: np.ndarray) -> float:
    """Return the weighted mean of the results of `compute_aucs`, or NaN if no time has weight."""
    return float(np.nan_to_num(aucs) @ time_weights / time_weights.sum()) if time_weights.any() else np.nan
