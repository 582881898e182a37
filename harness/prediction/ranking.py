"""Sorting by many keys, of which the later ones rarely matter."""

import numpy as np


def rank_descending(keys: np.ndarray) -> np.ndarray:
    """Rank rows from 1 by descending keys, in lexicographic order. NaN is last, and ties keep their order.

    A key is sorted only among the rows whose ties it breaks, so a hundred horizons cost little more than one.

    Parameters
    ----------
    keys : ndarray of shape (n_rows, n_keys)

    Returns
    -------
    ndarray of int, of shape (n_rows,)
    """
    order = np.arange(len(keys))
    # The positions in `order` of the rows that are still tied, and each one's group of ties.
    positions, group = order.copy(), np.zeros(len(keys), int)
    for key in keys.T:
        values = np.nan_to_num(-key[order[positions]], nan=np.inf)
        if not ((values[1:] != values[:-1]) & (group[1:] == group[:-1])).any():
            continue
        permutation = np.lexsort((values, group))
        order[positions], values = order[positions[permutation]], values[permutation]
        group = np.append(0, (values[1:] != values[:-1]) | (group[1:] != group[:-1])).cumsum()
        is_tied = np.bincount(group)[group] > 1
        positions, group = positions[is_tied], group[is_tied]
    ranks = np.empty(len(keys), int)
    ranks[order] = np.arange(1, len(keys) + 1)
    return ranks
