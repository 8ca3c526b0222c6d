"""The pipeline's MLflow steps. The caller must hold the run store's lock.

A tracking error never fails a run. It becomes a warning, and the run stays in the outbox until a later run uploads it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tasks.config.tracking import TrackingSettings
from tasks.infrastructure.garbage_collection import pause_garbage_collection
from tasks.infrastructure.redaction import redact_urls
from tasks.storage.run_record import MlflowLink, RunRecord
from tasks.storage.run_store import RunStore
from tasks.tracking.connection import TrackingDestination, check_server_health
from tasks.tracking.outbox import Outbox

if TYPE_CHECKING:
    from mlflow import MlflowClient

# The modules `upload` and `registry` import MLflow, so they are imported only when tracking is enabled.

MAX_RETAINED_UNDELIVERED = 30
"""The maximum number of undelivered runs that retention keeps in addition to `keep`."""
MAX_CAUSE_LENGTH = 200


@dataclass(frozen=True)
class OpenedTrackingRun:
    """The result of `open_tracking_run`.

    Attributes
    ----------
    run_id : str
        The id of the emseg run.
    link : MlflowLink or None
        The value for run.json, or None if tracking is disabled. It has no `run_id` if MLflow did not respond.
    warnings : tuple of str
        Not empty if MLflow did not respond.
    """

    run_id: str
    link: MlflowLink | None = None
    warnings: tuple[str, ...] = ()


def open_tracking_run(settings: TrackingSettings, output_directory: Path, run_id: str) -> OpenedTrackingRun:
    """Add `run_id` to the outbox and create its MLflow run, so that run.json can refer to that run."""
    if not settings.track:
        return OpenedTrackingRun(run_id)
    with pause_garbage_collection():
        from tasks.tracking import upload

    destination = TrackingDestination.from_settings(settings, output_directory)
    model_name = destination.get_model_name(settings.registered_model)
    link = MlflowLink(tracking_uri=redact_urls(destination.uri), registered_model=model_name)
    Outbox(output_directory).add_run(run_id)
    try:
        with destination.connect() as client:
            experiment_id = destination.get_or_create_experiment(client, settings.experiment)
            mlflow_run_id = upload.create_run(client, experiment_id, run_id)
    except Exception as error:
        return OpenedTrackingRun(run_id, link, (_format_sync_warning(destination, error),))
    return OpenedTrackingRun(run_id, link.replace(run_id=mlflow_run_id, model_uri=upload.get_model_uri(mlflow_run_id)))


def log_runs(settings: TrackingSettings, output_directory: Path, opened: OpenedTrackingRun | None) -> tuple[str, ...]:
    """Upload the runs in the outbox, oldest first, and set the champion alias. Return warnings.

    `opened` is the current run, or None if the job created no run.
    """
    if not settings.track or (opened and opened.warnings):
        return ()
    from tasks.tracking import registry

    store = RunStore(output_directory)
    destination = TrackingDestination.from_settings(settings, output_directory)
    runs = {run.run_id: run for run in store.list_runs()}
    # A trial may use its author's own tracking store, so it uploads only itself.
    trial_id = opened.run_id if opened and runs[opened.run_id].status == "trial" else None
    pending_ids = {trial_id} if trial_id else Outbox(output_directory).list_run_ids()
    warnings: list[str] = []
    try:
        with destination.connect() as client:
            for run_id in sorted(pending_ids, key=lambda run_id: runs[run_id].sequence if run_id in runs else 0):
                warnings += _upload_pending_run(client, destination, store, run_id, runs.get(run_id))
            if not trial_id:
                warnings += registry.set_champion_alias(client, destination, store.get_latest())
    except Exception as error:
        warnings.append(_format_sync_warning(destination, error))
    return tuple(warnings)


def sync_champion_alias(output_directory: Path) -> tuple[str, ...]:
    """Set the champion alias after a rollback, in the tracking store that was last used. Return warnings."""
    store = RunStore(output_directory)
    if not (destination := TrackingDestination.find_last_used(store)):
        return ()
    from tasks.tracking import registry

    try:
        with destination.connect() as client:
            return registry.set_champion_alias(client, destination, store.get_latest())
    except Exception as error:
        return (_format_sync_warning(destination, error),)


def get_undelivered_run_ids(output_directory: Path) -> set[str]:
    """Return the ids of the newest runs in the outbox, which retention must keep."""
    pending_ids = Outbox(output_directory).list_run_ids()
    stored_ids = [run.run_id for run in RunStore(output_directory).list_runs() if run.run_id in pending_ids]
    return set(stored_ids[-MAX_RETAINED_UNDELIVERED:])


def _upload_pending_run(
    client: "MlflowClient", destination: TrackingDestination, store: RunStore, run_id: str, run: RunRecord | None
) -> list[str]:
    """Upload one run, and return a warning if MLflow rejects it, so that it blocks no other run.

    `run` is None if the run was never committed, or if retention has removed it.
    """
    from tasks.tracking import upload

    try:
        if run:
            upload.upload_run(client, destination, run, store.get_run_directory(run_id))
        else:
            upload.mark_killed(client, run_id)
    except Exception as error:
        # This raises if the server is down, which avoids one timeout for each remaining run.
        check_server_health(client)
        return [f"MLflow rejected run {run_id} ({_format_root_cause(error)}). A later run will upload it again."]
    Outbox(store.root).remove_run(run_id)
    return []


def _format_sync_warning(destination: TrackingDestination, error: Exception) -> str:
    return (
        f"MLflow at {redact_urls(destination.uri)} is not up to date ({_format_root_cause(error)}). "
        "A later run will update it."
    )


def _format_root_cause(error: BaseException) -> str:
    """Return the redacted message of the innermost exception. The outer ones only repeat the request."""
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    return redact_urls(" ".join(str(error).split()))[:MAX_CAUSE_LENGTH].rstrip(".") or type(error).__name__
