"""The input as every step after ingestion sees it: typed rows that can be iterated repeatedly."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field
from datetime import date
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcore.base.parallel import map_in_order
from tasks.dataset.order_history import OrderHistory
from tasks.dataset.product_counts import ProductCounts
from tasks.infrastructure.executor import LOCAL_EXECUTOR, Executor
from tasks.storage.run_record import OrderLogStatistics
from tasks.storage.topic_model import TopicModel

if TYPE_CHECKING:
    from tasks.infrastructure.dask_cluster import Cluster

T = TypeVar("T")
Batch = TypeVar("Batch", bound=Sized)

MAX_SAMPLE_CELL_COUNT = 20_000_000


@dataclass(frozen=True)
class OrderLogInfo:
    """Measurements of an order log, taken before it is aggregated by customer.

    Attributes
    ----------
    missing_rates : dict
        The share of missing values in the log's "id", "date" and "amount" columns.
    statistics : OrderLogStatistics or None
        The shares of zero amounts and of duplicate lines.
    order_count : int or None
        The number of distinct orders, including refunds and those of guests.
    daily_totals : DataFrame or None
        The count and the typical value of each day's purchases.
    dominant_id : str or None
        An id with so many orders that many customers probably share it.
    input_columns : tuple of str
        The columns of the log, before it is aggregated.
    attribute_columns, joined_columns : tuple of str
        The additional columns of the table that come from the log, and from the `join` table.
    products : ProductCounts or None
        Set with the `product` setting.
    history : OrderHistory or None
        Set with the `forecast` setting.
    """

    missing_rates: dict[str, float]
    statistics: OrderLogStatistics | None
    order_count: int | None = None
    daily_totals: pd.DataFrame | None = field(default=None, repr=False)
    dominant_id: str | None = field(default=None, repr=False)
    input_columns: tuple[str, ...] = ()
    attribute_columns: tuple[str, ...] = ()
    joined_columns: tuple[str, ...] = ()
    products: ProductCounts | None = None
    history: OrderHistory | None = None


@dataclass(frozen=True)
class Table:
    """A table with one row per customer, read in batches.

    Attributes
    ----------
    read_frames : callable
        Starts a new pass over the rows.
    order_log : OrderLogInfo or None
        Set if the rows were aggregated from an order log.
    topics : TopicModel or None
        With the `product` setting, the model whose topic shares are among the columns.
    day_first : bool or None
        The order of day and month that was inferred from the input's dates.
    first_row_index : int
        For a partition, the index of its first row in the whole table.
    input_row_indices : ndarray of shape (row_count,) or None
        With the `filter` setting, the index of each row in the unfiltered input.
    partitions : tuple of Table
        On a cluster, the ranges of consecutive rows that the workers read themselves.
    """

    name: str
    columns: tuple[str, ...]
    row_count: int
    id_column: str | None
    as_of: date
    fingerprint: str
    read_frames: Callable[[], Iterable[pd.DataFrame]] = field(repr=False)
    order_log: OrderLogInfo | None = None
    topics: TopicModel | None = None
    day_first: bool | None = None
    warnings: tuple[str, ...] = ()
    first_row_index: int = 0
    input_row_indices: NDArray[np.int64] | None = field(default=None, repr=False)
    partitions: tuple["Table", ...] = field(default=(), repr=False)
    cluster: "Cluster | None" = None

    @property
    def is_order_log(self) -> bool:
        """Whether the rows were aggregated from an order log."""
        return self.order_log is not None

    @property
    def executor(self) -> Executor:
        return self.cluster or LOCAL_EXECUTOR

    def iterate_batches(self) -> Iterator[pd.DataFrame]:
        """Yield all rows in input order, indexed by row number from 0. Every batch has the same dtypes."""
        start = self.first_row_index
        for frame in self.read_frames():
            yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
            start += len(frame)

    def get_row_numbers(self, batch: pd.DataFrame) -> NDArray[np.int64]:
        """Return the 0-based row numbers that the rows of `batch` have in the input, before any `filter`."""
        row_indices: NDArray[np.int64] = batch.index.to_numpy()
        if self.input_row_indices is None:
            return row_indices
        return self.input_row_indices[row_indices - self.first_row_index]

    def sample_rows(self, max_row_count: int, seed: int = 0) -> pd.DataFrame:
        """Return a uniform sample of the whole table, in input order and indexed by row number.

        Parameters
        ----------
        max_row_count : int
            The sample size. It is reduced if the sample would exceed `MAX_SAMPLE_CELL_COUNT` values.
        seed : int
            The seed of the random generator.
        """
        sample_size = min(max_row_count, MAX_SAMPLE_CELL_COUNT // len(self.columns))
        if sample_size >= self.row_count:
            row_indices = np.arange(self.row_count)
        else:
            rng = np.random.default_rng(seed)
            row_indices = np.sort(rng.choice(self.row_count, sample_size, replace=False, shuffle=False))
        return pd.concat(self.map_partitions(Table.take, lambda partition: [partition.select_indices(row_indices)]))

    def select_indices(self, sorted_indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return those row indices of the whole table that belong to this partition."""
        return _select_range(sorted_indices, self.first_row_index, self.row_count)

    def take(self, row_indices: NDArray[np.int64]) -> pd.DataFrame:
        """Return the rows at `row_indices`, which must be strictly increasing."""
        batches = self.iterate_batches()
        if len(row_indices) == self.row_count:
            return pd.concat(batches)
        return pd.concat(
            batch.take(_select_range(row_indices, batch.index.start, len(batch)) - batch.index.start)
            for batch in batches
        )

    def sum_batches(self, function: Callable[[pd.DataFrame], T], add: Callable[[T, T], T] = operator.add) -> T:
        """Return the sum of `function` over all batches, in input order. On a cluster, it runs on the workers."""

        def sum_partition(partition: Table) -> T:
            return reduce(add, map_in_order(function, partition.iterate_batches()))

        return reduce(add, self.map_partitions(sum_partition, lambda _: ()))

    def map_partitions(self, function: Callable[..., T], get_arguments: Callable[["Table"], Iterable[Any]]) -> list[T]:
        """Return `function(partition, *get_arguments(partition))` for each partition, in order."""
        calls = [(partition, *get_arguments(partition)) for partition in self.list_partitions()]
        return self.executor.map(function, calls)

    def list_partitions(self) -> tuple["Table", ...]:
        """Return the partitions. Without a cluster, the table is its own only partition."""
        return self.partitions or (self,)

    def run_on_worker(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that cannot be split by partition: on a worker if there is a cluster, otherwise locally."""
        return self.executor.map(function, [arguments])[0]

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cluster, because a worker that receives the table reads the rows itself."""
        return vars(self) | {"cluster": None}


def coalesce_batches(
    batches: Iterable[Batch], min_row_count: int, concatenate: Callable[[list[Batch]], Batch] = pd.concat
) -> Iterator[Batch]:
    """Yield the same rows in batches of at least `min_row_count` rows. The last batch may be smaller."""
    buffer: list[Batch] = []
    row_count = 0
    for batch in batches:
        buffer.append(batch)
        row_count += len(batch)
        if row_count >= min_row_count:
            yield concatenate(buffer)
            buffer = []
            row_count = 0
    if buffer:
        yield concatenate(buffer)


def _select_range(sorted_indices: NDArray[np.int64], start: int, length: int) -> NDArray[np.int64]:
    """Return the values of `sorted_indices` in [start, start + length)."""
    lower, upper = np.searchsorted(sorted_indices, [start, start + length])
    return sorted_indices[lower:upper]
