"""The E-step kernel. It processes blocks of rows, a tile at a time.

A tile passes through three stages while it is in the CPU cache: log densities, softmax, and weighted sums. A model that
derives the responsibilities in another way runs the first and the last stage alone.

`groups` is None unless values are missing under a full covariance. Numba resolves `groups is not None` at compile time,
so the code for that case is compiled only when it is needed.
"""

from typing import Any, NamedTuple

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from emcore.engine.kernels.arguments import Blocks, ColumnArrays, NaturalParameters, RowArrays
from emcore.engine.kernels.indicators import Indicators, accumulate_indicators, scatter_add, score_indicators
from emcore.engine.kernels.marginalization import allocate_group_buffers, finish_group, start_group
from emcore.engine.kernels.matmul import accumulate_features, project_features
from emcore.engine.kernels.missing_values import accumulate_missing_moments, correct_scores, find_missing_patterns
from emcore.engine.kernels.packing import pack_components, unpack_components
from emcore.engine.kernels.row_groups import RowGroups
from emcore.engine.kernels.simd import (
    SIMD_WIDTH,
    add_to,
    broadcast,
    compile_borrowing_helper,
    compile_helper,
    compile_kernel,
    disable_loop_unrolling,
    fetch_and_increment,
    load,
    store,
)
from emcore.engine.kernels.softmax import LOG_DENSITY, NOISE_LOG_DENSITY, ROW_VALUE_COUNT, WEIGHT, apply_softmax

TILE_ROWS = 256
TILE_STRIDE = TILE_ROWS + SIMD_WIDTH
"""A stride that is a power of two would map every term of a tile to the same cache sets."""


class _Buffers(NamedTuple):
    """The working memory of one thread for a tile."""

    tile: FloatArray  # (terms, rows)
    recentered_tile: FloatArray
    scores: FloatArray  # (m padded to whole vectors, rows): log densities, and then weighted responsibilities
    shared_scores: FloatArray  # like `scores`, for the products that components share
    row_values: FloatArray  # see `apply_softmax`
    packed_rows: FloatArray  # (rows, SIMD_WIDTH)
    components: IntArray  # 0, ..., m - 1
    zero_origin: FloatArray


class _PackedArrays(NamedTuple):
    """The coefficients, and the sums of the current block, by feature and by entry of `Indicators`."""

    coefficients: FloatArray
    sums: FloatArray
    entry_coefficients: FloatArray
    entry_sums: FloatArray


@compile_kernel
def run_e_step(
    data: ColumnArrays,
    natural: NaturalParameters,
    indicators: Indicators,
    groups: RowGroups | None,
    rows: RowArrays,
    blocks: Blocks,
) -> None:
    """Claim and process blocks until none is left. Threads that call this with the same arguments share the work."""
    disable_loop_unrolling()
    buffers = _allocate_buffers(len(data.numbers), len(natural.coefficients), natural.origins.shape[1])
    coefficients = pack_components(natural.coefficients)
    entry_shape = (len(coefficients), indicators.entry_count, SIMD_WIDTH)
    packed = _PackedArrays(coefficients, np.zeros(coefficients.shape), np.zeros(entry_shape), np.zeros(entry_shape))
    scatter_add(coefficients, indicators.member_features, packed.entry_coefficients, indicators.member_entries)
    group = None if groups is None else allocate_group_buffers(natural.dense_features, natural.origins, TILE_ROWS)

    while True:
        block = fetch_and_increment(blocks.next_index)
        if block >= len(blocks.feature_sums):
            return
        _process_block(data, natural, indicators, groups, rows, blocks, block, buffers, packed, group)
        scatter_add(packed.entry_sums, indicators.member_entries, packed.sums, indicators.member_features)
        unpack_components(packed.sums, blocks.feature_sums[block])
        packed.sums.fill(0.0)
        packed.entry_sums.fill(0.0)


@compile_helper
def _allocate_buffers(number_count: int, component_count: int, dimension: int) -> _Buffers:
    disable_loop_unrolling()
    tiles = np.zeros((2, 1 + number_count, TILE_STRIDE))
    for row in range(TILE_STRIDE):
        tiles[0, 0, row] = tiles[1, 0, row] = 1.0
    components = np.empty(component_count, np.int64)
    for c in range(component_count):
        components[c] = c
    return _Buffers(
        tiles[0],
        tiles[1],
        np.zeros((component_count + SIMD_WIDTH, TILE_STRIDE)),
        np.empty((component_count, TILE_STRIDE)),
        np.zeros((ROW_VALUE_COUNT, TILE_STRIDE)),
        np.empty((TILE_STRIDE, SIMD_WIDTH)),
        components,
        np.zeros(dimension),
    )


@compile_borrowing_helper
def _process_block(
    data: ColumnArrays,
    natural: NaturalParameters,
    indicators: Indicators,
    groups: RowGroups | None,
    rows: RowArrays,
    blocks: Blocks,
    block: int,
    buffers: _Buffers,
    packed: _PackedArrays,
    group: Any,
) -> None:
    """Add the rows of `block` to the sums in `packed`. `group` holds `GroupBuffers`, unless `groups` is None."""
    disable_loop_unrolling()
    tile, packed_rows, responsibilities = buffers.tile, buffers.packed_rows, buffers.scores
    scores = buffers.scores[: len(buffers.components)]  # the padding stays zero
    start, stop = blocks.offsets[block], blocks.offsets[block + 1]
    sums_features = blocks.feature_sums.shape[1] > 0
    # These describe the current group. Without groups, nothing is marginalized.
    group_stop = stop
    kept_count = natural.origins.shape[1] + 1
    features, coefficients, sums = natural.dense_features, packed.coefficients, packed.sums
    if groups is not None:
        coefficients, sums = group.coefficients, group.sums
        group_index = -1
        group_stop = start

    while start < stop:
        if groups is not None and start == group_stop:
            while groups.offsets[group_index + 1] <= start:
                group_index += 1
            group_stop = min(stop, groups.offsets[group_index + 1])
            marginalized_mask = groups.marginalized_mask[group_index]
            kept_count, feature_count = start_group(
                marginalized_mask, natural.dense_features, packed.coefficients, group
            )
            features = group.features[:feature_count]
        row_count = min(TILE_ROWS, group_stop - start)
        if groups is not None and groups.has_other_missing[group_index]:
            row_count = find_missing_patterns(data.numbers, start, row_count, group.terms[:kept_count], group.missing)
        _fill_tile(data.numbers, start, row_count, buffers.zero_origin, tile)
        row_entries = indicators.row_entries[start : start + row_count]

        if not len(rows.given_responsibilities):
            _score_dense(data.numbers, start, row_count, natural, features, kept_count, coefficients, buffers)
            if indicators.entry_count:
                score_indicators(row_entries, packed.entry_coefficients, packed_rows, scores)
        if groups is not None and groups.has_other_missing[group_index]:
            correct_scores(
                tile, row_count, kept_count, coefficients, group.feature_indices, group.missing, packed_rows, scores
            )
        _compute_responsibilities(data, start, row_count, natural, rows, buffers, blocks.mixture_totals[block])

        if groups is not None and groups.has_other_missing[group_index] and (sums_features or len(rows.imputed)):
            imputed = rows.imputed[start : start + row_count]
            accumulate_missing_moments(
                tile,
                row_count,
                kept_count,
                responsibilities,
                group.feature_indices,
                group.missing,
                packed_rows,
                sums,
                imputed,
            )
        if sums_features:
            if indicators.entry_count:
                accumulate_indicators(row_entries, responsibilities, packed_rows, packed.entry_sums)
            _accumulate_dense(data.numbers, start, row_count, natural, features, kept_count, sums, buffers)
        start += row_count
        if groups is not None and start == group_stop:
            finish_group(group, kept_count, packed.sums)


@compile_borrowing_helper
def _fill_tile(numbers: FloatArray, start: int, row_count: int, origin: FloatArray, tile: FloatArray) -> None:
    """Write the numbers minus `origin`, with missing values as zero."""
    for j in range(len(numbers)):
        shift = origin[j] if j < len(origin) else 0.0
        source = numbers[j, start : start + row_count]
        target = tile[1 + j]
        for row in range(row_count):
            value = source[row] - shift
            target[row] = 0.0 if np.isnan(value) else value


@compile_borrowing_helper
def _score_dense(
    numbers: FloatArray,
    start: int,
    row_count: int,
    natural: NaturalParameters,
    features: IntArray,
    linear_count: int,
    coefficients: FloatArray,
    buffers: _Buffers,
) -> None:
    """Set `buffers.scores` from the dense `features`, of which the first `linear_count` are 1 and the values."""
    disable_loop_unrolling()
    tile, recentered_tile, scores, shared_scores = buffers[:4]
    components, owners = buffers.components, natural.shape_owners
    if len(owners) == len(components):
        project_features(tile, features, coefficients, scores, row_count, components)
    else:
        project_features(tile, features[:linear_count], coefficients, scores, row_count, components)
        project_features(tile, features[linear_count:], coefficients, shared_scores, row_count, owners)
        for c in components:
            owner, scale = owners[natural.shape_indices[c]], natural.shape_scales[c]
            for row in range(0, row_count, SIMD_WIDTH):
                add_to(scores, (c, row), scale * load(shared_scores, (owner, row)))
    for c in natural.recentered_components:
        _fill_tile(numbers, start, row_count, natural.origins[c], recentered_tile)
        project_features(recentered_tile, features, coefficients, scores, row_count, components[c : c + 1])


@compile_borrowing_helper
def _compute_responsibilities(
    data: ColumnArrays,
    start: int,
    row_count: int,
    natural: NaturalParameters,
    rows: RowArrays,
    buffers: _Buffers,
    mixture_totals: FloatArray,
) -> None:
    """Replace `buffers.scores` by the responsibilities times the row weights, and write the outputs in `rows`."""
    disable_loop_unrolling()
    scores, row_values = buffers.scores, buffers.row_values
    component_count = len(buffers.components)
    if len(rows.component_log_densities):
        _copy_scores(scores, start, row_count, rows.component_log_densities)
        return
    weights = data.weights[start : start + row_count]
    if len(rows.given_responsibilities):
        given = rows.given_responsibilities[start : start + row_count]
        for c in range(component_count):
            store(scores, (c, row_count), broadcast(0.0))
            for row in range(row_count):
                scores[c, row] = weights[row] * given[row, c]
        return

    _copy_values(weights, row_values[WEIGHT])
    if natural.has_noise:
        _copy_values(data.noise_log_density[start : start + row_count], row_values[NOISE_LOG_DENSITY])
    store(row_values, (WEIGHT, row_count), broadcast(0.0))  # masks the unused lanes of the last vector of rows
    needs_row_densities = len(rows.log_density) > 0 or not _has_unit_weights(weights)
    apply_softmax(
        scores,
        row_count,
        natural.offsets,
        natural.log_noise_weights,
        natural.inverse_temperature,
        needs_row_densities,
        row_values,
        mixture_totals,
    )
    if len(rows.log_density):
        _copy_values(row_values[LOG_DENSITY, :row_count], rows.log_density[start:])
    if len(rows.responsibilities):
        _copy_scores(scores, start, row_count, rows.responsibilities)


@compile_borrowing_helper
def _accumulate_dense(
    numbers: FloatArray,
    start: int,
    row_count: int,
    natural: NaturalParameters,
    features: IntArray,
    linear_count: int,
    sums: FloatArray,
    buffers: _Buffers,
) -> None:
    """Add the dense `features` to `sums`. A recentered component's responsibilities are zeroed for the common pass."""
    disable_loop_unrolling()
    tile, recentered_tile, responsibilities, pooled = buffers[:4]
    if natural.pools_products:
        offsets = natural.offsets
        for mixture in range(len(offsets) - 1):
            for row in range(0, row_count, SIMD_WIDTH):
                total = broadcast(0.0)
                for c in range(offsets[mixture], offsets[mixture + 1]):
                    total += load(responsibilities, (c, row))
                store(pooled, (offsets[mixture], row), total)
        accumulate_features(tile, features[linear_count:], sums, pooled, row_count, offsets[:-1])
        features = features[:linear_count]
    for c in natural.recentered_components:
        _fill_tile(numbers, start, row_count, natural.origins[c], recentered_tile)
        accumulate_features(recentered_tile, features, sums, responsibilities, row_count, buffers.components[c : c + 1])
        for row in range(0, row_count, SIMD_WIDTH):
            store(responsibilities, (c, row), broadcast(0.0))
    accumulate_features(tile, features, sums, responsibilities, row_count, buffers.components)


@compile_borrowing_helper
def _has_unit_weights(weights: FloatArray) -> bool:
    unit_count = 0
    for row in range(len(weights)):  # counting, unlike an early return, is vectorized
        unit_count += weights[row] == 1
    return unit_count == len(weights)


@compile_borrowing_helper
def _copy_values(source: FloatArray, target: FloatArray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@compile_borrowing_helper
def _copy_scores(scores: FloatArray, start: int, row_count: int, output: FloatArray) -> None:
    """Transpose a tile's `scores` into the rows of `output` (n, m) from `start`."""
    disable_loop_unrolling()
    for row in range(row_count):
        for c in range(output.shape[1]):
            output[start + row, c] = scores[c, row]
