"""Read delimited or space-aligned text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.csv as arrow_csv

from emcore.base.exceptions import InputError
from emcore.parsing.text import PADDING
from tasks.config.input import InputSettings
from tasks.ingestion.errors import EmptyInputError
from tasks.ingestion.files import InputFile
from tasks.ingestion.formats.dialect import Dialect, detect_dialect
from tasks.ingestion.formats.header import HEAD_ROW_COUNT, Header, Row, detect_header
from tasks.ingestion.formats.row_filters import drop_non_data_rows
from tasks.ingestion.source import Source

BLOCK_CHARACTERS = 1 << 24
MAX_FOOTER_LINES = 5


class _Record(NamedTuple):
    last_line: int  # 1-based; a quoted field may span several lines
    fields: Row


def open_delimited(file: InputFile, settings: InputSettings) -> Source:
    """Detect the dialect and the header from the first rows, and return a source of text columns."""
    warnings: set[str] = set()
    encoding = _select_encoding(file, settings, warnings)
    with file.open_text(encoding) as stream:
        lines = [line.lstrip("\ufeff") for line in islice(stream, HEAD_ROW_COUNT)]
        dialect = detect_dialect(lines, settings.delimiter) if "".join(lines).strip() else Dialect(",")
        records = _parse_records(file.name, dialect, chain(lines, stream), line_offset=0)
        trimmed_records = (_Record(line, [field.strip(PADDING) for field in fields]) for line, fields in records)
        head = list(islice((record for record in trimmed_records if any(record.fields)), HEAD_ROW_COUNT))
    if not head:
        raise EmptyInputError(file.name)
    header = detect_header(file.name, [record.fields for record in head], settings, warnings)
    header_line_count = head[header.row_count - 1].last_line if header.row_count else 0
    source = _create_source(file, encoding, _BlockParser(file.name, dialect, header, warnings), header_line_count)
    if header_line_count != 1 or not header.raw_names or dialect.delimiter == " ":
        return source
    header_line, _ = _read_first_two_lines(file)

    def open_with_same_layout(other_file: InputFile) -> Source | None:
        first_line, second_line = _read_first_two_lines(other_file)
        # A second line without a digit may be a second header row.
        if first_line != header_line or not re.search(rb"\d", second_line):
            return None
        parser = _BlockParser(other_file.name, dialect, header, warnings=set())
        other_encoding = _select_encoding(other_file, settings, parser.warnings)
        return _create_source(other_file, other_encoding, parser, header_line_count)

    return replace(source, open_with_same_layout=open_with_same_layout)


def _read_first_two_lines(file: InputFile) -> tuple[bytes, bytes]:
    with file.open() as stream:
        return stream.readline(BLOCK_CHARACTERS), stream.readline(BLOCK_CHARACTERS)


def _select_encoding(file: InputFile, settings: InputSettings, warnings: set[str]) -> str:
    encoding = settings.encoding or file.detect_encoding()
    if encoding == "Windows-1252":
        warnings.add(f"{file.name} was decoded as Windows-1252 (Western European). If it is not, set `encoding`.")
    return encoding


def _create_source(file: InputFile, encoding: str, parser: "_BlockParser", header_line_count: int) -> Source:
    def read_batches() -> Iterator[pa.Table]:
        with file.open_text(encoding) as stream:
            batches = parser.parse_blocks(stream, header_line_count)
            yield from drop_non_data_rows(file.name, batches, parser.header, parser.warnings)

    return Source(file.name, read_batches, is_comma_delimited=parser.dialect.delimiter == ",", warnings=parser.warnings)


@dataclass(frozen=True)
class _BlockParser:
    """Parses well-formed blocks with Arrow, and others with the csv module, which is slower but tracks line numbers."""

    name: str
    dialect: Dialect
    header: Header
    warnings: set[str]

    def parse_blocks(self, stream: IO[str], header_line_count: int) -> Iterator[pa.Table]:
        """Yield one table of text columns per block of about `BLOCK_CHARACTERS`."""
        line_offset = sum(1 for _ in islice(stream, header_line_count))
        while block := stream.read(BLOCK_CHARACTERS) + stream.readline():
            last_line = line_offset + block.count("\n")
            if not block.endswith("\n"):
                last_line += 1
            table = self._parse_with_arrow(block)
            if table is None:
                table, last_line = self._parse_with_csv_module(block, stream, line_offset, last_line)
            line_offset = last_line
            yield table

    def _parse_with_arrow(self, block: str) -> pa.Table | None:
        """Return the rows of `block`, or None if Arrow cannot parse it reliably."""
        delimiter = self.dialect.delimiter
        if delimiter == " " or not delimiter.isascii() or f'{delimiter} "' in block:
            return None
        unique_names = [str(index) for index in range(len(self.header.names))]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(block.encode()),
                arrow_csv.ReadOptions(column_names=unique_names),
                arrow_csv.ParseOptions(delimiter=delimiter),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(unique_names, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            )
        except pa.ArrowInvalid:
            return None
        # A line break inside a field may mean that an unmatched quote merged several rows.
        if '"' in block and _contains_line_break(table):
            return None
        return table.rename_columns(list(self.header.names))

    def _parse_with_csv_module(
        self, block: str, remaining_lines: IO[str], line_offset: int, last_block_line: int
    ) -> tuple[pa.Table, int]:
        """Return the records that start in `block`, and the number of the line on which the last one ends."""
        column_count = len(self.header.names)
        rows = []
        short_records = []
        for record in _parse_records(self.name, self.dialect, chain(io.StringIO(block), remaining_lines), line_offset):
            if len(record.fields) != column_count and "".join(record.fields).strip(PADDING):
                self._check_field_count(record)
                if len(record.fields) < column_count:
                    short_records.append(record)
            rows.append((record.fields + [""] * column_count)[:column_count])
            if record.last_line >= last_block_line:
                break
        last_line = record.last_line
        if short_records == [record] and len(record.fields) > 1 and not block.endswith("\n"):
            raise InputError(f"{self.name} is truncated: it ends in the middle of line {last_line:,}.")
        # A single field near the end is probably a footer, which has its own warning.
        short_lines = [
            line for line, fields in short_records if len(fields) > 1 or line <= last_line - MAX_FOOTER_LINES
        ]
        if short_lines:
            self.warnings.add(
                f"Line {short_lines[0]:,} of {self.name} has too few fields. The last columns were read as missing."
            )
        columns = [pa.array([field or None for field in column], pa.string()) for column in zip(*rows, strict=True)]
        return pa.table(columns, names=list(self.header.names)), last_line

    def _check_field_count(self, record: _Record) -> None:
        """Allow omitted or extra empty fields at the end, except in space-delimited text, where they are ambiguous."""
        column_count = len(self.header.names)
        if "".join(record.fields[column_count:]).strip() or self.dialect.delimiter == " ":
            raise InputError(
                f"Line {record.last_line:,} of {self.name} has {len(record.fields)} field(s), "
                f"but the table has {column_count} columns. Fix the line, or set `delimiter`, `skip_rows` or `header`."
            )


def _contains_line_break(table: pa.Table) -> bool:
    """Search the character buffers of the string columns directly, which is faster than testing each value."""
    for column in table.columns:
        for chunk in column.chunks:
            _validity, _offsets, characters = chunk.buffers()
            if b"\n" in bytes(characters or b""):
                return True
    return False


def _parse_records(name: str, dialect: Dialect, lines: Iterable[str], line_offset: int) -> Iterator[_Record]:
    """Yield the records in `lines`, which follow `line_offset` earlier lines of the file `name`."""
    consumed_lines: list[str] = []

    def track_lines() -> Iterator[str]:
        for line in lines:
            consumed_lines.append(line)
            yield line

    try:
        for fields in dialect.split_lines(track_lines()):
            if len(consumed_lines) > 1:
                list(dialect.split_lines(consumed_lines, strict=True))  # raises csv.Error for an unmatched quote
            line_offset += len(consumed_lines)
            consumed_lines.clear()
            yield _Record(line_offset, fields)
    except csv.Error:
        raise InputError(
            f"Line {line_offset + 1:,} of {name} opens a quote that is not closed, or has a field that is too long."
        ) from None
