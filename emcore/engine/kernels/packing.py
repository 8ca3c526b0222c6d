"""Conversions to and from the packed layout, in which a SIMD vector holds one quantity for SIMD_WIDTH components.

The matrix products and the softmax vectorize over rows. Work that differs from row to row, such as that for levels and
missing values, vectorizes over components instead.
"""

import numpy as np

from emcore.base.typing import FloatArray
from emcore.engine.kernels.simd import (
    SIMD_WIDTH,
    add_to,
    broadcast,
    compile_borrowing_helper,
    compile_helper,
    disable_loop_unrolling,
    load_transposed,
    store,
)


@compile_helper
def pack_components(values: FloatArray) -> FloatArray:
    """Convert (m, columns) to (vectors, columns, SIMD_WIDTH). Unused lanes repeat the last component."""
    component_count, column_count = values.shape
    packed = np.empty(((component_count + SIMD_WIDTH - 1) // SIMD_WIDTH, column_count, SIMD_WIDTH))
    for vector in range(len(packed)):
        for column in range(column_count):
            for lane in range(SIMD_WIDTH):
                packed[vector, column, lane] = values[min(vector * SIMD_WIDTH + lane, component_count - 1), column]
    return packed


@compile_borrowing_helper
def unpack_components(packed: FloatArray, values: FloatArray) -> None:
    """Fill `values` (m, columns) from `packed` (vectors, columns, SIMD_WIDTH)."""
    disable_loop_unrolling()
    for vector in range(len(packed)):
        vector_values = values[vector * SIMD_WIDTH : (vector + 1) * SIMD_WIDTH]
        for column in range(values.shape[1]):
            for lane in range(len(vector_values)):
                vector_values[lane, column] = packed[vector, column, lane]


@compile_borrowing_helper
def pack_rows(by_row: FloatArray, vector: int, row_count: int, packed: FloatArray) -> None:
    """Fill `packed` (rows, SIMD_WIDTH) with one vector of components of `by_row` (padded m, rows)."""
    for row in range(0, row_count, SIMD_WIDTH):
        block = load_transposed(by_row, vector * SIMD_WIDTH, row)
        for offset in range(SIMD_WIDTH):
            store(packed, (row + offset, 0), block[offset])


@compile_borrowing_helper
def add_packed_rows(packed: FloatArray, vector: int, row_count: int, by_row: FloatArray) -> None:
    """Add `packed` (rows, SIMD_WIDTH) to one vector of components of `by_row` (m, rows)."""
    for row in range(row_count, row_count + SIMD_WIDTH):  # these may hold NaN from another mixture
        store(packed, (row, 0), broadcast(0.0))
    for row in range(0, row_count, SIMD_WIDTH):
        block = load_transposed(packed, row, 0)
        for lane in range(SIMD_WIDTH):
            if vector * SIMD_WIDTH + lane < len(by_row):
                add_to(by_row, (vector * SIMD_WIDTH + lane, row), block[lane])
