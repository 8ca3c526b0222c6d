"""Open an fsspec file system by its URL, and transfer files to or from it."""

from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from emcore.base.exceptions import InputError
from tasks.infrastructure.urls import get_scheme, require_unredacted

FileSystem = Any

HTTP_SCHEMES = ("http", "https")
S3_SCHEMES = ("s3", "s3a")
MAX_CONCURRENT_TRANSFERS = 4
SOCKET_TIMEOUT_SECONDS = 120

_PACKAGE_BY_SCHEME = {
    "s3": "'emseg[s3]'",
    "s3a": "'emseg[s3]'",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "abfs": "adlfs",
    "az": "adlfs",
}


def open_url(url: str) -> tuple[FileSystem, str]:
    """Return the file system of `url`, and the path within it.

    Caching is disabled, so that a long-lived process reuses neither the listings nor the connections of earlier runs.
    """
    from fsspec import url_to_fs

    validate_url(url)
    options = {"use_listings_cache": False, "skip_instance_cache": True} | _get_driver_options(url)
    filesystem, path = url_to_fs(url, **options)
    return filesystem, path


def validate_url(url: str) -> None:
    """Check, without connecting, that `url` is not redacted and that its driver is installed."""
    from fsspec import get_filesystem_class

    require_unredacted(url)
    scheme = get_scheme(url) or "file"
    try:
        get_filesystem_class(scheme)
    except ImportError as error:
        package = _PACKAGE_BY_SCHEME.get(scheme)
        hint = f"Install it with: pip install {package}" if package else str(error)
        raise InputError(f"{scheme}:// requires a driver. {hint}") from None


def transfer_files(
    filesystem: FileSystem, copy_file: Callable[[str, str], object], pairs: Sequence[tuple[str | Path, ...]]
) -> None:
    """Call `copy_file(source, target)` for each pair, concurrently if the driver is asynchronous.

    An interrupt does not wait for the transfers in progress.
    """
    with ThreadPool(MAX_CONCURRENT_TRANSFERS if filesystem.async_impl else 1) as pool:
        list(pool.imap_unordered(lambda pair: copy_file(*map(str, pair)), pairs))


def _get_driver_options(url: str) -> dict[str, Any]:
    scheme = get_scheme(url)
    if scheme in HTTP_SCHEMES:
        from aiohttp import ClientTimeout

        # By default, aiohttp aborts a download after five minutes, and invalidates a signature by re-encoding it.
        timeout = ClientTimeout(total=None, sock_connect=SOCKET_TIMEOUT_SECONDS, sock_read=SOCKET_TIMEOUT_SECONDS)
        return {"client_kwargs": {"timeout": timeout, "trust_env": True}, "encoded": "%" in url}
    if scheme in S3_SCHEMES:
        # By default, s3fs buffers ten 50 MB parts per file. Its client is slow to create, and reconnects by itself.
        return {"max_concurrency": 1, "skip_instance_cache": False}
    return {}
