"""Column lookup that ignores letter case, whitespace and underscores, and the words of a header."""

import re
import unicodedata
from collections.abc import Iterable
from typing import TypeVar

from emcore.parsing.text import normalize_header

HeaderT = TypeVar("HeaderT")


def find_column(name: str, headers: Iterable[HeaderT]) -> HeaderT | None:
    """Return the header equal to `name`, or else the first one with the same `normalize_header`, or else None."""
    candidates = list(headers)
    for header in candidates:
        if str(header) == name:
            return header
    normalized_name = normalize_header(name)
    return next((header for header in candidates if normalize_header(header) == normalized_name), None)


def split_header(name: str) -> str:
    """Return ASCII words: "HomePhone2" becomes "home phone 2", and "Account #" becomes "account number"."""
    unaccented = unicodedata.normalize("NFKD", name.replace("#", " number")).encode("ascii", "ignore").decode()
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", unaccented)).lower()
