"""Parsers from raw cells to typed values. A saved model uses them to score raw rows."""

from emcore.parsing.headers import find_column
from emcore.parsing.levels import match_levels
from emcore.parsing.series import parse_column, parse_dates, parse_labels, parse_numbers
from emcore.parsing.text import normalize_header, normalize_label

__all__ = [
    "find_column",
    "match_levels",
    "normalize_header",
    "normalize_label",
    "parse_column",
    "parse_dates",
    "parse_labels",
    "parse_numbers",
]
