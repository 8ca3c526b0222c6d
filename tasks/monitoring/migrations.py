"""Count the customers who changed segment between two runs."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from emcore.base.metrics import compute_adjusted_rand_index
from emcore.continuity.segment_matching import NO_SEGMENT

TransitionCounts = Mapping[tuple[int, int], int]
"""Customer counts by (previous segment, current segment), with `NO_SEGMENT` for a customer absent from a run."""


def add_leavers(transition_counts: TransitionCounts, previous_sizes: Mapping[int, int]) -> TransitionCounts:
    """Return `transition_counts` with the previous run's customers who are absent from the current run."""
    leaver_counts = Counter(previous_sizes)
    for (previous, _), count in transition_counts.items():
        leaver_counts[previous] -= count
    leavers = {(previous, NO_SEGMENT): count for previous, count in leaver_counts.items() if count > 0}
    return {**transition_counts, **leavers}


def build_migration_table(
    transition_counts: TransitionCounts, regrouped_pairs: Collection[tuple[int, int]] = ()
) -> pd.DataFrame:
    """Return the content of migrations.parquet. `from` is null for joiners, and `to` is null for leavers.

    `regrouped_pairs` are the transitions that a split or a merge accounts for.
    """
    rows = [
        (previous or None, current or None, count, _classify_transition(previous, current, regrouped_pairs))
        for (previous, current), count in sorted(transition_counts.items())
    ]
    return pd.DataFrame(rows, columns=["from", "to", "count", "kind"]).astype({"from": "Int64", "to": "Int64"})


def compute_migration_metrics(migrations: pd.DataFrame) -> dict[str, float]:
    """Return the joiner and leaver counts and, if the runs share customers, the shares that moved and the ARI."""
    counts = migrations.groupby("kind")["count"].sum()
    metrics = {"joiners": counts.get("joined", 0), "leavers": counts.get("left", 0)}
    shared_transitions = migrations.dropna()
    if not shared_transitions.empty:
        contingency = shared_transitions.pivot_table("count", "from", "to", "sum", fill_value=0).to_numpy(np.int64)
        metrics |= {
            "moved_share": counts.get("moved", 0) / contingency.sum(),
            "regrouped_share": counts.get("regrouped", 0) / contingency.sum(),
            "ari_with_parent": compute_adjusted_rand_index(contingency),
        }
    return {name: float(value) for name, value in metrics.items()}


def _classify_transition(previous: int, current: int, regrouped_pairs: Collection[tuple[int, int]]) -> str:
    if previous == NO_SEGMENT:
        return "joined"
    if current == NO_SEGMENT:
        return "left"
    if previous == current:
        return "stayed"
    if (previous, current) in regrouped_pairs:
        return "regrouped"
    return "moved"
