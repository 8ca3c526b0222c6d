"""Left-join a second customer table to the input, by id."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from emcore.base.exceptions import InputError, Sensitive
from emcore.parsing import find_column
from tasks.dataset.id_normalization import normalize_ids
from tasks.dataset.table import Table


@dataclass(frozen=True)
class _JoinedRows:
    """The normalized ids of a table, and its rows followed by one row of missing values for any other id."""

    keys: pd.Index
    rows: pd.DataFrame

    def append_columns(
        self, read_frames: Callable[[], Iterable[pd.DataFrame]], id_column: str | None
    ) -> Iterator[pd.DataFrame]:
        for frame in read_frames():
            rows = self.rows.take(self.keys.get_indexer(_get_keys(frame[id_column])))
            yield pd.concat([frame, rows.set_axis(frame.index)], axis=1)


def join_tables(table: Table, other: Table, requested_names: Iterable[str], require_match: bool) -> Table:
    """Return every row of `table`, in order, with the columns of `other` that it does not already have.

    An order log gets only the columns in `requested_names`. The joined columns are held in memory.
    """
    columns = [name for name in other.columns if not find_column(name, table.columns)]
    warnings = list(other.warnings)
    if table.order_log:
        columns = [name for name in columns if find_column(name, requested_names)]
    else:
        warnings += [
            f'Column "{name}" of {other.name} was not joined, because {table.name} has a column of that name.'
            for name in other.columns
            if name not in (*columns, other.id_column)
        ]
    if not columns:
        return replace(table, warnings=(*table.warnings, *warnings))

    joined_rows = _load_rows(other, columns)
    match_count = sum(table.map_partitions(_count_matches, lambda _: [joined_rows.keys]))
    if require_match and not match_count:
        raise InputError(f'No id in column "{table.id_column}" of {table.name} is in {other.name}, the --join table.')
    if match_count < table.row_count:
        warnings.append(
            f"{table.row_count - match_count:,} of {table.row_count:,} customers are not in {other.name}, "
            "so their values in its columns are missing."
        )

    def append_columns(source: Table) -> Table:
        read_frames = partial(joined_rows.append_columns, source.read_frames, source.id_column)
        return replace(source, read_frames=read_frames, columns=(*source.columns, *columns))

    return replace(
        append_columns(table),
        partitions=tuple(map(append_columns, table.partitions)),
        fingerprint=f"{table.fingerprint}+{other.fingerprint}",
        order_log=table.order_log and replace(table.order_log, joined_columns=tuple(columns)),
        warnings=(*table.warnings, *warnings),
    )


def _load_rows(table: Table, columns: list[str]) -> _JoinedRows:
    frame = pd.concat(batch[[table.id_column, *columns]] for batch in table.iterate_batches())
    frame = frame.dropna(subset=table.id_column).reset_index(drop=True)
    keys = _get_keys(frame.pop(table.id_column))
    if keys.has_duplicates:
        raise InputError(
            f'The --join table {table.name} must have one row per customer, but repeats the id "',
            Sensitive(str(keys[keys.duplicated()][0])),
            '".',
        )
    # Nullable dtypes keep integers and booleans from changing type in the row of missing values.
    frame = frame.astype(frame.select_dtypes(["integer", "bool"]).convert_dtypes().dtypes.to_dict())
    return _JoinedRows(keys, frame.reindex(range(len(frame) + 1)))


def _count_matches(table: Table, keys: pd.Index) -> int:
    batches = table.iterate_batches()
    return sum(int((keys.get_indexer(_get_keys(batch[table.id_column])) >= 0).sum()) for batch in batches)


def _get_keys(ids: pd.Series) -> pd.Index:
    return pd.Index(normalize_ids(ids).to_numpy(zero_copy_only=False), dtype=object)
