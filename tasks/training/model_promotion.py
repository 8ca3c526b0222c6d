"""Choose between the incumbent (the parent's model, refitted) and the challenger (a model fitted from scratch)."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from emcore.base.exceptions import InputError
from emcore.base.options import ModelOptions
from emcore.continuity.model_comparison import SelectionBaseline, compare_models
from emcore.model.fitted_model import FittedModel, load_model
from emcore.model_selection import Selection
from emcore.training.fit import refit_model
from emcore.training.stability import measure_segment_stability
from tasks.context import RunContext
from tasks.dataset.segment_archive import iterate_lineage
from tasks.dataset.training_data import create_training_data
from tasks.storage.file_names import MODEL_FILE, SELECTION_SAMPLE_FILE
from tasks.storage.run_record import Origin, Proposal, RunRecord
from tasks.storage.run_store import RunStore
from tasks.training.segment_history import SegmentHistory
from tasks.training.segment_identity import CandidateModel, build_candidate, match_to_reference

NEW_GAIN_METRIC = "challenger_new_gain"

MIN_RETAINED_SHARE_RATIO = 0.1
"""A segment has collapsed if its share is less than this fraction of its share in the parent run."""


@dataclass(frozen=True)
class ModelDecision:
    """The model that a run publishes.

    Attributes
    ----------
    selected : CandidateModel
    origin : {"fresh", "incumbent", "challenger"}
        "fresh" if there was no incumbent, and otherwise the model that was selected.
    reason : str
        The explanation that the user reads.
    metrics : dict of str to float
        The results of the comparison.
    proposal : Proposal or None
        A challenger that would have been selected, but failed a gate.
    """

    selected: CandidateModel
    origin: Origin
    reason: str
    metrics: dict[str, float] = field(default_factory=dict)
    proposal: Proposal | None = None


def choose_model(
    context: RunContext,
    history: SegmentHistory,
    incumbent: FittedModel | None,
    challenger: FittedModel,
    selection: Selection,
    store: RunStore,
) -> ModelDecision:
    """Keep the incumbent, unless it is outperformed or invalid and the challenger passes the model gates."""
    if not context.parent or not incumbent:
        return ModelDecision(_build_challenger_candidate(context, history, challenger), "fresh", selection.reason)

    table = context.table
    settings = context.settings
    training_data = create_training_data(table, context.sample, settings)
    baseline = _load_baseline(store, context.parent.record)
    refitted = refit_model(incumbent.replace(options=ModelOptions.from_settings(settings)), training_data, table.as_of)
    refitted = refitted.replace(stability=measure_segment_stability(refitted, selection), fresh_fit_warnings=())
    incumbent_candidate, has_collapsed = _build_incumbent_candidate(context, history, refitted, context.parent.record)

    comparison = compare_models(
        incumbent_candidate.model, challenger, context.sample, baseline, table.as_of, settings.margin
    )
    metrics = {
        "challenger_gain": comparison.gain,
        NEW_GAIN_METRIC: comparison.new_gain,
        "challenger_k": float(challenger.k),
    }
    retention_message = f"The previous run's segments are kept and updated: K = {incumbent_candidate.model.k}."
    if comparison.challenger_wins:
        replacement_reason = comparison.reason
    elif has_collapsed:
        replacement_reason = "A segment of the previous run has lost its customers."
    elif not _have_same_thresholded_segments(incumbent, refitted, challenger):
        replacement_reason = "A rule that bounds a mean now needs a membership threshold, or no longer needs one."
    elif set(challenger.encoder.supervision.anchor_names) - set(refitted.encoder.supervision.anchor_names):
        replacement_reason = "The retired segment of a rule has members again."
    elif incumbent_candidate.failed_gates:
        replacement_reason = "The previous run's model fails a gate."
    else:
        return ModelDecision(incumbent_candidate, "incumbent", f"{retention_message} {comparison.reason}", metrics)

    if table.row_count > len(context.sample):
        challenger = refit_model(challenger, training_data, table.as_of)
    challenger_candidate = _build_challenger_candidate(context, history, challenger)
    if not challenger_candidate.failed_gates:
        return ModelDecision(challenger_candidate, "challenger", f"{replacement_reason} {selection.reason}", metrics)

    proposal = None
    if not incumbent_candidate.failed_gates:
        proposal = Proposal(
            k=challenger_candidate.model.k, gain=comparison.gain, gates=challenger_candidate.failed_gates
        )
    reason = f"{retention_message} {replacement_reason} The model fitted from scratch fails a gate."
    return ModelDecision(incumbent_candidate, "incumbent", reason, metrics, proposal)


def _build_challenger_candidate(context: RunContext, history: SegmentHistory, model: FittedModel) -> CandidateModel:
    local_segments = model.predict(context.sample, context.table.as_of)
    matching = match_to_reference(context, model, local_segments, history.sample_segments, history.archive)
    return build_candidate(context, history, model, local_segments, matching)


def _build_incumbent_candidate(
    context: RunContext, history: SegmentHistory, model: FittedModel, parent: RunRecord
) -> tuple[CandidateModel, bool]:
    """Return the candidate for the refitted incumbent, and whether one of its segments has lost its customers."""
    segments = model.predict(context.sample, context.table.as_of)
    matching = match_to_reference(context, model, segments, history.sample_segments, history.archive)
    if not matching.keeps_ids and history.segments_by_model is not None:
        # Individual customers may have moved while each segment still describes the same kind of customer.
        matching_by_model = match_to_reference(context, model, segments, history.segments_by_model, history.archive)
        if matching_by_model.keeps_ids:
            matching = matching_by_model

    has_collapsed = not matching.keeps_ids or any(
        np.mean(segments == previous.segment) < MIN_RETAINED_SHARE_RATIO * previous.share
        for previous in parent.segments
        if previous.segment in model.segments.ids
    )
    return build_candidate(context, history, model, segments, matching), has_collapsed


def _have_same_thresholded_segments(*models: FittedModel) -> bool:
    """Return whether the same segments have a membership threshold in every model.

    Only a fit from scratch can remove a threshold, or create a segment for the customers that a threshold excludes.
    """
    return len({frozenset(model.encoder.supervision.thresholds) for model in models}) == 1


def _load_baseline(store: RunStore, parent: RunRecord) -> SelectionBaseline:
    """Load the run that selected the parent's model or, if it is unreadable, the first readable one after it."""
    lineage = []
    for record in iterate_lineage(store, parent):
        lineage.append(record)
        if record.origin != "incumbent":
            break
    for record in reversed(lineage[1:]):
        with suppress(InputError, OSError, pa.ArrowException):
            return _load_run_as_baseline(store, record)
    return _load_run_as_baseline(store, parent)


def _load_run_as_baseline(store: RunStore, record: RunRecord) -> SelectionBaseline:
    directory = store.get_run_directory(record.run_id)
    prior_new_gain = record.metrics.get(NEW_GAIN_METRIC, 0.0) if record.origin == "incumbent" else 0.0
    return SelectionBaseline(
        load_model(directory / MODEL_FILE), pd.read_feather(directory / SELECTION_SAMPLE_FILE), prior_new_gain
    )
