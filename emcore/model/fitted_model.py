"""The immutable fitted model, which scores rows."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from emcore.base.exceptions import InputError
from emcore.base.options import ModelOptions
from emcore.base.typing import BoolArray, FloatArray, IntArray
from emcore.engine.dataset import Dataset
from emcore.engine.e_step import EStepParameters
from emcore.engine.m_step import MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.regularization import Regularization, is_ridge_penalized
from emcore.model.assignment_schema import EXPECTED_OUTCOME_COLUMN, get_probability_columns
from emcore.model.constraints import build_component_constraints
from emcore.model.imputation import compute_expected_outcome, impute_frame
from emcore.model.schema import StoredModel
from emcore.model.segment_groups import SegmentGroups
from emcore.model.segment_map import SegmentMap
from emcore.model.warning_codes import WARNING_MESSAGES
from emcore.preprocessing import TableEncoder
from emcore.preprocessing.encoder import get_prior_strength, to_frame

MIN_OUTLIER_PRIOR = 1e-3
"""A row is an outlier if the noise component, with at least this weight, has a higher density than the segments."""


class SegmentScores(NamedTuple):
    """The result of scoring rows."""

    memberships: FloatArray  # (n_rows, k)
    log_densities: FloatArray  # (n_rows,)
    outlier_mask: BoolArray  # (n_rows,)


@dataclass(frozen=True, eq=False)
class FittedModel:
    """An immutable fitted mixture with its encoder and segment ids.

    The scoring methods take a raw table, `frame`, and the date at which its dates are converted to ages, `as_of`,
    by default that of the fit. `Segmenter` documents their parameters and results in full.

    Attributes
    ----------
    stored : StoredModel
        The contents of model.json, from which everything else is derived.
    """

    stored: StoredModel

    def assign(self, frame: pd.DataFrame, as_of: date | None = None) -> pd.DataFrame:
        """Return each row's segment and memberships, with the columns of `build_assignment_dtypes`."""
        frame = to_frame(frame)
        memberships, log_densities, outlier_mask = self._score_frame(frame, as_of)
        segment_ids = np.array(self.segments.ids)
        row_indices = np.arange(len(memberships))
        best_indices = memberships.argmax(axis=1)
        confidences = memberships[row_indices, best_indices]
        other_memberships = memberships.copy()
        other_memberships[row_indices, best_indices] = -np.inf
        if self.encoder.supervision.including_names:
            # An included row has no probability elsewhere, so its other segments are ranked without the rule.
            tied_mask = other_memberships.max(axis=1) == 0
            other_memberships[tied_mask] += self._without_includes.predict_proba(frame, as_of)[tied_mask]
        runner_up_ids = segment_ids[other_memberships.argmax(axis=1)]
        columns = {
            **{name: column.take(best_indices) for name, column in self.build_label_columns().items()},
            "confidence": confidences,
            "runner_up": pd.arrays.IntegerArray(runner_up_ids, mask=np.full(len(memberships), self.k == 1)),
            "ambiguous": confidences < self.options.ambiguity,
            "outlier": outlier_mask,
            "log_density": log_densities,
            **dict(zip(get_probability_columns(self.segments.ids), memberships.T, strict=True)),
        }
        if self.encoder.outcome:
            columns[EXPECTED_OUTCOME_COLUMN] = self.predict_outcome(frame, as_of)
        return pd.DataFrame(columns, index=frame.index, copy=False)

    def predict(self, frame: pd.DataFrame, as_of: date | None = None) -> IntArray:
        """Return the id of each row's most probable segment, (n_rows,)."""
        labels: IntArray = np.array(self.segments.ids)[self.predict_proba(frame, as_of).argmax(axis=1)]
        return labels

    def predict_proba(self, frame: pd.DataFrame, as_of: date | None = None) -> FloatArray:
        """Return the membership probabilities, (n_rows, k), in the order of `segments.ids`, without the noise."""
        return self._score_frame(frame, as_of).memberships

    def predict_outcome(self, frame: pd.DataFrame, as_of: date | None = None) -> FloatArray:
        """Return the membership-weighted prediction of the regressions, (n_rows,). A row's own outcome is ignored."""
        return compute_expected_outcome(self.encoder, self._e_step, to_frame(frame), as_of or self.as_of)

    def score_samples(self, frame: pd.DataFrame, as_of: date | None = None) -> FloatArray:
        """Return the log density of each encoded row, (n_rows,), including the noise component."""
        return self._score_frame(frame, as_of).log_densities

    def score_rows(self, dataset: Dataset) -> SegmentScores:
        """Score rows that are already encoded."""
        log_densities, resp, _ = dataset.score_rows(self._e_step)
        noise_log_densities = dataset.restore_input_order(dataset.noise_log_density)
        noise_weight = self.stored.noise_weight
        outlier_mask = noise_log_densities + np.log(max(noise_weight, MIN_OUTLIER_PRIOR)) > log_densities
        if noise_weight:
            log_densities = np.logaddexp(log_densities, noise_log_densities + np.log(noise_weight))
        return SegmentScores(self.segments.sum_by_segment(resp), log_densities, outlier_mask)

    def impute(self, frame: pd.DataFrame, as_of: date | None = None) -> pd.DataFrame:
        """Return a copy of `frame` in which the fitted columns' missing values are conditional expectations."""
        return impute_frame(self.encoder, self._e_step, to_frame(frame), as_of or self.as_of)

    def compute_weights(self, frame: pd.DataFrame) -> FloatArray:
        """Return the row weights, (n_rows,), from the `weight` column, or ones if there is none."""
        return self.encoder.supervision.compute_weights(frame, self.encoder.parse_options)

    def with_segments(self, segments: SegmentMap) -> Self:
        """Return a copy with the ids and names of `segments`.

        A merged segment has the lowest stability of its parts, and no keywords. Merging an anchor raises InputError.
        """
        id_pairs = list(zip(self.segments.component_segments, map(int, segments.component_segments), strict=True))
        new_ids = dict(id_pairs)
        part_counts = Counter(new_ids.values())
        unmerged_ids = {old_id: new_id for old_id, new_id in new_ids.items() if part_counts[new_id] == 1}
        merged_anchors = [name for segment, name in self.anchors.items() if segment not in unmerged_ids]
        if merged_anchors:
            raise InputError(f'"{merged_anchors[0]}" has rules or known members, so it cannot be combined.')

        components = []
        stability: dict[int, float] = {}
        for component, (old_id, new_id) in zip(self.stored.components, id_pairs, strict=True):
            components.append(component.replace(segment=new_id))
            if old_id in self.stability:
                stability[new_id] = min(stability.get(new_id, 1.0), self.stability[old_id])
        keywords = self.stored.keywords
        return self.replace(
            components=tuple(components),
            names=dict(segments.names),
            stability=stability,
            anchors={new_ids[old_id]: name for old_id, name in self.anchors.items()},
            keywords={new_ids[old_id]: words for old_id, words in keywords.items() if old_id in unmerged_ids},
            groups=self.groups and self.groups.renumber_segments(new_ids),
        )

    def combine_segments(self, *segments: int) -> Self:
        """Return a copy in which `segments` are one segment, with the lowest id. The components do not change."""
        self.segments.require_segments(segments)
        combined_id = min(segments)
        name = " + ".join(self.segments.names[segment] for segment in sorted(set(segments)))
        merged = self.segments.renumber_segments(dict.fromkeys(segments, combined_id))
        return self.with_segments(merged.rename_segments({combined_id: name}))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with new values for fields of `StoredModel`. Raise TypeError for any other name."""
        return type(self)(self.stored.replace(**changes))

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of model.json."""
        return self.stored.model_dump(mode="json")

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        """Return the model for the parsed contents of a model.json."""
        return cls(StoredModel.from_dict(content))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to `path` as JSON."""
        Path(path).write_text(json.dumps(self.to_dict(), ensure_ascii=False), encoding="utf-8")

    def build_label_columns(self) -> dict[str, Any]:
        """Return each segment's id and name, and those of its group, as arrays of shape (k,) by column name."""
        segment_ids = self.segments.ids
        return {
            "segment": np.array(segment_ids),
            "segment_name": pd.array([self.segments.names[segment] for segment in segment_ids], dtype="str"),
            **(self.groups.build_columns(segment_ids) if self.groups else {}),
        }

    def summarize_segments(self) -> pd.DataFrame:
        """Return the label columns, share and stability of each segment."""
        stability = [self.stability.get(segment, np.nan) for segment in self.segments.ids]
        return pd.DataFrame({**self.build_label_columns(), "share": self.shares, "stability": stability})

    @property
    def options(self) -> ModelOptions:
        """The settings of the fit."""
        return self.stored.options

    @cached_property
    def segments(self) -> SegmentMap:
        """The segment of each component, and the segment names."""
        return SegmentMap(tuple(component.segment for component in self.stored.components), self.stored.names)

    @property
    def groups(self) -> SegmentGroups | None:
        """The group of each segment, if `group_count` is set."""
        return self.stored.groups

    @cached_property
    def parameters(self) -> MixtureParameters:
        """The mixture's parameters, in encoded units."""
        return self.stored.build_parameters()

    @cached_property
    def m_step(self) -> MixtureMStep:
        """The M-step with the regularization and constraints of the fit, and a total weight of 1."""
        stored = self.stored
        covariance_shape = (self.parameters.dimension, self.parameters.dimension)
        regularization = Regularization(
            data_covariance=np.reshape(stored.regularization.data_covariance, covariance_shape),
            prior_covariance=np.reshape(stored.regularization.prior_covariance, covariance_shape),
            ridge=np.array(stored.regularization.ridge),
            penalize_ridge=is_ridge_penalized(self.options.reg_covar),
            prior_strength=get_prior_strength(self.options),
        )
        family = self.encoder.build_family(self.covariance_type, self.options)
        m_step = MixtureMStep(family, regularization, total_weight=1.0, hard_assignment=stored.uses_hard_em)
        constraints = build_component_constraints(self.encoder, self.segments, self.anchors, self.parameters)
        return m_step.with_constraints(constraints)

    @property
    def encoder(self) -> TableEncoder:
        """The conversion from a raw table to the engine's input."""
        return self.stored.encoder

    @property
    def as_of(self) -> date:
        """The reference date of the latest fit."""
        return self.stored.as_of

    @property
    def k(self) -> int:
        """The number of segments."""
        return len(self.stored.names)

    @property
    def n_components(self) -> int:
        """The number of mixture components, without the noise component."""
        return len(self.stored.components)

    @property
    def covariance_type(self) -> str:
        """The name of the covariance structure."""
        return self.stored.covariance_type

    @property
    def shares(self) -> FloatArray:
        """The prior probability of each segment, (k,)."""
        return self.segments.sum_by_segment(self.parameters.weights / self.parameters.weights.sum())

    @property
    def converged(self) -> bool:
        """Whether the latest fit converged."""
        return self.stored.training.converged

    @property
    def n_iter(self) -> int:
        """The number of EM iterations of the latest fit."""
        return self.stored.training.n_iter

    @property
    def objective_history(self) -> tuple[float, ...]:
        """The objective per row at each iteration of the latest fit."""
        return self.stored.training.objective_history

    @property
    def stability(self) -> dict[int, float]:
        """Each segment's mean Jaccard index with refits on resamples, where it was measured."""
        return self.stored.stability

    @property
    def anchors(self) -> dict[int, str]:
        """The segments that rules or known members name, by id."""
        return self.stored.anchors

    @property
    def reference_quantiles(self) -> dict[str, list[Any]]:
        """The rounded percentiles, or the frequent levels, of each fitted column."""
        return self.stored.reference_quantiles

    @property
    def warnings(self) -> tuple[str, ...]:
        """The messages from model selection, followed by those from the latest fit and from the grouping."""
        fit_warnings = [WARNING_MESSAGES[code] for code in self.stored.warning_codes]
        group_warnings = self.groups.list_warnings(self.options.group_count) if self.groups else []
        return (*self.stored.warnings, *self.stored.fresh_fit_warnings, *fit_warnings, *group_warnings)

    @cached_property
    def _e_step(self) -> EStepParameters:
        return replace(self.m_step, hard_assignment=False).build_e_step_parameters(self.parameters.drop_noise())

    @cached_property
    def _without_includes(self) -> Self:
        rules = self.encoder.supervision.rules
        relaxed_rules = {name: rule.model_copy(update={"includes": {}}) for name, rule in rules.items()}
        return self.replace(encoder=self.encoder.with_supervision(rules=relaxed_rules))

    def _score_frame(self, frame: pd.DataFrame, as_of: date | None) -> SegmentScores:
        block_scores = map(self.score_rows, self.encoder.encode_blocks(to_frame(frame), as_of or self.as_of))
        return SegmentScores(*map(np.concatenate, zip(*block_scores, strict=True)))


def load_model(path: str | PathLike[str]) -> FittedModel:
    """Load the model that `FittedModel.save` or a run wrote. Raise InputError if the file is unusable."""
    try:
        return FittedModel.from_dict(json.loads(Path(path).read_bytes()))
    except InputError as error:
        raise InputError(f"Cannot load {path}. ", *error.args) from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load {path}. {error}") from None
