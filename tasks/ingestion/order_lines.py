"""Load the cleaned lines of an order log into a scratch database, from which every aggregate is computed."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from emcore.base.exceptions import InputError, Sensitive
from emcore.parsing import parse_dates, parse_labels, parse_numbers
from tasks.config.input import InputSettings
from tasks.dataset.id_normalization import normalize_ids
from tasks.dataset.id_types import cast_wide_decimals, to_frame_with_ids
from tasks.dataset.table import OrderLogInfo
from tasks.infrastructure.scratch_database import open_scratch_database
from tasks.infrastructure.spill_buffer import SpillBuffer
from tasks.ingestion.currencies import check_single_currency, find_currency_columns
from tasks.ingestion.order_attributes import build_attribute_queries, find_attribute_columns
from tasks.ingestion.order_cleaning import (
    ORDER_COUNT,
    delete_guest_orders,
    delete_overlapping_copies,
    divide_order_totals,
    find_dominant_id,
)
from tasks.ingestion.order_statistics import compute_order_statistics
from tasks.ingestion.row_filter import compute_filter_mask
from tasks.ingestion.schema_inference import TypedSource
from tasks.ingestion.source import FILE_INDEX_COLUMN, get_rows_per_batch

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_ABSOLUTE_AMOUNT = 1e18

# Decimal sums are exact, and so independent of the thread schedule.
BATCH_QUERY = """
    SELECT * REPLACE (day::DATE AS day, coalesce(amount, 0)::DECIMAL(38, 9) AS amount), amount IS NOT NULL AS has_amount
    FROM lines
"""

_ORDER_COUNT_QUERY = f"SELECT sum(order_count) FROM (SELECT {ORDER_COUNT} AS order_count FROM order_lines GROUP BY key)"

_COLUMN_BY_SETTING = {"id": "customer", "date": "day", "amount": "amount"}


@dataclass(frozen=True)
class OrderLines:
    """The cleaned lines of an order log.

    Attributes
    ----------
    database : DuckDBPyConnection
        Holds the table `order_lines`, with the columns `key` (the normalized id), `customer` (the id as it is output),
        `order_number` (may be null), `day`, `amount`, and `product` if that is set.
        It spills to disk beyond its memory limit.
    id_column : str
        The name of the id column in the input.
    as_of : date
        The date that the aggregates refer to. No line is later.
    attribute_queries : dict of str to str
        For each additional per-customer column, the query that selects `key` and that column.
    id_dtype : dtype
        The dtype of the ids in the input, which the database may not have.
    """

    database: "DuckDBPyConnection"
    id_column: str
    as_of: date
    info: OrderLogInfo
    memory_budget_bytes: int
    attribute_queries: dict[str, str]
    id_dtype: object

    def buffer_query(self, query: str, **parameters: object) -> SpillBuffer:
        """Return the result of `query` as DataFrames that remain readable after the database is closed."""
        relation = self.database.sql(query, params=parameters)
        batches = relation.to_arrow_reader(get_rows_per_batch(len(relation.columns)))
        frames = (to_frame_with_ids(batch, self.id_column, self.id_dtype) for batch in batches)
        return SpillBuffer(frames, self.memory_budget_bytes)


@contextmanager
def open_order_lines(order_log: TypedSource, settings: InputSettings) -> Iterator[OrderLines]:
    """Yield the order lines up to `settings.as_of`, which defaults to the date of the last order."""
    first_frame = next(order_log.read_frames())
    currency_columns = find_currency_columns(first_frame, settings)
    attribute_queries = build_attribute_queries(first_frame, settings)
    names = [*settings.named_columns, *settings.filter, *currency_columns]
    names += find_attribute_columns(first_frame.columns, settings)
    file_names = order_log.source.file_names
    if file_names:
        names.append(FILE_INDEX_COLUMN)
    order_log = order_log.select_columns([order_log.resolve_column(name) for name in names])
    warnings = order_log.source.warnings

    with open_scratch_database(2 * settings.memory_budget_bytes) as (database, _):
        as_of, missing_rates = _load_lines(database, order_log, currency_columns, settings)
        # Copies are resolved first, so that `filter` sees an order's last status and not an earlier export's.
        if file_names:
            warnings.update(delete_overlapping_copies(database, file_names))
        database.execute("DELETE FROM order_lines WHERE NOT is_selected")
        [(order_count,)] = database.execute(_ORDER_COUNT_QUERY).fetchall()
        if not order_count:
            raise InputError(f"No order in {order_log.source.name} satisfies `filter`.")
        warnings.update(delete_guest_orders(database))
        info = OrderLogInfo(
            missing_rates=missing_rates,
            statistics=compute_order_statistics(database, order_log.row_count, settings),
            order_count=order_count,
            dominant_id=find_dominant_id(database),
            input_columns=tuple(name for name in first_frame if name != FILE_INDEX_COLUMN),
            attribute_columns=tuple(attribute_queries),
        )
        if settings.amount_per == "order":
            divide_order_totals(database)
        id_column = order_log.resolve_column(settings.id or "")
        id_dtype = first_frame[id_column].dtype
        yield OrderLines(database, id_column, as_of, info, settings.memory_budget_bytes, attribute_queries, id_dtype)


def _load_lines(
    database: "DuckDBPyConnection", order_log: TypedSource, currency_columns: list[str], settings: InputSettings
) -> tuple[date, dict[str, float]]:
    """Create the table `order_lines`. Return the as-of date, and the missing rates of the selected lines."""
    has_bounds = any(not condition.is_categorical for condition in settings.filter.values())
    filter_date = settings.as_of or (_find_last_date(order_log, settings) if has_bounds else date.today())
    selected_count = 0
    missing_counts: Counter[str] = Counter()
    warning_counts: Counter[str] = Counter()
    currencies: dict[str, set[str]] = {name: set() for name in currency_columns}
    last_days = []
    has_table = False
    for frame in order_log.read_frames():
        lines = _parse_order_lines(frame, order_log, settings)
        lines["is_selected"] = compute_filter_mask(frame, settings, filter_date)
        last_days.append(lines.day.max())
        if settings.as_of:
            lines = lines[~(lines.day > pd.Timestamp(settings.as_of))]  # keeps the lines without a date
        selected_lines = lines[lines.is_selected]
        selected_count += len(selected_lines)
        warning_counts["do not satisfy `filter` and were excluded"] += len(lines) - len(selected_lines)
        for setting, column in _COLUMN_BY_SETTING.items():
            missing_counts[setting] += int(selected_lines[column].isna().sum())
        _count_incomplete_lines(selected_lines, warning_counts)
        for name, levels in currencies.items():
            levels.update(parse_labels(frame.loc[selected_lines.index, name], settings).categories)
            check_single_currency(name, levels, settings)
        lines = lines.dropna(subset=["customer", "day"])
        if not lines.empty:
            statement = "INSERT INTO order_lines" if has_table else "CREATE TABLE order_lines AS"
            batch = pa.Table.from_pandas(lines, preserve_index=False).append_column(
                "key", normalize_ids(lines.customer)
            )
            database.register("lines", cast_wide_decimals(batch)).execute(f"{statement} {BATCH_QUERY}")
            has_table = True
    if not has_table:
        date_limit = f" on or before {settings.as_of}" if settings.as_of else ""
        raise InputError(f"{order_log.source.name} has no order with a customer id and a date{date_limit}.")

    as_of = settings.as_of or pd.Series(last_days).max().date()
    warnings = order_log.source.warnings
    for description, count in warning_counts.items():
        if count:
            warnings.add(f"{count:,} of {order_log.row_count:,} rows {description}.")
    if settings.as_of is None and as_of > date.today():
        warnings.add(f"The last order date, {as_of}, is in the future. Set `as_of` to use another date.")
    return as_of, {setting: count / max(selected_count, 1) for setting, count in missing_counts.items()}


def _find_last_date(order_log: TypedSource, settings: InputSettings) -> date:
    name = order_log.resolve_column(settings.date or "")
    frames = order_log.select_columns([name]).read_frames()
    last_day = pd.Series([parse_dates(frame[name], settings).max() for frame in frames]).max()
    return last_day.date() if pd.notna(last_day) else date.today()


def _parse_order_lines(frame: pd.DataFrame, order_log: TypedSource, settings: InputSettings) -> pd.DataFrame:
    """Return the columns of `order_lines` that come from the input, except `key`."""

    def get_column(name: str | None) -> pd.Series:
        return frame[order_log.resolve_column(name or "")]

    amount = parse_numbers(get_column(settings.amount), settings)
    if settings.quantity:
        amount = amount * parse_numbers(get_column(settings.quantity), settings)
    if (np.abs(amount) > MAX_ABSOLUTE_AMOUNT).any():
        raise InputError(
            f'Column "{settings.amount}" contains the amount ',
            Sensitive(f"{np.nanmax(np.abs(amount)):g}"),
            f", but the maximum is {MAX_ABSOLUTE_AMOUNT:g}.",
        )
    lines = pd.DataFrame(
        {
            "customer": get_column(settings.id),
            "order_number": get_column(settings.order) if settings.order else np.nan,
            "day": parse_dates(get_column(settings.date), settings).dt.normalize(),
            "amount": amount,
        }
    )
    if settings.product:
        lines["product"] = get_column(settings.product)
    if order_log.source.file_names:
        lines["file_index"] = frame[FILE_INDEX_COLUMN]
    for name, column in find_attribute_columns(frame.columns, settings).items():
        lines[column] = frame[name]
    return lines


def _count_incomplete_lines(lines: pd.DataFrame, warning_counts: Counter[str]) -> None:
    """Add the numbers of lines without a customer, a date or an amount to `warning_counts`."""
    for column, noun in {"customer": "customer id", "day": "date"}.items():
        warning_counts[f"have no {noun} and were excluded"] += int(lines[column].isna().sum())
        lines = lines.dropna(subset=column)
    warning_counts["have no amount and were counted as 0"] += int(lines.amount.isna().sum())
