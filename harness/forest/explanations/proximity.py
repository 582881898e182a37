"""Proximity (Breiman, 2001): the fraction of trees in which two rows reach the same leaf."""

import numpy as np
from scipy import sparse

from harness.exceptions import InputError
from harness.forest.leaves import find_leaves
from harness.forest.trees import Trees

ROW_SUBSETS = ("inbag", "oob", "all")
MAX_PROXIMITY_ROW_COUNT = 20_000  # a result of 3.2 GB
ROWS_PER_BLOCK = 256


def check_proximity_size(row_count: int) -> None:
    """Raise an InputError if `row_count` exceeds `MAX_PROXIMITY_ROW_COUNT`."""
    if row_count > MAX_PROXIMITY_ROW_COUNT:
        raise InputError(
            f"Proximity is limited to {MAX_PROXIMITY_ROW_COUNT:,} rows, got {row_count:,}, whose matrix would "
            f"take {8e-9 * row_count**2:,.1f} GB. Pass a sample of the rows as X."
        )


def compute_proximity(trees: Trees, features: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Compute the proximity of each pair of rows, over the trees that count both.

    Parameters
    ----------
    trees : Trees
    features : ndarray of shape (n_samples, n_features)
        The encoded rows.
    is_counted : ndarray of bool, of shape (n_samples, n_trees)
        Whether each tree counts each row.

    Returns
    -------
    ndarray of shape (n_samples, n_samples)
        NaN for a pair that no tree counts.
    """
    row_count = len(features)
    # float32 holds every count exactly, since there are fewer than 2^24 trees.
    tree_indicators = is_counted.astype(np.float32)
    leaves = find_leaves(trees, features)[is_counted]
    leaf_indicators = sparse.csr_array(
        (np.ones(len(leaves), np.float32), leaves, np.append(0, is_counted.sum(axis=1).cumsum())),
        shape=(row_count, len(trees.nodes.feature)),
    )
    rows_by_leaf, proximity = leaf_indicators.T.tocsr(), np.empty((row_count, row_count))
    for start in range(0, row_count, ROWS_PER_BLOCK):
        block = slice(start, start + ROWS_PER_BLOCK)
        proximity[block] = (leaf_indicators[block] @ rows_by_leaf).toarray()
        with np.errstate(invalid="ignore"):
            proximity[block] /= tree_indicators[block] @ tree_indicators.T
    return proximity
