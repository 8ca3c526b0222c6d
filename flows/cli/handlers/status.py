"""`emseg status`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from flows.cli.exit_codes import EXIT_OVERDUE, EXIT_SUCCESS
from flows.cli.summaries import print_segments
from flows.cli.terminal import print_error, print_line, print_warnings
from tasks.config.gates import parse_duration
from tasks.storage.file_names import LATEST_LINK
from tasks.storage.run_files import check_run_files, list_store_warnings
from tasks.storage.run_store import RunStore


def print_status(output_directory: Path, max_age: str | None) -> int:
    """Print the latest run and the runs held back since, and return the exit code."""
    age_limit = parse_duration(max_age) if max_age else timedelta.max
    store = RunStore(output_directory)
    latest = store.get_latest()
    print_warnings(list_store_warnings(store))
    for record in store.list_runs():
        if record.status == "held_back" and (not latest or record.sequence > latest.sequence):
            print_line(f"Run {record.run_id} was held back. {' '.join(gate.message for gate in record.gates)}")
    if not latest:
        print_error(f"Nothing is published in {store.root}.")
        return EXIT_OVERDUE

    age = datetime.now(UTC) - latest.started_at
    age_hours = age / timedelta(hours=1)
    print_line(f"Run {latest.run_id}: {latest.rows:,} rows as of {latest.as_of}, started {age_hours:,.1f} hours ago")
    print_segments(latest.segments)
    check_run_files(store, latest)

    link = store.root / LATEST_LINK
    if not link.exists() or (link.is_symlink() and link.resolve().name != latest.run_id):
        print_error(f"{link} is missing or does not point to run {latest.run_id}. `emseg run` repairs it.")
        return EXIT_OVERDUE
    if latest.run_id in store.find_future_dated():
        print_error(f"The as-of date {latest.as_of} is in the future. The next `emseg run` supersedes this run.")
        return EXIT_OVERDUE
    if age > age_limit:
        print_error(f"Overdue: the latest run is older than --max-age {max_age}.")
        return EXIT_OVERDUE
    return EXIT_SUCCESS
