"""The errors for an input file that cannot be read."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from lzma import LZMAError
from zipfile import BadZipFile

import pyarrow as pa

from emcore.base.exceptions import InputError, Sensitive

MAX_DETAIL_LENGTH = 200


class EmptyInputError(InputError):
    """A file has neither a header nor rows."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is empty.")


class ModifiedInputError(InputError):
    """A file or a directory listing changed between two reads."""

    @classmethod
    def from_name(cls, name: str) -> "ModifiedInputError":
        return cls(f"{name} changed while it was being read. Run again when the export is complete.")


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O, decompression and decoding errors to a one-line `InputError` about the file `name`."""
    try:
        yield
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "Unicode")
        if encoding == "charmap":  # Python's name for every single-byte codec
            raise InputError(f"{name} has bytes that its encoding lacks. Set `encoding`, such as cp932.") from error
        raise InputError(f"{name} is not {encoding} text. Set `encoding`, for example to cp1252.") from error
    except (OSError, EOFError, BadZipFile, LZMAError, zlib.error, pa.ArrowException) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"{name} cannot be read: {reason}.") from error
        detail = " ".join(str(error).split())[:MAX_DETAIL_LENGTH]
        raise InputError(f"{name} is corrupt or truncated: ", Sensitive(detail)) from error
