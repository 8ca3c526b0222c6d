"""Select the most representative rows of each segment."""

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from emcore.inspection.binning import normalize_counts
from emcore.inspection.scored_sample import ScoredSample

MIN_CONFIDENCE = 0.9
CONFIDENCE_QUANTILE = 0.75
"""In a segment with few confident members, this quantile of its confidences replaces `MIN_CONFIDENCE`."""
CANDIDATES_PER_PROTOTYPE = 200
MISSING_VALUE_COST = 0.75


def find_prototypes(sample: ScoredSample, rows_per_segment: int) -> IntArray:
    """Return the indices of confident members near their segment's medians and modes, with duplicates last."""
    distances = _compute_center_distances(sample)
    confidences = sample.memberships.max(axis=1)
    prototypes = []
    for segment_index in np.unique(sample.segment_indices):
        members = np.flatnonzero(sample.segment_indices == segment_index)
        min_confidence = min(MIN_CONFIDENCE, np.quantile(confidences[members], CONFIDENCE_QUANTILE))
        uncertain_mask = confidences[members] < min_confidence
        candidate_count = min(CANDIDATES_PER_PROTOTYPE * rows_per_segment, (~uncertain_mask).sum())
        ranked = members[np.lexsort((distances[members], uncertain_mask))]
        candidates = ranked[: max(rows_per_segment, candidate_count)]
        duplicate_mask = sample.values.iloc[candidates].duplicated().to_numpy()
        prototypes.append(candidates[np.argsort(duplicate_mask, kind="stable")[:rows_per_segment]])
    return np.concatenate(prototypes)


def _compute_center_distances(sample: ScoredSample) -> FloatArray:
    """Return each row's rank distance from the center of its segment, summed over the columns."""
    distances = np.zeros(len(sample.weights))
    for column in sample.profiler.binned_columns.values():
        counts, _ = column.count_by_group(sample.segment_indices, sample.model.k, sample.weights)
        shares = normalize_counts(counts)
        if column.is_ordered:
            # The share of the segment between each bin and the median.
            costs = (np.abs(shares.cumsum(axis=1) - shares / 2 - 0.5) - shares / 2).clip(0)
        else:
            costs = (1 - shares) / 2
        costs = np.pad(costs, ((0, 0), (1, 0)), constant_values=MISSING_VALUE_COST)
        distances += costs[sample.segment_indices, column.codes + 1]
    return distances
