"""Concatenate several files into one source, matching their columns by name."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import pyarrow as pa

from emcore.base.exceptions import InputError
from emcore.parsing import find_column, normalize_header
from emcore.parsing.text import PADDING
from tasks.config.input import InputSettings
from tasks.dataset.table import coalesce_batches
from tasks.ingestion.errors import EmptyInputError, translate_read_errors
from tasks.ingestion.files import InputFile
from tasks.ingestion.formats import open_file
from tasks.ingestion.source import (
    FILE_INDEX_COLUMN,
    Source,
    check_column_count,
    get_default_column_name,
    get_rows_per_batch,
)

UNRELATED_FILE_MISSING_SHARE = 0.5
"""A file that lacks at least this share of the columns belongs to another table."""


def open_files(name: str, files: list[InputFile], settings: InputSettings) -> Source:
    """Return one source, called `name`, with the rows of all `files`. An empty file among others is skipped."""
    warnings: set[str] = set()
    file_sources: list[tuple[InputFile, Source]] = []
    open_with_same_layout = None
    for file in files:
        try:
            with translate_read_errors(file.name):
                source = open_with_same_layout(file) if open_with_same_layout else None
                if source is None:
                    source = open_file(file, settings)
            open_with_same_layout = source.open_with_same_layout or open_with_same_layout
            file_sources.append((file, source))
        except EmptyInputError:
            if len(files) == 1:
                raise
            warnings.add(f"{file.name} is empty.")

    has_file_index = bool(settings.amount) and len(file_sources) > 1

    def read_batches() -> Iterator[pa.Table]:
        keys_by_file: dict[str, set[str]] = {}
        for file_index, (file, source) in enumerate(file_sources):
            for batch in _read_file_batches(file, source):
                keys_by_file.setdefault(file.name, set()).update(map(normalize_header, batch.column_names))
                if has_file_index:
                    batch = batch.append_column(FILE_INDEX_COLUMN, pa.repeat(file_index, len(batch)))
                yield batch
            warnings.update(source.warnings)
        warnings.update(check_file_columns(keys_by_file, settings))

    def split_files() -> list[Source]:
        parts = []
        for file, source in file_sources:
            with translate_read_errors(file.name):
                file_parts = source.split() if source.split else [source]
            parts += [replace(part, read_batches=partial(_read_file_batches, file, part)) for part in file_parts]
        return parts

    return Source(
        name,
        read_batches,
        is_streaming=all(source.is_streaming for _, source in file_sources),
        is_comma_delimited=all(source.is_comma_delimited for _, source in file_sources),
        warnings=warnings,
        file_names=tuple(file.name for file, _ in file_sources) if has_file_index else (),
        split=split_files,
    )


def iterate_normalized_batches(source: Source) -> Iterator[pa.Table]:
    """Yield the batches with unique, trimmed column names. Equivalent names take the form that occurs first."""
    name_by_key: dict[str, str] = {}
    for batch in _coalesce_by_schema(source.read_batches()):
        unique_names = _deduplicate_names(batch.column_names, source)
        names = [name_by_key.setdefault(normalize_header(name), name) for name in unique_names]
        check_column_count(source.name, len(name_by_key))
        yield batch.rename_columns(names)


def check_file_columns(keys_by_file: dict[str, set[str]], settings: InputSettings) -> list[str]:
    """Return a warning for each file that lacks a column, given the normalized column names of each file.

    Raise `InputError` if a file lacks a column that the settings name, or appears to belong to another table.
    """
    max_column_count = max(map(len, keys_by_file.values()), default=0)
    default_keys = {normalize_header(get_default_column_name(index)) for index in range(max_column_count)}
    all_keys = {key for keys in keys_by_file.values() for key in keys} - default_keys
    required_keys = all_keys & set(map(normalize_header, settings.named_columns))
    warnings = []
    for file_name, keys in keys_by_file.items():
        missing_keys = all_keys - keys
        if not missing_keys:
            continue
        missing_required_keys = required_keys - keys
        message = (
            f'{file_name} lacks the column "{min(missing_required_keys or missing_keys)}", which other files have.'
        )
        if missing_required_keys or len(missing_keys) >= UNRELATED_FILE_MISSING_SHARE * len(all_keys):
            raise InputError(f"{message} Specify a glob that matches only the files of one table.")
        warnings.append(f"{message} Its values were read as missing.")
    return warnings


def _read_file_batches(file: InputFile, source: Source) -> Iterator[pa.Table]:
    with translate_read_errors(file.name):
        file.require_unchanged()
        for batch in source.read_batches():
            yield _append_partition_columns(batch, file)
        file.require_unchanged()


def _append_partition_columns(batch: pa.Table, file: InputFile) -> pa.Table:
    for name, value in file.partition_values.items():
        if find_column(name, batch.column_names) is None:
            batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
    return batch


def _coalesce_by_schema(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate small consecutive batches of equal schema, because each column of each batch has a fixed cost."""
    for schema, group in groupby(batches, key=lambda batch: batch.schema):
        yield from coalesce_batches(group, get_rows_per_batch(len(schema)) // 2, pa.concat_tables)


def _deduplicate_names(raw_names: Iterable[str], source: Source) -> Iterator[str]:
    used_keys = set()
    for index, raw_name in enumerate(raw_names):
        trimmed_name = " ".join(unicodedata.normalize("NFC", raw_name).strip(PADDING).split())
        stem = trimmed_name or get_default_column_name(index)
        name = stem
        suffix = 1
        while normalize_header(name) in used_keys:
            suffix += 1
            name = f"{stem}_{suffix}"
        if name != stem:
            source.warnings.add(f'{source.name} has more than one column "{stem}". A later one was renamed "{name}".')
        used_keys.add(normalize_header(name))
        yield name
