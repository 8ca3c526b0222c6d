"""A drop-in replacement for scikit-learn's LatentDirichletAllocation."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from emcore.base.typing import FloatArray
from emcore.topics.e_step import Corpus, InferenceOptions, TopicEStep, compute_expected_logs
from emcore.topics.m_step import TopicMStep, draw_initial_components, fit_topics

MIN_PRIOR = 1e-10
"""Replaces a prior of 0, under which the evidence lower bound is undefined."""
FIXED_POINT_TOL = 1e-12
"""The solver's `tol`. It is positive, which enables momentum, but too small to end a fit that still changes."""


class LatentDirichletAllocation(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Latent Dirichlet allocation by variational EM, with scikit-learn's parameters, attributes and methods.

    Only what differs from `sklearn.decomposition.LatentDirichletAllocation` is described here. In all methods, `X` is
    a dense or sparse matrix of counts with shape (n_samples, n_features), and `y` is ignored.

    Parameters
    ----------
    learning_method : {"batch", "online"}, default="batch"
        "batch" is accelerated with momentum, so it gets further in `max_iter` iterations.
    doc_topic_prior, topic_word_prior : float, default=None
        1 / n_components by default. They may exceed 1.
    n_jobs : int, default=None
        Ignored. NUMBA_NUM_THREADS sets the number of threads, which does not affect the result.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The parameters of each topic's Dirichlet posterior.
    exp_dirichlet_component_ : ndarray of shape (n_components, n_features)
        exp E[ln p(word | topic)].
    bound_ : float
        The perplexity of the training data.
    n_iter_, n_batch_iter_ : int
    doc_topic_prior_, topic_word_prior_ : float
    random_state_ : RandomState
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "doc_topic_prior": [None, Interval(Real, 0, None, closed="left")],
        "topic_word_prior": [None, Interval(Real, 0, None, closed="left")],
        "learning_method": [StrOptions({"batch", "online"})],
        "learning_decay": [Interval(Real, 0, 1, closed="both")],
        "learning_offset": [Interval(Real, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "evaluate_every": [Integral],
        "total_samples": [Interval(Real, 0, None, closed="neither")],
        "perp_tol": [Interval(Real, 0, None, closed="left")],
        "mean_change_tol": [Interval(Real, 0, None, closed="left")],
        "max_doc_update_iter": [Interval(Integral, 0, None, closed="left")],
        "n_jobs": [None, Integral],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_components: int = 10,
        *,
        doc_topic_prior: float | None = None,
        topic_word_prior: float | None = None,
        learning_method: str = "batch",
        learning_decay: float = 0.7,
        learning_offset: float = 10.0,
        max_iter: int = 10,
        batch_size: int = 128,
        evaluate_every: int = -1,
        total_samples: float = 1e6,
        perp_tol: float = 0.1,
        mean_change_tol: float = 1e-3,
        max_doc_update_iter: int = 100,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.doc_topic_prior = doc_topic_prior
        self.topic_word_prior = topic_word_prior
        self.learning_method = learning_method
        self.learning_decay = learning_decay
        self.learning_offset = learning_offset
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.evaluate_every = evaluate_every
        self.total_samples = total_samples
        self.perp_tol = perp_tol
        self.mean_change_tol = mean_change_tol
        self.max_doc_update_iter = max_doc_update_iter
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit the topics in `max_iter` passes over X, or until the perplexity changes by less than `perp_tol`."""
        self._validate_params()
        documents, dtype = self._validate_documents(X, reset=True)
        self._initialize_topics(dtype)
        interval = self.evaluate_every if self.evaluate_every > 0 else self.max_iter
        previous_perplexity = np.inf
        while True:
            self.bound_ = self._run_passes(documents, min(interval, self.max_iter - self.n_iter_))
            if self.verbose:
                print(f"iteration: {self.n_iter_} of max_iter: {self.max_iter}, perplexity: {self.bound_:.4f}")
            if self.n_iter_ == self.max_iter or abs(self.bound_ - previous_perplexity) < self.perp_tol:
                return self
            previous_perplexity = self.bound_

    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Update the topics with each mini-batch of X, which is a part of a corpus of `total_samples` documents."""
        self._validate_params()
        is_first_call = not hasattr(self, "components_")
        documents, dtype = self._validate_documents(X, reset=is_first_call)
        if is_first_call:
            self._initialize_topics(dtype)
        self._run_online_pass(documents, self.total_samples)
        return self

    def transform(self, X: ArrayLike, *, normalize: bool = True) -> FloatArray:
        """Return each document's topic shares, or without `normalize` the parameters of their Dirichlet posterior."""
        check_is_fitted(self)
        documents, dtype = self._validate_documents(X, reset=False)
        e_step = self._build_e_step()
        result = e_step.infer_shares(documents) if normalize else e_step.infer_posteriors(documents).concentrations
        return result.astype(dtype, copy=False)

    def fit_transform(self, X: ArrayLike, y: None = None, *, normalize: bool = True) -> FloatArray:
        """Fit the topics to X, and transform it."""
        return self.fit(X).transform(X, normalize=normalize)

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the evidence lower bound of X."""
        check_is_fitted(self)
        documents, _ = self._validate_documents(X, reset=False)
        return self._compute_bound(documents)

    def perplexity(self, X: ArrayLike, sub_sampling: bool = False) -> float:
        """Return exp(-bound per word occurrence). With `sub_sampling`, X stands for `total_samples` documents."""
        check_is_fitted(self)
        documents, _ = self._validate_documents(X, reset=False)
        return self._compute_perplexity(documents, self.total_samples / documents.shape[0] if sub_sampling else 1.0)

    @property
    def exp_dirichlet_component_(self) -> FloatArray:
        return np.exp(compute_expected_logs(self.components_))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32", "float64"]
        return tags

    def _validate_documents(self, X: ArrayLike, reset: bool) -> tuple[csr_array, np.dtype[Any]]:
        """Return X as a float64 matrix, and the dtype of the results for it."""
        matrix = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])
        check_non_negative(matrix, type(self).__name__)
        return csr_array(matrix, dtype=np.float64), matrix.dtype

    def _initialize_topics(self, dtype: np.dtype[Any]) -> None:
        default_prior = 1 / self.n_components
        self.doc_topic_prior_ = default_prior if self.doc_topic_prior is None else self.doc_topic_prior
        self.topic_word_prior_ = default_prior if self.topic_word_prior is None else self.topic_word_prior
        self.random_state_ = check_random_state(self.random_state)
        components = draw_initial_components(self.n_components, self.n_features_in_, self.random_state_)
        self.components_: FloatArray = components.astype(dtype)
        self.n_iter_ = 0
        self.n_batch_iter_ = 1

    def _build_m_step(self) -> TopicMStep:
        options = InferenceOptions(
            max(self.doc_topic_prior_, MIN_PRIOR), self.mean_change_tol, self.max_doc_update_iter
        )
        return TopicMStep(max(self.topic_word_prior_, MIN_PRIOR), options)

    def _build_e_step(self) -> TopicEStep:
        return TopicEStep.from_components(self.components_, self._build_m_step().inference)

    def _run_passes(self, documents: csr_array, pass_count: int) -> float:
        """Update the topics with `pass_count` passes over `documents`, and return the perplexity."""
        self.n_iter_ += pass_count
        if self.learning_method == "online":
            for _ in range(pass_count):
                self._run_online_pass(documents, documents.shape[0])
            return self._compute_perplexity(documents)
        corpus = Corpus(lambda: [documents])
        fit = fit_topics(corpus, self._build_m_step(), self.components_, FIXED_POINT_TOL, pass_count)
        self.components_ = np.ascontiguousarray(fit.parameters.arrays[0], self.components_.dtype)
        self.n_batch_iter_ += pass_count
        return float(np.exp(-fit.objective))

    def _run_online_pass(self, documents: csr_array, corpus_size: float) -> None:
        word_prior = self._build_m_step().word_prior
        for start in range(0, documents.shape[0], self.batch_size):
            batch = documents[start : start + self.batch_size]
            target = word_prior + corpus_size / batch.shape[0] * self._build_e_step().compute_statistics(batch).counts
            step_size = (self.learning_offset + self.n_batch_iter_) ** -self.learning_decay
            updated = (1 - step_size) * self.components_ + step_size * target
            self.components_ = updated.astype(self.components_.dtype, copy=False)
            self.n_batch_iter_ += 1

    def _compute_bound(self, documents: csr_array, document_weight: float = 1.0) -> float:
        e_step = self._build_e_step()
        document_bound = e_step.compute_statistics(documents).bound
        return document_weight * document_bound - self._build_m_step().compute_divergence(e_step)

    def _compute_perplexity(self, documents: csr_array, document_weight: float = 1.0) -> float:
        return float(np.exp(-self._compute_bound(documents, document_weight) / (document_weight * documents.sum())))
