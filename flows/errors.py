"""Error messages that the entry points share."""

from emcore.base.exceptions import InputError
from tasks.infrastructure.redaction import redact_urls
from tasks.outcome import HeldBack


def format_safe_message(error: BaseException) -> str:
    """Return a message with no secret and no customer value, for Prefect and the webhook.

    A library's message may quote any value, so an unexpected error is reported by its type alone.
    """
    if isinstance(error, InputError):
        return redact_urls(error.safe_message)
    if isinstance(error, HeldBack) or (isinstance(error, OSError) and error.errno):
        return redact_urls(str(error))
    if isinstance(error, Exception):
        return f"{type(error).__name__}. The full message is in the output of the process that ran the job."
    return "The run was interrupted."


def build_timezone_error(timezone: str) -> InputError:
    """Return the error for an unknown `timezone`."""
    return InputError(f'"{timezone}" is not a time zone. Set timezone to an IANA name, such as UTC or Europe/Paris.')
