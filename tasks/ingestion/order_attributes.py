"""Aggregate the other columns of an order log, and its refunds, to one value per customer."""

from collections.abc import Iterable

import pandas as pd

from emcore.parsing import find_column
from tasks.config.input import InputSettings
from tasks.dataset.id_detection import ID_NAME_PATTERN
from tasks.dataset.order_features import LIFETIME_COLUMNS, WINDOW_COLUMNS

RETURN_RATE_COLUMN = "return_rate"
RESERVED_COLUMNS = (*LIFETIME_COLUMNS, *WINDOW_COLUMNS)

_RETURN_RATE_QUERY = f"""
    SELECT key, (sum(greatest(-amount, 0)) / nullif(greatest(sum(greatest(-amount, 0)), sum(greatest(amount, 0))), 0))
                ::DOUBLE AS {RETURN_RATE_COLUMN}
    FROM orders GROUP BY key
"""
_MEAN_QUERY = "SELECT key, round(avg({column}::DOUBLE), 9) AS {name} FROM order_lines GROUP BY key"
_LATEST_QUERY = "SELECT key, max({column}) AS {name} FROM order_lines GROUP BY key"
# Of equally frequent values, the most recent one is selected.
_MODE_QUERY = """
    SELECT key, max(struct_pack(line_count, last_day, level)).level AS {name}
    FROM (
        SELECT key, {column}::VARCHAR AS level, count(*) AS line_count, max(day) AS last_day
        FROM order_lines WHERE level IS NOT NULL GROUP BY ALL
    )
    GROUP BY key
"""


def find_attribute_columns(headers: Iterable[str], settings: InputSettings) -> dict[str, str]:
    """Map each of `headers` that the settings refer to, other than the id, to its column in `order_lines`."""
    reserved_names = (*RESERVED_COLUMNS, settings.id or "")
    names = sorted(
        name
        for name in headers
        if find_column(name, settings.referenced_columns) and not find_column(name, reserved_names)
    )
    return {name: f"attribute_{index}" for index, name in enumerate(names)}


def build_attribute_queries(frame: pd.DataFrame, settings: InputSettings) -> dict[str, str]:
    """Return the query for each additional per-customer column. `frame` supplies the names and dtypes of the log."""
    queries = {}
    for name, column in find_attribute_columns(frame.columns, settings).items():
        dtype_kind = frame[name].dtype.kind
        if dtype_kind == "M":
            template = _LATEST_QUERY
        elif dtype_kind in "fiub" and not (ID_NAME_PATTERN.search(name) or settings.is_category_column(name)):
            template = _MEAN_QUERY
        else:
            template = _MODE_QUERY
        queries[name] = template.format(column=column, name='"' + name.replace('"', '""') + '"')
    if find_column(RETURN_RATE_COLUMN, settings.referenced_columns) and not find_column(RETURN_RATE_COLUMN, queries):
        queries[RETURN_RATE_COLUMN] = _RETURN_RATE_QUERY
    return queries
