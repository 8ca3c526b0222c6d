"""Sequences of rows in memory, and the E-step of a hidden Markov model over them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from emcore.base.parallel import run_blocks
from emcore.base.typing import FloatArray, IntArray
from emcore.engine.dataset import Dataset
from emcore.engine.e_step import EStepParameters, SufficientStatistics
from emcore.engine.kernels.markov import (
    MIN_SCALED_TRANSITION,
    MIN_STATE_PROBABILITY,
    run_forward_backward,
    run_log_forward_backward,
    run_viterbi,
)
from emcore.hmm.parameters import HMMParameters

ROWS_PER_BLOCK = 8192
"""The blocks depend only on the sequence lengths, so the thread count cannot change a result."""


class HMMEStep(NamedTuple):
    """The parameters of a batch of models, with the E-step options of their emissions."""

    parameters: HMMParameters
    emissions: EStepParameters

    @classmethod
    def for_scoring(cls, parameters: HMMParameters) -> Self:
        """Return the E-step whose log-likelihood includes no penalty."""
        return cls(parameters, EStepParameters(parameters.emissions, is_diagonal=parameters.emissions.is_diagonal))


class HMMStatistics(NamedTuple):
    """The sufficient statistics of a batch of models."""

    emissions: SufficientStatistics  # its log-likelihoods are those of the whole sequences
    chain_counts: FloatArray  # (models, k + 1, k), laid out as `HMMArrays.chains`


class SmoothingResult(NamedTuple):
    """The result of the forward-backward algorithm for a batch of models."""

    posteriors: FloatArray  # (n, models * k): the probability of each state, given the row's whole sequence
    log_likelihoods: FloatArray  # (models,)
    transition_counts: FloatArray  # (models, k, k)


@dataclass(frozen=True, eq=False)
class SequenceDataset:
    """The `solvers.protocols.DataSource` of a hidden Markov model. Build it with `from_lengths`.

    Attributes
    ----------
    rows : Dataset
        The concatenated sequences, without row weights.
    offsets : ndarray of shape (sequences + 1,)
        The first row of each sequence, followed by n.
    """

    rows: Dataset
    offsets: IntArray

    @classmethod
    def from_lengths(cls, rows: Dataset, lengths: IntArray) -> Self:
        """Split `rows` into sequences of `lengths` (sequences,) rows."""
        # The kernels do not check bounds.
        if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or ((lengths < 1) | (lengths > len(rows))).any():
            raise ValueError(f"`lengths` must be a list of integers from 1 to the number of rows, {len(rows)}.")
        if lengths.sum() != len(rows):
            raise ValueError(f"`lengths` must sum to the number of rows, {len(rows)}, but it sums to {lengths.sum()}.")
        return cls(rows, np.concatenate([[0], lengths.astype(np.int64).cumsum()]))

    def compute_statistics(self, e_step: HMMEStep) -> HMMStatistics:
        """Run the E-step of Baum-Welch."""
        posteriors, log_likelihoods, transition_counts = self.smooth_states(e_step)
        emissions = self.rows.accumulate_statistics(e_step.emissions, posteriors)
        start_counts = posteriors[self.offsets[:-1]].sum(axis=0).reshape(len(log_likelihoods), 1, -1)
        chain_counts = np.concatenate([transition_counts, start_counts], axis=1)
        return HMMStatistics(replace(emissions, log_likelihoods=log_likelihoods), chain_counts)

    def smooth_states(self, e_step: HMMEStep) -> SmoothingResult:
        """Run the forward-backward algorithm."""
        scores = self.rows.compute_emission_log_densities(e_step.emissions)
        chains = np.array(e_step.parameters.chains, order="C")
        model_count, _, state_count = chains.shape
        row_bounds = np.arange(0, len(self.rows), ROWS_PER_BLOCK)
        bounds = np.unique(np.searchsorted(self.offsets, [*row_bounds, len(self.rows)]))
        block_count = len(bounds) - 1
        log_likelihoods = np.empty((block_count, model_count))
        transition_counts = np.empty((block_count, model_count, state_count, state_count))
        kernels = [run_log_forward_backward if _can_underflow(chain) else run_forward_backward for chain in chains]

        def process_block(block: int) -> None:
            offsets = self.offsets[bounds[block] : bounds[block + 1] + 1]
            for model, chain in enumerate(chains):
                log_likelihoods[block, model] = kernels[model](
                    scores, model * state_count, offsets, chain[-1], chain[:-1], transition_counts[block, model]
                )

        run_blocks(process_block, block_count)
        return SmoothingResult(scores, log_likelihoods.sum(axis=0), transition_counts.sum(axis=0))

    def decode_states(self, e_step: HMMEStep) -> tuple[float, IntArray]:
        """Return the joint log density of a single model's most probable path, and that path (n,)."""
        scores = self.rows.compute_emission_log_densities(e_step.emissions)
        with np.errstate(divide="ignore"):
            (log_chain,) = np.log(e_step.parameters.chains)
        states = np.empty(len(scores), np.int64)
        return run_viterbi(scores, self.offsets, log_chain[-1], log_chain[:-1], states), states


def _can_underflow(chain: FloatArray) -> bool:
    """Return whether rescaled probabilities could lose a state of `chain` (k + 1, k) that later rows support."""
    start_probabilities = chain[-1][chain[-1] > 0]
    return bool((chain[:-1] < MIN_SCALED_TRANSITION).any() or (start_probabilities <= MIN_STATE_PROBABILITY).any())
