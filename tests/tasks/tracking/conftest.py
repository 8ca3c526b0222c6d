import shutil

import pytest
from mlflow import MlflowClient

from flows import pipeline
from tasks.config.tracking import TrackingSettings
from tasks.settings import load_settings
from tasks.tracking.connection import TrackingDestination
from tests.server_helpers import FAST_SETTINGS, make_customers


class TrackedJob:
    """Runs the pipeline with MLflow tracking, in one output directory."""

    def __init__(self, directory):
        self.input = directory / "customers.parquet"
        self.out = directory / "out"

    def run(self, day=1, frame=None, **settings):
        (make_customers(day) if frame is None else frame).to_parquet(self.input)
        defaults = {"input": str(self.input), "out": self.out, "as_of": f"2024-06-{day:02}"}
        return pipeline.segment(load_settings(None, FAST_SETTINGS | defaults | settings))

    @property
    def client(self):
        uri = TrackingDestination.from_settings(TrackingSettings(), self.out).uri
        return MlflowClient(uri, uri)

    def get_champion_run_id(self, client=None, name="emseg"):
        return (client or self.client).get_model_version_by_alias(name, "champion").tags["emseg_run_id"]


@pytest.fixture(scope="session")
def job_factory(tmp_path_factory):
    """Return a job factory. Each job gets a copy of one empty database, because creating one takes seconds."""
    template = TrackingDestination.from_settings(TrackingSettings(), tmp_path_factory.mktemp("template"))
    with template.connect():
        pass

    def create_job():
        job = TrackedJob(tmp_path_factory.mktemp("job 100% é"))
        shutil.copytree(template.mlflow_directory, job.out / "mlflow")
        return job

    return create_job


@pytest.fixture
def job(job_factory):
    return job_factory()
