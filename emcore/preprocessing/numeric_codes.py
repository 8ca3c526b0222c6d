"""Tests that distinguish long numeric codes from quantities and timestamps by their values."""

import numpy as np
import pandas as pd

MIN_CODE_WIDTH = 9
MIN_SAME_WIDTH_SHARE = 0.98
MIN_DISTINCT_SHARE = 0.9

UNIX_TIME_WIDTHS = (10, 13, 16, 19)
"""The digit counts of Unix time in seconds, milliseconds, microseconds and nanoseconds."""
UNIX_SECONDS_RANGE = (10**9, 2**31)
"""From 2001 to 2038."""
COMPACT_TIMESTAMP_PATTERN = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-2]\d|3[01])(?:[01]\d|2[0-3])(?:[0-5]\d){0,2}"
MIN_TIMESTAMP_SHARE = 0.98

MAX_TRAILING_ZERO_SHARE = 0.5
MIN_TAIL_TEST_VALUES = 100
TAIL_SHARE = 0.05
MIN_TAIL_VALUES = 10
MAX_TAIL_SPACING_RATIO = 2.5
"""The median spacing in the upper tail, relative to all values. It is 1 for a uniform and 5 for a Gaussian sample."""


def find_fixed_width_integers(text: pd.Series) -> pd.Series | None:
    """Return the distinct integers in `text` if they are long, of one width and nearly unique, and otherwise None.

    Widths are compared among the distinct values, so that a repeated placeholder such as 0 counts once.
    """
    distinct_text = text.drop_duplicates()
    width = distinct_text.str.len().mode().iloc[0]
    if width < MIN_CODE_WIDTH:
        return None
    integers = text[text.str.fullmatch(f"[0-9]{{{width}}}")]
    distinct_integers = integers.drop_duplicates()
    min_distinct_count = max(MIN_SAME_WIDTH_SHARE * len(distinct_text), MIN_DISTINCT_SHARE * len(integers))
    return distinct_integers if len(distinct_integers) >= min_distinct_count else None


def is_distributed_as_code(integers: pd.Series) -> bool:
    """Return whether a result of `find_fixed_width_integers` is neither a timestamp nor a quantity.

    Codes are assigned evenly within a range that ends abruptly. A quantity is rounded, or becomes sparse toward its
    maximum. With fewer than MIN_TAIL_TEST_VALUES values, the two cannot be distinguished, and the result is False.
    """
    if len(integers) < MIN_TAIL_TEST_VALUES or _is_timestamp(integers):
        return False
    if integers.str.endswith("0").mean() > MAX_TRAILING_ZERO_SHARE:
        return False
    spacings = np.diff(np.sort(integers.astype(float)))
    tail_count = max(MIN_TAIL_VALUES, int(TAIL_SHARE * len(spacings)))
    return bool(np.median(spacings[-tail_count:]) <= MAX_TAIL_SPACING_RATIO * np.median(spacings))


def _is_timestamp(integers: pd.Series) -> bool:
    timestamp_mask = integers.str.fullmatch(COMPACT_TIMESTAMP_PATTERN)
    if len(integers.iloc[0]) in UNIX_TIME_WIDTHS:
        seconds = integers.str[: min(UNIX_TIME_WIDTHS)].astype("int64")
        timestamp_mask |= seconds.between(*UNIX_SECONDS_RANGE)
    return bool(timestamp_mask.mean() >= MIN_TIMESTAMP_SHARE)
