"""Initial parameters for EM."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from emcore.base.options import InitMethod
from emcore.base.typing import FloatArray, IntArray
from emcore.engine.dataset import Dataset
from emcore.engine.e_step import EStepParameters
from emcore.engine.kernels.kmeans import KMeansSeeder
from emcore.engine.m_step import MixtureMStep
from emcore.engine.parameters import ComponentMoments, MixtureParameters
from emcore.engine.robust_statistics import winsorize
from emcore.engine.solvers.batch import MAX_PARAMETERS_PER_BATCH

MIN_SEEDING_ROWS = 2048
SEEDING_ROWS_PER_COMPONENT = 20
INITIAL_NOISE_WEIGHT = 0.001
EMPTY_CLUSTER_WEIGHT = 1e-200
POOLED_COVARIANCE_FRACTION = 1e-3
"""Of the pooled covariance, added to each cluster's so that a cluster of one row does not start singular."""


def draw_initial_parameters(
    dataset: Dataset,
    m_step: MixtureMStep,
    component_counts: Sequence[int],
    method: InitMethod,
    rng: np.random.Generator,
    lloyd_iterations: int,
) -> list[MixtureParameters]:
    """Draw one initial mixture for each entry of `component_counts`.

    Repeats of a count alternate between standardized and whitened distances, because standardized distances alone
    miss elongated, correlated clusters. The result lists the whitened ones last. `lloyd_iterations` applies only to
    the method "kmeans".
    """
    family = m_step.family
    level_frequencies = family.schema.level_frequencies
    sample = dataset.sample_rows(max(MIN_SEEDING_ROWS, SEEDING_ROWS_PER_COMPONENT * max(component_counts)), rng)
    # Outliers belong to the noise component if there is one, so they must not attract seeds.
    numbers = winsorize(sample.numbers) if family.has_noise else np.where(np.isnan(sample.numbers), 0.0, sample.numbers)
    level_indicators = np.zeros((len(level_frequencies) + 1, len(sample)), bool)
    level_indicators[sample.level_codes.clip(max=len(level_frequencies)), np.arange(len(sample))] = True
    level_indicators = level_indicators[:-1]  # missing values and constraint codes went to the last row
    full_covariance = m_step.regularization.data_covariance
    diagonal_covariance = np.diag(full_covariance.diagonal())
    iteration_count = lloyd_iterations if method == "kmeans" else 1

    initial_parameters = []
    metrics = (diagonal_covariance, full_covariance)
    for metric, counts in zip(metrics, _alternate_repeats(component_counts), strict=True):
        if not counts:
            continue
        points = np.vstack([np.linalg.inv(np.linalg.cholesky(metric)) @ numbers, level_indicators])
        # A diagonal structure cannot represent correlated clusters, so only its seeding uses whitened distances.
        covariance = metric.diagonal() if family.structure.is_diagonal or metric is diagonal_covariance else metric
        seeded = []
        for seeds in _draw_seed_rows(points, sample.weights, counts, method, rng):
            level_probabilities = (level_indicators[:, seeds].T + level_frequencies) / 2
            seeded.append(initialize_from_centers(m_step, numbers[:, seeds].T, covariance, level_probabilities))
        initial_parameters += run_lloyd_iterations(dataset, m_step, seeded, iteration_count, method != "random")
    return initial_parameters


def initialize_from_centers(
    m_step: MixtureMStep, centers: FloatArray, covariance: FloatArray, level_probabilities: FloatArray | None = None
) -> MixtureParameters:
    """Return a mixture with equal weights and one `covariance`, which assigns rows to the nearest center.

    `covariance` has shape (d, d), or (d,) if it is diagonal.
    """
    noise_weight = INITIAL_NOISE_WEIGHT if m_step.family.has_noise else 0.0
    weights = np.full(len(centers), (1 - noise_weight) / len(centers))
    return MixtureParameters.from_arrays(
        weights, centers, covariance, level_probabilities, noise_weight, stores_diagonals=covariance.ndim == 1
    )


def run_lloyd_iterations(
    dataset: Dataset,
    m_step: MixtureMStep,
    seeded: Sequence[MixtureParameters],
    iteration_count: int,
    hard_assignment: bool = True,
) -> list[MixtureParameters]:
    """Run up to `iteration_count` iterations of k-means from each of `seeded`, and fit a component to each cluster."""
    structure = m_step.family.structure
    # The result can be larger than `seeded`, whose covariances may be diagonal.
    component_size = dataset.dimension ** (1 if structure.is_diagonal else 2)
    if (
        len(seeded) > 1
        and component_size * sum(mixture.component_count for mixture in seeded) > MAX_PARAMETERS_PER_BATCH
    ):
        middle = len(seeded) // 2
        first_half = run_lloyd_iterations(dataset, m_step, seeded[:middle], iteration_count, hard_assignment)
        return first_half + run_lloyd_iterations(dataset, m_step, seeded[middle:], iteration_count, hard_assignment)

    centers = MixtureParameters.concatenate(seeded)
    with np.errstate(all="ignore"):
        for _ in range(iteration_count - 1):
            clusters = _compute_cluster_moments(dataset, centers, hard_assignment, centers.is_diagonal, is_tied=True)
            probabilities = (clusters.level_probabilities + m_step.family.schema.level_frequencies) / 2
            has_same_means = np.array_equal(clusters.means, centers.means)
            if has_same_means and np.array_equal(probabilities, centers.level_probabilities):
                break
            centers = centers.replace(means=clusters.means, level_probabilities=probabilities)

        clusters = _compute_cluster_moments(dataset, centers, hard_assignment, structure.is_diagonal, structure.is_tied)
        field = "variances" if structure.is_diagonal else "covariances"
        values = getattr(clusters, field)
        clusters = clusters.replace(**{field: values + POOLED_COVARIANCE_FRACTION * clusters.pool_values(values)})
        dataset_m_step = m_step.with_total_weight(dataset.total_weight)
        parameters = dataset_m_step.maximize(clusters, MixtureParameters.from_components(clusters))
    return [parameters.get_model(index) for index in range(len(seeded))]


def _alternate_repeats(component_counts: Sequence[int]) -> tuple[list[int], list[int]]:
    """Distribute the occurrences of each count alternately over two lists."""
    lists: tuple[list[int], list[int]] = ([], [])
    occurrences = Counter[int]()
    for count in component_counts:
        lists[occurrences[count] % 2].append(count)
        occurrences[count] += 1
    return lists


def _draw_seed_rows(
    points: FloatArray, weights: FloatArray, seed_counts: Sequence[int], method: InitMethod, rng: np.random.Generator
) -> list[IntArray]:
    if method in ("kmeans", "k-means++"):
        seeder = KMeansSeeder(points, weights)
        return [seeder.draw_seeds(count, rng) for count in seed_counts]
    probabilities = weights / weights.sum()
    return [rng.choice(len(weights), count, replace=count > len(weights), p=probabilities) for count in seed_counts]


def _compute_cluster_moments(
    dataset: Dataset, centers: MixtureParameters, hard_assignment: bool, is_diagonal: bool, is_tied: bool
) -> ComponentMoments:
    """Return the moments of the rows nearest to each center. An empty cluster keeps its center."""
    e_step = EStepParameters(centers, dataset.has_rounding, is_diagonal, hard_assignment, pools_covariances=is_tied)
    clusters, _ = e_step.compute_moments(dataset.compute_statistics(e_step))
    empty_mask = clusters.weights < EMPTY_CLUSTER_WEIGHT
    if not empty_mask.any():
        return clusters
    if is_diagonal:
        centers = centers.convert_storage(stores_diagonals=True)
    empty_indices = np.flatnonzero(empty_mask).tolist()
    retained = ComponentMoments.from_components(centers.take_components(empty_indices))
    restored = clusters.replace_components(empty_indices, retained)
    return restored.replace(weights=clusters.weights, noise_weights=clusters.noise_weights)
