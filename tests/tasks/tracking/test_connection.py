"""Tracking directly to a database, with no MLflow server."""

import mlflow
from mlflow import MlflowClient

from tasks.config.tracking import TrackingSettings
from tasks.tracking import connection
from tests.warehouse_helpers import start_postgres_server


def test_postgresql_tracking_writes_artifacts_to_the_output_directory(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 300)
    with start_postgres_server() as uri:
        outcome = job.run(tracking_uri=uri)
        assert outcome.warnings == ()
        client = MlflowClient(uri, uri)
        link = outcome.record.mlflow
        assert job.get_champion_run_id(client, link.registered_model) == outcome.record.run_id
        assert "run.json" in {
            item.path for item in mlflow.artifacts.list_artifacts(run_id=link.run_id, tracking_uri=uri)
        }
    assert (job.out / "mlflow/artifacts" / link.run_id / "artifacts/model/MLmodel").is_file()
    assert not list(tmp_path.iterdir())


def test_creating_the_database_removes_only_its_own_temporary_files(tmp_path):
    destination = connection.TrackingDestination.from_settings(TrackingSettings(), tmp_path)
    destination.mlflow_directory.mkdir()
    for name in ("notes.draft.txt", "0123abcd.draft", "0123abcd.draft-journal"):
        (destination.mlflow_directory / name).touch()
    with destination.connect():
        assert [path.name for path in destination.mlflow_directory.glob("*.draft*")] == ["notes.draft.txt"]
