"""Stream a table to a Parquet, CSV or xlsx file. The extension selects the format."""

import os
import secrets
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from emcore.base.exceptions import InputError
from emcore.parsing.text import decode_dictionary
from tasks.storage.cell_text import format_cells, is_number_type
from tasks.storage.output_formats import TABLE_SUFFIXES, check_format
from tasks.storage.xlsx import open_xlsx_writer

WriteBatch = Callable[[pa.Table], None]

XLSX_MAX_ROWS = 1_048_575  # excludes the header

# In a CSV file, text that starts with this gets a leading apostrophe.
_FORMULA_PREFIX_PATTERN = r"(?:[\s\pZ]*[=+\-@]|[\t\r\n])"

# A signed number is not a formula, and may be an id, so it is written unchanged.
_SIGNED_NUMBER_PATTERN = r"^[+-]\d+(?:\.\d+)?$"


def check_row_count(path: Path, row_count: int) -> None:
    """Raise InputError if the format of `path` cannot hold `row_count` rows. Call it before computing the rows."""
    if path.suffix.lower() == ".xlsx" and row_count > XLSX_MAX_ROWS:
        raise InputError(
            f"{path} cannot hold {row_count:,} rows: the limit of a sheet is {XLSX_MAX_ROWS:,}. Use .csv or .parquet."
        )


@contextmanager
def open_table_writer(path: Path) -> Iterator[WriteBatch]:
    """Yield a function that appends a batch. `path` is replaced atomically, and only if the block succeeds.

    The first batch defines the columns, so write an empty batch for a table with no rows.
    """
    check_format(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".emseg-{secrets.token_hex(8)}.tmp")
    row_count = 0

    def write_checked_batch(batch: pa.Table) -> None:
        nonlocal row_count
        row_count += len(batch)
        check_row_count(path, row_count)
        write_batch(batch)

    try:
        with _WRITERS[path.suffix.lower()](temporary_path) as write_batch:
            yield write_checked_batch
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def open_parquet_writer(path: Path) -> Iterator[WriteBatch]:
    """Write one row group per batch, directly to `path`."""
    writer: pq.ParquetWriter | None = None

    def write_batch(batch: pa.Table) -> None:
        nonlocal writer
        if not writer:
            # Floats and the ids in the first column do not repeat, so dictionary encoding would only cost time.
            names = [field.name for field in list(batch.schema)[1:] if not pa.types.is_floating(field.type)]
            writer = stack.enter_context(pq.ParquetWriter(path, batch.schema, use_dictionary=names))
        writer.write_table(batch.cast(writer.schema), row_group_size=max(len(batch), 1))

    with ExitStack() as stack:
        yield write_batch


@contextmanager
def _open_csv_writer(path: Path) -> Iterator[WriteBatch]:
    has_header = False

    def write_batch(batch: pa.Table) -> None:
        nonlocal has_header
        names = _escape_formulas(pa.array(batch.column_names)).to_pylist()
        columns = [_to_csv_column(decode_dictionary(column)) for column in batch.columns]
        csv.write_csv(pa.table(columns, names), file, csv.WriteOptions(include_header=not has_header))
        has_header = True

    with path.open("wb") as file:
        file.write(BOM_UTF8)  # Excel needs it to detect UTF-8
        yield write_batch


def _to_csv_column(values: pa.Array) -> pa.Array:
    """Return a column that Arrow can write. It quotes every string."""
    if is_number_type(values.type) or pa.types.is_boolean(values.type) or pa.types.is_date(values.type):
        return values
    return _escape_formulas(format_cells(values))


def _escape_formulas(text: pa.Array) -> pa.Array:
    formula_mask = pc.match_substring_regex(text, f"^{_FORMULA_PREFIX_PATTERN}")
    if not formula_mask.true_count:
        return text
    formula_mask = pc.and_not(formula_mask, pc.match_substring_regex(text, _SIGNED_NUMBER_PATTERN))
    return pc.if_else(formula_mask, pc.binary_join_element_wise("'", text, ""), text)


def unescape_formulas(text: pa.Array) -> pa.Array:
    """Return the text that was written, given the cells of a CSV file."""
    return pc.replace_substring_regex(text, f"^'({_FORMULA_PREFIX_PATTERN})", r"\1")


_WRITERS = dict(zip(TABLE_SUFFIXES, (open_parquet_writer, _open_csv_writer, open_xlsx_writer), strict=True))
