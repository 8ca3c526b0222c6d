"""Probabilistic PCA, which supports rows with missing values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from emcore.base.records import StrictRecord
from emcore.base.typing import FloatArray
from emcore.engine.covariance import STRUCTURES, CovarianceStructure, WeightedCovariances, compose_covariances
from emcore.engine.dataset import Dataset
from emcore.engine.e_step import EStepParameters
from emcore.engine.family import DataSchema, MixtureFamily
from emcore.engine.m_step import MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.solvers.batch import compute_next_parameters, run_em

EM_TOLERANCE = 1e-7
EM_MAX_ITERATIONS = 200
VARIANCE_SHARE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class LowRankStructure(CovarianceStructure):
    """Tipping and Bishop's covariance: the variances past the leading `rank` axes are equal."""

    rank: int

    def estimate_covariances(self, unconstrained: WeightedCovariances, previous: MixtureParameters) -> FloatArray:
        variances, axes = np.linalg.eigh(unconstrained.covariances)
        if residual_count := unconstrained.dimension - self.rank:
            variances[:, :residual_count] = variances[:, :residual_count].mean(axis=1, keepdims=True)
        return compose_covariances(axes, variances)


class PcaProjection(StrictRecord):
    """A fitted projection onto the top principal components."""

    mean: tuple[float, ...]
    axes: tuple[tuple[float, ...], ...]  # (components, d)
    variances: tuple[float, ...]  # along each axis
    residual_variance: float  # along every other direction

    @classmethod
    def fit(cls, numbers: FloatArray, variance_share: float) -> Self:
        """Fit the fewest components that explain `variance_share` of the variance of `numbers`, of shape (d, n)."""
        dataset = Dataset.from_arrays(numbers)
        m_step = MixtureMStep.from_dataset(dataset, MixtureFamily(DataSchema(dataset.dimension), STRUCTURES["full"]))
        initial_parameters = MixtureParameters.from_arrays(
            np.ones(1), np.nanmean(numbers, axis=1)[None], m_step.regularization.data_covariance
        )
        fits = run_em(dataset, m_step, [initial_parameters], EM_TOLERANCE, EM_MAX_ITERATIONS)
        cumulative_variances = np.linalg.eigvalsh(fits[0].parameters.covariances[0])[::-1].cumsum()
        rank = min(
            dataset.dimension,
            1
            + int(
                np.searchsorted(
                    cumulative_variances / cumulative_variances[-1], variance_share - VARIANCE_SHARE_TOLERANCE
                )
            ),
        )
        m_step = m_step.with_structure(LowRankStructure("VVV", rank))
        gaussian = run_em(dataset, m_step, compute_next_parameters(m_step, fits), EM_TOLERANCE, EM_MAX_ITERATIONS)[
            0
        ].parameters

        variances, axes = np.linalg.eigh(gaussian.covariances[0])
        top_axes = axes.T[::-1][:rank]
        top_axes *= np.sign(top_axes[np.arange(rank), abs(top_axes).argmax(axis=1)])[:, None]
        return cls(
            mean=gaussian.means[0].tolist(),
            axes=top_axes.tolist(),
            variances=variances[::-1][:rank].tolist(),
            residual_variance=variances[0],
        )

    @cached_property
    def _gaussian(self) -> MixtureParameters:
        axes = np.array(self.axes)
        excess_variances = np.array(self.variances) - self.residual_variance
        covariance = axes.T * excess_variances @ axes + self.residual_variance * np.eye(len(self.mean))
        return MixtureParameters.from_arrays(np.ones(1), np.array([self.mean]), covariance)

    def impute_missing(self, numbers: FloatArray) -> FloatArray:
        """Return `numbers` (d, n) with each missing value replaced by its conditional mean given the row."""
        missing_mask = np.isnan(numbers)
        if not missing_mask.any():
            return numbers
        e_step = EStepParameters(self._gaussian)
        means = Dataset.from_arrays(numbers).score_rows(e_step, with_responsibilities=False, with_imputed=True).imputed
        return np.where(missing_mask, means.T, numbers)

    def project(self, numbers: FloatArray, rounding_variances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Project `numbers` and their `rounding_variances`, both of shape (d, n).

        Returns
        -------
        scores, variances : arrays of shape (components, n)
            The variances include the uncertainty of imputed values.
        """
        axes = np.array(self.axes)
        missing_mask = np.isnan(numbers)
        scores = axes @ (self.impute_missing(numbers) - np.array(self.mean)[:, None])
        scores[:, missing_mask.all(axis=0)] = np.nan
        return scores, axes**2 @ np.where(
            missing_mask, 1 / self._gaussian.precisions[0].diagonal()[:, None], rounding_variances
        )
