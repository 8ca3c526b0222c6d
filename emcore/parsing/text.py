"""Conversion of cells to normalized text, with missing-value markers replaced by null."""

import unicodedata
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

SPREADSHEET_ERRORS = (
    "#div/0!",
    "#n/a",
    "#name?",
    "#null!",
    "#num!",
    "#ref!",
    "#value!",
    "#spill!",
    "#calc!",
    "#error!",
)
NA = "na"  # missing, unless it is North America or Namibia
MISSING_TOKENS = ("", "n/a", "n.a.", "<na>", "null", "(null)", "\\n", *SPREADSHEET_ERRORS)
# These can be real categories or names ("None", "Nan"), so they are missing only among numbers, dates or flags.
PLACEHOLDERS = ("none", "nan", "nat", "missing", "unknown", "?", ".", "-", "--", "\u2013", "\u2014", "0000-00-00")
BOOLEAN_WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
PROBE_SIZE = 64
"""The number of leading cells that are tested before a slower test of the whole column."""
PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"


def normalize_label(label: str) -> str:
    """Return a comparison key that ignores letter case, whitespace, Unicode form and a trailing period."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")


def normalize_header(name: object) -> str:
    """Return the `normalize_label` key of a header, with underscores treated as spaces."""
    return normalize_label(str(name).replace("_", " "))


def to_arrow(column: pd.Series | ExtensionArray) -> pa.Array:
    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # Python objects of several types
        cells = pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)
    return decode_dictionary(cells)


def decode_dictionary(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `cells` as one contiguous array without dictionary encoding or views, which many kernels lack."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()  # avoids copying one chunk
    if pa.types.is_dictionary(cells.type):
        return decode_dictionary(cells.dictionary).take(cells.indices)
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    return cells.cast(pa.large_binary()) if pa.types.is_binary_view(cells.type) else cells


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def count_words(text: pa.Array) -> int:
    """Return the number of cells that can be neither a number nor a date. This is much faster than parsing them."""
    # Unicode normalization may turn other characters into digits.
    return int(pc.match_substring_regex(text, r"(?i)[0-9]|inf|[^[:ascii:]]").false_count)


def to_text(cells: pa.Array, missing: Iterable[str] = (), keep_na: bool = False) -> pa.Array:
    """Return trimmed text, with null for the default missing-value tokens and those in `missing`."""
    try:
        text = cells.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # lists, or bytes that are not text
        text = pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pa.large_string())
    markers = [*MISSING_TOKENS, *missing]
    if not keep_na:
        markers.append(NA)
    return mask_markers(pc.utf8_trim(text, PADDING), markers)


def format_bytes(value: bytes) -> str:
    """Return `value` as text if it is printable UTF-8, and otherwise as a hexadecimal literal."""
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else f"0x{value.hex()}"


def try_cast(text: pa.Array, arrow_type: pa.DataType) -> pa.Array | None:
    """Return `text` cast to `arrow_type`, or None if Arrow cannot parse every cell."""
    try:
        text[:PROBE_SIZE].cast(arrow_type)  # Arrow is slow for each invalid cell, so fail early
        return text.cast(arrow_type)
    except pa.ArrowInvalid:
        return None


def mask_markers(text: pa.Array, markers: Iterable[str]) -> pa.Array:
    """Replace each cell that equals one of `markers`, ignoring letter case, with null."""
    marker_mask = pc.is_in(pc.utf8_lower(text), pa.array([marker.lower() for marker in markers], text.type))
    return pc.if_else(marker_mask, None, text) if marker_mask.true_count else text
