"""Reject an order log whose amounts are in several currencies."""

import re
from collections.abc import Collection

import pandas as pd

from emcore.base.exceptions import InputError, Sensitive
from emcore.parsing import find_column, normalize_header
from emcore.parsing.numbers import CURRENCY_CODES
from tasks.config.input import InputSettings

MAX_LISTED_CURRENCIES = 5
MIN_CURRENCY_CODE_SHARE = 0.9

_CURRENCY_HEADER = re.compile(
    r"(currency|\bcurr|\bccy|\bdevise|\bmoneda|\bmoeda|\bvaluta|\bwaluta|w(ä|ae)hrung)( ?(iso|code|cd|id|key|name))*$"
)
_CURRENCY_CODE = re.compile(rf"\b(?:{CURRENCY_CODES})\b", re.IGNORECASE)


def find_currency_columns(frame: pd.DataFrame, settings: InputSettings) -> list[str]:
    """Return the columns of `frame` that may state the currency of the amounts, by their header or their values.

    None does if the amount's header names its currency, or if `filter` lists the currencies to accept.
    """
    if _CURRENCY_CODE.search(normalize_header(settings.amount)):
        return []
    selected_names = [name for name, condition in settings.filter.items() if condition.one_of]
    columns = [name for name, column in frame.items() if _is_currency_column(str(name), column)]
    return [] if any(find_column(name, selected_names) for name in columns) else columns


def check_single_currency(name: str, levels: Collection[str], settings: InputSettings) -> None:
    """Raise InputError if `levels`, the distinct values of the currency column `name`, are more than one currency."""
    currencies = sorted({level.upper() for level in levels})
    if len(currencies) > 1:
        raise InputError(
            f'Column "{name}" has more than one currency (',
            Sensitive(", ".join(currencies[:MAX_LISTED_CURRENCIES])),
            f'), so the amounts in "{settings.amount}" cannot be added. Convert them, or select one currency with '
            f"`filter: {{{name}: {{one_of: [...]}}}}`. If they are already converted, list every currency there.",
        )


def _is_currency_column(name: str, column: pd.Series) -> bool:
    # A float column such as "price in local currency" holds amounts.
    if column.dtype.kind != "f" and _CURRENCY_HEADER.search(normalize_header(name)):
        return True
    if not pd.api.types.is_string_dtype(column) or not column.count():
        return False
    return bool(column.dropna().str.fullmatch(CURRENCY_CODES, case=False).mean() >= MIN_CURRENCY_CODE_SHARE)
