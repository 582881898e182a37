"""The random variation of a score between replicates of one configuration."""

import numpy as np

# The expected maximum of ten standard normal variables.
EXPECTED_MAX_OF_TEN = 1.5388
TOP_FRACTION = 0.1


def estimate_noise_std(replicates: np.ndarray, sign: int, is_paired: bool) -> float:
    """Estimate the standard deviation of one score among the best tenth of the configurations.

    Parameters
    ----------
    replicates : ndarray of shape (n_configurations, n_replicates)
        The scores.
    sign : {1, -1}
        1 if a higher score is better.
    is_paired : bool
        Whether a replicate's configurations share their folds. The folds' common effect is then removed, since it
        does not affect which configuration is selected.

    Returns
    -------
    float
    """
    top_count = max(2, round(TOP_FRACTION * len(replicates)))
    top_scores = replicates[np.argsort(-sign * replicates.mean(axis=1), kind="stable")[:top_count]]
    if is_paired:
        top_scores = (top_scores - top_scores.mean(axis=0)) * np.sqrt(len(top_scores) / (len(top_scores) - 1))
    return float(np.sqrt(top_scores.var(axis=1, ddof=1).mean()))
