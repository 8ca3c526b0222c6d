"""`emseg rollback` and `emseg deliver`."""

from pathlib import Path

from emcore.base.exceptions import InputError
from flows.cli.summaries import print_delivery
from flows.cli.terminal import print_line, print_warnings
from tasks.publishing.delivery import check_destination, deliver_runs, get_current_destination, load_delivery_state
from tasks.storage.file_names import LATEST_LINK
from tasks.storage.run_store import RunStore
from tasks.tracking.steps import sync_champion_alias


def roll_back_run(output_directory: Path, run_selector: str | None, deliver_to: str | None) -> None:
    """Make an earlier run the latest: in the store, in the MLflow registry and at the delivery destination."""
    store = RunStore(output_directory)
    if not store.list_published():
        store.find_run()  # raises InputError before the lock would create the directory
    with store.acquire_lock():
        destination_url = deliver_to or get_current_destination(store)
        if destination_url:
            check_destination(destination_url, store.root)
        record = store.roll_back(run_selector)
        print_line(f"{store.root / LATEST_LINK} is now run {record.run_id}, as of {record.as_of}.")
        print_warnings(sync_champion_alias(store.root))
        if destination_url:
            print_delivery(deliver_runs(store, destination_url))


def deliver_published_runs(output_directory: Path, deliver_to: str | None) -> None:
    """Copy the published runs to `deliver_to`, which defaults to the destination that was last used."""
    store = RunStore(output_directory)
    store.find_run()  # raises InputError before the lock would create the directory
    destination_url = deliver_to or load_delivery_state(store).url
    if not destination_url:
        raise InputError("There is no delivery destination. Specify one with --deliver-to.")
    check_destination(destination_url, store.root)
    with store.acquire_lock():
        print_delivery(deliver_runs(store, destination_url))
