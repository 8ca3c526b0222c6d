"""Select one parser per column from the type statistics of all rows, so that every batch has the same dtypes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from emcore.base.exceptions import InputError, require_columns
from emcore.base.options import ParseOptions
from emcore.base.parallel import map_in_order
from emcore.parsing import find_column, normalize_header
from emcore.parsing.column_parser import ColumnParser, infer_day_first, select_parser
from emcore.parsing.text import decode_dictionary, is_text
from emcore.parsing.type_inference import TEXT_ONLY, TypeStatistics, infer_type_statistics
from tasks.config.input import InputSettings
from tasks.dataset.id_normalization import format_ids
from tasks.dataset.id_types import to_pandas_ids
from tasks.dataset.table import coalesce_batches
from tasks.ingestion.concatenation import iterate_normalized_batches
from tasks.ingestion.damaged_ids import check_rounded_ids
from tasks.ingestion.source import Source, get_rows_per_batch

Converter = Callable[[pa.Array], Any]

_DEFAULT_COLUMN_NAME = re.compile(r"column_\d+")


class TextColumnSettings(InputSettings):
    """Input settings that force `text_columns` to be read as text, with "NA" kept as a value."""

    text_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class TypedSource:
    """A source with a converter from raw to typed values for each column."""

    source: Source
    converters: Mapping[str, Converter]
    row_count: int
    day_first: bool | None  # inferred from the values; None if they do not determine it

    def resolve_column(self, name: str) -> str:
        """Return the column that matches `name`, ignoring case and spacing, or raise `MissingColumnError`."""
        column = find_column(name, self.converters) or name
        require_columns([column], self.converters, self.source.name)
        return column

    def select_columns(self, names: list[str]) -> "TypedSource":
        return replace(self, converters={name: self.converters[name] for name in names})

    def read_frames(self) -> Iterator[pd.DataFrame]:
        """Return the typed, non-empty frames. Small ones are concatenated, even if their raw schemas differ."""
        frames = (self._convert_batch(batch) for batch in iterate_normalized_batches(self.source) if len(batch))
        min_row_count = get_rows_per_batch(len(self.converters)) // 2
        return (frame.reset_index(drop=True) for frame in coalesce_batches(frames, min_row_count))

    def _convert_batch(self, batch: pa.Table) -> pd.DataFrame:
        keys = map(normalize_header, batch.column_names)
        raw_columns = defaultdict(lambda: pa.nulls(len(batch)), zip(keys, batch.columns, strict=True))
        typed_columns = {
            name: convert(decode_dictionary(raw_columns[normalize_header(name)]))
            for name, convert in self.converters.items()
        }
        return pd.DataFrame(typed_columns, copy=False)


class BatchTypeStatistics(NamedTuple):
    """The type statistics of each column of one batch, and the Arrow types of its id columns."""

    row_count: int
    columns: dict[str, TypeStatistics]
    id_types: dict[str, pa.DataType]


def scan_column_types(source: Source, settings: InputSettings) -> Iterator[BatchTypeStatistics]:
    """Return the type statistics of each batch, in one pass over `source`."""
    id_keys = {normalize_header(name) for name in (settings.id, settings.order, settings.product) if name}

    def scan_batch(batch: pa.Table) -> BatchTypeStatistics:
        columns = {}
        id_types = {}
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            if find_column(name, filter(None, [settings.id, settings.order])):
                check_rounded_ids(name, decode_dictionary(column))
            if normalize_header(name) in id_keys:
                id_types[name] = decode_dictionary(column[:0]).type
                columns[name] = TypeStatistics(TEXT_ONLY, has_missing=column.null_count > 0)
            else:
                columns[name] = infer_type_statistics(decode_dictionary(column), settings)
        return BatchTypeStatistics(row_count=len(batch), columns=columns, id_types=id_types)

    return map_in_order(scan_batch, iterate_normalized_batches(source))


def infer_schema(source: Source, batches: Iterable[BatchTypeStatistics], settings: InputSettings) -> TypedSource:
    """Sum the type statistics of all `batches`, and select each column's converter from the sums."""
    columns: dict[str, TypeStatistics] = defaultdict(TypeStatistics)
    id_types: dict[str, set[pa.DataType]] = defaultdict(set)
    column_lengths: Counter[str] = Counter()
    name_by_key: dict[str, str] = {}
    row_count = 0
    for batch in batches:
        row_count += batch.row_count
        for raw_name, statistics in batch.columns.items():
            name = name_by_key.setdefault(normalize_header(raw_name), raw_name)
            column_lengths[name] += batch.row_count
            columns[name] += statistics
            if raw_name in batch.id_types:
                id_types[name] |= {batch.id_types[raw_name]} - {pa.null()}
    if not row_count:
        raise InputError(f"{source.name} has a header but no rows." if columns else f"{source.name} is empty.")

    text_columns = settings.text_columns if isinstance(settings, TextColumnSettings) else ()
    text_keys = set(map(normalize_header, text_columns))
    converters: dict[str, Converter] = {}
    for name, statistics in columns.items():
        statistics += TypeStatistics(has_missing=column_lengths[name] < row_count)
        if name in id_types:
            converters[name] = _select_id_converter(id_types[name], statistics.has_missing)
        elif normalize_header(name) in text_keys:
            converters[name] = ColumnParser("text", settings, keep_na=True).parse_values
        elif not (statistics.is_empty and _DEFAULT_COLUMN_NAME.fullmatch(name)):
            statistics = _resolve_convention(name, statistics, columns.values(), source, settings)
            converters[name] = _select_parser_or_text(name, statistics, settings).parse_values
    if not converters:
        raise InputError(f"{source.name} contains no values.")
    return TypedSource(source, converters, row_count, day_first=infer_day_first(columns.values()))


def _select_id_converter(types: set[pa.DataType], has_missing: bool) -> Converter:
    """Return a converter that preserves the type of an id column. Text is never parsed as a number."""
    # No integer type holds both uint64 and signed values, so such ids become text.
    if len(types) > 1 and all(map(pa.types.is_integer, types)) and pa.uint64() not in types:
        return ColumnParser("integer", ParseOptions(), has_missing).parse_values
    id_type = next(iter(types)) if len(types) == 1 else pa.string()
    if is_text(pa.nulls(0, id_type)) or pa.types.is_nested(id_type):
        text_parser = ColumnParser("text", ParseOptions())
        return lambda values: text_parser.parse_values(format_ids(values))
    return lambda values: to_pandas_ids(values.cast(id_type), has_missing)


def _resolve_convention(
    name: str,
    statistics: TypeStatistics,
    all_columns: Iterable[TypeStatistics],
    source: Source,
    settings: InputSettings,
) -> TypeStatistics:
    """Infer the decimal mark or date order from the other columns, if this column's values are ambiguous."""
    is_number = statistics.kind == "number"
    configured_convention = settings.decimal if is_number else settings.day_first
    if configured_convention is not None or not statistics.lacks_convention:
        return statistics
    statistics = statistics.with_table_conventions(all_columns)
    if is_number and len(statistics.decimal_marks) != 1 and source.is_comma_delimited:
        if "," in (statistics.ambiguous_example or ""):
            source.warnings.add(
                f'The commas in column "{name}" were read as thousands separators. Set `decimal` to override this.'
            )
        return statistics.with_decimal_point()
    return statistics


def _select_parser_or_text(name: str, statistics: TypeStatistics, settings: InputSettings) -> ColumnParser:
    """Return the column's parser. An ambiguous column remains text, so that it is rejected only if it is used.

    An ambiguous number such as "1.234" is rejected immediately, because a later step would parse it as a decimal.
    """
    try:
        return select_parser(name, statistics, settings)
    except InputError:
        is_used = find_column(name, settings.named_columns) is not None
        if is_used or (statistics.kind == "number" and statistics.ambiguous_example):
            raise
        return ColumnParser("text", settings)
