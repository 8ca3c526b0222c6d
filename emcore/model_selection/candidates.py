"""Candidate models, and the sweep over covariance structures that produces them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from emcore.engine.dataset import Dataset
from emcore.engine.m_step import MixtureFit, MixtureMStep
from emcore.model.segment_map import SegmentMap
from emcore.model_selection.search import BestFits, CandidateSearch

CRITERION_DECIMALS = 3
"""Criteria are compared at this precision, so that rounding error cannot decide between equivalent structures."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted mixture, with its components grouped into segments.

    Attributes
    ----------
    covariance_type : str
    search : CandidateSearch
        The search that found `fit`.
    fit : MixtureFit
    criteria : dict of str to float
    component_segments : ndarray of shape (components,)
        The zero-based segment of each component.
    merge_distance_std : float
        The distance within which components were merged, or 0 if none were.
    """

    covariance_type: str
    search: CandidateSearch
    fit: MixtureFit
    criteria: dict[str, float]
    component_segments: IntArray
    merge_distance_std: float = 0.0

    @property
    def m_step(self) -> MixtureMStep:
        return self.search.m_step

    @property
    def component_count(self) -> int:
        return self.fit.component_count

    @property
    def segment_count(self) -> int:
        return int(self.component_segments.max()) + 1

    @property
    def segment_shares(self) -> FloatArray:
        """Shape (segments,). They sum to 1."""
        weights = self.fit.parameters.weights
        return np.bincount(self.component_segments, weights / weights.sum()).astype(float)

    @property
    def is_merged(self) -> bool:
        return self.segment_count < self.component_count

    @property
    def is_degenerate(self) -> bool:
        return self.search.count_degenerate(self.fit) > 0

    def compute_log_density(self, dataset: Dataset) -> FloatArray:
        """Return the log density (n,) of each row."""
        return dataset.compute_log_density(self.m_step.build_e_step_parameters(self.fit.parameters))

    def predict_probabilities(self, dataset: Dataset) -> FloatArray:
        """Return the responsibilities (n, segments), without the noise component."""
        scores = dataset.score_rows(self.m_step.build_e_step_parameters(self.fit.parameters.drop_noise()))
        return SegmentMap.with_default_names(self.component_segments.tolist()).sum_by_segment(scores.responsibilities)

    def predict_labels(self, dataset: Dataset) -> IntArray:
        """Return the zero-based segment (n,) of each row."""
        labels: IntArray = self.predict_probabilities(dataset).argmax(axis=1)
        return labels

    def to_record(self) -> dict[str, Any]:
        """Return the columns that describe this candidate in a sweep table."""
        return {
            "k": self.segment_count,
            "n_components": self.component_count,
            "covariance_type": self.covariance_type,
            "log_likelihood": self.fit.log_likelihood,
            "n_parameters": self.m_step.family.count_parameters(self.component_count),
            **self.criteria,
            "converged": self.fit.converged,
        }


def sweep_structures(
    searches: Mapping[str, CandidateSearch], run_search: Callable[[CandidateSearch, list[Candidate]], BestFits]
) -> list[Candidate]:
    """Return the best candidate for each covariance type and component count, in that order.

    Parameters
    ----------
    searches : mapping of str to CandidateSearch
        By covariance type.
    run_search : callable
        Runs one search, given the candidates of the preceding covariance types as possible warm starts.
    """
    candidates: list[Candidate] = []
    for covariance_type, search in searches.items():
        for count, fit in run_search(search, candidates).items():
            candidates.append(Candidate(covariance_type, search, fit, search.compute_criteria(fit), np.arange(count)))
    return candidates


def get_best_by_count(candidates: Iterable[Candidate], criterion: str) -> dict[int, Candidate]:
    """Return the best candidate for each component count, in ascending order. Non-degenerate ones take precedence."""

    def get_rank(candidate: Candidate) -> tuple[int, bool, float]:
        value = round(candidate.criteria[criterion], CRITERION_DECIMALS)
        return candidate.component_count, candidate.is_degenerate, value

    best_by_count: dict[int, Candidate] = {}
    for candidate in sorted(candidates, key=get_rank):
        best_by_count.setdefault(candidate.component_count, candidate)
    return best_by_count
