"""Start the MLflow UI for an output directory."""

import os
import sys
from pathlib import Path

from emcore.base.exceptions import REDACTED, InputError
from tasks.config.tracking import TrackingSettings
from tasks.infrastructure.redaction import redact_urls
from tasks.infrastructure.sockets import LOOPBACK_HOST, bind_loopback_socket
from tasks.storage.run_store import RunStore
from tasks.tracking.connection import TrackingDestination


def open_ui(settings: TrackingSettings, output_directory: Path, port: int) -> None:
    """Replace this process with the MLflow server, so that the server receives signals directly.

    If the tracking store is already a server, only print its URL.
    """
    last_used = None if settings.tracking_uri else TrackingDestination.find_last_used(RunStore(output_directory))
    destination = last_used or TrackingDestination.from_settings(settings, output_directory)
    if destination.uri.startswith(("http://", "https://", "databricks")):
        print(f"The runs are on the MLflow server at {redact_urls(destination.uri)}")
        return
    if REDACTED in destination.uri:
        raise InputError(f"The runs are in {destination.uri}. Set MLFLOW_TRACKING_URI to that URI, with its password.")
    if destination.is_default_database and not destination.database_path.exists():
        raise InputError(
            f"No run in {output_directory} has been logged to MLflow. "
            "Start one with `emseg run`, or specify another --out."
        )
    bind_loopback_socket(port).close()
    print(f"MLflow's UI is starting at http://{LOOPBACK_HOST}:{port}. Ctrl-C stops it.", flush=True)
    # Pass the URI through the environment, because every user of the machine can read a command line.
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": destination.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "PYTHONSAFEPATH": "1",
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", LOOPBACK_HOST, "--port", str(port), "--workers", "1"]
    command += ["--uvicorn-opts", "--log-level warning", "--artifacts-destination", str(destination.artifact_directory)]
    os.execve(sys.executable, command, environment)
