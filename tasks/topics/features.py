"""Append each customer's topic shares to the table."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from emcore.base.exceptions import InputError
from emcore.base.typing import FloatArray
from emcore.parsing import find_column
from emcore.topics.e_step import TopicEStep
from tasks.context import find_reference_records
from tasks.dataset.product_counts import ProductCounts
from tasks.dataset.table import Table
from tasks.infrastructure.spill_buffer import SpillBuffer
from tasks.settings import Settings
from tasks.storage.file_names import TOPIC_PRODUCTS_FILE, TOPICS_FILE
from tasks.storage.run_files import check_run_files
from tasks.storage.run_record import Gate, RunRecord
from tasks.storage.run_store import RunStore
from tasks.storage.topic_model import TopicModel
from tasks.topics.fitting import M_STEP, select_topic_model, update_topic_model

MIN_KNOWN_SHARE_RATIO = 0.5
"""Topics do not apply if the share of order lines with a known product falls below this fraction of its value."""


def fit_topic_features(settings: Settings, table: Table, store: RunStore) -> Table:
    """Fit the topics, or update those of the reference run, and return `table` with their shares."""
    counts = get_product_counts(table)
    _, reference, _ = find_reference_records(settings, table, store)
    previous = load_topic_model(store, reference) if reference else None
    can_continue = (
        reference
        and not settings.fresh
        and all(reference.settings.get(name) == getattr(settings, name) for name in ("product", "topic_count"))
    )
    if previous and can_continue and not check_known_products(settings, table, previous):
        model = update_topic_model(counts, settings, previous)
    else:
        model = select_topic_model(counts, settings, previous)
    if not model.columns:
        warning = (
            f'The segments do not use column "{settings.product}": no topics predicted held-out order lines better '
            "than one product mix for all customers. Add --fresh to select the topics again."
        )
        table = replace(table, warnings=(*table.warnings, warning))
    return append_shares(settings, table, model)


def check_known_products(settings: Settings, table: Table, model: TopicModel) -> list[Gate]:
    """Return a failed gate if most of the order lines that `model` would describe have products that it lacks."""
    known_share = get_product_counts(table).compute_known_share(model.products)
    if known_share >= MIN_KNOWN_SHARE_RATIO * model.record.known_share:
        return []
    message = (
        f'{known_share:.0%} of the order lines have a value of "{settings.product}" that the published topics know, '
        f"down from {model.record.known_share:.0%}. Were the products renamed?"
    )
    return [Gate(name="unknown_products", column=settings.product, message=message, waivable=True)]


def load_topic_model(store: RunStore, run: RunRecord) -> TopicModel | None:
    """Return the topics of `run`, or None if it had no `product`. Raise InputError if they are damaged."""
    if not run.settings.get("product"):
        return None
    check_run_files(store, run, (TOPICS_FILE, TOPIC_PRODUCTS_FILE))
    return TopicModel.load(store.get_run_directory(run.run_id))


def get_product_counts(table: Table) -> ProductCounts:
    """Return the product counts of a table that was read with the `product` setting."""
    if not (table.order_log and table.order_log.products):
        raise RuntimeError("The table was read without the `product` setting.")
    return table.order_log.products


def append_shares(settings: Settings, table: Table, model: TopicModel) -> Table:
    """Return `table` with a column for each topic of `model`. Products that `model` does not have are ignored."""
    for name in model.columns:
        if column := find_column(name, table.columns):
            raise InputError(f'Column "{column}" has the name of a topic share. Rename it in the input.')
    table = replace(table, topics=model)
    if not model.columns:
        return table
    frames = SpillBuffer(_iterate_frames(table, model), settings.memory_budget_bytes)
    return replace(table, columns=(*table.columns, *model.columns), read_frames=frames)


def _iterate_frames(table: Table, model: TopicModel) -> Iterator[pd.DataFrame]:
    """Yield the batches of `table` with the shares, which are computed in batches of other sizes."""
    share_batches = _iterate_shares(get_product_counts(table), model)
    pending = np.empty((0, len(model.columns)))
    for frame in table.read_frames():
        while len(pending) < len(frame):
            pending = np.concatenate([pending, next(share_batches)])
        shares, pending = np.split(pending, [len(frame)])
        yield frame.assign(**dict(zip(model.columns, shares.T, strict=True)))


def _iterate_shares(counts: ProductCounts, model: TopicModel) -> Iterator[FloatArray]:
    """Yield the shares of consecutive customers. They are missing for a customer with no product that `model` has."""
    e_step = TopicEStep.from_components(model.components, M_STEP.inference._replace(prior=model.record.share_prior))
    for matrix in counts.iterate_matrices(model.products):
        shares = e_step.infer_shares(matrix)
        shares[np.diff(matrix.indptr) == 0] = np.nan
        yield shares
