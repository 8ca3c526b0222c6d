"""The embedded server, as the command uses it."""

import os
import select
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from prefect.settings import PREFECT_API_URL, PREFECT_HOME, PREFECT_SERVER_DATABASE_CONNECTION_URL, temporary_settings

from emcore.base.exceptions import InputError
from flows.launcher import run_flow
from flows.prefect_support.embedded_server import ensure_prefect_api
from tasks.infrastructure.sockets import bind_loopback_socket
from tasks.settings import Settings
from tests.server_helpers import find_free_port, get_last_flow_run, start_process, wait_until


@pytest.fixture
def _restore_sigint_handler():
    """A child inherits an ignored SIGINT, as pytest has when a shell starts it in the background."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def get_parent_pids():
    """Return the parent pid of each running process, by pid."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(stat.parent.name)] = int(parent)
    return parents


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="finds the server through /proc")
@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
@pytest.mark.usefixtures("_restore_sigint_handler")
def test_server_exits_after_any_signal_to_parent(first_run, tmp_path, signal_number):
    """The flow blocks on an input server that never responds. `score` starts faster than `run`."""
    output_path = tmp_path / "output.txt"
    with bind_loopback_socket(0) as unresponsive_socket, output_path.open("w") as output:
        url = f"http://127.0.0.1:{unresponsive_socket.getsockname()[1]}/customers.csv"
        arguments = ["score", url, "--out", first_run.out, "--to", tmp_path / "scores.parquet"]
        with start_process("emseg", *arguments, stdout=output, stderr=output, start_new_session=True) as process:
            wait_until(lambda: select.select([unresponsive_socket], [], [], 0)[0], process)
            (server_pid,) = [pid for pid, parent in get_parent_pids().items() if parent == process.pid]
            os.killpg(process.pid, signal_number)
            assert process.wait(timeout=300) != 0
    assert "Traceback" not in output_path.read_text()
    if signal_number == signal.SIGKILL:
        wait_until(lambda: server_pid not in get_parent_pids())
    else:
        assert server_pid not in get_parent_pids()
        assert get_last_flow_run()[0] == "CRASHED"


def test_server_startup_failure_is_reported(tmp_path):
    (tmp_path / "broken.db").write_text("This is no database.")
    overrides = {PREFECT_SERVER_DATABASE_CONNECTION_URL: f"sqlite+aiosqlite:///{tmp_path}/broken.db"}
    with temporary_settings(overrides), pytest.raises(InputError, match="did not start"), ensure_prefect_api():
        pass


def test_unwritable_prefect_home_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with (
        temporary_settings({PREFECT_HOME: tmp_path / "file/home"}),
        pytest.raises(InputError, match="PREFECT_HOME"),
        ensure_prefect_api(),
    ):
        pass


def test_unreachable_configured_server_is_reported():
    overrides = {PREFECT_API_URL: f"http://ann:hunter2@127.0.0.1:{find_free_port()}/api"}
    with temporary_settings(overrides), pytest.raises(InputError, match=r"ann:\*\*\*@.*--direct"):
        run_flow("segment", Settings())


def test_server_in_a_profile_is_used_instead_of_the_embedded_one(tmp_path):
    """The command spawns the server process before it has read the profile."""
    url = f"http://127.0.0.1:{find_free_port()}/api"
    (tmp_path / "profiles.toml").write_text(f'active = "remote"\n[profiles.remote]\nPREFECT_API_URL = "{url}"\n')
    environment = os.environ | {"PREFECT_HOME": str(tmp_path), "PREFECT_CLIENT_MAX_RETRIES": "0"}
    with start_process("emseg", "run", "input.csv", cwd=tmp_path, env=environment, stderr=subprocess.PIPE) as process:
        _, error_output = process.communicate()
    assert f"Cannot use the Prefect server at {url}" in error_output.decode()
    assert not [*tmp_path.glob("prefect.db*"), *tmp_path.glob("emseg-server.*")]
