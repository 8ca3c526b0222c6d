"""The M-step of latent Dirichlet allocation, and the batch fit with the shared EM solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from emcore.base.typing import BoolArray, FloatArray
from emcore.engine.solvers.batch import FitResult, run_em
from emcore.engine.solvers.protocols import EStepResult
from emcore.topics.e_step import Corpus, InferenceOptions, TopicEStep, TopicStatistics, compute_dirichlet_divergence

INITIAL_GAMMA_SHAPE = 100.0


@dataclass(frozen=True, eq=False)
class TopicBatch:
    """One array of shape (topics, words) per model: its Dirichlet parameters, or its expected counts."""

    arrays: tuple[FloatArray, ...]

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays)

    @property
    def component_count(self) -> int:
        return sum(map(len, self.arrays))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(tuple(array for batch in batches for array in batch.arrays))

    def get_model(self, index: int) -> Self:
        return type(self)((self.arrays[index],))

    def select_models(self, mask: BoolArray) -> Self:
        return type(self)(tuple(self.arrays[index] for index in np.flatnonzero(mask)))

    def where(self, mask: BoolArray, other: Self) -> Self:
        return type(self)(tuple((self if is_own else other).arrays[index] for index, is_own in enumerate(mask)))


TopicFit = FitResult[TopicBatch, TopicBatch]
"""Its `log_likelihood` is the evidence lower bound, and its `objective` is that bound per word occurrence."""


@dataclass(frozen=True)
class TopicMStep:
    """The solver's `MStep` for topics, whose symmetric Dirichlet prior has the concentration `word_prior`."""

    word_prior: float
    inference: InferenceOptions

    supports_momentum = True
    # Each E-step restarts every document, which needs no memory per document but can reach a lower local optimum.
    is_monotone = False

    def build_e_step_parameters(self, parameters: TopicBatch) -> list[TopicEStep]:
        return [TopicEStep.from_components(components, self.inference) for components in parameters.arrays]

    def evaluate_statistics(
        self, e_step: list[TopicEStep], statistics: list[TopicStatistics]
    ) -> EStepResult[TopicBatch]:
        bounds = np.array([total.bound for total in statistics]) - [self.compute_divergence(model) for model in e_step]
        counts = TopicBatch(tuple(total.counts for total in statistics))
        occurrence_count = counts.arrays[0].sum() or 1.0
        return EStepResult(counts, bounds / occurrence_count, bounds, np.zeros(len(bounds)))

    def compute_divergence(self, e_step: TopicEStep) -> float:
        """Return the divergence of the topics from their prior, which the evidence lower bound subtracts."""
        return compute_dirichlet_divergence(e_step.components, e_step.expected_logs, self.word_prior)

    def maximize(self, moments: TopicBatch, previous: TopicBatch) -> TopicBatch:
        return TopicBatch(tuple(counts + self.word_prior for counts in moments.arrays))

    def get_model_moments(self, parameters: TopicBatch) -> TopicBatch:
        return TopicBatch(tuple(components - self.word_prior for components in parameters.arrays))

    def is_valid(self, parameters: TopicBatch) -> BoolArray:
        return np.array([(components > 0).all() for components in parameters.arrays])

    def extrapolate(self, moments: TopicBatch, previous: TopicBatch, momentum: FloatArray) -> TopicBatch:
        triples = zip(moments.arrays, previous.arrays, momentum, strict=True)
        return TopicBatch(tuple(np.maximum(new + factor * (new - old), 0) for new, old, factor in triples))

    def reinitialize(self, moments: TopicBatch, allowed_mask: BoolArray) -> tuple[TopicBatch, list[int]]:
        return moments, []  # an empty topic equals its prior, which is a valid distribution


def draw_initial_components(topic_count: int, word_count: int, random_state: np.random.RandomState) -> FloatArray:
    """Return nearly uniform topics: each parameter has the mean 1 and the standard deviation 0.1."""
    return random_state.gamma(INITIAL_GAMMA_SHAPE, 1 / INITIAL_GAMMA_SHAPE, (topic_count, word_count))


def fit_topics(corpus: Corpus, m_step: TopicMStep, components: FloatArray, tol: float, max_updates: int) -> TopicFit:
    """Run up to `max_updates` M-steps from `components` (topics, words), and evaluate the result."""
    (fit,) = run_em(corpus, m_step, [TopicBatch((components,))], tol, max_updates + 1)
    return fit
