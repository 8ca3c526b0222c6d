"""Forecast each customer of an order log: their purchases, their spend, and their segment at the horizon."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from emcore.base.typing import BoolArray, FloatArray, IntArray
from emcore.model.assignment_schema import get_probability_columns
from emcore.model.fitted_model import FittedModel
from tasks.dataset.order_history import Activity, OrderHistory, RowCursor
from tasks.forecast.backtest import run_backtest
from tasks.forecast.purchase_model import PurchaseModel, fit_purchase_model
from tasks.forecast.result import ForecastResult
from tasks.forecast.segment_moves import estimate_buyer_moves, predict_segments
from tasks.forecast.transitions import build_size_table, build_transition_table
from tasks.inference.assignment import Assignments
from tasks.storage.file_names import FORECAST_FILE, FORECAST_MODEL_FILE
from tasks.storage.parquet import ParquetTableWriter, RunMetadata

MAX_SAMPLE_CUSTOMERS = 30_000
"""The models, the backtest and the transitions use a sample of this size, which bounds the memory."""
CUSTOMERS_PER_BATCH = 20_000
MIN_HISTORY_HORIZONS = 2
"""One to backtest on, and one to fit the backtest's model to."""
MIN_BACKTEST_CUSTOMERS = 50


class _CustomerBatch(NamedTuple):
    rows: pd.DataFrame
    ids: pd.Series
    segment_indices: IntArray  # positions in the model's segment ids
    activity: Activity


class _Sample(NamedTuple):
    activity: Activity
    segment_indices: IntArray
    earlier_segment_indices: IntArray  # one horizon ago, or -1 for a newer customer
    inactive_segment_indices: IntArray  # had the customer not ordered since then


def forecast_from_orders(
    model: FittedModel, assignments: Assignments, history: OrderHistory, seed: int, metadata: RunMetadata
) -> ForecastResult:
    """Write forecast.parquet and its model beside `assignments`, and return the summary tables and the backtest."""
    horizon_days = history.horizon_days
    if history.span_days < MIN_HISTORY_HORIZONS * horizon_days:
        message = (
            f"No forecast: the order log covers {history.span_days} days, and a {horizon_days}-day forecast needs "
            f"{MIN_HISTORY_HORIZONS * horizon_days} to be backtested. Shorten `forecast`, or export a longer log."
        )
        return ForecastResult(warnings=(message,))
    sample = _sample_customers(model, assignments, history, seed)
    established_mask = sample.earlier_segment_indices >= 0
    if established_mask.sum() < MIN_BACKTEST_CUSTOMERS:
        message = (
            f"No forecast: the backtest needs {MIN_BACKTEST_CUSTOMERS} customers whose first order is at least "
            f"{horizon_days} days old, but found {established_mask.sum()}. Shorten `forecast`."
        )
        return ForecastResult(warnings=(message,))

    directory = assignments.path.parent
    period_count = history.periods_per_horizon
    established = sample.activity.select_customers(established_mask)
    backtest = run_backtest(established, period_count, seed)
    purchase_model = fit_purchase_model(sample.activity, period_count, seed)
    purchase_model.write_file(directory / FORECAST_MODEL_FILE)

    buyer_mask = established_mask & sample.activity.order_counts[:, -period_count:].any(axis=1)
    earlier_forecast = purchase_model.predict_purchases(established.select_periods(slice(-period_count)))
    buyer_moves = estimate_buyer_moves(
        sample.earlier_segment_indices[buyer_mask],
        sample.inactive_segment_indices[buyer_mask],
        sample.segment_indices[buyer_mask],
        earlier_forecast.state_probabilities[buyer_mask[established_mask]],
        model.k,
    )
    with ParquetTableWriter(directory / FORECAST_FILE, metadata) as writer:
        totals = _write_forecasts(model, assignments, history, purchase_model, buyer_moves, writer)

    segment_ids = model.segments.ids
    move_columns = get_probability_columns(segment_ids)
    expected_moves = totals[move_columns].to_numpy()
    observed_sizes = expected_moves.sum(axis=1) * len(established) / assignments.table.row_count
    sizes = build_size_table(segment_ids, expected_moves, observed_sizes)
    tables = {
        "transitions": build_transition_table(segment_ids, expected_moves),
        "segment_forecast": sizes.join(totals.drop(columns=move_columns)),
    }
    metrics = {
        "forecast_days": horizon_days,
        "forecast_observed_days": horizon_days,
        "forecast_states": len(purchase_model.state_values),
    }
    return ForecastResult(tables | backtest.tables, backtest.metrics | metrics, backtest.warnings)


def _iterate_customers(model: FittedModel, assignments: Assignments, history: OrderHistory) -> Iterator[_CustomerBatch]:
    periods = RowCursor(history.read_periods())
    for table_batch, assigned_batch in assignments.iterate_batches():
        for start in range(0, len(table_batch), CUSTOMERS_PER_BATCH):
            assigned = assigned_batch.iloc[start : start + CUSTOMERS_PER_BATCH]
            yield _CustomerBatch(
                rows=table_batch.iloc[start : start + CUSTOMERS_PER_BATCH],
                ids=assigned[assignments.id_column],
                segment_indices=_get_segment_indices(model, assigned),
                activity=history.build_activity(periods.read_through(assigned.index[-1]), assigned.index),
            )


def _get_segment_indices(model: FittedModel, assigned: pd.DataFrame) -> IntArray:
    indices: IntArray = pd.Index(model.segments.ids).get_indexer(assigned["segment"])
    return indices


def _assign_with_features(
    model: FittedModel, batch: _CustomerBatch, features: RowCursor, as_of: date, mask: BoolArray | bool = True
) -> IntArray:
    """Return the segment indices with other order features, or -1 for a row outside `mask` or without features."""
    frame = features.read_through(batch.rows.index[-1]).set_index("row_index")
    assigned_mask = batch.rows.index.isin(frame.index) & mask
    segment_indices = np.full(len(batch.rows), -1)
    if assigned_mask.any():
        rows = batch.rows[assigned_mask]
        segment_indices[assigned_mask] = _get_segment_indices(
            model, model.assign(rows.assign(**frame.loc[rows.index]), as_of)
        )
    return segment_indices


def _sample_customers(model: FittedModel, assignments: Assignments, history: OrderHistory, seed: int) -> _Sample:
    table = assignments.table
    rng = np.random.default_rng(seed)
    earlier_date = table.as_of - timedelta(days=history.horizon_days)
    earlier_features = RowCursor(history.read_earlier_features())
    inactive_features = RowCursor(history.read_earlier_inactive_features())
    activities = []
    segment_indices = []
    for batch in _iterate_customers(model, assignments, history):
        sample_mask = rng.random(len(batch.rows)) < MAX_SAMPLE_CUSTOMERS / table.row_count
        earlier_indices = _assign_with_features(model, batch, earlier_features, earlier_date, sample_mask)
        inactive_indices = _assign_with_features(model, batch, inactive_features, table.as_of, sample_mask)
        activities.append(batch.activity.select_customers(sample_mask))
        segment_indices.append(np.stack([batch.segment_indices, earlier_indices, inactive_indices])[:, sample_mask])
    return _Sample(Activity.concatenate(activities), *np.hstack(segment_indices))


def _write_forecasts(
    model: FittedModel,
    assignments: Assignments,
    history: OrderHistory,
    purchase_model: PurchaseModel,
    buyer_moves: FloatArray,
    writer: ParquetTableWriter,
) -> pd.DataFrame:
    """Write each customer's forecast, and return the totals by segment index."""
    horizon_date = assignments.table.as_of + timedelta(days=history.horizon_days)
    inactive_features = RowCursor(history.read_inactive_features())
    totals = []
    for batch in _iterate_customers(model, assignments, history):
        forecast = purchase_model.predict_purchases(batch.activity)
        _, probabilities, expected_values = forecast
        inactive_indices = _assign_with_features(model, batch, inactive_features, horizon_date)
        segment_probabilities = predict_segments(batch.segment_indices, inactive_indices, forecast, buyer_moves)
        frame = pd.DataFrame(segment_probabilities, batch.ids.index, get_probability_columns(model.segments.ids))
        frame.insert(0, "purchase_probability", probabilities)
        frame.insert(1, "expected_value", expected_values)
        writer.write_frame(pd.concat([batch.ids, frame], axis=1))

        recent_values = batch.activity.amounts[:, -purchase_model.periods_per_horizon :].sum(axis=1)
        frame = frame.assign(recent_value=recent_values, value_at_risk=recent_values.clip(0) * (1 - probabilities))
        totals.append(frame.groupby(batch.segment_indices).sum().reindex(range(model.k), fill_value=0.0))
    return pd.concat(totals).groupby(level=0).sum().rename(columns={"purchase_probability": "expected_buyers"})
