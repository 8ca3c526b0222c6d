"""The orders of each customer by period, which a forecast needs and the aggregated table does not keep."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from emcore.base.typing import BoolArray, FloatArray, IntArray

MAX_PERIODS_PER_HORIZON = 6
HISTORY_HORIZONS = 8
"""Orders older than this many horizons show only that the customer already existed."""


def get_periods_per_horizon(horizon_days: int) -> int:
    """Return the number of periods into which a horizon is divided. A period has at least one day."""
    return min(MAX_PERIODS_PER_HORIZON, horizon_days)


@dataclass(frozen=True, eq=False)
class Activity:
    """The orders of some customers in consecutive periods, oldest first.

    Attributes
    ----------
    order_counts, amounts : ndarray of shape (customers, periods)
        The amounts are net of refunds.
    observed_mask : ndarray of shape (customers, periods)
        True from the period of the customer's first line in the log.
    """

    order_counts: IntArray
    amounts: FloatArray
    observed_mask: BoolArray

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return the customers of all `batches`, in order."""
        return cls(
            np.concatenate([batch.order_counts for batch in batches]),
            np.concatenate([batch.amounts for batch in batches]),
            np.concatenate([batch.observed_mask for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.order_counts)

    def select_customers(self, index: IntArray | BoolArray) -> Self:
        """Return the indexed customers."""
        return type(self)(self.order_counts[index], self.amounts[index], self.observed_mask[index])

    def select_periods(self, periods: slice) -> Self:
        """Return the same customers in a range of periods."""
        return type(self)(self.order_counts[:, periods], self.amounts[:, periods], self.observed_mask[:, periods])


@dataclass(frozen=True)
class OrderHistory:
    """The history of an order log's customers. Each reader starts a new pass, in the order of the table's rows.

    Attributes
    ----------
    horizon_days : int
    span_days : int
        The number of days from the first line to the as-of date, inclusive.
    read_periods : callable
        Yields frames with `row_index`, `age`, `order_count` and `amount`, for each customer and period with a line.
        `age` is 0 for the period that ends on the as-of date, and `period_count` for all that precede the history.
    read_inactive_features : callable
        Yields frames with `row_index` and the features that each customer will have at the horizon without an order.
    read_earlier_features, read_earlier_inactive_features : callable
        The features and the inactive features as of one horizon ago, for the customers who existed then.
    """

    horizon_days: int
    span_days: int
    read_periods: Callable[[], Iterator[pd.DataFrame]]
    read_inactive_features: Callable[[], Iterator[pd.DataFrame]]
    read_earlier_features: Callable[[], Iterator[pd.DataFrame]]
    read_earlier_inactive_features: Callable[[], Iterator[pd.DataFrame]]

    @property
    def periods_per_horizon(self) -> int:
        return get_periods_per_horizon(self.horizon_days)

    @property
    def period_count(self) -> int:
        return HISTORY_HORIZONS * self.periods_per_horizon

    def build_activity(self, periods: pd.DataFrame, row_indices: pd.Index) -> Activity:
        """Return the activity of the customers at `row_indices`, from their rows of `read_periods`."""
        shape = (len(row_indices), self.period_count + 1)
        cells = (row_indices.get_indexer(periods.row_index), self.period_count - periods.age.to_numpy())
        order_counts = np.zeros(shape, np.int64)
        amounts = np.zeros(shape)
        line_mask = np.zeros(shape, bool)
        order_counts[cells] = periods.order_count
        amounts[cells] = periods.amount
        line_mask[cells] = True
        observed_mask = np.logical_or.accumulate(line_mask, axis=1)
        return Activity(order_counts, amounts, observed_mask).select_periods(slice(1, None))


class RowCursor:
    """Reads consecutive ranges of rows from frames that are sorted by `row_index`. There must be at least one frame."""

    def __init__(self, frames: Iterator[pd.DataFrame]) -> None:
        self._frames = frames
        self._buffer = next(frames)

    def read_through(self, last_row_index: int) -> pd.DataFrame:
        """Return the unread rows whose `row_index` is at most `last_row_index`."""
        parts = []
        while True:
            stop = self._buffer.row_index.searchsorted(last_row_index, side="right")
            parts.append(self._buffer.iloc[:stop])
            self._buffer = self._buffer.iloc[stop:]
            if len(self._buffer) or (frame := next(self._frames, None)) is None:
                return pd.concat(parts)
            self._buffer = frame
