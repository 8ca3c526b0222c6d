"""The pairs of segments that overlap, with the feature that most favors each segment of a pair."""

import math

import numpy as np
import pandas as pd

from emcore.base.typing import IntArray
from emcore.inspection.scored_sample import ScoredSample
from emcore.inspection.shapley import compute_shapley_values, plan_coalitions
from tasks.audit.row_tables import append_columns
from tasks.audit.scan import ScanResult, get_segment_pairs

MAX_EXPLAINED_ROWS = 300
MIN_ROWS_PER_PAIR = 3
MAX_COALITIONS = 256
MAX_ATTRIBUTED_FEATURES = 24
MIN_ATTRIBUTION = 0.005
"""A difference of probabilities. A feature with a smaller attribution is not reported."""


def build_ambiguity_tables(
    scan: ScanResult, sample: ScoredSample, profile: pd.DataFrame, id_column: str
) -> dict[str, pd.DataFrame]:
    """Return the tables `ambiguous_pairs` and `ambiguous_rows`. `sample` holds the rows of `scan.sample`."""
    row_indices = _select_ambiguous_rows(scan.sample.assignments)
    assignments = scan.sample.assignments.iloc[row_indices]
    attributions = _compute_attributions(sample.take_rows(row_indices), assignments, profile)
    row_table = append_columns(
        assignments[[id_column, "segment", "runner_up", "confidence"]],
        {"pulls_to_segment": _find_top_features(attributions), "pulls_to_runner_up": _find_top_features(-attributions)},
    )
    return {"ambiguous_pairs": _build_pair_table(scan, assignments, attributions), "ambiguous_rows": row_table}


def _build_pair_table(scan: ScanResult, assignments: pd.DataFrame, attributions: pd.DataFrame) -> pd.DataFrame:
    pairs = get_segment_pairs(assignments)
    # Orient every row so that a positive attribution favors the lower id of its pair.
    oriented = attributions.mul(np.where(assignments.segment == pairs.segment, 1, -1), axis=0)
    mean_attributions = oriented.set_axis(pd.MultiIndex.from_frame(pairs)).groupby(level=[0, 1]).mean()
    mean_attributions = mean_attributions.reindex(scan.pair_counts.index)

    table = scan.pair_counts.rename("rows").reset_index()
    sizes = scan.totals["size"]
    return table.assign(
        share=table.rows / (sizes[table.segment].to_numpy() + sizes[table.other].to_numpy()),
        pulls_to_segment=_find_top_features(mean_attributions),
        pulls_to_other=_find_top_features(-mean_attributions),
    )


def _select_ambiguous_rows(assignments: pd.DataFrame) -> IntArray:
    """Return the positions of up to MAX_EXPLAINED_ROWS ambiguous rows, evenly spaced within each pair of segments."""
    ambiguous_indices = np.flatnonzero(assignments.ambiguous)
    if not len(ambiguous_indices):
        return ambiguous_indices
    pairs = get_segment_pairs(assignments.iloc[ambiguous_indices])
    indices_by_pair = sorted(pairs.groupby(["segment", "other"]).indices.values(), key=len, reverse=True)
    rows_per_pair = max(MIN_ROWS_PER_PAIR, MAX_EXPLAINED_ROWS // len(indices_by_pair))
    selected = np.concatenate([indices[:: math.ceil(len(indices) / rows_per_pair)] for indices in indices_by_pair])
    return np.sort(ambiguous_indices[selected[:MAX_EXPLAINED_ROWS]])


def _compute_attributions(sample: ScoredSample, assignments: pd.DataFrame, profile: pd.DataFrame) -> pd.DataFrame:
    """Return, per row and feature, the Shapley value for the row's segment minus that for its runner-up."""
    model = sample.model
    features = list(profile.sort_values("rank", kind="stable").feature.unique()[:MAX_ATTRIBUTED_FEATURES])
    coalitions = plan_coalitions(len(features), MAX_COALITIONS, model.options.seed)
    shapley_values = compute_shapley_values(model, sample.values, coalitions, features)
    row_indices = np.arange(len(assignments))
    segment_indices = np.searchsorted(model.segments.ids, assignments.segment.to_numpy(np.int64))
    runner_up_indices = np.searchsorted(model.segments.ids, assignments.runner_up.to_numpy(np.int64))
    differences = shapley_values[row_indices, :, segment_indices] - shapley_values[row_indices, :, runner_up_indices]
    return pd.DataFrame(differences, index=assignments.index, columns=features)


def _find_top_features(attributions: pd.DataFrame) -> pd.api.extensions.ExtensionArray:
    """Return the feature with the largest attribution in each row, or NA if none exceeds MIN_ATTRIBUTION."""
    values = attributions.fillna(0).to_numpy()
    top_features = attributions.columns[values.argmax(axis=1)]
    return pd.array(np.where(values.max(axis=1) > MIN_ATTRIBUTION, top_features, None), "string")
