"""Operations that split, merge or remove components of a single mixture. They apply to parameters and to moments."""

from typing import TypeVar

import numpy as np

from emcore.base.typing import FloatArray
from emcore.engine.parameters import ComponentArrays

MixtureT = TypeVar("MixtureT", bound=ComponentArrays)

HALF_NORMAL_MEAN = 0.8
"""In standard deviations: the distance from the center of a Gaussian to the mean of either half."""
MIN_EIGENVALUE = 1e-30
MIN_SCALED_VARIANCE = 1e-9
"""Ranks components by weight when they have no variance, as in a table of categories only."""


def split_component(
    mixture: MixtureT, component: int, column_scales: FloatArray, rng: np.random.Generator | None = None
) -> MixtureT:
    """Split a component into two halves with the same joint moments. The second half becomes the last component.

    Without `rng`, the split follows the principal axis in units of `column_scales` (d,). With `rng`, it follows a
    random direction and also perturbs the level probabilities.
    """
    mean_shift = np.zeros(mixture.dimension)
    if mixture.dimension > 0:
        scaled_covariance = mixture.covariances[component] / np.outer(column_scales, column_scales)
        eigenvalues, axes = np.linalg.eigh(np.nan_to_num(scaled_covariance))
        if rng is None:
            direction = np.eye(mixture.dimension)[-1]
        else:
            direction = rng.normal(size=mixture.dimension) * eigenvalues.clip(MIN_EIGENVALUE)
        scaled_shift = axes @ (np.sqrt(eigenvalues.clip(0)) * direction / np.linalg.norm(direction))
        mean_shift = HALF_NORMAL_MEAN * column_scales * scaled_shift

    probabilities = mixture.level_probabilities[component]
    probability_shift = np.zeros(len(probabilities))
    if rng is not None:
        probability_shift = probabilities * (1 - probabilities) * rng.uniform(-1, 1, len(probabilities))

    signs = np.array([[1.0], [-1.0]])
    halves = mixture.take_components([component, component]).replace(
        weights=mixture.weights[component] / 2,
        means=mixture.means[component] + signs * mean_shift,
        covariances=mixture.covariances[component] - np.outer(mean_shift, mean_shift),
        level_probabilities=probabilities + signs * probability_shift,
    )
    count = mixture.component_count
    return mixture.take_components([*range(count), component]).replace_components([component, count], halves)


def pool_components(mixture: MixtureT) -> MixtureT:
    """Return one component with the total weight and the joint moments of all components."""
    deviations = mixture.means - mixture.pool_values(mixture.means)
    covariances_about_joint_mean = mixture.covariances + deviations[:, :, None] * deviations[:, None]
    average = mixture.replace(covariances=covariances_about_joint_mean).average_components()
    return average.replace(weights=mixture.weights.sum())


def merge_components(mixture: MixtureT, retained: int, removed: int) -> MixtureT:
    """Replace two components by their pooled component, at the index `retained`."""
    pooled = pool_components(mixture.take_components([retained, removed]))
    return mixture.replace_components([retained], pooled).take_components(np.arange(mixture.component_count) != removed)


def drop_component(mixture: MixtureT, component: int) -> MixtureT:
    """Remove a component, and distribute its weight proportionally among the others."""
    remaining = mixture.take_components(np.arange(mixture.component_count) != component)
    return rescale_weights(remaining, mixture.weights.sum())


def rescale_weights(mixture: MixtureT, total_weight: float) -> MixtureT:
    """Return a copy whose weights sum to `total_weight`."""
    return mixture.replace(weights=mixture.weights * (total_weight / mixture.weights.sum()))


def compute_scatter(mixture: ComponentArrays, column_scales: FloatArray) -> FloatArray:
    """Return each component's weight times its total variance in units of `column_scales`, of shape (m,)."""
    scatter: FloatArray = mixture.weights * (MIN_SCALED_VARIANCE + (mixture.variances / column_scales**2).sum(axis=1))
    return scatter


def reinitialize_component(mixture: MixtureT, empty_component: int, column_scales: FloatArray) -> MixtureT:
    """Replace an empty component by one half of the component with the largest scatter."""
    scatter = compute_scatter(mixture, column_scales)
    scatter[empty_component] = -np.inf
    enlarged = split_component(mixture, int(scatter.argmax()), column_scales)
    indices = np.arange(mixture.component_count)
    indices[empty_component] = mixture.component_count
    return enlarged.take_components(indices)
