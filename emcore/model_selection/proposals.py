"""Initial parameters with one component more or fewer than a fitted mixture."""

import numpy as np

from emcore.base.typing import FloatArray
from emcore.engine.dataset import Dataset
from emcore.engine.m_step import MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.robust_statistics import winsorize
from emcore.engine.split_merge import (
    compute_scatter,
    drop_component,
    merge_components,
    rescale_weights,
    split_component,
)

MAX_POORLY_FITTED_ROWS = 256
POORLY_FITTED_ROW_DIVISOR = 20
"""A birth considers at most one row in this many."""
NEIGHBORHOOD_DIVISOR = 8
"""The new component starts from one in this many of the poorly fitted rows."""


def propose_splits(
    mixture: MixtureParameters, m_step: MixtureMStep, count: int, rng: np.random.Generator
) -> list[MixtureParameters]:
    """Return `count` mixtures, each with one component split, in descending order of that component's scatter.

    The first split of a component follows its principal axis, and later ones follow random directions. With
    categories every second split is random, because only those separate the level probabilities.
    """
    column_scales = m_step.regularization.column_scales
    components = np.argsort(-compute_scatter(mixture, column_scales)).tolist()
    proposals = []
    for index in range(count):
        is_random = index >= len(components) or (m_step.family.schema.has_categories and index % 2 == 1)
        component = components[index % len(components)]
        proposals.append(split_component(mixture, component, column_scales, rng if is_random else None))
    return proposals


def propose_merges(mixture: MixtureParameters, count: int) -> list[MixtureParameters]:
    """Return a mixture for each of the `count` closest pairs merged, then one without the smallest component."""
    mean_differences = mixture.means[:, None] - mixture.means
    root_probabilities = np.sqrt(mixture.level_probabilities)
    # Squared Mahalanobis distance, plus the Hellinger distance of the levels on the same scale.
    distances = ((mean_differences @ mixture.precisions) * mean_differences).sum(axis=2)
    distances += 4 * ((root_probabilities[:, None] - root_probabilities) ** 2).sum(axis=2)
    # Merging two equal components at squared distance D multiplies the determinant by 1 + D / 4.
    first, second = np.triu_indices(mixture.component_count, 1)
    mean_distances = (distances[first, second] + distances[second, first]) / 2
    costs = np.log1p(mean_distances / 4) * np.minimum(mixture.weights[first], mixture.weights[second])
    merged = [merge_components(mixture, int(first[pair]), int(second[pair])) for pair in np.argsort(costs)[:count]]
    return [*merged, drop_component(mixture, int(mixture.weights.argmin()))]


def propose_birth(mixture: MixtureParameters, m_step: MixtureMStep, dataset: Dataset) -> MixtureParameters:
    """Add a component where the worst-fitted rows are densest. This finds clusters that a smaller sample missed."""
    log_density = dataset.drop_input_order().compute_log_density(m_step.build_e_step_parameters(mixture))
    row_count = min(MAX_POORLY_FITTED_ROWS, 1 + len(dataset) // POORLY_FITTED_ROW_DIVISOR)
    poorly_fitted = dataset.take_rows(np.argpartition(log_density, row_count - 1)[:row_count])
    points = winsorize(poorly_fitted.numbers).T
    pooled_covariance = mixture.pool_values(mixture.covariances)[0]
    distances = _compute_squared_distances(points / np.sqrt(pooled_covariance.diagonal()))

    neighbor_count = max(1, row_count // NEIGHBORHOOD_DIVISOR)
    neighborhood_radii = np.partition(distances, neighbor_count - 1)[:, neighbor_count - 1]
    neighbors = np.argsort(distances[neighborhood_radii.argmin()])[:neighbor_count]
    new_component = mixture.take_components([0]).replace(
        weights=neighbor_count / len(dataset),
        means=points[neighbors].mean(axis=0),
        covariances=pooled_covariance,
        level_probabilities=m_step.family.schema.level_frequencies,
    )
    return rescale_weights(mixture.append_components(new_component), mixture.weights.sum())


def _compute_squared_distances(points: FloatArray) -> FloatArray:
    products = np.einsum("ad,bd->ab", points, points)
    distances: FloatArray = products.diagonal()[:, None] + products.diagonal() - 2 * products
    return distances
