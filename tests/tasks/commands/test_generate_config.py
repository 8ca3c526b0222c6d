import re
import runpy
from pathlib import Path

import pandas as pd
import pytest

from tasks.commands.generate_config import generate_config
from tasks.settings import load_settings

DATA_DIRECTORY = Path(__file__).parents[3] / "data"


@pytest.fixture
def generate_and_load(tmp_path):
    """Return a function that generates the config for a frame, and returns its text and the loaded settings."""

    def write_and_load(frame, edit=str, **overrides):
        frame.to_csv(tmp_path / "t.csv", index=False)
        text = generate_config(load_settings(None, {"input": tmp_path / "t.csv", **overrides}))
        (tmp_path / "t.yaml").write_text(edit(text), encoding="utf-8")
        return text, load_settings(tmp_path / "t.yaml", {})

    return write_and_load


@pytest.fixture
def sample():
    return pd.read_csv(DATA_DIRECTORY / "customers.csv", dtype={"customer_id": str}, nrows=600)


def test_config_has_detected_id_and_column_models(generate_and_load, sample, tmp_path):
    text, settings = generate_and_load(sample, k="3", labels="persona")
    assert (settings.input, settings.id, settings.k) == (str(tmp_path / "t.csv"), "customer_id", (3, 3))
    assert re.search(r"channel: category +# 3 different values \[\d\.\d% missing\]", text)
    assert re.search(r"refunds: point_mass", text)
    assert re.search(r"persona: ignore +# the labels", text)


def test_uncommented_columns_load_with_any_header(generate_and_load, sample):
    names = {"age": "no", "region": "a: b # c", "orders": "收入", "refunds": "[" + "long " * 40 + "]"}
    frame = sample.rename(columns=names)
    _, settings = generate_and_load(frame, edit=lambda text: re.sub(r"(?m)^# (columns:|  )", r"\1", text))
    assert list(settings.columns) == list(frame)
    assert settings.columns["a: b # c"] == "category"


def test_unparseable_column_is_reported_without_error(generate_and_load, sample):
    text, _ = generate_and_load(sample.assign(joined=["01/02/2024", "03/04/2024"] * 300))
    assert re.search(r"joined: ignore +# FIX THIS FIRST.*`day_first`", text)


def test_order_log_is_suggested_and_supported(generate_and_load, sample):
    log = sample.assign(customer_id=sample.age, day=pd.date_range("2024-01-01", periods=600))
    text, settings = generate_and_load(log)
    assert settings.id is None
    assert '"customer_id" repeats' in text
    text, settings = generate_and_load(log, id="customer_id", date="day", amount="average_basket")
    assert settings.amount == "average_basket"
    assert "monetary:" in text


def test_sample_data_matches_its_generator():
    generate_table = runpy.run_path(str(DATA_DIRECTORY / "make_customers.py"))["generate_table"]
    assert generate_table().to_csv(index=False, lineterminator="\n") == (DATA_DIRECTORY / "customers.csv").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize(
    ("names", "expected_roles"),
    [
        ("CustomerID InvoiceDate UnitPrice Quantity InvoiceNo", "id date amount quantity order"),
        ("user_id created_at line_total qty order_id", "id date amount - order"),
        ("email day revenue tax_amount product_id", "id date amount - -"),
    ],
)
def test_order_log_columns_are_proposed(generate_and_load, names, expected_roles):
    orders = pd.RangeIndex(240) // 2
    columns = [
        orders % 50 + 1,
        pd.Timestamp("2024-01-01") + pd.to_timedelta(orders, "D"),
        pd.RangeIndex(240) + 0.5,
        2,
        orders,
    ]
    frame = pd.DataFrame(dict(zip(names.split(), columns, strict=True)))
    frame.insert(0, "birth_date", "1990-01-31")
    _, settings = generate_and_load(frame)
    expected = {role: name for role, name in zip(expected_roles.split(), names.split(), strict=True) if role != "-"}
    assert settings.model_dump(exclude_defaults=True, exclude={"input"}) == expected

    text, settings = generate_and_load(frame.assign(currency=["USD", "JPY"] * 120))
    assert settings.amount == expected["amount"]
    assert 'FIX THIS FIRST. Column "currency"' in text
