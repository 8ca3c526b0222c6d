"""Aggregation of projected rows into one marker per occupied bin of a regular grid."""

from dataclasses import dataclass

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from emcore.inspection.projection import SampleProjection


@dataclass(frozen=True)
class BinnedScatter:
    """The occupied bins, in ascending order of count.

    Attributes
    ----------
    centers : ndarray of shape (bin_count, axis_count)
    counts : ndarray of shape (bin_count,)
        The number of table rows that each bin represents.
    groups : ndarray of shape (bin_count,)
        The group of one random row per bin, so that minority groups appear in proportion to their size.
    """

    centers: FloatArray
    counts: FloatArray
    groups: IntArray


def aggregate_points(
    projection: SampleProjection, groups: IntArray, min_group_size: int, grid_size: int
) -> BinnedScatter:
    """Count the visible rows of `projection` on a grid.

    Parameters
    ----------
    projection : SampleProjection
    groups : ndarray of shape (row_count,)
        The group index of each row, or -1 for none.
    min_group_size : int
        The minimum number of rows per bin. Groups with fewer visible rows are omitted.
    grid_size : int
        The number of bins along each axis.
    """
    weights = projection.sample.weights
    row_indices = np.flatnonzero(projection.get_visible_mask())
    # A weighted shuffle, which makes the first row of each bin a random draw.
    row_indices = row_indices[np.argsort(np.random.default_rng(0).exponential(1 / weights[row_indices]))]
    group_codes = groups[row_indices] + 1
    row_indices = row_indices[np.bincount(group_codes)[group_codes] >= min_group_size]

    lower, upper = np.transpose([axis.limits for axis in projection.axes])
    points = (projection.points[row_indices] - lower) / (upper - lower)
    if min_group_size > 1:
        points = _microaggregate_points(points, groups[row_indices], min_group_size)
    bin_coordinates = (points * grid_size).astype(int).clip(0, grid_size - 1)
    bin_keys = bin_coordinates @ grid_size ** np.arange(len(lower))
    _, first_indices, bin_indices = np.unique(bin_keys, return_index=True, return_inverse=True)
    counts = np.bincount(bin_indices, weights[row_indices]).astype(float)
    first_indices = first_indices[np.argsort(counts)]
    return BinnedScatter(
        centers=lower + (bin_coordinates[first_indices] + 0.5) / grid_size * (upper - lower),
        counts=np.sort(counts),
        groups=groups[row_indices[first_indices]],
    )


def _microaggregate_points(points: FloatArray, groups: IntArray, min_group_size: int) -> FloatArray:
    """Replace each point with the mean of a cluster of at least `min_group_size` neighbors from its group.

    The clusters are the leaves of a k-d tree: each group is split at the median of each axis in turn.
    """
    _, clusters, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    axis = 0
    while (splittable_mask := sizes >= 2 * min_group_size).any():
        ranks = np.empty_like(clusters)
        ranks[np.lexsort((points[:, axis], clusters))] = np.arange(len(clusters))
        ranks_in_cluster = ranks - (sizes.cumsum() - sizes)[clusters]
        upper_half_mask = (ranks_in_cluster >= sizes[clusters] // 2) & splittable_mask[clusters]
        _, clusters, sizes = np.unique(2 * clusters + upper_half_mask, return_inverse=True, return_counts=True)
        axis = (axis + 1) % points.shape[1]
    return np.transpose([np.bincount(clusters, coordinates) / sizes for coordinates in points.T])[clusters]
