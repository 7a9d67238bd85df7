"""The matrix product of the forward pass and of every gradient.

The summation order of an element does not depend on its tile, so each row's result is independent of the
other rows.
"""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from synth.core.arrays import Array
from synth.core.simd import Vector, emit_address, emit_call, emit_vector, intrinsic, subroutine

# The largest tile whose accumulators fit in registers: 24 of AVX-512's 32, 12 of AVX2's 16, 24 of NEON's 32.
_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
WIDTH, TILE_ROWS, TILE_VECTORS = (16, 8, 3) if "+avx512f" in _CPU_FEATURES else (8, 6, 2)
LANES = (np.float32(0),) * WIDTH


@intrinsic
def _multiply_tile(typing: Any, c: Any, addend: Any, a: Any, b: Any, strides: Any, shape: Any) -> Any:
    """Emit an unrolled loop per tile shape, and a switch on `shape`. Matrices are (array, offset) pairs."""
    vector = Vector(types.float32, WIDTH)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def locate_element(operand: int, row: Any, column: Any, dtype: types.Type = vector) -> Any:
            array, origin = cgutils.unpack_tuple(builder, args[operand])
            row, column = (origin.type(index) if isinstance(index, int) else index for index in (row, column))
            row_stride, column_stride = operand_strides[operand]
            offset = builder.add(builder.mul(row, row_stride), builder.mul(column, column_stride))
            array_type = signature.args[operand][0]
            return emit_address(context, builder, array_type, array, builder.add(origin, offset), dtype)

        rows, vectors, depth = cgutils.unpack_tuple(builder, args[5])
        c_row, addend_row, a_row, a_column, b_row = cgutils.unpack_tuple(builder, args[4])
        one = depth.type(1)
        operand_strides = (c_row, one), (addend_row, one), (a_row, a_column), (b_row, one)
        locate_c, locate_addend, locate_a, locate_b = (partial(locate_element, index) for index in range(4))
        exit_block = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(rows, depth.type(TILE_VECTORS)), vectors), exit_block)
        for height, count in product(range(1, TILE_ROWS + 1), range(1, TILE_VECTORS + 1)):
            case = builder.append_basic_block()
            switch.add_case(height * TILE_VECTORS + count, case)
            builder.position_at_end(case)
            columns = range(0, count * WIDTH, WIDTH)
            sums = {
                index: cgutils.alloca_once_value(builder, builder.load(locate_addend(*index), align=4))
                for index in product(range(height), columns)
            }
            with cgutils.for_range(builder, depth) as loop:
                right = {column: builder.load(locate_b(loop.index, column), align=4) for column in columns}
                for row in range(height):
                    scalar = builder.load(locate_a(row, loop.index, types.float32))
                    left = emit_vector(context, builder, scalar, types.float32, vector)
                    for column in columns:
                        total = builder.load(sums[row, column])
                        total = emit_call(builder, "fmuladd", left, right[column], total)
                        builder.store(total, sums[row, column])
            for index, accumulator in sums.items():
                builder.store(builder.load(accumulator), locate_c(*index), align=4)
            builder.branch(exit_block)
        builder.position_at_end(exit_block)

    return types.none(c, addend, a, b, strides, shape), emit_code


@subroutine
def matmul(c: Array, addend: Array, a: Array, b: Array, columns: int, transposed: bool) -> None:
    """Set `c = addend + a @ b`, or `a.T` if `transposed`, in the first `columns`, a multiple of `WIDTH`.

    The other sizes are `len(c)` and `len(b)`. `addend` is `c` itself, or one row that is broadcast.
    """
    rows, depth = len(c), len(b)
    c_row, b_row = c.shape[1], b.shape[1]
    addend_row = addend.shape[1] if len(addend) > 1 else 0
    a_row, a_column = (1, a.shape[1]) if transposed else (a.shape[1], 1)
    strides, column = (c_row, addend_row, a_row, a_column, b_row), 0
    while column < columns:
        remaining = (columns - column) // WIDTH
        # A final tile of one vector would be load-bound, so the last two tiles are balanced.
        vectors = max(TILE_VECTORS - 1, 2) if remaining == TILE_VECTORS + 1 else min(remaining, TILE_VECTORS)
        for row in range(0, rows, TILE_ROWS):
            c_tile, addend_tile = (c, row * c_row + column), (addend, row * addend_row + column)
            shape = min(TILE_ROWS, rows - row), vectors, depth
            _multiply_tile(c_tile, addend_tile, (a, row * a_row), (b, column), strides, shape)
        column += vectors * WIDTH
