"""A private temporary directory, for local copies of the input and for spilled data."""

import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

DIRECTORY_PREFIX = "emseg-spool-"
_LOCK_FILE = ".lock"


class ScratchDirectory:
    """A directory at `path` that is deleted when this object is garbage collected. A pickled copy does not own it."""

    def __init__(self) -> None:
        _remove_abandoned_directories()
        # Lock the directory before it has the prefix, so that no other process can remove it as abandoned.
        initial_path = Path(tempfile.mkdtemp())
        lock = FileLock(initial_path / _LOCK_FILE, thread_local=False)
        lock.acquire()
        self.path = initial_path.rename(initial_path.with_name(DIRECTORY_PREFIX + initial_path.name))
        weakref.finalize(self, _remove_directory, self.path, lock)


def _remove_directory(directory: Path, lock: FileLock) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    lock.release()


def _remove_abandoned_directories() -> None:
    """Remove the directories of killed processes, which contain customer data. Their locks are no longer held."""
    for directory in Path(tempfile.gettempdir()).glob(f"{DIRECTORY_PREFIX}*"):
        with suppress(OSError):
            if not directory.is_symlink() and directory.stat().st_uid == os.getuid():
                with FileLock(directory / _LOCK_FILE, timeout=0):
                    shutil.rmtree(directory)
