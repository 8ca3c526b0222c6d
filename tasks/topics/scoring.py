"""Apply published topics to another order log, and check that it has their products."""

from dataclasses import replace

from tasks.context import RunContext
from tasks.dataset.table import Table
from tasks.outcome import HeldBack
from tasks.settings import Settings
from tasks.storage.run_record import Gate, RunRecord
from tasks.storage.run_store import RunStore
from tasks.topics.features import append_shares, check_known_products, get_product_counts, load_topic_model

MIN_ROWS_FOR_PRODUCT_CHECK = 20
MIN_REPORTED_SHARE_LOSS = 0.01


def apply_published_topics(settings: Settings, table: Table, run: RunRecord) -> Table:
    """Return `table` with the topic shares of `run`, if it has any. Raise HeldBack if most products are unknown."""
    model = load_topic_model(RunStore(settings.out), run)
    if not (model and model.columns):
        return table
    gates = check_known_products(settings, table, model)
    if gates and table.row_count >= MIN_ROWS_FOR_PRODUCT_CHECK and not settings.accept_change:
        raise HeldBack(tuple(gates))
    known_share = get_product_counts(table).compute_known_share(model.products)
    if known_share < model.record.known_share - MIN_REPORTED_SHARE_LOSS:
        warning = f"{1 - known_share:.0%} of the order lines have a new or rare product, which the topic shares ignore."
        table = replace(table, warnings=(*table.warnings, warning))
    return append_shares(settings, table, model)


def check_parent_products(context: RunContext) -> list[Gate]:
    """Return a failed gate if the parent run's topics do not know most of this run's products."""
    if not (context.parent and context.settings.product) or "product" in context.changed_settings:
        return []
    model = load_topic_model(RunStore(context.settings.out), context.parent.record)
    return check_known_products(context.settings, context.table, model) if model else []
