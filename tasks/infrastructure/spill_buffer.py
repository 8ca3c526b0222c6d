"""Buffer batches for repeated passes: in memory up to a budget, and in a temporary file beyond it."""

import pickle
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from emcore.base.exceptions import InputError


class SpillBuffer:
    """A re-iterable copy of `batches`. Each call starts a new pass, in the original order.

    The temporary file is unlinked, so no other process can open it, and it is freed however the process exits.

    Parameters
    ----------
    batches : iterable of pyarrow.Table or DataFrame
        Consumed immediately.
    memory_budget_bytes : int
        The maximum total size of the batches that stay in memory.
    """

    def __init__(self, batches: Iterable[pa.Table | pd.DataFrame], memory_budget_bytes: int) -> None:
        self._in_memory_batches: list[Any] = []
        self._file_offsets: list[int] = []
        self._lock = Lock()
        total_bytes = 0
        for batch in batches:
            total_bytes += batch.nbytes if isinstance(batch, pa.Table) else batch.memory_usage(deep=True).sum()
            if total_bytes <= memory_budget_bytes:
                self._in_memory_batches.append(batch)
            else:
                self._spill_batch(batch)

    def __call__(self) -> Iterator[Any]:
        yield from self._in_memory_batches
        for offset in self._file_offsets:
            with self._lock:
                self._file.seek(offset)
                batch = pickle.load(self._file)
            yield batch

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile(prefix="emseg-")  # noqa: SIM115
        weakref.finalize(self, file.raw.close)
        return file

    def _spill_batch(self, batch: pa.Table | pd.DataFrame) -> None:
        try:
            self._file_offsets.append(self._file.tell())
            pickle.dump(batch, self._file, protocol=5)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"The rows that do not fit in memory cannot be written to {gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a directory on a larger disk, or increase `memory`."
            ) from error
