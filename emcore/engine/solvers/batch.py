"""Full-batch EM with Nesterov momentum, for several independent models at once.

Each iteration makes one pass over the data:

1. The E-step evaluates the proposed parameters. A proposal that decreases the objective is rejected, which resets the
   momentum. The objective is therefore monotone, except during the warmup, with `tol=0`, or if the M-step is not.
2. Empty components are reinitialized.
3. Models that have converged or failed leave the batch.
4. The M-step proposes new parameters from the moments, extrapolated along their last change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic

import numpy as np

from emcore.base.typing import BoolArray, FloatArray, IntArray
from emcore.engine.solvers.protocols import DataSource, EStepT, MomentsT, MStep, ParametersT, StatisticsT

MAX_PARAMETERS_PER_BATCH = 400_000
"""The number of parameter values that are fitted together. More would not fit the CPU cache."""
WARMUP_ITERATIONS = 2
"""The objective may decrease in these, because the initial parameters need not satisfy the model's constraints."""
STEPS_BEFORE_MOMENTUM = 2
SMALL_GAINS_TO_CONVERGE = 2
"""The number of consecutive accepted steps that must each gain less than `tol`."""
STALL_TOLERANCE_DIVISOR = 100
"""A single plain step that gains less than `tol` divided by this also ends the fit."""
MAX_REINITIALIZATIONS = 5


@dataclass(frozen=True, eq=False)
class FitResult(Generic[ParametersT, MomentsT]):
    """One fitted model.

    Attributes
    ----------
    parameters
        The last accepted parameters.
    moments
        From the E-step at `parameters`.
    objective : float
        Per row, including the priors. It is -inf if the fit failed because its parameters became invalid.
    log_likelihood : float
        The total over all rows.
    classification_entropy : float
        -Σ ln max γ, with γ the responsibilities.
    converged : bool
    iteration_count : int
    objective_curve : tuple of float
        The objective after each iteration since the last reinitialization.
    """

    parameters: ParametersT
    moments: MomentsT
    objective: float
    log_likelihood: float
    classification_entropy: float
    converged: bool
    iteration_count: int
    objective_curve: tuple[float, ...] = field(repr=False)

    @property
    def component_count(self) -> int:
        return self.parameters.component_count

    @property
    def last_gain(self) -> float:
        """The last nonzero change of the objective within two iterations: 0 if there is none, inf if it is unknown."""
        recent_objectives = self.objective_curve[-3:]
        for index in reversed(range(1, len(recent_objectives))):
            gain = recent_objectives[index] - recent_objectives[index - 1]
            if gain != 0:  # a rejected step repeats the objective
                return abs(gain)
        return 0.0 if len(recent_objectives) == 3 else np.inf


def run_em(
    source: DataSource[EStepT, StatisticsT],
    m_step: MStep[ParametersT, MomentsT, EStepT, StatisticsT],
    initial_parameters: Sequence[ParametersT],
    tol: float | Sequence[float],
    max_iter: int,
    initial_objective: float | Sequence[float] = -np.inf,
) -> list[FitResult[ParametersT, MomentsT]]:
    """Run EM from each of `initial_parameters`.

    Parameters
    ----------
    source : DataSource
    m_step : MStep
    initial_parameters : sequence
        One model each.
    tol : float, or one per model
        A fit converges when its objective per row gains less than this. With 0, it takes plain EM steps.
    max_iter : int
        The maximum number of E-steps, at least 1.
    initial_objective : float, or one per model
        The objective from which the first gain is measured, when a fit is resumed.

    Returns
    -------
    list of FitResult
        In the order of `initial_parameters`.
    """
    model_count = len(initial_parameters)
    tolerances = np.full(model_count, tol, float)
    objectives = np.full(model_count, initial_objective, float)
    batch_numbers = np.cumsum([parameters.size for parameters in initial_parameters]) // MAX_PARAMETERS_PER_BATCH
    results: list[FitResult[ParametersT, MomentsT]] = []
    # Invalid parameters produce NaN, which ends only their own fit.
    with np.errstate(all="ignore"):
        for batch_number in np.unique(batch_numbers):
            indices = np.flatnonzero(batch_numbers == batch_number)
            batch = _concatenate([initial_parameters[index] for index in indices.tolist()])
            results += _BatchSolver(source, m_step, batch, tolerances[indices], objectives[indices]).run(max_iter)
    return results


def resume_em(
    source: DataSource[EStepT, StatisticsT],
    m_step: MStep[ParametersT, MomentsT, EStepT, StatisticsT],
    fits: Sequence[FitResult[ParametersT, MomentsT]],
    tol: float | Sequence[float],
    max_iter: int,
) -> list[FitResult[ParametersT, MomentsT]]:
    """Continue `fits` on the same data for up to `max_iter` more iterations."""
    objectives = [fit.objective for fit in fits]
    continuations = run_em(source, m_step, compute_next_parameters(m_step, fits), tol, max_iter, objectives)
    results = []
    for fit, continuation in zip(fits, continuations, strict=True):
        curve = continuation.objective_curve
        was_reinitialized = len(curve) < continuation.iteration_count
        if not was_reinitialized:
            curve = fit.objective_curve + curve
        iteration_count = fit.iteration_count + continuation.iteration_count
        results.append(replace(continuation, iteration_count=iteration_count, objective_curve=curve))
    return results


def run_e_step(
    source: DataSource[EStepT, StatisticsT],
    m_step: MStep[ParametersT, MomentsT, EStepT, StatisticsT],
    parameters: ParametersT,
) -> FitResult[ParametersT, MomentsT]:
    """Evaluate one model without changing its parameters."""
    (result,) = run_em(source, m_step, [parameters], tol=0, max_iter=1)
    return result


def compute_next_parameters(
    m_step: MStep[ParametersT, MomentsT, Any, Any], fits: Sequence[FitResult[ParametersT, MomentsT]]
) -> list[ParametersT]:
    """Return the result of one more M-step for each of `fits`."""
    return maximize_each(m_step, [fit.moments for fit in fits], [fit.parameters for fit in fits])


def maximize_each(
    m_step: MStep[ParametersT, MomentsT, Any, Any], moments: Sequence[MomentsT], previous: Sequence[ParametersT]
) -> list[ParametersT]:
    """Run the M-step of several single models as one batch."""
    if not moments:
        return []
    with np.errstate(all="ignore"):
        parameters = m_step.maximize(_concatenate(moments), _concatenate(previous))
    return [parameters.get_model(index) for index in range(len(moments))]


def _concatenate(batches: Sequence[ParametersT]) -> ParametersT:
    return type(batches[0]).concatenate(batches)


class _BatchSolver(Generic[ParametersT, MomentsT]):
    """The state of one batch. Every attribute but `source` and `m_step` has one entry per running model."""

    def __init__(
        self,
        source: DataSource[Any, Any],
        m_step: MStep[ParametersT, MomentsT, Any, Any],
        parameters: ParametersT,
        tolerances: FloatArray,
        objectives: FloatArray,
    ) -> None:
        model_count = len(tolerances)
        self.source = source
        self.m_step = m_step
        self.model_ids: IntArray = np.arange(model_count)
        self.tolerances = tolerances
        # The last accepted parameters, and the results of their E-step.
        self.parameters = parameters
        self.moments = m_step.get_model_moments(parameters)
        self.objectives = objectives
        self.log_likelihoods: FloatArray = np.zeros(model_count)
        self.classification_entropies: FloatArray = np.zeros(model_count)
        self.previous_moments = self.moments
        self.accepted_step_counts: IntArray = np.zeros(model_count, np.int64)  # since the momentum was last reset
        self.small_gain_counts: IntArray = np.zeros(model_count, np.int64)
        self.reinitialization_counts: IntArray = np.zeros(model_count, np.int64)

    def run(self, max_iter: int) -> list[FitResult[ParametersT, MomentsT]]:
        curves: list[list[float]] = [[] for _ in self.model_ids]
        results = {}
        proposal = self.parameters
        momentum_mask: BoolArray = np.zeros(len(self.model_ids), bool)
        for iteration in range(1, max_iter + 1):
            is_warmup = iteration <= WARMUP_ITERATIONS
            converged_mask, failed_mask = self._evaluate_proposal(proposal, momentum_mask, is_warmup)
            for model_id, objective in zip(self.model_ids.tolist(), self.objectives.tolist(), strict=True):
                curves[model_id].append(objective)

            if iteration < max_iter:
                for index in self._reinitialize_empty_components(failed_mask):
                    converged_mask[index] = False
                    curves[self.model_ids[index]].clear()

            finished_mask = converged_mask | failed_mask | (iteration == max_iter)
            finished_indices = finished_mask.nonzero()[0].tolist()
            for index in finished_indices:
                model_id = int(self.model_ids[index])
                results[model_id] = self._build_result(
                    index, bool(converged_mask[index]), bool(failed_mask[index]), iteration, curves[model_id]
                )
            if len(results) == len(curves):
                break
            if finished_indices:
                self._retain_models(~finished_mask)
            proposal, momentum_mask = self._propose_parameters()
        return [results[model_id] for model_id in range(len(curves))]

    def _evaluate_proposal(
        self, proposal: ParametersT, momentum_mask: BoolArray, is_warmup: bool
    ) -> tuple[BoolArray, BoolArray]:
        """Run the E-step, accept or reject each model's proposal, and return which have converged and which failed."""
        e_step = self.m_step.build_e_step_parameters(proposal)
        result = self.m_step.evaluate_statistics(e_step, self.source.compute_statistics(e_step))
        gains = result.objectives - self.objectives
        valid_mask = np.isfinite(result.objectives) & self.m_step.is_valid(proposal)
        plain_mask = ~momentum_mask

        if is_warmup or not self.m_step.is_monotone:
            may_decrease_mask = plain_mask
        else:
            # With tol=0 every plain step is taken, as in scikit-learn, even if rounding error lowers the objective.
            may_decrease_mask = plain_mask & (self.tolerances == 0)
        accepted_mask = valid_mask & ((gains >= 0) | may_decrease_mask)

        self.previous_moments = self.moments
        self.parameters = proposal.where(accepted_mask, self.parameters)
        self.moments = result.moments.where(accepted_mask, self.moments)
        np.copyto(self.objectives, result.objectives, where=accepted_mask)
        np.copyto(self.log_likelihoods, result.log_likelihoods, where=accepted_mask)
        np.copyto(self.classification_entropies, result.classification_entropies, where=accepted_mask)
        # After a rejection, the retained parameters count as the first step of a new sequence.
        self.accepted_step_counts = np.where(accepted_mask, self.accepted_step_counts + 1, 1)

        changes = abs(gains)
        small_gain_counts = np.where(changes < self.tolerances, self.small_gain_counts + 1, 0)
        np.copyto(self.small_gain_counts, small_gain_counts, where=accepted_mask)
        # A monotone plain step is rejected only for rounding error, which means that the model is at a fixed point.
        stalled_mask = plain_mask & (~accepted_mask | (changes < self.tolerances / STALL_TOLERANCE_DIVISOR))
        failed_mask = plain_mask & ~valid_mask
        converged_mask = (stalled_mask | (self.small_gain_counts >= SMALL_GAINS_TO_CONVERGE)) & ~failed_mask
        return converged_mask, failed_mask

    def _reinitialize_empty_components(self, failed_mask: BoolArray) -> list[int]:
        """Return the indices of the models that changed. Their objective and their momentum start again."""
        allowed_mask = ~failed_mask & (self.reinitialization_counts < MAX_REINITIALIZATIONS)
        self.moments, indices = self.m_step.reinitialize(self.moments, allowed_mask)
        if indices:
            self.reinitialization_counts[indices] += 1
            self.objectives[indices] = -np.inf
            self.accepted_step_counts[indices] = 0
            self.small_gain_counts[indices] = 0
        return indices

    def _propose_parameters(self) -> tuple[ParametersT, BoolArray]:
        """Run the M-step, and return the proposal with the mask of the models for which it used momentum."""
        step_counts = self.accepted_step_counts
        momentum_mask = (step_counts > STEPS_BEFORE_MOMENTUM) & (self.tolerances > 0) & self.m_step.supports_momentum
        if not momentum_mask.any():
            return self.m_step.maximize(self.moments, self.parameters), momentum_mask

        # Nesterov's schedule: 1/4, 2/5, 3/6, ...
        momentum = np.where(momentum_mask, (step_counts - STEPS_BEFORE_MOMENTUM) / (step_counts + 1), 0.0)
        extrapolated = self.m_step.extrapolate(self.moments, self.previous_moments, momentum)
        proposal = self.m_step.maximize(extrapolated, self.parameters)
        overshot_mask = momentum_mask & ~self.m_step.is_valid(proposal)
        if overshot_mask.any():
            proposal = self.m_step.maximize(self.moments.where(overshot_mask, extrapolated), self.parameters)
        return proposal, momentum_mask & ~overshot_mask

    def _retain_models(self, mask: BoolArray) -> None:
        self.model_ids = self.model_ids[mask]
        self.tolerances = self.tolerances[mask]
        self.parameters = self.parameters.select_models(mask)
        self.moments = self.moments.select_models(mask)
        self.objectives = self.objectives[mask]
        self.log_likelihoods = self.log_likelihoods[mask]
        self.classification_entropies = self.classification_entropies[mask]
        self.previous_moments = self.previous_moments.select_models(mask)
        self.accepted_step_counts = self.accepted_step_counts[mask]
        self.small_gain_counts = self.small_gain_counts[mask]
        self.reinitialization_counts = self.reinitialization_counts[mask]

    def _build_result(
        self, index: int, converged: bool, failed: bool, iteration_count: int, curve: list[float]
    ) -> FitResult[ParametersT, MomentsT]:
        return FitResult(
            parameters=self.parameters.get_model(index),
            moments=self.moments.get_model(index),
            objective=-np.inf if failed else float(self.objectives[index]),
            log_likelihood=-np.inf if failed else float(self.log_likelihoods[index]),
            classification_entropy=0.0 if failed else float(self.classification_entropies[index]),
            converged=converged,
            iteration_count=iteration_count,
            objective_curve=tuple(curve),
        )
