"""The mean silhouette coefficient of each segment.

This is computed with NumPy because importing scikit-learn takes much longer than the computation.
"""

import numpy as np

from emcore.base.typing import FloatArray
from emcore.inspection.scored_sample import ScoredSample

MAX_SILHOUETTE_ROWS = 2_000
MIN_DISTANCE = 1e-300


def compute_silhouettes(sample: ScoredSample) -> FloatArray:
    """Return each segment's mean silhouette on a stratified subsample, (k,), or NaN where it is undefined."""
    k = sample.model.k
    subsample = sample.subsample_rows(MAX_SILHOUETTE_ROWS)
    member_mask = np.equal.outer(subsample.segment_indices, np.arange(k))
    sizes = member_mask.sum(axis=0)
    if np.count_nonzero(sizes) < 2:
        return np.full(k, np.nan)

    points, _ = subsample.compute_points()
    mean_distances = _compute_pairwise_distances(points) @ member_mask.astype(float) / (sizes - member_mask).clip(1)
    intra_distances = mean_distances[member_mask]
    nearest_distances = np.where(member_mask | (sizes == 0), np.inf, mean_distances).min(axis=1)
    max_distances = np.maximum(intra_distances, nearest_distances).clip(MIN_DISTANCE)
    silhouettes = (nearest_distances - intra_distances) / max_distances
    silhouettes[sizes[subsample.segment_indices] == 1] = 0
    return np.where(sizes > 0, silhouettes @ member_mask / sizes.clip(1), np.nan)


def _compute_pairwise_distances(points: FloatArray) -> FloatArray:
    centered = points - np.median(points, axis=0)  # limits cancellation in the expansion below
    squared_norms = np.square(centered).sum(axis=1)
    distances: FloatArray = centered @ (-2 * centered.T)
    distances += squared_norms
    distances += squared_norms[:, None]
    np.sqrt(distances.clip(0, out=distances), out=distances)
    return distances
