"""SIMD vectors as a Numba type, so that a kernel can score 16 candidate splits with scalar-looking code.

Numba's auto-vectoriser keeps per-candidate accumulators in memory; these vectors stay in registers. LLVM lowers
them to the instruction set of the host. Floating-point arithmetic is IEEE double precision, and only the rounding
of `multiply_add` depends on the CPU. A scalar right operand is broadcast to every lane. A comparison returns a
mask, which is a vector of booleans.

The docstring of an intrinsic describes the call in compiled code, which omits the leading typing context.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from harness.compiled.bounds import emit_checked_address
from harness.compiled.kernels import intrinsic

LANE_COUNT, HALF_LANE_COUNT = 16, 8
TRIMMED_LANE_COUNT = 12  # three AVX2 registers of float64
INT8_MAX = 127
Vector = Any


class VectorType(types.Type):
    """The Numba type of a vector of `lane_count` elements of type `dtype`."""

    def __init__(self, dtype: Any, lane_count: int = LANE_COUNT) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        element_type = manager.lookup(numba_type.dtype).get_value_type()
        super().__init__(manager, numba_type, ir.VectorType(element_type, numba_type.lane_count))


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, result_type: VectorType) -> Any:
    """Cast a scalar `value` and broadcast it to `result_type`. A vector is returned unchanged."""
    if isinstance(value_type, VectorType):
        return value
    zeros = ir.Constant(context.get_value_type(result_type), None)
    in_lane_zero = builder.insert_element(
        zeros, context.cast(builder, value, value_type, result_type.dtype), cgutils.int32_t(0)
    )
    return builder.shuffle_vector(
        in_lane_zero, zeros, ir.Constant(ir.VectorType(cgutils.int32_t, result_type.lane_count), None)
    )


def call_llvm(builder: Any, name: str, return_type: Any, *args: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`, declaring it if necessary."""
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@intrinsic
def broadcast_scalar(_: Any, value: Any) -> Any:
    """Return a 16-lane vector with the scalar `value` in every lane."""
    result_type = VectorType(value)
    return result_type(value), lambda context, builder, _, args: _emit_broadcast(
        context, builder, args[0], value, result_type
    )


@intrinsic
def broadcast_like(_: Any, template: Any, value: Any) -> Any:
    """Return a vector with the lane count of `template`, and the scalar `value` in every lane."""
    result_type = VectorType(value, template.lane_count)
    return result_type(template, value), lambda context, builder, _, args: _emit_broadcast(
        context, builder, args[1], value, result_type
    )


@intrinsic
def count_lanes(_: Any, vector: Any) -> Any:
    """Return the lane count of `vector`, which is a compile-time constant."""
    return types.intp(vector), lambda *_: cgutils.intp_t(vector.lane_count)


@intrinsic
def get_lane_indices(_: Any) -> Any:
    """Return the int32 vector 0, 1, ..., 15."""
    result_type = VectorType(types.int32)
    return result_type(), lambda context, *_: ir.Constant(
        context.get_value_type(result_type), list(range(LANE_COUNT))
    )


def _make_load_generator(result_type: VectorType, elements_per_lane: int = 1) -> Any:
    def generate_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = emit_checked_address(context, builder, args[0], result_type.lane_count * elements_per_lane)
        return builder.load(
            builder.bitcast(address, context.get_value_type(result_type).as_pointer()), align=1
        )

    return generate_ir


@intrinsic
def load_vector(_: Any, source: Any, lane_count: Any) -> Any:
    """Load ``source[:lane_count]`` as a vector.

    Parameters
    ----------
    source : pointer
        May have any alignment.
    lane_count : int
        Must be a compile-time constant.

    Returns
    -------
    vector, shape (lane_count,)
    """
    if not isinstance(lane_count, types.IntegerLiteral):
        return None  # Numba retries with the literal type
    result_type = VectorType(source.dtype, lane_count.literal_value)
    return result_type(source, lane_count), _make_load_generator(result_type)


@intrinsic
def load_like(_: Any, source: Any, template: Any) -> Any:
    """Load a vector with the lane count of `template` from the pointer `source`."""
    result_type = VectorType(source.dtype, template.lane_count)
    return result_type(source, template), _make_load_generator(result_type)


@intrinsic
def load_words(_: Any, source: Any) -> Any:
    """Load 64 bytes from the uint8 pointer `source` as a 16-lane int32 vector."""
    result_type = VectorType(types.int32)
    return result_type(source), _make_load_generator(result_type, 4)


@intrinsic
def store_vector(_: Any, target: Any, vector: Any) -> Any:
    """Store every lane of `vector` in ``target[:lane_count]``.

    Parameters
    ----------
    target : pointer
        May have any alignment. Its element type must be that of `vector`; nothing is cast.
    vector : vector, shape (lane_count,)
    """

    def generate_ir(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = emit_checked_address(context, builder, args[0], vector.lane_count)
        builder.store(args[1], builder.bitcast(address, args[1].type.as_pointer()), align=1)

    return types.void(target, vector), generate_ir


@intrinsic
def select_lanes(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select lane by lane, like `numpy.where`.

    Parameters
    ----------
    mask : vector of bool, shape (lane_count,)
    if_true : vector, shape (lane_count,)
    if_false : vector of shape (lane_count,), or scalar

    Returns
    -------
    vector, shape (lane_count,)
    """

    def generate_ir(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(args[0], args[1], _emit_broadcast(context, builder, args[2], if_false, if_true))

    return if_true(mask, if_true, if_false), generate_ir


@intrinsic
def select_scalar(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return ``if_true if condition else if_false`` with a conditional move, which cannot be mispredicted.

    Parameters
    ----------
    condition : bool
    if_true, if_false : scalar or pointer
        Both are evaluated. `if_false` is cast to the type of `if_true`.

    Returns
    -------
    scalar or pointer
    """

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        selected = builder.select(*args)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    return if_true(condition, if_true, if_true), generate_ir


@intrinsic
def convert_to_float(_: Any, integers: Any) -> Any:
    """Convert a vector of signed integers to float64."""
    result_type = VectorType(types.float64, integers.lane_count)
    return result_type(integers), lambda context, builder, _, args: builder.sitofp(
        args[0], context.get_value_type(result_type)
    )


@intrinsic
def saturate_to_bytes(_: Any, integers: Any) -> Any:
    """Convert a vector of signed integers to int8, clipping each to the range of int8."""
    result_type = VectorType(types.int8, integers.lane_count)

    def generate_ir(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        clipped = args[0]
        for comparison, limit in (("<", clipped.type(INT8_MAX)), (">", clipped.type(-INT8_MAX - 1))):
            clipped = builder.select(builder.icmp_signed(comparison, clipped, limit), clipped, limit)
        return builder.trunc(clipped, context.get_value_type(result_type))

    return result_type(integers), generate_ir


@intrinsic
def trim_lanes(_: Any, vector: Any, condition: Any) -> Any:
    """Return `vector`, with 0 in the lanes from 12 on if `condition` is true.

    If `condition` is constant after inlining, LLVM removes the instructions that compute those lanes.
    """

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lanes = [
            lane if lane < TRIMMED_LANE_COUNT else vector.lane_count for lane in range(vector.lane_count)
        ]
        selector = ir.VectorType(cgutils.int32_t, vector.lane_count)(lanes)
        return builder.select(args[1], builder.shuffle_vector(args[0], args[0].type(None), selector), args[0])

    return vector(vector, types.boolean), generate_ir


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return ``left * right + addend`` for float64 vectors, fused (rounded once) if the CPU has FMA."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"llvm.fmuladd.v{left.lane_count}f64", args[0].type, *args)

    return left(left, right, addend), generate_ir


def _make_unary_intrinsic(name: str) -> Any:
    """Make an intrinsic that applies ``llvm.<name>`` to each lane of a float64 vector."""

    def infer_signature(_: Any, vector: Any) -> Any:
        full_name = f"llvm.{name}.v{vector.lane_count}f64"
        return vector(vector), lambda _context, builder, _, args: call_llvm(
            builder, full_name, args[0].type, *args
        )

    return intrinsic(infer_signature)


compute_sqrt = _make_unary_intrinsic("sqrt")
compute_abs = _make_unary_intrinsic("fabs")


def _make_integer_reduction(operation: str) -> Any:
    """Make an intrinsic that reduces an int32 vector with `operation`, and zero-extends the result to int64."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.{operation}.v{args[0].type.count}i32"
        return builder.zext(call_llvm(builder, name, cgutils.int32_t, *args), cgutils.intp_t)

    return intrinsic(lambda _, vector: (types.int64(vector), generate_ir))


reduce_or = _make_integer_reduction("or")
reduce_min = _make_integer_reduction("umin")  # compares as unsigned


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    """Return the maximum lane of a float64 vector, which must not contain NaN."""

    def generate_ir(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        call = call_llvm(builder, f"llvm.vector.reduce.fmax.v{vector.lane_count}f64", ir.DoubleType(), *args)
        call.fastmath.add("nnan")
        return call

    return types.float64(vector), generate_ir


def _register_operator(
    function: Callable[..., Any], comparison: str = "", float_opcode: str = "", integer_opcode: str = ""
) -> None:
    """Overload a binary operator for vectors, given either its `comparison` symbol or its LLVM opcodes."""

    def infer_result_type(left: Any, right: Any) -> Any:
        if isinstance(left, VectorType):
            return VectorType(types.boolean, left.lane_count) if comparison else left

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        operands = args[0], _emit_broadcast(context, builder, args[1], right, left)
        is_float = isinstance(left.dtype, types.Float)
        if comparison:
            return (builder.fcmp_ordered if is_float else builder.icmp_signed)(comparison, *operands)
        return getattr(builder, float_opcode if is_float else integer_opcode)(*operands)

    type_callable(function)(lambda _: infer_result_type)
    lower_builtin(function, VectorType, types.Any)(generate_ir)


_register_operator(operator.add, float_opcode="fadd", integer_opcode="add")
_register_operator(operator.sub, float_opcode="fsub", integer_opcode="sub")
_register_operator(operator.mul, float_opcode="fmul", integer_opcode="mul")
_register_operator(operator.truediv, float_opcode="fdiv")
_register_operator(operator.and_, integer_opcode="and_")
_register_operator(operator.or_, integer_opcode="or_")
_register_operator(operator.lshift, integer_opcode="shl")
_register_operator(operator.rshift, integer_opcode="ashr")
_register_operator(operator.xor, integer_opcode="xor")
_register_operator(operator.ne, "!=")
_register_operator(operator.ge, ">=")
_register_operator(operator.gt, ">")
_register_operator(operator.le, "<=")
_register_operator(operator.lt, "<")
