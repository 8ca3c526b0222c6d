"""The softmax over the components of each mixture, for a tile of rows."""

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from emcore.engine.kernels.simd import (
    SIMD_WIDTH,
    add_to,
    broadcast,
    compile_borrowing_helper,
    disable_loop_unrolling,
    exp,
    load,
    log,
    maximum,
    store,
    sum_lanes,
)

WEIGHT, NOISE_LOG_DENSITY, LOG_DENSITY, _MAX_SCORE, _NOISE_ODDS, _TOTAL_ODDS, _NORMALIZER = range(7)
ROW_VALUE_COUNT = 7
"""The rows of `row_values`: two inputs, one output, and scratch space."""


@compile_borrowing_helper
def apply_softmax(
    scores: FloatArray,
    row_count: int,
    offsets: IntArray,
    log_noise_weights: FloatArray,
    inverse_temperature: float,
    needs_row_densities: bool,
    row_values: FloatArray,
    totals: FloatArray,
) -> None:
    """Replace `scores` (m, rows) by responsibilities times row weights, and add to `totals` (3, mixtures).

    The totals are the log-likelihood, the classification entropy, and the count of the noise component. Each stage is
    a separate loop over the rows, so that the processor can overlap its iterations.

    Without `needs_row_densities`, every weight must be 0 or 1, and the row LOG_DENSITY is not set. One logarithm of a
    product then replaces that of each row. The factors are at most m + 1, so a tile's product cannot overflow.
    """
    disable_loop_unrolling()
    temperature = 1 / inverse_temperature
    for mixture in range(len(log_noise_weights)):
        first_component = offsets[mixture]
        stop_component = offsets[mixture + 1]
        log_noise_weight = log_noise_weights[mixture]
        noise_odds = broadcast(0.0)
        for row in range(0, row_count, SIMD_WIDTH):
            noise_score = load(row_values, (NOISE_LOG_DENSITY, row)) + log_noise_weight
            max_score = noise_score
            for c in range(first_component, stop_component):
                max_score = maximum(load(scores, (c, row)), max_score)
            if log_noise_weight > -np.inf:
                noise_odds = exp((noise_score - max_score) * inverse_temperature)
            store(row_values, (_MAX_SCORE, row), max_score)
            store(row_values, (_NOISE_ODDS, row), noise_odds)
            store(row_values, (_TOTAL_ODDS, row), noise_odds)

        for c in range(first_component, stop_component):
            for row in range(0, row_count, SIMD_WIDTH):
                odds = exp((load(scores, (c, row)) - load(row_values, (_MAX_SCORE, row))) * inverse_temperature)
                store(scores, (c, row), odds)
                add_to(row_values, (_TOTAL_ODDS, row), odds)

        max_score_sum = broadcast(0.0)
        log_odds_sum = broadcast(0.0)
        odds_product = broadcast(1.0)
        noise_count = broadcast(0.0)
        for row in range(0, row_count, SIMD_WIDTH):
            weight = load(row_values, (WEIGHT, row))
            max_score = load(row_values, (_MAX_SCORE, row))
            total_odds = load(row_values, (_TOTAL_ODDS, row))
            normalizer = weight / total_odds
            store(row_values, (_NORMALIZER, row), normalizer)
            max_score_sum += weight * max_score
            noise_count += load(row_values, (_NOISE_ODDS, row)) * normalizer
            if needs_row_densities:
                log_total_odds = log(total_odds)
                store(row_values, (LOG_DENSITY, row), max_score + log_total_odds * temperature)
                log_odds_sum += weight * log_total_odds
            else:
                odds_product *= 1.0 + weight * (total_odds - 1.0)
        # Under hard assignment the temperature is about 0, so a tie does not increase the likelihood.
        classification_entropy = sum_lanes(log_odds_sum + log(odds_product)) * temperature
        totals[0, mixture] += sum_lanes(max_score_sum) + classification_entropy
        totals[1, mixture] += classification_entropy
        totals[2, mixture] += sum_lanes(noise_count)

        for c in range(first_component, stop_component):
            for row in range(0, row_count, SIMD_WIDTH):
                store(scores, (c, row), load(scores, (c, row)) * load(row_values, (_NORMALIZER, row)))
