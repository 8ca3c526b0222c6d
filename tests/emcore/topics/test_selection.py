"""The number of topics is selected on held-out occurrences."""

import pytest
from numpy.testing import assert_allclose

from emcore.topics.e_step import InferenceOptions
from emcore.topics.m_step import TopicMStep
from emcore.topics.selection import select_topics
from tests.topic_helpers import make_documents


@pytest.mark.parametrize("group_count", [1, 2, 4])
def test_selects_the_true_number_of_topics(group_count):
    documents = make_documents(group_count)
    m_step = TopicMStep(word_prior=0.5, inference=InferenceOptions(prior=1))
    selection = select_topics(documents, m_step, range(1, 10), seed=0)

    assert len(selection.components) == group_count
    assert selection.perplexities[group_count] == pytest.approx(min(selection.perplexities.values()), rel=0.01)
    assert_allclose((selection.components - 0.5).sum(axis=0), documents.sum(axis=0), rtol=0.01)
