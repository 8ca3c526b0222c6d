"""Run EM on all rows, from a selected candidate or from an existing model."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from emcore.base.exceptions import InputError
from emcore.base.options import ModelOptions
from emcore.engine.m_step import MixtureFit, MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.split_merge import drop_component
from emcore.inspection.level_conflicts import find_level_conflicts
from emcore.inspection.reference_quantiles import compute_reference_quantiles
from emcore.inspection.segment_names import suggest_names
from emcore.model.constraints import build_component_constraints
from emcore.model.fitted_model import FittedModel
from emcore.model.schema import StoredModel, StoredRegularization, TrainingSummary, build_stored_components
from emcore.model.segment_map import SegmentMap, resolve_segment_names
from emcore.model_selection import Selection
from emcore.model_selection.selection import rank_by_size
from emcore.model_selection.table_sweep import get_min_component_rows
from emcore.preprocessing.supervision import Supervision
from emcore.training.anchor_assignment import EmptyAnchor, assign_anchor_components
from emcore.training.data import FrameSource, TrainingData

MONOTONICITY_TOLERANCE = 1e-12


def fit_selected_candidate(
    selection: Selection, batches: FrameSource, options: ModelOptions, as_of: date, previous_model: FittedModel | None
) -> FittedModel | EmptyAnchor:
    """Fit the selected candidate to all rows, number its segments by size, and name them."""
    assignment = assign_anchor_components(selection, options.k, as_of, previous_model)
    if isinstance(assignment, EmptyAnchor):
        return assignment
    encoder = selection.encoder
    candidate = selection.selected
    m_step = candidate.m_step
    segments = SegmentMap.with_default_names((assignment.component_segments + 1).tolist())
    component_anchors = zip(segments.component_segments, assignment.component_names, strict=True)
    anchors = {segment: name for segment, name in component_anchors if name}
    start = assignment.parameters
    if anchors:
        constraints = build_component_constraints(encoder, segments, anchors, start)
        (start,) = m_step.with_constraints(constraints).project_to_family([start])

    data = TrainingData(encoder, batches, as_of)
    fit, segments = _run_em_with_pruning(data, m_step, start, segments, anchors, options)
    if not anchors and np.isclose(data.total_weight, m_step.total_weight):
        fit = _prepend_sweep_history(candidate.fit, fit)
    fresh_fit_warnings: tuple[str, ...] = ()
    if assignment.k != candidate.segment_count:
        fresh_fit_warnings = (
            f"The rules and known members changed the number of segments from {candidate.segment_count}"
            f" to {assignment.k}.",
        )
    stored = StoredModel(
        options=options,
        as_of=as_of,
        encoder=encoder,
        covariance_type=candidate.covariance_type,
        regularization=StoredRegularization(
            data_covariance=m_step.regularization.data_covariance.tolist(),
            prior_covariance=m_step.regularization.prior_covariance.tolist(),
            ridge=m_step.regularization.ridge.tolist(),
        ),
        stability=dict(enumerate(selection.stability.by_segment.tolist(), 1)) if selection.stability else {},
        uses_hard_em=m_step.hard_assignment,
        reference_quantiles=compute_reference_quantiles(selection.parsed_sample),
        level_conflicts=find_level_conflicts(encoder, selection.parsed_sample),
        is_anonymized=True,
        warnings=selection.warnings,
        fresh_fit_warnings=fresh_fit_warnings,
        **_build_fit_fields(fit, segments, anchors),
    )
    model = FittedModel(stored)

    sizes = data.count_segment_rows(model)
    for segment, size in zip(segments.ids, sizes, strict=True):
        if size == 0 and anchors.get(segment) in options.rules:
            return EmptyAnchor(anchors[segment])
    new_ids = dict(zip(segments.ids, rank_by_size(sizes).tolist(), strict=True))
    return _name_segments(model.with_segments(segments.renumber_segments(new_ids)), selection)


def continue_fit(model: FittedModel, batches: FrameSource) -> FittedModel:
    """Run EM from the parameters of `model`. The segments keep their ids."""
    data = TrainingData(model.encoder, batches, model.as_of)
    fit, segments = _run_em_with_pruning(
        data, model.m_step, model.parameters, model.segments, model.anchors, model.options
    )
    stability = {segment: value for segment, value in model.stability.items() if segment in segments.ids}
    groups = model.groups and model.groups.renumber_segments({segment: segment for segment in segments.ids})
    return model.replace(stability=stability, groups=groups, **_build_fit_fields(fit, segments, model.anchors))


def _name_segments(model: FittedModel, selection: Selection) -> FittedModel:
    generated_names = suggest_names(model, selection.parsed_sample)
    names = resolve_segment_names(generated_names, inherited={}, configured=model.anchors)
    return model.with_segments(model.segments.rename_segments(names))


def _run_em_with_pruning(
    data: TrainingData,
    m_step: MixtureMStep,
    start: MixtureParameters,
    segments: SegmentMap,
    anchors: Mapping[int, str],
    options: ModelOptions,
) -> tuple[MixtureFit, SegmentMap]:
    """Run EM, and drop components with too few rows one at a time, unless `options` requires their segment."""
    min_k, _ = options.k
    while True:
        can_drop_component = len(segments.ids) > min_k or start.component_count > len(segments.ids)
        constrained = m_step.with_constraints(build_component_constraints(data.encoder, segments, anchors, start))
        # Reinitializing an empty component would give its segment id to other customers.
        constrained = replace(constrained, reinitializes_empty=not (can_drop_component or anchors))
        fit = data.fit_mixture(constrained, start, options)
        if not np.isfinite(fit.objective):
            raise InputError('A segment\'s covariance became singular. Set `reg_covar` to "auto".')
        required_mask = _find_required_components(segments, anchors, data.encoder.supervision)
        weights = np.where(required_mask, np.inf, fit.moments.weights)
        smallest_index = int(weights.argmin())
        remaining_segments = segments.drop_component(smallest_index)
        has_enough_rows = weights[smallest_index] * data.total_weight >= get_min_component_rows(m_step.family)
        if has_enough_rows or len(remaining_segments.ids) < min_k:
            return fit, segments
        start = drop_component(fit.parameters, smallest_index)
        segments = remaining_segments


def _prepend_sweep_history(sweep_fit: MixtureFit, final_fit: MixtureFit) -> MixtureFit:
    """Count the sweep's iterations too, if `final_fit` continued from `sweep_fit` on the same rows."""
    curve = sweep_fit.objective_curve[:-1] + final_fit.objective_curve
    if sweep_fit.component_count != final_fit.component_count or (np.diff(curve) < -MONOTONICITY_TOLERANCE).any():
        return final_fit
    iteration_count = final_fit.iteration_count + len(sweep_fit.objective_curve) - 1
    return replace(final_fit, objective_curve=curve, iteration_count=iteration_count)


def _find_required_components(segments: SegmentMap, anchors: Mapping[int, str], supervision: Supervision) -> list[bool]:
    """Return whether each component is the only one of an anchor, or the only one that accepts any row."""
    component_segments = segments.component_segments
    unrestricted_mask = [anchors.get(segment) not in supervision.restricted_names for segment in component_segments]
    return [
        (anchors.get(segment) in supervision.anchor_names and component_segments.count(segment) == 1)
        or (is_unrestricted and sum(unrestricted_mask) == 1)
        for segment, is_unrestricted in zip(component_segments, unrestricted_mask, strict=True)
    ]


def _build_fit_fields(fit: MixtureFit, segments: SegmentMap, anchors: Mapping[int, str]) -> dict[str, Any]:
    """Return the fields of `StoredModel` that every fit replaces."""
    return {
        "components": build_stored_components(fit.parameters, segments.component_segments),
        "noise_weight": float(fit.parameters.noise_weights[0]),
        "names": dict(segments.names),
        "anchors": {segment: name for segment, name in anchors.items() if segment in segments.ids},
        "training": TrainingSummary(
            converged=fit.converged, n_iter=fit.iteration_count, objective_history=fit.objective_curve
        ),
        "warning_codes": () if fit.converged else ("not_converged",),
    }
