"""Parsing of numbers with group separators, currencies and percent signs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD|KRW|TRY|RUB|AED"
    "|IDR|MYR|THB|VND|TWD|ILS|SAR|QAR|UAH|KZT|BGN|RSD|ISK|NGN|KES|EGP|PKR|BDT|LKR|CLP|ARS"
)
# CURRENCY_CODES omits the codes that are also words, because headers are searched for it in any letter case.
_CURRENCY_WORDS = rf"{CURRENCY_CODES}|PHP|COP|PEN|RON|MAD|TL|RM|Rp\.?|Rs\.?|[Kk]r\.?|Fr\.|K[Ss]h|Tk|Dhs?"
# Most letters need a space after them to count as a currency: "CAD1001" is more likely a code than an amount.
_PREFIX_PATTERN = rf"(?:{_CURRENCY_WORDS}|R) |(?:Rp\.?|Rs\.?|RM|S/\.?) ?"
_SUFFIX_PATTERN = (
    rf"{_CURRENCY_WORDS}|zł|Kč|Ft|lei|[Ee]uros?|(?:руб|р|грн|лв|дин|тг)\.?|元|円|원|đ|บาท|ر\.س\.?|د\.إ\.?|%"  # noqa: RUF001
)
UNIT_PATTERN = rf"[A-Z]{{0,2}}\p{{Sc}}|^(?:{_PREFIX_PATTERN})|(?:{_SUFFIX_PATTERN})$"
UNITS_WITHOUT_DECIMALS = frozenset({"Rp", "IDR", "đ", "₫", "VND", "CLP", "COP", "원", "₩", "KRW", "円", "JPY"})
"""Currencies in which "150.000" always has a thousands separator."""
NO_UNIT = "plain numbers"
GROUP_SEPARATOR_PATTERN = "[ '\u2019]"


def _build_number_pattern(decimal_pattern: str, thousands_pattern: str) -> str:
    grouped = "|".join(
        rf"[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}" for mark in (thousands_pattern, GROUP_SEPARATOR_PATTERN)
    )
    mantissa = rf"(?:\d+|{grouped})(?:{decimal_pattern}\d*)?|{decimal_pattern}\d+"
    return rf"(?i)^[-+]?(?:(?:{mantissa})(?:e[-+]?\d+)?|inf|infinity)$"


NUMBER_PATTERNS = {".": _build_number_pattern(r"\.", ","), ",": _build_number_pattern(",", r"\.")}


def parse_number_candidates(text: pa.Array) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the values for a decimal point and for a decimal comma, with NaN where that convention does not apply."""
    text = _move_signs_inside_units(_normalize_unicode(text))
    percent_mask = pc.ends_with(text, "%")
    unitless_text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, UNIT_PATTERN, ""))
    unitless_text = pc.replace_substring_regex(unitless_text, r"(\d[.,])--?$", r"\1")  # "5,-" is 5,00
    # Negative numbers may be written as "(5)", "5-" or "- 5".
    unitless_text = pc.replace_substring_regex(
        unitless_text, r"^\( *([^()]*?) *\)$|^([^-]*?) *-$|^- +(.*)$", r"-\1\2\3"
    )
    return _parse_with_decimal_mark(unitless_text, ".", percent_mask), _parse_with_decimal_mark(
        unitless_text, ",", percent_mask
    )


def extract_units(text: pa.Array) -> frozenset[str]:
    """Return the currency and percent signs in `text`, and NO_UNIT if a nonzero number has none."""
    text = _move_signs_inside_units(_normalize_unicode(text))
    nonzero_text = text.filter(pc.match_substring_regex(text, "[1-9]"))
    units = pc.struct_field(pc.extract_regex(nonzero_text, f"(?P<unit>{UNIT_PATTERN})"), "unit")
    return frozenset(unit.strip(" .") if unit else NO_UNIT for unit in units.unique().to_pylist())


def _move_signs_inside_units(text: pa.Array) -> pa.Array:
    """Rewrite "-Rp 5" as "Rp -5" and "(5 TL)" as "(5 )TL", because UNIT_PATTERN matches words only at either end."""
    pattern = rf"^([-+(])({_PREFIX_PATTERN})|({_SUFFIX_PATTERN})([-)])$"
    return pc.replace_substring_regex(text, pattern, r"\2\1\4\3")


def _normalize_unicode(text: pa.Array) -> pa.Array:
    """Convert narrow and no-break spaces, full-width digits and the typographic minus to ASCII."""
    if pc.string_is_ascii(text).false_count == 0:
        return text
    return pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[\u2212\u2013]", "-")


def _parse_with_decimal_mark(unitless_text: pa.Array, decimal_mark: str, percent_mask: pa.Array) -> NDArray[np.float64]:
    thousands_pattern = "," if decimal_mark == "." else "[.]"
    digits = pc.if_else(pc.match_substring_regex(unitless_text, NUMBER_PATTERNS[decimal_mark]), unitless_text, None)
    digits = pc.replace_substring_regex(digits, f"{GROUP_SEPARATOR_PATTERN}|{thousands_pattern}", "")
    values = pc.replace_substring(digits, ",", ".").cast(pa.float64())
    return np.asarray(pc.if_else(percent_mask, pc.divide(values, 100), values), dtype=np.float64)
