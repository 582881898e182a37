"""A cluster bootstrap that scores all its resamples at once, without materializing their rows."""

from typing import NamedTuple, Self

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.metrics.concordance import RISK_TIE_TOLERANCE


class ClusterBootstrap(NamedTuple):
    """Resamples of whole entities. Row i occurs `draw_counts[entity_codes[i], k]` times in resample k.

    Attributes
    ----------
    entity_codes : ndarray of int, shape (n_rows,)
    draw_counts : ndarray of uint8, shape (n_entities, n_resamples)
    """

    entity_codes: np.ndarray
    draw_counts: np.ndarray

    @classmethod
    def from_entities(cls, entity_codes: np.ndarray, resample_count: int, seed: int) -> Self:
        """Draw, for each resample, as many entities as there are, with replacement."""
        entity_count, rng = entity_codes.max() + 1, np.random.RandomState(seed)
        draws = (rng.randint(entity_count, size=entity_count) for _ in range(resample_count))
        # uint8 speeds up the kernels. The probability of drawing an entity 256 times is below 1e-500.
        counts = np.array([np.bincount(draw, minlength=entity_count).astype(np.uint8) for draw in draws])
        return cls(entity_codes, counts.T.copy())

    def select_rows(self, mask: np.ndarray) -> Self:
        """Restrict the same resamples to the rows in `mask`."""
        return self._replace(entity_codes=self.entity_codes[mask])

    def count_rows(self) -> np.ndarray:
        """Return the number of rows in each resample."""
        return self.compute_sums(np.ones(len(self.entity_codes)))

    def compute_sums(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, of shape (n_rows,), in each resample."""
        return np.bincount(self.entity_codes, values, len(self.draw_counts)) @ self.draw_counts

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Average `values` in each resample. An empty resample gives NaN."""
        with np.errstate(invalid="ignore"):
            return self.compute_sums(values) / self.count_rows()

    def compute_medians(self, values: np.ndarray) -> np.ndarray:
        """Find the median of `values` in each resample. An empty resample gives NaN."""
        order, row_counts = values.argsort(), self.count_rows().astype(np.int64)
        middle_rows = _find_middle_rows(self.entity_codes[order], self.draw_counts.T.copy(), row_counts)
        return np.where(row_counts > 0, values[order[middle_rows]].mean(axis=1), np.nan)

    def compute_concordance(self, time: np.ndarray, event: np.ndarray, risk: np.ndarray) -> np.ndarray:
        """Compute `concordance_index` with `tied_censored` in each resample."""
        # A group is the censored rows, or the failures, at one time. Each failure is comparable with the rows
        # of all earlier groups.
        time_ranks = np.unique(-time, return_inverse=True)[1]
        _, groups, group_sizes = np.unique(2 * time_ranks + event, return_inverse=True, return_counts=True)
        risk_order, bounds = risk.argsort(), np.append(0, group_sizes.cumsum())
        # Sort by group and then by risk. A stable sort takes several times as long.
        order = risk_order[np.sort(groups[risk_order] * len(time) + np.arange(len(time))) % len(time)]
        # The merge sort moves only risks and codes, so a censored row's code is offset by the entity count.
        codes = (self.entity_codes + len(self.draw_counts) * ~event)[order].astype(np.uint32)
        draw_counts = np.vstack([self.draw_counts, self.draw_counts])
        pair_counts = _count_comparable_pairs(codes, bounds, draw_counts)
        half_points = _count_half_points(risk[order].astype(np.float64), codes, bounds, draw_counts)
        with np.errstate(invalid="ignore"):
            return half_points / (2 * pair_counts)


@kernel
def _find_middle_rows(
    entity_codes: np.ndarray, counts_by_resample: np.ndarray, row_counts: np.ndarray
) -> np.ndarray:
    """Return the two middle rows of each resample, which are the same if its size is odd."""
    middle_rows = np.zeros((len(row_counts), 2), np.intp)
    for k in range(len(row_counts)):
        row, cumulative_count, draw_counts = -1, 0, counts_by_resample[k]
        for side in range(2 if row_counts[k] else 0):
            rank = (row_counts[k] - 1 + side) // 2
            while cumulative_count <= rank:
                row += 1
                cumulative_count += draw_counts[entity_codes[row]]
            middle_rows[k, side] = row
    return middle_rows


@kernel
def _count_comparable_pairs(codes: np.ndarray, bounds: np.ndarray, draw_counts: np.ndarray) -> np.ndarray:
    """Count the pairs of a failure and a row of an earlier group, in each resample."""
    resample_count = draw_counts.shape[1]
    pair_counts, earlier_counts = np.zeros(resample_count, np.uint64), np.zeros(resample_count, np.uint32)
    group_counts = np.zeros(resample_count, np.uint32)
    for group in range(len(bounds) - 1):
        for row in range(bounds[group], bounds[group + 1]):
            _add_counts(group_counts, draw_counts, codes[row], 1)
        if codes[bounds[group]] < len(draw_counts) // 2:
            for k in range(resample_count):
                pair_counts[k] += group_counts[k] * earlier_counts[k]
        for k in range(resample_count):
            earlier_counts[k] += group_counts[k]
            group_counts[k] = 0
    return pair_counts


@kernel
def _count_half_points(
    risk: np.ndarray, codes: np.ndarray, bounds: np.ndarray, draw_counts: np.ndarray
) -> np.ndarray:
    """Count two for each concordant pair and one for each tied pair, in each resample.

    `bounds` delimit the groups, each of which is sorted by risk. A merge sort of the groups visits every pair
    once, and its comparisons are shared by all resamples. It overwrites `risk` and `codes`.
    """
    totals, row_points = np.zeros(draw_counts.shape[1], np.uint64), np.zeros(draw_counts.shape[1], np.uint32)
    merged_risk, merged_codes = np.empty_like(risk), np.empty_like(codes)
    group_count, width = len(bounds) - 1, 1
    while width < group_count:
        for group in range(0, group_count, 2 * width):
            start = bounds[group]
            middle = bounds[min(group + width, group_count)]
            stop = bounds[min(group + 2 * width, group_count)]
            row_points[:] = 0
            lower_end = tied_end = start
            for row in range(middle, stop):
                while lower_end < middle and risk[lower_end] < risk[row] - RISK_TIE_TOLERANCE:
                    _add_counts(row_points, draw_counts, codes[lower_end], 1 if lower_end < tied_end else 2)
                    lower_end += 1
                tied_end = max(tied_end, lower_end)
                while tied_end < middle and risk[tied_end] <= risk[row] + RISK_TIE_TOLERANCE:
                    _add_counts(row_points, draw_counts, codes[tied_end], 1)
                    tied_end += 1
                code = codes[row]
                if tied_end > start and code < len(draw_counts) // 2:
                    for k in range(len(totals)):
                        totals[k] += row_points[k] * draw_counts[code, k]
            _merge_by_risk(risk, codes, start, middle, stop, merged_risk, merged_codes)
        risk, codes, merged_risk, merged_codes = merged_risk, merged_codes, risk, codes
        width *= 2
    return totals


@inline_kernel
def _add_counts(totals: np.ndarray, draw_counts: np.ndarray, code: int, factor: int) -> None:
    for k in range(len(totals)):
        totals[k] += factor * draw_counts[code, k]


@inline_kernel
def _merge_by_risk(
    risk: np.ndarray,
    codes: np.ndarray,
    start: int,
    middle: int,
    stop: int,
    merged_risk: np.ndarray,
    merged_codes: np.ndarray,
) -> None:
    left, right = start, middle
    for index in range(start, stop):
        from_left = right == stop or (left < middle and risk[left] <= risk[right])
        row = left if from_left else right
        merged_risk[index], merged_codes[index] = risk[row], codes[row]
        left, right = left + from_left, right + 1 - from_left
