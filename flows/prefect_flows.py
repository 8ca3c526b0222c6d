"""The Prefect flows, which run each step of a job as a task."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import date
from pathlib import Path
from typing import Any, cast
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from prefect import Flow, get_run_logger
from prefect.runtime import deployment, flow_run

from emcore.base.exceptions import REDACTED
from flows.errors import build_timezone_error, format_safe_message
from flows.prefect_support.artifacts import attach_summary
from flows.prefect_support.embedded_server import ensure_prefect_api
from flows.prefect_support.error_masking import filter_log_record, mask_errors, print_unmasked_error, unmask_errors
from flows.prefect_support.task_runner import PrefectStepRunner
from flows.step_runner import JobName, StepRunner, StepRunnerWrapper
from flows.webhook import notify_on_failure
from tasks.infrastructure.errors import is_transient_error
from tasks.infrastructure.garbage_collection import pause_garbage_collection
from tasks.infrastructure.redaction import redact_nested
from tasks.outcome import Outcome, ScoringResult
from tasks.settings import Settings, load_settings

Overrides = Settings | dict[str, Any] | None
"""A dict is validated after it is merged with the config file, so it need not be valid on its own."""

_step_wrapper: ContextVar[StepRunnerWrapper | None] = ContextVar("step_wrapper", default=None)

for _logger_name in ("prefect.engine", "prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger_name).addFilter(filter_log_record)


class RedactingFlow(Flow[..., Any]):
    """A flow that redacts secrets from its stored parameters, and starts a server if none is configured."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with ensure_prefect_api(), unmask_errors():
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters as Prefect stores them."""
        serialized: dict[str, Any] = redact_nested(super().serialize_parameters(parameters))
        # A webhook's secret is its URL path, which `redact_nested` keeps, since it is harmless in any other URL.
        if isinstance(serialized.get("settings"), dict) and serialized["settings"].get("webhook"):
            serialized["settings"]["webhook"] = REDACTED
        return serialized


def _create_flow(function: Callable[..., Any]) -> RedactingFlow:
    # An option left unset takes its value from Prefect's settings, which could retry a held-back run or store the
    # output of `print_unmasked_error`.
    return RedactingFlow(function, persist_result=False, retries=0, log_prints=False)


@_create_flow
def segment(
    input: str | Path | None = None,
    config: Path | None = None,
    out: Path | None = None,
    as_of: date | None = None,
    settings: Overrides = None,
    folder: Path | None = None,
    retries: int = 0,
    retry_delay_seconds: float = 60,
    timezone: str | None = None,
) -> Outcome:
    """Fit segments to a customer table or an order log, and publish them.

    Args:
        input: The path or URL of the input.
        config: A YAML file of settings.
        out: The output directory.
        as_of: The date that the run describes.
        settings: Settings that override those in the config file.
        folder: The working directory, against which relative paths are resolved.
        retries: The number of retries after a transient I/O error.
        retry_delay_seconds: The delay before each retry.
        timezone: If set, the default as-of is the date of the scheduled start time in this time zone.
    """
    overrides = _merge_overrides(settings, input=input and str(input), out=out, as_of=as_of)
    return cast(Outcome, _run_job("segment", config, overrides, folder, retries, retry_delay_seconds, timezone))


@_create_flow
def score(
    input: str | Path | None = None,
    config: Path | None = None,
    out: Path | None = None,
    to: str | Path | None = None,
    as_of: date | None = None,
    settings: Overrides = None,
    folder: Path | None = None,
    retries: int = 0,
    retry_delay_seconds: float = 60,
    timezone: str | None = None,
) -> ScoringResult:
    """Assign rows to the published segments, without refitting.

    `to` is the output file. The other parameters are those of `segment`.
    """
    overrides = _merge_overrides(settings, input=input and str(input), out=out, to=to and str(to), as_of=as_of)
    return cast(ScoringResult, _run_job("score", config, overrides, folder, retries, retry_delay_seconds, timezone))


FLOWS: dict[JobName, RedactingFlow] = {"segment": segment, "score": score}


@contextmanager
def wrap_steps(wrapper: StepRunnerWrapper | None) -> Iterator[None]:
    """Apply `wrapper` to the step runner of each flow run in the block. A function cannot be a flow parameter."""
    token = _step_wrapper.set(wrapper)
    try:
        yield
    finally:
        _step_wrapper.reset(token)


def _merge_overrides(settings: Overrides, **parameters: object) -> dict[str, Any]:
    """Return the values that `settings` sets, overridden by the `parameters` that are not None."""
    overrides = settings.model_dump(exclude_unset=True) if isinstance(settings, Settings) else dict(settings or {})
    return overrides | {name: value for name, value in parameters.items() if value is not None}


def _run_job(
    job_name: JobName,
    config: Path | None,
    overrides: dict[str, Any],
    working_directory: Path | None,
    retry_count: int,
    retry_delay_seconds: float,
    timezone: str | None,
) -> Outcome | ScoringResult:
    with mask_errors():
        try:
            with chdir(working_directory) if working_directory else nullcontext():
                settings = load_settings(config, overrides)
                with notify_on_failure(job_name, settings):
                    if timezone:
                        settings = settings.with_default_as_of(_get_scheduled_date(timezone))
                    result = _run_with_retries(job_name, settings, retry_count, retry_delay_seconds)
        except Exception as error:
            attach_summary(job_name, error)
            if deployment.id:
                # A deployment's run has no calling command that would print the full message.
                print_unmasked_error(error)
            raise
    attach_summary(job_name, result)
    return result


def _get_scheduled_date(timezone: str) -> date:
    """Return the date of the scheduled start time, not of the actual one: a queued run may start on a later day."""
    try:
        zone = ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError):
        raise build_timezone_error(timezone) from None
    scheduled_date: date = flow_run.scheduled_start_time.astimezone(zone).date()
    return scheduled_date


def _run_with_retries(
    job_name: JobName, settings: Settings, retry_count: int, delay_seconds: float
) -> Outcome | ScoringResult:
    """Run the job, and repeat it after a transient error.

    The whole job is idempotent, whereas a single step may not be. Prefect's own flow retries accept no condition.
    """
    with pause_garbage_collection():
        from flows.pipeline import JOBS  # deferred, since deploying a flow does not need the numerical libraries

    run_job = JOBS[job_name]
    for _ in range(retry_count):
        try:
            return run_job(settings, _create_step_runner())
        except Exception as error:
            if not is_transient_error(error):
                raise
            get_run_logger().warning("%s Retrying in %g seconds.", format_safe_message(error), delay_seconds)
            time.sleep(delay_seconds)
    return run_job(settings, _create_step_runner())


def _create_step_runner() -> StepRunner:
    wrapper = _step_wrapper.get()
    return wrapper(PrefectStepRunner()) if wrapper else PrefectStepRunner()
