"""Write and list a run's Parquet tables."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

import pandas as pd
import pyarrow as pa

from tasks.storage.table_writer import open_parquet_writer


@dataclass(frozen=True)
class RunMetadata:
    """The columns that are appended to every output table."""

    run_id: str
    as_of: date


def add_run_metadata(frame: pd.DataFrame, metadata: RunMetadata) -> pa.Table:
    """Return `frame` with the fields of `metadata` as its last columns. An input column of the same name is renamed."""
    table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    if object_dtypes := {name: object for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.ArrowDtype)}:
        # pandas cannot parse the name of such a dtype in the metadata, and so could not read the file.
        readable = pa.Table.from_pandas(frame[:0].astype(object_dtypes), table.schema, preserve_index=False)
        table = table.replace_schema_metadata(readable.schema.metadata)
    for name, value in vars(metadata).items():
        if name in table.column_names:
            table = table.rename_columns({name: f"{name} (input)"})
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table


class ParquetTableWriter:
    """A context manager that writes a Parquet file, with one row group per frame."""

    def __init__(self, path: Path, metadata: RunMetadata) -> None:
        self._metadata = metadata
        self._stack = ExitStack()
        self._write_batch = self._stack.enter_context(open_parquet_writer(path))

    def write_frame(self, frame: pd.DataFrame) -> None:
        """Append the rows of `frame`, with the metadata columns."""
        self._write_batch(add_run_metadata(frame, self._metadata))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stack.close()


def write_table(path: Path, frame: pd.DataFrame, metadata: RunMetadata) -> None:
    """Write `frame` and the metadata columns to the Parquet file `path`."""
    with ParquetTableWriter(path, metadata) as writer:
        writer.write_frame(frame)


def list_parquet_parts(path: Path) -> list[Path]:
    """Return the files of a table in row order. On a cluster, a table is a directory with one file per partition."""
    return sorted(path.glob("*.parquet")) if path.is_dir() else [path]
