"""Selection and application of one parser for all cells of a column."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emcore.base.exceptions import InputError, Sensitive
from emcore.base.options import ParseOptions
from emcore.parsing.dates import DATETIME_DTYPE, DAYS_OF_MONTH, NO_YEAR, move_year_to_end, parse_date_candidates
from emcore.parsing.numbers import NO_UNIT, parse_number_candidates
from emcore.parsing.text import is_text, to_text, try_cast
from emcore.parsing.type_inference import Kind, TypeStatistics, get_value_text

MAX_DISTINCT_YEARS = 14
"""A field of a short date with more distinct values than this is assumed to be the day."""
MONTHS_OF_YEAR = frozenset(range(1, 13))


@dataclass(frozen=True)
class ColumnParser:
    """A parser that converts every batch of one column in the same way.

    Parameters
    ----------
    kind : Kind
    parse_options : ParseOptions
    has_missing : bool
        Whether integers and booleans need a nullable dtype.
    keep_na : bool
        Whether the text "NA" is a level instead of a missing value.
    decimal_comma : bool
        Whether an ambiguous number has a decimal comma.
    day_first, year_first : bool
        The field order of an ambiguous date. By default, the month is first.
    """

    kind: Kind
    parse_options: ParseOptions
    has_missing: bool = True
    keep_na: bool = False
    decimal_comma: bool = False
    day_first: bool = False
    year_first: bool = False

    def parse_values(self, cells: pa.Array) -> Any:
        """Return an array for pandas, whose dtype depends only on the parser. An unparsable cell becomes missing."""
        match self.kind:
            case "integer":
                return self._parse_integers(cells)
            case "number":
                return self._parse_numbers(cells)
            case "date":
                return self._parse_dates(cells)
            case "flag":
                flags = get_value_text(cells, self.parse_options) if is_text(cells) else cells
                return flags.cast(pa.bool_()).to_pandas().astype("boolean" if self.has_missing else bool).array
            case "text":
                return to_text(cells, self.parse_options.missing, self.keep_na).to_pandas().array

    def _parse_integers(self, cells: pa.Array) -> Any:
        if is_text(cells):
            cells = self._try_cast(cells, pa.int64()) or pc.ascii_ltrim(get_value_text(cells, self.parse_options), "+")
        # Unsigned 64-bit values, often hashes, may not fit the signed type.
        integers = cells if cells.type == pa.uint64() else cells.cast(pa.int64())
        if not self.has_missing:
            return np.asarray(integers)
        values = integers.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get)
        return values.mask(values.isin(_parse_missing_markers(self.parse_options.missing, "number"))).array

    def _parse_numbers(self, cells: pa.Array) -> NDArray[np.float64]:
        if pa.types.is_duration(cells.type):
            values = np.asarray(cells) / np.timedelta64(1, "D")
        elif not is_text(cells):
            values = np.asarray(cells.cast(pa.float64(), safe=False))
        elif not self.decimal_comma and (numbers := self._try_cast(cells, pa.float64())):
            values = np.asarray(numbers)
        else:
            distinct = get_value_text(cells, self.parse_options).fill_null("").dictionary_encode()
            with_point, with_comma = parse_number_candidates(distinct.dictionary)
            distinct_values = (
                _coalesce(with_comma, with_point) if self.decimal_comma else _coalesce(with_point, with_comma)
            )
            values = distinct_values[np.asarray(distinct.indices)]
        missing_markers = _parse_missing_markers(self.parse_options.missing, "number")
        return np.where(np.isin(values, missing_markers), np.nan, values) if len(missing_markers) else values

    def _parse_dates(self, cells: pa.Array) -> NDArray[np.datetime64]:
        if is_text(cells):
            distinct = get_value_text(cells, self.parse_options).fill_null("").dictionary_encode()
            text = move_year_to_end(distinct.dictionary) if self.year_first else distinct.dictionary
            month_first, day_first = parse_date_candidates(text)
            distinct_values = _coalesce(day_first, month_first) if self.day_first else _coalesce(month_first, day_first)
            timestamps = distinct_values[np.asarray(distinct.indices)]
        else:
            local_timestamps = pc.local_timestamp(cells) if getattr(cells.type, "tz", None) else cells
            timestamps = np.asarray(local_timestamps.cast(pa.timestamp("us"), safe=False), dtype=DATETIME_DTYPE)
        missing_mask = np.isin(timestamps, _parse_missing_markers(self.parse_options.missing, "date"))
        return np.where(missing_mask, np.array("NaT", timestamps.dtype), timestamps)

    def _try_cast(self, text: pa.Array, arrow_type: pa.DataType) -> pa.Array | None:
        return try_cast(text, arrow_type) or try_cast(get_value_text(text, self.parse_options), arrow_type)


def select_parser(name: object, statistics: TypeStatistics, parse_options: ParseOptions) -> ColumnParser:
    """Return the parser for the column `name`.

    Raises
    ------
    InputError
        If the column mixes units, or if its format is ambiguous. The message names the setting that resolves it.
    """
    if statistics.is_empty and statistics.has_na_token:  # the rows to score may all be from North America
        return ColumnParser("text", parse_options, keep_na=True)
    if statistics.kind == "number":
        return _select_number_parser(name, statistics, parse_options)
    if statistics.kind == "date":
        return _select_date_parser(name, statistics, parse_options)
    return ColumnParser(statistics.kind, parse_options, statistics.has_missing, keep_na=statistics.has_region)


def infer_day_first(columns: Iterable[TypeStatistics]) -> bool | None:
    """Return the date order that a table's dates determine, or None. A few rows to score often determine none."""
    date_columns = [column for column in columns if column.kind == "date"]
    day_first_values = {value for column in date_columns for value in column.day_first_values}
    if len(day_first_values) != 1 or any(_may_be_year_first(column, day_first=None) for column in date_columns):
        return None
    return day_first_values.pop()


def _select_number_parser(name: object, statistics: TypeStatistics, parse_options: ParseOptions) -> ColumnParser:
    # An amount without a currency has that of the others, but a 5 next to 5% could be either 5% or 500%.
    units = statistics.units if "%" in statistics.units else statistics.units - {NO_UNIT}
    if len(units) > 1:
        unit_names = " and ".join(sorted(units))
        raise InputError(f'Column "{name}" mixes {unit_names}. Convert it to one unit, or add it to `exclude`.')
    if parse_options.decimal is not None:
        return ColumnParser("number", parse_options, decimal_comma=parse_options.decimal == ",")
    if statistics.ambiguous_example is not None and len(statistics.decimal_marks) != 1:
        raise InputError(
            '"',
            Sensitive(statistics.ambiguous_example),
            f'" in column "{name}" could have a decimal mark or a thousands separator. Set `decimal` to "." or ",".',
        )
    return ColumnParser("number", parse_options, decimal_comma=statistics.decimal_marks == {","})


def _select_date_parser(name: object, statistics: TypeStatistics, parse_options: ParseOptions) -> ColumnParser:
    day_first = parse_options.day_first
    if _may_be_year_first(statistics, day_first):
        if day_first is None and all(first in DAYS_OF_MONTH for first, _, _ in statistics.short_dates):
            example = "/".join(f"{field:02}" for field in max(statistics.short_dates))
            raise InputError(
                'Dates such as "',
                Sensitive(example),
                f'" in column "{name}" could have the year or the day first. '
                "Set `day_first` to true for the day, or to false for the year or the month.",
            )
        return ColumnParser("date", parse_options, year_first=True)
    if day_first is not None:
        if statistics.ambiguous_example and statistics.day_first_values == {not day_first}:
            raise InputError(f'Column "{name}" has dates that contradict `day_first: {str(day_first).lower()}`.')
        return ColumnParser("date", parse_options, day_first=day_first)
    if statistics.ambiguous_example is not None and len(statistics.day_first_values) != 1:
        raise InputError(
            '"',
            Sensitive(statistics.ambiguous_example),
            f'" in column "{name}" could have the day or the month first. Set `day_first` to true or false.',
        )
    return ColumnParser("date", parse_options, day_first=statistics.day_first_values == {True})


def _may_be_year_first(statistics: TypeStatistics, day_first: bool | None) -> bool:
    """Return whether the short dates may start with the year, given the setting `day_first`.

    The test uses the whole column, because 12-03-05 alone is a valid date in any order.
    """
    if day_first or not statistics.short_dates or NO_YEAR in statistics.short_dates:
        return False
    first_values, middle_values, last_values = map(set, zip(*statistics.short_dates, strict=True))
    if not (middle_values <= MONTHS_OF_YEAR and last_values <= DAYS_OF_MONTH):
        return False
    if not first_values <= DAYS_OF_MONTH:
        return True
    if day_first is None:
        return not _is_first_field_day(first_values, last_values)
    if max(first_values) <= max(MONTHS_OF_YEAR):  # the first field may also be the month
        return middle_values != {1} and len(last_values) > 2 * max(len(first_values), 2)
    return not (True in statistics.day_first_values and _is_first_field_day(first_values, last_values))


def _is_first_field_day(first_values: set[int], last_values: set[int]) -> bool:
    """Return whether the first field is the day and the last field is the year.

    Days have more distinct values than years. If both have few, the last field must also be the more plausible year.
    """
    current_year = date.today().year % 100
    if max(last_values) > current_year >= max(first_values):
        return False
    if not (len(first_values) > len(last_values) or len(first_values) == len(last_values) == 1):
        return False
    # Dates on the first day of each month can span any number of years.
    exceeds_year_count = len(first_values) > MAX_DISTINCT_YEARS and last_values != {1}
    return exceeds_year_count or max(first_values) > current_year or max(last_values) >= max(first_values)


def _coalesce(preferred: NDArray[Any], fallback: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isnan(preferred), fallback, preferred)


@cache
def _parse_missing_markers(missing: tuple[str, ...], kind: Kind) -> NDArray[Any]:
    """Return the markers in `missing` as numbers or dates, so that -200 also matches -200.0."""
    parse_candidates = parse_date_candidates if kind == "date" else parse_number_candidates
    values, _ = parse_candidates(pa.array(missing, pa.string()))
    return np.extract(~np.isnan(values), values)
