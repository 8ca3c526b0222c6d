"""Conversion of an Arrow stream, such as a Polars frame or a DuckDB relation, to a DataFrame."""

import pandas as pd
import pyarrow as pa

from emcore.parsing.text import decode_dictionary, to_text


def read_arrow_stream(stream: object) -> pd.DataFrame:
    """Return the rows of `stream`, which has the method `__arrow_c_stream__`. A stream of scalars is column 0."""
    rows = pa.chunked_array(stream)
    if not pa.types.is_struct(rows.type):
        return pd.DataFrame({0: _simplify_column(rows).to_pandas()})
    # pandas stores an unnamed index as a column, which is not a feature.
    columns = [pair for pair in zip(rows.type.names, rows.flatten(), strict=True) if "__index_level_" not in pair[0]]
    table = pa.table([_simplify_column(column) for _, column in columns], [name for name, _ in columns])
    return table.to_pandas(date_as_object=False)


def _simplify_column(column: pa.ChunkedArray) -> pa.Array:
    """Return a nested column as text, as the parsers would, because pandas cannot convert every nested type."""
    cells = decode_dictionary(column)
    return to_text(cells) if pa.types.is_nested(cells.type) else cells
