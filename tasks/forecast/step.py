"""The entry point of the forecast step."""

from collections.abc import Mapping

import pandas as pd

from emcore.model.fitted_model import FittedModel
from tasks.context import RunContext
from tasks.dataset.segment_archive import iterate_lineage
from tasks.forecast.order_log import forecast_from_orders
from tasks.forecast.published_runs import forecast_from_runs
from tasks.forecast.result import ForecastResult
from tasks.inference.assignment import Assignments
from tasks.storage.parquet import RunMetadata
from tasks.storage.run_store import RunStore


def forecast_segments(
    context: RunContext,
    model: FittedModel,
    assignments: Assignments,
    tables: Mapping[str, pd.DataFrame],
    store: RunStore,
    metadata: RunMetadata,
) -> ForecastResult:
    """Forecast from the order log's history or, for a customer table, from the published runs.

    `tables` are the run's summary tables. Too little history gives a warning instead of a forecast, so that the
    segments are still published.
    """
    order_log = context.table.order_log
    if order_log and order_log.history:
        return forecast_from_orders(model, assignments, order_log.history, context.settings.seed, metadata)
    lineage = iterate_lineage(store, context.reference.record) if context.reference else ()
    return forecast_from_runs(assignments, lineage, store, context.settings.forecast_days, tables["segments"])
