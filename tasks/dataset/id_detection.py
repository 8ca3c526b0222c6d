"""Detect the id column of a table."""

import re

import pandas as pd

ID_NAME_PATTERN = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|key)$)|[a-z](?:ID|Id)$|(?i:^(?:cust|client|user|account|member)\w*id$)"
)


def detect_id_column(sample: pd.DataFrame) -> str | None:
    """Return the first column with unique values that has an id-like name, or is the first column and holds text."""
    for index, (name, column) in enumerate(sample.items()):
        is_candidate = ID_NAME_PATTERN.search(name) or (index == 0 and pd.api.types.is_string_dtype(column))
        if is_candidate and column.nunique() == len(column):
            return str(name)
    return None
