"""Drawing each tree's in-bag sample."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from harness.compiled.kernels import kernel
from harness.compiled.pointers import get_pointer, offset_pointer
from harness.exceptions import InputError
from harness.forest.engines.fast.quicksort import argsort_like_r
from harness.forest.engines.fast.streams import (
    STREAM_SIZE,
    draw_index,
    draw_uniform,
    draw_without_replacement,
    seed_stream,
)
from harness.forest.hyperparameters import Hyperparameters

# For integer weights, R builds a list in which each row is repeated `weight` times. This limits its length.
MAX_TOTAL_COPIES = 20_000_000
Sampler = Callable[[np.ndarray, np.ndarray], None]


def are_weights_uniform(weights: np.ndarray, params: Hyperparameters) -> bool:
    """Return whether sampling treats `weights` as uniform.

    R tests whether every weight equals the floating-point mean exactly, which fails for most equal weights, such
    as 0.1. With replacement that does not bias the sample, so R's test is used. Without, the weights are compared
    with each other.

    Parameters
    ----------
    weights : ndarray, shape (n_rows,)
        Case weights.
    params : Hyperparameters

    Returns
    -------
    bool
    """
    return bool(
        (weights == (weights.cumsum()[-1] / len(weights) if params.with_replacement else weights[0])).all()
    )


def needs_custom_sampling(weights: np.ndarray, params: Hyperparameters) -> bool:
    """Return whether R's weighted sampling is replaced by sampling in proportion to `weights`.

    Without replacement, R adds a drawn row's weight to the next row, unless all weights are integers. That bug is
    not reproduced. Nor is R's method for integer weights that sum to more than MAX_TOTAL_COPIES.

    Parameters
    ----------
    weights : ndarray, shape (n_rows,)
        Case weights.
    params : Hyperparameters

    Returns
    -------
    bool
    """
    are_small_integers = not (weights % 1).any() and weights.sum() <= MAX_TOTAL_COPIES
    return not (params.with_replacement or are_small_integers or are_weights_uniform(weights, params))


def make_sampler(rows: np.ndarray, weights: np.ndarray | None, params: Hyperparameters) -> Sampler:
    """Make the function that draws in-bag samples.

    Parameters
    ----------
    rows : ndarray of int32, shape (n_rows,)
        The identifiers to draw from, in the order of R's training rows.
    weights : ndarray of shape (n_rows,), or None
        Case weights, to which sampling probabilities are proportional.
    params : Hyperparameters
        Gives the sample size, and whether to draw with replacement.

    Returns
    -------
    callable
        ``draw(seeds, samples)`` takes sampling seeds of shape (n_trees,), and fills the int32 array `samples` of
        shape (n_trees, sample_size) with elements of `rows` in the order of drawing.

    Raises
    ------
    InputError
        If too few rows have a positive weight to fill a sample.
    """
    sample_size = params.resolve_sample_size(len(rows))
    if weights is not None and (positive_count := np.count_nonzero(weights)) < (
        1 if params.with_replacement else sample_size
    ):
        raise InputError(
            f"Each tree draws {sample_size:,} rows, and only {positive_count:,} have a weight above 0."
        )
    if weights is None or are_weights_uniform(weights, params):
        return lambda seeds, samples: _draw_unweighted(
            rows,
            params.with_replacement,
            np.empty(STREAM_SIZE, np.int64),
            np.empty_like(rows),
            seeds,
            samples,
        )
    if needs_custom_sampling(weights, params):
        return partial(_draw_by_exponential_keys, rows, weights)
    order = argsort_like_r(weights)[:: 1 if (weights % 1).any() else -1]
    order = order[weights[order] > 0]
    if params.with_replacement:
        return partial(_draw_by_inverse_cdf, rows[order], weights[order].cumsum())
    return partial(
        _draw_by_integer_weights, rows[order], np.append(0, weights[order].cumsum()).astype(np.int64)
    )


@kernel
def _draw_unweighted(
    rows: np.ndarray,
    with_replacement: bool,
    stream: np.ndarray,
    pool: np.ndarray,
    seeds: np.ndarray,
    samples: np.ndarray,
) -> None:
    """Draw with equal probabilities. `stream` and `pool` are scratch buffers."""
    sample_size = samples.shape[1]
    for tree in range(len(seeds)):
        sample = offset_pointer(get_pointer(samples), tree * sample_size)
        seed_stream(get_pointer(stream), seeds[tree])
        if with_replacement:
            for i in range(sample_size):
                sample[i] = rows[draw_index(get_pointer(stream), len(rows))]
        else:
            for i in range(len(rows)):
                pool[i] = rows[i]
            draw_without_replacement(get_pointer(stream), get_pointer(pool), len(rows), sample, sample_size)


@kernel
def _draw_by_inverse_cdf(
    rows: np.ndarray, cumulative_weights: np.ndarray, seeds: np.ndarray, samples: np.ndarray
) -> None:
    """Draw with replacement, by binary search in `cumulative_weights`."""
    stream = np.empty(STREAM_SIZE, np.int64)
    for tree in range(len(seeds)):
        seed_stream(stream, seeds[tree])
        for i in range(samples.shape[1]):
            samples[tree, i] = rows[
                np.searchsorted(cumulative_weights, draw_uniform(stream) * cumulative_weights[-1])
            ]


@kernel
def _draw_by_integer_weights(
    rows: np.ndarray, copy_offsets: np.ndarray, seeds: np.ndarray, samples: np.ndarray
) -> None:
    """Draw without replacement from a list in which row i has copies ``copy_offsets[i]:copy_offsets[i + 1]``.

    The copies of a drawn row are overwritten with entries from the end of the list.
    """
    stream = np.empty(STREAM_SIZE, np.int64)
    for tree in range(len(seeds)):
        seed_stream(stream, seeds[tree])
        length = copy_offsets[-1]
        slot_to_copy, copy_to_slot = np.arange(length), np.arange(length)
        for i in range(samples.shape[1]):
            row_index = np.searchsorted(copy_offsets, slot_to_copy[draw_index(stream, length)], "right") - 1
            samples[tree, i] = rows[row_index]
            slots = np.sort(copy_to_slot[copy_offsets[row_index] : copy_offsets[row_index + 1]])
            first, last = 0, len(slots) - 1
            while first <= last:
                length -= 1
                if slots[last] == length:
                    last -= 1
                else:
                    slot_to_copy[slots[first]], copy_to_slot[slot_to_copy[length]] = (
                        slot_to_copy[length],
                        slots[first],
                    )
                    first += 1


@kernel
def _draw_by_exponential_keys(
    rows: np.ndarray, weights: np.ndarray, seeds: np.ndarray, samples: np.ndarray
) -> None:
    """Draw without replacement by keeping the smallest keys ``-log(u) / weight`` (Efraimidis-Spirakis).

    Each sample is in row order, like one passed to R as `samp`.
    """
    stream, keys = np.empty(STREAM_SIZE, np.int64), np.empty(len(rows))
    for tree in range(len(seeds)):
        seed_stream(stream, seeds[tree])
        for row_index in range(len(rows)):
            keys[row_index] = -math.log(draw_uniform(stream)) / weights[row_index]
        for i, row_index in enumerate(np.sort(np.argsort(keys)[: samples.shape[1]])):
            samples[tree, i] = rows[row_index]
