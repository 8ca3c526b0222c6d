"""The gates for an order log that lists its orders, or their totals, more than once."""

from collections.abc import Iterator

from tasks.dataset.column_statistics import compute_relative_share_increase
from tasks.dataset.table import Table
from tasks.infrastructure.redaction import redact_nested
from tasks.outcome import HeldBack
from tasks.settings import Settings
from tasks.storage.run_record import RunRecord
from tasks.validation.measure import Measure

MAX_NEW_DUPLICATE_SHARE = 0.25
"""The share of the unique order lines that may turn into duplicates."""

MIN_DUPLICATE_SHARE_INCREASE = 0.1

DEFAULT_DUPLICATE_SHARE = 0.8
"""The share of an order log's lines that may be legitimate duplicates if there is no parent to compare with."""


def check_repeated_orders(settings: Settings, table: Table, run: RunRecord) -> None:
    """Raise HeldBack if `table`, which the model of `run` is to score, fails one of these gates."""
    measures = measure_repeated_orders(settings.inherit_input_settings(run.settings), table, run)
    gates = tuple(measure.to_gate() for measure in measures if measure.exceeds_limit)
    if gates and not settings.accept_change:
        raise HeldBack(gates)


def measure_repeated_orders(settings: Settings, table: Table, parent: RunRecord | None) -> Iterator[Measure]:
    """Detect an order log, or one day of it, that was loaded twice. The former needs no parent."""
    input_name = redact_nested(table.name)
    current = table.order_log.statistics if table.order_log else None
    if not current or settings.trial:
        return
    previous = parent.input.log_statistics if parent else None
    if current.has_repeated_totals and not (previous and previous.has_repeated_totals):
        order_flag = "" if settings.order else " and --order"
        message = (
            f'In {input_name}, the lines of an order nearly always have the same "{settings.amount}". '
            f"Was it loaded twice? If that is the order total, set `amount_per: order`{order_flag}. "
            "If each line is a sale, set `amount_per: line`."
        )
        yield Measure("repeated_orders", 1, 0, message)
        return
    increase = compute_relative_share_increase(
        previous.duplicate_share if previous else DEFAULT_DUPLICATE_SHARE,
        current.duplicate_share,
        ((previous or current).line_count, current.line_count),
        MIN_DUPLICATE_SHARE_INCREASE,
    )
    message = (
        f"{current.duplicate_share:.0%} of the orders in {input_name} are listed more than once. Was it loaded twice?"
    )
    measure = Measure("repeated_orders", increase, MAX_NEW_DUPLICATE_SHARE, message)
    yield measure
    if not previous or measure.exceeds_limit:
        return
    if new_days := set(current.duplicated_days) - set(previous.duplicated_days):
        message = f"Every order of {max(new_days)} in {input_name} is listed more than once. Was that day loaded twice?"
        yield Measure("repeated_day", len(new_days), 0, message)
