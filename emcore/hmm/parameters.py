"""The immutable parameters and moments of a batch of hidden Markov models with the same number of states."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from emcore.base.typing import BoolArray, FloatArray
from emcore.engine.parameters import ComponentArrays, ComponentMoments, MixtureParameters

EmissionsT = TypeVar("EmissionsT", bound=ComponentArrays)


@dataclass(frozen=True, eq=False)
class HMMArrays(Generic[EmissionsT]):
    """A `solvers.protocols.ModelBatch` of hidden Markov models.

    Attributes
    ----------
    emissions
        One mixture per model, with one component per state. The mixing weights do not affect the likelihood.
    chains : ndarray of shape (models, k + 1, k)
        Row i < k is for the transitions from state i, and row k for the first state of a sequence. The rows are
        probabilities in parameters, and expected counts in moments.
    """

    emissions: EmissionsT
    chains: FloatArray

    @classmethod
    def from_arrays(cls, emissions: EmissionsT, start: FloatArray, transitions: FloatArray) -> Self:
        """Create a single model from `start` (k,) and `transitions` (k, k)."""
        return cls(emissions, np.vstack([transitions, start])[None])

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return one batch with the models of all `batches`, in order."""
        emissions = type(batches[0].emissions).concatenate([batch.emissions for batch in batches])
        return cls(emissions, np.concatenate([batch.chains for batch in batches]))

    @property
    def start(self) -> FloatArray:
        """Shape (models, k)."""
        return self.chains[:, -1]

    @property
    def transitions(self) -> FloatArray:
        """Shape (models, k, k)."""
        return self.chains[:, :-1]

    @property
    def size(self) -> int:
        """The number of stored values."""
        return self.emissions.size + self.chains.size

    @property
    def component_count(self) -> int:
        """The number of states, summed over the models."""
        return self.emissions.component_count

    def get_model(self, index: int) -> Self:
        """Return a batch of one model."""
        return type(self)(self.emissions.get_model(index), self.chains[[index]])

    def select_models(self, mask: BoolArray) -> Self:
        """Return the models for which `mask` (models,) is true."""
        return type(self)(self.emissions.select_models(mask), self.chains[mask])

    def where(self, mask: BoolArray, other: Self) -> Self:
        """Take each model from this batch where `mask` (models,) is true, and from `other` elsewhere."""
        chains = np.where(mask[:, None, None], self.chains, other.chains)
        return type(self)(self.emissions.where(mask, other.emissions), chains)


HMMParameters = HMMArrays[MixtureParameters]
HMMMoments = HMMArrays[ComponentMoments]
