"""Read JSON Lines, or one JSON array of objects."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

import pyarrow as pa

from emcore.base.exceptions import InputError
from tasks.config.input import InputSettings
from tasks.ingestion.files import InputFile
from tasks.ingestion.formats.python_values import to_arrow_array
from tasks.ingestion.source import Source, check_column_count

RECORDS_PER_BATCH = 50_000


def open_json(file: InputFile, settings: InputSettings) -> Source:
    """Return a source with one column per key. Nested objects are flattened to names such as "address.city"."""

    def read_batches() -> Iterator[pa.Table]:
        with file.open_text(settings.encoding) as stream:
            records = _parse_records(file.name, stream)
            while batch := list(islice(records, RECORDS_PER_BATCH)):
                keys = dict.fromkeys(key for record in batch for key in record)
                check_column_count(file.name, len(keys))
                yield pa.table({key: to_arrow_array([record.get(key) for record in batch]) for key in keys})

    return Source(file.name, read_batches)


def _parse_records(name: str, stream: IO[str]) -> Iterator[dict[str, Any]]:
    for line_number, line in enumerate(stream, 1):
        line = line.lstrip("\ufeff \t")
        if not line.strip():
            continue
        is_array_file = line_number == 1 and line.startswith("[")
        try:
            parsed = json.loads(line + stream.read() if is_array_file else line)
        except (ValueError, RecursionError) as error:
            error_line = getattr(error, "lineno", 1) if is_array_file else line_number
            reason = getattr(error, "msg", "a value is too large or too deeply nested")
            raise InputError(
                f"Line {error_line:,} of {name} is not valid JSON with one object per line: {reason}."
            ) from None
        records = parsed if isinstance(parsed, list) else [parsed]
        for record in records:
            if not isinstance(record, dict):
                raise InputError(f'Line {line_number:,} of {name} is not an object such as {{"id": 1, "spend": 2.5}}.')
            yield _flatten_record(record) if dict in map(type, record.values()) else record


def _flatten_record(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flattened: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flattened |= _flatten_record(value, f"{prefix}{key}.")
        else:
            flattened[prefix + key] = value
    return flattened
