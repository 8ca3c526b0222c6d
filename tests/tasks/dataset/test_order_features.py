"""The default model of an order log."""

import numpy as np
import pandas as pd
import pytest

from emcore.training.fit import fit_and_predict
from tasks.dataset.column_resolution import resolve_columns
from tasks.dataset.order_features import WINDOW_COLUMNS, rewind_window_features
from tasks.ingestion import read_input
from tasks.settings import Settings


def make_log(order_counts, mean_amounts=50.0, day_count=365):
    """Return `order_counts[i]` orders for customer i, uniform over `day_count` days."""
    rng = np.random.default_rng(0)
    ids = np.arange(len(order_counts)).repeat(order_counts)
    days = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(day_count, size=len(ids)), "D")
    amounts = np.broadcast_to(mean_amounts, len(order_counts))[ids] * rng.lognormal(0, 0.4, len(ids))
    return pd.DataFrame({"id": ids, "day": days, "paid": amounts.round(2)})


def read_customers(log, **overrides):
    """Return the aggregated customers, and the settings with their defaults."""
    settings = Settings(id="id", date="day", amount="paid", n_init=2, min_stability=0, **overrides)
    table = read_input(settings, log)
    return pd.concat(table.iterate_batches()).set_index("id"), resolve_columns(settings, table)


def fit_customers(log, **overrides):
    customers, settings = read_customers(log, **overrides)
    model, _, _ = fit_and_predict(customers, settings, log.day.max().date())
    return customers, model


def test_features_do_not_depend_on_the_start_of_the_export():
    log = make_log(np.full(50, 8), day_count=1000)
    later_export, _ = read_customers(log[log.day > "2023-01-01"])
    full_export, _ = read_customers(log)
    columns = list(WINDOW_COLUMNS)
    pd.testing.assert_frame_equal(later_export[columns], full_export.loc[later_export.index, columns])


def test_rare_repeat_buyers_get_a_segment_and_lapsing_customers_are_not_outliers():
    log = make_log(np.r_[np.ones(950, int), np.full(50, 2)])
    customers, model = fit_customers(log)
    assignments = model.assign(customers)
    is_repeat = customers.repeat_buyer.to_numpy()
    assert set(assignments.segment[is_repeat]).isdisjoint(assignments.segment[~is_repeat])
    assert not assignments.outlier[is_repeat].any()

    later_customers, _ = read_customers(log, as_of="2023-02-15")
    is_lapsed = later_customers.window_spend.isna().to_numpy()
    assert is_lapsed.mean() > 0.1
    assert not model.assign(later_customers).outlier[is_lapsed].any()


@pytest.mark.parametrize("order_counts", [[1, 2, 3, 9], [1] * 120], ids=["few customers", "no repeat buyer"])
def test_degenerate_log_is_fitted(order_counts):
    customers, model = fit_customers(make_log(order_counts, day_count=2))
    assert set(model.predict(customers)) <= set(model.segments.ids)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, set(WINDOW_COLUMNS)),
        ({"exclude": "frequency"}, {"months_since_purchase", "window_spend"}),
        ({"log1p": "monetary"}, {"months_since_purchase", "repeat_orders", "repeat_buyer", "monetary"}),
        ({"features": "recency,tenure"}, {"recency", "tenure"}),
        ({"recipe": "textbook"}, {"recency", "frequency", "monetary", "tenure", "mean_order_value"}),
    ],
)
def test_settings_override_the_default_features(overrides, expected):
    _, model = fit_customers(make_log(np.arange(60) % 6 + 1), k=2, **overrides)
    assert (set(model.encoder.kinds), model.k) == (expected, 2)


@pytest.mark.parametrize("as_of", ["2023-06-11", "2023-09-01"])
def test_rewinding_recovers_the_earlier_features(as_of):
    log = make_log(np.full(200, 2), day_count=510)
    earlier, _ = read_customers(log, as_of="2023-06-01")
    later, _ = read_customers(log, as_of=as_of)
    elapsed_days = (pd.Timestamp(as_of) - pd.Timestamp("2023-06-01")).days
    later[["recency", "tenure"]] -= elapsed_days
    rewound = rewind_window_features(later, elapsed_days, 365)
    earlier = earlier.loc[rewound.index]
    assert len(rewound) > 50
    assert rewound.months_since_purchase.tolist() == earlier.months_since_purchase.tolist()
    assert (rewound.window_spend.fillna(0) == earlier.window_spend.fillna(0)).mean() > 0.9
