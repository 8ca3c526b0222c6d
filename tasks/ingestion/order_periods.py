"""Aggregate the cleaned lines of an order log by customer and period, for a forecast."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pandas as pd

from tasks.config.input import InputSettings
from tasks.dataset.order_history import HISTORY_HORIZONS, OrderHistory, get_periods_per_horizon
from tasks.infrastructure.spill_buffer import SpillBuffer
from tasks.ingestion.order_aggregation import aggregate_customers
from tasks.ingestion.order_lines import OrderLines

# Every horizon starts on a period boundary, so the periods differ by a day if their count does not divide it.
PERIODS_QUERY = """
    SELECT row_index, least(($as_of - day) * $periods_per_horizon // $horizon_days, $period_count) AS age,
           count(*) FILTER (is_new_order) AS order_count, sum(amount)::DOUBLE AS amount
    FROM orders JOIN customers USING (key) GROUP BY ALL ORDER BY row_index
"""
ROW_INDEX_QUERY = "SELECT key, row_index AS present_row_index FROM customers SEMI JOIN order_lines USING (key)"


def aggregate_history(lines: OrderLines, settings: InputSettings) -> OrderHistory:
    """Return the history for the horizon `settings.forecast`. `create_order_relations` must have been called."""
    horizon_days = settings.forecast_days
    periods_per_horizon = get_periods_per_horizon(horizon_days)
    periods = lines.buffer_query(
        PERIODS_QUERY,
        as_of=lines.as_of,
        horizon_days=horizon_days,
        periods_per_horizon=periods_per_horizon,
        period_count=HISTORY_HORIZONS * periods_per_horizon,
    )
    ((span_days,),) = lines.database.execute("SELECT ? - min(day) + 1 FROM order_lines", [lines.as_of]).fetchall()

    horizon = timedelta(days=horizon_days)
    inactive_features = _aggregate_features(replace(lines, as_of=lines.as_of + horizon), settings)
    # Without the last horizon's lines, the same query gives the features that an earlier run would have computed.
    lines.database.begin().execute("DELETE FROM order_lines WHERE day > ?", [lines.as_of - horizon])
    earlier_features = _aggregate_features(replace(lines, as_of=lines.as_of - horizon), settings)
    earlier_inactive_features = _aggregate_features(lines, settings)
    lines.database.rollback()
    return OrderHistory(
        horizon_days, span_days, periods, inactive_features, earlier_features, earlier_inactive_features
    )


def _aggregate_features(lines: OrderLines, settings: InputSettings) -> Callable[[], Iterator[pd.DataFrame]]:
    """Return a reader of `row_index` and the order features, for the customers who have a line."""
    customers = aggregate_customers(lines, settings, [ROW_INDEX_QUERY])
    return partial(_iterate_features, customers, lines.id_column)


def _iterate_features(customers: SpillBuffer, id_column: str) -> Iterator[pd.DataFrame]:
    for frame in customers():
        features = frame.drop(columns=id_column).rename(columns={"present_row_index": "row_index"})
        yield features.dropna(subset="row_index").astype({"row_index": "int64"})
