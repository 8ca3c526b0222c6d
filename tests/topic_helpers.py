"""Synthetic documents and order logs, in which each group prefers its own block of words or products."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

WORDS_PER_GROUP = 10
OCCURRENCES_PER_DOCUMENT = 20


def draw_occurrences(group_count, document_count, seed=0):
    """Return the document and the word of each occurrence. Document i is in group i % group_count."""
    rng = np.random.default_rng(seed)
    documents = np.arange(document_count).repeat(OCCURRENCES_PER_DOCUMENT)
    random_groups = rng.integers(group_count, size=len(documents))
    groups = np.where(rng.random(len(documents)) < 0.8, documents % group_count, random_groups)
    return documents, WORDS_PER_GROUP * groups + rng.integers(WORDS_PER_GROUP, size=len(documents))


def make_documents(group_count, document_count=300):
    documents, words = draw_occurrences(group_count, document_count)
    return csr_array((np.ones(len(words)), (documents, words)))


def make_product_orders(group_count=3, customer_count=300, seed=0):
    """Return order lines. The first digit after the "P" of a product is the group that prefers it."""
    customers, products = draw_occurrences(group_count, customer_count, seed)
    rng = np.random.default_rng(seed)
    orders = pd.DataFrame(
        {
            "id": customers,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(120, size=len(customers)), "D"),
            "paid": rng.lognormal(3, 0.4, len(customers)).round(2),
            "item": [f"P{product:02}" for product in products],
        }
    )
    return orders.sample(frac=0.9, random_state=seed)
