"""The formats of an output table. The settings check them, so this module imports no numerical library."""

from pathlib import Path

from emcore.base.exceptions import InputError

TABLE_SUFFIXES = (".parquet", ".csv", ".xlsx")


def check_format(path: Path) -> None:
    """Raise InputError if no writer supports the extension of `path`."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"{path} has an unsupported extension. Use one of: {', '.join(TABLE_SUFFIXES)}.")
