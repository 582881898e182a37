"""The out-of-bag error against the number of trees, randomForestSRC's `$err.rate`."""

from collections.abc import Sequence

import numpy as np

from harness.forest.leaves import compute_leaf_risks, iterate_out_of_bag_leaves
from harness.forest.trees import Trees
from harness.metrics.concordance import RErrorRate
from harness.survival.dataset import SurvivalDataset


def compute_error_curve(
    trees: Trees, data: SurvivalDataset, error_rates: Sequence[RErrorRate], block_size: int
) -> dict[int, list[float]]:
    """Compute the out-of-bag error of growing ensembles. As in R, an ensemble of k trees has the last k.

    Parameters
    ----------
    trees : Trees
    data : SurvivalDataset
        The training data of `trees`.
    error_rates : sequence of RErrorRate
        The error of each cause, on `data`.
    block_size : int
        The ensembles' sizes are its multiples, and the size of the whole forest.

    Returns
    -------
    dict of int to list of float
        Each cause's error, by the number of trees.
    """
    leaf_risks, errors = compute_leaf_risks(trees), {}
    risk_sums, oob_counts = np.zeros((len(data), len(error_rates))), np.zeros(len(data))
    for tree_count, (rows, leaves) in enumerate(iterate_out_of_bag_leaves(trees, data), 1):
        risk_sums[rows] += leaf_risks[leaves]
        oob_counts[rows] += 1
        if tree_count % block_size == 0 or tree_count == len(trees.members):
            risks = risk_sums.T / np.where(oob_counts, oob_counts, np.nan)
            errors[tree_count] = [
                error_rate.compute_error_rates(cause_risks[None])[0]
                for error_rate, cause_risks in zip(error_rates, risks, strict=True)
            ]
    return errors
