"""Parsing of dates in common text and numeric formats."""

import re
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emcore.parsing.text import try_cast

DATETIME_DTYPE = "datetime64[us]"
DAYS_OF_MONTH = frozenset(range(1, 32))
MONTH_NAMES = "january february march april may june july august september october november december"
MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(MONTH_NAMES.split(), 1) for length in (3, 4, None)}
# The time zone is matched and discarded: an order belongs to its local calendar day.
DATETIME_PATTERN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? +)?(?P<day>.*?)"
    # SAS puts a colon before the time and Db2 a hyphen. Oracle and Db2 put periods within it.
    r"(?:(?:[-T:]|,? +(?:at )?)(?P<hour>[01]?\d|2[0-3])[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"[\s\pZ]*(?P<half>[ap]m)? *(?:Z|[A-Z]{2,4}|[A-Z]+/[A-Z_/]+)? *(?:[-+]\d\d(?::?\d\d)?)?)?$"
)
COMPACT_DATETIME_PATTERN = r"^(\d{4})(\d\d)(\d\d)[T ](\d\d):?(\d\d):?(\d\d)"
FIELD_PATTERN = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
DATE_REGEX = re.compile(rf"{FIELD_PATTERN}[-/.,年 ]+{FIELD_PATTERN}(?:[-/.,月 ]+{FIELD_PATTERN})?[.月日]?")
SHORT_DATE_PATTERN = r"^(?P<first>\d\d)[-/.](?P<middle>\d\d?)[-/.](?P<last>\d\d?)(?P<time>\D.*|)$"
NO_YEAR = (0, 0, 0)
"""Represents a date that begins with a single digit, which cannot be a year."""
SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "us")
MIN_SERIAL = 1e4
MIN_COMPACT_DATE = 1900_01_01
MAX_COMPACT_DATE = 2099_12_31
COMPACT_TIME_FACTOR = 1_00_00_00
"""YYYYMMDDhhmmss is YYYYMMDD times this factor, plus hhmmss."""
MAX_FUTURE_YEARS = 10
"""A two-digit year denotes the latest year that is at most this far in the future."""


class NumericDateFormat(NamedTuple):
    """A format that stores a date as a number in the range [low, high)."""

    low: float
    high: float
    seconds_per_unit: float
    epoch_seconds: float  # the Unix time of the value 0


NUMERIC_FORMATS = (
    NumericDateFormat(MIN_SERIAL, 8e4, seconds_per_unit=86_400, epoch_seconds=SPREADSHEET_EPOCH.astype(np.int64) / 1e6),
    NumericDateFormat(1e8, 5e9, seconds_per_unit=1, epoch_seconds=0),
    NumericDateFormat(1e11, 5e12, seconds_per_unit=1e-3, epoch_seconds=0),
)
"""Spreadsheet serials, Unix seconds and Unix milliseconds."""


def parse_date_candidates(text: pa.Array) -> tuple[NDArray[np.datetime64], NDArray[np.datetime64]]:
    """Return the timestamps for month-first and for day-first order, with NaT where that order does not apply."""
    if iso_timestamps := try_cast(pc.if_else(pc.equal(text, ""), None, text), pa.timestamp("us")):
        return np.asarray(iso_timestamps), np.asarray(iso_timestamps)
    text = pc.replace_substring_regex(text, COMPACT_DATETIME_PATTERN, r"\1-\2-\3 \4:\5:\6")
    parts = pc.extract_regex(text, DATETIME_PATTERN)
    days = pc.struct_field(parts, "day").fill_null("").dictionary_encode()
    candidates = np.array([_parse_date_text(day) for day in days.dictionary.to_pylist()], dtype=DATETIME_DTYPE).reshape(
        -1, 2
    )
    timestamps = candidates[np.asarray(days.indices)] + _parse_time_of_day(parts)[:, None]
    return timestamps[:, 0], timestamps[:, 1]


def extract_short_dates(text: pa.Array) -> frozenset[tuple[int, ...]]:
    """Return the three fields of each date such as 24/01/15, whose year may be the first or the last."""
    if pc.match_substring_regex(text, r"^\d[-/.]").true_count:
        return frozenset({NO_YEAR})
    days = pc.replace_substring_regex(
        text.filter(pc.match_substring_regex(text, SHORT_DATE_PATTERN)), SHORT_DATE_PATTERN, r"\1 \2 \3"
    ).unique()
    return frozenset(tuple(map(int, day.split())) for day in days.to_pylist())


def move_year_to_end(text: pa.Array) -> pa.Array:
    """Rewrite year-first dates such as 24/01/15 in month/day/year order."""
    return pc.replace_substring_regex(text, SHORT_DATE_PATTERN, r"\2/\3/\1\4")


def parse_compact_dates(values: NDArray[np.float64]) -> NDArray[np.datetime64]:
    """Return numbers such as 20240131 and 20240131235959 as timestamps, and NaT for other numbers."""
    values = np.where(np.isfinite(values) & (values == np.floor(values)), values, 0)
    values = np.where(values > MAX_COMPACT_DATE, values, values.clip(min=0) * COMPACT_TIME_FACTOR)
    days, times = np.divmod(values, COMPACT_TIME_FACTOR)
    hours, minutes, seconds = times // 1_00_00, times // 1_00 % 100, times % 100
    valid_mask = (days >= MIN_COMPACT_DATE) & (days <= MAX_COMPACT_DATE)
    valid_mask &= (hours < 24) & (minutes < 60) & (seconds < 60)
    codes, distinct = pd.factorize(np.where(valid_mask, days, np.nan), use_na_sentinel=False)
    dates = [_build_date(text[:4], text[4:6], text[6:]) for text in map("{:.0f}".format, distinct)]
    time_of_day = (hours * 3600 + minutes * 60 + seconds).astype("timedelta64[s]")
    return np.asarray(np.array(dates, dtype=DATETIME_DTYPE)[codes] + time_of_day)


def parse_numeric_dates(values: NDArray[np.float64]) -> NDArray[np.datetime64]:
    """Return compact dates and numbers in one of NUMERIC_FORMATS as dates, and NaT for other numbers."""
    seconds = np.select(
        [(values >= date_format.low) & (values < date_format.high) for date_format in NUMERIC_FORMATS],
        [values * date_format.seconds_per_unit + date_format.epoch_seconds for date_format in NUMERIC_FORMATS],
        np.nan,
    )
    compact = parse_compact_dates(values)
    return np.where(np.isnat(compact), np.round(seconds * 1e3).astype("datetime64[ms]"), compact)


def format_as_numbers(days: pd.Series, example: float) -> pd.Series:
    """Invert `parse_numeric_dates`: return the dates as numbers in the format of `example`."""
    for date_format in NUMERIC_FORMATS:
        if date_format.low <= example < date_format.high:
            unix_seconds = (days - pd.Timestamp(0)).dt.total_seconds()
            return ((unix_seconds - date_format.epoch_seconds) / date_format.seconds_per_unit).round()
    return days.dt.strftime("%Y%m%d%H%M%S" if example > MAX_COMPACT_DATE else "%Y%m%d").astype(float)


def _parse_time_of_day(parts: pa.StructArray) -> NDArray[np.timedelta64]:
    def parse_field(name: str) -> NDArray[np.float64]:
        digits = pc.replace_substring(pc.struct_field(parts, name).fill_null(""), ",", ".")
        return np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.float64()))

    hour = parse_field("hour")
    meridiem = pc.utf8_lower(pc.struct_field(parts, "half").fill_null(""))
    hour = np.select([np.asarray(pc.equal(meridiem, name)) for name in ("am", "pm")], [hour % 12, hour % 12 + 12], hour)
    return np.round((hour * 3600 + parse_field("minute") * 60 + parse_field("second")) * 1e6).astype("timedelta64[us]")


@lru_cache(maxsize=100_000)
def _parse_date_text(text: str) -> tuple[date | None, date | None]:
    """Return the date for month-first and for day-first order, or None where that order does not apply."""
    spaced = re.sub(r"^(\d\d)([a-z]{3})(\d+)$", r"\1 \2 \3", text.lower())  # 31JAN2024
    if not (match := DATE_REGEX.fullmatch(spaced)):
        return None, None
    first, second, third = match.groups()
    if third is None:  # a month: "2024-01" or "Jan 2024", but not the number 2024.01
        year, month = (first, second) if first.isdigit() and len(first) == 4 else (second, first)
        is_month = len(year) == 4 and (month.isalpha() or re.search("[-/年]", text))
        parsed = _build_date(year, month, "1") if is_month else None
        return parsed, parsed
    if first.isdigit() and len(first) == 4:
        parsed = _build_date(first, second, third)
        return parsed, parsed
    if first.isalpha() or second.isalpha():
        parsed = _build_date(third, first, second) if first.isalpha() else _build_date(third, second, first)
        return parsed, parsed
    month_first = _build_date(third, first, second)
    day_first = _build_date(third, second, first)
    # 24-01-15 may also have the year first, and 97/01/15 or 24/1/5 can have it nowhere else.
    if ("-" in text and len(third) == 2) or ("/" in text and (int(first) not in DAYS_OF_MONTH or len(third) == 1)):
        month_first = month_first or _build_date(first, second, third)
    # No locale writes month.day.year with periods.
    return (None if "." in text and day_first else month_first), day_first


def _build_date(year: str, month: str, day: str) -> date | None:
    try:
        full_year = int(year)
        if len(year) == 2:
            max_year = date.today().year + MAX_FUTURE_YEARS
            full_year = max_year - (max_year - full_year) % 100
        return date(full_year, MONTH_NUMBERS.get(month) or int(month), int(day)) if len(year) in (2, 4) else None
    except ValueError:
        return None
