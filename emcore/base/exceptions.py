"""Exceptions for invalid user input, and helpers that build their messages."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

REDACTED = "***"
MAX_LISTED_NAMES = 12


@dataclass(frozen=True)
class Sensitive:
    """A part of an error message that comes from a customer's row, or from a library message that may quote one."""

    value: object

    def __str__(self) -> str:
        return str(self.value)


class InputError(ValueError):
    """Invalid settings or unusable data. The message names the cause, and the remedy where there is one.

    The arguments are the parts of the message, in order. `str(error)` joins all of them, for the local terminal.
    `safe_message` replaces each `Sensitive` part, for logs and services outside the output directory.

    Examples
    --------
    >>> InputError('Column "age": cannot parse "', Sensitive("4O"), '".').safe_message
    'Column "age": cannot parse "***".'
    """

    def __str__(self) -> str:
        return "".join(map(str, self.args))

    @property
    def safe_message(self) -> str:
        return "".join(REDACTED if isinstance(part, Sensitive) else str(part) for part in self.args)


class MissingColumnError(InputError):
    """A column that the settings name is not in the input."""


def suggest_close_match(name: str, valid_names: Iterable[object]) -> str:
    """Return a sentence that suggests the valid name closest to `name`, or "" if none is close."""
    names_by_key = {str(valid_name).casefold(): str(valid_name) for valid_name in valid_names}
    matches = get_close_matches(name.casefold(), names_by_key, n=1)
    return f'Did you mean "{names_by_key[matches[0]]}"?' if matches else ""


def format_suggestion(name: str, valid_names: Iterable[object]) -> str:
    """Return a sentence that suggests the closest valid name, or that lists the valid names if none is close."""
    distinct_names = list(dict.fromkeys(map(str, valid_names)))
    if suggestion := suggest_close_match(name, distinct_names):
        return suggestion
    listing = ", ".join(f'"{valid_name}"' for valid_name in distinct_names[:MAX_LISTED_NAMES])
    suffix = ", ..." if len(distinct_names) > MAX_LISTED_NAMES else "."
    return f"There are: {listing}{suffix}"


def require_columns(required: Iterable[str], available: Iterable[str], source_name: str = "the table") -> None:
    """Raise MissingColumnError for the first name in `required` that is not in `available`."""
    available = list(available)
    for name in required:
        if name not in available:
            # If the file has no header row, the names in `available` may be its first customer's values.
            hint = suggest_close_match(name, available) or Sensitive(format_suggestion(name, available))
            raise MissingColumnError(f'Column "{name}" is not in {source_name}. ', hint)
