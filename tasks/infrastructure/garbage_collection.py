"""Speed up the import of large libraries."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector in the block, and freeze the existing objects if the block imported a module.

    Imports create many objects and no garbage. Freezing excludes them from later collections, and from that at exit.
    """
    module_count = len(sys.modules)
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > module_count:
            gc.freeze()
        if was_enabled:
            gc.enable()
