"""Deploy the flows and run a worker for them: the implementation of `emseg schedule`."""

import asyncio
import os
import signal
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.schedules import CronSchedule
from prefect.states import Crashed
from prefect.workers.process import ProcessWorker
from pydantic import TypeAdapter

from emcore.base.exceptions import InputError
from flows import prefect_flows
from flows.errors import build_timezone_error
from flows.launcher import check_server_health, treat_sigterm_as_interrupt
from flows.prefect_support.embedded_server import ensure_prefect_api
from flows.step_runner import JobName
from tasks.infrastructure.redaction import redact_nested, redact_urls
from tasks.settings import Settings, load_settings
from tasks.storage.file_names import SCORES_DIRECTORY

RETRY_COUNT = 2


def serve_deployments(config: Path | None, overrides: dict[str, Any], cron: str, timezone: str, port: int) -> None:
    """Deploy both flows, and execute their runs until interrupted. Each run reads `config` again."""
    settings = load_settings(config, overrides)
    parameters = _build_flow_parameters(config, overrides, settings) | {"timezone": timezone}
    scores_path = settings.to or settings.out / SCORES_DIRECTORY / "{as_of}.parquet"
    schedule = _parse_schedule(cron, timezone)
    # Two output directories may share a server, so each gets its own work pool and deployments.
    name = f"emseg-{sha256(os.fsencode(settings.out.resolve())).hexdigest()[:8]}"
    with suppress(KeyboardInterrupt), treat_sigterm_as_interrupt(), ensure_prefect_api(scheduling_port=port) as api_url:
        check_server_health(api_url)
        _create_work_pool(name)
        _mark_unfinished_runs_crashed(name)
        _create_deployment("score", name, parameters | {"to": str(scores_path)}, None)
        deployment_id = _create_deployment("segment", name, parameters, schedule)
        try:
            print(f'segment/{name} runs on the schedule "{cron}" ({timezone}), and score/{name} runs on demand.')
            print(f"The Prefect server is at {redact_urls(api_url)}. Press Ctrl-C to stop the schedule.", flush=True)
            asyncio.run(_run_worker(name))
        finally:
            check_server_health(api_url)
            _pause_deployment(deployment_id)
            _mark_unfinished_runs_crashed(name)


def _build_flow_parameters(config: Path | None, overrides: dict[str, Any], settings: Settings) -> dict[str, Any]:
    if not settings.input:
        raise InputError("There is no input to schedule. Specify INPUT, or set `input` in the config file.")
    json_overrides = TypeAdapter(dict[str, Any]).dump_python(overrides, mode="json")
    for name, value in json_overrides.items():
        if name == "webhook" or redact_nested(value) != value:
            raise InputError(
                f'Setting "{name}" may contain a secret, which Prefect would store. Move it to the config file.'
            )

    parameters: dict[str, Any] = {"folder": str(Path.cwd()), "retries": RETRY_COUNT}
    # These two are separate parameters, because overriding `settings` for one run replaces the whole dictionary.
    for name in ("input", "out"):
        if name in json_overrides:
            parameters[name] = json_overrides.pop(name)
    if config:
        parameters["config"] = str(config)
    if json_overrides:
        parameters["settings"] = json_overrides
    return parameters


def _parse_schedule(cron: str, timezone: str) -> CronSchedule:
    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise InputError(f'--cron "{cron}" is not a cron expression. "0 2 * * *" means daily at 02:00.') from None
    try:
        return CronSchedule(cron=cron, timezone=timezone)
    except ValueError:
        raise build_timezone_error(timezone) from None


def _create_work_pool(name: str) -> None:
    pool = WorkPoolCreate(name=name, type="process", base_job_template=ProcessWorker.get_default_base_job_template())
    with get_client(sync_client=True) as client:
        client.create_work_pool(pool, overwrite=True)


def _create_deployment(job_name: JobName, name: str, parameters: dict[str, Any], schedule: CronSchedule | None) -> UUID:
    flow = prefect_flows.FLOWS[job_name]
    with get_client(sync_client=True) as client:
        return client.create_deployment(
            client.create_flow(flow),
            name,
            description=(flow.description or "").partition("\n")[0],
            entrypoint=f"{prefect_flows.__name__}.{job_name}",
            parameters=parameters,
            parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
            schedules=[DeploymentScheduleCreate(schedule=schedule)] if schedule else [],
            paused=False,
            concurrency_limit=1,
            work_pool_name=name,
            # With no pull step, a run starts in an empty directory, where no flows.py or tasks.py can shadow emseg's.
            pull_steps=[],
        )


async def _run_worker(pool_name: str) -> None:
    worker_task = asyncio.create_task(ProcessWorker(work_pool_name=pool_name).start(printer=lambda *_, **__: None))
    # Cancel on SIGTERM as asyncio does on SIGINT, so that the worker terminates the run that it has started.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, worker_task.cancel)
    with suppress(asyncio.CancelledError):
        await worker_task


def _mark_unfinished_runs_crashed(pool_name: str) -> None:
    """End the runs that have no worker. They would otherwise stay Running, and hold the only concurrency slot."""
    pool_filter = WorkPoolFilter.model_validate({"name": {"any_": [pool_name]}})
    run_filter = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING"]}}})
    with get_client(sync_client=True) as client:
        for flow_run in client.read_flow_runs(work_pool_filter=pool_filter, flow_run_filter=run_filter):
            client.set_flow_run_state(flow_run.id, Crashed(message="The schedule was stopped during this run."))


def _pause_deployment(deployment_id: UUID) -> None:
    """Stop scheduling runs. They would otherwise queue with no worker, and all start when the next worker does."""
    with get_client(sync_client=True) as client:
        client.pause_deployment(deployment_id)
