"""Correct the table `order_lines`, so that each order counts once and belongs to a real customer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MIN_OVERLAP_SHARE = 0.5
"""Two files overlap if this share of the orders on their common days is in both. Below it, equal orders are chance."""

MAX_LISTED_FILES = 3

PLACEHOLDER_ID_PATTERN = r"(?i)^(0[0-]*|-\d+|9{3,})$|guest|anonym|unknown|walk.?in|no.?(e?mail|reply)|^(none|cash)(@|$)"
MIN_GUEST_ORDER_COUNT = 20
MIN_GUEST_ORDER_RATIO = 2
"""An id that resembles a placeholder is one if it has this many times the orders of every other kind of id."""

MIN_DOMINANT_SHARE = 0.1
DOMINANT_RATIO = 10
DOMINANT_REFERENCE_RANK = 10
"""An id is dominant if it has `DOMINANT_RATIO` times the orders of the id at this rank."""

# A line without an order number is identified by its amount.
_ORDER_HASH = "hash(key, day, order_number, CASE WHEN order_number IS NULL THEN amount END)"
ORDER_COUNT = "count(DISTINCT order_number) + count(*) FILTER (order_number IS NULL)"
"""The SQL aggregate that counts the orders, refunds included, in one customer's lines."""

_FILE_ORDERS_QUERY = f"""
    CREATE TABLE file_orders AS
    SELECT file_index, day, {_ORDER_HASH} AS order_hash, count(*) AS line_count, sum(amount) AS amount
    FROM order_lines GROUP BY ALL
"""
# Each order is paired only with the next file that has it, so that the cost is linear in the number of copies.
_OVERLAPPING_FILES_QUERY = f"""
    CREATE TABLE overlapping_files AS
    WITH copies AS (
        SELECT file_index,
               lead(file_index) OVER (PARTITION BY order_hash, line_count, amount ORDER BY file_index) AS next
        FROM file_orders
    ),
    pairs AS (SELECT file_index, next, count(*) AS shared_count FROM copies WHERE next IS NOT NULL GROUP BY ALL),
    days AS (SELECT file_index, day, count(*) AS order_count FROM file_orders GROUP BY ALL),
    overlapping_pairs AS (
        SELECT pairs.file_index, next FROM pairs
        JOIN days first_days ON first_days.file_index = pairs.file_index
        JOIN days next_days ON next_days.file_index = next AND next_days.day = first_days.day
        GROUP BY pairs.file_index, next, shared_count
        HAVING shared_count >= {MIN_OVERLAP_SHARE} * sum(least(first_days.order_count, next_days.order_count))
    )
    SELECT file_index FROM overlapping_pairs UNION SELECT next FROM overlapping_pairs
"""
_DELETE_COPIES_QUERY = f"""
    DELETE FROM order_lines USING (
        SELECT file_index, order_hash FROM file_orders SEMI JOIN overlapping_files USING (file_index)
        QUALIFY row_number() OVER (PARTITION BY order_hash ORDER BY line_count DESC, file_index DESC) > 1
    ) copies
    WHERE order_lines.file_index = copies.file_index AND {_ORDER_HASH} = copies.order_hash
"""
_DIVIDE_TOTALS_QUERY = """
    CREATE OR REPLACE TABLE order_lines AS
    WITH counted AS (
        SELECT *, count(*) OVER lines AS line_count, row_number() OVER (lines ORDER BY day) AS line_number,
               (amount / line_count)::DECIMAL(38, 9) AS part
        FROM order_lines WINDOW lines AS (PARTITION BY key, order_number, amount)
    )
    SELECT * EXCLUDE (line_count, line_number, part) REPLACE ((CASE
        WHEN order_number IS NULL THEN amount WHEN line_number = 1 THEN amount - part * (line_count - 1) ELSE part
    END)::DECIMAL(38, 9) AS amount)
    FROM counted
"""
_GUEST_IDS_QUERY = f"""
    WITH ids AS (
        SELECT key, regexp_matches(key, $pattern) AS is_placeholder, {ORDER_COUNT} AS order_count
        FROM order_lines GROUP BY key
    )
    SELECT key FROM ids WHERE is_placeholder AND order_count >= {MIN_GUEST_ORDER_COUNT}
    AND order_count >= {MIN_GUEST_ORDER_RATIO} * (SELECT max(order_count) FROM ids WHERE NOT is_placeholder)
"""
_LARGEST_CUSTOMERS_QUERY = f"""
    SELECT key, {ORDER_COUNT} AS order_count, order_count / sum(order_count) OVER () AS share
    FROM order_lines GROUP BY key ORDER BY order_count DESC, key LIMIT {DOMINANT_REFERENCE_RANK}
"""


def delete_overlapping_copies(database: "DuckDBPyConnection", file_names: Sequence[str]) -> list[str]:
    """Keep one copy of each order that overlapping files share, and return the warnings.

    The copy with the most lines is kept, and of those the one in the last file. Equal lines within a file all remain.
    """
    database.execute(_FILE_ORDERS_QUERY).execute(_OVERLAPPING_FILES_QUERY)
    names = [file_names[index] for (index,) in database.execute("FROM overlapping_files ORDER BY 1").fetchall()]
    [(line_count,)] = database.execute(_DELETE_COPIES_QUERY).fetchall()
    database.execute("DROP TABLE file_orders")
    if not names:
        return []
    listed_names = ", ".join(names[:MAX_LISTED_FILES]) + (", ..." if len(names) > MAX_LISTED_FILES else "")
    return [f"{len(names):,} files overlap ({listed_names}). {line_count:,} rows that repeat an order were excluded."]


def divide_order_totals(database: "DuckDBPyConnection") -> None:
    """Replace an order total that is repeated on each of its lines with equal parts that sum to it."""
    database.execute(_DIVIDE_TOTALS_QUERY)


def delete_guest_orders(database: "DuckDBPyConnection") -> list[str]:
    """Delete the lines whose id is a placeholder for unidentified customers, and return the warnings."""
    query = f"DELETE FROM order_lines WHERE key IN ({_GUEST_IDS_QUERY})"
    [(line_count,)] = database.execute(query, {"pattern": PLACEHOLDER_ID_PATTERN}).fetchall()
    if not line_count:
        return []
    return [f'{line_count:,} rows have a placeholder for a customer id, such as 0 or "guest", and were excluded.']


def find_dominant_id(database: "DuckDBPyConnection") -> str | None:
    """Return the id with the most orders, if it has so many that it is probably shared by many customers."""
    largest = database.execute(_LARGEST_CUSTOMERS_QUERY).fetchall()
    key, order_count, share = largest[0]
    if len(largest) < DOMINANT_REFERENCE_RANK or share < MIN_DOMINANT_SHARE or order_count < MIN_GUEST_ORDER_COUNT:
        return None
    return str(key) if order_count >= DOMINANT_RATIO * largest[-1][1] else None
