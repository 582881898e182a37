"""The tolerance for reproducing the best scores of a random search.

The maximum of many noisy scores has a Gumbel distribution, so the difference of two maxima is logistic.
Both have the scale of the scores' upper tail.
"""

from functools import reduce

import numpy as np

FALSE_POSITIVE_RATE = 0.001
TOP_SCORE_COUNT = 30


def estimate_tail_scale(scores: np.ndarray) -> float:
    """Estimate the tail's scale as the mean excess of the top `scores` over the next. Higher must be better."""
    ascending = np.sort(scores)
    return float(ascending[-TOP_SCORE_COUNT:].mean() - ascending[-TOP_SCORE_COUNT - 1])


def compute_tolerance(
    scale: float, value_count: int = 1, false_positive_rate: float = FALSE_POSITIVE_RATE
) -> float:
    """Compute the bound that the absolute mean of `value_count` differences exceeds at `false_positive_rate`."""
    grid, step = np.linspace(-20, 20, 4001, retstep=True)
    probabilities = reduce(np.convolve, [step / (2 * np.cosh(grid / 2)) ** 2] * value_count)
    sums = (np.arange(len(probabilities)) + 0.5) * step + value_count * grid[0]
    return scale * -float(np.interp(false_positive_rate / 2, probabilities.cumsum(), sums)) / value_count
