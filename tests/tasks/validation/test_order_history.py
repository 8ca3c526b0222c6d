import numpy as np
import pandas as pd
import pytest

from tasks.validation.order_history import (
    measure_lost_orders,
    measure_new_gap,
    measure_new_values,
    measure_rescaled_history,
)

PARENT_AS_OF = pd.Timestamp("2024-10-20")


def make_orders(order_count, seed=0, sigma=1.0):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=order_count), "D")
    return pd.DataFrame({"day": days, "amount": rng.lognormal(3, sigma, order_count)})


def compute_totals(orders):
    log_values = np.log(orders.amount).groupby(orders.day)
    return pd.DataFrame(
        {
            "order_count": log_values.size(),
            "log_value_mean": log_values.mean(),
            "log_value_variance": log_values.var(ddof=0),
        }
    )


def list_messages(previous_orders, orders, as_of=PARENT_AS_OF):
    totals = compute_totals(orders)
    previous_totals = compute_totals(previous_orders[previous_orders.day <= as_of])
    measures = [
        *measure_new_gap(totals, as_of),
        *measure_new_values(totals, as_of, "amount", 8),
        *measure_lost_orders(totals, previous_totals),
        *measure_rescaled_history(totals, previous_totals, "amount", 2),
    ]
    return [measure.message for measure in measures if measure.exceeds_limit]


def rescale(orders, start, end, factor):
    return orders.assign(amount=orders.amount.mask(orders.day.between(start, end), orders.amount * factor))


@pytest.mark.parametrize(
    ("corrupt", "expected_text"),
    [
        (lambda f: f[f.day.dt.month != 6], "from 2024-06-01 to 2024-06-30 are gone"),
        (lambda f: f[f.day != "2024-06-05"], "on 2024-06-05 are gone"),
        (lambda f: f[f.day.dt.month != 11], "no orders from 2024-11-01 to 2024-11-30"),
        (lambda f: f[(f.day.dt.month != 11) | (f.index % 100 == 0)], "no orders from 2024-11-01 to 2024-11-30"),
        (lambda f: rescale(f, "2024-12-28", "2024-12-30", 100), "from 2024-12-28 to 2024-12-30 are typically"),
        (lambda f: rescale(f, "2024-10-21", "2024-12-30", 0.01), "from 2024-10-21 to 2024-12-30 are typically 0.0"),
        (lambda f: rescale(f, "2024-03-01", "2024-03-09", 100), "from 2024-03-01 to 2024-03-09 are 100 times"),
    ],
)
def test_faulty_period_is_named(corrupt, expected_text):
    orders = make_orders(10_000)
    (message,) = list_messages(orders, corrupt(orders))
    assert expected_text in message


@pytest.mark.parametrize("order_count", [30, 300, 10_000])
def test_ordinary_updates_pass(order_count):
    orders = make_orders(order_count, sigma=2)
    december_peak = rescale(pd.concat([orders, *[orders[orders.day.dt.month == 12]] * 4]), "2024-12-01", "2025", 3)
    updates = {
        "rolling window with a few older orders": orders[(orders.day > "2024-03-10") | (orders.index % 200 == 0)],
        "cancellations": orders[orders.index % 10 > 0],
        "holiday closure": orders[~orders.day.between("2024-11-01", "2024-11-12")],
        "December peak": december_peak,
    }
    for name, update in updates.items():
        assert not list_messages(orders, update), name
    assert not list_messages(orders[orders.day.dt.month != 6], orders)  # a corrected export
    for as_of in orders.day.sort_values().unique()[:5]:  # a young log
        assert not list_messages(orders, orders, as_of)


def test_accepted_change_of_unit_fails_only_once():
    orders = rescale(make_orders(10_000), "2024-10-20", "2025", 100)
    assert list_messages(orders, orders, PARENT_AS_OF - pd.Timedelta(days=1))
    assert not list_messages(orders, orders)


def test_recurring_billing_day_passes_and_does_not_hide_a_change_of_unit():
    invoices = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=12, freq="MS").repeat(40), "amount": 2_000})
    orders = pd.concat([make_orders(3_000), invoices], ignore_index=True)
    assert not list_messages(orders, orders)
    assert list_messages(orders, rescale(orders, "2024-12-01", "2024-12-01", 100))
