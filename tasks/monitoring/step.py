"""Measure what has changed since the parent run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from emcore.base.metrics import Labels, build_contingency_table, compute_adjusted_rand_index
from emcore.continuity.segment_matching import NO_SEGMENT
from emcore.model_selection import Selection
from emcore.parsing import find_column
from tasks.context import PublishedRun, RunContext
from tasks.dataset.column_statistics import ORDER_LOG_AGE_COLUMNS, compute_baseline, get_monitored_columns
from tasks.dataset.table import Table
from tasks.inference.assignment import Assignments
from tasks.monitoring.drift import build_drift_table, compute_drift_metrics, compute_feature_drift, compute_share_drift
from tasks.monitoring.migrations import add_leavers, build_migration_table, compute_migration_metrics
from tasks.storage.data_profile import Bins, DataProfile, compute_histogram
from tasks.training.segment_history import SegmentHistory
from tasks.training.segment_identity import CandidateModel

MAX_COMPARED_ROWS = 20_000


@dataclass(frozen=True)
class MonitoringResult:
    """The changes since the parent run.

    Attributes
    ----------
    profile : DataProfile
        The summary of this run's features, which the next run is compared with.
    tables : dict of str to DataFrame
        The tables to write, by file stem.
    metrics : dict of str to float
    """

    profile: DataProfile
    tables: dict[str, pd.DataFrame]
    metrics: dict[str, float]


def measure_change(
    context: RunContext,
    history: SegmentHistory,
    selection: Selection,
    selected: CandidateModel,
    assignments: Assignments,
) -> MonitoringResult:
    """Measure drift and migration since the parent run, and the agreement with the latest run (the champion)."""
    values = selected.model.encoder.parse_values(context.sample, context.table.as_of)
    tables = {"sweep": selection.table}
    metrics = {}

    is_reference_latest = context.reference is not None and context.reference.record == context.latest
    if is_reference_latest and history.sample_segments.any():
        metrics["ari_with_champion"] = _compute_ari(history.sample_segments, selected.sample_segments)
        candidate_aris = _compute_candidate_aris(context, history.sample_segments, selection)
        tables["sweep"] = selection.table.assign(ari_with_champion=candidate_aris)

    if parent := context.parent:
        previous_sizes = {summary.segment: summary.size for summary in parent.record.segments}
        elapsed_days = _get_elapsed_days_by_feature(context.table, parent, selected, values)
        feature_drift = compute_feature_drift(
            parent.profile, values, selected.sample_segments, selected.model.segments.ids, elapsed_days
        )
        tables["drift"] = build_drift_table([*feature_drift, *compute_share_drift(previous_sizes, assignments.sizes)])
        metrics |= compute_drift_metrics(tables["drift"])
        if history.segments_by_id is not None:
            transition_counts = add_leavers(assignments.transition_counts, previous_sizes)
            tables["migrations"] = build_migration_table(transition_counts, selected.matching.regrouped_pairs)
            metrics |= compute_migration_metrics(tables["migrations"])
    return MonitoringResult(_build_data_profile(context, selected, values), tables, metrics)


def _build_data_profile(context: RunContext, selected: CandidateModel, values: pd.DataFrame) -> DataProfile:
    table = context.table
    segment_ids = selected.model.segments.ids
    baselines = {
        name: compute_baseline(context.sample[find_column(name, table.columns)], kind, context.settings)
        for name, kind in get_monitored_columns(selected.model.encoder.kinds, table).items()
    }
    histograms = {
        name: compute_histogram(values[name], selected.sample_segments, segment_ids, Bins.from_values(values[name]))
        for name in values
    }
    return DataProfile(row_count=len(values), segments=segment_ids, baselines=baselines, histograms=histograms)


def _get_elapsed_days_by_feature(
    table: Table, parent: PublishedRun, selected: CandidateModel, values: pd.DataFrame
) -> dict[str, int]:
    """Return the days since the parent run, for each feature that is an age in days."""
    elapsed_days = (table.as_of - parent.record.as_of).days
    if table.is_order_log:
        return dict.fromkeys(ORDER_LOG_AGE_COLUMNS, elapsed_days)
    return {name: elapsed_days for name in values if selected.model.encoder.kinds[name] == "date"}


def _compute_candidate_aris(context: RunContext, champion_segments: Labels, selection: Selection) -> list[float]:
    """Return, per row of the sweep table, the ARI with the champion if the row is the best for its K, or else NaN."""
    subsample = slice(None, None, 1 + len(context.sample) // MAX_COMPARED_ROWS)
    segments_by_k = selection.predict_labels(context.sample.iloc[subsample], context.table.as_of)
    ari_by_candidate = {
        (k, best.component_count, best.covariance_type): _compute_ari(champion_segments[subsample], segments_by_k[k])
        for k, best in selection.best_by_k.items()
    }
    candidates = selection.table[["k", "n_components", "covariance_type"]].itertuples(index=False, name=None)
    return [ari_by_candidate.get(candidate, np.nan) for candidate in candidates]


def _compute_ari(previous_segments: Labels, segments: Labels) -> float:
    """Return the adjusted Rand index over the rows that have a previous segment."""
    known_mask = previous_segments != NO_SEGMENT
    contingency = build_contingency_table(
        previous_segments[known_mask],
        segments[known_mask],
        np.unique(previous_segments).tolist(),
        np.unique(segments).tolist(),
    )
    return compute_adjusted_rand_index(contingency)
