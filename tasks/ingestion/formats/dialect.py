"""Detect how the lines of a text file are split into fields."""

import csv
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile

import numpy as np

from tasks.ingestion.formats.header import Row
from tasks.ingestion.formats.sniffer import sniff_delimiter

DELIMITERS = "\t;|,"  # in order of preference: a comma is the most likely to occur inside a value
MIN_DELIMITED_LINE_SHARE = 1 / 3
SINGLE_COLUMN_DELIMITER = "\x1f"  # the ASCII unit separator, which does not occur in ordinary text

_QUOTED_FIELD = re.compile(r'(?<![^\s,;|])(?:"[^"]*")+')
_COLUMN_GAP = re.compile(r"[^\s,;|] {2,}[^\s,;|]")
_NUMBER = re.compile(r"[^\w,]{0,2}(?:[\d.]+,\d+|\d{1,3}(?:,\d{3})+(?:\.\d+)?)[^\w,]{0,2}")
_PLAIN_NUMBER = re.compile(r"[-+]?\d[\d.]*")


@dataclass(frozen=True)
class Dialect:
    """A delimiter, or the column offsets of fixed-width text."""

    delimiter: str
    column_offsets: tuple[int, ...] = ()  # empty unless the text is fixed-width

    def split_lines(self, lines: Iterable[str], strict: bool = False) -> Iterator[Row]:
        if self.column_offsets:
            return map(self._split_fixed_width, lines)
        if self.delimiter == " ":
            lines = (line.expandtabs().strip() + "\n" for line in lines)
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)

    def _split_fixed_width(self, line: str) -> Row:
        """Split `line` at the column offsets. If a word spans two columns, return the line as one field."""
        cells: list[list[str]] = [[] for _ in self.column_offsets]
        for word in re.finditer(r"\S+", line):
            first, last = (max(bisect(self.column_offsets, offset) - 1, 0) for offset in (word.start(), word.end() - 1))
            if first != last:
                return [line.strip()]
            cells[first].append(word[0])
        return [" ".join(words) for words in cells]


def detect_dialect(lines: list[str], delimiter: str | None) -> Dialect:
    """Return the dialect of the first `lines` of a file, which are not all blank. `delimiter` overrides detection."""
    lines = [line for line in lines if line.strip()]
    if declared := re.fullmatch(r'"?sep=([^"\0])"?\n', lines[0]):
        delimiter = delimiter or declared[1]
    delimiter = delimiter or _detect_delimiter(lines)
    if delimiter == " ":
        return _detect_fixed_width(lines) or Dialect(" ")
    return Dialect(delimiter)


def _detect_delimiter(lines: list[str]) -> str:
    """Return a punctuation delimiter if there is one, and a space only otherwise, because values contain spaces."""
    lines = _QUOTED_FIELD.sub("_", "".join(lines)).rstrip("\n").split("\n")
    candidates = [delimiter for delimiter in _find_candidates(lines) if not _is_space_delimited(lines, delimiter)]
    if candidates := _drop_dominated_candidates(lines, candidates):
        most_frequent = max(candidates, key=lambda candidate: sum(candidate in line for line in lines))
        return sniff_delimiter(lines, candidates) or most_frequent
    return " " if _count_multiword_lines(lines) > len(lines) / 2 else SINGLE_COLUMN_DELIMITER


def _find_candidates(lines: list[str]) -> list[str]:
    """Return the delimiters that occur in enough lines, and in no fewer than the gaps of space-aligned text do."""
    min_line_count = max(MIN_DELIMITED_LINE_SHARE * len(lines), sum(bool(_COLUMN_GAP.search(line)) for line in lines))
    candidates = [delimiter for delimiter in DELIMITERS if sum(delimiter in line for line in lines) >= min_line_count]
    if "," in candidates and _has_commas_only_in_numbers(lines):
        candidates.remove(",")
    return candidates


def _drop_dominated_candidates(lines: list[str], candidates: list[str]) -> list[str]:
    """Drop each candidate for which another occurs in as many lines and separates more numbers.

    The sniffer compares only field counts, so it prefers a character inside a value if the rows vary in length.
    """
    if len(candidates) < 2:
        return candidates
    line_counts = {delimiter: sum(delimiter in line for line in lines) for delimiter in candidates}
    number_lengths = {delimiter: sum(map(len, _find_numbers(lines, delimiter))) for delimiter in candidates}
    return [
        delimiter
        for delimiter in candidates
        if not any(
            line_counts[other] >= line_counts[delimiter] and number_lengths[other] > number_lengths[delimiter]
            for other in candidates
        )
    ]


def _is_space_delimited(lines: list[str], candidate: str) -> bool:
    """Return whether whitespace splits `lines` into a mostly numeric table, and `candidate` separates no number."""
    word_counts = [len(line.split()) for line in lines]
    if len(set(word_counts)) > 1 or word_counts[0] < 2 or (candidate in lines[0] and not candidate.isspace()):
        return False
    return not _find_numbers(lines, candidate) and len(_find_numbers(lines, None)) > sum(word_counts) / 2


def _find_numbers(lines: list[str], delimiter: str | None) -> list[str]:
    """Return the fields of `lines` that are numbers. A `delimiter` of None splits at whitespace."""
    fields = (field.strip() for line in lines for field in line.split(delimiter))
    return [field for field in fields if _PLAIN_NUMBER.fullmatch(field) or _NUMBER.fullmatch(field)]


def _has_commas_only_in_numbers(lines: list[str]) -> bool:
    """Return whether `lines` are one column or space-delimited columns, with numbers such as "1,5" or "1,200.50"."""
    body = list(takewhile(_has_only_numeric_commas, reversed(lines)))[::-1]  # excludes a title that has a comma
    if len(body) <= len(lines) / 2:
        return False
    has_header = "," not in body[0]
    is_multiword = _count_multiword_lines(body) == len(body)
    return (has_header or is_multiword) if body == lines else (has_header and is_multiword)


def _has_only_numeric_commas(line: str) -> bool:
    return all(_NUMBER.fullmatch(word) for word in line.split() if "," in word)


def _count_multiword_lines(lines: list[str]) -> int:
    return sum(len(line.split()) > 1 for line in lines)


def _detect_fixed_width(lines: list[str]) -> Dialect | None:
    """Return a fixed-width dialect if fields are blank or contain spaces, or None if splitting at spaces suffices."""
    word_counts = np.array([len(row) for row in Dialect(" ").split_lines(lines)])
    start = int(np.argmax(word_counts > np.median(word_counts) / 2 + 1))
    if start and len(word_counts) == len(lines) and _COLUMN_GAP.search(lines[start - 1]):
        start -= 1  # an aligned header with fewer words than the rows, not a title
    table_lines = slice(start, None)
    if len(set(word_counts[table_lines])) == 1:
        return None
    occupied_mask = np.zeros(max(map(len, lines)) + 1, bool)
    for line in lines[table_lines]:
        occupied_mask[1 : len(line) + 1] |= [not character.isspace() for character in line]
    column_offsets = np.flatnonzero(occupied_mask[1:] & ~occupied_mask[:-1]).tolist()
    if not re.search(r"\d", header := lines[start]):
        # Words without a name of their own, one space after the previous column, are part of its values.
        column_offsets = [
            offset
            for offset, end in pairwise([*column_offsets, len(occupied_mask)])
            if header[offset:end].strip() or offset < 2 or not occupied_mask[offset - 1]
        ]
    return (
        Dialect(" ", tuple(column_offsets))
        if len(column_offsets) > np.median(word_counts) / 2 and len(column_offsets) > 1
        else None
    )
