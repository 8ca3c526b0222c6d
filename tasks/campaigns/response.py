"""Measure a campaign's response by the segments and the control group of its list, for `emseg response`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emcore.base.exceptions import InputError, require_columns
from emcore.inspection.group_statistics import Moments
from emcore.parsing import find_column, parse_dates, parse_numbers
from emcore.parsing.text import decode_dictionary
from tasks.campaigns.column_source import ColumnSource
from tasks.campaigns.control_group import CONTROL_COLUMN
from tasks.campaigns.options import ResponseOptions, parse_options
from tasks.campaigns.uplift import RESPONSE_RATE, SPEND, build_response_table
from tasks.config.input import InputSettings
from tasks.dataset.id_normalization import normalize_ids
from tasks.infrastructure.scratch_database import insert_batches, open_scratch_database
from tasks.infrastructure.spill_buffer import SpillBuffer
from tasks.ingestion.concatenation import iterate_normalized_batches, open_files
from tasks.ingestion.locator import resolve_input
from tasks.ingestion.order_lines import open_order_lines
from tasks.ingestion.row_filter import compute_filter_mask
from tasks.ingestion.schema_inference import infer_schema, scan_column_types
from tasks.ingestion.source import Source
from tasks.publishing.overwrite import check_not_generated, check_outside_input
from tasks.storage.output_formats import check_format
from tasks.storage.table_writer import open_table_writer, unescape_formulas

_LIST_COLUMNS = ("segment", "segment_name", "as_of")
_ORDERS_QUERY = f"""
    SELECT key, coalesce(bool_or(amount > 0) FILTER (day >= $start), false)::DOUBLE AS {RESPONSE_RATE},
           coalesce(sum(amount) FILTER (day >= $start), 0)::DOUBLE AS {SPEND}
    FROM order_lines GROUP BY key
"""
_OUTCOME_QUERY = """
    SELECT segment, is_control, responses.key IS NOT NULL AS is_found, COLUMNS('^({measures})$')
    FROM listed LEFT JOIN (SELECT key, max(COLUMNS('^({measures})$')) FROM staged GROUP BY key) AS responses USING (key)
"""


@dataclass(frozen=True)
class ResponseResult:
    """The response to a campaign.

    Attributes
    ----------
    table : DataFrame
        One row per measure and segment, and one per measure, with a null `segment`, for the whole list.
    period : (date, date) or None
        For an order log, the first and the last day whose orders are counted.
    """

    table: pd.DataFrame
    period: tuple[date, date] | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _CampaignList:
    """An exported list. `batches` have the columns key, segment and is_control, and omit the rows without an id."""

    batches: SpillBuffer
    segment_names: dict[int, str]
    as_of: date
    omitted_count: int


def measure_response(campaign_list: str | Path, responses: str | Path, **option_values: Any) -> ResponseResult:
    """Return the response of the customers in the exported file `campaign_list`, by its segments and control group.

    No run is read, so later runs cannot affect the result. `option_values` are the fields of `ResponseOptions`.
    """
    list_settings = parse_options(InputSettings, {"input": campaign_list})
    list_source = _open_source(list_settings)
    headers = next(iterate_normalized_batches(list_source)).column_names
    id_name = option_values.get("id") or headers[0]
    options = parse_options(ResponseOptions, option_values | {"input": responses, "id": id_name})
    if options.to:
        check_format(options.to)
        check_not_generated(options.to)
        for location in (list_settings.input, options.input):
            check_outside_input(options.to, location)
    list_id = find_column(id_name, headers) or headers[0]
    listed = _read_list(list_source, list_settings.model_copy(update={"id": list_id, "memory": options.memory}))

    source = _open_source(options)
    period = None
    if options.amount:
        batches, period = _read_orders(source, options, listed.as_of)
    else:
        batches = _read_responders(source, options, listed.as_of)
    measures = [RESPONSE_RATE, SPEND] if period else [RESPONSE_RATE]
    moments, found_count = _compute_moments(listed, batches, measures, options.memory_budget_bytes)
    table = build_response_table(moments, listed.segment_names)

    warnings = sorted(source.warnings)
    if listed.omitted_count:
        warnings.append(f'{listed.omitted_count:,} customers of the list have no "{list_id}", and are not counted.')
    if not found_count:
        warnings.append(f'No customer of the list is in column "{id_name}" of {source.name}.')
    if not period and np.isclose(moments[RESPONSE_RATE].pool_groups().mean, 1):
        warnings.append("Every customer has responded. Add --responded, or --date and --amount for an order log.")
    if options.to:
        with open_table_writer(options.to) as write_batch:
            write_batch(pa.Table.from_pandas(table, preserve_index=False))
    return ResponseResult(table, period, tuple(warnings))


def _open_source(settings: InputSettings) -> Source:
    return open_files(*resolve_input(settings), settings)


def _read_list(source: Source, settings: InputSettings) -> _CampaignList:
    id_column = settings.id or ""
    columns = ColumnSource.read(source, [id_column, *_LIST_COLUMNS, CONTROL_COLUMN], settings)
    require_columns(_LIST_COLUMNS, columns.headers, f"{source.name}, which must be a file of `emseg export`")
    segment_names: dict[int, str] = {}
    as_of_dates: set[date] = set()
    omitted_count = 0

    def restore_text(values: pa.Array) -> pa.Array:
        return unescape_formulas(values) if source.is_comma_delimited else values

    def iterate_rows() -> Iterator[pa.Table]:
        nonlocal omitted_count
        parsed_names = [name for name in columns.types if name != "segment_name"]
        for frame, batch in columns.iterate_batches(parsed_names, settings):
            frame = frame.assign(segment_name=restore_text(decode_dictionary(batch["segment_name"]).cast("string")))
            # An added column, such as an e-mail address, may be empty. Omitting such rows from both groups is unbiased.
            omitted_count += frame[id_column].isna().sum()
            frame = frame.dropna(subset=id_column)
            if frame.isna().any(axis=None):
                raise InputError(f'Column "{frame.isna().any().idxmax()}" of {source.name} has an empty cell.')
            segments = parse_numbers(frame["segment"], settings).astype(np.int64)
            segment_names.update(frame["segment_name"].groupby(segments).first().to_dict())
            as_of_dates.update(parse_dates(frame["as_of"], settings).drop_duplicates().dt.date)
            flags = parse_numbers(frame[CONTROL_COLUMN], settings) if CONTROL_COLUMN in frame else np.zeros(len(frame))
            keys = normalize_ids(restore_text(normalize_ids(frame[id_column])))
            yield pa.table({"key": keys, "segment": segments, "is_control": flags > 0})

    batches = SpillBuffer(iterate_rows(), settings.memory_budget_bytes)
    if not as_of_dates:
        raise InputError(f'Column "{id_column}" of {source.name} is empty.')
    if len(as_of_dates) > 1:
        raise InputError(f"{source.name} has rows of more than one as-of date. Specify one list.")
    return _CampaignList(batches, dict(sorted(segment_names.items())), as_of_dates.pop(), omitted_count)


def _read_orders(source: Source, options: ResponseOptions, list_date: date) -> tuple[SpillBuffer, tuple[date, date]]:
    """Return each customer's outcomes, from the lines as a run cleans them, and the period that they cover."""
    source = replace(source, read_batches=SpillBuffer(source.read_batches(), options.memory_budget_bytes))
    order_log = infer_schema(source, scan_column_types(source, options), options)
    start = options.start or list_date + timedelta(days=1)
    if start <= list_date:
        raise InputError(f"--start {start} must be after {list_date}, since the orders up to then define the segments.")
    with open_order_lines(order_log, options.model_copy(update={"as_of": options.end})) as lines:
        [(last_day,)] = lines.database.execute("SELECT max(day) FROM order_lines").fetchall()
        if last_day < start:
            raise InputError(f"{source.name} has no order from {start}{f' to {options.end}' if options.end else ''}.")
        reader = lines.database.sql(_ORDERS_QUERY, params={"start": start}).to_arrow_reader()
        return SpillBuffer(map(pa.table, reader), options.memory_budget_bytes), (start, last_day)


def _read_responders(source: Source, options: ResponseOptions, list_date: date) -> SpillBuffer:
    """Return whether each row is a response. Without `responded`, every row is."""
    names = list(filter(None, [options.id, options.responded, *options.filter]))
    columns = ColumnSource.read(source, names, options)
    require_columns([find_column(name, columns.types) or name for name in names], columns.headers, source.name)

    def iterate_rows() -> Iterator[pa.Table]:
        for frame, _ in columns.iterate_batches(list(columns.types), options):
            mask = compute_filter_mask(frame, options, list_date)
            if options.responded:
                mask &= parse_numbers(frame[find_column(options.responded, frame)], options) > 0
            keys = normalize_ids(frame[find_column(names[0], frame)])
            yield pa.table({"key": keys, RESPONSE_RATE: mask.astype(float)})

    return SpillBuffer(iterate_rows(), options.memory_budget_bytes)


def _compute_moments(
    listed: _CampaignList, outcomes: SpillBuffer, measures: list[str], memory_bytes: int
) -> tuple[dict[str, Moments], int]:
    """Return each measure's moments, and the number of listed customers that `outcomes` has. Any other has 0.

    Group 2 * i holds the treated customers of the i-th segment, and group 2 * i + 1 its control group.
    """
    segments = list(listed.segment_names)
    group_count = 2 * len(segments)
    moments = dict.fromkeys(measures, Moments(*np.zeros((len(Moments._fields), group_count))))
    found_count = 0
    with open_scratch_database(memory_bytes) as (database, _):
        insert_batches(database, "listed", listed.batches())
        insert_batches(database, "staged", outcomes())
        for batch in database.sql(_OUTCOME_QUERY.format(measures="|".join(measures))).to_arrow_reader():
            groups = 2 * np.searchsorted(segments, batch["segment"]) + np.asarray(batch["is_control"])
            found_count += batch["is_found"].true_count
            for measure in measures:
                values = np.asarray(pc.fill_null(batch[measure], 0))
                batch_moments = Moments.from_values(values, np.ones(len(batch)), groups, group_count)
                moments[measure] = moments[measure].merge_rows(batch_moments)
    return moments, found_count
