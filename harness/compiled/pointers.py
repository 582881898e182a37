"""Raw pointers for inner loops.

Numba checks each array index for a negative value, and updates a reference count whenever an array is passed.
A pointer does neither. It does not keep its array alive, so take pointers only to a function's own arguments.

The docstring of an intrinsic describes the call in compiled code, which omits the leading typing context.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from harness.compiled.bounds import emit_array_pointer, emit_checked_address, emit_offset, get_pointer_type
from harness.compiled.kernels import intrinsic

Pointer = Any


def _is_named_tuple(numba_type: Any) -> bool:
    return isinstance(numba_type, types.BaseNamedTuple)


def _convert_type(numba_type: Any) -> Any:
    """Replace each array type in `numba_type` with a pointer type, recursing into named tuples."""
    if _is_named_tuple(numba_type):
        return types.BaseTuple.from_types(
            [_convert_type(field_type) for field_type in numba_type], numba_type.instance_class
        )
    if not isinstance(numba_type, types.Array):
        return numba_type
    if numba_type.layout != "C":
        raise TypeError(f"A pointer requires a C-contiguous array, got layout {numba_type.layout!r}.")
    return get_pointer_type(numba_type.dtype)


def _convert_value(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Replace each array in `value` with its data pointer, recursing into named tuples."""
    if _is_named_tuple(numba_type):
        fields = [
            _convert_value(context, builder, field_type, builder.extract_value(value, i))
            for i, field_type in enumerate(numba_type)
        ]
        return context.make_tuple(builder, _convert_type(numba_type), fields)
    if isinstance(numba_type, types.Array):
        return emit_array_pointer(builder, context.make_array(numba_type)(context, builder, value))
    return value


@intrinsic
def get_pointer(_: Any, source: Any) -> Any:
    """Return a pointer to the first element of an array.

    Parameters
    ----------
    source : ndarray or named tuple
        Arrays must be C-contiguous. A value of any other type is returned unchanged.

    Returns
    -------
    pointer or named tuple
        For a named tuple, one of the same class in which each array is replaced by a pointer, recursively.

    Raises
    ------
    TypeError
        At compile time, if an array is not C-contiguous.
    """
    return _convert_type(source)(source), lambda context, builder, _, args: _convert_value(
        context, builder, source, *args
    )


@intrinsic
def offset_pointer(_: Any, base: Any, offset: Any) -> Any:
    """Return ``base + offset``, the pointer whose element 0 is ``base[offset]``.

    Parameters
    ----------
    base : pointer or named tuple of pointers
        In a named tuple, every pointer is offset.
    offset : int
        In elements, not bytes.

    Returns
    -------
    pointer or named tuple of pointers
    """

    def generate_ir(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if not _is_named_tuple(base):
            return emit_offset(builder, *args)
        fields = cgutils.unpack_tuple(builder, args[0], len(base))
        return context.make_tuple(builder, base, [emit_offset(builder, field, args[1]) for field in fields])

    return base(base, types.intp), generate_ir


@intrinsic
def load_word(_: Any, source: Any) -> Any:
    """Load four bytes as one int32.

    Parameters
    ----------
    source : pointer to uint8
        May have any alignment.

    Returns
    -------
    int32
    """

    def generate_ir(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = emit_checked_address(context, builder, args[0], 4)
        return builder.load(builder.bitcast(address, cgutils.int32_t.as_pointer()), align=1)

    return types.int32(source), generate_ir
