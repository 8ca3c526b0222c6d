"""Locate and connect to the MLflow tracking store of an output directory."""

import logging
import os
import re
import secrets
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Self
from urllib.parse import quote

from emcore.base.exceptions import REDACTED
from tasks.config.tracking import TrackingSettings
from tasks.infrastructure.redaction import redact_urls
from tasks.storage.file_names import MLFLOW_DIRECTORY
from tasks.storage.run_store import RunStore

if TYPE_CHECKING:
    from mlflow import MlflowClient

CONNECT_TIMEOUT_SECONDS = 10
DEFAULT_MODEL_NAME = "emseg"
DATABASE_FILE = "mlflow.db"

# By default, MLflow retries an unavailable server for minutes, and prints the server's URL with its password.
_CLIENT_DEFAULTS = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@dataclass(frozen=True)
class TrackingDestination:
    """An MLflow tracking store.

    Attributes
    ----------
    uri : str
        The tracking URI. It may contain a password.
    mlflow_directory : Path
        The directory mlflow/ of the output directory, for the default database and for local artifacts.
    """

    uri: str
    mlflow_directory: Path

    @classmethod
    def from_settings(cls, settings: TrackingSettings, output_directory: Path) -> Self:
        """Use `tracking_uri`, or else MLFLOW_TRACKING_URI, or else a SQLite database in `output_directory`."""
        mlflow_directory = output_directory.resolve() / MLFLOW_DIRECTORY
        default_uri = _build_sqlite_uri(mlflow_directory / DATABASE_FILE)
        uri = settings.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or default_uri
        # The URI in run.json must identify the same database from any working directory.
        absolute_uri = re.sub(r"^sqlite:///(?!/)", lambda _: f"{_build_sqlite_uri(Path.cwd())}/", uri)
        return cls(absolute_uri, mlflow_directory)

    @classmethod
    def find_last_used(cls, store: RunStore) -> Self | None:
        """Return the destination of the newest tracked run. Trials count only if no other run was tracked."""
        runs = sorted(store.list_runs(), key=lambda run: run.status != "trial")
        recorded_uri = next((run.mlflow.tracking_uri for run in reversed(runs) if run.mlflow), None)
        if not recorded_uri:
            return None
        default = cls.from_settings(TrackingSettings(), store.root)
        if recorded_uri == redact_urls(default.uri):
            return default
        # The runs in a copy of an output directory record the original's database, which must not be modified.
        if recorded_uri.endswith(f"/{MLFLOW_DIRECTORY}/{DATABASE_FILE}") and default.database_path.exists():
            return cls(_build_sqlite_uri(default.database_path), default.mlflow_directory)
        return cls(recorded_uri, default.mlflow_directory)

    @property
    def database_path(self) -> Path:
        """The default SQLite database, whether or not `uri` refers to it."""
        return self.mlflow_directory / DATABASE_FILE

    @property
    def artifact_directory(self) -> Path:
        """The directory for artifacts, unless a tracking server stores them."""
        return self.mlflow_directory / "artifacts"

    @property
    def is_default_database(self) -> bool:
        """Whether `uri` refers to `database_path`."""
        return self.uri == _build_sqlite_uri(self.database_path)

    def get_model_name(self, configured_name: str | None) -> str:
        """Return the registered model's name.

        In a shared store the default has a hash suffix, so that two output directories do not share a champion.
        """
        if configured_name:
            return configured_name
        if self.is_default_database:
            return DEFAULT_MODEL_NAME
        return f"{DEFAULT_MODEL_NAME}-{sha256(os.fsencode(self.mlflow_directory)).hexdigest()[:8]}"

    def get_or_create_experiment(self, client: "MlflowClient", name: str) -> str:
        """Return the id of the first of the experiments `name`, `name (2)`, `name (3)`, ... that is not deleted.

        A deleted experiment reserves its name, and restoring it would also restore the runs that the user deleted.
        """
        candidate_name = name
        suffix = 1
        while experiment := client.get_experiment_by_name(candidate_name):
            if experiment.lifecycle_stage == "active":
                return str(experiment.experiment_id)
            suffix += 1
            candidate_name = f"{name} ({suffix})"
        return client.create_experiment(candidate_name, self._get_artifact_location())

    def _get_artifact_location(self) -> str | None:
        """Return None for a server, which sets its own. For a database URI, MLflow would default to ./mlruns."""
        from mlflow.store.db.db_types import DATABASE_ENGINES

        dialect = re.split(r"[+:]", self.uri)[0]
        return self.artifact_directory.as_uri() if dialect in DATABASE_ENGINES else None

    @contextmanager
    def connect(self) -> Iterator["MlflowClient"]:
        """Yield a client after a successful health check. MLflow's logging is suppressed in the block."""
        if REDACTED in self.uri:
            raise PermissionError("run.json does not store the password: set MLFLOW_TRACKING_URI")
        with _configure_mlflow():
            if self.is_default_database and not self.database_path.exists():
                self._create_database()
            yield _create_client(self.uri) if self.uri.startswith("sqlite:") else _create_client_with_timeout(self.uri)

    def _create_database(self) -> None:
        """Create it under a temporary name, because MLflow cannot open a database whose migration was interrupted."""
        self.mlflow_directory.mkdir(parents=True, exist_ok=True)
        for stale_path in self.mlflow_directory.glob("[0-9a-f]" * 8 + ".draft*"):
            stale_path.unlink()
        # The name must be unique, because MLflow caches its connections by URI for the lifetime of the process.
        temporary_path = self.mlflow_directory / f"{secrets.token_hex(4)}.draft"
        _create_client(_build_sqlite_uri(temporary_path))
        temporary_path.replace(self.database_path)


def check_server_health(client: "MlflowClient") -> None:
    """Send one inexpensive request, which raises if the tracking store is unavailable."""
    client.get_experiment_by_name("Default")


def _build_sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def _create_client(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    client = MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    check_server_health(client)
    return client


def _create_client_with_timeout(uri: str) -> "MlflowClient":
    """Connect on a daemon thread, because MLflow's timeouts cover neither DNS resolution nor a blocked database."""
    future: Future[MlflowClient] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(_create_client(uri))
        except Exception as error:
            future.set_exception(error)

    thread = Thread(target=resolve_future, daemon=True)
    thread.start()
    thread.join(CONNECT_TIMEOUT_SECONDS)
    if not future.done():
        raise TimeoutError(f"the connection timed out after {CONNECT_TIMEOUT_SECONDS} seconds")
    return future.result()


@contextmanager
def _configure_mlflow() -> Iterator[None]:
    """Apply `_CLIENT_DEFAULTS` and suppress MLflow's logging in the block."""
    import mlflow  # noqa: F401  (the import resets the logger's level)

    added_variables = {name: value for name, value in _CLIENT_DEFAULTS.items() if name not in os.environ}
    original_levels = {logger: logger.level for logger in map(logging.getLogger, ("mlflow", "alembic", "urllib3"))}
    os.environ.update(added_variables)
    for logger in original_levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in original_levels.items():
            logger.setLevel(level)
        for name in added_variables:
            os.environ.pop(name, None)
