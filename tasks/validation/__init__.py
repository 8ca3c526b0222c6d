"""Decide whether the input may be fitted."""

from dataclasses import replace

from tasks.context import RunContext
from tasks.infrastructure.garbage_collection import pause_garbage_collection
from tasks.settings import Settings
from tasks.storage.run_record import Gate
from tasks.topics.scoring import check_parent_products
from tasks.validation.change_gates import measure_changes
from tasks.validation.freshness import check_future_orders, check_staleness
from tasks.validation.reversal import find_reverted_context


def has_row_checks(settings: Settings, id_column: str | None) -> bool:
    """Return whether `check_rows` has anything to check."""
    return bool(id_column or settings.log1p or settings.suite)


def validate_input(context: RunContext) -> RunContext:
    """Return `context` with the failed gates, the accepted changes and any warnings in its pending record.

    If the input undoes a published change, the parent of the result is the last run before that change.
    """
    settings = context.settings
    gates: list[Gate] = []
    warnings: list[str] = []
    if has_row_checks(settings, context.table.id_column):
        with pause_garbage_collection():
            from tasks.validation.row_checks import check_rows  # Great Expectations takes seconds to import

        gates, warnings = check_rows(settings, context.table)
    gates += check_staleness(context.settings, context.table, context.pending_record.input.since)
    gates += check_future_orders(context.settings, context.table)

    change_gates = [measure.to_gate() for measure in measure_changes(context) if measure.exceeds_limit]
    change_gates += check_parent_products(context)
    if reverted_context := find_reverted_context(context, change_gates):
        context = reverted_context
        change_gates = []

    record = context.pending_record.replace(warnings=(*context.pending_record.warnings, *warnings))
    if settings.accept_change:
        record = record.replace(accepted=tuple(change_gates))
    else:
        gates += change_gates
    return replace(context, pending_record=record.with_failed_gates(gates))
