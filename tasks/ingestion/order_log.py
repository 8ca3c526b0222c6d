"""Read an order log: load its cleaned lines once, and compute every aggregate while they are available."""

from dataclasses import replace
from datetime import date
from typing import NamedTuple

from tasks.config.input import InputSettings
from tasks.dataset.table import OrderLogInfo
from tasks.infrastructure.spill_buffer import SpillBuffer
from tasks.ingestion.order_aggregation import aggregate_customers, create_order_relations
from tasks.ingestion.order_lines import open_order_lines
from tasks.ingestion.order_periods import aggregate_history
from tasks.ingestion.order_products import count_products
from tasks.ingestion.order_statistics import compute_daily_totals
from tasks.ingestion.schema_inference import TypedSource


class AggregatedOrders(NamedTuple):
    """The customers in id order, the date that their features refer to, and the other aggregates of the lines."""

    customers: SpillBuffer
    as_of: date
    info: OrderLogInfo


def aggregate_orders(order_log: TypedSource, settings: InputSettings) -> AggregatedOrders:
    """Aggregate the order lines up to `settings.as_of`, which defaults to the date of the last order."""
    with open_order_lines(order_log, settings) as lines:
        create_order_relations(lines)
        customers = aggregate_customers(lines, settings, list(lines.attribute_queries.values()))
        info = replace(lines.info, daily_totals=compute_daily_totals(lines.database))
        if settings.product:
            info = replace(info, products=count_products(lines))
        if settings.forecast:
            info = replace(info, history=aggregate_history(lines, settings))
        return AggregatedOrders(customers, lines.as_of, info)
