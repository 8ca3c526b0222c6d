from datetime import date

import numpy as np
import pandas as pd
import pytest

from emcore import ModelOptions
from emcore.preprocessing.encoder_fitting import fit_encoder
from emcore.preprocessing.integer_codes import is_integer_code

ROW_COUNT = 600
rng = np.random.default_rng(0)
STATES = rng.integers(3, size=ROW_COUNT)
POSTCODES = 2000 + 1000 * STATES + rng.integers(250, size=ROW_COUNT)
SMALL_CODES = rng.choice(np.arange(1, 9), ROW_COUNT, p=[0.2, 0.5, 0.02, 0.1, 0.05, 0.03, 0.02, 0.08])
STORES = rng.integers(1, 30, ROW_COUNT)
COUNTS = rng.poisson(3, ROW_COUNT)
AMOUNTS = rng.lognormal(6, 1, ROW_COUNT).round()


def fit_kinds(columns, /, **options):
    return fit_encoder(pd.DataFrame(columns), ModelOptions(**options), date(2024, 6, 30)).kinds


@pytest.mark.parametrize(
    ("header", "values"),
    [
        *((header, SMALL_CODES) for header in ("Browser", "TrafficType", "OperatingSystems", "payment_method")),
        *(
            (header, POSTCODES)
            for header in ("ZIP", "PLZ", "customer_zip_code_prefix", "우편번호", "invoice_no", "mcc")
        ),
        *((header, STORES) for header in ("store", "store_id", "Branch No", "type_of_customer")),
        *((header, POSTCODES) for header in ("Ship To Zip", "bill_to_postal_code", "BILLINGPOSTALCODE")),
        *((header, STORES) for header in ("price_plan_id", "created_by_id", "sign_in_method", "income_source")),
        ("region", np.where(COUNTS == 0, np.nan, SMALL_CODES)),
    ],
)
def test_header_and_values_indicate_a_code(header, values):
    assert is_integer_code(header, pd.Series(values))


@pytest.mark.parametrize(
    ("header", "values"),
    [
        *((header, SMALL_CODES) for header in ("x1", "satisfaction", "age_category", "risk_code", "n_browser")),
        *((header, COUNTS) for header in ("store", "phone", "children_no", "NumStorePurchases", "lines_of_code")),
        *((header, AMOUNTS) for header in ("store", "channel", "spend_by_region", "median_income_zip")),
        *((header, COUNTS) for header in ("sessions_browser", "qty_sku", "calls_country")),
        ("balance_cd", AMOUNTS),
        ("zip_population", POSTCODES),
        ("region", SMALL_CODES / 4),
        ("status", SMALL_CODES - 5),
    ],
)
def test_quantity_is_not_a_code(header, values):
    assert not is_integer_code(header, pd.Series(values))


@pytest.mark.parametrize(
    "postcodes",
    [POSTCODES, POSTCODES // 100 * 100, [f"0{code // 100}00" for code in POSTCODES], [*POSTCODES[1:], "B1 1AA"]],
)
def test_postcode_is_excluded_and_state_is_kept(postcodes):
    columns = {"postcode": postcodes, "state": np.array(["NSW", "VIC", "QLD"])[STATES], "spend": AMOUNTS}
    assert fit_kinds(columns) == {"state": "category", "spend": "number"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"features": ["zip", "browser", "spend"]}, "category"),
        ({"columns": {"zip": "continuous", "browser": "count"}}, "number"),
        ({"detect_columns": False}, "number"),
    ],
)
def test_code_is_a_quantity_only_on_request(options, expected):
    kinds = fit_kinds({"zip": POSTCODES // 100 * 100, "browser": SMALL_CODES, "spend": AMOUNTS}, **options)
    assert kinds == {"zip": expected, "browser": expected, "spend": "number"}
