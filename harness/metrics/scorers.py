"""Scorers: the times and censoring weights with which a split's metrics are computed.

docs/definitions.md compares the two.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from harness.exceptions import InputError
from harness.metrics.brier import CensoringWeights, fit_censoring_distribution
from harness.metrics.outcomes import Outcomes
from harness.metrics.registry import DEFAULT_METRIC_NAMES, METRICS, Metric
from harness.metrics.rfsrc import ROutcomes
from harness.survival.dataset import Causes
from harness.survival.prediction import CurveKind, SurvivalPrediction
from harness.survival.split import Split
from harness.survival.time_grid import build_time_grid
from harness.utils.sampling import sample_evenly

# mlr3proba's substitute for a censoring survival of 0.
MLR3_EPSILON = 0.001
# The default horizon ends where a censoring weight would exceed 5, or too few samples remain at risk.
MIN_CENSORING_SURVIVAL = 0.2
MIN_FRACTION_AT_RISK = 0.05
MAX_TIME_COUNT = 50
DEFAULT_METRICS = tuple(METRICS[name] for name in DEFAULT_METRIC_NAMES)


class ScoringConfig(NamedTuple):
    """The metrics to compute, the failures of interest, and the last time to score."""

    metrics: Sequence[Metric] = DEFAULT_METRICS
    causes: Causes = Causes()
    horizon: float | None = None  # None: as late as the data allow
    ntime: int | tuple[float, ...] = 0  # R's argument, which selects the training event times of the CRPS
    horizons: tuple[float, ...] = ()  # further times to score, for the metrics that name them


DEFAULT_SCORING = ScoringConfig()


class SurvivalScorer(ABC):
    """Scores predictions for any subset of a dataset.

    Parameters
    ----------
    time, status : ndarray of shape (n_samples,)
        Every sample's follow-up time, and 0 if censored or else its cause code.
    config : ScoringConfig
        What to compute.
    """

    curve: ClassVar[CurveKind]  # the curve that a forest must predict
    tied_censored: ClassVar[bool]  # whether a failure and a censoring at the same time are a comparable pair

    def __init__(self, time: np.ndarray, status: np.ndarray, config: ScoringConfig = DEFAULT_SCORING) -> None:
        self.time, self.status, self.event, self.config = time, status, status > 0, config

    @abstractmethod
    def compute_weights(self, train: np.ndarray, test: np.ndarray) -> CensoringWeights:
        """Return the times to score and the inverse-probability-of-censoring weights of the `test` samples."""

    def get_outcomes(self, train: np.ndarray, test: np.ndarray) -> Outcomes:
        """Return the outcomes of the `test` samples, in which an event is a failure of interest."""
        weights = self.compute_weights(train, test)
        outcomes = Outcomes(self.time[test], self.status[test], self.event[test], weights, self.tied_censored)
        return (
            outcomes.select_causes(self.config.causes.target_codes)
            if self.config.causes.is_multiple
            else outcomes
        )

    def prepare(self, split: Split, max_time_count: int | None = None) -> SurvivalSplitScorer:
        """Return the scorer of one split, optionally at only `max_time_count` times that include the last."""
        return SurvivalSplitScorer(self, split, max_time_count)

    def score(self, outcomes: Outcomes, prediction: SurvivalPrediction) -> dict[str, float]:
        """Compute each metric, except R's, from curves at `outcomes.weights.times`.

        The metric of a single cause is NaN if no test sample has that cause.

        Raises
        ------
        InputError
            If any other metric is undefined on these samples.
        """
        scores, of_interest = {}, prediction.select_causes(self.config.causes.target_codes)
        for metric in self.config.metrics:
            if metric.uses_r_outcomes:
                continue
            if metric.cause_codes:
                scores[metric.name] = metric.function(
                    outcomes.select_causes(metric.cause_codes), prediction.select_causes(metric.cause_codes)
                )
            else:
                scores[metric.name] = _require_defined(metric, metric.function(outcomes, of_interest))
        return scores

    def select_samples(self, indices: np.ndarray) -> SurvivalScorer:
        """Return the scorer of the dataset that has only the samples at `indices`."""
        return type(self)(self.time[indices], self.status[indices], self.config)


class SurvivalSplitScorer:
    """Scores any number of predictions for one split. `SurvivalScorer.prepare` builds it."""

    def __init__(self, scorer: SurvivalScorer, split: Split, max_time_count: int | None) -> None:
        self._scorer, self._split, self._max_time_count = scorer, split, max_time_count
        self.outcomes = self._get_outcomes(split.test)
        self.times = self.outcomes.weights.times
        self._r_metrics = [metric for metric in scorer.config.metrics if metric.uses_r_outcomes]
        self._crps_times = self._build_crps_times()
        if len(self._crps_times):
            self.times = np.union1d(self.times, self._crps_times)
        if split.out_of_bag:
            self._is_test = np.isin(np.arange(len(split.train)), split.test)

    def score(self, prediction: SurvivalPrediction) -> dict[str, float]:
        """Compute each metric. An out-of-bag prediction covers all samples; those in every bag are skipped."""
        if not self._r_metrics:
            return self._score_outcomes(prediction)
        scores = self._score_outcomes(_select_times(prediction, self.outcomes.weights.times))
        scores |= self._score_r_outcomes(_select_times(prediction, self._crps_times))
        return {metric.name: scores[metric.name] for metric in self._scorer.config.metrics}

    def _build_crps_times(self) -> np.ndarray:
        """Return R's `time.interest` for the training samples, or no times if no metric needs it."""
        scorer, train = self._scorer, self._split.train
        if not (names := [metric.name for metric in self._r_metrics if metric.requires_curves]):
            return np.empty(0)
        if scorer.config.causes.is_multiple:
            raise InputError(f'The metric "{names[0]}" is undefined with competing causes. Use "brier".')
        if scorer.curve is not CurveKind.SURVIVAL:
            raise InputError(f'The metric "{names[0]}" cannot be combined with the "mlr3" convention.')
        return build_time_grid(np.unique(scorer.time[train][scorer.event[train]]), scorer.config.ntime)

    def _score_r_outcomes(self, prediction: SurvivalPrediction) -> dict[str, float]:
        time, status, train, test = (
            self._scorer.time,
            self._scorer.status,
            self._split.train,
            self._split.test,
        )
        if self._split.out_of_bag:
            test, prediction = np.flatnonzero(self._is_test), prediction.select_samples(self._is_test)
        scores = {}
        for metric in self._r_metrics:
            cause_codes = metric.cause_codes or self._scorer.config.causes.target_codes
            outcomes = ROutcomes(time[test], status[test], time[train], status[train], cause_codes)
            score = metric.function(outcomes, prediction.select_causes(cause_codes))
            scores[metric.name] = score if metric.cause_codes else _require_defined(metric, score)
        return scores

    def _score_outcomes(self, prediction: SurvivalPrediction) -> dict[str, float]:
        if not self._split.out_of_bag:
            return self._scorer.score(self.outcomes, prediction)
        scored = self._is_test & ~np.isnan(prediction.risk)
        outcomes = (
            self.outcomes
            if scored.sum() == len(self._split.test)
            else self._get_outcomes(np.flatnonzero(scored))
        )
        return self._scorer.score(outcomes, prediction if scored.all() else prediction.select_samples(scored))

    def _get_outcomes(self, test: np.ndarray) -> Outcomes:
        outcomes = self._scorer.get_outcomes(self._split.train, test)
        if self._max_time_count is None:
            return outcomes
        times = outcomes.weights.times
        kept = np.union1d(sample_evenly(times, self._max_time_count), self._scorer.config.horizons)
        return outcomes.select_times(times.searchsorted(kept))


def _require_defined(metric: Metric, score: float) -> float:
    if math.isnan(score):
        requirement = (
            "training rows that remain uncensored for as long as the test rows are followed"
            if metric.uses_r_outcomes and metric.requires_curves
            else "a failure before another unit's time"
        )
        raise InputError(f"A test fold has no {metric.label}. That needs {requirement}.")
    return score


def _select_times(prediction: SurvivalPrediction, times: np.ndarray) -> SurvivalPrediction:
    """Return `prediction` at `times`, which are among its own. One without curves is unchanged."""
    if len(times) == len(prediction.times) or not prediction.values.size:
        return prediction
    return prediction._replace(
        times=times,
        values=prediction.values.T[prediction.times.searchsorted(times)].T,
        by_cause=tuple(_select_times(cause, times) for cause in prediction.by_cause),
    )


class Mlr3Scorer(SurvivalScorer):
    """mlr3proba 0.7.4's conventions. A late failure can have a weight of 1,000, so use it only to reproduce."""

    curve, tied_censored = CurveKind.HAZARD, False

    def compute_weights(
        self, train: np.ndarray, test: np.ndarray, times: np.ndarray | None = None
    ) -> CensoringWeights:
        """Return weights from the censoring curve of `train`, by default at the distinct times of `test`."""
        times = np.unique(self.time[test]) if times is None else times
        censoring = fit_censoring_distribution(self.time[train], self.event[train], False)
        censoring.survival[censoring.survival == 0] = MLR3_EPSILON
        return CensoringWeights(
            times, 1 / censoring.evaluate_at(times), self.event[test] / censoring.evaluate_at(self.time[test])
        )


class HorizonScorer(SurvivalScorer):
    """The default: every split is scored at the same times, up to a horizon at which the weights are stable.

    The times and weights come from all samples' outcomes. They define the metric, and never reach a model.
    With `sample_weight`, of shape (n_samples,), they and every metric are those of the fleet that was sampled.
    """

    curve, tied_censored = CurveKind.SURVIVAL, True

    def __init__(
        self,
        time: np.ndarray,
        status: np.ndarray,
        config: ScoringConfig = DEFAULT_SCORING,
        sample_weight: np.ndarray | None = None,
    ) -> None:
        super().__init__(time, status, config)
        self.sample_weight = sample_weight
        censoring = fit_censoring_distribution(time, self.event, True, sample_weight)
        candidates = np.unique(time[self.event])
        is_stable = (censoring.evaluate_at(candidates) >= MIN_CENSORING_SURVIVAL) & has_enough_at_risk(
            time, sample_weight, candidates, "right"
        )
        self.times = select_scoring_times(candidates, is_stable, time.max(), config)
        self._survivor_weight = 1 / censoring.evaluate_at(self.times)
        self._failure_weight = self.event / censoring.evaluate_before(time)

    def compute_weights(self, train: np.ndarray, test: np.ndarray) -> CensoringWeights:
        """Return the `test` samples' weights, from the censoring curve of all samples."""
        return CensoringWeights(self.times, self._survivor_weight, self._failure_weight[test])

    def get_outcomes(self, train: np.ndarray, test: np.ndarray) -> Outcomes:
        """Return the outcomes of the `test` samples, with their sampling weights."""
        outcomes = super().get_outcomes(train, test)
        return (
            outcomes
            if self.sample_weight is None
            else outcomes._replace(sample_weight=self.sample_weight[test])
        )

    def select_samples(self, indices: np.ndarray) -> SurvivalScorer:
        """Return the scorer of the dataset that has only the samples at `indices`."""
        sample_weight = None if self.sample_weight is None else self.sample_weight[indices]
        return HorizonScorer(self.time[indices], self.status[indices], self.config, sample_weight)


def has_enough_at_risk(
    time: np.ndarray, sample_weight: np.ndarray | None, times: np.ndarray, side: Literal["left", "right"]
) -> np.ndarray:
    """Return whether `MIN_FRACTION_AT_RISK` of the fleet has `time > t` (`>=` for "left") at each of `times`."""
    order = time.argsort()
    cumulative = (
        np.arange(len(time) + 1) if sample_weight is None else np.append(0, sample_weight[order].cumsum())
    )
    return (
        cumulative[-1] - cumulative[time[order].searchsorted(times, side)]
        >= MIN_FRACTION_AT_RISK * cumulative[-1]
    )


def select_scoring_times(
    candidates: np.ndarray, is_stable: np.ndarray, time_limit: float, config: ScoringConfig
) -> np.ndarray:
    """Return the times to score.

    Parameters
    ----------
    candidates : ndarray of shape (n_candidates,)
        Ascending times.
    is_stable : ndarray of bool, of shape (n_candidates,)
        Those to score if `config` has no horizon.
    time_limit : float
        With `config.horizon`, only earlier times are scored.
    config : ScoringConfig

    Raises
    ------
    InputError
        If there is no time to score.
    """
    is_scored = is_stable
    if config.horizon is not None:
        candidates = np.union1d(candidates, config.horizon)
        is_scored = (candidates <= config.horizon) & (candidates < time_limit)
    if not is_scored.any():
        raise InputError("No failure can be scored: by the first, nearly every unit's record has ended.")
    return np.union1d(sample_evenly(candidates[is_scored], MAX_TIME_COUNT), config.horizons)


SCORERS: dict[str, type[SurvivalScorer]] = {"horizon": HorizonScorer, "mlr3": Mlr3Scorer}
