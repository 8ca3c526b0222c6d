"""Fit topics to the product counts: from scratch, or by continuing from an earlier run's."""

import numpy as np
import pandas as pd
import scipy.sparse

from emcore.base.disclosure import MIN_GROUP_SIZE
from emcore.base.exceptions import InputError
from emcore.base.typing import FloatArray
from emcore.topics.e_step import Corpus, InferenceOptions
from emcore.topics.m_step import TopicMStep, fit_topics
from emcore.topics.selection import TOL, select_topics
from tasks.dataset.product_counts import ProductCounts
from tasks.settings import Settings
from tasks.storage.topic_model import TopicModel, TopicRecord

CANDIDATE_TOPIC_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 12)
M_STEP = TopicMStep(word_prior=0.5, inference=InferenceOptions(prior=1.0, tol=0.01))
"""A uniform prior on the shares keeps those of a customer with few order lines away from 0 and 1."""

MAX_MODELED_PRODUCTS = 200_000
SAMPLE_ENTRIES_PER_PRODUCT = 20
SAMPLE_ENTRY_LIMITS = (200_000, 2_000_000)
"""The bounds on the number of (customer, product) pairs on which the number of topics is selected."""
MAX_FULL_UPDATES = 5
"""The number of EM iterations on all customers. It also limits how far a topic moves in one run."""
MIN_MATCH_SIMILARITY = 0.5


def select_topic_model(counts: ProductCounts, settings: Settings, previous: TopicModel | None) -> TopicModel:
    """Fit new topics. Each takes the id of the topic in `previous` that it resembles, if there is one."""
    products = _select_products(counts, settings)
    candidates = (settings.topic_count,) if settings.topic_count else CANDIDATE_TOPIC_COUNTS
    selection = select_topics(_sample_customers(counts, products, settings.seed), M_STEP, candidates, settings.seed)
    components = _update_components(counts, products, selection.components)
    components = components[np.argsort(-components.sum(axis=1), kind="stable")]

    highest_id = previous.record.highest_topic_id if previous else 0
    matched_ids = match_topic_ids(components, products, previous) if previous else {}
    new_ids = iter(range(highest_id + 1, highest_id + 1 + len(components)))
    topic_ids = [matched_ids.get(index) or next(new_ids) for index in range(len(components))]
    record = TopicRecord(
        topic_ids=tuple(sorted(topic_ids)),
        highest_topic_id=max(highest_id, *topic_ids),
        share_prior=M_STEP.inference.prior,
        known_share=counts.compute_known_share(products),
        held_out_perplexities=selection.perplexities,
    )
    return TopicModel(record, products, components[np.argsort(topic_ids)])


def update_topic_model(counts: ProductCounts, settings: Settings, previous: TopicModel) -> TopicModel:
    """Continue EM from `previous`. A new product joins the topics of the customers who buy it."""
    products = _select_products(counts, settings)
    components = _reindex_components(previous, products, M_STEP.word_prior)
    record = previous.record.replace(
        share_prior=M_STEP.inference.prior, known_share=counts.compute_known_share(products)
    )
    return TopicModel(record, products, _update_components(counts, products, components))


def match_topic_ids(components: FloatArray, products: pd.Index, previous: TopicModel) -> dict[int, int]:
    """Return the id in `previous` for each row of `components` (topics, products) that has a counterpart there.

    All topics contain the bestsellers, so the similarity is the cosine of their deviations from the overall mix.
    """
    from scipy.optimize import linear_sum_assignment  # deferred, since scoring does not need it

    shared_mask = products.isin(previous.products)
    current_deviations = _compute_deviations(components[:, shared_mask])
    previous_deviations = _compute_deviations(_reindex_components(previous, products[shared_mask], 0))
    similarities = current_deviations @ previous_deviations.T
    return {
        int(row): previous.record.topic_ids[column]
        for row, column in zip(*linear_sum_assignment(similarities, maximize=True), strict=True)
        if similarities[row, column] >= MIN_MATCH_SIMILARITY
    }


def _compute_deviations(components: FloatArray) -> FloatArray:
    """Return each topic's square-root probabilities minus those of all topics together, scaled to unit length."""
    totals = components.sum(axis=0)
    deviations = np.sqrt(components / components.sum(axis=1, keepdims=True)) - np.sqrt(totals / totals.sum())
    norms = np.linalg.norm(deviations, axis=1, keepdims=True)
    return np.asarray(deviations / np.where(norms > 0, norms, 1))


def _reindex_components(model: TopicModel, products: pd.Index, fill_value: float) -> FloatArray:
    indices = model.products.get_indexer(products)
    return np.where(indices >= 0, model.components[:, indices], fill_value)


def _select_products(counts: ProductCounts, settings: Settings) -> pd.Index:
    """Return the products to model. A rarer one says little about a topic, and its name may identify a customer."""
    products = counts.products.index[counts.products.customer_count >= MIN_GROUP_SIZE][:MAX_MODELED_PRODUCTS]
    if len(products) < 2:
        raise InputError(
            f'Column "{settings.product}" has fewer than 2 values that {MIN_GROUP_SIZE} or more customers bought. '
            "Set --product to a column of products or product categories."
        )
    return products


def _sample_customers(counts: ProductCounts, products: pd.Index, seed: int) -> scipy.sparse.csr_array:
    entry_count = counts.products.customer_count[products].sum()
    rate = np.clip(SAMPLE_ENTRIES_PER_PRODUCT * len(products), *SAMPLE_ENTRY_LIMITS) / entry_count
    rng = np.random.default_rng(seed)
    samples = [matrix[rng.random(matrix.shape[0]) < rate] for matrix in counts.iterate_matrices(products)]
    return scipy.sparse.vstack(samples, format="csr")


def _update_components(counts: ProductCounts, products: pd.Index, components: FloatArray) -> FloatArray:
    corpus = Corpus(lambda: counts.iterate_matrices(products))
    return fit_topics(corpus, M_STEP, components, TOL, MAX_FULL_UPDATES).parameters.arrays[0]
