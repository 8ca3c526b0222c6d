"""Mini-batch (stepwise) EM, which keeps a running average of the moments."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from emcore.base.typing import IntArray
from emcore.engine.dataset import Dataset
from emcore.engine.e_step import TINY
from emcore.engine.m_step import MixtureFit, MixtureMStep
from emcore.engine.parameters import ComponentMoments, MixtureParameters
from emcore.engine.solvers.batch import run_e_step, run_em
from emcore.engine.solvers.variance_reduced import run_variance_reduced_em

MAX_MISASSIGNED_SHARE = 0.003
"""The fit has converged if sampling error changes the most probable component of at most this share of the rows."""
MAX_AVERAGED_DISAGREEMENT = 0.05
"""Two fits that assign more than this share of the rows differently are at different optima, and are not averaged."""
MIN_BATCH_ROWS_PER_PARAMETER = 100
"""A smaller batch misjudges the direction of each step, and its round then needs many passes instead of two."""


@dataclass(frozen=True, eq=False)
class MinibatchState:
    """The state of mini-batch EM for one mixture.

    Attributes
    ----------
    parameters : MixtureParameters
    moments : ComponentMoments
        The running average.
    processed_weight : float
        The total weight of the batches so far.
    objective_curve : tuple of float
        The objective per row of each batch, before the update from that batch.
    """

    parameters: MixtureParameters
    moments: ComponentMoments
    processed_weight: float = 0.0
    objective_curve: tuple[float, ...] = ()

    def process_batch(self, batch: Dataset, m_step: MixtureMStep, step_exponent: float) -> Self:
        """Return the state after one update with step size (1 + t)^-step_exponent.

        t is `processed_weight` in units of this batch's weight, so batches may differ in size.
        """
        batch_weight = batch.total_weight
        batch_fit = run_e_step(batch, m_step.with_total_weight(batch_weight), self.parameters)
        step_size = (1 + self.processed_weight / batch_weight) ** -step_exponent
        moments = interpolate_moments(self.moments, batch_fit.moments, step_size)
        if m_step.family.structure.is_diagonal:
            moments = moments.replace(covariances=moments.covariances * np.eye(moments.dimension))
        processed_weight = self.processed_weight + batch_weight
        with np.errstate(all="ignore"):
            parameters = m_step.with_total_weight(processed_weight).maximize(moments, self.parameters)
        return type(self)(parameters, moments, processed_weight, (*self.objective_curve, batch_fit.objective))


def run_minibatch_em(
    sample: Dataset,
    round_samples: Iterable[Dataset],
    m_step: MixtureMStep,
    initial_parameters: MixtureParameters,
    batch_size: int,
    step_exponent: float,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
) -> MixtureFit:
    """Fit `sample` and then each of `round_samples` to convergence, and average the moments of the fits.

    With one EM step per batch, the decaying step sizes would sum to a few dozen EM iterations, and overlapping
    components need hundreds. The averaging therefore only reduces the sampling error. A round is fitted by
    variance-reduced EM on at least `batch_size` of its rows.

    The result has one objective per sample, and its log-likelihood refers to the last one. It has not converged if
    `round_samples` ends before the estimated sampling error is below MAX_MISASSIGNED_SHARE.
    """
    (fit,) = run_em(sample, m_step.with_total_weight(sample.total_weight), [initial_parameters], tol, max_iter)
    state = MinibatchState(fit.parameters, fit.moments, sample.total_weight, (fit.objective,))
    parameter_count = m_step.family.count_parameters(initial_parameters.component_count)
    batch_size = max(batch_size, MIN_BATCH_ROWS_PER_PARAMETER * parameter_count)
    converged = False
    for round_sample in round_samples:
        round_weight = round_sample.total_weight
        batch = round_sample.sample_rows(batch_size, rng)
        round_m_step = m_step.with_total_weight(round_weight)
        fit = run_variance_reduced_em(round_sample, batch, round_m_step, state.parameters, tol, max_iter)
        if not np.isfinite(fit.objective):
            break
        disagreement = np.mean(
            _assign_components(sample, m_step, fit.parameters) != _assign_components(sample, m_step, state.parameters)
        )
        # The errors of the two fits are independent, and each is proportional to 1 / sqrt(weight).
        remaining_fraction = np.sqrt(state.processed_weight * round_weight) / (state.processed_weight + round_weight)
        converged = fit.converged and bool(disagreement * remaining_fraction <= MAX_MISASSIGNED_SHARE)
        retained_weight = state.processed_weight if disagreement <= MAX_AVERAGED_DISAGREEMENT else 0.0
        state = replace(state, parameters=fit.parameters, processed_weight=retained_weight)
        state = state.process_batch(round_sample, m_step, step_exponent)
        if converged:
            break
    return replace(
        fit,
        parameters=state.parameters,
        moments=state.moments,
        converged=converged,
        iteration_count=len(state.objective_curve),
        objective_curve=state.objective_curve,
    )


def _assign_components(sample: Dataset, m_step: MixtureMStep, parameters: MixtureParameters) -> IntArray:
    resp = sample.score_rows(m_step.build_e_step_parameters(parameters)).responsibilities
    return np.asarray(resp.argmax(axis=1))


def interpolate_moments(old: ComponentMoments, new: ComponentMoments, new_fraction: float) -> ComponentMoments:
    """Return the moments of the union of two sets of rows, of which `new` has `new_fraction` of the weight."""
    weights = (1 - new_fraction) * old.weights + new_fraction * new.weights
    component_fractions = new_fraction * new.weights / (weights + TINY)
    interpolated = old.add_difference(new, old, component_fractions)
    mean_differences = new.means - old.means
    between_covariances = np.einsum(
        "m,mi,mj->mij", component_fractions * (1 - component_fractions), mean_differences, mean_differences
    )
    return interpolated.replace(
        weights=weights,
        noise_weights=(1 - new_fraction) * old.noise_weights + new_fraction * new.noise_weights,
        covariances=interpolated.covariances + between_covariances,
    )
