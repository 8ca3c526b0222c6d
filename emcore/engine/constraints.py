"""Constraints on a mixture other than its covariance structure."""

from dataclasses import dataclass

import numpy as np

from emcore.base.typing import BoolArray, FloatArray, IntArray
from emcore.engine.covariance import WeightedCovariances
from emcore.engine.kernels.linalg import invert_positive_definite
from emcore.engine.parameters import BatchLayout, ComponentMoments, MixtureParameters
from emcore.engine.split_merge import pool_components

FORBIDDEN_LOG_DENSITY = -1e30
"""Lower than the log density at any distance."""

MIN_LOG_RESIDUAL_VARIANCE_RATIO = 0.05
"""Two regressions count as distinct only if they reduce the residual variance of a single one by this much."""


@dataclass(frozen=True, eq=False)
class ComponentConstraints:
    """Membership and mean constraints on k components. They apply to every mixture of a batch.

    Attributes
    ----------
    forbidden_mask : ndarray of shape (k, codes)
        Whether a row with the constraint code is excluded from the component.
    min_means, max_means : ndarray of shape (k, d)
    """

    forbidden_mask: BoolArray
    min_means: FloatArray
    max_means: FloatArray

    def get_log_densities(self, layout: BatchLayout) -> FloatArray:
        """Return the term (m, codes) that each constraint code adds to a component's log density."""
        return _tile_by_mixture(np.where(self.forbidden_mask, FORBIDDEN_LOG_DENSITY, 0.0), layout)

    def constrain_means(self, moments: ComponentMoments, previous: MixtureParameters) -> ComponentMoments:
        """Move each mean to the most likely point within its bounds, and take the covariance about that point.

        The likelihood uses the previous covariance. That makes two conditional maximization steps, each of which
        increases the objective.
        """
        min_means = _tile_by_mixture(self.min_means, moments.layout)
        max_means = _tile_by_mixture(self.max_means, moments.layout)
        violation_mask = ((moments.means < min_means) | (moments.means > max_means)).any(axis=1)
        if not violation_mask.any():
            return moments
        from scipy.optimize import lsq_linear

        means = moments.means.copy()
        covariances = moments.covariances.copy()
        for component in np.flatnonzero(violation_mask):
            whitening = np.linalg.inv(np.linalg.cholesky(previous.covariances[component]))
            # lsq_linear requires each upper bound to be strictly above the lower one.
            bounds = (min_means[component], np.nextafter(max_means[component], np.inf))
            solution = lsq_linear(whitening, whitening @ moments.means[component], bounds, method="bvls")
            means[component] = solution.x.clip(min_means[component], max_means[component])
            shift = means[component] - moments.means[component]
            covariances[component] += np.outer(shift, shift)
        return moments.replace(means=means, covariances=covariances)


def _tile_by_mixture(values: FloatArray, layout: BatchLayout) -> FloatArray:
    return np.tile(values, (len(layout.component_counts), 1))


@dataclass(frozen=True, eq=False)
class RegressionConstraint:
    """Makes a mixture of regressions: some predictors have one distribution that all components share.

    The level probabilities are always shared, because a component with a single level could not identify its slope.

    Attributes
    ----------
    outcome_index : int
    shared_indices : ndarray of shape (shared predictors,)
    """

    outcome_index: int
    shared_indices: IntArray

    def tie_predictors(
        self, moments: ComponentMoments, estimates: WeightedCovariances, data_fractions: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Pool the distribution of the shared predictors, and keep each component's regression on them.

        Parameters
        ----------
        moments : ComponentMoments
            Provides the means and their weights.
        estimates : WeightedCovariances
        data_fractions : ndarray of shape (m,)
            The fraction of each covariance that comes from the data and not from the prior.

        Returns
        -------
        means : ndarray of shape (m, d)
        covariances : ndarray of shape (m, d, d)
        """
        shared = self.shared_indices
        if len(shared) == 0:
            return moments.means, estimates.covariances
        predictor_means = moments.means[:, shared]
        predictor_covariances = estimates.covariances[:, shared[:, None], shared]
        inverses, log_determinants = invert_positive_definite(predictor_covariances)
        slopes = estimates.covariances[:, :, shared] @ inverses

        deviations = predictor_means - moments.pool_values(predictor_means)
        between_covariances = data_fractions[:, None, None] * deviations[:, :, None] * deviations[:, None]
        pooled_covariances = estimates.pool_values(predictor_covariances + between_covariances)
        change = slopes @ (pooled_covariances - predictor_covariances) @ slopes.transpose(0, 2, 1)
        covariances = estimates.covariances + (change + change.transpose(0, 2, 1)) / 2
        covariances[np.isnan(log_determinants)] = np.nan
        return moments.means - np.einsum("mij,mj->mi", slopes, deviations), covariances

    def count_shared_parameters(self, level_parameter_count: int) -> int:
        """Return the number of parameters that a mixture has once instead of once per component."""
        shared_count = len(self.shared_indices)
        return shared_count * (shared_count + 3) // 2 + level_parameter_count

    def are_regressions_distinct(self, pair: MixtureParameters, total_weight: float) -> bool:
        """Return whether BIC clearly prefers a regression for each of two components to one regression for both."""
        separate_variance = pair.pool_values(self._get_residual_variances(pair))[0]
        joint_variance = self._get_residual_variances(pool_components(pair))[0]
        log_ratio = np.log(joint_variance / separate_variance)
        deviance_reduction = log_ratio * total_weight * pair.weights.sum()
        bic_penalty = pair.dimension * np.log(total_weight)
        return bool(log_ratio > MIN_LOG_RESIDUAL_VARIANCE_RATIO and deviance_reduction > bic_penalty)

    def _get_residual_variances(self, parameters: MixtureParameters) -> FloatArray:
        return 1 / parameters.precisions[:, self.outcome_index, self.outcome_index]
