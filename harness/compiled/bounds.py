"""Optional bounds checking of raw pointers, for tests.

With HARNESS_CHECK_BOUNDS=1 each pointer carries the extent of its array, and an out-of-bounds access raises
IndexError. Otherwise a pointer is a plain address, and this module adds no instruction.
"""

import operator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from harness.compiled.kernels import BOUNDS_CHECK_ENABLED, intrinsic


class CheckedPointerType(types.Type):
    """The Numba type of an address together with its offset in its array and the number of remaining elements."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"CheckedPointer({dtype})")


@register_model(CheckedPointerType)
class _CheckedPointerModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: CheckedPointerType) -> None:
        fields = [
            ("address", types.CPointer(numba_type.dtype)),
            ("offset", types.intp),
            ("remaining", types.intp),
        ]
        super().__init__(manager, numba_type, fields)


def get_pointer_type(dtype: Any) -> Any:
    """Return the Numba type of a pointer to `dtype` in the current mode."""
    return CheckedPointerType(dtype) if BOUNDS_CHECK_ENABLED else types.CPointer(dtype)


def emit_array_pointer(builder: Any, array: Any) -> Any:
    """Emit the pointer to the first element of `array`, a Numba array structure."""
    if not BOUNDS_CHECK_ENABLED:
        return array.data
    return cgutils.make_anonymous_struct(builder, [array.data, cgutils.intp_t(0), array.nitems])


def emit_offset(builder: Any, base: Any, step: Any) -> Any:
    """Emit the pointer `step` elements after `base`. Only an access is checked, not the pointer itself."""
    if not BOUNDS_CHECK_ENABLED:
        return builder.gep(base, [step])
    address, offset, remaining = cgutils.unpack_tuple(builder, base, 3)
    fields = [builder.gep(address, [step]), builder.add(offset, step), builder.sub(remaining, step)]
    return cgutils.make_anonymous_struct(builder, fields)


def emit_checked_address(context: Any, builder: Any, base: Any, count: Any, start: Any = None) -> Any:
    """Emit the bounds check for an access to ``base[start : start + count]``, if checking is enabled.

    Parameters
    ----------
    context : numba.core.base.BaseContext
    builder : llvmlite.ir.IRBuilder
    base : llvmlite.ir.Value
        A pointer of the type that `get_pointer_type` returns.
    count : int or llvmlite.ir.Value
        Number of elements accessed. A count of 0 always passes.
    start : llvmlite.ir.Value, optional
        Index of the first element accessed; 0 by default.

    Returns
    -------
    llvmlite.ir.Value
        The plain address of ``base[0]``.
    """
    if not BOUNDS_CHECK_ENABLED:
        return base
    address, offset, remaining = cgutils.unpack_tuple(builder, base, 3)
    count = cgutils.intp_t(count) if isinstance(count, int) else count
    start = cgutils.intp_t(0) if start is None else start
    is_out_of_bounds = builder.or_(
        builder.icmp_signed("<", builder.add(offset, start), cgutils.intp_t(0)),
        builder.icmp_signed(">", builder.add(start, count), remaining),
    )
    with cgutils.if_unlikely(builder, builder.and_(is_out_of_bounds, cgutils.is_true(builder, count))):
        context.call_conv.return_user_exc(builder, IndexError, ("pointer access is out of bounds",))
    return address


@intrinsic
def _read_element(_: Any, base: Any, index: Any) -> Any:
    def generate_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = emit_checked_address(context, builder, emit_offset(builder, *args), 1)
        return context.unpack_value(builder, base.dtype, address)

    return base.dtype(base, types.intp), generate_ir


@intrinsic
def _write_element(_: Any, base: Any, index: Any, value: Any) -> Any:
    def generate_ir(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = emit_checked_address(context, builder, emit_offset(builder, *args[:2]), 1)
        context.pack_value(builder, base.dtype, args[2], address)

    return types.void(base, types.intp, base.dtype), generate_ir


# Numba requires an overload's signature to equal that of its lambda, so these two have no annotations.
@overload(operator.getitem)
def _(base, index):  # type: ignore[no-untyped-def]
    return (lambda base, index: _read_element(base, index)) if isinstance(base, CheckedPointerType) else None


@overload(operator.setitem)
def _(base, index, value):  # type: ignore[no-untyped-def]
    return (
        (lambda base, index, value: _write_element(base, index, value))
        if isinstance(base, CheckedPointerType)
        else None
    )
