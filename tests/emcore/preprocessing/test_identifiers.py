from datetime import date

import numpy as np
import pandas as pd
import pytest

from emcore import ModelOptions
from emcore.inspection.keywords import Keywords
from emcore.preprocessing.encoder_fitting import fit_encoder
from emcore.preprocessing.identifiers import detect_identifier

ROW_COUNT = 300
rng = np.random.default_rng(0)
PHONES = rng.integers(447_700_900_000, 447_799_999_999, ROW_COUNT)
COUNTS = rng.integers(0, 250, ROW_COUNT)
AMOUNTS = rng.integers(10**7, 10**8, ROW_COUNT)
NAMES = rng.choice(["Amara", "Bjørn", "Chen", "Dmitri", "Élise", "Farid", "Gita", "Hugo", "Iman", "Jun"], ROW_COUNT)
CODES = rng.integers(3 * 10**9, 10**10, ROW_COUNT)
INCOMES = rng.normal(4e8, 7e7, ROW_COUNT).round()
UNIX_SECONDS = rng.integers(1_500_000_000, 1_700_000_000, ROW_COUNT)


def append_luhn_digit(number):
    digits = [int(digit) for digit in reversed(str(number))]
    total = sum(digits[1::2]) + sum(2 * digit - 9 * (digit > 4) for digit in digits[::2])
    return 10 * number + -total % 10


def build_iban(number):
    return f"DE{98 - int(f'{number}131400') % 97:02d}{number:018d}"


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("phone", PHONES, "phone number"),
        ("HomePhone2", np.where(COUNTS < 50, np.nan, PHONES), "phone number"),
        ("Mobile No.", np.where(COUNTS < 150, 0, PHONES), "phone number"),
        ("x", [f"+44 7700 9{count:05d}" for count in COUNTS], "phone number"),
        ("card_number", PHONES * 9_000, "card number"),
        ("card_last4", COUNTS * 37, "card number"),
        ("x", [append_luhn_digit(4 * 10**14 + int(phone)) for phone in PHONES], "card number"),
        ("Account #", COUNTS + 10_000, "account number"),
        ("x", [build_iban(int(phone)) for phone in PHONES], "account number"),
        ("SSN", AMOUNTS, "national id"),
        ("tax_id", AMOUNTS, "national id"),
        ("first_name", NAMES, "personal name"),
        ("CustomerSurname", pd.Categorical(NAMES), "personal name"),
        *((header, NAMES[:count], "personal name") for header in ("first_name", "surname") for count in (1, 2)),
        ("first_name", NAMES[COUNTS % 3], "personal name"),
        ("shipping_name", NAMES, "personal name"),
        ("product_family_name", NAMES[COUNTS % 3], None),
        ("has_first_name", np.where(COUNTS < 50, "yes", "no"), None),
        ("login", [f"{name}@example.org" for name in NAMES], "e-mail address"),
        *((header, AMOUNTS, None) for header in ("card_spend", "account_balance", "revenue_mobile", "tax", "income")),
        *((header, COUNTS, None) for header in ("phone_calls", "account_length", "mobile", "number_of_cards")),
        *((header, NAMES, None) for header in ("plan_name", "PhoneService", "contact", "last_product_name", "card")),
        ("email_opt_in", COUNTS > 100, None),
        ("card_num", COUNTS % 4, None),
        ("phone", AMOUNTS / 100, None),
        ("last_contact", COUNTS + 1_700_000_000, None),
        ("account", [], None),
    ],
)
def test_detects_identifier_from_header_and_values(header, values, expected):
    assert detect_identifier(header, pd.Series(values)) == expected


@pytest.mark.parametrize(
    ("header", "values"),
    [
        *((header, CODES) for header in ("phone_day", "billing_phone_us", "mob_no", "cellular", "sms", "x")),
        ("x", PHONES),
        ("x", np.where(COUNTS < 100, np.nan, CODES)),
        ("x", np.where(COUNTS < 100, 0, CODES)),
        ("x", [f"0{code}" for code in CODES]),
        ("x", np.array([202, 312, 415])[COUNTS % 3] * 10**7 + CODES % 10**7),
        ("member_no", UNIX_SECONDS),
        ("loyalty_number", CODES[:20]),
    ],
)
def test_long_fixed_width_integers_are_codes(header, values):
    assert detect_identifier(header, pd.Series(values)) == "numeric code"


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("income", CODES),
        ("x", INCOMES),
        ("x", np.exp(INCOMES / 7e7 + 15).round()),
        ("x", CODES.round(-3)),
        ("x", CODES[COUNTS % 20]),
        *(("account_created", UNIX_SECONDS * factor + COUNTS) for factor in (1, 10**3, 10**6, 10**9)),
        ("x", pd.to_datetime(UNIX_SECONDS, unit="s").strftime("%Y%m%d%H%M%S").astype("int64")),
        ("shipping_name", np.array(["Standard", "Express", "Pickup"])[COUNTS % 3]),
    ],
)
def test_quantities_timestamps_and_categories_are_not_identifiers(header, values):
    assert detect_identifier(header, pd.Series(values)) is None


@pytest.mark.parametrize(
    ("options", "is_fitted"),
    [
        ({}, False),
        ({"detect_columns": False}, False),
        ({"features": ["phone", "spend"]}, True),
        ({"columns": {"phone": "continuous"}}, True),
    ],
)
def test_identifier_is_fitted_only_on_request(options, is_fitted):
    encoder = fit_encoder(pd.DataFrame({"phone": PHONES, "spend": AMOUNTS}), ModelOptions(**options), date(2024, 6, 30))
    assert ("phone" in encoder.kinds) == is_fitted
    assert ("direct identifier (phone number)" in encoder.decisions[0].reason) != is_fitted


def test_identifier_has_no_keywords():
    segments = NAMES == "Chen"
    assert not Keywords(pd.Series(NAMES, name="notes")).of(segments).empty
    assert Keywords(pd.Series(NAMES, name="first_name")).of(segments).empty
