"""Reject ids that a spreadsheet has rounded, because different ids would be merged."""

import pyarrow as pa
import pyarrow.compute as pc

from emcore.base.exceptions import InputError, Sensitive
from emcore.parsing.text import is_text

ROUNDED_ID_PATTERN = r"^\s*\d([.,]\d{1,9})?[eE]\+(1[1-9]|[2-9]\d)\s*$"
"""A number of at least 12 digits, of which at most 10 remain. A shorter one, such as R's 1e+05, has lost no digit."""

FULL_PRECISION_ID_PATTERN = r"^\s*(\d{12,}|\d[.,]\d{11,}[eE]\+\d\d)\s*$"
"""A number of which at least 12 digits remain."""


def check_rounded_ids(name: str, ids: pa.Array) -> None:
    """Raise InputError if `ids`, raw values of column `name`, include a number rounded to scientific notation."""
    if not is_text(ids):
        return
    text = ids.cast(pa.large_string())
    rounded_ids = text.filter(pc.match_substring_regex(text, ROUNDED_ID_PATTERN))
    if len(rounded_ids) and pc.match_substring_regex(text, FULL_PRECISION_ID_PATTERN).true_count:
        # R and Arrow write a lower-case exponent, and omit only trailing zeros. A spreadsheet writes an upper-case one.
        rounded_ids = rounded_ids.filter(pc.match_substring(rounded_ids, "E"))
    if len(rounded_ids):
        raise InputError(
            f'Column "{name}" has ids in scientific notation, such as "',
            Sensitive(rounded_ids[0].as_py()),
            '". A spreadsheet has dropped their last digits, so different ids are now equal. '
            "Export the file again, with this column as text.",
        )
