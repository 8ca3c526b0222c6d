"""Marginalizes columns out of the parameters, for a group of rows in which they are all missing.

The log density is a quadratic form in the terms t = (1, x). If a is the coefficient of x_k², and b·t that of x_k, then
x_k given the other terms has variance v = -1 / 2a and mean v b·t. Integrating it out adds (v (b·t)² + ln 2πv) / 2 to
the log density. The rows of the group then need only the features of the remaining terms. Afterwards, the sums of the
features with x_k follow from the other sums, by the same regression.

`coefficients` and `sums` are packed. `terms` lists the `kept_count` kept terms, starting with the constant, and then
those to marginalize. `feature_indices` (d + 1, d + 1) gives the feature that is the product of two terms.
"""

from typing import NamedTuple

import numpy as np

from emcore.base.typing import BoolArray, FloatArray, IntArray
from emcore.engine.kernels.missing_values import LOG_2PI, MissingBuffers, allocate_missing_buffers
from emcore.engine.kernels.simd import (
    SIMD_WIDTH,
    add_to,
    broadcast,
    compile_borrowing_helper,
    compile_helper,
    disable_loop_unrolling,
    load,
    log,
    store,
)


class GroupBuffers(NamedTuple):
    """The working memory for one group of rows at a time."""

    feature_indices: IntArray
    terms: IntArray
    features: IntArray  # starts with the dense features that have no marginalized term
    coefficients: FloatArray
    sums: FloatArray
    missing: MissingBuffers  # for the values that only some rows of the group lack


@compile_helper
def allocate_group_buffers(dense_features: IntArray, origins: FloatArray, max_row_count: int) -> GroupBuffers:
    """Allocate the buffers for components with `origins` (m, d), and tiles of up to `max_row_count` rows."""
    disable_loop_unrolling()
    dimension = origins.shape[1]
    feature_indices = np.empty((dimension + 1, dimension + 1), np.int64)
    for feature in range(len(dense_features)):
        left, right = dense_features[feature, 0], dense_features[feature, 1]
        if right <= dimension:
            feature_indices[left, right] = feature_indices[right, left] = feature
    missing = allocate_missing_buffers(origins, max_row_count)
    packed_shape = (len(missing.origins), len(dense_features), SIMD_WIDTH)
    return GroupBuffers(
        feature_indices,
        np.empty(dimension + 1, np.int64),
        np.empty(dense_features.shape, np.int64),
        np.empty(packed_shape),
        np.zeros(packed_shape),
        missing,
    )


@compile_borrowing_helper
def start_group(
    marginalized_mask: BoolArray, dense_features: IntArray, coefficients: FloatArray, group: GroupBuffers
) -> tuple[int, int]:
    """Fill `group` with the marginalized `coefficients`, and return the numbers of kept terms and kept features."""
    disable_loop_unrolling()
    kept_count = _order_terms(marginalized_mask, group.terms)
    for vector in range(len(coefficients)):
        target = group.coefficients[vector]
        for feature in range(len(target)):
            store(target, (feature, 0), load(coefficients, (vector, feature, 0)))
        _marginalize_terms(target, group.feature_indices, group.terms, kept_count, group.missing.values)
    return kept_count, _select_features(dense_features, marginalized_mask, group.features)


@compile_borrowing_helper
def finish_group(group: GroupBuffers, kept_count: int, sums: FloatArray) -> None:
    """Complete `group.sums`, add them to `sums`, and reset them."""
    disable_loop_unrolling()
    feature_indices, terms, _, coefficients, group_sums, missing = group
    for vector in range(len(sums)):
        _complete_sums(group_sums[vector], coefficients[vector], feature_indices, terms, kept_count, missing.values)
        for feature in range(group_sums.shape[1]):
            add_to(sums, (vector, feature, 0), load(group_sums, (vector, feature, 0)))
            store(group_sums, (vector, feature, 0), broadcast(0.0))


@compile_borrowing_helper
def _order_terms(marginalized_mask: BoolArray, terms: IntArray) -> int:
    """Fill `terms` with the constant, the other kept terms, and the marginalized ones. Return the number kept."""
    disable_loop_unrolling()
    terms[0] = 0
    kept_count = 1
    for j in range(len(marginalized_mask)):
        if marginalized_mask[j]:
            terms[len(terms) - 2 - j + kept_count] = 1 + j
        else:
            terms[kept_count] = 1 + j
            kept_count += 1
    return kept_count


@compile_borrowing_helper
def _select_features(features: IntArray, marginalized_mask: BoolArray, selected: IntArray) -> int:
    """Copy the `features` without a marginalized term to `selected`, and return their number."""
    disable_loop_unrolling()
    count = 0
    for position in range(len(features)):
        is_kept = True
        for side in range(2):
            term = selected[count, side] = features[position, side]
            if 1 <= term <= len(marginalized_mask):
                is_kept &= not marginalized_mask[term - 1]
        selected[count, 2] = position
        count += is_kept
    return count


@compile_borrowing_helper
def _marginalize_terms(
    coefficients: FloatArray, feature_indices: IntArray, terms: IntArray, kept_count: int, slopes: FloatArray
) -> None:
    """Marginalize one vector of `coefficients` in place. A removed term's features receive its slopes and variance.

    `slopes` (d + 1, SIMD_WIDTH) is scratch space.
    """
    disable_loop_unrolling()
    for k in range(len(terms) - 1, kept_count - 1, -1):
        removed_features = feature_indices[terms[k]]
        variance = -0.5 / load(coefficients, (removed_features[terms[k]], 0))
        store(coefficients, (removed_features[terms[k]], 0), variance)
        for i in range(k):
            features = feature_indices[terms[i]]
            coefficient = load(coefficients, (removed_features[terms[i]], 0))
            slope = coefficient * variance
            store(slopes, (i, 0), slope)
            store(coefficients, (removed_features[terms[i]], 0), slope)
            for j in range(i):
                add_to(coefficients, (features[terms[j]], 0), coefficient * load(slopes, (j, 0)))
            add_to(coefficients, (features[terms[i]], 0), 0.5 * coefficient * slope)
        add_to(coefficients, (0, 0), 0.5 * (log(variance) + LOG_2PI))


@compile_borrowing_helper
def _complete_sums(
    sums: FloatArray,
    coefficients: FloatArray,
    feature_indices: IntArray,
    terms: IntArray,
    kept_count: int,
    slopes: FloatArray,
) -> None:
    """Set the expected `sums` of the features that `_marginalize_terms` removed from one vector of `coefficients`."""
    disable_loop_unrolling()
    for k in range(kept_count, len(terms)):
        removed_features = feature_indices[terms[k]]
        for i in range(k):
            store(slopes, (i, 0), load(coefficients, (removed_features[terms[i]], 0)))
        square = load(coefficients, (removed_features[terms[k]], 0)) * load(sums, (0, 0))
        for i in range(k):
            features = feature_indices[terms[i]]
            product = broadcast(0.0)
            for j in range(k):
                product += load(slopes, (j, 0)) * load(sums, (features[terms[j]], 0))
            store(sums, (removed_features[terms[i]], 0), product)
            square += product * load(slopes, (i, 0))
        store(sums, (removed_features[terms[k]], 0), square)
