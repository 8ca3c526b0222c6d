"""Apply the `filter` setting to the rows of the input."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcore.base.exceptions import InputError, require_columns
from emcore.parsing import find_column, match_levels, parse_column, parse_dates, parse_numbers
from emcore.preprocessing.supervision import evaluate_conditions
from tasks.config.input import InputSettings
from tasks.dataset.table import Table


def compute_filter_mask(frame: pd.DataFrame, settings: InputSettings, as_of: date) -> NDArray[np.bool_]:
    """Return which rows of `frame` satisfy every condition of `settings.filter`.

    A date is compared as its age in days on `as_of`. A missing value satisfies only a `none_of` condition.
    """
    mask = np.ones(len(frame), bool)
    for name, condition in settings.filter.items():
        column = frame[find_column(name, frame.columns)]
        if condition.is_categorical:
            values = match_levels(column, (*condition.one_of, *condition.none_of), settings, has_unlisted_levels=True)
        elif parse_column(column, settings).dtype.kind == "M":
            values = (pd.Timestamp(as_of) - parse_dates(column, settings).dt.normalize()).dt.days
        else:
            values = parse_numbers(column, settings)
        satisfied_mask = evaluate_conditions({name: condition}, pd.DataFrame({name: values}))
        if condition.none_of and not condition.one_of:
            satisfied_mask |= pd.isna(values)
        mask &= satisfied_mask
    return mask


def filter_table(table: Table, settings: InputSettings) -> Table:
    """Return the rows of the customer table `table` that satisfy `settings.filter`."""
    headers = [find_column(name, table.columns) or name for name in settings.filter]
    require_columns(headers, table.columns, table.name)
    selected_indices = table.map_partitions(_find_selected_indices, lambda _: [settings])
    row_count = sum(map(len, selected_indices))
    if not row_count:
        raise InputError(f"No row of {table.name} satisfies `filter`.")

    def select_rows(source: Table, indices: NDArray[np.int64], first_row_index: int) -> Table:
        return replace(
            source,
            read_frames=partial(_take_rows, source.read_frames, indices - source.first_row_index),
            row_count=len(indices),
            first_row_index=first_row_index,
            input_row_indices=indices,
        )

    partitions: list[Table] = []
    for partition, indices in zip(table.partitions, selected_indices, strict=False):
        if len(indices):
            partitions.append(select_rows(partition, indices, sum(previous.row_count for previous in partitions)))
    warning = f"{table.row_count - row_count:,} of {table.row_count:,} rows do not satisfy `filter` and were excluded."
    filtered = select_rows(table, np.concatenate(selected_indices), 0)
    return replace(filtered, partitions=tuple(partitions), warnings=(*table.warnings, warning))


def _find_selected_indices(table: Table, settings: InputSettings) -> NDArray[np.int64]:
    batches = table.iterate_batches()
    return np.concatenate([batch.index[compute_filter_mask(batch, settings, table.as_of)] for batch in batches])


def _take_rows(read_frames: Callable[[], Iterable[pd.DataFrame]], indices: NDArray[np.int64]) -> Iterator[pd.DataFrame]:
    """Yield the rows at the sorted `indices`, in non-empty frames."""
    start = 0
    for frame in read_frames():
        lower, upper = np.searchsorted(indices, [start, start + len(frame)])
        if upper > lower:
            yield frame.iloc[indices[lower:upper] - start]
        start += len(frame)
