"""Measure the stability of a fitted model's segments on the rows of a later sweep."""

from dataclasses import replace

import numpy as np

from emcore.engine.covariance import STRUCTURES
from emcore.engine.solvers.batch import run_e_step
from emcore.model.fitted_model import FittedModel
from emcore.model_selection import Selection
from emcore.model_selection.candidates import Candidate
from emcore.model_selection.component_merging import merge_overlapping_components
from emcore.model_selection.stability import StabilityTest, draw_resamples
from emcore.model_selection.thresholds import DEFAULT_THRESHOLDS, EVALUATION_ROW_COUNT


def measure_segment_stability(model: FittedModel, selection: Selection) -> dict[int, float]:
    """Return each segment's mean Jaccard index with refits on resamples, or nothing if `min_stability` is 0.

    `selection` supplies the rows, and must have the encoder of `model`. An anchored segment keeps its previous value,
    if it has one, because the refits have no rules or known members with which to reproduce it.
    """
    options = model.options
    if not options.min_stability:
        return {}
    search = selection.selected.search
    m_step = search.m_step.with_structure(STRUCTURES[model.covariance_type])
    m_step = replace(m_step, hard_assignment=model.m_step.hard_assignment)
    rng = np.random.default_rng(options.seed)
    evaluation_data = search.dataset.sample_rows(EVALUATION_ROW_COUNT, rng)
    fit = run_e_step(search.dataset, m_step, model.parameters)
    # A refit can only reproduce merges of overlapping components, not those that `combine` requests.
    distance_std = DEFAULT_THRESHOLDS.group_merge_distance_std
    groups = merge_overlapping_components(evaluation_data, m_step, fit.parameters, distance_std, model.k)
    candidate = Candidate(model.covariance_type, replace(search, m_step=m_step), fit, {}, groups, distance_std)
    resamples = draw_resamples(search.dataset, rng)
    stability_by_group = (
        StabilityTest(candidate, resamples, evaluation_data, options.init).measure_stability().by_segment
    )
    component_segments = np.array(model.segments.component_segments)
    measured = {
        segment: float(stability_by_group[groups[component_segments == segment]].min())
        for segment in model.segments.ids
        if segment not in model.anchors
    }
    return dict(sorted((model.stability | measured).items()))
