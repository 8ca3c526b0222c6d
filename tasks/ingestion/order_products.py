"""Count an order log's lines by customer and product."""

from tasks.dataset.id_normalization import ZERO_FRACTION_PATTERN, ZERO_FRACTION_REPLACEMENT
from tasks.dataset.product_counts import ProductCounts
from tasks.ingestion.order_lines import OrderLines

MAX_PRODUCTS = 500_000
"""Bounds the memory. Beyond it, the products with the fewest customers are ignored."""

# A numeric code is the same product whether it is read as an integer or as a float. A refund is not a purchase.
PURCHASES_QUERY = rf"""
    CREATE TABLE product_purchases AS
    SELECT row_index,
           regexp_replace(trim(product::VARCHAR), '{ZERO_FRACTION_PATTERN}', '{ZERO_FRACTION_REPLACEMENT}')
               AS product_name,
           count(*) AS line_count
    FROM order_lines JOIN customers USING (key) WHERE amount >= 0 AND product_name <> '' GROUP BY ALL
"""
PRODUCTS_QUERY = f"""
    CREATE TABLE products AS
    SELECT product_name, count(*) AS customer_count, sum(line_count)::BIGINT AS line_count,
           row_number() OVER (ORDER BY count(*) DESC, product_name) - 1 AS product_index
    FROM product_purchases GROUP BY product_name QUALIFY product_index < {MAX_PRODUCTS}
"""
ENTRIES_QUERY = """
    SELECT row_index, product_index::INTEGER AS product_index, product_purchases.line_count::INTEGER AS line_count
    FROM product_purchases JOIN products USING (product_name) ORDER BY row_index, product_index
"""


def count_products(lines: OrderLines) -> ProductCounts:
    """Return the counts of the column `product` of `lines`, whose relation `customers` must exist."""
    database = lines.database.execute(PURCHASES_QUERY).execute(PRODUCTS_QUERY)
    products = database.sql("SELECT * EXCLUDE product_index FROM products ORDER BY product_index").df()
    entries = lines.buffer_query(ENTRIES_QUERY)
    database.execute("DROP TABLE product_purchases")
    return ProductCounts(products.set_index("product_name"), len(database.table("customers")), entries)
