"""Merges overlapping components into segments. The components keep their parameters."""

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from emcore.engine.dataset import Dataset
from emcore.engine.e_step import EStepParameters
from emcore.engine.m_step import MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.split_merge import pool_components

MAX_VALLEY_TO_PEAK_RATIO = 0.8
"""Two groups are separate if the density between them falls below this fraction of the lower peak."""
MIN_VALLEY_STANDARD_ERRORS = 2.0
"""The valley must also be this deep, because EM splits a flat group wherever its few rows happen to leave a gap."""
MIN_OVERLAP_FRACTION = 1e-6
"""Two groups that share less than this fraction of their responsibility are separate."""

# The density is estimated on an axis that has the means of the two groups at 0 and 1.
HISTOGRAM_EDGES = np.linspace(-0.5, 1.5, 81)
SMOOTHING_KERNEL = np.exp(-0.5 * np.linspace(-3, 3, 25) ** 2)

# These keep quotients and logarithms finite.
MIN_GROUP_WEIGHT = 1e-9
MIN_ROW_WEIGHT = 1e-12
MIN_PROBABILITY = 1e-200


def merge_overlapping_components(
    dataset: Dataset,
    m_step: MixtureMStep,
    mixture: MixtureParameters,
    max_distance_std: float,
    min_segment_count: int,
) -> IntArray:
    """Repeatedly merge the most overlapping pair of groups that is not separated.

    Parameters
    ----------
    dataset : Dataset
    m_step : MixtureMStep
    mixture : MixtureParameters
    max_distance_std : float
        Groups that are more standard deviations apart than this are separate, even without a valley between them.
    min_segment_count : int

    Returns
    -------
    ndarray of shape (m,)
        The zero-based segment of each component.
    """
    dataset = dataset.drop_input_order()
    e_step = m_step.build_e_step_parameters(mixture)
    # A group is identified by its first component, whose column accumulates the group's weighted responsibilities.
    responsibilities = dataset.score_rows(e_step).responsibilities * dataset.weights[:, None]
    group_ids = np.arange(mixture.component_count)
    separated_pairs: set[tuple[int, int]] = set()

    def find_mergeable_pair() -> tuple[int, int] | None:
        for pair in _sort_pairs_by_overlap(responsibilities, np.unique(group_ids)):
            if pair in separated_pairs:
                continue
            groups = [mixture.take_components(group_ids == group_id) for group_id in pair]
            if not _are_groups_separated(dataset, m_step, groups, responsibilities[:, pair], max_distance_std):
                return pair
            separated_pairs.add(pair)
        return None

    for _ in range(mixture.component_count - min_segment_count):
        mergeable_pair = find_mergeable_pair()
        if mergeable_pair is None:
            break
        retained, absorbed = mergeable_pair
        group_ids[group_ids == absorbed] = retained
        responsibilities[:, retained] += responsibilities[:, absorbed]
        separated_pairs -= {pair for pair in separated_pairs if retained in pair}
    _, segments = np.unique(group_ids, return_inverse=True)
    return segments


def _sort_pairs_by_overlap(responsibilities: FloatArray, group_ids: IntArray) -> list[tuple[int, int]]:
    """Sort by descending Σ γₐγᵦ per row of the smaller group: the quadratic entropy that merging would remove."""
    overlaps = np.einsum("na,nb->ab", responsibilities, responsibilities)
    weights = responsibilities.sum(axis=0) + MIN_GROUP_WEIGHT
    first, second = (group_ids[indices] for indices in np.triu_indices(len(group_ids), 1))
    order = np.argsort(-overlaps[first, second] / np.minimum(weights[first], weights[second]), kind="stable")
    return list(zip(first[order].tolist(), second[order].tolist(), strict=True))


def _are_groups_separated(
    dataset: Dataset,
    m_step: MixtureMStep,
    groups: list[MixtureParameters],
    responsibilities: FloatArray,
    max_distance_std: float,
) -> bool:
    """Test two groups for distance, and for a density valley, along their linear discriminant."""
    if m_step.family.regression:  # segments with an outcome differ only in their regressions
        return m_step.family.regression.are_regressions_distinct(_pool_each_group(groups), m_step.total_weight)
    weights = np.ascontiguousarray(responsibilities.T) + MIN_ROW_WEIGHT  # (2, n), since NumPy is slow on a short axis
    if weights[0] @ weights[1] < MIN_OVERLAP_FRACTION * weights.sum():
        return True

    discriminant = _compute_discriminant(dataset, _pool_each_group(groups), m_step.family.structure.is_diagonal)
    group_weights = weights.sum(axis=1)
    means = weights @ discriminant / group_weights
    mean_deviation = np.sqrt(((discriminant - means[:, None]) ** 2 * weights).sum(axis=1) / group_weights).mean()
    distance = means[1] - means[0]
    if distance > max_distance_std * mean_deviation:
        return True
    if distance < mean_deviation:
        return False
    return _has_density_valley((discriminant - means[0]) / distance, weights.sum(axis=0))


def _pool_each_group(groups: list[MixtureParameters]) -> MixtureParameters:
    first, second = groups
    return pool_components(first).append_components(pool_components(second))


def _compute_discriminant(dataset: Dataset, pair: MixtureParameters, is_diagonal: bool) -> FloatArray:
    """Return the log odds (n,) of the second component, given equal weights and a common covariance."""
    pair = pair.replace(weights=0.5, noise_weights=0.0)
    covariance = pair.covariances.mean(axis=0)
    if not dataset.has_missing:
        # The log odds are linear, so unit variances and other means give the same ones without the products of columns.
        slopes = np.linalg.solve(covariance, pair.means[1] - pair.means[0])
        pair = pair.replace(means=pair.means.mean(axis=0) + np.outer([-0.5, 0.5], slopes))
        covariance, is_diagonal = np.eye(pair.dimension), True
    elif is_diagonal:
        # Pooling adds correlations to diagonal components, and marginalizing missing values under them is expensive.
        covariance = np.diag(covariance.diagonal())
    e_step = EStepParameters(pair.replace(covariances=covariance), dataset.has_rounding, is_diagonal)
    probabilities = dataset.score_rows(e_step).responsibilities + MIN_PROBABILITY
    return np.log(probabilities[:, 1] / probabilities[:, 0])


def _has_density_valley(positions: FloatArray, weights: FloatArray) -> bool:
    counts, _ = np.histogram(positions, HISTOGRAM_EDGES, weights=weights)
    squared_weights, _ = np.histogram(positions, HISTOGRAM_EDGES, weights=weights**2)
    density = np.convolve(counts, SMOOTHING_KERNEL, "valid")
    variances = np.convolve(squared_weights, SMOOTHING_KERNEL**2, "valid")
    left_peaks = np.maximum.accumulate(density)
    right_peaks = np.maximum.accumulate(density[::-1])[::-1]
    lower_peaks = np.minimum(left_peaks, right_peaks)
    # The variance of a count is proportional to the count.
    standard_errors = np.sqrt((lower_peaks + density) * variances.sum() / density.sum())
    is_significant = lower_peaks - density > MIN_VALLEY_STANDARD_ERRORS * standard_errors
    return bool((is_significant & (density < MAX_VALLEY_TO_PEAK_RATIO * lower_peaks)).any())
