"""The registry and the outbox over consecutive runs."""

import shutil
import subprocess

import pytest
import requests
from mlflow import MlflowClient

from emcore.base.exceptions import InputError
from flows.cli import main
from tasks.config.tracking import TrackingSettings
from tasks.infrastructure.sockets import bind_loopback_socket
from tasks.outcome import HeldBack
from tasks.storage.run_store import RunStore
from tasks.tracking import connection, steps
from tasks.tracking.connection import TrackingDestination
from tasks.tracking.outbox import Outbox
from tasks.tracking.ui import open_ui
from tests.fixtures.make_format_1 import FIXTURE_DIRECTORY
from tests.server_helpers import (
    find_files_containing,
    find_free_port,
    is_listening,
    make_customers,
    start_process,
    wait_for_page,
)


def test_champion_changes_only_on_publish_and_rollback(job, tmp_path):
    first = job.run(2).record
    second = job.run(3).record
    assert job.get_champion_run_id() == second.run_id

    job.run(1)
    trial = job.run(4, trial=True, scale="standard", experiment="ideas").record
    with pytest.raises(HeldBack) as raised:
        job.run(5, make_customers().drop(columns="visits"))
    assert job.get_champion_run_id() == second.run_id
    assert len(job.client.search_model_versions()) == 3
    assert job.client.get_run(trial.mlflow.run_id).data.metrics["ari_with_champion"] > 0.9
    held_back_run = job.client.get_run(raised.value.outcome.record.mlflow.run_id)
    assert (held_back_run.info.status, held_back_run.data.tags["status"]) == ("FAILED", "held_back")

    shutil.copytree(job.out, tmp_path / "copy", symlinks=True)
    assert main(["rollback", "--out", str(tmp_path / "copy")]) == 0
    assert job.get_champion_run_id() == second.run_id
    assert main(["rollback", "--out", str(job.out)]) == 0
    assert job.get_champion_run_id() == first.run_id


def test_missed_runs_are_uploaded_when_server_recovers(job, job_factory, capfd, monkeypatch):
    """The server is `emseg ui` on another job's store, which must show that job's run and stop on SIGTERM."""
    host_job = job_factory()
    port = find_free_port()
    host_run_id = host_job.run().record.mlflow.run_id
    remote_settings = {"tracking_uri": f"http://ann:hunter2@127.0.0.1:{port}", "keep": 1}
    missed_outcomes = [job.run(day, **remote_settings) for day in (3, 1)]
    assert missed_outcomes[0].is_latest
    assert missed_outcomes[0].record.mlflow.run_id is None
    assert any("MLflow" in warning for warning in missed_outcomes[0].record.warnings)

    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 300)
    with start_process("emseg", "ui", "--out", host_job.out, "--port", port, stdout=subprocess.DEVNULL) as server:
        wait_for_page(server, port, "/health")
        assert "<html" in requests.get(f"http://127.0.0.1:{port}", timeout=300).text
        client = MlflowClient(f"http://127.0.0.1:{port}", f"http://127.0.0.1:{port}")
        assert client.get_run(host_run_id).info.status == "FINISHED"

        backfill = job.run(2, **remote_settings | {"keep": None})
        name = backfill.record.mlflow.registered_model
        assert backfill.warnings == ()
        assert len(client.search_model_versions(f"name = '{name}'")) == 3
        assert job.get_champion_run_id(client, name) == missed_outcomes[0].record.run_id
        assert client.get_model_version_by_alias("emseg", "champion").run_id == host_run_id

        assert "MLFLOW_TRACKING_URI" in steps.sync_champion_alias(job.out)[0]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", remote_settings["tracking_uri"])
        assert main(["rollback", "--out", str(job.out)]) == 0
        assert job.get_champion_run_id(client, name) == backfill.record.run_id
    assert not is_listening(port)
    assert not Outbox(job.out).list_run_ids()
    assert not find_files_containing("hunter2", job.out) + find_files_containing("hunter2", host_job.out)
    assert "hunter2" not in "".join(capfd.readouterr())


def test_connection_to_unresponsive_server_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with bind_loopback_socket(0) as listener:
        settings = TrackingSettings(tracking_uri=f"http://127.0.0.1:{listener.getsockname()[1]}")
        opened = steps.open_tracking_run(settings, tmp_path, "current")
    assert "timed out" in opened.warnings[0]
    assert Outbox(tmp_path).list_run_ids() == {"current"}


def test_uncommitted_run_is_marked_killed(job):
    opened = steps.open_tracking_run(TrackingSettings(), job.out, "uncommitted")
    assert steps.log_runs(TrackingSettings(), job.out, None) == ()
    assert job.client.get_run(opened.link.run_id).info.status == "KILLED"
    assert not Outbox(job.out).list_run_ids()


def test_rejected_run_does_not_block_later_runs(job):
    job.input.with_name("file").touch()
    job.client.create_experiment("unwritable", str(job.input.with_name("file")))
    rejected = job.run(1, experiment="unwritable").record
    outcome = job.run(2)
    assert job.get_champion_run_id() == outcome.record.run_id
    assert steps.get_undelivered_run_ids(job.out) == {rejected.run_id}
    assert rejected.run_id in outcome.warnings[0]


def test_a_deleted_experiment_stays_deleted_and_tracking_continues(job):
    first = job.run(1).record
    deleted_id = job.client.get_experiment_by_name("emseg").experiment_id
    job.client.delete_experiment(deleted_id)
    job.client.delete_experiment(job.client.create_experiment("emseg (2)"))

    second = job.run(2)
    tracked_run = job.client.get_run(second.record.mlflow.run_id)
    assert second.warnings == ()
    assert tracked_run.info.status == "FINISHED"
    assert job.client.get_experiment(tracked_run.info.experiment_id).name == "emseg (3)"
    assert job.client.get_experiment(deleted_id).lifecycle_stage == "deleted"
    assert job.get_champion_run_id() == second.record.run_id
    assert not Outbox(job.out).list_run_ids()

    assert main(["rollback", "--out", str(job.out)]) == 0
    assert job.get_champion_run_id() == first.run_id


def test_retention_keeps_a_bounded_number_of_undelivered_runs(job, monkeypatch):
    monkeypatch.setattr(steps, "MAX_RETAINED_UNDELIVERED", 2)
    with bind_loopback_socket(0) as listener:
        unavailable_uri = f"http://127.0.0.1:{listener.getsockname()[1]}"
    run_ids = [job.run(day, tracking_uri=unavailable_uri, keep=1).record.run_id for day in (1, 2, 3)]
    assert [run.run_id for run in RunStore(job.out).list_runs()] == run_ids[1:]

    assert steps.log_runs(TrackingSettings(), job.out, None) == ()
    assert len(job.client.search_model_versions()) == 2
    assert not Outbox(job.out).list_run_ids()


def test_an_undelivered_run_that_is_not_anonymized_uploads_no_files(job):
    shutil.copytree(FIXTURE_DIRECTORY / "table/runs", job.out / "runs")
    record = RunStore(job.out).get_latest()
    Outbox(job.out).add_run(record.run_id)
    (warning,) = steps.log_runs(TrackingSettings(), job.out, None)
    assert "not in MLflow's registry" in warning

    experiment_id = job.client.get_experiment_by_name("emseg").experiment_id
    (tracked_run,) = job.client.search_runs([experiment_id], "tags.status = 'published'")
    assert tracked_run.data.metrics["k"] == record.k
    assert not job.client.list_artifacts(tracked_run.info.run_id)
    assert not job.client.search_model_versions()
    assert not Outbox(job.out).list_run_ids()


def test_disabled_tracking_creates_no_files(job):
    shutil.rmtree(job.out)
    assert job.run(track=False).record.mlflow is None
    assert not (job.out / "mlflow").exists()
    assert steps.sync_champion_alias(job.out) == ()


def test_relative_sqlite_uri_is_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        TrackingDestination.from_settings(TrackingSettings(tracking_uri="sqlite:///m.db"), tmp_path).uri
        == f"sqlite:///{tmp_path}/m.db"
    )


def test_ui_reports_why_it_does_not_start(job, tmp_path, capsys):
    with pytest.raises(InputError, match="No run"):
        open_ui(TrackingSettings(), tmp_path, find_free_port())
    with bind_loopback_socket(0) as listener, pytest.raises(InputError, match="--port"):
        open_ui(TrackingSettings(), job.out, listener.getsockname()[1])
    open_ui(TrackingSettings(tracking_uri="http://ann:hunter2@127.0.0.1:1"), tmp_path, find_free_port())
    assert "http://ann:***@127.0.0.1:1" in capsys.readouterr().out
