"""Evaluate the forecast on the log's last horizon, beside the naive forecast that the horizon before it repeats."""

import math

import numpy as np
import pandas as pd

from emcore.base.disclosure import MIN_GROUP_SIZE
from emcore.base.typing import BoolArray, FloatArray
from tasks.dataset.order_history import Activity
from tasks.forecast.purchase_model import fit_purchase_model
from tasks.forecast.result import ForecastResult
from tasks.forecast.transitions import INTERVAL_Z_SCORE

CALIBRATION_GROUP_COUNT = 5
MIN_USEFUL_AUC = 0.55


def run_backtest(activity: Activity, periods_per_horizon: int, seed: int) -> ForecastResult:
    """Fit a model without the last horizon of `activity`, whose customers must all precede that horizon."""
    training = activity.select_periods(slice(-periods_per_horizon))
    actual = activity.select_periods(slice(-periods_per_horizon, None))
    naive = training.select_periods(slice(-periods_per_horizon, None))
    forecast = fit_purchase_model(training, periods_per_horizon, seed).predict_purchases(training)
    probabilities = forecast.purchase_probabilities
    purchased_mask = actual.order_counts.sum(axis=1) > 0
    naive_mask = naive.order_counts.sum(axis=1) > 0

    metrics = {"customers": len(activity), "purchase_rate": purchased_mask.mean()}
    if purchased_mask.any():
        metrics["buyer_ratio"] = probabilities.sum() / purchased_mask.sum()
        metrics["naive_buyer_ratio"] = naive_mask.sum() / purchased_mask.sum()
    if (actual_value := actual.amounts.sum()) > 0:
        metrics["value_ratio"] = forecast.expected_values.sum() / actual_value
        metrics["naive_value_ratio"] = naive.amounts.sum() / actual_value

    warnings: tuple[str, ...] = ()
    if purchased_mask.any() and not purchased_mask.all():
        auc = compute_auc(probabilities, purchased_mask)
        is_predictive = auc >= max(MIN_USEFUL_AUC, 0.5 + INTERVAL_Z_SCORE * _compute_null_auc_deviation(purchased_mask))
        naive_auc = compute_auc(naive.order_counts.sum(axis=1).astype(float), purchased_mask)
        metrics |= {"auc": auc, "naive_auc": naive_auc, "is_predictive": is_predictive}
        if not is_predictive:
            warnings = (
                f"The order history does not predict who buys next: the backtest's AUC is {auc:.2f} for "
                f"{len(activity):,} customers, which is not clearly above the 0.50 of chance. "
                "Do not select customers by `purchase_probability`.",
            )
    else:
        warnings = (
            f"The backtest cannot test who buys next, because {'all' if purchased_mask.any() else 'none'} of its "
            f"{len(activity):,} customers ordered in the last horizon. Check `forecast` and `as_of`.",
        )
    return ForecastResult(
        tables={"backtest": _build_calibration_table(probabilities, naive_mask, purchased_mask)},
        metrics={f"backtest_{name}": float(value) for name, value in metrics.items()},
        warnings=warnings,
    )


def compute_auc(scores: FloatArray, positive_mask: BoolArray) -> float:
    """Return the probability that a positive row scores above a negative one. A tie counts half."""
    positive_count = int(positive_mask.sum())
    rank_sum = pd.Series(scores).rank()[positive_mask].sum()
    return float((rank_sum / positive_count - (positive_count + 1) / 2) / (len(scores) - positive_count))


def _compute_null_auc_deviation(positive_mask: BoolArray) -> float:
    """Return the standard deviation of the AUC of random scores."""
    return math.sqrt((len(positive_mask) + 1) / (12 * int(positive_mask.sum()) * int((~positive_mask).sum())))


def _build_calibration_table(
    probabilities: FloatArray, naive_mask: BoolArray, purchased_mask: BoolArray
) -> pd.DataFrame:
    """Return the purchase rates in groups of equal size, by increasing predicted probability."""
    row_count = len(probabilities)
    group_count = max(1, min(CALIBRATION_GROUP_COUNT, row_count // MIN_GROUP_SIZE))
    # Ties are broken at random, because the input order may follow the customers' age.
    order = np.lexsort([np.random.default_rng(0).random(row_count), probabilities])
    rates = pd.DataFrame({"predicted_rate": probabilities, "naive_rate": naive_mask, "actual_rate": purchased_mask})
    groups = rates.iloc[order].groupby(1 + np.arange(row_count) * group_count // row_count)
    return pd.concat([groups.size().rename("customers"), groups.mean()], axis=1).reset_index(names="group")
