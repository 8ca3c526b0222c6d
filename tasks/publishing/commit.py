"""Complete a run's staging directory, and commit it to the store."""

import json
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from emcore.model.fitted_model import FittedModel
from emcore.model_selection import Selection
from tasks.audit import AuditResult
from tasks.dataset.segment_archive import SegmentArchive
from tasks.infrastructure.redaction import redact_nested
from tasks.settings import Settings
from tasks.storage.data_profile import DataProfile
from tasks.storage.file_names import DATA_PROFILE_FILE, GATE_EXAMPLES_FILE, MODEL_FILE, SELECTION_SAMPLE_FILE
from tasks.storage.parquet import RunMetadata, write_table
from tasks.storage.run_record import RunRecord
from tasks.storage.run_store import RunStore

_VERSIONED_PACKAGES = (
    "emseg",
    "numpy",
    "numba",
    "pandas",
    "pyarrow",
    "scikit-learn",
    "great-expectations",
    "mlflow",
    "prefect",
)


def write_run_files(
    directory: Path,
    model: FittedModel,
    archive: SegmentArchive,
    selection: Selection,
    tables: Mapping[str, pd.DataFrame],
    profile: DataProfile,
    metadata: RunMetadata,
) -> None:
    """Write the summary tables, the model, and the files that the next run reads."""
    for stem, table in tables.items():
        write_table(directory / f"{stem}.parquet", table, metadata)
    model.save(directory / MODEL_FILE)
    archive.drop_superseded(model.segments.ids).save(directory)
    selection.parsed_sample.reset_index(drop=True).to_feather(directory / SELECTION_SAMPLE_FILE)
    profile.write_file(directory / DATA_PROFILE_FILE)


def generate_report(directory: Path, record: RunRecord, audit: AuditResult, settings: Settings) -> None:
    """Write the HTML report, its figures and the data dictionary."""
    from tasks.report.writer import write_report  # deferred, since scoring does not need Jinja or the templates

    write_report(directory, record, audit, settings)


def publish_run(store: RunStore, record: RunRecord, directory: Path) -> RunRecord:
    """Commit `directory` to the store. A trial or a held-back run is committed too, but never becomes the latest."""
    examples = [gate.model_dump() | {"examples": gate.examples} for gate in record.gates if gate.examples]
    if examples:
        text = json.dumps(examples, indent=2, ensure_ascii=False)
        (directory / GATE_EXAMPLES_FILE).write_text(text, encoding="utf-8")
    record = record.replace(
        warnings=tuple(redact_nested(record.warnings)),
        versions={"python": platform.python_version()} | {name: version(name) for name in _VERSIONED_PACKAGES},
    )
    store.commit_run(record, directory)
    return record
