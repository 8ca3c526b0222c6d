"""Conjugate priors on the parameters of a hidden Markov model."""

from dataclasses import dataclass

import numpy as np

from emcore.base.typing import FloatArray
from emcore.engine.parameters import ComponentMoments, MixtureParameters


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """A normal-inverse-Wishart prior on each state's Gaussian, expressed as pseudo-observations.

    Attributes
    ----------
    means : ndarray of shape (k, d)
    mean_weights : ndarray of shape (k,)
        The weight of `means`, in rows.
    scatters : ndarray of shape (k, d, d)
        Added to each state's sum of squared deviations.
    scatter_weights : ndarray of shape (k,)
        Added to the row count that divides that sum.
    """

    means: FloatArray
    mean_weights: FloatArray
    scatters: FloatArray
    scatter_weights: FloatArray

    def update_moments(self, moments: ComponentMoments, total_weight: float) -> ComponentMoments:
        """Return the moments whose maximum-likelihood estimate is the posterior mode for `moments`."""
        states = np.arange(moments.component_count) % len(self.means)
        counts = moments.weights * total_weight
        mean_weights = self.mean_weights[states]
        shrinkage = mean_weights / (counts + mean_weights)
        differences = self.means[states] - moments.means
        covariances = moments.covariances + shrinkage[:, None, None] * differences[:, :, None] * differences[:, None]
        posterior_counts = counts + self.scatter_weights[states]
        scatters = counts[:, None, None] * covariances + self.scatters[states]
        return moments.replace(
            weights=posterior_counts / total_weight,
            means=moments.means + shrinkage[:, None] * differences,
            covariances=scatters / posterior_counts[:, None, None],
        )

    def compute_log_density(self, parameters: MixtureParameters) -> FloatArray:
        """Return the log prior (models,), up to a constant."""
        states = np.arange(parameters.component_count) % len(self.means)
        differences = self.means[states] - parameters.means
        mean_scatters = self.mean_weights[states, None, None] * differences[:, :, None] * differences[:, None]
        traces = np.einsum("mij,mij->m", parameters.precisions, self.scatters[states] + mean_scatters)
        penalties = traces + self.scatter_weights[states] * parameters.log_determinants
        return -parameters.layout.sum_by_mixture(penalties) / 2
