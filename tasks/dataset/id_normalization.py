"""Format and normalize ids, so that different representations of one id compare equal."""

from decimal import Decimal
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emcore.parsing.text import decode_dictionary, format_bytes, to_arrow, to_text

ZERO_FRACTION_PATTERN = r"^(-?\d+)\.(?:00?|0{4,})$|^(-?\d{4,})\.000$"
"""Matches an integer id with a zero fraction, and captures the integer. RE2 syntax, for both Arrow and DuckDB.

An export writes 17850 as 17850.0 whenever the id column has a missing value. An id such as 1.000 does not match,
because it may be 1000 with a thousands separator.
"""
ZERO_FRACTION_REPLACEMENT = r"\1\2"
SCIENTIFIC_PATTERN = r"^\d(?:\.\d+[eE]\+?|e\+)\d\d?$"
"""A float as Java, R or Arrow writes it. A hexadecimal id such as 1e10 does not match."""
CASE_INSENSITIVE_PATTERN = r"^[^@]+@[^@]+\.[^@]+$|^[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$"
"""An e-mail address or a UUID."""


def normalize_ids(ids: object) -> pa.Array:
    """Return the comparison key of each of the array-like `ids`. Every join and grouping by id uses this key."""
    values = _to_id_array(ids)
    text = format_ids(values)
    if pa.types.is_integer(values.type):
        return text
    # The substring tests are much faster than the regular expressions.
    if pc.match_substring(text, ".").true_count or pc.match_substring(text, "+").true_count:
        text = pc.replace_substring_regex(text, ZERO_FRACTION_PATTERN, ZERO_FRACTION_REPLACEMENT)
        text = _expand_exponents(text, pc.match_substring_regex(text, SCIENTIFIC_PATTERN))
    lowercase_text = pc.ascii_lower(text)
    if lowercase_text.equals(text):
        return text
    return pc.if_else(pc.match_substring_regex(text, CASE_INSENSITIVE_PATTERN), lowercase_text, text)


def format_ids(ids: object) -> pa.Array:
    """Return the array-like `ids` as text. A number has no exponent or zero fraction, and text is unchanged."""
    values = _to_id_array(ids)
    if isinstance(values.type, pa.UuidType):
        return pa.array([value and str(UUID(bytes=value)) for value in values.storage.to_pylist()], pa.large_string())
    if is_binary_type(values.type):
        return pa.array([None if value is None else format_bytes(value) for value in values.to_pylist()], "large_utf8")
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        text = values.cast(pa.large_string())
        text = _expand_exponents(text, pc.match_substring(text, "e", ignore_case=True))
        return pc.replace_substring_regex(text, r"\.0+$", "")
    if pa.types.is_nested(values.type):
        return to_text(values)
    return values.cast(pa.large_string())


def is_binary_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` holds bytes, of fixed or variable length."""
    return arrow_type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(arrow_type)


def _to_id_array(ids: object) -> pa.Array:
    return decode_dictionary(ids) if isinstance(ids, pa.Array | pa.ChunkedArray) else to_arrow(pd.Series(ids))


def _expand_exponents(text: pa.Array, mask: pa.Array) -> pa.Array:
    """Rewrite the numbers that `mask` selects in positional notation."""
    if not mask.true_count:
        return text
    expanded = [f"{Decimal(number):f}" for number in text.filter(mask).to_pylist()]
    replacements = pc.replace_substring_regex(pa.array(expanded, text.type), r"\.0+$", "")
    return pc.replace_with_mask(text, mask.fill_null(False), replacements)
