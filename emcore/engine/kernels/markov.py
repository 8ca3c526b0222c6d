"""The recursions of a hidden Markov model with k states, over sequences of consecutive rows.

`offsets` (sequences + 1,) holds the first row of each sequence, followed by the end of the last one.
"""

import math

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from emcore.engine.kernels.simd import (
    SIMD_WIDTH,
    broadcast,
    compile_helper,
    compile_kernel,
    disable_loop_unrolling,
    exp,
    load,
    maximum,
    store,
    sum_lanes,
)

MIN_STATE_PROBABILITY = 1e-200
"""A state with a lower predicted probability is unreachable. This keeps the backward pass from overflowing."""
MIN_SCALED_TRANSITION = 1e-90
"""If no transition is less probable, a state that underflows in `run_forward_backward` cannot affect its result."""


@compile_kernel
def run_forward_backward(
    scores: FloatArray,
    first_column: int,
    offsets: IntArray,
    start_probabilities: FloatArray,
    transition_matrix: FloatArray,
    transition_counts: FloatArray,
) -> float:
    """Replace emission log densities by posterior state probabilities, and return the log-likelihood.

    Parameters
    ----------
    scores : ndarray of shape (n, m)
        Only the k columns from `first_column` are read and overwritten.
    first_column : int
    offsets : ndarray of shape (sequences + 1,)
    start_probabilities : ndarray of shape (k,)
    transition_matrix : ndarray of shape (k, k)
    transition_counts : ndarray of shape (k, k)
        Receives the expected number of transitions.
    """
    disable_loop_unrolling()
    state_count = len(start_probabilities)
    # The state axis is padded with zeros to whole vectors.
    width = SIMD_WIDTH * ((state_count + SIMD_WIDTH - 1) // SIMD_WIDTH)
    transitions = np.zeros((state_count, width))
    transposed = np.zeros((state_count, width))
    max_length = 1
    for sequence in range(len(offsets) - 1):
        max_length = max(max_length, offsets[sequence + 1] - offsets[sequence])
    predicted = np.zeros((max_length, width))  # p(state | earlier rows)
    posteriors = np.zeros((max_length, width))  # p(state | rows so far), and after the backward pass p(state | all)
    scratch = np.zeros((1, width))
    pair_sums = np.zeros((state_count, width))
    for i in range(state_count):
        predicted[0, i] = start_probabilities[i]
        for j in range(state_count):
            transitions[i, j] = transition_matrix[i, j]
            transposed[j, i] = transition_matrix[i, j]

    log_likelihood = 0.0
    for sequence in range(len(offsets) - 1):
        start = offsets[sequence]
        length = offsets[sequence + 1] - start
        for step in range(length):
            for i in range(state_count):
                posteriors[step, i] = scores[start + step, first_column + i]
        log_likelihood += _run_forward_pass(length, transitions, predicted, posteriors)
        _run_backward_pass(length, transposed, predicted, posteriors, scratch, pair_sums)
        for step in range(length):
            for i in range(state_count):
                scores[start + step, first_column + i] = posteriors[step, i]

    for i in range(state_count):
        for j in range(state_count):
            transition_counts[i, j] = pair_sums[i, j] * transitions[i, j]
    return log_likelihood


@compile_helper
def _run_forward_pass(length: int, transitions: FloatArray, predicted: FloatArray, posteriors: FloatArray) -> float:
    """Replace the log densities in `posteriors` by filtered probabilities, and fill `predicted` after its first row."""
    disable_loop_unrolling()
    state_count, width = transitions.shape
    log_likelihood = 0.0
    for step in range(length):
        if step > 0:
            for j in range(0, width, SIMD_WIDTH):
                total = broadcast(0.0)
                for i in range(state_count):
                    total += load(transitions, (i, j)) * posteriors[step - 1, i]
                store(predicted, (step, j), total)

        # The shift ignores unreachable states, so that at least one term of the normalizer does not underflow.
        shift = -np.inf
        for i in range(width):
            if predicted[step, i] > MIN_STATE_PROBABILITY:
                shift = max(shift, posteriors[step, i])
            else:
                posteriors[step, i] = -np.inf
        normalizer = 0.0
        for j in range(0, width, SIMD_WIDTH):
            joint = exp(load(posteriors, (step, j)) - shift) * load(predicted, (step, j))
            store(posteriors, (step, j), joint)
            normalizer += sum_lanes(joint)
        for j in range(0, width, SIMD_WIDTH):
            store(posteriors, (step, j), load(posteriors, (step, j)) * (1 / normalizer))
        log_likelihood += shift + math.log(normalizer)
    return log_likelihood


@compile_helper
def _run_backward_pass(
    length: int,
    transposed: FloatArray,
    predicted: FloatArray,
    posteriors: FloatArray,
    scratch: FloatArray,
    pair_sums: FloatArray,
) -> None:
    """Smooth the filtered `posteriors`, and add each step's pair posteriors, divided by the transition matrix."""
    disable_loop_unrolling()
    state_count, width = transposed.shape
    for step in range(length - 1, 0, -1):
        for j in range(0, width, SIMD_WIDTH):
            ratios = load(posteriors, (step, j)) / maximum(load(predicted, (step, j)), broadcast(MIN_STATE_PROBABILITY))
            store(scratch, (0, j), ratios)
            for i in range(state_count):
                store(pair_sums, (i, j), load(pair_sums, (i, j)) + ratios * posteriors[step - 1, i])
        for i in range(0, width, SIMD_WIDTH):
            total = broadcast(0.0)
            for j in range(state_count):
                total += load(transposed, (j, i)) * scratch[0, j]
            store(posteriors, (step - 1, i), total * load(posteriors, (step - 1, i)))


@compile_kernel
def run_log_forward_backward(
    scores: FloatArray,
    first_column: int,
    offsets: IntArray,
    start_probabilities: FloatArray,
    transition_matrix: FloatArray,
    transition_counts: FloatArray,
) -> float:
    """Compute the result of `run_forward_backward` in log space, which is slower but allows any chain.

    If a state cannot be entered again, later rows can make it the most probable one after it has underflowed.
    """
    disable_loop_unrolling()
    state_count = len(start_probabilities)
    log_transitions = np.empty((state_count, state_count))
    max_length = 1
    for sequence in range(len(offsets) - 1):
        max_length = max(max_length, offsets[sequence + 1] - offsets[sequence])
    log_predicted = np.empty((max_length, state_count))
    log_filtered = np.empty((max_length, state_count))
    terms = np.empty(state_count)
    for i in range(state_count):
        log_predicted[0, i] = np.log(start_probabilities[i])
        for j in range(state_count):
            log_transitions[i, j] = np.log(transition_matrix[i, j])
            transition_counts[i, j] = 0.0

    log_likelihood = 0.0
    for sequence in range(len(offsets) - 1):
        start = offsets[sequence]
        length = offsets[sequence + 1] - start
        for step in range(length):
            if step > 0:
                for j in range(state_count):
                    for i in range(state_count):
                        terms[i] = log_filtered[step - 1, i] + log_transitions[i, j]
                    log_predicted[step, j] = _compute_log_sum(terms)
            for i in range(state_count):
                terms[i] = log_predicted[step, i] + scores[start + step, first_column + i]
            log_normalizer = _compute_log_sum(terms)
            log_likelihood += log_normalizer
            for i in range(state_count):
                log_filtered[step, i] = terms[i] - log_normalizer

        for i in range(state_count):
            scores[start + length - 1, first_column + i] = math.exp(log_filtered[length - 1, i])
        for step in range(length - 1, 0, -1):
            for i in range(state_count):
                posterior = 0.0
                for j in range(state_count):
                    log_pair = log_filtered[step - 1, i] + log_transitions[i, j]
                    if log_pair > -np.inf:
                        pair = math.exp(log_pair - log_predicted[step, j]) * scores[start + step, first_column + j]
                        transition_counts[i, j] += pair
                        posterior += pair
                scores[start + step - 1, first_column + i] = posterior
    return log_likelihood


@compile_helper
def _compute_log_sum(log_terms: FloatArray) -> float:
    """Return ln Σ exp(log_terms)."""
    disable_loop_unrolling()
    shift = -np.inf
    for log_term in log_terms:
        shift = max(shift, log_term)
    total = 0.0
    for log_term in log_terms:
        if log_term > -np.inf:
            total += math.exp(log_term - shift)
    return shift + math.log(total) if total > 0 else -np.inf


@compile_kernel
def run_viterbi(
    scores: FloatArray, offsets: IntArray, log_start: FloatArray, log_transitions: FloatArray, states: IntArray
) -> float:
    """Write the most probable path to `states` (n,), and return its joint log density.

    `scores` (n, k) holds the emission log densities, and is overwritten.
    """
    disable_loop_unrolling()
    state_count = len(log_start)
    log_density = 0.0
    for sequence in range(len(offsets) - 1):
        start = offsets[sequence]
        last = offsets[sequence + 1] - 1
        for j in range(state_count):
            scores[start, j] += log_start[j]
        for row in range(start + 1, last + 1):
            for j in range(state_count):
                best_score = -np.inf
                for i in range(state_count):
                    best_score = max(best_score, scores[row - 1, i] + log_transitions[i, j])
                scores[row, j] += best_score

        for row in range(last, start - 1, -1):
            best_score = -np.inf
            states[row] = 0
            for i in range(state_count):
                score = scores[row, i] + (log_transitions[i, states[row + 1]] if row < last else 0.0)
                if score > best_score:
                    best_score = score
                    states[row] = i
        log_density += scores[last, states[last]]
    return log_density
