"""Run a Prefect flow from the command line."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module

from emcore.base.exceptions import InputError
from flows.prefect_support.embedded_server import ensure_prefect_api
from flows.step_runner import JobName, StepRunnerWrapper
from tasks.infrastructure.garbage_collection import pause_garbage_collection
from tasks.infrastructure.redaction import redact_urls
from tasks.outcome import Outcome, ScoringResult
from tasks.settings import Settings


def run_flow(
    job_name: JobName, settings: Settings, wrapper: StepRunnerWrapper | None = None
) -> Outcome | ScoringResult:
    """Run a job as a Prefect flow, and return its result. `wrapper` decorates the runner of its steps."""
    _suppress_prefect_console_log()
    preload_job = partial(_preload_job, job_name, settings)
    with treat_sigterm_as_interrupt(), ensure_prefect_api(during_startup=preload_job) as api_url:
        from flows.prefect_flows import FLOWS, wrap_steps  # deferred, so that it loads while the server starts

        check_server_health(api_url)
        with wrap_steps(wrapper):
            result: Outcome | ScoringResult = FLOWS[job_name](settings=settings)
    return result


def check_server_health(api_url: str) -> None:
    """Raise InputError if the configured Prefect server, at `api_url`, does not respond."""
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except Exception as error:
        raise InputError(
            f"Cannot use the Prefect server at {redact_urls(api_url)} ({type(error).__name__}). "
            "Start it, unset PREFECT_API_URL, or add --direct to run without a server."
        ) from None


@contextmanager
def treat_sigterm_as_interrupt() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM, so that cleanup runs as it does after Ctrl-C."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _preload_job(job_name: JobName, settings: Settings) -> None:
    """Load what the job's steps would otherwise load on first use. This runs while the server starts."""
    with pause_garbage_collection():
        import numpy as np

        from emcore.engine.kernels.linalg import invert_positive_definite
        from tasks.report.writer import compile_templates

        for name in _list_job_modules(job_name, settings):
            import_module(name)
        invert_positive_definite(np.ones((1, 1, 1)))  # the first call of any kernel initializes Numba
        if job_name == "segment":
            compile_templates()


def _list_job_modules(job_name: JobName, settings: Settings) -> Iterator[str]:
    from tasks.validation import has_row_checks

    yield from ("flows.prefect_flows", "flows.pipeline")
    if job_name == "score":
        return
    yield "scipy.optimize"  # matches the segments with those of the previous run
    if has_row_checks(settings, settings.id):
        yield "tasks.validation.row_checks"
    if settings.figures:
        yield "tasks.report.figures"
    if settings.track:
        yield from ("tasks.tracking.upload", "mlflow.store.tracking.sqlalchemy_store")


def _suppress_prefect_console_log() -> None:
    """Silence Prefect's console handler. The command prints its own progress, and the server still gets the log."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    # Prefect attaches that handler to the root logger too, where it would discard emseg's warnings.
    logger = logging.getLogger("emseg")
    if logging.lastResort and not logger.handlers:
        logger.addHandler(logging.lastResort)
