import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from emcore.base.exceptions import InputError
from tasks.dataset.column_resolution import resolve_columns
from tasks.ingestion import read_input
from tasks.settings import Settings

COLUMNS = {"id": "customer", "date": "day", "amount": "price"}


@pytest.fixture
def log():
    """Return 900 lines of 300 orders. With 12 prices, many orders have equal lines."""
    rng = np.random.default_rng(0)
    orders = np.sort(rng.integers(300, size=900))
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(orders // 10, "D")
    return pd.DataFrame({"customer": orders % 41, "order": orders, "day": days, "price": rng.integers(1, 13, 900)})


@pytest.fixture
def read_files(tmp_path):
    def write_and_read(*frames, **settings):
        for index, frame in enumerate(frames):
            frame.to_csv(tmp_path / f"part{index:02}.csv", index=False)
        return read_input(Settings(input=tmp_path, **COLUMNS, **settings))

    return write_and_read


@pytest.mark.parametrize("order", ["order", None])
def test_overlapping_files_count_each_line_once(log, read_files, collect_rows, order):
    table = read_files(log[:500], log[301:800], log[400:], order=order)
    assert collect_rows(table).monetary.tolist() == log.groupby("customer").price.sum().tolist()
    assert "3 files overlap (" in table.warnings[0]


@pytest.mark.parametrize("order", ["order", None])
def test_equal_lines_in_disjoint_files_all_count(log, read_files, collect_rows, order):
    shuffled = log.sample(frac=1, random_state=0)
    table = read_files(*(shuffled[index::4] for index in range(4)), order=order)
    assert collect_rows(table).monetary.sum() == log.price.sum()
    assert not table.warnings


def test_filter_applies_to_the_last_copy_of_an_order(log, read_files, collect_rows):
    later = log[300:].assign(status=np.where(log.order[300:] == 150, "Cancelled", "paid"))
    conditions = {"status": {"none_of": ["cancelled"]}}
    table = read_files(log[:600].assign(status="paid"), later, order="order", filter=conditions)
    assert collect_rows(table).monetary.sum() == log.price[log.order != 150].sum() < log.price.sum()


def test_repeated_order_total_is_detected_and_counted_once(log, read_files, collect_rows):
    totals = log.assign(price=log.groupby("order").price.transform("sum") + log.order / 100)
    assert read_files(totals, order="order").order_log.statistics.has_repeated_totals
    assert not read_files(totals.assign(price=10), order="order").order_log.statistics.has_repeated_totals
    assert not read_files(log, order="order").order_log.statistics.has_repeated_totals
    table = read_files(totals, order="order", amount_per="order")
    assert collect_rows(table).monetary.sum() == pytest.approx(totals.drop_duplicates("order").price.sum())
    assert table.order_log.statistics.duplicate_share == 0
    with pytest.raises(ValidationError, match="requires --order"):
        Settings(**COLUMNS, amount_per="order")


def test_order_total_counts_once_if_its_lines_have_different_dates(read_content, collect_rows):
    text = "customer,order,day,price\n1,7,2024-01-13,50\n1,7,2024-01-15,50\n1,7,2024-01-20,-20\n"
    assert collect_rows(read_content(text, **COLUMNS, order="order", amount_per="order")).monetary.tolist() == [30]


@pytest.mark.parametrize(("name", "levels"), [("Presentment Currency", ["yen", "dollar"]), ("unit", ["JPY", "usd"])])
def test_several_currencies_are_rejected_unless_filtered(log, read_files, collect_rows, name, levels):
    log[name] = np.where(log.customer % 4 == 0, *levels)
    with pytest.raises(InputError, match=f'"{name}" has more than one currency'):
        read_files(log)
    table = read_files(log, filter={name: {"one_of": levels[:1]}})
    assert collect_rows(table).monetary.sum() == log.price[log.customer % 4 == 0].sum()
    assert read_files(log, filter={name: {"one_of": levels}}).row_count == 41


def test_amount_in_a_named_currency_is_accepted(log):
    frame = log.assign(currency=np.where(log.customer % 2, "JPY", "USD"), total_usd=log.price)
    assert read_input(Settings(**COLUMNS | {"amount": "total_usd"}), frame).row_count == 41


@pytest.mark.parametrize("settings", [COLUMNS, {"id": "customer"}])
def test_ids_in_scientific_notation_are_rejected(read_content, settings):
    text = "customer,day,price\n200024000001,2024-01-13,5\n{},2024-01-14,6\n"
    with pytest.raises(InputError, match=r'"customer" .* "2.00024E\+12"') as error:
        read_content(text.format("2.00024E+12"), **settings)
    assert "E+12" not in error.value.safe_message
    assert read_content(text.format("1e+05"), **settings).row_count == 2


@pytest.mark.parametrize("other_id", ["1.23456789012e+11", "123456789012"])
def test_exact_id_without_its_trailing_zeros_is_accepted(read_content, other_id):
    text = "customer,day,price\n1.23456789e+11,2024-01-13,5\n{},2024-01-14,6\n"
    assert read_content(text.format(other_id), **COLUMNS).row_count == 2
    with pytest.raises(InputError, match="scientific notation"):
        read_content(text.format("1.23456788e+11"), **COLUMNS)


def test_letter_case_splits_only_ids_that_are_not_email_addresses(read_content, collect_rows):
    ids = ["Ann@Example.com", "ann@example.com", "aB", "Ab"]
    table = read_content("customer,day,price\n" + "".join(f"{name},2024-01-13,5\n" for name in ids), **COLUMNS)
    assert collect_rows(table).monetary.tolist() == [5, 5, 10]


@pytest.mark.parametrize("guest_id", ["0", "-1", "guest@example.com"])
def test_guest_id_is_excluded(log, read_files, collect_rows, guest_id):
    is_guest = log.order % 5 < 2
    table = read_files(log.assign(customer=(log.customer + 1).astype(str).mask(is_guest, guest_id)), order="order")
    assert collect_rows(table).monetary.sum() == log.price[~is_guest].sum()
    assert table.warnings[0].startswith(f"{is_guest.sum()} rows have a placeholder")
    assert table.order_log.order_count == log.order.nunique()


def test_ordinary_customer_0_is_kept_and_another_dominant_id_is_reported(log, read_files):
    table = read_files(log)
    assert (table.row_count, table.order_log.dominant_id) == (41, None)
    assert read_files(log.assign(customer=log.customer.mask(log.order % 5 < 2, 77))).order_log.dominant_id == "77"


def test_referenced_columns_are_aggregated_per_customer(collect_rows):
    frame = pd.DataFrame(
        {
            "customer": [1, 1, 1, 1, 2, 3],
            "day": pd.date_range("2024-01-01", periods=6),
            "price": [30, 10, -10, 0, -5, 8],
            "Country": ["DE", "FR", "FR", "DE", "IT", None],
            "discount": [0, 0.2, None, 0.4, 0, 0],
            "store_id": [1, 9, 9, 2, 4, 4],
            "email": "a@example.com",
        }
    )
    table = read_input(Settings(**COLUMNS, profile=["country", "discount", "store_id", "return_rate"]), frame)
    assert "email" not in table.columns
    assert collect_rows(table)[list(table.order_log.attribute_columns)].fillna("none").to_dict("list") == {
        "Country": ["DE", "IT", "none"],
        "discount": [0.2, 0, 0],
        "store_id": ["9", "4", "4"],
        "return_rate": [0.25, 1, 0],
    }


def test_unaggregated_column_can_be_excluded_and_is_suggested(log, read_files):
    table = read_files(log.assign(Country="DE"))
    assert resolve_columns(Settings(**COLUMNS, exclude=["Country"]), table).exclude == ()
    with pytest.raises(InputError, match='Did you mean "Country"'):
        resolve_columns(Settings(**COLUMNS, profile=["Contry"]), table)
