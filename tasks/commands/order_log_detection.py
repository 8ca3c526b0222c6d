"""Recognize an order log, and the role of each of its columns, for `emseg init`."""

import re
from collections.abc import Iterable

import pandas as pd

from emcore.base.exceptions import InputError
from emcore.base.options import ParseOptions
from emcore.parsing import normalize_header, parse_column

MIN_REPEATED_ROW_SHARE = 0.01
"""The share of the rows that must repeat an id. A customer table may have a few duplicates by mistake."""

MIN_SINGLE_CUSTOMER_SHARE = 0.95
"""The share of the order numbers that must belong to one customer."""

_ID_SUFFIX = r" ?(id|uuid|key|no|nr|num|number|code|ref|reference|#)"
_CUSTOMER = r"(customer|cust|client|user|household|member|account|buyer|shopper|contact|donor)"
_ORDER = r"(order|invoice|basket|transaction|receipt|purchase|booking|sale)s?"
_PRICE = r"\b(price|rate)\b|unitprice"

# The patterns of each role match a header's words, and are in order of preference.
_PATTERNS_BY_ROLE = {
    "id": (rf"{_CUSTOMER}{_ID_SUFFIX}$", r"\be ?mail( address)?$", rf"^{_CUSTOMER}( name)?$", r"^id$"),
    "date": (rf"{_ORDER}|ordered", r"creat|placed", r"paid|^(date|day|time|timestamp|datetime)$", r""),
    "amount": (
        r"\b(line|item) ?(total|amount|value)",
        r"^(amount|total|revenue|sales)$",
        r"amount|total|revenue|sales|value|spend|spent|paid",
        _PRICE,
    ),
    "quantity": (r"quantity|\bqty\b|^units$",),
    "order": (rf"{_ORDER}{_ID_SUFFIX}$", rf"^{_ORDER}$"),
}
_UNSUITABLE_BY_ROLE = {
    "date": r"birth|\bdob\b|sign ?up|regist|join|since|\b(first|last)\b",
    "amount": rf"tax|\bvat\b|discount|shipping|freight|\bfee|refund|quantity|\bqty|weight|count\b|\b{_ID_SUFFIX}$",
}


def detect_order_log(sample: pd.DataFrame, id_column: str | None, options: ParseOptions) -> dict[str, str]:
    """Return the settings `id`, `date`, `amount`, `quantity` and `order` that apply, or none if it is no order log.

    In an order log, a customer id repeats with different dates, and there is an amount. `id_column` may be known.
    """
    values_by_kind: dict[str, dict[str, pd.Series]] = {"date": {}, "number": {}}
    for name, column in sample.items():
        try:
            values = parse_column(column, options)
        except InputError:
            continue
        if values.dtype.kind in "Mfiu":
            values_by_kind["date" if values.dtype.kind == "M" else "number"][str(name)] = values

    date_column = next(iter(_rank_columns("date", values_by_kind["date"])), None)
    amount_column = next(iter(_rank_columns("amount", values_by_kind["number"])), None)
    if not (date_column and amount_column):
        return {}
    id_candidates = [id_column] if id_column else _rank_columns("id", sample.columns)
    id_column = next((name for name in id_candidates if _repeats_over_dates(sample[name], sample[date_column])), None)
    if not id_column:
        return {}

    roles = {"id": id_column, "date": date_column, "amount": amount_column}
    amount_words = _split_words(amount_column)
    is_unit_price = re.search(rf"{_PRICE}|\bunit\b", amount_words) and "total" not in amount_words
    if is_unit_price and (quantity_columns := _rank_columns("quantity", values_by_kind["number"])):
        roles["quantity"] = quantity_columns[0]
    for name in _rank_columns("order", sample.columns.difference(list(roles.values()), sort=False)):
        if (sample.groupby(name)[id_column].nunique() <= 1).mean() >= MIN_SINGLE_CUSTOMER_SHARE:
            return roles | {"order": name}
    return roles


def _rank_columns(role: str, names: Iterable[str]) -> list[str]:
    """Return those of `names` that may have `role`, the most probable first."""
    unsuitable_pattern = _UNSUITABLE_BY_ROLE.get(role)
    words_by_name = {name: _split_words(name) for name in names}
    return [
        name
        for pattern in _PATTERNS_BY_ROLE[role]
        for name, words in words_by_name.items()
        if re.search(pattern, words) and not (unsuitable_pattern and re.search(unsuitable_pattern, words))
    ]


def _split_words(name: str) -> str:
    """Return a header such as "UnitPrice" as lower-case words."""
    return normalize_header(re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", " ", name))


def _repeats_over_dates(ids: pd.Series, dates: pd.Series) -> bool:
    pairs = pd.DataFrame({"id": ids, "date": dates}).dropna().drop_duplicates()
    return bool(pairs["id"].duplicated().mean() >= MIN_REPEATED_ROW_SHARE)
