"""The E-step of latent Dirichlet allocation: each document's topic shares, and the expected counts of each topic."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln, psi

from emcore.base.parallel import run_blocks
from emcore.base.typing import FloatArray
from emcore.engine.kernels.topics import infer_documents

ENTRIES_PER_BLOCK = 2_048
"""The number of nonzero counts that a thread takes at a time."""


class InferenceOptions(NamedTuple):
    """The Dirichlet prior on a document's topic shares, and the stopping rule of the update of one document."""

    prior: float
    tol: float = 1e-3
    max_iter: int = 100


class DocumentPosteriors(NamedTuple):
    """The outputs of `infer_documents`."""

    concentrations: FloatArray  # (documents, topics)
    topic_factors: FloatArray  # (documents, topics)
    normalizers: FloatArray  # (entries,)


class TopicStatistics(NamedTuple):
    """Sums over documents."""

    counts: FloatArray  # (topics, words): the expected number of occurrences
    bound: float  # the documents' terms of the evidence lower bound


def compute_expected_logs(concentrations: FloatArray) -> FloatArray:
    """Return E[ln p] under the Dirichlet distribution in each row of `concentrations`."""
    return np.asarray(psi(concentrations) - psi(concentrations.sum(axis=1, keepdims=True)))


def compute_dirichlet_divergence(concentrations: FloatArray, expected_logs: FloatArray, prior: float) -> float:
    """Return the sum over rows of the Kullback-Leibler divergence from the symmetric Dirichlet with `prior`."""
    row_count, dimension = concentrations.shape
    log_normalizer = gammaln(concentrations).sum() - gammaln(concentrations.sum(axis=1)).sum()
    prior_log_normalizer = row_count * (dimension * gammaln(prior) - gammaln(dimension * prior))
    return float(((concentrations - prior) * expected_logs).sum() - log_normalizer + prior_log_normalizer)


@dataclass(frozen=True, eq=False)
class TopicEStep:
    """One model's topics, in the form that the E-step uses.

    Attributes
    ----------
    components, expected_logs : ndarray of shape (topics, words)
        The parameters of each topic's Dirichlet posterior, and E[ln p(word | topic)].
    word_factors : ndarray of shape (words, topics)
        exp(expected_logs - log_scales). The largest of each word is 1, so a rare word cannot underflow.
    log_scales : ndarray of shape (words,)
    options : InferenceOptions
    """

    components: FloatArray
    expected_logs: FloatArray
    word_factors: FloatArray
    log_scales: FloatArray
    options: InferenceOptions

    @classmethod
    def from_components(cls, components: FloatArray, options: InferenceOptions) -> Self:
        components = np.asarray(components, float)
        expected_logs = compute_expected_logs(components)
        log_scales = expected_logs.max(axis=0)
        word_factors = np.ascontiguousarray(np.exp(expected_logs - log_scales).T)
        return cls(components, expected_logs, word_factors, log_scales, options)

    def infer_posteriors(self, documents: csr_array) -> DocumentPosteriors:
        """Run the E-step on `documents` (documents, words). The result does not depend on the number of threads."""
        # The kernel is compiled for one signature: writable, contiguous 64-bit arrays.
        row_offsets = np.require(documents.indptr, np.int64, ["C", "W"])
        word_indices = np.require(documents.indices, np.int64, ["C", "W"])
        counts = np.require(documents.data, np.float64, ["C", "W"])
        shape = (documents.shape[0], len(self.components))
        result = DocumentPosteriors(np.empty(shape), np.empty(shape), np.empty(len(counts)))
        inner_bounds = row_offsets.searchsorted(np.arange(ENTRIES_PER_BLOCK, len(counts), ENTRIES_PER_BLOCK))
        bounds = [0, *inner_bounds.tolist(), shape[0]]

        def process_block(index: int) -> None:
            start, stop = bounds[index : index + 2]
            infer_documents(
                row_offsets[start : stop + 1],
                word_indices,
                counts,
                self.word_factors,
                float(self.options.prior),
                float(self.options.tol),
                int(self.options.max_iter),
                result.concentrations[start:stop],
                result.topic_factors[start:stop],
                result.normalizers,
            )

        run_blocks(process_block, len(bounds) - 1)
        return result

    def infer_shares(self, documents: csr_array) -> FloatArray:
        """Return the posterior mean of each document's topic shares, with shape (documents, topics)."""
        concentrations = self.infer_posteriors(documents).concentrations
        return np.asarray(concentrations / concentrations.sum(axis=1, keepdims=True))

    def compute_statistics(self, documents: csr_array) -> TopicStatistics:
        """Run the E-step on `documents`, and sum its results."""
        concentrations, topic_factors, normalizers = self.infer_posteriors(documents)
        ratios = csr_array((documents.data / normalizers, documents.indices, documents.indptr), documents.shape)
        counts = (ratios.T @ topic_factors) * self.word_factors
        # `topic_factors` omits the factor exp(-ψ(Σ concentrations)), which cancels in the responsibilities.
        bound = (documents.data * (np.log(normalizers) + self.log_scales[documents.indices])).sum()
        bound -= (documents.sum(axis=1) * psi(concentrations.sum(axis=1))).sum()
        bound -= compute_dirichlet_divergence(concentrations, compute_expected_logs(concentrations), self.options.prior)
        return TopicStatistics(counts.T, float(bound))


@dataclass(frozen=True)
class Corpus:
    """The solver's data source. Each call of `read_batches` starts a pass over matrices of shape (documents, words)."""

    read_batches: Callable[[], Iterable[csr_array]]

    def compute_statistics(self, e_steps: list[TopicEStep]) -> list[TopicStatistics]:
        """Return the statistics of each model, from one pass over the documents."""
        totals = [TopicStatistics(np.zeros_like(e_step.components), 0.0) for e_step in e_steps]
        for documents in self.read_batches():
            for index, e_step in enumerate(e_steps):
                counts, bound = e_step.compute_statistics(documents)
                totals[index] = TopicStatistics(totals[index].counts + counts, totals[index].bound + bound)
        return totals
