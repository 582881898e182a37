"""The Kaplan-Meier estimator, and the Aalen-Johansen estimator of cumulative incidence."""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import kernel
from harness.survival.prediction import SURVIVAL_TOLERANCE

NORMAL_QUANTILE_975 = 1.959963984540054
# The floor of 1 - hazard in a logarithm, so that hazards after survival reaches 0 remain recoverable.
MIN_CONDITIONAL_SURVIVAL = 1e-13


class KaplanMeier(NamedTuple):
    """A fitted Kaplan-Meier curve."""

    times: np.ndarray  # the distinct event times
    event_counts: np.ndarray  # the event count at each of `times`
    at_risk_counts: np.ndarray  # the size of the risk set at each of `times`
    survival: np.ndarray  # 1, followed by the survival after each of `times`

    def evaluate_at(self, times: np.ndarray) -> np.ndarray:
        """Return the right-continuous survival S(t) at each of `times`."""
        return self.survival[self.times.searchsorted(times, "right")]

    def evaluate_before(self, times: np.ndarray) -> np.ndarray:
        """Return the left limit S(t-) at each of `times`."""
        return self.survival[self.times.searchsorted(times)]

    @property
    def hazard(self) -> np.ndarray:
        """The discrete hazard at each event time."""
        return self.event_counts / self.at_risk_counts


def estimate_cumulative_incidence(
    time: np.ndarray,
    event: np.ndarray,
    is_target: np.ndarray,
    times: np.ndarray,
    sample_weight: np.ndarray | None = None,
) -> np.ndarray:
    """Estimate the Aalen-Johansen cumulative incidence of the target events, with its 95% confidence interval.

    The incidence is the sum of S(t_k-) * d_k / n_k over the event times t_k <= t, where d_k counts target events
    and n_k is the risk set's size. The variance is from the delta method, and the interval is symmetric on the
    log-log scale of 1 minus the incidence.

    Parameters
    ----------
    time : ndarray of shape (n_samples,)
        The event or censoring times.
    event : ndarray of bool, of shape (n_samples,)
        Whether the sample has an event of any cause.
    is_target : ndarray of bool, of shape (n_samples,)
        Whether it has an event of a target cause.
    times : ndarray of shape (n_times,)
        The evaluation times.
    sample_weight : ndarray of shape (n_samples,), optional
        Sampling weights. The variance is then the infinitesimal jackknife's, so that the interval reflects the
        number of samples, and not the sum of their weights.

    Returns
    -------
    ndarray of shape (3, n_times)
        The estimate, and its lower and upper confidence limits.
    """
    curve = fit_kaplan_meier(time, event, sample_weight=sample_weight)
    target_weights = None if sample_weight is None else sample_weight[is_target]
    target_counts = np.bincount(curve.times.searchsorted(time[is_target]), target_weights, len(curve.times))
    increments = curve.survival[:-1] * target_counts / curve.at_risk_counts
    incidence = np.append(0, increments.cumsum())[curve.times.searchsorted(times, "right")]
    later_incidence, is_reached = incidence[:, None] - increments.cumsum(), curve.times <= times[:, None]
    if sample_weight is None:
        survivor_counts = np.maximum(curve.at_risk_counts - curve.event_counts, 1)
        variance_terms = (
            later_incidence**2 * curve.hazard / survivor_counts
            + increments * (curve.survival[:-1] - increments - 2 * later_incidence) / curve.at_risk_counts
        )
        variance = (variance_terms * is_reached).sum(axis=1)
    else:
        # The derivatives of the incidence by a target event, by any event, and by being at risk, at each event time.
        by_target = is_reached * curve.survival[:-1] / curve.at_risk_counts
        by_event = -(is_reached * later_incidence) / (
            curve.at_risk_counts * np.maximum(1 - curve.hazard, MIN_CONDITIONAL_SURVIVAL)
        )
        by_risk = -(by_target * target_counts / curve.at_risk_counts + by_event * curve.hazard).cumsum(axis=1)
        by_target, by_event, by_risk = (
            np.pad(values, ((0, 0), (1, 0)))[:, curve.times.searchsorted(time, "right")]
            for values in (by_target, by_event, by_risk)
        )
        variance = (by_target * is_target + by_event * event + by_risk) ** 2 @ sample_weight**2
    with np.errstate(all="ignore"):
        return np.vstack(
            [
                incidence,
                1 - _compute_log_log_interval(1 - incidence, variance.clip(0) / (1 - incidence) ** 2)[::-1],
            ]
        )


def _compute_log_log_interval(survival: np.ndarray, variance_of_log: np.ndarray) -> np.ndarray:
    half_width = NORMAL_QUANTILE_975 * np.sqrt(variance_of_log) / -np.log(survival)
    return np.where(
        (survival > SURVIVAL_TOLERANCE) & (survival < 1),
        survival ** np.exp([half_width, -half_width]),
        survival,
    )


def compute_log_survival_decrements(hazard: np.ndarray) -> np.ndarray:
    """Return -log(1 - hazard): the amount by which each discrete hazard decreases log survival."""
    return -np.log(np.maximum(1 - hazard, MIN_CONDITIONAL_SURVIVAL))


def fit_kaplan_meier(
    time: np.ndarray,
    event: np.ndarray,
    entry: np.ndarray | None = None,
    censored_first: bool = False,
    sample_weight: np.ndarray | None = None,
) -> KaplanMeier:
    """Fit S(t), the product of 1 - d_k / n_k over the event times t_k <= t.

    d_k is the event count, and n_k the number of samples with `entry < t_k <= time`.

    Parameters
    ----------
    time : ndarray of shape (n_samples,)
        The event or censoring times.
    event : ndarray of bool, of shape (n_samples,)
        Whether each time is an event.
    entry : ndarray of shape (n_samples,), optional
        The ages at which samples came under observation.
    censored_first : bool
        The tie rule. If true, a sample that is censored at t_k is not counted in n_k.
    sample_weight : ndarray of shape (n_samples,), optional
        With these, d_k and n_k are sums of weights.
    """
    if sample_weight is not None:
        return _compute_weighted_product_limit(time, event, entry, censored_first, sample_weight)
    entries = np.empty(0) if entry is None else np.sort(entry)
    return _compute_product_limit(np.sort(time[event]), np.sort(time[~event]), entries, censored_first)


def _compute_weighted_product_limit(
    time: np.ndarray, event: np.ndarray, entry: np.ndarray | None, censored_first: bool, weight: np.ndarray
) -> KaplanMeier:
    times, event_index = np.unique(time[event], return_inverse=True)

    def sum_weights_after(indices: np.ndarray) -> np.ndarray:
        """For each k, sum the weights of the samples with `indices > k`."""
        return np.bincount(indices, weight, len(times) + 1)[:0:-1].cumsum()[::-1]

    exit_index = np.where(
        event | (not censored_first), times.searchsorted(time, "right"), times.searchsorted(time)
    )
    at_risk = sum_weights_after(exit_index)
    if entry is not None:
        at_risk = at_risk - sum_weights_after(times.searchsorted(entry, "right"))
    event_weights = np.bincount(event_index, weight[event])
    at_risk = np.maximum(at_risk, event_weights)  # against rounding errors
    return KaplanMeier(times, event_weights, at_risk, np.append(1, np.cumprod(1 - event_weights / at_risk)))


@kernel
def _compute_product_limit(
    event_times: np.ndarray, censoring_times: np.ndarray, entry_times: np.ndarray, censored_first: bool
) -> KaplanMeier:
    times, event_counts, at_risk = (
        np.empty(len(event_times)),
        np.empty(len(event_times)),
        np.empty(len(event_times)),
    )
    survival = np.ones(len(event_times) + 1)
    start = time_count = 0
    while start < len(event_times):
        event_time = event_times[start]
        end = np.searchsorted(event_times, event_time, "right")
        entered_count = (
            np.searchsorted(entry_times, event_time)
            if len(entry_times)
            else len(event_times) + len(censoring_times)
        )
        censored_count = (
            np.searchsorted(censoring_times, event_time, "right")
            if censored_first
            else np.searchsorted(censoring_times, event_time)
        )
        times[time_count], event_counts[time_count], at_risk[time_count] = (
            event_time,
            end - start,
            entered_count - start - censored_count,
        )
        survival[time_count + 1] = survival[time_count] * (
            1.0 - event_counts[time_count] / at_risk[time_count]
        )
        start, time_count = end, time_count + 1
    return KaplanMeier(
        times[:time_count], event_counts[:time_count], at_risk[:time_count], survival[: time_count + 1]
    )
