"""The on-disk cache of compiled kernels, keyed by the content of the engine's source files.

Numba's default cache is keyed by the path and timestamp of the one file that defines a function. It would serve stale
code after a change to an inlined helper, recompile for each copy in an MLflow model, and fail on a read-only system.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

import numba
from numba.core import config

import emcore.engine

_PACKAGE_DIRECTORY = Path(emcore.__file__).parent
_ENGINE_DIRECTORY = Path(emcore.engine.__file__).parent


def enable_caching(kernel: Any) -> Any:
    """Cache the machine code of a Numba dispatcher. Without a writable directory, each process compiles it again."""
    if _find_cache_directory() is None:
        return kernel
    # Numba reads this setting only inside `enable_caching`, so the caller's own kernels are unaffected.
    settings = vars(config)
    original_locators = settings["CACHE_LOCATOR_CLASSES"]
    settings["CACHE_LOCATOR_CLASSES"] = f"{__name__}.CacheLocator"
    try:
        kernel.enable_caching()
    finally:
        settings["CACHE_LOCATOR_CLASSES"] = original_locators
    return kernel


@dataclass(frozen=True)
class CacheLocator:
    """An implementation of Numba's cache locator interface."""

    line_number: int

    @classmethod
    def from_function(cls, function: Callable[..., Any], _source_path: str) -> Self:
        return cls(function.__code__.co_firstlineno)

    def get_cache_path(self) -> str:
        return str(_find_cache_directory())

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return _compute_cache_key()

    def get_disambiguator(self) -> str:
        return str(self.line_number)


@cache
def _compute_cache_key() -> str:
    digest = sha256(numba.__version__.encode())
    for path in sorted(_ENGINE_DIRECTORY.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@cache
def _find_cache_directory() -> Path | None:
    """Return the first writable directory of: NUMBA_CACHE_DIR, the engine's __pycache__, and the user's cache."""
    directories = []
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        directories.append(Path(configured_directory, "emseg", _compute_cache_key()))
    if not _is_inside_mlflow_model():
        directories.append(_ENGINE_DIRECTORY / "__pycache__")
    directories.append(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "emseg", _compute_cache_key()))

    for directory in directories:
        with suppress(OSError, RuntimeError):  # `expanduser` raises RuntimeError if the user has no home directory
            expanded_directory = directory.expanduser()
            expanded_directory.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=expanded_directory).close()
            return expanded_directory
    return None


def _is_inside_mlflow_model() -> bool:
    """Return whether this is the copy at <model>/code/emcore, which MLflow unpacks again for each load."""
    return (_PACKAGE_DIRECTORY.parent.parent / "MLmodel").exists()
