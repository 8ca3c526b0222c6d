"""Audits of the settings `outcome`, `rules`, `known` and `text`."""

from collections.abc import Mapping
from datetime import date

import pandas as pd

from emcore.inspection.coefficients import build_coefficient_table
from emcore.inspection.keywords import build_keyword_table, compute_candidate_keywords
from emcore.model.fitted_model import FittedModel
from emcore.model.values import adapt_to_values
from emcore.model_selection import Selection
from emcore.training.fit import MAX_SAMPLE_ROWS
from emcore.training.rule_evaluation import evaluate_rules
from tasks.dataset.table import Table


def build_knowledge_tables(model: FittedModel, table: Table, selection: Selection | None) -> dict[str, pd.DataFrame]:
    """Return the audit tables, by name, of those settings that `model` was fitted with."""
    options = model.options
    if not (options.outcome or options.rules or options.known or options.text):
        return {}
    sample = table.sample_rows(MAX_SAMPLE_ROWS, options.seed)
    tables = {}
    if options.outcome:
        tables["coefficients"] = build_coefficient_table(model, sample, table.as_of)
    if options.rules:
        tables["business_rules"] = evaluate_rules(model, sample, table.as_of)
    if options.known:
        tables["known_members"] = _build_known_member_table(model, sample, table.as_of)
    if options.text:
        tables["keywords"] = build_keyword_table(model)
    if options.text and selection:
        tables["candidate_keywords"] = compute_candidate_keywords(model, selection, sample, table.as_of)
    return tables


def extract_knowledge_metrics(tables: Mapping[str, pd.DataFrame]) -> dict[str, float]:
    """Return the per-segment metrics of the tables from `build_knowledge_tables`."""
    metrics: dict[str, float] = {}
    for table_name, column, metric_name in (
        ("business_rules", "cost", "rule_cost"),
        ("known_members", "agreement", "known_agreement"),
        ("coefficients", "residual_sd", "residual_sd"),
    ):
        if table_name in tables:
            for segment_id, value in tables[table_name].groupby("segment")[column].first().items():
                metrics[f"{metric_name}/segment_{segment_id}"] = float(value)
    return metrics


def _build_known_member_table(model: FittedModel, sample: pd.DataFrame, as_of: date) -> pd.DataFrame:
    """Return each segment's share of labeled members, and the share of those assigned to it without their label."""
    encoder = model.encoder
    known_mask = pd.Series(encoder.supervision.get_known_indices(sample, encoder.parse_options) >= 0)
    segment_ids = model.predict(sample, as_of)
    segment_ids_without_labels = adapt_to_values(model).predict(encoder.parse_values(sample, as_of))
    agreement = pd.Series(segment_ids == segment_ids_without_labels).where(known_mask).astype(float)
    table = pd.DataFrame(
        {"known_share": known_mask.groupby(segment_ids).mean(), "agreement": agreement.groupby(segment_ids).mean()}
    )
    table = table.rename_axis("segment").reset_index().dropna()
    return table[table.segment.isin(model.anchors)]
