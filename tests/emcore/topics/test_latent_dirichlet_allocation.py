"""The LDA estimator agrees with scikit-learn's."""

import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.utils.estimator_checks import check_estimator

from emcore import LatentDirichletAllocation
from tests.topic_helpers import make_documents

EXACT_OPTIONS = {"mean_change_tol": 1e-10, "max_doc_update_iter": 5_000}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_estimator_checks():
    check_estimator(LatentDirichletAllocation(3, max_iter=3))


def test_has_the_parameters_of_scikit_learn():
    assert LatentDirichletAllocation().get_params() == sklearn.decomposition.LatentDirichletAllocation().get_params()


@pytest.mark.parametrize("topic_count", [1, 3, 8, 11])
def test_inference_matches_scikit_learn_for_the_same_topics(topic_count):
    documents = make_documents(3, document_count=40).toarray()
    documents[[0, -1]] = 0
    model = LatentDirichletAllocation(topic_count, total_samples=500, random_state=0).fit(documents)
    reference = sklearn.decomposition.LatentDirichletAllocation(**model.get_params() | {"max_iter": 0}).fit(documents)
    reference.components_ = model.components_
    reference.exp_dirichlet_component_ = model.exp_dirichlet_component_

    assert_allclose(model.transform(documents), reference.transform(documents), atol=1e-4)
    assert_allclose(model.transform(documents, normalize=False).sum(axis=1), documents.sum(axis=1) + 1)
    assert model.score(documents) == pytest.approx(reference.score(documents))
    assert model.bound_ == pytest.approx(reference.perplexity(documents))
    assert model.perplexity(documents, True) == pytest.approx(reference.perplexity(documents, True))


def test_partial_fit_takes_the_steps_of_scikit_learn():
    documents = make_documents(3, document_count=30)
    options = {"doc_topic_prior": 1, "batch_size": 12, "total_samples": 100, "random_state": 0} | EXACT_OPTIONS
    model = LatentDirichletAllocation(3, **options)
    reference = sklearn.decomposition.LatentDirichletAllocation(3, **options)
    for _ in range(2):
        model.partial_fit(documents)
        reference.partial_fit(documents)
    assert_allclose(model.components_, reference.components_, rtol=1e-5)
    assert model.n_batch_iter_ == reference.n_batch_iter_


@pytest.mark.parametrize("learning_method", ["batch", "online"])
def test_perplexity_is_no_worse_than_that_of_scikit_learn(learning_method):
    documents = make_documents(3, document_count=100)
    options = {"learning_method": learning_method, "random_state": 0}
    reference = sklearn.decomposition.LatentDirichletAllocation(3, **options).fit(documents)
    assert LatentDirichletAllocation(3, **options).fit(documents).bound_ < 1.01 * reference.bound_


def test_fit_stops_when_the_perplexity_has_converged():
    model = LatentDirichletAllocation(3, max_iter=100, evaluate_every=4, random_state=0).fit(make_documents(3))
    assert model.n_iter_ < 100
    assert model.n_iter_ % 4 == 0


def test_result_does_not_depend_on_the_thread_count(monkeypatch):
    documents = make_documents(3, document_count=1_000)
    results = []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", thread_count)
        results.append(LatentDirichletAllocation(3, max_iter=3, random_state=0).fit(documents).components_)
    assert_array_equal(*results)


@pytest.mark.parametrize("prior", [0, 1e-4])
def test_small_priors_and_an_unseen_word_give_finite_shares(prior):
    documents = make_documents(3, document_count=50).toarray()
    documents[:, 0] = 0
    model = LatentDirichletAllocation(3, doc_topic_prior=prior, topic_word_prior=prior, random_state=0).fit(documents)
    assert np.isfinite(model.bound_)
    assert_allclose(model.transform(csr_array(np.eye(2, documents.shape[1]))).sum(axis=1), 1)
