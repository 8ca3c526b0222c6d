"""Remove the rows of a text file or sheet that are not data: empty rows, repeated headers and footers."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emcore.base.options import ParseOptions
from emcore.parsing.numbers import parse_number_candidates
from emcore.parsing.text import PADDING, try_cast
from tasks.ingestion.formats.header import CellType, Header, classify_cells

LABEL_CONTEXT_ROW_COUNT = 1_000
"""The number of last rows with which the label of a possible footer is compared."""

MAX_COMMENT_LIKE_SHARE = 0.5
TOTAL_SCREENING_ROW_COUNT = 50
MIN_SCREENING_NONZERO_COUNT = 10
MAX_TOTAL_COLUMNS = 30
TOTAL_RELATIVE_TOLERANCE = 1e-3

_TOTAL_LABEL = re.compile(
    r"(?i)(?:(?:grand |sub)?total[se]?|sum|summe|gesamt|totaal|average|mean|итого|合[计計]|总计) ?:?"
)
_COMMENT_PATTERNS = (
    r"\s|^[^\pL\pN]+$",  # several words, or a separator line
    r"\s\pL\pL",  # a later word of letters, which a timestamp or a phone number does not have
)


def drop_non_data_rows(
    name: str, batches: Iterable[pa.Table], header: Header, warnings: set[str]
) -> Iterator[pa.Table]:
    """Yield `batches` without empty rows, repetitions of the header, and totals or comments at the end."""
    # Each batch is delayed by one iteration, because only the last can have a footer.
    pending = pa.table([pa.nulls(0)] * len(header.names), names=list(header.names))
    for batch in batches:
        batch = _drop_rows_equal_to(batch, cells=())
        if header.raw_names:
            batch = _drop_rows_equal_to(batch, header.raw_names)
        if len(batch):
            if len(pending):
                yield pending
            pending = batch
    yield pending[: count_rows_above_footer(name, pending, warnings)]


def count_rows_above_footer(name: str, table: pa.Table, warnings: set[str]) -> int:
    """Return the number of data rows in `table`, and add a warning if it has a footer."""
    row_count = len(table)
    while row_count > 1 and _ends_with_footer(table[:row_count]):
        row_count -= 1
    if row_count < len(table):
        warnings.add(f"The last {len(table) - row_count} row(s) of {name} were excluded as totals or comments.")
    return row_count


def _to_trimmed_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim(column.cast(pa.string()).fill_null(""), PADDING)


def _drop_rows_equal_to(table: pa.Table, cells: Sequence[str]) -> pa.Table:
    """Drop the rows that consist of `cells`, followed by empty cells."""
    match_mask = np.ones(len(table), bool)
    for index, column in enumerate(table.columns):
        expected = cells[index] if index < len(cells) else ""
        match_mask &= np.asarray(pc.equal(_to_trimmed_text(column), expected))
        if not match_mask.any():
            return table
    return table.filter(~match_mask)


def _ends_with_footer(table: pa.Table) -> bool:
    if _ends_with_column_sums(table):
        return True
    cells = [_to_trimmed_text(column[-1:])[0].as_py() for column in table.columns]
    label_index, label = next(((index, cell) for index, cell in enumerate(cells) if cell), (0, ""))
    other_cells = [cell for cell in cells[label_index + 1 :] if cell]
    cells_above = _to_trimmed_text(table.column(label_index)[-LABEL_CONTEXT_ROW_COUNT:-1])
    if _TOTAL_LABEL.fullmatch(label):
        has_other_text = CellType.TEXT in classify_cells(other_cells, ParseOptions())
        return not has_other_text and pc.index(cells_above, label).as_py() < 0
    # A comment is the only cell in its row, and matches a pattern that most cells above it do not.
    if len(cells) == 1 or other_cells:
        return False
    return any(
        np.mean(pc.match_substring_regex(cells_above, pattern)) < MAX_COMMENT_LIKE_SHARE
        for pattern in _COMMENT_PATTERNS
        if pc.match_substring_regex(label, pattern).as_py()
    )


def _ends_with_column_sums(table: pa.Table) -> bool:
    """Return whether most nonzero numbers in the last row are the sums of their columns, regardless of its label."""
    number_count = 0
    sum_count = 0
    for column in table.columns[:MAX_TOTAL_COLUMNS]:
        tail = _parse_numbers(column[-TOTAL_SCREENING_ROW_COUNT:])
        if not np.isfinite(tail[-1]) or tail[-1] == 0:
            continue
        number_count += 1
        # A sum is large relative to the preceding rows. This test avoids parsing most columns in full.
        is_large = abs(tail[-1]) > abs(np.nansum(tail[:-1])) / 2
        if is_large and np.count_nonzero(np.nan_to_num(tail)) > MIN_SCREENING_NONZERO_COUNT:
            values = _parse_numbers(column)
            if np.isclose(np.nansum(values[:-1]), values[-1], rtol=TOTAL_RELATIVE_TOLERANCE):
                sum_count += 1
    return sum_count > number_count / 2


def _parse_numbers(column: pa.ChunkedArray) -> NDArray[np.float64]:
    """Parse `column` with the decimal mark that fails for fewer cells. A cell that fails becomes NaN."""
    if numbers := try_cast(column.cast(pa.string()), pa.float64()):
        return np.asarray(numbers)
    with_point, with_comma = parse_number_candidates(_to_trimmed_text(column).combine_chunks())
    return with_comma if np.isnan(with_comma).sum() < np.isnan(with_point).sum() else with_point
