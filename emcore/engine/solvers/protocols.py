"""The interfaces between the batch EM solver and a latent variable model.

The solver fits a *batch* of independent models at once, such as several restarts, so that they share each pass over
the data. It treats parameters, E-step parameters, statistics and moments as opaque values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from emcore.base.typing import BoolArray, FloatArray


class ModelBatch(Protocol):
    """The immutable parameters, or moments, of one or more models."""

    @property
    def size(self) -> int:
        """The number of stored values."""

    @property
    def component_count(self) -> int:
        """The number of values of the latent variable, summed over the models."""

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return one batch with the models of all `batches`, in order."""

    def get_model(self, index: int) -> Self:
        """Return a batch of one model."""

    def select_models(self, mask: BoolArray) -> Self:
        """Return the models for which `mask` (models,) is true."""

    def where(self, mask: BoolArray, other: Self) -> Self:
        """Take each model from this batch where `mask` (models,) is true, and from `other` elsewhere."""


ParametersT = TypeVar("ParametersT", bound=ModelBatch)
MomentsT = TypeVar("MomentsT", bound=ModelBatch)
EStepT = TypeVar("EStepT")
StatisticsT = TypeVar("StatisticsT")
EStepT_contra = TypeVar("EStepT_contra", contravariant=True)
StatisticsT_co = TypeVar("StatisticsT_co", covariant=True)
StatisticsT_contra = TypeVar("StatisticsT_contra", contravariant=True)


@dataclass(frozen=True, eq=False)
class EStepResult(Generic[MomentsT]):
    """The outcome of an E-step for a batch of models.

    Attributes
    ----------
    moments
        The normalized sufficient statistics.
    objectives : ndarray of shape (models,)
        The quantity that EM maximizes, per row.
    log_likelihoods, classification_entropies : ndarray of shape (models,)
        Totals over all rows. The solver only reports them.
    """

    moments: MomentsT
    objectives: FloatArray
    log_likelihoods: FloatArray
    classification_entropies: FloatArray


class DataSource(Protocol[EStepT_contra, StatisticsT_co]):
    """The data, whether it is in memory, streamed from disk or distributed over workers."""

    def compute_statistics(self, e_step: EStepT_contra, /) -> StatisticsT_co:
        """Run the E-step over all rows, and return the sufficient statistics."""


class MStep(Protocol[ParametersT, MomentsT, EStepT, StatisticsT_contra]):
    """The model-specific half of EM."""

    @property
    def supports_momentum(self) -> bool:
        """Whether the moments vary smoothly enough between iterations to be extrapolated."""

    @property
    def is_monotone(self) -> bool:
        """Whether a plain EM step cannot decrease the objective."""

    def build_e_step_parameters(self, parameters: ParametersT) -> EStepT:
        """Return the argument for `DataSource.compute_statistics`."""

    def evaluate_statistics(self, e_step: EStepT, statistics: StatisticsT_contra) -> EStepResult[MomentsT]:
        """Normalize the statistics that the data source returned for `e_step`, and compute the objective."""

    def maximize(self, moments: MomentsT, previous: ParametersT) -> ParametersT:
        """Return the parameters that maximize the expected objective, or at least improve on `previous`."""

    def get_model_moments(self, parameters: ParametersT) -> MomentsT:
        """Return the moments of data that follows `parameters` exactly. They stand in before the first E-step."""

    def is_valid(self, parameters: ParametersT) -> BoolArray:
        """Return whether each model defines a proper density, with shape (models,)."""

    def extrapolate(self, moments: MomentsT, previous: MomentsT, momentum: FloatArray) -> MomentsT:
        """Return moments + momentum * (moments - previous), for `momentum` of shape (models,)."""

    def reinitialize(self, moments: MomentsT, allowed_mask: BoolArray) -> tuple[MomentsT, list[int]]:
        """Reinitialize the empty components of the allowed models, and return the indices of those that changed."""
