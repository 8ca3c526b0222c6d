"""The variational E-step of latent Dirichlet allocation, one document at a time."""

from typing import Any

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
    store,
    sum_lanes,
)

MIN_NORMALIZER = 1e-100
"""Added to each word's normalizer, which is 0 in the padding and can underflow under a very small prior."""


@compile_helper
def _compute_exp_digamma(x: Any) -> Any:
    """Return exp(ψ(x)) for a SIMD vector of positive values, with a relative error below 1e-8."""
    # ψ(x) = ψ(x + 6) - Σ 1 / (x + i) for i < 6. Pairing i with 5 - i leaves one division.
    u = x * (x + 5.0)
    reciprocal_sum = (x + x + 5.0) * ((u * 3.0 + 20.0) * u + 24.0) / (u * (u + 4.0) * (u + 6.0))
    # The asymptotic series of exp(ψ(y + 1/2)).
    y = x + 5.5
    inverse = 1.0 / y
    square = inverse * inverse
    series = y + inverse * (1 / 24 + square * (-37 / 5760 + square * (10313 / 2903040)))
    return series * exp(0.0 - reciprocal_sum)


@compile_kernel
def infer_documents(
    row_offsets: IntArray,
    word_indices: IntArray,
    counts: FloatArray,
    word_factors: FloatArray,
    prior: float,
    tol: float,
    max_iter: int,
    concentrations: FloatArray,
    topic_factors: FloatArray,
    normalizers: FloatArray,
) -> None:
    """Iterate each document's Dirichlet posterior to a fixed point, starting from equal topic shares.

    The responsibility of topic k for word w of document d is topic_factors[d, k] * word_factors[w, k] / normalizer.

    Parameters
    ----------
    row_offsets : ndarray of shape (documents + 1,)
    word_indices, counts : ndarray of shape (entries,)
        With `row_offsets`, some consecutive rows of a CSR matrix.
    word_factors : ndarray of shape (words, topics)
        exp E[ln p(word | topic)], with any positive scale per word.
    prior : float
        The concentration of the symmetric Dirichlet prior on a document's topic shares.
    tol : float
        A document has converged when the mean absolute change of its concentrations is below this.
    max_iter : int
    concentrations, topic_factors : ndarray of shape (documents, topics)
        Output: the posterior's parameters, and exp ψ of them.
    normalizers : ndarray of shape (entries,)
        Output.
    """
    disable_loop_unrolling()
    topic_count = word_factors.shape[1]
    max_length = 0
    for document in range(len(row_offsets) - 1):
        max_length = max(max_length, row_offsets[document + 1] - row_offsets[document])
    # One document's words, copied so that each SIMD vector holds consecutive words of one topic.
    max_chunk_count = max_length // SIMD_WIDTH + 1
    local_factors = np.zeros((max_chunk_count, topic_count, SIMD_WIDTH))
    local_counts = np.zeros((max_chunk_count, SIMD_WIDTH))
    local_normalizers = np.zeros((max_chunk_count, SIMD_WIDTH))
    ratios = np.zeros((max_chunk_count, SIMD_WIDTH))
    posterior = np.ones(topic_count + SIMD_WIDTH)
    factors = np.ones(topic_count + SIMD_WIDTH)

    for document in range(len(row_offsets) - 1):
        start = row_offsets[document]
        length = row_offsets[document + 1] - start
        chunk_count = (length + SIMD_WIDTH - 1) // SIMD_WIDTH
        store(local_counts, (length // SIMD_WIDTH, 0), broadcast(0.0))
        for index in range(length):
            chunk, lane = divmod(index, SIMD_WIDTH)
            local_counts[chunk, lane] = counts[start + index]
            word = word_indices[start + index]
            for topic in range(topic_count):
                local_factors[chunk, topic, lane] = word_factors[word, topic]
        for topic in range(topic_count):
            posterior[topic] = 1.0

        change = np.inf
        for iteration in range(max_iter + 1):
            for topic in range(0, topic_count, SIMD_WIDTH):
                store(factors, (topic,), _compute_exp_digamma(load(posterior, (topic,))))
            for chunk in range(chunk_count):
                total = broadcast(MIN_NORMALIZER)
                for topic in range(topic_count):
                    total += load(local_factors, (chunk, topic, 0)) * factors[topic]
                store(local_normalizers, (chunk, 0), total)
                store(ratios, (chunk, 0), load(local_counts, (chunk, 0)) / total)
            if iteration == max_iter or change < tol * topic_count:
                break
            change = 0.0
            for topic in range(topic_count):
                total = broadcast(0.0)
                for chunk in range(chunk_count):
                    total += load(local_factors, (chunk, topic, 0)) * load(ratios, (chunk, 0))
                updated = prior + factors[topic] * sum_lanes(total)
                change += abs(updated - posterior[topic])
                posterior[topic] = updated

        for topic in range(topic_count):
            concentrations[document, topic] = posterior[topic]
            topic_factors[document, topic] = factors[topic]
        for index in range(length):
            normalizers[start + index] = local_normalizers[index // SIMD_WIDTH, index % SIMD_WIDTH]
