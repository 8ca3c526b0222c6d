"""Variance-reduced EM, which needs few passes over a large table.

EM iterates on a sample. The sample's moments are corrected by their difference from the full table's moments at the
last full pass, so the fixed points are those of EM on the full table, whichever rows the sample contains.
"""

from dataclasses import replace

import numpy as np

from emcore.engine.dataset import Dataset
from emcore.engine.m_step import MixtureDataSource, MixtureFit, MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.solvers.batch import compute_next_parameters, maximize_each, run_e_step

MAX_SAMPLE_STEPS = 256
SAMPLE_STEP_BACKOFF_DIVISOR = 8
SAMPLE_TOLERANCE_DIVISOR = 10
MAX_TOLERANCE_FACTOR = 100
"""A pass leaves about 1% of the divergence that it removes, so a change below this multiple of `tol` is the last."""


def run_variance_reduced_em(
    source: MixtureDataSource,
    sample: Dataset,
    m_step: MixtureMStep,
    initial_parameters: MixtureParameters,
    tol: float,
    max_iter: int,
) -> MixtureFit:
    """Fit one mixture to `source`. An iteration is one full pass, followed by EM steps on `sample`."""
    best_fit = run_e_step(source, m_step, initial_parameters)
    curve = [best_fit.objective]
    max_sample_steps = MAX_SAMPLE_STEPS
    while np.isfinite(best_fit.objective) and len(curve) < max_iter:
        proposal, tolerance_factor = _iterate_on_sample(sample, m_step, best_fit, tol, max_sample_steps)
        if _estimate_divergence(sample, m_step, best_fit.parameters, proposal) < tolerance_factor * tol:
            best_fit = replace(best_fit, parameters=proposal, converged=True)
            break
        proposal_fit = run_e_step(source, m_step, proposal)
        if proposal_fit.objective >= best_fit.objective or max_sample_steps == 0:
            best_fit = proposal_fit
        else:
            # The sample is unrepresentative, so rely on it less. With no steps on it, this is plain EM.
            max_sample_steps //= SAMPLE_STEP_BACKOFF_DIVISOR
        curve.append(best_fit.objective)
    return replace(best_fit, iteration_count=len(curve), objective_curve=tuple(curve))


def _iterate_on_sample(
    sample: Dataset, m_step: MixtureMStep, full_fit: MixtureFit, tol: float, max_steps: int
) -> tuple[MixtureParameters, int]:
    """Run corrected EM on the sample, starting from the full pass `full_fit`.

    Returns the parameters, and the multiple of `tol` below which their change counts as convergence. If the steps
    ended before they converged, that multiple is limited to the number of M-steps taken.
    """
    reference_fit = run_e_step(sample, m_step, full_fit.parameters)
    previous_objective = reference_fit.objective
    (parameters,) = compute_next_parameters(m_step, [full_fit])
    for step in range(1, max_steps + 1):
        sample_fit = run_e_step(sample, m_step, parameters)
        moments = sample_fit.moments.add_difference(full_fit.moments, reference_fit.moments)
        moments = moments.replace(level_probabilities=np.maximum(moments.level_probabilities, 0.0))
        (next_parameters,) = maximize_each(m_step, [moments], [parameters])
        if not ((moments.weights > 0).all() and next_parameters.is_positive_definite):
            return parameters, min(step, MAX_TOLERANCE_FACTOR)
        if abs(sample_fit.objective - previous_objective) < tol / SAMPLE_TOLERANCE_DIVISOR:
            return next_parameters, MAX_TOLERANCE_FACTOR
        parameters = next_parameters
        previous_objective = sample_fit.objective
    return parameters, min(1 + max_steps, MAX_TOLERANCE_FACTOR)


def _estimate_divergence(
    sample: Dataset, m_step: MixtureMStep, old: MixtureParameters, new: MixtureParameters
) -> float:
    """Approximate the Kullback-Leibler divergence per row, which ignores changes that preserve the density."""
    old_log_density = sample.compute_log_density(m_step.build_e_step_parameters(old))
    new_log_density = sample.compute_log_density(m_step.build_e_step_parameters(new))
    return float(np.var(new_log_density - old_log_density) / 2)
