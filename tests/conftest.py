"""Keep the tests away from the servers of whoever runs them, and give them a published run."""

import atexit
import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tasks.infrastructure.telemetry import disable_telemetry

disable_telemetry()
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="emseg-prefect-")
atexit.register(shutil.rmtree, os.environ["PREFECT_HOME"], ignore_errors=True)
# The wheel and the MLflow models then find the kernels that the other tests have compiled.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parents[1] / ".numba_cache"))
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE"):
    os.environ.pop(name, None)


def pytest_collection_finish():
    """The libraries' objects last, and the collector would walk them again and again."""
    gc.freeze()


@pytest.fixture
def job(tmp_path):
    from tests.pipeline_helpers import Job

    return Job(tmp_path)


@pytest.fixture(scope="session")
def first_run(tmp_path_factory):
    """A job that has published `customers()`. Not to be changed."""
    from tests.pipeline_helpers import Job, make_customers

    job = Job(tmp_path_factory.mktemp("first_run"))
    job.run(make_customers(), as_of="2024-05-01")
    return job


@pytest.fixture
def published(job, first_run):
    """A copy of `first_run` to carry on from."""
    shutil.copytree(first_run.out, job.out, symlinks=True)
    shutil.copy(first_run.input, job.input)
    return job
