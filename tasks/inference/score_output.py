"""Write the output file of `emseg score`."""

from collections import Counter
from pathlib import Path

from tasks.context import PublishedRun
from tasks.dataset.table import Table
from tasks.inference.assignment import iterate_assignments
from tasks.outcome import ScoringResult
from tasks.storage.parquet import RunMetadata, add_run_metadata
from tasks.storage.table_writer import open_table_writer


def write_scores(table: Table, run: PublishedRun, path: Path) -> ScoringResult:
    """Score every row with the model of `run`, and replace `path` atomically."""
    sizes = Counter(dict.fromkeys(run.model.segments.ids, 0))
    metadata = RunMetadata(run.record.run_id, table.as_of)
    with open_table_writer(path) as write_batch:
        for assignments in iterate_assignments(run.model, table):
            write_batch(add_run_metadata(assignments, metadata))
            sizes.update(assignments["segment"].value_counts().to_dict())
    return ScoringResult(run.record, path, dict(sizes), table.warnings)
