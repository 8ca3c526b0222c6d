"""Compare two stored runs, for `emseg compare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tasks.dataset.column_resolution import ROW_NUMBER_COLUMN
from tasks.dataset.id_queries import count_segment_pairs
from tasks.monitoring.migrations import build_migration_table, compute_migration_metrics
from tasks.storage.file_names import ASSIGNMENTS_FILE
from tasks.storage.run_files import check_run_files
from tasks.storage.run_record import RunRecord
from tasks.storage.run_store import RunStore

ValuePairs = dict[str, tuple[Any, Any]]


@dataclass(frozen=True)
class RunComparison:
    """The differences between two runs.

    Attributes
    ----------
    settings : dict
        The two values of each setting that differs.
    metrics : dict
        The two values of each run-level metric.
    migrations : DataFrame or None
        The customer count for each pair of segments, or None if the customers of the runs cannot be matched.
    ari : float or None
        The adjusted Rand index on the shared customers.
    """

    settings: ValuePairs
    metrics: ValuePairs
    migrations: pd.DataFrame | None
    ari: float | None


def compare_runs(store: RunStore, first: RunRecord, second: RunRecord) -> RunComparison:
    """Compare the settings, metrics and assignments of two runs in `store`."""
    setting_pairs = _pair_values(first.settings, second.settings)
    settings = {name: (old, new) for name, (old, new) in setting_pairs.items() if old != new}
    metrics = _pair_values(_collect_metrics(first), _collect_metrics(second))
    if not _can_match_customers(first, second):
        return RunComparison(settings, metrics, migrations=None, ari=None)
    for run in (first, second):
        check_run_files(store, run, [ASSIGNMENTS_FILE])
    pair_counts = count_segment_pairs(
        store.get_run_directory(first.run_id) / ASSIGNMENTS_FILE,
        first.id_column or ROW_NUMBER_COLUMN,
        store.get_run_directory(second.run_id) / ASSIGNMENTS_FILE,
        second.id_column or ROW_NUMBER_COLUMN,
    )
    migrations = build_migration_table({(old, new): count for old, new, count in pair_counts})
    return RunComparison(settings, metrics, migrations, compute_migration_metrics(migrations).get("ari_with_parent"))


def _can_match_customers(first: RunRecord, second: RunRecord) -> bool:
    """Return whether both runs have assignments, with ids or with the row numbers of the same input."""
    if not (first.k and second.k):
        return False
    if first.id_column or second.id_column:
        return bool(first.id_column and second.id_column)
    return first.input.fingerprint == second.input.fingerprint


def _collect_metrics(run: RunRecord) -> dict[str, Any]:
    """Return the run-level metrics. A name with a slash is per segment or per column."""
    metrics = {name: value for name, value in run.metrics.items() if "/" not in name}
    return run.model_dump(include={"status", "as_of", "rows", "k", "n_components", "covariance_type"}) | metrics


def _pair_values(first: Mapping[str, Any], second: Mapping[str, Any]) -> ValuePairs:
    return {name: (first.get(name), second.get(name)) for name in {**first, **second}}
