"""Masked vector operations and bit manipulation.

A mask is the boolean vector that a comparison returns. A lane is active if its mask element is true.
The docstring of an intrinsic describes the call in compiled code, which omits the leading typing context.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from harness.compiled.bounds import emit_checked_address
from harness.compiled.kernels import BOUNDS_CHECK_ENABLED, inline_kernel, intrinsic
from harness.compiled.pointers import Pointer, get_pointer, offset_pointer
from harness.compiled.vectors import (
    HALF_LANE_COUNT,
    LANE_COUNT,
    Vector,
    VectorType,
    broadcast_like,
    call_llvm,
    get_lane_indices,
    load_vector,
    select_lanes,
    store_vector,
)

BYTE_ALIGNMENT = cgutils.int32_t(1)
# Indexed by an 8-bit mask: the indices of its set bits, then those of its clear bits.
SET_BIT_INDICES = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)
COMPRESS_PERMUTATIONS = SET_BIT_INDICES.astype(np.int8).view(np.int64).ravel()  # packed one per byte


def _format_type_suffix(llvm_type: Any) -> str:
    """Return the suffix of an overloaded LLVM intrinsic for a vector type, such as ``v16i32``."""
    return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"


def _emit_masked_address(context: Any, builder: Any, base: Any, mask: Any, indices: Any = None) -> Any:
    """Return the plain address of `base`, bounds-checking each active lane's index (by default, the lane's own)."""
    if not BOUNDS_CHECK_ENABLED:
        return base
    for lane in map(cgutils.int32_t, range(LANE_COUNT)):
        index = builder.sext(
            lane if indices is None else builder.extract_element(indices, lane), cgutils.intp_t
        )
        is_active = builder.zext(builder.extract_element(mask, lane), cgutils.intp_t)
        address = emit_checked_address(context, builder, base, is_active, index)
    return address


@intrinsic
def convert_mask_to_bits(_: Any, mask: Any) -> Any:
    """Return `mask` as an int64 in which bit k is lane k."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lane_count)), ir.IntType(64))

    return types.int64(mask), generate_ir


@intrinsic
def count_trailing_zeros(_: Any, value: Any) -> Any:
    """Return the index of the lowest set bit of the integer `value`, or its bit width if `value` is 0."""
    return value(value), lambda _context, builder, _, args: builder.cttz(args[0], cgutils.false_bit)


def _emit_lane_bit_counts(builder: Any, vector: Any) -> Any:
    return call_llvm(builder, f"llvm.ctpop.{_format_type_suffix(vector.type)}", vector.type, vector)


@intrinsic
def count_bits(_: Any, value: Any) -> Any:
    """Return the number of set bits (population count) of an integer, or of each lane of an int32 vector."""

    def generate_ir(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if not isinstance(value, VectorType):
            return builder.ctpop(args[0])
        if _has_cpu_feature(context, "avx512f"):
            return _emit_lane_bit_counts(builder, args[0])
        # Count by byte, and sum a lane's bytes with a multiplication. LLVM's own sum takes five instructions.
        llvm_type, byte_type = args[0].type, ir.VectorType(cgutils.int8_t, 4 * value.lane_count)
        counts = builder.bitcast(
            _emit_lane_bit_counts(builder, builder.bitcast(args[0], byte_type)), llvm_type
        )
        return builder.lshr(builder.mul(counts, llvm_type(0x01010101)), llvm_type(24))

    return value(value), generate_ir


@inline_kernel
def make_prefix_mask(count: int) -> Vector:
    """Return the 16-lane mask in which lanes 0 to ``count - 1`` are active. `count` may lie outside 0 to 16."""
    return get_lane_indices() < count


@intrinsic
def load_masked(_: Any, mask: Any, source: Any) -> Any:
    """Load the active lanes of a vector.

    Parameters
    ----------
    mask : vector of bool, shape (16,)
    source : pointer
        Memory at inactive lanes is not accessed.

    Returns
    -------
    vector, shape (16,)
        ``source[lane]`` in active lanes, and 0 in the others.
    """
    result_type = VectorType(source.dtype)

    def generate_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        llvm_type = context.get_value_type(result_type)
        address = _emit_masked_address(context, builder, args[1], args[0])
        operands = builder.bitcast(address, llvm_type.as_pointer()), BYTE_ALIGNMENT, args[0], llvm_type(None)
        return call_llvm(
            builder, f"llvm.masked.load.{_format_type_suffix(llvm_type)}.p0", llvm_type, *operands
        )

    return result_type(mask, source), generate_ir


@intrinsic
def store_masked(_: Any, mask: Any, target: Any, vector: Any) -> Any:
    """Set ``target[lane] = vector[lane]`` for each active lane.

    Parameters
    ----------
    mask : vector of bool, shape (16,)
    target : pointer
        Memory at inactive lanes is not accessed.
    vector : vector, shape (16,)
    """

    def generate_ir(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        llvm_type, address = args[2].type, _emit_masked_address(context, builder, args[1], args[0])
        operands = args[2], builder.bitcast(address, llvm_type.as_pointer()), BYTE_ALIGNMENT, args[0]
        call_llvm(builder, f"llvm.masked.store.{_format_type_suffix(llvm_type)}.p0", ir.VoidType(), *operands)

    return types.void(mask, target, vector), generate_ir


@intrinsic
def gather_masked(_: Any, mask: Any, source: Any, indices: Any) -> Any:
    """Gather ``source[indices[lane]]`` for each active lane.

    Parameters
    ----------
    mask : vector of bool, shape (16,)
    source : pointer
        From a uint8 pointer, each lane gets the unaligned int32 that starts at its byte index.
    indices : vector of int32, shape (16,)

    Returns
    -------
    vector, shape (16,)
        0 in inactive lanes.
    """
    result_type = VectorType(types.int32 if source.dtype == types.uint8 else source.dtype)

    def generate_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        llvm_type, base = (
            context.get_value_type(result_type),
            _emit_masked_address(context, builder, args[1], args[0], args[2]),
        )
        # llvmlite builds only scalar getelementptr instructions, so this one is vectorised after construction.
        addresses = builder.gep(base, [cgutils.int32_t(0)])
        addresses.indices, addresses.type = [args[2]], ir.VectorType(base.type, LANE_COUNT)
        operands = addresses, BYTE_ALIGNMENT, args[0], llvm_type(None)
        return call_llvm(
            builder,
            f"llvm.masked.gather.{_format_type_suffix(llvm_type)}.v{LANE_COUNT}p0",
            llvm_type,
            *operands,
        )

    return result_type(mask, source, indices), generate_ir


@intrinsic
def permute_lanes(_: Any, low: Any, high: Any, indices: Any) -> Any:
    """Select lanes from the concatenation of two vectors. The result is valid only on a CPU with AVX-512.

    Parameters
    ----------
    low, high : vector of int32, shape (16,)
        Lanes 0 to 15, and 16 to 31.
    indices : vector of int32, shape (16,)

    Returns
    -------
    vector of int32, shape (16,)
    """

    def generate_ir(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if not _has_cpu_feature(context, "avx512f"):
            return args[0]
        return call_llvm(builder, "llvm.x86.avx512.vpermi2var.d.512", args[0].type, args[0], args[2], args[1])

    return low(low, high, indices), generate_ir


def _emit_compress(builder: Any, mask: Any, vector: Any) -> Any:
    name = f"llvm.experimental.vector.compress.{_format_type_suffix(vector.type)}"
    return call_llvm(builder, name, vector.type, vector, mask, vector.type(None))


@intrinsic
def compress_lanes(_: Any, mask: Any, vector: Any) -> Any:
    """Return the active lanes of `vector` moved to the front in order, followed by zeros."""
    return vector(mask, vector), lambda _context, builder, _, args: _emit_compress(builder, *args)


@intrinsic
def _permute_half(_: Any, vector: Any, half_index: Any, permutation: Any) -> Any:
    """Permute half 0 or 1 of `vector` by the eight byte indices packed in the int64 `permutation`."""
    if not isinstance(half_index, types.IntegerLiteral):
        return None

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        llvm_type, start = (
            ir.VectorType(cgutils.int32_t, HALF_LANE_COUNT),
            half_index.literal_value * HALF_LANE_COUNT,
        )
        source = result = builder.shuffle_vector(
            args[0], args[0], llvm_type(list(range(start, start + HALF_LANE_COUNT)))
        )
        indices = builder.zext(
            builder.bitcast(args[2], ir.VectorType(cgutils.int8_t, HALF_LANE_COUNT)), llvm_type
        )
        for lane in map(cgutils.int32_t, range(HALF_LANE_COUNT)):  # LLVM combines these into one permute
            value = builder.extract_element(source, builder.extract_element(indices, lane))
            result = builder.insert_element(result, value, lane)
        return result

    return VectorType(vector.dtype, HALF_LANE_COUNT)(vector, half_index, permutation), generate_ir


@inline_kernel
def append_masked(mask: Vector, target: Pointer, vector: Vector) -> int:
    """Store the active lanes of `vector` contiguously and in order (a compress-store).

    Parameters
    ----------
    mask : vector of bool, shape (16,)
    target : pointer to int32
        The end of the list to append to. Up to 16 elements are overwritten, however few lanes are active.
    vector : vector of int32, shape (16,)

    Returns
    -------
    int
        Number of active lanes.
    """
    bitmask = convert_mask_to_bits(mask)
    if has_avx512():
        store_vector(target, compress_lanes(mask, vector))
    else:
        store_vector(target, _permute_half(vector, 0, COMPRESS_PERMUTATIONS[bitmask & 255]))
        store_vector(
            offset_pointer(target, count_bits(bitmask & 255)),
            _permute_half(vector, 1, COMPRESS_PERMUTATIONS[bitmask >> 8]),
        )
    return count_bits(bitmask)


@inline_kernel
def convert_mask_to_int(mask: Vector) -> Vector:
    """Return the int32 vector with 1 in the active lanes of `mask`, and 0 in the others."""
    return select_lanes(mask, broadcast_like(mask, np.int32(1)), 0)


def _has_cpu_feature(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2]


def _make_cpu_feature_check(feature: str) -> Any:
    """Make an intrinsic that tests for `feature`. It is a compile-time constant, so the dead branch is removed."""

    def infer_signature(_: Any) -> Any:
        return types.boolean(), lambda context, *_: cgutils.bool_t(_has_cpu_feature(context, feature))

    return intrinsic(infer_signature)


# AVX-512F compresses 32-bit and 64-bit lanes in one instruction, and VBMI2 compresses bytes.
has_avx512, _has_byte_compress = _make_cpu_feature_check("avx512f"), _make_cpu_feature_check("avx512vbmi2")


@inline_kernel
def add_masked(mask: Vector, sums: Vector, value: float) -> Vector:
    """Return `sums` with the scalar `value` added to the active lanes of `mask`."""
    if has_avx512():  # AVX-512 also has masked addition
        return select_lanes(mask, sums + value, sums)
    return sums + select_lanes(mask, broadcast_like(sums, value), 0)


@intrinsic
def _compress_bit_indices(_: Any, bitmask: Any) -> Any:
    """Return the indices of the set bits of an int64 in ascending order, as four int32 vectors."""
    result_type = types.UniTuple(VectorType(types.int32), 4)

    def generate_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        mask = builder.bitcast(args[0], ir.VectorType(cgutils.bool_t, 64))
        indices = _emit_compress(builder, mask, ir.VectorType(cgutils.int8_t, 64)(list(range(64))))
        llvm_type = ir.VectorType(cgutils.int32_t, LANE_COUNT)
        selectors = (llvm_type(list(range(start, start + LANE_COUNT))) for start in range(0, 64, LANE_COUNT))
        quarters = [
            builder.zext(builder.shuffle_vector(indices, indices, selector), llvm_type)
            for selector in selectors
        ]
        return context.make_tuple(builder, result_type, quarters)

    return result_type(bitmask), generate_ir


@inline_kernel
def list_set_bits(bitmask: int, offset: int, output: Pointer) -> int:
    """Write the indices of the set bits of `bitmask` in ascending order.

    Parameters
    ----------
    bitmask : int64
    offset : int
        Added to each index.
    output : pointer to int32
        Up to 64 elements are overwritten, however few bits are set.

    Returns
    -------
    int
        Number of set bits.
    """
    count = count_bits(bitmask)
    if _has_byte_compress():
        quarters = _compress_bit_indices(bitmask)
        store_vector(output, quarters[0] + offset)
        if count > LANE_COUNT:
            store_vector(offset_pointer(output, LANE_COUNT), quarters[1] + offset)
            store_vector(offset_pointer(output, 2 * LANE_COUNT), quarters[2] + offset)
            store_vector(offset_pointer(output, 3 * LANE_COUNT), quarters[3] + offset)
    elif count <= 4:  # a loop with a variable trip count would be mispredicted, so neither branch has one
        for step in range(4):
            output[step] = offset + count_trailing_zeros(bitmask)
            bitmask &= bitmask - 1
    else:
        for shift in range(0, 64, 8):
            byte = bitmask >> shift & 255
            indices = load_vector(offset_pointer(get_pointer(SET_BIT_INDICES), 8 * byte), HALF_LANE_COUNT)
            store_vector(output, indices + (offset + shift))
            output = offset_pointer(output, count_bits(byte))
    return count
