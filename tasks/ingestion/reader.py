"""The ingestion sequence: resolve the input, open it, infer its schema, and aggregate it if it is an order log."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import date

import pandas as pd

from emcore.base.exceptions import InputError
from emcore.base.options import ParseOptions
from tasks.config.input import InputSettings
from tasks.dataset.table import Table
from tasks.infrastructure.dask_cluster import Cluster
from tasks.infrastructure.spill_buffer import SpillBuffer
from tasks.ingestion.concatenation import open_files
from tasks.ingestion.files import compute_fingerprint
from tasks.ingestion.formats.columnar import open_frame
from tasks.ingestion.locator import resolve_input
from tasks.ingestion.order_log import aggregate_orders
from tasks.ingestion.partitions import Partition, attach_partitions, partition_source
from tasks.ingestion.row_filter import filter_table
from tasks.ingestion.schema_inference import infer_schema, scan_column_types
from tasks.ingestion.table_join import join_tables

MAX_WARNINGS = 12


def read_input(
    settings: InputSettings,
    frame: pd.DataFrame | None = None,
    cluster: Cluster | None = None,
    *,
    require_join_match: bool = True,
) -> Table:
    """Read the input as a table of typed rows, one per customer.

    Parameters
    ----------
    settings : InputSettings
        The location and layout of the input. If `amount` is set, the input is an order log and is aggregated.
    frame : DataFrame, optional
        The rows to read instead of `settings.input`.
    cluster : Cluster, optional
        The workers that read the files of a customer table.
    require_join_match : bool, default=True
        Whether it is an error if no customer is in `settings.join`.

    Returns
    -------
    Table
    """
    if settings.join and not settings.id:
        raise InputError("--join requires --id, the column that both tables have.")
    table = _read_table(settings, frame, cluster)
    if settings.join:
        shared_settings = {name: getattr(settings, name) for name in ("id", "memory", *ParseOptions.model_fields)}
        joined_table = _read_table(InputSettings(input=settings.join, **shared_settings))
        table = join_tables(table, joined_table, settings.referenced_columns, require_join_match)
    if settings.filter and not table.is_order_log:  # an order log is filtered before it is aggregated
        table = filter_table(table, settings)
    return table


def _read_table(settings: InputSettings, frame: pd.DataFrame | None = None, cluster: Cluster | None = None) -> Table:
    if frame is not None:
        source = open_frame(frame)
        fingerprint = None
    else:
        name, files = resolve_input(settings)
        source = open_files(name, files, settings)
        fingerprint = cluster.map(compute_fingerprint, [[files]])[0] if cluster else compute_fingerprint(files)

    partitions: list[Partition] = []
    if cluster and source.split and not settings.amount:
        typed_source, partitions = partition_source(cluster, source, settings)
    else:
        if cluster:
            source.warnings.add("The cluster was not used: only a customer table stored in files can be partitioned.")
        if not source.is_streaming:
            # Buffer the raw batches, so that schema inference and conversion share one parse.
            source = replace(source, read_batches=SpillBuffer(source.read_batches(), settings.memory_budget_bytes))
        typed_source = infer_schema(source, scan_column_types(source, settings), settings)

    id_column = typed_source.resolve_column(settings.id) if settings.id else None
    read_frames: Callable[[], Iterator[pd.DataFrame]] = typed_source.read_frames
    if settings.amount:
        read_frames, as_of, order_log = aggregate_orders(typed_source, settings)
        columns = tuple(next(read_frames()))
        row_count = sum(map(len, read_frames()))
    else:
        if not (source.is_streaming or partitions):
            read_frames = SpillBuffer(read_frames(), settings.memory_budget_bytes)
        as_of = settings.as_of or date.today()
        order_log = None
        columns = tuple(typed_source.converters)
        row_count = typed_source.row_count
    table = Table(
        name=source.name,
        columns=columns,
        row_count=row_count,
        id_column=id_column,
        as_of=as_of,
        fingerprint=fingerprint or _hash_frames(read_frames()),
        read_frames=read_frames,
        day_first=typed_source.day_first,
        order_log=order_log,
        warnings=_truncate_warnings(sorted(source.warnings)),
    )
    return attach_partitions(table, partitions, cluster) if cluster and partitions else table


def _hash_frames(frames: Iterable[pd.DataFrame]) -> str:
    digest = hashlib.sha256()
    for frame in frames:
        digest.update(repr(list(frame)).encode() + pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
    return digest.hexdigest()


def _truncate_warnings(warnings: list[str]) -> tuple[str, ...]:
    """Limit the number of warnings, because a directory can produce one for each of thousands of files."""
    omitted_count = len(warnings) - MAX_WARNINGS
    if omitted_count <= 1:
        return tuple(warnings)
    return (*warnings[:MAX_WARNINGS], f"{omitted_count:,} more warnings about the input are not shown.")
