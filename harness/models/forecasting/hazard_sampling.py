"""Importance sampling of the pairs of a row and a bin of the time ahead, from which the boosted hazard learns.

A row is paired with every bin that its episode reaches. A pair is a case if the episode fails within that bin,
and otherwise a control. Each sampled pair is weighted by the inverse of its sampling probability.
"""

from typing import NamedTuple

import numpy as np

BIN_RATIO = 1.35  # of successive edges
MAX_BIN_COUNT = 28  # before the user's horizons are added
FIRST_EDGE_FRACTION = 0.01  # of the time scale
MIN_BINS_BEFORE_HORIZON = 3


class Pairs(NamedTuple):
    """Sampled pairs. Each field has shape (n_pairs,)."""

    row: np.ndarray
    bin: np.ndarray
    weight: np.ndarray

    def select_pairs(self, indices: np.ndarray) -> Pairs:
        """Return the pairs that `indices`, a mask or an array of indices, selects."""
        return Pairs._make(values[indices] for values in self)

    def subsample(self, importance: np.ndarray, count: float, rng: np.random.Generator) -> Pairs:
        """Keep about `count` pairs at most, with probabilities proportional to `importance`, and reweight them."""
        probability = np.ones(len(importance))
        if len(importance) > count:
            probability = importance * (count / importance.sum())
            for _ in range(3):  # redistributes the excess of the probabilities above 1
                probability = np.minimum(probability * (count / np.minimum(probability, 1).sum()), 1)
        is_kept = rng.random(len(probability)) < probability
        return self._replace(weight=self.weight / probability).select_pairs(is_kept)


def choose_bin_edges(time_scale: float, max_time: float, spacing: float, horizons: np.ndarray) -> np.ndarray:
    """Return geometrically spaced edges from 0 to `max_time`, which include the `horizons` below it.

    Parameters
    ----------
    time_scale, max_time : float
        The median and the longest time for which an episode was observed.
    spacing : float
        The typical time between readings. No bin is narrower, unless a horizon requires it.
    horizons : ndarray of shape (n_horizons,)

    Returns
    -------
    ndarray of shape (n_bins + 1,)
    """
    horizons = horizons[(horizons > 0) & (horizons < max_time)]
    first_edge = min(
        FIRST_EDGE_FRACTION * time_scale, horizons.min(initial=np.inf) / BIN_RATIO**MIN_BINS_BEFORE_HORIZON
    )
    ratio = max(BIN_RATIO, (max_time / first_edge) ** (1 / MAX_BIN_COUNT))
    edges = [0.0]
    for anchor in [*np.unique(horizons), max_time]:
        # An edge that would leave a sliver before the anchor gives way to it.
        while (step := max((ratio - 1) * edges[-1], first_edge, spacing)) * 1.5 < anchor - edges[-1]:
            edges.append(edges[-1] + step)
        edges.append(anchor)
    return np.array(edges)


def sample_cases(
    last_bin: np.ndarray, failed: np.ndarray, bin_importance: np.ndarray, count: int, rng: np.random.Generator
) -> Pairs:
    """Sample about `count` cases at most, shared by `bin_importance`. Row i's episode ends in `last_bin[i]`."""
    rows = np.flatnonzero(failed)
    bins = last_bin[rows]
    importance = bin_importance[bins] / np.bincount(bins)[bins]
    return Pairs(rows, bins, np.ones(len(rows))).subsample(importance, count, rng)


def sample_controls(
    last_bin: np.ndarray,
    last_exposure: np.ndarray,
    row_importance: np.ndarray,
    row_count: int,
    rng: np.random.Generator,
) -> Pairs:
    """Sample about `row_count` rows at most, and return all of their controls.

    Parameters
    ----------
    last_bin : ndarray of int, of shape (n_rows,)
        The bin in which each row's episode ends.
    last_exposure : ndarray of shape (n_rows,)
        The fraction of that bin for which a censored episode was observed, and 0 for a failed one.
    row_importance : ndarray of shape (n_rows,)
        Proportional to the sampling probabilities.
    row_count : int
    rng : Generator

    Returns
    -------
    Pairs
    """
    all_rows = Pairs(np.arange(len(last_bin)), last_bin, np.ones(len(last_bin)))
    rows, row_last_bin, weight = all_rows.subsample(row_importance, row_count, rng)
    bin_counts = row_last_bin + (last_exposure[rows] > 0)
    pair_rows = np.repeat(rows, bin_counts)
    bins = np.arange(len(pair_rows)) - np.repeat(bin_counts.cumsum() - bin_counts, bin_counts)
    exposure = np.where(bins == last_bin[pair_rows], last_exposure[pair_rows], 1)
    return Pairs(pair_rows, bins, exposure * np.repeat(weight, bin_counts))
