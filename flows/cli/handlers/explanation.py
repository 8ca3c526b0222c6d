"""`emseg explain`."""

from pathlib import Path

from flows.cli.terminal import print_line
from tasks.commands.explain_customer import explain_customer
from tasks.storage.run_files import check_run_files
from tasks.storage.run_store import RunStore


def print_explanation(output_directory: Path, run_selector: str, customer_id: str, input_location: str | None) -> None:
    """Print why a customer is in their segment. `input_location` defaults to the run's input."""
    store = RunStore(output_directory)
    record = store.find_run(run_selector)
    if record.k:  # a run that failed validation has no model files
        check_run_files(store, record)
    for line in explain_customer(store.get_run_directory(record.run_id), customer_id, input_location).splitlines():
        print_line(line)
