"""The flows, called from Python on one embedded server."""

import errno
import json
import os
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pandas as pd
import pytest
from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.flow_engine import run_flow
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings
from prefect.states import Scheduled

import flows
from emcore.base.exceptions import InputError, Sensitive
from flows import pipeline, prefect_flows
from flows.cli import main
from flows.prefect_support.embedded_server import ensure_prefect_api
from flows.prefect_support.error_masking import MaskedError
from tasks.outcome import HeldBack
from tasks.settings import Settings
from tests.docs_helpers import ROOT, run_python_examples
from tests.server_helpers import (
    FAST_SETTINGS,
    find_files_containing,
    find_free_port,
    make_customers,
    request_prefect_api,
)

UNTRACKED_SETTINGS = FAST_SETTINGS | {"track": False}


@pytest.fixture(scope="module")
def get_newest():
    """Return a function that fetches the server's newest flow run or artifact."""
    queries = {
        "flow_runs": {"sort": "START_TIME_DESC"},
        "artifacts": {"sort": "CREATED_DESC", "artifacts": {"type": {"any_": ["markdown"]}}},
    }
    with ensure_prefect_api() as api_url:
        yield lambda kind: request_prefect_api(f"{api_url}/{kind}/filter", queries[kind])[0]


@pytest.fixture(autouse=True)
def _enter_directory_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_customers().to_csv("customers.csv", index=False)


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.payloads.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.payloads = []
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/hunter2"
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def find_in_prefect_home(text):
    APILogWorker.drain_all()
    EventsWorker.drain_all()
    return find_files_containing(text, Path(os.environ["PREFECT_HOME"]))


def inject_read_errors(monkeypatch, *errors):
    """Make the first reads raise `errors`, and return the list that collects each attempt's settings."""
    attempts = []
    read_input = pipeline.read_input

    def read_or_raise(settings, **kwargs):
        attempts.append(settings)
        if len(attempts) <= len(errors):
            raise errors[len(attempts) - 1]
        return read_input(settings, **kwargs)

    monkeypatch.setattr(pipeline, "read_input", read_or_raise)
    return attempts


def test_flow_retries_transient_errors_and_attaches_summary(get_newest, webhook, monkeypatch):
    wrapped_error = InputError("The file cannot be read.")
    wrapped_error.__cause__ = OSError(errno.ESTALE, "Stale file handle")
    attempts = inject_read_errors(monkeypatch, ConnectionResetError(), wrapped_error)
    Path("job.yaml").write_text(f"k: 5\nnames: {{1: '<b>*Best* | x'}}\nwebhook: {webhook.url}")
    outcome = flows.segment(
        "customers.csv", config="job.yaml", settings=Settings(**UNTRACKED_SETTINGS), retries=2, retry_delay_seconds=0
    )
    assert (outcome.record.k, len(attempts)) == (3, 3)
    assert get_newest("flow_runs")["state_type"] == "COMPLETED"
    assert r"| 1 | \<b\>\*Best\* \| x | 100 | 33.3% |" in get_newest("artifacts")["data"]
    assert webhook.payloads == []


def test_documented_example_scores_match_published_assignments(get_newest):
    for name in ("customers.csv", "new_customers.csv"):
        make_customers().rename(columns={"id": "customer_id"}).to_csv(name, index=False)
    run_python_examples(ROOT / "docs/scheduling.md")
    assert pd.read_parquet("scores.parquet").segment.equals(pd.read_parquet("out/latest/assignments.parquet").segment)
    assert "Scored 300 rows" in get_newest("artifacts")["data"]


def test_held_back_run_fails_flow_and_notifies_webhook(get_newest, webhook):
    pd.concat([make_customers(), make_customers().head(1)]).to_csv("customers.csv", index=False)
    with pytest.raises(HeldBack) as held_back:
        flows.segment("customers.csv", settings=UNTRACKED_SETTINGS | {"webhook": webhook.url}, retries=2)
    assert get_newest("flow_runs")["state_type"] == "FAILED"
    assert get_newest("artifacts")["data"].startswith("# Held back")
    (payload,) = webhook.payloads
    assert (payload["status"], payload["run_id"]) == ("held_back", held_back.value.outcome.record.run_id)
    assert payload["gates"][0]["column"] == "id"
    assert "person-" not in json.dumps(payload)
    assert not find_in_prefect_home("person-") + find_in_prefect_home("hunter2")


def test_prefect_settings_neither_retry_nor_unmask(get_newest, monkeypatch):
    error = InputError("Cannot parse ", Sensitive("person-7"))
    attempts = inject_read_errors(monkeypatch, error, error, error)
    # Only a deployment's run prints the unmasked error.
    monkeypatch.setattr(prefect_flows, "deployment", SimpleNamespace(id="nightly"))
    overrides = {
        "flows.default_retries": 2,
        "tasks.default_retries": 2,
        "logging.log_prints": True,
        "results.persist_by_default": True,
        "tasks.default_persist_result": True,
        "debug_mode": True,
    }
    with temporary_settings(overrides):
        segment = prefect_flows._create_flow(flows.segment.fn)  # a flow reads its defaults when it is constructed
        with pytest.raises(InputError):
            segment("customers.csv")
    assert len(attempts) == 1
    assert not find_in_prefect_home("person-")


@pytest.mark.parametrize(("timezone", "expected"), [("Pacific/Honolulu", "2024-01-06"), ("Asia/Tokyo", "2024-01-07")])
def test_as_of_is_scheduled_date_in_timezone(get_newest, monkeypatch, timezone, expected):
    attempts = inject_read_errors(monkeypatch, FileNotFoundError())
    parameters = {"input": "{as_of}.csv", "timezone": timezone}
    state = Scheduled(scheduled_time=datetime(2024, 1, 7, 6, tzinfo=UTC))
    with get_client(sync_client=True) as client:
        flow_run = client.create_flow_run(flows.segment, parameters=parameters, state=state)
    with pytest.raises(MaskedError):
        run_flow(flows.segment, flow_run, parameters)
    assert (attempts[0].input, str(attempts[0].as_of)) == (f"{expected}.csv", expected)


def test_rejected_password_is_not_in_stored_parameters(get_newest):
    with pytest.raises(InputError, match="Percent-encode"):
        flows.segment(
            f"postgresql://ann:hunter2 hunter2@127.0.0.1:{find_free_port()}/shop", settings={"query": "SELECT 1"}
        )
    assert not find_in_prefect_home("hunter2")


def test_caller_gets_original_error_and_prefect_gets_safe_message(get_newest, webhook, monkeypatch, caplog):
    url = f"http://ann:hunter2@127.0.0.1:{find_free_port()}/a.csv?sig=hunter2"
    error = InputError('Column "spend" holds "', Sensitive("person-7"), f'" in {url}')
    error.__cause__ = ValueError(url)
    inject_read_errors(monkeypatch, error)
    with pytest.raises(InputError) as raised:
        flows.segment(url, settings=Settings(tracking_uri=url, webhook=webhook.url))
    assert raised.value is error
    assert 'Column "spend" holds "***"' in get_newest("flow_runs")["state"]["message"]
    assert webhook.payloads[0]["status"] == "failed"
    assert not find_in_prefect_home("person-") + find_in_prefect_home("hunter2")
    assert "hunter2" not in caplog.text + json.dumps(webhook.payloads)
    assert 'holds "***"' in caplog.text
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize(
    ("errors", "attempt_count"),
    [([TimeoutError()] * 3, 2), ([FileNotFoundError()], 1), ([OSError(errno.ENOSPC, "Full")], 1), ([KeyError()], 1)],
)
def test_retries_are_bounded_and_skip_permanent_errors(get_newest, webhook, monkeypatch, errors, attempt_count):
    attempts = inject_read_errors(monkeypatch, *errors)
    with pytest.raises(type(errors[0])):
        flows.segment("customers.csv", settings={"webhook": webhook.url}, retries=1, retry_delay_seconds=0)
    assert (len(attempts), len(webhook.payloads)) == (attempt_count, 1)


def test_direct_run_notifies_webhook(webhook):
    Path("job.yaml").write_text(f"webhook: {webhook.url}")
    assert main(["run", "absent.csv", "--config", "job.yaml", "--direct"]) == 2
    assert "absent.csv" in webhook.payloads[0]["text"]


def test_unreachable_webhook_does_not_change_exit_code(capfd, caplog):
    Path("job.yaml").write_text(f"webhook: http://127.0.0.1:{find_free_port()}/hunter2")
    assert main(["run", "absent.csv", "--config", "job.yaml", "--direct"]) == 2
    output = "".join(capfd.readouterr()) + caplog.text
    assert "webhook could not be reached" in output
    assert "hunter2" not in output
