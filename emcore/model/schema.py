"""The schema of model.json."""

from datetime import date
from typing import Any, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from emcore.base.exceptions import InputError
from emcore.base.options import ModelOptions
from emcore.base.records import StrictRecord
from emcore.base.validation import format_validation_error
from emcore.engine.covariance import STRUCTURES
from emcore.engine.parameters import MixtureParameters
from emcore.model.migration import migrate_from_format_1
from emcore.model.segment_groups import SegmentGroups
from emcore.model.warning_codes import WarningCode
from emcore.preprocessing import TableEncoder

FORMAT_VERSION = 2

Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]
LevelConflict = tuple[str, int, str, int]
"""A column and the index of one of its levels, then another such pair. See `emcore.inspection.level_conflicts`."""


class StoredComponent(StrictRecord):
    """The parameters of one component, in encoded units."""

    segment: int
    weight: float
    mean: Vector
    covariance: Matrix
    level_probabilities: Vector


class StoredRegularization(StrictRecord):
    """The regularization that the first fit derived from its table, so that a refit has the same objective."""

    data_covariance: Matrix
    prior_covariance: Matrix
    ridge: Vector


class TrainingSummary(StrictRecord):
    """The convergence of the latest fit."""

    converged: bool
    n_iter: int
    objective_history: Vector


class StoredModel(StrictRecord):
    """A complete model. Field names are the keys of model.json, so renaming one needs a migration."""

    format_version: int = FORMAT_VERSION
    options: ModelOptions
    as_of: date
    encoder: TableEncoder
    covariance_type: str
    components: tuple[StoredComponent, ...]
    noise_weight: float
    names: dict[int, str]
    regularization: StoredRegularization
    training: TrainingSummary
    stability: dict[int, float]
    reference_quantiles: dict[str, list[float] | list[str]]
    level_conflicts: tuple[LevelConflict, ...] = ()  # the levels that a counterfactual must not combine
    is_anonymized: bool = False  # whether `reference_quantiles` and `encoder` are free of individuals' exact values
    warnings: tuple[str, ...]  # from model selection, kept by a refit
    fresh_fit_warnings: tuple[str, ...] = ()  # about the fit from scratch, dropped when a later run continues it
    warning_codes: tuple[WarningCode, ...] = ()  # from the latest fit, replaced by a refit
    uses_hard_em: bool = False  # whether it is fitted with hard assignments, because soft components would coincide
    anchors: dict[int, str] = Field({})  # the segments that rules or known members name
    keywords: dict[int, dict[str, dict[str, float]]] = Field({})  # each word's score, by segment and column
    custom_names: tuple[str, ...] = ()  # the values of `names` in this run and its ancestors, which are never replaced
    groups: SegmentGroups | None = None  # only with `group_count`

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.covariance_type not in STRUCTURES:
            raise ValueError(f'Its covariance_type "{self.covariance_type}" is unknown')
        if self.build_parameters().dimension != len(self.encoder.noise_scales):
            raise ValueError("Its components and its encoder have different dimensions")
        groups = self.groups
        if groups and any(groups.by_segment.get(segment) not in groups.names for segment in self.names):
            raise ValueError("One of its segments has no group")
        return self

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        """Validate parsed JSON of any supported format version. Raise InputError if it is not a usable model."""
        version = content.get("format_version") if isinstance(content, dict) else None
        if not isinstance(version, int):
            raise InputError("This is not an emseg model: it has no format_version.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"This model has format {version}, but this version of emseg reads only up to {FORMAT_VERSION}."
                " Upgrade emseg."
            )
        if version == 1:
            content = migrate_from_format_1(content)
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise InputError(f"This model is damaged. {format_validation_error(error, 'Field')}") from None

    def build_parameters(self) -> MixtureParameters:
        """Return the components as the engine's arrays."""
        components = self.components
        dimension = len(self.regularization.ridge)
        covariances = np.array([component.covariance for component in components])
        return MixtureParameters.from_arrays(
            weights=np.array([component.weight for component in components]),
            means=np.array([component.mean for component in components]),
            covariances=covariances.reshape(len(components), dimension, dimension),
            level_probabilities=np.array([component.level_probabilities for component in components]),
            noise_weights=self.noise_weight,
        )


def build_stored_components(
    parameters: MixtureParameters, component_segments: tuple[int, ...]
) -> tuple[StoredComponent, ...]:
    """Return the components of `parameters` in their stored form."""
    return tuple(
        StoredComponent(
            segment=segment,
            weight=float(parameters.weights[index]),
            mean=parameters.means[index].tolist(),
            covariance=parameters.covariances[index].tolist(),
            level_probabilities=parameters.level_probabilities[index].tolist(),
        )
        for index, segment in enumerate(component_segments)
    )
