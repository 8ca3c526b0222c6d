"""The interface between the file formats and the rest of ingestion."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from emcore.base.exceptions import InputError
from emcore.base.limits import MAX_COLUMNS
from tasks.ingestion.files import InputFile

BATCH_CELLS = 4_000_000
"""The target size of a batch, as rows times columns."""

MIN_EFFECTIVE_COLUMN_COUNT = 16
"""A narrower table is batched as if it had this many columns, which limits the rows per batch."""


FILE_INDEX_COLUMN = "emseg file index"
"""An order log in several files has this additional column, which indexes `Source.file_names`."""


@dataclass(frozen=True)
class Source:
    """A re-iterable sequence of raw batches. Columns may be text or typed, and may differ between batches.

    Attributes
    ----------
    name : str
        The name to use in messages. It contains no secret.
    read_batches : callable
        Starts a new pass over the batches.
    is_streaming : bool
        Whether a pass is cheap enough that the rows need not be buffered.
    is_comma_delimited : bool
        Whether the source is comma-separated text, in which a decimal comma is unlikely.
    warnings : set of str
        Messages for the user. The set is complete after one pass.
    file_names : tuple of str
        The names of the files, if the batches have `FILE_INDEX_COLUMN`.
    split : callable, optional
        Returns consecutive parts of the source that cluster workers can read independently.
    open_with_same_layout : callable, optional
        Opens another file with this source's dialect and header, or returns None if its layout differs.
    """

    name: str
    read_batches: Callable[[], Iterable[pa.Table]]
    is_streaming: bool = False
    is_comma_delimited: bool = False
    warnings: set[str] = field(default_factory=set)
    file_names: tuple[str, ...] = ()
    split: "Callable[[], list[Source]] | None" = None
    open_with_same_layout: "Callable[[InputFile], Source | None] | None" = None


def get_rows_per_batch(column_count: int) -> int:
    return BATCH_CELLS // max(column_count, MIN_EFFECTIVE_COLUMN_COUNT)


def group_consecutive(sizes: Iterable[int], min_total: float) -> list[list[int]]:
    """Return the indices of `sizes` in consecutive groups. Each group but the last sums to at least `min_total`."""
    groups: list[list[int]] = []
    total = 0
    for index, size in enumerate(sizes):
        if not groups or total >= min_total:
            groups.append([])
            total = 0
        groups[-1].append(index)
        total += size
    return groups


def get_default_column_name(index: int) -> str:
    return f"column_{index + 1}"


def check_column_count(name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{name} has {column_count:,} columns, but the maximum is {MAX_COLUMNS:,}.")
