"""Recognize an input that undoes a published change, and continue from the last run before that change.

Once a corrupt input is published, the correct one differs from its parent just as much. A run that is held back never
becomes a parent, so the correct input would otherwise be held back on every run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise

from emcore.base.exceptions import InputError
from tasks.context import RunContext, replace_parent
from tasks.dataset.segment_archive import iterate_lineage
from tasks.storage.run_record import Gate, RunRecord
from tasks.storage.run_store import RunStore
from tasks.validation import resemblance
from tasks.validation.change_gates import measure_changes

SYMMETRIC_GATES = {"changed_unit", "changed_levels", resemblance.GATE_NAME}
"""These fail on a change and on its reversal. The others, such as `missing_values`, let a correction pass."""

MAX_LOOKBACK_RUN_COUNT = 30
"""A change that has been published for more runs is established, and its reversal is a change of its own."""

MIN_ABRUPT_PSI = 0.1
"""The conventional population stability index below which a column has not shifted."""

MIN_ABRUPT_MOVED_SHARE = 0.1
"""Misaligned ids shift no column, but move at least this share of the customers if they fail a gate."""


def find_reverted_context(context: RunContext, failed_gates: Sequence[Gate]) -> RunContext | None:
    """Return `context` with an earlier run as its parent, if the input passes every change gate against that run."""
    if not context.parent or not failed_gates or any(gate.name not in SYMMETRIC_GATES for gate in failed_gates):
        return None
    failed_columns = {gate.column for gate in failed_gates} & set(context.parent.record.features)
    store = RunStore(context.settings.out)
    for changed_run, earlier_run in _iterate_abrupt_changes(store, context.parent.record):
        if not failed_columns <= set(earlier_run.features):
            continue
        try:
            candidate = replace_parent(context, store, earlier_run)
        except InputError:
            continue  # A damaged run cannot be a parent.
        measures = measure_changes(candidate)
        is_compared = any(measure.name == resemblance.GATE_NAME for measure in measures)
        if is_compared and not any(measure.exceeds_limit for measure in measures):
            warning = (
                f"The input undoes the change that run {changed_run.run_id} published. "
                f"This run continues from run {earlier_run.run_id}, and is compared with it."
            )
            record = candidate.pending_record
            return replace(candidate, pending_record=record.replace(warnings=(*record.warnings, warning)))
    return None


def _iterate_abrupt_changes(store: RunStore, run: RunRecord) -> Iterator[tuple[RunRecord, RunRecord]]:
    """Yield each recent run of the lineage that differs abruptly from its parent, with that parent. Newest first."""
    for child, parent in islice(pairwise(iterate_lineage(store, run)), MAX_LOOKBACK_RUN_COUNT):
        max_psi = max((value for name, value in child.metrics.items() if name.startswith("drift/")), default=0)
        moved_share = child.metrics.get("moved_share", 0)
        if child.accepted or child.events or max_psi >= MIN_ABRUPT_PSI or moved_share >= MIN_ABRUPT_MOVED_SHARE:
            yield child, parent
