"""Preserve the Arrow type of ids in a DataFrame."""

from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from emcore.parsing.text import decode_dictionary, is_text
from tasks.dataset.id_normalization import is_binary_type


def to_pandas_ids(ids: pa.Array, is_nullable: bool = False) -> Any:
    """Return `ids` as a pandas array that converts back to the same Arrow type, whatever values it holds.

    By default, pandas holds decimals, bytes and UUIDs as Python objects, from which Arrow infers a type per batch.
    With `is_nullable`, integers get a dtype that allows missing values.
    """
    if pa.types.is_decimal(ids.type) or is_binary_type(ids.type) or isinstance(ids.type, pa.UuidType):
        return pd.arrays.ArrowExtensionArray(ids)
    if pa.types.is_integer(ids.type) and is_nullable:
        return pd.arrays.IntegerArray(np.array(ids.fill_null(0)), np.array(ids.is_null()))
    return ids.to_pandas().array


def to_frame_with_ids(table: pa.Table | pa.RecordBatch, id_column: str, id_dtype: object | None = None) -> pd.DataFrame:
    """Return `table` as a DataFrame in which `id_column`, if present, keeps its type.

    `id_dtype` is the dtype that the ids had before a database returned them as another type.
    """
    if id_column not in table.column_names:
        return table.to_pandas()
    ids = decode_dictionary(table[id_column])
    if isinstance(id_dtype, pd.ArrowDtype):
        ids = _cast_ids(ids, id_dtype.pyarrow_dtype)
    frame = table.drop_columns([id_column]).to_pandas()
    frame.insert(table.column_names.index(id_column), id_column, to_pandas_ids(ids, is_nullable=ids.null_count > 0))
    return frame


def cast_wide_decimals(table: pa.Table) -> pa.Table:
    """Return `table` with its decimal256 columns as text, because DuckDB has no such type."""
    fields = [field.with_type(pa.string()) if pa.types.is_decimal256(field.type) else field for field in table.schema]
    return table.cast(pa.schema(fields))


def _cast_ids(ids: pa.Array, id_type: pa.DataType) -> pa.Array:
    if isinstance(id_type, pa.UuidType) and is_text(ids):
        return pa.array([UUID(text).bytes for text in ids.to_pylist()], id_type)
    return ids.cast(id_type)
