"""Give Prefect only the safe message of an error, whose text or causes may contain a secret or a customer value."""

import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from emcore.base.exceptions import InputError
from flows.errors import format_safe_message
from tasks.infrastructure.redaction import redact_urls
from tasks.outcome import HeldBack

_EXPECTED_ERRORS = InputError | HeldBack | OSError
"""These do not indicate a bug, so they are reported without a traceback."""


class MaskedError(Exception):
    """The replacement for `original_error` while Prefect handles it."""

    # A slot, because Prefect pickles the exception with its __dict__.
    __slots__ = ("original_error",)
    original_error: Exception


@contextmanager
def mask_errors() -> Iterator[None]:
    """Replace any exception from the block with a `MaskedError`."""
    try:
        yield
    except Exception as error:
        masked_error = MaskedError(format_safe_message(error))
        masked_error.original_error = error
        raise masked_error.with_traceback(error.__traceback__) from None


@contextmanager
def unmask_errors() -> Iterator[None]:
    """Replace a `MaskedError` from the block with the original exception."""
    try:
        yield
    except MaskedError as masked_error:
        raise masked_error.original_error from masked_error.original_error.__cause__


def print_unmasked_error(error: Exception) -> None:
    """Print the full message to this process's standard error, which Prefect does not store."""
    text = str(error) if isinstance(error, _EXPECTED_ERRORS) else "".join(traceback.format_exception(error))
    print(redact_urls(text), file=sys.stderr)


def filter_log_record(record: logging.LogRecord) -> bool:
    """Redact the URLs in a Prefect log record, and remove the traceback of an expected error. Keep every record."""
    record.msg = redact_urls(record.getMessage())
    record.args = None
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, MaskedError) and isinstance(error.original_error, _EXPECTED_ERRORS):
        record.exc_info = None
    return True
