"""The prediction interval for a value whose seed was not published."""

from typing import NamedTuple

import numpy as np

from harness.model_selection.confidence_intervals import compute_margin

NORMAL_FALSE_POSITIVE_RATE = 0.002


class PredictionInterval(NamedTuple):
    """The range in which a value computed with one more seed is expected."""

    low: float
    high: float
    false_positive_rate: float  # an upper bound that holds for any distribution


def compute_prediction_interval(samples: np.ndarray) -> PredictionInterval:
    """Compute Student's prediction interval, widened to contain all `samples`.

    A correct value is as likely as each of the n samples to be the minimum or the maximum, so 2 / (n + 1) bounds
    the probability that it falls outside. Student's interval lowers that tenfold for approximately normal values.
    """
    sample_count = len(samples)
    margin = compute_margin(
        samples.std(ddof=1) * np.sqrt(1 + 1 / sample_count), sample_count - 1, 1 - NORMAL_FALSE_POSITIVE_RATE
    )
    return PredictionInterval(
        min(samples.mean() - margin, samples.min()),
        max(samples.mean() + margin, samples.max()),
        2 / (sample_count + 1),
    )
