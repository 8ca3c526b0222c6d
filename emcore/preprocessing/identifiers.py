"""Detection of direct identifiers: columns whose values identify or contact one person."""

import math
import re
from collections.abc import Callable
from functools import partial
from itertools import filterfalse, islice

import numpy as np
import pandas as pd

from emcore.base.options import ModelOptions
from emcore.engine.robust_statistics import subsample
from emcore.parsing.headers import split_header
from emcore.parsing.text import BOOLEAN_WORDS
from emcore.preprocessing.distributions import is_integer_valued, sample_numbers
from emcore.preprocessing.numeric_codes import MIN_CODE_WIDTH, find_fixed_width_integers, is_distributed_as_code

MAX_TESTED_VALUES = 200
MAX_SCANNED_ROWS = 2_000
MIN_MATCH_SHARE = 0.8
MIN_DISTINCT_CODES = 10
"""Fewer distinct codes or vague names are a category, unless the table is so small that most of its rows differ."""
MIN_DIGITS = 7
"""The digit count of a code whose header, such as `card` or `mobile`, could also name a quantity."""
MIN_LABELED_DIGITS = 3
"""The digit count of a code whose header says that it is one, such as `account_number`."""

_CODE_NOUNS = {
    "phone number": r"(tele|cell|mobile|home|work)?phone|tele?fon[eo]?|tel|mobile?|cell|fax|msisdn|whats ?app|contact",
    "card number": r"(credit|debit|loyalty)?card|cc|pan",
    "account number": r"(bank)?(account|acct|acc)|iban|bban|konto",
    "national id": r"ssn|social security|national (id|insurance|identity)|nino?|passport|tax(?= ?(id|n))|tin"
    r"|driv(ers?|ing|er s) licen[cs]e|aadhaa?r|cpf|dni|nif|bsn|pesel|nhs",
}
_CODE_SUFFIX = r" ?(?P<suffix>number|nummer|num|nbr|no|nr|id|last ?(4|four))"
_QUALIFIERS = r"( (\d+|e 164|home|work|office|mobile|main|primary|secondary|alt|raw|clean|masked))*$"
_QUANTITY_HEADER = re.compile(
    r"\b(spend|spent|revenue|sales|amount|amt|balance|limit|total|sum|avg|mean|value|paid|payments?|bytes|usage"
    r"|count|date|time|per|by|on|via|(first|last) contact|income|salary|wages?"
    r"|price|cost|profit|turnover|assets|debt|timestamp|epoch)\b"
)
_PERSON_NOUNS = "customer|cust|person|patient|employee|guest|(card|account)?holder"
_VAGUE_OWNER_NOUNS = "user|client|contact|member|owner|billing|shipping"
_PERSONAL_NAME_HEADER = re.compile(
    rf"(\b(first|last|given|middle|maiden|sur|fore|nick|vor|nach|{_PERSON_NOUNS}) ?names?"
    rf"|(^|\b({_PERSON_NOUNS}|{_VAGUE_OWNER_NOUNS}) )(family|full|f|l) ?names?"
    rf"|\bname (first|last)|\b(prenom|apellidos?|cognome|cardholder)){_QUALIFIERS}"
)
_VAGUE_NAME_HEADER = re.compile(rf"(^name|\b(family|full|f|l|legal|display|{_VAGUE_OWNER_NOUNS}) ?names?){_QUALIFIERS}")
"""A header that may also name a product or a shipping method."""
_CODE_HEADER = re.compile(rf"\b{_CODE_SUFFIX}{_QUALIFIERS}")
_LONG_INTEGER = re.compile(rf"[0-9]{{{MIN_CODE_WIDTH},}}")
_EMAIL = re.compile(r"[^\s@]+@[^\s@]+\.[^\W\d]{2,}")
_INTERNATIONAL_PHONE = re.compile(r"\+\d{1,3}([ ()-]+\d+){2,}|\(\d{3}\) ?\d{3}-\d{4}|\d{3}-\d{3}-\d{4}")
_SOCIAL_SECURITY_NUMBER = re.compile(r"\d{3}-\d{2}-\d{4}")
_DATE_OR_DECIMAL = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[/.]\d\d?[/.]\d{4}\b.*|-?[\d,]+\.\d+|-\d+")


def detect_excluded_identifier(name: str, column: pd.Series, options: ModelOptions) -> str | None:
    """Return the type of direct identifier in the column, or None if it holds none or `options` asks to fit it."""
    is_declared = options.columns.get(name, "ignore") != "ignore"
    if is_declared or name in (*options.features, *options.log1p, options.outcome):
        return None
    return detect_identifier(name, column)


def detect_identifier(name: str, column: pd.Series) -> str | None:
    """Return the type of direct identifier in the column, or None.

    A distinctive format, a checksum or long fixed-width codes suffice. Otherwise the header and the values must agree.
    """
    if column.dtype.kind in "bmM":
        return None
    if column.dtype.kind == "f" and not is_integer_valued(sample_numbers(column)):
        return None
    sample = column.array[subsample(np.flatnonzero(~column.array.isna()))]
    scanned_values = sample[:MAX_SCANNED_ROWS]
    # Python objects may be unhashable, so they are converted first.
    distinct_values = (pd.Series(scanned_values).astype(str) if column.dtype == object else scanned_values).unique()
    values = [str(value).strip().removesuffix(".0") for value in distinct_values[:MAX_TESTED_VALUES].tolist()]
    header = split_header(name)
    if _match_most(values, _EMAIL.fullmatch):
        return "e-mail address"
    if _PERSONAL_NAME_HEADER.search(header) and _match_most(values, _is_name):
        return "personal name"
    if len(values) < min(MIN_DISTINCT_CODES, len(sample) / 2):
        return None
    if len(values) > 2 and _VAGUE_NAME_HEADER.search(header) and _match_most(values, _is_name):
        return "personal name"
    if identifier := _detect_by_format(values) or _detect_by_header(header, values):
        return identifier
    if _match_most(values, _LONG_INTEGER.fullmatch) and _is_numeric_code(header, pd.Series(sample)):
        return "numeric code"
    return None


def _is_numeric_code(header: str, sample: pd.Series) -> bool:
    """Return whether `sample` has nearly unique integers of one width that are not a quantity or a timestamp."""
    integers = find_fixed_width_integers(sample.astype(str).str.strip().str.removesuffix(".0"))
    if integers is None:
        return False
    if _CODE_HEADER.search(header):
        return True
    return not _QUANTITY_HEADER.search(header) and is_distributed_as_code(integers)


def _detect_by_format(values: list[str]) -> str | None:
    formats: dict[str, Callable[[str], object]] = {
        "phone number": _INTERNATIONAL_PHONE.fullmatch,
        "card number": _is_card_number,
        "account number": _is_iban,
        "national id": _SOCIAL_SECURITY_NUMBER.fullmatch,
    }
    return next((identifier for identifier, matches in formats.items() if _match_most(values, matches)), None)


def _detect_by_header(header: str, values: list[str]) -> str | None:
    """Match a code noun, which must end the header: `card_spend` and `phone_calls` measure something else."""
    for identifier, nouns in _CODE_NOUNS.items():
        match = re.search(rf"\b({nouns})({_CODE_SUFFIX})?{_QUALIFIERS}", header)
        if match and (match["suffix"] or not _QUANTITY_HEADER.search(header)):
            min_digits = MIN_LABELED_DIGITS if match["suffix"] else MIN_DIGITS
            if _match_most(values, partial(_is_code, min_digits=min_digits)):
                return identifier
    return None


def _match_most(values: list[str], matches: Callable[[str], object]) -> bool:
    max_mismatch_count = len(values) - math.ceil(MIN_MATCH_SHARE * len(values))
    excess_mismatches = islice(filterfalse(matches, values), max_mismatch_count, None)
    return bool(values) and next(excess_mismatches, None) is None


def _is_name(value: str) -> bool:
    """Return whether `value` starts with a letter and is not a flag, as in a column `has_first_name`."""
    return value[:1].isalpha() and value.lower() not in BOOLEAN_WORDS


def _is_code(value: str, min_digits: int) -> bool:
    """Return whether `value` has `min_digits` plain or masked digits and is not a date, decimal or negative number."""
    return not _DATE_OR_DECIMAL.fullmatch(value) and len(re.findall(r"[\d*Xx]", value)) >= min_digits


def _is_card_number(value: str) -> bool:
    """Return whether `value` has 13 to 19 digits and a valid Luhn checksum."""
    compact = re.sub(r"[ -]", "", value)
    if not re.fullmatch(r"[2-6][0-9]{12,18}", compact):
        return False
    digits = [int(digit) for digit in reversed(compact)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _is_iban(value: str) -> bool:
    compact = value.replace(" ", "").upper()
    if not re.fullmatch(r"[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}", compact):
        return False
    return int("".join(str(int(character, 36)) for character in compact[4:] + compact[:4])) % 97 == 1
