"""A dataset's rows sorted by time, with feature ranks in place of values, as the forest's kernels read them."""

from typing import NamedTuple

import numpy as np

from harness.compiled.kernels import kernel

SORT_BLOCK_SIZE = 100_000  # feature values
# Padding after `narrow_ranks`, in elements, so that a vector load from any element stays in bounds.
READ_AHEAD_PADDING = 128


class RankedSamples(NamedTuple):
    """The rows in descending order of time, censored rows first among ties. A row's index there is its position.

    In that order the number at risk is a running count.
    """

    position: np.ndarray  # of each original row
    time: np.ndarray
    time_rank: np.ndarray  # the number of distinct longer times
    event: np.ndarray
    cause: np.ndarray  # 0 if censored, or the cause code from 1
    ranks: np.ndarray  # (n_features, n_samples): the value's rank among the feature's distinct values
    levels: np.ndarray  # (n_features, n_samples): the value of each rank
    level_count: np.ndarray  # by feature
    # `ranks` in the narrowest unsigned type, since reading them is bound by memory latency on large data.
    # They are stored twice: feature-major, and then row-major.
    narrow_ranks: np.ndarray
    rank_bytes: int


def rank_samples(
    features: np.ndarray, time: np.ndarray, event: np.ndarray, cause: np.ndarray | None
) -> RankedSamples:
    """Sort the samples by time and rank each feature. The arguments are `SurvivalDataset`'s fields."""
    row_count, feature_count = features.shape
    order = np.lexsort((event, -time))
    columns = np.ascontiguousarray(features.take(order, 0).T)
    ranks, level_count = np.empty(columns.shape, np.int32), np.empty(feature_count, np.int32)
    block_size = max(1, SORT_BLOCK_SIZE // row_count)
    for first in range(0, feature_count, block_size):
        block = slice(first, first + block_size)
        _fill_ranks(columns[block], _argsort_columns(columns[block]), ranks[block], level_count[block])
    time, position = time[order], np.empty(row_count, np.int32)
    position[order] = np.arange(row_count)
    time_rank = (time != np.append(time[0], time[:-1])).cumsum(dtype=np.int32)
    event = event[order].astype(np.int32)
    cause = event if cause is None else cause[order].astype(np.int32)
    return RankedSamples(
        position, time, time_rank, event, cause, ranks, columns, level_count, *_pack_ranks(ranks, level_count)
    )


def _argsort_columns(columns: np.ndarray) -> np.ndarray:
    """Use a radix sort, which is several times faster, where every value fits in a byte."""
    if (
        columns.min() >= 0
        and columns.max() < 256
        and ((as_bytes := columns.astype(np.uint8)) == columns).all()
    ):
        return as_bytes.argsort(kind="stable")
    return columns.argsort()


def _pack_ranks(ranks: np.ndarray, level_count: np.ndarray) -> tuple[np.ndarray, int]:
    dtype = np.min_scalar_type(level_count.max(initial=1) - 1)
    packed = np.zeros(2 * ranks.size + READ_AHEAD_PADDING, dtype)
    by_feature, by_row = packed[:-READ_AHEAD_PADDING].reshape(2, -1)
    by_feature[:] = ranks.ravel()
    by_row.reshape(ranks.T.shape)[:] = by_feature.reshape(ranks.shape).T
    return packed.view(np.uint8), packed.itemsize


@kernel
def _fill_ranks(columns: np.ndarray, order: np.ndarray, ranks: np.ndarray, level_count: np.ndarray) -> None:
    """Fill `ranks` and `level_count`, and overwrite the start of each column with its distinct values."""
    levels = np.empty(columns.shape[1])
    for feature in range(len(columns)):
        rank, previous = -1, np.nan
        for row in order[feature]:
            rank += columns[feature, row] != previous
            levels[rank] = previous = columns[feature, row]
            ranks[feature, row] = rank
        for index in range(rank + 1):
            columns[feature, index] = levels[index]
        level_count[feature] = rank + 1
