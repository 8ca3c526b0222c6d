"""Split a source into partitions that the workers of a cluster read independently."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from emcore.parsing import normalize_header
from tasks.config.input import InputSettings
from tasks.dataset.table import Table
from tasks.infrastructure.dask_cluster import Cluster
from tasks.ingestion.concatenation import check_file_columns
from tasks.ingestion.schema_inference import BatchTypeStatistics, TypedSource, infer_schema, scan_column_types
from tasks.ingestion.source import Source, get_rows_per_batch, group_consecutive

MAX_BATCHES_PER_PARTITION = 4
PARTITIONS_PER_THREAD = 2


class Partition(NamedTuple):
    """Consecutive rows of the input, and the index of the first."""

    source: TypedSource
    first_row: int


class _PartScan(NamedTuple):
    batches: list[BatchTypeStatistics]
    warnings: set[str]


def partition_source(cluster: Cluster, source: Source, settings: InputSettings) -> tuple[TypedSource, list[Partition]]:
    """Infer the schema on the workers. Return the whole typed source, and its partitions of similar row counts."""
    parts = source.split() if source.split else [source]
    scans = cluster.map(_scan_part, [(part, settings) for part in parts])
    keys_by_file: dict[str, set[str]] = {}
    for part, scan in zip(parts, scans, strict=True):
        keys = {normalize_header(name) for batch in scan.batches for name in batch.columns}
        if keys:
            keys_by_file.setdefault(part.name, set()).update(keys)
        source.warnings.update(scan.warnings)
    source.warnings.update(check_file_columns(keys_by_file, settings))
    typed_source = infer_schema(source, (batch for scan in scans for batch in scan.batches), settings)

    part_row_counts = [sum(batch.row_count for batch in scan.batches) for scan in scans]
    target_row_count = min(
        MAX_BATCHES_PER_PARTITION * get_rows_per_batch(len(typed_source.converters)),
        typed_source.row_count / (PARTITIONS_PER_THREAD * max(cluster.thread_count, 1)),
    )
    partitions = []
    first_row = 0
    for indices in group_consecutive(part_row_counts, target_row_count):
        if row_count := sum(part_row_counts[index] for index in indices):
            merged_source = Source(source.name, partial(_chain_batches, [parts[index] for index in indices]))
            partitions.append(Partition(replace(typed_source, source=merged_source, row_count=row_count), first_row))
            first_row += row_count
    return typed_source, partitions


def attach_partitions(table: Table, partitions: Sequence[Partition], cluster: Cluster) -> Table:
    """Return `table` with one sub-table per partition, which `cluster` processes in parallel."""
    subtables = tuple(
        replace(table, row_count=source.row_count, read_frames=source.read_frames, first_row_index=first_row)
        for source, first_row in partitions
    )
    return replace(table, read_frames=partial(_chain_frames, subtables), partitions=subtables, cluster=cluster)


def _scan_part(part: Source, settings: InputSettings) -> _PartScan:
    return _PartScan(list(scan_column_types(part, settings)), part.warnings)


def _chain_batches(parts: Sequence[Source]) -> Iterator[pa.Table]:
    return (batch for part in parts for batch in part.read_batches())


def _chain_frames(tables: Sequence[Table]) -> Iterator[pd.DataFrame]:
    return (frame for table in tables for frame in table.read_frames())
