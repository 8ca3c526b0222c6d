"""Compare an order log with its parent run day by day, because sums per customer hide a fault in a few days.

Each function takes daily totals, indexed by day, with the columns that `compute_daily_totals` returns.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tasks.context import PublishedRun, RunContext
from tasks.storage.file_names import DAILY_TOTALS_FILE
from tasks.validation.measure import Measure

MIN_ORDER_COUNT = 10
"""A period with fewer orders fails no gate, and no message describes one."""

MAX_LOST_SHARE = 0.5
"""The share of a day's orders that may disappear, such as by cancellation."""

IGNORED_LEADING_SHARE = 0.01
"""A rolling export may keep a few orders from before its start, so it starts after this share of its orders."""

MIN_GAP_DAYS = 14
MIN_GAP_RATIO = 2
"""A new period without orders is a gap if it is longer than `MIN_GAP_DAYS` and this many times any earlier one."""

MAX_GAP_ORDER_DAYS = 0.5
"""A gap may contain the orders of this many average days, such as a few that were entered by hand."""

NEW_PERIOD_RESCALE_MULTIPLIER = 4
"""New orders may differ by this multiple of `max_rescale`, because a sale or a launch changes real order values."""

RECURRENCE_PERIOD = pd.Timedelta(days=95)
"""The order value of a day this long before the parent run may recur, as on a monthly or quarterly billing day."""

REFERENCE_DAYS = 28
STANDARD_ERROR_COUNT = 4


def measure_order_history(context: RunContext, parent: PublishedRun) -> list[Measure]:
    """Return the failed comparisons of the history that both runs share, and of the period since the parent run."""
    order_log = context.table.order_log
    if not order_log or order_log.daily_totals is None or order_log.daily_totals.empty:
        return []
    totals = order_log.daily_totals.set_index("day")
    parent_as_of = pd.Timestamp(parent.record.as_of)
    amount_column = context.settings.amount or ""
    max_rescale = context.settings.max_rescale
    measures = [
        *measure_new_gap(totals, parent_as_of),
        *measure_new_values(totals, parent_as_of, amount_column, NEW_PERIOD_RESCALE_MULTIPLIER * max_rescale),
    ]
    if (path := parent.directory / DAILY_TOTALS_FILE).exists():  # a run of format 1 has none
        previous_totals = pd.read_parquet(path).set_index("day")
        measures += measure_lost_orders(totals, previous_totals)
        measures += measure_rescaled_history(totals, previous_totals, amount_column, max_rescale)
    return measures


def measure_lost_orders(totals: pd.DataFrame, previous_totals: pd.DataFrame) -> Iterator[Measure]:
    """Detect consecutive days that have lost most of their orders. Days before the export's start do not count."""
    cumulative_share = totals.order_count.cumsum() / totals.order_count.sum()
    start_day = (cumulative_share >= IGNORED_LEADING_SHARE).idxmax()
    previous_counts = previous_totals.order_count[previous_totals.index > start_day]
    counts = totals.order_count.reindex(previous_counts.index, fill_value=0)
    days = _find_largest_period(counts < (1 - MAX_LOST_SHARE) * previous_counts, previous_counts - counts)
    if len(days):
        lost_share = 1 - counts[days].sum() / previous_counts[days].sum()
        message = (
            f"{lost_share:.0%} of the {previous_counts[days].sum():,} orders that the last run had "
            f"{_format_period(days)} are gone. Is a part of the export missing?"
        )
        yield Measure("missing_period", lost_share, MAX_LOST_SHARE, message)


def measure_rescaled_history(
    totals: pd.DataFrame, previous_totals: pd.DataFrame, column: str, max_rescale: float
) -> Iterator[Measure]:
    """Detect consecutive days whose order values differ from the parent's for the same days."""
    log_ratios = (totals.log_value_mean - previous_totals.log_value_mean).dropna()
    order_counts = np.minimum(totals.order_count, previous_totals.order_count)[log_ratios.index]
    # The parent's export may have ended, or this one may start, within a day. A part of a day is only a sample of it.
    count_changes = (totals.order_count - previous_totals.order_count)[log_ratios.index].abs()
    margins = (
        STANDARD_ERROR_COUNT * _compute_log_deviation(totals) * np.sqrt(count_changes.clip(upper=1) / order_counts)
    )
    days = _find_largest_period(log_ratios.abs() > np.log(max_rescale) + margins, order_counts)
    if len(days):
        factor = np.exp(np.average(log_ratios[days], weights=order_counts[days]))
        message = (
            f'The amounts in column "{column}" {_format_period(days)} are {factor:.3g} times those that the last run '
            "had for the same days. Has their unit changed?"
        )
        yield Measure("changed_unit", 1, 0, message, column)


def measure_new_gap(totals: pd.DataFrame, parent_as_of: pd.Timestamp) -> Iterator[Measure]:
    """Detect a period with almost no orders that ends after the parent run, and is implausible given earlier orders."""
    history = totals[:parent_as_of]
    if len(history) < 2 or len(history) == len(totals):
        return
    orders_per_day = history.order_count.sum() / ((parent_as_of - totals.index[0]).days + 1)
    cumulative_counts = totals.order_count.cumsum().to_numpy()
    start_indices = cumulative_counts.searchsorted(cumulative_counts[:-1] - MAX_GAP_ORDER_DAYS * orders_per_day)
    end_days = totals.index[1:]  # the day after each gap
    gap_lengths = pd.Series((end_days - totals.index[start_indices]).days - 1, end_days)
    new_lengths = gap_lengths[end_days > parent_as_of]
    length = int(new_lengths.max())
    limit = max(MIN_GAP_DAYS, MIN_GAP_RATIO * gap_lengths[:parent_as_of].max())
    if length > limit and length * orders_per_day >= STANDARD_ERROR_COUNT * MIN_ORDER_COUNT:
        days = pd.date_range(end=new_lengths.idxmax() - pd.Timedelta(days=1), periods=length)
        message = (
            f"There are few or no orders {_format_period(days)}, after {orders_per_day:,.0f} per day until the last "
            "run. Is a part of the export missing?"
        )
        yield Measure("missing_period", length, limit, message)


def measure_new_values(
    totals: pd.DataFrame, parent_as_of: pd.Timestamp, column: str, max_factor: float
) -> Iterator[Measure]:
    """Detect days after the parent run whose order values differ from those before it by more than `max_factor`.

    The values must differ from both the last weeks and the last days, so that an accepted change fails only once,
    and from every single day in `RECURRENCE_PERIOD`.
    """
    history = totals[:parent_as_of]
    new_days = totals[totals.index > parent_as_of]
    if history.order_count.sum() < MIN_ORDER_COUNT or new_days.empty:
        return
    later_counts = history.order_count.sum() - history.order_count.cumsum()
    last_days = history[later_counts < MIN_ORDER_COUNT]
    last_weeks = history.tail(max(REFERENCE_DAYS, len(last_days)))
    references = [np.average(days.log_value_mean, weights=days.order_count) for days in (last_weeks, last_days)]
    max_error = STANDARD_ERROR_COUNT * _compute_log_deviation(history)
    recent_days = history[(history.index > parent_as_of - RECURRENCE_PERIOD) & (history.order_count >= MIN_ORDER_COUNT)]
    day_margins = max_error / np.sqrt(recent_days.order_count)
    lower_bound = min(*references, *(recent_days.log_value_mean + day_margins))
    upper_bound = max(*references, *(recent_days.log_value_mean - day_margins))
    log_ratios = new_days.log_value_mean - new_days.log_value_mean.clip(lower_bound, upper_bound)
    for sign in (1, -1):
        days = _find_largest_period(sign * log_ratios > np.log(max_factor), new_days.order_count)
        if not len(days):
            continue
        order_counts = new_days.order_count[days]
        log_ratio = np.average(log_ratios[days], weights=order_counts)
        margin = max_error / np.sqrt(order_counts.sum())
        if abs(log_ratio) > max(np.log(max_factor), np.log(max_factor) / 2 + margin):
            message = (
                f'The amounts in column "{column}" {_format_period(days)} are typically {np.exp(log_ratio):.3g} times '
                "those before the last run. Has their unit changed?"
            )
            yield Measure("changed_unit", 1, 0, message, column)


def _find_largest_period(day_mask: pd.Series, order_counts: pd.Series) -> pd.Index:
    """Return the consecutive days in `day_mask` with the most orders, or no day if they are under `MIN_ORDER_COUNT`."""
    period_ids = (~day_mask).cumsum()[day_mask]
    period_counts = order_counts[day_mask].groupby(period_ids).sum()
    if period_counts.empty or period_counts.max() < MIN_ORDER_COUNT:
        return day_mask.index[:0]
    return period_ids.index[period_ids == period_counts.idxmax()]


def _compute_log_deviation(totals: pd.DataFrame) -> float:
    """Return the standard deviation of the log order values within a day."""
    degrees_of_freedom = max((totals.order_count - 1).sum(), 1)
    return float(np.sqrt((totals.log_value_variance * totals.order_count).sum() / degrees_of_freedom))


def _format_period(days: pd.Index) -> str:
    return f"on {days[0].date()}" if len(days) == 1 else f"from {days[0].date()} to {days[-1].date()}"
