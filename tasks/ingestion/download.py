"""Download the files at a URL to a scratch directory."""

import glob
from collections.abc import Iterable
from functools import partial
from itertools import takewhile
from pathlib import PurePath, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from emcore.base.exceptions import InputError
from tasks.infrastructure.errors import translate_errors
from tasks.infrastructure.filesystems import HTTP_SCHEMES, FileSystem, open_url, transfer_files
from tasks.infrastructure.redaction import redact_urls
from tasks.infrastructure.scratch_directory import ScratchDirectory
from tasks.infrastructure.urls import get_scheme
from tasks.ingestion.delta_lake import export_snapshot, list_active_file_names
from tasks.ingestion.errors import ModifiedInputError
from tasks.ingestion.files import InputFile, is_data_file
from tasks.ingestion.table_formats import DELTA_LOG_DIRECTORY, require_plain_directories
from tasks.storage.file_names import LATEST_POINTER_FILE, RUNS_DIRECTORY
from tasks.storage.output_layout import RUN_ID_PATTERN

Entry = dict[str, Any]
"""The metadata of a file or directory, as fsspec returns it."""

Listing = dict[PurePosixPath, Entry]
"""The version metadata of each file, by its path relative to the input's root."""

MAX_LOCAL_NAME_LENGTH = 50

# The metadata keys, across drivers, that identify an object and the version of its content.
_VERSION_KEYS = ("name", "size", "ETag", "etag", "generation", "mtime", "modify")


def download_files(url: str) -> list[InputFile]:
    """Download one file, or the data files of a directory or glob, and return them sorted by name."""
    redacted_url = redact_urls(url)
    scratch = ScratchDirectory()
    with translate_errors(url, lambda summary: InputError(f"{redacted_url} cannot be read. {summary}.")):
        filesystem, path = open_url(url)
        try:
            root, versions = _list_input(url, filesystem, path)
            if root == PurePosixPath(path) and any(name.parts[0] == DELTA_LOG_DIRECTORY for name in versions):
                return _download_delta_table(filesystem, versions, root.name)
            listing = _select_data_files(root, versions)
            if root is not None:
                require_plain_directories(root, listing, partial(_list_directory, filesystem))
            # An object key may be any text, so only the end of its last component is used in the local path.
            local_paths = {
                name: scratch.path / f"{index}-{name.name[-MAX_LOCAL_NAME_LENGTH:]}"
                for index, name in enumerate(listing)
            }
            transfers = [(listing[name]["name"], local_path) for name, local_path in local_paths.items()]
            transfer_files(filesystem, filesystem.get_file, transfers)
        except FileNotFoundError:
            raise InputError(f"{redacted_url} does not exist.") from None
        if not listing:
            raise InputError(f"There are no data files in {redacted_url}.")
        if _select_data_files(*_list_input(url, filesystem, path)) != listing:
            raise ModifiedInputError.from_name(redacted_url)
    return [InputFile.from_path(local_path, name, scratch) for name, local_path in local_paths.items()]


def _download_delta_table(filesystem: FileSystem, versions: Listing, table_name: str) -> list[InputFile]:
    """Download the transaction log, and then only the files that the current version needs."""
    scratch = ScratchDirectory()

    def download(names: Iterable[PurePosixPath]) -> None:
        local_paths = {name: scratch.path / name for name in names if ".." not in name.parts}
        for local_path in local_paths.values():
            local_path.parent.mkdir(parents=True, exist_ok=True)
        transfers = [(versions[name]["name"], local_path) for name, local_path in local_paths.items()]
        transfer_files(filesystem, filesystem.get_file, transfers)

    download(name for name in versions if name.parts[0] == DELTA_LOG_DIRECTORY)
    active_names = list_active_file_names(scratch.path, table_name)
    download(name for name in versions if name.name in active_names or name.match("deletion_vector_*.bin"))
    return export_snapshot(scratch.path, table_name)


def _list_input(url: str, filesystem: FileSystem, path: str) -> tuple[PurePosixPath | None, Listing]:
    """Return the root directory of the input, or None if the input is one file, and all of its files."""
    if get_scheme(url) in HTTP_SCHEMES and "::" not in url:  # HTTP has no directories, and "?" is not a wildcard
        parsed_url = urlsplit(url)
        name = PurePosixPath(parsed_url.path).name or parsed_url.hostname or ""
        return None, {PurePosixPath(name): {"name": path}}
    root = PurePosixPath(path)
    try:
        matches = [filesystem.info(path)]
        if matches[0]["type"] != "directory":
            # In an object store, an empty object may mark the prefix of the same name.
            may_be_marker = matches[0].get("size") == 0 and filesystem.async_impl
            if not (may_be_marker and set(_list_directory(filesystem, root)) - {root.name}):
                return None, {PurePosixPath(root.name): _get_version(matches[0])}
            matches = [{"name": path, "type": "directory"}]
    except FileNotFoundError:
        if not glob.has_magic(path):
            raise
        root = PurePosixPath(*takewhile(lambda part: not glob.has_magic(part), root.parts))
        matches = list(filesystem.glob(path, detail=True).values())
    versions = {
        PurePosixPath(entry["name"]).relative_to(root): _get_version(entry)
        for match in matches
        for entry in _list_files(filesystem, match)
        if not entry["name"].endswith("/")  # a directory marker object
    }
    markers = {parent for name in versions for parent in name.parents}  # objects with the name of a directory
    return root, {name: version for name, version in versions.items() if name not in markers or version["size"]}


def _select_data_files(root: PurePosixPath | None, versions: Listing) -> Listing:
    if root is None:
        return versions
    names = sorted(versions.keys() - _find_delivered_files(versions))
    return {name: versions[name] for name in names if is_data_file(name)}


def _list_directory(filesystem: FileSystem, directory: PurePath) -> list[str]:
    try:
        return [PurePosixPath(name).name for name in filesystem.ls(str(directory), detail=False)]
    except (FileNotFoundError, NotADirectoryError, PermissionError):  # access may be limited to the input's prefix
        return []


def _find_delivered_files(names: Iterable[PurePosixPath]) -> set[PurePosixPath]:
    """Return the names that belong to runs delivered below the input's prefix."""
    delivered = set()
    for name in names:
        for directory in name.parents:
            if directory.parent.name == RUNS_DIRECTORY and RUN_ID_PATTERN.fullmatch(directory.name):
                delivered |= {name, directory.parent.with_name(LATEST_POINTER_FILE)}
    return delivered


def _list_files(filesystem: FileSystem, entry: Entry) -> list[Entry]:
    """Return `entry` if it is a file, or else all files below it."""
    if entry["type"] != "directory":
        return [entry]
    if filesystem.async_impl:  # an object store lists a whole prefix at once
        return list(filesystem.find(entry["name"], detail=True).values())
    # On other file systems, `find` silently skips a directory that cannot be listed.
    return [file for child in filesystem.ls(entry["name"], detail=True) for file in _list_files(filesystem, child)]


def _get_version(entry: Entry) -> Entry:
    return {key: entry.get(key) for key in _VERSION_KEYS}
