"""Recognize the files that emseg generates, so that it neither reads them as input nor removes any other."""

import re
from pathlib import Path

from tasks.storage.file_names import (
    DELIVERED_FILE,
    LATEST_LINK,
    LATEST_POINTER_FILE,
    LOCK_FILE,
    MLFLOW_DIRECTORY,
    RUNS_DIRECTORY,
    SCORES_DIRECTORY,
    STAGING_DIRECTORY,
    WITHDRAWN_FILE,
)

RUN_ID_PATTERN = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{6}")

_STATE_FILES = (WITHDRAWN_FILE, DELIVERED_FILE, LATEST_POINTER_FILE)
_STATE_PREFIX_PATTERN = re.compile(rb'\{\s*"format_version"')
_STATE_PREFIX_BYTES = 64


def is_state_file(path: Path) -> bool:
    """Return whether `path` is a JSON file that emseg wrote next to runs/."""
    if path.name not in _STATE_FILES or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_STATE_PREFIX_PATTERN.match(file.read(_STATE_PREFIX_BYTES)))


def is_generated(path: Path, root: Path) -> bool:
    """Return whether emseg generated `path`, in an output or delivery directory that is `root` or is below it.

    A path that does not exist is classified by its name.
    """
    parts = path.relative_to(root).parts
    return any(_is_generated_entry(root.joinpath(*parts[:depth]), parts[depth:]) for depth in range(len(parts)))


def _is_generated_entry(directory: Path, parts: tuple[str, ...]) -> bool:
    """Return whether the relative path `parts` is a generated entry of `directory`, or is inside one."""
    name, *child_parts = parts
    if name == RUNS_DIRECTORY and child_parts:
        return bool(RUN_ID_PATTERN.fullmatch(child_parts[0]))
    if name in (LATEST_LINK, MLFLOW_DIRECTORY):
        return _is_output_directory(directory)
    if name == SCORES_DIRECTORY and len(child_parts) == 1 and child_parts[0].endswith(".parquet"):
        return _is_output_directory(directory) and _is_score_file(directory.joinpath(*parts))
    return name == STAGING_DIRECTORY or is_state_file(directory / name)


def _is_output_directory(directory: Path) -> bool:
    runs_directory = directory / RUNS_DIRECTORY
    if not runs_directory.is_dir():
        return False
    if (directory / LOCK_FILE).exists():
        return True
    return any(RUN_ID_PATTERN.fullmatch(entry.name) for entry in runs_directory.iterdir())


def _is_score_file(path: Path) -> bool:
    import pyarrow.parquet as pq

    try:
        return not path.exists() or {"segment", "log_density", "run_id"} <= set(pq.read_schema(path).names)
    except (OSError, ValueError):
        return False
