"""Detect the header among the first rows of a text file or sheet."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emcore.base.exceptions import InputError
from emcore.base.options import ParseOptions
from emcore.parsing import normalize_header
from emcore.parsing.dates import parse_date_candidates
from emcore.parsing.numbers import parse_number_candidates
from emcore.parsing.type_inference import get_value_text
from tasks.config.input import InputSettings
from tasks.ingestion.source import check_column_count, get_default_column_name

Row = list[str]

HEAD_ROW_COUNT = 200
"""The number of leading rows from which the layout is detected."""

PLAUSIBLE_YEARS = range(1901, 2100)

# These two patterns classify most cells much faster than the parsers do.
_SIMPLE_NUMBER_PATTERN = r"^-?\d+(?:\.\d+)?$"
_POSSIBLY_PARSABLE_PATTERN = r"(?i)[^ -/:-~]|inf"
_NUMERIC_COLUMN_NAME = re.compile("[0-9]{1,6}")


class CellType(IntEnum):
    MISSING = 0
    TEXT = 1
    NUMBER = 2
    DATE = 3


@dataclass(frozen=True)
class Header:
    """The column names, and the extent of the rows above the data."""

    names: tuple[str, ...]
    row_count: int  # includes title rows
    raw_names: tuple[str, ...] = ()  # the main header row, which concatenated files repeat; empty if there is none


def classify_cells(cells: list[str], options: ParseOptions) -> NDArray[np.int_]:
    """Return the `CellType` of each cell, with shape (len(cells),)."""
    encoded = get_value_text(pa.array(cells, pa.string()), options).fill_null("").dictionary_encode()
    values = encoded.dictionary
    types = np.select(
        [np.asarray(values) == "", _match_pattern(values, _SIMPLE_NUMBER_PATTERN)],
        [CellType.MISSING, CellType.NUMBER],
        CellType.TEXT,
    )
    for cell_type, parse in ((CellType.NUMBER, parse_number_candidates), (CellType.DATE, parse_date_candidates)):
        candidate_mask = (types == CellType.TEXT) & _match_pattern(values, _POSSIBLY_PARSABLE_PATTERN)
        if candidate_mask.any():
            unparsed_mask = np.isnan(parse(values.filter(candidate_mask))).all(axis=0)
            types[candidate_mask] = np.where(unparsed_mask, CellType.TEXT, cell_type)
    return np.asarray(types[np.asarray(encoded.indices)])


def detect_header(name: str, head: list[Row], settings: InputSettings, warnings: set[str]) -> Header:
    """Detect the header of the file `name` in `head`, its first non-empty rows with trimmed cells.

    `settings.skip_rows` and `settings.header` override the detection. Each unusual result is added to `warnings`.
    """
    width = max(map(len, head))
    check_column_count(name, width)
    if (settings.skip_rows or 0) >= len(head):
        raise InputError(
            f"`skip_rows` is {settings.skip_rows}, but the header must be in the first {len(head)} rows of {name}."
        )
    detector = _HeaderDetector([row + [""] * (width - len(row)) for row in head], settings)
    start = detector.find_table_start() if settings.skip_rows is None else settings.skip_rows
    end = detector.find_header_end(start) if settings.header is None else min(start + settings.header, len(head))
    if start == end:
        if settings.skip_rows is None:
            start = detector.find_first_data_row(start)
        most_common_width, _ = Counter(map(len, head[start:])).most_common(1)[0]
        column_count = max(most_common_width, len(head[start]))
        header = Header(tuple(map(get_default_column_name, range(column_count))), row_count=start)
    else:
        names, main_index = detector.build_names(start, end)
        column_count = max(map(len, head[start:end]))
        header = Header(tuple(names[:column_count]), row_count=end, raw_names=tuple(head[main_index]))
    if start and settings.skip_rows is None:
        warnings.add(f"The first {start} row(s) of {name} were skipped as a title. Set `skip_rows` to override this.")
    if settings.header is None and not header.raw_names:
        warnings.add(
            f"{name} appears to have no header, so its columns are named column_1, column_2 and so on. "
            "Set `header` to override this."
        )
    elif settings.header is None and end - start > 1:
        warnings.add(f"{name} appears to have {end - start} header rows. Set `header` to override this.")
    return header


def _match_pattern(values: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(values, pattern))


def _forward_fill(row: Row) -> Row:
    """Repeat the text of a merged cell in each column that it spans."""
    filled_cells = accumulate(row, lambda previous, cell: cell or previous, initial="")
    return list(filled_cells)[1:]


class _HeaderScore(NamedTuple):
    """The evidence that a row contains the column names. Scores compare lexicographically."""

    configured_name_count: int
    distinct_name_count: int
    text_count: int


class _HeaderDetector:
    """Compares each of the first rows with the column types, which are inferred from the lower half of those rows.

    A typed column is one that contains mostly numbers or mostly dates.
    """

    def __init__(self, rows: list[Row], settings: InputSettings) -> None:
        self.rows = rows
        self.configured_keys = {normalize_header(name) for name in settings.named_columns}
        self.cell_types = classify_cells(list(chain.from_iterable(rows)), settings).reshape(len(rows), -1)
        self.non_empty_mask = np.array([[cell != "" for cell in row] for row in rows])
        lower_half = slice(len(rows) // 2, None)
        value_types = np.array([CellType.TEXT, CellType.NUMBER, CellType.DATE])
        type_counts = np.array([(self.cell_types[lower_half] == cell_type).sum(axis=0) for cell_type in value_types])
        self.column_types = value_types[type_counts.argmax(axis=0)]
        self.typed_column_mask = self.column_types != CellType.TEXT
        self.used_column_count = self.non_empty_mask[lower_half].any(axis=0).sum()

    def find_table_start(self) -> int:
        """Return the index of the first row below the titles: rows that fill few columns, and "#" comments."""
        cell_counts = self.non_empty_mask.sum(axis=1)
        comment_mask = np.array([row[0].startswith("#") for row in self.rows]) & (cell_counts < self.used_column_count)
        index = int(np.argmax((cell_counts > self.used_column_count / 2) & ~comment_mask))
        # Several text cells directly above the data are an incomplete header, not a title.
        previous = index - 1
        has_candidate_above = index > 0 and cell_counts[previous] > 1 and not comment_mask[previous]
        if has_candidate_above and self._is_header(previous) and not self._is_header(index):
            return previous
        return index

    def find_first_data_row(self, table_start: int) -> int:
        """Return the index at which a table without a header starts. A sparse row is data if its types match."""
        for index in range(table_start):
            if self._count_type_matches(index) and not self._count_type_mismatches(index):
                return index
        return table_start

    def find_header_end(self, start: int) -> int:
        """Return the index after the last header row, which is `start` if there is no header."""
        if not self._is_header(start):
            return start
        end = start + 1
        while end < len(self.rows) and self._continues_header(start, end):
            end += 1
        return end

    def build_names(self, start: int, end: int) -> tuple[list[str], int]:
        """Return the column names, and the index of the main header row: the one with the highest score.

        The other header rows supply missing names, and disambiguate duplicate names.
        """
        main_index = max(range(start, end), key=self._score_row)
        group_rows = [_forward_fill(row) for row in self.rows[max(start - 1, 0) : main_index]]
        key_counts = Counter(map(normalize_header, self.rows[main_index]))
        names = []
        for column, name in enumerate(self.rows[main_index]):
            header_cells = [row[column] for row in self.rows[start:end]]
            if not name:
                name = next(filter(None, reversed(header_cells)), get_default_column_name(column))
            elif key_counts[normalize_header(name)] > 1:
                group_names = [row[column] for row in group_rows]
                name = " ".join(filter(None, group_names + header_cells[main_index - start :]))
            names.append(name)
        return names, main_index

    def _score_row(self, index: int) -> _HeaderScore:
        keys = set(map(normalize_header, self.rows[index])) - {""}
        return _HeaderScore(
            configured_name_count=len(keys & self.configured_keys),
            distinct_name_count=len(keys),
            text_count=int((self.cell_types[index] == CellType.TEXT).sum()),
        )

    def _count_type_matches(self, index: int) -> int:
        return int((self.typed_column_mask & (self.cell_types[index] == self.column_types)).sum())

    def _count_type_mismatches(self, index: int) -> int:
        types = self.cell_types[index]
        return int((self.typed_column_mask & (types != self.column_types) & (types != CellType.MISSING)).sum())

    def _is_header(self, index: int) -> bool:
        if self._score_row(index).configured_name_count:
            return True
        if not (self.non_empty_mask[index] & self.typed_column_mask).any():
            return not self._has_recurring_text(index)
        # Column names may be integers, such as years, but not fractions.
        numbers = [self.rows[index][column] for column in np.flatnonzero(self.cell_types[index] == CellType.NUMBER)]
        if not all(map(_NUMERIC_COLUMN_NAME.fullmatch, numbers)):
            return self._count_type_mismatches(index) > self._count_type_matches(index)
        if self._count_type_mismatches(index):
            return True
        is_consecutive = len(numbers) > 1 and bool((np.diff([int(number) for number in numbers]) == 1).all())
        return is_consecutive and (numbers[0] == "0" or int(numbers[0]) in PLAUSIBLE_YEARS)

    def _continues_header(self, start: int, index: int) -> bool:
        """Return whether a row contains more names, units or a separator line, and not a customer without numbers."""
        cells = self.rows[index]
        first_score = self._score_row(start)
        if not re.search(r"\w", "".join(cells)):
            return True
        if self._score_row(index).configured_name_count > first_score.configured_name_count:
            return True
        if self._count_type_matches(index) or self._has_recurring_text(index) or re.search(r"\d", cells[0]):
            return False
        fills_only_unnamed_columns = not (
            self.non_empty_mask[start:index].any(axis=0) & self.non_empty_mask[index]
        ).any()
        if fills_only_unnamed_columns:
            return True
        text_mask = self.typed_column_mask & (self.cell_types[index] == CellType.TEXT)
        distinct_texts = {cells[column] for column in np.flatnonzero(text_mask)}
        # Below a complete header, the same text in all typed columns is more likely a missing-value marker.
        may_be_customer = cells[0] and first_score.text_count >= self.used_column_count
        return len(distinct_texts) > (1 if may_be_customer else 0)

    def _has_recurring_text(self, index: int) -> bool:
        """Return whether a cell of the row recurs further down a text column, and so is a value and not a name."""
        row = self.rows[index]
        later_rows = [later_row for later_row in self.rows[index + 1 :] if later_row != row]
        text_columns = np.flatnonzero((self.cell_types[index] == CellType.TEXT) & ~self.typed_column_mask)
        return any(later_row[column] == row[column] for later_row in later_rows for column in text_columns)
