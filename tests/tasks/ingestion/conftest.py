import pandas as pd
import pytest

from tasks.config.input import InputSettings
from tasks.ingestion import read_input


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes text or bytes to a file, and reads it as a table."""

    def write_and_read(content, name="t.csv", **settings):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_input(InputSettings(input=path, **settings))

    return write_and_read


@pytest.fixture
def collect_rows():
    """Return a function that concatenates a table's batches, and asserts that they have the same dtypes."""

    def concatenate_batches(table):
        batches = list(table.iterate_batches())
        assert all(len(batch) and batch.dtypes.equals(batches[0].dtypes) for batch in batches)
        frame = pd.concat(batches)
        assert (len(frame), tuple(frame)) == (table.row_count, table.columns)
        return frame

    return concatenate_batches


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("tasks.ingestion.source.BATCH_CELLS", 16 * 50)
    monkeypatch.setattr("tasks.ingestion.formats.delimited.BLOCK_CHARACTERS", 600)
    monkeypatch.setattr("tasks.ingestion.formats.json_lines.RECORDS_PER_BATCH", 50)
