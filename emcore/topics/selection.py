"""Select the number of topics by how well each candidate predicts held-out word occurrences."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from emcore.base.typing import FloatArray
from emcore.topics.e_step import Corpus, TopicEStep
from emcore.topics.m_step import TopicMStep, draw_initial_components, fit_topics

HELD_OUT_SHARE = 0.2
TOL = 1e-4
MAX_UPDATES = 30
INITIAL_UPDATES = 10
SURPLUS_TOPICS = 4
"""EM from random topics often joins two true ones and splits another. Merging down from too many avoids that."""
MARGIN_STANDARD_ERRORS = 2
MAX_LOST_GAIN_SHARE = 0.05
"""On a large corpus every further topic gains something, so this share of the best gain counts as negligible."""


class TopicSelection(NamedTuple):
    """The selected topics, and the held-out perplexity of each number of topics."""

    components: FloatArray  # (topics, words)
    perplexities: dict[int, float]


def select_topics(documents: csr_array, m_step: TopicMStep, topic_counts: Sequence[int], seed: int) -> TopicSelection:
    """Return the fewest topics that predict about as well as the best candidate, fitted to all of `documents`.

    Parameters
    ----------
    documents : csr_array of shape (documents, words)
        Integer counts. A random `HELD_OUT_SHARE` of the occurrences is predicted from the rest of their document.
    m_step : TopicMStep
    topic_counts : sequence of int
        The candidates, in ascending order. Gains are measured from the first.
    seed : int
    """
    random_state = np.random.RandomState(seed)
    held_out = documents.copy()
    held_out.data = random_state.binomial(documents.data.astype(int), HELD_OUT_SHARE).astype(float)
    training = documents - held_out
    held_out.eliminate_zeros()

    components = draw_initial_components(topic_counts[-1] + SURPLUS_TOPICS, documents.shape[1], random_state)
    # The initial topics are near a saddle point, where a small gain does not imply convergence.
    components = _fit_components(training, m_step, components, tol=0, max_updates=INITIAL_UPDATES)
    components = _fit_components(training, m_step, components)
    candidates: dict[int, FloatArray] = {}
    scores: dict[int, FloatArray] = {}
    for topic_count in reversed(topic_counts):
        while len(components) > topic_count:
            components = _merge_closest_topics(components, m_step.word_prior)
        components = candidates[topic_count] = _fit_components(training, m_step, components)
        scores[topic_count] = _score_held_out(
            TopicEStep.from_components(components, m_step.inference), training, held_out
        )

    selected_components = candidates[_select_topic_count(scores)]
    occurrence_count = max(held_out.sum(), 1)
    perplexities = {count: float(np.exp(-scores[count].sum() / occurrence_count)) for count in topic_counts}
    return TopicSelection(_fit_components(documents, m_step, selected_components), perplexities)


def _select_topic_count(scores: dict[int, FloatArray]) -> int:
    """Return the smallest key whose scores (documents,) are within sampling error of the best, or nearly as high."""
    best_scores = max(scores.values(), key=np.sum)
    negligible_loss = MAX_LOST_GAIN_SHARE * (best_scores - scores[min(scores)]).sum()

    def is_sufficient(topic_count: int) -> bool:
        losses = best_scores - scores[topic_count]
        sampling_margin = MARGIN_STANDARD_ERRORS * losses.std() * np.sqrt(len(losses))
        return bool(losses.sum() <= max(negligible_loss, sampling_margin))

    return min(filter(is_sufficient, scores))


def _merge_closest_topics(components: FloatArray, word_prior: float) -> FloatArray:
    """Merge the two topics whose expected counts lose the least log-likelihood under one distribution."""

    def compute_log_likelihood(counts: FloatArray) -> float:
        return float(counts @ np.log(counts / counts.sum()))

    log_likelihoods = [compute_log_likelihood(counts) for counts in components]
    _, first, second = min(
        (log_likelihoods[i] + log_likelihoods[j] - compute_log_likelihood(components[i] + components[j]), i, j)
        for i, j in combinations(range(len(components)), 2)
    )
    merged = components[first] + components[second] - word_prior
    return np.vstack([np.delete(components, [first, second], axis=0), merged])


def _fit_components(
    documents: csr_array, m_step: TopicMStep, components: FloatArray, tol: float = TOL, max_updates: int = MAX_UPDATES
) -> FloatArray:
    return fit_topics(Corpus(lambda: [documents]), m_step, components, tol, max_updates).parameters.arrays[0]


def _score_held_out(e_step: TopicEStep, training: csr_array, held_out: csr_array) -> FloatArray:
    """Return the log-likelihood of each document's held-out occurrences, with shape (documents,)."""
    shares = e_step.infer_shares(training)
    word_probabilities = e_step.components / e_step.components.sum(axis=1, keepdims=True)
    entries = held_out.tocoo()
    probabilities = np.einsum("ek,ke->e", shares[entries.row], word_probabilities[:, entries.col])
    return np.asarray(np.bincount(entries.row, entries.data * np.log(probabilities), len(shares)), float)
