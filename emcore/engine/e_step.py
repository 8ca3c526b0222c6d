"""The input and the output of an E-step: precomputed parameters, and sufficient statistics.

A component's log density is linear in the features [1, x, rounding variances, x x', indicators], and its
sufficient statistics are the weighted sums of the same features.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from emcore.base.typing import FloatArray
from emcore.engine.kernels.arguments import NaturalParameters
from emcore.engine.kernels.gaussian_features import FeatureLayout, fill_coefficients, fill_moments
from emcore.engine.kernels.missing_values import LOG_2PI
from emcore.engine.parameters import ComponentMoments, MixtureParameters

HARD_ASSIGNMENT_INVERSE_TEMPERATURE = 1e200

TINY = 1e-300
"""Added to a weight or a count before a logarithm or a division."""


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """Sums over rows, which only `EStepParameters` interprets. Statistics of disjoint rows add with `+`.

    Attributes
    ----------
    feature_sums : ndarray of shape (m, features)
        Of row weight x responsibility x feature, for the row minus the component's origin.
    log_likelihoods : ndarray of shape (mixtures,)
    classification_entropies : ndarray of shape (mixtures,)
        -Σ ln max γ, with γ the responsibilities.
    noise_counts : ndarray of shape (mixtures,)
    """

    feature_sums: FloatArray
    log_likelihoods: FloatArray
    classification_entropies: FloatArray
    noise_counts: FloatArray

    def __add__(self, other: Self) -> Self:
        return replace(self, **{name: values + getattr(other, name) for name, values in vars(self).items()})


@cache
def _get_feature_layout(
    dimension: int, has_rounding: bool, level_count: int, constraint_code_count: int, is_diagonal: bool
) -> FeatureLayout:
    term_count = 1 + dimension * (2 if has_rounding else 1)
    rows, columns = np.diag_indices(dimension) if is_diagonal else np.triu_indices(dimension)
    left_terms = np.append(np.zeros(term_count, np.int64), 1 + rows)
    right_terms = np.append(np.arange(term_count), 1 + columns)
    dense_count = len(left_terms)
    first_level = dense_count + (dimension if is_diagonal else 0)
    return FeatureLayout(
        dense_features=np.column_stack([left_terms, right_terms, np.arange(dense_count)]),
        first_rounding=1 + dimension,
        first_product=term_count,
        first_missing=dense_count,
        first_level=first_level,
        first_constraint_code=first_level + level_count,
        feature_count=first_level + level_count + constraint_code_count,
        row_stride=0 if is_diagonal else dimension,
    )


@dataclass(frozen=True, eq=False)
class EStepParameters:
    """Mixture parameters with the options of one E-step. It caches their kernel form, for use on many batches.

    Attributes
    ----------
    parameters : MixtureParameters
    has_rounding : bool
        Whether the data has rounding variances.
    is_diagonal : bool
        Whether covariances between columns are neither used nor accumulated.
    hard_assignment : bool
        Whether each row belongs entirely to its most probable component.
    ridge_penalty : float or ndarray of shape (d,)
        A variance that every row is treated as having, like a rounding variance.
    constraint_log_densities : ndarray of shape (m, codes), optional
        Added to the log density of a row that has the constraint code. In the data, the codes follow the levels.
    pools_covariances : bool
        Whether the moments may give each component its mixture's pooled covariance, which is cheaper to accumulate.
    """

    parameters: MixtureParameters
    has_rounding: bool = False
    is_diagonal: bool = False
    hard_assignment: bool = False
    ridge_penalty: FloatArray | float = 0.0
    constraint_log_densities: FloatArray | None = None
    pools_covariances: bool = False

    @cached_property
    def natural_parameters(self) -> NaturalParameters:
        parameters = self.parameters.convert_storage(stores_diagonals=True) if self.is_diagonal else self.parameters
        features = self._feature_layout
        precisions = parameters.factored_precisions
        component_count, dimension = parameters.means.shape

        coefficients = np.zeros((component_count, features.feature_count))
        coefficients[:, 0] = np.log(parameters.weights + TINY) - (dimension * LOG_2PI + precisions.log_determinants) / 2
        if features.first_level < features.first_constraint_code:
            coefficients[:, self._level_features] = np.log(parameters.level_probabilities + TINY)
        if self.constraint_log_densities is not None:
            coefficients[:, features.first_constraint_code :] = self.constraint_log_densities
        shapes = precisions.shapes if self.is_diagonal else precisions.full_shapes
        origins = np.zeros((component_count, dimension))
        fill_coefficients(
            features,
            parameters.means.copy(),
            shapes.reshape(len(shapes), -1),
            precisions.shape_indices,
            precisions.scales,
            np.full(dimension, self.ridge_penalty, np.float64),
            coefficients,
            origins,
        )

        offsets = parameters.layout.offsets
        noise_weights = parameters.noise_weights[offsets[:-1]]
        recentered_components = np.flatnonzero(origins.any(axis=1))
        # Products can be pooled if they are about one origin, and if one regression completes their missing values.
        has_one_shape = len(shapes) == len(noise_weights)
        return NaturalParameters(
            dense_features=features.dense_features,
            coefficients=coefficients,
            shape_owners=precisions.owners,
            shape_indices=precisions.shape_indices,
            shape_scales=precisions.scales,
            pools_products=self.pools_covariances and has_one_shape and not len(recentered_components),
            offsets=offsets,
            has_noise=bool(noise_weights.any()),
            log_noise_weights=np.log(noise_weights, where=noise_weights > 0, out=np.full(len(noise_weights), -np.inf)),
            origins=origins,
            recentered_components=recentered_components,
            inverse_temperature=HARD_ASSIGNMENT_INVERSE_TEMPERATURE if self.hard_assignment else 1.0,
        )

    @cached_property
    def emission_parameters(self) -> Self:
        """The same components with all weights 1, so that their log densities exclude the mixing weights."""
        return replace(self, parameters=self.parameters.replace(weights=1.0))

    def compute_moments(self, statistics: SufficientStatistics) -> tuple[ComponentMoments, FloatArray]:
        """Normalize statistics that were computed with these parameters.

        Returns
        -------
        moments : ComponentMoments
        total_weights : ndarray of shape (mixtures,)
            The total weight of the rows, as each mixture counted it.
        """
        layout = self.parameters.layout
        counts = statistics.feature_sums[:, 0] + TINY
        means, covariances = self._compute_gaussian_moments(statistics.feature_sums, counts)
        total_weights = layout.sum_by_mixture(counts) + statistics.noise_counts
        moments = ComponentMoments.from_arrays(
            weights=counts / layout.repeat_by_component(total_weights),
            means=means,
            covariances=covariances,
            level_probabilities=statistics.feature_sums[:, self._level_features] / counts[:, None],
            noise_weights=layout.repeat_by_component(statistics.noise_counts / total_weights),
            layout=layout,
            stores_diagonals=self.is_diagonal,
        )
        return moments, total_weights

    def _compute_gaussian_moments(self, sums: FloatArray, counts: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the means (m, d), and the covariances (m, d, d) or with `is_diagonal` the variances (m, d)."""
        features, natural = self._feature_layout, self.natural_parameters
        missing_counts = sums[:, features.first_missing : features.first_level]
        if self.is_diagonal and missing_counts.any():
            # The columns are independent, so a missing value has the component's own mean and variance.
            expected_values = self.parameters.means - natural.origins
            expected_squares = expected_values**2 + self.parameters.variances
            sums = sums.copy()
            sums[:, 1 : features.first_rounding] += missing_counts * expected_values
            sums[:, features.first_product : features.first_missing] += missing_counts * expected_squares

        component_count, dimension = natural.origins.shape
        means = np.empty((component_count, dimension))
        covariances = np.empty(means.shape if self.is_diagonal else (component_count, dimension, dimension))
        pool_offsets = natural.offsets if natural.pools_products else np.arange(component_count + 1)
        fill_moments(features, sums, counts, pool_offsets, means, covariances.reshape(component_count, -1))
        return means + natural.origins, covariances

    @property
    def _level_features(self) -> slice:
        return slice(self._feature_layout.first_level, self._feature_layout.first_constraint_code)

    @cached_property
    def _feature_layout(self) -> FeatureLayout:
        level_count = self.parameters.level_probabilities.shape[1]
        code_count = 0 if self.constraint_log_densities is None else self.constraint_log_densities.shape[1]
        return _get_feature_layout(
            self.parameters.dimension, self.has_rounding, level_count, code_count, self.is_diagonal
        )
