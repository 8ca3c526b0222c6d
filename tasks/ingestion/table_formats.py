"""Recognize the directories whose data files do not simply add up to a table."""

from collections.abc import Callable, Iterable
from pathlib import PurePath

from emcore.base.exceptions import InputError

DELTA_LOG_DIRECTORY = "_delta_log"
ICEBERG_DATA_DIRECTORY = "data"
ICEBERG_METADATA_DIRECTORY = "metadata"

_EXPORT_HINT = "Its files include deleted rows. Export the current snapshot to Parquet, or read it with --query."
_PROBLEM_BY_MARKER = {
    DELTA_LOG_DIRECTORY: "is a Delta Lake table, whose files include deleted rows. Specify it as the whole input.",
    ".hoodie": f"is an Apache Hudi table, which is not supported. {_EXPORT_HINT}",
    "_temporary": (
        "contains _temporary/, so the Spark or Hadoop job that writes it is running or has failed. "
        "Run again when the job has succeeded."
    ),
}


def require_plain_directories(
    root: PurePath, names: Iterable[PurePath], list_directory: Callable[[PurePath], list[str]]
) -> None:
    """Raise `InputError` if any of the files belongs to a transactional table or to an unfinished job.

    `names` are relative to `root`. `list_directory` returns the names of the entries of a directory.
    """
    directories = {root, *(root / parent for name in names for parent in name.parents)}
    while _is_partition(root) or root.name == ICEBERG_DATA_DIRECTORY:  # the input may be a part of a table
        root = root.parent
        directories.add(root)
    for directory in sorted(directory for directory in directories if not _is_partition(directory)):
        entries = list_directory(directory)
        for marker, problem in _PROBLEM_BY_MARKER.items():
            if marker in entries:
                raise InputError(f"{directory} {problem}")
        if ICEBERG_METADATA_DIRECTORY in entries:
            metadata_names = list_directory(directory / ICEBERG_METADATA_DIRECTORY)
            if any(name.endswith((".metadata.json", ".metadata.json.gz")) for name in metadata_names):
                raise InputError(f"{directory} is an Apache Iceberg table, which is not supported. {_EXPORT_HINT}")


def _is_partition(directory: PurePath) -> bool:
    return "=" in directory.name
