"""The M-step of a hidden Markov model. The emissions are estimated by the M-step of a mixture."""

from dataclasses import dataclass

import numpy as np

from emcore.base.typing import BoolArray, FloatArray
from emcore.engine.m_step import MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.solvers.batch import FitResult
from emcore.engine.solvers.protocols import EStepResult
from emcore.hmm.parameters import HMMArrays, HMMMoments, HMMParameters
from emcore.hmm.priors import GaussianPrior
from emcore.hmm.sequences import HMMEStep, HMMStatistics

HMMFit = FitResult[HMMParameters, HMMMoments]


@dataclass(frozen=True, eq=False)
class HMMMStep:
    """The `solvers.protocols.MStep` of a hidden Markov model. A probability that is initially 0 stays 0.

    Attributes
    ----------
    emissions : MixtureMStep
    pseudo_counts : float or ndarray of shape (k + 1, k)
        The parameters of the Dirichlet priors on the rows of `HMMArrays.chains`, minus 1.
    gaussian_prior : GaussianPrior, optional
    fits_start, fits_transitions, fits_means, fits_covariances : bool
        Whether those parameters are updated.
    """

    emissions: MixtureMStep
    pseudo_counts: FloatArray | float = 0.0
    gaussian_prior: GaussianPrior | None = None
    fits_start: bool = True
    fits_transitions: bool = True
    fits_means: bool = True
    fits_covariances: bool = True

    @property
    def supports_momentum(self) -> bool:
        return True

    @property
    def is_monotone(self) -> bool:
        """A negative pseudo-count truncates the expected counts at 0, which is not an exact M-step."""
        return self.emissions.is_monotone and bool(np.min(self.pseudo_counts) >= 0)

    def build_e_step_parameters(self, parameters: HMMParameters) -> HMMEStep:
        """Return the E-step that matches this M-step's objective."""
        return HMMEStep(parameters, self.emissions.build_e_step_parameters(parameters.emissions))

    def evaluate_statistics(self, e_step: HMMEStep, statistics: HMMStatistics) -> EStepResult[HMMMoments]:
        """Return the moments, and the objective: the log-likelihood plus the log prior, per row."""
        result = self.emissions.evaluate_statistics(e_step.emissions, statistics.emissions)
        objectives = result.objectives + self._compute_log_prior(e_step.parameters) / self.emissions.total_weight
        moments = HMMArrays(result.moments, statistics.chain_counts)
        return EStepResult(moments, objectives, result.log_likelihoods, result.classification_entropies)

    def maximize(self, moments: HMMMoments, previous: HMMParameters) -> HMMParameters:
        """Return the maximum a posteriori parameters for `moments`."""
        return HMMArrays(self._estimate_emissions(moments, previous), self._estimate_chains(moments, previous))

    def get_model_moments(self, parameters: HMMParameters) -> HMMMoments:
        """Return moments whose maximum-likelihood estimate is `parameters`."""
        return HMMArrays(self.emissions.get_model_moments(parameters.emissions), parameters.chains)

    def is_valid(self, parameters: HMMParameters) -> BoolArray:
        """Return whether all covariances of each model are positive definite, with shape (models,)."""
        return self.emissions.is_valid(parameters.emissions)

    def extrapolate(self, moments: HMMMoments, previous: HMMMoments, momentum: FloatArray) -> HMMMoments:
        """Return moments + momentum * (moments - previous), in which no count falls by more than half."""
        counts = moments.chains + momentum[:, None, None] * (moments.chains - previous.chains)
        emissions = self.emissions.extrapolate(moments.emissions, previous.emissions, momentum)
        return HMMArrays(emissions, np.maximum(counts, moments.chains / 2))

    def reinitialize(self, moments: HMMMoments, allowed_mask: BoolArray) -> tuple[HMMMoments, list[int]]:
        """Change nothing, because reviving an empty state would overwrite transitions that are fixed or 0."""
        return moments, []

    def _estimate_chains(self, moments: HMMMoments, previous: HMMParameters) -> FloatArray:
        counts = np.where(previous.chains > 0, np.maximum(moments.chains + self.pseudo_counts, 0), 0)
        totals = counts.sum(axis=2, keepdims=True)
        fitted_mask = np.array([self.fits_transitions] * counts.shape[2] + [self.fits_start])[:, None]
        chains: FloatArray = np.divide(counts, totals, out=previous.chains.copy(), where=fitted_mask & (totals > 0))
        return chains

    def _estimate_emissions(self, moments: HMMMoments, previous: HMMParameters) -> MixtureParameters:
        components = moments.emissions
        total_weight = self.emissions.total_weight
        # The second moments about fixed means grow by the squared offset, with the weight of the rows and the prior.
        offset_weights = components.weights
        if self.gaussian_prior:
            mean_weights = np.resize(self.gaussian_prior.mean_weights, components.component_count)
            offset_weights = offset_weights + mean_weights / total_weight
            components = self.gaussian_prior.update_moments(components, total_weight)
        if not self.fits_means:
            offsets = components.means - previous.emissions.means
            scatters = (offset_weights / components.weights)[:, None, None] * offsets[:, :, None] * offsets[:, None]
            components = components.replace(
                means=previous.emissions.means, covariances=components.covariances + scatters
            )
        emissions = self.emissions.maximize(components, previous.emissions)
        return emissions if self.fits_covariances else emissions.replace(covariances=previous.emissions.covariances)

    def _compute_log_prior(self, parameters: HMMParameters) -> FloatArray:
        log_chains = np.log(np.where(parameters.chains > 0, parameters.chains, 1))
        log_prior: FloatArray = (np.maximum(self.pseudo_counts, 0) * log_chains).sum(axis=(1, 2))
        if self.gaussian_prior:
            log_prior += self.gaussian_prior.compute_log_density(parameters.emissions)
        return log_prior
