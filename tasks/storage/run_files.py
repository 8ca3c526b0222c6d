"""List and check the files of a stored run. An error names the damaged file and a remedy."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tasks.storage.file_names import ASSIGNMENTS_FILE, DATA_PROFILE_FILE, MODEL_FILE
from tasks.storage.parquet import list_parquet_parts
from tasks.storage.run_record import RunRecord
from tasks.storage.run_store import RunStore

_REQUIRED_FILES = (MODEL_FILE, DATA_PROFILE_FILE, ASSIGNMENTS_FILE)


def check_run_files(store: RunStore, run: RunRecord, names: Iterable[str] | None = None) -> None:
    """Raise DamagedFileError if a file in `names` is missing or truncated.

    By default, check every Parquet, Arrow and JSON file of the run.
    """
    directory = store.get_run_directory(run.run_id)
    if names is None:
        names = sorted({*_REQUIRED_FILES, *(path.name for path in directory.iterdir() if path.suffix in _PARSERS)})
    for name in names:
        for path in list_parquet_parts(directory / name):
            _check_file(store, run, path)
        if name == ASSIGNMENTS_FILE and _count_rows(directory / name) != run.rows:
            raise store.build_damage_error(run.run_id, directory / name)


def list_run_files(run_directory: Path, patterns: Iterable[str] = ("**/*",)) -> list[str]:
    """Return the sorted relative paths of the files that match one of the glob `patterns`."""
    paths = (path for pattern in patterns for path in run_directory.glob(pattern) if path.is_file())
    return sorted(path.relative_to(run_directory).as_posix() for path in paths)


def list_store_warnings(store: RunStore) -> list[str]:
    """Return one warning for each run whose run.json cannot be read."""
    return [f"Run {run_id} is ignored: its run.json is missing or damaged." for run_id in store.list_damaged()]


def _count_rows(path: Path) -> int:
    return sum(pq.read_metadata(part).num_rows for part in list_parquet_parts(path))


def _check_file(store: RunStore, run: RunRecord, path: Path) -> None:
    try:
        _PARSERS[path.suffix](path)
    except (ValueError, OSError) as error:
        # Arrow reports corrupt content as an OSError with no errno. Any other errno is a system error.
        if isinstance(error, OSError) and error.errno and path.exists():
            raise
        raise store.build_damage_error(run.run_id, path) from None


def _read_arrow_schema(path: Path) -> pa.Schema:
    with path.open("rb") as file:
        return pa.ipc.open_file(file).schema


# Parquet and Arrow files end with a footer, so reading it detects truncation at any size.
_PARSERS: dict[str, Callable[[Path], object]] = {
    ".parquet": pq.read_metadata,
    ".arrow": _read_arrow_schema,
    ".json": lambda path: json.loads(path.read_bytes()),
}
