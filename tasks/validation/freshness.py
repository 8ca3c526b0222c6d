"""Hold back data that is older than `max_age`, or that is dated in the future."""

from datetime import date, datetime, time, timedelta
from pathlib import Path

from tasks.config.gates import parse_duration
from tasks.dataset.table import Table
from tasks.settings import Settings
from tasks.storage.run_record import Gate


def check_staleness(settings: Settings, table: Table, unchanged_since: date) -> list[Gate]:
    """Return the `stale_data` gate if it fails.

    Ages are relative to --as-of, or else to now. Relative to its own last order, an order log would never be stale.
    `unchanged_since` is the as-of of the first run that had the content of `table`.
    """
    if not settings.max_age or settings.trial:
        return []
    reference_date = settings.as_of or date.today()
    age_by_cause = {}
    if table.is_order_log:
        min_recency_days = min(float(batch["recency"].min()) for batch in table.iterate_batches())
        age_by_cause["its last order dates back"] = reference_date - table.as_of + timedelta(days=min_recency_days)
    else:
        age_by_cause["its content has not changed for"] = reference_date - unchanged_since
        if settings.input and Path(settings.input).is_file():
            age_by_cause["it has not been written for"] = _get_file_age(Path(settings.input), reference_date)
    cause, age = max(age_by_cause.items(), key=lambda item: item[1])
    if age <= parse_duration(settings.max_age):
        return []
    message = f"{table.name} is stale: {cause} {age / timedelta(days=1):.1f} days, and max_age is {settings.max_age}."
    return [Gate(name="stale_data", message=message)]


def check_future_orders(settings: Settings, table: Table) -> list[Gate]:
    """Return the `future_orders` gate if it fails. One mistyped year would set the as-of, and age every customer."""
    tomorrow = date.today() + timedelta(days=1)  # It is already that date in some time zones.
    if settings.as_of or table.as_of <= tomorrow:
        return []
    message = (
        f"The last order in {table.name} is dated {table.as_of}, in the future. "
        "Fix its date, or set --as-of, which ignores later orders."
    )
    return [Gate(name="future_orders", column=settings.date, message=message)]


def _get_file_age(path: Path, reference_date: date) -> timedelta:
    reference_time = datetime.now() if reference_date == date.today() else datetime.combine(reference_date, time.min)
    return reference_time - datetime.fromtimestamp(path.stat().st_mtime)
