"""Show the current step on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer

from flows.cli.terminal import print_error
from flows.step_runner import P, StepName, StepRunner, T

LABEL_DELAY_SECONDS = 2
"""If standard error is not a terminal, a step's label is printed only once the step has run for this long."""

STEP_LABELS: dict[StepName, str] = {
    "read": "Reading the input",
    "fit_topics": "Fitting product topics",
    "look_back": "Loading the previous run",
    "validate": "Validating the input",
    "prepare": "Encoding the columns",
    "sweep": "Fitting candidate models",
    "final_fit": "Fitting the selected model",
    "trace_customers": "Loading the previous assignments",
    "choose_model": "Comparing with the previous model",
    "assign": "Assigning segments",
    "audit": "Profiling the segments",
    "measure_change": "Measuring drift and migration",
    "forecast": "Forecasting",
    "write_handoff": "Writing the tables",
    "write_history": "Writing the segment history",
    "write_topics": "Finding typical products",
    "report": "Writing the report",
    "open_run": "Opening the MLflow run",
    "publish": "Publishing",
    "log_runs": "Logging to MLflow",
    "deliver": "Delivering",
    "read_like": "Reading the input",
    "check_input": "Validating the input",
    "write_scores": "Scoring",
}


def add_progress_display(run_step: StepRunner) -> StepRunner:
    """Return a runner that calls `run_step` and shows each step's label while it runs."""

    def run_labeled_step(name: StepName, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        show_label = _show_spinner if sys.stderr.isatty() else _print_label_after_delay
        with show_label(STEP_LABELS[name]):
            return run_step(name, function, *args, **kwargs)

    return run_labeled_step


@contextmanager
def _show_spinner(label: str) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    progress = Progress(SpinnerColumn(), label, TimeElapsedColumn(), console=Console(stderr=True), transient=True)
    with progress:
        progress.add_task(label, total=None)
        yield


@contextmanager
def _print_label_after_delay(label: str) -> Iterator[None]:
    timer = Timer(LABEL_DELAY_SECONDS, print_error, [f"{label}..."])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
