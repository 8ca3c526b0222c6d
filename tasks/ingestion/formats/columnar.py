"""Read the formats that have typed columns: Parquet, Arrow and a DataFrame."""

from collections.abc import Iterable, Iterator
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from emcore.parsing.text import to_arrow
from tasks.config.input import InputSettings
from tasks.ingestion.files import InputFile
from tasks.ingestion.source import Source, check_column_count, get_rows_per_batch, group_consecutive

PARQUET_BUFFER_BYTES = 1 << 16
INT96_UNIT = "us"  # nanoseconds, the default, overflow outside the years 1677 to 2262
MAGIC_BYTES = 4
ARROW_FILE_MAGIC = b"ARROW1"


def open_parquet(file: InputFile, settings: InputSettings) -> Source:
    """Return a source that can be split at row group boundaries."""

    def read_batches(row_groups: list[int] | None = None) -> Iterator[pa.Table]:
        with (
            _open_native_file(file) as content,
            pq.ParquetFile(
                content, buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit=INT96_UNIT
            ) as parquet,
        ):
            schema = parquet.schema_arrow
            check_column_count(file.name, len(schema))
            yield from _slice_batches(schema, parquet.iter_batches(get_rows_per_batch(len(schema)), row_groups))

    def split_row_groups() -> list[Source]:
        with _open_native_file(file) as content:
            metadata = pq.read_metadata(content)
        row_counts = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
        parts = group_consecutive(row_counts, get_rows_per_batch(metadata.num_columns)) or [
            []
        ]  # an empty file still has a schema
        return [Source(file.name, partial(read_batches, row_groups), is_streaming=True) for row_groups in parts]

    return Source(file.name, read_batches, is_streaming=True, split=split_row_groups)


def open_arrow(file: InputFile, settings: InputSettings) -> Source:
    """Return a source for an Arrow IPC file (Feather) or stream."""

    def read_batches() -> Iterator[pa.Table]:
        with _open_native_file(file) as content:
            if file.read_bytes(len(ARROW_FILE_MAGIC)) == ARROW_FILE_MAGIC:
                reader = pa.ipc.open_file(content)
                yield from _slice_batches(reader.schema, map(reader.get_batch, range(reader.num_record_batches)))
            else:
                stream = pa.ipc.open_stream(content)
                yield from _slice_batches(stream.schema, stream)

    return Source(file.name, read_batches, is_streaming=True)


def open_frame(frame: pd.DataFrame) -> Source:
    """Return a source for `frame`. Named index levels become columns."""
    name = "the DataFrame"
    check_column_count(name, frame.shape[1])
    frame = frame.reset_index([level for level in frame.index.names if level and level not in frame.columns])
    names = [" ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in frame.columns]
    table = pa.table([to_arrow(column) for _, column in frame.items()], names=names)
    return Source(name, lambda: _slice_batches(table.schema, table.to_batches()))


def _open_native_file(file: InputFile) -> pa.NativeFile:
    """Open `file` for random access. A compressed file is decompressed into memory."""
    with file.path.open("rb") as raw:
        if raw.read(MAGIC_BYTES) == file.read_bytes(MAGIC_BYTES):
            return pa.OSFile(str(file.path))
    return pa.BufferReader(file.read_bytes())


def _slice_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    yield _flatten_columns(schema.empty_table())  # provides the columns if there are no rows
    rows_per_batch = get_rows_per_batch(len(schema))
    for batch in batches:
        for start in range(0, len(batch), rows_per_batch):
            yield _flatten_columns(pa.Table.from_batches([batch.slice(start, rows_per_batch)]))


def _flatten_columns(table: pa.Table) -> pa.Table:
    """Convert struct fields to columns, and drop the unnamed index that pandas stores."""
    while any(pa.types.is_struct(column_type) for column_type in table.schema.types):
        table = table.flatten()
    return table.select([index for index, name in enumerate(table.column_names) if "__index_level_" not in name])
