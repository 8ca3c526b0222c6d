"""The type of a setting that must be a local path."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from tasks.infrastructure.urls import get_scheme, normalize_location


def _normalize_local_path(path: Any) -> Any:
    if isinstance(path, str | os.PathLike):
        path = normalize_location(os.fspath(path))
    if get_scheme(path):
        raise ValueError("Expected a local path, not a URL. To copy runs to an object store, use --deliver-to.")
    return path


LocalPath = Annotated[Path, BeforeValidator(_normalize_local_path)]
