"""`emseg history`."""

from pathlib import Path

from flows.cli.terminal import print_line, print_table
from tasks.storage.file_names import RUN_RECORD_FILE
from tasks.storage.run_record import RunRecord
from tasks.storage.run_store import RunStore


def print_history(output_directory: Path) -> None:
    """Print one row per run, oldest first, followed by the damaged runs."""
    store = RunStore(output_directory)
    status_overrides = dict.fromkeys(store.find_future_dated(), "future as-of")
    status_overrides |= dict.fromkeys(store.list_withdrawn(), "rolled back")
    if not store.get_damaged_latest() and (latest := store.get_latest()):
        status_overrides[latest.run_id] = "latest"

    rows = [_format_row(record, status_overrides.get(record.run_id)) for record in store.list_runs()]
    rows += [(run_id, "", "damaged", "", "", "", f"{RUN_RECORD_FILE} is unreadable") for run_id in store.list_damaged()]
    if rows:
        print_table(("Run", "As of", "Status", "Rows", "K", "Moved", "Notes"), rows, right_aligned=(3, 4, 5))
    else:
        print_line(f"There are no runs in {store.root}.")


def _format_row(record: RunRecord, status_override: str | None) -> tuple[object, ...]:
    moved_share = record.metrics.get("moved_share")
    details = [record.settings.get("run_name"), *(gate.name for gate in record.gates), *map(str, record.events)]
    return (
        record.run_id,
        record.as_of,
        status_override or record.status.replace("_", " "),
        f"{record.rows:,}",
        record.k or "",
        "" if moved_share is None else f"{moved_share:.2%}",
        " ".join(detail for detail in details if detail),
    )
