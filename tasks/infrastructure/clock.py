"""The limit on as-of dates."""

from datetime import UTC, date, datetime, timedelta

MAX_UTC_OFFSET = timedelta(hours=14)


def get_max_as_of(instant: datetime | None = None) -> date:
    """Return the latest calendar date in any time zone at `instant`, by default now."""
    return ((instant or datetime.now(UTC)).astimezone(UTC) + MAX_UTC_OFFSET).date()
