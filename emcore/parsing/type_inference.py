"""Inference of a column's type and text format from its cells."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from string import ascii_lowercase
from typing import Any, Literal, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emcore.base.options import ParseOptions
from emcore.parsing.dates import extract_short_dates, parse_date_candidates
from emcore.parsing.numbers import UNITS_WITHOUT_DECIMALS, extract_units, parse_number_candidates
from emcore.parsing.text import (
    NA,
    PADDING,
    PLACEHOLDERS,
    PROBE_SIZE,
    count_words,
    is_text,
    mask_markers,
    to_text,
    try_cast,
)

ConventionT = TypeVar("ConventionT")
Kind = Literal["integer", "number", "date", "flag", "text"]
KINDS: tuple[Kind, ...] = ("integer", "number", "date", "flag", "text")
TEXT_ONLY = frozenset[Kind]({"text"})
NUMBER_KINDS = TEXT_ONLY | frozenset[Kind]({"number"})
INTEGER_KINDS = NUMBER_KINDS | frozenset[Kind]({"integer"})
DATE_KINDS = TEXT_ONLY | frozenset[Kind]({"date"})
FLAG_KINDS = TEXT_ONLY | frozenset[Kind]({"flag"})

_TWO_LETTER_CODES = {"".join(pair) for pair in product(ascii_lowercase, repeat=2)} - {NA, "no"}
_REGIONS = {"emea", "apac", "apj", "latam", "mea", "mena", "anz", "eur", "europe", "asia", "africa", "oceania"}
REGION_LEVELS = frozenset(
    {*_REGIONS, *map(str.title, _REGIONS), *map(str.upper, _REGIONS | _TWO_LETTER_CODES), "eu", "uk"}
)
_REGION_CELLS = pa.array(sorted(REGION_LEVELS), pa.large_string())


@dataclass(frozen=True)
class TypeStatistics:
    """What the cells of a column show about its type and format.

    The statistics of batches are added with `+`, so that a column's parser is selected once, from all of its rows.
    """

    kinds: frozenset[Kind] = frozenset(KINDS)  # the kinds as which every cell can be parsed
    has_missing: bool = False
    decimal_marks: frozenset[str] = frozenset()  # each mark that some number requires
    day_first_values: frozenset[bool] = frozenset()  # each value of `day_first` that some date requires
    ambiguous_example: str | None = None  # a cell whose value depends on the decimal mark or on `day_first`
    units: frozenset[str] = frozenset()
    has_region: bool = False  # some cell is a region or a two-letter code, which makes "NA" a level too
    has_na_token: bool = False  # tested only in a batch that has no values
    short_dates: frozenset[tuple[int, ...]] = frozenset()  # the three fields of dates such as 24/01/15

    def __add__(self, other: Self) -> Self:
        return type(self)(
            kinds=self.kinds & other.kinds,
            has_missing=self.has_missing or other.has_missing,
            decimal_marks=self.decimal_marks | other.decimal_marks,
            day_first_values=self.day_first_values | other.day_first_values,
            ambiguous_example=self.ambiguous_example or other.ambiguous_example,
            units=self.units | other.units,
            has_region=self.has_region or other.has_region,
            has_na_token=self.has_na_token or other.has_na_token,
            short_dates=self.short_dates | other.short_dates,
        )

    def with_table_conventions(self, columns: Iterable["TypeStatistics"]) -> Self:
        """Return a copy with the decimal marks and date orders that the `columns` of the same kind require."""
        total = sum((column for column in columns if column.kind == self.kind), TypeStatistics())
        return replace(self, decimal_marks=total.decimal_marks, day_first_values=total.day_first_values)

    def with_decimal_point(self) -> Self:
        """Return a copy that requires "." as the decimal mark."""
        return replace(self, decimal_marks=frozenset({"."}))

    @property
    def lacks_convention(self) -> bool:
        """Whether some cell is ambiguous, and no cell determines the decimal mark or the date order."""
        return self.ambiguous_example is not None and not self.decimal_marks and not self.day_first_values

    @property
    def is_empty(self) -> bool:
        return len(self.kinds) == len(KINDS)

    @property
    def kind(self) -> Kind:
        return "number" if self.is_empty else next(kind for kind in KINDS if kind in self.kinds)


def infer_type_statistics(cells: pa.Array, parse_options: ParseOptions) -> TypeStatistics:
    """Return the type statistics of one batch of a column."""
    statistics = _infer_kinds(cells, parse_options)
    if is_text(cells) and statistics.kinds == TEXT_ONLY:
        return replace(statistics, has_region=_contains_any(cells, _REGION_CELLS))
    if is_text(cells) and statistics.is_empty:
        return replace(statistics, has_na_token=_contains_any(cells, pa.array([NA, NA.upper()])))
    return statistics


def _contains_any(cells: pa.Array, words: pa.Array) -> bool:
    return bool(pc.is_in(pc.utf8_trim(cells.cast(pa.large_string()), PADDING), words).true_count)


def _infer_kinds(cells: pa.Array, parse_options: ParseOptions) -> TypeStatistics:
    has_missing = bool(cells.null_count or parse_options.missing)
    if cells.null_count == len(cells):
        return TypeStatistics(has_missing=has_missing)
    if not is_text(cells):
        return TypeStatistics(_get_arrow_type_kinds(cells.type), has_missing)
    if not parse_options.missing and (statistics := _infer_unformatted_numbers(cells)):
        return statistics
    # The first cells usually prove that a column is text, which avoids parsing the others.
    if len(cells) > PROBE_SIZE and _infer_kinds(cells[:PROBE_SIZE], parse_options).kinds == TEXT_ONLY:
        return TypeStatistics(TEXT_ONLY)
    text = get_value_text(cells, parse_options)
    return TypeStatistics(has_missing=has_missing or text.null_count > 0) + _infer_non_null_kinds(text.drop_null())


def get_value_text(cells: pa.Array, parse_options: ParseOptions) -> pa.Array:
    """Return the text of a numeric, date or boolean column, with null for missing values and placeholders."""
    return mask_markers(to_text(cells, parse_options.missing), PLACEHOLDERS)


def _get_arrow_type_kinds(arrow_type: pa.DataType) -> frozenset[Kind]:
    if pa.types.is_integer(arrow_type):
        return INTEGER_KINDS
    if pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type) or pa.types.is_duration(arrow_type):
        return NUMBER_KINDS
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return DATE_KINDS
    return FLAG_KINDS if pa.types.is_boolean(arrow_type) else TEXT_ONLY


def _infer_non_null_kinds(text: pa.Array) -> TypeStatistics:
    if not len(text):
        return TypeStatistics()
    if statistics := _infer_unformatted_numbers(text):
        return statistics
    text = text.unique()
    if pc.is_in(pc.utf8_lower(text), pa.array(["true", "false"], text.type)).false_count == 0:
        return TypeStatistics(FLAG_KINDS)
    if count_words(text):
        return TypeStatistics(TEXT_ONLY)
    # The first cell is tested alone, so that a column of dates is not parsed as numbers in full.
    if _infer_number_format(text[:1]) and (statistics := _infer_number_format(text)):
        return _add_units(statistics, text)
    return _infer_date_format(text) or TypeStatistics(TEXT_ONLY)


def _add_units(statistics: TypeStatistics, text: pa.Array) -> TypeStatistics:
    """Return the `statistics` of the numbers in `text`, with their units and what those imply."""
    if _is_prefixed_code(text):
        return TypeStatistics(TEXT_ONLY)
    units = extract_units(text)
    if units & UNITS_WITHOUT_DECIMALS and statistics.lacks_convention:
        has_grouping_period = re.search(r"\d\.\d", statistics.ambiguous_example or "")
        statistics = replace(statistics, decimal_marks=frozenset({"," if has_grouping_period else "."}))
    return replace(statistics, units=units)


def _is_prefixed_code(text: pa.Array) -> bool:
    """Return whether `text` holds codes such as RM101. Whole amounts such as RM95 and RM120 vary in width."""
    if pc.match_substring_regex(text, r"^[A-Z]+\d+$").false_count:
        return False
    numbers = np.asarray(pc.replace_substring_regex(text, r"^[A-Z]+", "").cast(pa.float64()))
    is_consecutive = np.ptp(numbers) + 1 == len(numbers)
    return bool(is_consecutive) or len(pc.binary_length(text).unique()) == 1


def _infer_unformatted_numbers(text: pa.Array) -> TypeStatistics | None:
    """Return the statistics of numbers that Arrow can cast directly, or None if some cell is not one."""
    has_missing = text.null_count > 0
    if _is_all_digits(text[:PROBE_SIZE]) and _is_all_digits(text):
        digits = pc.ascii_ltrim(text, "-+")
        zero_padded_mask = pc.and_(pc.starts_with(digits, "0"), pc.greater(pc.binary_length(digits), 1))
        # A code such as 0042, or one too long for an integer, would not survive a round trip.
        is_code = zero_padded_mask.true_count or try_cast(pc.ascii_ltrim(text, "+"), pa.int64()) is None
        return TypeStatistics(TEXT_ONLY if is_code else INTEGER_KINDS, has_missing)
    values = try_cast(text, pa.float64())
    if values is None or pc.is_nan(values).true_count:
        return None
    for subset in (text[:PROBE_SIZE], text):
        decimal_text = subset.filter(pc.match_substring(subset, "."))
        if pc.match_substring_regex(decimal_text, r"^[-+]?[1-9]\d{0,2}\.\d{3}$").false_count:
            return TypeStatistics(NUMBER_KINDS, has_missing, decimal_marks=frozenset({"."}))
    return TypeStatistics(
        NUMBER_KINDS, has_missing, ambiguous_example=decimal_text[0].as_py() if len(decimal_text) else None
    )


def _is_all_digits(text: pa.Array) -> bool:
    return not pc.ascii_is_decimal(pc.ascii_ltrim(text, "-+")).false_count


def _infer_number_format(text: pa.Array) -> TypeStatistics | None:
    """Return the statistics of `text` as numbers, or None if some cell is not a number."""
    with_point, with_comma = parse_number_candidates(text)
    decimal_marks = _find_required_conventions({".": with_point, ",": with_comma})
    if decimal_marks is None:
        return None
    example = _find_ambiguous_example(text, with_point, with_comma)
    return TypeStatistics(NUMBER_KINDS, decimal_marks=decimal_marks, ambiguous_example=example)


def _infer_date_format(text: pa.Array) -> TypeStatistics | None:
    """Return the statistics of `text` as dates, or None if some cell is not a date."""
    month_first, day_first = parse_date_candidates(text)
    day_first_values = _find_required_conventions({False: month_first, True: day_first})
    if day_first_values is None:
        return None
    return TypeStatistics(
        DATE_KINDS,
        day_first_values=day_first_values,
        ambiguous_example=_find_ambiguous_example(text, month_first, day_first),
        short_dates=extract_short_dates(text),
    )


def _find_required_conventions(candidates: dict[ConventionT, NDArray[Any]]) -> frozenset[ConventionT] | None:
    """Return each convention that is the only one to parse some cell, or None if no convention parses some cell."""
    parsed_masks = {convention: ~np.isnan(values) for convention, values in candidates.items()}
    parse_counts = np.sum(list(parsed_masks.values()), axis=0)
    if not parse_counts.all():
        return None
    return frozenset(convention for convention, mask in parsed_masks.items() if (parse_counts[mask] == 1).any())


def _find_ambiguous_example(text: pa.Array, first_values: NDArray[Any], second_values: NDArray[Any]) -> str | None:
    """Return the first cell that both conventions parse, to different values."""
    indices = np.flatnonzero(~np.isnan(first_values) & ~np.isnan(second_values) & (first_values != second_values))
    return text[indices[0]].as_py() if len(indices) else None
