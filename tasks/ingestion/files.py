"""Find and open the files that a local input path refers to."""

import bz2
import glob
import gzip
import hashlib
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import IO, NamedTuple, Self
from urllib.parse import unquote

import chardet
import pyarrow as pa

from emcore.base.exceptions import InputError, suggest_close_match
from tasks.infrastructure.scratch_directory import ScratchDirectory
from tasks.ingestion.errors import ModifiedInputError, translate_read_errors
from tasks.ingestion.table_formats import DELTA_LOG_DIRECTORY, require_plain_directories
from tasks.storage.output_layout import is_generated

NON_DATA_FILE_NAME = re.compile(
    r"(?i)^(?:readme|license)(?:\.\w+)?$|\.(?:md|crc|ya?ml|pdf|html|png|py|sql|md5|sha256)$"
    # The manifests and directory markers that Redshift, Athena and Hadoop write next to an export.
    r"|manifest(?:\.json|\.checksum)?$|[0-9a-f]{12}-manifest\.csv$|\.metadata$|_\$folder\$$"
)
HIDDEN_NAME = re.compile(r"\.(?!\.?$)|_[^=]*$|~\$")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Detection among all encodings is unreliable, because a table contains little natural-language text.
CANDIDATE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "euc-kr")
ENCODING_SAMPLE_BYTES = 1 << 22
MAGIC_BYTES = 8
ZIP_ENCRYPTED_FLAG = 0x1


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):  # a workbook
            return path.open("rb")
        members = [
            entry for entry in archive.infolist() if not entry.is_dir() and is_data_file(PurePath(entry.filename))
        ]
        if len(members) != 1 or members[0].flag_bits & ZIP_ENCRYPTED_FLAG:
            raise InputError(
                f"{path.name} must contain exactly one data file and have no password. "
                "Extract it, and specify the directory as the input."
            )
        return archive.open(members[0])


DECOMPRESSORS: dict[bytes, Callable[[Path], IO[bytes]]] = {
    b"\x1f\x8b": gzip.open,  # type: ignore[dict-item]  # GzipFile is not declared as IO[bytes]
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: io.BufferedReader(pa.input_stream(path, compression="zstd")),
    b"\x04\x22\x4d\x18": lambda path: io.BufferedReader(pa.input_stream(path, compression="lz4")),
    b"PK\x03\x04": _open_zip,
}


class FileVersion(NamedTuple):
    size_bytes: int
    modified_at_ns: int


@dataclass(frozen=True)
class InputFile:
    """A local file of the input, possibly compressed."""

    path: Path
    name: str  # the relative path, for messages
    version: FileVersion  # at the time of listing
    partition_values: dict[str, str | None] = field(default_factory=dict)  # from Hive-style directory names
    scratch: ScratchDirectory | None = None  # this reference prevents the deletion of a downloaded file

    @classmethod
    def from_path(cls, path: Path, name: PurePath, scratch: ScratchDirectory | None = None) -> Self:
        """Describe the file at `path`. `name` is its path relative to the input directory."""
        return cls(path.absolute(), str(name), _get_version(path), _parse_partition_values(name), scratch)

    def require_unchanged(self) -> None:
        if _get_version(self.path) != self.version:
            raise ModifiedInputError.from_name(self.name)

    def open(self) -> IO[bytes]:
        """Return a binary stream of the decompressed content."""
        with self.path.open("rb") as raw:
            head = raw.read(MAGIC_BYTES)
        for magic, open_compressed in DECOMPRESSORS.items():
            if head.startswith(magic):
                return open_compressed(self.path)
        return self.path.open("rb")

    def read_bytes(self, max_size: int = -1) -> bytes:
        """Return the first `max_size` bytes of the decompressed content, or by default all of it."""
        with self.open() as stream:
            return stream.read(max_size)

    def open_text(self, encoding: str | None) -> IO[str]:
        """Return a text stream of the decompressed content, with universal newlines."""
        return io.TextIOWrapper(self.open(), encoding or self.detect_encoding())

    def detect_encoding(self) -> str:
        head = self.read_bytes(ENCODING_SAMPLE_BYTES)
        result = chardet.detect(head, max_bytes=ENCODING_SAMPLE_BYTES, include_encodings=CANDIDATE_ENCODINGS)
        if result["encoding"] == "EUC-KR":
            # These byte pairs are also valid Chinese, and occur in Windows-1252 words such as "Größe".
            raise InputError(f"The text encoding of {self.name} is ambiguous. Set `encoding`: cp949, gbk or cp1252.")
        # The rest of the file may not be ASCII. The result is None for text with control characters.
        return "utf-8" if result["encoding"] in ("ascii", None) else str(result["encoding"])


def find_files(location: str) -> list[InputFile]:
    """Return one file, or the data files of a directory or glob sorted by name."""
    path = Path(location)
    with translate_read_errors(location):
        if path.is_file():
            return [InputFile.from_path(path, PurePath(path.name))]
        root, pattern = _split_glob(path)
        if path.is_dir():
            paths = _list_files(path, root)
        elif pattern:
            paths = [file for match in root.glob(pattern) for file in _list_files(match, root)]
        elif path.exists():
            raise InputError(f"{location} is a pipe or device, which can be read only once. Save it to a file.")
        else:
            hint = suggest_close_match(path.name, (entry.name for entry in path.parent.glob("*")))
            raise InputError(f"{location} does not exist. {hint}".strip())
        names = sorted(filter(is_data_file, {file.relative_to(root) for file in paths}))
        if not is_delta_table(path):
            require_plain_directories(root.absolute(), names, _list_directory)
        if not names:
            raise InputError(f"There are no data files in {location}.")
        return [InputFile.from_path(root / name, name) for name in names]


def is_delta_table(path: Path) -> bool:
    return (path / DELTA_LOG_DIRECTORY).is_dir()


def would_include_path(location: str, path: Path) -> bool:
    """Return whether the directory or glob `location` would include a file that is created at `path`."""
    from fsspec.utils import glob_translate

    root, pattern = _split_glob(Path(location))
    root = root.resolve()
    path = path.parent.resolve() / path.name
    if not path.is_relative_to(root) or not is_data_file(name := path.relative_to(root)) or is_generated(path, root):
        return False
    return not pattern or any(re.match(glob_translate(pattern), str(prefix)) for prefix in (name, *name.parents[:-1]))


def _split_glob(path: Path) -> tuple[Path, str | None]:
    """Return the directory before the first wildcard, and the pattern below it. An existing path is literal."""
    index = next((index for index, part in enumerate(path.parts) if glob.has_magic(part)), None)
    if index is None or path.exists():
        return path, None
    return Path(*path.parts[:index]), str(Path(*path.parts[index:]))


def compute_fingerprint(files: Iterable[InputFile]) -> str:
    """Return a SHA-256 digest of the content and the partition values of `files`. Names do not affect it."""
    digest = hashlib.sha256()
    for file in files:
        with translate_read_errors(file.name), file.path.open("rb") as raw:
            digest.update(hashlib.file_digest(raw, "sha256").digest() + repr(file.partition_values).encode())
    return digest.hexdigest()


def _list_files(path: Path, root: Path) -> list[Path]:
    """List files recursively, except emseg's outputs. Unlike `rglob`, raise if a directory cannot be listed."""
    if is_generated(path, root):
        return []
    return [file for entry in path.iterdir() for file in _list_files(entry, root)] if path.is_dir() else [path]


def _list_directory(directory: PurePath) -> list[str]:
    return [entry.name for entry in Path(directory).glob("*")]


def is_data_file(name: PurePath) -> bool:
    """Return whether the relative path `name` is neither hidden nor a documentation or checksum file."""
    return not NON_DATA_FILE_NAME.search(name.name) and not any(HIDDEN_NAME.match(part) for part in name.parts)


def _get_version(path: Path) -> FileVersion:
    status = path.stat()
    return FileVersion(status.st_size, status.st_mtime_ns)


def _parse_partition_values(name: PurePath) -> dict[str, str | None]:
    pairs = (unquote(directory).split("=", 1) for directory in name.parts[:-1] if "=" in directory)
    return {key: None if value == HIVE_NULL else value for key, value in pairs}
