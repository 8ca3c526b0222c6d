"""Restore levels such as "NA" and "None", which `pandas.read_csv` and MLflow's CSV endpoint parse as NaN."""

from collections.abc import Collection, Sequence

import pandas as pd

from emcore.base.exceptions import InputError
from emcore.parsing import normalize_label

PANDAS_NA_TOKENS = (
    "NA",
    "None",
    "NaN",
    "nan",
    "-NaN",
    "-nan",
    "#NA",
    "#N/A N/A",
    "1.#IND",
    "-1.#IND",
    "1.#QNAN",
    "-1.#QNAN",
)
"""The default `na_values` of pandas, except those that are never a level, such as "null"."""
BLANK = ""


def find_na_levels(levels: Collection[str], seen_keys: Collection[str], has_missing: bool) -> list[str]:
    """Return the values of a fitted column that pandas parses as NaN, or an empty list if none of them is a level.

    `levels` are the stored levels, and `seen_keys` the normalized label of every level, including the pooled ones.
    The result ends with BLANK if the column also had missing cells.
    """
    pooled_keys = set(seen_keys) - {normalize_label(level) for level in levels}
    tokens = {
        normalize_label(token): token
        for token in PANDAS_NA_TOKENS
        if token in levels or normalize_label(token) in pooled_keys
    }
    return [*tokens.values(), BLANK] if tokens and has_missing else list(tokens.values())


def restore_na_levels(column: pd.Series, na_levels: Sequence[str]) -> pd.Series:
    """Replace NaN with the only one of `na_levels`. Raises InputError if NaN could be several of them."""
    values = column.astype(object)
    # A parser produces NaN, not None. One that left a token in the column has converted none of them.
    nan_mask = values.isna() & values.map(lambda value: isinstance(value, float)).astype(bool)
    if not nan_mask.any() or values.isin(PANDAS_NA_TOKENS).any():
        return column
    if len(na_levels) > 1:
        options = " or ".join(f'the level "{level}"' if level else "a missing value" for level in na_levels)
        raise InputError(
            f'Column "{column.name}": NaN is ambiguous. It could be {options}. Read the file with '
            'pd.read_csv(path, dtype=str, keep_default_na=False), or send JSON with "" for a missing value.'
        )
    return values.mask(nan_mask, na_levels[0])
