"""Measures how well refits on resamples reproduce a candidate's segments."""

from dataclasses import dataclass, replace

import numpy as np

from emcore.base.metrics import compute_adjusted_rand_index, compute_best_jaccard
from emcore.base.options import InitMethod
from emcore.base.typing import FloatArray, IntArray
from emcore.engine.dataset import Dataset
from emcore.model_selection.candidates import Candidate
from emcore.model_selection.component_merging import merge_overlapping_components
from emcore.model_selection.table_sweep import is_wide_table

RESAMPLE_COUNT = 6
RESAMPLE_FRACTION = 0.6
MAX_RESAMPLE_ROWS = 3000
MAX_RESAMPLE_ROWS_PER_COLUMN = 100
"""The larger of the two limits applies."""
RESTARTS_PER_RESAMPLE = 2
"""The second has whitened seeding. A non-diagonal structure on a wide table omits it, as it doubles a refit's cost."""


@dataclass(frozen=True, eq=False)
class Stability:
    """The agreement of a candidate's labels with those of other fits, averaged over these fits.

    Attributes
    ----------
    overall : float
        The adjusted Rand index (ARI).
    by_segment : ndarray of shape (segments,)
        The Jaccard index with the most similar segment.
    """

    overall: float
    by_segment: FloatArray


def draw_resamples(dataset: Dataset, rng: np.random.Generator) -> list[Dataset]:
    """Return `RESAMPLE_COUNT` subsamples of `dataset`, each drawn without replacement."""
    max_row_count = max(MAX_RESAMPLE_ROWS, MAX_RESAMPLE_ROWS_PER_COLUMN * dataset.dimension)
    row_count = min(max_row_count, max(2, int(RESAMPLE_FRACTION * len(dataset))))
    return [dataset.sample_rows(row_count, rng) for _ in range(RESAMPLE_COUNT)]


class StabilityTest:
    """Refits `candidate` on as many of the `resamples` as a question needs, and compares labels on `evaluation_data`.

    Restarts compete with the candidate's own parameters, so an alternative optimum shows as instability.
    """

    def __init__(
        self, candidate: Candidate, resamples: list[Dataset], evaluation_data: Dataset, init: InitMethod
    ) -> None:
        self._candidate = candidate
        self._resamples = resamples
        self._evaluation_data = evaluation_data
        self._init = init
        self._labels = candidate.predict_labels(evaluation_data)
        self._agreements = [Stability(1.0, np.ones(1))] * len(resamples) if candidate.segment_count == 1 else []

    def reaches(self, required_ari: float) -> bool:
        """Return whether the mean ARI reaches `required_ari`. The refits stop once that is impossible."""
        while len(self._agreements) < len(self._resamples) and not self.has_failed(required_ari):
            refit_labels = self._refit_candidate(len(self._agreements)).predict_labels(self._evaluation_data)
            counts = count_label_pairs(self._labels, refit_labels, self._candidate.segment_count)
            self._agreements.append(Stability(compute_adjusted_rand_index(counts), compute_best_jaccard(counts)))
        return not self.has_failed(required_ari)

    def has_failed(self, required_ari: float) -> bool:
        """Return whether the refits so far rule out a mean ARI of `required_ari`."""
        total_shortfall = sum(1 - agreement.overall for agreement in self._agreements)
        return total_shortfall > (1 - required_ari) * len(self._resamples)

    def measure_stability(self) -> Stability:
        """Return the mean over all resamples."""
        self.reaches(-np.inf)
        return self.summarize_refits()

    def summarize_refits(self) -> Stability:
        """Return the mean over the refits so far, of which there must be one."""
        return Stability(
            overall=float(np.mean([agreement.overall for agreement in self._agreements])),
            by_segment=np.mean([agreement.by_segment for agreement in self._agreements], axis=0),
        )

    def _refit_candidate(self, resample_index: int) -> Candidate:
        candidate, resample = self._candidate, self._resamples[resample_index]
        rng = np.random.default_rng([resample_index, candidate.component_count])
        search = replace(candidate.search.with_dataset(resample), rng=rng)
        is_expensive = not search.m_step.family.structure.is_diagonal and is_wide_table(resample)
        restart_count = 1 if is_expensive else RESTARTS_PER_RESAMPLE
        starts = search.draw_starts([candidate.component_count], restart_count, self._init)
        fit = search.screen_starts([*starts, candidate.fit.parameters]).get(candidate.component_count, candidate.fit)
        if not candidate.is_merged:
            return replace(candidate, fit=fit, component_segments=np.arange(fit.component_count))
        component_segments = merge_overlapping_components(
            resample, search.m_step, fit.parameters, candidate.merge_distance_std, candidate.segment_count
        )
        return replace(candidate, fit=fit, component_segments=component_segments)


def count_label_pairs(labels: IntArray, other_labels: IntArray, segment_count: int) -> IntArray:
    """Return the contingency table of two zero-based labelings, with a row for each of `segment_count` segments."""
    other_count = other_labels.max() + 1
    counts = np.bincount(labels * other_count + other_labels, minlength=segment_count * other_count)
    return counts.reshape(segment_count, other_count)
