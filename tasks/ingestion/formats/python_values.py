"""Convert the Python values of a workbook, a JSON file or a SQL result to an Arrow array."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import pyarrow as pa


def to_arrow_array(values: Sequence[Any]) -> pa.Array:
    """Return a typed array if the values have compatible types, or else a string array."""
    types = set(map(type, values)) - {type(None)}
    if types == {date, datetime}:
        return pa.array([datetime.fromisoformat(value.isoformat()) if value else None for value in values])
    if len(types) <= 1 or types == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return pa.array([None if value is None else _format_value(value) for value in values], pa.string())


def _format_value(value: object) -> str:
    text = str(value)
    # As text, "1.234" could be parsed as a number with a thousands separator. "1.2340" cannot.
    return f"{text}0" if isinstance(value, float) and re.search(r"\.\d{3}$", text) else text
