"""Start a Prefect server as a child process when none is configured.

Prefect's own launcher blocks while its server starts, and leaves it running if the parent is killed. Here the child
inherits a socket that is already listening, and a pipe: it exits when the pipe closes, however the parent ended.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from emcore.base.exceptions import InputError
from tasks.infrastructure.garbage_collection import pause_garbage_collection
from tasks.infrastructure.sockets import LOOPBACK_HOST, bind_loopback_socket

STARTUP_TIMEOUT_SECONDS = 300
SHUTDOWN_TIMEOUT_SECONDS = 20

_SERVER_MODULE = "flows.prefect_support.server_process"

_EPHEMERAL_ENVIRONMENT = {
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_API_DATABASE_MIGRATE_ON_START": "false",  # `server_process` has just done so, under a lock
    "PREFECT_UI_ENABLED": "false",
    # Task states that are written one at a time queue up, and shutdown discards the queue but flushes an open batch.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "10000",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "86400",
}
_SCHEDULING_ENVIRONMENT = {
    # With the default in-memory leases, a restart after SIGKILL would never release the concurrency slot.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
}


@dataclass(frozen=True)
class _Server:
    """A server process. It neither opens its database nor accepts a request before `start` is called."""

    process: subprocess.Popen[bytes]
    port: int

    def start(self, log_path: Path) -> None:
        """Make the process serve, and redirect its output to `log_path`."""
        assert self.process.stdin
        with suppress(BrokenPipeError):  # `_await_first_response` reports a process that has exited
            self.process.stdin.write(f"{json.dumps(str(log_path))}\n".encode())


@contextmanager
def ensure_prefect_api(
    during_startup: Callable[[], object] | None = None, scheduling_port: int | None = None
) -> Iterator[str]:
    """Yield the API URL of the configured server or, if there is none, of one that runs until the block exits.

    Parameters
    ----------
    during_startup : callable, optional
        Called while the embedded server starts.
    scheduling_port : int, optional
        If set, the embedded server listens on this port and includes the scheduler and the UI.
    """
    with ExitStack() as stack:
        server = None
        # Prefect takes a second to import, so the child imports it at the same time, before it is known to be needed.
        # Until then, no setting can have been changed in memory, and the child reads the same ones as this process.
        if "prefect" not in sys.modules and not os.environ.get("PREFECT_API_URL"):
            server = stack.enter_context(_spawn_server(scheduling_port, {}))
        with pause_garbage_collection():
            from prefect.settings import get_current_settings

        settings = get_current_settings()
        if settings.api.url:
            if server:
                server.process.kill()
            yield settings.api.url
            return
        if not server:
            prefect_environment = settings.to_environment_variables(exclude_unset=True)
            server = stack.enter_context(_spawn_server(scheduling_port, prefect_environment))
        log_path = settings.home / "emseg-server.log"
        _create_log(log_path)
        server.start(log_path)
        with _await_first_response(server.port, log_path):
            if during_startup:
                during_startup()
        api_url = _format_api_url(server.port)
        with _configure_client(api_url):
            yield api_url


def _format_api_url(port: int) -> str:
    return f"http://{LOOPBACK_HOST}:{port}/api"


@contextmanager
def _spawn_server(scheduling_port: int | None, prefect_environment: dict[str, str]) -> Iterator[_Server]:
    """Create the server process, and stop it on exit."""
    with bind_loopback_socket(scheduling_port or 0) as listener:
        port = listener.getsockname()[1]
        if scheduling_port is None:
            mode = "ephemeral"
            default_environment = _EPHEMERAL_ENVIRONMENT
        else:
            mode = "scheduling"
            default_environment = _SCHEDULING_ENVIRONMENT | {"PREFECT_SERVER_UI_API_URL": _format_api_url(port)}
        process = subprocess.Popen(
            # -P prevents a flows.py or tasks.py in the working directory from shadowing emseg's packages.
            [sys.executable, "-P", "-m", _SERVER_MODULE, str(listener.fileno()), mode],
            bufsize=0,
            env=default_environment | os.environ | prefect_environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            # The server must not receive Ctrl-C, because it has to record the final state of the interrupted flow.
            start_new_session=True,
        )
    try:
        yield _Server(process, port)
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=SHUTDOWN_TIMEOUT_SECONDS)  # closes the pipe
        process.kill()
        process.wait()


def _create_log(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(b"")
    except OSError as error:
        raise InputError(
            f"Prefect cannot write to {path.parent}: {error.strerror}. "
            "Set PREFECT_HOME to a writable directory, or add --direct."
        ) from error


@contextmanager
def _await_first_response(port: int, log_path: Path) -> Iterator[None]:
    """Send one request before the block, and wait for its response after the block.

    The request stays in the socket's backlog until the server accepts it, and fails if the server exits. It is for
    the last route, because the server compiles each route when a request is first matched against it.
    """
    with closing(HTTPConnection(LOOPBACK_HOST, port, timeout=STARTUP_TIMEOUT_SECONDS)) as connection:
        with _report_startup_failure(log_path):
            connection.request("GET", "/api/hello")
        yield
        with _report_startup_failure(log_path):
            connection.getresponse()


@contextmanager
def _report_startup_failure(log_path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"The Prefect server did not start. See {log_path}, or add --direct to run without a server."
        ) from error


@contextmanager
def _configure_client(api_url: str) -> Iterator[None]:
    """Direct Prefect's client to `api_url`, and flush its background queues on exit."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    # An HTTP proxy cannot reach this machine's loopback interface.
    no_proxy_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
    if LOOPBACK_HOST not in no_proxy_hosts and no_proxy_hosts != "*":
        os.environ["no_proxy"] = f"{no_proxy_hosts},{LOOPBACK_HOST}"
    with temporary_settings({PREFECT_API_URL: api_url}):
        try:
            yield
        finally:
            # Task states and logs are sent in the background, and would be lost when the server stops.
            # These calls do not block in a thread that has an event loop, such as a notebook's, so use new threads.
            with ThreadPoolExecutor() as executor:
                executor.submit(APILogWorker.drain_all, SHUTDOWN_TIMEOUT_SECONDS)
                executor.submit(EventsWorker.drain_all, SHUTDOWN_TIMEOUT_SECONDS)
