from datetime import date

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from emcore.base.exceptions import InputError
from tasks.config.input import InputSettings

LOG = """\
Customer,Order,Day,Price,Units
007,A,2024-01-01 23:59,10.10,2
007,A,2024-01-01 23:59,5,1
007,B,2024-01-21 08:00,0.20,1
007,C,2024-01-31 18:00,10.10,-2
008,D,2024-01-11 10:00,4,-1
,E,2024-01-12 10:00,99,1
009,F,2024-01-22 10:00,7,1
"""
COLUMNS = {"id": "customer", "date": "day", "amount": "price"}


def test_order_lines_and_refunds_are_aggregated(read_content, collect_rows):
    table = read_content(LOG, **COLUMNS, quantity="units", order="order")
    assert (table.is_order_log, table.id_column, table.as_of) == (True, "Customer", date(2024, 1, 31))
    assert collect_rows(table).iloc[:, :6].to_dict("list") == {
        "Customer": ["007", "008", "009"],
        "recency": [10, 20, 9],
        "frequency": [2, 0, 1],
        "monetary": [5.2, -4, 7],
        "tenure": [30, 20, 9],
        "mean_order_value": [2.6, pytest.approx(np.nan, nan_ok=True), 7],
    }
    assert table.warnings == ("1 of 7 rows have no customer id and were excluded.",)


def test_window_columns_describe_only_the_trailing_period(read_content, collect_rows):
    text = """\
customer,order,day,price
1,A,2023-01-01,500
1,B,2024-01-01,7
1,C,2024-01-02,10
1,D,2024-03-01,20
1,D,2024-03-01,-2
1,D,2024-03-31,-8
2,E,2024-01-01,5
3,F,2024-03-16,-4
4,G,2023-12-01,50
4,H,2024-03-16,4
4,I,2024-03-17,-50
"""
    frame = collect_rows(read_content(text, **COLUMNS, order="order", window="90d"))
    assert frame.months_since_purchase.tolist() == [1, 3, 3, 0.5]
    assert frame.repeat_orders.tolist() == [1, 0, 0, 0]
    assert frame.repeat_buyer.tolist() == [True, False, False, False]
    np.testing.assert_array_equal(frame.window_spend, [20, np.nan, np.nan, 0])
    assert frame.frequency.tolist() == [4, 1, 0, 2]
    assert frame.monetary.tolist() == [527, 5, -4, 4]


def test_rows_after_the_as_of_date_are_ignored(read_content, collect_rows):
    frame = collect_rows(read_content(LOG, **COLUMNS, as_of="2024-01-21"))
    assert frame.iloc[:, :4].to_numpy().tolist() == [["007", 0, 3, 15.3], ["008", 10, 1, 4]]


def test_missing_values_are_counted_in_warnings(read_content, collect_rows):
    table = read_content(
        "customer,order,day,price\n1,,20240101,2\n1,,20240102,\n1.0,9,20240103,3\n1,8,,4\n", **COLUMNS, order="order"
    )
    assert collect_rows(table).iloc[:, :4].to_numpy().tolist() == [["1", 0, 3, 5]]
    assert [warning.split(" and")[0] for warning in table.warnings] == [
        f"1 of 4 rows have no {column}" for column in ("amount", "date")
    ]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_orders_that_span_batches_match_a_pandas_aggregation(read_content, collect_rows, name):
    rng = np.random.default_rng(0)
    orders = rng.integers(200, size=600)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(orders, "D")
    log = pd.DataFrame({"customer": orders % 37, "order": orders, "day": days, "price": rng.integers(0, 99, 600)})
    content = log.to_csv(index=False) if name == "t.csv" else log.to_parquet()
    frame = collect_rows(read_content(content, name, **COLUMNS, order="order"))
    customers = log.groupby("customer")
    assert frame.customer.astype(int).tolist() == list(customers.groups)
    assert frame.frequency.tolist() == customers.order.nunique().tolist()
    assert frame.monetary.tolist() == customers.price.sum().tolist()
    assert frame.recency.tolist() == (days.max() - customers.day.max()).dt.days.tolist()


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("customer,day,price\n1,01/02/2024,5\n", {}, "`day_first`"),
        (LOG.replace("0.20", "free"), {}, '"Price" .*numbers.*"free"'),
        (LOG.replace("0.20", "inf"), {}, "infinite"),
        (LOG.replace("2024-01-21", "2024-02-30"), {}, '"Day" .*dates'),
        (LOG, {"as_of": "2023-01-01"}, "no order .* on or before 2023-01-01"),
        (LOG, {"order": "ordre"}, 'Did you mean "Order"'),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_invalid_order_log_error_names_the_cause(read_content, text, settings, message):
    with pytest.raises(InputError, match=message):
        read_content(text, **COLUMNS, **settings)


def test_order_log_requires_id_date_and_amount():
    with pytest.raises(ValidationError, match="Add --id and --date"):
        InputSettings(amount="price")
