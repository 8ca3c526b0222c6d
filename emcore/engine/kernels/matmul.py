"""The two matrix products of an E-step.

A tile has shape (terms, rows), and holds the terms 1, x₁, x₂, ... of a few hundred rows. A dense feature is the product
of two terms. It is formed in a register and never stored, which makes these loops faster than a call to BLAS.

Both products take the same arguments:

- `tile`;
- `features` (count, 3): the two terms of each feature to process, and its index in `by_feature`;
- `by_feature` (vectors, all features, SIMD_WIDTH): coefficients or sums, in packed layout;
- `by_row` (m, rows): log densities or responsibilities;
- `row_count`;
- `components`: the indices of the components to process.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from emcore.base.typing import FloatArray, IntArray
from emcore.engine.kernels import simd
from emcore.engine.kernels.simd import (
    FLOAT_VECTOR,
    REGISTER_VECTOR,
    SIMD_WIDTH,
    compile_borrowing_helper,
    define_intrinsic,
)

MAX_COMPONENTS_PER_PASS = 6
"""The accumulators of six components fill twelve of AVX2's sixteen registers."""

MAX_FEATURES_PER_PASS = 128
"""Their coefficients stay in the L1 cache while a pass runs over the rows."""

_ARRAY_NAMES = ("tile", "features", "by_feature", "by_row", "components")

MatrixProduct = Callable[[FloatArray, IntArray, FloatArray, FloatArray, int, IntArray], None]


class _FeatureIndices(NamedTuple):
    left_term: Any
    right_term: Any
    feature: Any


class _PassEmitter:
    """Emits one pass over a tile, unrolled over the first `width` entries of `components`."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> None:
        self.context = context
        self.builder = builder
        *arrays, self.row_count, self.feature_count, self.is_continued, _ = arguments
        self.arrays = dict(zip(_ARRAY_NAMES, arrays, strict=True))
        self.array_types = dict(zip(_ARRAY_NAMES, signature.args, strict=False))
        self.index_type = self.row_count.type
        self.components = [builder.load(self._emit_pointer("components", self.index_type(i))) for i in range(width)]

    def emit_projection(self) -> None:
        """by_row = by_feature @ features, or += if the pass continues another."""
        builder = self.builder
        with self._emit_loop(self.row_count, SIMD_WIDTH) as (row, _):
            accumulators = self._emit_accumulators(FLOAT_VECTOR)
            with builder.if_then(self.is_continued):
                for component, accumulator in accumulators.items():
                    builder.store(simd.emit_load(builder, self._emit_pointer("by_row", component, row)), accumulator)
            with self._emit_loop(self.feature_count, 1) as (position, _):
                indices = self._emit_feature_indices(position)
                feature = self._emit_feature(indices, row, FLOAT_VECTOR)
                for component, accumulator in accumulators.items():
                    coefficient = builder.load(self._emit_packed_pointer(component, indices.feature))
                    self._emit_add_product(accumulator, feature, simd.emit_broadcast(builder, coefficient))
            for component, accumulator in accumulators.items():
                simd.emit_store(builder, builder.load(accumulator), self._emit_pointer("by_row", component, row))

    def emit_accumulation(self) -> None:
        """by_feature += by_row @ features.T. Loads limit the speed, so two features share each one of `by_row`."""
        builder = self.builder
        with self._emit_loop(self.feature_count, 2) as (position, _):
            next_position = builder.add(position, self.index_type(1))
            has_next = builder.icmp_signed("<", next_position, self.feature_count)
            first = self._emit_feature_indices(position)
            second = self._emit_feature_indices(builder.select(has_next, next_position, position))
            first_sums, second_sums = (self._emit_accumulators(REGISTER_VECTOR) for _ in range(2))
            with self._emit_loop(self.row_count, REGISTER_VECTOR.count) as (row, _):
                first_feature = self._emit_feature(first, row, REGISTER_VECTOR)
                second_feature = self._emit_feature(second, row, REGISTER_VECTOR)
                for component in self.components:
                    weights = simd.emit_load(builder, self._emit_pointer("by_row", component, row), REGISTER_VECTOR)
                    self._emit_add_product(first_sums[component], first_feature, weights)
                    self._emit_add_product(second_sums[component], second_feature, weights)
            self._emit_add_lane_sums(first_sums, first.feature)
            with builder.if_then(has_next):
                self._emit_add_lane_sums(second_sums, second.feature)

    def _emit_pointer(self, name: str, *index: Any) -> Any:
        return simd.emit_pointer(self.context, self.builder, self.array_types[name], self.arrays[name], list(index))

    def _emit_packed_pointer(self, component: Any, feature_index: Any) -> Any:
        builder = self.builder
        width = self.index_type(SIMD_WIDTH)
        vector, lane = builder.udiv(component, width), builder.urem(component, width)
        first_feature = self._emit_pointer("by_feature", vector, self.index_type(0), lane)
        return builder.gep(first_feature, [builder.mul(feature_index, width)])

    def _emit_loop(self, stop: Any, step: int) -> Any:
        return cgutils.for_range_slice(self.builder, self.index_type(0), stop, self.index_type(step))

    def _emit_feature_indices(self, position: Any) -> _FeatureIndices:
        pointers = (self._emit_pointer("features", position, self.index_type(i)) for i in range(3))
        return _FeatureIndices._make(map(self.builder.load, pointers))

    def _emit_feature(self, indices: _FeatureIndices, row: Any, vector: Any) -> Any:
        left = simd.emit_load(self.builder, self._emit_pointer("tile", indices.left_term, row), vector)
        right = simd.emit_load(self.builder, self._emit_pointer("tile", indices.right_term, row), vector)
        return self.builder.fmul(left, right)

    def _emit_accumulators(self, vector: Any) -> dict[Any, Any]:
        """Return a variable for each component, which is set to zero here."""
        return {component: cgutils.alloca_once_value(self.builder, vector(None)) for component in self.components}

    def _emit_add_lane_sums(self, accumulators: dict[Any, Any], feature_index: Any) -> None:
        builder = self.builder
        for component, accumulator in accumulators.items():
            pointer = self._emit_packed_pointer(component, feature_index)
            tile_sum = simd.emit_sum_lanes(builder, builder.load(accumulator))
            builder.store(builder.fadd(builder.load(pointer), tile_sum), pointer)

    def _emit_add_product(self, accumulator: Any, left: Any, right: Any) -> None:
        updated = simd.emit_multiply_add(self.builder, left, right, self.builder.load(accumulator))
        self.builder.store(updated, accumulator)


def _define_product(emit_loops: Callable[[_PassEmitter], None]) -> MatrixProduct:
    """Define a matrix product that divides the components evenly among passes of `emit_loops`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        requested_width = arguments[-1]
        for width in range(1, MAX_COMPONENTS_PER_PASS + 1):
            with builder.if_then(builder.icmp_signed("==", requested_width, requested_width.type(width))):
                emit_loops(_PassEmitter(context, builder, signature, arguments, width))

    @define_intrinsic
    def run_pass(
        _typing_context: Any,
        tile: Any,
        features: Any,
        by_feature: Any,
        by_row: Any,
        components: Any,
        row_count: Any,
        feature_count: Any,
        is_continued: Any,
        width: Any,
    ) -> Any:
        scalar_types = types.intp, types.intp, types.boolean, types.intp
        return types.void(tile, features, by_feature, by_row, components, *scalar_types), emit

    @compile_borrowing_helper
    def run_passes(
        tile: FloatArray,
        features: IntArray,
        by_feature: FloatArray,
        by_row: FloatArray,
        row_count: int,
        components: IntArray,
    ) -> None:
        pass_count = (len(components) + MAX_COMPONENTS_PER_PASS - 1) // MAX_COMPONENTS_PER_PASS
        for start in range(0, max(len(features), 1), MAX_FEATURES_PER_PASS):
            chunk = features[start : start + MAX_FEATURES_PER_PASS]
            remaining = components
            for remaining_passes in range(pass_count, 0, -1):
                width = len(remaining) // remaining_passes
                run_pass(tile, chunk, by_feature, by_row, remaining, row_count, len(chunk), start > 0, width)
                remaining = remaining[width:]

    return run_passes


project_features = _define_product(_PassEmitter.emit_projection)
"""Set by_row[c, row] = by_feature[c] · features(row)."""

accumulate_features = _define_product(_PassEmitter.emit_accumulation)
"""Add Σ by_row[c, row] features(row) to by_feature[c]."""
