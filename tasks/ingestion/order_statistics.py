"""Statistics of an order log that aggregation per customer would lose, for the gates."""

from typing import TYPE_CHECKING

import pandas as pd

from tasks.config.input import InputSettings
from tasks.storage.run_record import OrderLogStatistics

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TARGET_SAMPLE_SIZE = 200_000

DUPLICATED_DAY_P_VALUE = 1e-9
"""A day counts as loaded twice if all its lines are duplicated, and that has a lower probability than this."""

MIN_DUPLICATE_RATE = 0.25
"""The lower bound on the duplicate rate in that probability, because one customer's duplicates are correlated."""

MIN_MULTI_LINE_COUNT = 10
MIN_MULTI_LINE_SHARE = 0.1
MIN_REPEATED_TOTAL_SHARE = 0.8
MAX_EQUAL_AMOUNT_PROBABILITY = 0.1
"""If two orders have equal amounts more often than this, a short price list explains equal lines within an order."""

# Lines are sampled by a hash of their content, so that either all copies of a line are in the sample or none is.
_SAMPLE_LINES_QUERY = """
    SELECT hash(key, order_number, day, amount) AS line_hash, day, has_amount AND amount = 0 AS is_zero
    FROM order_lines WHERE line_hash % ? = 0
"""
# Without order numbers, the lines of one customer on one day stand in for an order.
_SAMPLE_ORDERS_QUERY = """
    SELECT count(*) AS line_count, min(amount)::DOUBLE AS amount, min(amount) = max(amount) AS has_equal_lines
    FROM order_lines WHERE amount > 0 AND hash(key, order_number, day) % ? = 0 GROUP BY key, order_number, day
"""
_DAILY_TOTALS_QUERY = """
    WITH purchases AS (SELECT day, ln(amount::DOUBLE) AS log_value FROM orders WHERE amount > 0)
    SELECT day, count(*) AS order_count, avg(log_value) AS log_value_mean, var_pop(log_value) AS log_value_variance
    FROM purchases GROUP BY day ORDER BY day
"""


def compute_order_statistics(
    database: "DuckDBPyConnection", row_count: int, settings: InputSettings
) -> OrderLogStatistics | None:
    """Return the statistics of a sample of `order_lines`, which has up to `row_count` rows, or None if it is empty."""
    sampling_modulus = 1 + row_count // TARGET_SAMPLE_SIZE
    sample = database.execute(_SAMPLE_LINES_QUERY, [sampling_modulus]).df()
    if sample.empty:
        return None
    if settings.amount_per == "order":
        sample = sample.drop_duplicates("line_hash")  # repeated lines are expected, and count once
    distinct_lines = sample.assign(is_duplicated=sample.line_hash.duplicated(keep=False)).drop_duplicates("line_hash")
    duplicate_rate = float(distinct_lines.is_duplicated.mean())
    days = distinct_lines.groupby("day").is_duplicated.agg(all_duplicated="all", line_count="size")
    p_values = max(duplicate_rate, MIN_DUPLICATE_RATE) ** days.line_count
    duplicated_mask = days.all_duplicated & (p_values < DUPLICATED_DAY_P_VALUE)
    may_be_totals = not (settings.amount_per or settings.quantity)
    return OrderLogStatistics(
        line_count=len(distinct_lines),
        zero_share=sample.is_zero.mean(),
        duplicate_share=duplicate_rate,
        duplicated_days=tuple(day.date() for day in days.index[duplicated_mask]),
        has_repeated_totals=may_be_totals and _detect_repeated_totals(database, sampling_modulus),
    )


def compute_daily_totals(database: "DuckDBPyConnection") -> pd.DataFrame:
    """Return the count of each day's purchases in `orders`, and the mean and variance of their log values."""
    return database.execute(_DAILY_TOTALS_QUERY).df()


def _detect_repeated_totals(database: "DuckDBPyConnection", sampling_modulus: int) -> bool:
    """Return whether the lines of an order nearly always have the same amount, as they do if it is the order total."""
    orders = database.execute(_SAMPLE_ORDERS_QUERY, [sampling_modulus]).df()
    multi_line_orders = orders[orders.line_count > 1]
    return bool(
        len(multi_line_orders) >= max(MIN_MULTI_LINE_COUNT, MIN_MULTI_LINE_SHARE * len(orders))
        and multi_line_orders.has_equal_lines.mean() >= MIN_REPEATED_TOTAL_SHARE
        and (orders.amount.value_counts(normalize=True) ** 2).sum() <= MAX_EQUAL_AMOUNT_PROBABILITY
    )
