"""Supply a table's rows to the final fit: from memory, from disk on each pass, or on a cluster's workers."""

from collections.abc import Callable
from functools import partial, reduce
from typing import TypeVar

import pandas as pd

from emcore.engine.dataset import Dataset
from emcore.training.data import (
    BatchEncoder,
    BatchSource,
    MapReduce,
    build_in_memory_map_reduce,
    build_streaming_map_reduce,
)
from tasks.dataset.table import Table
from tasks.infrastructure.dask_cluster import Cluster
from tasks.settings import Settings

T = TypeVar("T")

SIZE_PROBE_ROW_COUNT = 1_000
MAX_MEMORY_BUDGET_RATIO = 2
"""The encoded table stays in memory if its size is at most this multiple of `memory_budget_bytes`."""


def create_training_data(table: Table, sample: pd.DataFrame, settings: Settings) -> BatchSource:
    """Return `table` as the input of the final fit. `sample` is a fixed sample of its rows."""

    def build_map_reduce(encode_batch: BatchEncoder) -> MapReduce:
        if table.cluster:
            return _build_cluster_map_reduce(table, table.cluster, encode_batch)
        probe = encode_batch(sample.head(SIZE_PROBE_ROW_COUNT))
        estimated_bytes = probe.nbytes / len(probe) * table.row_count
        if estimated_bytes <= MAX_MEMORY_BUDGET_RATIO * settings.memory_budget_bytes:
            return build_in_memory_map_reduce(table.iterate_batches, encode_batch)
        return build_streaming_map_reduce(table.iterate_batches, encode_batch)

    return BatchSource(table.iterate_batches, table.row_count, sample, table.sample_rows, build_map_reduce, settings)


def _build_cluster_map_reduce(table: Table, cluster: Cluster, encode_batch: BatchEncoder) -> MapReduce:
    """Encode each partition once, and keep the result on its worker."""
    calls = [(partition, encode_batch) for partition in table.partitions]
    encoded_partitions = cluster.submit_round_robin(_encode_partition, calls)

    def map_reduce(function: Callable[[Dataset], T], combine: Callable[[T, T], T]) -> T:
        reduce_partition = partial(_map_reduce_batches, function, combine)
        return reduce(combine, cluster.map(reduce_partition, [[batches] for batches in encoded_partitions]))

    return map_reduce


def _encode_partition(partition: Table, encode_batch: BatchEncoder) -> list[Dataset]:
    return [encode_batch(batch) for batch in partition.iterate_batches()]


def _map_reduce_batches(function: Callable[[Dataset], T], combine: Callable[[T, T], T], batches: list[Dataset]) -> T:
    return reduce(combine, map(function, batches))
