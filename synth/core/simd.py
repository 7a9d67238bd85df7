"""Explicit SIMD vectors for numba kernels.

LLVM lowers a vector of any width to the processor's instructions (AVX-512, AVX2, NEON), so kernels are
portable. A `width` is a tuple of that length, because the length of a tuple is a compile-time constant.
An `offset` counts elements from the start of a contiguous array, and is not bounds-checked.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from synth.core.compilation import define_kernel, define_subroutine

intrinsic: Any = extending.intrinsic  # its annotations omit that callers omit the first parameter

kernel, subroutine = define_kernel, define_subroutine
inline = partial(define_subroutine, forceinline=True)
# LLVM may reorder its sums, and so vectorises its plain loops. Its inputs must be finite.
vectorised_kernel = partial(define_kernel, fastmath=True)

_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _emit_shuffle(builder: Any, value: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT32, len(order)), order))


def emit_vector(context: Any, builder: Any, value: Any, value_type: types.Type, vector: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, value_type, vector.dtype), _INT32(0))
    return _emit_shuffle(builder, first, [0] * vector.width)


def emit_address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, pointee: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(pointee).as_pointer())


def emit_call(builder: Any, name: str, *operands: Any) -> Any:
    vector_type = operands[0].type
    suffix = f"v{vector_type.count}{vector_type.element.intrinsic_name}"
    signature = ir.FunctionType(vector_type, [vector_type] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, operands)


@intrinsic
def load(typing: Any, array: Any, offset: Any, width: Any) -> Any:
    vector = Vector(array.dtype, len(width))

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_address(context, builder, array, args[0], args[1], vector), align=1)

    return vector(array, types.intp, width), emit_code


@intrinsic
def load_scalar(typing: Any, array: Any, offset: Any) -> Any:
    """Load one element, without numba's wraparound check for a negative index."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_address(context, builder, array, args[0], args[1], array.dtype))

    return array.dtype(array, types.intp), emit_code


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Store a vector or a scalar at `offset`."""
    value_type = value if isinstance(value, Vector) else array.dtype

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], emit_address(context, builder, array, args[0], args[1], value_type), align=1)

    return types.none(array, types.intp, value_type), emit_code


@intrinsic
def splat(typing: Any, value: Any, width: Any) -> Any:
    """Broadcast `value` to every lane, with the element type of the tuple `width`."""
    vector = Vector(width.dtype, len(width))

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_vector(context, builder, args[0], value, vector)

    return vector(value, width), emit_code


@intrinsic
def tile_vector(typing: Any, vector: Any, width: Any) -> Any:
    """Repeat `vector` to fill `len(width)` lanes."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_shuffle(builder, args[0], [index % vector.width for index in range(len(width))])

    return Vector(vector.dtype, len(width))(vector, width), emit_code


@intrinsic
def make_ramp(typing: Any, repeats: Any, width: Any) -> Any:
    """Return the vector 0, 1, 2…, with each value repeated `len(repeats)` times."""
    vector = Vector(width.dtype, len(width))

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = [float(index // len(repeats)) for index in range(len(width))]
        return ir.Constant(context.get_value_type(vector), numbers)

    return vector(repeats, width), emit_code


@intrinsic
def extract_lane(typing: Any, vector: Any, index: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return vector.dtype(vector, types.intp), emit_code


@intrinsic
def compare_greater(typing: Any, vector: Any, bound: Any) -> Any:
    """Return a bit mask in which bit i is set if lane i exceeds `bound`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.fcmp_ordered(">", args[0], emit_vector(context, builder, args[1], bound, vector))
        return builder.zext(builder.bitcast(mask, ir.IntType(vector.width)), ir.IntType(64))

    return types.int64(vector, bound), emit_code


@intrinsic
def has_nonzero(typing: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", args[0], ir.Constant(args[0].type, None))
        bits = builder.bitcast(lanes, ir.IntType(vector.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(vector), emit_code


@intrinsic
def shift_to_exponent(typing: Any, vector: Any) -> Any:
    """Return 2**n for float32 lanes whose lowest bits hold n + 127."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = ir.VectorType(_INT32, vector.width)
        shifted = builder.shl(builder.bitcast(args[0], integers), ir.Constant(integers, [23] * vector.width))
        return builder.bitcast(shifted, args[0].type)

    return vector(vector), emit_code


@intrinsic
def count_trailing_zeros(typing: Any, bits: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit_code


def _register_elementwise(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Overload `function` for vectors in kernels, broadcasting any scalar operand."""

    def infer_type(*operands: types.Type) -> Vector | None:
        return next((operand for operand in operands if isinstance(operand, Vector)), None)

    typers: dict[int, Any] = {2: lambda a, b: infer_type(a, b), 3: lambda a, b, c: infer_type(a, b, c)}
    type_callable(function)(lambda context: typers[arity])

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, typed_args = signature.return_type, zip(args, signature.args, strict=True)
        return emit(builder, *(emit_vector(context, builder, *typed_arg, vector) for typed_arg in typed_args))

    for index in range(arity):  # of the first vector operand
        operand_types = [types.Number] * index + [Vector] + [types.Any] * (arity - index - 1)
        lower_builtin(function, *operand_types)(emit_code)


def fma(a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, as a fused multiply-add where the processor supports it."""
    return a * b + c


def clip(value: Any, low: Any, high: Any) -> Any:
    return min(max(value, low), high)


def _emit_clip(builder: Any, value: Any, low: Any, high: Any) -> Any:
    value = builder.select(builder.fcmp_ordered(">", low, value), low, value)  # NaN propagates
    return builder.select(builder.fcmp_ordered("<", high, value), high, value)


_register_elementwise(operator.add, 2, ir.IRBuilder.fadd)
_register_elementwise(operator.sub, 2, ir.IRBuilder.fsub)
_register_elementwise(operator.mul, 2, ir.IRBuilder.fmul)
_register_elementwise(operator.truediv, 2, ir.IRBuilder.fdiv)
_register_elementwise(fma, 3, lambda builder, *operands: emit_call(builder, "fmuladd", *operands))
_register_elementwise(clip, 3, _emit_clip)
