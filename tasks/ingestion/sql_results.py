"""Write the pages of a SQL result to Parquet files."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emcore.parsing.text import try_cast
from tasks.ingestion.formats.python_values import to_arrow_array

Page = Sequence[Sequence[Any]]

_NATIVE_TYPE_NAMES = {"bool", "int", "float", "str", "date", "timedelta", "NoneType"}


def write_pages(names: list[str], pages: Iterable[Page], directory: Path, tuple_indices: set[int]) -> list[Path]:
    """Write `pages` to files in `directory`, and return their paths.

    Types are inferred from each page's values. A page with a new schema starts a new file, and schema inference
    reconciles the files later. In the columns at `tuple_indices`, parenthesized text is a tuple and not a number.
    """
    paths: list[Path] = []
    for schema, tables in groupby(_convert_pages(names, pages, tuple_indices), key=lambda table: table.schema):
        paths.append(directory / f"{len(paths)}.parquet")
        with pq.ParquetWriter(paths[-1], schema) as writer:
            for table in tables:
                writer.write_table(table)
    return paths


def _convert_pages(names: list[str], pages: Iterable[Page], tuple_indices: set[int]) -> Iterator[pa.Table]:
    columns = [pa.nulls(0)] * len(names)
    for page in pages:
        # An all-null column takes its type from the previous page, which avoids starting a new file.
        pairs = zip(map(_convert_column, zip(*page, strict=True)), columns, strict=True)
        columns = [current.cast(previous.type) if current.type == pa.null() else current for current, previous in pairs]
        for index in tuple_indices:
            columns[index] = _bracket_tuples(columns[index])
        yield pa.table(columns, names=names)
    yield pa.table([column[:0] for column in columns], names=names)  # provides the columns if there are no rows


def _convert_column(values: Sequence[Any]) -> pa.Array:
    types = set(map(type, values))
    if types - {type(None)} == {Decimal}:
        return _convert_decimals(values)
    if {value_type.__name__ for value_type in types} <= _NATIVE_TYPE_NAMES:
        return to_arrow_array(values)
    return to_arrow_array(list(map(_to_native_value, values)))


def _bracket_tuples(column: pa.Array) -> pa.Array:
    """Write "(1,1)" as "[1,1]", because the number parser reads parentheses as a minus sign."""
    return pc.replace_substring_regex(column, r"^\((.*,.*)\)$", r"[\1]") if column.type == pa.string() else column


def _convert_decimals(values: Sequence[Decimal | None]) -> pa.Array:
    """Convert to int64 if possible, because float64 would round a long id. Integers beyond 64 bits remain text."""
    text = pa.array([None if value is None else f"{value:f}" for value in values], pa.string())
    if integers := try_cast(pc.replace_substring_regex(text, r"\.0+$", ""), pa.int64()):
        return integers
    non_integer_count = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")).false_count
    return text.cast(pa.float64()) if non_integer_count else text


def _to_native_value(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)  # keep the local date and time, as for a timestamp in a file
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return value if type(value).__name__ in _NATIVE_TYPE_NAMES else str(value)
