"""Bitonic sort (Batcher) of short int32 arrays. It has no data-dependent branch to mispredict."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from harness.compiled.kernels import inline_kernel, intrinsic
from harness.compiled.masks import make_prefix_mask
from harness.compiled.pointers import Pointer, offset_pointer
from harness.compiled.vectors import LANE_COUNT, Vector, load_vector, select_lanes, store_vector

INT32_MAX = 2**31 - 1


def _emit_xor_shuffle(builder: Any, vector: Any, xor_mask: int) -> Any:
    """Emit the shuffle ``result[lane] = vector[lane ^ xor_mask]``."""
    indices = ir.VectorType(cgutils.int32_t, LANE_COUNT)([lane ^ xor_mask for lane in range(LANE_COUNT)])
    return builder.shuffle_vector(vector, vector, indices)


def _make_sorting_network(*xor_masks: int) -> Any:
    """Make an intrinsic with one compare-exchange stage for each of `xor_masks`.

    A stage compares each lane with lane ``lane ^ xor_mask``, and leaves the minimum in the lower of the two.
    """

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (values,) = args
        for xor_mask in xor_masks:
            partners = _emit_xor_shuffle(builder, values, xor_mask)
            is_less = builder.icmp_signed("<", values, partners)
            indices = [lane + LANE_COUNT * (lane > lane ^ xor_mask) for lane in range(LANE_COUNT)]
            minima, maxima = (
                builder.select(is_less, values, partners),
                builder.select(is_less, partners, values),
            )
            values = builder.shuffle_vector(
                minima, maxima, ir.VectorType(cgutils.int32_t, LANE_COUNT)(indices)
            )
        return values

    return intrinsic(lambda _, vector: (vector(vector), generate_ir))


_sort_lanes = _make_sorting_network(1, 3, 1, 7, 2, 1, 15, 4, 2, 1)
_sort_bitonic_lanes = _make_sorting_network(8, 4, 2, 1)


@intrinsic
def _reverse_lanes(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _context, builder, _, args: _emit_xor_shuffle(
        builder, args[0], LANE_COUNT - 1
    )


@inline_kernel
def sort_bitonic(values: Pointer, size: int, output: Pointer) -> None:
    """Sort `values` into `output` in ascending order.

    Parameters
    ----------
    values : pointer to int32, shape (size,)
        Must be readable up to the next multiple of 16 elements.
    size : int
        Number of values.
    output : pointer to int32, shape (size,)
        Padded with INT32_MAX up to the next multiple of 16 elements.
    """
    for start in range(0, size, LANE_COUNT):
        chunk = select_lanes(
            make_prefix_mask(size - start), load_vector(offset_pointer(values, start), LANE_COUNT), INT32_MAX
        )
        store_vector(offset_pointer(output, start), _sort_lanes(chunk))
    run_length = LANE_COUNT
    while run_length < size:  # merge pairs of sorted runs
        for upper_index in range(run_length, size, LANE_COUNT):
            if upper_index & run_length:
                lower = offset_pointer(output, upper_index ^ (2 * run_length - LANE_COUNT))
                minima, maxima = _compare_exchange(
                    _reverse_lanes(load_vector(lower, LANE_COUNT)),
                    load_vector(offset_pointer(output, upper_index), LANE_COUNT),
                )
                store_vector(lower, _reverse_lanes(minima))
                store_vector(offset_pointer(output, upper_index), maxima)
        stride = run_length >> 1
        while stride >= LANE_COUNT:
            for upper_index in range(stride, size, LANE_COUNT):
                if upper_index & stride:
                    lower = offset_pointer(output, upper_index - stride)
                    minima, maxima = _compare_exchange(
                        load_vector(lower, LANE_COUNT),
                        load_vector(offset_pointer(output, upper_index), LANE_COUNT),
                    )
                    store_vector(lower, minima)
                    store_vector(offset_pointer(output, upper_index), maxima)
            stride >>= 1
        for start in range(0, size, LANE_COUNT):
            store_vector(
                offset_pointer(output, start),
                _sort_bitonic_lanes(load_vector(offset_pointer(output, start), LANE_COUNT)),
            )
        run_length *= 2


@inline_kernel
def _compare_exchange(left: Vector, right: Vector) -> tuple[Vector, Vector]:
    """Return the lane-wise minimum and maximum."""
    return select_lanes(left < right, left, right), select_lanes(left < right, right, left)
