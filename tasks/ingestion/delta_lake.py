"""Copy the current version of a Delta Lake table to a scratch directory, so that every step reads the same rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from emcore.base.exceptions import InputError, Sensitive
from tasks.infrastructure.errors import translate_errors
from tasks.infrastructure.scratch_directory import ScratchDirectory
from tasks.ingestion.files import InputFile

if TYPE_CHECKING:
    from deltalake import DeltaTable

# A parallel scan returns the rows in a different order each time, which would change the fingerprint and the fit.
_SEQUENTIAL_SCAN = {"datafusion.execution.target_partitions": "1"}


def export_snapshot(directory: Path, name: str) -> list[InputFile]:
    """Return the rows of the table in `directory` as a temporary Parquet file. `name` is used in messages."""
    scratch = ScratchDirectory()
    path = scratch.path / "snapshot.parquet"
    with _open_table(directory, name) as table:
        batches = pa.RecordBatchReader.from_stream(table.scan(session_config=_SEQUENTIAL_SCAN))
        with pq.ParquetWriter(path, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
    return [InputFile.from_path(path, PurePath(PurePath(name).name), scratch)]


def list_active_file_names(directory: Path, name: str) -> set[str]:
    """Return the base names of the data files of the current version. Only the transaction log is read."""
    with _open_table(directory, name) as table:
        return {PurePath(unquote(uri)).name for uri in table.file_uris()}


@contextmanager
def _open_table(directory: Path, name: str) -> Iterator["DeltaTable"]:
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(f"{name} is a Delta Lake table. Install its reader with: pip install 'emseg[delta]'") from None

    def create_error(summary: str) -> InputError:
        return InputError(f"{name} cannot be read as a Delta Lake table (", Sensitive(summary), ").")

    with translate_errors(name, create_error):
        yield DeltaTable(directory.absolute())
