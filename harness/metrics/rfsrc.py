"""The error rate and the CRPS that randomForestSRC 3.10.0 prints, with its conventions."""

import math
from typing import NamedTuple

import numpy as np

from harness.metrics.brier import CensoringWeights, compute_brier_curve, fit_censoring_distribution
from harness.metrics.concordance import RErrorRate
from harness.survival.prediction import SurvivalPrediction

# R trims the largest weights until the events' effective sample size reaches the larger of these two.
MIN_EFFECTIVE_EVENT_COUNT = 20
MIN_EFFECTIVE_EVENT_FRACTION = 0.2
TRIMMED_WEIGHT = 2.0**-52
CENSORING_SURVIVAL_EPSILON = 1e-12


class ROutcomes(NamedTuple):
    """The outcomes of a test set, with the training outcomes from which R estimates the censoring distribution.

    For out-of-bag predictions, both are the training set's.

    Attributes
    ----------
    time, status : ndarray of shape (n_samples,)
        The event or censoring times, and 0 if censored or otherwise the cause code.
    train_time, train_status : ndarray of shape (n_train_samples,)
        The same for the training set.
    cause_codes : tuple of int
        The causes whose error rate is computed, which count as one.
    """

    time: np.ndarray
    status: np.ndarray
    train_time: np.ndarray
    train_status: np.ndarray
    cause_codes: tuple[int, ...] = (1,)

    def build_error_rate(self, use_uno: bool) -> RErrorRate:
        """Return the error rate of R's argument ``use.uno``."""
        weight = compute_uno_weights(self.time, self.train_time, self.train_status) if use_uno else None
        return RErrorRate(self.time, self.status, self.cause_codes, weight)


def compute_uno_weights(time: np.ndarray, train_time: np.ndarray, train_status: np.ndarray) -> np.ndarray:
    """Compute the weights 1 / G(T-)^2 of R's ``use.uno = TRUE``.

    G is the training set's censoring distribution, in which R counts every status other than 1 as censored. Where
    G(T-) is below a threshold, the weight is 2^-52. The threshold is the lowest at which the remaining training
    events have an effective sample size, sum(w)^2 / sum(w^2), of at least 20 and of at least 20% of all events.

    Parameters
    ----------
    time : ndarray of shape (n_samples,)
        The event or censoring times T.
    train_time, train_status : ndarray of shape (n_train_samples,)
        The training outcomes.

    Returns
    -------
    ndarray of shape (n_samples,)
    """
    censoring = fit_censoring_distribution(train_time, train_status == 1, events_first=True)
    threshold = _find_trimming_threshold(censoring.evaluate_before(train_time[train_status > 0]))
    censoring_survival = censoring.evaluate_before(time)
    weights = censoring_survival.clip(CENSORING_SURVIVAL_EPSILON) ** -2
    return np.where(censoring_survival >= threshold, weights, TRIMMED_WEIGHT)


def _find_trimming_threshold(censoring_survival: np.ndarray) -> float:
    """Return the lowest G(T-) that keeps its weight, given the value at each training event."""
    event_count = len(censoring_survival)
    if event_count <= 1 or censoring_survival.min() >= 1 - CENSORING_SURVIVAL_EPSILON:
        return 0.0
    required_size = max(MIN_EFFECTIVE_EVENT_COUNT, math.ceil(MIN_EFFECTIVE_EVENT_FRACTION * event_count))
    descending = np.sort(censoring_survival)[::-1]
    weights = descending**-2
    is_sufficient = weights.cumsum() ** 2 / (weights**2).cumsum() >= required_size
    # At least `required_size` events are kept, even if their effective sample size is lower.
    is_sufficient[min(required_size, event_count) - 1] = True
    return descending[is_sufficient][-1]


def compute_r_brier_curve(outcomes: ROutcomes, times: np.ndarray, survival: np.ndarray) -> np.ndarray:
    """Compute R's ``get.brier.survival(fit)$brier.score``.

    An event at T has weight 1 / G(T-), and a survivor at t has weight 1 / G(t). G is the training set's censoring
    distribution, in which events precede censoring at a tied time.

    Parameters
    ----------
    outcomes : ROutcomes
    times : ndarray of shape (n_times,)
        The ascending evaluation times.
    survival : ndarray of shape (n_samples, n_times)
        The predicted survival probabilities, or NaN for a sample that has no prediction. As in R, such a sample
        enters the mean, with a loss of 0, only from the time at which it is censored.

    Returns
    -------
    ndarray of shape (n_times,)
        NaN at a time when a sample with a prediction has an infinite weight.
    """
    censoring = fit_censoring_distribution(outcomes.train_time, outcomes.train_status > 0, events_first=True)
    has_prediction, event = ~np.isnan(survival[:, 0]), outcomes.status > 0
    time = outcomes.time[has_prediction]
    if not len(time):
        return np.full(len(times), np.nan)
    weights = CensoringWeights(
        times,
        _invert_probabilities(censoring.evaluate_at(times), times < time.max()),
        _invert_probabilities(censoring.evaluate_before(time), event[has_prediction]),
    )
    scores = compute_brier_curve(time, survival.T.compress(has_prediction, axis=1).T, weights)
    zero_loss_counts = np.sort(outcomes.time[~has_prediction & ~event]).searchsorted(times, "right")
    return scores * len(time) / (len(time) + zero_loss_counts)


def _invert_probabilities(probabilities: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Return 1 / `probabilities` where `is_used`, with NaN in place of infinity, and 0 elsewhere."""
    return np.where(is_used, 1 / np.where(probabilities > 0, probabilities, np.nan), 0.0)


def compute_crps(times: np.ndarray, brier_scores: np.ndarray, standardize: bool = False) -> float:
    """Return the trapezoidal integral of `brier_scores` over `times`, divided by the last time if `standardize`."""
    crps = float(np.trapezoid(brier_scores, times))
    if not standardize:
        return crps
    return crps / float(times[-1]) if times[-1] > 0 else math.nan


def score_error_rate(outcomes: ROutcomes, prediction: SurvivalPrediction, use_uno: bool) -> float:
    """Compute R's ``$err.rate`` from `prediction.risk`. `RErrorRate` gives the formula and the tie rules."""
    return float(outcomes.build_error_rate(use_uno).compute_error_rates(prediction.risk[None])[0])


def score_crps(outcomes: ROutcomes, prediction: SurvivalPrediction, standardize: bool) -> float:
    """Compute R's ``$crps`` or ``$crps.std`` over `prediction.times`, which are R's ``$time.interest``."""
    brier_scores = compute_r_brier_curve(outcomes, prediction.times, prediction.survival)
    return compute_crps(prediction.times, brier_scores, standardize)
