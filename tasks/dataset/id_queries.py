"""Join and group customer ids in bounded memory. Ids are compared as normalized text, whatever their type.

On a cluster, the workers first exchange the ids by hash, so that each shard can be queried independently. Without one,
there is a single shard. A shard is queried in hash buckets on disk.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emcore.base.metrics import Labels
from emcore.base.typing import IntArray
from tasks.dataset.id_normalization import normalize_ids
from tasks.dataset.table import Table
from tasks.infrastructure.executor import LOCAL_EXECUTOR, Calls, Executor, ResultHandle
from tasks.infrastructure.scratch_database import open_scratch_database
from tasks.storage.parquet import list_parquet_parts

IdBatches = Iterable[tuple[object, object]]
"""Pairs of array-likes: ids, and an integer value for each."""

MIN_SHARED_ID_SHARE = 0.1
"""Two runs with a smaller share of their ids in common are compared through the earlier run's model."""

ROWS_PER_BUCKET = 2_000_000
"""The number of ids that DuckDB groups in memory, which keeps the time per row constant for any row count."""

BUCKET_ROW_GROUP_SIZE = 16_384
READ_BATCH_SIZE = 250_000
SCORE_COLUMNS = ["segment", "outlier", "log_density"]

_STAGING_SCHEMA = pa.schema([("id", pa.large_string()), ("value", pa.int64())])

_MATCH_QUERY = "SELECT view_0.value AS row_index, view_1.value AS segment FROM view_0 JOIN view_1 USING (id)"


@dataclass(frozen=True)
class PartitionedSegments:
    """A segment id for each row of a table. On a cluster, the array of each partition stays on a worker."""

    handles_by_first_row: Mapping[int, ResultHandle]

    def get_handle(self, partition: Table) -> ResultHandle:
        return self.handles_by_first_row[partition.first_row_index]

    def count_nonzero(self, table: Table) -> int:
        calls = [[handle] for handle in self.handles_by_first_row.values()]
        return int(sum(table.executor.map(np.count_nonzero, calls)))

    def take_rows(self, table: Table, row_indices: IntArray) -> Labels:
        """Return the segments at the increasing `row_indices`."""
        calls = [
            (self.get_handle(partition), partition.select_indices(row_indices) - partition.first_row_index)
            for partition in table.list_partitions()
        ]
        return np.concatenate(table.executor.map(np.take, calls))


def find_duplicate_ids(table: Table, max_example_count: int) -> tuple[int, list[tuple[str, int]]]:
    """Return the number of ids that occur more than once, and the first such ids with their row counts."""
    # The first duplicate of each bucket carries the bucket's count.
    query = (
        "SELECT min(value) AS first_row, id, count(*), "
        "if(row_number() OVER (ORDER BY min(value)) = 1, count(*) OVER (), 0) FROM view_0 WHERE id IS NOT NULL "
        f"GROUP BY id HAVING count(*) > 1 ORDER BY first_row LIMIT {max_example_count:d}"
    )
    shards = _shuffle_table_ids(table, table.executor.count_shards(table.row_count))
    rows = sorted(_fetch_rows(table.executor, query, shards))
    examples = [(customer_id, row_count) for _, customer_id, row_count, _ in rows[:max_example_count]]
    return sum(duplicate_count for *_, duplicate_count in rows), examples


def load_previous_segments(
    table: Table, assignments_path: Path, id_column: str, max_segment_id: int
) -> PartitionedSegments:
    """Return each row's segment in an earlier run, or 0, in the smallest dtype that holds `max_segment_id`."""
    executor = table.executor
    shard_count = executor.count_shards(table.row_count)
    current_shards = _shuffle_table_ids(table, shard_count)
    previous_shards = _shuffle_assignments(executor, assignments_path, id_column, shard_count)
    partitions = table.list_partitions()
    first_rows = [partition.first_row_index for partition in partitions]
    matches = executor.shuffle(
        partial(_query_shard, _MATCH_QUERY),
        zip(current_shards, previous_shards, strict=True),
        partial(_route_by_row_index, first_rows),
        len(partitions),
    )
    calls = [
        (batches, partition.first_row_index, partition.row_count, max_segment_id)
        for batches, partition in zip(matches, partitions, strict=True)
    ]
    return PartitionedSegments(dict(zip(first_rows, executor.submit(_collect_segments, calls), strict=True)))


def match_segments(row_indices: IdBatches, previous: IdBatches, row_count: int, max_segment_id: int) -> Labels:
    """Return, for each of `row_count` rows, the segment that `previous` has for its id, or 0."""
    matches = _query_shard(_MATCH_QUERY, _normalize_batches(row_indices), _normalize_batches(previous))
    return _collect_segments(matches, 0, row_count, max_segment_id)


def count_segment_pairs(
    first_path: Path,
    first_id_column: str,
    second_path: Path,
    second_id_column: str,
    executor: Executor = LOCAL_EXECUTOR,
) -> list[tuple[int, int, int]]:
    """Return (segment in the first run, segment in the second run, customer count). Segment 0 means absent."""
    query = (
        "SELECT coalesce(view_0.value, 0), coalesce(view_1.value, 0), count(*) "
        "FROM view_0 FULL JOIN view_1 USING (id) GROUP BY ALL"
    )
    shard_count = executor.count_shards(sum(pq.read_metadata(path).num_rows for path in list_parquet_parts(first_path)))
    first_shards = _shuffle_assignments(executor, first_path, first_id_column, shard_count)
    second_shards = _shuffle_assignments(executor, second_path, second_id_column, shard_count)
    counts: Counter[tuple[int, int]] = Counter()
    for first, second, count in _fetch_rows(executor, query, first_shards, second_shards):
        counts[first, second] += count
    return [(first, second, count) for (first, second), count in sorted(counts.items())]


def find_assignments(
    ids: pd.Series, assignments_path: Path, id_column: str, executor: Executor = LOCAL_EXECUTOR
) -> pd.DataFrame:
    """Return an earlier run's `SCORE_COLUMNS` for those of `ids` that it has, on their index. `ids` is a sample."""
    ids = ids.dropna()
    keys = normalize_ids(ids)
    (keys_handle,) = executor.submit(pa.array, [[keys]])  # sent once for all parts
    calls = [(path, id_column, keys_handle) for path in list_parquet_parts(assignments_path.absolute())]
    matches = pa.concat_tables(executor.map(_find_scores, calls))
    # `Table.join` would print warnings about the alignment of buffers that come from a worker.
    match_indices = pc.index_in(keys, matches["key"])
    scores = matches.select(SCORE_COLUMNS).take(match_indices.drop_null()).to_pandas()
    return scores.set_axis(ids.index[np.asarray(match_indices.is_valid())]).sort_index()


def sample_assignments(assignments_path: Path, fraction: float) -> pd.DataFrame:
    """Return the `SCORE_COLUMNS` of a random `fraction` of an earlier run's rows."""
    rng = np.random.default_rng(0)
    batches = read_batches(assignments_path, SCORE_COLUMNS)
    return pa.Table.from_batches([batch.filter(rng.random(len(batch)) < fraction) for batch in batches]).to_pandas()


def _find_scores(assignments_path: Path, id_column: str, keys: pa.Array) -> pa.Table:
    matches = []
    for batch in read_batches(assignments_path, [id_column, *SCORE_COLUMNS]):
        scores = pa.table(batch.select(SCORE_COLUMNS)).append_column("key", normalize_ids(batch[id_column]))
        matches.append(scores.filter(pc.is_in(scores["key"], keys)))
    return pa.concat_tables(matches)


def _collect_segments(matches: Iterable[pa.Table], first_row_index: int, row_count: int, max_segment_id: int) -> Labels:
    segments = np.zeros(row_count, np.min_scalar_type(max_segment_id))
    for batch in matches:
        segments[batch["row_index"].to_numpy() - first_row_index] = batch["segment"].to_numpy()
    return segments


def _shuffle_table_ids(table: Table, shard_count: int) -> list[ResultHandle]:
    """Return the shards of (id, row index)."""
    calls = [[partition] for partition in table.list_partitions()]
    return _shuffle_ids(table.executor, _iterate_row_indices, calls, shard_count)


def _shuffle_assignments(executor: Executor, path: Path, id_column: str, shard_count: int) -> list[ResultHandle]:
    """Return the shards of (id, segment)."""
    calls = [(part, id_column) for part in list_parquet_parts(path.absolute())]
    return _shuffle_ids(executor, _iterate_segments, calls, shard_count)


def _shuffle_ids(
    executor: Executor, read_ids: Callable[..., IdBatches], calls: Calls, shard_count: int
) -> list[ResultHandle]:
    route = partial(_route_by_id, shard_count)
    return executor.shuffle(lambda *arguments: _normalize_batches(read_ids(*arguments)), calls, route, shard_count)


def _normalize_batches(batches: IdBatches) -> Iterator[pa.Table]:
    for ids, values in batches:
        yield pa.table({"id": normalize_ids(ids), "value": pa.array(values)}).cast(_STAGING_SCHEMA)


def _route_by_id(shard_count: int, rows: pa.Table) -> IntArray:
    # DuckDB's hash would make the buckets within a shard uneven.
    hashes = pd.util.hash_array(rows["id"].fill_null("").to_numpy(), categorize=False)
    return np.asarray(hashes % shard_count, np.int64)


def _route_by_row_index(first_rows: list[int], rows: pa.Table) -> IntArray:
    return np.asarray(np.searchsorted(first_rows, rows["row_index"].to_numpy(), side="right") - 1)


def _iterate_row_indices(table: Table) -> IdBatches:
    return ((batch[table.id_column], batch.index) for batch in table.iterate_batches())


def _iterate_segments(assignments_path: Path, id_column: str) -> IdBatches:
    return ((batch[id_column], batch["segment"]) for batch in read_batches(assignments_path, [id_column, "segment"]))


def read_batches(assignments_path: Path, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    """Yield the `columns` of a run's assignments, or all of them, in row order."""
    for path in list_parquet_parts(assignments_path):
        with pq.ParquetFile(path, pre_buffer=False) as file:
            yield from file.iter_batches(READ_BATCH_SIZE, columns=columns)


def _fetch_rows(executor: Executor, query: str, *shards_by_view: list[ResultHandle]) -> list[tuple[Any, ...]]:
    """Return the result rows of `query` for all shards."""
    results = executor.map(partial(_fetch_shard_rows, query), zip(*shards_by_view, strict=True))
    return [row for rows in results for row in rows]


def _fetch_shard_rows(query: str, *views: Iterable[pa.Table]) -> list[tuple[Any, ...]]:
    result = pa.concat_tables(_query_shard(query, *views))
    return list(zip(*(column.to_pylist() for column in result.columns), strict=True))


def _query_shard(query: str, *views: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the result of `query` for each hash bucket of the ids. It reads `views` as view_0, view_1 and so on.

    No column name or path of the user's is interpolated into SQL.
    """
    batches_by_view = {f"view_{index}": batches for index, batches in enumerate(views)}
    with open_scratch_database() as (database, directory):
        database.execute("SET preserve_insertion_order = false")
        row_counts = [_stage_batches(batches, directory / name) for name, batches in batches_by_view.items()]
        bucket_count = 1 + max(row_counts) // ROWS_PER_BUCKET
        relations = {}
        for name in batches_by_view:
            staged = database.read_parquet(str(directory / name))
            if bucket_count == 1:
                relations[name] = staged.project("*, 0 AS bucket")
            else:
                bucket_directory = directory / f"{name}-buckets"
                staged.project(f"*, hash(id) % {bucket_count} AS bucket").write_parquet(
                    str(bucket_directory), partition_by=["bucket"], row_group_size=BUCKET_ROW_GROUP_SIZE
                )
                relations[name] = database.read_parquet(str(bucket_directory / "*" / "*"), hive_partitioning=True)
        for bucket in range(bucket_count):
            for name, relation in relations.items():
                relation.filter(f"bucket = {bucket}").create_view(name)
            yield database.sql(query).to_arrow_table()


def _stage_batches(batches: Iterable[pa.Table], path: Path) -> int:
    """Write `batches` to a Parquet file, and return the row count.

    The input is thus read on this thread rather than by DuckDB, so its exceptions keep their type.
    """
    with pq.ParquetWriter(path, _STAGING_SCHEMA, use_dictionary=False, write_statistics=False) as writer:
        for batch in batches:
            writer.write_table(batch)
    return int(pq.read_metadata(path).num_rows)
