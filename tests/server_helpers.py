"""Helpers for the tests that use real servers."""

import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import requests

from tasks.infrastructure.sockets import LOOPBACK_HOST, bind_loopback_socket

BIN_DIRECTORY = Path(sys.executable).parent
TIMEOUT_SECONDS = 300
FAST_SETTINGS = {"id": "id", "k": "2-3", "covariance": "full", "n_init": 1, "min_stability": 0, "figures": False}


def make_customers(seed=0, rows=300):
    """Return three separated groups, with ids that are easy to search for."""
    rng = np.random.default_rng(seed)
    centers = np.array([[20, 20], [30, 22], [22, 32]])[np.arange(rows) % 3]
    frame = pd.DataFrame(centers + rng.normal(size=(rows, 2)), columns=["spend", "visits"])
    return frame.assign(id=[f"person-{row}" for row in range(rows)])


def find_free_port():
    with bind_loopback_socket(0) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK_HOST, port)) == 0


def wait_until(condition, process=None):
    """The deadline only ends a test that hangs: it is far beyond what a loaded machine needs."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert process is None or process.poll() is None, "the process ended"
        assert time.monotonic() < deadline, "the condition was not met before the timeout"
        time.sleep(0.25)
    return result


@contextmanager
def start_process(program, *arguments, **options):
    process = subprocess.Popen([BIN_DIRECTORY / program, *map(str, arguments)], **options)
    try:
        yield process
    finally:
        process.terminate()
        process.communicate(timeout=TIMEOUT_SECONDS)


def wait_for_page(process, port, path):
    wait_until(
        lambda: is_listening(port) and requests.get(f"http://{LOOPBACK_HOST}:{port}{path}", timeout=TIMEOUT_SECONDS).ok,
        process,
    )


def request_prefect_api(url, body, method="POST"):
    """Prefect answers 503 while SQLite is busy, so the request is retried."""
    while (response := requests.request(method, url, json=body, timeout=TIMEOUT_SECONDS)).status_code == 503:
        time.sleep(0.1)
    response.raise_for_status()
    return response.json() if response.content else None


def query_prefect_database(query, *values):
    """Read the database directly, for when the server has stopped."""
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"), timeout=TIMEOUT_SECONDS)) as database:
        return database.execute(query, values).fetchall()


def get_last_flow_run():
    """Return its state, and the steps that completed."""
    run, state = query_prefect_database("select id, state_type from flow_run order by created desc")[0]
    tasks = query_prefect_database("select name from task_run where flow_run_id = ? and state_type = 'COMPLETED'", run)
    return state, {name.rpartition("-")[0] for (name,) in tasks}


def find_files_containing(text, directory):
    return [path for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
