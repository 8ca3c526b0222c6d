import secrets
import tempfile

import pandas as pd
import pytest

from flows.cli import main
from tasks.config.input import InputSettings
from tasks.ingestion import read_input
from tests.pipeline_helpers import FAST_SETTINGS
from tests.warehouse_helpers import ObjectStore, configure_s3_endpoint, start_postgres_server, start_web_server


@pytest.fixture(scope="session")
def postgres():
    with start_postgres_server() as url:
        yield url


@pytest.fixture(scope="session")
def s3_server():
    store = ObjectStore()
    with start_web_server(store) as store.endpoint:
        yield store


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The S3 server, with a new bucket at `.url` and an s3fs client in `.files`."""
    import s3fs

    configure_s3_endpoint(s3_server.endpoint, monkeypatch)
    s3_server.reset()
    s3_server.files = s3fs.S3FileSystem(endpoint_url=s3_server.endpoint, use_listings_cache=False)
    s3_server.url = f"s3://bucket-{secrets.token_hex(4)}"
    s3_server.files.mkdir(s3_server.url)
    return s3_server


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    """Redirect temporary files to an empty directory, and return it."""
    directory = tmp_path / "temporary"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.fixture
def read_rows():
    return lambda location, **settings: pd.concat(
        read_input(InputSettings(input=location, **settings)).iterate_batches()
    )


@pytest.fixture
def emseg(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in `tmp_path`, and returns its exit code and its output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        fast_flags = [f"--set={name}={value}" for name, value in FAST_SETTINGS.items()] if arguments[0] == "run" else []
        direct_flags = ["--direct"] if arguments[0] in ("run", "score") else []
        exit_code = main([arguments[0], *fast_flags, *direct_flags, *map(str, arguments[1:])])
        return exit_code, "".join(capsys.readouterr())

    return run_command
