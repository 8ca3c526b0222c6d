"""Give a column the type of the operands that an expectation compares it with.

A suite is JSON, which has no dates, and its author need not know that the ids of a text file are read as text.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import Any

import pandas as pd
from great_expectations.expectations.expectation import Expectation

from tasks.dataset.id_normalization import format_ids, normalize_ids

Conversions = frozenset[tuple[str, Callable[[pd.Series], pd.Series]]]
"""Pairs of a column name and the function that converts that column."""

_OPERAND_NAMES = ("min_value", "max_value", "value_set")
_TYPE_INDEPENDENT_KEYWORDS = ("null", "unique", "regex", "like_pattern", "length", "strftime", "parseable", "json")
_TEXT_OPERAND = re.compile(r"""["'](-?[\d.]+|str_?|string(type)?|object_?)\\?["']""", re.IGNORECASE)
"""A quoted number, or the name of a text type."""
_NUMBER = re.compile(r"-?\d+(?P<fraction>\.\d+)?")


def convert_date_operands(expectation: Expectation, frame: pd.DataFrame) -> Expectation:
    """Return `expectation` with timestamps as its bounds and value set, if its column in `frame` holds timestamps."""
    column = getattr(expectation, "column", None)
    if column not in frame or frame[column].dtype.kind != "M":
        return expectation
    operands = {name: value for name in _OPERAND_NAMES if (value := getattr(expectation, name, None)) is not None}
    return expectation.copy(update={name: _to_timestamp(value) for name, value in operands.items()})


def select_conversions(expectation: Expectation, frame: pd.DataFrame, id_column: str | None) -> Conversions:
    """Return the conversions that the columns of `frame` need before `expectation` is evaluated on them."""
    arguments: Any = expectation.configuration.to_json_dict()["kwargs"]
    names = [*map(arguments.get, ("column", "column_A", "column_B")), *(arguments.get("column_list") or ())]
    subjects = [name for name in names if name in frame]
    conversions: dict[str, Callable[[pd.Series], pd.Series]] = {}
    if len(subjects) > 1:
        # A comparison with pd.NA gives pd.NA, which Great Expectations cannot use as a mask.
        conversions = {name: _to_unmasked for name in subjects if _is_masked(frame[name])}
    if id_column and id_column in frame and (id_column in subjects or arguments.get("row_condition")):
        other_columns = [frame[name] for name in subjects if name != id_column]
        is_type_independent = any(keyword in expectation.expectation_type for keyword in _TYPE_INDEPENDENT_KEYWORDS)
        needs_text = bool(_TEXT_OPERAND.search(json.dumps(arguments))) or (
            id_column in subjects and (is_type_independent or any(column.dtype.kind == "O" for column in other_columns))
        )
        if frame[id_column].dtype.kind not in "iufM" and not needs_text:
            conversions[id_column] = _to_numeric_ids
        elif isinstance(frame[id_column].dtype, pd.ArrowDtype):
            conversions[id_column] = _to_text_ids
    return frozenset(conversions.items())


def _to_timestamp(operand: Any) -> Any:
    """Return a date operand, or each in a list, in local time like the column. Any other operand is unchanged."""
    if isinstance(operand, list | set | tuple):
        return [_to_timestamp(value) for value in operand]
    if isinstance(operand, str | date):
        with suppress(ValueError):
            return pd.Timestamp(operand).tz_localize(None).to_pydatetime()
    return operand


def _is_masked(column: pd.Series) -> bool:
    return not isinstance(column.dtype, pd.ArrowDtype) and getattr(column.dtype, "na_value", None) is pd.NA


def _to_unmasked(column: pd.Series) -> pd.Series:
    """Return `column` with NaN for missing values. Integers remain exact if floats would round them."""
    is_exact = column.dtype.kind in "iufb" and not (column.astype(float).abs() >= 2**53).any()
    return column.astype(float) if is_exact else column.astype(object).where(column.notna(), float("nan"))


def _to_text_ids(ids: pd.Series) -> pd.Series:
    return format_ids(ids).to_pandas().set_axis(ids.index)


def _to_numeric_ids(ids: pd.Series) -> pd.Series:
    """Return each id that is a number as one. Other ids remain text."""
    values: list[object] = []
    for key, text in zip(normalize_ids(ids).to_pylist(), format_ids(ids).to_pylist(), strict=True):
        if key and (match := _NUMBER.fullmatch(key)):
            values.append(float(key) if match["fraction"] else int(key))
        else:
            values.append(text)
    return pd.Series(values, index=ids.index)
