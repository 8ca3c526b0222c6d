"""segment_history.parquet: the size and value of each segment in every run of a lineage."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from tasks.dataset.segment_archive import iterate_lineage
from tasks.storage.file_names import SEGMENT_HISTORY_FILE
from tasks.storage.run_record import RunRecord
from tasks.storage.run_store import RunStore

_COLUMNS = ["as_of", "sequence", "segment", "size", "share", "total_value"]


def write_segment_history(directory: Path, run: RunRecord, segments: pd.DataFrame, store: RunStore) -> None:
    """Write the history of the parent run, extended by `segments`, the segment table of `run`.

    Each run copies its parent's rows, so the history outlives retention. An ancestor without a readable history
    contributes the sizes in its run.json, without values.
    """
    tables = [_select_history_columns(segments, run)]
    for ancestor in list(iterate_lineage(store, run))[1:]:
        try:
            path = store.get_run_directory(ancestor.run_id) / SEGMENT_HISTORY_FILE
            tables.append(pd.read_parquet(path, columns=_COLUMNS))
            break
        except (OSError, pa.ArrowException):
            sizes = pd.DataFrame(summary.model_dump() for summary in ancestor.segments)
            tables.append(_select_history_columns(sizes, ancestor))
    history = pd.concat(reversed(tables), ignore_index=True)
    history.assign(run_id=run.run_id).to_parquet(directory / SEGMENT_HISTORY_FILE, index=False)


def _select_history_columns(segments: pd.DataFrame, run: RunRecord) -> pd.DataFrame:
    return segments.assign(as_of=run.as_of, sequence=run.sequence).reindex(columns=_COLUMNS)
