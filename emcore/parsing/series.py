"""Parsing of a pandas Series as numbers, dates or labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emcore.base.exceptions import InputError, Sensitive
from emcore.base.options import ParseOptions
from emcore.base.typing import IntArray
from emcore.parsing.column_parser import ColumnParser, select_parser
from emcore.parsing.dates import (
    DATETIME_DTYPE,
    MIN_COMPACT_DATE,
    parse_compact_dates,
    parse_date_candidates,
    parse_numeric_dates,
)
from emcore.parsing.numbers import parse_number_candidates
from emcore.parsing.text import BOOLEAN_WORDS, PROBE_SIZE, count_words, is_text, normalize_label, to_arrow, to_text
from emcore.parsing.type_inference import (
    DATE_KINDS,
    NUMBER_KINDS,
    TypeStatistics,
    get_value_text,
    infer_type_statistics,
)

MAX_NUMERIC_LEVELS = 10
"""A text column with no more distinct integers than this may be a category."""
MAX_UNPARSED_COUNT = 10
MAX_UNPARSED_RATIO = 0.05
"""A column is text if its unparsable distinct values exceed both this ratio to the others and MAX_UNPARSED_COUNT."""
MAX_TESTED_VALUES = 5_000
MAX_EXAMPLE_LENGTH = 60
INTEGRAL_DECIMAL_REGEX = re.compile(r"^(-?[0-9]+)\.0+$")


def parse_column(column: pd.Series, parse_options: ParseOptions) -> pd.Series:
    """Return `column` as numbers, dates or booleans if all of its cells are such, and otherwise as text.

    Raises
    ------
    InputError
        If the format is ambiguous, or if a column of numbers or dates has a few unparsable cells.
    """
    if _is_already_parsed(column, "fiu", parse_options):
        return _convert_compact_dates(column)
    cells = to_arrow(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _wrap_series(column, ColumnParser("text", parse_options, keep_na=True).parse_values(cells))
    row_indices: slice | IntArray = slice(None)
    if is_text(cells):  # each distinct text is parsed once
        encoded = cells.dictionary_encode(null_encoding="encode")
        cells, row_indices = encoded.dictionary, np.asarray(encoded.indices)
    parser = _select_series_parser(column, infer_type_statistics(cells, parse_options), parse_options)
    if parser.kind == "text" and is_text(cells):
        _reject_partly_parsed(column.name, get_value_text(cells, parse_options).drop_null())
    values = _wrap_series(column, parser.parse_values(cells)[row_indices])
    return _convert_compact_dates(values) if parser.kind in ("integer", "number") else values


def parse_numbers(column: pd.Series, parse_options: ParseOptions) -> NDArray[np.float64]:
    """Return `column` as floats. Raise InputError for a cell that is not a finite number or missing."""
    values: NDArray[np.float64]
    if _is_already_parsed(column, "fiub", parse_options):
        values = column.to_numpy(np.float64)
    else:
        cells = to_arrow(column)
        statistics = infer_type_statistics(cells, parse_options)
        if "number" not in statistics.kinds:  # zero-padded numbers are accepted here
            cells = get_value_text(cells, parse_options)
            if (flags := _parse_booleans(cells)) is not None:
                return flags
            _validate_all_parsed(column.name, cells, parse_number_candidates(cells), "number")
        values = _select_series_parser(column, replace(statistics, kinds=NUMBER_KINDS), parse_options).parse_values(
            cells
        )
    if np.isinf(values).any():
        value = values[np.isinf(values)][0]
        raise InputError(f'Column "{column.name}" holds an infinite value. Fix it, or add "{value}" to `missing`.')
    return values


def parse_dates(column: pd.Series, parse_options: ParseOptions) -> pd.Series:
    """Return `column` as timestamps without a time zone. Raise InputError for a cell that is not a date."""
    if _is_already_parsed(column, "M", parse_options):
        return column
    cells = to_arrow(column)
    statistics = infer_type_statistics(cells, parse_options)
    if statistics.is_empty:
        return _wrap_series(column, np.full(len(column), "NaT", DATETIME_DTYPE))
    if "date" in statistics.kinds:
        return _wrap_series(
            column,
            _select_series_parser(column, replace(statistics, kinds=DATE_KINDS), parse_options).parse_values(cells),
        )
    text = get_value_text(cells, parse_options)
    timestamps = parse_numeric_dates(parse_numbers(column, parse_options)) if "number" in statistics.kinds else None
    _validate_all_parsed(
        column.name, text, parse_date_candidates(text) if timestamps is None else (timestamps, timestamps), "date"
    )
    return _wrap_series(column, timestamps)


def parse_labels(column: pd.Series, parse_options: ParseOptions) -> pd.Categorical:
    """Return `column` with sorted levels, each in its most frequent spelling. The text "NA" is kept as a level."""
    return build_categorical(*factorize_labels(column, parse_options))


def factorize_labels(column: pd.Series, parse_options: ParseOptions) -> tuple[IntArray, list[str | None]]:
    """Return a code for each cell, or -1, and the label of each code as `parse_labels` spells it, or None."""
    cells = column.astype(str).mask(column.isna()) if column.dtype == object else column
    codes, distinct = cells.array.factorize()
    texts = to_text(to_arrow(distinct), parse_options.missing, keep_na=True).to_pylist()
    spellings = [INTEGRAL_DECIMAL_REGEX.sub(r"\1", text) if text else "" for text in texts]
    row_counts = np.bincount(codes + 1, minlength=len(spellings) + 1)[1:]
    keys = [normalize_label(spelling) if spelling else None for spelling in spellings]
    label_by_key: dict[str | None, str | None] = {None: None}
    for _, spelling, key in sorted(zip((-row_counts).tolist(), spellings, keys, strict=True)):
        label_by_key.setdefault(key, " ".join(spelling.split()))
    return codes, [label_by_key[key] for key in keys]


def build_categorical(codes: IntArray, labels: Sequence[str | None]) -> pd.Categorical:
    """Return the label of each code, with sorted levels. `labels` may repeat. None and the code -1 are missing."""
    levels = sorted({label for label in labels if label is not None}, key=normalize_label)
    index_by_label: dict[str | None, int] = {level: index for index, level in enumerate(levels)}
    level_indices = np.array([*(index_by_label.get(label, -1) for label in labels), -1])
    return pd.Categorical.from_codes(level_indices[codes], levels, validate=False)


def _parse_booleans(text: pa.Array) -> NDArray[np.float64] | None:
    """Return 0 or 1 for each cell, or None if some cell is not a spelling of a boolean."""
    value_by_token = BOOLEAN_WORDS | {"0": 0, "0.0": 0, "1": 1, "1.0": 1}
    indices = pc.index_in(pc.utf8_lower(text), pa.array(list(value_by_token), text.type))
    if indices.null_count > text.null_count:
        return None
    return np.asarray(pa.array(list(value_by_token.values()), pa.float64()).take(indices))


def _is_already_parsed(column: pd.Series, dtype_kinds: str, parse_options: ParseOptions) -> bool:
    return isinstance(column.dtype, np.dtype) and column.dtype.kind in dtype_kinds and not parse_options.missing


def _wrap_series(column: pd.Series, values: Any) -> pd.Series:
    return pd.Series(values, index=column.index, name=column.name, copy=False)


def _select_series_parser(column: pd.Series, statistics: TypeStatistics, parse_options: ParseOptions) -> ColumnParser:
    if statistics.kind == "number" and not statistics.decimal_marks and "." in (statistics.ambiguous_example or ""):
        # A Series has no file dialect that suggests a decimal comma, so "1.234" is parsed as in Python.
        statistics = replace(statistics, ambiguous_example=None)
    return select_parser(column.name, statistics, parse_options)


def _convert_compact_dates(numbers: pd.Series) -> pd.Series:
    values = numbers.to_numpy(np.float64)
    non_null = values[~np.isnan(values)]
    if not len(non_null) or non_null.min() < MIN_COMPACT_DATE:
        return numbers
    if np.isnat(parse_compact_dates(non_null[:PROBE_SIZE])).any():
        return numbers
    dates = _wrap_series(numbers, parse_compact_dates(values))
    return dates if dates.count() == len(non_null) else numbers


def _get_unparsed_mask(candidates: tuple[NDArray[Any], NDArray[Any]]) -> NDArray[np.bool_]:
    first_values, second_values = candidates
    return np.asarray(np.isnan(first_values) & np.isnan(second_values))


def _validate_all_parsed(
    name: object, text: pa.Array, candidates: tuple[NDArray[Any], NDArray[Any]], type_name: str
) -> None:
    """Raise InputError if a non-null cell of `text` has no value in `candidates`."""
    if len(unparsed_values := text.filter(_get_unparsed_mask(candidates)).drop_null()):
        cell = " ".join(unparsed_values[0].as_py().replace('"', "'").split())[:MAX_EXAMPLE_LENGTH]
        raise InputError(
            f'Column "{name}" should hold {type_name}s, but has "',
            Sensitive(cell),
            '". Fix the value, add it to `missing`, or add the column to `exclude`.',
        )


def _reject_partly_parsed(name: object, text: pa.Array) -> None:
    """Raise InputError if only a few cells prevent parsing as numbers or dates, so that no category results."""
    distinct = text.unique()[:MAX_TESTED_VALUES]
    # More unparsable values than this make the column text, which its words or its first values usually prove.
    text_threshold = int(min(len(distinct) / 3, max(MAX_UNPARSED_COUNT, MAX_UNPARSED_RATIO * len(distinct))))
    if count_words(distinct) > text_threshold:
        return
    for type_name, parse_candidates in (("number", parse_number_candidates), ("date", parse_date_candidates)):
        if _get_unparsed_mask(parse_candidates(distinct[: 2 * text_threshold + 1])).sum() > text_threshold:
            continue
        candidates = parse_candidates(distinct)
        unparsed_mask = _get_unparsed_mask(candidates)
        unparsed_count = unparsed_mask.sum()
        values = distinct.filter(~unparsed_mask)
        # Levels such as 0, 1, 2, "3+" are a category. So are codes of which only some are all digits.
        is_quantity = len(values) > MAX_NUMERIC_LEVELS or pc.ascii_is_decimal(values).false_count > 0
        max_unparsed_count = min(len(values) / 2, max(MAX_UNPARSED_COUNT, MAX_UNPARSED_RATIO * len(values)))
        if is_quantity and unparsed_count <= max_unparsed_count:
            _validate_all_parsed(name, distinct, candidates, type_name)
