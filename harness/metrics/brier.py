"""The Brier score with inverse probability of censoring weights (Graf et al., 1999)."""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import kernel
from harness.survival.kaplan_meier import KaplanMeier, fit_kaplan_meier


def fit_censoring_distribution(
    time: np.ndarray, event: np.ndarray, events_first: bool, sample_weight: np.ndarray | None = None
) -> KaplanMeier:
    """Estimate G(t), the probability of being uncensored after t, by the reverse Kaplan-Meier method.

    Parameters
    ----------
    time : ndarray of shape (n_samples,)
        The event or censoring times.
    event : ndarray of bool, of shape (n_samples,)
        Whether each time is an event.
    events_first : bool
        The tie rule. If true, a sample with an event at t is not at risk of being censored at t.
    sample_weight : ndarray of shape (n_samples,), optional
        Sampling weights.
    """
    return fit_kaplan_meier(time, ~event, censored_first=events_first, sample_weight=sample_weight)


class CensoringWeights(NamedTuple):
    """Inverse probability of censoring weights."""

    times: np.ndarray  # (n_times,): the ascending evaluation times
    survivor_weights: np.ndarray  # (n_times,): the weight of a sample that survives beyond each time
    event_weights: np.ndarray  # (n_samples,): a sample's weight at and after its event time; 0 if censored


@kernel
def compute_brier_curve(time: np.ndarray, survival: np.ndarray, weights: CensoringWeights) -> np.ndarray:
    """Compute the Brier score at each evaluation time t.

    With the predicted survival S_i and the observed time T_i, it is the mean over samples of::

        1[T_i > t] * survivor_weight(t) * (1 - S_i(t))^2  +  1[T_i <= t] * event_weight_i * S_i(t)^2

    So an event at exactly t counts as having occurred, and a sample censored at or before t contributes 0.

    Parameters
    ----------
    time : ndarray of shape (n_samples,)
        The event or censoring times.
    survival : ndarray of shape (n_samples, n_times)
        The predicted survival probabilities. Fortran order is fastest.
    weights : CensoringWeights
        The evaluation times and the weights.

    Returns
    -------
    ndarray of shape (n_times,)
    """
    scores = np.empty(len(weights.times))
    for k, evaluation_time in enumerate(weights.times):
        survivor_loss = event_loss = 0.0
        for sample in range(len(time)):
            if time[sample] > evaluation_time:
                survivor_loss += (1.0 - survival[sample, k]) ** 2
            else:
                event_loss += survival[sample, k] ** 2 * weights.event_weights[sample]
        scores[k] = (survivor_loss * weights.survivor_weights[k] + event_loss) / len(time)
    return scores


@kernel
def compute_time_average(times: np.ndarray, scores: np.ndarray) -> float:
    """Return the trapezoidal integral of `scores` over the ascending `times`, divided by their range.

    With a single time, the result is the score at that time.
    """
    area = 0.0
    for k in range(1, len(times)):
        area += (times[k] - times[k - 1]) * (scores[k] + scores[k - 1]) / 2
    return area / (times[-1] - times[0]) if len(times) > 1 else scores[0]
